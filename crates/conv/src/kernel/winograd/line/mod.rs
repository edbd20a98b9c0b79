//! Winograd's F(4, 3) for 1-D layers: 6 multiplications for 4 outputs, where direct takes 12.
//!
//! A *batch* of whole [spans](LineScheme) at a time goes through the [`input`] transform, six
//! products by matmul's microkernel, and the [`output`] transform. Transformed tiles lie as
//! `[position][tile][phase][input]`, and their sums as `[position][tile][output]`.
//!
//! The [`weights`] are transformed again for each batch, a few panels and channels at a time. That
//! costs little beside the products of so many tiles, and keeps one copy of the weights.
//!
//! The input transform also finds the suspect tiles, by the rule of the [guard](super::guard). The
//! direct kernel then overwrites their outputs.

mod input;
mod output;
mod weights;

use std::ops::Range;
use std::ptr;

use bandwise_matmul::kernel::{Block, Epilogue, Prefetcher, Segment, even_parts, multiply_f32};
use bandwise_simd::LANES;

use super::MAX_PANELS;
use super::weights::largest_weight;
use crate::geometry::HORIZONTAL;
use crate::job::Job;
use crate::kernel::direct;
use crate::kernel::indirection::finish_region;
use crate::layer::Layer;
use crate::ranges::{Rectangle, even_chunks, groups_touching, intersection};
use crate::scheme::{LineScheme, MAX_LINE_TILES, SIDE, overflow_limit};

/// The most of the depth whose weights are transformed at once.
const MAX_DEPTH: usize = 128;

/// The elements in each part of the scratch.
struct ScratchLens {
    /// For the transformed tiles of a batch, at one position.
    inputs: usize,
    /// For their sums in the panels that are multiplied at once, at one position.
    sums: usize,
    /// For the transformed weights of those panels, at one position.
    weights: usize,
    /// For those panels in `f32`, if the weights are in half precision. The direct kernel uses
    /// these elements too, for suspect tiles.
    widened: usize,
}

impl ScratchLens {
    fn new(layer: &Layer<'_>, scheme: LineScheme, channels: usize, columns: usize) -> Self {
        // Both ends of a range may cut through a span.
        let spans = scheme.max_batch_spans().min(columns / scheme.span() + 2);
        let tiles = spans * scheme.dilation;
        let panels = channels.div_ceil(LANES).min(MAX_PANELS);
        let panels_len = panels * layer.layout().panel_len();
        // The extra vector spreads the six positions over the sets of a cache.
        let padded = |len: usize| len.next_multiple_of(LANES) + LANES;
        Self {
            inputs: padded(tiles * scheme.depth()),
            sums: padded(tiles * panels * LANES),
            weights: padded(scheme.depth().min(MAX_DEPTH) * panels * LANES),
            widened: if layer.halves().is_some() { panels_len } else { 0 },
        }
    }
}

/// The elements of scratch for a region.
pub(crate) fn scratch_len(
    layer: &Layer<'_>,
    scheme: LineScheme,
    [channels, _, columns]: [usize; 3],
) -> usize {
    let lens = ScratchLens::new(layer, scheme, channels, columns);
    SIDE * (lens.inputs + lens.sums + lens.weights) + lens.widened
}

/// Six matrices in scratch, one for each position.
#[derive(Clone, Copy)]
struct PositionMatrices {
    first: *mut f32,
    stride: usize,
}

impl PositionMatrices {
    /// Takes six matrices of `len` elements from the start of `scratch`.
    fn split_off(scratch: &mut &mut [f32], len: usize) -> Self {
        let matrices = scratch.split_off_mut(..SIDE * len).expect("the scratch holds each part");
        Self { first: matrices.as_mut_ptr(), stride: len }
    }

    /// The same matrices without their first `count` elements.
    #[inline(always)]
    fn skip(self, count: usize) -> Self {
        Self { first: self.first.wrapping_add(count), ..self }
    }

    /// The address of an element of one matrix.
    #[inline(always)]
    fn element(self, position: usize, index: usize) -> *mut f32 {
        self.first.wrapping_add(position * self.stride + index)
    }
}

/// Some neighbouring spans of a job, and the scratch that they go through.
///
/// # Validity
/// A batch is *valid* if its job is valid and has this scheme, each of its spans touches the job's
/// region, and the scratch was sized by [`ScratchLens`] for at least so many spans.
struct Batch<'a> {
    job: &'a Job<'a>,
    scheme: LineScheme,
    spans: Range<usize>,
    inputs: PositionMatrices,
    sums: PositionMatrices,
    weights: PositionMatrices,
}

/// Computes the job's region.
///
/// # Safety
/// The job is valid, and the scheme is that of its layer.
pub(crate) unsafe fn run(job: &Job<'_>, scheme: LineScheme, mut scratch: &mut [f32]) {
    let lens = ScratchLens::new(job.layer, scheme, job.channels.len(), job.columns.len());
    let inputs = PositionMatrices::split_off(&mut scratch, lens.inputs);
    let sums = PositionMatrices::split_off(&mut scratch, lens.sums);
    let weights = PositionMatrices::split_off(&mut scratch, lens.weights);
    let widened = &mut scratch[..lens.widened];
    let limit = overflow_limit(scheme.depth(), largest_weight(job.layer, job.isa));

    let all_spans = groups_touching(&job.columns, scheme.span());
    for spans in even_chunks(&all_spans, scheme.max_batch_spans()) {
        let batch = Batch { job, scheme, spans, inputs, sums, weights };
        // SAFETY: the batch is valid, and each step follows the one whose results it reads.
        unsafe {
            let is_suspect = input::transform(&batch, limit);
            for panels in even_chunks(&groups_touching(&job.channels, LANES), MAX_PANELS) {
                batch.multiply(&panels, widened);
                output::transform(&batch, &panels);
            }
            finish_region(&batch.job_for(batch.columns()), job.layer.activation);
            if is_suspect.contains(&true) {
                batch.compute_suspects(&is_suspect, widened);
            }
        }
    }
}

impl<'a> Batch<'a> {
    #[inline(always)]
    fn tile_count(&self) -> usize {
        self.spans.len() * self.scheme.dilation
    }

    /// The columns of the job's region that the batch covers.
    fn columns(&self) -> Range<usize> {
        let span = self.scheme.span();
        intersection(&self.job.columns, &(self.spans.start * span..self.spans.end * span))
    }

    /// The job for some columns of the region.
    fn job_for(&self, columns: Range<usize>) -> Job<'a> {
        self.job.part(Rectangle { rows: self.job.rows.clone(), columns })
    }

    /// Overwrites the sums of all tiles in some of the job's panels.
    ///
    /// # Safety
    /// The batch is valid, and its inputs have been transformed. There are at most [`MAX_PANELS`]
    /// panels.
    unsafe fn multiply(&self, panels: &Range<usize>, widened: &mut [f32]) {
        let Self { job, scheme, .. } = *self;
        let taps = weights::Taps::of_panels(job, panels, widened);
        let tiles = self.tile_count();
        let lanes = panels.len() * LANES;
        let columns = lanes.min(job.channels.end - panels.start * LANES);

        // The pointers are those of position 0. A segment's offset leads to the other positions.
        let mut left = [ptr::null(); MAX_LINE_TILES];
        let mut out = [[ptr::null_mut(); MAX_LINE_TILES]; SIDE];
        for tile in 0..tiles {
            left[tile] = self.inputs.element(0, tile * scheme.depth()).cast_const();
            for position in 0..SIDE {
                out[position][tile] = self.sums.element(position, tile * lanes);
            }
        }

        let mut prefetcher = Prefetcher::default();
        let steps = scheme.depth().div_ceil(MAX_DEPTH) * SIDE;
        for (index, depth) in even_parts(scheme.depth(), MAX_DEPTH).enumerate() {
            // SAFETY: the scratch has this depth of so many panels at each position.
            unsafe { taps.transform(job.isa, scheme, &depth, self.weights) };
            for position in 0..SIDE {
                let live = intersection(&depth, &scheme.live_depth(position));
                if live.is_empty() {
                    continue;
                }
                prefetcher.clear();
                self.prefetch_share(panels, index * SIDE + position, steps, &mut prefetcher);
                let segment = Segment {
                    left_offset: position * self.inputs.stride + live.start,
                    len: live.len(),
                    ..Segment::default()
                };
                let product = Block {
                    left: &left[..tiles],
                    segments: &[segment],
                    right: self.weights.element(position, 0),
                    panel_stride: depth.len() * LANES,
                    out: &out[position][..tiles],
                    columns,
                    resume: depth.start != 0,
                    prefetcher: Some(&prefetcher),
                    epilogue: Epilogue::default(),
                };
                // SAFETY: both operands have been transformed, and the scratch has the sums.
                unsafe { multiply_f32(job.isa, &product) };
            }
        }
    }

    /// Lists for prefetching one of `steps` shares of what is needed after some panels' products.
    /// That is the next panels' weights, or else the batch's residuals and the next batch's input.
    fn prefetch_share(
        &self,
        panels: &Range<usize>,
        step: usize,
        steps: usize,
        prefetcher: &mut Prefetcher,
    ) {
        let job = self.job;
        let share = |all: Range<usize>| {
            all.start + all.len() * step / steps..all.start + all.len() * (step + 1) / steps
        };
        let end_panel = job.channels.end.div_ceil(LANES);
        if panels.end < end_panel {
            let stride = job.layer.panel_stride();
            let next_end = end_panel.min(panels.end + MAX_PANELS);
            job.layer.prefetch_weights(prefetcher, share(panels.end * stride..next_end * stride));
            return;
        }

        let columns = self.columns();
        let outputs = share(columns.clone());
        for raster in [Some(job.out), job.residual, job.residual_after].iter().flatten() {
            raster.prefetch(prefetcher, 0..1, outputs.start as isize, outputs.len());
        }
        if columns.end < job.columns.end {
            let end_input = job.layer.descriptor().input_range(HORIZONTAL, columns.clone()).end;
            let inputs = share(end_input..end_input + columns.len());
            for raster in job.inputs {
                raster.prefetch(prefetcher, 0..1, inputs.start as isize, inputs.len());
            }
        }
    }

    /// Overwrites the outputs of the suspect tiles with those of the direct kernel.
    ///
    /// # Safety
    /// The batch is valid.
    unsafe fn compute_suspects(&self, is_suspect: &[bool], widened: &mut [f32]) {
        let dilation = self.scheme.dilation;
        let is_in_suspect_tile = |column: usize| {
            let span_in_batch = column / self.scheme.span() - self.spans.start;
            is_suspect[span_in_batch * dilation + column % dilation]
        };
        let mut remaining = self.columns();
        while let Some(start) = remaining.find(|&column| is_in_suspect_tile(column)) {
            let end = remaining.find(|&column| !is_in_suspect_tile(column));
            let run = start..end.unwrap_or(remaining.end);
            // SAFETY: this is a part of the job, and a layer with a scheme has panels of outputs.
            unsafe { direct::run_by_taps(&self.job_for(run), widened) };
        }
    }
}
