//! Layer, batch, instance and group norm.

mod channels;
mod layer;

use bandwise_view::View;
pub use channels::group_moments;

/// The parameters of a layer, batch, instance or group norm.
///
/// Each norm gives `(x - mean) / sqrt(variance + epsilon) * weight + bias`. They differ in where
/// the mean and the variance come from.
///
/// ```
/// use bandwise_ops::{Norm, Operand};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let mut values = [1.0, 3.0, 10.0, 30.0];
/// let rows = ViewMut::from_slice(&mut values, &[2, 2])?;
/// let norm = Norm::new().epsilon(0.0).bias(View::from_slice(&[0.0, 5.0], &[2])?);
/// norm.layer(Isa::best(), Operand::Output, 1, rows)?;
/// assert_eq!(values, [-1.0, 6.0, -1.0, 6.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct Norm<'a> {
    weight: View<'a, f32>,
    bias: View<'a, f32>,
    epsilon: f32,
}

impl<'a> Norm<'a> {
    /// A norm with no weight, no bias and an epsilon of `1e-5`.
    #[must_use]
    pub fn new() -> Self {
        // Adding minus zero changes nothing, not even the sign of a zero.
        Self { weight: View::scalar(&1.0), bias: View::scalar(&-0.0), epsilon: 1e-5 }
    }

    /// Sets the weight.
    #[must_use]
    pub fn weight(self, weight: impl Into<View<'a, f32>>) -> Self {
        Self { weight: weight.into(), ..self }
    }

    /// Sets the bias.
    #[must_use]
    pub fn bias(self, bias: impl Into<View<'a, f32>>) -> Self {
        Self { bias: bias.into(), ..self }
    }

    /// Sets the epsilon that is added to the variance.
    #[must_use]
    pub fn epsilon(self, epsilon: f32) -> Self {
        Self { epsilon, ..self }
    }

    /// The epsilon that is added to the variance.
    #[must_use]
    pub fn epsilon_value(&self) -> f32 {
        self.epsilon
    }

    /// The weight and the bias. One that was not set is a scalar that changes nothing.
    #[must_use]
    pub fn parameters(&self) -> [&View<'a, f32>; 2] {
        [&self.weight, &self.bias]
    }
}

impl Default for Norm<'_> {
    fn default() -> Self {
        Self::new()
    }
}

/// The factor that scales values of this variance to a variance of one.
#[inline(always)]
fn inverse_deviation(variance: f32, epsilon: f32) -> f32 {
    1.0 / (variance + epsilon).sqrt()
}
