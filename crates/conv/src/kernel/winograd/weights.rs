//! The transform of 3×3 kernels.

use std::ops::Range;

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Isa, Kernel, LANES, Real, Simd, Vector};
use bandwise_storage::Buffer;

use super::phases::{Group, Phases};
use super::{POSITIONS, SIDE, transform};
use crate::error::Error;
use crate::filter::Filter;
use crate::kernel::unrolled::unrolled;

/// The most input channels of one [`Transform`].
pub(super) const MOST_CHANNELS: usize = 64;

/// The taps that a phase lacks.
static ZEROS: [f32; MOST_CHANNELS * LANES] = [0.0; MOST_CHANNELS * LANES];

/// Winograd's form of a whole filter.
#[derive(Debug)]
pub(crate) struct CachedWeights {
    /// `[panel][position][phase][input][16]`.
    pub(super) weights: Buffer<f32>,
    pub(super) groups: Vec<Group>,
}

pub(super) fn cached(filter: &Filter, phases: Phases) -> Result<&CachedWeights, Error> {
    if let Some(cached) = filter.transformed.get() {
        return Ok(cached);
    }
    let (panels, inputs) = (filter.output_channels().div_ceil(LANES), filter.input_channels());
    let position_stride = phases.count() * inputs * LANES;
    let panel_stride = POSITIONS * position_stride;
    let mut cached = Buffer::zeroed(panels * panel_stride)?;
    for phase in 0..phases.count() {
        for channels in even_parts(inputs, MOST_CHANNELS) {
            Isa::best().run(Transform {
                filter,
                taps: &phases.taps(phase),
                panels: 0..panels,
                to: cached[(phase * inputs + channels.start) * LANES..].as_mut_ptr(),
                channels,
                row: None,
                position_stride,
                panel_stride,
            });
        }
    }
    for (index, weights) in cached.chunks_exact_mut(position_stride).enumerate() {
        let scale = transform::scale(index % POSITIONS);
        weights.iter_mut().for_each(|weight| *weight *= scale);
    }
    Ok(filter
        .transformed
        .get_or_init(|| CachedWeights { weights: cached, groups: phases.groups() }))
}

/// Transforms some panels and input channels of one phase into `to`, which has room for them. The
/// positions are not scaled.
pub(super) struct Transform<'a> {
    pub(super) filter: &'a Filter,
    pub(super) taps: &'a [Option<usize>; 9],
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
        let (tap_stride, len) = (self.filter.input_channels() * LANES, self.channels.len() * LANES);
        for (index, panel) in self.panels.enumerate() {
            let first = panel * self.filter.panel_stride() + self.channels.start * LANES;
            let mut taps = [ZEROS[..len].as_ptr(); 9];
            for (start, tap) in taps.iter_mut().zip(self.taps) {
                if let Some(tap) = tap {
                    *start = self.filter.weights[first + tap * tap_stride..][..len].as_ptr();
                }
            }
            for lane in (0..len / S::PART_LANES).map(|part| part * S::PART_LANES) {
                // SAFETY: each tap was sliced to these channels, and `to` has a slot for them at
                // each position.
                unsafe {
                    let mut columns = [[0f32.splat_part(simd); SIDE]; 3];
                    unrolled!(x in [0, 1, 2] {
                        columns[x] = transform::weights([
                            Vector::read(taps[x].add(lane)),
                            Vector::read(taps[3 + x].add(lane)),
                            Vector::read(taps[6 + x].add(lane)),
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
