//! The weight gradient by the transpose of Winograd's method, with as few multiplications.
//!
//! Inputs are transformed as they are for the convolution. Their products with the transformed
//! gradients are summed over all tiles, and only those sums are transformed back into taps. Tiles
//! that the method would compute badly are left to [`plain`] sums.

mod layout;
mod plain;
mod transforms;

use bandwise_simd::{Isa, LANES};

use self::layout::ScratchLayout;
use self::plain::Suspects;
use super::batch::Batch;
use super::{TILE_LEN, input};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::kernel::gradient::outer::OuterProducts;
use crate::kernel::gradient::{ImageStrips, MAX_CHANNELS, Scratch, ScratchLens, Task};
use crate::scheme::{POSITIONS, Phases, Scheme, TILE};

/// The most input channels of a task.
pub(crate) fn max_inputs(scheme: Scheme) -> usize {
    let channels_per_phase = MAX_CHANNELS / scheme.phases.count();
    let whole_vectors = (channels_per_phase / LANES).max(1);
    whole_vectors * LANES
}

/// The cost of one tile with these numbers of input and output channels, in lanes of vector operations.
pub(crate) fn tile_cost(scheme: Scheme, inputs: usize, outputs: usize) -> f64 {
    /// The vector operations of one transform.
    const TRANSFORM: usize = 200;

    // Each task transforms its own inputs and gradients.
    let input_passes = outputs.div_ceil(MAX_CHANNELS) * scheme.phases.count();
    let gradient_passes = inputs.div_ceil(max_inputs(scheme));
    let transformed = input_passes * inputs.next_multiple_of(LANES) + gradient_passes * outputs;
    (scheme.phases.products() * inputs * outputs + TRANSFORM * transformed) as f64
}

/// The scratch for a task with these numbers of input and output channels.
pub(crate) fn scratch_lens(scheme: Scheme, inputs: usize, outputs: usize) -> ScratchLens {
    ScratchLayout::new(inputs, outputs).lens(scheme.phases)
}

/// Overwrites a task's sums.
///
/// # Safety
/// The task is valid, and the scheme is that of its layer.
pub(crate) unsafe fn run(task: &Task<'_>, scheme: Scheme, memory: &mut [f32]) {
    let layer = task.layer;
    let phases = scheme.phases;
    let layout = ScratchLayout::new(task.input.count, task.gradient.count);
    let scratch = Scratch::new(memory, layout.lens(phases));
    let grid_height = layer.output[VERTICAL].div_ceil(TILE);
    let grid_width = layer.output[HORIZONTAL].div_ceil(TILE);

    let mut suspects = Suspects::default();
    // The tiles in scratch that have not been multiplied yet. They may be of several images.
    let mut held = 0;
    for ImageStrips { image, strips } in task.images(grid_height) {
        let mut next_tile = strips.start * grid_width;
        let end_tile = strips.end * grid_width;
        while next_tile < end_tile {
            let count = (end_tile - next_tile).min(layout.tiles - held);
            let tiles = next_tile..next_tile + count;
            let batch = Batch { phases, grid_corner: [0; 2], grid_width, tiles };
            let inputs = scratch.inputs.wrapping_add(held * TILE_LEN);
            let gradients = scratch.gradients.wrapping_add(held * LANES);
            // SAFETY: the task has the whole image, and the scratch has space for `count` more tiles.
            unsafe {
                let rasters = [task.input.raster(image)];
                let block_stride = layout.block_stride();
                let largest_input =
                    input::transform(layer, task.isa, &rasters, &batch, inputs, block_stride);
                suspects.take_out(task, image, &batch, inputs, block_stride, largest_input);
                transforms::transform_gradients(task, image, batch.tiles, layout, gradients);
            }

            next_tile += count;
            held += count;
            if held == layout.tiles {
                // SAFETY: the scratch has this layout, and holds these tiles.
                unsafe { multiply(task.isa, phases, layout, &scratch, held) };
                held = 0;
            }
        }
    }

    // SAFETY: the scratch has this layout and holds these tiles, and the task is valid.
    unsafe {
        if held > 0 {
            multiply(task.isa, phases, layout, &scratch, held);
        }
        transforms::write_taps(task, phases, layout, scratch.sums);
        suspects.add_plain_sums(task, memory);
        plain::replace_non_finite_sums(task, memory);
    }
}

/// Adds the products of the first `tiles` in scratch to its sums, at each live position.
///
/// # Safety
/// The scratch has this layout, and holds `tiles` transformed tiles of inputs and of gradients.
unsafe fn multiply(
    isa: Isa,
    phases: Phases,
    layout: ScratchLayout,
    scratch: &Scratch<'_>,
    tiles: usize,
) {
    let blocks = layout.inputs.div_ceil(LANES);
    let block_stride = layout.block_stride();
    for phase in 0..phases.count() {
        for position in phases.positions(phase) {
            let position = usize::from(position);
            for block in 0..blocks {
                let first_input = (phase * blocks + block) * block_stride + position * LANES;
                let first_sum = (phase * POSITIONS + position) * layout.sums_position_stride()
                    + block * LANES * layout.sums_input_stride();
                // After the last block comes the first, at the next position.
                let next_left = if block + 1 < blocks {
                    block_stride as isize
                } else {
                    LANES as isize - (block * block_stride) as isize
                };
                let products = OuterProducts {
                    left: scratch.inputs.wrapping_add(first_input),
                    left_stride: TILE_LEN,
                    next_left,
                    right: scratch.gradients.wrapping_add(position * layout.position_stride()),
                    panel_stride: layout.tiles * LANES,
                    sums: scratch.sums.wrapping_add(first_sum),
                    rows: LANES.min(layout.inputs - block * LANES),
                    panels: layout.panels,
                    depth: tiles,
                };
                // SAFETY: the scratch has this block and position in all three of its parts.
                unsafe { products.compute(isa) };
            }
        }
    }
}
