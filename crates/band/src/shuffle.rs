//! Pixel shuffle and unshuffle: trading channels for resolution.

use std::ops::Range;

use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, View, ViewMut, with_bits};

use crate::error::require;
use crate::plane::{CHANNELS, COLUMNS, Frame, Image, ImageMut, Line};
use crate::region::{Piece, check_region, pieces};
use crate::{Call, Error, Load, Origins, Result, Stage, WHOLE_AXIS};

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
    inverse: bool,
}

/// The first index and the lines of a plane.
type Place = ([usize; 4], [Line; 2]);

/// A row of the deep image is read once for each of its channels, so this many elements of it at a
/// time stay in the first-level cache.
const TILE_ELEMENTS: usize = 4096;

impl PixelShuffle {
    /// The shuffle of `[n, c * factor², rows, columns]` into
    /// `[n, c, rows * factor, columns * factor]`: ONNX's `DepthToSpace`.
    ///
    /// # Errors
    /// If `factor` is zero, or the output is too large to address.
    pub fn new(input_size: [usize; 2], factor: usize, order: ShuffleOrder) -> Result<Self> {
        let name = "pixel_shuffle";
        let fits = |len: usize| len.checked_mul(factor).is_some_and(|n| isize::try_from(n).is_ok());
        let grows = factor != 0 && [factor, input_size[0], input_size[1]].into_iter().all(fits);
        require!(grows, name, "an image of {input_size:?} cannot grow by a factor of {factor}");
        Ok(Self { deep_size: input_size, factor, order, inverse: false })
    }

    /// The unshuffle of `[n, c, rows, columns]` into
    /// `[n, c * factor², rows / factor, columns / factor]`: ONNX's `SpaceToDepth`.
    ///
    /// # Errors
    /// If `factor` does not divide the size.
    pub fn inverse(input_size: [usize; 2], factor: usize, order: ShuffleOrder) -> Result<Self> {
        let name = "pixel_unshuffle";
        let fits = factor != 0 && input_size.iter().all(|len| len % factor == 0);
        require!(fits, name, "an image of {input_size:?} is not whole blocks of {factor}");
        Ok(Self { inverse: true, ..Self::new(input_size.map(|len| len / factor), factor, order)? })
    }

    /// The rows and columns of the whole input.
    pub fn input_size(&self) -> [usize; 2] {
        if self.inverse { self.wide_size() } else { self.deep_size }
    }

    /// The rows and columns of the whole output.
    pub fn output_size(&self) -> [usize; 2] {
        if self.inverse { self.deep_size } else { self.wide_size() }
    }

    /// The number of channels that come of `input_channels`.
    ///
    /// # Errors
    /// If they are not whole blocks, or their number overflows.
    pub fn output_channels(&self, input_channels: usize) -> Result<usize> {
        let (factor, block) = (self.factor, self.factor * self.factor);
        let channels = if self.inverse {
            input_channels.checked_mul(block)
        } else {
            input_channels.is_multiple_of(block).then(|| input_channels / block)
        };
        let reason =
            format_args!("{input_channels} channels do not fit blocks of {factor}×{factor}");
        channels.ok_or_else(|| Error::invalid(self.name(), reason))
    }

    /// The input rows that these output rows need. Columns follow the same rule.
    pub fn input_range(&self, outputs: Range<usize>) -> Range<usize> {
        if outputs.is_empty() {
            0..0
        } else if self.inverse {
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

    fn compute_any(&self, input: DynView, output: DynViewMut, origins: Origins) -> Result<()> {
        with_bits!(output.element_type(), T => {
            let input = Image::<T>::new(self.name(), input.bits().typed()?)?;
            let mut output = ImageMut::new(self.name(), output.bits().typed()?)?;
            self.for_each_plane([input.frame(), output.frame()], origins, &mut |from, to| {
                output.plane(to.0, to.1).copy_from(input.plane(from.0, from.1));
            })
        })
    }

    fn wide_size(&self) -> [usize; 2] {
        self.deep_size.map(|len| len * self.factor)
    }

    /// Calls `copy` with matching planes of the input and the output, which cover the output.
    fn for_each_plane(
        &self,
        [input, output]: [Frame; 2],
        origins: Origins,
        copy: &mut dyn FnMut(Place, Place),
    ) -> Result<()> {
        let (name, from, to) = (self.name(), input.shape, output.shape);
        let expected = [from[0], self.output_channels(from[CHANNELS])?];
        let agree = to[..2] == expected;
        require!(agree, name, "input {from:?} gives images and channels {expected:?}, not {to:?}");
        let sizes = [self.input_size(), self.output_size()];
        let needed = |_, outputs| self.input_range(outputs);
        let region = check_region(name, [from, to], origins, sizes, needed)?;
        if output.shape.contains(&0) {
            return Ok(());
        }
        let (input, output) = ((input, origins.input), (output, origins.output));
        if self.inverse {
            let region = region.map(|outputs| self.input_range(outputs));
            Pairing::new(self, output, input).cover(region, &mut |deep, wide| copy(wide, deep));
        } else {
            Pairing::new(self, input, output).cover(region, copy);
        }
        Ok(())
    }
}

/// A view of the deep image and a view of the wide one, each with its origin.
struct Pairing {
    deep: (Frame, [usize; 2]),
    wide: (Frame, [usize; 2]),
    factor: usize,
    /// The distances among the deep channels between wide channels, and between a block's pixels.
    channel_step: usize,
    phase_step: usize,
}

impl Pairing {
    fn new(shuffle: &PixelShuffle, deep: (Frame, [usize; 2]), wide: (Frame, [usize; 2])) -> Self {
        let factor = shuffle.factor;
        let (channel_step, phase_step) = match shuffle.order {
            ShuffleOrder::ChannelMajor => (factor * factor, 1),
            ShuffleOrder::BlockMajor => (1, wide.0.shape[CHANNELS]),
        };
        Self { deep, wide, factor, channel_step, phase_step }
    }

    /// Covers a region of the wide image, in an order that suits both layouts.
    fn cover(&self, [rows, columns]: [Range<usize>; 2], copy: &mut dyn FnMut(Place, Place)) {
        let (deep, wide) = (self.deep.0, self.wide.0);
        let [images, channels, ..] = wide.shape;
        let planar = !deep.is_interleaved() && !wide.is_interleaved();
        let (group, tile) = if planar {
            (1, usize::MAX)
        } else {
            (channels, (TILE_ELEMENTS / deep.shape[CHANNELS]).max(64))
        };
        let tiles = pieces(columns, self.factor).flat_map(|Piece { blocks, phases }| {
            blocks.clone().step_by(tile).map(move |start| Piece {
                blocks: start..start.saturating_add(tile).min(blocks.end),
                phases: phases.clone(),
            })
        });
        for image in 0..images {
            for first in (0..channels).step_by(group) {
                for Piece { blocks, phases } in pieces(rows.clone(), self.factor) {
                    for block in blocks {
                        for tile in tiles.clone() {
                            for phase in phases.clone() {
                                self.row(image, first..first + group, [block, phase], &tile, copy);
                            }
                        }
                    }
                }
            }
        }
    }

    /// Covers some columns of the wide row that is `dy` into the block at deep row `y`.
    fn row(
        &self,
        image: usize,
        channels: Range<usize>,
        [y, dy]: [usize; 2],
        Piece { blocks, phases }: &Piece,
        copy: &mut dyn FnMut(Place, Place),
    ) {
        let (factor, [deep_top, deep_left], [top, left]) = (self.factor, self.deep.1, self.wide.1);
        let mut pair = |channel: usize, dx: usize, deep_inner: Line, wide_inner: Line| {
            let depth = channel * self.channel_step + (dy * factor + dx) * self.phase_step;
            let deep = [image, depth, y - deep_top, blocks.start - deep_left];
            let wide = [image, channel, y * factor + dy - top, blocks.start * factor + dx - left];
            let pixels = Line::along(COLUMNS, blocks.len());
            copy((deep, [pixels, deep_inner]), (wide, [pixels.step(factor), wide_inner]));
        };
        if self.wide.0.is_interleaved() {
            let line = Line::along(CHANNELS, channels.len());
            for dx in phases.clone() {
                pair(channels.start, dx, line.step(self.channel_step), line);
            }
        } else {
            let line = Line::along(CHANNELS, phases.len()).step(self.phase_step);
            for channel in channels {
                pair(channel, phases.start, line, Line::along(COLUMNS, phases.len()));
            }
        }
    }
}

impl Stage for PixelShuffle {
    fn name(&self) -> &'static str {
        if self.inverse { "pixel_unshuffle" } else { "pixel_shuffle" }
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        match axis {
            0 => outputs,
            1 => WHOLE_AXIS,
            _ => self.input_range(outputs),
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis != 1).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(4.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        let (origins, output) = (Origins::of(&call), call.any_output()?);
        self.compute_any(call.any_input(0)?, output, origins)
    }
}
