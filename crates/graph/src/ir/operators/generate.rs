//! Operators that make a tensor from a few numbers: ranges, random numbers and dropout's mask.

use bandwise_ops::random::{mix, uniform};
use bandwise_ops::{Binary, Comparison};
use bandwise_storage::{Element, ElementType};

use super::axes::{count_steps, to_sizes};
use super::elementwise::{cast, combine, compare, scalar_like, select};
use super::steps::{by_rows, emit_as, emit_without_inputs, output_rows};
use crate::error::{Fault, ensure, fail};
use crate::ir::{Ids, Lowered, Lowering, checked_len};

/// The cost of one element of a range, in simple operations.
const RANGE_OPERATIONS: f64 = 4.0;
/// The cost of one random number, in simple operations.
const RANDOM_OPERATIONS: f64 = 20.0;

/// Lowers `Op::Range`.
pub(super) fn range(cx: &mut Lowering) -> Lowered {
    let element_type = cx.type_of(cx.input(0));
    let result = if element_type.is_float() { float_range(cx)? } else { integer_range(cx)? };
    cast(cx, result, element_type)
}

/// A range of `f64`. ONNX's reference counts in `f64` for every type of float, and a count in `f32`
/// could lose the last element.
fn float_range(cx: &mut Lowering) -> Lowered {
    let [start, limit, step] = range_arguments::<f64>(cx)?;
    let len = ((limit - start) / step).ceil();
    ensure!(len.is_finite(), "the range from {start} to {limit} by {step} has no length");
    tabulate(cx, len as usize, move |index| start + index as f64 * step)
}

/// A range of `i64`. An element that only `u64` holds wraps, and a cast brings it back.
fn integer_range(cx: &mut Lowering) -> Lowered {
    let [start, limit, step] = match cx.type_of(cx.input(0)) {
        ElementType::U64 => range_arguments::<u64>(cx)?.map(i128::from),
        _ => range_arguments::<i64>(cx)?.map(i128::from),
    };
    ensure!(step != 0, "the range from {start} to {limit} has a step of 0");
    let len = usize::try_from(count_steps(start, limit, step))?;
    tabulate(cx, len, move |index| (start + index as i128 * step) as i64)
}

/// The start, the limit and the step of a range.
fn range_arguments<T: Element>(cx: &Lowering) -> Result<[T; 3], Fault> {
    match [cx.scalar(0)?, cx.scalar(1)?, cx.scalar(2)?] {
        [Some(start), Some(limit), Some(step)] => Ok([start, limit, step]),
        _ => fail!("its start, limit and step must be scalars"),
    }
}

/// A vector of `len` elements, each of which is a function of its index.
pub(super) fn tabulate<T: Element>(
    cx: &mut Lowering,
    len: usize,
    element_at: impl Fn(usize) -> T + Send + Sync + 'static,
) -> Lowered {
    let step = by_rows("Range", RANGE_OPERATIONS, move |mut call, first_index| {
        for (element, index) in output_rows(&mut call)?.iter_mut().zip(first_index..) {
            *element = element_at(index);
        }
        Ok(())
    });
    let column = emit_without_inputs(cx, step, T::TYPE, &[len, 1])?;
    cx.reshape(column, &[len])
}

/// The `i64` vector `0, 1, 2, ..` of `len` elements.
pub(super) fn arange(cx: &mut Lowering, len: usize) -> Lowered {
    tabulate(cx, len, |index| index as i64)
}

/// Lowers `Op::Random`.
pub(super) fn random(cx: &mut Lowering, stream: u64) -> Lowered {
    let shape = to_sizes(&cx.integers(0)?)?;
    uniform_numbers(cx, &shape, stream)
}

/// Lowers `Op::Dropout`. Its outputs are the result, and the mask of the elements that were kept.
pub(super) fn dropout(cx: &mut Lowering, stream: u64) -> Result<Ids, Fault> {
    let input = cx.input(0);
    let drop_ratio = cast(cx, cx.input(1), ElementType::F32)?;
    let one = cx.constant(&[1.0f32], &[])?;
    let drop_ratio = cx.reshape(drop_ratio, &[])?;

    let draws = uniform_numbers(cx, &cx.shape(0), stream)?;
    let keep_ratio = combine(cx, Binary::Sub, one, drop_ratio)?;
    let is_kept = compare(cx, Comparison::Less, draws, keep_ratio)?;

    let divisor = cast(cx, keep_ratio, cx.type_of(input))?;
    let scaled = combine(cx, Binary::Div, input, divisor)?;
    let zero = scalar_like(cx, 0.0, input)?;
    let result = select(cx, is_kept, scaled, zero)?;
    Ok(Ids::from_slice(&[result, is_kept]))
}

/// Random `f32` numbers from 0 up to 1, which follow from the run's seed, the stream and their
/// positions.
fn uniform_numbers(cx: &mut Lowering, shape: &[usize], stream: u64) -> Lowered {
    // Preparing the graph has given every random node the run's seed as its last input.
    let seed = cx.input(cx.all_inputs().len() - 1);
    let step = by_rows("Random", RANDOM_OPERATIONS, move |mut call, first_position| {
        let mut key = 0;
        for &word in call.input::<u64>(0)?.iter() {
            key = mix(key, word);
        }
        uniform(mix(key, stream), first_position, output_rows(&mut call)?);
        Ok(())
    });
    let column = emit_as(cx, step, &[seed], ElementType::F32, &[checked_len(shape)?, 1])?;
    cx.reshape(column, shape)
}
