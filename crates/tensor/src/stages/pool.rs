//! Max and average pools.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Origins, Stage};
use bandwise_ops::dynamic;
use bandwise_simd::Isa;
use bandwise_view::{DynView, DynViewMut};

/// The axis of a batch of images that runs over the channels.
const CHANNELS: usize = 1;

/// The most scratch in which a block of the result is staged.
const MAX_STAGED_BYTES: usize = 64 << 10;

/// The axes of channels-last images, from the slowest in memory to the fastest.
const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];

/// A pool over the last two axes of one input.
#[derive(Clone, Debug)]
pub struct Pool {
    /// The kind of pool, and its windows.
    pub pool: bandwise_ops::Pool,
    /// The rows and columns of the whole input.
    pub input: [usize; 2],
    /// The number of axes of the input, which is at least 2.
    pub rank: usize,
}

impl Pool {
    /// Pools a part of the input into a part of the output, which start at `origins`.
    pub(super) fn compute_part(
        &self,
        isa: Isa,
        input: DynView<'_>,
        output: DynViewMut<'_>,
        origins: Origins,
    ) -> Result<(), Error> {
        let kernel = self.pool.region(self.input, origins.input, origins.output);
        Ok(kernel.compute_any(isa, input, output)?)
    }

    /// Pools channels-last images into an output that has another order.
    ///
    /// Vectors run across the channels, so each block of `block_pixels` is made channels-last in
    /// `scratch`, and then transposed into the output.
    fn compute_staged(
        &self,
        isa: Isa,
        input: DynView<'_>,
        mut output: DynViewMut<'_>,
        origins: Origins,
        block_pixels: usize,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let &[images, channels, rows, columns] = output.shape() else {
            return Err(Error::invalid(self.name(), "only images are staged"));
        };
        let element_type = output.element_type();
        let block_rows = (block_pixels / columns).max(1);
        let block_columns = columns.min(block_pixels);
        let [top, left] = origins.output;

        for image in 0..images {
            let this_image = image..image + 1;
            let source =
                input.clone().crop(|axis, len| if axis == 0 { this_image.clone() } else { 0..len });
            for row in (0..rows).step_by(block_rows) {
                for column in (0..columns).step_by(block_columns) {
                    let block = [
                        this_image.clone(),
                        0..channels,
                        row..row + block_rows,
                        column..column + block_columns,
                    ];
                    let target = output.reborrow().crop(|axis, _| block[axis].clone());
                    let mut staged =
                        DynViewMut::dense(element_type, scratch, target.shape(), &CHANNELS_LAST)?;
                    let block_origins = Origins::new(origins.input, [top + row, left + column]);
                    self.compute_part(isa, source.clone(), staged.reborrow(), block_origins)?;
                    dynamic::cast(isa, staged.into_view(), target)?;
                }
            }
        }
        Ok(())
    }
}

/// The number of output pixels to stage at a time, or `None` if the output is best written
/// directly.
fn staged_pixels(input: &DynView<'_>, output: &DynViewMut<'_>, scratch: &[u8]) -> Option<usize> {
    let &[_, channels, _, columns] = output.shape() else { return None };
    if channels < 2 || columns == 0 {
        return None;
    }
    let input_is_channels_last = input.layout().strides()[CHANNELS] == 1;
    let output_is_channels_last = output.layout().strides()[CHANNELS] == 1;
    let pixels = scratch.len() / output.element_type().size() / channels;
    (input_is_channels_last && !output_is_channels_last && pixels > 0).then_some(pixels)
}

impl Stage for Pool {
    fn name(&self) -> &'static str {
        self.pool.name()
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        // Only the last two axes are pooled.
        let Some(spatial_axis) = (axis + 2).checked_sub(self.rank) else { return outputs };
        self.pool.windows()[spatial_axis].input_range(outputs, self.input[spatial_axis])
    }

    /// A pool sweeps down each input column, and then along the row.
    fn load(&self, size: &[usize]) -> Load {
        let [vertical, horizontal] = self.pool.windows();
        let input_columns_per_output = horizontal.stride as f64;
        let taps = vertical.size as f64 * input_columns_per_output + horizontal.size as f64;
        Load::new().operations(taps).for_each(size)
    }

    fn scratch_bytes(&self, size: &[usize], operands: Operands) -> usize {
        if operands.channels_last || self.rank != 4 {
            return 0;
        }
        let elements = size.iter().copied().fold(1, usize::saturating_mul);
        // The element type is not known here, so the widest is assumed.
        elements.saturating_mul(size_of::<f64>()).min(MAX_STAGED_BYTES)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let spatial_axes = [self.rank - 2, self.rank - 1];
        let origins = Origins::new(
            spatial_axes.map(|axis| call.input_start(0, axis)),
            spatial_axes.map(|axis| call.region()[axis].start),
        );
        let input = call.any_input(0)?;
        let output = call.any_output()?;
        let scratch = call.scratch::<u8>();
        match staged_pixels(&input, &output, scratch) {
            Some(pixels) => {
                self.compute_staged(call.isa(), input, output, origins, pixels, scratch)
            }
            None => self.compute_part(call.isa(), input, output, origins),
        }
    }
}
