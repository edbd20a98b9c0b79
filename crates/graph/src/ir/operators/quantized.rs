//! Quantising, dequantising, and layers of bytes or of `bf16`.

use bandwise_conv::Geometry;
use bandwise_conv::narrow::NarrowFilter;
use bandwise_matmul::raw::narrow::Panels;
use bandwise_simd::Isa;
use bandwise_simd::bytes::Levels;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::{Layer, Lookup, Narrow, Scale};
use bandwise_view::{DynView, Window};

use super::*;
use crate::ir::weights::Weights;

/// The inputs of an integer layer that hold its two zero points, and its scale if it has one.
pub(crate) fn parameters(op: &Op) -> [usize; 3] {
    if matches!(op, Op::ConvInteger(_) | Op::MatMulInteger) { [2, 3, 4] } else { [3, 4, 5] }
}

/// The lowest and the highest value of an integer type, or of fewer bits of it.
pub(crate) fn bounds(of: ElementType, bits: Option<u32>) -> Result<[i64; 2], Fault> {
    let most = 8 * of.size() as u32;
    let bits = bits.unwrap_or(most);
    ensure!(most <= 32 && (1..=most).contains(&bits), "it cannot quantise to {bits} bits of {of}");
    let is_signed = matches!(of, ElementType::I8 | ElementType::I16 | ElementType::I32);
    let low = if is_signed { -(1 << (bits - 1)) } else { 0 };
    Ok([low, low + (1 << bits) - 1])
}

/// A scale or a zero point, in a shape that broadcasts to the first input.
fn spread(cx: &mut Lowering, role: &str, value: Id, options: &op::Quantization) -> Lowered {
    let (shape, own) = (cx.shape(0), cx.shape_of(value));
    if cx.net.values[value].len() == 1 && (own.len() < 2 || options.block == 0) {
        return cx.reshape(value, &[]);
    }
    if options.block == 0 && own.len() > 1 {
        let fits = broadcast(&own, &shape).is_ok_and(|both| both == shape);
        ensure!(fits, "its {role} has shape {own:?}, which does not broadcast to {shape:?}");
        return Ok(value);
    }
    let axis = axis_of(options.axis, shape.len())?;
    if options.block == 0 {
        ensure!(
            own[..] == [shape[axis]],
            "its {role} has shape {own:?}, but axis {axis} of {shape:?} needs [{}]",
            shape[axis]
        );
        let ones = std::iter::repeat_n(1, shape.len() - axis - 1);
        return cx.reshape(value, &own.iter().copied().chain(ones).collect::<Shape>());
    }
    let (mut wanted, block) = (shape.clone(), options.block.min(shape[axis]));
    wanted[axis] = shape[axis].div_ceil(options.block);
    ensure!(
        own == wanted,
        "its {role} has shape {own:?}, but blocks of {} in {shape:?} need {wanted:?}",
        options.block
    );
    wanted.insert(axis + 1, 1);
    let columns = cx.reshape(value, &wanted)?;
    wanted[axis + 1] = block;
    let repeated = cx.stretch(columns, &wanted)?;
    wanted.remove(axis + 1);
    wanted[axis] *= block;
    let whole = cx.reshape(repeated, &wanted)?;
    cx.slice(whole, axis, (0, 1, shape[axis]))
}

/// The scale as `f32`, the zero point, and whether they are one of each for bytes.
fn spread_parameters(
    cx: &mut Lowering,
    of: ElementType,
    options: &op::Quantization,
) -> Result<([Id; 2], bool), Fault> {
    let scale = cast(cx, cx.input(1), ElementType::F32)?;
    let zero = cx.optional(2).map_or_else(|| cx.constant_zeros(of, &[]), Ok)?;
    let both = [spread(cx, "scale", scale, options)?, spread(cx, "zero point", zero, options)?];
    Ok((both, of.size() == 1 && both.iter().all(|&it| cx.net.shape(it).is_empty())))
}

pub(super) fn quantize(cx: &mut Lowering, options: &op::Quantization) -> Lowered {
    let (x, of) = (cast(cx, cx.input(0), ElementType::F32)?, cx.type_of(cx.input(2)));
    let ([low, high], known) = (bounds(of, options.bits)?, cx.data::<f32>(cx.input(1)).ok());
    if let Some(scale) = known.iter().flatten().find(|scale| !scale.is_finite()) {
        fail!("its scale is {scale}, but must be finite");
    }
    let ([scale, zero], is_simple) = spread_parameters(cx, of, options)?;
    if is_simple {
        return emit(cx, Function::Quantize([low as i16, high as i16]), &[x, scale, zero], of);
    }
    let ratio = combine(cx, Binary::Div, x, scale)?;
    let rounded = map(cx, Unary::Round, ratio)?;
    let exact = if of.size() < 4 { ElementType::F32 } else { ElementType::F64 };
    let [rounded, zero] = [cast(cx, rounded, exact)?, cast(cx, zero, exact)?];
    let (sum, low, high) = (
        combine(cx, Binary::Add, rounded, zero)?,
        number(cx, low as f64, zero)?,
        number(cx, high as f64, zero)?,
    );
    let is_above =
        emit(cx, Function::Compare(Comparison::Greater), &[sum, low], ElementType::Bool)?;
    let raised = emit(cx, Function::Select, &[is_above, sum, low], exact)?;
    let clamped = combine(cx, Binary::Min, raised, high)?;
    cast(cx, clamped, of)
}

pub(super) fn dequantize(cx: &mut Lowering, options: &op::Quantization) -> Lowered {
    let (x, of) = (cx.input(0), cx.type_of(cx.input(0)));
    let ([scale, zero], is_simple) = spread_parameters(cx, of, options)?;
    if is_simple {
        return emit(cx, Function::Dequantize, &[x, scale, zero], ElementType::F32);
    }
    let exact = if of.size() < 4 { ElementType::F32 } else { ElementType::F64 };
    let [x, zero] = [cast(cx, x, exact)?, cast(cx, zero, exact)?];
    let centred = combine(cx, Binary::Sub, x, zero)?;
    let centred = cast(cx, centred, ElementType::F32)?;
    combine(cx, Binary::Mul, centred, scale)
}

/// Each region of rows gives its own bounds for all of them, so workers read what they have written.
pub(super) fn scale_and_zero(cx: &mut Lowering) -> Result<Ids, Fault> {
    let (x, mut shape) = (cx.input(0), cx.shape(0));
    if shape.contains(&0) {
        return Ok(Ids::from_slice(&[cx.constant(&[1.0f32], &[])?, cx.constant(&[0u8], &[])?]));
    }
    let (len, rows) = (cx.net.values[x].len(), shape.iter().rev().skip(1).position(|&len| len > 1));
    let rows = rows.map(|back| shape.len() - 2 - back);
    let each = len / rows.map_or(1, |axis| shape[axis]);
    let mut bounds = Simple::new("Bounds", each as f64, |mut call| {
        let bounds = bandwise_ops::raw::bounds(call.isa(), call.input(0)?)?;
        bounds.into_iter().try_for_each(|bound| call.output().map(|mut out| out.fill(bound)))
    });
    for axis in (0..shape.len()).filter(|&axis| Some(axis) != rows) {
        (bounds, shape[axis]) = (bounds.reading_whole(axis), 1);
    }
    let step = Traits::whole("Bounds", Order::RowMajor).of(bounds);
    let mut bounds = cx.emit_typed(step.into(), &[x], &[ElementType::F32; 2], &shape)?;
    for bound in &mut bounds {
        *bound = cx.reshape(*bound, &[len / each])?;
    }
    let choose = Simple::new("ScaleAndZero", (2 * len / each) as f64, |mut call| {
        let [low, _] = bandwise_ops::raw::bounds(call.isa(), call.input(0)?)?;
        let [_, high] = bandwise_ops::raw::bounds(call.isa(), call.input(1)?)?;
        let scale = Some((high - low) / 255.0).filter(|&scale| scale > 0.0).unwrap_or(1.0);
        call.output()?.fill(scale);
        call.output()?.fill(Levels { zero: 0, low: 0, high: 255 }.round(-low / scale));
        Ok(())
    });
    let step = Traits::whole("ScaleAndZero", Order::RowMajor).of(choose.reading_whole(0));
    let both = cx.emit_typed(step.into(), &bounds, &[ElementType::F32, ElementType::U8], &[1])?;
    both.into_iter().map(|value| cx.reshape(value, &[])).collect()
}

pub(super) fn look_up(cx: &mut Lowering) -> Lowered {
    let (entries, shape) = (cx.values::<i32>(cx.input(1))?, cx.shape(0));
    let Ok(table) = <[i32; 256]>::try_from(entries) else {
        fail!("its table must have 256 entries")
    };
    let step = Operation::Lookup(Arc::new(Lookup(table.map(|entry| entry as u8))));
    Ok(cx.emit_typed(step.into(), &[cx.input(0)], &[cx.type_of(cx.input(1))], &shape)?[0])
}

/// Packs bytes, or floats as `bf16`: a matrix, or else a filter. Bytes have one zero point, or one
/// for each output channel.
pub(crate) fn pack(
    isa: Isa,
    weights: &AnyTensor,
    geometry: Option<Geometry>,
    zeros: &[i32],
) -> Result<Weights, Fault> {
    let weights = if weights.rank() == 5 { weights.to_row_major()? } else { weights.clone() };
    let weights = DynView::from(weights.view());
    let shape = Box::<[usize]>::from(weights.shape());
    let columns = match geometry {
        Some(geometry) => {
            if geometry.transposed {
                shape[1] * geometry.groups
            } else {
                shape[0]
            }
        }
        None => shape[1],
    };
    let count = zeros.len();
    ensure!(
        count == 1 || count == columns,
        "its weights have {count} zero points for {columns} channels"
    );
    let zeros = &Vec::from_iter(zeros.iter().copied().cycle().take(columns));
    let Some(geometry) = geometry else {
        let panels = Panels::new(isa, &weights.permute(&[1, 0])?, shape[0].max(1), zeros, false)?;
        return Ok(Weights::NarrowMatrix(panels.into()));
    };
    let weights = match shape[..] {
        [_, _, _] => weights.insert_axis(2)?,
        [outputs, inputs, depth, rows, columns] => {
            weights.reshape(&[outputs, inputs * depth, rows, columns])?
        }
        _ => weights,
    };
    Ok(Weights::NarrowFilter(NarrowFilter::new(isa, weights, geometry, zeros)?.into(), shape))
}

/// The weights of an integer layer, packed now that they are known.
pub(super) fn pack_input(cx: &Lowering, geometry: Option<Geometry>) -> Result<Weights, Fault> {
    let [_, zeros, _] = parameters(&cx.node.op);
    let zeros = match cx.optional(zeros) {
        Some(zeros) => cx.data(zeros)?.to_vec(),
        None => vec![0],
    };
    let weights = cx.net.values[cx.input(1)].constant.as_ref().ok_or(Fault::NeedsData)?;
    pack(cx.target.options.isa, weights, geometry, &zeros)
}

/// Lowers [`Op::IntegerLayer`], whether or not its weights have been packed yet.
pub(super) fn integer_layer(cx: &mut Lowering) -> Lowered {
    let [_, _, scales] = parameters(&cx.node.op);
    ensure!(cx.optional(scales).is_some(), "its scales are missing");
    if *cx.node.op.layer() != Op::MatMul {
        return conv::conv(cx);
    }
    let weights = match &cx.node.weights {
        Some(packed) => packed.clone(),
        None => {
            let shape = cx.shape(1);
            ensure!(shape.len() == 2, "its weights {shape:?} must be a matrix");
            pack_input(cx, None)?
        }
    };
    let Weights::NarrowMatrix(panels) = weights else { fail!("its weights are not bytes") };
    multiply(cx, &panels)
}

/// The zero point of the node's first input, if it has one.
pub(super) fn input_zero(cx: &Lowering) -> Option<Id> {
    let [zero, _, _] = parameters(&cx.node.op);
    cx.optional(zero)
}

/// The node's stage. The input's zero point joins the operands, unless it is known.
pub(super) fn stage(
    cx: &mut Lowering,
    layer: Layer,
    zero: Option<Id>,
    operands: &mut Ids,
) -> Result<(Narrow, ElementType), Fault> {
    let [_, _, scale] = parameters(&cx.node.op);
    let mut narrow = Narrow::new(layer, Some(0), Scale::None);
    if let Some(value) = zero {
        ensure!(
            cx.net.values[value].len() == 1,
            "its zero point has shape {:?}, but must be a scalar",
            cx.shape_of(value)
        );
        narrow.zero = cx.data(value).ok().map(|known| known.to_vec()[0]);
        if narrow.zero.is_none() {
            operands.push(cx.reshape(value, &[])?);
        }
    }
    if let Some(scale) = cx.optional(scale) {
        narrow.scale = Scale::Known(cx.values(scale)?.into());
    }
    let of = if narrow.gives_floats() { ElementType::F32 } else { ElementType::I32 };
    Ok((narrow, of))
}

/// A volume as a batch of images, one for each of `planes` of the output. Each channel becomes one
/// for each tap along the depth.
pub(super) fn depth_as_channels(cx: &mut Lowering, window: Window, planes: usize) -> Lowered {
    let (x, mut shape) = (cx.input(0), cx.shape(0));
    let zero = cx.optional(2).map_or_else(|| cx.constant_zeros(cx.type_of(x), &[]), Ok)?;
    let mut border = |planes| {
        shape[2] = planes;
        cx.reshape(zero, &[]).and_then(|zero| cx.stretch(zero, &shape))
    };
    let parts = [border(window.pad_before)?, x, border(window.pad_after)?];
    let padded = shape::concat(cx, &parts, 2)?;
    let (mut taps, [batch, channels, rows, columns]) =
        (Vec::new(), [0, 1, 3, 4].map(|axis| shape[axis]));
    for tap in 0..window.size {
        let slice = cx.slice(padded, 2, (tap * window.dilation, window.stride as isize, planes))?;
        let slice = cx.permute(slice, &[0, 2, 1, 3, 4])?;
        taps.push(cx.reshape(slice, &[batch, planes, channels, 1, rows, columns])?);
    }
    let joined = shape::concat(cx, &taps, 3)?;
    cx.reshape(joined, &[batch * planes, channels * window.size, rows, columns])
}

/// The product of the first input and packed weights.
pub(super) fn multiply(cx: &mut Lowering, panels: &Arc<Panels>) -> Lowered {
    multiply_bytes(cx, cx.input(0), input_zero(cx), panels)
}

/// The product of `left - zero` and packed weights.
fn multiply_bytes(cx: &mut Lowering, left: Id, zero: Option<Id>, panels: &Arc<Panels>) -> Lowered {
    let (mut shape, right) = (cx.shape_of(left), panels.shape());
    let result = bandwise_tensor::matmul_shape(&shape, &right)?;
    if shape.len() == 1 {
        shape.insert(0, 1);
    }
    let (rank, mut operands) = (shape.len(), Ids::from_elem(cx.reshape(left, &shape)?, 1));
    let (narrow, of) = stage(cx, Layer::MatMul(panels.clone(), rank), zero, &mut operands)?;
    shape[rank - 1] = right[1];
    let sums = cx.emit_typed(Operation::Narrow(narrow.into()).into(), &operands, &[of], &shape)?;
    cx.reshape(sums[0], &result)
}

/// As [`multiply`], with a zero point for each row. The kernel takes one for all rows, so each row's
/// is subtracted afterwards, times the sums of the weights' columns.
fn multiply_with_row_zeros(cx: &mut Lowering, zeros: Id, panels: &Arc<Panels>) -> Lowered {
    let left = cx.input(0);
    let zeros = broadcastable_zeros(cx, zeros, 0)?;
    let sums = multiply_bytes(cx, left, None, panels)?;
    let [depth, _] = panels.shape();
    let ones = cx.constant(&vec![1u8; depth], &[depth])?;
    let column_sums = multiply_bytes(cx, ones, None, panels)?;
    let offsets = combine(cx, Binary::Mul, zeros, column_sums)?;
    combine(cx, Binary::Sub, sums, offsets)
}

/// The zero points of a product's operand, as `i32` that broadcast to it. They may differ between
/// matrices, and between the rows of operand 0 or the columns of operand 1.
fn broadcastable_zeros(cx: &mut Lowering, zeros: Id, operand: usize) -> Lowered {
    let given = cx.shape_of(zeros);
    let shape = cx.shape(operand);
    let mut own = given.clone();
    match own[..] {
        [1] => own.clear(),
        [_] if operand == 0 => own.push(1),
        _ => {}
    }
    let is_same_along_depth = own.iter().nth_back(operand).is_none_or(|&len| len == 1);
    let fits = is_same_along_depth && broadcast(&own, &shape).is_ok_and(|both| both == shape);
    ensure!(fits, "zero points of shape {given:?} do not suit an operand of {shape:?}");
    let zeros = cast(cx, zeros, ElementType::I32)?;
    cx.reshape(zeros, &own)
}

/// What was not packed is an ordinary product of `i32`.
pub(super) fn matmul(cx: &mut Lowering) -> Lowered {
    if let Some(Weights::NarrowMatrix(panels)) = &cx.node.weights {
        return match input_zero(cx) {
            Some(zeros) if cx.net.values[zeros].len() != 1 => {
                multiply_with_row_zeros(cx, zeros, panels)
            }
            _ => multiply(cx, panels),
        };
    }
    let (depth, most) = (cx.shape(0).last().copied().unwrap_or(0), Panels::SAFE_DEPTH);
    ensure!(depth <= most, "a sum of {depth} products could overflow i32; the limit is {most}");
    let mut sides = [cx.input(0), cx.input(1)];
    for (at, side) in sides.iter_mut().enumerate() {
        *side = cast(cx, *side, ElementType::I32)?;
        let Some(zeros) = cx.optional(2 + at) else { continue };
        let zeros = broadcastable_zeros(cx, zeros, at)?;
        *side = combine(cx, Binary::Sub, *side, zeros)?;
    }
    super::matmul::multiply(cx, &sides, None)
}
