//! Direct convolution: matmul's microkernel, with output pixels as its rows.

use std::ops::Range;

use bandwise_matmul::raw::{Ahead, Block, MAX_SEGMENT, Segment, even_parts, multiply_f32};
use bandwise_simd::LANES;
use smallvec::SmallVec;

use super::grid::{Grid, for_each_grid};
use super::indirection::{fitting_pixels, output_buffers, run_buffers, tap_buffers, with_slots};
use super::{Job, Raster, row_runs};
use crate::filter::Filter;

/// The largest window, in elements, that is read by whole kernel rows rather than tap by tap.
pub(crate) const MAX_RUN_PATCH: usize = 320;
/// Weights of more elements than this stream from memory, and so get many pixels at once.
const CACHED_WEIGHTS: usize = 64 << 10;
/// An image of more elements than this is taken to be out of every cache.
const CACHED_IMAGE: usize = 3 << 20;
/// A multiple of every tile's height.
const PIXEL_STEP: usize = 24;

/// With few channels a tap is too short a loop, but a kernel row is contiguous too.
fn may_read_runs(filter: &Filter) -> bool {
    let geometry = filter.geometry();
    let contiguous = !geometry.transposed && geometry.groups == 1 && geometry.dilation[1] == 1;
    contiguous && filter.kernel()[1] > 1 && filter.taps() * filter.input_channels() <= MAX_RUN_PATCH
}

/// The pixels of one block: few enough that its output is still in L1 for the activation.
fn most_pixels(filter: &Filter, channels: usize) -> usize {
    if filter.panel_stride() * channels.div_ceil(LANES) > CACHED_WEIGHTS && !may_read_runs(filter) {
        return 16 * PIXEL_STEP;
    }
    PIXEL_STEP * (128 / channels.max(1)).clamp(2, 8)
}

pub(super) fn scratch_len(filter: &Filter, [_, rows, columns]: [usize; 3]) -> usize {
    let pixels = rows.saturating_mul(columns).min(most_pixels(filter, 1));
    if may_read_runs(filter) { pixels * filter.taps() * filter.input_channels() } else { 0 }
}

pub(super) fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let filter = job.layer.filter;
    let by_runs = may_read_runs(filter)
        && !job.layer.outline().trims_padding()[1]
        && matches!(job.inputs, [raster] if raster.pixel_stride == raster.channels as isize);
    run_blocks(job, by_runs, scratch);
}

/// Gives the bits that [`run`] does. It needs no scratch, but is slower on few channels.
pub(super) fn run_by_taps(job: &Job<'_>) {
    run_blocks(job, false, &mut []);
}

/// With `by_runs`, each row of a window is read as one run.
fn run_blocks(job: &Job<'_>, by_runs: bool, scratch: &mut [f32]) {
    let filter = job.layer.filter;
    let panel_stride = job.layer.panel_stride();
    let groups = filter.geometry().groups;
    let per_group = filter.output_channels() / groups;
    // The hardware follows one raster well enough by itself, unless that lies in main memory.
    let is_far = |raster: &Raster| {
        raster.rows.saturating_mul(raster.row_stride.unsigned_abs()) > CACHED_IMAGE
    };
    let looks_ahead = job.inputs.len() > 1 || job.inputs.iter().any(is_far);
    let mut ahead = Ahead::default();
    for_each_grid(job, |grid| {
        let buffers = if by_runs { grid.rows.taps.len() } else { grid.taps() * job.inputs.len() };
        let most = fitting_pixels(most_pixels(filter, job.channels.len()), buffers);
        let step = if most >= 2 * PIXEL_STEP { PIXEL_STEP } else { 1 };
        with_slots(most * buffers, most, |input_slots, output_slots| {
            let mut segments = Segments::new();
            let mut blocks = even_parts(grid.pixels().div_ceil(step), most / step)
                .map(|steps| steps.start * step..grid.pixels().min(steps.end * step))
                .peekable();
            while let Some(pixels) = blocks.next() {
                ahead.clear();
                if let Some(next) = blocks.peek().filter(|_| looks_ahead) {
                    look_ahead(job, grid, next, &mut ahead);
                }
                let left = if by_runs {
                    run_buffers(job, grid, &pixels, input_slots, scratch)
                } else {
                    tap_buffers(job, grid, &pixels, input_slots)
                };
                for group in job.channels.start / per_group..job.channels.end.div_ceil(per_group) {
                    let channels = job.channels.start.max(group * per_group)
                        ..job.channels.end.min((group + 1) * per_group);
                    segments.clear();
                    if by_runs {
                        let len = grid.columns.taps.len() * filter.input_channels();
                        let run = |row| Segment { table: row * pixels.len(), skip: 0, len, gap: 0 };
                        segments.extend((0..buffers).map(run));
                    } else {
                        tap_segments(job, grid, group, pixels.len(), &mut segments);
                    }
                    let panel = group * per_group.div_ceil(LANES)
                        + (channels.start - group * per_group) / LANES;
                    let first_tap = grid.first_tap * (filter.input_channels() / groups) * LANES;
                    let (out, epilogue) =
                        output_buffers(job, grid, &pixels, channels.clone(), output_slots);
                    let block = Block {
                        left,
                        segments: &segments,
                        right: job.layer.weights()[panel * panel_stride + first_tap..].as_ptr(),
                        panel_stride,
                        out,
                        columns: channels.len(),
                        resume: false,
                        ahead: looks_ahead.then_some(&ahead),
                        epilogue,
                    };
                    // SAFETY: the buffers point at the job's pixels, zeros or assembled runs; the
                    // segments are the grid's taps of this group, as its panels hold them.
                    unsafe { multiply_f32(job.isa, &block) };
                }
            }
        });
    });
}

/// Prefetches the input rows that these pixels are the first to read.
fn look_ahead(job: &Job<'_>, grid: &Grid<'_>, pixels: &Range<usize>, ahead: &mut Ahead) {
    let (Some(&bottom), Some(&left)) = (grid.rows.taps.iter().max(), grid.columns.taps.first())
    else {
        return;
    };
    let [down, across] = [grid.rows.in_step, grid.columns.in_step];
    for run in row_runs(pixels, grid.columns.count) {
        let end = (bottom + (run.row * down) as isize + 1).max(0) as usize;
        let rows = end.saturating_sub(down.min(grid.rows.taps.len()))..end.min(job.layer.input[0]);
        let left = left + (run.columns.start * across) as isize;
        for raster in job.inputs.iter().filter(|_| across <= grid.columns.taps.len()) {
            raster.prefetch(ahead, rows.clone(), left, run.columns.len() * across);
        }
    }
}

type Segments = SmallVec<[Segment; 32]>;

/// For each tap, the group's input channels in each raster that has some.
fn tap_segments(job: &Job, grid: &Grid, group: usize, pixels: usize, segments: &mut Segments) {
    let per_group = job.layer.filter.input_channels() / job.layer.filter.geometry().groups;
    let wanted = group * per_group..(group + 1) * per_group;
    for tap in 0..grid.taps() {
        let starts_row = tap != 0 && tap % grid.columns.taps.len() == 0;
        let (mut first, mut gap) = (0, if starts_row { grid.row_gap * per_group } else { 0 });
        for (index, raster) in job.inputs.iter().enumerate() {
            let shared: Range<usize> =
                wanted.start.max(first)..wanted.end.min(first + raster.channels);
            let table = (tap * job.inputs.len() + index) * pixels;
            for part in even_parts(shared.len(), MAX_SEGMENT) {
                let (skip, gap) = (shared.start - first + part.start, std::mem::take(&mut gap));
                segments.push(Segment { table, skip, len: part.len(), gap });
            }
            first += raster.channels;
        }
    }
}
