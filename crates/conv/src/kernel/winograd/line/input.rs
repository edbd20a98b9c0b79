//! The transform of a batch's inputs, and the search for its suspect tiles.

use bandwise_simd::{F32x16, Kernel, LANES, Mask, Real, Simd};

use super::{Batch, PositionMatrices};
use crate::geometry::HORIZONTAL;
use crate::job::Raster;
use crate::kernel::winograd::guard::{LEAST_SHARE, MIDDLE};
use crate::kernel::winograd::magnitude::{largest_lane, magnitudes, read_lanes};
use crate::kernel::winograd::transform;
use crate::scheme::{MAX_LINE_TILES, SIDE, TILE};

/// Transforms a batch's inputs into its scratch, and says for each tile whether it is suspect.
/// Inputs from `overflow_limit` on are too large for the transforms.
///
/// # Safety
/// The batch is valid.
pub(super) unsafe fn transform(batch: &Batch<'_>, overflow_limit: f32) -> [bool; MAX_LINE_TILES] {
    batch.job.isa.run(InputTransform { batch, overflow_limit })
}

/// The transform of a valid batch, as a kernel.
struct InputTransform<'a> {
    batch: &'a Batch<'a>,
    overflow_limit: f32,
}

impl Kernel for InputTransform<'_> {
    type Output = [bool; MAX_LINE_TILES];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Self::Output {
        let scheme = self.batch.scheme;
        let mut is_suspect = [false; MAX_LINE_TILES];
        let mut tile = 0;
        for span in self.batch.spans.clone() {
            for first_output in (span * scheme.span()..).take(scheme.dilation) {
                // SAFETY: this is a tile of the batch.
                is_suspect[tile] = unsafe {
                    let largest = self.transform_tile(simd, tile, first_output);
                    self.is_suspect(simd, first_output, largest)
                };
                tile += 1;
            }
        }
        is_suspect
    }
}

impl InputTransform<'_> {
    /// The address of the input that an output reads through a tap, or of zeros in the padding.
    #[inline(always)]
    fn input(&self, raster: &Raster, output: usize, tap: usize) -> *const f32 {
        let layer = self.batch.job.layer;
        // A column before the image wraps round, to far beyond its end.
        let column =
            (output + tap * self.batch.scheme.dilation).wrapping_sub(layer.pad_before[HORIZONTAL]);
        if column < layer.input[HORIZONTAL] {
            raster.pixel(0, column as isize)
        } else {
            layer.filter.zeros.as_ptr()
        }
    }

    /// Transforms a tile in every phase and channel, and returns its inputs' largest magnitude.
    ///
    /// # Safety
    /// `tile` is the place of a tile in the batch, and `first_output` is that tile's first column.
    #[inline(always)]
    unsafe fn transform_tile<S: Simd>(&self, simd: S, tile: usize, first_output: usize) -> f32 {
        let Batch { job, scheme, inputs, .. } = *self.batch;
        let mut largest = 0f32.splat_part(simd);
        let mut index = tile * scheme.depth();
        for phase in 0..scheme.phase_count() {
            let phase = scheme.phase(phase);
            let live = phase.live();
            for raster in job.inputs {
                // An input that no live position needs may not exist, so zeros stand in.
                let mut pixels = [job.layer.filter.zeros.as_ptr(); SIDE];
                for x in 0..SIDE {
                    if live.contains(&x) {
                        pixels[x] = self.input(raster, first_output, phase.offset(x) as usize);
                    }
                }

                let destination = inputs.skip(index);
                let last_lanes = raster.channels % S::PART_LANES;
                let whole = raster.channels - last_lanes;
                // SAFETY: the job's input range covers its spans whole, and the scratch has the
                // tile's depth at each position.
                unsafe {
                    for channel in (0..whole).step_by(S::PART_LANES) {
                        Self::transform_lanes(
                            &pixels,
                            channel,
                            S::PART_LANES,
                            destination,
                            &mut largest,
                        );
                    }
                    if last_lanes != 0 {
                        Self::transform_lanes(
                            &pixels,
                            whole,
                            last_lanes,
                            destination,
                            &mut largest,
                        );
                    }
                }
                index += raster.channels;
            }
        }
        largest_lane(largest)
    }

    /// Transforms `lanes` channels of six pixels, and raises `largest` to their magnitudes. The
    /// pixels' channel 0 belongs at the start of each position of the destination.
    ///
    /// # Safety
    /// The pixels have these channels, and so has each position.
    #[inline(always)]
    unsafe fn transform_lanes<V: F32x16>(
        pixels: &[*const f32; SIDE],
        channel: usize,
        lanes: usize,
        destination: PositionMatrices,
        largest: &mut V,
    ) {
        // `largest` only fills the array at first. Every element is overwritten.
        let mut values = [*largest; SIDE];
        for x in 0..SIDE {
            // SAFETY: the caller vouches for the channels.
            values[x] = unsafe { V::read_partial(pixels[x].add(channel), lanes) };
        }
        // The pixels' own maximum comes first, so that only one step waits for the last call.
        let mut largest_here = magnitudes(values[0]);
        for x in 1..SIDE {
            largest_here = largest_here.at_least(magnitudes(values[x]));
        }
        *largest = largest.at_least(largest_here);

        let positions = transform::input(values);
        for x in 0..SIDE {
            // SAFETY: the caller vouches for the channels.
            unsafe { positions[x].write_partial(destination.element(x, channel), lanes) };
        }
    }

    /// Whether a tile could overflow, or the middle of some output's window holds nothing near the
    /// `largest` magnitude under the tile.
    ///
    /// # Safety
    /// `first_output` is the first column of a tile of the batch.
    #[inline(always)]
    unsafe fn is_suspect<S: Simd>(&self, simd: S, first_output: usize, largest: f32) -> bool {
        if largest >= self.overflow_limit {
            return true;
        }
        if largest == 0.0 {
            return false;
        }
        let dilation = self.batch.scheme.dilation;
        let end = self.batch.job.layer.output[HORIZONTAL];
        for place in 0..TILE {
            let output = first_output + place * dilation;
            // SAFETY: this is an output of the tile.
            if output < end && !unsafe { self.middle_exceeds(simd, output, largest * LEAST_SHARE) }
            {
                return true;
            }
        }
        false
    }

    /// Whether the middle of an output's window holds a value beyond `±bound`.
    ///
    /// # Safety
    /// The output is in a tile of the batch.
    #[inline(always)]
    unsafe fn middle_exceeds<S: Simd>(&self, simd: S, output: usize, bound: f32) -> bool {
        let bound = simd.splat(bound);
        let first_tap = (self.batch.scheme.taps - MIDDLE) / 2;
        for tap in first_tap..first_tap + MIDDLE {
            for raster in self.batch.job.inputs {
                let pixel = self.input(raster, output, tap);
                let mut channel = 0;
                while channel < raster.channels {
                    let lanes = LANES.min(raster.channels - channel);
                    // SAFETY: the job's input range covers its spans whole.
                    let values = unsafe { read_lanes::<S::F32>(pixel.add(channel), lanes) };
                    if bound.less(values.abs()).any() {
                        return true;
                    }
                    channel += LANES;
                }
            }
        }
        false
    }
}
