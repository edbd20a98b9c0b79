use bandwise_tensor::Packed;
use bandwise_tensor::prelude::*;
use proptest::prelude::*;

use crate::support::{Random, assert_refused, assert_same_bits, at, config, however_run};

/// The plain loop, for operands of rank 2 or more.
fn reference(left: &Tensor, right: &Tensor, shape: &[usize]) -> Tensor {
    let depth = left.shape()[left.rank() - 1];
    let element = |index: &[usize]| {
        let (batch, corner) = index.split_at(index.len() - 2);
        (0..depth).fold(0.0, |sum, k| {
            let a = at(left, &[batch, &[corner[0], k]].concat());
            a.mul_add(at(right, &[batch, &[k, corner[1]]].concat()), sum)
        })
    };
    Tensor::from_fn(shape, element).unwrap()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn broadcast_products_equal_the_plain_loop(
        [rows, depth, columns] in [0..20usize, 0..24, 0..50], batches in 0..5usize, seed: u64,
    ) {
        let random = &mut Random(seed);
        let [left, right, both]: [&[usize]; 3] = [
            [&[][..], &[], &[]],
            [&[3], &[], &[3]],
            [&[], &[2], &[2]],
            [&[2, 1], &[3], &[2, 3]],
            [&[2, 2], &[1, 1], &[2, 2]],
        ][batches];
        let left = random.tensor(&[left, &[rows, depth]].concat());
        let right = random.tensor(&[right, &[depth, columns]].concat());
        let found = however_run(random, [&left, &right], |[left, right]| left.matmul(&right));
        assert_same_bits(&found, &reference(&left, &right, &[both, &[rows, columns]].concat()));
    }

    #[test]
    fn packed_and_fused_equals_separate_steps([rows, depth, columns] in [1..20usize, 1..24, 1..70], seed: u64) {
        let random = &mut Random(seed);
        let (left, right) = (random.tensor(&[2, rows, depth]), random.tensor(&[depth, columns]));
        let (bias, skip) = (random.tensor(&[columns]), random.tensor(&[rows, columns]));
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
        let (matrices, vector) = (random.tensor(&[2, side, depth]), random.tensor(&[depth]));
        let expected = reference(&matrices, &vector.insert_axis(1).unwrap(), &[2, side, 1]);
        let expected = expected.remove_axis(2).unwrap();
        let operands = [&matrices, &vector];
        assert_same_bits(&however_run(random, operands, |[m, v]| m.matmul(&v)), &expected);
        assert_same_bits(&however_run(random, operands, |[m, v]| v.matmul(&m.transpose(1, 2)?)), &expected);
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
    let (square, short) = (zeros(&[3, 3]), zeros(&[2]));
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
        let (left, right) =
            (random.tensor(&[2, 150, rows, depth]), random.tensor(&[150, depth, columns]));
        let (bias, residual) = (random.tensor(&[columns]), random.tensor(&[2, 150, rows, columns]));
        let found = however_run(random, [&left, &right, &residual], |[left, right, residual]| {
            left.matmul_with(
                &right,
                Matmul::new().bias(&bias).residual(&residual).activation(Activation::Relu),
            )
        });
        let expected = Tensor::from_fn(residual.shape(), |at| {
            let product =
                |sum: f32, k| left[[at[0], at[1], at[2], k]].mul_add(right[[at[1], k, at[3]]], sum);
            ((0..depth).fold(0.0, product) + bias[[at[3]]] + residual.get(at).unwrap()).max(0.0)
        });
        assert_same_bits(&found, &expected.unwrap());
    }
}
