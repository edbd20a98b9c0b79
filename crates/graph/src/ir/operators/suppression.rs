//! Non-maximum suppression. The size of its result depends on the data, so it is computed as soon
//! as its inputs are known, and never as a step.

use bandwise_ops::raw::Suppression;

use super::*;

pub(super) fn non_max_suppression(cx: &mut Lowering, format: op::BoxFormat) -> Lowered {
    let (box_shape, score_shape) = (cx.shape(0), cx.shape(1));
    let (&[images, count, 4], &[_, classes, _]) = (&box_shape[..], &score_shape[..]) else {
        fail!("boxes {box_shape:?} must be [images, boxes, 4], and scores {score_shape:?} 3-D");
    };
    let agree = score_shape[..] == [images, classes, count];
    ensure!(agree, "scores {score_shape:?} do not match boxes {box_shape:?}");
    let (boxes, scores) = (cx.data::<f32>(cx.input(0))?, cx.data::<f32>(cx.input(1))?);
    let (Some(boxes), Some(scores)) = (boxes.as_slice(), scores.as_slice()) else {
        fail!("its inputs are not row-major");
    };
    let limit = usize::try_from(cx.scalar::<i64>(2)?.unwrap_or(0)).unwrap_or(0);
    let (overlap, threshold) = (cx.scalar(3)?.unwrap_or(0.0), cx.scalar::<f32>(4)?);
    ensure!((0.0..=1.0).contains(&overlap), "the overlap is {overlap}, but must be from 0 to 1");

    let suppression =
        Suppression { centered: format == op::BoxFormat::Center, limit, overlap, threshold };
    let mut rows = Vec::new();
    for (lane, scores) in scores.chunks_exact(count.max(1)).enumerate() {
        let (image, class) = (lane / classes, lane % classes);
        let kept = suppression.compute(&boxes[image * count * 4..], scores);
        rows.extend(kept.into_iter().flat_map(|at| [image, class, at].map(|index| index as i64)));
    }
    cx.constant(&rows, &[rows.len() / 3, 3])
}
