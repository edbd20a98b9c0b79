//! The transform of 3×3 kernels.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::Buffer;

use super::{POSITIONS, SIDE, transform};
use crate::error::Error;
use crate::filter::Filter;
use crate::kernel::unrolled::unrolled;

/// The whole filter as `[panel][position][input][16]`.
pub(super) fn kept(filter: &Filter) -> Result<&[f32], Error> {
    if let Some(kept) = filter.transformed.get() {
        return Ok(kept);
    }
    let (panels, inputs) = (filter.output_channels().div_ceil(LANES), filter.input_channels());
    let (position_stride, panel_stride) = (inputs * LANES, POSITIONS * inputs * LANES);
    let mut kept = Buffer::zeroed(panels * panel_stride)?;
    let to = kept.as_mut_ptr();
    Isa::best().run(Transform {
        filter,
        panels: 0..panels,
        channels: 0..inputs,
        to,
        position_stride,
        panel_stride,
    });
    for (index, weights) in kept.chunks_exact_mut(position_stride).enumerate() {
        let scale = transform::scale(index % POSITIONS);
        weights.iter_mut().for_each(|weight| *weight *= scale);
    }
    Ok(filter.transformed.get_or_init(|| kept))
}

/// Transforms some panels and input channels of a 3×3 filter into `to`, which has room for them.
/// The positions are not scaled.
pub(super) struct Transform<'a> {
    pub(super) filter: &'a Filter,
    pub(super) panels: Range<usize>,
    pub(super) channels: Range<usize>,
    pub(super) to: *mut f32,
    pub(super) position_stride: usize,
    pub(super) panel_stride: usize,
}

impl Kernel for Transform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (tap_stride, panel_len) =
            (self.filter.input_channels() * LANES, self.filter.panel_stride());
        for (index, panel) in self.panels.enumerate() {
            let taps = self.filter.weights[panel * panel_len..][..panel_len].as_ptr();
            for (slot, channel) in self.channels.clone().enumerate() {
                // SAFETY: the panel has nine taps of this channel, and `to` has a slot for it at
                // each position.
                unsafe {
                    let from = taps.add(channel * LANES);
                    let mut columns = [[simd.splat(0.0); SIDE]; 3];
                    unrolled!(x in [0, 1, 2] {
                        columns[x] = transform::weights([
                            Vector::read(from.add(x * tap_stride)),
                            Vector::read(from.add((3 + x) * tap_stride)),
                            Vector::read(from.add((6 + x) * tap_stride)),
                        ]);
                    });
                    let mut to = self.to.add(index * self.panel_stride + slot * LANES);
                    unrolled!(y in [0, 1, 2, 3, 4, 5] {
                        for position in transform::weights([columns[0][y], columns[1][y], columns[2][y]]) {
                            position.write(to);
                            to = to.wrapping_add(self.position_stride);
                        }
                    });
                }
            }
        }
    }
}
