//! The 36 products of transformed tiles and transformed weights.
//!
//! At each position, a matrix of tiles by input channels multiplies one of input by output
//! channels. The products take the steps of matmul's microkernel, but over rows at fixed distances:
//! they are too short to pay for indirection buffers.

use std::array;
use std::ops::Range;

use bandwise_matmul::kernel::{PrefetchStream, Prefetcher, even_parts, step};
use bandwise_simd::{
    Isa, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd, Vector, prefetch,
    prefetch_to_l1, unindexed,
};

use super::shared_blocks::SharedBlocks;
use super::{MAX_PANELS, TILE_LEN, transform};
use crate::kernel::unrolled::unrolled;

/// The most tiles of a microkernel that has a large register file and fewer than [`MAX_PANELS`].
const TALL_GROUP_TILES: usize = 8;
/// The most tiles of any other microkernel that has at least a medium register file.
const GROUP_TILES: usize = 6;
/// A microkernel takes one step of its prefetch stream for every this many input channels.
const CHANNELS_PER_PREFETCH: usize = 2;
/// The fewest panels for which a microkernel also prefetches the weights of the next position.
const MIN_PANELS_TO_PREFETCH_WEIGHTS: usize = 3;
/// The input channels in one iteration of the microkernel's unrolled loop.
const UNROLL: u8 = 4;

/// The most panels that one microkernel takes with this instruction set.
pub(super) fn microkernel_panels(isa: Isa) -> usize {
    struct MaxPanels;

    impl Kernel for MaxPanels {
        type Output = usize;

        fn run<S: Simd>(self, _: S) -> usize {
            max_panels::<S>()
        }
    }
    isa.run(MaxPanels)
}

const fn max_panels<S: Simd>() -> usize {
    if S::REGISTERS >= LARGE_REGISTER_FILE { MAX_PANELS } else { 1 }
}

/// The most tiles whose sums in this many panels fit in the registers.
#[inline(always)]
const fn max_group_tiles<S: Simd>(panels: usize) -> usize {
    if S::REGISTERS >= LARGE_REGISTER_FILE && panels < MAX_PANELS {
        TALL_GROUP_TILES
    } else if S::REGISTERS >= MEDIUM_REGISTER_FILE {
        GROUP_TILES
    } else {
        1
    }
}

/// The channels in some blocks, given the number in each.
fn channel_count(blocks: &[u8]) -> usize {
    blocks.iter().map(|&len| usize::from(len)).sum()
}

/// The transformed tiles of a batch, and the place for their sums in some panels.
///
/// # Validity
/// The operands are *valid* for a layer if `inputs` holds the tiles in each of the blocks, which
/// have the layer's input channels in each phase, and `sums` is writable over the tiles in each of
/// the panels, which are among the layer's.
pub(super) struct Operands<'a> {
    pub(super) inputs: *const f32,
    /// The number of channels in each block of `inputs`, through all phases.
    pub(super) blocks: &'a [u8],
    pub(super) blocks_per_phase: usize,
    /// Present if several phases share each block of `inputs`. It then stands in for `blocks`.
    pub(super) shared_blocks: Option<SharedBlocks>,
    pub(super) sums: *mut f32,
    pub(super) tiles: usize,
    pub(super) panels: Range<usize>,
}

/// Some neighbouring blocks of one phase of the input.
pub(super) struct BlockRun<'a> {
    /// The index of the first block within its phase.
    pub(super) first_block: usize,
    /// The number of channels in each block.
    pub(super) blocks: &'a [u8],
    pub(super) channels: Range<usize>,
}

impl<'a> Operands<'a> {
    /// The elements from one block of the inputs to the next, and from one panel of the sums to the
    /// next.
    #[inline]
    pub(super) fn block_stride(&self) -> usize {
        self.tiles * TILE_LEN
    }

    /// The address of a block of the inputs, counted through all phases.
    #[inline]
    pub(super) fn input_block(&self, block: usize) -> *const f32 {
        self.inputs.wrapping_add(block * self.block_stride())
    }

    /// The address of the sums in one of the panels.
    #[inline]
    pub(super) fn panel_sums(&self, panel: usize) -> *mut f32 {
        self.sums.wrapping_add((panel - self.panels.start) * self.block_stride())
    }

    /// Cuts the input of a phase into runs of up to `max_blocks` blocks.
    pub(super) fn block_runs(&self, max_blocks: usize) -> impl Iterator<Item = BlockRun<'a>> {
        let runs = self.blocks[..self.blocks_per_phase].chunks(max_blocks);
        let mut next_channel = 0;
        runs.enumerate().map(move |(index, blocks)| {
            let channels = next_channel..next_channel + channel_count(blocks);
            next_channel = channels.end;
            BlockRun { first_block: index * max_blocks, blocks, channels }
        })
    }
}

/// `sums = inputs × weights`, at some positions.
#[derive(Clone, Copy)]
pub(super) struct Products<'a> {
    /// The transformed tiles, as `[block][tile][position][16]`.
    pub(super) inputs: *const f32,
    /// The lane at which the channels of the first block start. In other blocks they start at 0.
    pub(super) first_lane: usize,
    /// Whether each position prefetches the inputs and the sums of the next, for a batch that
    /// outgrows a small L2. Only the microkernels of one panel, with few registers, do so.
    pub(super) prefetches_tiles: bool,
    /// The number of channels in each block of `inputs`.
    pub(super) blocks: &'a [u8],
    /// The transformed weights. In each panel and at each position, they are `[channel][16]`.
    pub(super) weights: *const f32,
    pub(super) position_stride: usize,
    pub(super) panel_stride: usize,
    /// Memory to fetch meanwhile.
    pub(super) prefetcher: &'a Prefetcher,
    /// The sums, as `[panel][tile][position][16]`.
    pub(super) sums: *mut f32,
    pub(super) tiles: usize,
    pub(super) panels: usize,
    pub(super) positions: &'a [u8],
    /// Whether `sums` holds partial sums to go on from.
    pub(super) resumes: bool,
    /// Whether to multiply the sums by their position's [scale](transform::scale). That is done in
    /// the last call, and only if the transformed weights do not hold the scale already.
    pub(super) applies_scale: bool,
}

impl Products<'_> {
    /// # Safety
    /// Over these sizes and at these positions, the inputs and the weights are readable, and the
    /// sums are writable.
    #[inline]
    pub(super) unsafe fn compute(&self, isa: Isa) {
        isa.run(Multiplying(self));
    }
}

/// Products as a kernel, which cuts them into calls of microkernels.
///
/// # Invariant
/// The products are as [`Products::compute`] requires.
struct Multiplying<'a>(&'a Products<'a>);

impl Kernel for Multiplying<'_> {
    type Output = ();

    /// The tiles are cut evenly into groups whose sums fit in the registers. The first groups may
    /// have one tile more than the others.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Products { blocks, prefetcher, tiles, panels, positions, .. } = *self.0;
        let groups = tiles.div_ceil(max_group_tiles::<S>(panels));

        // The loop over the input channels runs once for each group of panels, position and group
        // of tiles. The prefetcher's queue is spread over all those loops.
        let panel_groups = panels.div_ceil(max_panels::<S>());
        let channel_loops = panel_groups * positions.len() * groups;
        let prefetches_per_loop = channel_count(blocks).div_ceil(CHANNELS_PER_PREFETCH).max(1);
        prefetcher.pace(channel_loops, prefetches_per_loop);

        let group_len = tiles / groups;
        let larger_groups = tiles % groups;
        let tiles_in_larger_groups = larger_groups * (group_len + 1);
        for panels in even_parts(panels, max_panels::<S>()) {
            if tiles_in_larger_groups == 0 {
                self.run_groups(simd, group_len, positions, 0..tiles, &panels);
                continue;
            }
            // Both sizes of group take each position in turn, while its weights are in cache.
            for position in positions.chunks(1) {
                self.run_groups(simd, group_len + 1, position, 0..tiles_in_larger_groups, &panels);
                self.run_groups(simd, group_len, position, tiles_in_larger_groups..tiles, &panels);
            }
        }
    }
}

impl Multiplying<'_> {
    /// Runs the microkernel for groups of `group_len` tiles, over some of the products.
    #[inline(always)]
    fn run_groups<S: Simd>(
        &self,
        simd: S,
        group_len: usize,
        positions: &[u8],
        tiles: Range<usize>,
        panels: &Range<usize>,
    ) {
        let part = ProductsPart { products: self.0, positions, tiles, first_panel: panels.start };
        // Each line lists the numbers of tiles that are compiled for one number of panels.
        macro_rules! run_one_of {
            ($($panels:literal => [$($tiles:literal),*],)*) => {
                match (group_len, panels.len()) {
                    $($(($tiles, $panels) => simd.run(Microkernel::<$tiles, $panels>(part)),)*)*
                    shape => unreachable!("no microkernel has {shape:?} tiles and panels"),
                }
            };
        }
        if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
            run_one_of! {
                1 => [1, 2, 3, 4, 5, 6, 7, 8],
                2 => [1, 2, 3, 4, 5, 6, 7, 8],
                3 => [1, 2, 3, 4, 5, 6, 7, 8],
                4 => [1, 2, 3, 4, 5, 6],
            }
        } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE } {
            run_one_of! { 1 => [1, 2, 3, 4, 5, 6], }
        } else {
            run_one_of! { 1 => [1], }
        }
    }
}

/// Some positions, tiles and panels of products.
struct ProductsPart<'a> {
    products: &'a Products<'a>,
    positions: &'a [u8],
    tiles: Range<usize>,
    first_panel: usize,
}

/// The microkernel, which holds the sums of `TILES` tiles in `PANELS` panels in registers.
///
/// # Invariant
/// The products are as [`Products::compute`] requires. They include the part's positions and tiles,
/// and `PANELS` panels from its first panel on. The number of its tiles is a multiple of `TILES`.
struct Microkernel<'a, const TILES: usize, const PANELS: usize>(ProductsPart<'a>);

impl<const TILES: usize, const PANELS: usize> Kernel for Microkernel<'_, TILES, PANELS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let ProductsPart { products, positions, tiles, first_panel } = self.0;
        // The stores to the sums cannot alias a copy, so its fields stay in registers.
        let products = *products;
        let block_stride = products.tiles * TILE_LEN;

        for &position in positions {
            let position = usize::from(position);
            let first_weight =
                first_panel * products.panel_stride + position * products.position_stride;
            let weights = products.weights.wrapping_add(first_weight);
            // Each group of tiles prefetches another panel of the next position's weights.
            let mut upcoming_weights = weights.wrapping_add(products.position_stride);

            for first_tile in tiles.clone().step_by(TILES) {
                // This offset is the same in a block of the inputs and in a panel of the sums.
                let group_offset = first_tile * TILE_LEN + position * LANES;
                // SAFETY: these tiles, panels and blocks are part of the products.
                unsafe {
                    let out = products.sums.add(first_panel * block_stride + group_offset);
                    let mut sums = [[simd.splat(0.0); PANELS]; TILES];
                    if products.resumes {
                        for tile in 0..TILES {
                            for panel in 0..PANELS {
                                let offset = panel * block_stride + tile * TILE_LEN;
                                sums[tile][panel] = Vector::read(out.add(offset));
                                if S::PARTS > 1 && products.prefetches_tiles {
                                    prefetch_to_l1(out.wrapping_add(offset + LANES));
                                }
                            }
                        }
                    }

                    let inputs = products.inputs.add(group_offset);
                    Self::accumulate::<S>(&products, inputs, weights, upcoming_weights, &mut sums);

                    if products.applies_scale {
                        let scale = simd.splat(transform::scale(position));
                        for panel in 0..PANELS {
                            for tile in 0..TILES {
                                sums[tile][panel] = sums[tile][panel] * scale;
                            }
                        }
                    }
                    for panel in 0..PANELS {
                        for tile in 0..TILES {
                            let offset = panel * block_stride + tile * TILE_LEN;
                            sums[tile][panel].write(out.add(offset));
                        }
                    }
                }
                upcoming_weights = upcoming_weights.wrapping_add(products.panel_stride);
            }
        }
    }
}

impl<const TILES: usize, const PANELS: usize> Microkernel<'_, TILES, PANELS> {
    /// Adds the products of all input channels at one position to `sums`.
    ///
    /// # Safety
    /// `inputs` points at that position of the first of `TILES` tiles, in the products' first
    /// block. `weights` points at that position of the first of `PANELS` of their panels.
    #[inline(always)]
    unsafe fn accumulate<S: Simd>(
        products: &Products<'_>,
        mut inputs: *const f32,
        mut weights: *const f32,
        upcoming_weights: *const f32,
        sums: &mut [[S::F32; PANELS]; TILES],
    ) {
        let block_stride = products.tiles * TILE_LEN;
        let panel_stride = products.panel_stride;
        let each_tile =
            |first: *const f32| array::from_fn(|tile| first.wrapping_add(tile * TILE_LEN));
        // Two things are prefetched: `upcoming_weights`, which keep a fixed distance from `weights`
        // as those move on, and this loop's share of the prefetcher's queue.
        let bytes_to_upcoming = upcoming_weights.addr().wrapping_sub(weights.addr());
        let PrefetchStream { start: mut queued, step: queue_step } = products.prefetcher.take();

        let mut input = inputs.wrapping_add(products.first_lane);
        for &len in products.blocks {
            if S::PARTS > 1 && products.prefetches_tiles {
                for tile in 0..TILES {
                    prefetch_to_l1(inputs.wrapping_add(tile * TILE_LEN + LANES));
                }
            }
            // SAFETY: each tile has the block's channels, and the weights go on through all blocks.
            unsafe {
                for _ in 0..len / UNROLL {
                    unrolled!(channel in [0, 1, 2, 3] {
                        if PANELS >= MIN_PANELS_TO_PREFETCH_WEIGHTS {
                            prefetch(weights.wrapping_byte_add(bytes_to_upcoming));
                        }
                        if channel.is_multiple_of(CHANNELS_PER_PREFETCH) {
                            prefetch(queued);
                            queued = queued.wrapping_add(queue_step);
                        }
                        step(&each_tile(input), channel, &mut weights, panel_stride, sums);
                    });
                    input = unindexed(input.add(usize::from(UNROLL)));
                }
                for channel in 0..usize::from(len % UNROLL) {
                    step(&each_tile(input), channel, &mut weights, panel_stride, sums);
                }
            }
            inputs = inputs.wrapping_add(block_stride);
            input = inputs;
        }
    }
}
