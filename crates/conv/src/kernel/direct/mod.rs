//! Direct convolution: matmul's microkernel, with output pixels as its rows.
//!
//! The pixels of each grid are taken in blocks. The left operand of a block is a set of indirection
//! buffers, and the right operand is the filter's panels.
//!
//! A filter in half precision is widened for each block, as [`halves`] describes.

mod halves;

use std::mem;
use std::ops::Range;

use bandwise_matmul::kernel::{Block, MAX_SEGMENT, Prefetcher, Segment, even_parts, multiply_f32};
use bandwise_simd::LANES;
use smallvec::SmallVec;

pub(super) use self::halves::WIDENED_LEN;
use self::halves::{HalfPanels, SLICE_DEPTH, SLICE_PANELS};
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
pub(crate) fn scratch_len(layer: &Layer<'_>, [_, rows, columns]: [usize; 3]) -> usize {
    widened_len(layer) + windows_len(layer.layout(), rows, columns)
}

/// The elements of scratch into which weights in half precision are widened.
fn widened_len(layer: &Layer<'_>) -> usize {
    if layer.halves().is_some() { WIDENED_LEN } else { 0 }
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
    let (widened, windows) = scratch.split_at_mut(widened_len(job.layer));
    // SAFETY: the caller vouches for the job, and the reading suits it.
    unsafe { Direct::new(job, reading).run(widened, windows) };
}

/// Computes the job's region with the same bits as [`run`]. It is slower on few channels. It needs
/// no scratch but `widened`, which must have [`WIDENED_LEN`] elements if the layer is in half precision.
///
/// # Safety
/// The job is valid, and its filter's vectors run across outputs.
pub(super) unsafe fn run_by_taps(job: &Job<'_>, widened: &mut [f32]) {
    // SAFETY: the caller vouches for the job, and any job can be read by taps.
    unsafe { Direct::new(job, Reading::ByTaps).run(widened, &mut []) };
}

fn can_read_kernel_rows(job: &Job<'_>) -> bool {
    if !may_read_kernel_rows(job.layer.layout()) {
        return false;
    }
    let [_, trims_columns] = job.layer.descriptor().trims_padding();
    !trims_columns && matches!(job.inputs, [raster] if raster.is_gapless())
}

/// A job, with what all its blocks have in common.
struct Direct<'a> {
    job: &'a Job<'a>,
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
    fn new(job: &'a Job<'a>, reading: Reading) -> Self {
        let is_in_main_memory = |raster: &Raster| {
            raster.rows.saturating_mul(raster.row_stride.unsigned_abs()) > CACHED_IMAGE
        };
        Self {
            job,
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
    unsafe fn run(&self, widened: &mut [f32], windows: &mut [f32]) {
        let mut prefetcher = Prefetcher::default();
        // SAFETY: the caller vouches for the job and for the way it is read. Each grid is the job's.
        for_each_grid(self.job, |grid| unsafe {
            self.run_grid(grid, &mut prefetcher, widened, windows)
        });
    }

    /// # Safety
    /// As for [`run`](Self::run), and the grid is one of the job's.
    unsafe fn run_grid(
        &self,
        grid: &Grid<'_>,
        prefetcher: &mut Prefetcher,
        widened: &mut [f32],
        windows: &mut [f32],
    ) {
        let job = self.job;
        let buffers = match self.reading {
            Reading::ByTaps => grid.tap_count() * job.inputs.len(),
            Reading::ByKernelRows => grid.rows.taps.len(),
        };
        let wanted_pixels = max_block_pixels(job.layer.layout(), job.channels.len());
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
                let input = match self.reading {
                    Reading::ByTaps => tap_buffers(job, grid, &pixels, input_slots),
                    // SAFETY: the job is valid and can be read in this way.
                    Reading::ByKernelRows => unsafe {
                        kernel_row_buffers(job, grid, &pixels, input_slots, windows)
                    },
                };
                let prefetcher = self.prefetches.then_some(&*prefetcher);
                let block = PixelBlock { grid, pixels, input, prefetcher };
                for group in groups_touching(&job.channels, self.group_outputs) {
                    segments.clear();
                    match self.reading {
                        Reading::ByTaps => self.list_taps(&block, group, &mut segments),
                        Reading::ByKernelRows => self.list_kernel_rows(&block, &mut segments),
                    }
                    // SAFETY: the buffers and the segments were just made for these pixels.
                    unsafe { self.multiply(&block, group, &segments, output_slots, widened) };
                }
            }
        });
    }

    /// Computes the job's channels of one group, in a block of pixels.
    ///
    /// # Safety
    /// As for [`run`](Self::run). The block's pixels are the job's, its buffers and the segments
    /// were made for this way of reading, and the group has some of the job's channels.
    #[inline(always)]
    unsafe fn multiply(
        &self,
        block: &PixelBlock<'_>,
        group: usize,
        segments: &[Segment],
        output_slots: &mut [Slot],
        widened: &mut [f32],
    ) {
        let job = self.job;
        let halves = job.layer.halves();
        let in_group = intersection(&job.channels, &group_range(group, self.group_outputs));
        let max_channels = if halves.is_some() { SLICE_PANELS * LANES } else { in_group.len() };

        for channels in chunks(&in_group, max_channels) {
            let panel_stride = self.panel_stride;
            let first_weight = job.layer.layout().panel_of(group, channels.start) * panel_stride
                + block.grid.first_tap * self.group_inputs * LANES;
            let OutputBuffers { out, epilogue } =
                output_buffers(job, block.grid, &block.pixels, channels.clone(), output_slots);
            let product = Block {
                left: block.input,
                segments,
                right: job.layer.weights().as_ptr().wrapping_add(first_weight),
                panel_stride,
                out,
                columns: channels.len(),
                resume: false,
                prefetcher: block.prefetcher,
                epilogue,
            };
            // SAFETY: the buffers point at the job's pixels, at zeros or at assembled rows. The
            // segments are the grid's taps of this group, as its panels hold them.
            unsafe {
                if let Some(halves) = halves {
                    let panels = HalfPanels { halves, first_weight, panel_stride };
                    panels.multiply(job.isa, &product, widened);
                } else {
                    multiply_f32(job.isa, &product);
                }
            }
        }
    }

    /// Lists, for each tap, the group's input channels in each raster that has some.
    fn list_taps(&self, block: &PixelBlock<'_>, group: usize, segments: &mut Segments) {
        let grid = block.grid;
        let rasters = self.job.inputs;
        let group_channels = group_range(group, self.group_inputs);
        let max_segment = if self.job.layer.halves().is_some() { SLICE_DEPTH } else { MAX_SEGMENT };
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
                for part in even_parts(shared.len(), max_segment) {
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
