//! Cuts a region into rectangles, and stages and multiplies each.
#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr;

use bandwise_matmul::kernel::{even_parts, even_parts_in_units};
use bandwise_matmul::low_precision::{Left, Lines, Results, StagedBlock, block_scratch_len};
use smallvec::SmallVec;

use super::filter::{LowPrecisionFilter, RunKind};
use super::phase::Phase;
use super::request::{MAX_HEIGHT, Piece, Request};
use super::sizes::{DepthwiseWords, rectangle_size};
use super::stage::{Footprint, Input, Staged};
use super::winograd::{Batch, TILE, Winograd};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::ranges::{Rectangle, chunks, group_range, groups_touching, intersection, relative_to};

/// A region of a low-precision convolution's output to compute, in each image of a batch.
///
/// # Validity
/// A job is *valid* if its region, `channels` by `pixels`, is a part of the output and is not
/// empty; its input is valid and has all the images; the request's residuals are readable and `out`
/// is writable over the region; and those three have the type that the request's finish gives.
pub(super) struct Job<'a> {
    pub(super) filter: &'a LowPrecisionFilter,
    pub(super) pad_before: [usize; 2],
    pub(super) request: &'a Request<'a>,
    pub(super) input: Input<'a>,
    pub(super) out: Piece<'a>,
    pub(super) channels: Range<usize>,
    pub(super) pixels: Rectangle,
}

/// Outputs of one image that have the same taps: those of one phase along each axis.
#[derive(Clone, Copy)]
struct Grid {
    image: usize,
    rows: Phase,
    columns: Phase,
}

/// The address of the first element in each row of a rectangle.
type RowStarts = [*mut u8; MAX_HEIGHT];

/// The memory in which one rectangle after another is worked on.
struct Workspace<'a> {
    staged_input: &'a mut [u8],
    microkernel_scratch: &'a mut [u8],
    result_rows: ResultRows,
}

/// Where the rows of a rectangle lie in the output and in the residuals.
struct ResultRows {
    out: RowStarts,
    residual: RowStarts,
    residual_after: RowStarts,
}

impl ResultRows {
    /// Addresses that are yet to be filled in.
    const UNSET: Self = Self {
        out: [ptr::null_mut(); MAX_HEIGHT],
        residual: [ptr::null_mut(); MAX_HEIGHT],
        residual_after: [ptr::null_mut(); MAX_HEIGHT],
    };
}

impl Job<'_> {
    /// Computes the region, in scratch of the length that was sized for it.
    ///
    /// # Safety
    /// The job is valid.
    pub(super) unsafe fn run(&self, scratch: &mut [u8]) {
        /// The phases of this many input rows run in turn, while those rows are in cache.
        const SLAB_INPUT_ROWS: usize = 8;

        let (staged_input, microkernel_scratch) =
            scratch.split_at_mut(scratch.len() - block_scratch_len(&self.filter.panels[0]));
        let mut workspace =
            Workspace { staged_input, microkernel_scratch, result_rows: ResultRows::UNSET };

        let [row_taps, column_taps] = self.filter.taps;
        let slab_rows = if self.filter.layout.geometry.transposed {
            SLAB_INPUT_ROWS * row_taps.phase_count()
        } else {
            self.pixels.rows.len()
        };
        let images = self.out.view.shape()[0];
        for image in 0..images {
            for slab in chunks(&self.pixels.rows, slab_rows) {
                for rows in row_taps.phases(&slab, self.pad_before[VERTICAL]) {
                    for columns in
                        column_taps.phases(&self.pixels.columns, self.pad_before[HORIZONTAL])
                    {
                        // SAFETY: the job is valid, and the grid is a part of its region.
                        unsafe { self.compute_grid(Grid { image, rows, columns }, &mut workspace) };
                    }
                }
            }
        }
    }

    /// Computes the region by Winograd's method, in scratch of the length that it needs.
    ///
    /// # Safety
    /// The job is valid, and the method is its filter's.
    pub(super) unsafe fn run_winograd(&self, winograd: Winograd, scratch: &mut [u8]) {
        let [row_taps, column_taps] = self.filter.taps;
        let all_rows = row_taps.phase(self.pixels.rows.clone(), self.pad_before[VERTICAL]);
        let all_columns =
            column_taps.phase(self.pixels.columns.clone(), self.pad_before[HORIZONTAL]);
        let [tiles_down, tiles_across] = winograd.batch_tiles([all_rows.count, all_columns.count]);
        let whole_tiles = |phase: Phase| phase.part(0..phase.count.next_multiple_of(TILE));
        let mut result_rows = ResultRows::UNSET;

        for image in 0..self.out.view.shape()[0] {
            for rows in even_parts_in_units(all_rows.count, TILE, tiles_down) {
                let rows = all_rows.part(rows);
                for columns in even_parts_in_units(all_columns.count, TILE, tiles_across) {
                    let columns = all_columns.part(columns);
                    let footprint = Footprint {
                        image,
                        channels: 0..self.filter.layout.inputs,
                        rows: whole_tiles(rows).span(),
                        columns: whole_tiles(columns).span(),
                    };
                    let rectangle = Grid { image, rows, columns };
                    let batch = Batch {
                        winograd,
                        panels: &self.filter.panels[0],
                        size: [rows.count, columns.count],
                        zero_point: self.input.staging.zero_point(),
                        outputs: self.channels.clone(),
                        results: self.results(&rectangle, &self.channels, &mut result_rows),
                    };
                    // SAFETY: a valid job's input is valid and has the image, and the results are
                    // pixels of the job's region.
                    unsafe {
                        self.input.stage_bytes(&footprint, scratch);
                        batch.compute(scratch);
                    }
                }
            }
        }
    }

    /// Computes a grid, in rectangles whose input fits in the workspace.
    ///
    /// # Safety
    /// The job is valid, and the grid is a part of its region.
    unsafe fn compute_grid(&self, grid: Grid, workspace: &mut Workspace<'_>) {
        let grid_size = [grid.rows.count, grid.columns.count];
        let [height, width] = rectangle_size(self.filter, grid_size, workspace.staged_input.len());
        let channels_at_once = if self.filter.is_depthwise() {
            DepthwiseWords::choose(self.filter).max_channels()
        } else {
            self.channels.len()
        };

        for rows in even_parts(grid.rows.count, height) {
            let rows = grid.rows.part(rows);
            for columns in even_parts(grid.columns.count, width) {
                let rectangle = Grid { rows, columns: grid.columns.part(columns), ..grid };
                for channels in chunks(&self.channels, channels_at_once) {
                    // SAFETY: the job is valid, and this is a part of its region.
                    unsafe { self.compute_rectangle(&rectangle, channels, workspace) };
                }
            }
        }
    }

    /// Stages the input of some output channels of a rectangle, and multiplies each group.
    ///
    /// # Safety
    /// The job is valid, and the rectangle and the channels are a part of its region.
    unsafe fn compute_rectangle(
        &self,
        rectangle: &Grid,
        outputs: Range<usize>,
        workspace: &mut Workspace<'_>,
    ) {
        let filter = self.filter;
        let group_inputs = filter.layout.inputs / filter.packed_groups();
        let group_outputs = filter.layout.outputs / filter.packed_groups();
        let groups = groups_touching(&outputs, group_outputs);

        let inputs = if filter.is_depthwise() {
            outputs.clone()
        } else {
            groups.start * group_inputs..groups.end * group_inputs
        };
        let footprint = Footprint {
            image: rectangle.image,
            channels: inputs,
            rows: rectangle.rows.span(),
            columns: rectangle.columns.span(),
        };
        // SAFETY: a valid job's input is valid, and has the image.
        let staged = unsafe { self.input.stage(filter, &footprint, workspace.staged_input) };

        let mut runs = SmallVec::new();
        for group in groups.clone() {
            let group_channels = group_range(group, group_outputs);
            let channels = intersection(&outputs, &group_channels);
            let skipped_bytes = (group - groups.start) * group_inputs * filter.lane().size();
            self.list_runs(rectangle, &footprint, &staged, skipped_bytes, &mut runs);

            let first_column = channels.start - group_channels.start;
            let block = StagedBlock {
                left: Left {
                    data: staged.data,
                    lines: rectangle.rows.count,
                    line_step: footprint.rows.out_pitch * staged.line_bytes,
                    rows_per_line: rectangle.columns.count,
                    row_step: footprint.columns.out_pitch * staged.pixel_bytes,
                    runs: &runs,
                    words: staged.words,
                },
                zero_point: self.input.staging.zero_point(),
                panels: filter.panels_of([rectangle.rows.class, rectangle.columns.class], group),
                columns: first_column..first_column + channels.len(),
                results: self.results(rectangle, &channels, &mut workspace.result_rows),
            };
            // SAFETY: the lines are pixels of the job's region, from one of its channels on.
            // Runs ascend, since none spans more than a staged line.
            unsafe { block.compute(workspace.microkernel_scratch) };
        }
    }

    /// What becomes of the sums of some output channels of a rectangle. The addresses of its rows
    /// are kept in `rows`.
    #[inline]
    fn results<'a>(
        &'a self,
        rectangle: &Grid,
        channels: &Range<usize>,
        rows: &'a mut ResultRows,
    ) -> Results<'a> {
        // The output, the residuals and the finish count channels from the region's first.
        let region_channels = relative_to(channels, self.channels.start);
        let first = region_channels.start;
        let mut results = Results {
            finish: self.request.finish.columns(region_channels),
            out: rectangle.lines(&self.out, first, &mut rows.out),
            residual: None,
            residual_after: None,
        };
        if let Some(piece) = &self.request.residual {
            results.residual = Some(rectangle.lines(piece, first, &mut rows.residual));
        }
        if let Some(piece) = &self.request.residual_after {
            results.residual_after = Some(rectangle.lines(piece, first, &mut rows.residual_after));
        }
        results
    }

    /// Lists where each run of a window starts, in bytes from the window's first staged pixel. The
    /// channels of the group start `skipped_bytes` into each pixel.
    #[inline]
    fn list_runs(
        &self,
        rectangle: &Grid,
        footprint: &Footprint,
        staged: &Staged<'_>,
        skipped_bytes: usize,
        runs: &mut SmallVec<[usize; 32]>,
    ) {
        let runs_per_row = match self.filter.run_kind {
            RunKind::Tap | RunKind::DepthwiseTap => rectangle.columns.taps,
            RunKind::KernelRow | RunKind::Depthwise => rectangle.columns.taps.min(1),
        };
        let row_step = footprint.rows.tap_pitch * staged.line_bytes;
        let column_step = footprint.columns.tap_pitch * staged.pixel_bytes;
        runs.clear();
        for row in 0..rectangle.rows.taps {
            let row_start = skipped_bytes + row * row_step;
            runs.extend((0..runs_per_row).map(|column| row_start + column * column_step));
        }
    }
}

impl Grid {
    /// Where the grid's pixels lie in a piece, from one of its channels on. The addresses of the
    /// rows are kept in `starts`.
    #[inline]
    fn lines<'a>(&self, piece: &Piece<'_>, channel: usize, starts: &'a mut RowStarts) -> Lines<'a> {
        let starts = &mut starts[..self.rows.count];
        for (index, start) in starts.iter_mut().enumerate() {
            let row = self.rows.out_start + index * self.rows.out_step;
            *start = piece.address([self.image, channel, row, self.columns.out_start]);
        }
        let step_bytes = self.columns.out_step * piece.view.element_type().size();
        // The product's rows are the pixels of a line, and its columns are their channels.
        Lines {
            starts,
            row_step: piece.column_stride().wrapping_mul(step_bytes as isize),
            column_stride: piece.channel_stride(),
        }
    }
}
