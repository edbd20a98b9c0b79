//! Which layers and requests are computed from planes, and with what vectors. No bit depends on it.

use bandwise_simd::LANES;

use crate::geometry::HORIZONTAL;
use crate::layer::Layer;
use crate::layout::{MAX_PIXEL_OUTPUTS, VectorAxis};
use crate::patch::{Patch, Target, is_channels_last, is_row_major};

/// The most products in each sum of a shallow layer. In a deeper one, transposing costs little.
pub(super) const MAX_SHALLOW_DEPTH: usize = 160;
/// The most input channels of a stem. With more, the direct kernel's loops are long enough.
const MAX_STEM_INPUTS: usize = 4;
/// The fewest outputs of a stem that repay the copy of its input.
const MIN_STEM_PIXELS: usize = 64;

/// What the lanes of a vector run across.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Vectors {
    AcrossOutputs,
    AcrossPixels,
}

/// The vectors for a request, if a kernel here is the fastest way to compute it.
#[inline]
pub(super) fn for_request(
    layer: &Layer<'_>,
    input: &[Patch<'_>],
    target: &Target<'_>,
) -> Option<Vectors> {
    let &[_, height, width] = target.view.shape() else { return None };
    if !may_run_across_pixels(layer) {
        return None;
    }
    let layout = layer.layout();
    let geometry = layout.geometry;
    let out = target.view.view();
    if is_stem(layer) && is_channels_last(&out) {
        let pays = height * width >= MIN_STEM_PIXELS && target.residuals().next().is_none();
        return pays.then_some(Vectors::AcrossOutputs);
    }

    // Each phase of a transposed layer has vectors of its own.
    let pixels = if geometry.transposed { width / geometry.stride[HORIZONTAL] } else { width };
    let vectors = pixels.div_ceil(LANES);
    let fills_vectors = 4 * pixels >= 3 * vectors * LANES;
    let must_transpose_input =
        input.iter().any(|patch| is_row_major(&patch.view) && !is_channels_last(&patch.view));

    let pays = if layout.vector_axis == VectorAxis::Phases {
        fills_vectors && (must_transpose_input || has_few_outputs(layer))
    } else if has_few_outputs(layer) {
        // The other kernels take a vector for each pixel.
        2 * vectors * layout.group_outputs() <= pixels
    } else {
        // Here a channels-last input is transposed, but the other kernels transpose the output.
        let transposes_less = must_transpose_input || layout.inputs < layout.outputs;
        let has_row_major_output = is_row_major(&out) && !is_channels_last(&out);
        has_row_major_output && !geometry.transposed && fills_vectors && transposes_less
    };
    pays.then_some(Vectors::AcrossPixels)
}

/// The vectors that [`for_request`] may choose where all the operands are channels-last.
pub(super) fn for_channels_last(layer: &Layer<'_>) -> Option<Vectors> {
    if !may_run_across_pixels(layer) {
        None
    } else if is_stem(layer) {
        Some(Vectors::AcrossOutputs)
    } else {
        has_few_outputs(layer).then_some(Vectors::AcrossPixels)
    }
}

/// Whether vectors may run across pixels for operands of some strides. That holds for every stem.
pub(super) fn may_run_across_pixels(layer: &Layer<'_>) -> bool {
    if layer.scheme.is_some() || layer.halves().is_some() {
        return false;
    }
    if layer.layout().vector_axis == VectorAxis::Phases {
        return layer.filter.applied().output_channels() <= LANES;
    }
    has_few_outputs(layer) || is_shallow(layer)
}

fn is_shallow(layer: &Layer<'_>) -> bool {
    let layout = layer.layout();
    layout.taps() * layout.group_inputs() <= MAX_SHALLOW_DEPTH
}

/// Whether a layer has so few outputs that a channels-last input is worth transposing.
fn has_few_outputs(layer: &Layer<'_>) -> bool {
    /// The idle lanes, over all taps, that cost another kernel as much as transposing does.
    const TRANSPOSING_COST: usize = 2 * LANES;

    let layout = &layer.filter.applied().layout;
    let outputs = layout.group_outputs();
    match layer.layout().vector_axis {
        VectorAxis::Pixels => true,
        VectorAxis::Outputs => outputs <= MAX_PIXEL_OUTPUTS,
        VectorAxis::Phases => layout.taps() * LANES.saturating_sub(outputs) >= TRANSPOSING_COST,
        VectorAxis::Depthwise | VectorAxis::Groups => false,
    }
}

/// Whether a layer is a *stem*: a shallow one from a few channels to many, which uses every tap.
fn is_stem(layer: &Layer<'_>) -> bool {
    let layout = layer.layout();
    let is_plain = layout.geometry.groups == 1 && !layout.geometry.transposed;
    is_plain
        && layout.inputs <= MAX_STEM_INPUTS
        && layout.outputs > MAX_PIXEL_OUTPUTS
        && is_shallow(layer)
        && layer.descriptor().trims_padding() == [false; 2]
}
