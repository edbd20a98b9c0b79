//! The description of a batch of small products, and its checks.

use std::marker::PhantomData;

use bandwise_simd::{Activation, Isa};
use bandwise_view::{View, ViewMut};

use crate::blocking::is_small;
use crate::error::Error;
use crate::float::check_activation;
use crate::kernel::{CheckedBatch, Matrices};
use crate::scalar::Scalar;

/// A batch of products so small that describing and checking each would take much of its time.
///
/// Each index of the first axis gives the same bits as a [`Product`](crate::Product) would.
#[derive(Debug)]
pub struct SmallProducts<'a, T> {
    /// The left operands, `[count, rows, depth]`.
    pub left: View<'a, T>,
    /// The right operands, `[count, depth, columns]`.
    pub right: View<'a, T>,
    /// A value to add to each column.
    pub bias: Option<&'a [T]>,
    /// Matrices of the result's shape, added before the activation.
    pub residual: Option<View<'a, T>>,
    /// The activation. For `f64` it must be one that clamps.
    pub activation: Option<Activation>,
    /// Matrices of the result's shape, added after the activation.
    pub residual_after: Option<View<'a, T>>,
}

impl<T: Scalar> SmallProducts<'_, T> {
    /// Whether products of these sizes are faster in a batch than one by one.
    pub fn suit(rows: usize, depth: usize, columns: usize) -> bool {
        is_small(rows, depth, columns)
    }

    /// Overwrites `out`, which is `[count, rows, columns]`, with the results.
    ///
    /// # Errors
    /// If `f64` products have an activation that does not clamp.
    ///
    /// # Panics
    /// If the shapes do not fit together, or do not [`suit`](Self::suit).
    pub fn compute(&self, isa: Isa, mut out: ViewMut<'_, T>) -> Result<(), Error> {
        check_activation::<T>(self.activation)?;
        let (&[count, rows, columns], &[_, _, depth]) = (out.shape(), self.left.shape()) else {
            panic!("a batch of matrices has three axes");
        };
        assert!(self.left.shape() == [count, rows, depth], "the left operands do not fit");
        assert!(self.right.shape() == [count, depth, columns], "the right operands do not fit");
        assert!(Self::suit(rows, depth, columns), "the products are not small");
        for residual in [&self.residual, &self.residual_after].into_iter().flatten() {
            assert!(residual.shape() == out.shape(), "a residual does not fit");
        }

        T::compute_batch(CheckedBatch {
            isa,
            count,
            rows,
            depth,
            columns,
            left: Matrices::from_view(&self.left),
            right: Matrices::from_view(&self.right),
            out: Matrices::from_view_mut(&mut out),
            bias: self.bias,
            residual: self.residual.as_ref().map(Matrices::from_view),
            activation: self.activation,
            residual_after: self.residual_after.as_ref().map(Matrices::from_view),
            borrows: PhantomData,
        });
        Ok(())
    }
}
