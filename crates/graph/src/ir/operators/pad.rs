//! Padding and cropping.

use bandwise_band::PadMode;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::{Held, Pad, PadValue};
use smallvec::{SmallVec, smallvec};

use super::axes::resolve_axes;
use crate::error::{Fault, ensure};
use crate::ir::{Lowered, Lowering, Operation, Order, Traits};

/// The amounts to add before and after one axis. A negative amount crops.
type Amounts = (isize, isize);

const UNPADDED: Amounts = (0, 0);

/// Lowers `Op::Pad`.
pub(super) fn pad(cx: &mut Lowering, mode: PadMode) -> Lowered {
    let input = cx.input(0);
    let shape = cx.shape(0);
    let amounts = amounts_per_axis(cx, shape.len())?;
    if amounts.iter().all(|&amounts| amounts == UNPADDED) {
        return Ok(input);
    }

    let number = cx.scalar::<f64>(2)?;
    let pads_with_zeros = mode == PadMode::Constant && number.is_none_or(|number| number == 0.0);
    let value = if number.is_some() { given_value(cx)? } else { zero_value(cx)? };
    let pad = bandwise_band::Pad::new(&shape, &amounts, mode)?;
    let output_shape = pad.output_shape();
    let stage = Pad { pad: Held::Shared(pad.into()), value };

    let step = match amounts[..] {
        // A convolution can take over a border of zeros around images.
        [UNPADDED, UNPADDED, rows, columns] if pads_with_zeros => {
            Operation::Pad { stage: stage.into(), zero_border: border(rows, columns) }
        }
        [UNPADDED, ..] => Operation::Pad { stage: stage.into(), zero_border: None },
        // Padding that changes the batch cannot join a band chain.
        _ => Traits::whole("Pad", Order::LikeFirst).of(stage),
    };
    cx.emit(step, &[input], &output_shape)
}

/// Reads the node's pads, which list the amounts before each named axis and then those after each.
fn amounts_per_axis(cx: &Lowering, rank: usize) -> Result<SmallVec<[Amounts; 4]>, Fault> {
    let pads = cx.integers(1)?;
    let axes = match cx.list::<i64>(3)? {
        Some(axes) => resolve_axes(&axes, rank)?,
        None => (0..rank).collect(),
    };
    ensure!(
        pads.len() == 2 * axes.len(),
        "pads {pads:?} are not two for each of the axes {axes:?}"
    );

    let (before, after) = pads.split_at(axes.len());
    let mut amounts = smallvec![UNPADDED; rank];
    for (entry, &axis) in axes.iter().enumerate() {
        amounts[axis] = (isize::try_from(before[entry])?, isize::try_from(after[entry])?);
    }
    Ok(amounts)
}

/// The value that the node is given to pad with, in its own type.
fn given_value(cx: &Lowering) -> Result<PadValue, Fault> {
    let value = cx.input(2);
    let tensor = cx.net.values[value].constant.as_ref().ok_or(Fault::NeedsValues(value))?;
    Ok(PadValue::from_view(tensor.view().into())?)
}

/// A zero in the type of the node's input.
fn zero_value(cx: &Lowering) -> Result<PadValue, Fault> {
    let zero = AnyTensor::zeros(cx.type_of(cx.input(0)), &[])?;
    Ok(PadValue::from_view(zero.view().into())?)
}

/// The widths `[[top, bottom], [left, right]]` of a border, or `None` if an amount crops or is
/// huge.
fn border(rows: Amounts, columns: Amounts) -> Option<[[u32; 2]; 2]> {
    let (top, bottom) = rows;
    let (left, right) = columns;
    let width = |amount: isize| u32::try_from(amount).ok();
    Some([[width(top)?, width(bottom)?], [width(left)?, width(right)?]])
}
