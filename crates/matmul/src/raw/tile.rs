//! The register tile: the one loop in which matmul and direct convolution spend their time.

use bandwise_simd::{Kernel, Simd, Vector, prefetch};

use super::ahead::Ahead;
use super::block::Segment;
use crate::scalar::Scalar;

/// A column of tiles over one stretch of `k`. Row tables are indexed by the block's rows.
///
/// Only [`Block`](super::Block) makes one, from pointers that its own contract covers.
pub(super) struct Strip<'a, T> {
    pub(super) left: *const *const T,
    pub(super) segments: &'a [Segment],
    /// The first `k` of the first panel.
    pub(super) right: *const T,
    pub(super) panel_stride: usize,
    /// The same for the strip that comes next, which is fetched while this one is multiplied.
    pub(super) next_right: *const T,
    /// Other memory to fetch, and how many lines of it for each tile.
    pub(super) ahead: Option<(&'a Ahead, usize)>,
    pub(super) out: *const *mut T,
    pub(super) column: usize,
    /// The lanes of the last panel that are columns of the result.
    pub(super) last_lanes: usize,
    /// Whether `out` holds partial sums to go on from.
    pub(super) resume: bool,
    /// Each of these is null if absent.
    pub(super) bias: *const T,
    pub(super) residual: *const *const T,
    pub(super) bounds: Option<(T, T)>,
}

impl<T: Scalar> Strip<'_, T> {
    /// The most panels in a tile.
    pub(super) const fn most_panels<S: Simd>() -> usize {
        if S::REGISTERS >= 32 { 4 } else { 1 }
    }

    /// Computes `rows` rows of `panels` panels, in tiles whose heights differ by at most one.
    #[inline(always)]
    pub(super) fn run<S: Simd>(&self, simd: S, rows: usize, panels: usize) {
        let count = match (S::REGISTERS, panels) {
            (32.., ..4) => rows.div_ceil(8),
            (8.., _) => rows.div_ceil(6),
            _ => rows.div_ceil(2),
        };
        let (height, taller) = (rows / count, rows % count);
        if taller != 0 {
            self.tiles(simd, [height + 1, panels], 0, 0..taller);
        }
        self.tiles(simd, [height, panels], taller * (height + 1), taller..count);
    }

    #[inline(always)]
    fn tiles<S: Simd>(
        &self,
        simd: S,
        shape: [usize; 2],
        row: usize,
        tiles: std::ops::Range<usize>,
    ) {
        macro_rules! shapes {
            ($($panels:literal: $($rows:literal)*;)*) => {
                match shape {
                    $($([$rows, $panels] => simd.run(Tiles::<T, $rows, $panels> { strip: self, row, tiles }),)*)*
                    _ => unreachable!("no tile is {shape:?}"),
                }
            };
        }
        if const { S::REGISTERS >= 32 } {
            shapes!(1: 1 2 3 4 5 6 7 8; 2: 1 2 3 4 5 6 7 8; 3: 1 2 3 4 5 6 7 8; 4: 1 2 3 4 5 6;);
        } else if const { S::REGISTERS >= 8 } {
            shapes!(1: 1 2 3 4 5 6;);
        } else {
            shapes!(1: 1 2;);
        }
    }
}

struct Tiles<'a, T, const ROWS: usize, const PANELS: usize> {
    strip: &'a Strip<'a, T>,
    row: usize,
    tiles: std::ops::Range<usize>,
}

impl<T: Scalar, const ROWS: usize, const PANELS: usize> Kernel for Tiles<'_, T, ROWS, PANELS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let strip = self.strip;
        let mut row = self.row;
        for tile in self.tiles {
            // Each of the first tiles fetches one of the next strip's panels.
            let ahead = if tile < 4 {
                strip.next_right.wrapping_add(tile * strip.panel_stride)
            } else {
                strip.right
            };
            if let Some((ahead, lines)) = strip.ahead {
                ahead.fetch(lines);
            }
            // SAFETY: rows `row..row + ROWS` and `PANELS` panels are part of the strip.
            unsafe {
                let mut sums = [[T::default().splat(simd); PANELS]; ROWS];
                if strip.resume {
                    for line in 0..ROWS {
                        sums[line] = strip.read::<S, PANELS>(simd, *strip.out.add(row + line));
                    }
                } else {
                    strip.fetch::<ROWS, PANELS>(strip.out.add(row).cast());
                }
                if !strip.residual.is_null() {
                    strip.fetch::<ROWS, PANELS>(strip.residual.add(row));
                }
                strip.accumulate(simd, row, ahead, &mut sums);
                strip.finish(simd, row, sums);
            }
            row += ROWS;
        }
    }
}

/// Every method needs its rows and `PANELS` to be part of the strip.
impl<T: Scalar> Strip<'_, T> {
    #[inline(always)]
    unsafe fn accumulate<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        row: usize,
        ahead: *const T,
        sums: &mut [[T::Vector<S>; PANELS]; ROWS],
    ) {
        let mut right = self.right;
        let ahead = ahead.addr().wrapping_sub(right.addr());
        for segment in self.segments {
            // SAFETY: the block's contract covers each row's segment, and as many `k` of the
            // panels as the segments have together.
            unsafe {
                let mut left = [right; ROWS];
                for line in 0..ROWS {
                    left[line] = *self.left.add(segment.table + row + line);
                }
                for k in segment.skip..segment.skip + segment.len {
                    prefetch(right.wrapping_byte_add(ahead));
                    let mut weights = [sums[0][0]; PANELS];
                    for panel in 0..PANELS {
                        weights[panel] = Vector::read(right.add(panel * self.panel_stride));
                    }
                    for line in 0..ROWS {
                        let factor = (*left[line].add(k)).splat(simd);
                        for panel in 0..PANELS {
                            sums[line][panel] = factor.mul_add(weights[panel], sums[line][panel]);
                        }
                    }
                    right = right.add(T::LANES);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn finish<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        row: usize,
        mut sums: [[T::Vector<S>; PANELS]; ROWS],
    ) {
        // SAFETY: the block's contract covers the strip's columns of the bias and of these rows.
        unsafe {
            if !self.bias.is_null() {
                let bias = self.read::<S, PANELS>(simd, self.bias);
                for line in 0..ROWS {
                    for panel in 0..PANELS {
                        sums[line][panel] = sums[line][panel] + bias[panel];
                    }
                }
            }
            if !self.residual.is_null() {
                for line in 0..ROWS {
                    let residual = self.read::<S, PANELS>(simd, *self.residual.add(row + line));
                    for panel in 0..PANELS {
                        sums[line][panel] = sums[line][panel] + residual[panel];
                    }
                }
            }
            if let Some((min, max)) = self.bounds {
                let (min, max) = (min.splat(simd), max.splat(simd));
                for line in 0..ROWS {
                    for panel in 0..PANELS {
                        sums[line][panel] = sums[line][panel].at_least(min).at_most(max);
                    }
                }
            }
            let (out, column, last_lanes) = (self.out.add(row), self.column, self.last_lanes);
            for line in 0..ROWS {
                let out = (*out.add(line)).add(column);
                for panel in 0..PANELS - 1 {
                    sums[line][panel].write(out.add(panel * T::LANES));
                }
                sums[line][PANELS - 1].write_partial(out.add((PANELS - 1) * T::LANES), last_lanes);
            }
        }
    }

    /// The strip's columns of a row.
    #[inline(always)]
    unsafe fn read<S: Simd, const PANELS: usize>(
        &self,
        simd: S,
        row: *const T,
    ) -> [T::Vector<S>; PANELS] {
        let mut vectors = [T::default().splat(simd); PANELS];
        // SAFETY: only the strip's columns are read.
        unsafe {
            let row = row.add(self.column);
            for panel in 0..PANELS - 1 {
                vectors[panel] = Vector::read(row.add(panel * T::LANES));
            }
            vectors[PANELS - 1] =
                Vector::read_partial(row.add((PANELS - 1) * T::LANES), self.last_lanes);
        }
        vectors
    }

    /// Asks for lines that the end of the tile will need.
    #[inline(always)]
    unsafe fn fetch<const ROWS: usize, const PANELS: usize>(&self, rows: *const *const T) {
        for line in 0..ROWS {
            // SAFETY: the table has these rows.
            let row = unsafe { *rows.add(line) }.wrapping_add(self.column);
            for panel in 0..PANELS {
                prefetch(row.wrapping_add(panel * T::LANES));
            }
        }
    }
}
