//! Matrix products, against the plain loop.

use bandwise_tensor::Packed;
use bandwise_tensor::prelude::*;
use proptest::prelude::*;

use crate::support::{Random, assert_refused, assert_same_bits, config, element_at, however_run};

/// The plain loop, for operands of rank 2 or more.
fn reference(left: &Tensor, right: &Tensor, shape: &[usize]) -> Tensor {
    let depth = left.shape()[left.rank() - 1];
    let element = |index: &[usize]| {
        let (batch, matrix_index) = index.split_at(index.len() - 2);
        let row = matrix_index[0];
        let column = matrix_index[1];
        let mut sum = 0.0;
        for k in 0..depth {
            let from_left = element_at(left, &[batch, &[row, k]].concat());
            let from_right = element_at(right, &[batch, &[k, column]].concat());
            sum = from_left.mul_add(from_right, sum);
        }
        sum
    };
    Tensor::from_fn(shape, element).unwrap()
}

/// The leading axes of two operands, and those that they broadcast to.
struct Batches {
    left: &'static [usize],
    right: &'static [usize],
    result: &'static [usize],
}

const BATCHES: [Batches; 5] = [
    Batches { left: &[], right: &[], result: &[] },
    Batches { left: &[3], right: &[], result: &[3] },
    Batches { left: &[], right: &[2], result: &[2] },
    Batches { left: &[2, 1], right: &[3], result: &[2, 3] },
    Batches { left: &[2, 2], right: &[1, 1], result: &[2, 2] },
];

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn broadcast_products_equal_the_plain_loop(
        [rows, depth, columns] in [0..20usize, 0..24, 0..50],
        case in 0..BATCHES.len(),
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let batches = &BATCHES[case];
        let left = random.tensor(&[batches.left, &[rows, depth]].concat());
        let right = random.tensor(&[batches.right, &[depth, columns]].concat());
        let found = however_run(random, [&left, &right], |[left, right]| left.matmul(&right));
        let shape = [batches.result, &[rows, columns]].concat();
        assert_same_bits(&found, &reference(&left, &right, &shape));
    }

    #[test]
    fn packed_and_fused_equals_separate_steps(
        [rows, depth, columns] in [1..20usize, 1..24, 1..70],
        seed: u64,
    ) {
        let random = &mut Random(seed);
        let left = random.tensor(&[2, rows, depth]);
        let right = random.tensor(&[depth, columns]);
        let bias = random.tensor(&[columns]);
        let skip = random.tensor(&[rows, columns]);
        let packed = Packed::new(right.view()).unwrap();
        let found = however_run(random, [&left, &bias, &skip], |[left, bias, skip]| {
            let options = Matmul::new().bias(&bias).residual(&skip).residual_after(&bias);
            left.matmul_with(&packed, options.activation(Activation::Silu))
        });
        let sums = reference(&left, &right, &[2, rows, columns]) + &bias + &skip;
        assert_same_bits(&found, &(sums.silu().unwrap() + &bias));
    }

    #[test]
    fn vectors_count_as_rows_and_columns([side, depth] in [1..70usize, 1..40], seed: u64) {
        let random = &mut Random(seed);
        let matrices = random.tensor(&[2, side, depth]);
        let vector = random.tensor(&[depth]);
        let expected = reference(&matrices, &vector.insert_axis(1).unwrap(), &[2, side, 1]);
        let expected = expected.remove_axis(2).unwrap();
        let operands = [&matrices, &vector];
        let as_column =
            however_run(random, operands, |[matrices, vector]| matrices.matmul(&vector));
        assert_same_bits(&as_column, &expected);
        let as_row = however_run(random, operands, |[matrices, vector]| {
            vector.matmul(&matrices.transpose(1, 2)?)
        });
        assert_same_bits(&as_row, &expected);
    }
}

#[test]
fn a_dot_product_has_rank_zero_and_f64_works() {
    let vector = Tensor::from([1.0f64, 2.0, 3.0]);
    assert_eq!(vector.matmul(&vector).unwrap(), Tensor::scalar(14.0));
}

#[test]
fn mismatched_shapes_are_named() {
    let zeros = |shape: &[usize]| Tensor::<f32>::zeros(shape).unwrap();
    assert_refused(zeros(&[2, 3]).matmul(&zeros(&[4, 5])), &["matmul", "[2, 3]", "[4, 5]"]);
    assert_refused(zeros(&[2, 1, 3]).matmul(&zeros(&[3, 3, 1])), &["matmul", "batch axes"]);
    assert_refused(zeros(&[]).matmul(&zeros(&[1])), &["matmul", "axis"]);
    let square = zeros(&[3, 3]);
    let short = zeros(&[2]);
    assert_refused(square.matmul_with(&square, Matmul::new().bias(&short)), &["bias", "[2]"]);
    assert_refused(
        square.matmul_with(&square, Matmul::new().residual(&short)),
        &["residual", "[2]"],
    );
}

#[test]
fn batches_of_tiny_products_equal_the_plain_loop() {
    let random = &mut Random(9);
    for [rows, depth, columns] in [[3, 3, 3], [1, 900, 1], [4, 0, 2], [2, 5, 17]] {
        let left = random.tensor(&[2, 150, rows, depth]);
        let right = random.tensor(&[150, depth, columns]);
        let bias = random.tensor(&[columns]);
        let residual = random.tensor(&[2, 150, rows, columns]);
        let found = however_run(random, [&left, &right, &residual], |[left, right, residual]| {
            let options = Matmul::new().bias(&bias).residual(&residual);
            left.matmul_with(&right, options.activation(Activation::Relu))
        });
        let sums = reference(&left, &right, residual.shape()) + &bias + &residual;
        let expected = Tensor::from_fn(sums.shape(), |index| element_at(&sums, index).max(0.0));
        assert_same_bits(&found, &expected.unwrap());
    }
}
