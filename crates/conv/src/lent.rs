//! Weights that change from run to run, and so are packed into the caller's memory.

use bandwise_simd::Isa;
use bandwise_view::View;

use crate::convolution::Convolution;
use crate::error::{Error, require};
use crate::kernel::Scheme;

#[doc(hidden)]
impl<'a> Convolution<'a> {
    /// Reads all that [`pack`](Self::pack) has made, in place of the filter's own weights.
    pub fn lending(self, packed: &'a [f32]) -> Self {
        Self { lent: Some(packed), ..self }
    }

    fn cached_scheme(&self) -> Option<Scheme> {
        self.scheme().filter(|scheme| scheme.caches_weights())
    }

    /// How many runs the weights are as this layer reads them, and the length of each.
    #[must_use]
    pub fn lent_shape(&self) -> [usize; 2] {
        let [runs, len] = self.filter.packed_shape();
        [runs, self.cached_scheme().map_or(len, Scheme::panel_len)]
    }

    /// The elements of scratch that [`pack`](Self::pack) needs.
    #[must_use]
    pub fn packing_scratch_len(&self) -> usize {
        self.cached_scheme().map_or(self.filter.spare_len(), |_| self.filter.panel_stride())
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
        let Some(scheme) = self.cached_scheme() else {
            return filter.pack(isa, weights, first, runs, scratch);
        };
        let panel = &mut scratch[..filter.panel_stride()];
        for (index, run) in (first..).zip(runs.chunks_exact_mut(scheme.panel_len())) {
            filter.pack(isa, weights.clone(), index, panel, &mut [])?;
            scheme.transform_panel(isa, filter, panel, run);
        }
        Ok(())
    }
}
