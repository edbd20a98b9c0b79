//! The microkernel: the one loop in which matmul and direct convolution spend their time.
//!
//! Its width is counted in parts of vectors, so that half a panel costs no more than half.

use std::ops::Range;

use bandwise_simd::{Kernel, Real, Simd, Vector, prefetch, prefetch_to_write, unindexed};

use super::ahead::Ahead;
use super::block::Segment;
use crate::scalar::Scalar;

/// Adds the products of one `k` to a tile's sums, and moves `right` on to the next. The sums are
/// whole vectors or parts of them, and each row of them runs across neighbouring panels.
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
    let mut weights = sums[0];
    // SAFETY: the caller vouches for both operands, and the sums prove the instruction set.
    unsafe {
        for index in 0..WIDTH {
            let column = index * (size_of::<V>() / size_of::<T>());
            weights[index] =
                V::read(right.add(column / T::LANES * panel_stride + column % T::LANES));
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

/// A column of tiles over one stretch of `k`. Indirection buffers are indexed by the block's rows.
///
/// Only [`Block`](super::Block) makes one, from pointers that its own contract covers.
pub(super) struct Strip<'a, T> {
    pub(super) left: *const *const T,
    pub(super) segments: &'a [Segment],
    /// The first `k` of the first panel.
    pub(super) right: *const T,
    pub(super) panel_stride: usize,
    /// The `k` of the segments and their gaps.
    pub(super) depth: usize,
    /// `right` for the strip that comes next, which is fetched while this one is multiplied.
    pub(super) next_right: *const T,
    /// Other memory to fetch, and how many lines of it for each tile.
    pub(super) ahead: Option<(&'a Ahead, usize)>,
    pub(super) out: *const *mut T,
    pub(super) column: usize,
    /// The lanes of the last part that are columns of the result.
    pub(super) last_lanes: usize,
    /// Whether `out` holds partial sums to go on from.
    pub(super) resume: bool,
    /// Each of these is null if absent.
    pub(super) bias: *const T,
    pub(super) residual: *const *const T,
    pub(super) bounds: Option<(T, T)>,
}

impl<T: Scalar> Strip<'_, T> {
    /// Models seldom use `f64`. Its tiles have only the tallest height, 2 and 1, and no unrolling.
    const IS_TUNED: bool = size_of::<T>() == size_of::<f32>();

    /// The most panels in a tile, for a block of so many rows.
    pub(super) const fn most_panels<S: Simd>(rows: usize) -> usize {
        match (S::REGISTERS, rows) {
            (32.., _) | (8.., 1) => 4,
            _ => 1,
        }
    }

    /// Computes `rows` rows of `parts` parts, in tiles of nearly one height.
    #[inline(always)]
    pub(super) fn run<S: Simd>(&self, simd: S, rows: usize, parts: usize) {
        let tallest = match (S::REGISTERS, parts) {
            (32.., ..4) | (8.., 1) => 8,
            (32.., _) | (8.., 2) => 6,
            (8.., _) => 4,
            _ => 2,
        };
        if const { !Self::IS_TUNED } {
            let (mut row, mut tile) = (0, 0);
            for height in [tallest, 2, 1] {
                let count = (rows - row) / height;
                if count != 0 {
                    self.tiles(simd, [height, parts], row, tile..tile + count);
                }
                (row, tile) = (row + count * height, tile + count);
            }
            return;
        }
        let count = rows.div_ceil(tallest);
        let (height, taller) = (rows / count, rows % count);
        if taller != 0 {
            self.tiles(simd, [height + 1, parts], 0, 0..taller);
        }
        self.tiles(simd, [height, parts], taller * (height + 1), taller..count);
    }

    #[inline(never)]
    fn tiles<S: Simd>(&self, simd: S, shape: [usize; 2], row: usize, tiles: Range<usize>) {
        macro_rules! shapes {
            ($($parts:literal: $($rows:literal)*;)*) => {
                match shape {
                    $($([$rows, $parts] => simd.run(Microkernel::<T, $rows, $parts> { strip: self, row, tiles }),)*)*
                    _ => unreachable!("no tile is {shape:?}"),
                }
            };
        }
        if const { S::REGISTERS >= 32 && !Self::IS_TUNED } {
            shapes!(1: 1 2 8; 2: 1 2 8; 3: 1 2 8; 4: 1 2 6;);
        } else if const { S::REGISTERS >= 8 && !Self::IS_TUNED } {
            shapes!(1: 1 2 8; 2: 1 2 6; 3: 1 2 4; 4: 1; 5: 1; 6: 1; 7: 1; 8: 1;);
        } else if const { S::REGISTERS >= 32 } {
            shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6;);
        } else if const { S::REGISTERS >= 8 } {
            shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6; 3: 1 2 3 4; 4: 1; 5: 1; 6: 1; 7: 1; 8: 1;);
        } else {
            shapes!(1: 1 2; 2: 1 2; 3: 1 2;);
        }
    }
}

struct Microkernel<'a, T, const ROWS: usize, const PARTS: usize> {
    strip: &'a Strip<'a, T>,
    row: usize,
    tiles: Range<usize>,
}

impl<T: Scalar, const ROWS: usize, const PARTS: usize> Kernel for Microkernel<'_, T, ROWS, PARTS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let strip = self.strip;
        let mut row = self.row;
        for tile in self.tiles {
            // Each of the first tiles fetches half a panel of the next strip. Memory is no faster.
            let ahead = if tile < 8 {
                let half = tile % 2 * (strip.depth / 2) * T::LANES;
                strip.next_right.wrapping_add(tile / 2 * strip.panel_stride + half)
            } else {
                strip.right
            };
            if let Some((ahead, lines)) = strip.ahead {
                ahead.prefetch(lines);
            }
            // SAFETY: rows `row..row + ROWS` and `PARTS` parts are in the strip.
            unsafe {
                let mut sums = [[T::default().splat_part(simd); PARTS]; ROWS];
                if strip.resume {
                    for line in 0..ROWS {
                        sums[line] = strip.read::<S, PARTS>(simd, *strip.out.add(row + line));
                    }
                } else {
                    strip.prefetch::<S, ROWS, PARTS>(strip.out.add(row).cast(), |at| {
                        prefetch_to_write(simd, at)
                    });
                }
                if !strip.residual.is_null() {
                    strip.prefetch::<S, ROWS, PARTS>(strip.residual.add(row), prefetch);
                }
                strip.accumulate::<S, ROWS, PARTS>(row, ahead, &mut sums);
                strip.finish(simd, row, sums);
            }
            row += ROWS;
        }
    }
}

/// Every method needs its rows and `PARTS` to be part of the strip.
impl<T: Scalar> Strip<'_, T> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        row: usize,
        mut ahead: *const T,
        sums: &mut [[T::Part<S>; PARTS]; ROWS],
    ) {
        let mut right = self.right;
        for segment in self.segments {
            // SAFETY: the block's contract covers each row's segment, and as many `k` of the
            // panels as the segments and their gaps have together.
            unsafe {
                right = right.add(segment.gap * T::LANES);
                let mut left = [right; ROWS];
                for line in 0..ROWS {
                    left[line] = (*self.left.add(segment.table + row + line)).add(segment.skip);
                }
                if const { !S::IS_TUNED || !Self::IS_TUNED } {
                    for k in 0..segment.len {
                        step(&left, k, &mut right, self.panel_stride, sums);
                    }
                    continue;
                }
                let mut k = 0;
                for _ in 0..segment.len / 4 {
                    prefetch(ahead);
                    step(&left, k, &mut right, self.panel_stride, sums);
                    step(&left, k + 1, &mut right, self.panel_stride, sums);
                    prefetch(ahead.wrapping_add(T::LANES));
                    ahead = ahead.wrapping_add(2 * T::LANES);
                    step(&left, k + 2, &mut right, self.panel_stride, sums);
                    step(&left, k + 3, &mut right, self.panel_stride, sums);
                    if PARTS * S::PARTS == 1 {
                        // Here the factors are operands of the multiply-adds.
                        for line in 0..ROWS {
                            left[line] = unindexed(left[line].add(4));
                        }
                    } else {
                        k += 4;
                    }
                }
                for k in k..k + segment.len % 4 {
                    step(&left, k, &mut right, self.panel_stride, sums);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        simd: S,
        row: usize,
        mut sums: [[T::Part<S>; PARTS]; ROWS],
    ) {
        // SAFETY: the block's contract covers the strip's columns of the bias and of these rows.
        unsafe {
            if !self.bias.is_null() {
                let bias = self.read::<S, PARTS>(simd, self.bias);
                for line in 0..ROWS {
                    for part in 0..PARTS {
                        sums[line][part] = sums[line][part] + bias[part];
                    }
                }
            }
            if !self.residual.is_null() {
                for line in 0..ROWS {
                    let residual = self.read::<S, PARTS>(simd, *self.residual.add(row + line));
                    for part in 0..PARTS {
                        sums[line][part] = sums[line][part] + residual[part];
                    }
                }
            }
            if let Some((min, max)) = self.bounds {
                for line in 0..ROWS {
                    for part in 0..PARTS {
                        sums[line][part] = sums[line][part].at_least(min.splat_part(simd));
                    }
                }
                if max != f32::INFINITY.into() {
                    for line in 0..ROWS {
                        for part in 0..PARTS {
                            sums[line][part] = sums[line][part].at_most(max.splat_part(simd));
                        }
                    }
                }
            }
            let (out, column, lanes) = (self.out.add(row), self.column, Self::lanes::<S>());
            let (is_whole, last_lanes) = (self.is_whole::<S>(), self.last_lanes);
            let mut lasts = [sums[0][0]; ROWS];
            for line in 0..ROWS {
                let out = (*out.add(line)).add(column);
                for part in 0..PARTS - 1 {
                    sums[line][part].write(out.add(part * lanes));
                }
                lasts[line] = sums[line][PARTS - 1];
                if is_whole {
                    lasts[line].write(out.add((PARTS - 1) * lanes));
                }
            }
            // A loop of its own, since one that is too long to unroll puts its vectors in memory.
            if !is_whole {
                for line in 0..ROWS {
                    let out = (*out.add(line)).add(column + (PARTS - 1) * lanes);
                    lasts[line].write_partial(out, last_lanes);
                }
            }
        }
    }

    /// The lanes of a part.
    pub(super) const fn lanes<S: Simd>() -> usize {
        T::LANES / S::PARTS
    }

    /// Whether to leave out the masks of the last part. They are free where a vector is one part.
    #[inline(always)]
    fn is_whole<S: Simd>(&self) -> bool {
        S::PARTS > 1 && self.last_lanes == Self::lanes::<S>()
    }

    /// The strip's columns of a row.
    #[inline(always)]
    unsafe fn read<S: Simd, const PARTS: usize>(
        &self,
        simd: S,
        row: *const T,
    ) -> [T::Part<S>; PARTS] {
        let (mut parts, lanes) = ([T::default().splat_part(simd); PARTS], Self::lanes::<S>());
        // SAFETY: only the strip's columns are read.
        unsafe {
            let row = row.add(self.column);
            for part in 0..PARTS - 1 {
                parts[part] = Vector::read(row.add(part * lanes));
            }
            parts[PARTS - 1] = Vector::read_partial(row.add((PARTS - 1) * lanes), self.last_lanes);
        }
        parts
    }

    /// Prefetches lines that the end of the tile will need.
    #[inline(always)]
    unsafe fn prefetch<S: Simd, const ROWS: usize, const PARTS: usize>(
        &self,
        rows: *const *const T,
        fetch: impl Fn(*const T),
    ) {
        for line in 0..ROWS {
            // SAFETY: the buffer has these rows.
            let row = unsafe { *rows.add(line) }.wrapping_add(self.column);
            for panel in 0..PARTS.div_ceil(S::PARTS) {
                fetch(row.wrapping_add(panel * T::LANES));
            }
        }
    }
}
