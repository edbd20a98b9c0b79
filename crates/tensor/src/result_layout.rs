//! Choosing the layout of a result, so that it keeps its operands' order in memory.

use bandwise_view::{Layout, Shape, broadcast_shapes};

use crate::error::{Error, Result, invalid};

/// A dense layout for `shape`, in the memory order of the first operand that is not broadcast.
pub(crate) fn layout_like(shape: &[usize], operands: &[&Layout]) -> Result<Layout> {
    for operand in operands {
        let is_broadcast = operand.shape() != shape || operand.may_overlap();
        if is_broadcast {
            continue;
        }
        if operand.is_row_major() {
            break;
        }
        return Ok(Layout::dense(shape, &operand.memory_order())?);
    }
    Ok(Layout::row_major(shape)?)
}

/// A dense layout for a result of the input's rank, with its axes in the input's order in memory.
pub(crate) fn layout_in_order_of(input: &Layout, shape: &[usize]) -> Result<Layout> {
    if input.is_row_major() || input.may_overlap() {
        return Ok(Layout::row_major(shape)?);
    }
    Ok(Layout::dense(shape, &input.memory_order())?)
}

/// The layout of a result to which all the operands broadcast. There is at least one operand.
pub(crate) fn broadcast_layout(operation: &'static str, operands: &[&Layout]) -> Result<Layout> {
    let first_shape = operands[0].shape();
    let mut shape = Shape::from_slice(first_shape);
    for operand in operands {
        if operand.shape() != first_shape {
            shape = broadcast_shapes(&shape, operand.shape())
                .map_err(|_| no_common_shape(operation, operands))?;
        }
    }
    layout_like(&shape, operands)
}

fn no_common_shape(operation: &'static str, operands: &[&Layout]) -> Error {
    let shapes: Vec<_> = operands.iter().map(|layout| format!("{:?}", layout.shape())).collect();
    let rule = "counted from the last, their axes must be equal or 1";
    invalid(operation, format_args!("{} do not broadcast: {rule}", shapes.join(" and ")))
}
