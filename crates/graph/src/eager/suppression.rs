//! Non-maximum suppression of a list of boxes, as torchvision has it.

use bandwise_tensor::{Error, Indexing, Tensor};
use bandwise_view::View;

use super::operator::{invalid, run_operator};
use crate::ir::Op;
use crate::ir::op::BoxFormat;

/// The indices of the boxes that are kept, best first. With `classes`, a box suppresses only those
/// of its own class.
pub(super) fn suppress(
    boxes: &Tensor,
    scores: &Tensor,
    classes: Option<View<'_, i64>>,
    overlap: f32,
) -> Result<Tensor<i64>, Error> {
    let count = scores.len();
    let classes_shape = classes.as_ref().map_or(scores.shape(), View::shape);
    if boxes.shape() != [count, 4] || scores.shape() != [count] || classes_shape != [count] {
        let shapes = [boxes.shape(), scores.shape(), classes_shape];
        let reason =
            format!("boxes, scores and classes {shapes:?} must be [count, 4], [count] and [count]");
        return Err(invalid("nms", reason));
    }
    let classes = match classes {
        Some(classes) => classes.to_vec(),
        None => vec![0; count],
    };

    let mut by_class: Vec<usize> = (0..count).collect();
    by_class.sort_by_key(|&index| classes[index]);
    let mut kept = Vec::new();
    for members in by_class.chunk_by(|&left, &right| classes[left] == classes[right]) {
        kept.extend(suppress_one_class(boxes, scores, members, overlap)?);
    }

    // Of boxes with equal scores, the earlier comes first.
    kept.sort_by(|&left, &right| scores[[right]].total_cmp(&scores[[left]]).then(left.cmp(&right)));
    Ok(kept.into_iter().map(|index| index as i64).collect())
}

/// Runs the suppression among the boxes with the indices `members`, and returns those that are
/// kept.
fn suppress_one_class(
    boxes: &Tensor,
    scores: &Tensor,
    members: &[usize],
    overlap: f32,
) -> Result<Vec<usize>, Error> {
    // The operator takes boxes `[images, count, 4]` and scores `[images, classes, count]`.
    let indices: Vec<i64> = members.iter().map(|&index| index as i64).collect();
    let member_boxes = boxes.index_select(0, View::from(&indices[..]))?;
    let member_scores = scores.index_select(0, View::from(&indices[..]))?;
    let limit = Tensor::scalar(members.len() as i64);
    let inputs = [
        member_boxes.insert_axis(0)?.into(),
        member_scores.insert_axis(0)?.insert_axis(0)?.into(),
        limit.into(),
        Tensor::scalar(overlap).into(),
    ];

    // The operator gives a row of `[image, class, box]` for each box that it keeps.
    let op = Op::NonMaxSuppression(BoxFormat::Corners);
    let rows = run_operator::<i64>("nms", boxes.executor(), op, &inputs)?;
    let box_column = 2;
    Ok(rows.select(1, box_column)?.iter().map(|&member| members[member as usize]).collect())
}
