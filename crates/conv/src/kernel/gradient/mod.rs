//! The gradient of a convolution's weights: `Σ input[pixel + tap] · gradient[pixel]` over a batch.
//!
//! The batch is cut into parts, by its shapes alone, and the caller adds their sums. Within a part
//! each weight has one chain of multiply-adds, so no cut by channels changes a bit.

mod depthwise;
mod direct;
pub(super) mod outer;

use std::ops::Range;

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use super::{Raster, Scheme, TILE, winograd};
use crate::convolution::{Choice, Convolution, MAX_SIDE};
use crate::error::{Error, require};
use crate::filter::{Filter, Geometry};

const MOST_PARTS: usize = 64;
/// With fewer pixels, ending a part would cost more than a few percent of it.
const LEAST_PIXELS: usize = 2048;
/// The sums of all parts have at most this many elements, unless there is only one.
const MOST_SUMS: usize = 1 << 20;
/// The most input or output channels that are worked on together.
pub(super) const BLOCK: usize = 128;

/// The gradient of an ordinary convolution's weights, for a batch of one shape.
#[derive(Debug)]
pub struct WeightGradient {
    filter: Filter,
    images: usize,
    input: [usize; 2],
    output: [usize; 2],
    pad_before: [usize; 2],
    scheme: Option<Scheme>,
}

/// A checked request: some input and output channels of one group, or any of a depthwise filter,
/// over one part. All of these are readable in the batches, and writable in the sums.
pub(super) struct Task<'a> {
    pub(super) layer: &'a Convolution<'a>,
    pub(super) isa: Isa,
    /// The inputs and the gradients of the outputs, and the first of the task's channels in each.
    batches: [(&'a View<'a, f32>, usize); 2],
    pub(super) channels: [usize; 2],
    /// The rows of outputs or of tiles, counted through the whole batch.
    strips: Range<usize>,
    /// The task's first sum, and the steps to the next tap and to the next input channel.
    sums: (*mut f32, [isize; 2]),
}

impl Task<'_> {
    /// Its channels of one image's input, and of that image's gradient.
    pub(super) fn rasters(&self, image: usize) -> [Raster; 2] {
        [0, 1].map(|side| {
            let (view, first) = self.batches[side];
            let strides = view.strides();
            Raster {
                start: view
                    .as_ptr()
                    .wrapping_offset(image as isize * strides[0])
                    .wrapping_add(first),
                channels: self.channels[side],
                first_row: 0,
                rows: view.shape()[1],
                row_stride: strides[1],
                pixel_stride: strides[2],
            }
        })
    }

    /// Its channels of the input, counted among all of the input's.
    pub(super) fn input_channels(&self) -> Range<usize> {
        let first = self.batches[0].1;
        first..first + self.channels[0]
    }

    /// Each image that has some of its strips, and those, if an image has so many.
    pub(super) fn images(&self, each: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
        super::row_runs(&self.strips, each).map(|run| (run.row, run.columns))
    }

    /// Where the sums of a tap and an input channel start.
    #[inline(always)]
    pub(super) fn sums(&self, tap: usize, input: usize) -> *mut f32 {
        let (start, strides) = self.sums;
        start.wrapping_offset(tap as isize * strides[0] + input as isize * strides[1])
    }
}

#[doc(hidden)]
impl WeightGradient {
    /// `sizes` are the rows and columns of the input, of the output, and of the padding before.
    pub fn new(
        weights: &[usize],
        geometry: Geometry,
        images: usize,
        sizes: [[usize; 2]; 3],
        winograd: bool,
    ) -> Result<Self, Error> {
        let (filter, [input, output, pad_before]) = (Filter::blank(weights, geometry)?, sizes);
        let fits = sizes.as_flattened().iter().chain([&images]).all(|&len| len <= MAX_SIDE);
        let is_empty = images == 0 || input.contains(&0) || output.contains(&0);
        require!(
            fits && !is_empty && !geometry.transposed,
            "no weight gradient for {images} images of {sizes:?}"
        );
        let scheme =
            Scheme::if_it_pays(&filter, [output[0] * images, output[1]]).filter(|_| winograd);
        Ok(Self { filter, images, input, output, pad_before, scheme })
    }

    fn strips(&self) -> usize {
        self.images * self.output[0].div_ceil(if self.scheme.is_some() { TILE } else { 1 })
    }

    /// That of the sums: `[parts, taps, inputs / groups, outputs]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 4] {
        let (filter, pixels) =
            (&self.filter, (self.images * self.output[0]).saturating_mul(self.output[1]));
        let [taps, inputs, outputs] = [
            filter.taps(),
            filter.input_channels() / filter.geometry().groups,
            filter.output_channels(),
        ];
        let most =
            (pixels / LEAST_PIXELS).min(MOST_SUMS / (taps * inputs * outputs)).min(self.strips());
        [1 << most.clamp(1, MOST_PARTS).ilog2(), taps, inputs, outputs]
    }

    /// Regions of the sums waste little work if they start at multiples of these channels.
    #[must_use]
    pub fn channel_steps(&self) -> [usize; 2] {
        let (filter, is_grouped) = (&self.filter, self.filter.geometry().groups > 1);
        [BLOCK / 2, if is_grouped { filter.channel_step() } else { BLOCK / 2 }]
    }

    /// The time that so many inputs and outputs take in one part, in multiply-adds at the peak.
    #[must_use]
    pub fn effort(&self, [inputs, outputs]: [usize; 2]) -> f64 {
        let (strips, lanes) =
            (self.strips() as f64 / self.shape()[0] as f64, outputs.next_multiple_of(LANES));
        match self.scheme {
            Some(scheme) => {
                strips
                    * self.output[1].div_ceil(TILE) as f64
                    * winograd::gradient::tile_effort(scheme, [inputs, lanes])
            }
            None => {
                strips
                    * self.output[1] as f64
                    * (self.filter.taps() * (inputs + 2) * (lanes + 4)) as f64
            }
        }
    }

    /// The most inputs and outputs of one task.
    fn block(&self) -> [usize; 2] {
        let [.., inputs, outputs] = self.shape();
        let most =
            self.scheme.map_or(direct::most_inputs(&self.filter), winograd::gradient::most_inputs);
        [inputs.min(most), outputs.min(BLOCK)]
    }

    /// The elements of scratch that suffice for any region.
    #[must_use]
    pub fn scratch_len(&self) -> usize {
        let rooms = match self.scheme {
            Some(scheme) => winograd::gradient::rooms(scheme, self.block()),
            None => direct::rooms(self.filter.taps(), self.block()),
        };
        rooms.iter().sum()
    }

    /// Overwrites a region of the sums, which starts at `origin` and has all taps. The batches are
    /// `[images, rows, columns, channels]`. In all three the last axis is contiguous.
    pub fn compute(
        &self,
        isa: Isa,
        batches: [&View<'_, f32>; 2],
        origin: [usize; 4],
        mut sums: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (filter, whole, size) = (&self.filter, self.shape(), sums.shape());
        let is_contiguous = |view: &View<'_, f32>| {
            view.rank() == 4 && (view.shape()[3] == 1 || view.strides()[3] == 1)
        };
        let sides = [(self.input, filter.input_channels()), (self.output, whole[3])];
        for (view, ([rows, columns], channels)) in batches.iter().zip(sides) {
            let shape = [self.images, rows, columns, channels];
            require!(
                view.shape() == shape && is_contiguous(view),
                "a batch must be {shape:?}, with contiguous channels"
            );
        }
        let fits = is_contiguous(&sums.view())
            && size[1] == whole[1]
            && (0..4).all(|axis| origin[axis].saturating_add(size[axis]) <= whole[axis]);
        require!(fits, "a region of {size:?} at {origin:?} is not part of the sums {whole:?}");
        require!(scratch.len() >= self.scratch_len(), "the scratch is too short");

        let Self { input, output, pad_before, .. } = *self;
        let layer = &Convolution {
            filter,
            lent: None,
            input,
            output,
            pad_before,
            bias: None,
            activation: None,
            choice: Choice::Made(self.scheme),
        };
        let [parts, _, inputs, outputs] =
            [0, 1, 2, 3].map(|axis| origin[axis]..origin[axis] + size[axis]);
        let (strides, start) = ([0, 1, 2].map(|axis| sums.strides()[axis]), sums.as_mut_ptr());
        let (per_group, block) = (
            whole[3] / if filter.is_depthwise() { 1 } else { filter.geometry().groups },
            self.block(),
        );
        for part in parts.clone() {
            let strips = part * self.strips() / whole[0]..(part + 1) * self.strips() / whole[0];
            for group in outputs.start / per_group..outputs.end.div_ceil(per_group) {
                let own =
                    outputs.start.max(group * per_group)..outputs.end.min((group + 1) * per_group);
                for (from, to) in blocks(&inputs, block[0])
                    .flat_map(|from| blocks(&own, block[1]).map(move |to| (from.clone(), to)))
                {
                    let corner = (part - parts.start) as isize * strides[0]
                        + (from.start - inputs.start) as isize * strides[2];
                    let read = if filter.is_depthwise() {
                        to.clone()
                    } else {
                        group * whole[2] + from.start..group * whole[2] + from.end
                    };
                    let task = Task {
                        layer,
                        isa,
                        batches: [(batches[0], read.start), (batches[1], to.start)],
                        channels: [read.len(), to.len()],
                        strips: strips.clone(),
                        sums: (
                            start.wrapping_offset(corner).wrapping_add(to.start - outputs.start),
                            [strides[1], strides[2]],
                        ),
                    };
                    match self.scheme {
                        Some(scheme) => winograd::gradient::run(&task, scheme, scratch),
                        None if filter.is_depthwise() => isa.run(depthwise::Sums(&task)),
                        None => isa.run(direct::Sums(&task, scratch)),
                    }
                }
            }
        }
        Ok(())
    }
}

/// Cuts channels into blocks of at most `most`, which hold whole vectors if they can.
fn blocks(channels: &Range<usize>, most: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let (Range { start, end }, unit) =
        (channels.clone(), if most.is_multiple_of(LANES) { LANES } else { 1 });
    even_parts((end - start).div_ceil(unit), most / unit)
        .map(move |units| start + units.start * unit..end.min(start + units.end * unit))
}

/// Cuts scratch into rooms of these lengths.
pub(super) fn split<const N: usize>(mut scratch: &mut [f32], lens: [usize; N]) -> [&mut [f32]; N] {
    lens.map(|len| scratch.split_off_mut(..len).expect("the scratch was checked"))
}
