//! The gradient of a convolution's weights: checks a request, and cuts it into tasks.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_matmul::kernel::even_parts;
use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use crate::descriptor::Descriptor;
use crate::error::{Error, require};
use crate::filter::Filter;
use crate::geometry::{Geometry, MAX_SIDE, VERTICAL};
use crate::kernel::gradient::{BatchChannels, MAX_CHANNELS, Task, depthwise, direct};
use crate::kernel::winograd;
use crate::layer::Layer;
use crate::ranges::{group_range, groups_touching, intersection};
use crate::scheme::{AnyScheme, Scheme, TILE};

/// The most parts that a batch is cut into.
const MAX_PARTS: usize = 64;
/// The fewest pixels of a part. With fewer, writing out its sums would take more than a few percent
/// of its time.
const MIN_PART_PIXELS: usize = 2048;
/// The sums of all parts have at most this many elements, unless there is only one part.
const MAX_SUMS: usize = 1 << 20;

/// The sizes of a batch that a convolution is applied to. Pairs are `[rows, columns]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchSizes {
    /// The number of images.
    pub images: usize,
    /// The size of each input image.
    pub input: [usize; 2],
    /// The size of each output image.
    pub output: [usize; 2],
    /// The padding above the input, and to its left.
    pub pad_before: [usize; 2],
}

/// The gradient of an ordinary convolution's weights, for a batch of one shape.
///
/// The gradient of a weight is `Σ input[pixel + tap] · gradient[pixel]` over the batch, where
/// `gradient` is that of the convolution's output. The batch is cut into *parts*, by its shapes
/// alone. [`compute`](Self::compute) gives each part's sums, and the caller adds them. Within a
/// part each weight has one chain of multiply-adds, so no cut by channels changes a bit.
///
/// ```
/// use bandwise_conv::{BatchSizes, Geometry, WeightGradient};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let sizes = BatchSizes { images: 1, input: [1, 3], output: [1, 2], pad_before: [0, 0] };
/// let weight_gradient = WeightGradient::new(&[1, 1, 1, 2], Geometry::new(), sizes)?;
/// assert_eq!(weight_gradient.shape(), [1, 2, 1, 1]);
///
/// let input = View::from_slice(&[1.0, 2.0, 3.0], &[1, 1, 3, 1])?;
/// let gradient = View::from_slice(&[10.0, 1.0], &[1, 1, 2, 1])?;
/// let mut sums = [0.0; 2];
/// let region = ViewMut::from_slice(&mut sums, &weight_gradient.shape())?;
/// let mut scratch = vec![0.0; weight_gradient.scratch_len()];
/// weight_gradient.compute(Isa::best(), &input, &gradient, [0; 4], region, &mut scratch)?;
/// assert_eq!(sums, [12.0, 23.0]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct WeightGradient {
    /// A filter of the weights' shape, which holds none.
    filter: Filter,
    sizes: BatchSizes,
    /// Present if the method is Winograd's.
    scheme: Option<Scheme>,
}

impl WeightGradient {
    /// The gradient of weights whose `shape` is `[outputs, inputs / groups, rows, columns]`.
    ///
    /// # Errors
    /// As for [`Filter::new`], and if the geometry is transposed, the batch is empty, or one of its
    /// sizes is above 2³¹.
    pub fn new(shape: &[usize], geometry: Geometry, sizes: BatchSizes) -> Result<Self, Error> {
        let filter = Filter::for_runtime_weights(shape, geometry)?;
        let BatchSizes { images, input, output, pad_before } = sizes;
        let lens = [input, output, pad_before];
        let fits = images <= MAX_SIDE && lens.as_flattened().iter().all(|&len| len <= MAX_SIDE);
        let is_empty = images == 0 || input.contains(&0) || output.contains(&0);
        require!(
            fits && !is_empty && !geometry.transposed,
            "no weight gradient for {images} images of {input:?}, with outputs of {output:?} and \
             padding {pad_before:?}"
        );
        Ok(Self { filter, sizes, scheme: None }.winograd(true))
    }

    /// Sets whether Winograd's method may be used, as it is by default.
    #[must_use]
    pub fn winograd(self, allowed: bool) -> Self {
        let BatchSizes { images, output: [rows, columns], .. } = self.sizes;
        let stacked_output = [images * rows, columns];
        let scheme =
            if allowed { Scheme::if_it_pays(&self.filter.layout, stacked_output) } else { None };
        Self { scheme, ..self }
    }

    /// The shape of the sums: `[parts, taps, inputs / groups, outputs]`.
    #[must_use]
    pub fn shape(&self) -> [usize; 4] {
        let layout = &self.filter.layout;
        [self.parts(), layout.taps(), layout.group_inputs(), layout.outputs]
    }

    /// Regions of the sums waste little work if they start at multiples of this many inputs.
    #[must_use]
    pub fn input_channel_step(&self) -> usize {
        MAX_CHANNELS / 2
    }

    /// Regions of the sums waste little work if they start at multiples of this many outputs.
    #[must_use]
    pub fn output_channel_step(&self) -> usize {
        let is_grouped = self.filter.geometry().groups > 1;
        if is_grouped { self.filter.channel_step() } else { MAX_CHANNELS / 2 }
    }

    /// The time that this many input and output channels take in one part, as a number of
    /// multiply-adds at the core's peak.
    #[must_use]
    pub fn cost(&self, inputs: usize, outputs: usize) -> f64 {
        /// Copying a pixel's gradient costs as much as this many more input channels.
        const GRADIENT_COPY: usize = 2;
        /// Copying a pixel's window costs as much as this many more output channels.
        const WINDOW_COPY: usize = 4;

        let strips_per_part = self.strips() as f64 / self.parts() as f64;
        let padded_outputs = outputs.next_multiple_of(LANES);
        let [_, width] = self.sizes.output;
        if let Some(scheme) = self.scheme {
            let tile_cost = winograd::gradient::tile_cost(scheme, inputs, padded_outputs);
            strips_per_part * width.div_ceil(TILE) as f64 * tile_cost
        } else {
            let taps = self.filter.layout.taps();
            let pixel_cost = taps * (inputs + GRADIENT_COPY) * (padded_outputs + WINDOW_COPY);
            strips_per_part * width as f64 * pixel_cost as f64
        }
    }

    /// The elements of scratch that suffice for any region.
    #[must_use]
    pub fn scratch_len(&self) -> usize {
        let inputs = self.max_task_inputs();
        let outputs = self.max_task_outputs();
        let taps = self.filter.layout.taps();
        // Winograd's method leaves some tiles to the direct kernel, which reuses its scratch.
        let direct_inputs = inputs.min(direct::max_inputs(taps));
        let direct_len = direct::scratch_lens(taps, direct_inputs, outputs).total();
        let Some(scheme) = self.scheme else {
            return direct_len;
        };
        direct_len.max(winograd::gradient::scratch_lens(scheme, inputs, outputs).total())
    }

    /// Overwrites a region of the sums, which starts at `origin` and has all taps.
    ///
    /// `input` is the convolution's input, and `gradient` is the gradient of its output. Both are
    /// `[images, rows, columns, channels]`. In all three views the last axis is contiguous.
    ///
    /// # Errors
    /// If a batch has another shape, the region is not part of the sums or lacks a tap, a last axis
    /// is not contiguous, or `scratch` is too short.
    pub fn compute(
        &self,
        isa: Isa,
        input: &View<'_, f32>,
        gradient: &View<'_, f32>,
        origin: [usize; 4],
        mut sums: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let layout = self.filter.layout;
        self.check_batch(input, self.sizes.input, layout.inputs)?;
        self.check_batch(gradient, self.sizes.output, layout.outputs)?;
        self.check_region(&sums.view(), origin)?;
        require!(scratch.len() >= self.scratch_len(), "the scratch is too short");

        let [parts, _, inputs, outputs] =
            [0, 1, 2, 3].map(|axis| origin[axis]..origin[axis] + sums.shape()[axis]);
        let [part_stride, tap_stride, input_stride] = [0, 1, 2].map(|axis| sums.strides()[axis]);
        let first_sum = sums.as_mut_ptr();
        let layer = &self.layer();

        for part in parts.clone() {
            let strips = self.strips_of(part);
            self.for_each_block(&inputs, &outputs, |block| {
                let offset = (part - parts.start) as isize * part_stride
                    + (block.group_inputs.start - inputs.start) as isize * input_stride
                    + (block.outputs.start - outputs.start) as isize;
                let task = Task {
                    layer,
                    isa,
                    input: BatchChannels::new(input, &block.inputs),
                    gradient: BatchChannels::new(gradient, &block.outputs),
                    strips: strips.clone(),
                    first_sum: first_sum.wrapping_offset(offset),
                    tap_stride,
                    input_stride,
                };
                // SAFETY: the checks above make the task valid, and its kernel suits the layer.
                unsafe {
                    match self.scheme {
                        Some(scheme) => winograd::gradient::run(&task, scheme, scratch),
                        None if layout.is_depthwise() => depthwise::run(&task),
                        None => direct::run(&task, scratch),
                    }
                }
            });
        }
        Ok(())
    }

    fn check_batch(
        &self,
        batch: &View<'_, f32>,
        [rows, columns]: [usize; 2],
        channels: usize,
    ) -> Result<(), Error> {
        let shape = [self.sizes.images, rows, columns, channels];
        require!(
            batch.shape() == shape && has_contiguous_channels(batch),
            "a batch must be {shape:?}, with contiguous channels"
        );
        Ok(())
    }

    fn check_region(&self, region: &View<'_, f32>, origin: [usize; 4]) -> Result<(), Error> {
        let whole = self.shape();
        let size = region.shape();
        let fits = has_contiguous_channels(region)
            && size[1] == self.filter.layout.taps()
            && (0..4).all(|axis| origin[axis].saturating_add(size[axis]) <= whole[axis]);
        require!(fits, "a region of {size:?} at {origin:?} is not part of the sums {whole:?}");
        Ok(())
    }

    fn layer(&self) -> Layer<'_> {
        let BatchSizes { input, output, pad_before, .. } = self.sizes;
        let layout = self.filter.layout;
        let scheme = self.scheme.map(AnyScheme::Square);
        let descriptor = Descriptor { layout, input, output, pad_before, scheme };
        Layer::new(&self.filter, &descriptor)
    }

    /// The strips of the whole batch: its rows of outputs, or of tiles for Winograd's method.
    fn strips(&self) -> usize {
        let strip_rows = if self.scheme.is_some() { TILE } else { 1 };
        self.sizes.images * self.sizes.output[VERTICAL].div_ceil(strip_rows)
    }

    /// The number of parts, which is a power of two.
    fn parts(&self) -> usize {
        let layout = &self.filter.layout;
        let BatchSizes { images, output: [rows, columns], .. } = self.sizes;
        let pixels = (images * rows).saturating_mul(columns);
        let weights = layout.taps() * layout.group_inputs() * layout.outputs;
        let max_parts = (pixels / MIN_PART_PIXELS).min(MAX_SUMS / weights).min(self.strips());
        1 << max_parts.clamp(1, MAX_PARTS).ilog2()
    }

    fn strips_of(&self, part: usize) -> Range<usize> {
        let strips = self.strips();
        let parts = self.parts();
        part * strips / parts..(part + 1) * strips / parts
    }

    fn max_task_inputs(&self) -> usize {
        let layout = &self.filter.layout;
        let limit = match self.scheme {
            Some(scheme) => winograd::gradient::max_inputs(scheme),
            None => direct::max_inputs(layout.taps()),
        };
        layout.group_inputs().min(limit)
    }

    fn max_task_outputs(&self) -> usize {
        self.filter.layout.outputs.min(MAX_CHANNELS)
    }

    /// Cuts the channels of a region of the sums into those of single tasks.
    fn for_each_block(
        &self,
        inputs: &Range<usize>,
        outputs: &Range<usize>,
        mut visit: impl FnMut(ChannelBlock),
    ) {
        let layout = &self.filter.layout;
        let max_inputs = self.max_task_inputs();
        let max_outputs = self.max_task_outputs();
        // The depthwise kernel takes channels of many groups at once.
        let group_len = if layout.is_depthwise() { layout.outputs } else { layout.group_outputs() };

        for group in groups_touching(outputs, group_len) {
            let group_outputs = intersection(outputs, &group_range(group, group_len));
            let first_input = group * layout.group_inputs();
            for group_inputs in cut_channels(inputs, max_inputs) {
                for outputs in cut_channels(&group_outputs, max_outputs) {
                    let inputs = if layout.is_depthwise() {
                        outputs.clone()
                    } else {
                        first_input + group_inputs.start..first_input + group_inputs.end
                    };
                    visit(ChannelBlock { inputs, group_inputs: group_inputs.clone(), outputs });
                }
            }
        }
    }
}

/// The channels of one task.
struct ChannelBlock {
    /// The channels of the input that it reads.
    inputs: Range<usize>,
    /// The input channels as the sums count them: within their group.
    group_inputs: Range<usize>,
    outputs: Range<usize>,
}

/// Whether a view has four axes, of which the last is contiguous.
fn has_contiguous_channels(view: &View<'_, f32>) -> bool {
    view.rank() == 4 && (view.shape()[3] == 1 || view.strides()[3] == 1)
}

/// Cuts channels evenly into blocks of at most `max_len`, which hold whole vectors if they can.
fn cut_channels(channels: &Range<usize>, max_len: usize) -> impl Iterator<Item = Range<usize>> {
    let Range { start, end } = *channels;
    let unit = if max_len.is_multiple_of(LANES) { LANES } else { 1 };
    even_parts((end - start).div_ceil(unit), max_len / unit)
        .map(move |units| start + units.start * unit..end.min(start + units.end * unit))
}
