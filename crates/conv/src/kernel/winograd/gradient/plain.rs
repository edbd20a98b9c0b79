//! Plain sums for the parts of a weight gradient that Winograd's method would compute badly.
//!
//! In a [suspect](super::super::guard) tile, the method would multiply a huge input by the
//! gradients of outputs that never read it. Such a tile is taken out of the transformed inputs, and
//! its plain products are added at the end. A sum that is not finite even so is computed again.

use std::ops::Range;
use std::slice;

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::Raster;
use crate::kernel::gradient::{ImageStrips, MAX_CHANNELS, Task};
use crate::kernel::winograd::TILE_LEN;
use crate::kernel::winograd::batch::Batch;
use crate::kernel::winograd::guard::Guard;
use crate::kernel::winograd::magnitude::LargestMagnitude;
use crate::scheme::{POSITIONS, TILE};

/// Tiles are judged in fixed groups of this many input channels, whichever of them a task has. So
/// no cut by channels changes a bit, and a task need not read the whole input.
const GROUP: usize = 64;

/// A rectangle of one image's outputs, with some of a task's input channels.
struct Piece {
    image: usize,
    rows: Range<usize>,
    columns: Range<usize>,
    /// Counted from the task's first input channel.
    inputs: Range<usize>,
}

/// The suspect tiles of a task, in the order of the images and their tiles.
#[derive(Default)]
pub(super) struct Suspects(Vec<Piece>);

impl Suspects {
    /// Notes the suspect tiles of a batch of one image, and zeroes their transformed inputs.
    /// `largest_input` is the largest magnitude under the batch in the task's channels.
    ///
    /// # Safety
    /// The task is valid and has the image. `transformed` holds the batch's tiles in each block of
    /// 16 of the task's input channels, for each phase. Blocks are `block_stride` elements apart.
    pub(super) unsafe fn take_out(
        &mut self,
        task: &Task<'_>,
        image: usize,
        batch: &Batch,
        transformed: *mut f32,
        block_stride: usize,
        largest_input: f32,
    ) {
        let channels = task.input.first..task.input.first + task.input.count;
        let task_input = task.input.raster(image);
        let blocks_per_phase = channels.len().div_ceil(LANES);
        for group_start in (channels.start / GROUP * GROUP..channels.end).step_by(GROUP) {
            let group_end = task.layer.filter.input_channels().min(group_start + GROUP);
            let group = [Raster {
                start: task_input.start.wrapping_sub(channels.start).wrapping_add(group_start),
                channels: group_end - group_start,
                ..task_input
            }];
            // No limit is needed: `replace_non_finite_sums` mends any sum that overflows.
            let overflow_limit = f32::INFINITY;
            // SAFETY: all of each image of a task's batch is readable.
            let mut guard = unsafe { Guard::new(task.layer, &group, batch, overflow_limit) };
            if channels.start <= group_start && group_end <= channels.end {
                guard = guard.input_bound(largest_input);
            }
            let inputs = group_start.saturating_sub(channels.start)
                ..group_end.min(channels.end) - channels.start;

            for place in task.isa.run(guard).ranges().flatten() {
                self.0.push(tile_piece(task, image, batch, place, inputs.clone()));
                for phase in 0..batch.phases.count() {
                    for input in inputs.clone() {
                        let block = phase * blocks_per_phase + input / LANES;
                        let first = block * block_stride + place * TILE_LEN + input % LANES;
                        for position in 0..POSITIONS {
                            // SAFETY: this is a lane of one of the batch's transformed tiles.
                            unsafe { transformed.add(first + position * LANES).write(0.0) };
                        }
                    }
                }
            }
        }
    }

    /// Adds the products of the suspect tiles to the task's sums.
    ///
    /// # Safety
    /// The task is valid, and is the one that the tiles were taken out of.
    pub(super) unsafe fn add_plain_sums(&self, task: &Task<'_>) {
        for piece in &self.0 {
            for tap in 0..task.layer.layout().taps() {
                for input in piece.inputs.clone() {
                    // SAFETY: these sums are the task's, and nothing else refers to them now.
                    let sums = unsafe { sums_of(task, tap, input) };
                    task.isa.run(PlainSum { task, piece, tap, input, sums });
                }
            }
        }
    }
}

/// The outputs of the tile at a `place` in a batch, whose grid is that of a whole image.
fn tile_piece(
    task: &Task<'_>,
    image: usize,
    batch: &Batch,
    place: usize,
    inputs: Range<usize>,
) -> Piece {
    let tile = batch.tiles.start + place;
    let top = tile / batch.grid_width * TILE;
    let left = tile % batch.grid_width * TILE;
    let [height, width] = task.layer.output;
    Piece {
        image,
        rows: top..height.min(top + TILE),
        columns: left..width.min(left + TILE),
        inputs,
    }
}

/// Computes again, as a plain sum, each of a task's sums that is not finite. The transforms can
/// overflow where the plain sum does not.
///
/// # Safety
/// The task is valid.
pub(super) unsafe fn replace_non_finite_sums(task: &Task<'_>) {
    let [height, width] = task.layer.output;
    for tap in 0..task.layer.layout().taps() {
        for input in 0..task.input.count {
            // SAFETY: these sums are the task's, and nothing else refers to them now.
            let sums = unsafe { sums_of(task, tap, input) };
            if task.isa.run(LargestMagnitude(sums)).is_finite() {
                continue;
            }

            let plain = &mut [0.0; MAX_CHANNELS][..sums.len()];
            for ImageStrips { image, strips: tile_rows } in task.images(height.div_ceil(TILE)) {
                let rows = tile_rows.start * TILE..height.min(tile_rows.end * TILE);
                let piece = &Piece { image, rows, columns: 0..width, inputs: input..input + 1 };
                task.isa.run(PlainSum { task, piece, tap, input, sums: plain });
            }
            for (sum, plain) in sums.iter_mut().zip(plain) {
                if !sum.is_finite() {
                    *sum = *plain;
                }
            }
        }
    }
}

/// A task's sums for one tap and input channel: one for each of its output channels.
///
/// # Safety
/// The tap and the input are among the task's, and nothing else refers to those sums meanwhile.
unsafe fn sums_of<'a>(task: &Task<'_>, tap: usize, input: usize) -> &'a mut [f32] {
    // SAFETY: a task's sums are writable, and contiguous along its output channels.
    unsafe { slice::from_raw_parts_mut(task.sums(tap, input), task.gradient.count) }
}

/// Adds the products of one tap and input channel over a piece to `sums`, pixel by pixel.
///
/// # Invariant
/// The task is valid, and has the piece's outputs and the input channel.
struct PlainSum<'a> {
    task: &'a Task<'a>,
    piece: &'a Piece,
    tap: usize,
    input: usize,
    /// One for each of the task's output channels.
    sums: &'a mut [f32],
}

impl Kernel for PlainSum<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let layer = self.task.layer;
        let inputs = self.task.input.raster(self.piece.image);
        let gradients = self.task.gradient.raster(self.piece.image);
        let [height, width] = layer.input;
        let [row_stride, column_stride] = layer.filter.geometry().stride;
        let kernel_width = layer.filter.kernel()[1];
        // A position in the padding before the image wraps round, to far beyond its end.
        let row_offset = (self.tap / kernel_width).wrapping_sub(layer.pad_before[VERTICAL]);
        let column_offset = (self.tap % kernel_width).wrapping_sub(layer.pad_before[HORIZONTAL]);

        for (panel, sums) in self.sums.chunks_mut(LANES).enumerate() {
            let mut sum = simd.load_partial(sums);
            for row in self.piece.rows.clone() {
                let input_row = (row * row_stride).wrapping_add(row_offset);
                for column in self.piece.columns.clone() {
                    let input_column = (column * column_stride).wrapping_add(column_offset);
                    if input_row >= height || input_column >= width {
                        continue;
                    }
                    // SAFETY: both pixels are in their images, which have the task's channels.
                    unsafe {
                        let input = *inputs.pixel(input_row, input_column as isize).add(self.input);
                        let gradient = gradients.pixel(row, column as isize).add(panel * LANES);
                        let gradient = Vector::read_partial(gradient, sums.len());
                        sum = simd.splat(input).mul_add(gradient, sum);
                    }
                }
            }
            sum.store_partial(sums);
        }
    }
}
