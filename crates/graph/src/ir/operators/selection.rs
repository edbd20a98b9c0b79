//! Operators whose results have sizes that depend on the data.
//!
//! None of them becomes a step. Each asks for the elements of its inputs, which holds the node back
//! until a run knows them, and then computes its results as constants.

use bandwise_ops::selection::{self, Suppression, Unique, UniqueOrder};
use bandwise_tensor::Tensor;

use super::axes::resolve_axis;
use super::index::take;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::{self, BoxFormat};
use crate::ir::{Ids, Info, Lowered, Lowering, Shape};

/// Lowers `Op::NonMaxSuppression`, to rows of `[image, class, box]`.
pub(super) fn non_max_suppression(cx: &mut Lowering, format: BoxFormat) -> Lowered {
    let box_shape = cx.shape(0);
    let score_shape = cx.shape(1);
    let (&[images, box_count, 4], &[_, classes, _]) = (&box_shape[..], &score_shape[..]) else {
        fail!("boxes {box_shape:?} must be [images, boxes, 4], and scores {score_shape:?} 3-D");
    };
    ensure!(
        score_shape[..] == [images, classes, box_count],
        "scores {score_shape:?} do not match boxes {box_shape:?}"
    );
    let boxes = cx.data::<f32>(cx.input(0))?;
    let scores = cx.data::<f32>(cx.input(1))?;
    let (Some(boxes), Some(scores)) = (boxes.as_slice(), scores.as_slice()) else {
        fail!("its inputs are not row-major");
    };
    let suppression = suppression(cx, format)?;

    // Each row of the scores is for one class in one image. With no boxes there are no rows.
    let mut selected = Vec::new();
    for (row, class_scores) in scores.chunks_exact(box_count.max(1)).enumerate() {
        let image = row / classes;
        let class = row % classes;
        let image_boxes = &boxes[image * box_count * 4..][..box_count * 4];
        for kept in suppression.compute(cx.target.options.isa, image_boxes, class_scores)? {
            selected.extend([image as i64, class as i64, kept as i64]);
        }
    }
    cx.constant(&selected, &[selected.len() / 3, 3])
}

/// Reads the settings of a suppression from the node's optional inputs.
fn suppression(cx: &Lowering, format: BoxFormat) -> Result<Suppression, Fault> {
    // A limit that is absent or negative keeps no box.
    let limit = cx.scalar::<i64>(2)?.unwrap_or(0);
    let limit = usize::try_from(limit).unwrap_or(0);
    let overlap = cx.scalar::<f32>(3)?.unwrap_or(0.0);
    let threshold = cx.scalar::<f32>(4)?;
    ensure!((0.0..=1.0).contains(&overlap), "the overlap is {overlap}, but must be from 0 to 1");
    Ok(Suppression { centered: format == BoxFormat::Center, limit, overlap, threshold })
}

/// Lowers `Op::NonZero`.
pub(super) fn nonzero(cx: &mut Lowering) -> Lowered {
    let shape = cx.shape(0);
    let mask = cx.data::<bool>(cx.input(0))?;
    let count = selection::count_nonzero(&mask.view());

    let mut coordinates = Tensor::<i64>::zeros(&[shape.len(), count])?;
    selection::nonzero(mask.view(), coordinates.try_view_mut()?)?;
    Ok(cx.net.push_value(Info::of(coordinates.into())))
}

/// Lowers `Op::Unique`.
pub(super) fn unique(cx: &mut Lowering, options: &op::Unique) -> Result<Ids, Fault> {
    let mut input = cx.input(0);
    let Some(data) = cx.net.values[input].constant.clone() else {
        return Err(Fault::NeedsData);
    };
    let rank = data.rank();
    let axis = options.axis.map(|axis| resolve_axis(axis, rank)).transpose()?;

    // The kernel compares the slices along the first axis.
    let slices = match axis {
        Some(axis) => {
            let mut order: Shape = (0..rank).collect();
            order[..=axis].rotate_right(1);
            data.with_layout(data.layout().clone().permute(&order)?)?
        }
        None => {
            input = cx.reshape(input, &[data.len()])?;
            data.reshape(&[data.len()])?
        }
    };
    let order = if options.sorted { UniqueOrder::Ascending } else { UniqueOrder::FirstOccurrence };
    let find = if options.inverse { Unique::of } else { Unique::without_inverse };
    let found = find(&slices.to_row_major()?.view().into(), order)?;

    let firsts = cx.constant(&found.firsts, &[found.firsts.len()])?;
    let inverse = cx.constant(&found.inverse, &[found.inverse.len()])?;
    let counts = cx.constant(&found.counts, &[found.counts.len()])?;
    let distinct = take(cx, input, axis.unwrap_or(0), firsts)?;
    Ok(Ids::from_slice(&[distinct, firsts, inverse, counts]))
}
