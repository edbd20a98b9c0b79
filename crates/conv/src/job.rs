//! The check of a request, and the [`Job`] of raw pointers that the kernels then work on.

use std::ops::Range;

use bandwise_matmul::kernel::Prefetcher;
use bandwise_simd::{Isa, LANES};
use bandwise_view::View;

use crate::error::{Error, require};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::layer::Layer;
use crate::patch::{Patch, Target};
use crate::ranges::Rectangle;

/// A region of a layer's output to compute, from channels-last operands.
///
/// # Validity
/// The safety of every kernel rests on its job being *valid*, which means all of this:
///
/// - The region, `channels` by `rows` by `columns`, is a part of the output and is not empty. It
///   starts at a multiple of the filter's channel step.
/// - The layer's weights and bias have their full lengths.
/// - The inputs together have the filter's input channels, and each is readable over the input
///   ranges of the region.
/// - The residuals are readable over the region. `out` is writable there, and overlaps nothing
///   else. Channel 0 of these three is channel `channels.start` of the output.
#[derive(Clone)]
pub(crate) struct Job<'a> {
    pub(crate) layer: &'a Layer<'a>,
    pub(crate) isa: Isa,
    pub(crate) inputs: &'a [Raster],
    pub(crate) out: Raster,
    pub(crate) residual: Option<Raster>,
    pub(crate) residual_after: Option<Raster>,
    pub(crate) channels: Range<usize>,
    pub(crate) rows: Range<usize>,
    pub(crate) columns: Range<usize>,
}

impl Job<'_> {
    /// The rows and columns of the region.
    #[inline]
    pub(crate) fn rectangle(&self) -> Rectangle {
        Rectangle { rows: self.rows.clone(), columns: self.columns.clone() }
    }

    /// The job for some pixels of the region. It is valid if this job is and there are any.
    #[inline]
    pub(crate) fn part(&self, Rectangle { rows, columns }: Rectangle) -> Self {
        Self { channels: self.channels.clone(), rows, columns, ..*self }
    }
}

/// Channels-last pixels, addressed by their place in the image. Strides count elements.
#[derive(Clone, Copy)]
pub(crate) struct Raster {
    /// Where column 0 of the first row would be.
    pub(crate) start: *const f32,
    pub(crate) channels: usize,
    pub(crate) first_row: usize,
    /// The number of rows in memory. Later rows of the image are in those again, as in a ring.
    pub(crate) rows: usize,
    pub(crate) row_stride: isize,
    pub(crate) pixel_stride: isize,
}

impl Raster {
    /// The raster of a `[channels, rows, columns]` view, whose first element is at `first` and is
    /// the pixel at `origin` of the image.
    pub(crate) fn new(first: *const f32, view: &View<'_, f32>, origin: [usize; 2]) -> Self {
        let [first_row, first_column] = origin;
        let pixel_stride = view.strides()[2];
        let skipped = (first_column as isize).wrapping_mul(pixel_stride);
        Self {
            start: first.wrapping_offset(skipped.wrapping_neg()),
            channels: view.shape()[0],
            first_row,
            rows: view.shape()[1].max(1),
            row_stride: view.strides()[1],
            pixel_stride,
        }
    }

    pub(crate) fn from_patch(patch: &Patch<'_>) -> Self {
        Self::new(patch.view.as_ptr(), &patch.view, patch.origin)
    }

    /// The raster of a rectangle whose pixels lie from `first` on, with no gaps.
    pub(crate) fn dense(first: *const f32, channels: usize, rectangle: &Rectangle) -> Self {
        let Rectangle { rows, columns } = rectangle;
        Self {
            start: first.wrapping_sub(columns.start * channels),
            channels,
            first_row: rows.start,
            rows: rows.len().max(1),
            row_stride: (columns.len() * channels) as isize,
            pixel_stride: channels as isize,
        }
    }

    /// The same pixels without their first `count` channels.
    #[inline]
    pub(crate) fn skip_channels(self, count: usize) -> Self {
        Self { start: self.start.wrapping_add(count), channels: self.channels - count, ..self }
    }

    /// Whether the channels of each pixel are followed at once by those of the next in its row.
    #[inline(always)]
    pub(crate) fn is_gapless(&self) -> bool {
        self.pixel_stride == self.channels as isize
    }

    /// The address of a pixel, which need not exist.
    #[inline(always)]
    pub(crate) fn pixel(&self, row: usize, column: isize) -> *const f32 {
        let row = row.wrapping_sub(self.first_row);
        let row_in_ring = if row < self.rows { row } else { row % self.rows };
        // The arithmetic wraps, since an empty view may have any strides.
        let row_offset = (row_in_ring as isize).wrapping_mul(self.row_stride);
        let column_offset = column.wrapping_mul(self.pixel_stride);
        self.start.wrapping_offset(row_offset.wrapping_add(column_offset))
    }

    /// Lists `width` pixels of some rows for prefetching, unless there are gaps between pixels:
    /// those may be another thread's to write.
    #[inline]
    pub(crate) fn prefetch(
        &self,
        prefetcher: &mut Prefetcher,
        rows: Range<usize>,
        left: isize,
        width: usize,
    ) {
        if self.is_gapless() {
            for row in rows {
                prefetcher.add(self.pixel(row, left), width * self.channels);
            }
        }
    }
}

/// Checks all that makes a [`Job`] valid, except that the views are channels-last and the region
/// is not empty.
pub(crate) fn check_request(
    layer: &Layer<'_>,
    input: &[Patch<'_>],
    target: &Target<'_>,
) -> Result<(), Error> {
    let layout = layer.layout();
    let shape = target.view.shape();
    let origin = target.origin;
    let whole = [layout.outputs, layer.output[VERTICAL], layer.output[HORIZONTAL]];
    require!(
        shape.len() == 3 && (0..3).all(|axis| target.range(axis).end <= whole[axis]),
        "a region of {shape:?} at {origin:?} is not part of the output {whole:?}"
    );
    check_runtime_weights(layer)?;
    let step = layout.channel_step();
    require!(
        origin[0].is_multiple_of(step),
        "a region must start at a multiple of {step} channels, not at {}",
        origin[0]
    );

    let channels = input.iter().map(Patch::channels).fold(0, usize::saturating_add);
    require!(
        channels == layout.inputs,
        "the input has {channels} channels, but the weights expect {}",
        layout.inputs
    );
    if let Some(bias) = layer.bias {
        require!(
            bias.len() == layout.outputs,
            "the bias has {} values for {} output channels",
            bias.len(),
            layout.outputs
        );
    }

    let region = target.rectangle();
    let needed = layer.descriptor().input_rectangle(&region);
    for patch in input {
        patch.extent().check_holds("input", &needed)?;
    }
    for residual in target.residuals() {
        require!(
            residual.channels() == shape[0],
            "the residual has {} channels, but the region has {}",
            residual.channels(),
            shape[0]
        );
        residual.extent().check_holds("residual", &region)?;
    }
    Ok(())
}

/// Checks that the scratch has the `needed` elements, and returns it from the start of a cache line
/// on. `needed` must include [`LANES`] elements of slack for that.
pub(crate) fn aligned_scratch(scratch: &mut [f32], needed: usize) -> Result<&mut [f32], Error> {
    /// The bytes of a cache line, which holds `LANES` elements.
    const CACHE_LINE: usize = 64;

    let len = scratch.len();
    require!(len >= needed, "the scratch has {len} elements, but {needed} are needed");
    // `align_offset` is allowed to give up and return `usize::MAX`, so its result is capped.
    let first_aligned = scratch.as_ptr().align_offset(CACHE_LINE).min(LANES);
    Ok(&mut scratch[first_aligned..])
}

/// Checks that run-time weights are whole, and that a filter with no weights was given some.
fn check_runtime_weights(layer: &Layer<'_>) -> Result<(), Error> {
    let len = match layer.runtime_weights {
        Some(weights) => weights.len(),
        None if layer.weights().is_empty() && layer.halves().is_none() => 0,
        None => return Ok(()),
    };
    let shape = layer.runtime_weights_shape();
    require!(len == shape[0] * shape[1], "{len} run-time weights were given, not {shape:?}");
    Ok(())
}
