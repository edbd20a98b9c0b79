//! The trait [`Layers`], and the options of its methods.

use bandwise_tensor::prelude::*;
use bandwise_tensor::{AnyTensor, AsView, Error};
use bandwise_view::{View, ViewMut};

use super::operator::{invalid, run_operator};
use super::suppression::suppress;
use crate::ir::{Op, op};

/// The options of [`Layers::scaled_dot_product_attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    options: op::Attention,
    mask: Option<AnyTensor>,
}

impl AttentionOptions {
    /// The default options: no mask, and a scale of one over the square root of the depth.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a mask that broadcasts to the scores: floats to add, or `bool` for the keys to keep.
    pub fn mask(self, mask: impl Into<AnyTensor>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Sets whether a query sees only the keys up to its own position.
    pub fn causal(self, causal: bool) -> Self {
        let later_keys_seen = if causal { Some(0) } else { None };
        Self { options: self.options.after(later_keys_seen), ..self }
    }

    /// Sets the factor of the scores.
    pub fn scale(self, scale: f32) -> Self {
        Self { options: self.options.scale(scale), ..self }
    }
}

/// Attention, grid sampling and non-maximum suppression, for tensors and views of `f32`.
///
/// ```
/// use bandwise_graph::eager::Layers;
/// use bandwise_tensor::Tensor;
///
/// let boxes = Tensor::from([[0.0, 0.0, 9.0, 9.0], [1.0, 0.0, 9.0, 9.0], [20.0, 0.0, 29.0, 9.0]]);
/// let scores = Tensor::from([0.5, 0.9, 0.1]);
/// assert_eq!(boxes.nms(&scores, 0.5)?, Tensor::from([1, 2]));
/// assert_eq!(boxes.batched_nms(&scores, Tensor::from([7, 8, 8]), 0.5)?, Tensor::from([1, 0, 2]));
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Layers: AsView<f32> {
    /// Computes `softmax(self × keysᵀ × scale + mask) × values`, for operands of
    /// `[batch, heads, length, depth]`. The keys and values may have fewer heads, which groups of
    /// queries then share.
    ///
    /// # Errors
    /// If the shapes do not fit each other, or the memory cannot be had.
    fn scaled_dot_product_attention(
        &self,
        keys: impl AsView<f32>,
        values: impl AsView<f32>,
        options: AttentionOptions,
    ) -> Result<Tensor, Error> {
        let mut inputs = vec![self.to_any()?, keys.to_any()?, values.to_any()?];
        if let Some(mask) = &options.mask {
            inputs.push(stretch_over_keys(mask, keys.as_view().shape())?);
        }
        run_operator("attention", self.executor(), Op::Attention(options.options), &inputs)
    }

    /// Samples images `[batch, channels, ..]` at the points of a grid `[batch, .., axes]`, whose
    /// coordinates run from -1 to 1 and name the last axis first.
    ///
    /// # Errors
    /// If the shapes do not fit each other, the build lacks the feature `sampling`, or the memory
    /// cannot be had.
    fn grid_sample(
        &self,
        grid: impl AsView<f32>,
        options: op::GridSample,
    ) -> Result<Tensor, Error> {
        let inputs = [self.to_any()?, grid.to_any()?];
        run_operator("grid_sample", self.executor(), Op::GridSample(options), &inputs)
    }

    /// Turns boxes `[.., 4]` from their centres and sizes to their left, top, right and bottom.
    ///
    /// # Errors
    /// If the last axis is not 4 long, or the memory cannot be had.
    fn box_corners(&self) -> Result<Tensor, Error> {
        let boxes = to_tensor(self)?;
        if boxes.shape().last() != Some(&4) {
            let reason = format!("boxes {:?} must be [.., 4]", boxes.shape());
            return Err(invalid("box_corners", reason));
        }
        let last_axis = boxes.rank() - 1;
        let centres = boxes.narrow(last_axis, 0..2)?;
        let half_sizes = boxes.narrow(last_axis, 2..4)?.try_mul(0.5)?;
        let top_left = centres.try_sub(&half_sizes)?;
        let bottom_right = centres.try_add(&half_sizes)?;
        Tensor::concat(&[top_left, bottom_right], last_axis)
    }

    /// Runs non-maximum suppression on the corners of boxes, `[count, 4]`. Returns the indices,
    /// best first, of the boxes that have no intersection over union above `overlap` with a better
    /// box that is kept.
    ///
    /// # Errors
    /// If there is not one score for each box, or `overlap` is not from 0 to 1.
    fn nms(&self, scores: impl AsView<f32>, overlap: f32) -> Result<Tensor<i64>, Error> {
        suppress(&to_tensor(self)?, &to_tensor(&scores)?, None, overlap)
    }

    /// Runs [`nms`](Self::nms) within each class, so that a box suppresses only those of its own.
    ///
    /// # Errors
    /// As for [`nms`](Self::nms), or if there is not one class for each box.
    fn batched_nms(
        &self,
        scores: impl AsView<f32>,
        classes: impl AsView<i64>,
        overlap: f32,
    ) -> Result<Tensor<i64>, Error> {
        suppress(&to_tensor(self)?, &to_tensor(&scores)?, Some(classes.as_view()), overlap)
    }
}

impl Layers for Tensor<f32> {}
impl Layers for View<'_, f32> {}
impl Layers for ViewMut<'_, f32> {}

/// An operand as a tensor. A tensor shares its elements, and a view is copied.
fn to_tensor(operand: &(impl AsView<f32> + ?Sized)) -> Result<Tensor, Error> {
    operand.to_any()?.into_typed()
}

/// Broadcasts the last axis of a mask to the number of keys. If that axis were shorter, the
/// operator would hide the keys past its end.
fn stretch_over_keys(mask: &AnyTensor, keys_shape: &[usize]) -> Result<AnyTensor, Error> {
    // The keys are `[.., length, depth]`. The operator refuses fewer axes, so the 1 is a filler.
    let key_count = keys_shape.iter().nth_back(1).copied().unwrap_or(1);
    let leading_axes = &mask.shape()[..mask.rank().saturating_sub(1)];
    let shape = [leading_axes, &[key_count]].concat();
    mask.with_layout(mask.layout().clone().stretch(&shape)?)
}
