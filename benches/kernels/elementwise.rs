//! Broadcasting arithmetic and transposing copies, beside `ndarray`.
//!
//! `ndarray` gets arrays of fixed rank, which it is fastest with, and its parallel loops when
//! there is more than one thread.

use bandwise_tensor::prelude::*;
use bandwise_tensor::{Binary, Executor};
use ndarray::{ArrayView, ArrayView3, ArrayViewMut3, Zip};

use crate::harness::{BANDWISE, Harness, noise};

/// Views a row-major tensor of rank 3 as `ndarray` does.
pub(crate) fn array(tensor: &Tensor<f32>) -> ArrayView3<'_, f32> {
    let shape: [usize; 3] = tensor.shape().try_into().unwrap();
    ArrayView::from_shape(shape, tensor.as_slice().unwrap()).unwrap()
}

fn array_mut(tensor: &mut Tensor<f32>) -> ArrayViewMut3<'_, f32> {
    let shape: [usize; 3] = tensor.shape().try_into().unwrap();
    ArrayViewMut3::from_shape(shape, tensor.as_mut_slice().unwrap()).unwrap()
}

pub(crate) fn run(harness: &mut Harness) {
    combine(harness, "same shape, in cache", [16, 64, 64], [16, 64, 64]);
    combine(harness, "same shape, large", [64, 256, 256], [64, 256, 256]);
    combine(harness, "a row to each row", [1, 1024, 768], [1, 1, 768]);
    combine(harness, "a value to each plane", [64, 112, 112], [64, 1, 1]);
    combine(harness, "a colour to each pixel", [720, 1280, 3], [1, 1, 3]);
    transpose(harness, "256x256", [1, 256, 256], [0, 2, 1]);
    transpose(harness, "2000x2000", [1, 2000, 2000], [0, 2, 1]);
    transpose(harness, "64 planes to pixels", [64, 112, 112], [1, 2, 0]);
    transpose(harness, "RGB pixels to planes", [720, 1280, 3], [2, 0, 1]);
    transpose(harness, "attention heads", [197, 12, 64], [1, 0, 2]);
}

fn combine(harness: &mut Harness, name: &str, shape: [usize; 3], right_shape: [usize; 3]) {
    let left = noise(&shape);
    let right = noise(&right_shape);
    let mut out = noise(&shape);

    let mut case = harness.traffic("combine", name, left.len() + right.len() + out.len());
    case.time(BANDWISE, || {
        Executor::new().combine(Binary::Add, left.view(), right.view(), out.view_mut()).unwrap()
    });

    let parallel = rayon::current_num_threads() > 1;
    case.time("ndarray", || {
        let zip = Zip::from(array_mut(&mut out)).and(array(&left)).and_broadcast(array(&right));
        let add = |sum: &mut f32, a: &f32, b: &f32| *sum = a + b;
        if parallel { zip.par_for_each(add) } else { zip.for_each(add) }
    });
}

fn transpose(harness: &mut Harness, name: &str, shape: [usize; 3], axes: [usize; 3]) {
    let input = noise(&shape);
    let mut out = noise(&axes.map(|axis| shape[axis]));

    let mut case = harness.traffic("transpose", name, 2 * input.len());
    case.time(BANDWISE, || {
        Executor::new().copy(input.view().permute(&axes).unwrap(), out.view_mut()).unwrap()
    });

    let parallel = rayon::current_num_threads() > 1;
    case.time("ndarray", || {
        let zip = Zip::from(array_mut(&mut out)).and(array(&input).permuted_axes(axes));
        let copy = |to: &mut f32, from: &f32| *to = *from;
        if parallel { zip.par_for_each(copy) } else { zip.for_each(copy) }
    });
}
