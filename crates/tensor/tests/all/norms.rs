//! Softmax and the norms, against their formulas in `f64`.

use std::collections::HashMap;

use bandwise_tensor::prelude::*;
use bandwise_tensor::{Executor, Operand};
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, config, element_at, however_batched,
    indices_of, replaced,
};

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![3 => 2..5usize, 1 => 15..36usize], 2..4)
}

const EPSILON: f32 = 0.01;

/// The running sums over one class of elements.
#[derive(Default)]
struct Sums {
    count: f64,
    values: f64,
    squares: f64,
}

/// Standardises each element among those of the same class.
fn standardised(input: &Tensor, class_of: impl Fn(&[usize]) -> Vec<usize>) -> Tensor<f64> {
    let mut classes = HashMap::<_, Sums>::new();
    for index in indices_of(input.shape()) {
        let value = f64::from(element_at(input, &index));
        let sums = classes.entry(class_of(&index)).or_default();
        sums.count += 1.0;
        sums.values += value;
        sums.squares += value * value;
    }
    let standardise = |index: &[usize]| {
        let sums = &classes[&class_of(index)];
        let mean = sums.values / sums.count;
        let variance = sums.squares / sums.count - mean.powi(2);
        (f64::from(element_at(input, index)) - mean) / (variance + f64::from(EPSILON)).sqrt()
    };
    Tensor::from_fn(input.shape(), standardise).unwrap()
}

fn in_f64(tensor: &Tensor) -> Tensor<f64> {
    tensor.cast().unwrap()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn softmax_matches_its_formula(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let input = random.tensor(&shape) * 10.0;
        let axis = 1 + random.below(shape.len() - 1);
        let expected = Tensor::from_fn(&shape, |index| {
            let along = |place| element_at(&input, &replaced(index, axis, place));
            let sum: f64 = (0..shape[axis]).map(|place| f64::from(along(place)).exp()).sum();
            f64::from(element_at(&input, index)).exp() / sum
        })
        .unwrap();
        assert_close(&however_batched(random, &input, |x| x.softmax(axis)), &expected, 1e-6);
        let logs = however_batched(random, &input, |x| x.log_softmax(axis));
        assert_close(&logs, &expected.map(f64::ln).unwrap(), 1e-6);
        let in_place = however_batched(random, &input, |mut x| {
            let executor = x.executor().clone();
            executor.log_softmax(Operand::Output, axis, x.view_mut())?;
            Ok(x)
        });
        assert_same_bits(&in_place, &logs);
    }

    #[test]
    fn layer_norm_matches_its_formula(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let axis = 1 + random.below(shape.len() - 1);
        let input = random.tensor(&shape);
        let weight = random.tensor(&shape[1..]);
        let bias = random.tensor(&shape[axis..]);
        let norm = Norm::new().weight(&weight).bias(&bias).epsilon(EPSILON);
        let found = however_batched(random, &input, |x| x.layer_norm(axis, norm.clone()));
        let expected = standardised(&input, |index| index[..axis].to_vec());
        assert_close(&found, &(expected * in_f64(&weight) + in_f64(&bias)), 1e-5);
    }

    #[test]
    fn channel_norms_match_their_formulas(mut shape in shapes(), size in 1..6usize, seed: u64) {
        let random = &mut Random(seed);
        let groups = shape[1];
        shape[1] *= size;
        let input = random.tensor(&shape);
        let channels = shape[1];
        let weight = random.tensor(&[channels]);
        let bias = random.tensor(&[channels]);
        let mean = random.tensor(&[channels]);
        let variance = random.tensor(&[channels]) + 2.0;

        // A vector of this shape broadcasts along the channels.
        let column_shape = if shape.len() == 3 { vec![channels, 1] } else { vec![channels] };
        let column = |vector: &Tensor| in_f64(vector).reshape(&column_shape).unwrap();
        let affine = |plain: Tensor<f64>| plain * column(&weight) + column(&bias);
        let norm = Norm::new().weight(&weight).bias(&bias).epsilon(EPSILON);

        let found = however_batched(random, &input, |x| x.group_norm(groups, norm.clone()));
        let by_group = standardised(&input, |index| vec![index[0], index[1] / size]);
        assert_close(&found, &affine(by_group), 1e-5);

        let found = however_batched(random, &input, |x| x.instance_norm(norm.clone()));
        let by_channel = standardised(&input, |index| index[..2].to_vec());
        assert_close(&found, &affine(by_channel), 1e-5);

        let found =
            however_batched(random, &input, |x| x.batch_norm(&mean, &variance, norm.clone()));
        let deviation = (column(&variance) + f64::from(EPSILON)).sqrt().unwrap();
        assert_close(&found, &affine((in_f64(&input) - column(&mean)) / deviation), 1e-5);
    }
}

#[test]
fn empty_tensors_stay_empty() {
    let empty = Tensor::zeros(&[2, 0, 3]).unwrap();
    for result in
        [empty.softmax(1), empty.layer_norm(1, Norm::new()), empty.instance_norm(Norm::new())]
    {
        assert_eq!(result.unwrap().shape(), [2, 0, 3]);
    }
}

#[test]
fn mismatches_name_the_operation_and_the_shapes() {
    let input = Tensor::zeros(&[1, 4, 2]).unwrap();
    let mut three = Tensor::zeros(&[3]).unwrap();
    assert_refused(input.softmax(3), &["softmax: shape [1, 4, 2] has no axis 3"]);
    assert_refused(input.layer_norm(2, Norm::new().bias(&three)), &["layer_norm", "[3]"]);
    assert_refused(input.batch_norm(0.0, &three, Norm::new()), &["4 channels", "variance is [3]"]);
    assert_refused(input.group_norm(3, Norm::new()), &["4 channels", "3 equal groups"]);
    assert_refused(
        Executor::new().softmax(input.view(), 0, three.view_mut()),
        &["[3]", "[1, 4, 2]"],
    );
}
