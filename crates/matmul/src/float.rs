//! The arithmetic that the kernels need from `f32` and `f64`, beyond their vectors.

use std::ops::Add;

use bandwise_simd::{Activation, Isa, Real};
use bandwise_storage::{Element, ElementType};

use crate::error::{Error, require};

/// An element type of the floating-point kernels. Other crates know it as
/// [`Scalar`](crate::Scalar).
pub trait Float: Real + Element + Add<Output = Self> {
    /// Returns `self * factor + addend`, rounded once.
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self;

    /// Applies an activation to `values`, in place.
    fn activate(isa: Isa, activation: Activation, values: &mut [Self]);
}

/// Checks that an activation exists for `T`. `f64` has only those that clamp.
#[inline]
pub(crate) fn check_activation<T: Float>(activation: Option<Activation>) -> Result<(), Error> {
    if let Some(activation) = activation {
        let only_clamps = activation.bounds().is_some();
        require!(T::TYPE == ElementType::F32 || only_clamps, "{activation:?} exists for f32 only");
    }
    Ok(())
}

impl Float for f32 {
    #[inline(always)]
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    fn activate(isa: Isa, activation: Activation, values: &mut [Self]) {
        activation.apply_in_place(isa, values);
    }
}

impl Float for f64 {
    #[inline(always)]
    fn fused_mul_add(self, factor: Self, addend: Self) -> Self {
        self.mul_add(factor, addend)
    }

    fn activate(_: Isa, activation: Activation, values: &mut [Self]) {
        // `check_activation` refuses the activations that do more than clamp.
        let Some((min, max)) = activation.bounds() else { return };
        let min = f64::from(min);
        let max = f64::from(max);

        // Unlike `f64::max` and `f64::min`, these comparisons keep a NaN.
        for value in values {
            let raised = if min > *value { min } else { *value };
            *value = if max < raised { max } else { raised };
        }
    }
}
