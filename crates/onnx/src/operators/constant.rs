//! Operators that make a tensor from nothing.

use super::*;

pub(super) fn constant(node: &mut Node) -> Result<Recipe> {
    if let Some(tensor) = node.tensor("value")?.or(node.tensor("sparse_value")?) {
        let position = node.store(*tensor);
        with_inputs(move |site, []| Ok(site.stored(position)))
    } else if let Some(value) = node.optional_float("value_float")? {
        with_inputs(move |site, []| site.scalar(value))
    } else if let Some(value) = node.optional_int("value_int")? {
        with_inputs(move |site, []| site.scalar(value))
    } else if let Some(values) = node.floats("value_floats")? {
        with_inputs(move |site, []| site.list(&values))
    } else if let Some(values) = node.ints("value_ints")? {
        with_inputs(move |site, []| site.list(&values))
    } else {
        with_inputs(|_, []| invalid!("it has no value"))
    }
}

pub(super) fn constant_of_shape(node: &mut Node) -> Result<Recipe> {
    let mut stored = None;
    if let Some(mut tensor) = node.tensor("value")? {
        if tensor.shape.iter().any(|&size| size != 1) {
            invalid!("its value must be one element, but has shape {:?}", tensor.shape);
        }
        tensor.shape.clear();
        stored = Some(node.store(*tensor));
    }
    with_inputs(move |site, [shape]| {
        let value = if let Some(at) = stored { site.stored(at) } else { site.scalar(0.0f32)? };
        site.apply(Op::Expand, &[value, shape])
    })
}

pub(super) fn range(node: &mut Node) -> Result<Recipe> {
    // Floats of every type are counted in `f64`.
    node.without_effect(&["stash_type"]);
    direct(Op::Range)
}

pub(super) fn eye_like(node: &mut Node) -> Result<Recipe> {
    let (of, diagonal) = (node.optional_type("dtype")?, node.optional_int("k")?.unwrap_or(0));
    with_inputs(move |site, [x]| {
        let (shape, diagonal) = (site.shape_of(x)?, site.scalar(diagonal)?);
        let ones = site.full(shape, 1.0, x)?;
        let upper = site.apply(Op::Triangle { upper: true }, &[ones, diagonal])?;
        let eye = site.apply(Op::Triangle { upper: false }, &[upper, diagonal])?;
        of.map_or(Ok(eye), |of| site.cast(eye, of))
    })
}
