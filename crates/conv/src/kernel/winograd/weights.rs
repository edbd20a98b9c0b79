//! The transform of 3×3 kernels.

use std::ops::Range;

use bandwise_simd::{Isa, Kernel, LANES, Real, Simd, Vector};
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
        row: None,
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
    /// The one row of positions to make, if not all.
    pub(super) row: Option<usize>,
    pub(super) to: *mut f32,
    pub(super) position_stride: usize,
    pub(super) panel_stride: usize,
}

impl Kernel for Transform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        match self.row {
            None => self.rows(simd, 0..SIDE),
            Some(_) if const { S::PARTS == 1 } => unreachable!("wide tiles take all rows"),
            Some(0) => self.rows(simd, 0..1),
            Some(1) => self.rows(simd, 1..2),
            Some(2) => self.rows(simd, 2..3),
            Some(3) => self.rows(simd, 3..4),
            Some(4) => self.rows(simd, 4..5),
            Some(_) => self.rows(simd, 5..6),
        }
    }
}

impl Transform<'_> {
    #[inline(always)]
    fn rows<S: Simd>(self, simd: S, rows: Range<usize>) {
        let (tap_stride, panel_len) =
            (self.filter.input_channels() * LANES, self.filter.panel_stride());
        for (index, panel) in self.panels.enumerate() {
            let taps = self.filter.weights[panel * panel_len..][..panel_len].as_ptr();
            for lane in (0..self.channels.len() * S::PARTS).map(|part| part * S::PART_LANES) {
                // SAFETY: the panel has nine taps of this channel, and `to` has a slot for it at
                // each position.
                unsafe {
                    let from = taps.add(self.channels.start * LANES + lane);
                    let mut columns = [[0f32.splat_part(simd); SIDE]; 3];
                    unrolled!(x in [0, 1, 2] {
                        columns[x] = transform::weights([
                            Vector::read(from.add(x * tap_stride)),
                            Vector::read(from.add((3 + x) * tap_stride)),
                            Vector::read(from.add((6 + x) * tap_stride)),
                        ]);
                    });
                    let mut to = self.to.add(index * self.panel_stride + lane);
                    unrolled!(y in [0, 1, 2, 3, 4, 5] {
                        if rows.contains(&y) {
                            for position in transform::weights([columns[0][y], columns[1][y], columns[2][y]]) {
                                position.write(to);
                                to = to.wrapping_add(self.position_stride);
                            }
                        }
                    });
                }
            }
        }
    }
}
