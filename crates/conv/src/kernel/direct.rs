//! Direct convolution: matmul's microkernel, with output pixels as its rows.
//!
//! The pixels of each grid are taken in blocks. The left operand of a block is a set of indirection
//! buffers, and the right operand is the filter's panels.
//!
//! A filter in half precision is taken a few panels at a time. Those are widened into scratch, and
//! serve all the pixels of the job while the next are prefetched.

use std::mem;
use std::ops::Range;

use bandwise_matmul::kernel::{Block, MAX_SEGMENT, Prefetcher, Segment, even_parts, multiply_f32};
use bandwise_simd::LANES;
use smallvec::SmallVec;

use super::grid::{Grid, for_each_grid};
use super::indirection::{
    OutputBuffers, Slot, kernel_row_buffers, output_buffers, pixels_on_stack, tap_buffers,
    with_slots,
};
use crate::filter::MAX_WINDOW_BY_ROWS;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::{Job, Raster};
use crate::layer::Layer;
use crate::layout::FilterLayout;
use crate::ranges::{chunks, group_range, groups_touching, intersection, row_runs};

/// Weights of more elements than this stream from memory, and so get many pixels at once.
const CACHED_WEIGHTS: usize = 64 << 10;
/// An image of more elements than this is taken to be out of every cache.
const CACHED_IMAGE: usize = 3 << 20;
/// A multiple of the height of every tile of the microkernel.
const PIXEL_STEP: usize = 24;

/// The most pixels in a block whose weights stream from memory.
const STREAMING_BLOCK_PIXELS: usize = 16 * PIXEL_STEP;
/// The output elements of a block that are still in L1 when its activation is applied.
const CACHED_OUTPUTS: usize = 128 * PIXEL_STEP;
/// The range of sizes for a block whose weights are in cache, in units of [`PIXEL_STEP`].
const MIN_BLOCK_STEPS: usize = 2;
const MAX_BLOCK_STEPS: usize = 8;

/// The panels across the widest tile of the microkernel. A multiple of this many is widened at once.
const TILE_PANELS: usize = 4;
/// The most weights that are widened at once, unless those of one tile are more. They stay in L2.
const WIDENED_WEIGHTS: usize = 64 << 10;

type Segments = SmallVec<[Segment; 32]>;

/// What the microkernel reads behind each pointer. Both ways give the same bits.
#[derive(Clone, Copy)]
enum Reading {
    /// The channels at one tap.
    ByTaps,
    /// A whole row of a window. With few channels, one tap is too short a loop.
    ByKernelRows,
}

/// Whether a filter's windows are small, and their rows contiguous in an input with no gaps.
fn may_read_kernel_rows(layout: &FilterLayout) -> bool {
    let geometry = layout.geometry;
    let is_contiguous =
        !geometry.transposed && geometry.groups == 1 && geometry.dilation[HORIZONTAL] == 1;
    is_contiguous
        && layout.kernel[HORIZONTAL] > 1
        && layout.taps() * layout.inputs <= MAX_WINDOW_BY_ROWS
}

/// The most pixels in a block with so many output channels.
fn max_block_pixels(layout: &FilterLayout, channels: usize) -> usize {
    let weights = layout.panel_len() * channels.div_ceil(LANES);
    if weights > CACHED_WEIGHTS && !may_read_kernel_rows(layout) {
        return STREAMING_BLOCK_PIXELS;
    }
    let cached_steps = CACHED_OUTPUTS / PIXEL_STEP / channels.max(1);
    PIXEL_STEP * cached_steps.clamp(MIN_BLOCK_STEPS, MAX_BLOCK_STEPS)
}

/// The elements of scratch for a region.
pub(crate) fn scratch_len(layer: &Layer<'_>, [channels, rows, columns]: [usize; 3]) -> usize {
    widened_len(layer, channels) + windows_len(layer.layout(), rows, columns)
}

/// The elements of scratch that hold widened panels, for a region of so many channels.
fn widened_len(layer: &Layer<'_>, channels: usize) -> usize {
    if layer.halves().is_none() {
        return 0;
    }
    let layout = layer.layout();
    let tiles = (WIDENED_WEIGHTS / TILE_PANELS / layout.panel_len()).max(1);
    let needed_panels = channels.min(layout.group_outputs()).div_ceil(LANES);
    needed_panels.min(tiles * TILE_PANELS) * layout.panel_len()
}

/// The elements of scratch that hold the windows which overhang the image.
fn windows_len(layout: &FilterLayout, rows: usize, columns: usize) -> usize {
    if !may_read_kernel_rows(layout) {
        return 0;
    }
    let pixels = rows.saturating_mul(columns).min(max_block_pixels(layout, 1));
    pixels * layout.taps() * layout.inputs
}

/// Computes the job's region.
///
/// # Safety
/// The job is valid, and its filter's vectors run across outputs.
pub(crate) unsafe fn run(job: &Job<'_>, scratch: &mut [f32]) {
    let reading = if can_read_kernel_rows(job) { Reading::ByKernelRows } else { Reading::ByTaps };
    let (widened, windows) = scratch.split_at_mut(widened_len(job.layer, job.channels.len()));
    // SAFETY: the caller vouches for the job, and the reading suits it.
    unsafe { run_in_parts(job, reading, widened, windows) };
}

/// Computes the job's region with the same bits as [`run`]. It is slower on few channels. It needs
/// no scratch but `widened`, which must hold at least one panel if the layer is in half precision.
///
/// # Safety
/// The job is valid, and its filter's vectors run across outputs.
pub(super) unsafe fn run_by_taps(job: &Job<'_>, widened: &mut [f32]) {
    // SAFETY: the caller vouches for the job, and any job can be read by taps.
    unsafe { run_in_parts(job, Reading::ByTaps, widened, &mut []) };
}

/// Computes the job's channels all at once, or in parts whose panels fit in `widened` if the layer is
/// in half precision.
///
/// # Safety
/// As for [`Direct::run`].
unsafe fn run_in_parts(job: &Job<'_>, reading: Reading, widened: &mut [f32], windows: &mut [f32]) {
    let Some(halves) = job.layer.halves() else {
        let channels = job.channels.clone();
        let whole = Part { channels, panels: job.layer.weights(), first_panel: 0, upcoming: None };
        // SAFETY: the conditions are the same, and the layer has all its panels.
        return unsafe { Direct::new(job, whole, reading).run(windows) };
    };

    let layout = job.layer.layout();
    let panel_len = layout.panel_len();
    let max_channels = widened.len() / panel_len * LANES;
    for group in groups_touching(&job.channels, layout.group_outputs()) {
        let in_group = intersection(&job.channels, &group_range(group, layout.group_outputs()));
        for channels in chunks(&in_group, max_channels) {
            let first_panel = layout.panel_of(group, channels.start);
            let panels = &mut widened[..channels.len().div_ceil(LANES) * panel_len];
            halves.widen(job.isa, first_panel * panel_len, panels);

            let next_weight = first_panel * panel_len + panels.len();
            let has_next = channels.end < job.channels.end;
            let upcoming = has_next.then_some(next_weight..next_weight + panels.len());
            let part = Part { channels, panels, first_panel, upcoming };
            // SAFETY: the conditions are the same, and the part's panels were just widened.
            unsafe { Direct::new(job, part, reading).run(windows) };
        }
    }
}

fn can_read_kernel_rows(job: &Job<'_>) -> bool {
    if !may_read_kernel_rows(job.layer.layout()) {
        return false;
    }
    let [_, trims_columns] = job.layer.descriptor().trims_padding();
    !trims_columns && matches!(job.inputs, [raster] if raster.is_gapless())
}

/// Some of a job's channels, which start at a panel, with their weights in `f32`.
struct Part<'a> {
    channels: Range<usize>,
    /// The filter's panels from `first_panel` on, which include those of the channels.
    panels: &'a [f32],
    first_panel: usize,
    /// The packed weights of the next part, if there is one.
    upcoming: Option<Range<usize>>,
}

/// A part of a job, with what all its blocks have in common.
struct Direct<'a> {
    job: &'a Job<'a>,
    part: Part<'a>,
    reading: Reading,
    panel_stride: usize,
    group_inputs: usize,
    group_outputs: usize,
    /// Whether each block prefetches the input of the next.
    prefetches: bool,
}

/// Some pixels of a grid, with their input buffers.
struct PixelBlock<'a> {
    grid: &'a Grid<'a>,
    pixels: Range<usize>,
    input: &'a [*const f32],
    prefetcher: Option<&'a Prefetcher>,
}

impl<'a> Direct<'a> {
    #[inline]
    fn new(job: &'a Job<'a>, part: Part<'a>, reading: Reading) -> Self {
        let is_in_main_memory = |raster: &Raster| {
            raster.rows.saturating_mul(raster.row_stride.unsigned_abs()) > CACHED_IMAGE
        };
        Self {
            job,
            part,
            reading,
            panel_stride: job.layer.panel_stride(),
            group_inputs: job.layer.layout().group_inputs(),
            group_outputs: job.layer.layout().group_outputs(),
            // The hardware's own prefetching suffices for a single raster that is in some cache.
            prefetches: job.inputs.len() > 1 || job.inputs.iter().any(is_in_main_memory),
        }
    }

    /// # Safety
    /// The job is valid, and its filter's vectors run across outputs. It is read by kernel rows
    /// only if [`can_read_kernel_rows`] says so.
    unsafe fn run(&self, scratch: &mut [f32]) {
        let mut prefetcher = Prefetcher::default();
        // SAFETY: the caller vouches for the job and for the way it is read. Each grid is the job's.
        for_each_grid(self.job, |grid| unsafe { self.run_grid(grid, &mut prefetcher, scratch) });
    }

    /// # Safety
    /// As for [`run`](Self::run), and the grid is one of the job's.
    unsafe fn run_grid(&self, grid: &Grid<'_>, prefetcher: &mut Prefetcher, scratch: &mut [f32]) {
        let job = self.job;
        let buffers = match self.reading {
            Reading::ByTaps => grid.tap_count() * job.inputs.len(),
            Reading::ByKernelRows => grid.rows.taps.len(),
        };
        let wanted_pixels = max_block_pixels(job.layer.layout(), self.part.channels.len());
        let max_pixels = pixels_on_stack(wanted_pixels, buffers);

        with_slots(max_pixels * buffers, max_pixels, |input_slots, output_slots| {
            let mut segments = Segments::new();
            let mut blocks = pixel_blocks(grid.pixel_count(), max_pixels).peekable();
            while let Some(pixels) = blocks.next() {
                prefetcher.clear();
                if self.prefetches
                    && let Some(next_pixels) = blocks.peek()
                {
                    prefetch_new_rows(job, grid, next_pixels, prefetcher);
                }
                let upcoming_weights =
                    self.part.upcoming.clone().filter(|_| blocks.peek().is_none());
                let prefetches = self.prefetches || upcoming_weights.is_some();
                if let Some(weights) = upcoming_weights {
                    job.layer.prefetch_weights(prefetcher, weights);
                }
                let input = match self.reading {
                    Reading::ByTaps => tap_buffers(job, grid, &pixels, input_slots),
                    // SAFETY: the job is valid and can be read in this way.
                    Reading::ByKernelRows => unsafe {
                        kernel_row_buffers(job, grid, &pixels, input_slots, scratch)
                    },
                };
                let prefetcher = prefetches.then_some(&*prefetcher);
                let block = PixelBlock { grid, pixels, input, prefetcher };
                for group in groups_touching(&self.part.channels, self.group_outputs) {
                    // SAFETY: the buffers were just made for these pixels.
                    unsafe { self.multiply(&block, group, &mut segments, output_slots) };
                }
            }
        });
    }

    /// Computes the part's channels of one group, in a block of pixels.
    ///
    /// # Safety
    /// As for [`run`](Self::run). The block's pixels are the job's, its buffers were made for this
    /// way of reading, and the group has some of the part's channels.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        block: &PixelBlock<'_>,
        group: usize,
        segments: &mut Segments,
        output_slots: &mut [Slot],
    ) {
        let job = self.job;
        segments.clear();
        match self.reading {
            Reading::ByTaps => self.list_taps(block, group, segments),
            Reading::ByKernelRows => self.list_kernel_rows(block, segments),
        }

        let group_channels = group_range(group, self.group_outputs);
        let channels = intersection(&self.part.channels, &group_channels);
        let first_panel =
            job.layer.layout().panel_of(group, channels.start) - self.part.first_panel;
        let first_weight =
            first_panel * self.panel_stride + block.grid.first_tap * self.group_inputs * LANES;

        let OutputBuffers { out, epilogue } =
            output_buffers(job, block.grid, &block.pixels, channels.clone(), output_slots);
        let product = Block {
            left: block.input,
            segments,
            right: self.part.panels[first_weight..].as_ptr(),
            panel_stride: self.panel_stride,
            out,
            columns: channels.len(),
            resume: false,
            prefetcher: block.prefetcher,
            epilogue,
        };
        // SAFETY: the buffers point at the job's pixels, at zeros or at assembled rows. The
        // segments are the grid's taps of this group, as its panels hold them.
        unsafe { multiply_f32(job.isa, &product) };
    }

    /// Lists, for each tap, the group's input channels in each raster that has some.
    fn list_taps(&self, block: &PixelBlock<'_>, group: usize, segments: &mut Segments) {
        let grid = block.grid;
        let rasters = self.job.inputs;
        let group_channels = group_range(group, self.group_inputs);
        for tap in 0..grid.tap_count() {
            // The first segment of a new row passes over the weights of the taps that were trimmed.
            let starts_new_row = tap != 0 && tap % grid.columns.taps.len() == 0;
            let mut unused_weight_rows =
                if starts_new_row { grid.row_gap * self.group_inputs } else { 0 };

            let mut first_channel = 0;
            for (raster_index, raster) in rasters.iter().enumerate() {
                let raster_channels = first_channel..first_channel + raster.channels;
                let shared = intersection(&group_channels, &raster_channels);
                let first_pointer = (tap * rasters.len() + raster_index) * block.pixels.len();
                for part in even_parts(shared.len(), MAX_SEGMENT) {
                    let channel_in_raster = shared.start - first_channel + part.start;
                    segments.push(Segment {
                        first_pointer,
                        left_offset: channel_in_raster,
                        len: part.len(),
                        unused_right_rows: mem::take(&mut unused_weight_rows),
                    });
                }
                first_channel = raster_channels.end;
            }
        }
    }

    /// Lists each row of the window, with all its taps and channels.
    #[inline]
    fn list_kernel_rows(&self, block: &PixelBlock<'_>, segments: &mut Segments) {
        let len = block.grid.columns.taps.len() * self.group_inputs;
        for row in 0..block.grid.rows.taps.len() {
            segments.push(Segment {
                first_pointer: row * block.pixels.len(),
                left_offset: 0,
                len,
                unused_right_rows: 0,
            });
        }
    }
}

/// Cuts `count` pixels evenly into blocks of at most `max_pixels`. Blocks that are large enough
/// hold whole tiles of the microkernel.
#[inline]
fn pixel_blocks(count: usize, max_pixels: usize) -> impl Iterator<Item = Range<usize>> {
    let step = if max_pixels >= 2 * PIXEL_STEP { PIXEL_STEP } else { 1 };
    even_parts(count.div_ceil(step), max_pixels / step)
        .map(move |steps| steps.start * step..count.min(steps.end * step))
}

/// Lists for prefetching the input rows that some pixels of a grid are the first to read.
fn prefetch_new_rows(
    job: &Job<'_>,
    grid: &Grid<'_>,
    pixels: &Range<usize>,
    prefetcher: &mut Prefetcher,
) {
    let Some(&bottom_tap) = grid.rows.taps.iter().max() else { return };
    let Some(&left_tap) = grid.columns.taps.first() else { return };
    let skips_columns = grid.columns.in_step > grid.columns.taps.len();
    if skips_columns {
        return;
    }

    let new_rows = grid.rows.in_step.min(grid.rows.taps.len());
    for run in row_runs(pixels, grid.columns.count) {
        let end_row = (grid.rows.input(run.row, bottom_tap) + 1).max(0) as usize;
        let rows = end_row.saturating_sub(new_rows)..end_row.min(job.layer.input[VERTICAL]);
        let left = grid.columns.input(run.columns.start, left_tap);
        for raster in job.inputs {
            raster.prefetch(
                prefetcher,
                rows.clone(),
                left,
                run.columns.len() * grid.columns.in_step,
            );
        }
    }
}
