//! Turns a request on channels-last operands into a [`Job`], and hands it to the layer's kernel.
#![allow(unsafe_code)]

use bandwise_simd::{Isa, LANES};
use bandwise_view::View;
use smallvec::SmallVec;

use crate::error::Error;
use crate::job::{Job, Raster, aligned_scratch, check_request};
use crate::kernel::{depthwise, direct, groups, phases, winograd};
use crate::layer::Layer;
use crate::layout::VectorAxis;
use crate::patch::{Patch, Target, is_channels_last};
use crate::scheme::AnyScheme;

/// Whether the kernels can read and write all the operands in place.
pub(crate) fn is_all_channels_last(input: &[Patch<'_>], target: &Target<'_>) -> bool {
    let suits = |view: &View<'_, f32>| view.rank() == 3 && is_channels_last(view);
    suits(&target.view.view())
        && input.iter().chain(target.residuals()).all(|patch| suits(&patch.view))
}

/// The elements of scratch for a region of up to `[channels, rows, columns]`, whose input comes in
/// up to `patches` parts.
pub(crate) fn scratch_len(layer: &Layer<'_>, region: [usize; 3], patches: usize) -> usize {
    // Only a layer that uses Winograd's method has a scheme. Otherwise the layout picks the kernel.
    let kernel_len = match layer.scheme {
        Some(AnyScheme::Square(scheme)) => winograd::scratch_len(layer, scheme, region, patches),
        Some(AnyScheme::Line(scheme)) => winograd::line::scratch_len(layer, scheme, region),
        None => match layer.layout().vector_axis {
            VectorAxis::Outputs => direct::scratch_len(layer, region),
            VectorAxis::Depthwise | VectorAxis::Pixels => 0,
            VectorAxis::Groups => groups::scratch_len(layer, region),
            VectorAxis::Phases => phases::scratch_len(layer, region),
        },
    };
    // The extra vector is what aligning the scratch may lose.
    kernel_len + LANES
}

/// Checks a request and computes its region. Every view must be channels-last.
pub(crate) fn compute(
    layer: &Layer<'_>,
    isa: Isa,
    input: &[Patch<'_>],
    mut target: Target<'_>,
    scratch: &mut [f32],
) -> Result<(), Error> {
    check_request(layer, input, &target)?;
    assert!(is_all_channels_last(input, &target));
    if target.view.is_empty() {
        return Ok(());
    }

    let inputs: SmallVec<[Raster; 4]> =
        input.iter().map(Raster::from_patch).filter(|raster| raster.channels != 0).collect();
    let channels = target.range(0);
    let rows = target.range(1);
    let columns = target.range(2);

    let needed = scratch_len(layer, [channels.len(), rows.len(), columns.len()], inputs.len());
    let scratch = aligned_scratch(scratch, needed)?;

    let corner = [rows.start, columns.start];
    let job = Job {
        layer,
        isa,
        inputs: &inputs,
        out: Raster::new(target.view.as_mut_ptr(), &target.view.view(), corner),
        residual: target.residual.as_ref().map(Raster::from_patch),
        residual_after: target.residual_after.as_ref().map(Raster::from_patch),
        channels,
        rows,
        columns,
    };
    // SAFETY: the checks above make the job valid, and its views stay borrowed during the call.
    unsafe { run_kernel(&job, scratch) }
}

/// # Safety
/// The job is valid.
#[inline]
unsafe fn run_kernel(job: &Job<'_>, scratch: &mut [f32]) -> Result<(), Error> {
    // SAFETY: the job is valid, and each kernel gets only layers that were packed for it.
    unsafe {
        match job.layer.scheme {
            Some(AnyScheme::Square(scheme)) => winograd::run(job, scheme, scratch)?,
            Some(AnyScheme::Line(scheme)) => winograd::line::run(job, scheme, scratch),
            None => match job.layer.layout().vector_axis {
                VectorAxis::Outputs => direct::run(job, scratch),
                VectorAxis::Depthwise | VectorAxis::Pixels => depthwise::run(job),
                VectorAxis::Groups => groups::run(job, scratch),
                VectorAxis::Phases => phases::run(job, scratch),
            },
        }
    }
    Ok(())
}
