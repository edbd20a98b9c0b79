//! Operations that make a tensor from a few numbers.

use bandwise_ops::raw::{mix, uniform};

use super::*;

pub(super) fn range(cx: &mut Lowering) -> Lowered {
    let of = cx.type_of(cx.input(0));
    let result = if of.is_float() {
        let [start, limit, step] = bounds::<f64>(cx)?;
        // In f64 for every type, as ONNX's reference counts. In f32 the last element can be lost.
        let len = ((limit - start) / step).ceil();
        ensure!(len.is_finite(), "the range from {start} to {limit} by {step} has no length");
        sequence(cx, len as usize, move |at| start + at as f64 * step)?
    } else {
        let [start, limit, step] = match of {
            ElementType::U64 => bounds::<u64>(cx)?.map(i128::from),
            _ => bounds::<i64>(cx)?.map(i128::from),
        };
        ensure!(step != 0, "the range from {start} to {limit} has a step of 0");
        let len = ((limit - start) * step.signum() + step.abs() - 1).max(0) / step.abs();
        sequence(cx, usize::try_from(len)?, move |at| (start + at as i128 * step) as i64)?
    };
    cast(cx, result, of)
}

fn bounds<T: Element>(cx: &Lowering) -> Result<[T; 3], Fault> {
    match [cx.scalar(0)?, cx.scalar(1)?, cx.scalar(2)?] {
        [Some(start), Some(limit), Some(step)] => Ok([start, limit, step]),
        _ => fail!("its start, limit and step must be scalars"),
    }
}

/// A vector whose elements follow from their positions.
pub(super) fn sequence<T: Element>(
    cx: &mut Lowering,
    len: usize,
    element: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Lowered {
    let step = by_rows("Range", (4.0, 0), move |mut call, first| {
        rows_of(&mut call)?.iter_mut().zip(first..).for_each(|(value, at)| *value = element(at));
        Ok(())
    });
    let result = from_nothing(cx, step, T::TYPE, [len, 1])?;
    cx.reshape(result, &[len])
}

/// Adds a step that reads no tensor.
pub(super) fn from_nothing(
    cx: &mut Lowering,
    step: Operation,
    of: ElementType,
    shape: [usize; 2],
) -> Lowered {
    // Passes expect a step to have a first input.
    let unread = cx.constant(&[false], &[])?;
    Ok(cx.emit_typed(step.into(), &[unread], &[of], &shape)?[0])
}

pub(super) fn random(cx: &mut Lowering, stream: u64) -> Lowered {
    fractions(cx, &sizes_of(&cx.integers(0)?)?, stream)
}

pub(super) fn dropout(cx: &mut Lowering, stream: u64) -> Result<Ids, Fault> {
    let (x, ratio, one) =
        (cx.input(0), cast(cx, cx.input(1), ElementType::F32)?, cx.constant(&[1f32], &[])?);
    let ratio = cx.reshape(ratio, &[])?;
    let sides = [fractions(cx, &cx.shape(0), stream)?, combine(cx, Binary::Sub, one, ratio)?];
    let (kept, share) = (
        emit(cx, Function::Compare(Comparison::Less), &sides, ElementType::Bool)?,
        cast(cx, sides[1], cx.type_of(x))?,
    );
    let choices = [kept, combine(cx, Binary::Div, x, share)?, number(cx, 0.0, x)?];
    Ok(Ids::from_slice(&[emit(cx, Function::Select, &choices, cx.type_of(x))?, kept]))
}

/// Preparing has given the node the run's seed as its last input.
fn fractions(cx: &mut Lowering, shape: &[usize], stream: u64) -> Lowered {
    let seed = cx.input(cx.all_inputs().len() - 1);
    let step = by_rows("Random", (20.0, 0), move |mut call, first| {
        let seed = call.input::<u64>(0)?.iter().fold(0, |key, &seed| mix(key, seed));
        uniform(mix(seed, stream), first, rows_of(&mut call)?);
        Ok(())
    });
    let numbers =
        cx.emit_typed(step.into(), &[seed], &[ElementType::F32], &[checked_len(shape)?, 1])?;
    cx.reshape(numbers[0], shape)
}
