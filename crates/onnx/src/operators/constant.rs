//! Operators that make a tensor from nothing.

use bandwise_graph::Op;

use crate::error::{Result, invalid};
use crate::node::Node;
use crate::site::{Recipe, direct, recipe};

pub(super) fn constant(node: &mut Node) -> Result<Recipe> {
    let make: Recipe = if let Some(tensor) = node.tensor("value")?.or(node.tensor("sparse_value")?)
    {
        let position = node.store(*tensor);
        Box::new(move |site| Ok(vec![site.stored[position]]))
    } else if let Some(value) = node.optional_float("value_float")? {
        Box::new(move |site| Ok(vec![site.scalar(value)?]))
    } else if let Some(value) = node.optional_int("value_int")? {
        Box::new(move |site| Ok(vec![site.scalar(value)?]))
    } else if let Some(values) = node.floats("value_floats")? {
        Box::new(move |site| Ok(vec![site.list(&values)?]))
    } else if let Some(values) = node.ints("value_ints")? {
        Box::new(move |site| Ok(vec![site.list(&values)?]))
    } else {
        Box::new(|_| invalid!("it has no value"))
    };
    recipe(|site| site.exactly::<0>().and_then(|_| make(site)))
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
    recipe(move |site| {
        let [shape] = site.exactly()?;
        let value = match stored {
            Some(position) => site.stored[position],
            None => site.scalar(0.0f32)?,
        };
        Ok(vec![site.apply(Op::Expand, &[value, shape])?])
    })
}

pub(super) fn range(node: &mut Node) -> Result<Recipe> {
    node.only("stash_type", 1)?;
    direct(Op::Range)
}
