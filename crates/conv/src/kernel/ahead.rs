//! Memory that a kernel will need soon, fetched a little at a time while it multiplies.
//!
//! A transform does too little arithmetic to hide a cache miss. The products beside it do much, and
//! leave the way to memory idle.

use std::cell::Cell;
use std::ops::Range;

use super::Plane;

const MOST_SPANS: usize = 40;
const LINE: usize = 64;

/// Spans of memory. Their addresses are only ever hints, so they need not be valid.
pub(super) struct Ahead {
    spans: [(*const u8, usize); MOST_SPANS],
    count: usize,
    /// The span and the byte that are next.
    cursor: Cell<[usize; 2]>,
    /// The bytes of one step, and of one turn.
    pace: Cell<[usize; 2]>,
}

impl Ahead {
    pub(super) fn new() -> Self {
        let spans = [(std::ptr::null(), 0); MOST_SPANS];
        Self { spans, count: 0, cursor: Cell::default(), pace: Cell::default() }
    }

    pub(super) fn clear(&mut self) {
        (self.count, self.cursor) = (0, Cell::default());
    }

    pub(super) fn add(&mut self, start: *const f32, len: usize) {
        if let Some(span) = self.spans.get_mut(self.count) {
            *span = (start.cast(), len * size_of::<f32>());
            self.count += 1;
        }
    }

    /// Adds rows of a plane, unless there are gaps between its pixels: they may be another
    /// thread's to write.
    pub(super) fn add_pixels(&mut self, plane: &Plane, rows: Range<usize>, left: isize, width: usize) {
        if plane.pixel_stride == plane.channels as isize {
            rows.for_each(|row| self.add(plane.at(row, left), width * plane.channels));
        }
    }

    /// Spreads what is left over a number of turns, each of so many steps.
    pub(super) fn pace(&self, turns: usize, steps: usize) {
        let left = &self.spans[self.cursor.get()[0]..self.count];
        // A turn keeps to one span, so each span may waste most of one.
        let turns = turns.saturating_sub(left.len()).max(1);
        let bytes: usize = left.iter().map(|span| span.1).sum();
        let step = bytes.div_ceil(turns * steps).next_power_of_two().min(LINE);
        self.pace.set([step, step * steps]);
    }

    /// Where the next turn starts to fetch, and how many bytes it moves on with each step.
    #[inline(always)]
    pub(super) fn take(&self) -> (*const u8, usize) {
        let ([span, done], [step, turn]) = (self.cursor.get(), self.pace.get());
        if span >= self.count {
            return (std::ptr::from_ref(self).cast(), 0);
        }
        let (start, len) = self.spans[span];
        self.cursor.set(if done + turn < len { [span, done + turn] } else { [span + 1, 0] });
        (start.wrapping_add(done), step)
    }
}
