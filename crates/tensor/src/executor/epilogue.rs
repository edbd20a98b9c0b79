//! The options that convolutions and matrix products share: bias, residuals and activation.

use bandwise_simd::Activation;
use bandwise_view::View;

use crate::Result;
use crate::error::{invalid, require};
use crate::stages::{Epilogue, Held};

/// The steps that follow each sum, as the caller gave them:
/// `activation(sum + bias + residual) + residual_after`.
#[derive(Clone, Debug, Default)]
pub(super) struct EpilogueOptions<'a, T> {
    pub(super) bias: Option<View<'a, T>>,
    pub(super) residual: Option<View<'a, T>>,
    pub(super) activation: Option<Activation>,
    pub(super) residual_after: Option<View<'a, T>>,
}

impl<'a, T: Clone> EpilogueOptions<'a, T> {
    /// The epilogue of a stage whose output has this many `channels`, or columns.
    pub(super) fn for_stage(
        &self,
        operation: &'static str,
        channels: usize,
    ) -> Result<Epilogue<'a, T>> {
        let bias = self.bias.as_ref().map(|bias| bias_slice(operation, bias, channels));
        Ok(Epilogue {
            bias: bias.transpose()?,
            residual: self.residual.is_some(),
            activation: self.activation,
            residual_after: self.residual_after.is_some(),
        })
    }

    /// The residuals in the order of the stage's inputs, each broadcast to the result's `shape`.
    pub(super) fn residuals(
        &self,
        operation: &'static str,
        shape: &[usize],
    ) -> impl Iterator<Item = Result<View<'a, T>>> {
        let given = [&self.residual, &self.residual_after].into_iter().flatten();
        given.map(move |residual| broadcast_residual(operation, residual, shape))
    }
}

/// Checks a bias, and gives it as a slice. It is copied only if it is strided.
fn bias_slice<'a, T: Clone>(
    operation: &'static str,
    bias: &View<'a, T>,
    len: usize,
) -> Result<Held<'a, [T]>> {
    let shape = bias.shape();
    require!(shape == [len], operation, "the bias is {shape:?}, but the result needs [{len}]");
    Ok(match bias.as_slice() {
        Some(slice) => Held::Borrowed(slice),
        None => Held::Shared(bias.to_vec().into()),
    })
}

fn broadcast_residual<'a, T>(
    operation: &'static str,
    residual: &View<'a, T>,
    shape: &[usize],
) -> Result<View<'a, T>> {
    let given = residual.shape();
    if given == shape {
        return Ok(residual.clone());
    }
    let reason = format_args!("residual {given:?} does not broadcast to the result's {shape:?}");
    residual.clone().stretch(shape).map_err(|_| invalid(operation, reason))
}
