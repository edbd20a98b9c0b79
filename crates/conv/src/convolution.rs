//! A filter applied to images of one size.

use std::ops::Range;

use bandwise_simd::{Activation, Isa};

use crate::descriptor::{Descriptor, Method};
use crate::error::Error;
use crate::filter::Filter;
use crate::kernel::planar::{self, Planar};
use crate::layer::Layer;
use crate::patch::{Patch, Target};
use crate::scheme::AnyScheme;
use crate::{dispatch, staged};

/// A [`Filter`] with its padding, bias and activation, for input images of one size.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Convolution<'a> {
    pub(crate) layer: Layer<'a>,
}

impl<'a> Convolution<'a> {
    /// A convolution of an input of `[rows, columns]` with `[[top, bottom], [left, right]]`
    /// padding. The padding of a transposed convolution is cut from its output.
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

    /// A convolution as [`new`](Self::new) makes it, with `output_padding` more rows and columns at
    /// the end of its output if it is transposed.
    ///
    /// # Errors
    /// As for [`new`](Self::new), and if an ordinary convolution is given output padding.
    pub fn with_output_padding(
        filter: &'a Filter,
        input: [usize; 2],
        padding: [[usize; 2]; 2],
        output_padding: [usize; 2],
    ) -> Result<Self, Error> {
        let direct = Descriptor::direct(filter.layout, input, padding, output_padding)?;
        Ok(Self { layer: Layer::new(filter, &direct) }.winograd(true))
    }

    /// The convolution that a descriptor describes, with no bias and no activation. The filter is
    /// the one that the descriptor came from, or another of its shape and geometry.
    ///
    /// # Panics
    /// If the filter has another shape or geometry.
    pub fn from_descriptor(descriptor: &Descriptor, filter: &'a Filter) -> Self {
        // The kernels trust the output size and the scheme, which follow from the layout.
        assert!(descriptor.layout == filter.layout, "the descriptor is of another filter");
        Self { layer: Layer::new(filter, descriptor) }
    }

    /// Adds one value to each output channel.
    pub fn bias(mut self, bias: &'a [f32]) -> Self {
        self.layer.bias = Some(bias);
        self
    }

    /// Applies an activation.
    pub fn activation(mut self, activation: Activation) -> Self {
        self.layer.activation = Some(activation);
        self
    }

    /// Sets whether [`Method::Winograd`] may be used, as it is by default.
    pub fn winograd(mut self, allowed: bool) -> Self {
        if !allowed {
            self.layer.scheme = None;
        } else if self.layer.scheme.is_none() {
            let Layer { input, output, .. } = self.layer;
            self.layer.scheme = AnyScheme::if_it_pays(self.layer.layout(), input, output);
        }
        self
    }

    /// The convolution without its weights, for a scheduler.
    #[must_use]
    pub fn descriptor(&self) -> Descriptor {
        self.layer.descriptor()
    }

    /// How the convolution is computed.
    #[must_use]
    pub fn method(&self) -> Method {
        self.descriptor().method()
    }

    /// The output's `[rows, columns]`.
    #[must_use]
    pub fn output_size(&self) -> [usize; 2] {
        self.layer.output
    }

    /// Regions waste no work if they are cut at multiples of this many rows and columns.
    #[must_use]
    pub fn tile(&self) -> usize {
        self.descriptor().tile()
    }

    /// The input rows (`axis` 0) or columns (`axis` 1) that such a range of the output needs.
    ///
    /// # Panics
    /// If `axis` is above 1.
    #[must_use]
    pub fn input_range(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        self.descriptor().input_range(axis, outputs)
    }

    /// The elements of scratch that suffice for an output region of up to
    /// `[channels, rows, columns]`, with any strides.
    #[must_use]
    pub fn scratch_len(&self, region: [usize; 3]) -> usize {
        staged::scratch_len(&self.layer, region).max(planar::scratch_len(&self.layer, region))
    }

    /// The elements of scratch that suffice for an output region of up to
    /// `[channels, rows, columns]`, if every view is channels-last and the input comes in up to
    /// `patches` parts.
    #[must_use]
    pub fn channels_last_scratch_len(&self, region: [usize; 3], patches: usize) -> usize {
        let len = dispatch::scratch_len(&self.layer, region, patches);
        len.max(planar::channels_last_scratch_len(&self.layer, region))
    }

    /// Overwrites `target` with its region of
    /// `activation(convolution + bias + residual) + residual_after`.
    ///
    /// The input's channels are those of `input`'s patches, one after another, so a concatenation
    /// needs no copy. Each patch must hold the region's [`input_range`](Self::input_range).
    ///
    /// # Errors
    /// If the region is not part of the output or does not start at the filter's
    /// [`channel_step`](Filter::channel_step), a patch lacks what the region needs, the channels,
    /// the bias or run-time weights do not fit the filter, or `scratch` is too short.
    pub fn compute(
        &self,
        isa: Isa,
        input: &[Patch<'_>],
        target: Target<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        if let Some(kernel) = Planar::if_it_pays(&self.layer, isa, input, &target) {
            kernel.compute(input, target, scratch)
        } else if dispatch::is_all_channels_last(input, &target) {
            dispatch::compute(&self.layer, isa, input, target, scratch)
        } else {
            staged::compute(&self.layer, isa, input, target, scratch)
        }
    }
}
