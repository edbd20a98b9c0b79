//! Recipes, which say how to add an ONNX node to the graph.
//!
//! An operator is imported in two phases. Its translation reads the node's attributes, before any
//! weight is read, and returns a recipe. The recipe runs later, when the node's inputs are values
//! in the graph. So an unsupported model is refused without reading its weights.
//!
//! The functions here cannot fail. They return a `Result` so that a translation can end with one.

use bandwise_graph::{Op, Value};

use crate::context::ImportContext;
use crate::error::Result;

/// A function that adds a node's operations to the graph, and returns the node's outputs.
pub(crate) type Recipe = Box<dyn FnOnce(&mut ImportContext) -> Result<Vec<Value>>>;

/// The recipe of a node with any number of inputs and outputs.
pub(crate) fn recipe(
    add: impl FnOnce(&mut ImportContext) -> Result<Vec<Value>> + 'static,
) -> Result<Recipe> {
    Ok(Box::new(add))
}

/// The recipe of a node with any number of inputs, and one output.
pub(crate) fn single_output(
    formula: impl FnOnce(&mut ImportContext) -> Result<Value> + 'static,
) -> Result<Recipe> {
    recipe(move |context| Ok(vec![formula(context)?]))
}

/// The recipe of a node with exactly `N` inputs, and one output.
pub(crate) fn with_inputs<const N: usize>(
    formula: impl FnOnce(&mut ImportContext, [Value; N]) -> Result<Value> + 'static,
) -> Result<Recipe> {
    single_output(move |context| formula(context, context.exact_inputs()?))
}

/// The recipe of a node with exactly `N` inputs and one output, whose formula has constants that
/// half precision must not round. See [`ImportContext::with_halves_widened`].
pub(crate) fn with_widened_inputs<const N: usize>(
    formula: impl FnOnce(&mut ImportContext, [Value; N]) -> Result<Value> + 'static,
) -> Result<Recipe> {
    single_output(move |context| {
        context.with_halves_widened(|context| formula(context, context.exact_inputs()?))
    })
}

/// The recipe of a node that is one operation, with the same inputs and outputs.
pub(crate) fn direct(op: impl Into<Op> + 'static) -> Result<Recipe> {
    recipe(move |context| context.add_node_on_inputs(op.into()))
}

/// The recipe of a node with one input, from an opset in which the operation's further inputs were
/// list attributes. The lists become those inputs, and `None` leaves one out.
pub(crate) fn direct_with_lists(op: Op, lists: Vec<Option<Vec<i64>>>) -> Result<Recipe> {
    recipe(move |context| {
        let [x] = context.exact_inputs()?;
        let mut inputs = vec![Some(x)];
        for list in lists {
            inputs.push(context.optional_list(list.as_deref())?);
        }
        context.add_node(op, &inputs)
    })
}
