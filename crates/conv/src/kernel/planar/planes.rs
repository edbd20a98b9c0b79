//! The input of a block of outputs, copied with its padding into a plane for each channel.
//!
//! For vectors across pixels under a stride, each row of a plane is sorted into *phases*: first the
//! even columns, and then the odd ones. So neighbouring outputs always read neighbouring elements.

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{Layout, ViewMut};

use super::choice::Vectors;
use crate::error::Error;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::layer::Layer;
use crate::patch::Patch;
use crate::ranges::{Rectangle, intersection, relative_to};

/// The sizes of a plane, and its strides in elements.
#[derive(Clone, Copy)]
pub(super) struct PlaneShape {
    phases: usize,
    phase_stride: usize,
    pub(super) row_stride: usize,
    pub(super) plane_stride: usize,
}

impl PlaneShape {
    /// The shape for a block of `[rows, columns]` of the output, wherever that lies.
    pub(super) fn new(
        layer: &Layer<'_>,
        vectors: Vectors,
        [block_rows, block_columns]: [usize; 2],
    ) -> Self {
        let geometry = layer.layout().geometry;
        let rows = padded_len(layer, VERTICAL, block_rows);
        let columns = padded_len(layer, HORIZONTAL, block_columns);
        let has_phases = vectors == Vectors::AcrossPixels && !geometry.transposed;
        let phases = if has_phases { geometry.stride[HORIZONTAL] } else { 1 };
        let phase_stride = columns.div_ceil(phases).next_multiple_of(LANES);
        let row_stride = phases * phase_stride;
        // An odd number of cache lines spreads the planes over all the sets of a cache.
        let plane_lines = rows.saturating_mul(row_stride / LANES) | 1;
        let plane_stride = plane_lines.saturating_mul(LANES);
        Self { phases, phase_stride, row_stride, plane_stride }
    }

    /// The elements of so many planes. A spare vector lets a whole one be read at any element.
    pub(super) fn buffer_len(&self, planes: usize) -> usize {
        self.plane_stride.saturating_mul(planes).saturating_add(LANES)
    }
}

/// The most rows (`axis` 0) or columns of the padded input that so many outputs read.
fn padded_len(layer: &Layer<'_>, axis: usize, outputs: usize) -> usize {
    let window = layer.window(axis);
    let last_output = outputs.saturating_sub(1);
    if layer.layout().geometry.transposed {
        (last_output + window.extent()).div_ceil(window.stride)
    } else {
        last_output * window.stride + window.extent()
    }
}

/// The rows (`axis` 0) or columns of the input, and of its padding, that some outputs may read.
fn padded_range(layer: &Layer<'_>, axis: usize, outputs: &Range<usize>) -> Range<isize> {
    let window = layer.window(axis);
    let stride = window.stride as isize;
    let extent = window.extent() as isize;
    let padding = window.pad_before as isize;
    let first = outputs.start as isize;
    let last = outputs.end as isize - 1;
    if layer.layout().geometry.transposed {
        // These inputs have windows that end after the first output, and start by the last.
        (first + padding - extent).div_euclid(stride) + 1..(last + padding) / stride + 1
    } else {
        first * stride - padding..last * stride - padding + extent
    }
}

/// Some channels of the input of a block.
pub(super) struct Planes<'a> {
    buffer: &'a mut [f32],
    shape: PlaneShape,
    /// The block of the output.
    block: &'a Rectangle,
    /// The pixels of the image that the block reads.
    in_image: Rectangle,
    /// The row and the column of the image at which the planes start. They may lie in the padding.
    top: isize,
    left: isize,
    /// The input channels that the planes hold.
    channels: Range<usize>,
}

impl<'a> Planes<'a> {
    /// Makes `count` planes in `buffer`, which hold the padding but no channel yet.
    pub(super) fn new(
        layer: &Layer<'_>,
        vectors: Vectors,
        block: &'a Rectangle,
        count: usize,
        buffer: &'a mut [f32],
    ) -> Self {
        let shape = PlaneShape::new(layer, vectors, [block.rows.len(), block.columns.len()]);
        let buffer = &mut buffer[..shape.buffer_len(count)];
        let in_image = layer.descriptor().input_rectangle(block);
        let rows = padded_range(layer, VERTICAL, &block.rows);
        let columns = padded_range(layer, HORIZONTAL, &block.columns);
        if in_image.rows.len() < rows.len() || in_image.columns.len() < columns.len() {
            buffer.fill(0.0);
        }
        Self {
            buffer,
            shape,
            block,
            in_image,
            top: rows.start,
            left: columns.start,
            channels: 0..0,
        }
    }

    /// Overwrites the planes with some channels of the input, which is `patches` joined.
    pub(super) fn fill(
        &mut self,
        isa: Isa,
        patches: &[Patch<'_>],
        channels: Range<usize>,
    ) -> Result<(), Error> {
        self.channels = channels;
        if self.in_image.is_empty() {
            return Ok(());
        }
        let mut first_channel = 0;
        for patch in patches {
            let patch_channels = first_channel..first_channel + patch.channels();
            let shared = intersection(&patch_channels, &self.channels);
            if !shared.is_empty() {
                let source = patch.narrow_channels(relative_to(&shared, first_channel))?;
                self.copy_patch(isa, &source, shared.start)?;
            }
            first_channel = patch_channels.end;
        }
        Ok(())
    }

    /// Copies a patch into the planes from that of `first_channel` on, one phase at a time.
    fn copy_patch(
        &mut self,
        isa: Isa,
        patch: &Patch<'_>,
        first_channel: usize,
    ) -> Result<(), Error> {
        let PlaneShape { phases, row_stride, plane_stride, .. } = self.shape;
        let Rectangle { rows, columns } = &self.in_image;
        for first_column in columns.clone().take(phases) {
            let source = Rectangle { rows: rows.clone(), columns: first_column..columns.end };
            let shape = [patch.channels(), rows.len(), source.columns.len().div_ceil(phases)];
            let offset = self.channel_offset(first_channel)
                + self.row_offset(rows.start as isize)
                + self.column_offset(first_column as isize);
            let layout =
                Layout::new(&shape, &[plane_stride as isize, row_stride as isize, 1], offset)?;
            patch.copy_rectangle(
                isa,
                &source,
                phases,
                ViewMut::from_layout(self.buffer, layout)?,
            )?;
        }
        Ok(())
    }

    /// The block of the output whose input this is.
    pub(super) fn block(&self) -> &'a Rectangle {
        self.block
    }

    pub(super) fn shape(&self) -> PlaneShape {
        self.shape
    }

    /// All the planes. The offsets of a channel, a row and a column add up to an index here.
    pub(super) fn elements(&self) -> &[f32] {
        self.buffer
    }

    /// The offset of an input channel, which must be among those that the planes hold.
    pub(super) fn channel_offset(&self, channel: usize) -> usize {
        (channel - self.channels.start) * self.shape.plane_stride
    }

    /// The offset of a row of the image or of its padding, which the block must read.
    pub(super) fn row_offset(&self, row: isize) -> usize {
        (row - self.top) as usize * self.shape.row_stride
    }

    /// The offset of a column of the image or of its padding, which the block must read.
    pub(super) fn column_offset(&self, column: isize) -> usize {
        let PlaneShape { phases, phase_stride, .. } = self.shape;
        let column = (column - self.left) as usize;
        column % phases * phase_stride + column / phases
    }
}
