//! Reductions, whole and split, and the positions of extremes.

use std::ops::{Add, Mul};

use bandwise_ops::{Reduction, SplitReduction, Tie, all, any, argmax, argmin, reduce};
use bandwise_simd::Isa;
use bandwise_view::View;

use crate::arrays::{Array, Dice, DrawFloat, bits, check, refusal, view, view_mut};

/// The shapes and the axes of a random reduction.
struct Problem {
    shape: Vec<usize>,
    axes: Vec<usize>,
    output_shape: Vec<usize>,
}

impl Problem {
    fn draw(dice: &mut Dice, most_elements: usize) -> Self {
        let rank = 1 + dice.below(4);
        let shape = dice.shape(rank, most_elements);
        let axes: Vec<usize> = (0..rank).rev().filter(|_| dice.below(2) == 0).collect();
        let keeps_rank = dice.flip();

        let mut output_shape = Vec::new();
        for (axis, &len) in shape.iter().enumerate() {
            if !axes.contains(&axis) {
                output_shape.push(len);
            } else if keeps_rank {
                output_shape.push(1);
            }
        }
        Self { shape, axes, output_shape }
    }
}

/// The documented order of a reduction, written plainly.
fn in_fixed_order<T: Copy>(
    values: &[T],
    identity: T,
    step: fn(T, T) -> T,
    merge: fn(T, T) -> T,
) -> T {
    if values.len() > 256 {
        let (earlier, later) = values.split_at(values.len().next_power_of_two() / 2);
        return merge(
            in_fixed_order(earlier, identity, step, merge),
            in_fixed_order(later, identity, step, merge),
        );
    }
    let mut lanes = [identity; 16];
    for (index, &value) in values.iter().enumerate() {
        lanes[index % 16] = step(lanes[index % 16], value);
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = merge(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}

fn plain_reduce(reduction: Reduction, values: &[f32]) -> f32 {
    match reduction {
        Reduction::Sum => in_fixed_order(values, 0.0, f32::add, f32::add),
        Reduction::Mean => plain_reduce(Reduction::Sum, values) / values.len() as f32,
        Reduction::Product => in_fixed_order(values, 1.0, f32::mul, f32::mul),
        Reduction::SumOfSquares => {
            in_fixed_order(values, 0.0, |sum, x| x.mul_add(x, sum), f32::add)
        }
        _ if values.iter().any(|value| value.is_nan()) => f32::NAN,
        Reduction::Max => values.iter().copied().max_by(f32::total_cmp).unwrap(),
        _ => values.iter().copied().min_by(f32::total_cmp).unwrap(),
    }
}

#[test]
fn floats_have_the_fixed_order_in_any_layout_whole_or_split() {
    use Reduction::{Max, Mean, Min, Product, Sum, SumOfSquares};

    check(600, |isa, dice| {
        let most_elements = dice.pick(&[3000, 3000, 70_000]);
        let Problem { shape, axes, output_shape } = Problem::draw(dice, most_elements);
        let reduction = dice.pick(&[Sum, Sum, Mean, Max, Min, Product, SumOfSquares]);
        let draw: DrawFloat = match reduction {
            Product => |dice| 1.0 + dice.float() / 64.0,
            _ => dice.pick::<DrawFloat>(&[Dice::float, Dice::float, Dice::wild_float]),
        };
        let input = dice.array(&shape, draw);
        let before = dice.array(&output_shape, Dice::float);
        let mut expected = before.clone();
        expected.set(&input.per_output(&axes, |values| plain_reduce(reduction, values)));
        let is_right = |output: &Array<f32>| bits(&output.memory) == bits(&expected.memory);

        let mut output = before.clone();
        reduce(isa, reduction, input.view(), &axes, output.view_mut()).unwrap();
        assert!(is_right(&output), "{reduction:?} {axes:?} {:?}", input.layout);

        let count = input.layout.len() / output.layout.len();
        let split = SplitReduction::new(reduction, count, dice.below(12));
        let mut partials = dice.blank(&[&[split.parts()], &output_shape[..]].concat());
        for part in 0..split.parts() {
            let partial = partials.view_mut().select(0, part).unwrap();
            split.compute(isa, part, input.view(), &axes, partial).unwrap();
        }
        let mut output = before;
        split.merge(isa, partials.view_mut(), output.view_mut()).unwrap();
        assert!(is_right(&output), "{split:?} {axes:?} {:?}", input.layout);
    });
}

#[test]
fn other_types_reduce_in_any_layout() {
    check(150, |isa, dice| {
        let problem = Problem::draw(dice, 10_000);
        check_f64_sum(isa, dice, &problem);
        check_i8_reduction(isa, dice, &problem);
        check_any_and_all(isa, dice, &problem);
    });
}

fn check_f64_sum(isa: Isa, dice: &mut Dice, Problem { shape, axes, output_shape }: &Problem) {
    let input = dice.array(shape, |dice| f64::from(dice.float()) / 3.0);
    let mut output = dice.blank(output_shape);
    reduce(isa, Reduction::Sum, input.view(), axes, output.view_mut()).unwrap();
    let expected = input.per_output(axes, |values| in_fixed_order(values, 0.0, f64::add, f64::add));
    assert!(output.to_vec() == expected);
}

fn check_i8_reduction(isa: Isa, dice: &mut Dice, Problem { shape, axes, output_shape }: &Problem) {
    let input = dice.array(shape, |dice| dice.below(256) as i8);
    let mut output = dice.blank(output_shape);
    let reduction = dice.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Min]);
    reduce(isa, reduction, input.view(), axes, output.view_mut()).unwrap();

    let sum = |values: &[i8]| values.iter().map(|&value| i64::from(value)).sum::<i64>();
    let expected = input.per_output(axes, |values| match reduction {
        Reduction::Sum => sum(values) as i8,
        Reduction::Mean => (sum(values) / values.len() as i64) as i8,
        _ => *values.iter().min().unwrap(),
    });
    assert!(output.to_vec() == expected);
}

fn check_any_and_all(isa: Isa, dice: &mut Dice, Problem { shape, axes, output_shape }: &Problem) {
    let usual = dice.flip();
    let input = dice.array(shape, |dice| if dice.below(30) == 0 { !usual } else { usual });
    let mut output = dice.blank(output_shape);

    any(isa, input.view(), axes, output.view_mut()).unwrap();
    assert!(output.to_vec() == input.per_output(axes, |values| values.contains(&true)));
    all(isa, input.view(), axes, output.view_mut()).unwrap();
    assert!(output.to_vec() == input.per_output(axes, |values| !values.contains(&false)));
}

/// The index of the largest of `sign * values`, where NaN is above all.
fn plain_argmax(values: &[f32], sign: f32, tie: Tie) -> i64 {
    let rank = |index: usize| {
        let value = values[index];
        let number = if value.is_nan() { 0.0 } else { value * sign };
        let tie_breaker = if tie == Tie::First { -(index as i64) } else { index as i64 };
        (value.is_nan(), number, tie_breaker)
    };
    (0..values.len()).max_by(|&a, &b| rank(a).partial_cmp(&rank(b)).unwrap()).unwrap() as i64
}

#[test]
fn extremes_are_found_first_or_last_with_nan_winning() {
    check(300, |isa, dice| {
        let Problem { shape, axes, output_shape } = Problem::draw(dice, 20_000);
        let tie = dice.pick(&[Tie::First, Tie::Last]);
        let sign = dice.pick(&[1.0, -1.0]);
        let with_many_ties: DrawFloat = |dice| dice.float().round();
        let draw = dice.pick(&[Dice::float, Dice::wild_float, with_many_ties]);
        let input = dice.array(&shape, draw);
        let mut output = dice.blank(&output_shape);

        let search = if sign > 0.0 { argmax } else { argmin };
        search(isa, input.view(), &axes, tie, output.view_mut()).unwrap();
        let expected = input.per_output(&axes, |values| plain_argmax(values, sign, tie));
        assert!(output.to_vec() == expected, "{tie:?} {sign} {axes:?} {:?}", input.layout);
    });
}

#[test]
fn a_long_sum_keeps_its_accuracy() {
    let tenths = View::scalar(&0.1f32).stretch(&[20_000_000]).unwrap();
    let mut sum = [0.0];
    reduce(Isa::best(), Reduction::Sum, tenths, &[0], view_mut(&mut sum, &[])).unwrap();
    assert!((sum[0] / 2e6 - 1.0).abs() < 3e-7, "{sum:?}");
}

#[test]
fn nothing_reduces_to_the_identity_and_bad_axes_are_refused() {
    let isa = Isa::best();
    let nothing = view(&[0f32; 0], &[2, 0]);
    let reduce_nothing = |reduction, axes: &[usize]| {
        let mut result = [7.0; 2];
        reduce(isa, reduction, nothing.clone(), axes, view_mut(&mut result, &[2]))?;
        Ok(result[1])
    };
    assert_eq!(reduce_nothing(Reduction::Sum, &[1]), Ok(0.0));
    assert_eq!(reduce_nothing(Reduction::Product, &[1]), Ok(1.0));
    assert_eq!(reduce_nothing(Reduction::Min, &[1]), Ok(f32::INFINITY));
    assert!(reduce_nothing(Reduction::Mean, &[1]).unwrap().is_nan());

    assert_eq!(refusal(reduce_nothing(Reduction::Sum, &[2])), "reduce: shape [2, 0] has no axis 2");
    assert_eq!(
        refusal(reduce_nothing(Reduction::Sum, &[1, 1])),
        "reduce: axes [1, 1] name axis 1 twice"
    );
    assert_eq!(
        refusal(reduce_nothing(Reduction::Sum, &[0])),
        "reduce: input [2, 0] over axes [0] gives [0], but the output is [2]"
    );
    assert_eq!(
        refusal(argmax(isa, nothing, &[1], Tie::First, view_mut(&mut [0; 2], &[2]))),
        "argmax: axes [1] of [2, 0] hold no element to choose"
    );
}
