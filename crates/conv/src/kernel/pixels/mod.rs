//! Convolution with vectors across the pixels of a row, on operands of any strides.
//!
//! The other kernels need many outputs to fill a vector, and channels-last memory. This one serves
//! layers with few outputs, and shallow layers between row-major images, which would spend longer on
//! transposing their operands than on their sums. It broadcasts one weight at a time from the same
//! packed weights, and makes the same chain of multiply-adds. So each call can choose its kernel.
//!
//! The region is computed a block at a time. The block's input is copied to padded [`planes`], one
//! for each channel, so that a tap is the same offset for every pixel. The [`sums`] go straight to
//! the output where they can, and otherwise through scratch.

mod blocking;
mod planes;
mod sums;

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::ViewMut;

use self::blocking::Blocking;
use self::planes::Planes;
use crate::error::Error;
use crate::geometry::HORIZONTAL;
use crate::job::{aligned_scratch, check_request};
use crate::layer::Layer;
use crate::layout::{MAX_PIXEL_OUTPUTS, VectorAxis};
use crate::patch::{Patch, Target, is_channels_last, is_row_major};
use crate::ranges::{Rectangle, chunks, groups_touching, intersection, relative_to};

/// The most products in each sum of a shallow layer. In a deeper one, transposing costs little.
const MAX_SHALLOW_DEPTH: usize = 128;

/// Whether a layer has so few outputs that this kernel may serve channels-last operands too.
pub(crate) fn has_few_outputs(layer: &Layer<'_>) -> bool {
    let layout = layer.layout();
    match layout.vector_axis {
        VectorAxis::Pixels => true,
        VectorAxis::Outputs => layout.group_outputs() <= MAX_PIXEL_OUTPUTS,
        VectorAxis::Depthwise | VectorAxis::Groups | VectorAxis::Phases => false,
    }
}

fn is_shallow(layer: &Layer<'_>) -> bool {
    let layout = layer.layout();
    layout.taps() * layout.group_inputs() <= MAX_SHALLOW_DEPTH
}

/// The blocks in which a layer is computed, or `None` if this kernel never computes it.
fn blocking(layer: &Layer<'_>) -> Option<Blocking> {
    let has_plain_weights = layer.scheme.is_none()
        && layer.halves().is_none()
        && layer.layout().vector_axis != VectorAxis::Phases;
    if !has_plain_weights || !(has_few_outputs(layer) || is_shallow(layer)) {
        return None;
    }
    Blocking::new(layer)
}

/// The elements of scratch for a region of up to `[channels, rows, columns]`. It is zero for a layer
/// that this kernel never computes.
pub(crate) fn scratch_len(layer: &Layer<'_>, region: [usize; 3]) -> usize {
    // The extra vector is what aligning the scratch may lose.
    blocking(layer).map_or(0, |blocking| blocking.scratch_lens(layer, region).total() + LANES)
}

/// The kernel, for one layer.
pub(crate) struct AcrossPixels<'a> {
    layer: &'a Layer<'a>,
    isa: Isa,
    blocking: Blocking,
}

impl<'a> AcrossPixels<'a> {
    /// The kernel, if it can compute a request and is the fastest way to do so.
    #[inline]
    pub(crate) fn if_it_pays(
        layer: &'a Layer<'a>,
        isa: Isa,
        input: &[Patch<'_>],
        target: &Target<'_>,
    ) -> Option<Self> {
        let &[_, _, width] = target.view.shape() else { return None };
        let layout = layer.layout();
        let geometry = layout.geometry;
        // Each phase of a transposed layer has vectors of its own.
        let pixels = if geometry.transposed { width / geometry.stride[HORIZONTAL] } else { width };
        let vectors = pixels.div_ceil(LANES);

        let pays = if has_few_outputs(layer) {
            // The other kernels take a vector for each pixel.
            2 * vectors * layout.group_outputs() <= pixels
        } else {
            let out = target.view.view();
            let fills_vectors = 4 * pixels >= 3 * vectors * LANES;
            // A channels-last input must be transposed, but the other kernels transpose the output.
            let transposes_less = layout.inputs < layout.outputs
                || input.iter().all(|patch| is_row_major(&patch.view));
            is_row_major(&out)
                && !is_channels_last(&out)
                && !geometry.transposed
                && fills_vectors
                && transposes_less
        };
        if !pays {
            return None;
        }
        Some(Self { layer, isa, blocking: blocking(layer)? })
    }

    /// Checks a request and computes its region.
    pub(crate) fn compute(
        &self,
        input: &[Patch<'_>],
        mut target: Target<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Self { layer, isa, blocking } = *self;
        check_request(layer, input, &target)?;
        if target.view.is_empty() {
            return Ok(());
        }
        let channels = target.range(0);
        let region = target.rectangle();
        let size = [channels.len(), region.rows.len(), region.columns.len()];
        let lens = blocking.scratch_lens(layer, size);
        let scratch = aligned_scratch(scratch, lens.total() + LANES)?;
        let (planes_buffer, scratch) = scratch.split_at_mut(lens.planes);

        let group_inputs = layer.layout().group_inputs();
        let group_outputs = layer.layout().group_outputs();
        let all_groups = groups_touching(&channels, group_outputs);
        for rows in chunks(&region.rows, blocking.rows) {
            for columns in chunks(&region.columns, blocking.columns) {
                let block = Rectangle { rows: rows.clone(), columns };
                let plane_count = all_groups.len().min(blocking.groups) * group_inputs;
                let mut planes = Planes::new(layer, &block, plane_count, planes_buffer);
                for groups in chunks(&all_groups, blocking.groups) {
                    let inputs = groups.start * group_inputs..groups.end * group_inputs;
                    let outputs = groups.start * group_outputs..groups.end * group_outputs;
                    planes.fill(isa, input, inputs)?;
                    let outputs = intersection(&outputs, &channels);
                    self.compute_block(&planes, outputs, &mut target, scratch)?;
                }
            }
        }
        Ok(())
    }

    /// Computes some of the target's channels in the block whose input is in `planes`.
    fn compute_block(
        &self,
        planes: &Planes<'_>,
        channels: Range<usize>,
        target: &mut Target<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Self { layer, isa, .. } = *self;
        let block = planes.block();
        let [first_channel, top, left] = target.origin;
        let channels_in_target = relative_to(&channels, first_channel);
        let out = target
            .view
            .reborrow()
            .narrow(0, channels_in_target.clone())?
            .narrow(1, relative_to(&block.rows, top))?
            .narrow(2, relative_to(&block.columns, left))?;

        // A clamp is applied in registers, unless a residual must be added before it.
        let mut activation = layer.activation;
        let clamp = activation.take_if(|step| target.residual.is_none() && step.bounds().is_some());
        let bounds = clamp.and_then(|clamp| clamp.bounds());
        let has_residuals = target.residual.is_some() || target.residual_after.is_some();
        // A transposed layer writes its pixels one by one, so any strides suit it.
        let suits_stores = is_row_major(&out.view()) || layer.layout().geometry.transposed;
        if activation.is_none() && !has_residuals && suits_stores {
            sums::compute(layer, isa, planes, channels, bounds, out);
            return Ok(());
        }

        let shape = [channels.len(), block.rows.len(), block.columns.len()];
        let (values, scratch) = scratch.split_at_mut(out.len());
        sums::compute(layer, isa, planes, channels, bounds, ViewMut::from_slice(values, &shape)?);

        let mut add = |residual: &Patch<'_>, values: &mut [f32]| -> Result<(), Error> {
            let addends = &mut scratch[..values.len()];
            let residual = residual.narrow_channels(channels_in_target.clone())?;
            residual.copy_rectangle(isa, block, 1, ViewMut::from_slice(addends, &shape)?)?;
            for (value, addend) in values.iter_mut().zip(addends) {
                *value += *addend;
            }
            Ok(())
        };
        if let Some(residual) = &target.residual {
            add(residual, values)?;
        }
        if let Some(activation) = activation {
            activation.apply_in_place(isa, values);
        }
        if let Some(residual) = &target.residual_after {
            add(residual, values)?;
        }
        Ok(bandwise_ops::copy(isa, ViewMut::from_slice(values, &shape)?.view(), out)?)
    }
}
