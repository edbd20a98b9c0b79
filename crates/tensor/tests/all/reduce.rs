//! Reductions and searches, against plain loops.

use std::sync::{Arc, Mutex};

use bandwise_storage::Element;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{Executor, Reduction};
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, config, however_run, pool,
};

/// A shape, and some of its axes.
fn cases() -> impl Strategy<Value = (Vec<usize>, Vec<usize>)> {
    let len = prop_oneof![4 => 1..6usize, 2 => 15..40usize];
    prop::collection::vec((len, any::<bool>()), 0..5).prop_map(|axes| {
        let (shape, is_reduced): (Vec<usize>, Vec<bool>) = axes.into_iter().unzip();
        let reduced = (0..shape.len()).rev().filter(|&axis| is_reduced[axis]).collect();
        (shape, reduced)
    })
}

/// Applies `fold` to the elements behind each output, in row-major order.
fn plain<O: Element>(input: &Tensor, axes: &[usize], fold: impl Fn(Vec<f32>) -> O) -> Tensor<O> {
    let kept = Vec::from_iter((0..input.rank()).filter(|axis| !axes.contains(axis)));
    let shape = Vec::from_iter(kept.iter().map(|&axis| input.shape()[axis]));
    let output = |index: &[usize]| {
        let mut elements = input.view();
        for (&axis, &coordinate) in kept.iter().zip(index).rev() {
            elements = elements.select(axis, coordinate).unwrap();
        }
        fold(elements.to_vec())
    };
    Tensor::from_fn(&shape, output).unwrap()
}

fn sum(values: &[f32]) -> f64 {
    values.iter().map(|&value| f64::from(value)).sum()
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn reductions_match_plain_loops((shape, axes) in cases(), seed: u64) {
        let random = &mut Random(seed);
        let axes = &axes[..];
        let input = random.tensor(&shape);
        let sums = however_run(random, [&input], |[x]| x.sum(axes));
        assert_close(&sums, &plain(&input, axes, |values| sum(&values)), 1e-4);
        let means = however_run(random, [&input], |[x]| x.mean(axes));
        let mean = |values: Vec<f32>| sum(&values) / values.len() as f64;
        assert_close(&means, &plain(&input, axes, mean), 1e-6);
        let most = however_run(random, [&input], |[x]| x.max(axes));
        let largest = |values: Vec<f32>| values.into_iter().fold(-9.0, f32::max);
        assert_same_bits(&most, &plain(&input, axes, largest));
        let least = however_run(random, [&input], |[x]| x.min(axes));
        let smallest = |values: Vec<f32>| values.into_iter().fold(9.0, f32::min);
        assert_same_bits(&least, &plain(&input, axes, smallest));
    }

    #[test]
    fn searches_find_the_first_extreme((shape, axes) in cases(), seed: u64) {
        let random = &mut Random(seed);
        let axes = &axes[..];
        let input = random.tensor(&shape).round().unwrap();
        let first = |values: &[f32], pick: fn(f32, f32) -> f32| {
            let extreme = values.iter().copied().reduce(pick).unwrap();
            values.iter().position(|&value| value == extreme).unwrap() as i64
        };
        let found = however_run(random, [&input], |[x]| x.argmax(axes));
        assert_same_bits(&found, &plain(&input, axes, |values| first(&values, f32::max)));
        let found = however_run(random, [&input], |[x]| x.argmin(axes));
        assert_same_bits(&found, &plain(&input, axes, |values| first(&values, f32::min)));
        let found = however_run(random, [&input], |[x]| x.equal(2.0)?.any_along(axes));
        assert_same_bits(&found, &plain(&input, axes, |values| values.contains(&2.0)));
        let found = however_run(random, [&input], |[x]| x.less(2.0)?.all_along(axes));
        assert_same_bits(&found, &plain(&input, axes, |values| !values.contains(&2.0)));
    }

    #[test]
    fn long_reductions_have_the_same_bits_in_parts(
        len in 2000..30_000usize,
        lines in 1..4usize,
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let input = random.tensor(&[lines, len]);
        let means = however_run(random, [&input], |[x]| x.mean(1));
        assert_close(&means, &plain(&input, &[1], |values| sum(&values) / len as f64), 1e-7);
        however_run(random, [&input], |[x]| x.reduce(Reduction::SumOfSquares, ..));
        let integers = (input * 1e9).cast::<i32>().unwrap();
        let total: i64 = integers.iter().map(|&value| i64::from(value)).sum();
        assert_eq!(however_run(random, [&integers], |[x]| x.sum(..)).to_vec(), [total as i32]);
        let mean = (total / integers.len() as i64) as i32;
        assert_eq!(however_run(random, [&integers], |[x]| x.mean(..)).to_vec(), [mean]);
    }
}

#[test]
fn one_long_sum_is_shared_among_workers() {
    let parallel = Arc::new(Mutex::new(false));
    let seen = parallel.clone();
    let executor =
        Executor::new().on_plan(move |why| *seen.lock().unwrap() = why.plan().is_parallel());
    let ones = Tensor::<f32>::ones(&[1 << 21]).unwrap().with_executor(&executor);
    assert_eq!(pool(2).install(|| ones.sum(..)).unwrap().to_vec(), [2_097_152.0]);
    assert!(*parallel.lock().unwrap());
}

#[test]
fn empty_axes_give_the_identity_or_an_error() {
    let empty = Tensor::<f32>::zeros(&[2, 0]).unwrap();
    assert_eq!(empty.sum(1).unwrap().to_vec(), [0.0, 0.0]);
    assert_eq!(empty.product(..).unwrap().to_vec(), [1.0]);
    assert_eq!(empty.sum(Axes::keep(0)).unwrap().shape(), [1, 0]);
    assert!(empty.mean(..).unwrap().item().unwrap().is_nan());
    assert_refused(empty.argmax(1), &["argmax", "[2, 0]"]);
}

#[test]
fn bad_axes_and_outputs_are_named() {
    let matrix = Tensor::from([[1, 2, 3]]);
    let mut out = Tensor::from([0, 0]);
    assert_refused(matrix.sum(2), &["sum: shape [1, 3] has no axis 2"]);
    assert_refused(matrix.max([1, 1]), &["max", "axis 1 twice"]);
    let result = Executor::new().reduce(Reduction::Sum, matrix.view(), &[0], out.view_mut());
    assert_refused(result, &["gives [3]", "[2]"]);
}
