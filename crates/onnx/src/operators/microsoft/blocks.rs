//! ONNX Runtime's products and lookups whose weights are quantised in blocks.

use bandwise_graph::op::{Activations, BlockQuantization, Quantization};
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, single_output};

/// The `accuracy_level` that asks for int8 activations. The others allow half precision at most,
/// and get `f32`.
const INT8_ACCURACY: i64 = 4;

/// The values of bitsandbytes' 4-bit floats that have no sign bit, in units of the largest.
const FP4_MAGNITUDES: [f32; 8] =
    [0.0, 0.0625 / 12.0, 8.0 / 12.0, 1.0, 4.0 / 12.0, 6.0 / 12.0, 2.0 / 12.0, 3.0 / 12.0];
/// The values of NormalFloat4, which are quantiles of the normal distribution.
#[rustfmt::skip]
const NF4_VALUES: [f32; 16] = [
    -1.0, -0.696_192_8, -0.525_073_05, -0.394_917_5,
    -0.284_441_38, -0.184_773_43, -0.091_050_036, 0.0,
    0.079_580_3, 0.160_930_2, 0.246_112_3, 0.337_915_24,
    0.440_709_83, 0.562_617, 0.722_956_84, 1.0,
];

/// The sizes of a matrix of weights, which is stored as `[columns, depth]`.
#[derive(Clone, Copy)]
struct MatrixSizes {
    depth: i64,
    columns: i64,
    block_size: i64,
}

impl MatrixSizes {
    fn read(node: &mut Node) -> Result<Self> {
        let depth = node.required("K", Node::int)?;
        let columns = node.required("N", Node::int)?;
        let block_size = node.required("block_size", Node::int)?;
        if depth < 1 || columns < 1 || block_size < 1 {
            invalid!("K, N and block_size must be positive");
        }
        Ok(Self { depth, columns, block_size })
    }
}

/// Reads the attribute `bits`.
fn read_bits(node: &mut Node) -> Result<usize> {
    let bits = node.size_or("bits", 4)?;
    if !matches!(bits, 2 | 4 | 8) {
        node.report_unsupported(format_args!("bits = {bits}"));
    }
    Ok(bits)
}

/// MatMulNBits: a product with packed weights of 2, 4 or 8 bits, plus a bias.
pub(super) fn matmul_n_bits(node: &mut Node) -> Result<Recipe> {
    const GROUP_INDICES: usize = 4;

    node.require_default("weight_prepacked", 0)?;
    if node.has_input(GROUP_INDICES) {
        node.report_unsupported("g_idx");
    }
    let MatrixSizes { depth, columns, block_size } = MatrixSizes::read(node)?;
    let bits = read_bits(node)?;
    let (Ok(row_len), Ok(block)) = (usize::try_from(depth), usize::try_from(block_size)) else {
        invalid!("K or block_size is too large");
    };
    if matches!(bits, 2 | 4) && !block.is_multiple_of(8 / bits) {
        invalid!("a block of {block} levels of {bits} bits is not whole bytes");
    }
    let mut options = BlockQuantization::new().bits(bits).block(block).row_len(row_len);
    if node.int_or("accuracy_level", 0)? == INT8_ACCURACY {
        options = options.activations(Activations::Int8);
    }

    single_output(move |context| {
        let ([x, levels, scales], [zero_points, _group_indices, bias]) =
            context.required_and_optional_inputs()?;
        let levels = context.reshape_to(levels, &[columns, -1])?;
        let inputs = [Some(x), Some(levels), Some(scales), zero_points];
        let product = context.apply_optional(Op::BlockMatMul(options), &inputs)?;
        context.add_optional(product, bias)
    })
}

/// GatherBlockQuantized: a Gather from a tensor that is quantised in blocks. The result has the type
/// of the scales.
pub(super) fn gather_block_quantized(node: &mut Node) -> Result<Recipe> {
    let gather_axis = node.axis_or("gather_axis", 0)?;
    let quantize_axis = node.axis_or("quantize_axis", 1)?;
    let block = node.size_or("block_size", 128)?;
    let bits = read_bits(node)?;
    if block == 0 {
        invalid!("block_size must be positive");
    }
    // A tensor of 4-bit integers has been widened, and so has an element for each level.
    let data_name = node.proto.inputs.first();
    let is_widened = data_name.is_some_and(|name| node.translation.sub_byte_bits(name).is_some());

    single_output(move |context| {
        let ([data, indices, scales], [zero_points]) = context.required_and_optional_inputs()?;
        let rows = if is_widened {
            let options = Quantization::new().axis(quantize_axis).block(block);
            let inputs = [Some(data), Some(scales), zero_points];
            let table = context.apply_optional(Op::Dequantize(options), &inputs)?;
            context.apply(Op::Gather { axis: gather_axis }, &[table, indices])?
        } else {
            check_byte_axes(context, scales, gather_axis, quantize_axis)?;
            let options = BlockQuantization::new().bits(bits).block(block);
            let inputs = [Some(indices), Some(data), Some(scales), zero_points];
            context.apply_optional(Op::BlockGather(options), &inputs)?
        };
        context.cast_like(rows, scales)
    })
}

/// Checks that a table of bytes is gathered along its first axis and quantised along its last, as
/// the operator demands. The scales have the table's rank, which is known here if they are constant.
fn check_byte_axes(
    context: &ImportContext,
    scales: Value,
    gather_axis: isize,
    quantize_axis: isize,
) -> Result<()> {
    let rank = context.constant_shape(scales).map(|shape| shape.len() as isize);
    let is_first = gather_axis == 0 || rank == Some(gather_axis.saturating_neg());
    let is_last = quantize_axis == -1
        || (quantize_axis > 0 && rank.is_none_or(|rank| quantize_axis == rank - 1));
    if !is_first || !is_last {
        invalid!(
            "uint8 data must be gathered along its first axis and quantised along its last, not \
             along {gather_axis} and {quantize_axis}"
        );
    }
    Ok(())
}

/// MatMulBnb4: a product with bitsandbytes' weights of 4 bits, which become floats.
///
/// The weights are one sequence, cut into blocks without regard to their rows. A byte holds two
/// codes, with the first in its high nibble.
pub(super) fn matmul_bnb4(node: &mut Node) -> Result<Recipe> {
    node.ignore(&["training_mode"]);
    let MatrixSizes { depth, columns, block_size } = MatrixSizes::read(node)?;
    let is_transposed = node.flag_or("transB", true)?;
    let code_values = match node.required("quant_type", Node::int)? {
        0 => [FP4_MAGNITUDES, FP4_MAGNITUDES.map(|magnitude| -magnitude)].concat(),
        1 => NF4_VALUES.to_vec(),
        other => invalid!("quant_type is {other}, but must be 0 for FP4 or 1 for NF4"),
    };
    let Some(len) = depth.checked_mul(columns) else { invalid!("K × N is too large") };

    single_output(move |context| {
        let [x, codes, scales] = context.exact_inputs()?;
        let codes = context.reshape_to(codes, &[(len - 1) / 2 + 1])?;
        let pairs = byte_table(context, &code_values)?;
        let values = context.apply(Op::Gather { axis: 0 }, &[pairs, codes])?;
        let values = first_elements(context, values, len)?;

        let scales = context.cast(scales, ElementType::F32)?;
        let scales = context.reshape_to(scales, &[(len - 1) / block_size + 1, 1])?;
        let block_shape = context.list(&[block_size.min(len)])?;
        let ones = context.full(block_shape, 1.0, scales)?;
        let scales = context.apply(Op::Mul, &[scales, ones])?;
        let scales = first_elements(context, scales, len)?;

        let weights = context.apply(Op::Mul, &[values, scales])?;
        let mut weights = context.reshape_to(weights, &[columns, depth])?;
        if is_transposed {
            weights = context.apply(Op::MatrixTranspose, &[weights])?;
        }
        let wide_x = context.cast(x, ElementType::F32)?;
        let product = context.apply(Op::MatMul, &[wide_x, weights])?;
        context.cast_like(product, x)
    })
}

/// A `[256, 2]` table with the values of the two codes in each byte.
fn byte_table(context: &mut ImportContext, code_values: &[f32]) -> Result<Value> {
    let mut pairs = Vec::new();
    for &first in code_values {
        for &second in code_values {
            pairs.extend([first, second]);
        }
    }
    Ok(context.scope.graph.constant(Tensor::from_vec(pairs, &[256, 2])?))
}

/// The first `len` elements of a tensor, as a vector.
fn first_elements(context: &mut ImportContext, x: Value, len: i64) -> Result<Value> {
    let flat = context.flatten(x)?;
    let start = context.list(&[0i64])?;
    let end = context.list(&[len])?;
    context.apply(Op::Slice, &[flat, start, end])
}
