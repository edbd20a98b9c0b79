//! Top-k, non-maximum suppression, distinct slices and the coordinates of a mask.

use std::cmp::Ordering;

use bandwise_ops::selection::{Suppression, TopK, Unique, UniqueOrder, nonzero};
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::arrays::{
    Dice, all_coordinates, check, dyn_view, dyn_view_mut, element_count, flat_index, refusal, view,
};

/// The order of numbers, with NaN above all.
fn with_nan_last<T: Element>(one: T, other: T) -> Ordering {
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    one.partial_cmp(&other).unwrap_or(is_nan(one).cmp(&is_nan(other)))
}

fn check_top_k<T: Element>(draw: fn(&mut Dice) -> T) {
    check(60, |isa, dice| {
        let outer = 1 + dice.below(2);
        let len = dice.pick(&[1, 5, 17, 100, 700]);
        let inner = dice.pick(&[1, 1, 3]);
        let k = dice.pick(&[0, 1, 3, 20, len]).min(len);
        let top_k = TopK { largest: dice.flip() };
        let elements = dice.vec(outer * len * inner, draw);
        let input = view(&elements, &[outer, len, inner]);

        let shape = [outer, k, inner];
        let mut values = vec![T::default(); element_count(&shape)];
        let mut positions = vec![0i64; values.len()];
        let outcome = top_k.compute(
            isa,
            input.clone().into(),
            dyn_view_mut(&mut values, &shape),
            dyn_view_mut(&mut positions, &shape),
            &mut vec![0; TopK::scratch_len(len, k)],
        );
        assert_eq!(outcome, Ok(()));

        for plane in 0..outer {
            for column in 0..inner {
                let element = |position: usize| input[[plane, position, column]];
                let mut best_first: Vec<usize> = (0..len).collect();
                best_first.sort_by(|&one, &other| {
                    let ascending = with_nan_last(element(one), element(other));
                    if top_k.largest { ascending.reverse() } else { ascending }
                });
                for (rank, &position) in best_first[..k].iter().enumerate() {
                    let index = (plane * k + rank) * inner + column;
                    assert_eq!(positions[index], position as i64);
                    assert!(with_nan_last(values[index], element(position)).is_eq());
                }
            }
        }
    });
}

#[test]
fn top_k_equals_a_stable_sort() {
    check_top_k(Dice::wild_float);
    check_top_k(|dice| dice.below(256) as i8);
    check_top_k(|dice| (dice.below(16) as u64) << 60);
}

#[test]
fn a_bad_top_k_is_refused() {
    let message = |input_shape: &[usize], output_shape: &[usize], scratch_len: usize| {
        let outputs = element_count(output_shape);
        refusal(TopK { largest: true }.compute(
            Isa::best(),
            dyn_view(&[0f32; 2], input_shape),
            dyn_view_mut(&mut vec![0f32; outputs], output_shape),
            dyn_view_mut(&mut vec![0i64; outputs], output_shape),
            &mut vec![0; scratch_len],
        ))
    };
    assert!(message(&[2], &[1], 9).contains("must have at least two axes"));
    assert!(message(&[1, 2, 1], &[2, 1, 1], 9).contains("must have shape [1, 1, 1]"));
    assert!(message(&[1, 2, 1], &[1, 3, 1], 9).contains("k is 3"));
    assert!(message(&[1, 2, 1], &[1, 1, 1], 3).contains("needs 4 elements of scratch"));
}

/// The intersection over union of two boxes that are each a centre and a size.
fn overlap(one: [f32; 4], other: [f32; 4]) -> f32 {
    let mut intersection = 1.0;
    for axis in 0..2 {
        let low = |numbers: [f32; 4]| numbers[axis] - numbers[axis + 2] / 2.0;
        let high = |numbers: [f32; 4]| numbers[axis] + numbers[axis + 2] / 2.0;
        intersection *= (high(one).min(high(other)) - low(one).max(low(other))).max(0.0);
    }
    intersection / (one[2] * one[3] + other[2] * other[3] - intersection)
}

/// Two opposite corners of a box, of which neither is the lower on both axes.
fn corners([x, y, width, height]: [f32; 4]) -> [f32; 4] {
    [x + width / 2.0, y - height / 2.0, x - width / 2.0, y + height / 2.0]
}

#[test]
fn suppression_equals_a_plain_loop() {
    check(60, |isa, dice| {
        // Small whole numbers keep the areas exact.
        let count = dice.below(80);
        let boxes: Vec<[f32; 4]> =
            dice.vec(count, |dice| [30, 30, 12, 12].map(|bound| dice.below(bound) as f32));
        let scores = dice.vec(count, Dice::wild_float);
        let suppression = Suppression {
            centered: dice.flip(),
            limit: dice.pick(&[0, 5, 100]),
            overlap: dice.pick(&[0.0, 0.3, 1.0]),
            threshold: dice.pick(&[None, Some(-1.0)]),
        };

        let mut best_first: Vec<usize> =
            (0..count).filter(|&index| !scores[index].is_nan()).collect();
        best_first.sort_by(|&one, &other| with_nan_last(scores[other], scores[one]));
        let mut want: Vec<usize> = Vec::new();
        for index in best_first {
            let passes = suppression.threshold.is_none_or(|threshold| scores[index] > threshold);
            let overlaps = |&kept: &usize| overlap(boxes[kept], boxes[index]) > suppression.overlap;
            if passes && want.len() < suppression.limit && !want.iter().any(overlaps) {
                want.push(index);
            }
        }

        let given =
            if suppression.centered { boxes } else { boxes.into_iter().map(corners).collect() };
        assert_eq!(suppression.compute(isa, given.as_flattened(), &scores), Ok(want));
    });
}

#[test]
fn a_bad_suppression_is_refused() {
    let good = Suppression { centered: false, limit: 1, overlap: 0.5, threshold: None };
    assert!(refusal(good.compute(Isa::best(), &[0.0; 3], &[1.0])).contains("four coordinates"));
    let bad = Suppression { overlap: f32::NAN, ..good };
    assert!(refusal(bad.compute(Isa::best(), &[0.0; 4], &[1.0])).contains("from 0 to 1"));
}

#[test]
fn distinct_slices_equal_a_plain_search() {
    check(60, |_, dice| {
        let count = dice.below(40);
        let slices = dice.vec(count, |dice| [dice.below(3) as i32 - 1, dice.below(3) as i32]);
        let order = dice.pick(&[UniqueOrder::Ascending, UniqueOrder::FirstOccurrence]);

        let mut distinct = Vec::new();
        for slice in &slices {
            if !distinct.contains(slice) {
                distinct.push(*slice);
            }
        }
        if order == UniqueOrder::Ascending {
            distinct.sort_unstable();
        }
        let index_in =
            |list: &[[i32; 2]], slice| list.iter().position(|other| other == slice).unwrap() as i64;
        let occurrences = |slice| slices.iter().filter(|&other| other == slice).count() as i64;
        let want = Unique {
            firsts: distinct.iter().map(|slice| index_in(&slices, slice)).collect(),
            inverse: slices.iter().map(|slice| index_in(&distinct, slice)).collect(),
            counts: distinct.iter().map(occurrences).collect(),
        };
        let data = dyn_view(slices.as_flattened(), &[count, 2]);
        assert_eq!(Unique::of(&data, order), Ok(want.clone()));
        let want = Unique { inverse: Vec::new(), ..want };
        assert_eq!(Unique::without_inverse(&data, order), Ok(want));
    });
}

#[test]
fn all_nans_are_one_value_and_so_are_the_zeros() {
    let values = dyn_view(&[f32::NAN, 0.0, -f32::NAN, -0.0, -1.0], &[5]);
    let want =
        Unique { firsts: vec![4, 1, 0], inverse: vec![2, 1, 2, 1, 0], counts: vec![1, 2, 2] };
    assert_eq!(Unique::of(&values, UniqueOrder::Ascending), Ok(want));
}

#[test]
fn nonzero_lists_the_coordinates_in_order() {
    check(60, |_, dice| {
        let rank = dice.below(4);
        let shape = dice.small_shape(rank);
        let mask = dice.vec(element_count(&shape), Dice::flip);
        let mut found = all_coordinates(&shape);
        found.retain(|coordinates| mask[flat_index(coordinates, &shape)]);

        let mut want = Vec::new();
        for axis in 0..rank {
            want.extend(found.iter().map(|coordinates| coordinates[axis] as i64));
        }
        let mut got = vec![-1; want.len()];
        let coordinates_shape = [shape.len(), mask.iter().filter(|&&is_set| is_set).count()];
        let coordinates = ViewMut::from_slice(&mut got, &coordinates_shape).unwrap();
        nonzero(View::from_slice(&mask, &shape).unwrap(), coordinates).unwrap();
        assert_eq!(got, want);
    });
}

#[test]
fn bad_arguments_of_unique_and_nonzero_are_refused() {
    let order = UniqueOrder::Ascending;
    assert!(refusal(Unique::of(&dyn_view(&[1u8], &[]), order)).contains("has no axis 0"));
    assert!(refusal(Unique::of(&dyn_view(&[true], &[1]), order)).contains("no arithmetic"));
    let mask = View::from_slice(&[true; 2], &[2]).unwrap();
    let mut too_few = [0];
    let coordinates = ViewMut::from_slice(&mut too_few, &[1, 1]).unwrap();
    assert!(refusal(nonzero(mask, coordinates)).contains("[1, 2]"));
}
