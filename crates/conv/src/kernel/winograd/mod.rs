//! Winograd's F(4×4, 3×3): 36 multiplications for each 4×4 tile, where direct takes 144.
//!
//! A few tiles at a time go through the input transform, the 36 small products and the output
//! transform, so that nothing in between leaves the cache. Transformed tiles lie as
//! `[phase][16 channels][tile][position][16]`.
//!
//! Transformed weights are four times as large as the filter. A small filter caches them; a large
//! one is transformed on the fly for each batch of tiles, which is faster than reading them from
//! memory and keeps one copy of the weights. The two round differently, so the choice looks only
//! at the layer and the image size.
//!
//! Tiles whose inputs span too wide a range are found by the [`guard`], and go to the direct kernel.

#[cfg(feature = "train")]
pub(super) mod gradient;
mod guard;
mod in_register;
mod input;
mod on_the_fly;
mod output;
mod phases;
mod products;
mod scheme;
mod transform;
mod weights;

use std::ops::Range;

use bandwise_matmul::raw::{Ahead, even_parts};
use bandwise_simd::LANES;
use smallvec::SmallVec;

pub(crate) use self::guard::LargestMagnitude;
use self::guard::{Guard, TileSet};
use self::phases::Phases;
use self::products::Products;
pub(crate) use self::scheme::Scheme;
pub(crate) use self::weights::CachedWeights;
use super::{Job, RowRun, direct, row_runs};
use crate::convolution::Convolution;
use crate::error::Error;

/// The side of an output tile.
pub(crate) const TILE: usize = 4;
/// The side of an input tile.
const SIDE: usize = 6;
const POSITIONS: usize = SIDE * SIDE;
/// The elements of one transformed tile of 16 channels.
const TILE_LEN: usize = POSITIONS * LANES;
/// The most panels that are multiplied at once.
const PANELS: usize = 4;
/// The tiles of a batch where a microkernel has one panel. More would leave L1 between panels.
const NARROW_TILES: usize = 6;

/// Where each part of the scratch ends: transformed input, sums, and transformed weights.
pub(super) fn scratch_ends(
    layer: &Convolution<'_>,
    scheme: Scheme,
    [channels, rows, columns]: [usize; 3],
    rasters: usize,
) -> [usize; 3] {
    let spanned = |len: usize| len.saturating_add(2 * TILE - 2) / TILE;
    let tiles = scheme.most_tiles().min(spanned(rows).saturating_mul(spanned(columns)));
    let inputs = layer.filter.input_channels();
    let blocks = inputs.div_ceil(LANES) + rasters.clamp(1, inputs) - 1;
    let (blocks, panels) = (blocks * scheme.phases.count(), channels.div_ceil(LANES).min(PANELS));
    let room = if scheme.caches_weights() { 0 } else { on_the_fly::room_len(panels) };
    let input = blocks * tiles * TILE_LEN;
    [input, input + panels * tiles * TILE_LEN, input + panels * tiles * TILE_LEN + room]
}

/// Some of the tiles that touch a job's region, in row-major order.
struct Batch {
    phases: Phases,
    /// The first tile's row and column in the region's grid of tiles.
    corner: [usize; 2],
    width: usize,
    tiles: Range<usize>,
}

impl Batch {
    /// The first output row and column of a tile of the region's grid.
    fn output_corner(&self, tile: [usize; 2]) -> [usize; 2] {
        [0, 1].map(|axis| (self.corner[axis] + tile[axis]) * TILE)
    }

    /// The same of its input, which may lie in the padding.
    fn input_corner(&self, layer: &Convolution<'_>, tile: [usize; 2]) -> [isize; 2] {
        let corner = self.output_corner(tile);
        [0, 1].map(|axis| {
            (corner[axis] * self.phases.stride) as isize - layer.pad_before[axis] as isize
        })
    }

    /// Cuts some of the batch's tiles into runs that lie side by side.
    fn runs(&self, tiles: TileSet) -> impl Iterator<Item = RowRun> {
        tiles.ranges().flat_map(|places| {
            let in_grid = self.tiles.start + places.start..self.tiles.start + places.end;
            row_runs(&in_grid, self.width)
                .map(move |run| RowRun { offset: places.start + run.offset, ..run })
        })
    }

    /// The rows and columns of the job's region that a run of tiles covers.
    fn outputs_in_region(&self, job: &Job<'_>, run: &RowRun) -> [Range<usize>; 2] {
        let [top, left] = self.output_corner([run.row, run.columns.start]);
        let right = left + run.columns.len() * TILE;
        [
            top.max(job.rows.start)..job.rows.end.min(top + TILE),
            left.max(job.columns.start)..job.columns.end.min(right),
        ]
    }

    /// Prefetches the pixels that this batch will write, and that the `next` will read.
    fn look_ahead(&self, job: &Job<'_>, next: &Range<usize>, ahead: &mut Ahead) {
        for run in row_runs(&self.tiles, self.width) {
            let [top, left] = self.output_corner([run.row, run.columns.start]);
            let rows = top.max(job.rows.start)..job.rows.end.min(top + TILE);
            for raster in [Some(&job.out), job.residual.as_ref()].into_iter().flatten() {
                raster.prefetch(ahead, rows.clone(), left as isize, run.columns.len() * TILE);
            }
        }
        for run in row_runs(next, self.width) {
            let [top, left] = self.input_corner(job.layer, [run.row, run.columns.start]);
            let Phases { size, stride } = self.phases;
            let (overlap, step) = ((size - stride) as isize, TILE * stride);
            let [top, bottom] = [top, top + overlap + step as isize].map(|row| row.max(0) as usize);
            for raster in job.inputs {
                let rows = top..bottom.min(job.layer.input[0]);
                raster.prefetch(ahead, rows, left + overlap, run.columns.len() * step);
            }
        }
    }
}

pub(super) fn run(job: &Job<'_>, scheme: Scheme, scratch: &mut [f32]) -> Result<(), Error> {
    let (layer, filter, phases) = (job.layer, job.layer.filter, scheme.phases);
    let region = [job.channels.len(), job.rows.len(), job.columns.len()];
    let [sums_at, room_at, end] = scratch_ends(layer, scheme, region, job.inputs.len());
    let inputs = scratch[..end].as_mut_ptr();
    let cached = scheme.caches_weights().then(|| weights::cached(layer, scheme)).transpose()?;
    let blocks: SmallVec<[u8; 64]> = (0..phases.count())
        .flat_map(|_| job.inputs)
        .flat_map(|raster| {
            (0..raster.channels)
                .step_by(LANES)
                .map(|first| LANES.min(raster.channels - first) as u8)
        })
        .collect();
    let per_phase = blocks.len() / phases.count();
    let phase_stride = filter.input_channels() * LANES;
    let corner = [job.rows.start / TILE, job.columns.start / TILE];
    let [height, width] =
        [job.rows.end.div_ceil(TILE) - corner[0], job.columns.end.div_ceil(TILE) - corner[1]];
    let all_panels = job.channels.start / LANES..job.channels.end.div_ceil(LANES);
    // One pass reads each position just before it writes it, so the sums can take its place.
    let one_pass = cached.is_some() && all_panels.len() <= products::most_panels(job.isa);
    let sums = inputs.wrapping_add(if one_pass { 0 } else { sums_at });
    let is_narrow = cached.is_some() && products::most_panels(job.isa) == 1;
    let most = if is_narrow { NARROW_TILES } else { scheme.most_tiles() };
    let (mut batches, mut ahead) = (even_parts(height * width, most).peekable(), Ahead::default());
    let overflow_limit = scheme.overflow_limit(layer.largest_weight(job.isa));
    while let Some(tiles) = batches.next() {
        let batch = Batch { phases, corner, width, tiles };
        // SAFETY: the job's input ranges cover its tiles whole.
        let suspects =
            job.isa.run(unsafe { Guard::new(layer, job.inputs, &batch, overflow_limit) });
        for run in batch.runs(suspects) {
            let [rows, columns] = batch.outputs_in_region(job, &run);
            direct::run_by_taps(&Job { rows, columns, ..job.clone() });
        }
        let trusted = TileSet::first(batch.tiles.len()).without(suspects);
        if trusted.is_empty() {
            continue;
        }
        input::transform(job, &batch, inputs, batch.tiles.len() * TILE_LEN);
        ahead.clear();
        if cached.is_some() {
            batch.look_ahead(job, batches.peek().unwrap_or(&(0..0)), &mut ahead);
        }
        for part in even_parts(all_panels.len(), PANELS) {
            let panels = all_panels.start + part.start..all_panels.start + part.end;
            let whole = Products {
                inputs,
                blocks: &blocks[..per_phase],
                weights: std::ptr::null(),
                position_stride: phases.count() * phase_stride,
                panel_stride: 0,
                ahead: &ahead,
                sums,
                tiles: batch.tiles.len(),
                panels: panels.len(),
                positions: &[],
                resume: false,
                scale: false,
            };
            if let Some(cached) = cached {
                for (live, positions) in cached.groups {
                    let first = panels.start * cached.panel_stride + live.start * phase_stride;
                    job.isa.run(&Products {
                        inputs: inputs
                            .wrapping_add(live.start * per_phase * whole.tiles * TILE_LEN),
                        blocks: &blocks[..live.len() * per_phase],
                        weights: cached.panels[first..].as_ptr(),
                        panel_stride: cached.panel_stride,
                        positions,
                        ..whole
                    });
                }
            } else if phases.count() == 1 && in_register::suits(job.isa, whole.tiles) {
                in_register::multiply(job, whole, &panels);
            } else {
                on_the_fly::multiply(job, phases, whole, &panels, inputs.wrapping_add(room_at));
            }
            output::transform(job, &batch, trusted, panels, sums);
        }
        output::finish(job, &batch, trusted);
    }
    Ok(())
}
