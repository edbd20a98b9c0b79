//! Operations whose results' sizes depend on the data. Each is computed as soon as its inputs are
//! known, and never as a step.

use bandwise_ops::raw::{self, Suppression, Unique};
use bandwise_tensor::Tensor;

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
        let kept = suppression.compute(cx.target.options.isa, &boxes[image * count * 4..], scores);
        rows.extend(kept.into_iter().flat_map(|at| [image, class, at].map(|index| index as i64)));
    }
    cx.constant(&rows, &[rows.len() / 3, 3])
}

pub(super) fn nonzero(cx: &mut Lowering) -> Lowered {
    let (shape, mask) = (cx.shape(0), cx.data::<bool>(cx.input(0))?);
    let mask = mask.as_slice().unwrap_or_default();
    let count = mask.iter().filter(|&&is_set| is_set).count();
    let mut coordinates = Tensor::zeros(&[shape.len(), count])?;
    raw::nonzero(mask, &shape, coordinates.try_view_mut()?.into_slice().unwrap_or_default());
    Ok(cx.net.push_value(Info::of(coordinates.into())))
}

pub(super) fn unique(cx: &mut Lowering, options: &op::Unique) -> Result<Ids, Fault> {
    let (mut x, shape) = (cx.input(0), cx.shape(0));
    let Some(mut data) = cx.net.values[x].constant.as_ref().cloned() else {
        return Err(Fault::NeedsData);
    };
    let axis = options.axis.map(|axis| axis_of(axis, shape.len())).transpose()?;
    if let Some(axis) = axis {
        let order: Shape =
            [axis].into_iter().chain((0..shape.len()).filter(|&it| it != axis)).collect();
        data = data.with_layout(data.layout().clone().permute(&order)?)?;
    } else {
        (x, data) = (cx.reshape(x, &[data.len()])?, data.reshape(&[data.len()])?);
    }
    let Unique { firsts, inverse, counts } =
        Unique::of(&data.to_row_major()?.view().into(), options.sorted)?;
    let [firsts, inverse, counts] =
        [firsts, inverse, counts].map(|it| cx.constant(&it, &[it.len()]));
    let firsts = firsts?;
    Ok(Ids::from_slice(&[
        index::take(cx, x, axis.unwrap_or(0), firsts)?,
        firsts,
        inverse?,
        counts?,
    ]))
}
