//! Ranges of indices, rectangles of pixels, and ways to cut them.

use std::ops::Range;

use bandwise_matmul::kernel::even_parts;

/// The indices that lie in both ranges.
#[inline(always)]
pub(crate) fn intersection(one: &Range<usize>, other: &Range<usize>) -> Range<usize> {
    one.start.max(other.start)..one.end.min(other.end)
}

/// The same indices, counted from `origin`.
#[inline(always)]
pub(crate) fn relative_to(range: &Range<usize>, origin: usize) -> Range<usize> {
    range.start - origin..range.end - origin
}

/// The indices of group `group`, where each group has `group_len`.
#[inline(always)]
pub(crate) fn group_range(group: usize, group_len: usize) -> Range<usize> {
    group * group_len..(group + 1) * group_len
}

/// The groups of `group_len` indices that have some of `range`.
#[inline(always)]
pub(crate) fn groups_touching(range: &Range<usize>, group_len: usize) -> Range<usize> {
    range.start / group_len..range.end.div_ceil(group_len)
}

/// Cuts a range into chunks of `len`, and a shorter one at the end.
#[inline(always)]
pub(crate) fn chunks(
    range: &Range<usize>,
    len: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let end = range.end;
    range.clone().step_by(len).map(move |start| start..end.min(start + len))
}

/// Cuts a range into the fewest chunks of at most `max_len`, as equal as can be.
#[inline(always)]
pub(crate) fn even_chunks(
    range: &Range<usize>,
    max_len: usize,
) -> impl Iterator<Item = Range<usize>> + use<> {
    let start = range.start;
    even_parts(range.len(), max_len).map(move |part| start + part.start..start + part.end)
}

/// Some rows and columns of an image.
#[derive(Clone, Debug)]
pub(crate) struct Rectangle {
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
}

impl Rectangle {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty() || self.columns.is_empty()
    }

    #[inline]
    pub(crate) fn pixel_count(&self) -> usize {
        self.rows.len() * self.columns.len()
    }

    /// Cuts the rectangle evenly into parts of at most this size, in row-major order.
    pub(crate) fn parts(self, [max_rows, max_columns]: [usize; 2]) -> impl Iterator<Item = Self> {
        even_chunks(&self.rows, max_rows).flat_map(move |rows| {
            let parts_of_row = even_chunks(&self.columns, max_columns);
            parts_of_row.map(move |columns| Self { rows: rows.clone(), columns })
        })
    }
}

/// The part of a range of a flattened grid that lies in one row of the grid.
pub(crate) struct RowRun {
    pub(crate) row: usize,
    pub(crate) columns: Range<usize>,
    /// How far into the range the run starts.
    pub(crate) offset: usize,
}

/// Cuts a range of a flattened grid, `width` wide, at the ends of the grid's rows.
#[inline(always)]
pub(crate) fn row_runs(
    range: &Range<usize>,
    width: usize,
) -> impl Iterator<Item = RowRun> + Clone + use<> {
    let len = range.len();
    let mut row = range.start / width;
    let mut first_column = range.start % width;
    let mut offset = 0;
    std::iter::from_fn(move || {
        let count = (len - offset).min(width - first_column);
        if count == 0 {
            return None;
        }
        let run = RowRun { row, columns: first_column..first_column + count, offset };
        row += 1;
        first_column = 0;
        offset += count;
        Some(run)
    })
}
