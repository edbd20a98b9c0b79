//! Output pixels that share their taps.
//!
//! An ordinary convolution is one grid. A transposed one is a grid for each phase of its stride,
//! so it never multiplies the zeros between its inputs. A widely dilated one is a grid for each
//! rectangle whose windows have the same taps inside the image, so it never multiplies its padding.

use std::ops::Range;

use smallvec::SmallVec;

use super::Job;
use crate::convolution::Convolution;

/// The rows or the columns of a grid.
pub(super) struct Axis {
    pub(super) count: usize,
    pub(super) out_start: usize,
    pub(super) out_step: usize,
    pub(super) in_step: usize,
    /// The input position of each tap for the first output. It may lie in the padding.
    pub(super) taps: SmallVec<[isize; 8]>,
    /// The kernel's taps in earlier phases, or those before the image.
    earlier_taps: usize,
}

impl Axis {
    /// Every output of `outputs` that is in phase with the first.
    fn new(layer: &Convolution<'_>, axis: usize, outputs: Range<usize>) -> Self {
        let (window, geometry) = (layer.window(axis), layer.filter.geometry());
        let (stride, out_start) = (window.stride, outputs.start);
        let reach = |tap: usize| (tap * window.dilation) as isize;
        if !geometry.transposed {
            let corner = (out_start * stride) as isize - window.pad_before as isize;
            let taps = (0..window.size).map(|tap| corner + reach(tap)).collect();
            let count = outputs.len();
            return Self { count, out_start, out_step: 1, in_step: stride, taps, earlier_taps: 0 };
        }
        let padded = out_start + window.pad_before;
        let (phase, phase_of) = (padded % stride, |tap| geometry.phase(axis, tap));
        let in_phase = (0..window.size).filter(|&tap| phase_of(tap) == phase);
        let taps = in_phase.map(|tap| (padded as isize - reach(tap)) / stride as isize).collect();
        let earlier_taps = (0..window.size).filter(|&tap| phase_of(tap) < phase).count();
        let count = outputs.len().div_ceil(stride);
        Self { count, out_start, out_step: stride, in_step: 1, taps, earlier_taps }
    }

    /// Cuts `outputs` where a tap enters or leaves the image, and keeps only the taps inside, unless
    /// the axis is left whole.
    fn trimmed<'a>(
        layer: &'a Convolution<'_>,
        axis: usize,
        mut outputs: Range<usize>,
        is_cut: bool,
    ) -> impl Iterator<Item = Self> + 'a {
        std::iter::from_fn(move || {
            let mut part =
                (!outputs.is_empty()).then(|| Self::new(layer, axis, outputs.clone()))?;
            if !is_cut {
                outputs.start = outputs.end;
                return Some(part);
            }
            let len = layer.input[axis] as isize;
            let to_edges = part.taps.iter().flat_map(|tap| [-tap, len - tap]).filter(|&by| by > 0);
            part.count = to_edges
                .map(|by| (by as usize).div_ceil(part.in_step))
                .fold(part.count, usize::min);
            part.taps.retain(|tap| *tap < len);
            // With no tap inside, any place among the weights will do.
            let before = part.taps.iter().filter(|&&tap| tap < 0).count();
            part.taps.drain(..before);
            part.earlier_taps = if part.taps.is_empty() { 0 } else { before };
            outputs.start += part.count;
            Some(part)
        })
    }
}

pub(super) struct Grid<'a> {
    pub(super) rows: &'a Axis,
    pub(super) columns: &'a Axis,
    /// Where its taps start among the filter's.
    pub(super) first_tap: usize,
    /// The filter's taps between one of its rows of taps and the next.
    pub(super) row_gap: usize,
}

impl Grid<'_> {
    pub(super) fn pixels(&self) -> usize {
        self.rows.count * self.columns.count
    }

    pub(super) fn taps(&self) -> usize {
        self.rows.taps.len() * self.columns.taps.len()
    }
}

/// Visits grids that cover the job's region once.
pub(super) fn for_each_grid(job: &Job<'_>, mut visit: impl FnMut(&Grid<'_>)) {
    /// The phases of this many pixels run in turn, while their input is in cache.
    const PIXELS_PER_PHASE: usize = 384;
    let (layer, geometry) = (job.layer, job.layer.filter.geometry());
    let trims = layer.outline().trims_padding();
    if trims != [false; 2] {
        for rows in Axis::trimmed(layer, 0, job.rows.clone(), trims[0]) {
            for columns in Axis::trimmed(layer, 1, job.columns.clone(), trims[1]) {
                let width = layer.filter.kernel()[1];
                let first_tap = rows.earlier_taps * width + columns.earlier_taps;
                let row_gap = width - columns.taps.len();
                visit(&Grid { rows: &rows, columns: &columns, first_tap, row_gap });
            }
        }
        return;
    }
    let (phases, height) = if geometry.transposed {
        let per_row = job.columns.len().div_ceil(geometry.stride[1]);
        (geometry.stride, PIXELS_PER_PHASE.div_ceil(per_row) * geometry.stride[0])
    } else {
        ([1, 1], job.rows.len())
    };
    for top in job.rows.clone().step_by(height) {
        let bottom = job.rows.end.min(top + height);
        for row in (top..bottom).take(phases[0]) {
            let rows = Axis::new(layer, 0, row..bottom);
            for column in job.columns.clone().take(phases[1]) {
                let columns = Axis::new(layer, 1, column..job.columns.end);
                let first_tap = rows.earlier_taps * layer.filter.kernel()[1]
                    + rows.taps.len() * columns.earlier_taps;
                visit(&Grid { rows: &rows, columns: &columns, first_tap, row_gap: 0 });
            }
        }
    }
}
