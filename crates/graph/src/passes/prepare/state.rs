//! Rewrites a prepared graph for a session, which carries half-precision state in `f32`.
//!
//! The prepared graph widens a KV cache as it comes in, and narrows it as it goes out. But each
//! element of the wide cache is exactly a half, since `widen` has the new ones rounded. So both
//! casts can go without changing a bit, and the output can then take over the input's memory.

use std::collections::HashMap;

use bandwise_storage::ElementType::{self, F32};

use super::constant::is_half;
use super::copies;
use crate::ir::operators::{self, Input};
use crate::ir::{Graph, Op, SourceNode};

/// The positions of an input in half precision, and of the output that is carried to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct StatePorts {
    pub(crate) input: usize,
    pub(crate) output: usize,
}

/// A graph that shares the weights of `prepared`, and takes and gives this `state` in `f32`.
///
/// The state that it is given must hold only numbers of the declared type. So does what it gives.
pub(crate) fn with_wide_state(prepared: &Graph, state: &[StatePorts]) -> Graph {
    let mut graph = prepared.clone();
    graph.types = choose_types(prepared, state);
    graph.nodes.clear();
    let mut rewriter = Rewriter { prepared, graph, replacements: HashMap::new() };
    for node in &prepared.nodes {
        rewriter.push_node(node.clone());
    }

    let mut graph_outputs = prepared.outputs.clone();
    for ports in state {
        rewriter.graph.inputs[ports.input].0.set_element_type(F32);
        graph_outputs[ports.output].0.set_element_type(F32);
    }
    for (port, value) in &mut graph_outputs {
        *value = rewriter.value_as(*value, port.element_type(), port.name(), None);
    }
    rewriter.graph.outputs = graph_outputs;
    rewriter.graph
}

/// The new type of each value. A half-precision value becomes `f32` if it is state that comes in, is
/// narrowed from what holds only halves anyway, or is a copy of either.
fn choose_types(graph: &Graph, state: &[StatePorts]) -> Vec<ElementType> {
    let precisions = find_precisions(graph);
    let mut types = graph.types.clone();
    for ports in state {
        let (_, input) = graph.inputs[ports.input];
        types[input] = F32;
    }
    for node in &graph.nodes {
        for (position, &output) in node.outputs.iter().enumerate() {
            let declared = graph.types[output];
            if !is_half(declared) {
                continue;
            }
            let Some(sources) = copies::sources(node, position) else { continue };
            if sources.iter().any(|&source| types[source] == F32 && precisions[source] == declared)
            {
                types[output] = F32;
            }
        }
    }
    types
}

/// For each value, a type that holds all its elements exactly: its own, or a half-precision one.
fn find_precisions(graph: &Graph) -> Vec<ElementType> {
    let mut precisions = graph.types.clone();
    let mut is_written = vec![false; graph.types.len()];
    for node in &graph.nodes {
        for (position, &output) in node.outputs.iter().enumerate() {
            if graph.types[output] != F32 {
                continue;
            }
            let mut parts = Vec::new();
            match copies::sources(node, position) {
                Some(sources) => parts.extend(sources.iter().map(|&source| precisions[source])),
                None => parts.push(F32),
            }
            if let Op::GroupQueryAttention(options) = &node.op {
                parts.push(options.cache_type);
            }
            // Both branches of an inlined If write its outputs.
            if is_written[output] {
                parts.push(precisions[output]);
            }
            is_written[output] = true;
            precisions[output] = common_half_type(&parts).unwrap_or(F32);
        }
    }
    precisions
}

fn common_half_type(types: &[ElementType]) -> Option<ElementType> {
    let &first = types.first()?;
    (is_half(first) && types.iter().all(|&other| other == first)).then_some(first)
}

/// Copies the nodes of a prepared graph to one in which some values have become `f32`.
struct Rewriter<'a> {
    prepared: &'a Graph,
    graph: Graph,
    /// For the result of each cast that was dropped, the value to read in its place.
    replacements: HashMap<usize, usize>,
}

impl Rewriter<'_> {
    fn push_node(&mut self, mut node: SourceNode) {
        let output = node.outputs[0];
        if let (Op::Cast(_), Some(source)) = (&node.op, node.input(0))
            && self.graph.types[source] == F32
            && self.graph.types[output] == F32
        {
            self.replacements.insert(output, self.replacement(source));
            return;
        }

        let signature = operators::lookup(&node.op).signature;
        let is_widened = self.graph.types[output] != self.prepared.types[output];
        let reads_only_shape = matches!(node.op, Op::Shape { .. } | Op::Size);
        for (position, input) in node.inputs.iter_mut().enumerate() {
            let Some(value) = input else { continue };
            let wanted = if reads_only_shape {
                self.graph.types[*value]
            } else if is_widened && signature.input(position) == Input::Data {
                F32
            } else {
                self.prepared.types[*value]
            };
            *value = self.value_as(*value, wanted, &node.name, node.guard);
        }
        self.graph.nodes.push(node);
    }

    fn replacement(&self, value: usize) -> usize {
        self.replacements.get(&value).copied().unwrap_or(value)
    }

    /// A value of the prepared graph, in the `wanted` type. A cast that this takes gets the `name`
    /// and the `guard` of its reader.
    fn value_as(
        &mut self,
        value: usize,
        wanted: ElementType,
        name: &str,
        guard: Option<u32>,
    ) -> usize {
        let source = self.replacement(value);
        if self.graph.types[source] == wanted {
            return source;
        }
        let result = self.graph.push_value(wanted, None);
        let cast = SourceNode::new(name.into(), Op::Cast(wanted), vec![Some(source)], vec![result]);
        self.graph.nodes.push(SourceNode { guard, ..cast });
        result
    }
}
