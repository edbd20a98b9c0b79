//! Winograd's F(4×4, 3×3): 36 multiplications for each 4×4 tile, where direct takes 144.
//!
//! A *batch* of a few tiles at a time goes through the [`input`] transform, the 36 small
//! [`products`] and the [`output`] transform, so that nothing in between leaves the cache.
//! Transformed tiles lie as `[phase][block][tile][position][16]`, where a *block* is up to 16
//! channels of one input raster, or several phases of [very few](shared_blocks). Their sums lie as
//! `[panel][tile][position][16]`.
//!
//! Transformed weights are four times as large as the filter. A small filter has them [`cached`]. A
//! large one is transformed [on the fly](on_the_fly) for each batch, which is faster than reading
//! them from memory and keeps one copy of the weights. The two round differently, so the
//! [`Scheme`] chooses by the layer and the image size alone.
//!
//! Tiles whose inputs span too wide a range are found by the [`guard`], and get the direct method.
//!
//! 1-D layers have a simpler pipeline of their own, in [`mod@line`].

mod batch;
mod cached;
#[cfg(feature = "train")]
pub(crate) mod gradient;
mod guard;
mod in_register;
mod input;
pub(crate) mod line;
mod magnitude;
mod on_the_fly;
mod output;
mod products;
mod shared_blocks;
mod taps;
mod transform;
mod weights;

use std::ops::Range;

use bandwise_matmul::kernel::{Prefetcher, even_parts};
use bandwise_simd::LANES;
use smallvec::SmallVec;

use self::batch::{Batch, TileSet};
use self::cached::CachedWeights;
use self::guard::{Blanks, Guard};
pub(crate) use self::magnitude::LargestMagnitude;
use self::products::{Operands, microkernel_panels};
use self::shared_blocks::SharedBlocks;
pub(crate) use self::weights::transform_panel;
use super::direct;
use crate::error::Error;
use crate::job::Job;
use crate::layer::Layer;
use crate::ranges::{even_chunks, groups_touching};
use crate::scheme::{POSITIONS, Scheme, TILE};

/// The elements of one transformed tile of 16 channels.
const TILE_LEN: usize = POSITIONS * LANES;
/// The most panels that are multiplied at once.
const MAX_PANELS: usize = 4;
/// The most tiles in a batch where a microkernel takes one panel of cached weights. More tiles
/// would be evicted from L1 between one panel and the next.
const SINGLE_PANEL_TILES: usize = 6;

/// The elements in each part of a [`Pipeline`]'s scratch, in the order in which they lie.
struct ScratchLens {
    /// For the transformed tiles of a batch.
    inputs: usize,
    /// For their sums in the panels that are multiplied at once.
    sums: usize,
    /// For the weights that are transformed on the fly.
    weights: usize,
}

impl ScratchLens {
    fn new(scheme: Scheme, [channels, rows, columns]: [usize; 3], rasters: usize) -> Self {
        // Both ends of a range may cut through a tile.
        let tiles_touched = |len: usize| len.saturating_add(2 * TILE - 2) / TILE;
        let region_tiles = tiles_touched(rows).saturating_mul(tiles_touched(columns));
        let tiles = scheme.max_batch_tiles().min(region_tiles);
        // Each further raster may add a block that is not full.
        let blocks = scheme.inputs.div_ceil(LANES) + rasters.clamp(1, scheme.inputs) - 1;
        let panels = channels.div_ceil(LANES).min(MAX_PANELS);
        Self {
            inputs: scheme.phases.count() * blocks * tiles * TILE_LEN,
            sums: panels * tiles * TILE_LEN,
            weights: if scheme.caches_weights() { 0 } else { on_the_fly::scratch_len(panels) },
        }
    }

    fn total(&self) -> usize {
        self.inputs + self.sums + self.weights
    }
}

/// The elements of scratch for a region, whose input comes in up to so many `rasters`.
pub(crate) fn scratch_len(
    layer: &Layer<'_>,
    scheme: Scheme,
    region: [usize; 3],
    rasters: usize,
) -> usize {
    widened_len(layer) + ScratchLens::new(scheme, region, rasters).total()
}

/// The elements at the start of the scratch into which weights in half precision are widened. For
/// suspect tiles, the direct kernel needs a whole panel there.
fn widened_len(layer: &Layer<'_>) -> usize {
    if layer.halves().is_none() {
        return 0;
    }
    layer.layout().panel_len().max(on_the_fly::widened_len()).max(in_register::WIDENED_LEN)
}

/// Computes the job's region.
///
/// # Errors
/// If there is no memory to cache the transformed weights.
///
/// # Safety
/// The job is valid, and the scheme is that of its layer.
pub(crate) unsafe fn run(job: &Job<'_>, scheme: Scheme, scratch: &mut [f32]) -> Result<(), Error> {
    let blocks = block_lens(job, scheme);
    let (widened, scratch) = scratch.split_at_mut(widened_len(job.layer));
    let pipeline = Pipeline::new(job, scheme, &blocks, scratch)?;
    let overflow_limit = scheme.overflow_limit(weights::largest_weight(job.layer, job.isa));

    let tile_rows = groups_touching(&job.rows, TILE);
    let tile_columns = groups_touching(&job.columns, TILE);
    let batch_of = |tiles: Range<usize>| Batch {
        phases: scheme.phases,
        grid_corner: [tile_rows.start, tile_columns.start],
        grid_width: tile_columns.len(),
        tiles,
    };
    let tile_count = tile_rows.len() * tile_columns.len();
    let mut batches = even_parts(tile_count, pipeline.max_tiles()).map(batch_of).peekable();
    let mut prefetcher = Prefetcher::default();
    let mut blanks = Blanks::default();

    while let Some(batch) = batches.next() {
        // SAFETY: the job is valid, and the batch has at most `max_tiles` of its tiles.
        let trusted = unsafe {
            let largest_input = pipeline.transform_inputs(&batch);
            compute_suspects(job, &batch, largest_input, overflow_limit, &mut blanks, widened)
        };
        if trusted.is_empty() {
            continue;
        }
        // Pixels are prefetched only with cached weights. Otherwise the memory bandwidth is needed
        // for the taps that are transformed on the fly.
        if pipeline.cached.is_some() {
            prefetcher.clear();
            batch.prefetch_outputs(job, &mut prefetcher);
            if let Some(next_batch) = batches.peek() {
                next_batch.prefetch_inputs(job, &mut prefetcher);
            }
        }
        // SAFETY: the job is valid, and this batch's inputs were just transformed.
        unsafe {
            pipeline.compute(&batch, trusted, &prefetcher, widened);
            blanks.write(job);
        }
    }
    Ok(())
}

/// The number of channels in each block of the transformed input, through all phases.
fn block_lens(job: &Job<'_>, scheme: Scheme) -> SmallVec<[u8; 64]> {
    let mut lens = SmallVec::new();
    for _ in 0..scheme.phases.count() {
        for raster in job.inputs {
            for first in (0..raster.channels).step_by(LANES) {
                lens.push(LANES.min(raster.channels - first) as u8);
            }
        }
    }
    lens
}

/// Computes a batch's suspect tiles with the direct kernel, and returns its other tiles. Those with
/// blank outputs are listed in `blanks`.
///
/// # Safety
/// The job is valid and uses Winograd's method, and each tile of the batch touches its region.
unsafe fn compute_suspects(
    job: &Job<'_>,
    batch: &Batch,
    largest_input: f32,
    overflow_limit: f32,
    blanks: &mut Blanks,
    widened: &mut [f32],
) -> TileSet {
    // SAFETY: the job's input ranges cover its tiles whole.
    let guard = unsafe { Guard::new(job.layer, job.inputs, batch, overflow_limit) };
    let suspects = job.isa.run(guard.input_bound(largest_input));
    let suspects = blanks.find(job, guard, suspects);
    for run in batch.runs_of(suspects) {
        // SAFETY: this is a part of the job, and a layer with a scheme has panels of outputs.
        unsafe { direct::run_by_taps(&job.part(batch.outputs_in_region(job, &run)), widened) };
    }
    TileSet::first(batch.tiles.len()).without(suspects)
}

/// The weights and the scratch through which each batch of a job goes.
struct Pipeline<'a> {
    job: &'a Job<'a>,
    scheme: Scheme,
    cached: Option<CachedWeights<'a>>,
    /// The panels that hold the job's channels.
    panels: Range<usize>,
    /// The job's [`block_lens`].
    blocks: &'a [u8],
    blocks_per_phase: usize,
    shared_blocks: Option<SharedBlocks>,
    /// The parts of the scratch that [`ScratchLens`] describes.
    inputs: *mut f32,
    sums: *mut f32,
    weights: *mut f32,
}

impl<'a> Pipeline<'a> {
    fn new(
        job: &'a Job<'a>,
        scheme: Scheme,
        blocks: &'a [u8],
        scratch: &'a mut [f32],
    ) -> Result<Self, Error> {
        let region = [job.channels.len(), job.rows.len(), job.columns.len()];
        let lens = ScratchLens::new(scheme, region, job.inputs.len());
        let inputs = scratch[..lens.total()].as_mut_ptr();

        let mut cached = None;
        if scheme.caches_weights() {
            cached = Some(CachedWeights::new(job.layer, scheme)?);
        }
        let panels = groups_touching(&job.channels, LANES);
        // If one microkernel takes all the panels, it has finished with the inputs at a position
        // when it writes the sums there. The sums can then overwrite the inputs.
        let takes_one_pass = cached.is_some() && panels.len() <= microkernel_panels(job.isa);
        let may_share_blocks = cached.is_some()
            && scheme.phases.count() > 1
            && job.inputs.len() == 1
            && job.isa.tuned().is_some();
        Ok(Self {
            job,
            scheme,
            cached,
            panels,
            blocks,
            blocks_per_phase: blocks.len() / scheme.phases.count(),
            shared_blocks: SharedBlocks::new(scheme.inputs).filter(|_| may_share_blocks),
            inputs,
            sums: if takes_one_pass { inputs } else { inputs.wrapping_add(lens.inputs) },
            weights: inputs.wrapping_add(lens.inputs + lens.sums),
        })
    }

    /// The most tiles in a batch.
    fn max_tiles(&self) -> usize {
        if self.cached.is_some() && microkernel_panels(self.job.isa) == 1 {
            SINGLE_PANEL_TILES
        } else {
            self.scheme.max_batch_tiles()
        }
    }

    /// Transforms a batch's inputs into the scratch, and returns their largest [`magnitude`].
    ///
    /// # Safety
    /// The job is valid and has this scheme. The batch has at most [`max_tiles`](Self::max_tiles)
    /// tiles, and each touches the job's region.
    unsafe fn transform_inputs(&self, batch: &Batch) -> f32 {
        let job = self.job;
        let block_stride = batch.tiles.len() * TILE_LEN;
        // SAFETY: the job's input ranges cover its tiles whole, and the scratch was sized for them.
        unsafe {
            if let Some(shared) = self.shared_blocks {
                return input::transform_into_shared_blocks(job, batch, shared, self.inputs);
            }
            input::transform(job.layer, job.isa, job.inputs, batch, self.inputs, block_stride)
        }
    }

    /// Computes the `trusted` tiles of a batch, and prefetches the queue of `prefetcher` meanwhile.
    ///
    /// # Safety
    /// [`transform_inputs`](Self::transform_inputs) has just been called for this batch.
    unsafe fn compute(
        &self,
        batch: &Batch,
        trusted: TileSet,
        prefetcher: &Prefetcher,
        widened: &mut [f32],
    ) {
        let Self { job, inputs, sums, .. } = *self;
        let phases = self.scheme.phases;
        let tiles = batch.tiles.len();

        for panels in even_chunks(&self.panels, MAX_PANELS) {
            let operands = Operands {
                inputs,
                blocks: self.blocks,
                blocks_per_phase: self.blocks_per_phase,
                shared_blocks: self.shared_blocks,
                sums,
                tiles,
                panels,
            };
            // SAFETY: the inputs were just transformed, and the scratch has the sums of so many
            // panels. It has a part for weights unless they are cached.
            unsafe {
                if let Some(cached) = &self.cached {
                    cached.multiply(job.isa, &operands, prefetcher);
                } else if phases.count() == 1 && in_register::suits(job.isa, tiles) {
                    in_register::multiply(job.layer, job.isa, &operands, widened);
                } else {
                    on_the_fly::multiply(
                        job.layer,
                        job.isa,
                        phases,
                        &operands,
                        self.weights,
                        widened,
                    );
                }
                output::transform(job, batch, trusted, operands.panels, sums);
            }
        }
        // SAFETY: the caller vouches for the job and the batch.
        unsafe { output::finish(job, batch, trusted) };
    }
}
