//! The transform of a batch's sums into outputs, with the bias.

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, Real, Simd, Vector};

use super::{Batch, PositionMatrices};
use crate::kernel::winograd::transform;
use crate::scheme::{SIDE, TILE};

/// Writes those outputs of a batch that lie in the job's region, in some panels.
///
/// # Safety
/// The batch is valid, and holds the sums of these panels, which are among the job's.
pub(super) unsafe fn transform(batch: &Batch<'_>, panels: &Range<usize>) {
    let channels = panels.start * LANES..batch.job.channels.end.min(panels.end * LANES);
    batch.job.isa.run(OutputTransform { batch, channels });
}

/// The transform of a valid batch that holds the sums of `channels`, as a kernel.
struct OutputTransform<'a> {
    batch: &'a Batch<'a>,
    channels: Range<usize>,
}

impl Kernel for OutputTransform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Batch { job, scheme, mut sums, .. } = *self.batch;
        let out = job.out.skip_channels(self.channels.start - job.channels.start);
        let bias = job.layer.bias.map(|bias| bias[self.channels.clone()].as_ptr());
        let last_lanes = self.channels.len() % S::PART_LANES;
        let whole = self.channels.len() - last_lanes;

        for span in self.batch.spans.clone() {
            for first_output in (span * scheme.span()..).take(scheme.dilation) {
                let mut tile = Tile { sums, bias, pixels: [None; TILE] };
                for x in 0..TILE {
                    let column = first_output + x * scheme.dilation;
                    if job.columns.contains(&column) {
                        tile.pixels[x] = Some(out.pixel(0, column as isize).cast_mut());
                    }
                }
                // SAFETY: these are the sums of a tile, and its pixels that are in the region.
                unsafe {
                    for lane in (0..whole).step_by(S::PART_LANES) {
                        tile.transform_lanes(simd, lane, S::PART_LANES);
                    }
                    if last_lanes != 0 {
                        tile.transform_lanes(simd, whole, last_lanes);
                    }
                }
                sums = sums.skip(self.channels.len().next_multiple_of(LANES));
            }
        }
    }
}

/// The operands of one tile. Each address is that of the first channel.
struct Tile {
    sums: PositionMatrices,
    bias: Option<*const f32>,
    /// The tile's outputs, where they lie in the region.
    pixels: [Option<*mut f32>; TILE],
}

impl Tile {
    /// Transforms `lanes` of the tile's channels, from `first_lane` on.
    ///
    /// # Safety
    /// The sums, the bias and the pixels have these channels.
    #[inline(always)]
    unsafe fn transform_lanes<S: Simd>(&self, simd: S, first_lane: usize, lanes: usize) {
        let mut sums = [0f32.splat_part(simd); SIDE];
        // SAFETY: the caller vouches for the channels.
        unsafe {
            for x in 0..SIDE {
                sums[x] = Vector::read_partial(self.sums.element(x, first_lane), lanes);
            }
            if let Some(bias) = self.bias {
                // Position 1 goes into every output with a factor of one.
                sums[1] = sums[1] + Vector::read_partial(bias.add(first_lane), lanes);
            }
            let outputs = transform::output(sums);
            for x in 0..TILE {
                if let Some(pixel) = self.pixels[x] {
                    outputs[x].write_partial(pixel.add(first_lane), lanes);
                }
            }
        }
    }
}
