//! The addresses of the row that is being finished, and its reads and writes.

use std::ops::Range;

use bandwise_simd::LANES;

use crate::kernel::CACHE_LINE;
use crate::low_precision::block::Lines;
use crate::low_precision::grid::RowSpan;

/// A few vectors of one row, in each of the places that the epilogue reads or writes.
///
/// The cursor of an absent residual follows the output and is never read, so that moving on to the
/// next row needs no branch.
#[derive(Clone, Copy)]
pub(super) struct Row<const WHOLE: bool> {
    pub(super) sums: *mut f32,
    /// The row's int8 results in scratch, before or after a table.
    pub(super) int8_results: *mut u8,
    pub(super) out: Cursor<WHOLE>,
    pub(super) residual: Cursor<WHOLE>,
    pub(super) residual_after: Cursor<WHOLE>,
}

impl<const WHOLE: bool> Row<WHOLE> {
    /// Moves on to the next row of the same line.
    #[inline(always)]
    pub(super) fn advance(&mut self, sums_per_slot: usize) {
        self.sums = self.sums.wrapping_add(sums_per_slot);
        self.int8_results = self.int8_results.wrapping_add(sums_per_slot);
        self.out.advance();
        self.residual.advance();
        self.residual_after.advance();
    }
}

/// Some columns of one row, in the output or in a residual.
///
/// If `WHOLE` is true, they are whole, contiguous vectors. If not, they are at most one vector, and
/// have any stride.
#[derive(Clone, Copy)]
pub(super) struct Cursor<const WHOLE: bool> {
    first: *mut u8,
    /// The bytes from one row to the next.
    row_step: isize,
    /// The elements from one column to the next.
    column_stride: isize,
    columns: usize,
}

impl<const WHOLE: bool> Cursor<WHOLE> {
    /// Points at some columns of a span's first row, for elements of `element_size` bytes.
    #[inline(always)]
    pub(super) fn new(
        lines: Lines<'_>,
        span: RowSpan,
        columns: &Range<usize>,
        element_size: usize,
    ) -> Self {
        let Lines { starts, row_step, column_stride } = lines;
        let row_offset = span.first_row as isize * row_step;
        let column_offset = columns.start as isize * column_stride * element_size as isize;
        let first = starts[span.line].wrapping_offset(row_offset + column_offset);
        Self { first, row_step, column_stride, columns: columns.len() }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.first = self.first.wrapping_offset(self.row_step);
    }

    /// The address of one cache line of these columns, `rows` rows further down. That row need not
    /// exist.
    #[inline(always)]
    pub(super) fn cache_line_below(self, rows: usize, line: usize) -> *const u8 {
        self.first.wrapping_offset(rows as isize * self.row_step).wrapping_add(line * CACHE_LINE)
    }

    /// Reads one vector of the columns. Lanes beyond the last column are zero.
    ///
    /// # Safety
    /// The columns are readable elements of type `T`, and include this vector.
    #[inline(always)]
    pub(super) unsafe fn read<T: Copy + Default>(self, vector: usize) -> [T; LANES] {
        // SAFETY: the caller vouches for the columns.
        unsafe {
            if WHOLE {
                return self.first.cast::<[T; LANES]>().add(vector).read();
            }
            let mut lanes = [T::default(); LANES];
            copy_lanes(self.first.cast(), self.column_stride, lanes.as_mut_ptr(), 1, self.columns);
            lanes
        }
    }

    /// Writes one vector of the columns. Lanes beyond the last column are dropped.
    ///
    /// # Safety
    /// The columns are writable elements of type `T`, and include this vector.
    #[inline(always)]
    pub(super) unsafe fn write<T: Copy>(self, vector: usize, lanes: [T; LANES]) {
        // SAFETY: the caller vouches for the columns.
        unsafe {
            if WHOLE {
                self.first.cast::<[T; LANES]>().add(vector).write(lanes);
            } else {
                copy_lanes(lanes.as_ptr(), 1, self.first.cast(), self.column_stride, self.columns);
            }
        }
    }
}

/// Copies `count` elements, which are at most one vector.
///
/// # Safety
/// Each side has `count` elements at its stride, and the two do not overlap.
#[inline(always)]
unsafe fn copy_lanes<T: Copy>(
    from: *const T,
    from_stride: isize,
    to: *mut T,
    to_stride: isize,
    count: usize,
) {
    // SAFETY: only the first `count` elements of each side are touched.
    unsafe {
        if from_stride != 1 || to_stride != 1 {
            for lane in 0..count as isize {
                *to.offset(lane * to_stride) = *from.offset(lane * from_stride);
            }
            return;
        }

        // Each set bit of the count is one copy of a constant size, which needs no call to
        // `memcpy`. The higher bits say how many elements come before it.
        for size in [16, 8, 4, 2, 1] {
            let done = count & !(2 * size - 1);
            if count & size != 0 {
                to.add(done).copy_from_nonoverlapping(from.add(done), size);
            }
        }
    }
}
