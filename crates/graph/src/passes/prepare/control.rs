//! Prepares subgraphs, hands the seed down to them, and inlines branches.
//!
//! An inlined branch's nodes stay behind a guard, and a segment drops those whose guard fails. The
//! taken branch is thus fused and chained with all around it, and the other is never compiled.

use bandwise_storage::ElementType;

use crate::error::Result;
use crate::ir::op::Subgraph;
use crate::ir::{Graph, Guard, Op, Port, SourceNode};
use crate::options::Target;

/// A node that needs the seed gets it as its last input, and so does a subgraph.
pub(super) fn prepare_subgraphs(graph: &mut Graph, target: &Target) -> Result<()> {
    let prepare = |inner: &mut Subgraph| {
        let inner = inner.make_mut();
        super::prepare(inner, target, true).map(|()| inner.is_seeded)
    };
    for position in 0..graph.nodes.len() {
        let needs_seed = match &mut graph.nodes[position].op {
            Op::If(then, otherwise) => prepare(then)? | prepare(otherwise)?,
            Op::Loop(options) => prepare(&mut options.body)?,
            other => other.is_random(),
        };
        if needs_seed && !std::mem::replace(&mut graph.is_seeded, true) {
            let seed = graph.push_value(ElementType::U64, None);
            graph.inputs.push((Port::new("seed", ElementType::U64), seed));
        }
        let seed = graph.inputs.last().filter(|_| needs_seed).map(|&(_, seed)| Some(seed));
        graph.nodes[position].inputs.extend(seed);
    }
    Ok(())
}

pub(super) fn inline_branches(graph: &mut Graph) {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::If(..))) {
        return;
    }
    for node in std::mem::take(&mut graph.nodes) {
        match &node.op {
            Op::If(then, otherwise) => {
                inline(graph, &node, then.graph(), true);
                inline(graph, &node, otherwise.graph(), false);
            }
            _ => graph.nodes.push(node),
        }
    }
}

/// Both branches write the node's outputs, and only one of them runs.
fn inline(graph: &mut Graph, node: &SourceNode, branch: &Graph, wanted: bool) {
    let given: Vec<usize> = node.inputs.iter().flatten().copied().collect();
    let mut values: Vec<usize> = (graph.types.len()..).take(branch.types.len()).collect();
    graph.types.extend(&branch.types);
    graph.constants.extend(branch.constants.iter().cloned());
    branch.inputs.iter().zip(&given[1..]).for_each(|(&(_, input), &outer)| values[input] = outer);

    let own = graph.guards.len() as u32;
    let guard = |inner: Option<u32>| Some(inner.map_or(own, |inner| own + 1 + inner));
    graph.guards.push(Guard { condition: given[0], wanted, outer: None });
    let moved =
        |it: &Guard| Guard { condition: values[it.condition], outer: guard(it.outer), ..*it };
    graph.guards.extend(branch.guards.iter().map(moved));
    for mut inner in branch.nodes.iter().cloned() {
        inner
            .inputs
            .iter_mut()
            .flatten()
            .chain(&mut inner.outputs)
            .for_each(|it| *it = values[*it]);
        graph.nodes.push(SourceNode { guard: guard(inner.guard), ..inner });
    }
    for (&(_, result), &output) in branch.outputs.iter().zip(&node.outputs) {
        let pass = SourceNode::new(
            node.name.clone(),
            Op::Identity,
            vec![Some(values[result])],
            vec![output],
        );
        graph.nodes.push(SourceNode { guard: Some(own), ..pass });
    }
}
