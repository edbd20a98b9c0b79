//! Weights that change from run to run, and so are packed into the caller's memory.
//!
//! They are packed in runs, each of which can be made alone. For most layers the runs are just those
//! of a [`Filter`](crate::Filter). For Winograd's method a run is one panel of 16 outputs:
//!
//! 1. the packed taps, which the plain sum of a suspect tile needs;
//! 2. their transformed form, if the layer caches that;
//! 3. a vector that is filled with the taps' largest magnitude.

use bandwise_simd::{Isa, LANES};
use bandwise_view::View;

use crate::convolution::Convolution;
use crate::error::{Error, require};
use crate::kernel::LargestMagnitude;

#[doc(hidden)]
impl<'a> Convolution<'a> {
    /// Reads all that [`pack`](Self::pack) has made, in place of the filter's own weights.
    pub fn lending(self, packed: &'a [f32]) -> Self {
        Self { lent: Some(packed), ..self }
    }

    /// How many runs the weights are as this layer reads them, and the length of each.
    #[must_use]
    pub fn lent_shape(&self) -> [usize; 2] {
        let [runs, taps_len] = self.filter.packed_shape();
        match self.scheme() {
            None => [runs, taps_len],
            Some(scheme) if scheme.caches_weights() => {
                [runs, taps_len + scheme.panel_len() + LANES]
            }
            Some(_) => [runs, taps_len + LANES],
        }
    }

    /// The elements of scratch that [`pack`](Self::pack) needs.
    #[must_use]
    pub fn packing_scratch_len(&self) -> usize {
        self.filter.spare_len()
    }

    /// Fills `runs`, which start with run `first`.
    pub fn pack(
        &self,
        isa: Isa,
        weights: View<'_, f32>,
        first: usize,
        runs: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (filter, shape) = (self.filter, weights.shape());
        let own = ([filter.input_channels(), filter.output_channels()], filter.kernel());
        require!(filter.geometry().layer(shape)? == own, "weights {shape:?} are of another filter");
        let Some(scheme) = self.scheme() else {
            return filter.pack(isa, weights, first, runs, scratch);
        };
        let [_, run_len] = self.lent_shape();
        for (index, run) in (first..).zip(runs.chunks_exact_mut(run_len)) {
            let (taps, rest) = run.split_at_mut(filter.panel_stride());
            let (transformed, largest) = rest.split_at_mut(rest.len() - LANES);
            filter.pack(isa, weights.clone(), index, taps, scratch)?;
            if scheme.caches_weights() {
                scheme.transform_panel(isa, filter, taps, transformed);
            }
            largest.fill(isa.run(LargestMagnitude(taps)));
        }
        Ok(())
    }

    /// Elements from one panel of [`weights`](Self::weights) to the next.
    #[inline]
    pub(crate) fn panel_stride(&self) -> usize {
        match self.lent {
            Some(_) => self.lent_shape()[1],
            None => self.filter.panel_stride(),
        }
    }

    /// The power of two at or below the largest weight of a layer that uses Winograd's method.
    pub(crate) fn largest_weight(&self, isa: Isa) -> f32 {
        let Some(runs) = self.lent else {
            return self.filter.transformed.largest_weight(isa, self.weights());
        };
        let run_len = self.panel_stride();
        runs.chunks_exact(run_len).map(|run| run[run_len - 1]).fold(0.0, f32::max)
    }
}
