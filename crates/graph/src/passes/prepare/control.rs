//! Prepares subgraphs, hands the seed of random numbers down to them, and inlines branches.
//!
//! An inlined branch's nodes stay behind a guard, and a segment drops those whose guard fails. The
//! branch that is taken is thus fused and chained with all around it, and the other is never
//! compiled.

use bandwise_storage::ElementType;

use super::pack::SharedWeights;
use super::{Scope, run_passes};
use crate::error::Result;
use crate::ir::op::Subgraph;
use crate::ir::{Graph, Guard, Op, Port, SourceNode};
use crate::options::Target;

/// Prepares the subgraphs of each node. A node that draws random numbers, itself or in a subgraph,
/// gets the seed as a last input, and so does the graph.
pub(super) fn prepare_subgraphs(
    graph: &mut Graph,
    target: &Target,
    shared: &mut SharedWeights,
) -> Result<()> {
    for position in 0..graph.nodes.len() {
        let needs_seed = match &mut graph.nodes[position].op {
            Op::If(then_branch, else_branch) => {
                let then_is_seeded = prepare_subgraph(then_branch, target, shared)?.is_seeded;
                let else_is_seeded = prepare_subgraph(else_branch, target, shared)?.is_seeded;
                then_is_seeded || else_is_seeded
            }
            Op::Loop(options) => prepare_subgraph(&mut options.body, target, shared)?.is_seeded,
            other => other.is_random(),
        };
        if needs_seed {
            let seed = seed_input(graph);
            graph.nodes[position].inputs.push(Some(seed));
        }
    }
    Ok(())
}

fn prepare_subgraph<'a>(
    subgraph: &'a mut Subgraph,
    target: &Target,
    shared: &mut SharedWeights,
) -> Result<&'a Graph> {
    let graph = subgraph.make_mut();
    run_passes(graph, target, Scope::Subgraph, shared)?;
    Ok(graph)
}

/// The value that holds the seed. It is the graph's last input, and is added on first use.
fn seed_input(graph: &mut Graph) -> usize {
    if graph.is_seeded
        && let Some(&(_, seed)) = graph.inputs.last()
    {
        return seed;
    }
    let seed = graph.push_value(ElementType::U64, None);
    graph.inputs.push((Port::new("seed", ElementType::U64), seed));
    graph.is_seeded = true;
    seed
}

/// Replaces each If by the nodes of both its branches. The branches have been prepared, so the Ifs
/// inside them are inlined already.
pub(super) fn inline_branches(graph: &mut Graph) {
    if !graph.nodes.iter().any(|node| matches!(node.op, Op::If(..))) {
        return;
    }
    for node in std::mem::take(&mut graph.nodes) {
        if let Op::If(then_branch, else_branch) = &node.op {
            for (branch, wanted) in [(then_branch, true), (else_branch, false)] {
                inline_branch(graph, &node, branch.graph(), wanted);
            }
        } else {
            graph.nodes.push(node);
        }
    }
}

/// Adds the nodes of one branch of `if_node`, to run only if its condition equals `wanted`.
fn inline_branch(graph: &mut Graph, if_node: &SourceNode, branch: &Graph, wanted: bool) {
    let if_inputs: Vec<usize> = if_node.inputs.iter().flatten().copied().collect();
    let (&condition, arguments) = if_inputs.split_first().expect("an If has a condition");
    let renumbered = import_values(graph, branch, arguments);

    // The graph gets a guard for the branch, and then the branch's own inner guards. A node that
    // was unguarded within the branch is now under the branch's guard.
    let branch_guard = graph.guards.len() as u32;
    let renumber_guard = |inner: Option<u32>| match inner {
        Some(inner) => branch_guard + 1 + inner,
        None => branch_guard,
    };
    graph.guards.push(Guard { condition, wanted, outer: None });
    for inner in &branch.guards {
        graph.guards.push(Guard {
            condition: renumbered[inner.condition],
            wanted: inner.wanted,
            outer: Some(renumber_guard(inner.outer)),
        });
    }

    for mut node in branch.nodes.iter().cloned() {
        for value in node.inputs.iter_mut().flatten().chain(&mut node.outputs) {
            *value = renumbered[*value];
        }
        node.guard = Some(renumber_guard(node.guard));
        graph.nodes.push(node);
    }

    // Both branches write the If's outputs, and only one of them runs.
    for (&(_, result), &output) in branch.outputs.iter().zip(&if_node.outputs) {
        let inputs = vec![Some(renumbered[result])];
        let mut identity =
            SourceNode::new(if_node.name.clone(), Op::Identity, inputs, vec![output]);
        identity.guard = Some(branch_guard);
        graph.nodes.push(identity);
    }
}

/// Appends a branch's values to the graph's, and returns the new number of each. The branch's
/// inputs become the `arguments` that the If passes to it.
fn import_values(graph: &mut Graph, branch: &Graph, arguments: &[usize]) -> Vec<usize> {
    let first = graph.types.len();
    graph.types.extend(&branch.types);
    graph.constants.extend(branch.constants.iter().cloned());

    let mut renumbered: Vec<usize> = (first..graph.types.len()).collect();
    for (&(_, input), &argument) in branch.inputs.iter().zip(arguments) {
        renumbered[input] = argument;
    }
    renumbered
}
