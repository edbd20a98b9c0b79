//! The transform of 3×3 kernels, and the magnitude of a layer's weights.

use std::ops::Range;

use bandwise_matmul::kernel::even_parts;
use bandwise_simd::{F32x16, Isa, Kernel, LANES, Real, Simd, Vector};

use super::magnitude::LargestMagnitude;
use super::transform;
use crate::filter::Halves;
use crate::kernel::unrolled::unrolled;
use crate::layer::Layer;
use crate::ranges::chunks;
use crate::scheme::{POSITIONS, SIDE, Scheme};

/// The most input channels of one [`WeightTransform`].
pub(super) const MAX_CHANNELS: usize = 64;

/// What is read in place of a tap that a phase lacks.
static ZEROS: [f32; MAX_CHANNELS * LANES] = [0.0; MAX_CHANNELS * LANES];

/// The power of two at or below the largest weight of a layer that uses Winograd's method.
pub(super) fn largest_weight(layer: &Layer<'_>, isa: Isa) -> f32 {
    let Some(runs) = layer.runtime_weights else {
        let cached = &layer.filter.winograd.largest_weight;
        return *cached.get_or_init(|| match layer.halves() {
            Some(halves) => largest_half(halves, isa),
            None => isa.run(LargestMagnitude(layer.weights())),
        });
    };
    // Each run ends with the largest magnitude in its panel.
    let run_len = layer.panel_stride();
    runs.chunks_exact(run_len).map(|run| run[run_len - 1]).fold(0.0, f32::max)
}

/// The power of two at or below the largest of some weights in half precision.
fn largest_half(halves: &Halves, isa: Isa) -> f32 {
    const CHUNK_LEN: usize = 64 * LANES;
    let mut buffer = [0.0; CHUNK_LEN];
    let mut largest = 0f32;
    for chunk in chunks(&(0..halves.len()), CHUNK_LEN) {
        let widened = &mut buffer[..chunk.len()];
        halves.widen(isa, chunk.start, widened);
        largest = largest.max(isa.run(LargestMagnitude(widened)));
    }
    largest
}

/// Transforms one packed panel into `[position][phase][input][16]`, with each position's scale.
pub(crate) fn transform_panel(isa: Isa, scheme: Scheme, panel: &[f32], transformed: &mut [f32]) {
    assert_eq!(transformed.len(), scheme.transformed_panel_len());
    let position_stride = transformed.len() / POSITIONS;

    for phase in 0..scheme.phases.count() {
        for channels in even_parts(scheme.inputs, MAX_CHANNELS) {
            let first = (phase * scheme.inputs + channels.start) * LANES;
            let transform = WeightTransform {
                weights: panel,
                weights_panel_stride: 0,
                tap_stride: scheme.inputs * LANES,
                taps: &scheme.phases.taps(phase),
                panels: 0..1,
                channels,
                only_row: None,
                destination: transformed[first..].as_mut_ptr(),
                position_stride,
                panel_stride: 0,
            };
            // SAFETY: by its length, the result has each phase and channel at each position.
            unsafe { transform.compute(isa) };
        }
    }

    for (position, weights) in transformed.chunks_exact_mut(position_stride).enumerate() {
        let scale = transform::scale(position);
        for weight in weights {
            *weight *= scale;
        }
    }
}

/// The transform of some panels and input channels of one phase. The positions are not scaled.
pub(super) struct WeightTransform<'a> {
    /// The packed weights, in which each panel is `[tap][input][16]`.
    pub(super) weights: &'a [f32],
    pub(super) weights_panel_stride: usize,
    pub(super) tap_stride: usize,
    /// The kernel's tap in each of the phase's nine places.
    pub(super) taps: &'a [Option<usize>; 9],
    pub(super) panels: Range<usize>,
    pub(super) channels: Range<usize>,
    /// The one row of positions to make, if not all.
    pub(super) only_row: Option<usize>,
    /// Where the first position that is made goes. Each is `[channel][16]`.
    pub(super) destination: *mut f32,
    pub(super) position_stride: usize,
    pub(super) panel_stride: usize,
}

impl WeightTransform<'_> {
    /// # Safety
    /// The destination is writable over the channels, in each panel and each position that is made.
    #[inline]
    pub(super) unsafe fn compute(self, isa: Isa) {
        isa.run(Transforming(self));
    }
}

/// A transform of weights, as a kernel.
///
/// # Invariant
/// The transform is as [`WeightTransform::compute`] requires.
struct Transforming<'a>(WeightTransform<'a>);

impl Kernel for Transforming<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let only_row = self.0.only_row;
        let part = 0f32.splat_part(simd);
        if const { !S::IS_TUNED } {
            let rows = only_row.map_or(0..SIDE, |row| row..row + 1);
            return self.make_rows(part, rows);
        }
        // With constant rows, the arithmetic that only other rows need is compiled away. One row
        // leaves registers for whole vectors, so that each cache line is read once: the nine taps
        // often lie in one set of the cache, and evict each other.
        let vector = simd.splat(0.0);
        match only_row {
            None => self.make_rows(part, 0..SIDE),
            Some(_) if const { S::PARTS == 1 } => unreachable!("wide microkernels take all rows"),
            Some(0) => self.make_rows(vector, 0..1),
            Some(1) => self.make_rows(vector, 1..2),
            Some(2) => self.make_rows(vector, 2..3),
            Some(3) => self.make_rows(vector, 3..4),
            Some(4) => self.make_rows(vector, 4..5),
            Some(5) => self.make_rows(vector, 5..6),
            Some(row) => unreachable!("a tile has no row {row} of positions"),
        }
    }
}

impl Transforming<'_> {
    /// Makes the rows of positions that the transform asks for, which are `rows`. `zero` is a
    /// vector or a part of one, and so says how many lanes are taken at a time.
    #[inline(always)]
    fn make_rows<V: F32x16>(self, zero: V, rows: Range<usize>) {
        let work = self.0;
        let lanes = size_of::<V>() / size_of::<f32>();
        let len = work.channels.len() * LANES;
        for (index, panel) in work.panels.enumerate() {
            let first = panel * work.weights_panel_stride + work.channels.start * LANES;
            let mut taps = [ZEROS[..len].as_ptr(); 9];
            for (start, tap) in taps.iter_mut().zip(work.taps) {
                if let Some(tap) = tap {
                    *start = work.weights[first + tap * work.tap_stride..][..len].as_ptr();
                }
            }

            for lane in (0..len).step_by(lanes) {
                // SAFETY: each tap was sliced to these channels, and the destination has them at
                // each position.
                unsafe {
                    let mut columns = [[zero; SIDE]; 3];
                    unrolled!(x in [0, 1, 2] {
                        columns[x] = transform::weights([
                            Vector::read(taps[x].add(lane)),
                            Vector::read(taps[3 + x].add(lane)),
                            Vector::read(taps[6 + x].add(lane)),
                        ]);
                    });

                    let mut destination = work.destination.add(index * work.panel_stride + lane);
                    unrolled!(y in [0, 1, 2, 3, 4, 5] {
                        if rows.contains(&y) {
                            let row = [columns[0][y], columns[1][y], columns[2][y]];
                            for position in transform::weights(row) {
                                position.write(destination);
                                destination = destination.wrapping_add(work.position_stride);
                            }
                        }
                    });
                }
            }
        }
    }
}
