//! The size of the blocks in which a region is computed, and the scratch that they take.

use bandwise_simd::LANES;

use super::planes::PlaneShape;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::layer::Layer;
use crate::layout::MAX_PIXEL_CHANNELS;

/// The elements that a block aims for, in its input without the halo or in its output.
const BLOCK_ELEMENTS: usize = 16 << 10;
/// The most scratch that a block may take. A layer that needs more is left to the other kernels.
const MAX_SCRATCH: usize = 256 << 10;
/// A block has this many rows for each row of its halo, if the image has that many.
const ROWS_PER_HALO_ROW: usize = 4;
/// The width of a block is a multiple of this many pixels of each phase.
const COLUMN_STEP: usize = 3 * LANES;
/// The largest stride along a row of an ordinary convolution. Larger ones are copied too slowly.
const MAX_COLUMN_STRIDE: usize = 2;
/// The largest side of a window, and the largest stride. It keeps the sizes here from overflowing.
const MAX_EXTENT: usize = 1 << 10;

/// The most rows and columns of the output in a block, and the most groups that it takes at once.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub(super) groups: usize,
    pub(super) rows: usize,
    pub(super) columns: usize,
}

/// The elements in each part of the scratch.
pub(super) struct ScratchLens {
    pub(super) planes: usize,
    /// A block's sums take this many, and so does its part of a residual.
    sums: usize,
}

impl ScratchLens {
    pub(super) fn total(&self) -> usize {
        self.planes.saturating_add(self.sums.saturating_mul(2))
    }
}

impl Blocking {
    /// The blocks of a layer, or `None` if its windows or its strides are too large.
    pub(super) fn new(layer: &Layer<'_>) -> Option<Self> {
        let layout = layer.layout();
        let transposed = layout.geometry.transposed;
        let vertical = layer.window(VERTICAL);
        let horizontal = layer.window(HORIZONTAL);
        let sizes = [vertical.extent(), vertical.stride, horizontal.extent(), horizontal.stride];
        let is_too_strided = !transposed && horizontal.stride > MAX_COLUMN_STRIDE;
        if is_too_strided || sizes.iter().any(|&size| size > MAX_EXTENT) {
            return None;
        }

        // Blocks are first sized in cells. A cell is a pixel of the smaller image, which is the
        // input of a transposed convolution and the output of any other.
        let cell_size = if transposed { layout.geometry.stride } else { [1; 2] };
        let [cell_height, cell_width] = cell_size;
        let stride_area = vertical.stride * horizontal.stride;
        let group_elements_per_cell = if transposed {
            layout.group_inputs().max(layout.group_outputs().saturating_mul(stride_area))
        } else {
            layout.group_outputs().max(layout.group_inputs().saturating_mul(stride_area))
        };
        let height = layer.output[VERTICAL].div_ceil(cell_height).max(1);
        let width = layer.output[HORIZONTAL].div_ceil(cell_width).max(1);

        // The channels of a photo are copied together, since it may be channels-last.
        let min_groups = layout.geometry.groups.min(MAX_PIXEL_CHANNELS);
        let cells = BLOCK_ELEMENTS / min_groups / group_elements_per_cell;
        let halo_rows = (vertical.extent() - 1) / vertical.stride;
        let min_rows = (ROWS_PER_HALO_ROW * halo_rows).clamp(1, height);
        let columns = (cells / min_rows).max(1).next_multiple_of(COLUMN_STEP).min(width);
        let rows = (cells / columns).clamp(min_rows, height);
        // Where a block is a whole image of a few pixels, it has space for more groups.
        let groups = min_groups * (cells / (rows * columns)).max(1);

        let blocking = Self { groups, rows: rows * cell_height, columns: columns * cell_width };
        let largest_region = [layout.outputs, blocking.rows, blocking.columns];
        (blocking.scratch_lens(layer, largest_region).total() <= MAX_SCRATCH).then_some(blocking)
    }

    /// The scratch for a region of up to `[channels, rows, columns]`.
    pub(super) fn scratch_lens(
        &self,
        layer: &Layer<'_>,
        [channels, rows, columns]: [usize; 3],
    ) -> ScratchLens {
        let layout = layer.layout();
        let groups = channels.div_ceil(layout.group_outputs()).min(layout.geometry.groups);
        let groups = groups.min(self.groups);
        let channels = channels.min(groups * layout.group_outputs());
        let rows = rows.min(self.rows);
        let columns = columns.min(self.columns);
        let plane_shape = PlaneShape::new(layer, [rows, columns]);
        ScratchLens {
            planes: plane_shape.buffer_len(groups * layout.group_inputs()),
            sums: channels.saturating_mul(rows).saturating_mul(columns),
        }
    }
}
