//! The kernels for the gradient of a convolution's weights, and the [`Task`] that they work on.
//!
//! The kernel that uses Winograd's method is in [`super::winograd::gradient`].

pub(crate) mod depthwise;
pub(crate) mod direct;
pub(super) mod outer;

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::View;

use crate::job::Raster;
use crate::layer::Layer;
use crate::ranges::{RowRun, row_runs};

/// The most input channels of a task, and the most output channels.
pub(crate) const MAX_CHANNELS: usize = 128;

/// Some sums of a weight gradient to compute, over a part of a batch. The task's channels all belong
/// to one group, unless the filter is depthwise.
///
/// # Validity
/// A task is *valid* if all of the following hold:
/// - The images of `input` have the size of the layer's input, and those of `gradient` have the size
///   of the layer's output.
/// - In both batches, the channels of a pixel are contiguous.
/// - Both batches contain the task's channels, and every image that `strips` touches.
/// - The task has at most [`MAX_CHANNELS`] input channels, and at most as many output channels.
/// - The sums at `first_sum` are writable for every tap and all the task's channels.
pub(crate) struct Task<'a> {
    pub(crate) layer: &'a Layer<'a>,
    pub(crate) isa: Isa,
    /// The task's channels of the convolution's input.
    pub(crate) input: BatchChannels<'a>,
    /// The task's channels of the gradient of the convolution's output.
    pub(crate) gradient: BatchChannels<'a>,
    /// The *strips* to sum over, counted through the whole batch. A strip is a row of outputs, or a
    /// row of tiles for Winograd's method.
    pub(crate) strips: Range<usize>,
    /// The sum for the first tap and the task's first channels. Output channels are contiguous.
    pub(crate) first_sum: *mut f32,
    /// The elements from the sums of one tap to those of the next.
    pub(crate) tap_stride: isize,
    /// The elements from the sums of one input channel to those of the next.
    pub(crate) input_stride: isize,
}

/// Some of the strips of one image.
pub(super) struct ImageStrips {
    pub(super) image: usize,
    /// The strips, counted from the top of the image.
    pub(super) strips: Range<usize>,
}

impl Task<'_> {
    /// Cuts the task's strips at the ends of the images.
    pub(super) fn images(
        &self,
        strips_per_image: usize,
    ) -> impl Iterator<Item = ImageStrips> + Clone {
        // Seen as a grid, the batch has a row for each image and a column for each of its strips.
        row_runs(&self.strips, strips_per_image)
            .map(|RowRun { row: image, columns: strips, .. }| ImageStrips { image, strips })
    }

    /// Where the sums of a tap and of one of the task's input channels start.
    #[inline(always)]
    pub(super) fn sums(&self, tap: usize, input: usize) -> *mut f32 {
        let offset = tap as isize * self.tap_stride + input as isize * self.input_stride;
        self.first_sum.wrapping_offset(offset)
    }
}

/// `count` channels, from `first` on, of a batch of `[images, rows, columns, channels]`.
pub(crate) struct BatchChannels<'a> {
    batch: &'a View<'a, f32>,
    pub(super) first: usize,
    pub(super) count: usize,
}

impl<'a> BatchChannels<'a> {
    pub(crate) fn new(batch: &'a View<'a, f32>, channels: &Range<usize>) -> Self {
        Self { batch, first: channels.start, count: channels.len() }
    }

    /// These channels of one image.
    #[inline]
    pub(super) fn raster(&self, image: usize) -> Raster {
        let strides = self.batch.strides();
        let image_start = self.batch.as_ptr().wrapping_offset(image as isize * strides[0]);
        Raster {
            start: image_start.wrapping_add(self.first),
            channels: self.count,
            first_row: 0,
            rows: self.batch.shape()[1],
            row_stride: strides[1],
            pixel_stride: strides[2],
        }
    }
}

/// The elements in each part of a task's scratch.
#[derive(Clone, Copy)]
pub(crate) struct ScratchLens {
    pub(super) inputs: usize,
    pub(super) gradients: usize,
    pub(super) sums: usize,
}

impl ScratchLens {
    pub(crate) fn total(self) -> usize {
        self.inputs + self.gradients + self.sums
    }
}

/// The start of each part of a task's scratch. Inputs and gradients are gathered there, some at a
/// time, and their products are added to the sums.
pub(super) struct Scratch<'a> {
    pub(super) inputs: *mut f32,
    pub(super) gradients: *mut f32,
    pub(super) sums: *mut f32,
    memory: PhantomData<&'a mut [f32]>,
}

impl<'a> Scratch<'a> {
    /// Cuts `memory` into parts of these lengths, and sets the sums to zero.
    #[inline(always)]
    pub(super) fn new(memory: &'a mut [f32], lens: ScratchLens) -> Self {
        let (inputs, rest) = memory.split_at_mut(lens.inputs);
        let (gradients, rest) = rest.split_at_mut(lens.gradients);
        let sums = &mut rest[..lens.sums];
        sums.fill(0.0);
        Self {
            inputs: inputs.as_mut_ptr(),
            gradients: gradients.as_mut_ptr(),
            sums: sums.as_mut_ptr(),
            memory: PhantomData,
        }
    }
}
