//! The products for a few tiles, with the weights transformed in registers.
//!
//! Each transformed weight is used once for each tile. With few tiles, storing and loading it costs
//! more than its multiplications do.

use std::ops::Range;

use bandwise_matmul::raw::even_parts;
use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector, prefetch, unindexed};

use super::products::{InputRun, Products, most_panels};
use super::{SIDE, TILE_LEN, transform};
use crate::kernel::Job;
use crate::kernel::unrolled::unrolled;

/// The tiles whose sums, for a row of positions, fit in the registers.
const TILES: usize = 4;
/// Up to this many tiles, it pays to transform the weights again for each group of them.
const MOST_TILES: usize = 2 * TILES;
/// The blocks of input channels whose taps stay in cache for all six rows.
const BLOCKS: usize = 2;

pub(super) fn suits(isa: Isa, tiles: usize) -> bool {
    tiles <= MOST_TILES && most_panels(isa) > 1
}

/// As `whole` would, but from the filter's own taps.
pub(super) fn multiply(job: &Job<'_>, whole: Products<'_>, panels: &Range<usize>) {
    let (filter, block_stride) = (job.layer.filter, whole.tiles * TILE_LEN);
    let panel_stride = job.layer.panel_stride();
    for (slot, panel) in panels.clone().enumerate() {
        let taps = job.layer.weights()[panel * panel_stride..].as_ptr();
        for InputRun { first_block, blocks, channels } in whole.input_runs(BLOCKS) {
            let first = channels.start;
            for tiles in even_parts(whole.tiles, TILES) {
                let corner = tiles.start * TILE_LEN;
                let block = TapBlock {
                    inputs: whole.inputs.wrapping_add(first_block * block_stride + corner),
                    blocks,
                    block_stride,
                    taps: taps.wrapping_add(first * LANES),
                    tap_stride: filter.input_channels() * LANES,
                    ahead: taps.wrapping_add(panel_stride + filter.taps() * first * LANES),
                    sums: whole.sums.wrapping_add(slot * block_stride + corner),
                    resume: first != 0,
                    scale: channels.end == filter.input_channels(),
                };
                match tiles.len() {
                    1 => job.isa.run(Rows::<1>(&block)),
                    2 => job.isa.run(Rows::<2>(&block)),
                    3 => job.isa.run(Rows::<3>(&block)),
                    _ => job.isa.run(Rows::<TILES>(&block)),
                }
            }
        }
    }
}

/// Some blocks of input channels, for one panel and one group of tiles.
#[derive(Clone, Copy)]
struct TapBlock<'a> {
    inputs: *const f32,
    blocks: &'a [u8],
    block_stride: usize,
    taps: *const f32,
    tap_stride: usize,
    /// This block's share of the next panel, to fetch meanwhile.
    ahead: *const f32,
    sums: *mut f32,
    resume: bool,
    scale: bool,
}

struct Rows<'a, const COUNT: usize>(&'a TapBlock<'a>);

impl<const COUNT: usize> Kernel for Rows<'_, COUNT> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { S::REGISTERS < 32 } {
            unreachable!("the sums do not fit in the registers");
        } else {
            let mut block = *self.0;
            unrolled!(y in [0, 1, 2, 3, 4, 5] { block.row::<S, COUNT>(simd, y) });
        }
    }
}

impl TapBlock<'_> {
    #[inline(always)]
    fn row<S: Simd, const COUNT: usize>(&mut self, simd: S, y: usize) {
        let at = |tile: usize, x: usize| tile * TILE_LEN + (y * SIDE + x) * LANES;
        let mut sums = [[simd.splat(0.0); COUNT]; SIDE];
        // SAFETY: these tiles and blocks are part of the products, and the panel has nine taps of
        // each of their channels.
        unsafe {
            if self.resume {
                unrolled!(x in [0, 1, 2, 3, 4, 5] {
                    for tile in 0..COUNT {
                        sums[x][tile] = Vector::read(self.sums.add(at(tile, x)));
                    }
                });
            }
            let (mut inputs, mut taps) = (self.inputs, self.taps);
            for &len in self.blocks {
                let mut input = inputs;
                for _ in 0..len {
                    // Nine lines for each channel, over the six rows.
                    for _ in 0..1 + y % 2 {
                        prefetch(self.ahead);
                        self.ahead = self.ahead.wrapping_add(LANES);
                    }
                    let mut row = [sums[0][0]; 3];
                    unrolled!(x in [0, 1, 2] {
                        row[x] = transform::weights([
                            Vector::read(taps.add(x * self.tap_stride)),
                            Vector::read(taps.add((3 + x) * self.tap_stride)),
                            Vector::read(taps.add((6 + x) * self.tap_stride)),
                        ])[y];
                    });
                    let weights = transform::weights(row);
                    unrolled!(x in [0, 1, 2, 3, 4, 5] {
                        for tile in 0..COUNT {
                            let factor = simd.splat(*input.add(at(tile, x)));
                            sums[x][tile] = factor.mul_add(weights[x], sums[x][tile]);
                        }
                    });
                    (taps, input) = (unindexed(taps.wrapping_add(LANES)), unindexed(input.add(1)));
                }
                inputs = inputs.wrapping_add(self.block_stride);
            }
            unrolled!(x in [0, 1, 2, 3, 4, 5] {
                let scale = if self.scale { transform::scale(y * SIDE + x) } else { 1.0 };
                for tile in 0..COUNT {
                    (sums[x][tile] * simd.splat(scale)).write(self.sums.add(at(tile, x)));
                }
            });
        }
    }
}
