//! Packs a right operand into panels: `[panel][k][lane]`, with zeros beyond its last column.

use bandwise_simd::{Isa, Kernel, Simd, Vector};
use bandwise_view::View;

use super::matrix::{Matrix, copy};
use crate::float::Float;

/// The rows of a row-major matrix that are packed together. They are few enough for the hardware
/// to prefetch each, and enough to write long stretches of each panel.
const ROWS_AT_ONCE: usize = 8;

/// The elements in the panels of a `[depth, columns]` matrix. The number saturates, since a
/// broadcast view can have almost any shape.
pub(crate) fn panels_len<T: Float>(depth: usize, columns: usize) -> usize {
    columns.div_ceil(T::LANES).saturating_mul(depth).saturating_mul(T::LANES)
}

/// Packs a whole matrix.
///
/// # Panics
/// Unless `matrix` has two axes, and `panels` has at least [`panels_len`] elements.
pub(crate) fn pack_view<T: Float>(matrix: &View<'_, T>, panels: &mut [T]) {
    let &[depth, columns] = matrix.shape() else { panic!("only a matrix packs") };
    assert!(panels.len() >= panels_len::<T>(depth, columns), "the panels are too short");
    // The other axis of an empty matrix may be too long to walk.
    if matrix.is_empty() {
        return;
    }

    let from = Matrix::from_view(matrix);
    // SAFETY: the view holds `depth` by `columns` elements, and the panels' length was checked.
    unsafe { pack_panels(Isa::best(), from, panels.as_mut_ptr(), depth, columns) };
}

/// Packs `depth` by `columns` elements of a matrix.
///
/// # Safety
/// `from` is readable over that size. `to` is writable over [`panels_len`] elements, and does not
/// overlap it.
pub(crate) unsafe fn pack_panels<T: Float>(
    isa: Isa,
    from: Matrix<T>,
    to: *mut T,
    depth: usize,
    columns: usize,
) {
    let panel_len = depth * T::LANES;
    if from.has_contiguous_rows() {
        isa.run(PackRows { from, to, depth, columns, panel_len });
        return;
    }

    for (index, column) in (0..columns).step_by(T::LANES).enumerate() {
        let panel = to.wrapping_add(index * panel_len);
        let width = T::LANES.min(columns - column);
        // SAFETY: this is one panel of those that the caller vouches for.
        unsafe {
            if width < T::LANES {
                panel.write_bytes(0, panel_len);
            }
            let panel = Matrix::row_major(panel, T::LANES);
            copy(isa, from.starting_at(0, column), panel, depth, width);
        }
    }
}

/// Packs a matrix whose rows are contiguous, under the conditions of [`pack_panels`].
struct PackRows<T> {
    from: Matrix<T>,
    to: *mut T,
    depth: usize,
    columns: usize,
    panel_len: usize,
}

impl<T: Float> Kernel for PackRows<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { from, to, depth, columns, panel_len } = self;
        for first_row in (0..depth).step_by(ROWS_AT_ONCE) {
            for (panel, column) in (0..columns).step_by(T::LANES).enumerate() {
                let width = T::LANES.min(columns - column);
                for row in first_row..depth.min(first_row + ROWS_AT_ONCE) {
                    // SAFETY: these elements lie within the matrix, and this vector in the panels.
                    unsafe {
                        let values = T::Vector::<S>::read_partial(from.address(row, column), width);
                        values.write(to.add(panel * panel_len + row * T::LANES));
                    }
                }
            }
        }
    }
}
