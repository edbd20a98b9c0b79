//! The kernels that go by index give the same bits for any strides as for row-major operands.
//!
//! Their own files test them on row-major operands against plain loops.

use std::fmt::Debug;

use bandwise_ops::Reduction;
use bandwise_ops::indexing::{Gather, Scatter, one_hot};
use bandwise_ops::scan::{Accumulation, Cumulative};
use bandwise_ops::selection::{TopK, count_nonzero, masked_select, nonzero};
use bandwise_storage::Element;
use bandwise_view::{Layout, View};

use crate::arrays::{Array, Dice, all_coordinates, bits, check, refusal, view, view_mut};

/// A shape of one to four axes, of which one may be long enough for vector loops.
fn random_shape(dice: &mut Dice) -> Vec<usize> {
    let rank = 1 + dice.below(4);
    let mut shape = dice.small_shape(rank);
    shape[dice.below(rank)] = dice.pick(&[1, 2, 5, 50]);
    shape
}

/// An input in a random layout, in which some axes may also have a stride of zero.
fn strided<T: Element>(
    dice: &mut Dice,
    shape: &[usize],
    draw: impl FnMut(&mut Dice) -> T,
) -> Array<T> {
    let stored_shape = dice.broadcastable(shape);
    let Array { memory, layout } = dice.array(&stored_shape, draw);
    Array { memory, layout: layout.stretch(shape).unwrap() }
}

fn row_major<T: Element>(array: &Array<T>) -> Array<T> {
    Array { memory: array.to_vec(), layout: Layout::row_major(array.layout.shape()).unwrap() }
}

/// Indices, from either end, that suit an axis of `len`.
fn strided_indices(dice: &mut Dice, shape: &[usize], len: usize) -> Array<i64> {
    strided(dice, shape, |dice| dice.below(2 * len) as i64 - len as i64)
}

/// Lists of coordinates that suit `indexed_shape`, with these axes before that of the coordinates.
fn strided_coordinates(dice: &mut Dice, lists: &[usize], indexed_shape: &[usize]) -> Array<i64> {
    let shortest = indexed_shape.iter().copied().min().unwrap_or(1);
    strided_indices(dice, &[lists, &[indexed_shape.len()]].concat(), shortest)
}

fn with_len(shape: &[usize], axis: usize, len: usize) -> Vec<usize> {
    let mut shape = shape.to_vec();
    shape[axis] = len;
    shape
}

/// An output in a random layout, and a row-major one for the expected result.
struct Outputs<T> {
    strided: Array<T>,
    row_major: Array<T>,
    /// The strided output before it was written, with a drawn value in every gap.
    original: Array<T>,
}

impl<T: Element> Outputs<T> {
    fn new(dice: &mut Dice, shape: &[usize], draw: fn(&mut Dice) -> T) -> Self {
        let original = dice.array(shape, draw);
        Self { strided: original.clone(), row_major: row_major(&original), original }
    }

    /// What the strided output's memory must hold: the expected result, and untouched gaps.
    fn expected_memory(&self) -> Vec<T> {
        let mut expected = self.original.clone();
        expected.set(&self.row_major.memory);
        expected.memory
    }
}

#[track_caller]
fn assert_agree(outputs: &Outputs<f32>, kernel: impl Debug) {
    assert_eq!(bits(&outputs.strided.memory), bits(&outputs.expected_memory()), "{kernel:?}");
}

fn negative_integer(dice: &mut Dice) -> i64 {
    -1 - dice.below(100) as i64
}

#[test]
fn gathers_take_any_strides() {
    check(200, |_, dice| {
        let shape = random_shape(dice);
        let axis = dice.below(shape.len());
        let data = strided(dice, &shape, Dice::float);

        let list_rank = dice.below(3);
        let lists = dice.small_shape(list_rank);
        let element_shape = with_len(&shape, axis, dice.below(6));
        let batched_lists = [&shape[..axis], &lists].concat();
        let indexed_end = axis + dice.below(shape.len() - axis + 1);

        for (gather, indices, output_shape) in [
            (
                Gather::Slices { axis },
                strided_indices(dice, &lists, shape[axis]),
                [&batched_lists, &shape[axis + 1..]].concat(),
            ),
            (
                Gather::Elements { axis },
                strided_indices(dice, &element_shape, shape[axis]),
                element_shape.clone(),
            ),
            (
                Gather::Coordinates { batch_axes: axis },
                strided_coordinates(dice, &batched_lists, &shape[axis..indexed_end]),
                [&batched_lists, &shape[indexed_end..]].concat(),
            ),
        ] {
            let compute = |data: &Array<f32>, indices: &Array<i64>, output: &mut Array<f32>| {
                let output = output.view_mut().into();
                gather.compute(data.view().into(), indices.view().into(), output).unwrap();
            };
            let mut outputs = Outputs::new(dice, &output_shape, Dice::float);
            compute(&data, &indices, &mut outputs.strided);
            compute(&row_major(&data), &row_major(&indices), &mut outputs.row_major);
            assert_agree(&outputs, gather);
        }
    });
}

#[test]
fn no_index_fits_an_empty_axis() {
    let data = view::<f32>(&[], &[2, 0]).transpose(0, 1).unwrap();
    let outcome = Gather::Slices { axis: 0 }.compute(
        data.into(),
        View::scalar(&0i64).into(),
        view_mut(&mut [0f32; 2], &[2]).into(),
    );
    assert!(refusal(outcome).contains("out of range for an axis of size 0"));
}

#[test]
fn scatters_take_any_strides() {
    check(200, |_, dice| {
        let shape = random_shape(dice);
        let axis = dice.below(shape.len());
        let data = strided(dice, &shape, Dice::float);
        let reduction = dice.pick(&[None, Some(Reduction::Sum), Some(Reduction::Mean)]);

        let mut element_shape: Vec<usize> = shape.iter().map(|&len| 1 + dice.below(len)).collect();
        element_shape[axis] = dice.below(6);
        let list_rank = dice.below(3);
        let lists = dice.small_shape(list_rank);
        let (indexed_shape, slice_shape) = shape.split_at(dice.below(shape.len() + 1));

        for (scatter, indices, update_shape) in [
            (
                Scatter::Elements { axis },
                strided_indices(dice, &element_shape, shape[axis]),
                element_shape.clone(),
            ),
            (
                Scatter::Coordinates,
                strided_coordinates(dice, &lists, indexed_shape),
                [&lists, slice_shape].concat(),
            ),
        ] {
            let updates = strided(dice, &update_shape, Dice::float);
            let mut outputs = Outputs::new(dice, &shape, Dice::float);
            let outcome = scatter.compute(
                reduction,
                data.view().into(),
                indices.view().into(),
                updates.view().into(),
                outputs.strided.view_mut().into(),
            );
            assert_eq!(outcome, Ok(()));
            let outcome = scatter.compute(
                reduction,
                row_major(&data).view().into(),
                row_major(&indices).view().into(),
                row_major(&updates).view().into(),
                outputs.row_major.view_mut().into(),
            );
            assert_eq!(outcome, Ok(()));
            assert_agree(&outputs, (scatter, reduction));
        }
    });
}

#[test]
fn scans_take_any_strides() {
    use Accumulation::{LogSumExp, Product, Sum};

    check(200, |_, dice| {
        let shape = random_shape(dice);
        let input = strided(dice, &shape, Dice::wild_float);
        let scan = Cumulative {
            accumulation: dice.pick(&[Sum, Product, LogSumExp]),
            axis: dice.below(shape.len()),
            exclusive: dice.flip(),
            reverse: dice.flip(),
        };
        let mut outputs = Outputs::new(dice, &shape, Dice::float);
        scan.compute(input.view().into(), outputs.strided.view_mut().into()).unwrap();
        scan.compute(row_major(&input).view().into(), outputs.row_major.view_mut().into()).unwrap();
        assert_agree(&outputs, scan);
    });
}

#[test]
fn top_k_takes_any_strides() {
    check(150, |isa, dice| {
        let rank = 2 + dice.below(3);
        let len = dice.pick(&[1, 5, 70]);
        let shape = with_len(&dice.small_shape(rank), 1, len);
        let k = dice.pick(&[0, 1, 3, len]).min(len);
        let input = strided(dice, &shape, Dice::wild_float);
        let top_k = TopK { largest: dice.flip() };

        let compute = |input: &Array<f32>, values: &mut Array<f32>, positions: &mut Array<i64>| {
            let values = values.view_mut().into();
            let positions = positions.view_mut().into();
            let scratch = &mut vec![0; TopK::scratch_len(len, k)];
            top_k.compute(isa, input.view().into(), values, positions, scratch).unwrap();
        };
        let mut values = Outputs::new(dice, &with_len(&shape, 1, k), Dice::float);
        let mut positions = Outputs::new(dice, &with_len(&shape, 1, k), negative_integer);
        compute(&input, &mut values.strided, &mut positions.strided);
        compute(&row_major(&input), &mut values.row_major, &mut positions.row_major);
        assert_agree(&values, top_k);
        assert_eq!(positions.strided.memory, positions.expected_memory());
    });
}

#[test]
fn masks_select_and_list_through_any_strides() {
    check(100, |_, dice| {
        let shape = random_shape(dice);
        let input = strided(dice, &shape, Dice::wild_float);
        let mut found = all_coordinates(&shape);
        found.retain(|index| *input.view().get(index).unwrap() != 0.0);
        assert_eq!(count_nonzero(&input.view()), found.len());

        let mut coordinates = dice.array(&[shape.len(), found.len()], negative_integer);
        nonzero(input.view(), coordinates.view_mut()).unwrap();
        let expected: Vec<i64> = found.concat().iter().map(|&index| index as i64).collect();
        assert_eq!(coordinates.view().transpose(0, 1).unwrap().to_vec(), expected);

        let mask = strided(dice, &shape, Dice::flip);
        let mut expected = Vec::new();
        for (element, is_true) in input.to_vec().into_iter().zip(mask.to_vec()) {
            if is_true {
                expected.push(element);
            }
        }
        let mut selected = dice.array(&[expected.len()], Dice::float);
        masked_select(input.view(), mask.view(), selected.view_mut()).unwrap();
        assert_eq!(bits(&selected.to_vec()), bits(&expected));
    });
}

#[test]
fn one_hot_takes_any_strides() {
    check(100, |_, dice| {
        let shape = random_shape(dice);
        let class_count = 1 + dice.below(5);
        let classes = strided(dice, &shape, |dice| dice.below(class_count) as u8);
        let mut rows = dice.array(&[&shape[..], &[class_count]].concat(), negative_integer);
        one_hot(classes.view(), rows.view_mut()).unwrap();

        for (row, class) in rows.to_vec().chunks(class_count).zip(classes.to_vec()) {
            let mut expected = vec![0; class_count];
            expected[usize::from(class)] = 1;
            assert_eq!(row, expected);
        }
    });
}

#[test]
fn bad_masks_and_classes_are_refused() {
    let mask = || view(&[true, false], &[2]);
    let outcome = nonzero(mask(), view_mut(&mut [0; 2], &[1, 2]));
    assert!(refusal(outcome).contains("output must have shape [1, 1]"));
    let outcome = masked_select(view(&[1], &[1]), mask(), view_mut(&mut [0], &[1]));
    assert!(refusal(outcome).contains("mask must have shape [1]"));
    let outcome = masked_select(view(&[1, 2], &[2]), mask(), view_mut(&mut [0; 2], &[2]));
    assert!(refusal(outcome).contains("output must have shape [1]"));

    let outcome = one_hot(view(&[0], &[1]), view_mut(&mut [0; 2], &[2]));
    assert!(refusal(outcome).contains("and one more axis"));
    for class in [-1, 2] {
        let outcome = one_hot(view(&[class], &[1]), view_mut(&mut [0; 2], &[1, 2]));
        assert_eq!(refusal(outcome), format!("one_hot: class {class} is not one of 2"));
    }
}
