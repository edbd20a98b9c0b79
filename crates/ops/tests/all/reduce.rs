use bandwise_ops::*;
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::arrays::{Array, Dice, bits, check};

/// A random shape, some of its axes, and the shape of the result.
fn problem(dice: &mut Dice, limit: usize) -> (Vec<usize>, Vec<usize>, Vec<usize>) {
    let rank = 1 + dice.below(4);
    let shape = dice.shape(rank, limit);
    let axes: Vec<usize> = (0..rank).rev().filter(|_| dice.below(2) == 0).collect();
    let kept_len = dice.pick(&[None, Some(1)]);
    let result = (0..rank)
        .filter_map(|axis| if axes.contains(&axis) { kept_len } else { Some(shape[axis]) })
        .collect();
    (shape, axes, result)
}

/// `function` of the elements of each output, in row-major order.
pub(crate) fn per_output<T: Element, R>(
    array: &Array<T>,
    axes: &[usize],
    function: impl FnMut(&[T]) -> R,
) -> Vec<R> {
    let mut order: Vec<usize> = (0..array.layout.rank()).collect();
    order.sort_by_key(|axis| axes.contains(axis));
    let count = axes.iter().map(|&axis| array.layout.shape()[axis]).product();
    array.view().permute(&order).unwrap().to_vec().chunks(count).map(function).collect()
}

/// The documented shape of a reduction, written plainly.
fn in_fixed_shape<T: Copy>(
    values: &[T],
    identity: T,
    step: fn(T, T) -> T,
    merge: fn(T, T) -> T,
) -> T {
    if values.len() > 256 {
        let (earlier, later) = values.split_at(values.len().next_power_of_two() / 2);
        return merge(
            in_fixed_shape(earlier, identity, step, merge),
            in_fixed_shape(later, identity, step, merge),
        );
    }
    let mut lanes = [identity; 16];
    for (index, &value) in values.iter().enumerate() {
        lanes[index % 16] = step(lanes[index % 16], value);
    }
    for half in [8, 4, 2, 1] {
        (0..half).for_each(|lane| lanes[lane] = merge(lanes[lane], lanes[lane + half]));
    }
    lanes[0]
}

fn reference(reduction: Reduction, values: &[f32]) -> f32 {
    let add = |a, b| a + b;
    let ordered = || values.iter().copied();
    match reduction {
        Reduction::Sum => in_fixed_shape(values, 0.0, add, add),
        Reduction::Mean => reference(Reduction::Sum, values) / values.len() as f32,
        Reduction::Product => in_fixed_shape(values, 1.0, |a, b| a * b, |a, b| a * b),
        Reduction::SumOfSquares => in_fixed_shape(values, 0.0, |sum, x| x.mul_add(x, sum), add),
        _ if ordered().any(f32::is_nan) => f32::NAN,
        Reduction::Max => ordered().max_by(f32::total_cmp).unwrap(),
        _ => ordered().min_by(f32::total_cmp).unwrap(),
    }
}

#[test]
fn floats_have_the_fixed_shape_in_any_layout_whole_or_split() {
    use Reduction::*;
    check(600, |isa, dice| {
        let limit = dice.pick(&[3000, 3000, 70_000]);
        let (shape, axes, result) = problem(dice, limit);
        let reduction = dice.pick(&[Sum, Sum, Mean, Max, Min, Product, SumOfSquares]);
        let value = match reduction {
            Product => |dice: &mut Dice| 1.0 + dice.float() / 64.0,
            _ => dice.pick::<fn(&mut Dice) -> f32>(&[Dice::float, Dice::float, Dice::wild_float]),
        };
        let (input, mut output) = (dice.array(&shape, value), dice.array(&result, Dice::float));
        let (before, mut expected) = (output.clone(), output.clone());
        expected.set(&per_output(&input, &axes, |values| reference(reduction, values)));
        reduce(isa, reduction, input.view(), &axes, output.view_mut()).unwrap();
        assert!(
            bits(&output.memory) == bits(&expected.memory),
            "{reduction:?} {axes:?} {:?}",
            input.layout
        );

        let split = SplitReduction::new(
            reduction,
            input.layout.len() / output.layout.len(),
            dice.below(12),
        );
        let mut partials = dice.blank(&[&[split.parts()], &result[..]].concat());
        for part in 0..split.parts() {
            split
                .compute(
                    isa,
                    part,
                    input.view(),
                    &axes,
                    partials.view_mut().select(0, part).unwrap(),
                )
                .unwrap();
        }
        output = before;
        split.merge(isa, partials.view_mut(), output.view_mut()).unwrap();
        assert!(
            bits(&output.memory) == bits(&expected.memory),
            "{split:?} {axes:?} {:?}",
            input.layout
        );
    });
}

#[test]
fn other_types_reduce_in_any_layout() {
    check(150, |isa, dice| {
        let (shape, axes, result) = problem(dice, 10_000);
        let (input, mut output) =
            (dice.array(&shape, |dice| f64::from(dice.float()) / 3.0), dice.blank(&result));
        reduce(isa, Reduction::Sum, input.view(), &axes, output.view_mut()).unwrap();
        assert!(
            output.to_vec()
                == per_output(&input, &axes, |values| in_fixed_shape(
                    values,
                    0.0,
                    |a, b| a + b,
                    |a, b| a + b
                ))
        );

        let (input, mut output) =
            (dice.array(&shape, |dice| dice.below(256) as i8), dice.blank(&result));
        let sum = |values: &[i8]| values.iter().map(|&value| i64::from(value)).sum::<i64>();
        let reduction = dice.pick(&[Reduction::Sum, Reduction::Mean, Reduction::Min]);
        reduce(isa, reduction, input.view(), &axes, output.view_mut()).unwrap();
        assert!(
            output.to_vec()
                == per_output(&input, &axes, |values| match reduction {
                    Reduction::Sum => sum(values) as i8,
                    Reduction::Mean => (sum(values) / values.len() as i64) as i8,
                    _ => *values.iter().min().unwrap(),
                })
        );

        let usual = dice.pick(&[false, true]);
        let (input, mut output) =
            (dice.array(&shape, |dice| usual ^ (dice.below(30) == 0)), dice.blank(&result));
        any(isa, input.view(), &axes, output.view_mut()).unwrap();
        assert!(output.to_vec() == per_output(&input, &axes, |values| values.contains(&true)));
        all(isa, input.view(), &axes, output.view_mut()).unwrap();
        assert!(output.to_vec() == per_output(&input, &axes, |values| !values.contains(&false)));
    });
}

#[test]
fn extremes_are_found_first_or_last_with_nan_winning() {
    check(300, |isa, dice| {
        let (shape, axes, result) = problem(dice, 20_000);
        let (tie, sign) = (dice.pick(&[Tie::First, Tie::Last]), dice.pick(&[1.0, -1.0]));
        let value = dice.pick::<fn(&mut Dice) -> f32>(&[Dice::float, Dice::wild_float, |dice| {
            dice.float().round()
        }]);
        let (input, mut output) = (dice.array(&shape, value), dice.blank(&result));
        let search = if sign > 0.0 { argmax } else { argmin };
        search(isa, input.view(), &axes, tie, output.view_mut()).unwrap();
        let expected = per_output(&input, &axes, |values| {
            let key = |at: usize| {
                let place = if tie == Tie::First { -(at as i64) } else { at as i64 };
                (
                    values[at].is_nan(),
                    if values[at].is_nan() { 0.0 } else { values[at] * sign },
                    place,
                )
            };
            (0..values.len()).max_by(|&a, &b| key(a).partial_cmp(&key(b)).unwrap()).unwrap() as i64
        });
        assert!(output.to_vec() == expected, "{tie:?} {sign} {axes:?} {:?}", input.layout);
    });
}

#[test]
fn a_long_sum_keeps_its_accuracy() {
    let (count, mut sum) = (20_000_000, [0.0]);
    let tenths = View::scalar(&0.1f32).stretch(&[count]).unwrap();
    reduce(Isa::best(), Reduction::Sum, tenths, &[0], ViewMut::from_slice(&mut sum, &[]).unwrap())
        .unwrap();
    assert!((sum[0] / 2e6 - 1.0).abs() < 3e-7, "{sum:?}");
}

#[test]
fn nothing_reduces_to_the_identity_and_bad_axes_are_refused() {
    let (isa, nothing) = (Isa::best(), View::from_slice(&[0f32; 0], &[2, 0]).unwrap());
    let over = |reduction, axes: &[usize]| {
        let mut result = [7.0; 2];
        let output = ViewMut::from_slice(&mut result, &[2]).unwrap();
        reduce(isa, reduction, nothing.clone(), axes, output)
            .map(|()| result[1])
            .map_err(|error| error.to_string())
    };
    assert_eq!(over(Reduction::Sum, &[1]), Ok(0.0));
    assert_eq!(over(Reduction::Product, &[1]), Ok(1.0));
    assert_eq!(over(Reduction::Min, &[1]), Ok(f32::INFINITY));
    assert!(over(Reduction::Mean, &[1]).unwrap().is_nan());
    assert_eq!(over(Reduction::Sum, &[2]).unwrap_err(), "reduce: shape [2, 0] has no axis 2");
    assert_eq!(over(Reduction::Sum, &[1, 1]).unwrap_err(), "reduce: axes [1, 1] name axis 1 twice");
    assert_eq!(
        over(Reduction::Sum, &[0]).unwrap_err(),
        "reduce: input [2, 0] over axes [0] gives [0], but the output is [2]"
    );
    let error =
        argmax(isa, nothing, &[1], Tie::First, ViewMut::from_slice(&mut [0; 2], &[2]).unwrap());
    assert_eq!(
        error.unwrap_err().to_string(),
        "argmax: axes [1] of [2, 0] hold no element to choose"
    );
}
