//! The taps that are about to be transformed, in `f32` whatever the precision of their filter.

use std::ops::Range;

use bandwise_simd::{Isa, LANES};

use crate::layer::Layer;
use crate::ranges::group_range;

/// The places for taps in one phase of a kernel.
const PLACES: usize = 9;

/// The taps of one phase, in some panels and input channels.
pub(super) struct PhaseTaps<'a> {
    /// The weights from the first of those panels and channels on. Each tap is `[input][16]`.
    pub(super) weights: &'a [f32],
    pub(super) panel_stride: usize,
    pub(super) tap_stride: usize,
    /// Which tap of `weights` is in each of the phase's places.
    pub(super) taps: [Option<usize>; PLACES],
}

impl<'a> PhaseTaps<'a> {
    /// The elements of scratch that widened taps take, in so many panels and input channels.
    pub(super) const fn widened_len(panels: usize, channels: usize) -> usize {
        panels * PLACES * channels * LANES
    }

    /// Borrows some of a layer's `taps`, or widens them into `widened` if they are in half precision.
    #[inline]
    pub(super) fn new(
        layer: &Layer<'a>,
        isa: Isa,
        taps: &[Option<usize>; PLACES],
        panels: &Range<usize>,
        channels: &Range<usize>,
        widened: &'a mut [f32],
    ) -> Self {
        let panel_stride = layer.panel_stride();
        let tap_stride = layer.layout().inputs * LANES;
        let first = panels.start * panel_stride + channels.start * LANES;
        let Some(halves) = layer.halves() else {
            let weights = &layer.weights()[first..];
            return Self { weights, panel_stride, tap_stride, taps: *taps };
        };

        // The widened taps lie as `[panel][place][input][16]`.
        let tap_len = channels.len() * LANES;
        let mut places = [None; PLACES];
        for (place, &tap) in taps.iter().enumerate() {
            let Some(tap) = tap else { continue };
            places[place] = Some(place);
            for panel in 0..panels.len() {
                let destination = &mut widened[group_range(panel * PLACES + place, tap_len)];
                halves.widen(isa, first + panel * panel_stride + tap * tap_stride, destination);
            }
        }
        Self { weights: widened, panel_stride: PLACES * tap_len, tap_stride: tap_len, taps: places }
    }
}
