//! Quantising and dequantising, and the layers whose weights alone are stored quantised.

use super::*;
use crate::types::sub_byte;

const F32: ElementType = ElementType::F32;

fn options(node: &mut Node) -> Result<Quantization> {
    Ok(Quantization::new().axis(node.axis("axis", 1)?).block(node.size("block_size")?.unwrap_or(0)))
}

pub(super) fn quantize_linear(node: &mut Node) -> Result<Recipe> {
    // One is for 8-bit floats, and the division is always in `f32`.
    node.without_effect(&["saturate", "precision"]);
    let code = node.optional_int("output_dtype")?.filter(|&code| code != 0);
    let (bits, stated) = match code.map(|code| (code, sub_byte(code))) {
        Some((_, Some((bits, of)))) => (Some(bits), Some(of)),
        Some((code, None)) => (None, Some(node.element_type(code))),
        None => (
            node.proto.inputs.get(2).and_then(|zero| node.translation.sub_bytes.get(zero)).copied(),
            None,
        ),
    };
    let op = Op::Quantize(options(node)?.bits(bits));
    recipe(move |site| {
        let [x, scale] = site.leading(1)?;
        let zero = match site.input(2) {
            Some(zero) => zero,
            None => site
                .scalar(0u8)
                .and_then(|zero| site.cast(zero, stated.unwrap_or(ElementType::U8)))?,
        };
        let of = site.graph.element_type(zero)?;
        if let Some(stated) = stated.filter(|&stated| stated != of) {
            invalid!("output_dtype is {stated}, but the zero point is {of}");
        }
        Ok(vec![site.apply(op, &[x, scale, zero])?])
    })
}

pub(super) fn dequantize_linear(node: &mut Node) -> Result<Recipe> {
    let code = node.optional_int("output_dtype")?.filter(|&code| code != 0);
    let (stated, op) = (code.map(|code| node.element_type(code)), Op::Dequantize(options(node)?));
    recipe(move |site| {
        let ([_, scale], floats) = (site.leading(1)?, site.apply_to_inputs(op)?[0]);
        Ok(vec![site.cast(floats, stated.unwrap_or(site.graph.element_type(scale)?))?])
    })
}

/// The bytes, the scale and the zero point that span a tensor's values and zero. If all are zero,
/// the scale is 1.
pub(super) fn dynamically(site: &mut Site, x: Value) -> Result<[Value; 3]> {
    let found = site.apply_optional(Op::ScaleAndZero, &[Some(x)])?;
    let (scale, zero) = (found[0], found[1]);
    Ok([site.apply(Op::Quantize(Quantization::new()), &[x, scale, zero])?, scale, zero])
}

/// The product of two matrices of bytes, in the type of their scales.
pub(super) fn scaled_product(
    site: &mut Site,
    sides: [Value; 2],
    scales: [Value; 2],
    zeros: [Option<Value>; 2],
) -> Result<Value> {
    let wide = [site.cast(scales[0], F32)?, site.cast(scales[1], F32)?];
    let scale = site.apply(Op::Mul, &wide)?;
    let sums = site
        .apply_optional(Op::MatMulInteger, &[Some(sides[0]), Some(sides[1]), zeros[0], zeros[1]])?
        [0];
    let floats = site.cast(sums, F32)?;
    let products = site.apply(Op::Mul, &[floats, scale])?;
    site.cast(products, site.graph.element_type(scales[1])?)
}

pub(super) fn matmul_to_float(_: &mut Node) -> Result<Recipe> {
    recipe(|site| {
        let [left, right, scale, scales] = site.leading(3)?;
        let products =
            scaled_product(site, [left, right], [scale, scales], [site.input(4), site.input(5)])?;
        Ok(vec![site.plus(products, site.input(6))?])
    })
}

pub(super) fn dynamic_matmul(_: &mut Node) -> Result<Recipe> {
    recipe(|site| {
        let [x, weights, scales] = site.leading(2)?;
        let [bytes, scale, zero] = dynamically(site, x)?;
        let products =
            scaled_product(site, [bytes, weights], [scale, scales], [Some(zero), site.input(3)])?;
        Ok(vec![site.plus(products, site.input(4))?])
    })
}

/// `(levels - zeros) * scales` in `f32`, once the last two have been given a shape.
fn spelled_out(
    site: &mut Site,
    [levels, zeros, scales]: [Value; 3],
    shape: Value,
) -> Result<Value> {
    let mut floats = site.cast(levels, F32)?;
    for (op, operand) in [(Op::Sub, zeros), (Op::Mul, scales)] {
        let operand = site.cast(operand, F32).and_then(|it| site.reshape(it, shape))?;
        floats = site.apply(op, &[floats, operand])?;
    }
    Ok(floats)
}

/// An LSTM whose weights are transposed bytes. Its other values are not quantised.
pub(super) fn lstm(node: &mut Node) -> Result<Recipe> {
    let lstm = recurrent::lstm(node)?;
    recipe(|site| {
        for (position, first) in [(1, 8), (2, 10)] {
            let [Some(bytes), Some(scales), Some(zeros)] =
                [position, first, first + 1].map(|at| site.input(at))
            else {
                invalid!("input {position}, its scale or its zero point is missing");
            };
            let sizes = [site.size_of(bytes, 0)?, site.list(&[1i64, -1])?];
            let shape = site.apply(Op::Concat { axis: 0 }, &sizes)?;
            let floats = spelled_out(site, [bytes, zeros, scales], shape)?;
            site.inputs[position] = Some(site.apply(Op::MatrixTranspose, &[floats])?);
        }
        site.inputs.truncate(8);
        lstm(site)
    })
}

/// A product with weights of 2, 4 or 8 bits in blocks along the depth, which become floats.
pub(super) fn matmul_of_bits(node: &mut Node) -> Result<Recipe> {
    node.without_effect(&["accuracy_level"]);
    node.only("weight_prepacked", 0)?;
    let [depth, columns, block] =
        ["K", "N", "block_size"].map(|name| node.required(name, Node::optional_int));
    let (depth, columns, block, bits) =
        (depth?, columns?, block?, node.optional_int("bits")?.unwrap_or(4));
    if ![2, 4, 8].contains(&bits) {
        node.lack(format_args!("bits = {bits}"));
    } else if node.proto.inputs.get(4).is_some_and(|name| !name.is_empty()) {
        node.lack("g_idx");
    } else if [depth, columns, block].iter().any(|&size| size < 1) {
        invalid!("K, N and block_size must be positive");
    }
    recipe(move |site| {
        let ([x, packed, scales], blocks) = (site.leading(3)?, (depth - 1) / block + 1);
        let reshape = || Op::Reshape { zero_copies: false };
        // The first `len` of each row.
        let cut = |site: &mut Site, all, len: i64| {
            let rows = site.along(reshape(), all, &[columns, -1])?;
            let bounds = [rows, site.list(&[0i64, 0])?, site.list(&[columns, len])?];
            site.apply(Op::Slice, &bounds)
        };
        let unpacked = |site: &mut Site, packed| {
            let shifts = Vec::from_iter((0..8u8).step_by(bits as usize));
            let sides = [site.along(reshape(), packed, &[-1, 1])?, site.list(&shifts)?];
            let shifted = site.apply(Op::ShiftRight, &sides)?;
            site.by(Op::BitAnd, shifted, ((1 << bits) - 1) as f32)
        };
        let zeros = match site.input(3) {
            Some(zeros) if site.graph.element_type(zeros)?.is_float() => zeros,
            Some(zeros) => unpacked(site, zeros).and_then(|all| cut(site, all, blocks))?,
            None => site
                .shape_of(scales)
                .and_then(|shape| site.full(shape, (1 << (bits - 1)) as f32, scales))?,
        };
        let levels = unpacked(site, packed)
            .and_then(|all| site.along(reshape(), all, &[columns, blocks, block]))?;
        let shape = site.list(&[columns, blocks, 1])?;
        let floats = spelled_out(site, [levels, zeros, scales], shape)
            .and_then(|all| cut(site, all, depth))?;
        let sides = [site.cast(x, F32)?, site.apply(Op::MatrixTranspose, &[floats])?];
        let products = site
            .apply(Op::MatMul, &sides)
            .and_then(|it| site.cast(it, site.graph.element_type(x)?))?;
        Ok(vec![site.plus(products, site.input(5))?])
    })
}
