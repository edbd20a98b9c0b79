//! The element types of a product.

use std::ops::Add;

use bandwise_simd::{Activation, Isa, Real};
use bandwise_storage::Element;

/// `f32` or `f64`. Of the activations, `f64` has only those that clamp.
pub trait Scalar: Real + Element + Add<Output = Self> {
    #[doc(hidden)]
    fn activate(isa: Isa, activation: Activation, values: &mut [Self]);

    #[doc(hidden)]
    fn fused(self, factor: Self, addend: Self) -> Self;

    /// Compiles the kernels here, once, rather than in every crate that calls them.
    #[doc(hidden)]
    fn compute(product: crate::blocking::CheckedProduct<'_, Self>, scratch: &mut [Self]);

    #[doc(hidden)]
    fn compute_small(
        products: &crate::raw::SmallProducts<'_, Self>,
        isa: Isa,
        out: bandwise_view::ViewMut<'_, Self>,
    );

    #[doc(hidden)]
    fn pack(matrix: &bandwise_view::View<'_, Self>, panels: &mut [Self]);
}

macro_rules! kernels {
    () => {
        #[inline(always)]
        fn fused(self, factor: Self, addend: Self) -> Self {
            self.mul_add(factor, addend)
        }

        fn compute(product: crate::blocking::CheckedProduct<'_, Self>, scratch: &mut [Self]) {
            product.run(scratch);
        }

        fn compute_small(
            products: &crate::raw::SmallProducts<'_, Self>,
            isa: Isa,
            out: bandwise_view::ViewMut<'_, Self>,
        ) {
            products.run(isa, out);
        }

        fn pack(matrix: &bandwise_view::View<'_, Self>, panels: &mut [Self]) {
            crate::packed::pack(matrix, panels);
        }
    };
}

impl Scalar for f32 {
    fn activate(isa: Isa, activation: Activation, values: &mut [Self]) {
        activation.apply_in_place(isa, values);
    }

    kernels!();
}

impl Scalar for f64 {
    fn activate(_: Isa, activation: Activation, values: &mut [Self]) {
        let Some((min, max)) = activation.bounds() else { return };
        for value in values {
            let raised = if f64::from(min) > *value { min.into() } else { *value };
            *value = if f64::from(max) < raised { max.into() } else { raised };
        }
    }

    kernels!();
}
