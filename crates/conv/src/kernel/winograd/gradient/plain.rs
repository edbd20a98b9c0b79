//! Plain sums for the parts of a weight gradient that Winograd's method would compute badly.
//!
//! In a [suspect](super::super::guard) tile, the method would multiply a huge input by the
//! gradients of outputs that never read it. Such a tile is taken out of the transformed inputs, and
//! its plain products are added at the end. A sum that is not finite even so is computed again.
//!
//! Suspect tiles can be most of a layer, as where a ReLU leaves whole pixels at zero. So they are
//! gathered for the [`direct`] kernel, and cost no more than they would without Winograd's method.

use std::ops::Range;
use std::slice;

use bandwise_simd::LANES;

use crate::job::Raster;
use crate::kernel::gradient::direct::{self, Piece};
use crate::kernel::gradient::{ImageStrips, Task};
use crate::kernel::winograd::TILE_LEN;
use crate::kernel::winograd::batch::Batch;
use crate::kernel::winograd::guard::Guard;
use crate::kernel::winograd::magnitude::LargestMagnitude;
use crate::ranges::{group_range, groups_touching, intersection, relative_to};
use crate::scheme::{POSITIONS, TILE};

/// Tiles are judged in fixed groups of this many input channels, whichever of them a task has. So
/// no cut by channels changes a bit, and a task need not read the whole input.
const GROUP: usize = 64;

/// A tile that is suspect in one group of input channels.
struct Suspect {
    /// The group's first channel, as the layer counts them.
    group_start: usize,
    outputs: Piece,
}

/// The suspect tiles of a task. Those of a group are in the order of the images and their tiles.
#[derive(Default)]
pub(super) struct Suspects(Vec<Suspect>);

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
        for Group { start: group_start, inputs } in groups_of(task) {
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

            for place in task.isa.run(guard).ranges().flatten() {
                self.0
                    .push(Suspect { group_start, outputs: tile_piece(task, image, batch, place) });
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
    pub(super) unsafe fn add_plain_sums(&self, task: &Task<'_>, scratch: &mut [f32]) {
        for group in groups_of(task) {
            let suspects = self.0.iter().filter(|suspect| suspect.group_start == group.start);
            let mut pieces = suspects.map(|suspect| suspect.outputs.clone()).peekable();
            if pieces.peek().is_some() {
                // SAFETY: the task is valid, and has these channels and tiles.
                unsafe { direct::merge_sums(task, group.inputs, pieces, scratch, add_to) };
            }
        }
    }
}

fn add_to(sums: &mut [f32], plain_sums: &[f32]) {
    for (sum, plain) in sums.iter_mut().zip(plain_sums) {
        *sum += plain;
    }
}

/// A [`GROUP`] of the layer's input channels, of which a task has some.
struct Group {
    /// The group's first channel, as the layer counts them.
    start: usize,
    /// The channels that the task has, counted from its first.
    inputs: Range<usize>,
}

fn groups_of(task: &Task<'_>) -> impl Iterator<Item = Group> {
    let channels = task.input.first..task.input.first + task.input.count;
    groups_touching(&channels, GROUP).map(move |index| {
        let group = group_range(index, GROUP);
        let inputs = relative_to(&intersection(&group, &channels), channels.start);
        Group { start: group.start, inputs }
    })
}

/// The outputs of the tile at a `place` in a batch, whose grid is that of a whole image.
fn tile_piece(task: &Task<'_>, image: usize, batch: &Batch, place: usize) -> Piece {
    let tile = batch.tiles.start + place;
    let top = tile / batch.grid_width * TILE;
    let left = tile % batch.grid_width * TILE;
    let [height, width] = task.layer.output;
    Piece { image, rows: top..height.min(top + TILE), columns: left..width.min(left + TILE) }
}

/// Computes again, as a plain sum, each of a task's sums that is not finite. The transforms can
/// overflow where the plain sum does not.
///
/// # Safety
/// The task is valid.
pub(super) unsafe fn replace_non_finite_sums(task: &Task<'_>, scratch: &mut [f32]) {
    // SAFETY: the task is valid.
    if unsafe { are_all_sums_finite(task) } {
        return;
    }
    let [height, width] = task.layer.output;
    let pieces = task.images(height.div_ceil(TILE)).map(|ImageStrips { image, strips }| {
        let rows = strips.start * TILE..height.min(strips.end * TILE);
        Piece { image, rows, columns: 0..width }
    });
    let replace = |sums: &mut [f32], plain_sums: &[f32]| {
        for (sum, &plain) in sums.iter_mut().zip(plain_sums) {
            if !sum.is_finite() {
                *sum = plain;
            }
        }
    };
    // SAFETY: the task is valid, and these are its channels and strips.
    unsafe { direct::merge_sums(task, 0..task.input.count, pieces, scratch, replace) };
}

/// Whether no sum of a task is infinite or NaN.
///
/// # Safety
/// The task is valid.
unsafe fn are_all_sums_finite(task: &Task<'_>) -> bool {
    for tap in 0..task.layer.layout().taps() {
        for input in 0..task.input.count {
            // SAFETY: a task's sums are contiguous along its output channels.
            let sums = unsafe { slice::from_raw_parts(task.sums(tap, input), task.gradient.count) };
            if !task.isa.run(LargestMagnitude(sums)).is_finite() {
                return false;
            }
        }
    }
    true
}
