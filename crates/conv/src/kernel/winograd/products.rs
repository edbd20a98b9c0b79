//! The 36 products of transformed tiles and transformed weights.
//!
//! They take the steps of matmul's microkernel, but over rows at fixed distances: the products are
//! too short to pay for indirection buffers.

use std::array;
use std::ops::Range;

use bandwise_matmul::raw::{Ahead, even_parts, step};
use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector, prefetch, unindexed};

use super::{PANELS, TILE_LEN, transform};
use crate::kernel::unrolled::unrolled;

/// The most panels in one microkernel.
pub(super) fn most_panels(isa: Isa) -> usize {
    struct MostPanels;
    impl Kernel for MostPanels {
        type Output = usize;

        fn run<S: Simd>(self, _: S) -> usize {
            panels_of::<S>()
        }
    }
    isa.run(MostPanels)
}

const fn panels_of<S: Simd>() -> usize {
    if S::REGISTERS >= 32 { PANELS } else { 1 }
}

fn channel_count(blocks: &[u8]) -> usize {
    blocks.iter().map(|&len| usize::from(len)).sum()
}

/// `sums = inputs × weights` at each position. All three are valid over the given sizes.
#[derive(Clone, Copy)]
pub(super) struct Products<'a> {
    pub(super) inputs: *const f32,
    /// The channels in each block of `inputs`.
    pub(super) blocks: &'a [u8],
    pub(super) weights: *const f32,
    pub(super) position_stride: usize,
    pub(super) panel_stride: usize,
    pub(super) ahead: &'a Ahead,
    pub(super) sums: *mut f32,
    pub(super) tiles: usize,
    pub(super) panels: usize,
    pub(super) positions: &'a [u8],
    /// Whether `sums` holds partial sums to go on from.
    pub(super) resume: bool,
    /// Whether the sums end here, and must be scaled for the weights.
    pub(super) scale: bool,
}

impl Kernel for &Products<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let count = match (S::REGISTERS, self.panels) {
            (32.., ..4) => self.tiles.div_ceil(8),
            (8.., _) => self.tiles.div_ceil(6),
            _ => self.tiles,
        };
        let (positions, depth) = (self.positions, channel_count(self.blocks));
        self.ahead.pace(
            self.panels.div_ceil(panels_of::<S>()) * positions.len() * count,
            depth.div_ceil(2).max(1),
        );
        for panels in even_parts(self.panels, panels_of::<S>()) {
            let (height, taller) = (self.tiles / count, self.tiles % count);
            let split = taller * (height + 1);
            if taller == 0 {
                self.run_tiles(simd, height, positions, 0..self.tiles, &panels);
                continue;
            }
            for position in positions.chunks(1) {
                self.run_tiles(simd, height + 1, position, 0..split, &panels);
                self.run_tiles(simd, height, position, split..self.tiles, &panels);
            }
        }
    }
}

/// Some neighbouring blocks of a phase's input.
pub(super) struct InputRun<'a> {
    pub(super) first_block: usize,
    pub(super) blocks: &'a [u8],
    pub(super) channels: Range<usize>,
}

impl<'a> Products<'a> {
    /// Cuts the input into runs of up to `most` blocks.
    pub(super) fn input_runs(&self, most: usize) -> impl Iterator<Item = InputRun<'a>> {
        let mut channels = 0..0;
        self.blocks.chunks(most).enumerate().map(move |(index, blocks)| {
            channels = channels.end..channels.end + channel_count(blocks);
            InputRun { first_block: index * most, blocks, channels: channels.clone() }
        })
    }

    #[inline(always)]
    fn run_tiles<S: Simd>(
        &self,
        simd: S,
        height: usize,
        positions: &[u8],
        tiles: Range<usize>,
        panels: &Range<usize>,
    ) {
        let (products, panel) = (self, panels.start);
        macro_rules! shapes {
            ($($panels:literal: $($rows:literal)*;)*) => {
                match [height, panels.len()] {
                    $($([$rows, $panels] => simd.run(WinogradMicrokernel::<$rows, $panels> { products, positions, tiles, panel }),)*)*
                    shape => unreachable!("no tile is {shape:?}"),
                }
            };
        }
        if const { S::REGISTERS >= 32 } {
            shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6;);
        } else if const { S::REGISTERS >= 8 } {
            shapes!(1: 1 2 3 4 5 6;);
        } else {
            shapes!(1: 1;);
        }
    }
}

struct WinogradMicrokernel<'a, const ROWS: usize, const WIDTH: usize> {
    products: &'a Products<'a>,
    positions: &'a [u8],
    tiles: Range<usize>,
    panel: usize,
}

impl<const ROWS: usize, const WIDTH: usize> Kernel for WinogradMicrokernel<'_, ROWS, WIDTH> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let all = *self.products;
        let (block_stride, panel_stride) = (all.tiles * TILE_LEN, all.panel_stride);
        let rows = |first: *const f32| array::from_fn(|row| first.wrapping_add(row * TILE_LEN));
        for position in self.positions.iter().map(|&position| usize::from(position)) {
            let first_weight = all
                .weights
                .wrapping_add(self.panel * panel_stride + position * all.position_stride);
            let mut next_weight = first_weight.wrapping_add(all.position_stride);
            for tile in self.tiles.clone().step_by(ROWS) {
                let corner = tile * TILE_LEN + position * LANES;
                // SAFETY: these tiles, panels and blocks are part of the products.
                unsafe {
                    let out = all.sums.add(self.panel * block_stride + corner);
                    let mut sums = [[simd.splat(0.0); WIDTH]; ROWS];
                    if all.resume {
                        for row in 0..ROWS {
                            for panel in 0..WIDTH {
                                sums[row][panel] =
                                    Vector::read(out.add(panel * block_stride + row * TILE_LEN));
                            }
                        }
                    }
                    let (mut inputs, mut weight) = (all.inputs.add(corner), first_weight);
                    let distance = next_weight.addr().wrapping_sub(weight.addr());
                    let (mut ahead, pace) = all.ahead.take();
                    for &len in all.blocks {
                        let mut input = inputs;
                        for _ in 0..len / 4 {
                            unrolled!(channel in [0, 1, 2, 3] {
                                if WIDTH > 2 {
                                    prefetch(weight.wrapping_byte_add(distance));
                                }
                                if channel.is_multiple_of(2) {
                                    prefetch(ahead);
                                    ahead = ahead.wrapping_add(pace);
                                }
                                step(&rows(input), channel, &mut weight, panel_stride, &mut sums);
                            });
                            input = unindexed(input.add(4));
                        }
                        for channel in 0..usize::from(len % 4) {
                            step(&rows(input), channel, &mut weight, panel_stride, &mut sums);
                        }
                        inputs = inputs.wrapping_add(block_stride);
                    }
                    if all.scale {
                        let scale = simd.splat(transform::scale(position));
                        for panel in 0..WIDTH {
                            for row in 0..ROWS {
                                sums[row][panel] = sums[row][panel] * scale;
                            }
                        }
                    }
                    for panel in 0..WIDTH {
                        for row in 0..ROWS {
                            sums[row][panel].write(out.add(panel * block_stride + row * TILE_LEN));
                        }
                    }
                }
                next_weight = next_weight.wrapping_add(panel_stride);
            }
        }
    }
}
