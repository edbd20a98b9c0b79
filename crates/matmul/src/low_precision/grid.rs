//! Where the rows of a block lie among its sums.

use std::ops::Range;

use bandwise_simd::dot::TILE;

use super::left::Left;

/// The assignment of a block's rows to slots, which are the rows of its buffer of sums.
///
/// A *line* is a group of evenly spaced rows of the left operand, such as the pixels across one
/// row of an image.
///
/// Row `row` of line `line` has slot `line * pitch + row`. The rows of an AMX tile must be evenly
/// spaced, so a tile also sums what lies between two lines, into slots that nothing reads.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    lines: usize,
    rows_per_line: usize,
    /// The slots from one line to the next.
    pub(super) pitch: usize,
}

/// Rows that follow each other in one line.
#[derive(Clone, Copy)]
pub(super) struct RowSpan {
    pub(super) line: usize,
    /// The first row, counted within the line.
    pub(super) first_row: usize,
    pub(super) rows: usize,
    /// The slot of the first row, counted from the first slot that was asked for.
    pub(super) first_slot: usize,
}

impl Grid {
    /// The grid with no unused slots.
    pub(super) fn dense(left: &Left<'_>) -> Self {
        Self { lines: left.lines, rows_per_line: left.rows_per_line, pitch: left.rows_per_line }
    }

    /// The grid whose lines start `pitch` slots apart.
    pub(super) fn new(lines: usize, rows_per_line: usize, pitch: usize) -> Self {
        Self { lines, rows_per_line, pitch }
    }

    /// Lists the offset in bytes of each row of a left operand, through all its lines.
    #[inline]
    pub(super) fn list_row_offsets(left: &Left<'_>, offsets: &mut [usize]) {
        for span in Self::dense(left).spans(0..left.rows()) {
            let mut offset = left.offset(span.line, span.first_row);
            for entry in &mut offsets[span.first_slot..][..span.rows] {
                *entry = offset;
                offset = offset.wrapping_add(left.row_step);
            }
        }
    }

    /// The grid for AMX. Tiles run on from line to line if that takes fewer slots, and otherwise
    /// start anew in each line.
    pub(super) fn for_amx(left: &Left<'_>) -> Self {
        let padded_rows = left.rows_per_line.next_multiple_of(TILE);
        let pitch = match line_step_in_rows(left) {
            Some(rows_apart) => {
                let lines_overlap = rows_apart < left.rows_per_line;
                if lines_overlap { padded_rows } else { rows_apart.min(padded_rows) }
            }
            // A tile cannot run on into a line whose rows are out of step with its own.
            None => padded_rows,
        };
        Self { lines: left.lines, rows_per_line: left.rows_per_line, pitch }
    }

    /// The number of slots, up to that of the last row.
    pub(super) fn slots(self) -> usize {
        (self.lines - 1) * self.pitch + self.rows_per_line
    }

    /// The rows that have these slots, line by line. The first span is empty if the slots start
    /// between two lines.
    #[inline(always)]
    pub(super) fn spans(self, slots: Range<usize>) -> impl Iterator<Item = RowSpan> {
        let first_line = slots.start / self.pitch;
        (first_line..self.lines).map_while(move |line| {
            let line_start = line * self.pitch;
            if line_start >= slots.end {
                return None;
            }
            let start = slots.start.max(line_start);
            let end = slots.end.min(line_start + self.rows_per_line);
            Some(RowSpan {
                line,
                first_row: start - line_start,
                rows: end.saturating_sub(start),
                first_slot: start - slots.start,
            })
        })
    }
}

/// The distance from one line to the next in steps of a row, if it is a whole number of them.
fn line_step_in_rows(left: &Left<'_>) -> Option<usize> {
    let rows = left.line_step.checked_div(left.row_step)?;
    (rows * left.row_step == left.line_step).then_some(rows)
}
