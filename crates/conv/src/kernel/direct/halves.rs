//! The product of a block of pixels and some panels in half precision.
//!
//! The panels are taken in *slices*, each a short stretch of their depth. A slice is widened into
//! scratch, where it stays in L1, and is multiplied while the next is prefetched. Short slices also
//! keep each burst of prefetches so small that the sums go on meanwhile.

use bandwise_matmul::kernel::{Block, Epilogue, Prefetcher, Segment, multiply_f32};
use bandwise_simd::{Isa, LANES};

use super::Segments;
use crate::filter::{Halves, MAX_WINDOW_BY_ROWS};

/// The most depth of a slice, unless it is one row of a window.
pub(super) const SLICE_DEPTH: usize = 128;
/// The most panels of a slice, which are those of the microkernel's widest tile.
pub(super) const SLICE_PANELS: usize = 4;
/// The elements of scratch that hold any slice.
pub(in crate::kernel) const WIDENED_LEN: usize = SLICE_PANELS * MAX_WINDOW_BY_ROWS * LANES;

const _: () = assert!(SLICE_DEPTH <= MAX_WINDOW_BY_ROWS, "`WIDENED_LEN` must hold every slice");

/// Up to [`SLICE_PANELS`] neighbouring panels in half precision.
pub(super) struct HalfPanels<'a> {
    pub(super) halves: &'a Halves,
    /// The index among the packed weights of the first row that is read in the first panel.
    pub(super) first_weight: usize,
    pub(super) panel_stride: usize,
}

impl HalfPanels<'_> {
    /// Computes a block with these panels in place of its own right operand.
    ///
    /// # Safety
    /// But for its right operand, the block meets the conditions of [`multiply_f32`]. The panels
    /// hold all its columns.
    pub(super) unsafe fn multiply(&self, isa: Isa, block: &Block<'_, f32>, widened: &mut [f32]) {
        let panels = block.columns.div_ceil(LANES);
        let mut prefetcher = Prefetcher::default();
        let mut remaining = block.segments;
        let mut first_weight = self.first_weight;
        let mut resume = block.resume;
        // A block without segments still gets one slice, for the epilogue.
        loop {
            let Slice { segments, skipped_rows, depth } = Slice::take(&mut remaining);
            let is_last = remaining.is_empty();
            let len = depth * LANES;
            first_weight += skipped_rows * LANES;
            // After the last slice comes the first of the next panels.
            let next_weight = if is_last {
                self.first_weight + panels * self.panel_stride
            } else {
                first_weight + len
            };

            prefetcher.clear();
            for panel in 0..panels {
                let offset = panel * self.panel_stride;
                self.halves.widen(isa, first_weight + offset, &mut widened[panel * len..][..len]);
                // A prefetcher counts in `f32`.
                prefetcher.add(self.halves.address(next_weight + offset).cast(), len / 2);
            }
            let product = Block {
                segments: &segments,
                right: widened.as_ptr(),
                panel_stride: len,
                resume,
                prefetcher: Some(&prefetcher),
                epilogue: if is_last { block.epilogue } else { Epilogue::default() },
                ..*block
            };
            // SAFETY: these are some of the block's segments, and their weights were just widened.
            unsafe { multiply_f32(isa, &product) };
            if is_last {
                return;
            }
            first_weight += len;
            resume = true;
        }
    }
}

/// Some segments whose weights follow each other without a gap.
struct Slice {
    segments: Segments,
    /// The unused rows of the panels before the first segment.
    skipped_rows: usize,
    depth: usize,
}

impl Slice {
    /// Takes the first of the `remaining` segments, and as many more as fit in [`SLICE_DEPTH`] and
    /// in a list on the stack.
    fn take(remaining: &mut &[Segment]) -> Self {
        let mut slice = Self { segments: Segments::new(), skipped_rows: 0, depth: 0 };
        while let [segment, rest @ ..] = *remaining {
            let fits = segment.unused_right_rows == 0
                && slice.depth + segment.len <= SLICE_DEPTH
                && slice.segments.len() < slice.segments.inline_size();
            if !fits && !slice.segments.is_empty() {
                break;
            }
            slice.skipped_rows += segment.unused_right_rows;
            slice.depth += segment.len;
            slice.segments.push(Segment { unused_right_rows: 0, ..*segment });
            *remaining = rest;
        }
        slice
    }
}
