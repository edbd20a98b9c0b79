use bandwise_ops::*;
use bandwise_simd::{Activation, Isa};
use bandwise_view::{View, ViewMut};

use crate::arrays::{Dice, bits, check};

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
        let [left, right] = [(); 2].map(|()| {
            let small = dice.shrunk(&shape);
            (dice.below(4) != 0).then(|| dice.array(&small, Dice::wild_float))
        });
        let [a, b] =
            [&left, &right].map(|array| array.as_ref().unwrap_or(&before).stretched(&shape));
        let [left, right] = [&left, &right]
            .map(|array| array.as_ref().map_or(Operand::Output, |array| array.view().into()));
        let (function, reference) = dice.pick(&functions);
        let mut expected = before.clone();
        expected.set(&a.iter().zip(b).map(|(&a, b)| reference(a, b)).collect::<Vec<_>>());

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
        let arrays = [(); 3].map(|()| {
            let small = dice.shrunk(&shape);
            dice.array(&small, Dice::wild_float)
        });
        let [x, y, z] = arrays.each_ref().map(|array| array.stretched(&shape));
        let each = |function: &dyn Fn(f32, f32, f32) -> f32| {
            bits(&(0..x.len()).map(|at| function(x[at], y[at], z[at])).collect::<Vec<_>>())
        };
        let [a, b, c] = arrays.each_ref().map(|array| array.view());
        let (mut mask, mut output) = (dice.blank(&shape), dice.blank(&shape));

        type Reference = fn(&f32, &f32) -> bool;
        let (comparison, holds) = dice.pick::<(_, Reference)>(&[
            (Comparison::Equal, f32::eq),
            (Comparison::NotEqual, f32::ne),
            (Comparison::Less, f32::lt),
            (Comparison::LessOrEqual, f32::le),
            (Comparison::Greater, f32::gt),
            (Comparison::GreaterOrEqual, f32::ge),
        ]);
        compare(isa, comparison, a.clone(), b.clone(), mask.view_mut()).unwrap();
        not(isa, Operand::Output, mask.view_mut()).unwrap();
        select(isa, mask.view(), &b, &c, output.view_mut()).unwrap();
        assert!(bits(&output.to_vec()) == each(&|x, y, z| if holds(&x, &y) { z } else { y }));

        scale_and_shift(isa, &a, b.clone(), c.clone(), output.view_mut()).unwrap();
        assert!(bits(&output.to_vec()) == each(&f32::mul_add));

        clamp(isa, &a, b, c, output.view_mut()).unwrap();
        let raised = |x: f32, min: f32| if x < min { min } else { x };
        assert!(bits(&output.to_vec()) == each(&|x, min, max| -raised(-raised(x, min), -max)));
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
        let (mut output, mut in_place) = (dice.blank(&shape), dice.relaid(&input));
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
    let output = ViewMut::from_slice(&mut left, &[N]).unwrap();
    combine(Isa::best(), function, Operand::Output, View::from(&right[..]), output).unwrap();
    left
}

#[test]
fn integers_wrap_and_never_panic() {
    let (left, right) = ([7, -7, 7, -7, 5, i32::MIN], [2, 2, -2, -2, 0, -1]);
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
    let rests = combined(Binary::Mod, [5.5f32, -5.5, 4.0, -4.0, 1.0], [-2.0, 2.0, -2.0, 2.0, 0.0]);
    assert_eq!(bits(&rests), bits(&[-0.5, 0.5, -0.0, 0.0, f32::NAN]));
    assert_eq!(combined(Binary::Pow, [-3.0f32, f32::NAN], [2.0, 0.0]), [9.0, 1.0]);
    assert_eq!(combined(Binary::Pow, [-3.0f32, 16.0], [3.0, 0.25]), [-27.0, 2.0]);
    assert_eq!(combined(Binary::Pow, [-3.0f64, 16.0], [3.0, 0.25]), [-27.0, 2.0]);
    let [zero, nan] = combined(Binary::Max, [-0.0f64, 1.0], [0.0, f64::NAN]);
    assert!(zero.is_sign_positive() && nan.is_nan());
}

#[test]
fn logic_has_its_truth_tables() {
    let (left, right) = ([false, false, true, true], [false, true, false, true]);
    for (function, table) in
        [(Logic::And, [0, 0, 0, 1]), (Logic::Or, [0, 1, 1, 1]), (Logic::Xor, [0, 1, 1, 0])]
    {
        let mut result = [false; 4];
        let output = ViewMut::from_slice(&mut result, &[4]).unwrap();
        logic(Isa::best(), function, View::from(&left[..]), View::from(&right[..]), output)
            .unwrap();
        assert_eq!(result.map(u8::from), table);
    }
}

#[test]
fn wrong_types_are_refused() {
    let mut values = [1i32];
    let mut output = ViewMut::from_slice(&mut values, &[1]).unwrap();
    let error = map(Isa::best(), Unary::Exp, Operand::Output, output.reborrow()).unwrap_err();
    assert_eq!(error.to_string(), "map: Exp is not defined for i32; cast to f32 first");
    let error = map_with(Isa::best(), Operand::Output, output, |x: f64| x as i32).unwrap_err();
    assert_eq!(error.to_string(), "map: an output of i32 cannot serve as an input of f64");
}
