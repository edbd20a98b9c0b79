//! Pairs the planes of a shuffle's deep image with those of its wide image.
//!
//! Each pixel of the deep image is a block of `factor` by `factor` pixels of the wide one. A wide
//! pixel's position within its block, down or across, is its phase. For one phase down, a deep row
//! gives one wide row, and that copy is a few strided planes. The order of the copies, and which
//! axis runs along a plane's items, are chosen to suit the layouts of both views.
//!
//! A *plane* is a two-dimensional part of a view: a series of *items*, each of which has the same
//! number of *elements*. For example, the items may be pixels and the elements their channels. Each
//! of a plane's two directions is a [`Line`], which is some evenly spaced positions along one axis.

use std::ops::Range;

use smallvec::SmallVec;

use super::ShuffleOrder;
use crate::axes::{CHANNELS, COLUMNS};
use crate::layout::blocks::{BlockRun, block_runs};
use crate::layout::plane::{BatchLayout, Line, PlaneShape};
use crate::layout::region::Rectangle;

/// A row of the deep image is read once for each phase, so it is taken in tiles of this many
/// elements, which stay in the first-level cache.
const TILE_ELEMENTS: usize = 4096;
/// A tile has at least this many deep pixels, so that its copies stay long.
const MIN_TILE_PIXELS: usize = 64;

/// A view of one of the two images.
#[derive(Clone, Copy)]
pub(super) struct ViewPlacement {
    pub(super) layout: BatchLayout,
    /// The row and the column of the whole image at which the view starts.
    pub(super) origin: [usize; 2],
}

/// A plane of a view.
#[derive(Clone, Copy)]
pub(super) struct PlanePlacement {
    /// The index of the plane's first element in the view.
    pub(super) first: [usize; 4],
    pub(super) shape: PlaneShape,
}

/// A plane of each view, which hold the same elements in the same order.
#[derive(Clone, Copy)]
pub(super) struct PlanePair {
    pub(super) deep: PlanePlacement,
    pub(super) wide: PlanePlacement,
}

/// Some channels and columns of one row of the wide image.
struct WideRow<'a> {
    image: usize,
    channels: Range<usize>,
    deep_row: usize,
    row_phase: usize,
    columns: &'a BlockRun,
}

/// A view of the deep image and a view of the wide one.
pub(super) struct Pairing {
    deep: ViewPlacement,
    wide: ViewPlacement,
    factor: usize,
    /// The distance, among the deep channels, from one wide channel to the next.
    channel_step: usize,
    /// The distance, among the deep channels, from one pixel of a block to the next.
    phase_step: usize,
}

impl Pairing {
    pub(super) fn new(
        deep: ViewPlacement,
        wide: ViewPlacement,
        factor: usize,
        order: ShuffleOrder,
    ) -> Self {
        match order {
            ShuffleOrder::ChannelMajor => {
                Self { deep, wide, factor, channel_step: factor * factor, phase_step: 1 }
            }
            ShuffleOrder::BlockMajor => {
                let phase_step = wide.layout.shape[CHANNELS];
                Self { deep, wide, factor, channel_step: 1, phase_step }
            }
        }
    }

    /// Calls `visit` with pairs of planes that cover a rectangle of the wide image.
    pub(super) fn cover(&self, rectangle: &Rectangle, visit: &mut dyn FnMut(PlanePair)) {
        let [images, channels, ..] = self.wide.layout.shape;
        // If both views keep their channels apart, each channel is finished before the next.
        let group_channels = if self.is_planar() { 1 } else { channels };
        let row_runs: SmallVec<[BlockRun; 3]> =
            block_runs(rectangle.rows.clone(), self.factor).collect();
        let column_runs: SmallVec<[BlockRun; 3]> =
            block_runs(rectangle.columns.clone(), self.factor).collect();

        for image in 0..images {
            for first_channel in (0..channels).step_by(group_channels) {
                for rows in &row_runs {
                    let channels = first_channel..first_channel + group_channels;
                    self.cover_rows(image, channels, rows, &column_runs, visit);
                }
            }
        }
    }

    fn is_planar(&self) -> bool {
        !self.deep.layout.is_interleaved() && !self.wide.layout.is_interleaved()
    }

    /// Covers a run of rows. Each tile of a deep row gives all its wide rows before the next tile.
    fn cover_rows(
        &self,
        image: usize,
        channels: Range<usize>,
        rows: &BlockRun,
        column_runs: &[BlockRun],
        visit: &mut dyn FnMut(PlanePair),
    ) {
        let max_tile_width = self.max_tile_width();
        for deep_row in rows.blocks.clone() {
            for run in column_runs {
                let tile_width = max_tile_width.unwrap_or(run.blocks.len());
                let mut start = run.blocks.start;
                while start < run.blocks.end {
                    let end = run.blocks.end.min(start + tile_width);
                    let columns = &BlockRun { blocks: start..end, phases: run.phases.clone() };
                    for row_phase in rows.phases.clone() {
                        let channels = channels.clone();
                        let row = WideRow { image, channels, deep_row, row_phase, columns };
                        self.cover_row(&row, visit);
                    }
                    start = end;
                }
            }
        }
    }

    /// The most deep pixels in a tile, or `None` if rows are taken whole.
    fn max_tile_width(&self) -> Option<usize> {
        if self.is_planar() {
            return None;
        }
        Some((TILE_ELEMENTS / self.deep.layout.shape[CHANNELS]).max(MIN_TILE_PIXELS))
    }

    /// Covers part of one wide row with planes that have an item for each deep pixel. An item's
    /// elements run along whichever axis is closer together in the wide view: channels or columns.
    #[inline]
    fn cover_row(&self, row: &WideRow<'_>, visit: &mut dyn FnMut(PlanePair)) {
        let phases = &row.columns.phases;
        if self.wide.layout.is_interleaved() {
            // There is a plane for each phase, and an item's elements are a wide pixel's channels.
            let wide_elements = Line::along(CHANNELS, row.channels.len());
            let deep_elements = wide_elements.step(self.channel_step);
            for phase in phases.clone() {
                visit(self.plane_pair(
                    row,
                    row.channels.start,
                    phase,
                    deep_elements,
                    wide_elements,
                ));
            }
        } else {
            // There is a plane for each channel, and an item's elements are the phases of a block.
            let wide_elements = Line::along(COLUMNS, phases.len());
            let deep_elements = Line::along(CHANNELS, phases.len()).step(self.phase_step);
            for channel in row.channels.clone() {
                visit(self.plane_pair(row, channel, phases.start, deep_elements, wide_elements));
            }
        }
    }

    /// The planes that start at one channel and one phase of a row. `deep_elements` and
    /// `wide_elements` say where the elements of an item lie in each view.
    #[inline]
    fn plane_pair(
        &self,
        row: &WideRow<'_>,
        channel: usize,
        column_phase: usize,
        deep_elements: Line,
        wide_elements: Line,
    ) -> PlanePair {
        let deep_columns = &row.columns.blocks;
        let pixels = Line::along(COLUMNS, deep_columns.len());

        let pixel_in_block = row.row_phase * self.factor + column_phase;
        let deep_channel = channel * self.channel_step + pixel_in_block * self.phase_step;
        let [deep_top, deep_left] = self.deep.origin;
        let deep = PlanePlacement {
            first: [
                row.image,
                deep_channel,
                row.deep_row - deep_top,
                deep_columns.start - deep_left,
            ],
            shape: PlaneShape { items: pixels, elements: deep_elements },
        };

        let wide_row = row.deep_row * self.factor + row.row_phase;
        let wide_column = deep_columns.start * self.factor + column_phase;
        let [wide_top, wide_left] = self.wide.origin;
        let wide = PlanePlacement {
            first: [row.image, channel, wide_row - wide_top, wide_column - wide_left],
            shape: PlaneShape { items: pixels.step(self.factor), elements: wide_elements },
        };
        PlanePair { deep, wide }
    }
}
