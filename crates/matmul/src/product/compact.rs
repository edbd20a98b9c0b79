//! Products whose right operand is compact: in half precision, or in blocks.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use super::{Dimensions, Product, RightOperand};
use crate::blocking;
use crate::compact::{CompactColumns, Operands};
use crate::error::Error;
use crate::kernel::{self, CACHE_LINE, Epilogue, Matrix, even_parts_in_units};
use crate::scalar::Scalar;

/// The most rows that a kernel takes at once. Their epilogue then finds them in cache.
const KERNEL_ROWS: usize = 48;
/// Those rows are cut at multiples of this, which every tile's height divides.
const KERNEL_ROW_UNIT: usize = 12;
/// The columns whose sums are staged at once, if the result's rows are not contiguous.
const STAGED_COLUMNS: usize = 256;
/// Weights are widened in multiples of this many columns, which is the widest tile.
const WIDENED_COLUMN_UNIT: usize = 4 * LANES;
/// The weights that are widened at once, unless one unit of columns has more.
const WIDENED_LEN: usize = 1 << 15;
/// The elements that may be skipped, so that the scratch starts at a cache line.
const ALIGNMENT_SLACK: usize = CACHE_LINE / size_of::<f32>();

/// The elements of scratch that suffice for a product of up to these dimensions.
pub(super) fn scratch_len<T>(panels: CompactColumns<'_, T>, dimensions: Dimensions) -> usize {
    let Dimensions { rows, depth, columns } = dimensions;
    let kernel_rows = rows.min(KERNEL_ROWS);
    let mut len = panels.scratch_len(kernel_rows) + kernel_rows * columns.min(STAGED_COLUMNS);
    if !panels.has_kernel_for(rows) {
        let widened = widened_columns(dimensions);
        len = len.max(widened * depth + blocking::scratch_len(rows, depth, widened));
    }
    ALIGNMENT_SLACK + len
}

/// The columns that are widened at once, which are whole panels.
fn widened_columns(Dimensions { depth, columns, .. }: Dimensions) -> usize {
    let units = (WIDENED_LEN / WIDENED_COLUMN_UNIT / depth).max(1);
    (units * WIDENED_COLUMN_UNIT).min(columns.next_multiple_of(LANES))
}

impl<T: Scalar> Product<'_, T> {
    /// Overwrites `out` with the result. `panels` are the right operand, the shapes have been
    /// checked, and `scratch` has [`scratch_len`] elements.
    pub(super) fn compute_compact(
        &self,
        isa: Isa,
        panels: CompactColumns<'_, T>,
        dimensions: Dimensions,
        mut out: ViewMut<'_, T>,
        scratch: &mut [T],
    ) -> Result<(), Error> {
        if out.is_empty() {
            return Ok(());
        }
        let skipped = scratch.as_ptr().align_offset(CACHE_LINE).min(ALIGNMENT_SLACK);
        let scratch = &mut scratch[skipped..];
        if !panels.has_kernel_for(dimensions.rows) {
            return self.multiply_widened(isa, panels, dimensions, out, scratch);
        }

        let whole = Region {
            operands: Operands {
                isa,
                rows: dimensions.rows,
                columns: dimensions.columns,
                left: Matrix::from_view(&self.left),
                out: Matrix::from_view_mut(&mut out),
            },
            panels,
            product: self,
            first_row: 0,
            first_column: 0,
        };
        let is_contiguous = whole.has_contiguous_rows();
        let max_units = KERNEL_ROWS / KERNEL_ROW_UNIT;
        for rows in even_parts_in_units(dimensions.rows, KERNEL_ROW_UNIT, max_units) {
            if is_contiguous {
                // SAFETY: the region lies within the result, whose rows are contiguous.
                unsafe { whole.part(rows, 0..dimensions.columns).multiply_in_place(scratch) };
                continue;
            }
            for first in (0..dimensions.columns).step_by(STAGED_COLUMNS) {
                let columns = first..dimensions.columns.min(first + STAGED_COLUMNS);
                // SAFETY: the region lies within the result, and starts at a panel.
                unsafe { whole.part(rows.clone(), columns).multiply_staged(scratch) };
            }
        }
        Ok(())
    }

    /// Widens a few columns at a time into scratch, and multiplies by them as by any packed matrix.
    fn multiply_widened(
        &self,
        isa: Isa,
        panels: CompactColumns<'_, T>,
        dimensions: Dimensions,
        mut out: ViewMut<'_, T>,
        scratch: &mut [T],
    ) -> Result<(), Error> {
        let depth = dimensions.depth;
        let step = widened_columns(dimensions);
        let (widened, scratch) = scratch.split_at_mut(step * depth);
        for first in (0..dimensions.columns).step_by(step) {
            let columns = first..dimensions.columns.min(first + step);
            let widened = &mut widened[..columns.len().next_multiple_of(LANES) * depth];
            panels.skip(first).widen(isa, depth, widened);

            let part = Product {
                left: self.left.clone(),
                right: RightOperand::Packed { panels: widened, depth, columns: columns.len() },
                bias: self.bias.map(|bias| &bias[columns.clone()]),
                residual: self.residual.clone().map(|view| some_columns(view, &columns)),
                activation: self.activation,
                residual_after: self
                    .residual_after
                    .clone()
                    .map(|view| some_columns(view, &columns)),
            };
            let out = out.reborrow().narrow(1, columns).expect("the result has these columns");
            part.compute(isa, out, scratch)?;
        }
        Ok(())
    }
}

fn some_columns<'a, T>(matrix: View<'a, T>, columns: &Range<usize>) -> View<'a, T> {
    matrix.narrow(1, columns.clone()).expect("a residual has the result's columns")
}

/// A region of a product whose shapes have been checked, for the kernel of its compact weights.
struct Region<'a, T: Scalar> {
    product: &'a Product<'a, T>,
    panels: CompactColumns<'a, T>,
    operands: Operands<T>,
    first_row: usize,
    first_column: usize,
}

impl<T: Scalar> Region<'_, T> {
    /// Narrows the whole product to some of its rows, and to columns that start at a panel.
    fn part(&self, rows: Range<usize>, columns: Range<usize>) -> Self {
        let operands = Operands {
            rows: rows.len(),
            columns: columns.len(),
            left: self.operands.left.starting_at(rows.start, 0),
            out: self.operands.out.starting_at(rows.start, columns.start),
            ..self.operands
        };
        Self {
            product: self.product,
            panels: self.panels.skip(columns.start),
            operands,
            first_row: rows.start,
            first_column: columns.start,
        }
    }

    /// The region's part of a residual.
    fn part_of(&self, residual: &View<'_, T>) -> Matrix<T> {
        Matrix::from_view(residual).starting_at(self.first_row, self.first_column)
    }

    /// The region's part of the bias, as a matrix whose rows are all the same.
    fn bias(&self) -> Option<Matrix<T>> {
        Some(Matrix::row_major(self.product.bias?[self.first_column..].as_ptr(), 0))
    }

    /// Whether the output and the residuals all have contiguous rows.
    fn has_contiguous_rows(&self) -> bool {
        let mut residuals = self.product.residual.iter().chain(&self.product.residual_after);
        self.operands.out.has_contiguous_rows()
            && residuals.all(|residual| self.part_of(residual).has_contiguous_rows())
    }

    /// Writes the sums to the output, and applies the epilogue there.
    ///
    /// # Safety
    /// The region lies within the result and is not empty. It has contiguous rows.
    unsafe fn multiply_in_place(&self, scratch: &mut [T]) {
        let Operands { isa, rows, columns, out, .. } = self.operands;
        // SAFETY: the caller vouches for the region.
        unsafe { self.panels.multiply(self.operands, scratch) };

        for row in 0..rows {
            let out = [out.address(row, 0).cast_mut()];
            let row_of = |residual: &View<'_, T>| [self.part_of(residual).address(row, 0)];
            let residual = self.product.residual.as_ref().map(row_of);
            let residual_after = self.product.residual_after.as_ref().map(row_of);
            let epilogue = Epilogue {
                bias: None,
                residual: residual.as_ref().map(|rows| &rows[..]),
                activation: self.product.activation,
                residual_after: residual_after.as_ref().map(|rows| &rows[..]),
            };
            // SAFETY: the bias and each of these rows are valid over the columns.
            unsafe {
                // `finish` leaves the bias to the tiles, so here it comes first, as a residual.
                if let Some(bias) = self.bias() {
                    let bias = [bias.address(0, 0)];
                    let add_bias = Epilogue { residual: Some(&bias), ..Epilogue::default() };
                    add_bias.finish(isa, &out, columns);
                }
                epilogue.finish(isa, &out, columns);
            }
        }
    }

    /// Writes the sums to scratch, applies the epilogue there, and copies them to the output.
    ///
    /// # Safety
    /// The region lies within the result and is not empty.
    unsafe fn multiply_staged(&self, scratch: &mut [T]) {
        let Operands { isa, rows, columns, out, .. } = self.operands;
        let (scratch, rest) = scratch.split_at_mut(self.panels.scratch_len(rows));
        let sums = &mut rest[..rows * columns];
        let part_of = |residual: &View<'_, T>| self.part_of(residual);

        // SAFETY: `sums` has an element for each output, and each matrix has the region's shape.
        unsafe {
            let staged = Matrix::row_major(sums.as_mut_ptr(), columns);
            self.panels.multiply(Operands { out: staged, ..self.operands }, scratch);

            self.add(sums, self.bias());
            self.add(sums, self.product.residual.as_ref().map(part_of));
            if let Some(activation) = self.product.activation {
                T::activate(isa, activation, sums);
            }
            self.add(sums, self.product.residual_after.as_ref().map(part_of));
            kernel::copy(isa, Matrix::row_major(sums.as_ptr(), columns), out, rows, columns);
        }
    }

    /// Adds a matrix, if there is one, to the staged sums.
    ///
    /// # Safety
    /// `sums` has an element for each output, and `addend` is readable over the region's shape.
    unsafe fn add(&self, sums: &mut [T], addend: Option<Matrix<T>>) {
        let Some(addend) = addend else { return };
        for (row, row_sums) in sums.chunks_exact_mut(self.operands.columns).enumerate() {
            for (column, sum) in row_sums.iter_mut().enumerate() {
                // SAFETY: the row and the column lie within the region.
                *sum = *sum + unsafe { *addend.address(row, column) };
            }
        }
    }
}
