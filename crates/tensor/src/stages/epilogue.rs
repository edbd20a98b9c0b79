//! The steps that are fused into the end of a convolution or a matrix product.

use std::ops::Range;

use bandwise_simd::Activation;

use super::held::Held;

/// What a convolution or a matrix product does to its sums before it stores them:
/// `activation(sum + bias + residual) + residual_after`, rounded as separate steps would round it.
///
/// Residuals have the output's shape. They follow the stage's other inputs, in this order.
#[derive(Clone, Debug, Default)]
pub struct Epilogue<'a, T = f32> {
    /// A value to add to each channel or column.
    pub bias: Option<Held<'a, [T]>>,
    /// Whether an input is added before the activation.
    pub residual: bool,
    /// The activation.
    pub activation: Option<Activation>,
    /// Whether an input is added after the activation.
    pub residual_after: bool,
}

/// The positions of the residuals among a stage's inputs.
#[derive(Clone, Copy)]
pub(super) struct ResidualInputs {
    pub(super) before_activation: Option<usize>,
    pub(super) after_activation: Option<usize>,
}

impl<T> Epilogue<'_, T> {
    /// Finds the residuals of a stage in which `other_inputs` come before them.
    pub(super) fn residual_inputs(&self, other_inputs: usize) -> ResidualInputs {
        let second_residual = if self.residual { other_inputs + 1 } else { other_inputs };
        ResidualInputs {
            before_activation: self.residual.then_some(other_inputs),
            after_activation: self.residual_after.then_some(second_residual),
        }
    }

    /// The bias of some channels or columns.
    pub(super) fn bias_for(&self, channels: Range<usize>) -> Option<&[T]> {
        self.bias.as_deref().map(|bias| &bias[channels])
    }

    /// Whether there is an activation that costs more than a clamp.
    pub(super) fn is_transcendental(&self) -> bool {
        self.activation.is_some_and(|activation| activation.bounds().is_none())
    }
}
