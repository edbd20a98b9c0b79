//! Reverse-mode differentiation: goes through a graph from its end, and has each node's rule add the
//! gradients of that node's inputs.

use std::collections::{HashMap, HashSet};

use bandwise_graph::{Op, Value};

use crate::builder::Builder;
use crate::error::Result;
use crate::node::{CHANNEL_AXIS, Node, active_values};
use crate::positions::{DATA, conv_input};
use crate::rules::batch_norm::FusedBatchNorm;
use crate::rules::{self, RuleContext};
use crate::stages;

/// The most nodes in a row that are run again to recompute one value.
const MAX_RECOMPUTED_CHAIN: usize = 8;

/// Adds the nodes that compute the gradient of `scalar` with respect to each of `roots`, and returns
/// those gradients. `norms` holds the graph's fused batch norms, by their results.
pub(crate) fn differentiate(
    builder: &mut Builder,
    norms: &HashMap<Value, FusedBatchNorm>,
    scalar: Value,
    roots: &[Value],
) -> Result<Vec<Value>> {
    let nodes = nodes_with_whole_activations(builder, scalar);
    let is_float = |value| builder.type_of(value).is_float();
    let active = active_values(&nodes, roots.iter().copied(), is_float);
    let recomputable = recomputable_values(builder, &nodes, norms);
    let mut cx = RuleContext::new(builder, norms, &nodes, active, recomputable);

    // The gradient of the scalar with respect to itself is one.
    let scalar_shape = cx.owned_shape(scalar);
    cx.add_gradient(scalar, |cx| cx.full(1.0, &scalar_shape))?;

    for node in nodes.iter().rev() {
        cx.node_name = format!("gradient of {}", node.name);
        for &output in &node.outputs {
            cx.join_slices(output)?;
        }
        let Some(output_grad) = node.outputs.iter().find_map(|&output| cx.gradient(output)) else {
            continue;
        };

        let reaches_later_output =
            node.outputs[1..].iter().any(|&output| cx.gradient(output).is_some());
        if reaches_later_output && !matches!(node.op, Op::Split { .. }) {
            return Err(node.refusal("only its first output has a rule"));
        }

        let output = node.outputs[0];
        match norms.get(&output) {
            Some(norm) => rules::fused_batch_norm(&mut cx, norm, output, output_grad)?,
            None => rules::rule_for(node)?.apply(&mut cx, node, output_grad)?,
        }
    }

    roots.iter().map(|&root| cx.gradient_or_zeros(root)).collect()
}

/// The graph's nodes. Where an exporter has spelled an activation out as arithmetic, its last node is
/// replaced by the activation itself. One rule then covers it, and keeps no intermediate values.
fn nodes_with_whole_activations(builder: &Builder, result: Value) -> Vec<Node> {
    let activations = builder.activations(result);
    let mut nodes = Node::all(builder.graph());
    for node in &mut nodes {
        if matches!(node.op, Op::Mul | Op::Div)
            && let Some(activated) = activations.get(&node.outputs[0])
        {
            node.op = activated.activation.into();
            node.inputs = vec![Some(activated.input)];
        }
    }
    nodes
}

/// The values that cost less to compute again than to keep until the backward pass. Kept or
/// recomputed, a value has the same bits.
fn recomputable_values(
    builder: &Builder,
    nodes: &[Node],
    norms: &HashMap<Value, FusedBatchNorm>,
) -> HashSet<Value> {
    let mut recomputable = HashSet::new();
    // For each recomputable value, the longest chain of nodes that leads to it from kept values.
    let mut chain_lengths: HashMap<Value, usize> = HashMap::new();

    for node in nodes {
        let output = node.outputs[0];
        let mut inputs: Vec<Value> = node.inputs.iter().flatten().copied().collect();
        let is_cheap = if let Some(norm) = norms.get(&output) {
            inputs.push(norm.input);
            // A norm's own gradient needs its input anyway, but not its residual.
            norm.residual.is_none()
        } else {
            is_cheap_to_recompute(builder, node, &recomputable)
        };

        let longest_before = inputs.iter().filter_map(|input| chain_lengths.get(input)).max();
        let chain_length = 1 + longest_before.copied().unwrap_or(0);
        if is_cheap && chain_length <= MAX_RECOMPUTED_CHAIN {
            recomputable.insert(output);
            chain_lengths.insert(output, chain_length);
        }
    }
    recomputable
}

/// Whether running a node again is better than keeping its result, given the values before it that
/// are `recomputable`.
fn is_cheap_to_recompute(builder: &Builder, node: &Node, recomputable: &HashSet<Value>) -> bool {
    let Some(input) = node.input(DATA) else {
        return false;
    };
    match node.op {
        Op::Conv(_) => is_cheap_expansion(builder, node),
        // An activation with a gradient stage has its input kept anyway. Recomputing these
        // activations and the batch norms halves the memory that most networks keep.
        Op::Activation(activation) => stages::activation_gradient(activation).is_some(),
        // A layer norm's own gradient has its input kept too.
        Op::LayerNorm(_) => true,
        // Key heads that are repeated for their query heads are then kept only once.
        Op::Expand => builder.known(node.outputs[0]).is_none(),
        Op::Pad(_) => builder.element_count(node.outputs[0]) >= builder.element_count(input),
        Op::Reshape { .. } | Op::MoveAxis { .. } | Op::Transpose(_) => {
            recomputable.contains(&input)
        }
        _ => false,
    }
}

/// Whether a convolution makes a large result from a much smaller input, with little work for each
/// element. A network's stem does so, as does the expansion in a mobile block.
fn is_cheap_expansion(builder: &Builder, conv: &Node) -> bool {
    const MIN_OUTPUT_ELEMENTS: usize = 1 << 20;
    const MIN_GROWTH: usize = 4;
    const MAX_MULTIPLY_ADDS_PER_ELEMENT: usize = 160;

    let (Some(input), Some(weights)) = (conv.input(DATA), conv.input(conv_input::WEIGHTS)) else {
        unreachable!("the graph checked that required inputs are present");
    };
    let output = conv.outputs[0];
    let output_elements = builder.element_count(output);
    let output_channels = builder.shape(output)[CHANNEL_AXIS];

    output_elements >= MIN_OUTPUT_ELEMENTS
        && output_elements >= MIN_GROWTH * builder.element_count(input)
        && builder.element_count(weights) <= MAX_MULTIPLY_ADDS_PER_ELEMENT * output_channels
}
