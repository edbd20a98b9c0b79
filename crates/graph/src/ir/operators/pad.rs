//! Padding.

use bandwise_band::PadMode;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::{Held, Pad};
use smallvec::{SmallVec, smallvec};

use super::*;

pub(super) fn pad(cx: &mut Lowering, mode: PadMode) -> Lowered {
    let (shape, pads) = (cx.shape(0), cx.integers(1)?);
    let axes = match cx.list::<i64>(3)? {
        Some(axes) => distinct_axes(&axes, shape.len())?,
        None => (0..shape.len()).collect(),
    };
    let is_paired = pads.len() == 2 * axes.len();
    ensure!(is_paired, "pads {pads:?} are not two for each of the axes {axes:?}");
    let mut amounts: SmallVec<[_; 4]> = smallvec![(0, 0); shape.len()];
    for (at, &axis) in axes.iter().enumerate() {
        amounts[axis] = (isize::try_from(pads[at])?, isize::try_from(pads[axes.len() + at])?);
    }
    let input = cx.input(0);
    if amounts.iter().all(|&amount| amount == (0, 0)) {
        return Ok(input);
    }
    let value = match cx.scalar::<f64>(2)?.and(cx.optional(2)) {
        Some(value) => {
            cx.net.values[value].constant.as_ref().ok_or(Fault::NeedsValues(value))?.reshape(&[])?
        }
        None => AnyTensor::zeros(cx.type_of(input), &[])?,
    };
    let is_zero = cx.scalar::<f64>(2)?.is_none_or(|value| value == 0.0);
    let pad = bandwise_band::Pad::new(&shape, &amounts, mode)?;
    let (shape, stage) = (pad.output_shape(), Pad { pad: Held::Shared(pad.into()), value });
    let grown =
        |(before, after): (isize, isize)| Some([before.try_into().ok()?, after.try_into().ok()?]);
    let operation = match amounts[..] {
        [(0, 0), (0, 0), rows, columns] if is_zero && mode == PadMode::Constant => {
            Operation::Pad(stage.into(), grown(rows).zip(grown(columns)).map(Into::into))
        }
        [(0, 0), ..] => Operation::Pad(stage.into(), None),
        _ => Traits::whole("Pad", Order::LikeFirst).of(stage),
    };
    cx.emit(operation, &[input], &shape)
}
