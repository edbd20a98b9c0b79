//! Where the rows of a block lie: in the staged operand, and among the sums.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_simd::dot::{Lane, TILE};

use super::Panels;

/// A staged left operand: lines of evenly spaced rows, as the pixels of a rectangle are. Each row
/// has the panels' runs, and each run their steps. Distances are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Left<'a> {
    pub data: &'a [u8],
    pub lines: usize,
    pub line_step: usize,
    /// The rows of a line, and the distance between them.
    pub len: usize,
    pub step: usize,
    /// The offset of each run within a row, ascending.
    pub runs: &'a [usize],
    pub words: Words,
}

/// What the columns multiply their weights by in a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Words {
    /// All share one word, and the next step's follows it.
    Shared,
    /// Each has its own, after the previous column's. The next step's lie so many bytes on.
    Own(usize),
    /// The same, made on the way from a byte for each column, in pixels of so many bytes. It is for
    /// panels that [can slide](Panels::can_slide), with rows one or two pixels apart.
    Sliding(usize),
}

impl Left<'_> {
    /// Whether it holds all that so many columns read, if its last line has `len` rows.
    pub(super) fn holds(&self, panels: &Panels, columns: usize, len: usize) -> bool {
        let Some(&last) = self.runs.last() else { return panels.runs == 0 };
        let (lanes, steps) = (columns.next_multiple_of(LANES), panels.run_steps);
        let run = match self.words {
            Words::Shared => 4 * steps,
            Words::Own(step) => step.saturating_mul(steps - 1).saturating_add(4 * lanes),
            Words::Sliding(pixel)
                if panels.can_slide() && [pixel, 2 * pixel].contains(&self.step) =>
            {
                2 * pixel + lanes
            }
            Words::Sliding(_) => return false,
        };
        let reach = [
            self.line_step.saturating_mul(self.lines - 1),
            self.step.saturating_mul(len - 1),
            last,
            run,
        ];
        // The swap of a pair must stay within its run.
        let are_pairs = panels.lane() != Lane::WideBf16 || self.runs.iter().all(|run| run % 8 == 0);
        are_pairs
            && self.runs.len() == panels.runs
            && reach.into_iter().fold(0, usize::saturating_add) <= self.data.len()
    }
}

/// The rows of sums, or slots. Row `at` of a line has slot `line * pitch + at`. The rows of a tile
/// must be evenly spaced, so it also sums what lies between two lines, into slots that nothing reads.
#[derive(Clone, Copy)]
pub(super) struct Grid {
    lines: usize,
    len: usize,
    pub(super) pitch: usize,
}

/// Rows that follow each other in one line, and the slot of the first.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    pub(super) line: usize,
    pub(super) start: usize,
    pub(super) len: usize,
    pub(super) slot: usize,
}

impl Grid {
    pub(super) fn dense(&Left { lines, len, .. }: &Left) -> Self {
        Self { lines, len, pitch: len }
    }

    /// Tiles run on from line to line if that takes no more slots, and else start anew in each.
    pub(super) fn tiled(&Left { lines, len, line_step, step, .. }: &Left) -> Self {
        let own = len.next_multiple_of(TILE);
        let fits = |&pitch: &usize| (len..own).contains(&pitch) && pitch * step == line_step;
        Self { lines, len, pitch: line_step.checked_div(step).filter(fits).unwrap_or(own) }
    }

    pub(super) fn slots(self) -> usize {
        (self.lines - 1) * self.pitch + self.len
    }

    /// The rows that have these slots. Their slots count from the first of these.
    #[inline(always)]
    pub(super) fn pieces(self, slots: Range<usize>) -> impl Iterator<Item = Piece> {
        (slots.start / self.pitch..self.lines).map_while(move |line| {
            let corner = line * self.pitch;
            let (start, end) = (slots.start.max(corner), slots.end.min(corner + self.len));
            let (len, slot) = (end.saturating_sub(start), start - slots.start);
            (corner < slots.end).then_some(Piece { line, start: start - corner, len, slot })
        })
    }
}
