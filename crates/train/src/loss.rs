//! The losses, as nodes. Each is a mean, as PyTorch's are by default.

use bandwise_graph::op::{ArgExtreme, Reduction};
use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyView, Executor, Tensor};

use crate::builder::Builder;
use crate::error::{Result, require};

/// What training makes small. All but the last compare the model's first output with a target.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// Of logits `[batch, classes, ..]`. The target is integer labels `[batch, ..]`, or float
    /// probabilities in the shape of the logits.
    CrossEntropy(CrossEntropy),
    /// Of logits, with targets from 0 to 1.
    BinaryCrossEntropy,
    /// The mean squared error.
    MeanSquared,
    /// The mean absolute error.
    MeanAbsolute,
    /// The mean of the output with this name. The graph has computed the loss itself, and any
    /// targets are among its inputs.
    Output(String),
}

/// Options of [`Loss::CrossEntropy`].
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct CrossEntropy {
    smoothing: f32,
    ignored: i64,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self { smoothing: 0.0, ignored: -100 }
    }
}

impl From<CrossEntropy> for Loss {
    fn from(options: CrossEntropy) -> Self {
        Self::CrossEntropy(options)
    }
}

/// A batch's loss, and what a mean over several batches needs.
pub(crate) struct Score {
    pub(crate) loss: Value,
    /// If the target is labels: the number of classes, how many labels count, and how many of those
    /// the largest logit gets right.
    pub(crate) labels: Option<(usize, [Value; 2])>,
}

impl CrossEntropy {
    /// No smoothing, and the label -100 is ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// Spreads this share of each target, from 0 to 1, evenly over the classes.
    pub fn label_smoothing(self, smoothing: f32) -> Self {
        Self { smoothing, ..self }
    }

    /// Chooses the label that counts for nothing. A batch with no other has a loss of zero.
    pub fn ignore_index(self, ignored: i64) -> Self {
        Self { ignored, ..self }
    }

    /// Refuses a label that is no class.
    pub(crate) fn check_labels(&self, labels: AnyView<'_>, classes: usize) -> Result<()> {
        let each = labels.shape().iter().skip(1).product::<usize>().max(1);
        let mut wide = None;
        let labels = match labels.clone().typed::<i64>() {
            Ok(labels) => labels,
            Err(_) => {
                let wide = wide.insert(Tensor::<i64>::zeros(labels.shape())?);
                Executor::new().cast(labels, wide.view_mut())?;
                wide.view()
            }
        };
        let wrong = labels
            .iter()
            .enumerate()
            .find(|&(_, &label)| label != self.ignored && !(0..classes as i64).contains(&label));
        let (at, label) = wrong.map_or((0, 0), |(at, &label)| (at, label));
        require!(
            wrong.is_none(),
            Data,
            "sample {} has the label {label}, but the model's {classes} classes run from 0 to {}",
            at / each,
            classes - 1
        );
        Ok(())
    }

    fn add(&self, b: &mut Builder, logits: Value, target: Value) -> Result<Score> {
        let (shape, given, is_soft) =
            (b.size(logits), b.size(target), b.type_of(target).is_float());
        require!(
            shape.len() >= 2 && shape[1] > 0,
            Data,
            "cross-entropy needs logits [batch, classes, ..], but the model gives {shape:?}"
        );
        let (classes, one_each) = (shape[1], [&shape[..1], &[1], &shape[2..]].concat());
        let fits = if is_soft {
            given == shape
        } else {
            given == one_each || given == [&shape[..1], &shape[2..]].concat()
        };
        let of = b.type_of(target);
        require!(
            fits,
            Data,
            "the target of a batch is {of} {given:?}, but logits {shape:?} need integer labels without the axis of classes, or probabilities with it"
        );
        let (wanted, counted, correct) = if is_soft {
            (b.cast(target, ElementType::F32)?, b.full(1.0, &one_each)?, None)
        } else {
            let labels =
                b.cast(target, ElementType::I64).and_then(|it| b.reshape(it, &one_each))?;
            let along =
                Vec::from_iter((1..shape.len()).map(|axis| if axis == 1 { classes } else { 1 }));
            let all = b.integers(0..classes).and_then(|it| b.reshape(it, &along))?;
            let (ignored, best) = (
                b.integers([self.ignored])?,
                b.apply(Op::ArgMax(ArgExtreme::new().axis(1)), &[logits])?,
            );
            let [wanted, is_ignored, is_right] = [all, ignored, best].map(|other| {
                b.apply(Op::Equal, &[labels, other]).and_then(|it| b.cast(it, ElementType::F32))
            });
            let counted = b.affine(is_ignored?, -1.0, 1.0)?;
            (wanted?, counted, Some(b.mul(is_right?, counted).and_then(|it| b.sum_to(it, &[]))?))
        };
        let wanted = if self.smoothing == 0.0 {
            wanted
        } else {
            b.affine(wanted, 1.0 - self.smoothing, self.smoothing / classes as f32)?
        };
        let (weights, logs) =
            (b.mul(wanted, counted)?, b.apply(Op::LogSoftmax { axis: 1 }, &[logits])?);
        // A class that a logit of minus infinity rules out adds nothing.
        let choices = [b.by(Op::Equal, weights, 0.0)?, b.number(0.0), b.mul(logs, weights)?];
        let (total, count) = (
            b.apply(Op::Where, &choices).and_then(|it| b.sum_to(it, &[]))?,
            b.sum_to(counted, &[])?,
        );
        let mean = b.by(Op::Max, count, 1.0).and_then(|count| b.div(total, count))?;
        Ok(Score {
            loss: b.affine(mean, -1.0, 0.0)?,
            labels: correct.map(|correct| (classes, [count, correct])),
        })
    }
}

impl Loss {
    pub(crate) fn check(&self) -> Result<()> {
        let smoothing =
            if let Self::CrossEntropy(options) = self { options.smoothing } else { 0.0 };
        require!(
            (0.0..=1.0).contains(&smoothing),
            Invalid,
            "the label smoothing is {smoothing}, but must be from 0 to 1"
        );
        Ok(())
    }

    pub(crate) fn add(
        &self,
        b: &mut Builder,
        output: Value,
        target: Option<Value>,
    ) -> Result<Score> {
        "loss".clone_into(&mut b.name);
        let (shape, mut terms) = (b.size(output), output);
        if let Some(target) = target {
            if let Self::CrossEntropy(options) = self {
                return options.add(b, output, target);
            }
            let (given, long) = (b.size(target), |shape: &[usize]| {
                Vec::from_iter(shape.iter().copied().filter(|&size| size != 1))
            });
            require!(
                long(&given) == long(&shape),
                Data,
                "the target of a batch is {given:?}, but the model gives {shape:?}"
            );
            let target = b.cast(target, ElementType::F32).and_then(|it| b.reshape(it, &shape))?;
            terms = match self {
                Self::MeanSquared => {
                    b.sub(output, target).and_then(|error| b.by(Op::Pow, error, 2.0))?
                }
                Self::MeanAbsolute => {
                    b.sub(output, target).and_then(|error| b.apply(Op::Abs, &[error]))?
                }
                _ => {
                    let sides = [b.apply(Activation::Softplus, &[output])?, b.mul(output, target)?];
                    b.apply(Op::Sub, &sides)?
                }
            };
        }
        let loss = b
            .reduce(Reduction::Mean, terms, &Vec::from_iter(0..shape.len()))
            .and_then(|it| b.reshape(it, &[]))?;
        Ok(Score { loss, labels: None })
    }
}
