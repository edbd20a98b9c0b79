//! The kernels, on channels-last operands.
//!
//! [`compute`] checks a request and turns it into a [`Job`]. The safety argument of everything
//! below is that job's promise: each raster is valid over the pixels that its role needs.
#![allow(unsafe_code)]
// Microkernels index several arrays by one constant counter.
#![allow(clippy::needless_range_loop)]

mod depthwise;
mod direct;
#[cfg(feature = "train")]
pub(crate) mod gradient;
mod grid;
mod groups;
mod indirection;
mod phases;
mod pixels;
mod unrolled;
mod winograd;

use std::ops::Range;

use bandwise_matmul::raw::{Ahead, even_parts};
use bandwise_simd::{Isa, LANES};
use bandwise_view::View;
use smallvec::SmallVec;

use crate::convolution::Convolution;
use crate::error::{Error, require};
use crate::filter::Lanes;
use crate::patch::{Patch, Target, is_channels_last};

pub(crate) use direct::MAX_RUN_PATCH;
pub(crate) use winograd::{CachedWeights, LargestMagnitude, Scheme, TILE};

/// Channels-last pixels, addressed by their place in the image.
#[derive(Clone, Copy)]
struct Raster {
    /// Where column 0 of the first row would be.
    start: *const f32,
    channels: usize,
    first_row: usize,
    /// Rows repeat with this period.
    rows: usize,
    row_stride: isize,
    pixel_stride: isize,
}

impl Raster {
    fn new(start: *const f32, view: &View<'_, f32>, [first_row, first_column]: [usize; 2]) -> Self {
        let (channels, rows) = (view.shape()[0], view.shape()[1].max(1));
        let (row_stride, pixel_stride) = (view.strides()[1], view.strides()[2]);
        let skipped = (first_column as isize).wrapping_mul(pixel_stride);
        let start = start.wrapping_offset(skipped.wrapping_neg());
        Self { start, channels, first_row, rows, row_stride, pixel_stride }
    }

    /// Pixels of `channels` with no gaps, over these rows and columns.
    fn dense(start: *const f32, channels: usize, [rows, columns]: &[Range<usize>; 2]) -> Self {
        let (pixel_stride, row_stride) = (channels as isize, (columns.len() * channels) as isize);
        let start = start.wrapping_sub(columns.start * channels);
        Self {
            start,
            channels,
            first_row: rows.start,
            rows: rows.len().max(1),
            row_stride,
            pixel_stride,
        }
    }

    fn of(patch: &Patch<'_>) -> Self {
        Self::new(patch.view.as_ptr(), &patch.view, patch.origin)
    }

    /// The address of a pixel, which need not exist.
    #[inline(always)]
    fn at(&self, row: usize, column: isize) -> *const f32 {
        let held = row.wrapping_sub(self.first_row);
        let held = if held < self.rows { held } else { held % self.rows };
        // An empty view may have any strides.
        let line = (held as isize).wrapping_mul(self.row_stride);
        self.start.wrapping_offset(line.wrapping_add(column.wrapping_mul(self.pixel_stride)))
    }

    /// Prefetches `width` pixels of some rows, unless there are gaps between pixels: those may be
    /// another thread's to write.
    #[inline]
    fn prefetch(&self, ahead: &mut Ahead, rows: Range<usize>, left: isize, width: usize) {
        if self.pixel_stride == self.channels as isize {
            rows.for_each(|row| ahead.add(self.at(row, left), width * self.channels));
        }
    }
}

/// A checked request. The inputs are readable over the region's input ranges and have the filter's
/// channels together. The residuals are readable and `out` is writable over the region, which is
/// not empty; their channel 0 is `channels.start`.
#[derive(Clone)]
struct Job<'a> {
    layer: &'a Convolution<'a>,
    isa: Isa,
    inputs: &'a [Raster],
    out: Raster,
    residual: Option<Raster>,
    residual_after: Option<Raster>,
    channels: Range<usize>,
    rows: Range<usize>,
    columns: Range<usize>,
}

pub(crate) fn takes_in_place(input: &[Patch<'_>], target: &Target<'_>) -> bool {
    let suits = |view: &View<'_, f32>| view.rank() == 3 && is_channels_last(view);
    suits(&target.view.view())
        && input.iter().chain(target.residuals()).all(|patch| suits(&patch.view))
}

pub(crate) fn scratch_len(layer: &Convolution<'_>, region: [usize; 3], patches: usize) -> usize {
    match layer.scheme() {
        Some(scheme) => LANES + winograd::scratch_ends(layer, scheme, region, patches)[2],
        None => {
            LANES
                + match layer.filter.lanes {
                    Lanes::Outputs => direct::scratch_len(layer.filter, region),
                    Lanes::Depthwise => 0,
                    Lanes::Pixels => pixels::scratch_len(layer, region),
                    Lanes::Groups => groups::scratch_len(layer, region),
                    Lanes::Phases => phases::scratch_len(layer, region),
                }
        }
    }
}

pub(crate) fn compute(
    layer: &Convolution<'_>,
    isa: Isa,
    input: &[Patch<'_>],
    mut target: Target<'_>,
    scratch: &mut [f32],
) -> Result<(), Error> {
    layer.check(input, &target)?;
    assert!(takes_in_place(input, &target));
    if target.view.is_empty() {
        return Ok(());
    }
    let [channels, rows, columns] = [0, 1, 2].map(|axis| target.range(axis));
    let inputs: SmallVec<[Raster; 4]> =
        input.iter().map(Raster::of).filter(|raster| raster.channels != 0).collect();
    let region = [channels.len(), rows.len(), columns.len()];
    let (len, needed) = (scratch.len(), scratch_len(layer, region, inputs.len()));
    require!(len >= needed, "the scratch has {len} elements, but {needed} are needed");
    let aligned = scratch.as_ptr().align_offset(64).min(LANES);
    let scratch = &mut scratch[aligned..];
    let corner = [rows.start, columns.start];
    let job = Job {
        layer,
        isa,
        inputs: &inputs,
        out: Raster::new(target.view.as_mut_ptr(), &target.view.view(), corner),
        residual: target.residual.as_ref().map(Raster::of),
        residual_after: target.residual_after.as_ref().map(Raster::of),
        channels,
        rows,
        columns,
    };
    match layer.scheme() {
        Some(scheme) => winograd::run(&job, scheme, scratch)?,
        None => match layer.filter.lanes {
            Lanes::Outputs => direct::run(&job, scratch),
            Lanes::Depthwise => depthwise::run(&job),
            Lanes::Pixels => pixels::run(&job, scratch),
            Lanes::Groups => groups::run(&job, scratch),
            Lanes::Phases => phases::run(&job, scratch),
        },
    }
    Ok(())
}

/// Cuts rows and columns into rectangles of up to this size.
fn rectangles(
    [rows, columns]: [Range<usize>; 2],
    [height, width]: [usize; 2],
) -> impl Iterator<Item = [Range<usize>; 2]> {
    let parts = |range: Range<usize>, most| {
        even_parts(range.len(), most)
            .map(move |part| range.start + part.start..range.start + part.end)
    };
    parts(rows, height).flat_map(move |rows| {
        parts(columns.clone(), width).map(move |columns| [rows.clone(), columns])
    })
}

/// The part of a flattened range that lies in one row of a grid.
struct RowRun {
    row: usize,
    columns: Range<usize>,
    /// How far into the range it starts.
    offset: usize,
}

/// Cuts a range of a flattened grid, `width` wide, at the ends of its rows.
#[inline(always)]
fn row_runs(range: &Range<usize>, width: usize) -> impl Iterator<Item = RowRun> + use<> {
    let (mut row, mut first, mut offset, len) =
        (range.start / width, range.start % width, 0, range.len());
    std::iter::from_fn(move || {
        let count = (len - offset).min(width - first);
        let run = RowRun { row, columns: first..first + count, offset };
        (row, first, offset) = (row + 1, 0, offset + count);
        (count != 0).then_some(run)
    })
}
