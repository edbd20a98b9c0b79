//! Memory that a kernel will need soon, fetched a little at a time while it multiplies.
//!
//! Short loops and transforms do too little arithmetic to hide a cache miss. Long products do much,
//! and leave the way to memory idle.

use std::cell::Cell;

use bandwise_simd::prefetch;

const MOST_SPANS: usize = 40;
const LINE: usize = 64;

/// Spans of memory. Their addresses are only ever hints, so they need not be valid.
#[derive(Debug)]
pub struct Ahead {
    spans: [(*const u8, usize); MOST_SPANS],
    count: usize,
    /// The span and the byte that are next.
    cursor: Cell<[usize; 2]>,
    /// The bytes of one step, and of one turn.
    pace: Cell<[usize; 2]>,
}

impl Default for Ahead {
    fn default() -> Self {
        let spans = [(std::ptr::null(), 0); MOST_SPANS];
        Self { spans, count: 0, cursor: Cell::default(), pace: Cell::default() }
    }
}

impl Ahead {
    /// Forgets all spans.
    #[inline]
    pub fn clear(&mut self) {
        (self.count, self.cursor) = (0, Cell::default());
    }

    /// Adds `len` elements, if there is room for another span.
    #[inline]
    pub fn add(&mut self, start: *const f32, len: usize) {
        if let Some(span) = self.spans.get_mut(self.count) {
            *span = (start.cast(), len * size_of::<f32>());
            self.count += 1;
        }
    }

    /// Spreads what is left over a number of turns, each of so many steps.
    #[inline]
    pub fn pace(&self, turns: usize, steps: usize) {
        let left = &self.spans[self.cursor.get()[0]..self.count];
        // A turn keeps to one span, so each span may waste most of one.
        let turns = turns.saturating_sub(left.len()).max(1);
        let bytes: usize = left.iter().map(|span| span.1).sum();
        let step = bytes.div_ceil(turns * steps).next_power_of_two().min(LINE);
        self.pace.set([step, step * steps]);
    }

    /// Where the next turn starts to fetch, and how many bytes it moves on with each step.
    #[inline(always)]
    pub fn take(&self) -> (*const u8, usize) {
        let ([span, done], [step, turn]) = (self.cursor.get(), self.pace.get());
        if span >= self.count {
            return (std::ptr::from_ref(self).cast(), 0);
        }
        let (start, len) = self.spans[span];
        self.cursor.set(if done + turn < len { [span, done + turn] } else { [span + 1, 0] });
        (start.wrapping_add(done), step)
    }

    /// The cache lines to [`prefetch`](Self::prefetch) in each of `turns`, to get through all.
    #[inline]
    pub(super) fn lines_for_each(&self, turns: usize) -> usize {
        let lines = self.spans[..self.count].iter().map(|span| span.1.div_ceil(LINE));
        lines.sum::<usize>().div_ceil(turns)
    }

    #[inline(always)]
    pub(super) fn prefetch(&self, mut lines: usize) {
        let [mut span, mut done] = self.cursor.get();
        while lines != 0 && span < self.count {
            let (start, len) = self.spans[span];
            let now = lines.min(len.saturating_sub(done).div_ceil(LINE));
            for line in 0..now {
                prefetch(start.wrapping_add(done + line * LINE));
            }
            (lines, done) = (lines - now, done + now * LINE);
            if done >= len {
                (span, done) = (span + 1, 0);
            }
        }
        self.cursor.set([span, done]);
    }
}
