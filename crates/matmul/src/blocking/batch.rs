//! Batches of small products, which are checked once and share scratch on the stack.

use std::marker::PhantomData;

use super::{CheckedProduct, CheckedRight, scratch_len};
use crate::float::Float;
use crate::kernel::{CheckedBatch, Matrices};

/// A product with at most this many outputs counts as tiny at any depth.
const FEW_OUTPUTS: usize = 2;
/// The cost of finishing and storing one output, in multiply-adds.
const OUTPUT_COST: usize = 2;
/// The highest cost of a tiny product, in multiply-adds.
const MAX_TINY_COST: usize = 256;
/// The most scratch of a small product, in elements.
const MAX_SCRATCH_LEN: usize = 4096;

/// Whether products of these sizes can be computed as a [`CheckedBatch`].
pub(crate) fn is_small(rows: usize, depth: usize, columns: usize) -> bool {
    is_tiny(rows, depth, columns) || scratch_len(rows, depth, columns) <= MAX_SCRATCH_LEN
}

/// Whether a plain loop would finish a product before the microkernel had started it.
fn is_tiny(rows: usize, depth: usize, columns: usize) -> bool {
    let outputs = rows.saturating_mul(columns);
    let cost = outputs.saturating_mul(depth.saturating_add(OUTPUT_COST));
    outputs <= FEW_OUTPUTS || cost <= MAX_TINY_COST
}

impl<T: Float> CheckedBatch<'_, T> {
    /// Computes every product of the batch. Their sizes are [small](is_small).
    pub(crate) fn compute(&self) {
        let Self { isa, rows, depth, columns, bias, activation, .. } = *self;
        if is_tiny(rows, depth, columns) {
            return self.compute_with_plain_loops();
        }

        let mut scratch = [T::default(); MAX_SCRATCH_LEN];
        for index in 0..self.count {
            let select = |matrices: Matrices<T>| matrices.matrix(index, columns);
            let product = CheckedProduct {
                isa,
                rows,
                depth,
                columns,
                left: self.left.matrix(index, depth),
                right: CheckedRight::Strided(select(self.right)),
                out: select(self.out),
                bias,
                residual: self.residual.map(select),
                activation,
                residual_after: self.residual_after.map(select),
                borrows: PhantomData,
            };
            product.compute(&mut scratch);
        }
    }
}
