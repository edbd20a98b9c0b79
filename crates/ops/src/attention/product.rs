//! The product of a matrix that is read in place, and one whose columns are a panel's queries.
//!
//! The elements of the left operand are broadcast one by one, so it needs no packing and may have
//! any strides. The keys and the transposed values are each such an operand.

use bandwise_simd::{
    Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Real, Simd, Vector, unindexed,
};

use super::matrix::Matrix;
use super::{PANEL_QUERIES, PANEL_VECTORS};

/// The rows of a tile of up to [`PANEL_VECTORS`] vectors, which fills the registers of AVX-512.
const LARGE_TILE_ROWS: usize = 8;
/// The rows of a narrow tile, which fills the registers of AVX2 and NEON.
const NARROW_TILE_ROWS: usize = 6;
/// The parts of vectors across a narrow tile.
const NARROW_TILE_PARTS: usize = 2;
/// The rows of the shorter tile that ends a matrix there.
const SHORT_TILE_ROWS: usize = 4;
/// The rows of a wide tile, which fills those registers too. The rows of the left operand often
/// compete for a few sets of L1, and this tile reads each only once.
const WIDE_TILE_ROWS: usize = 2;
/// The parts of vectors across a wide tile, which is a whole panel.
const WIDE_TILE_PARTS: usize = 2 * PANEL_VECTORS;

/// Computes `sums = left × right`, or adds that to `sums`. Each sum is one chain of fused
/// multiply-adds.
pub(super) struct Product<'a> {
    pub(super) left: Matrix<'a>,
    /// A line of `pitch` elements for each column of `left`.
    pub(super) right: &'a [f32],
    /// A line of `pitch` elements for each row of `left`.
    pub(super) sums: &'a mut [f32],
    /// The length of a line, which is from one to [`PANEL_VECTORS`] whole vectors.
    pub(super) pitch: usize,
    /// Whether `sums` holds partial sums to go on from.
    pub(super) resumes: bool,
    /// Rows that will be read soon, of which each tile may prefetch a share.
    pub(super) upcoming: Matrix<'a>,
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        assert!(self.right.len() >= self.left.column_count() * self.pitch);
        assert!(self.sums.len() >= self.left.row_count() * self.pitch);

        if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
            match self.pitch / LANES {
                1 => simd.run(InTiles::<LARGE_TILE_ROWS, 1>(self)),
                2 => simd.run(InTiles::<LARGE_TILE_ROWS, 2>(self)),
                PANEL_VECTORS => simd.run(InTiles::<LARGE_TILE_ROWS, PANEL_VECTORS>(self)),
                vectors => unreachable!("a panel does not have {vectors} vectors"),
            }
        } else if const { S::REGISTERS >= MEDIUM_REGISTER_FILE } && self.pitch == PANEL_QUERIES {
            simd.run(InTiles::<WIDE_TILE_ROWS, WIDE_TILE_PARTS>(self));
        } else {
            simd.run(InTiles::<NARROW_TILE_ROWS, NARROW_TILE_PARTS>(self));
        }
    }
}

/// A product whose lengths have been checked, in tiles of `ROWS` rows and `PARTS` parts of vectors.
struct InTiles<'a, const ROWS: usize, const PARTS: usize>(Product<'a>);

impl<const ROWS: usize, const PARTS: usize> Kernel for InTiles<'_, ROWS, PARTS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut product = self.0;
        let row_count = product.left.row_count();
        let tile_width = PARTS * S::PART_LANES;
        assert!(product.pitch.is_multiple_of(tile_width));
        let tiles_across = product.pitch / tile_width;
        let tile_count = row_count.div_ceil(ROWS) * tiles_across;

        // The largest tiles compute for long enough to hide the memory without a prefetch.
        let prefetches = S::REGISTERS < LARGE_REGISTER_FILE || PARTS == 1;
        let share = product.upcoming.row_count().div_ceil(tile_count.max(1));
        let mut prefetched_rows = 0;

        for first_row in (0..row_count).step_by(ROWS) {
            let is_short = row_count - first_row <= SHORT_TILE_ROWS;
            for tile in 0..tiles_across {
                if prefetches {
                    let rows = prefetched_rows..prefetched_rows + share;
                    product.upcoming.existing_rows(rows).prefetch();
                    prefetched_rows += share;
                }

                let first_query = tile * tile_width;
                // SAFETY: the lengths were checked, the row exists, and a line has these parts.
                unsafe {
                    if const { S::IS_TUNED && ROWS == NARROW_TILE_ROWS } && is_short {
                        product.tile::<S, SHORT_TILE_ROWS, PARTS>(simd, first_row, first_query);
                    } else {
                        product.tile::<S, ROWS, PARTS>(simd, first_row, first_query);
                    }
                }
            }
        }
    }
}

impl Product<'_> {
    /// Computes `PARTS` parts of vectors of the sums of `ROWS` rows. A tile that runs past the last
    /// row repeats that row, and drops the spare sums.
    ///
    /// # Safety
    /// `right` and `sums` have all their lines, `left` has the row `first_row`, and a line has
    /// `PARTS` parts from `first_query` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<S: Simd, const ROWS: usize, const PARTS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        first_query: usize,
    ) {
        let pitch = self.pitch;
        let row_count = ROWS.min(self.left.row_count() - first_row);
        let mut left = [std::ptr::null(); ROWS];
        for row in 0..ROWS {
            left[row] = self.left.address(first_row + row.min(row_count - 1), 0);
        }
        let first_line = self.sums.as_mut_ptr().wrapping_add(first_row * pitch + first_query);

        let mut sums = [[0.0f32.splat_part(simd); PARTS]; ROWS];
        // SAFETY: every row is one of `left`, and the caller vouches for the lines and the parts.
        unsafe {
            if self.resumes {
                let mut line = first_line.cast_const();
                for row in 0..ROWS {
                    if row < row_count {
                        for part in 0..PARTS {
                            sums[row][part] = Vector::read(line.add(part * S::PART_LANES));
                        }
                    }
                    line = unindexed(line.wrapping_add(pitch));
                }
            }

            for column in 0..self.left.column_count() {
                let line = self.right.as_ptr().add(column * pitch + first_query);
                step(simd, &left, self.left.column_offset(column), line, &mut sums);
            }

            let mut line = first_line.cast_const();
            for row in 0..ROWS {
                if row < row_count {
                    for part in 0..PARTS {
                        sums[row][part].write(line.add(part * S::PART_LANES).cast_mut());
                    }
                }
                line = unindexed(line.wrapping_add(pitch));
            }
        }
    }
}

/// Adds the products of each row's element at `offset` with a line's parts to a tile's sums.
///
/// Beside the sums, there are registers for only the shorter side of the tile. That operand is read
/// first, and the other passes through one register.
///
/// # Safety
/// Each row of `left` has an element at `offset`, and `line` has `PARTS` parts.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn step<S: Simd, const ROWS: usize, const PARTS: usize>(
    simd: S,
    left: &[*const f32; ROWS],
    offset: isize,
    line: *const f32,
    sums: &mut [[S::F32Part; PARTS]; ROWS],
) {
    let zero = 0.0f32.splat_part(simd);
    // SAFETY: the caller vouches for both operands.
    unsafe {
        if const { ROWS < PARTS } {
            let mut factors = [zero; ROWS];
            for row in 0..ROWS {
                factors[row] = (*left[row].offset(offset)).splat_part(simd);
            }
            for part in 0..PARTS {
                let right = Vector::read(line.add(part * S::PART_LANES));
                for row in 0..ROWS {
                    sums[row][part] = factors[row].mul_add(right, sums[row][part]);
                }
            }
        } else {
            let mut right = [zero; PARTS];
            for part in 0..PARTS {
                right[part] = Vector::read(line.add(part * S::PART_LANES));
            }
            for row in 0..ROWS {
                let factor = (*left[row].offset(offset)).splat_part(simd);
                for part in 0..PARTS {
                    sums[row][part] = factor.mul_add(right[part], sums[row][part]);
                }
            }
        }
    }
}
