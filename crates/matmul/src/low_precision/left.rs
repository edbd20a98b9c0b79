//! Where the rows of a staged left operand lie, and the check that they hold all that is read.

use bandwise_simd::LANES;
use bandwise_simd::dot::Lane;
use bandwise_simd::dot::short_sums::TRANSPOSED_STEPS;

use super::WORD_BYTES;
use super::panels::Panels;

/// A staged left operand: lines of evenly spaced rows, as the pixels of a rectangle are.
///
/// Each row has as many runs as the panels have, and each run as many steps.
#[derive(Clone, Copy, Debug)]
pub struct Left<'a> {
    /// The staged elements.
    pub data: &'a [u8],
    /// The number of lines.
    pub lines: usize,
    /// The bytes from one line to the next.
    pub line_step: usize,
    /// The number of rows in each line.
    pub rows_per_line: usize,
    /// The bytes from one row of a line to the next.
    pub row_step: usize,
    /// The offset in bytes of each run within a row, ascending.
    pub runs: &'a [usize],
    /// Where each step finds its words.
    pub words: Words,
}

/// The words that the columns multiply their weights by in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Words {
    /// All columns share one word, and the next step's word follows it.
    Shared,
    /// Each column has a word of its own, after the previous column's. An
    /// [`Interleaving`](super::Interleaving) makes such words.
    PerColumn {
        /// The bytes from one step's words to the next's.
        step_bytes: usize,
    },
    /// Each column has a word of its own, which the kernel makes from one byte in each of three
    /// pixels. The panels must be [able to slide](Panels::can_slide), and the rows must be one or
    /// two pixels apart.
    Sliding {
        /// The bytes from one pixel to the next.
        pixel_bytes: usize,
    },
    /// Each column has a word of its own, which the kernel makes from one byte in each of two
    /// pixels. The panels must [pair their taps](Panels::pairs_taps), and the row has a run for each
    /// tap.
    TapPairs,
}

impl Left<'_> {
    /// The number of rows in all lines.
    #[inline]
    pub(super) fn rows(&self) -> usize {
        self.lines * self.rows_per_line
    }

    /// Whether each column reads words of its own.
    #[inline]
    pub(super) fn is_depthwise(&self) -> bool {
        self.words != Words::Shared
    }

    /// The offset in bytes of one row of a line.
    #[inline]
    pub(super) fn offset(&self, line: usize, row: usize) -> usize {
        line * self.line_step + row * self.row_step
    }

    /// Whether the data holds all that a product with `columns` columns of `panels` reads, if it
    /// takes `last_line_rows` rows of the last line.
    pub(super) fn holds(&self, panels: &Panels, columns: usize, last_line_rows: usize) -> bool {
        let runs = if self.words == Words::TapPairs { panels.depth() } else { panels.runs };
        if self.runs.len() != runs {
            return false;
        }
        let Some(&last_run) = self.runs.last() else { return true };
        let Some(run_bytes) = self.run_bytes(panels, columns) else { return false };

        // Widened `bf16` swaps the words of each pair, and that must stay within the run.
        let is_at_pair = |run: &usize| run.is_multiple_of(2 * WORD_BYTES);
        if panels.lane() == Lane::WideBf16 && !self.runs.iter().all(is_at_pair) {
            return false;
        }

        let last_line = self.line_step.saturating_mul(self.lines - 1);
        let last_row = last_line.saturating_add(self.row_step.saturating_mul(last_line_rows - 1));
        last_row.saturating_add(last_run).saturating_add(run_bytes) <= self.data.len()
    }

    /// The bytes that `columns` columns read from the start of a run, unless the words do not suit
    /// the panels.
    fn run_bytes(&self, panels: &Panels, columns: usize) -> Option<usize> {
        let lanes = columns.next_multiple_of(LANES);
        match self.words {
            Words::Shared if panels.outliers.is_some() => {
                Some(WORD_BYTES * panels.run_steps.next_multiple_of(TRANSPOSED_STEPS))
            }
            _ if panels.outliers.is_some() => None,
            Words::Shared => Some(WORD_BYTES * panels.run_steps),
            Words::PerColumn { step_bytes } => {
                let last_step = step_bytes.saturating_mul(panels.run_steps - 1);
                Some(last_step.saturating_add(WORD_BYTES * lanes))
            }
            Words::TapPairs => panels.pairs_taps().then_some(lanes),
            Words::Sliding { pixel_bytes } => {
                let has_stride = self.row_step == pixel_bytes || self.row_step == 2 * pixel_bytes;
                if panels.can_slide() && has_stride { Some(2 * pixel_bytes + lanes) } else { None }
            }
        }
    }
}
