use bandwise_ops::Unary;
use bandwise_simd::Activation;

use crate::{Arithmetic, Tensor};

/// Transcendental functions and activations of `f32` elements, by name.
///
/// [`bandwise_simd::math`] states each error bound. [`Arithmetic::apply`] takes the rarer ones.
///
/// ```
/// use bandwise_tensor::prelude::*;
///
/// let values = Tensor::from([-2.0, 0.0]);
/// assert_eq!(values.relu()?.exp()?, Tensor::from([1.0, 1.0]));
/// assert_eq!(values.leaky_relu(0.5)?[[0]], -1.0);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Functions: Arithmetic<f32> {
    shorthands! {
        result: Tensor, errors: "If the memory cannot be had.";
        /// `e^x`.
        exp() => apply(Unary::Exp);
        /// The natural logarithm.
        log() => apply(Unary::Log);
        /// The error function.
        erf() => apply(Unary::Erf);
        /// The sine.
        sin() => apply(Unary::Sin);
        /// The cosine.
        cos() => apply(Unary::Cos);
        /// The hyperbolic tangent.
        tanh() => apply(Activation::Tanh);
        /// `1 / (1 + e^-x)`.
        sigmoid() => apply(Activation::Sigmoid);
        /// Zero for a negative `x`, else `x`.
        relu() => apply(Activation::Relu);
        /// `x` clamped between 0 and 6.
        relu6() => apply(Activation::Relu6);
        /// `x * sigmoid(x)`.
        silu() => apply(Activation::Silu);
        /// `x/6 + 1/2`, clamped between 0 and 1, as in PyTorch.
        hard_sigmoid() => apply(Activation::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 });
        /// `x * hard_sigmoid(x)`.
        hard_swish() => apply(Activation::HardSwish);
        /// `x/2 * (1 + erf(x / sqrt(2)))`.
        gelu() => apply(Activation::Gelu);
        /// The approximation of gelu by `tanh`.
        gelu_tanh() => apply(Activation::GeluTanh);
        /// `x * slope` for a negative `x`, else `x`.
        leaky_relu(slope: f32) => apply(Activation::LeakyRelu(slope));
    }
}

for_tensors_and_views!(Functions for f32);
