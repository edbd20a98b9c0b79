//! Winograd's F(4×4, 3×3): 36 multiplications for each 4×4 tile, where direct takes 144.
//!
//! A few tiles at a time go through the input transform, the 36 small products and the output
//! transform, so that nothing in between leaves the cache. Transformed tiles lie as
//! `[16 channels][tile][position][16]`.
//!
//! Transformed weights are four times as large as the filter. A small filter keeps them; a large
//! one is transformed again for each batch of tiles, which is faster than reading them from
//! memory and keeps one copy of the weights. The two round differently, so the choice looks only
//! at the layer and the image size.

mod few;
mod fresh;
mod input;
mod output;
mod products;
mod transform;
mod weights;

use std::ops::Range;

use bandwise_matmul::raw::{Ahead, even_parts};
use bandwise_simd::LANES;
use smallvec::SmallVec;

use self::products::Products;
use super::{Job, row_runs};
use crate::convolution::Convolution;
use crate::error::Error;
use crate::filter::Filter;

/// The side of an output tile.
pub(crate) const TILE: usize = 4;
/// The side of an input tile.
const SIDE: usize = 6;
const POSITIONS: usize = SIDE * SIDE;
/// The elements of one transformed tile of 16 channels.
const TILE_LEN: usize = POSITIONS * LANES;
/// The most panels that are multiplied at once.
const PANELS: usize = 4;

/// The tiles of a batch where a register tile has one panel. More would leave L1 between panels.
const NARROW_TILES: usize = 6;
/// The vector operations of one transform, of a tile or of a kernel.
const TRANSFORM: f64 = 150.0;

fn tile_count([rows, columns]: [usize; 2]) -> usize {
    rows.div_ceil(TILE).saturating_mul(columns.div_ceil(TILE))
}

fn channels(filter: &Filter) -> [usize; 2] {
    [filter.input_channels(), filter.output_channels()]
}

fn keeps_weights([inputs, outputs]: [usize; 2], output: [usize; 2]) -> bool {
    let pairs = inputs * outputs;
    pairs <= 64 * 64 || pairs <= 128 * 128 && tile_count(output) >= 128
}

/// Whether it takes clearly fewer vector operations than direct convolution. This decides the
/// rounding, so it must look at nothing but the layer and the image size.
pub(crate) fn pays(filter: &Filter, output: [usize; 2]) -> bool {
    if filter.kernel() != [3, 3] || filter.geometry() != crate::Geometry::new() {
        return false;
    }
    let inputs = filter.input_channels() as f64;
    let [blocks, panels] =
        [filter.input_channels(), filter.output_channels()].map(|n| n.div_ceil(LANES) as f64);
    let per_tile = POSITIONS as f64 * inputs * panels + TRANSFORM * (blocks + panels);
    let weights =
        if keeps_weights(channels(filter), output) { 0.0 } else { TRANSFORM * inputs * panels };
    let direct = output[0] as f64 * output[1] as f64 * 9.0 * inputs * panels;
    inputs >= 8.0 && tile_count(output) as f64 * per_tile + weights < 0.8 * direct
}

/// The tiles of one batch: as few as keep the weights' traffic small beside the arithmetic.
fn most_tiles([inputs, outputs]: [usize; 2], output: [usize; 2]) -> usize {
    if !keeps_weights([inputs, outputs], output) {
        return (8192 / inputs).clamp(24, 64);
    }
    match (inputs * outputs, outputs) {
        (..=2048, ..=48) => 8,
        (..=4096, _) => 12,
        _ => 24,
    }
}

/// The numbers that are read for each pair of channels.
pub(crate) fn stored_taps(channels: [usize; 2], output: [usize; 2]) -> usize {
    if keeps_weights(channels, output) { POSITIONS } else { 9 }
}

/// The lanes of vector operations in a region, counting those that loads and stores hold up.
pub(crate) fn effort(filter: [usize; 2], output: [usize; 2], region: [usize; 3]) -> f64 {
    let tiles = tile_count([region[1], region[2]]);
    let [blocks, panels] = [filter[0], region[0]].map(|n| n.div_ceil(LANES) as f64);
    let kernels = filter[0] as f64 * panels;
    let batches =
        if keeps_weights(filter, output) { 0 } else { tiles.div_ceil(most_tiles(filter, output)) };
    let products = tiles.max(4) as f64 * POSITIONS as f64 * (kernels + 4.0 * panels);
    let transforms = tiles as f64 * (blocks + panels) + batches as f64 * kernels;
    (products + 1.3 * TRANSFORM * transforms) * LANES as f64
}

/// Where each part of the scratch ends: transformed input, sums, and transformed weights.
fn scratch_parts(
    layer: &Convolution<'_>,
    [channels, rows, columns]: [usize; 3],
    planes: usize,
) -> [usize; 3] {
    let spanned = |len: usize| (len + 2 * TILE - 2) / TILE;
    let tiles = most_tiles(self::channels(layer.filter), layer.output)
        .min(spanned(rows).saturating_mul(spanned(columns)));
    let blocks = layer.filter.input_channels().div_ceil(LANES) + planes.saturating_sub(1);
    let panels = channels.div_ceil(LANES).min(PANELS);
    let fresh = if keeps_weights(self::channels(layer.filter), layer.output) {
        0
    } else {
        fresh::room_len(panels)
    };
    let input = blocks * tiles * TILE_LEN;
    [input, input + panels * tiles * TILE_LEN, input + panels * tiles * TILE_LEN + fresh]
}

pub(super) fn scratch_len(layer: &Convolution<'_>, region: [usize; 3], planes: usize) -> usize {
    scratch_parts(layer, region, planes)[2]
}

/// Some of the tiles that touch a job's region, in row-major order.
struct Batch {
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
        [0, 1].map(|axis| corner[axis] as isize - layer.pad_before[axis] as isize)
    }

    /// Asks for the pixels that this batch will write, and that the `next` will read.
    fn look_ahead(&self, job: &Job<'_>, next: &Range<usize>, ahead: &mut Ahead) {
        for run in row_runs(&self.tiles, self.width) {
            let [top, left] = self.output_corner([run.row, run.columns.start]);
            let rows = top.max(job.rows.start)..job.rows.end.min(top + TILE);
            for plane in [Some(&job.out), job.residual.as_ref()].into_iter().flatten() {
                plane.ask(ahead, rows.clone(), left as isize, run.columns.len() * TILE);
            }
        }
        for run in row_runs(next, self.width) {
            let [top, left] = self.input_corner(job.layer, [run.row, run.columns.start]);
            let [top, bottom] = [top, top + SIDE as isize].map(|row| row.max(0) as usize);
            for plane in job.inputs {
                let rows = top..bottom.min(job.layer.input[0]);
                plane.ask(ahead, rows, left + 2, run.columns.len() * TILE);
            }
        }
    }
}

pub(super) fn run(job: &Job<'_>, scratch: &mut [f32]) -> Result<(), Error> {
    let (layer, filter) = (job.layer, job.layer.filter);
    let region = [job.channels.len(), job.rows.len(), job.columns.len()];
    let [sums_at, fresh_at, end] = scratch_parts(layer, region, job.inputs.len());
    let inputs = scratch[..end].as_mut_ptr();
    let kept = if keeps_weights(channels(filter), layer.output) {
        Some(weights::kept(filter)?)
    } else {
        None
    };
    let blocks: SmallVec<[u8; 64]> = (job.inputs.iter())
        .flat_map(|plane| {
            (0..plane.channels).step_by(LANES).map(|first| LANES.min(plane.channels - first) as u8)
        })
        .collect();
    let corner = [job.rows.start / TILE, job.columns.start / TILE];
    let [height, width] =
        [job.rows.end.div_ceil(TILE) - corner[0], job.columns.end.div_ceil(TILE) - corner[1]];
    let all_panels = job.channels.start / LANES..job.channels.end.div_ceil(LANES);
    // One pass reads each position just before it writes it, so the sums can take its place.
    let one_pass = kept.is_some() && all_panels.len() <= products::most_panels(job.isa);
    let sums = inputs.wrapping_add(if one_pass { 0 } else { sums_at });
    let is_narrow = kept.is_some() && products::most_panels(job.isa) == 1;
    let most = if is_narrow { NARROW_TILES } else { most_tiles(channels(filter), layer.output) };
    let (mut batches, mut ahead) = (even_parts(height * width, most).peekable(), Ahead::default());
    while let Some(tiles) = batches.next() {
        let batch = Batch { corner, width, tiles };
        input::transform(job, &batch, inputs);
        ahead.clear();
        if kept.is_some() {
            batch.look_ahead(job, batches.peek().unwrap_or(&(0..0)), &mut ahead);
        }
        for part in even_parts(all_panels.len(), PANELS) {
            let panels = all_panels.start + part.start..all_panels.start + part.end;
            let mut products = Products {
                inputs,
                blocks: &blocks,
                weights: std::ptr::null(),
                position_stride: filter.input_channels() * LANES,
                panel_stride: POSITIONS * filter.input_channels() * LANES,
                ahead: &ahead,
                sums,
                tiles: batch.tiles.len(),
                panels: panels.len(),
                positions: [0, POSITIONS],
                resume: false,
                scale: false,
            };
            if let Some(kept) = kept {
                products.weights = kept[panels.start * products.panel_stride..].as_ptr();
                job.isa.run(&products);
            } else if few::suits(job.isa, products.tiles) {
                few::multiply(job, products, &panels);
            } else {
                fresh::multiply(job, products, &panels, inputs.wrapping_add(fresh_at));
            }
            output::transform(job, &batch, panels, sums);
        }
        output::finish(job, &batch);
    }
    Ok(())
}
