//! The microkernel: the one loop in which matmul and direct convolution spend their time.
//!
//! # Contract
//!
//! For one tile of `ROWS` rows and `PARTS` parts of vectors, the microkernel computes
//!
//! ```text
//! sums = out if the strip resumes, and otherwise +0.0
//! for each segment, and each k in it:
//!     sums[row][column] = fma(left[row][k], right[k][column], sums[row][column])
//! out = clamp(sums + bias + residual)
//! ```
//!
//! The sums stay in registers throughout. Vectors run across columns and never along `k`, so the
//! shape of a tile has no effect on the bits. Panels are read in whole parts. In the output, the
//! bias and the residual, no lane beyond the last column is touched.

use std::ops::Range;

use bandwise_simd::{Kernel, Real, Simd, Vector, prefetch, prefetch_to_write, unindexed};

use super::block::Segment;
use super::epilogue::Bounds;
use super::prefetcher::Prefetcher;
use crate::float::Float;

/// The steps in one iteration of the unrolled loop over the depth.
pub(super) const UNROLL: usize = 4;
/// The tiles at the top of a strip that prefetch the next strip, half a panel each. Memory would
/// not deliver it any faster.
const PREFETCHING_TILES: usize = 8;

/// Adds the products of one `k` to a tile's sums, and moves `right` on to the next `k`.
///
/// The sums are whole vectors or parts of them. Each row of sums runs across neighbouring panels,
/// which lie `panel_stride` elements apart.
///
/// # Safety
/// Each row of `left` has element `k`, and `right` points at that `k` in the first of those panels.
#[inline(always)]
pub unsafe fn step<T: Real, V: Vector<Element = T>, const ROWS: usize, const WIDTH: usize>(
    left: &[*const T; ROWS],
    k: usize,
    right: &mut *const T,
    panel_stride: usize,
    sums: &mut [[V; WIDTH]; ROWS],
) {
    let lanes = size_of::<V>() / size_of::<T>();
    // Any vectors will do to start with, since each is overwritten.
    let mut weights = sums[0];
    // SAFETY: the caller vouches for both operands. The sums are vectors, which exist only on a CPU
    // that has their instructions.
    unsafe {
        for index in 0..WIDTH {
            let panel = index * lanes / T::LANES;
            let lane = index * lanes % T::LANES;
            weights[index] = V::read(right.add(panel * panel_stride + lane));
        }
        for row in 0..ROWS {
            let factor = V::broadcast(*left[row].add(k));
            for index in 0..WIDTH {
                sums[row][index] = factor.mul_add(weights[index], sums[row][index]);
            }
        }
        *right = right.add(T::LANES);
    }
}

/// Whether an element type gets tiles of every height, and an unrolled loop. Models seldom use
/// `f64`, so it gets neither.
pub(super) const fn is_tuned<T>() -> bool {
    size_of::<T>() == size_of::<f32>()
}

/// The lanes in one part of a vector.
pub(super) const fn part_lanes<S: Simd, T: Float>() -> usize {
    T::LANES / S::PARTS
}

/// Each tile's share of the block's [`Prefetcher`], which holds memory for the caller's next block.
#[derive(Clone, Copy)]
pub(super) struct TilePrefetch<'a> {
    pub(super) prefetcher: &'a Prefetcher,
    /// The cache lines to fetch before each tile.
    pub(super) lines: usize,
}

/// A column of tiles, over one stretch of the depth. Its rows are those of its block.
///
/// # Invariant
/// The strip is part of a block that meets the conditions of [`multiply_f32`](super::multiply_f32).
/// So each row of `left` is readable over each segment, and the panels over `depth`. In the strip's
/// columns, the bias and the rows of the residual are readable, and the rows of `out` are writable.
pub(super) struct Strip<'a, T> {
    /// The indirection buffers of the left operand.
    pub(super) left: *const *const T,
    pub(super) segments: &'a [Segment],
    /// The first `k` of the first panel.
    pub(super) right: *const T,
    /// The elements from one panel to the next.
    pub(super) panel_stride: usize,
    /// The rows of the right operand that the segments and their gaps span.
    pub(super) depth: usize,
    /// The panels of the next strip, which are fetched while this one is multiplied.
    pub(super) next_right: *const T,
    pub(super) prefetch: Option<TilePrefetch<'a>>,
    /// The indirection buffer of the output.
    pub(super) out: *const *mut T,
    /// The column of the output, the bias and the residual at which the strip starts.
    pub(super) first_column: usize,
    /// The lanes of the last part that are columns of the result.
    pub(super) last_lanes: usize,
    /// Whether `out` holds partial sums to go on from.
    pub(super) resume: bool,
    pub(super) bias: Option<&'a [T]>,
    /// The indirection buffer of the residual.
    pub(super) residual: Option<&'a [*const T]>,
    pub(super) bounds: Option<Bounds<T>>,
}

/// Consecutive tiles of one shape. Whoever makes it vouches that the strip's pointers are valid
/// over those tiles.
pub(super) struct Microkernel<'a, T, const ROWS: usize, const PARTS: usize> {
    pub(super) strip: &'a Strip<'a, T>,
    pub(super) first_row: usize,
    /// The numbers of the tiles within their strip.
    pub(super) tiles: Range<usize>,
}

impl<T: Float, const ROWS: usize, const PARTS: usize> Kernel for Microkernel<'_, T, ROWS, PARTS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let strip = self.strip;
        let mut first_row = self.first_row;
        for tile in self.tiles {
            let upcoming = strip.weights_to_prefetch(tile);
            if let Some(TilePrefetch { prefetcher, lines }) = strip.prefetch {
                prefetcher.fetch_lines(lines);
            }

            // SAFETY: `ROWS` rows from `first_row` on, and `PARTS` parts, are in the strip.
            unsafe {
                let mut sums = [[T::default().splat_part(simd); PARTS]; ROWS];
                if strip.resume {
                    for row in 0..ROWS {
                        sums[row] = strip.read_row(simd, *strip.out.add(first_row + row));
                    }
                } else {
                    let out = strip.out.add(first_row).cast();
                    strip
                        .prefetch_rows::<S, ROWS, PARTS>(out, |line| prefetch_to_write(simd, line));
                }
                if let Some(residual) = strip.residual {
                    let residual = residual.as_ptr().add(first_row);
                    strip.prefetch_rows::<S, ROWS, PARTS>(residual, prefetch);
                }

                strip.accumulate::<S, ROWS, PARTS>(first_row, upcoming, &mut sums);
                strip.add_bias_and_residual(simd, first_row, &mut sums);
                strip.clamp(simd, &mut sums);
                strip.store::<S, ROWS, PARTS>(first_row, sums);
            }
            first_row += ROWS;
        }
    }
}

impl<T: Float> Strip<'_, T> {
    /// The address from which a tile prefetches half a panel of the next strip. A tile with
    /// nothing left to fetch gets its own panels, so that the loop needs no branch.
    #[inline(always)]
    fn weights_to_prefetch(&self, tile: usize) -> *const T {
        if tile < PREFETCHING_TILES {
            let panel = tile / 2;
            let half_of_panel = tile % 2;
            let first_k = half_of_panel * (self.depth / 2);
            self.next_right.wrapping_add(panel * self.panel_stride + first_k * T::LANES)
        } else {
            self.right
        }
    }

    /// Adds the products of every segment to a tile's sums, and prefetches from `upcoming` on.
    ///
    /// # Safety
    /// `ROWS` rows from `first_row` on, and `PARTS` parts, are in the strip.
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        first_row: usize,
        mut upcoming: *const T,
        sums: &mut [[T::Part<S>; PARTS]; ROWS],
    ) {
        let mut right = self.right;
        for segment in self.segments {
            // SAFETY: by the strip's invariant, each row is readable over the segment, and the
            // panels are as deep as all the segments and their gaps together.
            unsafe {
                let Segment { first_pointer, left_offset, unused_right_rows, .. } = *segment;
                right = right.add(unused_right_rows * T::LANES);
                let mut left = [std::ptr::null(); ROWS];
                for row in 0..ROWS {
                    left[row] = (*self.left.add(first_pointer + first_row + row)).add(left_offset);
                }

                if const { !S::IS_TUNED || !is_tuned::<T>() } {
                    for k in 0..segment.len {
                        step(&left, k, &mut right, self.panel_stride, sums);
                    }
                    continue;
                }

                const { assert!(UNROLL == 4, "the unrolled loop is written out as four steps") };
                let mut k = 0;
                for _ in 0..segment.len / UNROLL {
                    prefetch(upcoming);
                    step(&left, k, &mut right, self.panel_stride, sums);
                    step(&left, k + 1, &mut right, self.panel_stride, sums);
                    prefetch(upcoming.wrapping_add(T::LANES));
                    upcoming = upcoming.wrapping_add(2 * T::LANES);
                    step(&left, k + 2, &mut right, self.panel_stride, sums);
                    step(&left, k + 3, &mut right, self.panel_stride, sums);

                    if PARTS == 1 && S::PARTS == 1 {
                        // In a tile one register wide, each factor is a memory operand of its
                        // multiply-add. That is faster without an index, so the pointers move.
                        for row in 0..ROWS {
                            left[row] = unindexed(left[row].add(UNROLL));
                        }
                    } else {
                        k += UNROLL;
                    }
                }
                // `k` indexes the first element that is left over, whether the loop above has moved
                // the index or the pointers.
                let leftover = k..k + segment.len % UNROLL;
                for leftover_k in leftover {
                    step(&left, leftover_k, &mut right, self.panel_stride, sums);
                }
            }
        }
    }

    /// Adds the bias and then the residual to a tile's sums, where the strip has them.
    ///
    /// # Safety
    /// `ROWS` rows from `first_row` on, and `PARTS` parts, are in the strip.
    #[inline(always)]
    unsafe fn add_bias_and_residual<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        simd: S,
        first_row: usize,
        sums: &mut [[T::Part<S>; PARTS]; ROWS],
    ) {
        if let Some(bias) = self.bias {
            // SAFETY: by the strip's invariant, the bias is readable in its columns.
            let bias = unsafe { self.read_row::<S, PARTS>(simd, bias.as_ptr()) };
            for row in 0..ROWS {
                for part in 0..PARTS {
                    sums[row][part] = sums[row][part] + bias[part];
                }
            }
        }
        if let Some(residual) = self.residual {
            for row in 0..ROWS {
                // SAFETY: by the strip's invariant, this row is readable in its columns.
                let addend = unsafe {
                    self.read_row::<S, PARTS>(simd, *residual.as_ptr().add(first_row + row))
                };
                for part in 0..PARTS {
                    sums[row][part] = sums[row][part] + addend[part];
                }
            }
        }
    }

    /// Clamps a tile's sums, if the strip has bounds.
    #[inline(always)]
    fn clamp<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        simd: S,
        sums: &mut [[T::Part<S>; PARTS]; ROWS],
    ) {
        let Some(Bounds { min, max }) = self.bounds else { return };
        for row in 0..ROWS {
            for part in 0..PARTS {
                sums[row][part] = sums[row][part].at_least(min.splat_part(simd));
            }
        }
        // Relu gives infinity as its upper bound, and so needs no second pass.
        let has_upper_bound = max != f32::INFINITY.into();
        if has_upper_bound {
            for row in 0..ROWS {
                for part in 0..PARTS {
                    sums[row][part] = sums[row][part].at_most(max.splat_part(simd));
                }
            }
        }
    }

    /// Writes a tile's sums to the output.
    ///
    /// # Safety
    /// `ROWS` rows from `first_row` on, and `PARTS` parts, are in the strip.
    #[inline(always)]
    unsafe fn store<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        first_row: usize,
        sums: [[T::Part<S>; PARTS]; ROWS],
    ) {
        let first_column = self.first_column;
        let lanes = part_lanes::<S, T>();
        let last_lanes = self.last_lanes;
        // Where a vector is one part, masks are free, so the last part always has one.
        let is_unmasked = S::PARTS > 1 && last_lanes == lanes;

        // SAFETY: by the strip's invariant, these rows of the output are writable in its columns.
        unsafe {
            let out_rows = self.out.add(first_row);
            // The last part of each row is kept for the masked writes below. `sums[0][0]` only
            // fills the array at first, and every element is overwritten.
            let mut last_parts = [sums[0][0]; ROWS];
            for row in 0..ROWS {
                let out = (*out_rows.add(row)).add(first_column);
                for part in 0..PARTS - 1 {
                    sums[row][part].write(out.add(part * lanes));
                }
                last_parts[row] = sums[row][PARTS - 1];
                if is_unmasked {
                    last_parts[row].write(out.add((PARTS - 1) * lanes));
                }
            }

            // Masked writes have a loop of their own. They would make the one above too long to
            // unroll, and its sums would then be put in memory.
            if !is_unmasked {
                for row in 0..ROWS {
                    let out = (*out_rows.add(row)).add(first_column + (PARTS - 1) * lanes);
                    last_parts[row].write_partial(out, last_lanes);
                }
            }
        }
    }

    /// Reads the strip's columns of one row.
    ///
    /// # Safety
    /// The strip is `PARTS` wide, and `row` is readable over the block's columns.
    #[inline(always)]
    unsafe fn read_row<S: Simd, const PARTS: usize>(
        &self,
        simd: S,
        row: *const T,
    ) -> [T::Part<S>; PARTS] {
        let lanes = part_lanes::<S, T>();
        let mut parts = [T::default().splat_part(simd); PARTS];
        // SAFETY: only the strip's columns are read.
        unsafe {
            let row = row.add(self.first_column);
            for part in 0..PARTS - 1 {
                parts[part] = Vector::read(row.add(part * lanes));
            }
            parts[PARTS - 1] = Vector::read_partial(row.add((PARTS - 1) * lanes), self.last_lanes);
        }
        parts
    }

    /// Calls `fetch` with each cache line of a tile in the output or the residual.
    ///
    /// # Safety
    /// `rows` points at `ROWS` entries of an indirection buffer.
    #[inline(always)]
    unsafe fn prefetch_rows<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        rows: *const *const T,
        fetch: impl Fn(*const T),
    ) {
        for row in 0..ROWS {
            // SAFETY: the buffer has this entry.
            let start = unsafe { *rows.add(row) }.wrapping_add(self.first_column);
            for panel in 0..PARTS.div_ceil(S::PARTS) {
                fetch(start.wrapping_add(panel * T::LANES));
            }
        }
    }
}
