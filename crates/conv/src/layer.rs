//! A convolution as the kernels see it.

use std::ops::Range;

use bandwise_matmul::kernel::Prefetcher;
use bandwise_simd::{Activation, LANES};
use bandwise_view::Window;

use crate::descriptor::Descriptor;
use crate::filter::{Filter, Halves};
use crate::layout::FilterLayout;
use crate::scheme::AnyScheme;

/// A filter with all that it needs to be applied to images of one size. Pairs are
/// `[rows, columns]`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Layer<'a> {
    pub(crate) filter: &'a Filter,
    /// Packed weights that stand in for the filter's own.
    pub(crate) runtime_weights: Option<&'a [f32]>,
    pub(crate) input: [usize; 2],
    pub(crate) output: [usize; 2],
    pub(crate) pad_before: [usize; 2],
    pub(crate) bias: Option<&'a [f32]>,
    pub(crate) activation: Option<Activation>,
    /// Present if the method is Winograd's.
    pub(crate) scheme: Option<AnyScheme>,
}

impl<'a> Layer<'a> {
    /// A layer with no bias and no activation. The descriptor must have the filter's layout.
    #[inline]
    pub(crate) fn new(filter: &'a Filter, descriptor: &Descriptor) -> Self {
        let Descriptor { input, output, pad_before, scheme, .. } = *descriptor;
        Self {
            filter,
            runtime_weights: None,
            input,
            output,
            pad_before,
            bias: None,
            activation: None,
            scheme,
        }
    }

    #[inline]
    pub(crate) fn descriptor(&self) -> Descriptor {
        let Self { input, output, pad_before, scheme, .. } = *self;
        Descriptor { layout: self.filter.layout, input, output, pad_before, scheme }
    }

    #[inline(always)]
    pub(crate) fn layout(&self) -> &'a FilterLayout {
        &self.filter.layout
    }

    /// The window along the rows (`axis` 0) or columns, with the padding before the image.
    #[inline]
    pub(crate) fn window(&self, axis: usize) -> Window {
        let layout = self.layout();
        layout.geometry.window(axis, layout.kernel).padding(self.pad_before[axis], 0)
    }

    /// The most inputs along an axis that so many neighbouring outputs read.
    pub(crate) fn max_inputs(&self, axis: usize, outputs: usize) -> usize {
        let window = self.window(axis);
        // Both ends may grow to whole tiles.
        let outputs = outputs + 2 * (self.descriptor().tile() - 1);
        let inputs = if self.layout().geometry.transposed {
            (outputs + window.extent()).div_ceil(window.stride)
        } else {
            outputs * window.stride + window.extent()
        };
        inputs.min(self.input[axis])
    }

    /// The packed weights: those given at run time, or else the filter's own. They are empty if the
    /// layer has [`halves`](Self::halves).
    #[inline]
    pub(crate) fn weights(&self) -> &'a [f32] {
        self.runtime_weights.unwrap_or(self.filter.weights())
    }

    /// The packed weights, if they are in half precision.
    #[inline]
    pub(crate) fn halves(&self) -> Option<&'a Halves> {
        if self.runtime_weights.is_some() { None } else { self.filter.halves.as_ref() }
    }

    /// The address of a packed weight in either precision, for prefetching. It need not exist.
    #[inline]
    pub(crate) fn weight_address(&self, index: usize) -> *const f32 {
        match self.halves() {
            Some(halves) => halves.address(index).cast(),
            None => self.weights().as_ptr().wrapping_add(index),
        }
    }

    /// Lists some packed weights for prefetching. They need not exist.
    #[inline]
    pub(crate) fn prefetch_weights(&self, prefetcher: &mut Prefetcher, weights: Range<usize>) {
        // A prefetcher counts in `f32`.
        let len = if self.halves().is_some() { weights.len() / 2 } else { weights.len() };
        prefetcher.add(self.weight_address(weights.start), len);
    }

    /// The elements from one panel of [`weights`](Self::weights) to the next.
    #[inline]
    pub(crate) fn panel_stride(&self) -> usize {
        if self.runtime_weights.is_some() {
            let [_, run_len] = self.runtime_weights_shape();
            run_len
        } else {
            self.layout().panel_len()
        }
    }

    /// The shape of packed run-time weights: `[runs, elements of each run]`.
    ///
    /// For most layers the runs are just those of a filter. For Winograd's method, a run holds
    /// these for one panel of 16 outputs:
    ///
    /// 1. the packed taps, which the plain sum of a suspect tile needs;
    /// 2. their transformed form, if the layer caches that;
    /// 3. a vector that is filled with the taps' largest magnitude.
    pub(crate) fn runtime_weights_shape(&self) -> [usize; 2] {
        let [runs, taps_len] = self.filter.packed_shape();
        let Some(scheme) = self.scheme else {
            return [runs, taps_len];
        };
        let transformed_len = match scheme {
            AnyScheme::Square(scheme) if scheme.caches_weights() => scheme.transformed_panel_len(),
            AnyScheme::Square(_) | AnyScheme::Line(_) => 0,
        };
        [runs, taps_len + transformed_len + LANES]
    }
}
