//! The kernel for blocks of little depth.
//!
//! In such a block, a microkernel one panel wide would spend a third of its time on setting up
//! each tile. Here the loops are swapped: a tile's rows are set up once, and go along many panels.

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, MEDIUM_REGISTER_FILE, Simd, Vector};

use super::block::{Block, Segment};
use super::epilogue::{Bounds, Epilogue};
use super::microkernel::{UNROLL, step};
use super::parts::even_parts;
use crate::float::Float;

/// The greatest depth that counts as shallow.
const MAX_DEPTH: usize = 96;
/// The fewest rows of a block. An even cut of at least this many gives tiles of 4, 5 or 6 rows.
const MIN_ROWS: usize = 8;
/// The rows of the tallest tile.
const TILE_ROWS: usize = 6;
/// The weights that stay in L1 from one tile of rows to the next.
const CACHED_WEIGHTS: usize = 4096;

/// Whether this kernel is worth compiling, which it is for `f32` on AVX2 and NEON.
pub(super) const fn pays_on<S: Simd, T: Float>() -> bool {
    S::REGISTERS == MEDIUM_REGISTER_FILE && T::LANES == LANES
}

/// Computes the block's whole panels if it is shallow. Returns how many panels it computed.
///
/// # Safety
/// The block meets the conditions of [`multiply_f32`](super::multiply_f32).
#[inline(always)]
pub(super) unsafe fn multiply_whole_panels<S: Simd, T: Float>(
    simd: S,
    block: &Block<'_, T>,
) -> usize {
    let rows = block.out.len();
    let &[segment] = block.segments else { return 0 };
    if block.resume || rows < MIN_ROWS || !(1..=MAX_DEPTH).contains(&segment.len) {
        return 0;
    }

    // The first tiles are one row taller than the others.
    let tile_count = rows.div_ceil(TILE_ROWS);
    let height = rows / tile_count;
    let tall_tiles = rows % tile_count;
    let tall_rows = tall_tiles * (height + 1);

    let whole_panels = block.columns / T::LANES;
    let cached_panels = CACHED_WEIGHTS / T::LANES / segment.len;
    for panels in even_parts(whole_panels, cached_panels) {
        // SAFETY: the block has one segment, and these rows and whole panels are its own. Each
        // range of rows is a multiple of its height.
        unsafe {
            multiply_tiles(simd, block, height + 1, 0..tall_rows, panels.clone());
            multiply_tiles(simd, block, height, tall_rows..rows, panels);
        }
    }
    whole_panels
}

/// Runs the kernel that was compiled for tiles of `height` rows.
///
/// # Safety
/// The arguments meet the conditions of [`ShallowKernel`], with `height` as its `ROWS`. Unless
/// `rows` is empty, `height` is 4, 5 or 6.
#[inline(always)]
unsafe fn multiply_tiles<S: Simd, T: Float>(
    simd: S,
    block: &Block<'_, T>,
    height: usize,
    rows: Range<usize>,
    panels: Range<usize>,
) {
    if rows.is_empty() {
        return;
    }
    match height {
        4 => simd.run(ShallowKernel::<T, 4> { block, rows, panels }),
        5 => simd.run(ShallowKernel::<T, 5> { block, rows, panels }),
        TILE_ROWS => simd.run(ShallowKernel::<T, TILE_ROWS> { block, rows, panels }),
        _ => unreachable!("no shallow tile has {height} rows"),
    }
}

/// Tiles of `ROWS` rows and one panel.
///
/// Whoever makes it vouches that the block is valid and has one segment, that `rows` is a whole
/// number of its tiles, and that `panels` are whole panels of it.
struct ShallowKernel<'a, T, const ROWS: usize> {
    block: &'a Block<'a, T>,
    rows: Range<usize>,
    panels: Range<usize>,
}

impl<T: Float, const ROWS: usize> Kernel for ShallowKernel<'_, T, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let block = self.block;
        let Block { right, panel_stride, epilogue, prefetcher, .. } = *block;
        let Segment { first_pointer, left_offset, unused_right_rows: first_right_row, len: depth } =
            block.segments[0];
        let bounds = Bounds::of(epilogue.activation);
        let zero = T::default().splat(simd);
        let prefetched_lines = match prefetcher {
            Some(prefetcher) => prefetcher.lines_per_tile(block.out.len() / ROWS),
            None => 0,
        };

        for first_row in self.rows.step_by(ROWS) {
            if let Some(prefetcher) = prefetcher {
                prefetcher.fetch_lines(prefetched_lines);
            }
            let out = &block.out[first_row..first_row + ROWS];
            let mut left = [std::ptr::null(); ROWS];
            for row in 0..ROWS {
                left[row] = block.left[first_pointer + first_row + row].wrapping_add(left_offset);
            }

            for panel in self.panels.clone() {
                let column = panel * T::LANES;
                let mut sums = [[zero]; ROWS];
                // SAFETY: this is a whole panel of a valid block. So the operands are
                // readable over the segment, and the output is writable over a whole vector.
                unsafe {
                    let weights = right.add(panel * panel_stride + first_right_row * T::LANES);
                    accumulate::<S, T, ROWS>(&left, weights, depth, &mut sums);
                    add_bias_and_residual::<S, T, ROWS>(&epilogue, first_row, column, &mut sums);
                    if let Some(Bounds { min, max }) = bounds {
                        let min = zero.filled(min);
                        let max = zero.filled(max);
                        for row in 0..ROWS {
                            sums[row][0] = sums[row][0].at_least(min).at_most(max);
                        }
                    }
                    for row in 0..ROWS {
                        sums[row][0].write(out[row].add(column));
                    }
                }
            }
        }
    }
}

/// Adds the products of some rows and one panel to `sums`.
///
/// # Safety
/// Each row of `left`, and the panel at `right`, is readable over `depth`.
#[inline(always)]
unsafe fn accumulate<S: Simd, T: Float, const ROWS: usize>(
    left: &[*const T; ROWS],
    mut right: *const T,
    depth: usize,
    sums: &mut [[T::Vector<S>; 1]; ROWS],
) {
    /// A tile of one panel never moves on to another.
    const PANEL_STRIDE: usize = 0;

    const { assert!(UNROLL == 4, "the unrolled loop is written out as four steps") };

    // SAFETY: every `k` is below the depth.
    unsafe {
        let mut k = 0;
        while k + UNROLL <= depth {
            step(left, k, &mut right, PANEL_STRIDE, sums);
            step(left, k + 1, &mut right, PANEL_STRIDE, sums);
            step(left, k + 2, &mut right, PANEL_STRIDE, sums);
            step(left, k + 3, &mut right, PANEL_STRIDE, sums);
            k += UNROLL;
        }
        for leftover_k in k..depth {
            step(left, leftover_k, &mut right, PANEL_STRIDE, sums);
        }
    }
}

/// Adds the bias and then the residual to a tile's sums, where the epilogue has them.
///
/// # Safety
/// The bias, and `ROWS` rows of the residual from `first_row` on, have a whole vector at `column`.
#[inline(always)]
unsafe fn add_bias_and_residual<S: Simd, T: Float, const ROWS: usize>(
    epilogue: &Epilogue<'_, T>,
    first_row: usize,
    column: usize,
    sums: &mut [[T::Vector<S>; 1]; ROWS],
) {
    // SAFETY: the caller vouches for these vectors. The sums are vectors, which exist only on a CPU
    // that has their instructions.
    unsafe {
        if let Some(bias) = epilogue.bias {
            let bias = Vector::read(bias.as_ptr().add(column));
            for row in 0..ROWS {
                sums[row][0] = sums[row][0] + bias;
            }
        }
        if let Some(residual) = epilogue.residual {
            for row in 0..ROWS {
                let addend = *residual.as_ptr().add(first_row + row);
                sums[row][0] = sums[row][0] + Vector::read(addend.add(column));
            }
        }
    }
}
