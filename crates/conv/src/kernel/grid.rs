//! Grids: evenly spaced output pixels that share their taps.
//!
//! An ordinary convolution is one grid. A transposed one is a grid for each phase of its stride,
//! so it never multiplies the zeros between its inputs. A widely dilated one is a grid for each
//! rectangle whose windows have the same taps inside the image, so it never multiplies its padding.

use std::ops::Range;

use smallvec::SmallVec;

use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Job;
use crate::layer::Layer;
use crate::ranges::{Rectangle, chunks};

/// The rows or the columns of a grid.
pub(super) struct Axis {
    /// The number of outputs.
    pub(super) count: usize,
    /// The position of the first output.
    pub(super) out_start: usize,
    /// The distance between neighbouring outputs.
    pub(super) out_step: usize,
    /// The distance between the inputs that neighbouring outputs read through one tap.
    pub(super) in_step: usize,
    /// The input position of each tap for the first output. It may lie in the padding.
    pub(super) taps: SmallVec<[isize; 8]>,
    /// How many of the kernel's taps are packed before these: the taps of earlier phases, or those
    /// that lie before the image.
    earlier_taps: usize,
}

impl Axis {
    /// All `outputs` of an ordinary convolution.
    fn ordinary(layer: &Layer<'_>, axis: usize, outputs: Range<usize>) -> Self {
        let window = layer.window(axis);
        let first_input = (outputs.start * window.stride) as isize - window.pad_before as isize;
        let taps = (0..window.size).map(|tap| first_input + (tap * window.dilation) as isize);
        Self {
            count: outputs.len(),
            out_start: outputs.start,
            out_step: 1,
            in_step: window.stride,
            taps: taps.collect(),
            earlier_taps: 0,
        }
    }

    /// Those `outputs` of a transposed convolution that are in phase with the first.
    fn transposed(layer: &Layer<'_>, axis: usize, outputs: Range<usize>) -> Self {
        let window = layer.window(axis);
        let padded_start = outputs.start + window.pad_before;
        let phase = padded_start % window.stride;

        let mut taps = SmallVec::new();
        let mut earlier_taps = 0;
        for tap in 0..window.size {
            let tap_phase = layer.layout().geometry.phase(axis, tap);
            if tap_phase == phase {
                let window_start = padded_start as isize - (tap * window.dilation) as isize;
                taps.push(window_start / window.stride as isize);
            } else if tap_phase < phase {
                earlier_taps += 1;
            }
        }
        Self {
            count: outputs.len().div_ceil(window.stride),
            out_start: outputs.start,
            out_step: window.stride,
            in_step: 1,
            taps,
            earlier_taps,
        }
    }

    /// Every `step`th output, from the first on.
    fn step_by(self, step: usize) -> Self {
        Self {
            count: self.count.div_ceil(step),
            out_step: self.out_step * step,
            in_step: self.in_step * step,
            ..self
        }
    }

    /// Ends the outputs where a tap first enters or leaves an input of `input_len`, and keeps only
    /// the taps that are inside it until then.
    fn trim(&mut self, input_len: usize) {
        let input_len = input_len as isize;
        for &tap in &self.taps {
            for distance_to_edge in [-tap, input_len - tap] {
                if distance_to_edge > 0 {
                    let outputs = (distance_to_edge as usize).div_ceil(self.in_step);
                    self.count = self.count.min(outputs);
                }
            }
        }

        self.taps.retain(|tap| *tap < input_len);
        let before_image = self.taps.iter().filter(|&&tap| tap < 0).count();
        self.taps.drain(..before_image);
        // With no tap inside, any place among the weights will do.
        self.earlier_taps = if self.taps.is_empty() { 0 } else { before_image };
    }

    /// The input position that output `index` reads through a tap, which is one of `self.taps`.
    #[inline(always)]
    pub(super) fn input(&self, index: usize, tap: isize) -> isize {
        tap + (index * self.in_step) as isize
    }

    /// The position of output `index`.
    #[inline(always)]
    pub(super) fn output(&self, index: usize) -> usize {
        self.out_start + index * self.out_step
    }
}

/// Output pixels that share their taps. They are numbered in row-major order.
pub(super) struct Grid<'a> {
    pub(super) rows: &'a Axis,
    pub(super) columns: &'a Axis,
    /// Where the grid's taps start among the filter's.
    pub(super) first_tap: usize,
    /// How many of the filter's taps lie between one row of the grid's taps and the next.
    pub(super) row_gap: usize,
}

impl Grid<'_> {
    pub(super) fn pixel_count(&self) -> usize {
        self.rows.count * self.columns.count
    }

    pub(super) fn tap_count(&self) -> usize {
        self.rows.taps.len() * self.columns.taps.len()
    }
}

/// Visits grids that cover the job's region once.
pub(super) fn for_each_grid(job: &Job<'_>, visit: impl FnMut(&Grid<'_>)) {
    for_each_grid_in(job.layer, &job.rectangle(), visit);
}

/// Visits grids that cover a region of the output once. The region must not be empty.
pub(super) fn for_each_grid_in(
    layer: &Layer<'_>,
    region: &Rectangle,
    visit: impl FnMut(&Grid<'_>),
) {
    if layer.layout().geometry.transposed {
        for_each_transposed_grid(layer, region, visit);
    } else {
        for_each_ordinary_grid(layer, region, visit);
    }
}

/// Visits grids that cover the job's region once, and whose outputs lie a dilation apart. Each is
/// then an undilated convolution of those inputs that lie a dilation apart. The layer must not be
/// transposed, and must not trim its padding.
pub(super) fn for_each_undilated_grid(job: &Job<'_>, mut visit: impl FnMut(&Grid<'_>)) {
    let [row_dilation, column_dilation] = job.layer.layout().geometry.dilation;
    for top in job.rows.clone().take(row_dilation) {
        let rows = Axis::ordinary(job.layer, VERTICAL, top..job.rows.end).step_by(row_dilation);
        for left in job.columns.clone().take(column_dilation) {
            let columns = Axis::ordinary(job.layer, HORIZONTAL, left..job.columns.end);
            let columns = columns.step_by(column_dilation);
            visit(&Grid { rows: &rows, columns: &columns, first_tap: 0, row_gap: 0 });
        }
    }
}

fn for_each_ordinary_grid(layer: &Layer<'_>, region: &Rectangle, mut visit: impl FnMut(&Grid<'_>)) {
    let [trims_rows, trims_columns] = layer.descriptor().trims_padding();
    let kernel_width = layer.layout().kernel[HORIZONTAL];

    // An axis that is not trimmed is taken whole, in one step of its loop.
    let mut top = region.rows.start;
    while top < region.rows.end {
        let mut rows = Axis::ordinary(layer, VERTICAL, top..region.rows.end);
        if trims_rows {
            rows.trim(layer.input[VERTICAL]);
        }
        let mut left = region.columns.start;
        while left < region.columns.end {
            let mut columns = Axis::ordinary(layer, HORIZONTAL, left..region.columns.end);
            if trims_columns {
                columns.trim(layer.input[HORIZONTAL]);
            }
            let first_tap = rows.earlier_taps * kernel_width + columns.earlier_taps;
            let row_gap = kernel_width - columns.taps.len();
            visit(&Grid { rows: &rows, columns: &columns, first_tap, row_gap });
            left += columns.count;
        }
        top += rows.count;
    }
}

fn for_each_transposed_grid(
    layer: &Layer<'_>,
    region: &Rectangle,
    mut visit: impl FnMut(&Grid<'_>),
) {
    /// The phases of a slab of rows run in turn, while its input is in cache. Each phase has about
    /// this many pixels in a slab.
    const PIXELS_PER_PHASE: usize = 384;

    let kernel_width = layer.layout().kernel[HORIZONTAL];
    let [row_phases, column_phases] = layer.layout().geometry.stride;
    let columns_per_phase = region.columns.len().div_ceil(column_phases);
    let slab_rows = PIXELS_PER_PHASE.div_ceil(columns_per_phase) * row_phases;

    for slab in chunks(&region.rows, slab_rows) {
        for top in slab.clone().take(row_phases) {
            let rows = Axis::transposed(layer, VERTICAL, top..slab.end);
            for left in region.columns.clone().take(column_phases) {
                let columns = Axis::transposed(layer, HORIZONTAL, left..region.columns.end);
                let first_tap =
                    rows.earlier_taps * kernel_width + rows.taps.len() * columns.earlier_taps;
                visit(&Grid { rows: &rows, columns: &columns, first_tap, row_gap: 0 });
            }
        }
    }
}
