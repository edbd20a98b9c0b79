//! Strided matrices, and copies between them.

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector, unindexed};
use bandwise_view::{View, ViewMut};

use crate::float::Float;

/// The fewest elements for which a transpose in registers beats a copy element by element.
const MIN_TRANSPOSED_LEN: usize = 32;

/// The corner and the strides of a matrix. Its user keeps track of its size.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<T> {
    /// The address of element `[0, 0]`.
    start: *const T,
    /// The elements from one row to the next.
    row_stride: isize,
    /// The elements from one column to the next.
    column_stride: isize,
}

impl<T: Float> Matrix<T> {
    /// Describes a view of two axes. Rows of one element count as contiguous.
    pub(crate) fn from_view(view: &View<'_, T>) -> Self {
        let column_stride = if view.shape()[1] == 1 { 1 } else { view.strides()[1] };
        Self { start: view.as_ptr(), row_stride: view.strides()[0], column_stride }
    }

    /// Describes a view of two axes, with addresses that may be written through.
    pub(crate) fn from_view_mut(view: &mut ViewMut<'_, T>) -> Self {
        Self { start: view.as_mut_ptr(), ..Self::from_view(&view.view()) }
    }

    /// Describes a matrix with any strides, in elements.
    pub(crate) fn strided(start: *const T, row_stride: isize, column_stride: isize) -> Self {
        Self { start, row_stride, column_stride }
    }

    /// Describes contiguous rows that start `row_stride` elements apart.
    pub(crate) fn row_major(start: *const T, row_stride: usize) -> Self {
        Self { start, row_stride: row_stride as isize, column_stride: 1 }
    }

    #[inline(always)]
    pub(crate) fn has_contiguous_rows(self) -> bool {
        self.column_stride == 1
    }

    #[inline(always)]
    pub(crate) fn has_contiguous_columns(self) -> bool {
        self.row_stride == 1
    }

    /// The address of an element.
    #[inline(always)]
    pub(crate) fn address(self, row: usize, column: usize) -> *const T {
        let offset = row as isize * self.row_stride + column as isize * self.column_stride;
        self.start.wrapping_offset(offset)
    }

    /// The submatrix whose corner is the given element.
    #[inline(always)]
    pub(crate) fn starting_at(self, row: usize, column: usize) -> Self {
        Self { start: self.address(row, column), ..self }
    }

    /// The submatrix from the second column on. An unrolled loop that moves on in this way keeps one
    /// address in a register, rather than an offset for each column on the stack.
    #[inline(always)]
    pub(crate) fn at_next_column(self) -> Self {
        Self { start: unindexed(self.address(0, 1)), ..self }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// Copies a matrix of `rows` by `columns` elements.
///
/// # Safety
/// `from` is readable and `to` is writable over that size, and they do not overlap.
pub(crate) unsafe fn copy<T: Float>(
    isa: Isa,
    from: Matrix<T>,
    to: Matrix<T>,
    rows: usize,
    columns: usize,
) {
    // The fast loops write contiguous rows, which the transpose of a column-major matrix has.
    let kernel = if !to.has_contiguous_rows() && to.has_contiguous_columns() {
        CopyKernel { from: from.transposed(), to: to.transposed(), rows: columns, columns: rows }
    } else {
        CopyKernel { from, to, rows, columns }
    };
    isa.run(kernel);
}

/// The loops of [`copy`], whose conditions it meets.
struct CopyKernel<T> {
    from: Matrix<T>,
    to: Matrix<T>,
    rows: usize,
    columns: usize,
}

impl<T: Float> Kernel for CopyKernel<T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: `copy` vouches for the matrices, and each loop gets the strides that it needs.
        unsafe {
            if const { S::IS_TUNED } && self.to.has_contiguous_rows() {
                if self.from.has_contiguous_rows() {
                    return self.copy_rows::<S>();
                }
                let is_large = self.rows * self.columns >= MIN_TRANSPOSED_LEN;
                if self.from.has_contiguous_columns() && is_large {
                    return self.copy_transposing(simd);
                }
            }
            self.copy_elements();
        }
    }
}

impl<T: Float> CopyKernel<T> {
    /// Copies one vector at a time.
    ///
    /// # Safety
    /// Both matrices are valid, and have contiguous rows.
    #[inline(always)]
    unsafe fn copy_rows<S: Simd>(self) {
        let Self { from, to, rows, columns } = self;
        for row in 0..rows {
            for column in (0..columns).step_by(T::LANES) {
                let width = T::LANES.min(columns - column);
                // SAFETY: these `width` elements lie within the row.
                unsafe {
                    let values = T::Vector::<S>::read_partial(from.address(row, column), width);
                    values.write_partial(to.address(row, column).cast_mut(), width);
                }
            }
        }
    }

    /// Copies one square of vectors at a time, and transposes it in registers.
    ///
    /// # Safety
    /// Both matrices are valid. `from` has contiguous columns, and `to` has contiguous rows.
    #[inline(always)]
    unsafe fn copy_transposing<S: Simd>(self, simd: S) {
        let Self { from, to, rows, columns } = self;
        for column in (0..columns).step_by(T::LANES) {
            let width = T::LANES.min(columns - column);
            for first_row in (0..rows).step_by(T::LANES) {
                let height = T::LANES.min(rows - first_row);
                let corner = from.starting_at(first_row, column);
                // SAFETY: these `height` by `width` elements lie within both matrices.
                unsafe {
                    let square = read_transposed(simd, corner, height, width);
                    // With a constant bound, the loop unrolls and the square stays in registers.
                    for row in 0..T::LANES {
                        if row < height {
                            let out = to.address(first_row + row, column).cast_mut();
                            square[row].write_partial(out, width);
                        }
                    }
                }
            }
        }
    }

    /// Copies one element at a time, with any strides.
    ///
    /// # Safety
    /// Both matrices are valid.
    #[inline(always)]
    unsafe fn copy_elements(self) {
        let Self { from, to, rows, columns } = self;
        for row in 0..rows {
            for column in 0..columns {
                // SAFETY: the element lies within both matrices.
                unsafe { *to.address(row, column).cast_mut() = *from.address(row, column) };
            }
        }
    }
}

/// Reads a small matrix whose columns are contiguous, and returns a vector for each of its rows.
/// The rest of the square is zero.
///
/// # Safety
/// `from` has contiguous columns, and is readable over `rows` by `columns` elements. Neither
/// number is above `T::LANES`.
#[inline(always)]
pub(super) unsafe fn read_transposed<S: Simd, T: Float>(
    simd: S,
    from: Matrix<T>,
    rows: usize,
    columns: usize,
) -> [T::Vector<S>; LANES] {
    let mut square = [T::default().splat(simd); LANES];
    // SAFETY: `rows` contiguous elements of each of `columns` columns are read.
    unsafe {
        if rows == T::LANES && columns == T::LANES {
            for column in 0..T::LANES {
                square[column] = Vector::read(from.address(0, column));
            }
        } else {
            for column in 0..T::LANES {
                if column < columns {
                    square[column] = Vector::read_partial(from.address(0, column), rows);
                }
            }
        }
    }
    Vector::transpose(&mut square);
    square
}
