//! Transcendental functions and activations.

use bandwise_ops::Unary;
use bandwise_simd::Activation;

use crate::{Arithmetic, Result, Tensor};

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
    /// The exponential, `e^x`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn exp(&self) -> Result<Tensor> {
        self.apply(Unary::Exp)
    }

    /// The natural logarithm.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn log(&self) -> Result<Tensor> {
        self.apply(Unary::Log)
    }

    /// The error function.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn erf(&self) -> Result<Tensor> {
        self.apply(Unary::Erf)
    }

    /// The sine.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn sin(&self) -> Result<Tensor> {
        self.apply(Unary::Sin)
    }

    /// The cosine.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn cos(&self) -> Result<Tensor> {
        self.apply(Unary::Cos)
    }

    /// The hyperbolic tangent.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn tanh(&self) -> Result<Tensor> {
        self.apply(Activation::Tanh)
    }

    /// The logistic sigmoid, `1 / (1 + e^-x)`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn sigmoid(&self) -> Result<Tensor> {
        self.apply(Activation::Sigmoid)
    }

    /// The ReLU: zero for a negative `x`, and otherwise `x`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn relu(&self) -> Result<Tensor> {
        self.apply(Activation::Relu)
    }

    /// Each element, clamped between 0 and 6.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn relu6(&self) -> Result<Tensor> {
        self.apply(Activation::Relu6)
    }

    /// The SiLU or swish, `x * sigmoid(x)`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn silu(&self) -> Result<Tensor> {
        self.apply(Activation::Silu)
    }

    /// The hard sigmoid: `x/6 + 1/2`, clamped between 0 and 1, as in PyTorch.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn hard_sigmoid(&self) -> Result<Tensor> {
        self.apply(Activation::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 })
    }

    /// The hard swish, `x * hard_sigmoid(x)`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn hard_swish(&self) -> Result<Tensor> {
        self.apply(Activation::HardSwish)
    }

    /// The GELU, `x/2 * (1 + erf(x / sqrt(2)))`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn gelu(&self) -> Result<Tensor> {
        self.apply(Activation::Gelu)
    }

    /// The approximation of the GELU by `tanh`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn gelu_tanh(&self) -> Result<Tensor> {
        self.apply(Activation::GeluTanh)
    }

    /// The leaky ReLU: `x * slope` for a negative `x`, and otherwise `x`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn leaky_relu(&self, slope: f32) -> Result<Tensor> {
        self.apply(Activation::LeakyRelu(slope))
    }
}

for_tensors_and_views!(Functions for f32);
