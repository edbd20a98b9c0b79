//! The transform of some panels of a 1-D filter.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, LANES, Real, Simd, Vector};

use super::PositionMatrices;
use crate::job::Job;
use crate::kernel::winograd::transform;
use crate::ranges::{group_range, groups_touching, intersection, relative_to};
use crate::scheme::{LineScheme, SIDE};

/// Some neighbouring panels in `f32`. Each is `[tap][input][16]`.
pub(super) struct Taps<'a> {
    elements: &'a [f32],
    panels: usize,
    panel_stride: usize,
}

impl<'a> Taps<'a> {
    /// Some panels of the job's layer. If they are in half precision, they are put in `widened`.
    pub(super) fn of_panels(job: &Job<'a>, panels: &Range<usize>, widened: &'a mut [f32]) -> Self {
        let panel_stride = job.layer.panel_stride();
        let first = panels.start * panel_stride;
        let elements = match job.layer.halves() {
            Some(halves) => {
                halves.widen(job.isa, first, &mut widened[..panels.len() * panel_stride]);
                widened
            }
            None => &job.layer.weights()[first..],
        };
        Self { elements, panels: panels.len(), panel_stride }
    }

    /// Transforms a part of the depth, with each position's scale, into `[panel][depth][16]`.
    ///
    /// # Safety
    /// Each position of the destination is writable over so many elements.
    pub(super) unsafe fn transform(
        &self,
        isa: Isa,
        scheme: LineScheme,
        depth: &Range<usize>,
        destination: PositionMatrices,
    ) {
        for panel in 0..self.panels {
            let panel_taps = &self.elements[panel * self.panel_stride..];
            for phase in groups_touching(depth, scheme.inputs) {
                let in_phase = intersection(depth, &group_range(phase, scheme.inputs));
                let first_input = in_phase.start - phase * scheme.inputs;
                let len = in_phase.len() * LANES;
                let taps = [0, 1, 2].map(|place| {
                    let tap = scheme.phase(phase).tap(place)?;
                    Some(&panel_taps[(tap * scheme.inputs + first_input) * LANES..][..len])
                });
                let skipped_rows = panel * depth.len() + relative_to(&in_phase, depth.start).start;
                let destination = destination.skip(skipped_rows * LANES);
                isa.run(WeightTransform { taps, len, destination });
            }
        }
    }
}

/// The transform of some inputs of one phase and panel, as a kernel.
///
/// # Invariant
/// Each tap that the phase has holds `len` elements, which is a whole number of vectors. Each
/// position of the destination is writable over as many.
struct WeightTransform<'a> {
    taps: [Option<&'a [f32]>; 3],
    len: usize,
    destination: PositionMatrices,
}

impl Kernel for WeightTransform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let zero = 0f32.splat_part(simd);
        for index in (0..self.len).step_by(S::PART_LANES) {
            let mut weights = [zero; 3];
            for place in 0..3 {
                if let Some(tap) = self.taps[place] {
                    // SAFETY: by the invariant, the tap has this part of a vector.
                    weights[place] = unsafe { Vector::read(tap.as_ptr().add(index)) };
                }
            }
            let positions = transform::weights(weights);
            for x in 0..SIDE {
                let scaled = positions[x] * zero.filled(1.0 / transform::DIVISORS[x]);
                // SAFETY: by the invariant, each position has this part of a vector.
                unsafe { scaled.write(self.destination.element(x, index)) };
            }
        }
    }
}
