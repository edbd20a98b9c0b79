//! The kernel for a batch of small products: a plain loop for each output.
//!
//! The sums of many products are staged together on the stack, so that one call of the activation
//! serves them all.

use std::marker::PhantomData;
use std::ops::Range;

use bandwise_simd::{Activation, Isa, Kernel, Simd};
use bandwise_view::{View, ViewMut};

use super::matrix::Matrix;
use crate::float::Float;

/// The most sums that are staged together.
const STAGED_SUMS: usize = 1024;

/// The corner and the strides of a batch of matrices. Strides are in elements.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrices<T> {
    start: *const T,
    matrix_stride: isize,
    row_stride: isize,
    column_stride: isize,
}

impl<T: Float> Matrices<T> {
    /// Describes a view of three axes.
    pub(crate) fn from_view(view: &View<'_, T>) -> Self {
        let strides = view.strides();
        Self {
            start: view.as_ptr(),
            matrix_stride: strides[0],
            row_stride: strides[1],
            column_stride: strides[2],
        }
    }

    /// Describes a view of three axes, with addresses that may be written through.
    pub(crate) fn from_view_mut(view: &mut ViewMut<'_, T>) -> Self {
        Self { start: view.as_mut_ptr(), ..Self::from_view(&view.view()) }
    }

    /// One matrix of the batch, whose rows have `columns` elements.
    #[inline]
    pub(crate) fn matrix(self, index: usize, columns: usize) -> Matrix<T> {
        // Rows of one element count as contiguous.
        let column_stride = if columns == 1 { 1 } else { self.column_stride };
        Matrix::strided(self.address(index, 0, 0), self.row_stride, column_stride)
    }

    /// The address of an element. The arithmetic wraps, since an empty view may have any strides.
    #[inline(always)]
    fn address(self, matrix: usize, row: usize, column: usize) -> *const T {
        self.start
            .wrapping_offset(self.matrix_stride.wrapping_mul(matrix as isize))
            .wrapping_offset(self.row_stride.wrapping_mul(row as isize))
            .wrapping_offset(self.column_stride.wrapping_mul(column as isize))
    }
}

/// A batch of `count` small products whose shapes have been checked.
///
/// Every matrix is valid over its dimensions for `'a`. The output is writable, and overlaps no
/// operand.
#[derive(Debug)]
pub struct CheckedBatch<'a, T> {
    pub(crate) isa: Isa,
    pub(crate) count: usize,
    pub(crate) rows: usize,
    pub(crate) depth: usize,
    pub(crate) columns: usize,
    pub(crate) left: Matrices<T>,
    pub(crate) right: Matrices<T>,
    pub(crate) out: Matrices<T>,
    pub(crate) bias: Option<&'a [T]>,
    pub(crate) residual: Option<Matrices<T>>,
    pub(crate) activation: Option<Activation>,
    pub(crate) residual_after: Option<Matrices<T>>,
    pub(crate) borrows: PhantomData<&'a mut T>,
}

impl<T: Float> CheckedBatch<'_, T> {
    /// Computes every product of the batch, none of which has more than [`STAGED_SUMS`] outputs.
    pub(crate) fn compute_with_plain_loops(&self) {
        let outputs = self.rows * self.columns;
        if outputs == 0 {
            return;
        }

        let mut staged_sums = [T::default(); STAGED_SUMS];
        let products_at_once = STAGED_SUMS / outputs;
        for first in (0..self.count).step_by(products_at_once) {
            let products = first..self.count.min(first + products_at_once);
            let sums = &mut staged_sums[..products.len() * outputs];
            self.isa.run(SumKernel { batch: self, products: products.clone(), sums });

            // SAFETY: these products are in the batch, and the residuals have the output's shape.
            unsafe {
                if let Some(residual) = self.residual {
                    self.add(products.clone(), sums, residual);
                }
                if let Some(activation) = self.activation {
                    T::activate(self.isa, activation, sums);
                }
                if let Some(residual) = self.residual_after {
                    self.add(products.clone(), sums, residual);
                }
                self.store(products, sums);
            }
        }
    }

    /// Adds a residual to the staged sums of some products.
    ///
    /// # Safety
    /// `addend` is readable over the outputs of those products.
    #[inline(always)]
    unsafe fn add(&self, products: Range<usize>, sums: &mut [T], addend: Matrices<T>) {
        let mut sums = sums.iter_mut();
        for product in products {
            for row in 0..self.rows {
                for (column, sum) in (0..self.columns).zip(&mut sums) {
                    // SAFETY: this is an output of one of the products.
                    *sum = *sum + unsafe { *addend.address(product, row, column) };
                }
            }
        }
    }

    /// Copies the finished sums of some products to the output.
    ///
    /// # Safety
    /// Those products are in the batch.
    #[inline(always)]
    unsafe fn store(&self, products: Range<usize>, sums: &[T]) {
        let out = self.out;
        let mut sums = sums.iter();
        for product in products {
            for row in 0..self.rows {
                for (column, sum) in (0..self.columns).zip(&mut sums) {
                    // SAFETY: this is an element of the output, which is writable.
                    unsafe { *out.address(product, row, column).cast_mut() = *sum };
                }
            }
        }
    }
}

/// Fills `sums` with `left × right + bias` for some products that are in the batch.
///
/// It uses no vectors. It is a [`Kernel`] so that its fused multiply-add is one instruction.
struct SumKernel<'a, T> {
    batch: &'a CheckedBatch<'a, T>,
    products: Range<usize>,
    sums: &'a mut [T],
}

impl<T: Float> Kernel for SumKernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let CheckedBatch { rows, depth, columns, left, right, bias, .. } = *self.batch;
        let mut index = 0;
        for product in self.products {
            for row in 0..rows {
                let left_row = left.address(product, row, 0);
                for column in 0..columns {
                    let right_column = right.address(product, 0, column);
                    let mut sum = T::default();
                    for k in 0..depth as isize {
                        // SAFETY: the row and the column both have `depth` elements.
                        unsafe {
                            let factor = *left_row.offset(k * left.column_stride);
                            let weight = *right_column.offset(k * right.row_stride);
                            sum = factor.fused_mul_add(weight, sum);
                        }
                    }
                    if let Some(bias) = bias {
                        sum = sum + bias[column];
                    }
                    self.sums[index] = sum;
                    index += 1;
                }
            }
        }
    }
}
