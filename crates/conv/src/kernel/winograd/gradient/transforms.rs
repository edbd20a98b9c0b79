//! The two transposed transforms: of the outputs' gradients into positions, and of sums into taps.

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, Real, Simd, Vector, prefetch};

use super::layout::ScratchLayout;
use crate::job::Raster;
use crate::kernel::gradient::Task;
use crate::kernel::unrolled::unrolled;
use crate::kernel::winograd::transform;
use crate::scheme::{POSITIONS, Phases, SIDE, TILE};

/// Transforms some tiles of one image's gradient. The first goes to `destination`.
///
/// # Safety
/// The task is valid, and has the image and its tiles. `destination` is the place of a tile among
/// the gradients of a scratch with this layout, and there are places after it for the others.
pub(super) unsafe fn transform_gradients(
    task: &Task<'_>,
    image: usize,
    tiles: Range<usize>,
    layout: ScratchLayout,
    destination: *mut f32,
) {
    let gradient = task.gradient.raster(image);
    let image_size = task.layer.output;
    task.isa.run(GradientTransform { gradient, image_size, tiles, layout, destination });
}

/// The transform of some tiles of a gradient, as a kernel.
///
/// # Invariant
/// The gradient is readable over the image, and the rest is as [`transform_gradients`] requires.
struct GradientTransform {
    gradient: Raster,
    image_size: [usize; 2],
    tiles: Range<usize>,
    layout: ScratchLayout,
    destination: *mut f32,
}

impl Kernel for GradientTransform {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let [height, width] = self.image_size;
        let grid_width = width.div_ceil(TILE);
        let channels = self.gradient.channels;

        for (place, tile) in self.tiles.clone().enumerate() {
            let top = tile / grid_width * TILE;
            let left = tile % grid_width * TILE;
            let corner = self.gradient.pixel(top, left as isize);
            let size = [TILE.min(height - top), TILE.min(width - left)];

            // The last panel is filled out with zeros.
            for channel in (0..channels.next_multiple_of(LANES)).step_by(S::PART_LANES) {
                let panel = channel / LANES;
                let offset = (panel * self.layout.tiles + place) * LANES + channel % LANES;
                let destination = self.destination.wrapping_add(offset);
                let source = corner.wrapping_add(channel);
                let lanes = channels.saturating_sub(channel).min(S::PART_LANES);
                // SAFETY: the image has `size` pixels of `lanes` channels at `source`, and the tile
                // has its place.
                unsafe {
                    // Constant sizes spare a whole tile the tests and the masks.
                    if size == [TILE; 2] && lanes == S::PART_LANES {
                        self.tile(simd, source, [TILE; 2], S::PART_LANES, destination);
                    } else {
                        let size = if lanes == 0 { [0; 2] } else { size };
                        self.tile(simd, source, size, lanes, destination);
                    }
                }
            }
        }
    }
}

impl GradientTransform {
    /// Transforms one part of a vector of one tile. What lies outside `[rows, columns]` and `lanes`
    /// counts as zero.
    ///
    /// # Safety
    /// Those pixels and lanes are readable from `source`, and `destination` is writable at each
    /// position.
    #[inline(always)]
    unsafe fn tile<S: Simd>(
        &self,
        simd: S,
        source: *const f32,
        [rows, columns]: [usize; 2],
        lanes: usize,
        mut destination: *mut f32,
    ) {
        let Raster { row_stride, pixel_stride, .. } = self.gradient;
        let two_tiles_on = 2 * TILE as isize * pixel_stride;
        let zero = 0f32.splat_part(simd);

        let mut transformed_columns = [[zero; SIDE]; TILE];
        unrolled!(x in [0, 1, 2, 3] {
            let mut column = [zero; TILE];
            for y in 0..TILE {
                if y < rows && x < columns {
                    let offset = y as isize * row_stride + x as isize * pixel_stride;
                    let pixel = source.wrapping_offset(offset);
                    prefetch(pixel.wrapping_offset(two_tiles_on));
                    // SAFETY: the caller vouches for the pixel and these lanes.
                    column[y] = unsafe { Vector::read_partial(pixel, lanes) };
                }
            }
            transformed_columns[x] = transform::output_transposed(column);
        });

        let [first, second, third, fourth] = &transformed_columns;
        unrolled!(y in [0, 1, 2, 3, 4, 5] {
            let row = [first[y], second[y], third[y], fourth[y]];
            for position in transform::output_transposed(row) {
                // SAFETY: the caller vouches for each position.
                unsafe { position.write(destination) };
                destination = destination.wrapping_add(self.layout.position_stride());
            }
        });
    }
}

/// Overwrites a task's sums for each tap, from its sums at each position.
///
/// # Safety
/// The task is valid, and its layer has these phases. `sums` are those of its scratch, which has
/// this layout.
pub(super) unsafe fn write_taps(
    task: &Task<'_>,
    phases: Phases,
    layout: ScratchLayout,
    sums: *const f32,
) {
    task.isa.run(TapTransform { task, phases, layout, sums });
}

/// The transform of sums into taps, as a kernel. Positions that a phase lacks hold zeros.
///
/// # Invariant
/// The fields are as [`write_taps`] requires.
struct TapTransform<'a> {
    task: &'a Task<'a>,
    phases: Phases,
    layout: ScratchLayout,
    sums: *const f32,
}

impl Kernel for TapTransform<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { task, phases, layout, sums } = self;
        let outputs = task.gradient.count;
        let position_stride = layout.sums_position_stride();

        for phase in 0..phases.count() {
            let taps = phases.taps(phase);
            let sums = sums.wrapping_add(phase * POSITIONS * position_stride);
            for input in 0..layout.inputs {
                for output in (0..outputs).step_by(S::PART_LANES) {
                    let first = sums.wrapping_add(input * layout.sums_input_stride() + output);
                    let lanes = S::PART_LANES.min(outputs - output);
                    // SAFETY: the sums hold whole panels at each position.
                    let rows = unsafe { transformed_rows(simd, first, position_stride) };

                    for x in 0..3 {
                        let column = transform::weights_transposed(transform::across(&rows, x));
                        for y in 0..3 {
                            let Some(tap) = taps[y * 3 + x] else { continue };
                            // SAFETY: these are among the task's sums.
                            unsafe {
                                column[y].write_partial(task.sums(tap, input).add(output), lanes);
                            }
                        }
                    }
                }
            }
        }
    }
}

/// Reads and scales the 36 positions of some sums, and transforms each row of them to three values.
///
/// # Safety
/// A part of a vector is readable at `source`, and at each further position.
#[inline(always)]
unsafe fn transformed_rows<S: Simd>(
    simd: S,
    mut source: *const f32,
    position_stride: usize,
) -> [[S::F32Part; 3]; SIDE] {
    let zero = 0f32.splat_part(simd);
    let mut rows = [[zero; 3]; SIDE];
    for y in 0..SIDE {
        let mut row = [zero; SIDE];
        for x in 0..SIDE {
            // SAFETY: the caller vouches for each position.
            let sums = unsafe { S::F32Part::read(source) };
            row[x] = sums * transform::scale(y * SIDE + x).splat_part(simd);
            source = source.wrapping_add(position_stride);
        }
        rows[y] = transform::weights_transposed(row);
    }
    rows
}
