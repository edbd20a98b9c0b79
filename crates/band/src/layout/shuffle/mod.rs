//! Pixel shuffle and unshuffle: trading channels for resolution.
//!
//! Of the two images, the one with more channels is called *deep*, and the one with more pixels
//! *wide*. A shuffle goes from deep to wide, and an unshuffle back.

mod pairing;

use std::ops::Range;

use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, View, ViewMut, with_bits};

use self::pairing::{Pairing, PlanePair, ViewPlacement};
use super::plane::{Batch, BatchLayout, BatchMut};
use super::region::{ImagePart, Origins, Rectangle, check_rectangle};
use crate::axes::{CHANNELS, IMAGES};
use crate::banding::load::Load;
use crate::banding::stage::{Call, Stage, WHOLE_AXIS};
use crate::error::{Error, Result, require};

/// How the pixels of a block are numbered among the channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ShuffleOrder {
    /// Each channel's block is together: deep channel `(c * factor + dy) * factor + dx`. This is
    /// PyTorch's order, and ONNX's `CRD`.
    #[default]
    ChannelMajor,
    /// Each pixel's channels are together: deep channel `(dy * factor + dx) * channels + c`. This
    /// is TensorFlow's order, and ONNX's `DCR`.
    BlockMajor,
}

/// Moves channels into blocks of `factor` by `factor` pixels, or back.
///
/// ```
/// use bandwise_band::{Origins, PixelShuffle, ShuffleOrder};
/// use bandwise_view::{View, ViewMut};
///
/// let deep = View::from_slice(&[1, 2, 3, 4, 5, 6, 7, 8], &[1, 4, 1, 2])?;
/// let mut wide = [0; 8];
/// let shuffle = PixelShuffle::new([1, 2], 2, ShuffleOrder::ChannelMajor)?;
/// shuffle.compute(deep, ViewMut::from_slice(&mut wide, &[1, 1, 2, 4])?, Origins::default())?;
/// assert_eq!(wide, [1, 3, 2, 4, 5, 7, 6, 8]);
/// # Ok::<(), bandwise_band::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PixelShuffle {
    /// The size of the image with many channels, which has one pixel for each block.
    deep_size: [usize; 2],
    factor: usize,
    order: ShuffleOrder,
    /// Whether this is an unshuffle, whose input is the wide image.
    is_inverse: bool,
}

impl PixelShuffle {
    /// The shuffle of `[n, c * factor², rows, columns]` into
    /// `[n, c, rows * factor, columns * factor]`: ONNX's `DepthToSpace`.
    ///
    /// # Errors
    /// If `factor` is zero, or the output is too large to address.
    pub fn new(input_size: [usize; 2], factor: usize, order: ShuffleOrder) -> Result<Self> {
        let [rows, columns] = input_size;
        let can_grow = |len: usize| {
            len.checked_mul(factor).is_some_and(|grown| isize::try_from(grown).is_ok())
        };
        // `can_grow(factor)` checks that a block's `factor * factor` pixels can be counted.
        require!(
            factor != 0 && can_grow(factor) && can_grow(rows) && can_grow(columns),
            "pixel_shuffle",
            "an image of {input_size:?} cannot grow by a factor of {factor}"
        );
        Ok(Self { deep_size: input_size, factor, order, is_inverse: false })
    }

    /// The unshuffle of `[n, c, rows, columns]` into
    /// `[n, c * factor², rows / factor, columns / factor]`: ONNX's `SpaceToDepth`.
    ///
    /// # Errors
    /// If `factor` does not divide the size.
    pub fn inverse(input_size: [usize; 2], factor: usize, order: ShuffleOrder) -> Result<Self> {
        require!(
            factor != 0 && input_size.iter().all(|len| len.is_multiple_of(factor)),
            "pixel_unshuffle",
            "an image of {input_size:?} is not whole blocks of {factor}"
        );
        let deep_size = input_size.map(|len| len / factor);
        Ok(Self { is_inverse: true, ..Self::new(deep_size, factor, order)? })
    }

    /// The rows and columns of the whole input.
    pub fn input_size(&self) -> [usize; 2] {
        if self.is_inverse { self.wide_size() } else { self.deep_size }
    }

    /// The rows and columns of the whole output.
    pub fn output_size(&self) -> [usize; 2] {
        if self.is_inverse { self.deep_size } else { self.wide_size() }
    }

    /// The number of channels in the output, for an input that has `input_channels`.
    ///
    /// # Errors
    /// If they are not whole blocks, or their number overflows.
    pub fn output_channels(&self, input_channels: usize) -> Result<usize> {
        let factor = self.factor;
        let block_pixels = factor * factor;
        let channels = if self.is_inverse {
            input_channels.checked_mul(block_pixels)
        } else if input_channels.is_multiple_of(block_pixels) {
            Some(input_channels / block_pixels)
        } else {
            None
        };
        channels.ok_or_else(|| {
            let reason =
                format!("{input_channels} channels do not fit blocks of {factor}×{factor}");
            Error::invalid(self.name(), reason)
        })
    }

    /// The input rows that these output rows need. Columns follow the same rule.
    pub fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        if outputs.is_empty() {
            0..0
        } else if self.is_inverse {
            outputs.start.saturating_mul(self.factor)..outputs.end.saturating_mul(self.factor)
        } else {
            outputs.start / self.factor..outputs.end.div_ceil(self.factor)
        }
    }

    /// Computes the region of the output that `output` holds. Both views are NCHW, with any
    /// strides and with all their channels.
    ///
    /// # Errors
    /// If the images or channels do not match, a view leaves its image, or `input` lacks a part
    /// that the region needs.
    pub fn compute<T: Element>(
        &self,
        input: View<'_, T>,
        output: ViewMut<'_, T>,
        origins: Origins,
    ) -> Result<()> {
        self.compute_any(input.into(), output.into(), origins)
    }

    fn compute_any(
        &self,
        input: DynView<'_>,
        output: DynViewMut<'_>,
        origins: Origins,
    ) -> Result<()> {
        // Elements are only moved, so all types of one size share the code.
        with_bits!(output.element_type(), Bits => {
            self.move_elements::<Bits>(input.bits().typed()?, output.bits().typed()?, origins)
        })
    }

    fn move_elements<T: Element>(
        &self,
        input: View<'_, T>,
        output: ViewMut<'_, T>,
        origins: Origins,
    ) -> Result<()> {
        let input = Batch::new(self.name(), input)?;
        let mut output = BatchMut::new(self.name(), output)?;
        let written = self.check_views(input.layout(), output.layout(), origins)?;
        if output.layout().shape.contains(&0) {
            return Ok(());
        }

        let input_view = ViewPlacement { layout: input.layout(), origin: origins.input };
        let output_view = ViewPlacement { layout: output.layout(), origin: origins.output };
        if self.is_inverse {
            let read = Rectangle {
                rows: self.input_range(written.rows),
                columns: self.input_range(written.columns),
            };
            let pairing = Pairing::new(output_view, input_view, self.factor, self.order);
            pairing.cover(&read, &mut |PlanePair { deep, wide }| {
                output.plane(deep.first, deep.shape).copy_from(input.plane(wide.first, wide.shape));
            });
        } else {
            let pairing = Pairing::new(input_view, output_view, self.factor, self.order);
            pairing.cover(&written, &mut |PlanePair { deep, wide }| {
                output.plane(wide.first, wide.shape).copy_from(input.plane(deep.first, deep.shape));
            });
        }
        Ok(())
    }

    /// Checks the views against the whole images, and returns what the output view holds.
    fn check_views(
        &self,
        input: BatchLayout,
        output: BatchLayout,
        origins: Origins,
    ) -> Result<Rectangle> {
        let expected = [input.shape[IMAGES], self.output_channels(input.shape[CHANNELS])?];
        require!(
            [output.shape[IMAGES], output.shape[CHANNELS]] == expected,
            self.name(),
            "input {:?} gives images and channels {expected:?}, not {:?}",
            input.shape,
            output.shape
        );
        check_rectangle(
            self.name(),
            ImagePart { shape: input.shape, origin: origins.input, whole_size: self.input_size() },
            ImagePart {
                shape: output.shape,
                origin: origins.output,
                whole_size: self.output_size(),
            },
            |_, outputs| self.input_range(outputs),
        )
    }

    fn wide_size(&self) -> [usize; 2] {
        self.deep_size.map(|len| len * self.factor)
    }
}

impl Stage for PixelShuffle {
    fn name(&self) -> &'static str {
        if self.is_inverse { "pixel_unshuffle" } else { "pixel_shuffle" }
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            IMAGES => outputs,
            CHANNELS => WHOLE_AXIS,
            _ => self.input_range(outputs),
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        if axis == CHANNELS { None } else { Some(1) }
    }

    fn load(&self, size: &[usize]) -> Load {
        /// What it costs to move one element between two strided planes.
        const OPERATIONS_PER_ELEMENT: f64 = 4.0;

        Load::new().operations(OPERATIONS_PER_ELEMENT).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        let origins = Origins::of_call(&call);
        let output = call.any_output()?;
        self.compute_any(call.any_input(0)?, output, origins)
    }
}
