//! The products for a few tiles of a 3×3 layer, with the weights transformed in registers.
//!
//! Each transformed weight is used once for each tile. With few tiles, storing and loading it costs
//! more than its multiplications do.

use bandwise_matmul::kernel::even_parts;
use bandwise_simd::{Isa, Kernel, LANES, LARGE_REGISTER_FILE, Simd, Vector, prefetch, unindexed};

use super::products::{BlockRun, Operands, microkernel_panels};
use super::taps::PhaseTaps;
use super::{TILE_LEN, transform};
use crate::kernel::unrolled::unrolled;
use crate::layer::Layer;
use crate::scheme::SIDE;

/// The most tiles whose sums, for a row of positions, fit in the registers.
const GROUP_TILES: usize = 4;
/// Up to this many tiles, it pays to transform the weights again for each group of them.
const MAX_TILES: usize = 2 * GROUP_TILES;
/// The blocks of input channels whose taps stay in cache for all six rows of positions.
const BLOCKS_AT_ONCE: usize = 2;

/// The rows and the columns of taps in a kernel.
const KERNEL_SIDE: usize = 3;
/// The cache lines that each row of positions prefetches for one channel. They add up to nine,
/// which is one for each of the channel's taps.
const PREFETCHED_LINES: [usize; SIDE] = [1, 2, 1, 2, 1, 2];

/// Whether this kernel is the faster one for a batch of so many tiles.
pub(super) fn suits(isa: Isa, tiles: usize) -> bool {
    tiles <= MAX_TILES && microkernel_panels(isa) > 1
}

/// The elements of scratch for the widened taps, if the filter is in half precision.
pub(super) const WIDENED_LEN: usize = PhaseTaps::widened_len(1, BLOCKS_AT_ONCE * LANES);

/// Overwrites the operands' sums with their products, from the layer's taps.
///
/// # Safety
/// The operands are valid for the layer, which has one phase and all its weights.
pub(super) unsafe fn multiply(
    layer: &Layer<'_>,
    isa: Isa,
    operands: &Operands<'_>,
    widened: &mut [f32],
) {
    let layout = layer.layout();
    let panel_stride = layer.panel_stride();
    let all_taps = std::array::from_fn(Some);
    for panel in operands.panels.clone() {
        let next_panel = (panel + 1) * panel_stride;
        for BlockRun { first_block, blocks, channels } in operands.block_runs(BLOCKS_AT_ONCE) {
            let taps =
                PhaseTaps::new(layer, isa, &all_taps, &(panel..panel + 1), &channels, widened);
            let upcoming_taps =
                layer.weight_address(next_panel + layout.taps() * channels.start * LANES);
            for tiles in even_parts(operands.tiles, GROUP_TILES) {
                let first_tile = tiles.start * TILE_LEN;
                let group = TileGroup {
                    inputs: operands.input_block(first_block).wrapping_add(first_tile),
                    blocks,
                    block_stride: operands.block_stride(),
                    taps: taps.weights.as_ptr(),
                    tap_stride: taps.tap_stride,
                    upcoming_taps,
                    sums: operands.panel_sums(panel).wrapping_add(first_tile),
                    resumes: channels.start != 0,
                    applies_scale: channels.end == layout.inputs,
                };
                match tiles.len() {
                    1 => isa.run(GroupProducts::<1>(&group)),
                    2 => isa.run(GroupProducts::<2>(&group)),
                    3 => isa.run(GroupProducts::<3>(&group)),
                    GROUP_TILES => isa.run(GroupProducts::<GROUP_TILES>(&group)),
                    count => unreachable!("no group has {count} tiles"),
                }
            }
        }
    }
}

/// A few tiles, in some blocks of input channels and one panel.
#[derive(Clone, Copy)]
struct TileGroup<'a> {
    /// The first transformed tile of the first block.
    inputs: *const f32,
    /// The number of channels in each block.
    blocks: &'a [u8],
    block_stride: usize,
    /// The first tap of the first channel.
    taps: *const f32,
    tap_stride: usize,
    /// The next address to prefetch, in these channels' share of the next panel. It moves on
    /// through all six rows of positions.
    upcoming_taps: *const f32,
    sums: *mut f32,
    /// Whether `sums` holds partial sums to go on from.
    resumes: bool,
    /// Whether to multiply the sums by their position's [scale](transform::scale), as is done after
    /// the last input channel.
    applies_scale: bool,
}

/// The products of a group of `TILES` tiles, as a kernel.
///
/// # Invariant
/// The group is as [`TileGroup::multiply_row`] requires.
struct GroupProducts<'a, const TILES: usize>(&'a TileGroup<'a>);

impl<const TILES: usize> Kernel for GroupProducts<'_, TILES> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { S::REGISTERS < LARGE_REGISTER_FILE } {
            unreachable!("the sums do not fit in the registers");
        } else {
            let mut group = *self.0;
            unrolled!(y in [0, 1, 2, 3, 4, 5] {
                // SAFETY: this is the kernel's invariant.
                unsafe { group.multiply_row::<S, TILES>(simd, y) };
            });
        }
    }
}

impl TileGroup<'_> {
    /// Computes the sums in row `y` of the positions.
    ///
    /// # Safety
    /// Each block of the inputs holds `TILES` tiles, and the sums are writable over as many. The
    /// panel has nine taps of each of the blocks' channels.
    #[inline(always)]
    unsafe fn multiply_row<S: Simd, const TILES: usize>(&mut self, simd: S, y: usize) {
        let offset = |tile: usize, x: usize| tile * TILE_LEN + (y * SIDE + x) * LANES;
        let lines_to_fetch = PREFETCHED_LINES[y];
        let mut sums = [[simd.splat(0.0); TILES]; SIDE];

        // SAFETY: the caller vouches for the tiles, the taps and the sums.
        unsafe {
            if self.resumes {
                unrolled!(x in [0, 1, 2, 3, 4, 5] {
                    for tile in 0..TILES {
                        sums[x][tile] = Vector::read(self.sums.add(offset(tile, x)));
                    }
                });
            }

            let mut block = self.inputs;
            let mut taps = self.taps;
            for &len in self.blocks {
                let mut input = block;
                for _ in 0..len {
                    for _ in 0..lines_to_fetch {
                        prefetch(self.upcoming_taps);
                        self.upcoming_taps = self.upcoming_taps.wrapping_add(LANES);
                    }

                    // Transform each column of taps and keep its element `y`, then transform that
                    // row. The compiler drops the arithmetic for the other elements.
                    let mut row = [simd.splat(0.0); KERNEL_SIDE];
                    unrolled!(x in [0, 1, 2] {
                        let column = transform::weights([
                            Vector::read(taps.add(x * self.tap_stride)),
                            Vector::read(taps.add((KERNEL_SIDE + x) * self.tap_stride)),
                            Vector::read(taps.add((2 * KERNEL_SIDE + x) * self.tap_stride)),
                        ]);
                        row[x] = column[y];
                    });
                    let weights = transform::weights(row);

                    unrolled!(x in [0, 1, 2, 3, 4, 5] {
                        for tile in 0..TILES {
                            let value = simd.splat(*input.add(offset(tile, x)));
                            sums[x][tile] = value.mul_add(weights[x], sums[x][tile]);
                        }
                    });
                    taps = unindexed(taps.wrapping_add(LANES));
                    input = unindexed(input.add(1));
                }
                block = block.wrapping_add(self.block_stride);
            }

            unrolled!(x in [0, 1, 2, 3, 4, 5] {
                let position = y * SIDE + x;
                let scale = if self.applies_scale { transform::scale(position) } else { 1.0 };
                for tile in 0..TILES {
                    (sums[x][tile] * simd.splat(scale)).write(self.sums.add(offset(tile, x)));
                }
            });
        }
    }
}
