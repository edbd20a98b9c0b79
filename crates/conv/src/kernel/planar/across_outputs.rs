//! A block of a stem, with vectors across the outputs.
//!
//! With so few input channels, matmul's microkernel would spend half its time on changing pointers
//! between the rows of a window. In planes, one pointer for each pixel and one list of offsets
//! cover the whole window, so a tile's sums take a single loop.

use std::ops::Range;
use std::ptr;

use bandwise_matmul::kernel::{Epilogue, step};
use bandwise_simd::{
    Isa, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Real, Simd, Vector,
};
use bandwise_view::ViewMut;
use smallvec::SmallVec;

use super::choice::MAX_SHALLOW_DEPTH;
use super::planes::Planes;
use crate::layer::Layer;
use crate::patch::is_channels_last;
use crate::ranges::{RowRun, chunks, row_runs};

/// The pixels that are summed and then activated, while they are in L1. It is a multiple of the
/// height of every tile.
const RUN_PIXELS: usize = 48;

/// Overwrites `out`, which is channels-last, with some output channels in the planes' block. The
/// layer must be a stem whose request has been checked, and the planes must hold all its inputs.
pub(super) fn compute(
    layer: &Layer<'_>,
    isa: Isa,
    planes: &Planes<'_>,
    channels: Range<usize>,
    mut out: ViewMut<'_, f32>,
) {
    let block = planes.block();
    assert_eq!(out.shape(), [channels.len(), block.rows.len(), block.columns.len()]);
    assert!(is_channels_last(&out.view()));
    let [out_row_stride, out_column_stride] = [1, 2].map(|axis| out.strides()[axis]);
    let first_out = out.as_mut_ptr();
    let [row_stride, column_stride] = layer.layout().geometry.stride;
    let window_row_stride = row_stride * planes.shape().row_stride;
    let first_window = planes.elements().as_ptr();

    let mut activation = layer.activation;
    let clamp = activation.take_if(|activation| activation.bounds().is_some());
    let offsets = window_offsets(layer, planes);
    let mut run = PixelRun {
        layer,
        offsets: &offsets,
        channels: channels.clone(),
        bounds: clamp.and_then(|clamp| clamp.bounds()),
        len: 0,
        windows: [ptr::null(); RUN_PIXELS],
        out: [ptr::null_mut(); RUN_PIXELS],
    };

    for pixels in chunks(&(0..block.pixel_count()), RUN_PIXELS) {
        for RowRun { row, columns, offset } in row_runs(&pixels, block.columns.len()) {
            let windows = first_window.wrapping_add(row * window_row_stride);
            let out_row = first_out.wrapping_offset(row as isize * out_row_stride);
            for (index, column) in (offset..).zip(columns) {
                run.windows[index] = windows.wrapping_add(column * column_stride);
                run.out[index] = out_row.wrapping_offset(column as isize * out_column_stride);
            }
        }
        run.len = pixels.len();
        // The last tile is filled up with the last pixel.
        for index in run.len..RUN_PIXELS {
            run.windows[index] = run.windows[run.len - 1];
            run.out[index] = run.out[run.len - 1];
        }
        isa.run(&run);

        let epilogue = Epilogue { activation, ..Epilogue::default() };
        // SAFETY: these are distinct pixels of `out`, whose channels are contiguous.
        unsafe { epilogue.finish(isa, &run.out[..run.len], channels.len()) };
    }
}

/// The offset of each element of a window from its corner, in the order of the packed weights.
fn window_offsets(layer: &Layer<'_>, planes: &Planes<'_>) -> SmallVec<[usize; MAX_SHALLOW_DEPTH]> {
    let layout = layer.layout();
    let [kernel_rows, kernel_columns] = layout.kernel;
    let [row_dilation, column_dilation] = layout.geometry.dilation;
    let mut offsets = SmallVec::new();
    for row in 0..kernel_rows {
        for column in 0..kernel_columns {
            let tap = row * row_dilation * planes.shape().row_stride + column * column_dilation;
            for input in 0..layout.inputs {
                offsets.push(tap + planes.channel_offset(input));
            }
        }
    }
    offsets
}

/// Some channels of some pixels, as a kernel. Its vectors are [parts](Simd::PARTS).
///
/// # Invariant
/// Each window is readable at each offset, and each of `out` is writable over the channels. Those
/// start at a panel, and the layer's weights and bias are whole.
struct PixelRun<'a> {
    layer: &'a Layer<'a>,
    offsets: &'a [usize],
    channels: Range<usize>,
    bounds: Option<(f32, f32)>,
    /// The number of distinct pixels. The last of them fills the rest of both arrays.
    len: usize,
    /// The corner of each pixel's window, in the first plane.
    windows: [*const f32; RUN_PIXELS],
    out: [*mut f32; RUN_PIXELS],
}

impl Kernel for &PixelRun<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
            self.all_tiles::<S, 8>(simd);
        } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE } {
            self.all_tiles::<S, 6>(simd);
        } else {
            self.all_tiles::<S, 2>(simd);
        }
    }
}

impl PixelRun<'_> {
    /// Computes the run in tiles of `PIXELS`, which are two parts wide as far as the channels go.
    #[inline(always)]
    fn all_tiles<S: Simd, const PIXELS: usize>(&self, simd: S) {
        let (windows, _) = self.windows.as_chunks::<PIXELS>();
        let (out, _) = self.out.as_chunks::<PIXELS>();
        let weights = self.layer.weights().as_ptr();
        let panel_stride = self.layer.panel_stride();
        let Range { start, end } = self.channels;

        for (windows, out) in windows.iter().zip(out).take(self.len.div_ceil(PIXELS)) {
            for channel in (start..end).step_by(2 * S::PART_LANES) {
                let weights = weights.wrapping_add(channel / LANES * panel_stride);
                let lanes = end - channel;
                // SAFETY: each tile starts at a panel, and is stored only within the channels.
                unsafe {
                    // Whole tiles are apart, since masked stores would keep their sums in memory.
                    if lanes >= 2 * S::PART_LANES {
                        let sums = self.accumulate(simd, windows, weights, panel_stride);
                        self.store::<S, PIXELS, 2>(simd, sums, out, channel, S::PART_LANES);
                    } else if lanes > S::PART_LANES {
                        let sums = self.accumulate(simd, windows, weights, panel_stride);
                        self.store::<S, PIXELS, 2>(simd, sums, out, channel, lanes - S::PART_LANES);
                    } else {
                        let sums = self.accumulate(simd, windows, weights, panel_stride);
                        self.store::<S, PIXELS, 1>(simd, sums, out, channel, lanes);
                    }
                }
            }
        }
    }

    /// The sums of a tile, over its whole windows.
    ///
    /// # Safety
    /// The windows are the run's, and `weights` is a panel of the layer that has `PARTS` parts
    /// from its start on.
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const PIXELS: usize, const PARTS: usize>(
        &self,
        simd: S,
        windows: &[*const f32; PIXELS],
        mut weights: *const f32,
        panel_stride: usize,
    ) -> [[S::F32Part; PARTS]; PIXELS] {
        let mut sums = [[0f32.splat_part(simd); PARTS]; PIXELS];
        for &offset in self.offsets {
            // SAFETY: each window is readable at each offset, and a panel has a row for each.
            unsafe { step(windows, offset, &mut weights, panel_stride, &mut sums) };
        }
        sums
    }

    /// Adds the bias to a tile, clamps it and stores it. Its last part has `last_lanes` channels.
    ///
    /// # Safety
    /// The pixels are the run's, and so are the tile's channels, from `channel` on.
    #[inline(always)]
    unsafe fn store<S: Simd, const PIXELS: usize, const PARTS: usize>(
        &self,
        simd: S,
        mut sums: [[S::F32Part; PARTS]; PIXELS],
        out: &[*mut f32; PIXELS],
        channel: usize,
        last_lanes: usize,
    ) {
        let mut lanes = [S::PART_LANES; PARTS];
        lanes[PARTS - 1] = last_lanes;
        if let Some(bias) = self.layer.bias {
            for part in 0..PARTS {
                let first = channel + part * S::PART_LANES;
                // SAFETY: the bias has a value for each of the layer's channels.
                let bias = unsafe { Vector::read_partial(bias.as_ptr().add(first), lanes[part]) };
                for pixel in 0..PIXELS {
                    sums[pixel][part] = sums[pixel][part] + bias;
                }
            }
        }
        if let Some((min, max)) = self.bounds {
            let min = min.splat_part(simd);
            let max = max.splat_part(simd);
            for pixel in 0..PIXELS {
                for part in 0..PARTS {
                    sums[pixel][part] = sums[pixel][part].at_least(min).at_most(max);
                }
            }
        }
        let skipped = channel - self.channels.start;
        for part in 0..PARTS {
            for pixel in 0..PIXELS {
                let destination = out[pixel].wrapping_add(skipped + part * S::PART_LANES);
                // SAFETY: the caller vouches for the pixel and the channels.
                unsafe { sums[pixel][part].write_partial(destination, lanes[part]) };
            }
        }
    }
}
