//! Operators that make a tensor from attributes, a shape or a few numbers.

use bandwise_graph::Op;

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, direct, with_inputs};

/// Constant, in every opset. Its value is in one of six attributes.
pub(super) fn constant(node: &mut Node) -> Result<Recipe> {
    let dense = node.tensor("value")?;
    let sparse = node.tensor("sparse_value")?;
    if let Some(tensor) = dense.or(sparse) {
        let position = node.request_tensor(*tensor);
        with_inputs(move |context, []| context.requested_tensor(position))
    } else if let Some(value) = node.float("value_float")? {
        with_inputs(move |context, []| context.scalar(value))
    } else if let Some(value) = node.int("value_int")? {
        with_inputs(move |context, []| context.scalar(value))
    } else if let Some(values) = node.floats("value_floats")? {
        with_inputs(move |context, []| context.list(&values))
    } else if let Some(values) = node.ints("value_ints")? {
        with_inputs(move |context, []| context.list(&values))
    } else {
        with_inputs(|_, []| invalid!("it has no value"))
    }
}

/// ConstantOfShape, from opset 9: a scalar, by default an `f32` zero, broadcast to a shape.
pub(super) fn constant_of_shape(node: &mut Node) -> Result<Recipe> {
    let mut value_position = None;
    if let Some(mut tensor) = node.tensor("value")? {
        if tensor.shape.iter().any(|&size| size != 1) {
            invalid!("its value must be one element, but has shape {:?}", tensor.shape);
        }
        // It is read as a scalar, so that it adds no axes to the result.
        tensor.shape.clear();
        value_position = Some(node.request_tensor(*tensor));
    }
    with_inputs(move |context, [shape]| {
        let value = match value_position {
            Some(position) => context.requested_tensor(position)?,
            None => context.scalar(0.0f32)?,
        };
        context.apply(Op::Expand, &[value, shape])
    })
}

/// Range, from opset 11.
pub(super) fn range(node: &mut Node) -> Result<Recipe> {
    // Floats of every type are counted in `f64`.
    node.ignore(&["stash_type"]);
    direct(Op::Range)
}

/// EyeLike, from opset 9: ones where the upper and the lower triangle of diagonal `k` overlap.
pub(super) fn eye_like(node: &mut Node) -> Result<Recipe> {
    let output_type = node.element_type("dtype")?;
    let diagonal = node.int_or("k", 0)?;
    with_inputs(move |context, [x]| {
        let shape = context.shape_of(x)?;
        let diagonal = context.scalar(diagonal)?;
        let ones = context.full(shape, 1.0, x)?;
        let upper = context.apply(Op::Triangle { upper: true }, &[ones, diagonal])?;
        let eye = context.apply(Op::Triangle { upper: false }, &[upper, diagonal])?;
        match output_type {
            Some(output_type) => context.cast(eye, output_type),
            None => Ok(eye),
        }
    })
}
