use bandwise_view::{sort_indices, sort_indices_by};

use super::*;

/// The options of [`Layers::scaled_dot_product_attention`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct AttentionOptions {
    options: op::Attention,
    mask: Option<AnyTensor>,
}

impl AttentionOptions {
    /// No mask, and a scale of one over the root of the depth.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives a mask that broadcasts to the scores: floats to add, or `bool` for the keys to keep.
    pub fn mask(self, mask: impl Into<AnyTensor>) -> Self {
        Self { mask: Some(mask.into()), ..self }
    }

    /// Sets whether a query sees only the keys up to its own position.
    pub fn causal(self, causal: bool) -> Self {
        Self { options: self.options.after(causal.then_some(0)), ..self }
    }

    /// Sets the factor of the scores.
    pub fn scale(self, scale: f32) -> Self {
        Self { options: self.options.scale(scale), ..self }
    }
}

/// Attention, grid sampling and the suppression of boxes, for `f32`.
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
    /// `softmax(self × keysᵀ × scale + mask) × values`, for `[batch, heads, length, depth]`. The keys
    /// and values may have fewer heads, which groups of queries then share.
    ///
    /// # Errors
    /// If the shapes do not fit each other, or the memory cannot be had.
    fn scaled_dot_product_attention(
        &self,
        keys: impl AsView<f32>,
        values: impl AsView<f32>,
        options: AttentionOptions,
    ) -> Result<Tensor> {
        let mut inputs = vec![self.to_any()?, keys.to_any()?, values.to_any()?];
        // The operator would hide the keys past the end of a short mask.
        for mask in options.mask.iter() {
            let len = inputs[1].shape().iter().nth_back(1).copied().unwrap_or(1);
            let shape = [&mask.shape()[..mask.rank().saturating_sub(1)], &[len]].concat();
            inputs.push(mask.with_layout(mask.layout().clone().stretch(&shape)?)?);
        }
        apply("attention", self.executor(), Op::Attention(options.options), &inputs)
    }

    /// Samples `[batch, channels, ..]` at the points of `[batch, .., axes]`, whose coordinates run
    /// from -1 to 1 and name the last axis first.
    ///
    /// # Errors
    /// If the shapes do not fit each other, the build lacks the feature `sampling`, or the memory cannot be had.
    fn grid_sample(&self, grid: impl AsView<f32>, options: op::GridSample) -> Result<Tensor> {
        apply(
            "grid_sample",
            self.executor(),
            Op::GridSample(options),
            &[self.to_any()?, grid.to_any()?],
        )
    }

    /// Turns boxes `[.., 4]` from their centres and sizes to their left, top, right and bottom.
    ///
    /// # Errors
    /// If the last axis is not 4 long, or the memory cannot be had.
    fn box_corners(&self) -> Result<Tensor> {
        let boxes: Tensor = self.to_any()?.into_typed()?;
        if boxes.shape().last() != Some(&4) {
            return Err(invalid(
                "box_corners",
                format!("boxes {:?} must be [.., 4]", boxes.shape()),
            ));
        }
        let last = boxes.rank() - 1;
        let (centres, halves) =
            (boxes.narrow(last, 0..2)?, boxes.narrow(last, 2..4)?.try_mul(0.5)?);
        Tensor::concat(&[centres.try_sub(&halves)?, centres.try_add(&halves)?], last)
    }

    /// Non-maximum suppression of `[count, 4]` corners: the indices, best first, of the boxes that
    /// have no intersection over union above `overlap` with a better one that is kept.
    ///
    /// # Errors
    /// If there is not one score for each box, or `overlap` is not from 0 to 1.
    fn nms(&self, scores: impl AsView<f32>, overlap: f32) -> Result<Tensor<i64>> {
        nms(self.to_any()?.into_typed()?, scores.to_any()?.into_typed()?, None, overlap)
    }

    /// As [`nms`](Self::nms), but a box suppresses only those of its own class.
    ///
    /// # Errors
    /// As for [`nms`](Self::nms), or if there is not one class for each box.
    fn batched_nms(
        &self,
        scores: impl AsView<f32>,
        classes: impl AsView<i64>,
        overlap: f32,
    ) -> Result<Tensor<i64>> {
        nms(
            self.to_any()?.into_typed()?,
            scores.to_any()?.into_typed()?,
            Some(classes.as_view()),
            overlap,
        )
    }
}

for_tensors_and_views!(<> Layers, f32);

fn nms(
    boxes: Tensor,
    scores: Tensor,
    classes: Option<View<'_, i64>>,
    overlap: f32,
) -> Result<Tensor<i64>> {
    let (count, shapes) = (
        scores.len(),
        [boxes.shape(), scores.shape(), classes.as_ref().map_or(scores.shape(), View::shape)],
    );
    if shapes != [&[count, 4][..], &[count], &[count]] {
        return Err(invalid(
            "nms",
            format!("boxes, scores and classes {shapes:?} must be [count, 4], [count] and [count]"),
        ));
    }
    let classes = classes.map_or(vec![0; count], |classes| classes.to_vec());
    let (mut order, mut kept) = (Vec::from_iter(0..count), Vec::new());
    sort_indices(&mut order, |at| classes[at]);
    for members in order.chunk_by(|&one, &other| classes[one] == classes[other]) {
        let indices: Vec<_> = members.iter().map(|&at| at as i64).collect();
        let own = |all: &Tensor| all.index_select(0, View::from(&indices[..]))?.insert_axis(0);
        let inputs = [
            own(&boxes)?.into(),
            own(&scores)?.insert_axis(0)?.into(),
            integer(count),
            Tensor::scalar(overlap).into(),
        ];
        let rows = apply::<i64>(
            "nms",
            boxes.executor(),
            Op::NonMaxSuppression(op::BoxFormat::Corners),
            &inputs,
        )?;
        kept.extend(rows.select(1, 2)?.iter().map(|&at| members[at as usize]));
    }
    sort_indices_by(&mut kept, &|one, other| {
        scores[[other]].total_cmp(&scores[[one]]).then(one.cmp(&other))
    });
    Ok(kept.into_iter().map(|at| at as i64).collect())
}
