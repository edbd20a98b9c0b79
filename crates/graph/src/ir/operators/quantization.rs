//! Quantising and dequantising, choosing a scale at run time, and tables of int8 values.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bandwise_band::{Call, Error};
use bandwise_ops::quantization::{Bounds, bounds};
use bandwise_ops::{Binary, Comparison, Unary};
use bandwise_simd::int8::Levels;
use bandwise_storage::ElementType::{self, F32, F64, I8, I16, I32, U8};
use bandwise_tensor::stages::{Function, Lookup, Simple};

use super::axes::{broadcasts_to, resolve_axis};
use super::elementwise::{apply, cast, combine, compare, map, scalar_like, select};
use super::steps::emit_as;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::Quantization;
use crate::ir::{Id, Ids, Lowered, Lowering, Operation, Order, Shape, Traits};

/// Lowers `Op::Quantize`.
pub(super) fn quantize(cx: &mut Lowering, options: &Quantization) -> Lowered {
    let input = cast(cx, cx.input(0), F32)?;
    let scales = cx.input(1);
    let zero_points = cx.input(2);
    let integer_type = cx.type_of(zero_points);
    let (lowest, highest) = integer_range(integer_type, options.bits)?.into_inner();
    if let Ok(known_scales) = cx.data::<f32>(scales) {
        for scale in known_scales.iter() {
            ensure!(scale.is_finite(), "its scale is {scale}, but must be finite");
        }
    }

    let parameters = Parameters::of_node(cx, integer_type, options)?;
    let Parameters { scale, zero_point } = parameters;
    if parameters.suit_int8_kernel(cx, integer_type) {
        let function = Function::Quantize { low: lowest as i16, high: highest as i16 };
        return apply(cx, function, &[input, scale, zero_point], integer_type);
    }

    let ratio = combine(cx, Binary::Div, input, scale)?;
    let rounded = map(cx, Unary::Round, ratio)?;
    let rounded = cast(cx, rounded, exact_float_type(integer_type))?;
    let zero_point = cast(cx, zero_point, exact_float_type(integer_type))?;
    let level = combine(cx, Binary::Add, rounded, zero_point)?;

    // NaN is to become the lowest level. A comparison does that, but a maximum would keep NaN.
    let lowest = scalar_like(cx, lowest as f64, zero_point)?;
    let highest = scalar_like(cx, highest as f64, zero_point)?;
    let is_above_lowest = compare(cx, Comparison::Greater, level, lowest)?;
    let raised = select(cx, is_above_lowest, level, lowest)?;
    let clamped = combine(cx, Binary::Min, raised, highest)?;
    cast(cx, clamped, integer_type)
}

/// Lowers `Op::Dequantize`.
pub(super) fn dequantize(cx: &mut Lowering, options: &Quantization) -> Lowered {
    let input = cx.input(0);
    let integer_type = cx.type_of(input);
    let parameters = Parameters::of_node(cx, integer_type, options)?;
    let Parameters { scale, zero_point } = parameters;
    if parameters.suit_int8_kernel(cx, integer_type) {
        return apply(cx, Function::Dequantize, &[input, scale, zero_point], F32);
    }

    let input = cast(cx, input, exact_float_type(integer_type))?;
    let zero_point = cast(cx, zero_point, exact_float_type(integer_type))?;
    let centred = combine(cx, Binary::Sub, input, zero_point)?;
    let centred = cast(cx, centred, F32)?;
    combine(cx, Binary::Mul, centred, scale)
}

/// The values of an integer type, or of a type like it that has fewer `bits`.
fn integer_range(
    integer_type: ElementType,
    bits: Option<u32>,
) -> Result<RangeInclusive<i64>, Fault> {
    let type_bits = 8 * integer_type.size() as u32;
    let bits = bits.unwrap_or(type_bits);
    ensure!(
        type_bits <= i32::BITS && (1..=type_bits).contains(&bits),
        "it cannot quantise to {bits} bits of {integer_type}"
    );
    let level_count = 1i64 << bits;
    let is_signed = matches!(integer_type, I8 | I16 | I32);
    let lowest = if is_signed { -level_count / 2 } else { 0 };
    Ok(lowest..=lowest + level_count - 1)
}

/// The type of float in which the levels of an integer type are added and subtracted.
fn exact_float_type(integer_type: ElementType) -> ElementType {
    if integer_type.size() < F32.size() { F32 } else { F64 }
}

/// A node's `f32` scale and its zero point, in shapes that broadcast to its first input.
#[derive(Clone, Copy)]
struct Parameters {
    scale: Id,
    zero_point: Id,
}

impl Parameters {
    fn of_node(
        cx: &mut Lowering,
        integer_type: ElementType,
        options: &Quantization,
    ) -> Result<Self, Fault> {
        let scale = cast(cx, cx.input(1), F32)?;
        let zero_point = match cx.optional(2) {
            Some(zero_point) => zero_point,
            None => cx.constant_zeros(integer_type, &[])?,
        };
        Ok(Self {
            scale: make_broadcastable(cx, "scale", scale, options)?,
            zero_point: make_broadcastable(cx, "zero point", zero_point, options)?,
        })
    }

    /// Whether one step can do the work, as it can for int8 with one scale and one zero point.
    fn suit_int8_kernel(self, cx: &Lowering, integer_type: ElementType) -> bool {
        let is_scalar = |value| cx.net.shape(value).is_empty();
        integer_type.size() == 1 && is_scalar(self.scale) && is_scalar(self.zero_point)
    }
}

/// Gives a scale or a zero point a shape that broadcasts to the node's first input. An error calls
/// the parameter by its `role`.
fn make_broadcastable(
    cx: &mut Lowering,
    role: &str,
    parameter: Id,
    options: &Quantization,
) -> Lowered {
    let input_shape = cx.shape(0);
    let shape = cx.shape_of(parameter);
    let has_blocks = options.block > 0;
    let is_per_tensor = cx.net.values[parameter].len() == 1 && (shape.len() < 2 || !has_blocks);
    if is_per_tensor {
        return cx.reshape(parameter, &[]);
    }
    if has_blocks {
        return repeat_over_blocks(cx, role, parameter, options);
    }
    if shape.len() > 1 {
        ensure!(
            broadcasts_to(&shape, &input_shape),
            "its {role} has shape {shape:?}, which does not broadcast to {input_shape:?}"
        );
        return Ok(parameter);
    }

    // A vector lies along the axis.
    let axis = resolve_axis(options.axis, input_shape.len())?;
    let len = input_shape[axis];
    ensure!(
        shape[..] == [len],
        "its {role} has shape {shape:?}, but axis {axis} of {input_shape:?} needs [{len}]"
    );
    let mut along_axis = Shape::from_elem(1, input_shape.len() - axis);
    along_axis[0] = len;
    cx.reshape(parameter, &along_axis)
}

/// Repeats a parameter that has one element for each block, so that it has the input's shape.
fn repeat_over_blocks(
    cx: &mut Lowering,
    role: &str,
    parameter: Id,
    options: &Quantization,
) -> Lowered {
    let input_shape = cx.shape(0);
    let axis = resolve_axis(options.axis, input_shape.len())?;
    let len = input_shape[axis];
    let block_count = len.div_ceil(options.block);
    let block_len = options.block.min(len);

    let given_shape = cx.shape_of(parameter);
    let mut shape = input_shape.clone();
    shape[axis] = block_count;
    ensure!(
        given_shape == shape,
        "its {role} has shape {given_shape:?}, but blocks of {} in {input_shape:?} need {shape:?}",
        options.block
    );

    // A new axis runs over the elements of a block, and is then merged with that of the blocks.
    shape.insert(axis + 1, 1);
    let with_block_axis = cx.reshape(parameter, &shape)?;
    shape[axis + 1] = block_len;
    let repeated = cx.stretch(with_block_axis, &shape)?;
    shape.remove(axis + 1);
    shape[axis] = block_count * block_len;
    let whole_blocks = cx.reshape(repeated, &shape)?;
    // The last block may be a short one.
    cx.narrow(whole_blocks, axis, 0..len)
}

/// Lowers `Op::ScaleAndZero`, to two steps. The first finds the bounds of each row of the input, so
/// that each worker can read the rows that it has just written. The second merges those bounds.
pub(super) fn scale_and_zero(cx: &mut Lowering) -> Result<Ids, Fault> {
    if cx.shape(0).contains(&0) {
        let scale = cx.constant(&[1.0f32], &[])?;
        let zero_point = cx.constant(&[0u8], &[])?;
        return Ok(Ids::from_slice(&[scale, zero_point]));
    }

    let [lows, highs] = row_bounds(cx, cx.input(0))?;
    // The step reads both bounds of every row.
    let operations = (2 * cx.net.values[lows].len()) as f64;
    let stage = Simple::new("ScaleAndZero", operations, choose_scale_and_zero).reading_whole(0);
    let step = Traits::whole("ScaleAndZero", Order::RowMajor).of(stage);
    let outputs = cx.emit_typed(step.into(), &[lows, highs], &[F32, U8], &[1])?;
    let scale = cx.reshape(outputs[0], &[])?;
    let zero_point = cx.reshape(outputs[1], &[])?;
    Ok(Ids::from_slice(&[scale, zero_point]))
}

/// Two vectors, which hold a lower and an upper bound for each row of `input`.
///
/// The rows run along the innermost axis that is longer than 1, not counting the last. If there is
/// no such axis, the whole input is one row.
fn row_bounds(cx: &mut Lowering, input: Id) -> Result<[Id; 2], Fault> {
    let mut shape = cx.shape_of(input);
    let leading_axes = shape.len().saturating_sub(1);
    let row_axis = shape[..leading_axes].iter().rposition(|&len| len > 1);
    let row_count = row_axis.map_or(1, |axis| shape[axis]);
    let row_len = cx.net.values[input].len() / row_count;

    let mut stage = Simple::new("Bounds", row_len as f64, find_bounds);
    for (axis, len) in shape.iter_mut().enumerate() {
        if Some(axis) != row_axis {
            stage = stage.reading_whole(axis);
            *len = 1;
        }
    }
    let step = Traits::whole("Bounds", Order::RowMajor).of(stage);
    let outputs = cx.emit_typed(step.into(), &[input], &[F32, F32], &shape)?;
    let lows = cx.reshape(outputs[0], &[row_count])?;
    let highs = cx.reshape(outputs[1], &[row_count])?;
    Ok([lows, highs])
}

/// Finds the bounds of all of a call's rows together, and writes them for each row, since only the
/// overall bounds matter.
fn find_bounds(mut call: Call<'_>) -> Result<(), Error> {
    let Bounds { low, high } = bounds(call.isa(), call.input(0)?)?;
    // Each use of `output` takes the next output: first the lower bounds, then the upper ones.
    call.output::<f32>()?.fill(low);
    call.output::<f32>()?.fill(high);
    Ok(())
}

/// Writes the scale and the zero point with which the levels of `u8` span the bounds of all rows.
fn choose_scale_and_zero(mut call: Call<'_>) -> Result<(), Error> {
    let low = bounds(call.isa(), call.input(0)?)?.low;
    let high = bounds(call.isa(), call.input(1)?)?.high;
    let level_step = (high - low) / f32::from(u8::MAX);
    let scale = if level_step > 0.0 { level_step } else { 1.0 };
    let levels = Levels { zero: 0, low: 0, high: u8::MAX.into() };
    call.output::<f32>()?.fill(scale);
    call.output::<u8>()?.fill(levels.round(-low / scale));
    Ok(())
}

/// Lowers `Op::Lookup`.
pub(super) fn look_up(cx: &mut Lowering) -> Lowered {
    let table = cx.input(1);
    let Ok(entries) = <[i32; 256]>::try_from(cx.values::<i32>(table)?) else {
        fail!("its table must have 256 entries");
    };
    // The stage holds the bits of each entry, whether that is a `u8` or an `i8`.
    let step = Operation::Lookup(Arc::new(Lookup(entries.map(|entry| entry as u8))));
    emit_as(cx, step, &[cx.input(0)], cx.type_of(table), &cx.shape(0))
}
