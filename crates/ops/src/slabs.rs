//! Cutting the operands of softmax and layer norm into slabs of whole rows, whose scratch fits the
//! stack. This serves the layouts that have no contiguous rows.

use bandwise_simd::{Isa, LANES};
use bandwise_view::{Layout, Shape, View, ViewMut};

use crate::copy::copy;
use crate::erased::{Input, Output};
use crate::error::Result;
use crate::nest::pieces;
use crate::operand::Operand;
use crate::rows::ContiguousRows;
use crate::stack::with_buffer;

/// The most rows in a [`Slab`].
const MAX_SLAB_ROWS: usize = 1024;

/// The most elements that [`for_each_transposed`] copies at once.
const MAX_TRANSPOSED: usize = 16384;

/// Some whole rows of each operand.
pub(crate) struct Slab<'a, 'b, const N: usize> {
    pub(crate) inputs: &'a [Operand<'b, f32>; N],
    pub(crate) output: ViewMut<'a, f32>,
    /// Scratch for two statistics of each row, in a shape that broadcasts to the slab's.
    pub(crate) statistics: [ViewMut<'a, f32>; 2],
}

/// Covers operands of one shape, which is not empty, with slabs. A row spans `axes`.
pub(crate) fn for_each_slab<const N: usize>(
    inputs: &[Operand<'_, f32>; N],
    mut output: ViewMut<'_, f32>,
    axes: &[usize],
    visit: &mut dyn FnMut(Slab<'_, '_, N>) -> Result<()>,
) -> Result<()> {
    let mut statistics_shape = Shape::from_slice(output.shape());
    for &axis in axes {
        statistics_shape[axis] = 1;
    }
    let rows: usize = statistics_shape.iter().product();
    let memory_order = output.layout().memory_order();

    // With too many rows, cut the slowest axis that can be cut, and start again on each piece.
    if rows > MAX_SLAB_ROWS
        && let Some(&axis) = memory_order.iter().find(|&&axis| statistics_shape[axis] > 1)
    {
        let len = statistics_shape[axis];
        let rows_per_index = rows / len;
        for piece in pieces(0..len, (MAX_SLAB_ROWS / rows_per_index).max(1)) {
            let mut input_pieces = inputs.clone();
            for input in &mut input_pieces {
                *input = input.narrow(axis, piece.clone())?;
            }
            for_each_slab(&input_pieces, output.reborrow().narrow(axis, piece)?, axes, visit)?;
        }
        return Ok(());
    }

    let layout = Layout::dense(&statistics_shape, &memory_order)?;
    with_buffer::<f32, { 2 * MAX_SLAB_ROWS }, _>(2 * rows, |scratch| {
        let (first, second) = scratch.split_at_mut(rows);
        let statistics =
            [ViewMut::from_layout(first, layout.clone())?, ViewMut::from_layout(second, layout)?];
        visit(Slab { inputs, output: output.reborrow(), statistics })
    })
}

/// Whether an output's rows along `axis` suit [`for_each_transposed`]: they are contiguous, at
/// least a vector long, and so short that a vector's worth of them fits the buffer.
pub(crate) fn suits_transposing(output: &ViewMut<'_, f32>, axis: usize) -> bool {
    let row_len = output.shape()[axis];
    output.strides()[axis] == 1 && (LANES..=MAX_TRANSPOSED / LANES).contains(&row_len)
}

/// Covers operands that [suit transposing](suits_transposing) with rows along `axis`. The input's
/// rows are first copied to a buffer, in which they are contiguous.
pub(crate) fn for_each_transposed(
    isa: Isa,
    input: &View<'_, f32>,
    output: ViewMut<'_, f32>,
    axis: usize,
    visit: &dyn Fn(ContiguousRows<'_>),
) -> Result<()> {
    let capacity = input.len().min(MAX_TRANSPOSED);
    with_buffer::<f32, MAX_TRANSPOSED, _>(capacity, |buffer| {
        transpose_parts(isa, input, output, axis, buffer, visit)
    })
}

/// The body of [`for_each_transposed`], which cuts the operands until the input fits `buffer`.
fn transpose_parts(
    isa: Isa,
    input: &View<'_, f32>,
    mut output: ViewMut<'_, f32>,
    axis: usize,
    buffer: &mut [f32],
    visit: &dyn Fn(ContiguousRows<'_>),
) -> Result<()> {
    let shape = input.shape();
    let can_be_cut = |other: usize| other != axis && shape[other] > 1;

    // With too many elements, cut the slowest axis that can be cut, and start again on each piece.
    if input.len() > buffer.len()
        && let Some(&outer) = input.layout().memory_order().iter().find(|&&other| can_be_cut(other))
    {
        let elements_per_index = input.len() / shape[outer];
        let fitting = (buffer.len() / elements_per_index).max(1);
        // Whole vectors of rows leave no lane of a transposition empty.
        let piece_len = if fitting > LANES { fitting / LANES * LANES } else { fitting };
        for piece in pieces(0..shape[outer], piece_len) {
            let input = input.clone().narrow(outer, piece.clone())?;
            let output = output.reborrow().narrow(outer, piece)?;
            transpose_parts(isa, &input, output, axis, buffer, visit)?;
        }
        return Ok(());
    }

    let mut order: Shape = (0..shape.len()).filter(|&other| other != axis).collect();
    order.push(axis);
    let mut transposed = ViewMut::from_layout(buffer, Layout::dense(shape, &order)?)?;
    copy(isa, input.clone(), transposed.reborrow())?;
    let transposed = transposed.into_view();
    let rows = ContiguousRows::find(
        Some(Input::new(&transposed)),
        Output::new(&mut output),
        axis..axis + 1,
    );
    visit(rows.expect("the rows are long enough, and are contiguous in the buffer and the output"));
    Ok(())
}
