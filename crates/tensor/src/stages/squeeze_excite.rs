//! Convolutions that do the image-sized work of a squeeze-and-excite block.
//!
//! Such a block takes the mean of each channel of an image, computes a gate from the means, and
//! scales each channel by its gate. As steps of their own, the mean and the scaling would each pass
//! over the whole image, and move it between the cores that hold its rows. So the convolution before
//! the block averages the rows that it writes, and the one after it scales the rows that it reads.
//! Both take a few rows at a time, which stay in cache.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_conv::{Patch, Target};
use bandwise_ops::{Binary, Pool, combine};
use bandwise_storage::ALIGNMENT;
use bandwise_view::{Layout, View, ViewMut, Window};

use super::conv::{BATCH, CHANNELS, COLUMNS, Conv, IMAGES, ROWS, RuntimeWeights};
use super::conv::{patches, region_origin};

/// A block of rows has about this many bytes, which leaves most of L2 to the weights.
const BLOCK_BYTES: usize = 128 << 10;
/// A block has at least this many pixels, since each block reads all the weights again.
const MIN_BLOCK_PIXELS: usize = 128;

// The axes of one image.
const IMAGE_ROWS: usize = 1;
const IMAGE_COLUMNS: usize = 2;

/// The pixels that a block aims for, in an image of this many `channels`.
fn block_pixels(channels: usize) -> usize {
    (BLOCK_BYTES / size_of::<f32>() / channels.max(1)).max(MIN_BLOCK_PIXELS)
}

/// The most rows in a block of an image that has this many `channels` and `columns`.
fn max_block_rows(channels: usize, columns: usize) -> usize {
    block_pixels(channels).div_ceil(columns.max(1))
}

/// Cuts `rows` rows into the fewest blocks of up to `max_rows`, which are about equally tall.
fn row_blocks(rows: usize, max_rows: usize) -> impl Iterator<Item = Range<usize>> {
    let count = rows.div_ceil(max_rows);
    (0..count).map(move |block| block * rows / count..(block + 1) * rows / count)
}

/// A 1×1 convolution of images whose channels are first multiplied by a gate.
///
/// Its inputs are those of the [`Conv`], and then the gates, of shape `[images, channels, 1, 1]`.
/// The bits are those of a multiplication and a convolution as separate steps.
#[derive(Clone, Debug)]
pub struct GatedConv<'a> {
    conv: Conv<'a>,
}

impl<'a> GatedConv<'a> {
    /// Gates the input of `conv`. The result is `None` unless that holds its weights, and computes
    /// each pixel from the same pixel of its input.
    pub fn new(conv: &Conv<'a>) -> Option<Self> {
        let descriptor = conv.descriptor();
        let is_pointwise =
            descriptor.windows() == [Window::new(1); 2] && !descriptor.is_transposed();
        let holds_weights = conv.runtime_weights == RuntimeWeights::None;
        (is_pointwise && holds_weights).then(|| Self { conv: conv.clone() })
    }

    /// The convolution, without the gate.
    pub fn conv(&self) -> &Conv<'a> {
        &self.conv
    }

    fn input_channels(&self) -> usize {
        self.conv.descriptor().input_channels()
    }

    /// The elements of scratch for the gated blocks of a region of up to this size.
    fn block_len(&self, rows: usize, columns: usize) -> usize {
        let channels = self.input_channels();
        // The rows of a block are rounded up, which adds less than one row to its pixels.
        let max_pixels = block_pixels(channels) + columns;
        let len = channels * max_pixels.min(rows * columns);
        len.next_multiple_of(ALIGNMENT / size_of::<f32>())
    }
}

impl Stage for GatedConv<'_> {
    fn name(&self) -> &'static str {
        self.conv.name()
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let is_gates = input == self.conv.input_count();
        self.conv.needs(if is_gates { IMAGES } else { input }, axis, outputs)
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        self.conv.granularity(axis)
    }

    fn load(&self, size: &[usize]) -> Load {
        let gated = [size[BATCH], self.input_channels(), size[ROWS], size[COLUMNS]];
        self.conv.load(size) + Load::new().operations(1.0).for_each(&gated)
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        let block_bytes = self.block_len(size[ROWS], size[COLUMNS]) * size_of::<f32>();
        block_bytes + self.conv.scratch_bytes(size, operands)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let images: View<'_, f32> = call.input(IMAGES)?;
        let gates: View<'_, f32> = call.input(self.conv.input_count())?;
        let mut output = call.output()?;
        let [first_channel, top, left] = region_origin(&call);
        let rows = call.region()[ROWS].len();
        let columns = call.region()[COLUMNS].len();
        let (block_memory, scratch) = call.scratch().split_at_mut(self.block_len(rows, columns));

        for image in 0..output.shape()[BATCH] {
            let gate = gates.clone().narrow(BATCH, image..image + 1)?;
            for block in row_blocks(rows, max_block_rows(self.input_channels(), columns)) {
                let pixels =
                    images.clone().narrow(BATCH, image..image + 1)?.narrow(ROWS, block.clone())?;
                let layout = Layout::channels_last(pixels.shape())?;
                let mut gated = ViewMut::from_layout(block_memory, layout)?;
                combine(call.isa(), Binary::Mul, pixels, gate.clone(), gated.reborrow())?;

                let row = top + block.start;
                let input = Patch::new(gated.into_view().select(BATCH, 0)?).at([row, left]);
                let sums = output.reborrow().select(BATCH, image)?.narrow(IMAGE_ROWS, block)?;
                let target = Target::new(sums).at([first_channel, row, left]);
                self.conv.compute_image(&call, image, &[input], target, scratch)?;
            }
        }
        Ok(())
    }
}

/// A convolution whose output has one more column, which holds the mean of each row.
///
/// Its inputs are those of the [`Conv`]. A row is summed from left to right.
#[derive(Clone, Debug)]
pub struct ConvWithRowMeans<'a> {
    conv: Conv<'a>,
}

impl<'a> ConvWithRowMeans<'a> {
    /// Adds the means to the output of `conv`. The result is `None` if that is transposed, uses
    /// Winograd's method, or gets its weights at run time.
    pub fn new(conv: &Conv<'a>) -> Option<Self> {
        let holds_weights = conv.runtime_weights == RuntimeWeights::None;
        let is_plain = conv.descriptor().winograd().is_none() && !conv.descriptor().is_transposed();
        (holds_weights && is_plain).then(|| Self { conv: conv.clone() })
    }

    /// The convolution, without the means.
    pub fn conv(&self) -> &Conv<'a> {
        &self.conv
    }

    /// The columns of the convolution's own result.
    fn columns(&self) -> usize {
        let [_, columns] = self.conv.descriptor().output_size();
        columns
    }

    /// The size of the convolution's part of a region.
    fn without_means(&self, size: &[usize]) -> [usize; 4] {
        [size[BATCH], size[CHANNELS], size[ROWS], self.columns()]
    }
}

impl Stage for ConvWithRowMeans<'_> {
    fn name(&self) -> &'static str {
        self.conv.name()
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if axis == COLUMNS { WHOLE_AXIS } else { self.conv.needs(input, axis, outputs) }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        if axis == COLUMNS { None } else { self.conv.granularity(axis) }
    }

    fn load(&self, size: &[usize]) -> Load {
        let size = self.without_means(size);
        self.conv.load(&size) + Load::new().operations(1.0).for_each(&size)
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        self.conv.scratch_bytes(&self.without_means(size), operands)
    }

    fn reads_pieces(&self) -> bool {
        true
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut output = call.output::<f32>()?;
        let scratch = call.scratch();
        let [first_channel, top, left] = region_origin(&call);
        let channels = call.region()[CHANNELS].len();
        let rows = call.region()[ROWS].len();
        let row_mean = Pool::average(Window::new(1), Window::new(self.columns()));

        for image in 0..output.shape()[BATCH] {
            let input = patches(&call, IMAGES, image)?;
            for block in row_blocks(rows, max_block_rows(channels, self.columns())) {
                let origin = [first_channel, top + block.start, left];
                let part = output.reborrow().select(BATCH, image)?.narrow(IMAGE_ROWS, block)?;
                let (mut pixels, means) = part.split_at(IMAGE_COLUMNS, self.columns())?;
                let target = Target::new(pixels.reborrow()).at(origin);
                self.conv.compute_image(&call, image, &input, target, scratch)?;
                row_mean.compute(call.isa(), pixels.view(), means)?;
            }
        }
        Ok(())
    }
}
