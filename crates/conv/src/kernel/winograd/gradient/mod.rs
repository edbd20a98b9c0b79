//! The weight gradient by the transpose of Winograd's method, with as few multiplications.
//!
//! Inputs are transformed as they are for the convolution. Their products with the transformed
//! gradients are summed over all tiles, and only those sums are turned back into taps. Tiles that
//! the method would compute badly are left to [`plain`] sums.

mod plain;

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, Real, Simd, Vector, prefetch};

use self::plain::Suspects;
use super::phases::Phases;
use super::{Batch, POSITIONS, SIDE, Scheme, TILE, TILE_LEN, input, transform};
use crate::kernel::gradient::outer::OuterProducts;
use crate::kernel::gradient::{BLOCK, Task, split};
use crate::kernel::unrolled::unrolled;
use crate::kernel::{Job, Raster};

pub(in crate::kernel) fn most_inputs(scheme: Scheme) -> usize {
    (BLOCK / scheme.phases.count() / LANES).max(1) * LANES
}

/// The lanes of vector operations in one tile.
pub(in crate::kernel) fn tile_effort(scheme: Scheme, [inputs, outputs]: [usize; 2]) -> f64 {
    const TRANSFORM: usize = 200;
    let passes =
        [outputs.div_ceil(BLOCK) * scheme.phases.count(), inputs.div_ceil(most_inputs(scheme))];
    let transformed = passes[0] * inputs.next_multiple_of(LANES) + passes[1] * outputs;
    (scheme.phases.products() * inputs * outputs + TRANSFORM * transformed) as f64
}

/// How a task's scratch is laid out. Spare vectors keep its streams out of each other's cache sets.
#[derive(Clone, Copy)]
struct Rooms {
    /// Those that are multiplied at once: enough to pay for fetching the sums.
    tiles: usize,
    inputs: usize,
    panels: usize,
}

impl Rooms {
    fn new([inputs, outputs]: [usize; 2]) -> Self {
        Self {
            tiles: if inputs * outputs > 64 * 64 { 64 } else { 32 },
            inputs,
            panels: outputs.div_ceil(LANES),
        }
    }

    /// The inputs are `[phase][16 channels][tile][position][16]`.
    fn block_stride(self) -> usize {
        self.tiles * TILE_LEN + LANES
    }

    /// The gradients are `[position][panel][tile][16]`.
    fn position_stride(self) -> usize {
        (self.panels * self.tiles + 1) * LANES
    }

    /// The sums are `[phase][position][input][panel][16]`.
    fn sums_stride(self) -> usize {
        (self.inputs * self.panels + 1) * LANES
    }
}

/// The lengths of the transformed inputs, of the transformed gradients, and of the sums.
pub(in crate::kernel) fn rooms(scheme: Scheme, channels: [usize; 2]) -> [usize; 3] {
    let (rooms, phases) = (Rooms::new(channels), scheme.phases.count());
    [
        phases * rooms.inputs.div_ceil(LANES) * rooms.block_stride(),
        POSITIONS * rooms.position_stride(),
        phases * POSITIONS * rooms.sums_stride(),
    ]
}

pub(in crate::kernel) fn run(task: &Task<'_>, scheme: Scheme, scratch: &mut [f32]) {
    let (layer, phases, layout) = (task.layer, scheme.phases, Rooms::new(task.channels));
    let [inputs, gradients, sums] = split(scratch, rooms(scheme, task.channels));
    sums.fill(0.0);
    let [inputs, gradients, sums] = [inputs, gradients, sums].map(<[f32]>::as_mut_ptr);
    let (blocks, block_stride) = (layout.inputs.div_ceil(LANES), layout.block_stride());
    let multiply = |depth| {
        for phase in 0..phases.count() {
            for position in phases.positions(phase).into_iter().map(usize::from) {
                for block in 0..blocks {
                    let next = if block + 1 < blocks {
                        block_stride as isize
                    } else {
                        LANES as isize - (block * block_stride) as isize
                    };
                    task.isa.run(OuterProducts {
                        left: inputs.wrapping_add(
                            (phase * blocks + block) * block_stride + position * LANES,
                        ),
                        left_stride: TILE_LEN,
                        ahead: next,
                        right: gradients.wrapping_add(position * layout.position_stride()),
                        panel_stride: layout.tiles * LANES,
                        sums: sums.wrapping_add(
                            (phase * POSITIONS + position) * layout.sums_stride()
                                + block * LANES * layout.panels * LANES,
                        ),
                        rows: LANES.min(layout.inputs - block * LANES),
                        panels: layout.panels,
                        depth,
                    });
                }
            }
        }
    };
    let ([height, width], mut held) = (layer.output.map(|len| len.div_ceil(TILE)), 0);
    let mut suspects = Suspects::default();
    for (image, strips) in task.images(height) {
        let [input, gradient] = task.rasters(image);
        // Only its inputs are read.
        let job = Job {
            layer,
            isa: task.isa,
            inputs: &[input],
            out: gradient,
            residual: None,
            residual_after: None,
            channels: 0..0,
            rows: 0..0,
            columns: 0..0,
        };
        let mut left = strips.start * width..strips.end * width;
        while !left.is_empty() {
            let tiles = left.start..left.end.min(left.start + layout.tiles - held);
            let batch = Batch { phases, corner: [0; 2], width, tiles: tiles.clone() };
            let transformed = inputs.wrapping_add(held * TILE_LEN);
            input::transform(&job, &batch, transformed, block_stride);
            // SAFETY: the batch has just been transformed to there.
            unsafe { suspects.take_out(task, image, &batch, transformed, block_stride) };
            task.isa.run(Gradients {
                from: gradient,
                size: layer.output,
                tiles: tiles.clone(),
                layout,
                to: gradients.wrapping_add(held * LANES),
            });
            (left.start, held) = (tiles.end, held + tiles.len());
            if held == layout.tiles {
                multiply(std::mem::take(&mut held));
            }
        }
    }
    if held > 0 {
        multiply(held);
    }
    task.isa.run(Taps { task, phases, layout, sums });
    suspects.add_plain_sums(task);
    plain::replace_non_finite_sums(task);
}

/// Transforms some tiles of an image's gradient into `to`, which has room for them.
struct Gradients {
    from: Raster,
    size: [usize; 2],
    tiles: Range<usize>,
    layout: Rooms,
    to: *mut f32,
}

impl Kernel for Gradients {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (width, channels) = (self.size[1].div_ceil(TILE), self.from.channels);
        for (slot, tile) in self.tiles.clone().enumerate() {
            let (top, left) = (tile / width * TILE, tile % width * TILE);
            let (corner, size) = (
                self.from.at(top, left as isize),
                [TILE.min(self.size[0] - top), TILE.min(self.size[1] - left)],
            );
            for channel in (0..channels.next_multiple_of(LANES)).step_by(S::PART_LANES) {
                let to = self.to.wrapping_add(
                    (channel / LANES * self.layout.tiles + slot) * LANES + channel % LANES,
                );
                let (from, lanes) = (
                    corner.wrapping_add(channel),
                    channels.saturating_sub(channel).min(S::PART_LANES),
                );
                if size == [TILE; 2] && lanes == S::PART_LANES {
                    self.tile(simd, from, [TILE; 2], S::PART_LANES, to);
                } else {
                    self.tile(simd, from, if lanes == 0 { [0; 2] } else { size }, lanes, to);
                }
            }
        }
    }
}

impl Gradients {
    /// What lies outside `size` and `lanes` counts as zero.
    #[inline(always)]
    fn tile<S: Simd>(
        &self,
        simd: S,
        from: *const f32,
        size: [usize; 2],
        lanes: usize,
        mut to: *mut f32,
    ) {
        let zero = 0f32.splat_part(simd);
        let mut halfway = [[zero; SIDE]; TILE];
        unrolled!(x in [0, 1, 2, 3] {
            let mut column = [zero; TILE];
            for y in 0..TILE {
                if y < size[0] && x < size[1] {
                    let pixel = from.wrapping_offset(y as isize * self.from.row_stride + x as isize * self.from.pixel_stride);
                    prefetch(pixel.wrapping_offset(2 * TILE as isize * self.from.pixel_stride));
                    // SAFETY: the pixel and these lanes are in the image.
                    column[y] = unsafe { Vector::read_partial(pixel, lanes) };
                }
            }
            halfway[x] = transform::output_transposed(column);
        });
        unrolled!(y in [0, 1, 2, 3, 4, 5] {
            for position in transform::output_transposed([halfway[0][y], halfway[1][y], halfway[2][y], halfway[3][y]]) {
                // SAFETY: `to` has a slot for this tile at each position.
                unsafe { position.write(to) };
                to = to.wrapping_add(self.layout.position_stride());
            }
        });
    }
}

/// Turns a task's sums into those of its taps. Positions that a phase lacks hold zeros.
struct Taps<'a> {
    task: &'a Task<'a>,
    phases: Phases,
    layout: Rooms,
    sums: *const f32,
}

impl Kernel for Taps<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (outputs, Self { task, phases, layout, sums }) = (self.task.channels[1], self);
        for phase in 0..phases.count() {
            let (taps, sums) =
                (phases.taps(phase), sums.wrapping_add(phase * POSITIONS * layout.sums_stride()));
            for input in 0..layout.inputs {
                for channel in (0..outputs).step_by(S::PART_LANES) {
                    let (mut from, lanes) = (
                        sums.wrapping_add(input * layout.panels * LANES + channel),
                        S::PART_LANES.min(outputs - channel),
                    );
                    let mut halfway = [[0f32.splat_part(simd); 3]; SIDE];
                    for y in 0..SIDE {
                        let mut row = [halfway[0][0]; SIDE];
                        for x in 0..SIDE {
                            // SAFETY: the sums hold whole panels at each position.
                            row[x] = unsafe { S::F32Part::read(from) }
                                * transform::scale(y * SIDE + x).splat_part(simd);
                            from = from.wrapping_add(layout.sums_stride());
                        }
                        halfway[y] = transform::weights_transposed(row);
                    }
                    for x in 0..3 {
                        let [a, b, c, d, e, f] = &halfway;
                        let column =
                            transform::weights_transposed([a[x], b[x], c[x], d[x], e[x], f[x]]);
                        for y in 0..3 {
                            if let Some(tap) = taps[y * 3 + x] {
                                // SAFETY: these are among the task's sums.
                                unsafe {
                                    column[y]
                                        .write_partial(task.sums(tap, input).add(channel), lanes)
                                };
                            }
                        }
                    }
                }
            }
        }
    }
}
