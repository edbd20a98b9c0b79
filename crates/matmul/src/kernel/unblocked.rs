//! The kernel for a product so small that cutting it into blocks and strips would take much of its
//! time. It has no indirection buffers and no prefetches, and it can read a row-major right operand
//! in place.
//!
//! Every tile has eight sums, which is just enough to hide the latency of a multiply-add. Where the
//! product has too few rows or parts left for a tile, the last is repeated.

use bandwise_simd::{Isa, Kernel, Simd, Vector};

use super::matrix::Matrix;
use super::microkernel::{is_tuned, part_lanes};
use crate::float::Float;

/// The product `left × right + bias`.
#[derive(Clone, Copy)]
pub(crate) struct Unblocked<'a, T> {
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) left: Matrix<T>,
    /// The first panel of the right operand, as a matrix with contiguous rows.
    pub(crate) first_panel: Matrix<T>,
    /// The elements from one panel to the next.
    pub(crate) panel_stride: usize,
    pub(crate) bias: Option<&'a [T]>,
    pub(crate) out: Matrix<T>,
}

impl<T: Float> Unblocked<'_, T> {
    /// Overwrites the output with the product.
    ///
    /// # Safety
    /// There is at least one row and one column. The left operand and the bias are readable over
    /// their dimensions, and the right operand in whole panels. The output has contiguous rows, is
    /// writable, and overlaps nothing else.
    #[inline]
    pub(crate) unsafe fn compute(&self, isa: Isa) {
        isa.run(ChooseTile(self));
    }
}

/// Runs a product that meets the conditions of [`Unblocked::compute`] in the tiles that suit it.
struct ChooseTile<'a, T>(&'a Unblocked<'a, T>);

impl<T: Float> Kernel for ChooseTile<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let product = self.0;
        if const { !S::IS_TUNED || !is_tuned::<T>() } {
            simd.run(InTiles::<T, 2, 2>(product));
        } else if product.rows == 1 {
            simd.run(InTiles::<T, 1, 8>(product));
        } else if product.rows == 2 {
            simd.run(InTiles::<T, 2, 4>(product));
        } else if product.columns <= part_lanes::<S, T>() {
            simd.run(InTiles::<T, 8, 1>(product));
        } else {
            simd.run(InTiles::<T, 4, 2>(product));
        }
    }
}

/// A product that meets the conditions of [`Unblocked::compute`], in tiles of one size.
struct InTiles<'a, T, const ROWS: usize, const PARTS: usize>(&'a Unblocked<'a, T>);

impl<T: Float, const ROWS: usize, const PARTS: usize> Kernel for InTiles<'_, T, ROWS, PARTS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let product = self.0;
        let tile_columns = PARTS * part_lanes::<S, T>();
        for strip in 0..product.columns.div_ceil(tile_columns) {
            for tile in 0..product.rows.div_ceil(ROWS) {
                let first_row = tile * ROWS;
                let first_column = strip * tile_columns;
                // SAFETY: the product is valid, and the tile's corner lies within it.
                unsafe {
                    let sums = self.sum_tile(simd, first_row, first_column);
                    self.store_tile::<S>(first_row, first_column, sums);
                }
            }
        }
    }
}

impl<T: Float, const ROWS: usize, const PARTS: usize> InTiles<'_, T, ROWS, PARTS> {
    /// Computes the sums of a tile.
    ///
    /// # Safety
    /// The product has the tile's first row and first column, and that column starts a part.
    #[inline(always)]
    unsafe fn sum_tile<S: Simd>(
        &self,
        simd: S,
        first_row: usize,
        first_column: usize,
    ) -> [[T::Part<S>; PARTS]; ROWS] {
        let Unblocked { rows, depth, columns, left, first_panel, panel_stride, .. } = *self.0;
        let lanes = part_lanes::<S, T>();
        let last_part_column = (columns - 1) / lanes * lanes;

        // Each of these matrices starts at one of the tile's rows or parts. The values that fill the
        // arrays at first are all overwritten.
        let mut left_rows = [left; ROWS];
        for row in 0..ROWS {
            left_rows[row] = left.starting_at((first_row + row).min(rows - 1), 0);
        }
        let mut right_parts = [first_panel; PARTS];
        for part in 0..PARTS {
            let column = (first_column + part * lanes).min(last_part_column);
            let offset = column / T::LANES * panel_stride + column % T::LANES;
            right_parts[part] = first_panel.starting_at(0, offset);
        }

        let mut sums = [[T::default().splat_part(simd); PARTS]; ROWS];
        for k in 0..depth {
            // SAFETY: the rows and the parts are the product's, and `k` lies within its depth.
            unsafe {
                let mut weights = [T::default().splat_part(simd); PARTS];
                for part in 0..PARTS {
                    weights[part] = Vector::read(right_parts[part].address(k, 0));
                }
                for row in 0..ROWS {
                    let factor = (*left_rows[row].address(0, k)).splat_part(simd);
                    for part in 0..PARTS {
                        sums[row][part] = factor.mul_add(weights[part], sums[row][part]);
                    }
                }
            }
        }
        sums
    }

    /// Adds the bias to a tile's sums, and writes those that are outputs.
    ///
    /// # Safety
    /// The product is valid.
    #[inline(always)]
    unsafe fn store_tile<S: Simd>(
        &self,
        first_row: usize,
        first_column: usize,
        sums: [[T::Part<S>; PARTS]; ROWS],
    ) {
        let Unblocked { rows, columns, bias, out, .. } = *self.0;
        let lanes = part_lanes::<S, T>();
        for part in 0..PARTS {
            let column = first_column + part * lanes;
            let width = lanes.min(columns.saturating_sub(column));
            for row in 0..ROWS {
                if width == 0 || first_row + row >= rows {
                    continue;
                }
                let to = out.address(first_row + row, column).cast_mut();
                let mut sum = sums[row][part];
                // SAFETY: these `width` columns of this row are the product's.
                unsafe {
                    if let Some(bias) = bias {
                        sum = sum + Vector::read_partial(bias.as_ptr().add(column), width);
                    }
                    if width == lanes { sum.write(to) } else { sum.write_partial(to, width) }
                }
            }
        }
    }
}
