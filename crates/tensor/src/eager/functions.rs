use bandwise_ops::Unary;
use bandwise_simd::Activation;

use crate::{Arithmetic, Error, Tensor};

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
    /// `e^x`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn exp(&self) -> Result<Tensor, Error> {
        self.apply(Unary::Exp)
    }

    /// The natural logarithm.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn log(&self) -> Result<Tensor, Error> {
        self.apply(Unary::Log)
    }

    /// The error function.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn erf(&self) -> Result<Tensor, Error> {
        self.apply(Unary::Erf)
    }

    /// The sine.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn sin(&self) -> Result<Tensor, Error> {
        self.apply(Unary::Sin)
    }

    /// The cosine.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn cos(&self) -> Result<Tensor, Error> {
        self.apply(Unary::Cos)
    }

    /// The hyperbolic tangent.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn tanh(&self) -> Result<Tensor, Error> {
        self.apply(Activation::Tanh)
    }

    /// `1 / (1 + e^-x)`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn sigmoid(&self) -> Result<Tensor, Error> {
        self.apply(Activation::Sigmoid)
    }

    /// Zero for a negative `x`, else `x`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn relu(&self) -> Result<Tensor, Error> {
        self.apply(Activation::Relu)
    }

    /// `x` clamped between 0 and 6.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn relu6(&self) -> Result<Tensor, Error> {
        self.apply(Activation::Relu6)
    }

    /// `x * sigmoid(x)`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn silu(&self) -> Result<Tensor, Error> {
        self.apply(Activation::Silu)
    }

    /// `x/6 + 1/2`, clamped between 0 and 1, as in PyTorch.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn hard_sigmoid(&self) -> Result<Tensor, Error> {
        self.apply(Activation::HardSigmoid { alpha: 1.0 / 6.0, beta: 0.5 })
    }

    /// `x * hard_sigmoid(x)`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn hard_swish(&self) -> Result<Tensor, Error> {
        self.apply(Activation::HardSwish)
    }

    /// `x/2 * (1 + erf(x / sqrt(2)))`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn gelu(&self) -> Result<Tensor, Error> {
        self.apply(Activation::Gelu)
    }

    /// The approximation of gelu by `tanh`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn gelu_tanh(&self) -> Result<Tensor, Error> {
        self.apply(Activation::GeluTanh)
    }

    /// `x * slope` for a negative `x`, else `x`.
    ///
    /// # Errors
    /// If the memory cannot be had.
    fn leaky_relu(&self, slope: f32) -> Result<Tensor, Error> {
        self.apply(Activation::LeakyRelu(slope))
    }
}

for_tensors_and_views!(Functions for f32);
