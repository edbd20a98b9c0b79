//! The cross-entropy of logits with labels or probabilities.

use bandwise_graph::op::ArgExtreme;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyView, Executor, Tensor};
use bandwise_view::View;

use super::{LabelValues, LossValues};
use crate::builder::Builder;
use crate::error::{Result, require};

/// The axis of the logits that runs over the classes.
const CLASS_AXIS: usize = 1;

/// The options of [`Loss::CrossEntropy`](crate::Loss::CrossEntropy).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct CrossEntropy {
    smoothing: f32,
    ignored_label: i64,
}

impl Default for CrossEntropy {
    fn default() -> Self {
        Self { smoothing: 0.0, ignored_label: -100 }
    }
}

/// A batch's target, in one form for labels and for probabilities.
struct Target {
    /// The probability of each class, in the shape of the logits.
    probabilities: Value,
    /// For each prediction, 1 if it counts and 0 if its label is ignored.
    is_counted: Value,
    /// How many of the counted predictions are right, if the target is labels.
    correct: Option<Value>,
}

impl CrossEntropy {
    /// The defaults: there is no smoothing, and the label -100 is ignored.
    pub fn new() -> Self {
        Self::default()
    }

    /// Spreads this share of each target, from 0 to 1, evenly over the classes.
    pub fn label_smoothing(self, smoothing: f32) -> Self {
        Self { smoothing, ..self }
    }

    /// Chooses the label that is ignored. A batch whose labels are all ignored has a loss of zero.
    pub fn ignore_index(self, ignored: i64) -> Self {
        Self { ignored_label: ignored, ..self }
    }

    pub(super) fn check(&self) -> Result<()> {
        let smoothing = self.smoothing;
        require!(
            (0.0..=1.0).contains(&smoothing),
            Invalid,
            "the label smoothing is {smoothing}, but must be from 0 to 1"
        );
        Ok(())
    }

    /// Refuses a label that is neither one of the classes nor ignored.
    pub(crate) fn check_labels(&self, labels: AnyView<'_>, classes: usize) -> Result<()> {
        if labels.element_type() == ElementType::I64 {
            return self.check_i64_labels(labels.typed()?, classes);
        }
        let mut converted = Tensor::<i64>::zeros(labels.shape())?;
        Executor::new().cast(labels, converted.view_mut())?;
        self.check_i64_labels(converted.view(), classes)
    }

    fn check_i64_labels(&self, labels: View<'_, i64>, classes: usize) -> Result<()> {
        let labels_per_sample: usize = labels.shape().iter().skip(1).product();
        for (index, &label) in labels.iter().enumerate() {
            require!(
                label == self.ignored_label || (0..classes as i64).contains(&label),
                Data,
                "sample {} has the label {label}, but the model's {classes} classes run from 0 to {}",
                index / labels_per_sample,
                classes - 1
            );
        }
        Ok(())
    }

    /// Adds the nodes of the loss: minus the sum of each class's probability times the logarithm of
    /// its softmax, divided by the number of predictions that count.
    pub(super) fn add(
        &self,
        builder: &mut Builder,
        logits: Value,
        target: Value,
    ) -> Result<LossValues> {
        check_shapes(builder, logits, target)?;
        let classes = builder.shape(logits)[CLASS_AXIS];
        let Target { mut probabilities, is_counted, correct } =
            if builder.type_of(target).is_float() {
                target_from_probabilities(builder, logits, target)?
            } else {
                self.target_from_labels(builder, logits, target)?
            };
        if self.smoothing != 0.0 {
            let even_share = self.smoothing / classes as f32;
            probabilities = builder.affine(probabilities, 1.0 - self.smoothing, even_share)?;
        }

        let weights = builder.mul(probabilities, is_counted)?;
        let log_softmax = builder.apply(Op::LogSoftmax { axis: CLASS_AXIS as isize }, &[logits])?;
        // A class with no weight must add zero, even if a logit of minus infinity rules it out.
        let has_no_weight = builder.apply_scalar(Op::Equal, weights, 0.0)?;
        let zero = builder.scalar(0.0);
        let products = builder.mul(log_softmax, weights)?;
        let terms = builder.apply(Op::Where, &[has_no_weight, zero, products])?;

        let total = builder.sum_to(terms, &[])?;
        let counted = builder.sum_to(is_counted, &[])?;
        let divisor = builder.apply_scalar(Op::Max, counted, 1.0)?;
        let mean = builder.div(total, divisor)?;
        // The loss is minus the mean.
        let loss = builder.affine(mean, -1.0, 0.0)?;
        let labels = correct.map(|correct| LabelValues { classes, counted, correct });
        Ok(LossValues { loss, labels })
    }

    /// Turns integer labels into one-hot probabilities, and counts the right predictions.
    fn target_from_labels(
        &self,
        builder: &mut Builder,
        logits: Value,
        labels: Value,
    ) -> Result<Target> {
        let logits_shape = builder.owned_shape(logits);
        let classes = logits_shape[CLASS_AXIS];
        let labels = builder.cast(labels, ElementType::I64)?;
        let labels = builder.reshape(labels, &prediction_shape(&logits_shape))?;

        // The classes get the shape `[classes, 1, ..]`, to broadcast against the labels.
        let mut classes_shape = vec![1; logits_shape.len() - CLASS_AXIS];
        classes_shape[0] = classes;
        let all_classes = builder.integers(0..classes)?;
        let all_classes = builder.reshape(all_classes, &classes_shape)?;
        let ignored_label = builder.integers([self.ignored_label])?;
        let argmax = Op::ArgMax(ArgExtreme::new().axis(CLASS_AXIS as isize));
        let predictions = builder.apply(argmax, &[logits])?;

        let probabilities = ones_where_equal(builder, labels, all_classes)?;
        let is_ignored = ones_where_equal(builder, labels, ignored_label)?;
        let is_right = ones_where_equal(builder, labels, predictions)?;
        // `is_counted` is `1 - is_ignored`.
        let is_counted = builder.affine(is_ignored, -1.0, 1.0)?;
        let is_counted_and_right = builder.mul(is_right, is_counted)?;
        let correct = builder.sum_to(is_counted_and_right, &[])?;
        Ok(Target { probabilities, is_counted, correct: Some(correct) })
    }
}

fn target_from_probabilities(
    builder: &mut Builder,
    logits: Value,
    probabilities: Value,
) -> Result<Target> {
    let shape = prediction_shape(builder.shape(logits));
    let probabilities = builder.cast(probabilities, ElementType::F32)?;
    let is_counted = builder.full(1.0, &shape)?;
    Ok(Target { probabilities, is_counted, correct: None })
}

/// Checks that the logits have an axis of classes, and that the target suits them.
fn check_shapes(builder: &Builder, logits: Value, target: Value) -> Result<()> {
    let logits_shape = builder.shape(logits);
    require!(
        logits_shape.len() > CLASS_AXIS && logits_shape[CLASS_AXIS] > 0,
        Data,
        "cross-entropy needs logits [batch, classes, ..], but the model gives {logits_shape:?}"
    );

    let target_type = builder.type_of(target);
    let target_shape = builder.shape(target);
    let fits = if target_type.is_float() {
        target_shape == logits_shape
    } else {
        let mut without_classes = logits_shape.to_vec();
        without_classes.remove(CLASS_AXIS);
        target_shape == without_classes || target_shape == prediction_shape(logits_shape)
    };
    require!(
        fits,
        Data,
        "the target of a batch is {target_type} {target_shape:?}, but logits {logits_shape:?} need \
         integer labels without the axis of classes, or probabilities with it"
    );
    Ok(())
}

/// The shape with one element for each prediction: the logits' shape, with a class axis of 1.
fn prediction_shape(logits_shape: &[usize]) -> Vec<usize> {
    let mut shape = logits_shape.to_vec();
    shape[CLASS_AXIS] = 1;
    shape
}

/// Floats that are 1 where two values are equal, and 0 elsewhere.
fn ones_where_equal(builder: &mut Builder, left: Value, right: Value) -> Result<Value> {
    let are_equal = builder.apply(Op::Equal, &[left, right])?;
    builder.cast(are_equal, ElementType::F32)
}
