//! A product by packed weights whose other operands are slices.

use std::marker::PhantomData;

use bandwise_simd::Isa;

use crate::blocking::CheckedProduct;
use crate::error::{Error, require};
use crate::kernel::Matrix;
use crate::product::{Dimensions, Right};
use crate::scalar::Scalar;

/// The product `left × right + bias`, with the bits of a [`Product`](crate::Product).
///
/// It takes slices in place of views, so it starts sooner. That matters to a loop of tiny products,
/// such as the time steps of a recurrent layer.
#[derive(Clone, Debug)]
pub struct SliceProduct<'a, T: Scalar> {
    right: Right<'a, T>,
    bias: &'a [T],
    dimensions: Dimensions,
    left_stride: usize,
    out_stride: usize,
    /// The least lengths of the slices that [`compute`](Self::compute) takes.
    left_len: usize,
    out_len: usize,
    scratch_len: usize,
}

/// Where the rows of a [`SliceProduct`] lie in its slices. Each row is contiguous.
#[derive(Clone, Copy, Debug)]
pub struct SliceRows {
    /// The number of rows.
    pub count: usize,
    /// The elements from one row of the left operand to the next.
    pub left_stride: usize,
    /// The elements from one row of the output to the next.
    pub out_stride: usize,
}

impl<'a, T: Scalar> SliceProduct<'a, T> {
    /// Describes a product. `bias` has a value for each column.
    ///
    /// # Errors
    /// If `right` is not a matrix, the bias does not fit it, or the rows of the output overlap.
    pub fn new(rows: SliceRows, right: Right<'a, T>, bias: &'a [T]) -> Result<Self, Error> {
        let SliceRows { count, left_stride, out_stride } = rows;
        let Some([depth, columns]) = right.0.matrix_shape() else {
            return Err(Error::Invalid("the right operand must be a matrix".to_owned()));
        };
        let len = bias.len();
        require!(len == columns, "the bias has {len} values for {columns} columns");
        require!(out_stride >= columns, "rows of {columns} overlap at a stride of {out_stride}");

        let dimensions = Dimensions { rows: count, depth, columns };
        Ok(Self {
            left_len: span(count, left_stride, depth),
            out_len: span(count, out_stride, columns),
            scratch_len: right.0.scratch_len(dimensions),
            right,
            bias,
            dimensions,
            left_stride,
            out_stride,
        })
    }

    /// The elements of scratch that [`compute`](Self::compute) needs.
    #[must_use]
    pub fn scratch_len(&self) -> usize {
        self.scratch_len
    }

    /// Overwrites the rows of `out` with the result.
    ///
    /// # Panics
    /// If `left` or `out` lacks some of its rows, or `scratch` is too short.
    pub fn compute(&self, isa: Isa, left: &[T], out: &mut [T], scratch: &mut [T]) {
        assert!(left.len() >= self.left_len, "the left operand is too short");
        assert!(out.len() >= self.out_len, "the output is too short");
        assert!(scratch.len() >= self.scratch_len, "the scratch is too short");

        let Dimensions { rows, depth, columns } = self.dimensions;
        let product = CheckedProduct {
            isa,
            rows,
            depth,
            columns,
            left: Matrix::row_major(left.as_ptr(), self.left_stride),
            right: self.right.0.checked(),
            out: Matrix::row_major(out.as_mut_ptr(), self.out_stride),
            bias: Some(self.bias),
            residual: None,
            activation: None,
            residual_after: None,
            borrows: PhantomData,
        };
        T::compute(product, scratch);
    }
}

/// The elements from the start of the first of some rows to the end of the last. The number
/// saturates, so that no slice is long enough for rows that would overflow it.
fn span(rows: usize, stride: usize, row_len: usize) -> usize {
    match rows.checked_sub(1) {
        Some(last_row) => last_row.saturating_mul(stride).saturating_add(row_len),
        None => 0,
    }
}
