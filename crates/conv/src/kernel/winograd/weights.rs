//! The transform of 3×3 kernels.

use std::ops::Range;
use std::sync::OnceLock;

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Isa, Kernel, LANES, Real, Simd, Vector};
use bandwise_storage::Buffer;

use super::guard::LargestMagnitude;
use super::phases::Group;
use super::{POSITIONS, SIDE, Scheme, transform};
use crate::convolution::Convolution;
use crate::error::Error;
use crate::filter::Filter;
use crate::kernel::unrolled::unrolled;

/// The most input channels of one [`Transform`].
pub(super) const MOST_CHANNELS: usize = 64;

/// The taps that a phase lacks.
static ZEROS: [f32; MOST_CHANNELS * LANES] = [0.0; MOST_CHANNELS * LANES];

/// Winograd's form of a whole filter. Each part is made on first use.
#[derive(Debug, Default)]
pub(crate) struct CachedWeights {
    /// `[panel][position][phase][input][16]`.
    weights: OnceLock<Buffer<f32>>,
    groups: OnceLock<Vec<Group>>,
    largest_weight: OnceLock<f32>,
}

impl CachedWeights {
    /// The power of two at or below the largest of `weights`, which are the filter's own.
    pub(crate) fn largest_weight(&self, isa: Isa, weights: &[f32]) -> f32 {
        *self.largest_weight.get_or_init(|| isa.run(LargestMagnitude(weights)))
    }
}

/// A layer's weights in Winograd's form.
#[derive(Clone, Copy)]
pub(super) struct Transformed<'a> {
    /// Each panel is `[position][phase][input][16]`.
    pub(super) panels: &'a [f32],
    pub(super) panel_stride: usize,
    pub(super) groups: &'a [Group],
}

pub(super) fn cached<'a>(
    layer: &Convolution<'a>,
    scheme: Scheme,
) -> Result<Transformed<'a>, Error> {
    let (filter, cache) = (layer.filter, &layer.filter.transformed);
    let groups = cache.groups.get_or_init(|| scheme.phases.groups());
    if let Some(runs) = layer.lent {
        let panels = &runs[filter.panel_stride()..];
        return Ok(Transformed { panels, panel_stride: layer.panel_stride(), groups });
    }
    let panel_stride = scheme.panel_len();
    if let Some(panels) = cache.weights.get() {
        return Ok(Transformed { panels, panel_stride, groups });
    }
    let mut cached =
        Buffer::for_overwrite(filter.output_channels().div_ceil(LANES) * scheme.panel_len())?;
    for (from, to) in filter
        .weights
        .chunks_exact(filter.panel_stride())
        .zip(cached.chunks_exact_mut(scheme.panel_len()))
    {
        scheme.transform_panel(Isa::best(), filter, from, to);
    }
    Ok(Transformed { panels: cache.weights.get_or_init(|| cached), panel_stride, groups })
}

impl Scheme {
    /// The elements of a panel in Winograd's form.
    pub(crate) fn panel_len(self) -> usize {
        POSITIONS * self.phases.count() * self.inputs * LANES
    }

    /// Makes that form of one packed panel.
    pub(crate) fn transform_panel(
        self,
        isa: Isa,
        filter: &Filter,
        weights: &[f32],
        to: &mut [f32],
    ) {
        let (phases, position_stride) = (self.phases, self.panel_len() / POSITIONS);
        assert!(to.len() == self.panel_len() && filter.input_channels() == self.inputs);
        for phase in 0..phases.count() {
            for channels in even_parts(self.inputs, MOST_CHANNELS) {
                isa.run(Transform {
                    filter,
                    weights,
                    weights_panel_stride: 0,
                    taps: &phases.taps(phase),
                    panels: 0..1,
                    to: to[(phase * self.inputs + channels.start) * LANES..].as_mut_ptr(),
                    channels,
                    row: None,
                    position_stride,
                    panel_stride: 0,
                });
            }
        }
        for (position, weights) in to.chunks_exact_mut(position_stride).enumerate() {
            let scale = transform::scale(position);
            weights.iter_mut().for_each(|weight| *weight *= scale);
        }
    }
}

/// Transforms some panels and input channels of one phase into `to`, which has room for them. The
/// positions are not scaled.
pub(super) struct Transform<'a> {
    pub(super) filter: &'a Filter,
    pub(super) weights: &'a [f32],
    pub(super) weights_panel_stride: usize,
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
        if const { !S::IS_TUNED } {
            let rows = self.row.map_or(0..SIDE, |row| row..row + 1);
            return self.rows(simd, rows);
        }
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
            let first = panel * self.weights_panel_stride + self.channels.start * LANES;
            let mut taps = [ZEROS[..len].as_ptr(); 9];
            for (start, tap) in taps.iter_mut().zip(self.taps) {
                if let Some(tap) = tap {
                    *start = self.weights[first + tap * tap_stride..][..len].as_ptr();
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
