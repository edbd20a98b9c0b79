//! Convolution from a padded copy of each input channel, for operands of any strides.
//!
//! The other kernels need channels-last memory, and many channels on both sides. The two here serve
//! the first and the last layers of a network. They read the same packed weights, and make the same
//! chain of multiply-adds, so each call can [choose](choice) its kernel by its operands' strides.
//!
//! The region is computed a block at a time. The block's input is copied to padded [`planes`], one
//! for each channel, so that a tap is the same offset for every pixel. Vectors then run
//! [across the outputs](across_outputs) or [across the pixels](across_pixels).

mod across_outputs;
mod across_pixels;
mod blocking;
mod choice;
mod coarse;
mod planes;

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::ViewMut;

use self::blocking::Blocking;
use self::choice::Vectors;
use self::planes::Planes;
use crate::error::Error;
use crate::job::{aligned_scratch, check_request};
use crate::layer::Layer;
use crate::layout::VectorAxis;
use crate::patch::{Patch, Target, is_row_major};
use crate::ranges::{chunks, groups_touching, intersection, relative_to};

/// The elements of scratch for a region of up to `[channels, rows, columns]`, with any strides. It
/// is zero for a layer that these kernels never compute.
pub(crate) fn scratch_len(layer: &Layer<'_>, region: [usize; 3]) -> usize {
    let row_major_len = if choice::may_run_across_pixels(layer) {
        scratch_len_of(layer, Vectors::AcrossPixels, region)
    } else {
        0
    };
    row_major_len.max(channels_last_scratch_len(layer, region))
}

/// The elements of scratch for such a region, if all the operands are channels-last.
pub(crate) fn channels_last_scratch_len(layer: &Layer<'_>, region: [usize; 3]) -> usize {
    match choice::for_channels_last(layer) {
        Some(vectors) => scratch_len_of(layer, vectors, region),
        None => 0,
    }
}

fn scratch_len_of(layer: &Layer<'_>, vectors: Vectors, region: [usize; 3]) -> usize {
    let Some(blocking) = Blocking::new(layer, vectors) else { return 0 };
    // The extra vector is what aligning the scratch may lose.
    blocking.scratch_lens(layer, region).total() + LANES
}

/// One of the kernels, for one layer.
pub(crate) struct Planar<'a> {
    layer: &'a Layer<'a>,
    isa: Isa,
    blocking: Blocking,
}

impl<'a> Planar<'a> {
    /// The kernel for a request, if one of these is the fastest way to compute it.
    #[inline]
    pub(crate) fn if_it_pays(
        layer: &'a Layer<'a>,
        isa: Isa,
        input: &[Patch<'_>],
        target: &Target<'_>,
    ) -> Option<Self> {
        let vectors = choice::for_request(layer, input, target)?;
        Some(Self { layer, isa, blocking: Blocking::new(layer, vectors)? })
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
        let plane_count = all_groups.len().min(blocking.groups) * group_inputs;
        for block in blocking.blocks(layer, &region) {
            let mut planes =
                Planes::new(layer, blocking.vectors, &block, plane_count, planes_buffer);
            for groups in chunks(&all_groups, blocking.groups) {
                let inputs = groups.start * group_inputs..groups.end * group_inputs;
                let outputs = groups.start * group_outputs..groups.end * group_outputs;
                planes.fill(isa, input, inputs)?;
                let outputs = intersection(&outputs, &channels);
                self.compute_block(&planes, outputs, &mut target, scratch)?;
            }
        }
        Ok(())
    }

    /// Computes some of the target's channels in the block whose input is in `planes`. The sums go
    /// straight to the output where they can, and otherwise through scratch.
    fn compute_block(
        &self,
        planes: &Planes<'_>,
        channels: Range<usize>,
        target: &mut Target<'_>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Self { layer, isa, blocking } = *self;
        let block = planes.block();
        let [first_channel, top, left] = target.origin;
        let channels_in_target = relative_to(&channels, first_channel);
        let out = target
            .view
            .reborrow()
            .narrow(0, channels_in_target.clone())?
            .narrow(1, relative_to(&block.rows, top))?
            .narrow(2, relative_to(&block.columns, left))?;
        if blocking.vectors == Vectors::AcrossOutputs {
            across_outputs::compute(layer, isa, planes, channels, out);
            return Ok(());
        }

        // A clamp is applied in registers, unless a residual must be added before it.
        let mut activation = layer.activation;
        let clamp = activation.take_if(|step| target.residual.is_none() && step.bounds().is_some());
        let bounds = clamp.and_then(|clamp| clamp.bounds());
        let has_residuals = target.residual.is_some() || target.residual_after.is_some();
        // A transposed layer writes its pixels one by one, so any strides suit it.
        let suits_stores = is_row_major(&out.view()) || layer.layout().geometry.transposed;
        if activation.is_none() && !has_residuals && suits_stores {
            return self.sum_across_pixels(planes, channels, bounds, out, scratch);
        }

        let shape = [channels.len(), block.rows.len(), block.columns.len()];
        let (values, scratch) = scratch.split_at_mut(out.len());
        let sums = ViewMut::from_slice(values, &shape)?;
        self.sum_across_pixels(planes, channels, bounds, sums, scratch)?;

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

    /// Overwrites `out` with the sums and the bias of some channels in the planes' block, and
    /// clamps them to `bounds`.
    fn sum_across_pixels(
        &self,
        planes: &Planes<'_>,
        channels: Range<usize>,
        bounds: Option<(f32, f32)>,
        out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Self { layer, isa, .. } = *self;
        if layer.layout().vector_axis == VectorAxis::Phases {
            return coarse::compute(layer, isa, planes, bounds, out, scratch);
        }
        across_pixels::compute(layer, isa, planes, planes.block(), channels, bounds, out);
        Ok(())
    }
}
