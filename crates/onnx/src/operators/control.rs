//! Control flow: If, Loop, and the operators that are loops in another form.

mod loops;
mod scan;
mod subgraph;

use bandwise_graph::Op;

pub(super) use self::loops::{generic_loop, sequence_map};
pub(super) use self::scan::scan;
use self::subgraph::{BuiltSubgraph, SubgraphOutputs, build_subgraph, translate_body};
use crate::body::Body;
use crate::context::{ImportContext, all_present};
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, recipe};

/// If, in every opset.
pub(super) fn conditional(node: &mut Node) -> Result<Recipe> {
    let then_body = translate_body(node, "then_branch")?;
    let else_body = translate_body(node, "else_branch")?;
    recipe(move |context| {
        let [condition] = context.exact_inputs()?;
        let then_branch = build_branch(context, then_body)?;
        let else_branch = build_branch(context, else_body)?;
        if then_branch.output_kinds != else_branch.output_kinds {
            invalid!("its branches differ in the number or the kinds of their outputs");
        }

        // Each branch takes every value that either branch captures, so both have the same
        // arguments.
        let mut inputs = vec![condition];
        inputs.extend(then_branch.arguments);
        let op = Op::If(then_branch.graph.into(), else_branch.graph.into());
        let results = context.add_node(op, &all_present(&inputs))?;
        Ok(context.scope.pack_containers(&results, &then_branch.output_kinds))
    })
}

fn build_branch(context: &ImportContext, body: Body) -> Result<BuiltSubgraph> {
    // A branch has no inputs but the values that it captures.
    build_subgraph(context, &[], &[], |inner, _| {
        let values = body.add_to(inner.scope, inner.tensors, &[])?;
        Ok(SubgraphOutputs::without_shapes(values))
    })
}
