//! Finds the tiles that Winograd's method would compute badly.
//!
//! The transforms mix all the inputs of a tile, and those that an output does not read cancel only
//! up to rounding. So the error of each output follows the largest input of the tile, and one NaN
//! spoils all 16 outputs. A tile is *suspect*, and is left to a plain sum, if
//!
//! - the middle 3×3 pixels of some output's window hold nothing within a factor of 32 to 64 of the
//!   tile's largest input, or
//! - its largest input is not finite, or is large enough to overflow a transform.
//!
//! The test looks at the middle of a window, and not at all of it, because under a large kernel all
//! 16 outputs may read a lone outlier, and that tile must be suspect too. A tile in which every
//! output has a NaN in its middle is not suspect, since both methods give NaN. Outputs that
//! read only zeros are [excused](blank) in a second step.
//!
//! The verdict follows from exact comparisons of all the tile's inputs, so it is the same however
//! the image is cut and on every instruction set.

mod blank;

use std::ops::Range;

use bandwise_simd::{F32x16, Kernel, LANES, Mask, Simd};

pub(super) use self::blank::Blanks;
use super::batch::{Batch, TileSet};
use super::magnitude::{RunningMagnitude, read_lanes};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Raster;
use crate::layer::Layer;
use crate::scheme::TILE;

/// An output must read a value above this share of the tile's [magnitude](super::magnitude).
pub(super) const LEAST_SHARE: f32 = 1.0 / 32.0;

/// The side of the middle of a window.
pub(super) const MIDDLE: usize = 3;

/// The search for the suspect tiles of a batch, as a kernel.
#[derive(Clone, Copy)]
pub(super) struct Guard<'a> {
    layer: &'a Layer<'a>,
    inputs: &'a [Raster],
    batch: &'a Batch,
    overflow_limit: f32,
    /// A magnitude that no input under the batch exceeds, if one is known.
    input_bound: Option<f32>,
}

impl<'a> Guard<'a> {
    /// Inputs from `overflow_limit` on are too large for the transforms.
    ///
    /// # Safety
    /// The inputs are readable wherever the batch's tiles lie over the image.
    pub(super) unsafe fn new(
        layer: &'a Layer<'a>,
        inputs: &'a [Raster],
        batch: &'a Batch,
        overflow_limit: f32,
    ) -> Self {
        Self { layer, inputs, batch, overflow_limit, input_bound: None }
    }

    /// Gives a magnitude that no input under the batch exceeds, which saves a pass over them all.
    pub(super) fn input_bound(self, magnitude: f32) -> Self {
        Self { input_bound: Some(magnitude), ..self }
    }
}

impl Kernel for Guard<'_> {
    type Output = TileSet;

    /// Nearly all tiles of an ordinary image are cleared by a quick test, for which one bound on
    /// the inputs serves many tiles. It clears only tiles that the exact test would clear.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> TileSet {
        let mut suspects = TileSet::default();
        for run in self.batch.runs() {
            let [top, left] = self.batch.output_corner(&run);
            let rows = self.inputs_of(VERTICAL, top..top + TILE);
            let columns = self.inputs_of(HORIZONTAL, left..left + run.columns.len() * TILE);
            let input_bound = match self.input_bound {
                Some(magnitude) => magnitude,
                // SAFETY: these are the pixels under a run of the batch's tiles.
                None => unsafe { self.largest_magnitude(simd, &rows, &columns) },
            };
            let may_overflow = input_bound >= self.overflow_limit;
            let bound = input_bound * LEAST_SHARE;

            for index in 0..run.columns.len() {
                let corner = [top, left + index * TILE];
                // SAFETY: this is a tile of the batch.
                unsafe {
                    let is_cleared =
                        !may_overflow && self.shared_pixels_exceed(simd, corner, bound);
                    if !is_cleared && self.is_suspect(simd, corner) {
                        suspects.insert(run.offset + index);
                    }
                }
            }
        }
        suspects
    }
}

impl Guard<'_> {
    /// The quick test of the tile whose first output is at `[top, left]`. The middles of the 2×2
    /// windows in a quarter of a tile have a pixel in common, so four pixels vouch for all 16.
    ///
    /// # Safety
    /// The tile is one of the batch's.
    #[inline(always)]
    unsafe fn shared_pixels_exceed<S: Simd>(
        &self,
        simd: S,
        [top, left]: [usize; 2],
        bound: f32,
    ) -> bool {
        let [height, width] = self.layer.input;
        for row in self.shared_inputs(VERTICAL, top) {
            for column in self.shared_inputs(HORIZONTAL, left) {
                let is_in_image = row < height && column < width;
                // SAFETY: the pixel is read only if it is in the image, and the tile covers it.
                if !is_in_image || !unsafe { self.pixel_exceeds(simd, row, column, bound) } {
                    return false;
                }
            }
        }
        true
    }

    /// The exact test of the tile whose first output is at `[top, left]`.
    ///
    /// # Safety
    /// The tile is one of the batch's.
    #[inline(always)]
    unsafe fn is_suspect<S: Simd>(&self, simd: S, [top, left]: [usize; 2]) -> bool {
        let rows = self.inputs_of(VERTICAL, top..top + TILE);
        let columns = self.inputs_of(HORIZONTAL, left..left + TILE);
        // SAFETY: these are the pixels under the tile.
        let largest = unsafe { self.largest_magnitude(simd, &rows, &columns) };
        let bound = if largest >= self.overflow_limit {
            // Only NaN exceeds this bound, so the tile is suspect unless every output reads a NaN.
            f32::INFINITY
        } else if largest == 0.0 {
            return false;
        } else {
            largest * LEAST_SHARE
        };

        let [height, width] = self.layer.output;
        for row in top..height.min(top + TILE) {
            for column in left..width.min(left + TILE) {
                // SAFETY: this is an output of the tile.
                if !unsafe { self.middle_exceeds(simd, row, column, bound) } {
                    return true;
                }
            }
        }
        false
    }

    /// The rows (`axis` 0) or columns of the image that lie under some outputs' windows.
    #[inline(always)]
    fn inputs_of(&self, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let phases = self.batch.phases;
        let padded_start = outputs.start * phases.stride;
        let padded_end = (outputs.end - 1) * phases.stride + phases.size;
        self.within_image(axis, padded_start..padded_end)
    }

    /// The rows (`axis` 0) or columns of the image that lie under the middle of an output's window.
    #[inline(always)]
    fn middle_of(&self, axis: usize, output: usize) -> Range<usize> {
        let padded_start = self.start_of_middle(output);
        self.within_image(axis, padded_start..padded_start + MIDDLE)
    }

    /// Where the middle of an output's window starts along an axis, counting the padding.
    #[inline(always)]
    fn start_of_middle(&self, output: usize) -> usize {
        let phases = self.batch.phases;
        output * phases.stride + (phases.size - MIDDLE) / 2
    }

    /// The image's rows (`axis` 0) or columns among some that are counted with the padding.
    #[inline(always)]
    fn within_image(&self, axis: usize, padded: Range<usize>) -> Range<usize> {
        let padding = self.layer.pad_before[axis];
        let len = self.layer.input[axis];
        padded.start.saturating_sub(padding).min(len)..padded.end.saturating_sub(padding).min(len)
    }

    /// Two inputs along an axis. The first lies in the middles of a tile's first two windows, and
    /// the second in the middles of its last two. An input in the padding before the image wraps
    /// round, to far beyond its end.
    #[inline(always)]
    fn shared_inputs(&self, axis: usize, first_output: usize) -> [usize; 2] {
        let end_of_first_middle = self.start_of_middle(first_output) + MIDDLE - 1;
        let start_of_last_middle = self.start_of_middle(first_output + TILE - 1);
        let padding = self.layer.pad_before[axis];
        [end_of_first_middle.wrapping_sub(padding), start_of_last_middle.wrapping_sub(padding)]
    }

    /// Whether the middle of an output's window holds a NaN, or a value beyond `±bound`.
    ///
    /// # Safety
    /// The output is in a tile of the batch.
    #[inline(always)]
    unsafe fn middle_exceeds<S: Simd>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        bound: f32,
    ) -> bool {
        for input_row in self.middle_of(VERTICAL, row) {
            for input_column in self.middle_of(HORIZONTAL, column) {
                // SAFETY: this is a pixel of the image under the output's window.
                if unsafe { self.pixel_exceeds(simd, input_row, input_column, bound) } {
                    return true;
                }
            }
        }
        false
    }

    /// Whether a pixel holds a NaN, or a value beyond `±bound`.
    ///
    /// # Safety
    /// The pixel is in the image, under a tile of the batch.
    #[inline(always)]
    unsafe fn pixel_exceeds<S: Simd>(
        &self,
        simd: S,
        row: usize,
        column: usize,
        bound: f32,
    ) -> bool {
        let bound = simd.splat(bound);
        for raster in self.inputs {
            let pixel = raster.pixel(row, column as isize);
            let mut channel = 0;
            while channel < raster.channels {
                let lanes = LANES.min(raster.channels - channel);
                // SAFETY: the guard's inputs are readable under the batch, and have these channels.
                let values = unsafe { read_lanes::<S::F32>(pixel.add(channel), lanes) };
                if (!values.abs().less_or_equal(bound)).any() {
                    return true;
                }
                channel += LANES;
            }
        }
        false
    }

    /// The largest [magnitude](super::magnitude) in a rectangle of pixels.
    ///
    /// # Safety
    /// The pixels are in the image, under tiles of the batch.
    #[inline(always)]
    unsafe fn largest_magnitude<S: Simd>(
        &self,
        simd: S,
        rows: &Range<usize>,
        columns: &Range<usize>,
    ) -> f32 {
        let mut largest = RunningMagnitude::new(simd);
        for raster in self.inputs {
            let has_gaps = !raster.is_gapless();
            for row in rows.clone() {
                let first = raster.pixel(row, columns.start as isize);
                if has_gaps {
                    for channel in (0..raster.channels).step_by(LANES) {
                        let lanes = LANES.min(raster.channels - channel);
                        let first = first.wrapping_add(channel);
                        // SAFETY: the guard's inputs are readable under the batch.
                        unsafe {
                            largest.include(first, columns.len(), raster.pixel_stride, lanes)
                        };
                    }
                } else {
                    // SAFETY: the guard's inputs are readable under the batch.
                    unsafe { largest.include_contiguous(first, columns.len() * raster.channels) };
                }
            }
        }
        largest.finish()
    }
}
