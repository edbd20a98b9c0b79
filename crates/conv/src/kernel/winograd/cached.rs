//! The products for a small filter, whose transformed weights are kept.

use bandwise_matmul::kernel::Prefetcher;
use bandwise_simd::{Isa, LANES};
use bandwise_storage::Buffer;

use super::products::{Operands, Products};
use super::weights::transform_panel;
use crate::error::Error;
use crate::filter::Filter;
use crate::layer::Layer;
use crate::scheme::{PositionGroup, Scheme};

/// A layer's weights in Winograd's form. They hold the scale of each position.
pub(super) struct CachedWeights<'a> {
    /// Each panel is `[position][phase][input][16]`.
    panels: &'a [f32],
    panel_stride: usize,
    position_stride: usize,
    phase_stride: usize,
    position_groups: &'a [PositionGroup],
}

impl<'a> CachedWeights<'a> {
    /// Finds the transformed weights among the layer's run-time weights, or else in its filter,
    /// which gets them on first use.
    pub(super) fn new(layer: &Layer<'a>, scheme: Scheme) -> Result<Self, Error> {
        let filter = layer.filter;
        let (panels, panel_stride) = match layer.runtime_weights {
            // In each run, the transformed weights follow the taps.
            Some(runs) => (&runs[filter.layout.panel_len()..], layer.panel_stride()),
            None => (transformed_weights(filter, scheme)?, scheme.transformed_panel_len()),
        };

        let position_groups =
            filter.winograd.position_groups.get_or_init(|| scheme.phases.position_groups());
        let phase_stride = scheme.inputs * LANES;
        let position_stride = scheme.phases.count() * phase_stride;
        Ok(Self { panels, panel_stride, position_stride, phase_stride, position_groups })
    }

    /// Overwrites the operands' sums, and prefetches the queue of `prefetcher` meanwhile. The
    /// phases in which a position is live are neighbours, so one product covers all of them.
    ///
    /// # Safety
    /// The operands are valid for the layer that these weights belong to.
    pub(super) unsafe fn multiply(
        &self,
        isa: Isa,
        operands: &Operands<'_>,
        prefetcher: &Prefetcher,
    ) {
        for PositionGroup { phases, positions } in self.position_groups {
            let first_weight =
                operands.panels.start * self.panel_stride + phases.start * self.phase_stride;
            let mut products = Products {
                inputs: operands.input_block(phases.start * operands.blocks_per_phase),
                first_lane: 0,
                prefetches_tiles: false,
                blocks: &operands.blocks[..phases.len() * operands.blocks_per_phase],
                weights: self.panels[first_weight..].as_ptr(),
                position_stride: self.position_stride,
                panel_stride: self.panel_stride,
                prefetcher,
                sums: operands.sums,
                tiles: operands.tiles,
                panels: operands.panels.len(),
                positions,
                resumes: false,
                applies_scale: false,
            };
            let shared_lens;
            if let Some(shared) = operands.shared_blocks {
                shared_lens = shared.lens(phases);
                products.inputs = operands.input_block(shared.block(phases.start));
                products.first_lane = shared.lane(phases.start);
                products.blocks = &shared_lens;
            }
            // SAFETY: both the operands and the weights have these phases and panels.
            unsafe { products.compute(isa) };
        }
    }
}

/// The transformed form of a filter's own weights. It is made if the filter has not got it yet.
fn transformed_weights(filter: &Filter, scheme: Scheme) -> Result<&[f32], Error> {
    if let Some(transformed) = filter.winograd.weights.get() {
        return Ok(transformed);
    }
    assert!(filter.halves.is_none(), "a filter in half precision is too large to be cached");
    let panel_len = scheme.transformed_panel_len();
    let mut transformed = Buffer::for_overwrite(filter.layout.outputs.div_ceil(LANES) * panel_len)?;
    let packed_panels = filter.weights().chunks_exact(filter.layout.panel_len());
    for (taps, panel) in packed_panels.zip(transformed.chunks_exact_mut(panel_len)) {
        transform_panel(Isa::best(), scheme, taps, panel);
    }
    Ok(filter.winograd.weights.get_or_init(|| transformed))
}
