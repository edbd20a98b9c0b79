//! The size of the blocks in which a region is computed, and the scratch that they take.

use std::ops::Range;

use bandwise_simd::LANES;

use super::choice::Vectors;
use super::coarse;
use super::planes::PlaneShape;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::layer::Layer;
use crate::layout::{MAX_PIXEL_CHANNELS, VectorAxis};
use crate::ranges::{Rectangle, chunks};

/// The elements that a block aims for, in its input without the halo or in its output.
const BLOCK_ELEMENTS: usize = 16 << 10;
/// The most scratch that a block may take. A layer that needs more is left to the other kernels.
const MAX_SCRATCH: usize = 256 << 10;
/// A block has this many rows for each row of its halo, if the image has that many.
const ROWS_PER_HALO_ROW: usize = 4;
/// The width of a block is a multiple of this many pixels of each phase.
const COLUMN_STEP: usize = 3 * LANES;
/// The largest stride for vectors across the pixels of an ordinary convolution. Larger ones are
/// sorted into phases too slowly.
const MAX_COLUMN_STRIDE: usize = 2;
/// The largest side of a window, and the largest stride. It keeps the sizes here from overflowing.
const MAX_EXTENT: usize = 1 << 10;

/// The most rows and columns of the output in a block, and the most groups that it takes at once.
#[derive(Clone, Copy)]
pub(super) struct Blocking {
    pub(super) vectors: Vectors,
    pub(super) groups: usize,
    rows: usize,
    columns: usize,
}

/// The elements in each part of the scratch.
pub(super) struct ScratchLens {
    pub(super) planes: usize,
    /// For a block's sums, where they do not go straight to the output.
    sums: usize,
    /// For its coarse sums, and then for its part of each residual.
    temporary: usize,
}

impl ScratchLens {
    pub(super) fn total(&self) -> usize {
        self.planes.saturating_add(self.sums).saturating_add(self.temporary)
    }
}

impl Blocking {
    /// The blocks of a layer, or `None` if its windows or its strides are too large.
    pub(super) fn new(layer: &Layer<'_>, vectors: Vectors) -> Option<Self> {
        let layout = layer.layout();
        let transposed = layout.geometry.transposed;
        let vertical = layer.window(VERTICAL);
        let horizontal = layer.window(HORIZONTAL);
        let sizes = [vertical.extent(), vertical.stride, horizontal.extent(), horizontal.stride];
        let is_too_strided = match vectors {
            // The planes would hold many inputs that no window reads.
            Vectors::AcrossOutputs => {
                vertical.stride > 2 * vertical.extent()
                    || horizontal.stride > 2 * horizontal.extent()
            }
            Vectors::AcrossPixels => !transposed && horizontal.stride > MAX_COLUMN_STRIDE,
        };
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
        } else if vectors == Vectors::AcrossOutputs {
            layout.group_inputs() * stride_area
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
        let mut rows = (cells / columns).clamp(min_rows, height);
        // Where a block is a whole image of a few pixels, it has space for more groups.
        let groups = min_groups * (cells / (rows * columns)).max(1);

        // A deep layer gets fewer rows than its halo calls for.
        while rows != 0 {
            let blocking =
                Self { vectors, groups, rows: rows * cell_height, columns: columns * cell_width };
            let largest_region = [layout.outputs, blocking.rows, blocking.columns];
            if blocking.scratch_lens(layer, largest_region).total() <= MAX_SCRATCH {
                return Some(blocking);
            }
            rows /= 2;
        }
        None
    }

    /// Cuts a region into blocks, in row-major order.
    pub(super) fn blocks(
        self,
        layer: &Layer<'_>,
        region: &Rectangle,
    ) -> impl Iterator<Item = Rectangle> {
        cut(layer, VERTICAL, &region.rows, self.rows).flat_map(move |rows| {
            let blocks_of_row = cut(layer, HORIZONTAL, &region.columns, self.columns);
            blocks_of_row.map(move |columns| Rectangle { rows: rows.clone(), columns })
        })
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
        let plane_shape = PlaneShape::new(layer, self.vectors, [rows, columns]);
        let planes = plane_shape.buffer_len(groups * layout.group_inputs());
        if self.vectors == Vectors::AcrossOutputs {
            return ScratchLens { planes, sums: 0, temporary: 0 };
        }

        let sums = channels.saturating_mul(rows).saturating_mul(columns);
        let temporary = match layout.vector_axis {
            VectorAxis::Phases => coarse::scratch_len(layer, [rows, columns]).max(sums),
            _ => sums,
        };
        ScratchLens { planes, sums, temporary }
    }
}

/// Cuts some rows (`axis` 0) or columns of the output into parts of at most `max_len`. In a
/// transposed layer the cuts fall between cells, so that no cell is computed twice.
fn cut(
    layer: &Layer<'_>,
    axis: usize,
    outputs: &Range<usize>,
    max_len: usize,
) -> impl Iterator<Item = Range<usize>> {
    let geometry = layer.layout().geometry;
    let cell_len = if geometry.transposed { geometry.stride[axis] } else { 1 };
    // The first cell has this many outputs before the range.
    let outside = (outputs.start + layer.pad_before[axis]) % cell_len;
    let start = outputs.start;
    chunks(&(0..outside + outputs.len()), max_len)
        .map(move |part| start + part.start.saturating_sub(outside)..start + part.end - outside)
}
