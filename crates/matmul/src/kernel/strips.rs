//! The outer loops of a block, which cut it into strips.
//!
//! The columns are cut into groups of panels, as wide as the registers allow. The depth is cut
//! into groups of segments, as deep as L2 allows. Each pair of such groups is a [`Strip`] over all
//! the rows. Strips follow each other down the depth first, and each prefetches the next's panels.

use bandwise_simd::{Isa, Kernel, Simd};

use super::block::{Block, MAX_SEGMENT, Segment};
use super::epilogue::{Bounds, Epilogue};
use super::microkernel::{Strip, TilePrefetch, part_lanes};
use super::parts::even_parts;
use super::shallow;
use super::tiles::{self, MAX_TILE_ROWS};
use crate::float::Float;

/// Computes an `f32` block.
///
/// # Safety
/// - Every segment has a pointer for each row of `out`, readable over the segment.
/// - `right` holds whole panels for `columns`, as deep as the segments and their gaps together.
/// - The epilogue's bias, and its residuals for each row of `out`, are readable over `columns`.
/// - The rows of `out` are writable over `columns`, and overlap nothing else.
pub unsafe fn multiply_f32(isa: Isa, block: &Block<'_, f32>) {
    // SAFETY: the conditions are the same.
    unsafe { multiply(isa, block) }
}

/// Computes a block of either element type.
///
/// # Safety
/// The block meets the conditions of [`multiply_f32`].
pub(crate) unsafe fn multiply<T: Float>(isa: Isa, block: &Block<'_, T>) {
    if block.out.is_empty() || block.columns == 0 {
        return;
    }
    isa.run(BlockKernel { block });

    // The tiles have added the bias and the first residual, and have applied any clamp.
    let remaining_steps = Epilogue {
        activation: block.epilogue.activation.filter(|activation| activation.bounds().is_none()),
        residual_after: block.epilogue.residual_after,
        ..Epilogue::default()
    };
    // SAFETY: the caller vouches for the rows.
    unsafe { remaining_steps.finish(isa, block.out, block.columns) };
}

/// The loops over the strips of a block that is not empty, and that meets the conditions of
/// [`multiply_f32`].
struct BlockKernel<'a, T> {
    block: &'a Block<'a, T>,
}

/// The columns that one strip covers.
#[derive(Clone, Copy)]
struct StripColumns {
    first_panel: usize,
    /// The width, in parts of vectors.
    parts: usize,
    /// The lanes of the last part that are columns of the result.
    last_lanes: usize,
    /// The panel at which the next columns start. The last strip has no next columns, so it gives
    /// its own first panel, which is harmless to prefetch.
    next_panel: usize,
}

impl<T: Float> Kernel for BlockKernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let block = self.block;
        let rows = block.out.len();

        let mut done_panels = 0;
        if const { shallow::pays_on::<S, T>() } {
            // SAFETY: the block meets the conditions of `multiply_f32`.
            done_panels = unsafe { shallow::multiply_whole_panels(simd, block) };
        }
        if done_panels * T::LANES == block.columns {
            return;
        }

        let lanes = part_lanes::<S, T>();
        let parts = block.columns.div_ceil(lanes);
        let max_panels = tiles::max_panels::<S>(rows);
        // A last half panel joins the strip before it, unless that is already as wide as can be.
        let panels = if max_panels == 1 { parts / S::PARTS } else { parts.div_ceil(S::PARTS) };
        let panels = panels.max(done_panels + 1);

        let tile_count = panels.div_ceil(max_panels) * rows.div_ceil(MAX_TILE_ROWS);
        let prefetch = block.prefetcher.map(|prefetcher| TilePrefetch {
            prefetcher,
            lines: prefetcher.lines_per_tile(tile_count),
        });

        // Where the shallow kernel runs, each group is one panel.
        for group in even_parts(panels, max_panels).skip(done_panels) {
            let is_last = group.end == panels;
            let end_part = if is_last { parts } else { group.end * S::PARTS };
            let columns = StripColumns {
                first_panel: group.start,
                parts: end_part - group.start * S::PARTS,
                last_lanes: lanes.min(block.columns - (end_part - 1) * lanes),
                next_panel: if is_last { group.start } else { group.end },
            };
            // SAFETY: these columns are among the block's.
            unsafe { self.multiply_columns(simd, columns, prefetch) };
        }
    }
}

impl<T: Float> BlockKernel<'_, T> {
    /// Computes some columns over the whole depth, strip by strip. Only the last strip applies the
    /// epilogue. A block without segments still gets one strip, for the epilogue.
    ///
    /// # Safety
    /// The columns are among the block's, and no wider than a tile can be.
    #[inline(always)]
    unsafe fn multiply_columns<S: Simd>(
        &self,
        simd: S,
        columns: StripColumns,
        prefetch: Option<TilePrefetch<'_>>,
    ) {
        let block = self.block;
        let bounds = Bounds::of(block.epilogue.activation);
        let mut segments = block.segments;
        let mut right = self.panel(columns.first_panel);
        let mut resume = block.resume;
        loop {
            let group = SegmentGroup::at_start_of(segments);
            let is_last = group.count == segments.len();
            let below = right.wrapping_add(group.depth * T::LANES);
            let strip = Strip {
                left: block.left.as_ptr(),
                segments: &segments[..group.count],
                right,
                panel_stride: block.panel_stride,
                depth: group.depth,
                next_right: if is_last { self.panel(columns.next_panel) } else { below },
                prefetch,
                out: block.out.as_ptr(),
                first_column: columns.first_panel * T::LANES,
                last_lanes: columns.last_lanes,
                resume,
                bias: if is_last { block.epilogue.bias } else { None },
                residual: if is_last { block.epilogue.residual } else { None },
                bounds: if is_last { bounds } else { None },
            };
            // SAFETY: the strip is part of a block that meets the conditions of `multiply_f32`.
            unsafe { tiles::multiply_strip(simd, &strip, block.out.len(), columns.parts) };
            if is_last {
                return;
            }

            segments = &segments[group.count..];
            right = below;
            resume = true;
        }
    }

    /// The address of a panel's first `k`.
    #[inline(always)]
    fn panel(&self, index: usize) -> *const T {
        self.block.right.wrapping_add(index * self.block.panel_stride)
    }
}

/// Consecutive segments that one strip sums.
struct SegmentGroup {
    count: usize,
    /// The rows of the right operand that the segments and their gaps span.
    depth: usize,
}

impl SegmentGroup {
    /// Takes the first segment, and as many more as fit in [`MAX_SEGMENT`].
    #[inline(always)]
    fn at_start_of(segments: &[Segment]) -> Self {
        let mut count = 0;
        let mut len = 0;
        let mut gaps = 0;
        for segment in segments {
            if count != 0 && len + segment.len > MAX_SEGMENT {
                break;
            }
            count += 1;
            len += segment.len;
            gaps += segment.unused_right_rows;
        }
        Self { count, depth: len + gaps }
    }
}
