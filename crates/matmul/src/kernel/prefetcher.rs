//! Memory that a kernel will need soon, fetched a little at a time while it multiplies.

use std::cell::Cell;
use std::ptr;

use bandwise_simd::prefetch;

/// The bytes of a cache line.
pub(crate) const CACHE_LINE: usize = 64;
/// How far ahead of its reads a kernel prefetches each stream of weights, in bytes, if it uses them
/// as fast as memory delivers them.
pub(crate) const STREAM_DISTANCE: usize = 4096;
/// The most spans that a [`Prefetcher`] holds.
const MAX_SPANS: usize = 40;

/// A queue of memory to fetch into the cache during a product.
///
/// Short loops and transforms do too little arithmetic to hide a cache miss. Long products do
/// much arithmetic and leave the memory bus idle, so they fetch what the short loops need next.
///
/// [`add`](Self::add) the memory, and give the queue to a [`Block`](super::Block). A kernel with
/// loops of its own calls [`pace`](Self::pace) once, and [`take`](Self::take) before each loop.
/// The addresses are only ever hints, so they need not be valid.
#[derive(Debug)]
pub struct Prefetcher {
    spans: [Span; MAX_SPANS],
    span_count: usize,
    cursor: Cell<Cursor>,
    pace: Cell<Pace>,
}

/// The memory that one loop prefetches, at one address for each of its steps.
#[derive(Clone, Copy, Debug)]
pub struct PrefetchStream {
    /// The address for the first step.
    pub start: *const u8,
    /// The bytes by which the address moves on with each step.
    pub step: usize,
}

/// Contiguous memory to fetch.
#[derive(Clone, Copy, Debug)]
struct Span {
    start: *const u8,
    bytes: usize,
}

/// The next byte to fetch.
#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    span: usize,
    offset: usize,
}

/// The rate at which loops take memory from the queue.
#[derive(Clone, Copy, Debug, Default)]
struct Pace {
    bytes_per_step: usize,
    bytes_per_loop: usize,
}

impl Default for Prefetcher {
    fn default() -> Self {
        Self {
            spans: [Span { start: ptr::null(), bytes: 0 }; MAX_SPANS],
            span_count: 0,
            cursor: Cell::default(),
            pace: Cell::default(),
        }
    }
}

impl Prefetcher {
    /// Empties the queue.
    #[inline]
    pub fn clear(&mut self) {
        self.span_count = 0;
        self.cursor = Cell::default();
    }

    /// Adds a span of `len` elements, unless the queue is full.
    #[inline]
    pub fn add(&mut self, start: *const f32, len: usize) {
        if let Some(span) = self.spans.get_mut(self.span_count) {
            *span = Span { start: start.cast(), bytes: len * size_of::<f32>() };
            self.span_count += 1;
        }
    }

    /// Spreads what remains in the queue over `loops` loops, each of `steps_per_loop` steps.
    #[inline]
    pub fn pace(&self, loops: usize, steps_per_loop: usize) {
        let remaining = &self.spans[self.cursor.get().span..self.span_count];
        let bytes: usize = remaining.iter().map(|span| span.bytes).sum();
        // A loop keeps to one span, so each span may waste most of a loop.
        let useful_loops = loops.saturating_sub(remaining.len()).max(1);
        let steps = useful_loops * steps_per_loop;
        let bytes_per_step = bytes.div_ceil(steps).next_power_of_two().min(CACHE_LINE);
        self.pace.set(Pace { bytes_per_step, bytes_per_loop: bytes_per_step * steps_per_loop });
    }

    /// Takes the next loop's share of the queue.
    ///
    /// Once the queue is used up, the stream stands still at an address that is already in cache,
    /// so that the loop needs no branch.
    #[inline(always)]
    pub fn take(&self) -> PrefetchStream {
        let cursor = self.cursor.get();
        let pace = self.pace.get();
        if cursor.span >= self.span_count {
            return PrefetchStream { start: ptr::from_ref(self).cast(), step: 0 };
        }

        let span = self.spans[cursor.span];
        let end = cursor.offset + pace.bytes_per_loop;
        let next = if end < span.bytes {
            Cursor { span: cursor.span, offset: end }
        } else {
            Cursor { span: cursor.span + 1, offset: 0 }
        };
        self.cursor.set(next);
        PrefetchStream { start: span.start.wrapping_add(cursor.offset), step: pace.bytes_per_step }
    }

    /// The cache lines that each of `tiles` tiles must fetch, to get through the whole queue.
    #[inline]
    pub(super) fn lines_per_tile(&self, tiles: usize) -> usize {
        let spans = &self.spans[..self.span_count];
        let lines: usize = spans.iter().map(|span| span.bytes.div_ceil(CACHE_LINE)).sum();
        lines.div_ceil(tiles)
    }

    /// Prefetches the next `lines` cache lines of the queue, or as many as remain.
    #[inline(always)]
    pub(super) fn fetch_lines(&self, mut lines: usize) {
        let mut cursor = self.cursor.get();
        while lines != 0 && cursor.span < self.span_count {
            let span = self.spans[cursor.span];
            let lines_in_span = span.bytes.saturating_sub(cursor.offset).div_ceil(CACHE_LINE);
            let count = lines.min(lines_in_span);
            for line in 0..count {
                prefetch(span.start.wrapping_add(cursor.offset + line * CACHE_LINE));
            }

            lines -= count;
            cursor.offset += count * CACHE_LINE;
            if cursor.offset >= span.bytes {
                cursor = Cursor { span: cursor.span + 1, offset: 0 };
            }
        }
        self.cursor.set(cursor);
    }
}
