//! The kinds of recurrent layer, and the functions of their gates.

use bandwise_band::Error;
use bandwise_matmul::Packed;
use bandwise_simd::{Activation, F32x16, Isa, Simd, math};
use bandwise_view::View;

use super::NAME;

/// A matrix with fewer weights than this stays in cache, so halving it gains nothing.
const MIN_HALVED_WEIGHTS: usize = 1 << 16;

/// The function of a recurrent layer's gate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Gate {
    /// An activation.
    Activation(Activation),
    /// `alpha * x + beta`.
    Affine {
        /// The factor.
        alpha: f32,
        /// The term that is added.
        beta: f32,
    },
    /// `alpha * tanh(beta * x)`.
    ScaledTanh {
        /// The factor of the result.
        alpha: f32,
        /// The factor of the argument.
        beta: f32,
    },
    /// `x` where it is above this threshold, and zero elsewhere.
    ThresholdedRelu(f32),
    /// `x / (1 + |x|)`.
    Softsign,
}

impl Gate {
    /// Applies the function to a vector. The two usual functions stay in registers.
    #[inline(always)]
    pub(super) fn apply<S: Simd>(self, simd: S, values: S::F32) -> S::F32 {
        match self {
            Self::Activation(Activation::Sigmoid) if S::IS_TUNED => math::sigmoid(values),
            Self::Activation(Activation::Tanh) if S::IS_TUNED => math::tanh(values),
            _ => {
                let mut lanes = values.to_array();
                self.apply_in_place(simd.isa(), &mut lanes);
                simd.load(&lanes)
            }
        }
    }

    #[cold]
    #[inline(never)]
    fn apply_in_place(self, isa: Isa, values: &mut [f32]) {
        match self {
            Self::Activation(activation) => activation.apply_in_place(isa, values),
            Self::Affine { alpha, beta } => map_in_place(values, |x| alpha * x + beta),
            Self::ScaledTanh { alpha, beta } => {
                map_in_place(values, |x| beta * x);
                Activation::Tanh.apply_in_place(isa, values);
                map_in_place(values, |x| alpha * x);
            }
            Self::ThresholdedRelu(threshold) => {
                map_in_place(values, |x| if x > threshold { x } else { 0.0 });
            }
            Self::Softsign => map_in_place(values, |x| x / (1.0 + x.abs())),
        }
    }
}

fn map_in_place(values: &mut [f32], function: impl Fn(f32) -> f32) {
    for value in values {
        *value = function(*value);
    }
}

/// What one step of a recurrent layer computes. The equations and the order of the gates are
/// ONNX's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cell {
    /// A plain RNN: one gate, with one function.
    Simple,
    /// A GRU: update, reset and hidden gates, with two functions. The state is reset before its
    /// product with the hidden gate's weights.
    Gru,
    /// A GRU whose reset gate is applied after the state's product with the hidden gate's weights,
    /// as in PyTorch.
    GruResetAfter,
    /// An LSTM: input, output, forget and cell gates, with three functions.
    Lstm,
    /// An LSTM whose forget gate is one minus its input gate.
    CoupledLstm,
}

impl Cell {
    /// The number of gates.
    pub fn gate_count(self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Gru | Self::GruResetAfter => 3,
            Self::Lstm | Self::CoupledLstm => 4,
        }
    }

    /// Whether the layer carries a cell from step to step, besides its state.
    pub(super) fn is_lstm(self) -> bool {
        matches!(self, Self::Lstm | Self::CoupledLstm)
    }

    /// The number of [`Gate`] functions that each direction has.
    pub fn function_count(self) -> usize {
        match self {
            Self::Simple => 1,
            Self::Gru | Self::GruResetAfter => 2,
            Self::Lstm | Self::CoupledLstm => 3,
        }
    }

    /// Packs the weights by which one direction multiplies its state, `[gates * size, size]`.
    ///
    /// The first matrix of the result multiplies the state as it is. [`Gru`](Self::Gru) has a
    /// second, for its hidden gate, which multiplies the state after the reset. A matrix of at
    /// least 2¹⁶ weights is [halved if that is exact](Packed::halved_if_exact).
    ///
    /// # Errors
    /// If the weights are not a matrix, or the memory cannot be had.
    pub fn pack(self, weights: View<'_, f32>) -> Result<Vec<Packed<f32>>, Error> {
        self.pack_with(weights, |matrix| {
            if matrix.len() >= MIN_HALVED_WEIGHTS {
                Packed::halved_if_exact(matrix)
            } else {
                Packed::new(matrix)
            }
        })
    }

    /// Cuts weights into the matrices that [`pack`](Self::pack) describes, and packs each with
    /// `pack_matrix`.
    pub(super) fn pack_with(
        self,
        weights: View<'_, f32>,
        pack_matrix: fn(View<'_, f32>) -> Result<Packed<f32>, bandwise_matmul::Error>,
    ) -> Result<Vec<Packed<f32>>, Error> {
        let &[rows, size] = weights.shape() else {
            let shape = weights.shape();
            return Err(Error::invalid(NAME, format_args!("weights {shape:?} must be a matrix")));
        };
        let first_reset_row = if self == Self::Gru { rows.saturating_sub(size) } else { rows };

        let mut matrices = Vec::new();
        for part in [0..first_reset_row, first_reset_row..rows] {
            if part.is_empty() {
                continue;
            }
            let transposed = weights.clone().narrow(0, part)?.transpose(0, 1)?;
            matrices.push(pack_matrix(transposed).map_err(|error| Error::invalid(NAME, error))?);
        }
        Ok(matrices)
    }
}
