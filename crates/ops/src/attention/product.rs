//! The product of a matrix that is read in place, and one whose columns are a panel's queries.
//!
//! The elements of the left operand are broadcast one by one, so it needs no packing and may have
//! any strides. The keys and the transposed values are each such an operand.

use bandwise_simd::{Kernel, LANES, LARGE_REGISTER_FILE, Simd, Vector};

use super::PANEL_VECTORS;
use super::matrix::Matrix;

/// The rows of a tile of up to [`PANEL_VECTORS`] vectors, which fills the registers of AVX-512.
const LARGE_TILE_ROWS: usize = 8;
/// The rows of a tile of one vector, which fills the registers of AVX2 and NEON.
const MEDIUM_TILE_ROWS: usize = 6;
/// The rows of the shorter tile that ends a matrix there.
const SHORT_TILE_ROWS: usize = 4;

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
    /// The matrix that is read next, if each tile is to prefetch a share of its rows.
    pub(super) upcoming: Option<Matrix<'a>>,
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let row_count = self.left.row_count();
        let vectors = self.pitch / LANES;
        assert!(self.right.len() >= self.left.column_count() * self.pitch);
        assert!(self.sums.len() >= row_count * self.pitch);

        let has_large_tiles = S::REGISTERS >= LARGE_REGISTER_FILE;
        let tile_rows = if has_large_tiles { LARGE_TILE_ROWS } else { MEDIUM_TILE_ROWS };
        let tile_count = row_count.div_ceil(tile_rows);
        for tile in 0..tile_count {
            if let Some(upcoming) = self.upcoming {
                let share = upcoming.row_count().div_ceil(tile_count);
                upcoming.existing_rows(tile * share..(tile + 1) * share).prefetch();
            }

            let row = tile * tile_rows;
            // SAFETY: the lengths were checked, the row exists, and a line has all these vectors.
            unsafe {
                if const { S::REGISTERS >= LARGE_REGISTER_FILE } {
                    match vectors {
                        1 => self.tile::<S, LARGE_TILE_ROWS, 1>(simd, row, 0),
                        2 => self.tile::<S, LARGE_TILE_ROWS, 2>(simd, row, 0),
                        PANEL_VECTORS => {
                            self.tile::<S, LARGE_TILE_ROWS, PANEL_VECTORS>(simd, row, 0)
                        }
                        _ => unreachable!("a panel does not have {vectors} vectors"),
                    }
                } else if S::IS_TUNED && row_count - row <= SHORT_TILE_ROWS {
                    for vector in 0..vectors {
                        self.tile::<S, SHORT_TILE_ROWS, 1>(simd, row, vector);
                    }
                } else {
                    for vector in 0..vectors {
                        self.tile::<S, MEDIUM_TILE_ROWS, 1>(simd, row, vector);
                    }
                }
            }
        }
    }
}

impl Product<'_> {
    /// Computes `VECTORS` vectors of the sums of `ROWS` rows. A tile that runs past the last row
    /// repeats that row, and so stores its sums more than once.
    ///
    /// # Safety
    /// `right` and `sums` have all their lines, `left` has the row `first_row`, and a line has
    /// `VECTORS` vectors from `first_vector` on.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn tile<S: Simd, const ROWS: usize, const VECTORS: usize>(
        &mut self,
        simd: S,
        first_row: usize,
        first_vector: usize,
    ) {
        let last_row = self.left.row_count() - 1;
        let first_line = self.sums.as_mut_ptr();
        let mut left = [std::ptr::null(); ROWS];
        let mut lines = [std::ptr::null_mut(); ROWS];
        for index in 0..ROWS {
            let row = last_row.min(first_row + index);
            left[index] = self.left.address(row, 0);
            lines[index] = first_line.wrapping_add(row * self.pitch + first_vector * LANES);
        }

        let mut sums = [[simd.splat(0.0); VECTORS]; ROWS];
        // SAFETY: every row is one of `left`, and the caller vouches for the lines and the vectors.
        unsafe {
            if self.resumes {
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        sums[row][vector] = Vector::read(lines[row].add(vector * LANES));
                    }
                }
            }

            for column in 0..self.left.column_count() {
                let line = self.right.as_ptr().add(column * self.pitch + first_vector * LANES);
                let mut right = [simd.splat(0.0); VECTORS];
                for vector in 0..VECTORS {
                    right[vector] = Vector::read(line.add(vector * LANES));
                }
                let offset = self.left.column_offset(column);
                for row in 0..ROWS {
                    let factor = simd.splat(*left[row].offset(offset));
                    for vector in 0..VECTORS {
                        sums[row][vector] = factor.mul_add(right[vector], sums[row][vector]);
                    }
                }
            }

            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    sums[row][vector].write(lines[row].add(vector * LANES));
                }
            }
        }
    }
}
