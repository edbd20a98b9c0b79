//! Top-k, sorts and running totals, against plain loops and values from PyTorch.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bandwise_tensor::prelude::*;
use bandwise_tensor::{Error, Executor};
use proptest::prelude::*;

use crate::support::{
    Random, assert_refused, assert_same_bits, config, element_at, however_run, replaced,
};

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![4 => 1..5usize, 1 => 17..24usize], 1..4)
}

/// The elements along `axis` that share their other coordinates with `index`.
fn line_through(input: &Tensor, index: &[usize], axis: usize) -> Vec<f32> {
    let positions = 0..input.shape()[axis];
    positions.map(|position| element_at(input, &replaced(index, axis, position))).collect()
}

/// The indices of the `k` elements with the lowest `key` along `axis`, by a stable sort of each
/// line.
fn first_indices(input: &Tensor, k: usize, axis: usize, key: fn(f32) -> i32) -> Tensor<i64> {
    let index_at = |output: &[usize]| {
        let line = line_through(input, output, axis);
        let mut order = Vec::from_iter(0..line.len());
        order.sort_by_key(|&position| key(line[position]));
        order[output[axis]] as i64
    };
    Tensor::from_fn(&replaced(input.shape(), axis, k), index_at).unwrap()
}

/// The elements of `input` at some indices along `axis`.
fn values_at(input: &Tensor, indices: &Tensor<i64>, axis: usize) -> Tensor {
    let value_at = |output: &[usize]| {
        element_at(input, &replaced(output, axis, element_at(indices, output) as usize))
    };
    Tensor::from_fn(indices.shape(), value_at).unwrap()
}

/// The running totals along `axis`, each folded from the start of its line.
fn running_totals(input: &Tensor, axis: usize, accumulate: fn(f32, f32) -> f32) -> Tensor {
    let total_at = |output: &[usize]| {
        let line = line_through(input, output, axis);
        line[..=output[axis]].iter().copied().reduce(accumulate).unwrap()
    };
    Tensor::from_fn(input.shape(), total_at).unwrap()
}

proptest! {
    #![proptest_config(config(24))]

    #[test]
    fn top_k_and_sorts_equal_a_stable_sort(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        // The values are a few integers, so that many are equal.
        let input = Tensor::from_fn(&shape, |_| random.below(7) as f32 - 3.0).unwrap();
        let axis = random.below(shape.len());
        let k = random.below(shape[axis] + 1);

        let largest = first_indices(&input, k, axis, |value| -(value as i32));
        let indices = however_run(random, [&input], |[x]| Ok(x.topk(k, axis)?.1));
        assert_same_bits(&indices, &largest);
        let values = however_run(random, [&input], |[x]| Ok(x.topk(k, axis)?.0));
        assert_same_bits(&values, &values_at(&input, &largest, axis));

        let rising = first_indices(&input, shape[axis], axis, |value| value as i32);
        assert_same_bits(&however_run(random, [&input], |[x]| x.argsort(axis)), &rising);
        let values = however_run(random, [&input], |[x]| Ok(x.sort(axis)?.0));
        assert_same_bits(&values, &values_at(&input, &rising, axis));
    }

    #[test]
    fn running_totals_equal_the_plain_loop(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape);
        let axis = random.below(shape.len());
        let sums = however_run(random, [&input], |[x]| x.cumsum(axis));
        assert_same_bits(&sums, &running_totals(&input, axis, |total, value| total + value));
        let products = however_run(random, [&input], |[x]| x.cumprod(axis));
        assert_same_bits(&products, &running_totals(&input, axis, |total, value| total * value));
    }
}

#[test]
fn sorts_are_stable_with_nan_last() -> Result<(), Error> {
    let x = Tensor::from([[2.0, f32::NAN, -1.0, 2.0]]);
    assert_eq!(x.argsort(1)?.to_vec(), [2, 0, 3, 1]);
    assert_eq!(x.sort_descending(1)?.1.to_vec(), [1, 0, 3, 2]);
    assert_eq!(x.topk_smallest(1, 1)?.0.to_vec(), [-1.0]);
    assert_eq!(Tensor::from([[2, 3], [4, 5]]).cumprod(0)?.to_vec(), [2, 3, 8, 15]);
    Ok(())
}

#[test]
fn a_row_major_view_is_read_without_a_copy() -> Result<(), Error> {
    let plans = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&plans);
    let executor = Executor::new().on_plan(move |_| {
        counter.fetch_add(1, Ordering::Relaxed);
    });
    let input = View::from_slice(&[9, 9, 1, 2, 3, 4], &[3, 2])?.narrow(0, 1..3)?;
    let mut sums = Tensor::zeros(&[2, 2])?;
    executor.cumsum(input, 0, sums.view_mut())?;
    assert_eq!(sums, Tensor::from([[1, 2], [4, 6]]));
    assert_eq!(plans.load(Ordering::Relaxed), 1, "a copy would have had a plan of its own");
    Ok(())
}

#[test]
fn the_executor_writes_through_any_strides() -> Result<(), Error> {
    let input = Tensor::from([[3, 9, 1], [5, 4, 7]]);
    let mut values = Tensor::zeros(&[2, 2])?;
    let mut indices = Tensor::zeros(&[2, 2])?;
    let transposed_values = values.view_mut().transpose(0, 1)?;
    Executor::new().topk(input.view(), 1, transposed_values, indices.view_mut().flip(1)?)?;
    assert_eq!(values, Tensor::from([[9, 7], [3, 5]]));
    assert_eq!(indices, Tensor::from([[0, 1], [0, 2]]));
    Ok(())
}

#[test]
fn mismatches_name_the_operation() {
    let x = Tensor::from([[1, 2, 3], [4, 5, 6]]);
    assert_refused(x.topk(4, 1), &["topk: k is 4"]);
    assert_refused(x.sort(2), &["sort: ", "no axis 2"]);
    assert_refused(x.cumsum(2), &["cumsum: axis 2"]);
}
