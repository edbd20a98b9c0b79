//! Strided matrices, and copies between them.

use bandwise_simd::{Isa, Kernel, Simd, Vector};
use bandwise_view::View;

use crate::scalar::Scalar;

/// The corner and strides of a matrix.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<T> {
    /// Element `[0, 0]`.
    pub(crate) start: *const T,
    /// Elements from one row to the next.
    pub(crate) row_stride: isize,
    /// Elements from one column to the next.
    pub(crate) column_stride: isize,
}

impl<T: Scalar> Matrix<T> {
    /// Of a rank-2 view. A lone column counts as contiguous.
    pub(crate) fn of(view: &View<'_, T>) -> Self {
        let column_stride = if view.shape()[1] == 1 { 1 } else { view.strides()[1] };
        Self { start: view.as_ptr(), row_stride: view.strides()[0], column_stride }
    }

    /// Contiguous rows, `row_stride` apart.
    pub(crate) fn rows(start: *const T, row_stride: usize) -> Self {
        Self { start, row_stride: row_stride as isize, column_stride: 1 }
    }

    /// The address of an element.
    #[inline(always)]
    pub(crate) fn at(self, row: usize, column: usize) -> *const T {
        self.start
            .wrapping_offset(row as isize * self.row_stride + column as isize * self.column_stride)
    }

    #[inline(always)]
    pub(crate) fn from(self, row: usize, column: usize) -> Self {
        Self { start: self.at(row, column), ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// Copies a matrix of `shape`.
///
/// # Safety
/// `from` is readable and `to` writable over `shape`, and they do not overlap.
pub(crate) unsafe fn copy<T: Scalar>(isa: Isa, from: Matrix<T>, to: Matrix<T>, shape: [usize; 2]) {
    isa.run(if to.column_stride != 1 && to.row_stride == 1 {
        Copying { from: from.transposed(), to: to.transposed(), shape: [shape[1], shape[0]] }
    } else {
        Copying { from, to, shape }
    });
}

struct Copying<T> {
    from: Matrix<T>,
    to: Matrix<T>,
    shape: [usize; 2],
}

impl<T: Scalar> Kernel for Copying<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { from, to, shape: [rows, columns] } = self;
        // SAFETY: every access lies within `shape`, which the maker of `self` vouched for.
        unsafe {
            if const { S::IS_TUNED } && to.column_stride == 1 && from.column_stride == 1 {
                for row in 0..rows {
                    for column in (0..columns).step_by(T::LANES) {
                        let count = T::LANES.min(columns - column);
                        T::Vector::<S>::read_partial(from.at(row, column), count)
                            .write_partial(to.at(row, column).cast_mut(), count);
                    }
                }
            } else if const { S::IS_TUNED }
                && to.column_stride == 1
                && from.row_stride == 1
                && rows * columns >= 32
            {
                for column in (0..columns).step_by(T::LANES) {
                    let width = T::LANES.min(columns - column);
                    for row in (0..rows).step_by(T::LANES) {
                        let height = T::LANES.min(rows - row);
                        let square = read_transposed(simd, from.from(row, column), [height, width]);
                        for line in 0..T::LANES {
                            if line < height {
                                square[line]
                                    .write_partial(to.at(row + line, column).cast_mut(), width);
                            }
                        }
                    }
                }
            } else {
                for row in 0..rows {
                    for column in 0..columns {
                        *to.at(row, column).cast_mut() = *from.at(row, column);
                    }
                }
            }
        }
    }
}

/// The rows of a small matrix whose columns are contiguous, filled out with zeros.
///
/// # Safety
/// `from.row_stride` is 1, `from` is readable over `shape`, and that fits in a square of vectors.
#[inline(always)]
pub(super) unsafe fn read_transposed<S: Simd, T: Scalar>(
    simd: S,
    from: Matrix<T>,
    [rows, columns]: [usize; 2],
) -> [T::Vector<S>; 16] {
    let mut square = [T::default().splat(simd); 16];
    // SAFETY: `rows` contiguous elements of each of `columns` columns are read.
    unsafe {
        if rows == T::LANES && columns == T::LANES {
            for column in 0..T::LANES {
                square[column] = Vector::read(from.at(0, column));
            }
        } else {
            for column in 0..T::LANES {
                if column < columns {
                    square[column] = Vector::read_partial(from.at(0, column), rows);
                }
            }
        }
    }
    Vector::transpose(&mut square);
    square
}

/// Packs a matrix into panels `panel_stride` apart, with zeros beyond its last column.
///
/// # Safety
/// `from` is readable over `shape`, and `to` has room for the panels and does not overlap it.
pub(crate) unsafe fn pack_panels<T: Scalar>(
    isa: Isa,
    from: Matrix<T>,
    [depth, columns]: [usize; 2],
    to: *mut T,
    panel_stride: usize,
) {
    if from.column_stride == 1 {
        return isa.run(PackingRows { from, depth, columns, to, panel_stride });
    }
    for (panel, column) in (0..columns).step_by(T::LANES).enumerate() {
        let (to, width) = (to.wrapping_add(panel * panel_stride), T::LANES.min(columns - column));
        // SAFETY: this is one panel of those that the caller vouches for.
        unsafe {
            if width < T::LANES {
                to.write_bytes(0, depth * T::LANES);
            }
            copy(isa, from.from(0, column), Matrix::rows(to, T::LANES), [depth, width]);
        }
    }
}

struct PackingRows<T> {
    from: Matrix<T>,
    depth: usize,
    columns: usize,
    to: *mut T,
    panel_stride: usize,
}

impl<T: Scalar> Kernel for PackingRows<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        /// Few enough for the hardware to prefetch each, and enough to write long runs.
        const ROWS_AT_ONCE: usize = 8;
        let Self { from, depth, columns, to, panel_stride } = self;
        for first in (0..depth).step_by(ROWS_AT_ONCE) {
            for (panel, column) in (0..columns).step_by(T::LANES).enumerate() {
                let width = T::LANES.min(columns - column);
                for row in first..depth.min(first + ROWS_AT_ONCE) {
                    // SAFETY: within the matrix and the panels that `pack_panels` was promised.
                    unsafe {
                        T::Vector::<S>::read_partial(from.at(row, column), width)
                            .write(to.add(panel * panel_stride + row * T::LANES));
                    }
                }
            }
        }
    }
}
