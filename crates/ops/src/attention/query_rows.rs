//! Operands that have a row for each query: the queries themselves, a mask, and the results.
//!
//! The queries are numbered one head after the other. Where vectors run across the queries, such
//! rows are held *in lanes*: transposed, and padded to a pitch of whole vectors.

use std::marker::PhantomData;
use std::ops::Range;
use std::slice;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::{View, ViewMut};

use super::{PANEL_QUERIES, ScoreRegion};

/// A borrowed `[heads, rows, len]` of any strides. Every element within that shape is readable.
#[derive(Clone, Copy)]
pub(super) struct QueryRows<'a> {
    start: *const f32,
    heads: usize,
    rows: usize,
    len: usize,
    head_stride: isize,
    row_stride: isize,
    column_stride: isize,
    borrow: PhantomData<&'a f32>,
}

impl<'a> QueryRows<'a> {
    pub(super) fn new(view: &View<'a, f32>) -> Self {
        Self::from_parts(view.as_ptr(), view.shape(), view.strides())
    }

    /// The caller borrows what the parts describe, for `'a`.
    fn from_parts(start: *const f32, shape: &[usize], strides: &[isize]) -> Self {
        let [heads, rows, len] = shape.try_into().expect("there are three axes");
        let [head_stride, row_stride, column_stride] = strides.try_into().expect("three axes");
        let borrow = PhantomData;
        Self { start, heads, rows, len, head_stride, row_stride, column_stride, borrow }
    }

    /// The rows of a region's queries.
    pub(super) fn queries(self, region: &ScoreRegion) -> Self {
        let ScoreRegion { heads, rows, .. } = region;
        assert!(heads.end <= self.heads && rows.end <= self.rows);
        let start = self.row_start(heads.start, rows.start);
        Self { start, heads: heads.len(), rows: rows.len(), ..self }
    }

    /// Some columns of every row.
    pub(super) fn columns(self, columns: Range<usize>) -> Self {
        assert!(columns.end <= self.len);
        let start = self.start.wrapping_offset(columns.start as isize * self.column_stride);
        Self { start, len: columns.len(), ..self }
    }

    #[inline(always)]
    fn count(&self) -> usize {
        self.heads * self.rows
    }

    #[inline(always)]
    fn row_start(&self, head: usize, row: usize) -> *const f32 {
        let offset = head as isize * self.head_stride + row as isize * self.row_stride;
        self.start.wrapping_offset(offset)
    }

    /// The start of the row of each of a panel's queries. The last row is repeated to fill the array.
    #[inline(always)]
    fn starts(&self) -> [*const f32; PANEL_QUERIES] {
        assert!(self.count() > 0);
        let mut starts = [self.row_start(self.heads - 1, self.rows - 1); PANEL_QUERIES];
        for head in 0..self.heads {
            for (row, start) in starts[head * self.rows..][..self.rows].iter_mut().enumerate() {
                *start = self.row_start(head, row);
            }
        }
        starts
    }

    /// Whether every query has the same row, because it is broadcast.
    pub(super) fn repeats_one_row(&self) -> bool {
        (self.heads == 1 || self.head_stride == 0) && (self.rows == 1 || self.row_stride == 0)
    }

    /// Copies one query's row to the start of `copy`.
    pub(super) fn copy_row(&self, query: usize, copy: &mut [f32]) {
        assert!(query < self.count());
        let start = self.row_start(query / self.rows, query % self.rows);
        if self.column_stride == 1 {
            // SAFETY: the query lies within the shape, and its row is contiguous.
            copy[..self.len].copy_from_slice(unsafe { slice::from_raw_parts(start, self.len) });
            return;
        }
        for (column, element) in copy[..self.len].iter_mut().enumerate() {
            // SAFETY: the query and the column lie within the shape.
            *element = unsafe { *start.offset(column as isize * self.column_stride) };
        }
    }

    /// Copies the rows of a panel into lanes. The spare lanes repeat the last row.
    pub(super) fn copy_to_lanes(&self, isa: Isa, lanes: &mut [f32]) {
        isa.run(RowsToLanes { rows: self, lanes });
    }
}

/// [`QueryRows`] whose elements are also writable.
pub(super) struct QueryRowsMut<'a>(QueryRows<'a>);

impl<'a> QueryRowsMut<'a> {
    pub(super) fn new(view: &'a mut ViewMut<'_, f32>) -> Self {
        Self(QueryRows::from_parts(view.as_mut_ptr(), view.shape(), view.strides()))
    }

    /// The rows of a region's queries.
    pub(super) fn queries(&mut self, region: &ScoreRegion) -> QueryRowsMut<'_> {
        QueryRowsMut(self.0.queries(region))
    }

    /// Overwrites one query's row with the start of `elements`.
    pub(super) fn set_row(&mut self, query: usize, elements: &[f32]) {
        let rows = &self.0;
        assert!(query < rows.count());
        let start = rows.row_start(query / rows.rows, query % rows.rows).cast_mut();
        for (column, &element) in elements[..rows.len].iter().enumerate() {
            // SAFETY: the query and the column lie within the shape.
            unsafe { *start.offset(column as isize * rows.column_stride) = element };
        }
    }

    /// Overwrites the rows of a panel with those that `lanes` holds.
    pub(super) fn copy_from_lanes(&mut self, isa: Isa, lanes: &[f32]) {
        isa.run(LanesToRows { lanes, rows: self });
    }
}

/// The kernel of [`QueryRows::copy_to_lanes`]. It transposes whole squares in registers where the
/// rows are contiguous, and copies the other columns element by element.
struct RowsToLanes<'a> {
    rows: &'a QueryRows<'a>,
    lanes: &'a mut [f32],
}

impl Kernel for RowsToLanes<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { rows, lanes } = self;
        let pitch = rows.count().next_multiple_of(LANES);
        let lanes = &mut lanes[..rows.len * pitch];
        let starts = &rows.starts()[..pitch];
        let squares = whole_squares::<S>(rows);

        for (vector, starts) in starts.as_chunks::<LANES>().0.iter().enumerate() {
            for column in (0..squares).map(|square| square * LANES) {
                let mut square = [simd.splat(0.0); LANES];
                for query in 0..LANES {
                    // SAFETY: the row is contiguous, and has a whole vector from this column on.
                    square[query] = unsafe { Vector::read(starts[query].add(column)) };
                }
                Vector::transpose(&mut square);
                let corner = lanes[column * pitch + vector * LANES..].as_mut_ptr();
                for (line, elements) in square.into_iter().enumerate() {
                    // SAFETY: `lanes` has a line for each column, and a line has this vector.
                    unsafe { elements.write(corner.add(line * pitch)) };
                }
            }
        }
        for (column, line) in lanes.chunks_exact_mut(pitch).enumerate().skip(squares * LANES) {
            for (element, start) in line.iter_mut().zip(starts) {
                // SAFETY: the column lies within the row.
                *element = unsafe { *start.offset(column as isize * rows.column_stride) };
            }
        }
    }
}

/// The kernel of [`QueryRowsMut::copy_from_lanes`], which is the inverse of [`RowsToLanes`].
struct LanesToRows<'a, 'b> {
    lanes: &'a [f32],
    rows: &'a mut QueryRowsMut<'b>,
}

impl Kernel for LanesToRows<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let rows = &self.rows.0;
        let pitch = rows.count().next_multiple_of(LANES);
        let lanes = &self.lanes[..rows.len * pitch];
        let starts = &rows.starts()[..rows.count()];
        let squares = whole_squares::<S>(rows);

        for (vector, starts) in starts.chunks(LANES).enumerate() {
            for column in (0..squares).map(|square| square * LANES) {
                let corner = lanes[column * pitch + vector * LANES..].as_ptr();
                let mut square = [simd.splat(0.0); LANES];
                for (line, elements) in square.iter_mut().enumerate() {
                    // SAFETY: `lanes` has a line for each column, and a line has this vector.
                    *elements = unsafe { Vector::read(corner.add(line * pitch)) };
                }
                Vector::transpose(&mut square);
                // With a constant bound, the loop unrolls and the square stays in registers.
                for (query, elements) in square.into_iter().enumerate() {
                    if let Some(start) = starts.get(query) {
                        // SAFETY: the row is contiguous and writable, and has a whole vector from
                        // this column on.
                        unsafe { elements.write(start.add(column).cast_mut()) };
                    }
                }
            }
        }
        for (column, line) in lanes.chunks_exact(pitch).enumerate().skip(squares * LANES) {
            for (&element, start) in line.iter().zip(starts) {
                // SAFETY: the column lies within the row, which is writable.
                unsafe { *start.offset(column as isize * rows.column_stride).cast_mut() = element };
            }
        }
    }
}

/// The number of squares along the rows that are transposed in registers.
#[inline(always)]
fn whole_squares<S: Simd>(rows: &QueryRows<'_>) -> usize {
    if S::IS_TUNED && rows.column_stride == 1 { rows.len / LANES } else { 0 }
}
