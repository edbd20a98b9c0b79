//! The element types of a product, and the one place where their kernels are compiled.

use bandwise_view::View;

use crate::blocking::CheckedProduct;
use crate::float::Float;
use crate::kernel::{self, CheckedBatch};

/// The element type of a product: `f32` or `f64`.
///
/// Of the activations, `f64` has only those that clamp. The trait is sealed. It implies
/// [`Real`](bandwise_simd::Real), [`Element`](bandwise_storage::Element) and addition.
pub trait Scalar: Float + EntryPoints {}

impl Scalar for f32 {}
impl Scalar for f64 {}

/// The ways into the kernels for one element type.
///
/// A generic function is compiled again in every crate that calls it. These methods are not
/// generic, so the kernels behind them are compiled once, in this crate.
pub trait EntryPoints: Float {
    /// Computes a product.
    fn compute(product: CheckedProduct<'_, Self>, scratch: &mut [Self]);

    /// Computes a batch of small products.
    fn compute_batch(batch: CheckedBatch<'_, Self>);

    /// Packs a whole matrix into panels.
    fn pack(matrix: &View<'_, Self>, panels: &mut [Self]);
}

macro_rules! implement_entry_points {
    ($float:ty) => {
        impl EntryPoints for $float {
            fn compute(product: CheckedProduct<'_, Self>, scratch: &mut [Self]) {
                product.compute(scratch);
            }

            fn compute_batch(batch: CheckedBatch<'_, Self>) {
                batch.compute();
            }

            fn pack(matrix: &View<'_, Self>, panels: &mut [Self]) {
                kernel::pack_view(matrix, panels);
            }
        }
    };
}

implement_entry_points!(f32);
implement_entry_points!(f64);
