//! The convolution descriptor: what a scheduler and a cost model need to know of a convolution.

use std::ops::Range;

use bandwise_view::Window;

use crate::error::Error;
use crate::geometry::{HORIZONTAL, MAX_SIDE, VERTICAL};
use crate::layout::{FilterLayout, VectorAxis};
use crate::ranges::Rectangle;
use crate::scheme::AnyScheme;

/// How a convolution is computed. It follows from the layer and the image size alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Method {
    /// One chain of fused multiply-adds over kernel rows, kernel columns and channels, in that
    /// order, with zeros for the padding. A widely dilated filter, or an image of one row or
    /// column, leaves those zeros out.
    Direct,
    /// The same chain, for a filter that keeps every channel to itself.
    Depthwise,
    /// Winograd's F(4×4, 3×3), on tiles anchored to the output's corner. It takes a quarter of
    /// the multiplications, or about half with a stride of 2. An output's error follows the largest
    /// input under its tile: with `M` that magnitude and `W` the sum of the magnitudes of the
    /// output's weights, it is about `1e-6 M W` for random weights, and at most
    /// `6e-5 (phases channels + 20) M W`, with at most 9 phases. A 1-D layer takes F(4, 3), which
    /// has about half the multiplications, and stays within the same bound.
    ///
    /// `M` is less than 64 times the largest input that the output itself reads. A tile where it
    /// would not be, or where a value is not finite or could overflow, gets the direct method.
    Winograd,
}

/// What Winograd's method does for a layer, as a cost model counts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct WinogradWork {
    /// The number of 3×3 convolutions with stride 1 that the layer is the sum of.
    pub phases: usize,
    /// The multiplications in one tile for each pair of an input and an output channel, over all
    /// phases.
    pub products: usize,
    /// The most tiles in a batch, if the weights are transformed again for each batch. It is `None`
    /// if the transformed weights are kept.
    pub batch_tiles: Option<usize>,
}

/// A convolution without its weights: its sizes, its geometry, and the kernel that computes it.
///
/// It borrows nothing, so a scheduler can keep it, and later give it to
/// [`Convolution::from_descriptor`](crate::Convolution::from_descriptor) with the filter. It has
/// all that the cost model, `bandwise_plan::Conv`, must be told.
#[derive(Clone, Copy, Debug)]
pub struct Descriptor {
    pub(crate) layout: FilterLayout,
    pub(crate) input: [usize; 2],
    pub(crate) output: [usize; 2],
    pub(crate) pad_before: [usize; 2],
    /// Present if the method is Winograd's.
    pub(crate) scheme: Option<AnyScheme>,
}

impl Descriptor {
    /// Describes a convolution that does not use Winograd's method. The sizes are those that
    /// [`Convolution::with_output_padding`](crate::Convolution::with_output_padding) takes.
    pub(crate) fn direct(
        layout: FilterLayout,
        input: [usize; 2],
        padding: [[usize; 2]; 2],
        output_padding: [usize; 2],
    ) -> Result<Self, Error> {
        let output = layout.geometry.output_size(layout.kernel, input, padding, output_padding)?;
        let [[top, _], [left, _]] = padding;
        Ok(Self { layout, input, output, pad_before: [top, left], scheme: None })
    }

    /// The convolution that gives the same output from the input without a border of zeros, which
    /// then counts as padding. The border is `[[top, bottom], [left, right]]`.
    ///
    /// There is none if the convolution is transposed, the border is larger than the input or is
    /// all of a 1-D input, or the padding would exceed 2³¹.
    #[must_use]
    pub fn padded_by(mut self, border: [[usize; 2]; 2]) -> Option<Self> {
        // A 1-D scheme reads its one row from the input.
        let loses_only_row =
            matches!(self.scheme, Some(AnyScheme::Line(_))) && border[VERTICAL] != [0; 2];
        if self.is_transposed() || loses_only_row {
            return None;
        }
        for (axis, [before, after]) in border.into_iter().enumerate() {
            self.input[axis] = self.input[axis].checked_sub(before.checked_add(after)?)?;
            self.pad_before[axis] += before;
            if self.pad_before[axis] > MAX_SIDE {
                return None;
            }
        }
        Some(self)
    }

    /// The input's `[rows, columns]`.
    #[must_use]
    #[inline]
    pub fn input_size(&self) -> [usize; 2] {
        self.input
    }

    /// The output's `[rows, columns]`.
    #[must_use]
    #[inline]
    pub fn output_size(&self) -> [usize; 2] {
        self.output
    }

    /// The channels of the input, over all groups.
    #[must_use]
    #[inline]
    pub fn input_channels(&self) -> usize {
        self.layout.inputs
    }

    /// The channels of the output, over all groups.
    #[must_use]
    #[inline]
    pub fn output_channels(&self) -> usize {
        self.layout.outputs
    }

    /// How many separate groups the channels form.
    #[must_use]
    #[inline]
    pub fn groups(&self) -> usize {
        self.layout.geometry.groups
    }

    /// Whether the convolution is transposed.
    #[must_use]
    #[inline]
    pub fn is_transposed(&self) -> bool {
        self.layout.geometry.transposed
    }

    /// The windows along the rows and along the columns. They have the padding before the image,
    /// but none after it: that shows in the [`output_size`](Self::output_size).
    #[must_use]
    #[inline]
    pub fn windows(&self) -> [Window; 2] {
        [self.window(VERTICAL), self.window(HORIZONTAL)]
    }

    #[inline]
    fn window(&self, axis: usize) -> Window {
        self.layout.geometry.window(axis, self.layout.kernel).padding(self.pad_before[axis], 0)
    }

    /// How the convolution is computed.
    #[must_use]
    #[inline]
    pub fn method(&self) -> Method {
        if self.scheme.is_some() {
            Method::Winograd
        } else if self.layout.is_depthwise() {
            Method::Depthwise
        } else {
            Method::Direct
        }
    }

    /// What the lanes of the kernel's vectors run across.
    #[must_use]
    #[inline]
    pub fn vector_axis(&self) -> VectorAxis {
        self.layout.vector_axis
    }

    /// The work of Winograd's method, if that is the [`method`](Self::method) of a 2-D layer. What
    /// it saves in a 1-D layer shows in the [`tap_fraction`](Self::tap_fraction).
    #[must_use]
    #[inline]
    pub fn winograd(&self) -> Option<WinogradWork> {
        let Some(AnyScheme::Square(scheme)) = self.scheme else { return None };
        Some(WinogradWork {
            phases: scheme.phases.count(),
            products: scheme.phases.products(),
            batch_tiles: if scheme.caches_weights() {
                None
            } else {
                Some(scheme.max_batch_tiles())
            },
        })
    }

    /// About what fraction of its taps a window multiplies, on average. It is below 1 only where
    /// the kernel leaves out taps that lie in the padding, or where Winograd's method saves
    /// multiplications in a 1-D layer.
    #[must_use]
    pub fn tap_fraction(&self) -> f64 {
        if let Some(AnyScheme::Line(scheme)) = self.scheme {
            return scheme.share_of_products();
        }
        let mut fraction = 1.0;
        for (axis, is_trimmed) in self.trims_padding().into_iter().enumerate() {
            if is_trimmed {
                fraction *= self.fraction_inside(axis);
            }
        }
        fraction
    }

    /// Regions waste no work if they are cut at multiples of this many rows and columns.
    #[must_use]
    #[inline]
    pub fn tile(&self) -> usize {
        self.scheme.map_or(1, |scheme| scheme.whole_tiles()[HORIZONTAL])
    }

    /// The input rows (`axis` 0) or columns (`axis` 1) that such a range of the output needs.
    ///
    /// # Panics
    /// If `axis` is above 1.
    #[must_use]
    #[inline]
    pub fn input_range(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let window = self.window(axis);
        let input_len = self.input[axis];
        let outputs = outputs.start..outputs.end.min(self.output[axis]);
        if outputs.is_empty() {
            0..0
        } else if self.is_transposed() {
            transposed_input_range(window, outputs, input_len)
        } else if let Some(scheme) = self.scheme {
            let step = scheme.whole_tiles()[axis];
            let whole_tiles = outputs.start / step * step..outputs.end.next_multiple_of(step);
            window.input_range(whole_tiles, input_len)
        } else {
            window.input_range(outputs, input_len)
        }
    }

    /// The pixels of the input that some pixels of the output need.
    #[inline]
    pub(crate) fn input_rectangle(&self, outputs: &Rectangle) -> Rectangle {
        Rectangle {
            rows: self.input_range(VERTICAL, outputs.rows.clone()),
            columns: self.input_range(HORIZONTAL, outputs.columns.clone()),
        }
    }

    /// Whether taps in the padding are left out along the rows, and along the columns. Otherwise
    /// they multiply zeros.
    pub(crate) fn trims_padding(&self) -> [bool; 2] {
        /// A smaller dilation makes borders so thin that the microkernels would be half empty.
        const MIN_DILATION: usize = 4;
        /// Trimming pays only if less than this fraction of the taps is left.
        const MAX_FRACTION: f64 = 0.9;

        let can_trim = !self.is_transposed()
            && self.scheme.is_none()
            && self.layout.vector_axis == VectorAxis::Outputs;
        if !can_trim {
            return [false; 2];
        }
        let is_widely_dilated =
            self.layout.geometry.dilation.iter().all(|&dilation| dilation >= MIN_DILATION);
        if is_widely_dilated
            && self.fraction_inside(VERTICAL) * self.fraction_inside(HORIZONTAL) < MAX_FRACTION
        {
            return [true; 2];
        }
        // Over an input of one row or column, all taps but one lie in the padding.
        [VERTICAL, HORIZONTAL].map(|axis| self.input[axis] == 1 && self.layout.kernel[axis] > 1)
    }

    /// About what fraction of the taps along an axis lies inside the image, over all outputs.
    fn fraction_inside(&self, axis: usize) -> f64 {
        let window = self.window(axis);
        let input_len = self.input[axis] as f64;
        // As the window slides over all outputs, each tap sweeps a stretch of this length.
        let sweep = (self.output[axis] * window.stride) as f64;
        let mut inside = 0.0;
        for tap in 0..window.size {
            let start = (tap * window.dilation) as f64 - window.pad_before as f64;
            let overlap = (start + sweep).min(input_len) - start.max(0.0);
            inside += overlap.max(0.0);
        }
        inside / (sweep * window.size as f64)
    }
}

/// The inputs of a transposed convolution whose windows overlap `outputs`, which is not empty. The
/// window of input `i` starts at `i * stride` in the output with its padding.
#[inline]
fn transposed_input_range(window: Window, outputs: Range<usize>, input_len: usize) -> Range<usize> {
    let first_output = outputs.start + window.pad_before;
    let last_output = outputs.end - 1 + window.pad_before;
    let earliest_window = (first_output + 1).saturating_sub(window.extent());
    let end = (last_output / window.stride + 1).min(input_len);
    earliest_window.div_ceil(window.stride).min(end)..end
}
