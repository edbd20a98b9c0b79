//! ONNX Runtime's layers whose weights are stored quantised, and whose results are floats.

use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::operators::quantize::quantize_dynamically;
use crate::operators::recurrent;
use crate::recipe::{Recipe, recipe, single_output};

/// An int8 factor of a product, which stands for `(integers - zero_point) * scale`.
pub(super) struct QuantizedMatrix {
    pub(super) integers: Value,
    pub(super) scale: Value,
    pub(super) zero_point: Option<Value>,
}

/// The exact integer product of two matrices, times both scales. It has the type of the right
/// scale.
pub(super) fn integer_matmul(
    context: &mut ImportContext,
    left: QuantizedMatrix,
    right: QuantizedMatrix,
) -> Result<Value> {
    let left_scale = context.cast(left.scale, ElementType::F32)?;
    let right_scale = context.cast(right.scale, ElementType::F32)?;
    let scale = context.apply(Op::Mul, &[left_scale, right_scale])?;

    let operands = [Some(left.integers), Some(right.integers), left.zero_point, right.zero_point];
    let sums = context.apply_optional(Op::MatMulInteger, &operands)?;
    let sums = context.cast(sums, ElementType::F32)?;
    let product = context.apply(Op::Mul, &[sums, scale])?;
    context.cast_like(product, right.scale)
}

/// MatMulIntegerToFloat: the product of two quantised matrices, plus a float bias.
pub(super) fn matmul_to_float(_: &mut Node) -> Result<Recipe> {
    const LEFT_ZERO_POINT: usize = 4;
    const RIGHT_ZERO_POINT: usize = 5;
    const BIAS: usize = 6;

    single_output(|context| {
        let [left, right, left_scale, right_scale] = context.leading_inputs(3)?;
        let left = QuantizedMatrix {
            integers: left,
            scale: left_scale,
            zero_point: context.input(LEFT_ZERO_POINT),
        };
        let right = QuantizedMatrix {
            integers: right,
            scale: right_scale,
            zero_point: context.input(RIGHT_ZERO_POINT),
        };
        let bias = context.input(BIAS);

        let product = integer_matmul(context, left, right)?;
        context.add_optional(product, bias)
    })
}

/// DynamicQuantizeMatMul: a MatMulIntegerToFloat whose float input is quantised by its own range
/// first.
pub(super) fn dynamic_matmul(_: &mut Node) -> Result<Recipe> {
    const WEIGHT_ZERO_POINT: usize = 3;
    const BIAS: usize = 4;

    single_output(|context| {
        let [x, weights, weight_scale] = context.leading_inputs(2)?;
        let weights = QuantizedMatrix {
            integers: weights,
            scale: weight_scale,
            zero_point: context.input(WEIGHT_ZERO_POINT),
        };
        let bias = context.input(BIAS);

        let x = quantize_dynamically(context, x)?;
        let x = QuantizedMatrix {
            integers: x.integers,
            scale: x.scale,
            zero_point: Some(x.zero_point),
        };
        let product = integer_matmul(context, x, weights)?;
        context.add_optional(product, bias)
    })
}

/// DynamicQuantizeLSTM: an LSTM whose two weights are transposed and quantised. They become floats
/// here, and its other values are not quantised.
pub(super) fn lstm(node: &mut Node) -> Result<Recipe> {
    const INPUT_WEIGHTS: usize = 1;
    const STATE_WEIGHTS: usize = 2;
    // These follow the inputs of a standard LSTM, and each is followed by its zero point.
    const INPUT_WEIGHTS_SCALE: usize = 8;
    const STATE_WEIGHTS_SCALE: usize = 10;

    let float_lstm = recurrent::lstm(node)?;
    recipe(|context| {
        dequantize_lstm_weights(context, INPUT_WEIGHTS, INPUT_WEIGHTS_SCALE)?;
        dequantize_lstm_weights(context, STATE_WEIGHTS, STATE_WEIGHTS_SCALE)?;
        context.inputs.truncate(INPUT_WEIGHTS_SCALE);
        float_lstm(context)
    })
}

/// Replaces the quantised weights at an input's position by the floats that a standard LSTM takes.
fn dequantize_lstm_weights(
    context: &mut ImportContext,
    position: usize,
    scale_position: usize,
) -> Result<()> {
    let inputs =
        [context.input(position), context.input(scale_position), context.input(scale_position + 1)];
    let [Some(integers), Some(scales), Some(zero_points)] = inputs else {
        invalid!("input {position}, its scale or its zero point is missing");
    };

    // Each direction has one scale, or one for each column.
    let directions = context.axis_size(integers, 0)?;
    let row_shape = context.list(&[1i64, -1])?;
    let parameter_shape = context.concat_lists(&[directions, row_shape])?;
    let floats = dequantize_by_arithmetic(context, integers, zero_points, scales, parameter_shape)?;
    context.inputs[position] = Some(context.apply(Op::MatrixTranspose, &[floats])?);
    Ok(())
}

/// `(integers - zero_points) * scales` in `f32`, with the zero points and the scales reshaped to
/// `parameter_shape`.
fn dequantize_by_arithmetic(
    context: &mut ImportContext,
    integers: Value,
    zero_points: Value,
    scales: Value,
    parameter_shape: Value,
) -> Result<Value> {
    let levels = context.cast(integers, ElementType::F32)?;

    let zero_points = context.cast(zero_points, ElementType::F32)?;
    let zero_points = context.reshape(zero_points, parameter_shape)?;
    let centred = context.apply(Op::Sub, &[levels, zero_points])?;

    let scales = context.cast(scales, ElementType::F32)?;
    let scales = context.reshape(scales, parameter_shape)?;
    context.apply(Op::Mul, &[centred, scales])
}

/// MatMulNBits: a product with packed weights of 2, 4 or 8 bits, plus a bias. The weights become
/// floats.
pub(super) fn matmul_n_bits(node: &mut Node) -> Result<Recipe> {
    const ZERO_POINTS: usize = 3;
    const GROUP_INDICES: usize = 4;
    const BIAS: usize = 5;

    node.ignore(&["accuracy_level"]);
    node.require_default("weight_prepacked", 0)?;
    let format = BlockFormat {
        depth: node.required("K", Node::int)?,
        columns: node.required("N", Node::int)?,
        block_size: node.required("block_size", Node::int)?,
        bits: node.int_or("bits", 4)?,
    };
    if !matches!(format.bits, 2 | 4 | 8) {
        node.report_unsupported(format_args!("bits = {}", format.bits));
    } else if node.has_input(GROUP_INDICES) {
        node.report_unsupported("g_idx");
    } else if format.depth < 1 || format.columns < 1 || format.block_size < 1 {
        invalid!("K, N and block_size must be positive");
    }

    single_output(move |context| {
        let [x, packed, scales] = context.leading_inputs(3)?;
        let zero_points = format.zero_points(context, context.input(ZERO_POINTS), scales)?;
        let transposed_weights = format.dequantize(context, packed, zero_points, scales)?;

        let wide_x = context.cast(x, ElementType::F32)?;
        let weights = context.apply(Op::MatrixTranspose, &[transposed_weights])?;
        let product = context.apply(Op::MatMul, &[wide_x, weights])?;
        let product = context.cast_like(product, x)?;
        context.add_optional(product, context.input(BIAS))
    })
}

/// How MatMulNBits stores a matrix of `depth` rows by `columns`.
///
/// The matrix is stored transposed. Each of its columns is padded to whole blocks, and each block
/// has a scale and a zero point. Several integers share a byte, with the first in the lowest bits.
struct BlockFormat {
    depth: i64,
    columns: i64,
    block_size: i64,
    bits: i64,
}

impl BlockFormat {
    fn blocks_per_column(&self) -> i64 {
        (self.depth - 1) / self.block_size + 1
    }

    /// A zero point for each block. They are given as floats, or packed like the weights. By
    /// default they are the middle of the integers' range.
    fn zero_points(
        &self,
        context: &mut ImportContext,
        given: Option<Value>,
        scales: Value,
    ) -> Result<Value> {
        let Some(given) = given else {
            let middle = 1 << (self.bits - 1);
            let shape = context.shape_of(scales)?;
            return context.full(shape, middle as f32, scales);
        };
        if context.element_type(given)?.is_float() {
            return Ok(given);
        }
        let padded = self.unpack(context, given)?;
        self.drop_padding(context, padded, self.blocks_per_column())
    }

    /// The weights in `f32`, as `[columns, depth]`.
    fn dequantize(
        &self,
        context: &mut ImportContext,
        packed: Value,
        zero_points: Value,
        scales: Value,
    ) -> Result<Value> {
        let blocks = self.blocks_per_column();
        let integers = self.unpack(context, packed)?;
        let integers = context.reshape_to(integers, &[self.columns, blocks, self.block_size])?;
        let parameter_shape = context.list(&[self.columns, blocks, 1])?;
        let padded =
            dequantize_by_arithmetic(context, integers, zero_points, scales, parameter_shape)?;
        self.drop_padding(context, padded, self.depth)
    }

    /// Gives each packed integer a byte of its own, as `(byte >> shift) & mask` for each shift.
    fn unpack(&self, context: &mut ImportContext, packed: Value) -> Result<Value> {
        let shifts: Vec<u8> = (0..8).step_by(self.bits as usize).collect();
        let mask = (1 << self.bits) - 1;

        let bytes = context.reshape_to(packed, &[-1, 1])?;
        let shifts = context.list(&shifts)?;
        let shifted = context.apply(Op::ShiftRight, &[bytes, shifts])?;
        context.apply_with_scalar(Op::BitAnd, shifted, mask as f32)
    }

    /// Keeps the first `len` values of each column, as `[columns, len]`.
    fn drop_padding(&self, context: &mut ImportContext, padded: Value, len: i64) -> Result<Value> {
        let by_column = context.reshape_to(padded, &[self.columns, -1])?;
        let starts = context.list(&[0i64, 0])?;
        let ends = context.list(&[self.columns, len])?;
        context.apply(Op::Slice, &[by_column, starts, ends])
    }
}
