//! Reductions beside `ndarray`, which has no parallel form of them and allocates its results.

use bandwise_tensor::{Executor, Reduction};
use ndarray::Axis;

use crate::elementwise::array;
use crate::harness::{BANDWISE, Harness, noise};

pub(crate) fn run(harness: &mut Harness) {
    reduce(harness, "sum of all, in cache", Reduction::Sum, [16, 64, 64], None);
    reduce(harness, "sum of all, large", Reduction::Sum, [64, 256, 256], None);
    reduce(harness, "sum of each row", Reduction::Sum, [1, 2048, 768], Some(2));
    reduce(harness, "sum of each column", Reduction::Sum, [1, 2048, 768], Some(1));
    reduce(harness, "sum of each colour", Reduction::Sum, [1, 720 * 1280, 3], Some(1));
    reduce(harness, "max of each row", Reduction::Max, [1, 2048, 768], Some(2));
    reduce(harness, "max across planes", Reduction::Max, [64, 112, 112], Some(0));
}

/// Times a sum or a maximum along `axis`, or along all axes if there is none.
fn reduce(
    harness: &mut Harness,
    name: &str,
    kind: Reduction,
    shape: [usize; 3],
    axis: Option<usize>,
) {
    let axes = match axis {
        Some(axis) => vec![axis],
        None => vec![0, 1, 2],
    };
    let mut output_shape = shape;
    for &axis in &axes {
        output_shape[axis] = 1;
    }
    let input = noise(&shape);
    let mut out = noise(&output_shape);

    let mut case = harness.traffic("reduce", name, input.len() + out.len());
    case.time(BANDWISE, || {
        Executor::new().reduce(kind, input.view(), &axes, out.view_mut()).unwrap()
    });

    let input = array(&input);
    let larger = |maximum: &f32, value: &f32| maximum.max(*value);
    match (kind, axis) {
        (_, None) => case.time("ndarray", || input.sum()),
        (Reduction::Sum, Some(axis)) => case.time("ndarray", || input.sum_axis(Axis(axis))),
        // For a maximum, `map_axis` is the quicker along the last axis, and `fold_axis` elsewhere.
        (_, Some(2)) => case.time("ndarray", || {
            input.map_axis(Axis(2), |row| {
                row.fold(f32::MIN, |maximum, value| larger(&maximum, value))
            })
        }),
        (_, Some(axis)) => case.time("ndarray", || input.fold_axis(Axis(axis), f32::MIN, larger)),
    };
}
