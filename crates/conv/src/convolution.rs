//! A filter applied to images of one size.

use std::ops::Range;

use bandwise_simd::{Activation, Isa};
use bandwise_view::Window;

use crate::error::{Error, require};
use crate::filter::{Filter, Geometry};
use crate::kernel::{self, Scheme, TILE};
use crate::outline::Outline;
use crate::patch::{Patch, Target};
use crate::staged;

/// The largest image side or padding. It keeps all index arithmetic far from overflow.
pub(crate) const MAX_SIDE: usize = 1 << 31;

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
    /// `6e-5 (phases channels + 20) M W`, with at most 9 phases.
    ///
    /// `M` is less than 64 times the largest input that the output itself reads. A tile where it
    /// would not be, or where a value is not finite or could overflow, gets the direct method.
    Winograd,
}

/// A [`Filter`] with its padding, bias and activation, for input images of one size.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Convolution<'a> {
    pub(crate) filter: &'a Filter,
    /// What stands in for the weights of a [blank](Filter::blank) filter.
    pub(crate) lent: Option<&'a [f32]>,
    pub(crate) input: [usize; 2],
    pub(crate) output: [usize; 2],
    pub(crate) pad_before: [usize; 2],
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) activation: Option<Activation>,
    pub(crate) choice: Choice,
}

/// Whether a layer uses Winograd's method.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Choice {
    /// Weighed only when needed, since the caller may yet turn the method off.
    Open,
    Made(Option<Scheme>),
}

impl<'a> Convolution<'a> {
    /// For an input of `[rows, columns]` with `[[top, bottom], [left, right]]` padding. The
    /// padding of a transposed convolution is cut from its output.
    ///
    /// # Errors
    /// If the kernel does not fit the padded input, or a side or padding is above 2³¹.
    pub fn new(
        filter: &'a Filter,
        input: [usize; 2],
        padding: [[usize; 2]; 2],
    ) -> Result<Self, Error> {
        Self::with_output_padding(filter, input, padding, [0; 2])
    }

    /// As [`new`](Self::new), with `extra` rows and columns at the end of a transposed
    /// convolution's output.
    ///
    /// # Errors
    /// As for [`new`](Self::new), and if an ordinary convolution is given any.
    pub fn with_output_padding(
        filter: &'a Filter,
        input: [usize; 2],
        padding: [[usize; 2]; 2],
        extra: [usize; 2],
    ) -> Result<Self, Error> {
        let output = output_size(filter.geometry(), filter.kernel(), input, padding, extra)?;
        let (pad_before, choice) = ([padding[0][0], padding[1][0]], Choice::Open);
        Ok(Self {
            filter,
            lent: None,
            input,
            output,
            pad_before,
            bias: None,
            activation: None,
            choice,
        })
    }

    /// Adds one value to each output channel.
    pub fn bias(self, bias: &'a [f32]) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Applies an activation.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Sets whether [`Method::Winograd`] may be used, as it is by default.
    pub fn winograd(self, allowed: bool) -> Self {
        let scheme = if allowed { Scheme::if_it_pays(self.filter, self.output) } else { None };
        Self { choice: Choice::Made(scheme), ..self }
    }

    /// How it is computed.
    #[must_use]
    pub fn method(&self) -> Method {
        self.outline().method()
    }

    /// The output's `[rows, columns]`.
    #[must_use]
    pub fn output_size(&self) -> [usize; 2] {
        self.output
    }

    /// Regions waste no work if they are cut at multiples of this many rows and columns.
    #[must_use]
    pub fn tile(&self) -> usize {
        if self.scheme().is_some() { TILE } else { 1 }
    }

    /// The input rows (`axis` 0) or columns (`axis` 1) that these of the output need.
    ///
    /// # Panics
    /// If `axis` is above 1.
    #[must_use]
    pub fn input_range(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        self.outline().input_range(axis, outputs)
    }

    /// Its geometry and its work, for a scheduler.
    #[must_use]
    pub fn outline(&self) -> Outline {
        Outline::new(self)
    }

    /// The elements of scratch that suffice for an output region of up to
    /// `[channels, rows, columns]`, with any strides.
    #[must_use]
    pub fn scratch_len(&self, region: [usize; 3]) -> usize {
        staged::scratch_len(self, region) + self.channels_last_scratch_len(region, 1)
    }

    /// The same if every view is channels-last, and the input comes in up to `patches` parts.
    #[must_use]
    pub fn channels_last_scratch_len(&self, region: [usize; 3], patches: usize) -> usize {
        kernel::scratch_len(self, region, patches)
    }

    /// Overwrites `target` with its region of
    /// `activation(convolution + bias + residual) + residual_after`.
    ///
    /// The input's channels are those of `input`'s patches, one after another, so a concatenation
    /// needs no copy. Each patch must hold the region's [`input_range`](Self::input_range).
    ///
    /// # Errors
    /// If the region is not part of the output or does not start at the filter's
    /// [`channel_step`](Filter::channel_step), a patch lacks what the region needs, the channels
    /// or the bias do not fit the filter, or `scratch` is too short.
    pub fn compute(
        &self,
        isa: Isa,
        input: &[Patch<'_>],
        target: Target<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let layer = &Self { choice: Choice::Made(self.scheme()), ..*self };
        if kernel::takes_in_place(input, &target) {
            kernel::compute(layer, isa, input, target, scratch)
        } else {
            staged::compute(layer, isa, input, target, scratch)
        }
    }

    /// The filter's packed taps.
    #[inline]
    pub(crate) fn weights(&self) -> &'a [f32] {
        self.lent.unwrap_or(&self.filter.innermost().weights)
    }

    /// Present if the method is Winograd's.
    #[inline]
    pub(crate) fn scheme(&self) -> Option<Scheme> {
        match self.choice {
            Choice::Open => Scheme::if_it_pays(self.filter, self.output),
            Choice::Made(scheme) => scheme,
        }
    }

    pub(crate) fn window(&self, axis: usize) -> Window {
        self.filter.geometry().window(axis, self.filter.kernel()).padding(self.pad_before[axis], 0)
    }

    /// The most inputs along an axis that so many neighbouring outputs read.
    pub(crate) fn most_inputs(&self, axis: usize, outputs: usize) -> usize {
        let (window, outputs) = (self.window(axis), outputs + 2 * (self.tile() - 1));
        let most = match self.filter.geometry().transposed {
            true => (outputs + window.extent()).div_ceil(window.stride),
            false => outputs * window.stride + window.extent(),
        };
        most.min(self.input[axis])
    }

    /// Everything that the kernels rely on, but for strides and scratch.
    pub(crate) fn check(&self, input: &[Patch<'_>], target: &Target<'_>) -> Result<(), Error> {
        let (filter, shape, origin) = (self.filter, target.view.shape(), target.origin);
        let whole = [filter.output_channels(), self.output[0], self.output[1]];
        require!(
            shape.len() == 3 && (0..3).all(|axis| target.range(axis).end <= whole[axis]),
            "a region of {shape:?} at {origin:?} is not part of the output {whole:?}"
        );
        if self.lent.is_some() || self.weights().is_empty() {
            let (len, shape) = (self.lent.map_or(0, <[f32]>::len), self.lent_shape());
            require!(len == shape[0] * shape[1], "{len} weights were lent, not {shape:?}");
        }
        let step = filter.channel_step();
        require!(
            origin[0].is_multiple_of(step),
            "a region must start at a multiple of {step} channels, not at {}",
            origin[0]
        );
        let channels = input.iter().map(Patch::channels).fold(0, usize::saturating_add);
        let expected = filter.input_channels();
        require!(
            channels == expected,
            "the input has {channels} channels, but the weights expect {expected}"
        );
        if let Some(len) = self.bias.map(<[f32]>::len) {
            require!(len == whole[0], "the bias has {len} values for {} output channels", whole[0]);
        }
        let region = [target.range(1), target.range(2)];
        let outline = self.outline();
        let needed = [0, 1].map(|axis| outline.input_range(axis, region[axis].clone()));
        input.iter().try_for_each(|patch| patch.check_holds("input", &needed))?;
        for residual in target.residuals() {
            let channels = residual.channels();
            require!(
                channels == shape[0],
                "the residual has {channels} channels, but the region has {}",
                shape[0]
            );
            residual.check_holds("residual", &region)?;
        }
        Ok(())
    }
}

/// The arguments are those of [`Convolution::with_output_padding`].
pub(crate) fn output_size(
    geometry: Geometry,
    kernel: [usize; 2],
    input: [usize; 2],
    padding: [[usize; 2]; 2],
    extra: [usize; 2],
) -> Result<[usize; 2], Error> {
    require!(
        geometry.transposed || extra == [0; 2],
        "only a transposed convolution has output padding"
    );
    let lens = [input, extra, padding[0], padding[1], kernel];
    require!(
        lens.as_flattened().iter().all(|&len| len <= MAX_SIDE),
        "size {input:?}, padding {padding:?} and output padding {extra:?} must not exceed {MAX_SIDE}"
    );
    let mut output = [0; 2];
    for (axis, [before, after]) in padding.into_iter().enumerate() {
        let window = geometry.window(axis, kernel).padding(before, after);
        output[axis] = if geometry.transposed {
            let spread =
                input[axis].saturating_sub(1) * window.stride + window.extent() + extra[axis];
            require!(
                input[axis] != 0 && spread > before + after,
                "padding {padding:?} leaves nothing of the transposed convolution of {input:?}"
            );
            spread - before - after
        } else {
            window.output_len(input[axis])?
        };
    }
    Ok(output)
}
