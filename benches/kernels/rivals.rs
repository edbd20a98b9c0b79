//! The other libraries' matrix products, behind a safe function each.
#![allow(unsafe_code)]

use bandwise_tensor::prelude::{View, ViewMut};

/// The rows, depth and columns of a product. Panics unless the three matrices fit.
fn sides(left: &View<'_, f32>, right: &View<'_, f32>, out: &ViewMut<'_, f32>) -> [usize; 3] {
    let [rows, depth] = left.shape().try_into().unwrap();
    let columns = right.shape()[1];
    assert!(right.shape() == [depth, columns] && out.shape() == [rows, columns]);
    [rows, depth, columns]
}

pub(crate) fn gemm(left: View<'_, f32>, right: View<'_, f32>, mut out: ViewMut<'_, f32>) {
    let [m, k, n] = sides(&left, &right, &out);
    let (c, a, b) = (out.as_mut_ptr(), left.as_ptr(), right.as_ptr());
    let [os, ls, rs] = [out.strides(), left.strides(), right.strides()];
    let threads = match rayon::current_num_threads() {
        1 => gemm::Parallelism::None,
        threads => gemm::Parallelism::Rayon(threads),
    };
    // SAFETY: each pointer comes with its own view's lengths and strides, column stride first.
    #[rustfmt::skip]
    unsafe {
        gemm::gemm(
            m, n, k, c, os[1], os[0], false, a, ls[1], ls[0], b, rs[1], rs[0],
            0.0, 1.0, false, false, false, threads,
        );
    };
}

/// It takes its thread count from `MATMUL_NUM_THREADS`.
pub(crate) fn matrixmultiply(left: View<'_, f32>, right: View<'_, f32>, mut out: ViewMut<'_, f32>) {
    let [m, k, n] = sides(&left, &right, &out);
    let (c, a, b) = (out.as_mut_ptr(), left.as_ptr(), right.as_ptr());
    let [os, ls, rs] = [out.strides(), left.strides(), right.strides()];
    // SAFETY: each pointer comes with its own view's lengths and strides, row stride first.
    unsafe {
        matrixmultiply::sgemm(m, k, n, 1.0, a, ls[0], ls[1], b, rs[0], rs[1], 0.0, c, os[0], os[1]);
    }
}
