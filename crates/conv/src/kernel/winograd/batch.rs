//! Batches of tiles, and where their tiles lie in the images.

use std::ops::Range;

use bandwise_matmul::kernel::Prefetcher;

use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Job;
use crate::layer::Layer;
use crate::ranges::{Rectangle, RowRun, intersection, row_runs};
use crate::scheme::{Phases, TILE};

/// Some consecutive tiles of a rectangular grid of tiles, which is numbered in row-major order.
pub(super) struct Batch {
    pub(super) phases: Phases,
    /// The row and column of the grid's first tile, among the tiles of the whole output.
    pub(super) grid_corner: [usize; 2],
    /// The tiles in each row of the grid.
    pub(super) grid_width: usize,
    pub(super) tiles: Range<usize>,
}

impl Batch {
    /// Cuts the batch into runs of tiles that lie side by side.
    #[inline(always)]
    pub(super) fn runs(&self) -> impl Iterator<Item = RowRun> {
        row_runs(&self.tiles, self.grid_width)
    }

    /// Cuts some of the batch's tiles into runs that lie side by side. A run's offset is the place
    /// of its first tile in the batch.
    pub(super) fn runs_of(&self, tiles: TileSet) -> impl Iterator<Item = RowRun> {
        tiles.ranges().flat_map(|places| {
            let in_grid = self.tiles.start + places.start..self.tiles.start + places.end;
            row_runs(&in_grid, self.grid_width)
                .map(move |run| RowRun { offset: places.start + run.offset, ..run })
        })
    }

    /// The row and column of the first output of a run of tiles.
    #[inline(always)]
    pub(super) fn output_corner(&self, run: &RowRun) -> [usize; 2] {
        let [first_row, first_column] = self.grid_corner;
        [(first_row + run.row) * TILE, (first_column + run.columns.start) * TILE]
    }

    /// The row and column of the first input of a run of tiles. It may lie in the padding.
    #[inline]
    pub(super) fn input_corner(&self, layer: &Layer<'_>, run: &RowRun) -> [isize; 2] {
        let [top, left] = self.output_corner(run);
        let stride = self.phases.stride;
        [
            (top * stride) as isize - layer.pad_before[VERTICAL] as isize,
            (left * stride) as isize - layer.pad_before[HORIZONTAL] as isize,
        ]
    }

    /// The pixels of the job's region that a run of tiles covers.
    pub(super) fn outputs_in_region(&self, job: &Job<'_>, run: &RowRun) -> Rectangle {
        let [top, left] = self.output_corner(run);
        Rectangle {
            rows: intersection(&job.rows, &(top..top + TILE)),
            columns: intersection(&job.columns, &(left..left + run.columns.len() * TILE)),
        }
    }

    /// Lists for prefetching the pixels of the output and the residual under the batch.
    pub(super) fn prefetch_outputs(&self, job: &Job<'_>, prefetcher: &mut Prefetcher) {
        for run in self.runs() {
            let [top, left] = self.output_corner(&run);
            let rows = intersection(&job.rows, &(top..top + TILE));
            let width = run.columns.len() * TILE;
            job.out.prefetch(prefetcher, rows.clone(), left as isize, width);
            if let Some(residual) = &job.residual {
                residual.prefetch(prefetcher, rows, left as isize, width);
            }
        }
    }

    /// Lists for prefetching the inputs of the batch, but for the columns that a run shares with
    /// the tile to its left.
    pub(super) fn prefetch_inputs(&self, job: &Job<'_>, prefetcher: &mut Prefetcher) {
        let Phases { size, stride } = self.phases;
        let overlap = (size - stride) as isize;
        let tile_step = TILE * stride;
        for run in self.runs() {
            let [top, left] = self.input_corner(job.layer, &run);
            let bottom = top + overlap + tile_step as isize;
            let rows = top.max(0) as usize..job.layer.input[VERTICAL].min(bottom.max(0) as usize);
            for raster in job.inputs {
                raster.prefetch(
                    prefetcher,
                    rows.clone(),
                    left + overlap,
                    run.columns.len() * tile_step,
                );
            }
        }
    }
}

/// Some of the tiles of a batch, which has at most 64, by their places in it.
#[derive(Clone, Copy, Default)]
pub(super) struct TileSet(u64);

impl TileSet {
    /// The first `count` tiles.
    pub(super) fn first(count: usize) -> Self {
        assert!((1..=u64::BITS as usize).contains(&count));
        Self(u64::MAX >> (u64::BITS as usize - count))
    }

    /// The tiles of this set that are not in `other`.
    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub(super) fn insert(&mut self, place: usize) {
        self.0 |= 1 << place;
    }

    /// The ranges of consecutive places in the set, in order.
    pub(super) fn ranges(self) -> impl Iterator<Item = Range<usize>> {
        let mut remaining = self;
        std::iter::from_fn(move || {
            if remaining.is_empty() {
                return None;
            }
            let start = remaining.0.trailing_zeros() as usize;
            let end = start + (remaining.0 >> start).trailing_ones() as usize;
            remaining = remaining.without(Self::first(end));
            Some(start..end)
        })
    }
}
