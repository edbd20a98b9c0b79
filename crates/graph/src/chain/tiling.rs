//! How a chain is cut, who computes the parts, and the memory that this takes.

use std::ops::Range;

use bandwise_simd::LANES;

use super::operation::Operation;
use super::stages::{Source, Stage, Stages};
use super::walk::Walk;

/// The height of the bands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Band {
    /// This many rows of the tallest stage, and as much of the image in every other.
    Scaled(usize),
    /// This many rows in every stage.
    Fixed(usize),
}

/// Each image is cut into tiles. Crews take the tiles, and compute their halos again. The
/// workers of one crew's team share its rings, and split each band between them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tiling {
    pub(super) band: Band,
    /// Down and across.
    pub(super) tiles: [usize; 2],
    pub(super) crews: usize,
    pub(super) team: usize,
}

/// The rows that a stage keeps for its readers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Ring {
    pub(super) rows: usize,
    pub(super) row_stride: usize,
}

impl Ring {
    /// A ring for a stage whose readers need `rows` at once, in tiles of up to `[height, width]`.
    pub(super) fn new(
        stage: &Stage,
        band: usize,
        rows: usize,
        [height, width]: [usize; 2],
    ) -> Self {
        // A ring that wraps holds whole bands, so that no band is written round its end.
        let rows = rows.next_multiple_of(band).min(height);
        // Rows a power of two apart would fight over a few cache sets.
        let lines = (width * stage.channels).div_ceil(LANES);
        let spacer = if lines > 0 && lines.is_multiple_of(16) { 11 } else { 0 };
        Self { rows, row_stride: (lines + spacer) * LANES }
    }

    pub(super) fn len(self) -> usize {
        self.rows.saturating_mul(self.row_stride)
    }
}

impl Stages {
    /// The rows that each stage computes at once.
    pub(super) fn bands(&self, band: Band) -> Vec<usize> {
        let tallest = self.extent(0) as u64;
        let of = |stage: &Stage| {
            let rows = match band {
                Band::Scaled(rows) => (rows as u64 * stage.size[0] as u64 + tallest / 2) / tallest,
                Band::Fixed(rows) => rows as u64,
            };
            (rows.clamp(1, stage.size[0] as u64) as usize).next_multiple_of(stage.operation.tile())
        };
        self.list.iter().map(of).collect()
    }

    /// Rings that suffice for every tile, and the most columns of each stage in any.
    pub(super) fn rings(&self, tiling: Tiling, bands: &[usize]) -> (Vec<Ring>, Vec<usize>) {
        let (mut heights, mut largest) = (vec![0; bands.len()], vec![[0; 2]; bands.len()]);
        for (axis, count) in tiling.tiles.into_iter().enumerate() {
            for ranges in (0..count).map(|index| self.ranges(axis, index, count)) {
                for (size, range) in largest.iter_mut().zip(&ranges) {
                    size[axis] = size[axis].max(range.len());
                }
                if axis == 0 {
                    Walk::new(self, &ranges, bands).size_rings(usize::MAX, &mut heights);
                }
            }
        }
        let ring = |(at, stage)| Ring::new(stage, bands[at], heights[at], largest[at]);
        let rings = self.list.iter().enumerate().map(ring).collect();
        (rings, largest.into_iter().map(|[_, width]| width).collect())
    }
}

impl Stage {
    /// The scratch of one worker, if it computes `[rows, columns]` at once. `is_staged`
    /// tells that an operand or the output is not channels-last.
    pub(super) fn scratch_len(
        &self,
        [rows, columns]: [usize; 2],
        rings: &[Ring],
        is_staged: bool,
    ) -> usize {
        let region = [self.channels, rows, columns];
        let len = if let Operation::Conv(conv, _) = &*self.operation {
            conv.convolution().map_or(0, |layer| {
                let own = layer.channels_last_scratch_len(region, self.operands[0].len());
                if is_staged { own + layer.scratch_len(region) } else { own }
            })
        } else {
            let window = |(source, _): &(Source, Range<usize>)| match *source {
                Source::Stage(at) => {
                    rings[at].row_stride * self.operation.rows_to_assemble().min(rings[at].rows)
                }
                _ => 0,
            };
            self.operands[0].iter().map(window).max().unwrap_or(0)
        };
        len.next_multiple_of(LANES)
    }
}
