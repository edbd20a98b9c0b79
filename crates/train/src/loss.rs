//! The losses, as nodes. Each is a mean, as PyTorch's are by default.

mod cross_entropy;

use bandwise_graph::op::Reduction;
use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;

pub use self::cross_entropy::CrossEntropy;
use crate::builder::Builder;
use crate::error::{Result, require};

/// What training makes small. Every loss but [`Output`](Self::Output) compares the model's first
/// output with a target.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// The cross-entropy of logits `[batch, classes, ..]`. The target is integer labels
    /// `[batch, ..]`, or float probabilities in the shape of the logits.
    CrossEntropy(CrossEntropy),
    /// The binary cross-entropy of logits, with targets from 0 to 1.
    BinaryCrossEntropy,
    /// The mean squared error.
    MeanSquared,
    /// The mean absolute error.
    MeanAbsolute,
    /// The mean of the output with this name. The graph has computed the loss itself, and any
    /// targets are among its inputs.
    Output(String),
}

impl From<CrossEntropy> for Loss {
    fn from(options: CrossEntropy) -> Self {
        Self::CrossEntropy(options)
    }
}

/// The values of a graph that hold a batch's loss, and what a mean over several batches needs.
pub(crate) struct LossValues {
    pub(crate) loss: Value,
    /// The counts of labels, if the target is labels.
    pub(crate) labels: Option<LabelValues>,
}

/// The values of a graph that count a batch's labels.
#[derive(Clone, Copy)]
pub(crate) struct LabelValues {
    /// The number of classes that the model has.
    pub(crate) classes: usize,
    /// How many labels are not ignored.
    pub(crate) counted: Value,
    /// How many of the counted labels the largest logit gets right.
    pub(crate) correct: Value,
}

impl Loss {
    /// Refuses options that are out of range.
    pub(crate) fn check(&self) -> Result<()> {
        match self {
            Self::CrossEntropy(cross_entropy) => cross_entropy.check(),
            _ => Ok(()),
        }
    }

    /// Adds the nodes of the loss. There must be a target for any loss but [`Loss::Output`].
    pub(crate) fn add(
        &self,
        builder: &mut Builder,
        output: Value,
        target: Option<Value>,
    ) -> Result<LossValues> {
        builder.node_name = "loss".to_owned();
        let target = || target.expect("the loss compares with a target");
        let terms = match self {
            Self::CrossEntropy(cross_entropy) => {
                return cross_entropy.add(builder, output, target());
            }
            Self::BinaryCrossEntropy => {
                let target = match_target_to_output(builder, target(), output)?;
                // For a logit x, -t log σ(x) - (1 - t) log(1 - σ(x)) is softplus(x) - x t.
                let softplus = builder.apply(Activation::Softplus, &[output])?;
                let product = builder.mul(output, target)?;
                builder.sub(softplus, product)?
            }
            Self::MeanSquared => {
                let target = match_target_to_output(builder, target(), output)?;
                let error = builder.sub(output, target)?;
                builder.apply_scalar(Op::Pow, error, 2.0)?
            }
            Self::MeanAbsolute => {
                let target = match_target_to_output(builder, target(), output)?;
                let error = builder.sub(output, target)?;
                builder.apply(Op::Abs, &[error])?
            }
            Self::Output(_) => output,
        };

        let all_axes: Vec<usize> = (0..builder.shape(output).len()).collect();
        let mean = builder.reduce(Reduction::Mean, terms, &all_axes)?;
        Ok(LossValues { loss: builder.reshape(mean, &[])?, labels: None })
    }
}

/// Gives a target the output's type and shape. The shapes may differ only in axes of length 1.
fn match_target_to_output(builder: &mut Builder, target: Value, output: Value) -> Result<Value> {
    let target_shape = builder.owned_shape(target);
    let output_shape = builder.owned_shape(output);
    require!(
        squeezed(&target_shape) == squeezed(&output_shape),
        Data,
        "the target of a batch is {target_shape:?}, but the model gives {output_shape:?}"
    );
    let target = builder.cast(target, ElementType::F32)?;
    builder.reshape(target, &output_shape)
}

/// A shape without its axes of length 1.
fn squeezed(shape: &[usize]) -> Vec<usize> {
    shape.iter().copied().filter(|&len| len != 1).collect()
}
