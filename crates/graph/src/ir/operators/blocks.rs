//! Products and lookups whose weights are quantised in blocks.
//!
//! Constant weights are packed when the graph is prepared. Any others are packed here, each time
//! that their values are known.

use std::sync::Arc;

use bandwise_band::Error;
use bandwise_matmul::{Activations, BlockMatrix, Packed};
use bandwise_ops::indexing::position;
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::{AnyTensor, Tensor};

use super::axes::join_shapes;
use super::elementwise::cast;
use super::matmul::multiply_packed;
use super::signature::{Domain, Input, Signature, takes};
use super::steps::{by_rows, emit_as, output_rows};
use crate::error::{Fault, ensure};
use crate::ir::op::BlockQuantization;
use crate::ir::weights::Weights;
use crate::ir::{Lowered, Lowering, checked_len};

/// The input of both operators that holds the levels.
pub(crate) const LEVELS: usize = 1;
/// The input that holds the scales.
pub(crate) const SCALES: usize = 2;
/// The input that holds the zero points. It is optional.
pub(crate) const ZERO_POINTS: usize = 3;

/// The cost of reading one weight from a packed column, in simple operations.
const LOOKUP_OPERATIONS: f64 = 32.0;

pub(super) const MATMUL_SIGNATURE: Signature =
    takes(Domain::Single, &[Input::Data, Input::Int8, Input::Number]).optional(&[Input::Number]);
pub(super) const GATHER_SIGNATURE: Signature =
    takes(Domain::Any, &[Input::Integer, Input::Int8, Input::Number])
        .optional(&[Input::Number])
        .giving(ElementType::F32);

/// The sizes of weights in blocks. Each of their rows becomes a column of the packed matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct BlockFormat {
    rows: usize,
    row_len: usize,
    bits: usize,
    block_len: usize,
    pub(crate) activations: Activations,
}

impl BlockFormat {
    /// The format of levels with this shape, whose first `row_axes` axes run over the rows.
    pub(crate) fn new(
        options: &BlockQuantization,
        shape: &[usize],
        row_axes: usize,
    ) -> Result<Self, Fault> {
        let BlockQuantization { bits, block, .. } = *options;
        ensure!(matches!(bits, 2 | 4 | 8), "its levels have {bits} bits, but must have 2, 4 or 8");
        ensure!(block > 0, "its blocks must not be empty");
        ensure!(
            shape.len() >= 2 && !shape.contains(&0),
            "its levels have shape {shape:?}, but must be rows of bytes"
        );

        let row_bytes = checked_len(&shape[row_axes..])?;
        let row_len = options.row_len.unwrap_or(row_bytes.saturating_mul(8 / bits));
        let block_len = block.min(row_len).max(1);
        let suits_int8 = block_len <= BlockMatrix::MAX_INT8_BLOCK_LEN;
        Ok(Self {
            rows: checked_len(&shape[..row_axes])?,
            row_len,
            bits,
            block_len,
            activations: if suits_int8 { options.activations } else { Activations::Float },
        })
    }

    /// Packs weights that are given as [`BlockQuantization`] describes.
    pub(crate) fn pack(
        &self,
        levels: &AnyTensor,
        scales: &AnyTensor,
        zero_points: Option<&AnyTensor>,
    ) -> Result<Packed<f32>, Fault> {
        let level_type = levels.element_type();
        ensure!(level_type == ElementType::U8, "its levels are {level_type}, but must be u8");
        let levels = row_major::<u8>(levels)?;
        let scales = row_major::<f32>(scales)?;
        let zero_points = zero_points.map(|given| self.unpack_zero_points(given)).transpose()?;
        let matrix = BlockMatrix {
            depth: self.row_len,
            columns: self.rows,
            bits: self.bits,
            block_len: self.block_len,
            levels: as_slice(&levels),
            scales: as_slice(&scales),
            zero_points: zero_points.as_deref(),
        };
        Ok(Packed::from_blocks(&matrix, self.activations)?)
    }

    /// A zero point for each block, row after row.
    fn unpack_zero_points(&self, given: &AnyTensor) -> Result<Vec<f32>, Fault> {
        let given_type = given.element_type();
        if given_type.is_float() {
            return Ok(row_major::<f32>(given)?.to_vec());
        }
        ensure!(
            given_type == ElementType::U8,
            "its zero points are {given_type}, not u8 or floats"
        );

        let per_byte = 8 / self.bits;
        let blocks = self.row_len.div_ceil(self.block_len);
        let row_bytes = blocks.div_ceil(per_byte);
        ensure!(
            row_bytes > 0 && self.rows.checked_mul(row_bytes) == Some(given.len()),
            "its zero points have shape {:?}, but must be {} rows of {row_bytes} bytes",
            given.shape(),
            self.rows
        );

        let mask = u8::MAX >> (8 - self.bits);
        let mut zero_points = Vec::new();
        for row in as_slice(&row_major::<u8>(given)?).chunks_exact(row_bytes) {
            for block in 0..blocks {
                let shift = block % per_byte * self.bits;
                zero_points.push(f32::from((row[block / per_byte] >> shift) & mask));
            }
        }
        Ok(zero_points)
    }
}

/// Packs `[rows, row_len]` integers of one byte each, in 4 bits if they all fit. The scales and the
/// zero points are `[rows, blocks]`.
pub(crate) fn pack_integers(
    integers: &AnyTensor,
    scales: &AnyTensor,
    zero_points: Option<&AnyTensor>,
    block_len: usize,
) -> Result<Packed<f32>, Fault> {
    let rows = integers.shape()[0];
    let row_len = integers.shape()[1];
    let is_signed = integers.element_type() == ElementType::I8;
    let integers = integers.to_row_major()?;
    let bytes = integers.as_bytes().expect("a row-major tensor is one slice");

    // Levels are unsigned, so signed integers and their zero points move up by half their range.
    let offset_for = |bits: usize| if is_signed { 1u8 << (bits - 1) } else { 0 };
    let fits_nibbles = bytes.iter().all(|byte| byte.wrapping_add(offset_for(4)) < 16);
    let bits = if fits_nibbles { 4 } else { 8 };
    let offset = offset_for(bits);

    let mut levels = Vec::new();
    for row in bytes.chunks_exact(row_len) {
        for neighbours in row.chunks(8 / bits) {
            let mut byte = 0;
            for (index, integer) in neighbours.iter().enumerate() {
                byte |= integer.wrapping_add(offset) << (index * bits);
            }
            levels.push(byte);
        }
    }

    let scales = row_major::<f32>(scales)?;
    let mut zero_points = match zero_points {
        Some(given) => row_major::<f32>(given)?.to_vec(),
        None => vec![0.0; scales.len()],
    };
    for zero_point in &mut zero_points {
        *zero_point += f32::from(offset);
    }

    let matrix = BlockMatrix {
        depth: row_len,
        columns: rows,
        bits,
        block_len,
        levels: &levels,
        scales: as_slice(&scales),
        zero_points: Some(&zero_points),
    };
    Ok(Packed::from_blocks(&matrix, Activations::Float)?)
}

/// A tensor as a row-major one of `T`.
fn row_major<T: Element>(tensor: &AnyTensor) -> Result<Tensor<T>, Fault> {
    match tensor.typed::<T>() {
        Ok(typed) => Ok(typed.to_row_major()?),
        Err(_) => Ok(tensor.cast(T::TYPE)?.into_typed::<T>()?.to_row_major()?),
    }
}

fn as_slice<T: Element>(tensor: &Tensor<T>) -> &[T] {
    tensor.as_slice().expect("a row-major tensor is one slice")
}

/// Packs the node's weights, which were not constants when the graph was prepared.
fn pack_inputs(cx: &Lowering, format: BlockFormat) -> Result<Arc<Packed<f32>>, Fault> {
    let known = |value: usize| cx.net.values[value].constant.as_ref().ok_or(Fault::NeedsData);
    let levels = known(cx.input(LEVELS))?;
    let scales = known(cx.input(SCALES))?;
    let zero_points = cx.optional(ZERO_POINTS).map(known).transpose()?;
    Ok(format.pack(levels, scales, zero_points)?.into())
}

/// Lowers `Op::BlockMatMul`. With constant weights, it has become an `Op::MatMul` by now.
pub(super) fn matmul(cx: &mut Lowering, options: &BlockQuantization) -> Lowered {
    let format = BlockFormat::new(options, &cx.shape(LEVELS), 1)?;
    let packed = pack_inputs(cx, format)?;
    multiply_packed(cx, cx.input(0), &packed)
}

/// Lowers `Op::BlockGather`. Its packed weights need not be in blocks, since any table that is tied
/// to a product's weights is read this way.
pub(super) fn gather(cx: &mut Lowering, options: &BlockQuantization) -> Lowered {
    if let Some(Weights::Matrix(packed)) = &cx.node.weights {
        return gather_columns(cx, packed.clone(), &[]);
    }
    ensure!(
        cfg!(feature = "quantized"),
        "this build of Bandwise lacks the Cargo feature `quantized`"
    );
    let shape = cx.shape(LEVELS);
    let row_axes = shape.len().saturating_sub(1);
    let packed = pack_inputs(cx, BlockFormat::new(options, &shape, row_axes)?)?;
    gather_columns(cx, packed, &shape[1..row_axes])
}

/// The entries of a table at the node's indices. An entry is neighbouring columns of `table`, which
/// are laid out in `entry_axes`.
fn gather_columns(cx: &mut Lowering, table: Arc<Packed<f32>>, entry_axes: &[usize]) -> Lowered {
    let [row_len, columns] = table.shape();
    let entry_columns = checked_len(entry_axes)?;
    let entry_count = columns / entry_columns;
    let result_shape = join_shapes(&[&cx.shape(0), entry_axes, &[row_len]]);
    let result_rows = checked_len(&result_shape)? / row_len;

    let indices = cast(cx, cx.input(0), ElementType::I64)?;
    let indices = cx.reshape(indices, &[result_rows / entry_columns, 1])?;
    let step = by_rows("Gather", LOOKUP_OPERATIONS, move |mut call, first_row| {
        let indices = call.any_input(0)?.elements::<i64>()?;
        let rows = output_rows::<f32>(&mut call)?.chunks_exact_mut(row_len);
        for (row, values) in (first_row..).zip(rows) {
            let entry = position(indices[row / entry_columns], entry_count)?;
            let column = entry * entry_columns + row % entry_columns;
            table.read_column(column, values).map_err(|error| Error::invalid("Gather", error))?;
        }
        Ok(())
    });
    let rows = emit_as(cx, step, &[indices], ElementType::F32, &[result_rows, row_len])?;
    cx.reshape(rows, &result_shape)
}
