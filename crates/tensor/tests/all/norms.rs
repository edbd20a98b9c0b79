use bandwise_tensor::prelude::*;
use bandwise_tensor::{Executor, Operand};
use proptest::prelude::*;

use crate::support::{
    Random, assert_close, assert_refused, assert_same_bits, at, config, however_batched,
};

fn shapes() -> impl Strategy<Value = Vec<usize>> {
    prop::collection::vec(prop_oneof![3 => 2..5usize, 1 => 15..36usize], 2..4)
}

/// Standardises each element among those of the same class.
fn standardised(input: &Tensor, class: impl Fn(&[usize]) -> Vec<usize>) -> Tensor<f64> {
    let mut classes = std::collections::HashMap::<_, [f64; 3]>::new();
    Tensor::from_fn(input.shape(), |index| {
        let (x, sums) = (f64::from(at(input, index)), classes.entry(class(index)).or_default());
        *sums = [sums[0] + 1.0, sums[1] + x, sums[2] + x * x];
        0u8
    })
    .unwrap();
    Tensor::from_fn(input.shape(), |index| {
        let [count, sum, squares] = classes[&class(index)];
        let (mean, variance) = (sum / count, squares / count - (sum / count).powi(2));
        (f64::from(at(input, index)) - mean) / (variance + 0.01).sqrt()
    })
    .unwrap()
}

fn wide(tensor: &Tensor) -> Tensor<f64> {
    tensor.cast().unwrap()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn softmax_matches_its_formula(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let (input, axis) = (random.tensor(&shape) * 10.0, 1 + random.below(shape.len() - 1));
        let expected = Tensor::from_fn(&shape, |index| {
            let along = |place| at(&input, &[&index[..axis], &[place], &index[axis + 1..]].concat());
            let sum: f64 = (0..shape[axis]).map(|place| f64::from(along(place)).exp()).sum();
            f64::from(at(&input, index)).exp() / sum
        })
        .unwrap();
        assert_close(&however_batched(random, &input, |x| x.softmax(axis)), &expected, 1e-6);
        let logs = however_batched(random, &input, |x| x.log_softmax(axis));
        assert_close(&logs, &expected.map(f64::ln).unwrap(), 1e-6);
        let in_place = however_batched(random, &input, |mut x| {
            x.executor().clone().log_softmax(Operand::Output, axis, x.view_mut()).map(|_| x)
        });
        assert_same_bits(&in_place, &logs);
    }

    #[test]
    fn layer_norm_matches_its_formula(shape in shapes(), seed: u64) {
        let random = &mut Random(seed);
        let axis = 1 + random.below(shape.len() - 1);
        let [input, weight, bias] = [0, 1, axis].map(|first| random.tensor(&shape[first..]));
        let norm = Norm::new().weight(&weight).bias(&bias).epsilon(0.01);
        let found = however_batched(random, &input, |x| x.layer_norm(axis, norm.clone()));
        let expected = standardised(&input, |index| index[..axis].to_vec());
        assert_close(&found, &(expected * wide(&weight) + wide(&bias)), 1e-5);
    }

    #[test]
    fn channel_norms_match_their_formulas(mut shape in shapes(), size in 1..6usize, seed: u64) {
        let (random, groups) = (&mut Random(seed), shape[1]);
        shape[1] *= size;
        let input = random.tensor(&shape);
        let [weight, bias, mean, variance] = [(); 4].map(|()| random.tensor(&shape[1..2]));
        let variance = variance + 2.0;
        let column = |vector: &Tensor| wide(vector).reshape(&[shape[1], 1][..shape.len() - 1]).unwrap();
        let affine = |plain: Tensor<f64>| plain * column(&weight) + column(&bias);
        let norm = Norm::new().weight(&weight).bias(&bias).epsilon(0.01);

        let found = however_batched(random, &input, |x| x.group_norm(groups, norm.clone()));
        assert_close(&found, &affine(standardised(&input, |i| vec![i[0], i[1] / size])), 1e-5);
        let found = however_batched(random, &input, |x| x.instance_norm(norm.clone()));
        assert_close(&found, &affine(standardised(&input, |i| i[..2].to_vec())), 1e-5);
        let found = however_batched(random, &input, |x| x.batch_norm(&mean, &variance, norm.clone()));
        let deviation = (column(&variance) + 0.01).sqrt().unwrap();
        assert_close(&found, &affine((wide(&input) - column(&mean)) / deviation), 1e-5);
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
    let (input, mut three) = (Tensor::zeros(&[1, 4, 2]).unwrap(), Tensor::zeros(&[3]).unwrap());
    assert_refused(input.softmax(3), &["softmax: shape [1, 4, 2] has no axis 3"]);
    assert_refused(input.layer_norm(2, Norm::new().bias(&three)), &["layer_norm", "[3]"]);
    assert_refused(input.batch_norm(0.0, &three, Norm::new()), &["4 channels", "variance is [3]"]);
    assert_refused(input.group_norm(3, Norm::new()), &["4 channels", "3 equal groups"]);
    assert_refused(
        Executor::new().softmax(input.view(), 0, three.view_mut()),
        &["[3]", "[1, 4, 2]"],
    );
}
