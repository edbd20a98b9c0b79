//! The keys or the values, as the kernels address them.

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_simd::{LANES, prefetch};
use bandwise_view::View;

/// A borrowed matrix of any strides. Every element within its rows and columns is readable.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'a> {
    start: *const f32,
    row_count: usize,
    column_count: usize,
    row_stride: isize,
    column_stride: isize,
    borrow: PhantomData<&'a f32>,
}

impl<'a> Matrix<'a> {
    pub(super) fn new(view: &View<'a, f32>) -> Self {
        Self {
            start: view.as_ptr(),
            row_count: view.shape()[0],
            column_count: view.shape()[1],
            row_stride: view.strides()[0],
            column_stride: view.strides()[1],
            borrow: PhantomData,
        }
    }

    #[inline(always)]
    pub(super) fn row_count(&self) -> usize {
        self.row_count
    }

    #[inline(always)]
    pub(super) fn column_count(&self) -> usize {
        self.column_count
    }

    /// Whether each row is contiguous, and a whole number of vectors.
    pub(super) fn has_rows_of_vectors(&self) -> bool {
        self.column_stride == 1 && self.column_count.is_multiple_of(LANES)
    }

    /// Some of the rows.
    #[inline(always)]
    pub(super) fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.row_count);
        Self { start: self.address(rows.start, 0), row_count: rows.len(), ..self }
    }

    /// Those of some rows that the matrix has.
    #[inline(always)]
    pub(super) fn existing_rows(self, rows: Range<usize>) -> Self {
        self.rows(rows.start.min(self.row_count)..rows.end.min(self.row_count))
    }

    pub(super) fn transposed(self) -> Self {
        Self {
            row_count: self.column_count,
            column_count: self.row_count,
            row_stride: self.column_stride,
            column_stride: self.row_stride,
            ..self
        }
    }

    #[inline(always)]
    pub(super) fn address(&self, row: usize, column: usize) -> *const f32 {
        let row_offset = (row as isize).wrapping_mul(self.row_stride);
        self.start.wrapping_offset(row_offset.wrapping_add(self.column_offset(column)))
    }

    /// The distance from the start of a row to one of its columns.
    #[inline(always)]
    pub(super) fn column_offset(&self, column: usize) -> isize {
        (column as isize).wrapping_mul(self.column_stride)
    }

    /// The address in the same column as `address`, one row further on.
    #[inline(always)]
    pub(super) fn in_next_row(&self, address: *const f32) -> *const f32 {
        address.wrapping_offset(self.row_stride)
    }

    /// Hints that the whole matrix will soon be read.
    #[inline(always)]
    pub(super) fn prefetch(&self) {
        for row in 0..self.row_count {
            // A vector is as long as a cache line.
            for column in (0..self.column_count).step_by(LANES) {
                prefetch(self.address(row, column));
            }
        }
    }
}
