//! Gather and scatter.

use bandwise_ops::Reduction;
use bandwise_ops::indexing::{Gather, Scatter, position};

use crate::arrays::{
    Dice, all_coordinates, check, dyn_view, dyn_view_mut, element_count, flat_index, refusal, view,
};

/// Random indices into some data, and the elements that they mean.
struct Indices {
    shape: Vec<usize>,
    values: Vec<i64>,
    /// The shape of what the indices select, which is a gather's output or a scatter's updates.
    selected_shape: Vec<usize>,
    /// The data's row-major position of each selected element.
    positions: Vec<usize>,
}

impl Indices {
    fn new(shape: Vec<usize>, selected_shape: Vec<usize>) -> Self {
        Self { shape, values: Vec::new(), selected_shape, positions: Vec::new() }
    }

    /// Draws one more index into an axis of `len`, from either end, and returns what it means.
    fn draw_index(&mut self, dice: &mut Dice, len: usize) -> usize {
        let index = dice.below(len);
        self.values.push(if dice.flip() { index as i64 } else { index as i64 - len as i64 });
        index
    }

    fn of_slices(dice: &mut Dice, data_shape: &[usize], axis: usize) -> Self {
        let rank = dice.below(3);
        let shape = dice.small_shape(rank);
        let outer_shape = &data_shape[..axis];
        let inner_shape = &data_shape[axis + 1..];
        let count = element_count(&shape);
        let mut indices = Self::new(shape.clone(), [outer_shape, &shape, inner_shape].concat());
        let picked = dice.vec(count, |dice| indices.draw_index(dice, data_shape[axis]));

        for outer in all_coordinates(outer_shape) {
            for &index in &picked {
                for inner in all_coordinates(inner_shape) {
                    let coordinates = [&outer[..], &[index], &inner].concat();
                    indices.positions.push(flat_index(&coordinates, data_shape));
                }
            }
        }
        indices
    }

    fn of_elements(dice: &mut Dice, data_shape: &[usize], axis: usize, shape: &[usize]) -> Self {
        let mut indices = Self::new(shape.to_vec(), shape.to_vec());
        for mut coordinates in all_coordinates(shape) {
            coordinates[axis] = indices.draw_index(dice, data_shape[axis]);
            indices.positions.push(flat_index(&coordinates, data_shape));
        }
        indices
    }

    fn of_coordinates(dice: &mut Dice, data_shape: &[usize], batch_axes: usize) -> Self {
        let (batch_shape, sample_shape) = data_shape.split_at(batch_axes);
        let (indexed_shape, slice_shape) =
            sample_shape.split_at(dice.below(sample_shape.len() + 1));
        let slices = dice.below(6);
        let mut indices = Self::new(
            [batch_shape, &[slices, indexed_shape.len()]].concat(),
            [batch_shape, &[slices], slice_shape].concat(),
        );

        for sample in all_coordinates(batch_shape) {
            for _ in 0..slices {
                let slice: Vec<usize> =
                    indexed_shape.iter().map(|&len| indices.draw_index(dice, len)).collect();
                for inner in all_coordinates(slice_shape) {
                    let coordinates = [&sample[..], &slice, &inner].concat();
                    indices.positions.push(flat_index(&coordinates, data_shape));
                }
            }
        }
        indices
    }
}

fn small_integer(dice: &mut Dice) -> i32 {
    dice.below(19) as i32 - 9
}

#[test]
fn gathers_equal_plain_loops() {
    check(150, |_, dice| {
        let rank = 1 + dice.below(4);
        let shape = dice.small_shape(rank);
        let axis = dice.below(rank);
        let data = dice.vec(element_count(&shape), Dice::float);
        let mut element_shape = shape.clone();
        element_shape[axis] = dice.below(6);

        for (gather, indices) in [
            (Gather::Slices { axis }, Indices::of_slices(dice, &shape, axis)),
            (Gather::Elements { axis }, Indices::of_elements(dice, &shape, axis, &element_shape)),
            (Gather::Coordinates { batch_axes: axis }, Indices::of_coordinates(dice, &shape, axis)),
        ] {
            let want: Vec<f32> = indices.positions.iter().map(|&position| data[position]).collect();
            let mut got = vec![f32::NAN; want.len()];
            let output = dyn_view_mut(&mut got, &indices.selected_shape);
            let index_view = dyn_view(&indices.values, &indices.shape);
            gather.compute(dyn_view(&data, &shape), index_view, output).unwrap();
            assert_eq!(got, want, "{gather:?} of {shape:?}");
        }
    });
}

/// Reduces an element of the data and the updates that land on it, which follow it in `terms`.
fn plain_reduce(reduction: Option<Reduction>, terms: &[i32]) -> i32 {
    let values = terms.iter().copied();
    match reduction {
        None => terms[terms.len() - 1],
        Some(Reduction::Sum) => values.sum(),
        Some(Reduction::Product) => values.fold(1, i32::wrapping_mul),
        Some(Reduction::Max) => values.max().unwrap(),
        Some(Reduction::Min) => values.min().unwrap(),
        Some(_) => values.sum::<i32>().div_euclid(terms.len() as i32),
    }
}

#[test]
fn scatters_equal_plain_loops() {
    use Reduction::{Max, Mean, Min, Product, Sum};

    check(200, |_, dice| {
        let rank = 1 + dice.below(3);
        let shape = dice.small_shape(rank);
        let axis = dice.below(rank);
        let data = dice.vec(element_count(&shape), small_integer);
        let reduction =
            dice.pick(&[None, Some(Sum), Some(Product), Some(Max), Some(Min), Some(Mean)]);
        let mut element_shape: Vec<usize> = shape.iter().map(|&len| 1 + dice.below(len)).collect();
        element_shape[axis] = dice.below(6);

        for (scatter, indices) in [
            (Scatter::Elements { axis }, Indices::of_elements(dice, &shape, axis, &element_shape)),
            (Scatter::Coordinates, Indices::of_coordinates(dice, &shape, 0)),
        ] {
            let updates = dice.vec(indices.positions.len(), small_integer);
            let mut terms: Vec<Vec<i32>> = data.iter().map(|&value| vec![value]).collect();
            for (&position, &update) in indices.positions.iter().zip(&updates) {
                terms[position].push(update);
            }
            let want: Vec<i32> = terms.iter().map(|terms| plain_reduce(reduction, terms)).collect();

            let mut got = vec![0; data.len()];
            let outcome = scatter.compute(
                reduction,
                dyn_view(&data, &shape),
                dyn_view(&indices.values, &indices.shape),
                dyn_view(&updates, &indices.selected_shape),
                dyn_view_mut(&mut got, &shape),
            );
            assert_eq!(outcome, Ok(()));
            assert_eq!(got, want, "{scatter:?} by {reduction:?} into {shape:?}");
        }
    });
}

#[test]
fn scatters_with_broadcast_indices_equal_plain_loops() {
    use Reduction::{Max, Mean, Sum};

    check(200, |_, dice| {
        let rank = 1 + dice.below(3);
        let shape = dice.small_shape(rank);
        let axis = dice.below(rank);
        let data = dice.vec(element_count(&shape), small_integer);
        let reduction = dice.pick(&[None, Some(Sum), Some(Max), Some(Mean)]);

        // The updates span whole axes of the data or only a part, and fill up to several batches.
        let mut update_shape: Vec<usize> =
            shape.iter().map(|&len| dice.pick(&[len, len, len.div_ceil(2)])).collect();
        update_shape[axis] = dice.pick(&[3, 256, 300]);
        let updates = dice.vec(element_count(&update_shape), small_integer);
        let index_shape: Vec<usize> =
            update_shape.iter().map(|&len| dice.pick(&[1, len])).collect();
        let distinct = dice.vec(element_count(&index_shape), |dice| dice.below(shape[axis]) as i64);
        let indices = view(&distinct, &index_shape).stretch(&update_shape).unwrap();

        let mut terms: Vec<Vec<i32>> = data.iter().map(|&value| vec![value]).collect();
        let expanded = indices.to_vec();
        for (source, mut coordinates) in all_coordinates(&update_shape).into_iter().enumerate() {
            coordinates[axis] = expanded[source] as usize;
            terms[flat_index(&coordinates, &shape)].push(updates[source]);
        }
        let want: Vec<i32> = terms.iter().map(|terms| plain_reduce(reduction, terms)).collect();

        let mut got = data;
        let outcome = Scatter::Elements { axis }.update(
            reduction,
            indices.into(),
            dyn_view(&updates, &update_shape),
            dyn_view_mut(&mut got, &shape),
        );
        assert_eq!(outcome, Ok(()));
        assert_eq!(got, want, "{index_shape:?} as {update_shape:?} into {shape:?}");
    });
}

#[test]
fn a_scattered_mean_of_floats_does_not_overflow() {
    let mut means = [0.0f64; 2];
    let outcome = Scatter::Elements { axis: 0 }.compute(
        Some(Reduction::Mean),
        dyn_view(&[f64::MAX, 1.0], &[2]),
        dyn_view(&[0i64, 1], &[2]),
        dyn_view(&[f64::MAX, 2.0], &[2]),
        dyn_view_mut(&mut means, &[2]),
    );
    assert_eq!(outcome, Ok(()));
    assert_eq!(means, [f64::MAX, 1.5]);
}

#[test]
fn indices_out_of_range_are_refused() {
    assert_eq!(position(-3, 3), Ok(0));
    assert_eq!(position(2, 3), Ok(2));
    for index in [i64::MIN, -4, 3, i64::MAX] {
        let message = format!("index: index {index} is out of range for an axis of size 3");
        assert_eq!(refusal(position(index, 3)), message);
    }
}

#[test]
fn bad_gathers_are_refused() {
    let data = view(&[0u8; 4], &[2, 2]);
    let message = |gather: Gather, index: i64, index_shape: &[usize]| {
        let indices = vec![index; element_count(index_shape)];
        let mut output = [0u8; 2];
        let output = dyn_view_mut(&mut output, &[1, 2]);
        refusal(gather.compute(data.clone().into(), dyn_view(&indices, index_shape), output))
    };
    assert!(message(Gather::Slices { axis: 0 }, 2, &[1]).contains("out of range"));
    assert!(message(Gather::Slices { axis: 2 }, 0, &[1]).contains("has no axis 2"));
    assert!(message(Gather::Slices { axis: 0 }, 0, &[3]).contains("must have shape [3, 2]"));
    assert!(message(Gather::Elements { axis: 1 }, 0, &[1, 2]).contains("may differ only"));
    assert!(message(Gather::Coordinates { batch_axes: 0 }, 0, &[3]).contains("do not fit"));
    assert!(message(Gather::Coordinates { batch_axes: 0 }, 0, &[]).contains("do not fit"));
    assert!(message(Gather::Coordinates { batch_axes: 5 }, 0, &[1]).contains("do not fit"));

    let rows = Gather::Slices { axis: 0 };
    let first = || dyn_view(&[0i64], &[]);
    let outcome = rows.compute(data.into(), first(), dyn_view_mut(&mut [0i8; 2], &[2]));
    assert_eq!(refusal(outcome), "gather: the output must hold u8, not i8");
}

#[test]
fn bad_scatters_and_triangles_are_refused() {
    let message = |scatter: Scatter, reduction, index: i64, update_shape: &[usize]| {
        refusal(scatter.compute(
            reduction,
            dyn_view(&[0u8; 2], &[2]),
            dyn_view(&[index], &[1]),
            dyn_view(&[0u8], update_shape),
            dyn_view_mut(&mut [0u8; 2], &[2]),
        ))
    };
    let elements = Scatter::Elements { axis: 0 };
    assert!(message(elements, None, -3, &[1]).contains("out of range"));
    assert!(message(elements, Some(Reduction::SumOfSquares), 0, &[1]).contains("cannot combine"));
    assert!(message(Scatter::Elements { axis: 1 }, None, 0, &[1]).contains("has no axis 1"));
    assert!(message(Scatter::Coordinates, None, 0, &[1]).contains("must have shape []"));
}
