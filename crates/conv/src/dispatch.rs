//! Turns a request on channels-last operands into a [`Job`], and hands it to the layer's kernel.
#![allow(unsafe_code)]

use bandwise_simd::{Isa, LANES};
use bandwise_view::View;
use smallvec::SmallVec;

use crate::error::{Error, require};
use crate::job::{Job, Raster, check_request};
use crate::kernel::{depthwise, direct, groups, phases, pixels, winograd};
use crate::layer::Layer;
use crate::layout::VectorAxis;
use crate::patch::{Patch, Target, is_channels_last};

/// The bytes of a cache line. A kernel's scratch starts at a multiple of this.
const CACHE_LINE: usize = 64;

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
        Some(scheme) => winograd::scratch_len(layer, scheme, region, patches),
        None => match layer.layout().vector_axis {
            VectorAxis::Outputs => direct::scratch_len(layer, region),
            VectorAxis::Depthwise => 0,
            VectorAxis::Pixels => pixels::scratch_len(layer, region),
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

    let len = scratch.len();
    let needed = scratch_len(layer, [channels.len(), rows.len(), columns.len()], inputs.len());
    require!(len >= needed, "the scratch has {len} elements, but {needed} are needed");
    // A cache line holds `LANES` elements, which `scratch_len` adds as slack. `align_offset` is
    // allowed to give up and return `usize::MAX`, so its result is capped at that slack.
    let first_aligned = scratch.as_ptr().align_offset(CACHE_LINE).min(LANES);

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
    unsafe { run_kernel(&job, &mut scratch[first_aligned..]) }
}

/// # Safety
/// The job is valid.
#[inline]
unsafe fn run_kernel(job: &Job<'_>, scratch: &mut [f32]) -> Result<(), Error> {
    // SAFETY: the job is valid, and each kernel gets only layers that were packed for it.
    unsafe {
        match job.layer.scheme {
            Some(scheme) => winograd::run(job, scheme, scratch)?,
            None => match job.layer.layout().vector_axis {
                VectorAxis::Outputs => direct::run(job, scratch),
                VectorAxis::Depthwise => depthwise::run(job),
                VectorAxis::Pixels => pixels::run(job, scratch),
                VectorAxis::Groups => groups::run(job, scratch),
                VectorAxis::Phases => phases::run(job, scratch),
            },
        }
    }
    Ok(())
}
