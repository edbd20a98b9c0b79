//! The operators that quantise and dequantise a tensor.

use bandwise_graph::op::Quantization;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, recipe, single_output};
use crate::types::{self, UNDEFINED};

/// QuantizeLinear, from opset 10, and ONNX Runtime's. The result has the type of the zero point, or
/// else the stated type, or else `u8`.
pub(super) fn quantize_linear(node: &mut Node) -> Result<Recipe> {
    // `saturate` concerns 8-bit floats, and the division is always done in `f32`.
    node.ignore(&["saturate", "precision"]);
    let QuantizedType { stated_type, sub_byte_bits } = QuantizedType::read(node)?;
    let op = Op::Quantize(read_options(node)?.bits(sub_byte_bits));
    single_output(move |context| {
        let ([x, scale], [zero_point]) = context.required_and_optional_inputs()?;
        let zero_point = match zero_point {
            Some(zero_point) => zero_point,
            None => {
                let zero = context.scalar(0u8)?;
                context.cast(zero, stated_type.unwrap_or(ElementType::U8))?
            }
        };
        let zero_point_type = context.element_type(zero_point)?;
        if let Some(stated_type) = stated_type
            && stated_type != zero_point_type
        {
            invalid!("output_dtype is {stated_type}, but the zero point is {zero_point_type}");
        }
        context.apply(op, &[x, scale, zero_point])
    })
}

/// What a QuantizeLinear node says about the type of its result.
struct QuantizedType {
    /// The type in the attribute `output_dtype`, widened if it has under 8 bits.
    stated_type: Option<ElementType>,
    /// The width to saturate to, if the result has under 8 bits. It comes from the stated type, or
    /// without one from the zero point's type.
    sub_byte_bits: Option<u32>,
}

impl QuantizedType {
    fn read(node: &mut Node) -> Result<Self> {
        let code = node.int_or("output_dtype", UNDEFINED)?;
        if code == UNDEFINED {
            let zero_point_name = node.proto.inputs.get(2);
            let sub_byte_bits =
                zero_point_name.and_then(|name| node.translation.sub_byte_bits(name));
            Ok(Self { stated_type: None, sub_byte_bits })
        } else if let Some(sub_byte) = types::sub_byte_type(code) {
            Ok(Self { stated_type: Some(sub_byte.widened), sub_byte_bits: Some(sub_byte.bits) })
        } else {
            Ok(Self { stated_type: Some(node.decode_type(code)), sub_byte_bits: None })
        }
    }
}

/// DequantizeLinear, from opset 10, and ONNX Runtime's. The result has the stated type, or else
/// that of the scale.
pub(super) fn dequantize_linear(node: &mut Node) -> Result<Recipe> {
    let stated_type = match node.int_or("output_dtype", UNDEFINED)? {
        UNDEFINED => None,
        code => Some(node.decode_type(code)),
    };
    let op = Op::Dequantize(read_options(node)?);
    single_output(move |context| {
        let ([_integers, scale], [_zero_point]) = context.required_and_optional_inputs()?;
        let floats = context.add_node_on_inputs(op)?[0];
        match stated_type {
            Some(stated_type) => context.cast(floats, stated_type),
            None => context.cast_like(floats, scale),
        }
    })
}

fn read_options(node: &mut Node) -> Result<Quantization> {
    let axis = node.axis_or("axis", 1)?;
    // A block size of 0 means that the scale is not given by blocks.
    let block_size = node.size_or("block_size", 0)?;
    Ok(Quantization::new().axis(axis).block(block_size))
}

/// DynamicQuantizeLinear, from opset 11.
pub(super) fn dynamic_quantize_linear(_: &mut Node) -> Result<Recipe> {
    recipe(|context| {
        let [x] = context.exact_inputs()?;
        let quantized = quantize_dynamically(context, x)?;
        Ok(vec![quantized.integers, quantized.scale, quantized.zero_point])
    })
}

/// A tensor that is quantised by its own range.
pub(super) struct DynamicallyQuantized {
    pub(super) integers: Value,
    pub(super) scale: Value,
    pub(super) zero_point: Value,
}

/// Quantises `x` to `u8`, with the scale and the zero point that span its values and zero. If all
/// its values are zero, the scale is 1.
pub(super) fn quantize_dynamically(
    context: &mut ImportContext,
    x: Value,
) -> Result<DynamicallyQuantized> {
    let parameters = context.add_node(Op::ScaleAndZero, &[Some(x)])?;
    let scale = parameters[0];
    let zero_point = parameters[1];
    let integers = context.apply(Op::Quantize(Quantization::new()), &[x, scale, zero_point])?;
    Ok(DynamicallyQuantized { integers, scale, zero_point })
}
