//! The other libraries' matrix products, behind a safe function each.
#![allow(unsafe_code)]

use bandwise_tensor::prelude::{View, ViewMut};

/// The distances, in elements, from one row of a matrix to the next and from one column to the next.
struct Strides {
    row: isize,
    column: isize,
}

impl Strides {
    fn of_matrix(strides: &[isize]) -> Self {
        Self { row: strides[0], column: strides[1] }
    }
}

/// Returns the rows, depth and columns of a product. Panics unless the three matrices fit.
fn checked_sizes(
    left: &View<'_, f32>,
    right: &View<'_, f32>,
    out: &ViewMut<'_, f32>,
) -> [usize; 3] {
    let [rows, depth] = left.shape().try_into().unwrap();
    let columns = right.shape()[1];
    assert_eq!(right.shape(), [depth, columns]);
    assert_eq!(out.shape(), [rows, columns]);
    [rows, depth, columns]
}

/// Multiplies with the `gemm` crate, on rayon's threads.
pub(crate) fn gemm(left: View<'_, f32>, right: View<'_, f32>, mut out: ViewMut<'_, f32>) {
    let [rows, depth, columns] = checked_sizes(&left, &right, &out);
    let left_strides = Strides::of_matrix(left.strides());
    let right_strides = Strides::of_matrix(right.strides());
    let out_strides = Strides::of_matrix(out.strides());
    let parallelism = match rayon::current_num_threads() {
        1 => gemm::Parallelism::None,
        threads => gemm::Parallelism::Rayon(threads),
    };

    // SAFETY: each pointer comes with its own view's lengths and strides.
    unsafe {
        gemm::gemm(
            rows,
            columns,
            depth,
            out.as_mut_ptr(),
            out_strides.column,
            out_strides.row,
            false, // Do not read the old output.
            left.as_ptr(),
            left_strides.column,
            left_strides.row,
            right.as_ptr(),
            right_strides.column,
            right_strides.row,
            0.0,   // The factor of the old output.
            1.0,   // The factor of the product.
            false, // Conjugate none of the three matrices.
            false,
            false,
            parallelism,
        );
    }
}

/// Multiplies with the `matrixmultiply` crate, which takes its thread count from `MATMUL_NUM_THREADS`.
pub(crate) fn matrixmultiply(left: View<'_, f32>, right: View<'_, f32>, mut out: ViewMut<'_, f32>) {
    let [rows, depth, columns] = checked_sizes(&left, &right, &out);
    let left_strides = Strides::of_matrix(left.strides());
    let right_strides = Strides::of_matrix(right.strides());
    let out_strides = Strides::of_matrix(out.strides());

    // SAFETY: each pointer comes with its own view's lengths and strides.
    unsafe {
        matrixmultiply::sgemm(
            rows,
            depth,
            columns,
            1.0, // The factor of the product.
            left.as_ptr(),
            left_strides.row,
            left_strides.column,
            right.as_ptr(),
            right_strides.row,
            right_strides.column,
            0.0, // The factor of the old output.
            out.as_mut_ptr(),
            out_strides.row,
            out_strides.column,
        );
    }
}
