//! Weights that change from run to run, and so are packed into the caller's memory.

use bandwise_simd::{Isa, LANES};
use bandwise_view::View;

use crate::convolution::Convolution;
use crate::error::{Error, require};
use crate::kernel::winograd::{LargestMagnitude, transform_panel};
use crate::layout::FilterLayout;
use crate::scheme::AnyScheme;

impl<'a> Convolution<'a> {
    /// Reads `packed` in place of the filter's own weights. It must hold every run of weights, as
    /// [`pack`](Self::pack) makes them for a convolution with the same descriptor.
    ///
    /// ```
    /// use bandwise_conv::{Convolution, Filter, Geometry, Patch, Target};
    /// use bandwise_simd::Isa;
    /// use bandwise_view::{View, ViewMut};
    ///
    /// let filter = Filter::for_runtime_weights(&[1, 1, 1, 2], Geometry::new())?;
    /// let layer = Convolution::new(&filter, [1, 3], [[0, 0], [0, 0]])?;
    ///
    /// let weights = View::from_slice(&[-1.0, 1.0], &[1, 1, 1, 2])?;
    /// let [runs, run_len] = layer.runtime_weights_shape();
    /// let mut packed = vec![0.0; runs * run_len];
    /// let mut scratch = vec![0.0; layer.packing_scratch_len()];
    /// layer.pack(Isa::best(), weights, 0, &mut packed, &mut scratch)?;
    ///
    /// let input = Patch::new(View::from_slice(&[1.0, 4.0, 9.0], &[1, 1, 3])?);
    /// let mut steps = [0.0; 2];
    /// let target = Target::new(ViewMut::from_slice(&mut steps, &[1, 1, 2])?);
    /// let mut scratch = vec![0.0; layer.scratch_len([1, 1, 2])];
    /// layer.runtime_weights(&packed).compute(Isa::best(), &[input], target, &mut scratch)?;
    /// assert_eq!(steps, [3.0, 5.0]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn runtime_weights(mut self, packed: &'a [f32]) -> Self {
        self.layer.runtime_weights = Some(packed);
        self
    }

    /// The shape of packed run-time weights: `[runs, elements of each run]`. Each run can be packed
    /// alone, so threads can share the work.
    #[must_use]
    pub fn runtime_weights_shape(&self) -> [usize; 2] {
        self.layer.runtime_weights_shape()
    }

    /// The elements of scratch that [`pack`](Self::pack) needs.
    #[must_use]
    pub fn packing_scratch_len(&self) -> usize {
        self.layer.filter.packing_scratch_len()
    }

    /// Packs some runs of run-time weights into `runs`, which start with run `first_run`. The
    /// weights are whole, and are held as [`Filter::new`](crate::Filter::new) takes them.
    ///
    /// # Errors
    /// If the weights do not have the filter's shape, `runs` is not a whole number of runs or goes
    /// past the last, or `scratch` is too short.
    pub fn pack(
        &self,
        isa: Isa,
        weights: View<'_, f32>,
        first_run: usize,
        runs: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let filter = self.layer.filter;
        let shape = weights.shape();
        let layout = FilterLayout::new(shape, filter.geometry())?;
        require!(layout == filter.layout, "weights {shape:?} are of another filter");
        let [run_count, run_len] = self.runtime_weights_shape();
        let end_run = first_run.saturating_add(runs.len() / run_len);
        require!(
            runs.len().is_multiple_of(run_len) && end_run <= run_count,
            "{} elements from run {first_run} on are not some of {run_count} runs of {run_len}",
            runs.len()
        );
        let len = scratch.len();
        let needed = self.packing_scratch_len();
        require!(len >= needed, "the scratch has {len} elements, but {needed} are needed");

        let Some(scheme) = self.layer.scheme else {
            return filter.pack(isa, weights, first_run, runs, scratch);
        };
        // `Layer::runtime_weights_shape` describes the three parts of such a run.
        for (index, run) in (first_run..).zip(runs.chunks_exact_mut(run_len)) {
            let (taps, rest) = run.split_at_mut(layout.panel_len());
            let (transformed, largest) = rest.split_at_mut(rest.len() - LANES);
            filter.pack(isa, weights.clone(), index, taps, scratch)?;
            if let AnyScheme::Square(scheme) = scheme
                && scheme.caches_weights()
            {
                transform_panel(isa, scheme, taps, transformed);
            }
            largest.fill(isa.run(LargestMagnitude(taps)));
        }
        Ok(())
    }
}
