//! Products of integer matrices.

use bandwise_ops::integer::matmul;
use bandwise_simd::Isa;

use crate::arrays::{Dice, check, dyn_view, dyn_view_mut, element_count, refusal, view};

#[test]
fn products_equal_a_plain_loop_and_wrap() {
    check(60, |isa, dice| {
        let matrices = 1 + dice.below(3);
        let rows = 1 + dice.below(4);
        let depth = dice.below(6);
        let columns = dice.pick(&[0, 1, 5, 40]);
        let left_shape = [matrices, rows, depth];
        let right_shape = [dice.pick(&[1, matrices]), depth, columns];
        let draw = |dice: &mut Dice| dice.below(1 << 31) as i32 - (1 << 30);
        let left = dice.vec(element_count(&left_shape), draw);
        let right = dice.vec(element_count(&right_shape), draw);
        let left = view(&left, &left_shape);
        let right = view(&right, &right_shape);
        let first_row = dice.below(matrices * rows);

        let mut want = Vec::new();
        for row in first_row..matrices * rows {
            let matrix = row / rows;
            for column in 0..columns {
                let mut sum = 0i32;
                for k in 0..depth {
                    let term = right[[matrix % right_shape[0], k, column]];
                    sum = sum.wrapping_add(left[[matrix, row % rows, k]].wrapping_mul(term));
                }
                want.push(sum);
            }
        }
        let mut got = vec![7; want.len()];
        let output = dyn_view_mut(&mut got, &[matrices * rows - first_row, columns]);
        matmul(isa, left.into(), right.into(), first_row, output).unwrap();
        assert_eq!(got, want);
    });
}

#[test]
fn bad_arguments_are_refused() {
    let isa = Isa::best();
    let left = || dyn_view(&[1i64 << 40, 1], &[1, 1, 2]);
    let multiply = |right_shape: &[usize], first_row: usize| {
        let mut sum = [0i64];
        let right = dyn_view(&[2i64, 3], right_shape);
        matmul(isa, left(), right, first_row, dyn_view_mut(&mut sum, &[1, 1]))?;
        Ok(sum)
    };
    assert_eq!(multiply(&[1, 2, 1], 0), Ok([(1 << 41) + 3]));
    assert!(refusal(multiply(&[1, 1, 2], 0)).contains("do not give an output of [1, 1]"));
    assert!(refusal(multiply(&[2], 0)).contains("do not give an output of [1, 1]"));
    assert!(refusal(multiply(&[1, 2, 1], usize::MAX)).contains("the result has 1"));

    let right = dyn_view(&[2i64, 3], &[1, 2, 1]);
    let outcome = matmul(isa, left(), right, 0, dyn_view_mut(&mut [0f32], &[1, 1]));
    assert_eq!(refusal(outcome), "integer_matmul: the output must hold i32 or i64, not f32");
}
