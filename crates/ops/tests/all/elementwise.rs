//! Functions of one, two and three elements.

use bandwise_ops::{
    Binary, Comparison, Logic, Number, Operand, Unary, clamp, combine, combine_with, compare,
    logic, map, map_with, not, scale_and_shift, select,
};
use bandwise_simd::{Activation, Isa};
use bandwise_view::View;

use crate::arrays::{Array, Dice, bits, check, refusal, view_mut};

/// An array that broadcasts to `shape`, or now and then `None` for the output itself.
fn draw_input(dice: &mut Dice, shape: &[usize]) -> Option<Array<f32>> {
    let own_shape = dice.broadcastable(shape);
    if dice.below(4) == 0 { None } else { Some(dice.array(&own_shape, Dice::wild_float)) }
}

fn as_operand(input: Option<&Array<f32>>) -> Operand<'_, f32> {
    input.map_or(Operand::Output, |array| array.view().into())
}

fn larger(a: f32, b: f32) -> f32 {
    if a.is_nan() || b.is_nan() { f32::NAN } else { std::cmp::max_by(a, b, f32::total_cmp) }
}

#[test]
fn combine_equals_a_plain_loop_in_any_layout_and_in_place() {
    type Reference = fn(f32, f32) -> f32;
    let functions: [(Binary, Reference); 8] = [
        (Binary::Add, |a, b| a + b),
        (Binary::Sub, |a, b| a - b),
        (Binary::Mul, |a, b| a * b),
        (Binary::Div, |a, b| a / b),
        (Binary::Rem, |a, b| a % b),
        (Binary::Max, larger),
        (Binary::Min, |a, b| -larger(-a, -b)),
        (Binary::Prelu, |a, b| if a < 0.0 { a * b } else { a }),
    ];
    check(500, |isa, dice| {
        let rank = dice.below(5);
        let shape = dice.shape(rank, 10_000);
        let mut output = dice.array(&shape, Dice::wild_float);
        let before = output.clone();
        let left = draw_input(dice, &shape);
        let right = draw_input(dice, &shape);
        let (function, reference) = dice.pick(&functions);

        let left_values = left.as_ref().unwrap_or(&before).broadcast_to(&shape);
        let right_values = right.as_ref().unwrap_or(&before).broadcast_to(&shape);
        let pairs = left_values.into_iter().zip(right_values);
        let results: Vec<f32> = pairs.map(|(a, b)| reference(a, b)).collect();
        let mut expected = before.clone();
        expected.set(&results);

        let left = as_operand(left.as_ref());
        let right = as_operand(right.as_ref());
        combine(isa, function, left.clone(), right.clone(), output.view_mut()).unwrap();
        assert!(bits(&output.memory) == bits(&expected.memory), "{function:?} {left:?} {right:?}");
        output = before.clone();
        combine_with(isa, left, right, output.view_mut(), reference).unwrap();
        assert!(bits(&output.memory) == bits(&expected.memory), "closure of {function:?}");
    });
}

#[test]
fn masks_clamp_and_scale_equal_plain_loops() {
    check(150, |isa, dice| {
        let shape = dice.shape(3, 5000);
        let first = dice.broadcastable_array(&shape, Dice::wild_float);
        let second = dice.broadcastable_array(&shape, Dice::wild_float);
        let third = dice.broadcastable_array(&shape, Dice::wild_float);
        let mut mask = dice.blank(&shape);
        let mut output = dice.blank(&shape);

        let xs = first.broadcast_to(&shape);
        let ys = second.broadcast_to(&shape);
        let zs = third.broadcast_to(&shape);
        let bits_of = |function: &dyn Fn(f32, f32, f32) -> f32| {
            let results = (0..xs.len()).map(|index| function(xs[index], ys[index], zs[index]));
            bits(&results.collect::<Vec<_>>())
        };

        type Reference = fn(&f32, &f32) -> bool;
        let (comparison, holds) = dice.pick::<(_, Reference)>(&[
            (Comparison::Equal, f32::eq),
            (Comparison::NotEqual, f32::ne),
            (Comparison::Less, f32::lt),
            (Comparison::LessOrEqual, f32::le),
            (Comparison::Greater, f32::gt),
            (Comparison::GreaterOrEqual, f32::ge),
        ]);
        compare(isa, comparison, first.view(), second.view(), mask.view_mut()).unwrap();
        not(isa, Operand::Output, mask.view_mut()).unwrap();
        select(isa, mask.view(), second.view(), third.view(), output.view_mut()).unwrap();
        assert!(bits(&output.to_vec()) == bits_of(&|x, y, z| if holds(&x, &y) { z } else { y }));

        scale_and_shift(isa, first.view(), second.view(), third.view(), output.view_mut()).unwrap();
        assert!(bits(&output.to_vec()) == bits_of(&f32::mul_add));

        clamp(isa, first.view(), second.view(), third.view(), output.view_mut()).unwrap();
        let raised = |x: f32, min: f32| if x < min { min } else { x };
        assert!(bits(&output.to_vec()) == bits_of(&|x, min, max| -raised(-raised(x, min), -max)));
    });
}

#[test]
fn map_is_right_and_the_same_in_any_layout() {
    type Reference = fn(f32) -> f32;
    let functions: [(Unary, Reference); 14] = [
        (Unary::Neg, |x| -x),
        (Unary::Abs, f32::abs),
        (Unary::Sign, |x| if x == 0.0 { 0.0 } else { x.signum() }),
        (Unary::Square, |x| x * x),
        (Unary::Floor, f32::floor),
        (Unary::Ceil, f32::ceil),
        (Unary::Round, f32::round_ties_even),
        (Unary::Reciprocal, f32::recip),
        (Unary::Sqrt, f32::sqrt),
        (Unary::Exp, f32::exp),
        (Unary::Log, f32::ln),
        (Unary::Sin, f32::sin),
        (Unary::Cos, f32::cos),
        (Activation::Tanh.into(), f32::tanh),
    ];
    check(150, |isa, dice| {
        let shape = dice.shape(3, 3000);
        let (function, reference) = dice.pick(&functions);
        let input = dice.array(&shape, Dice::wild_float);
        let mut output = dice.blank(&shape);
        let mut in_place = dice.relaid(&input);

        map(isa, function, input.view(), output.view_mut()).unwrap();
        map(Isa::best(), function, Operand::Output, in_place.view_mut()).unwrap();
        let got = bits(&output.to_vec());
        assert!(got == bits(&in_place.to_vec()), "{function:?}");

        map_with(isa, input.view(), output.view_mut(), reference).unwrap();
        let mut pairs = got.into_iter().zip(bits(&output.to_vec()));
        assert!(pairs.all(|(got, want)| got.abs_diff(want) <= 3), "{function:?}");
    });
}

fn combined<T: Number, const N: usize>(
    function: Binary,
    mut left: [T; N],
    right: [T; N],
) -> [T; N] {
    let output = view_mut(&mut left, &[N]);
    combine(Isa::best(), function, Operand::Output, View::from(&right[..]), output).unwrap();
    left
}

#[test]
fn integers_wrap_and_never_panic() {
    let left = [7, -7, 7, -7, 5, i32::MIN];
    let right = [2, 2, -2, -2, 0, -1];
    assert_eq!(combined(Binary::Div, left, right), [3, -3, -3, 3, 0, i32::MIN]);
    assert_eq!(combined(Binary::Rem, left, right), [1, -1, 1, -1, 0, 0]);
    assert_eq!(combined(Binary::Mod, left, right), [1, 1, -1, -1, 0, 0]);
    assert_eq!(combined(Binary::Add, [250u8], [10]), [4]);
    assert_eq!(
        combined(Binary::Pow, [2i64, -1, -1, 0, 2, -3], [-1, -3, i64::MIN, 0, 64, 3]),
        [0, -1, 1, 1, 0, -27]
    );
}

#[test]
fn floats_have_both_remainders_and_powers() {
    let remainders =
        combined(Binary::Mod, [5.5f32, -5.5, 4.0, -4.0, 1.0], [-2.0, 2.0, -2.0, 2.0, 0.0]);
    assert_eq!(bits(&remainders), bits(&[-0.5, 0.5, -0.0, 0.0, f32::NAN]));
    assert_eq!(combined(Binary::Pow, [-3.0f32, f32::NAN], [2.0, 0.0]), [9.0, 1.0]);
    assert_eq!(combined(Binary::Pow, [-3.0f32, 16.0], [3.0, 0.25]), [-27.0, 2.0]);
    assert_eq!(combined(Binary::Pow, [-3.0f64, 16.0], [3.0, 0.25]), [-27.0, 2.0]);
    let [zero, nan] = combined(Binary::Max, [-0.0f64, 1.0], [0.0, f64::NAN]);
    assert!(zero.is_sign_positive() && nan.is_nan());
}

#[test]
fn logic_has_its_truth_tables() {
    let left = [false, false, true, true];
    let right = [false, true, false, true];
    for (function, table) in
        [(Logic::And, [0, 0, 0, 1]), (Logic::Or, [0, 1, 1, 1]), (Logic::Xor, [0, 1, 1, 0])]
    {
        let mut result = [false; 4];
        let output = view_mut(&mut result, &[4]);
        logic(Isa::best(), function, View::from(&left[..]), View::from(&right[..]), output)
            .unwrap();
        assert_eq!(result.map(u8::from), table);
    }
}

#[test]
fn wrong_types_are_refused() {
    let mut values = [1i32];
    let mut output = view_mut(&mut values, &[1]);
    assert_eq!(
        refusal(map(Isa::best(), Unary::Exp, Operand::Output, output.reborrow())),
        "map: Exp is not defined for i32; cast to f32 first"
    );
    assert_eq!(
        refusal(map_with(Isa::best(), Operand::Output, output, |x: f64| x as i32)),
        "map: an output of i32 cannot serve as an input of f64"
    );
}

#[test]
fn bitwise_functions_equal_the_operators_and_long_shifts_clear_all_bits() {
    let left = [0b0110i8, -8, -8, 5, 5];
    let right = [0b0011, 1, 8, -1, 100];
    assert_eq!(combined(Binary::BitAnd, left, right), [2, 0, 8, 5, 4]);
    assert_eq!(combined(Binary::BitOr, left, right), [7, -7, -8, -1, 101]);
    assert_eq!(combined(Binary::BitXor, left, right), [5, -7, -16, -6, 97]);
    assert_eq!(combined(Binary::ShiftLeft, left, right), [48, -16, 0, 0, 0]);
    assert_eq!(combined(Binary::ShiftRight, left, right), [0, -4, -1, 0, 0]);
}
