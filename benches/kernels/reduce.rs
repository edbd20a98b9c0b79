//! Reductions beside `ndarray`, which has no parallel form of them and allocates its results.

use bandwise_tensor::{Executor, Reduction};
use ndarray::Axis;

use crate::elementwise::array;
use crate::harness::{Harness, US, noise};

pub(crate) fn run(harness: &mut Harness) {
    reduce(harness, "sum of all, in cache", Reduction::Sum, [16, 64, 64], None);
    reduce(harness, "sum of all, large", Reduction::Sum, [64, 256, 256], None);
    reduce(harness, "sum of each row", Reduction::Sum, [1, 2048, 768], Some(2));
    reduce(harness, "sum of each column", Reduction::Sum, [1, 2048, 768], Some(1));
    reduce(harness, "sum of each colour", Reduction::Sum, [1, 720 * 1280, 3], Some(1));
    reduce(harness, "max of each row", Reduction::Max, [1, 2048, 768], Some(2));
    reduce(harness, "max across planes", Reduction::Max, [64, 112, 112], Some(0));
}

/// Reduces one axis, or all of them.
fn reduce(
    harness: &mut Harness,
    name: &str,
    kind: Reduction,
    shape: [usize; 3],
    axis: Option<usize>,
) {
    let axes = axis.map_or(vec![0, 1, 2], |axis| vec![axis]);
    let kept = [0, 1, 2].map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] });
    let (input, mut out) = (noise(&shape), noise(&kept));
    let mut case = harness.traffic("reduce", name, input.len() + out.len());
    case.time(US, || Executor::new().reduce(kind, input.view(), &axes, out.view_mut()).unwrap());

    let input = array(&input);
    let larger = |most: &f32, value: &f32| most.max(*value);
    match (kind, axis) {
        (_, None) => case.time("ndarray", || input.sum()),
        (Reduction::Sum, Some(axis)) => case.time("ndarray", || input.sum_axis(Axis(axis))),
        // Each way of taking a maximum is the quicker one for its axis.
        (_, Some(2)) => case.time("ndarray", || {
            input.map_axis(Axis(2), |row| row.fold(f32::MIN, |most, value| larger(&most, value)))
        }),
        (_, Some(axis)) => case.time("ndarray", || input.fold_axis(Axis(axis), f32::MIN, larger)),
    };
}
