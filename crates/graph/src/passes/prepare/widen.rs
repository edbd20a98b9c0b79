//! Moves arithmetic to a wider type where the declared type has no kernel.
//!
//! Each such node gets casts to the wide type before it, and casts back to the declared type after
//! it. The next such node then reads a half-precision result in its wide form, without the two
//! casts between them, and so do nodes that only move its elements. A sequence of operations on
//! `f16` is thus rounded once, at its end. Casts that this leaves without readers are pruned
//! afterwards.
//!
//! What a graph gives out may come back in a later run, as a KV cache does. So a result that is
//! copied to an output is rounded for the graph's own readers too, and both runs see the same bits.

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;

use super::constant::is_half;
use super::copies;
use crate::ir::operators::{self, Domain, Input, Output};
use crate::ir::{Graph, Op, SourceNode};

/// Widens each node that needs it.
pub(super) fn widen(graph: &mut Graph) {
    let mut widener = Widener {
        is_tested: find_tested_values(graph),
        stored_and_read: find_stored_and_read(graph),
        wide_forms: HashMap::new(),
        wide_results: HashSet::new(),
    };
    for node in std::mem::take(&mut graph.nodes) {
        match widener.types_for(graph, &node) {
            Some(types) => widener.push_widened(graph, node, types),
            None => graph.nodes.push(node),
        }
    }
}

/// The type of a node's data, and the type that the node is computed in.
#[derive(Clone, Copy)]
struct Types {
    declared: ElementType,
    wide: ElementType,
}

struct Widener {
    /// For each value, whether it must be rounded to its own type, as [`find_tested_values`] says.
    is_tested: Vec<bool>,
    /// The values that are rounded to their own type, and then passed on in a wide form.
    stored_and_read: HashSet<usize>,
    /// For each value that has a wide form, the value that holds it.
    wide_forms: HashMap<usize, usize>,
    /// The results that are passed on in their wide forms, even by nodes that only move elements.
    wide_results: HashSet<usize>,
}

impl Widener {
    /// The types of a node, if it is to be widened. That is so if its operator has no kernel for
    /// its data, or if it can pass a wide result on.
    fn types_for(&self, graph: &Graph, node: &SourceNode) -> Option<Types> {
        let signature = operators::lookup(&node.op).signature;
        let mut data = (0..node.inputs.len())
            .filter(|&index| signature.input(index) == Input::Data)
            .filter_map(|index| node.input(index))
            .peekable();
        let declared = graph.types[*data.peek()?];

        if let Some(wide) = signature.domain.widened(declared) {
            return Some(Types { declared, wide });
        }
        let reads_wide_result = data.any(|value| self.wide_results.contains(&value));
        if reads_wide_result && !needs_rounded_input(&node.op) {
            return Some(Types { declared, wide: ElementType::F32 });
        }
        None
    }

    /// Adds a node to the graph, with casts of its data before and after it.
    fn push_widened(&mut self, graph: &mut Graph, mut node: SourceNode, types: Types) {
        let signature = operators::lookup(&node.op).signature;
        let name = node.name.clone();
        let cast = |source: usize, result: usize, to: ElementType| {
            SourceNode::new(name.clone(), Op::Cast(to), vec![Some(source)], vec![result])
        };

        for (index, input) in node.inputs.iter_mut().enumerate() {
            let Some(input) = input else { continue };
            if signature.input(index) != Input::Data {
                continue;
            }
            if !self.wide_forms.contains_key(input) {
                let wide_form = graph.push_value(types.wide, None);
                graph.nodes.push(cast(*input, wide_form, types.wide));
                self.wide_forms.insert(*input, wide_form);
            }
            *input = self.wide_forms[input];
        }

        if let Op::GroupQueryAttention(options) = &mut node.op {
            options.cache_type = types.declared;
        }

        let mut casts_after = Vec::new();
        for (position, role) in signature.outputs().enumerate().take(node.outputs.len()) {
            if role != Output::Data {
                continue;
            }
            let result = node.outputs[position];
            let mut wide_form = graph.push_value(types.wide, None);
            node.outputs[position] = wide_form;
            casts_after.push(cast(wide_form, result, types.declared));
            if !types.declared.is_float() || self.is_tested[result] {
                continue;
            }

            // The elements of a copy were rounded where they were computed.
            let is_computed = copies::sources(&node, position).is_none();
            if is_computed && self.stored_and_read.contains(&result) {
                wide_form = graph.push_value(types.wide, None);
                casts_after.push(cast(result, wide_form, types.wide));
            }
            self.wide_forms.insert(result, wide_form);
            self.wide_results.insert(result);
        }

        graph.nodes.push(node);
        graph.nodes.extend(casts_after);
    }
}

/// Whether an operator's result follows from the very bits of its input's declared type.
fn needs_rounded_input(op: &Op) -> bool {
    match op {
        Op::Cast(to) => *to != ElementType::F32,
        Op::BitCast(_) => true,
        _ => false,
    }
}

/// For each value, whether a comparison or a test for infinity reads it, either directly or after
/// it has only been moved or cast.
///
/// Such a test must see what the value's own type holds: an `f16` overflows long before an `f32`.
fn find_tested_values(graph: &Graph) -> Vec<bool> {
    let mut is_tested = vec![false; graph.types.len()];
    // Going backwards carries the mark from each test up to the values that it reads.
    for node in graph.nodes.iter().rev() {
        let only_moves_elements =
            matches!(operators::lookup(&node.op).signature.domain, Domain::Any);
        let tests_inputs = if only_moves_elements {
            node.outputs.iter().any(|&output| is_tested[output] && graph.types[output].is_float())
        } else {
            // Rounding neither makes nor hides a NaN.
            graph.types[node.outputs[0]] == ElementType::Bool && node.op != Op::IsNan
        };
        if tests_inputs {
            for &input in node.inputs.iter().flatten() {
                is_tested[input] = true;
            }
        }
    }
    is_tested
}

/// The values whose elements are copied to an output that rounds them, and are also computed with.
fn find_stored_and_read(graph: &Graph) -> HashSet<usize> {
    if !graph.types.iter().copied().any(is_half) {
        return HashSet::new();
    }
    let mut stored = find_rounding_outputs(graph);
    let mut read = HashSet::new();
    // Going backwards carries both marks from each copy up to its sources.
    for node in graph.nodes.iter().rev() {
        for (position, output) in node.outputs.iter().enumerate() {
            let Some(sources) = copies::sources(node, position) else { continue };
            if stored.contains(output) {
                stored.extend(&sources);
            }
            if read.contains(output) {
                read.extend(&sources);
            }
        }
        let is_copy = copies::only_copies(node) || matches!(node.op, Op::Cast(_));
        if !is_copy && !matches!(node.op, Op::Shape { .. } | Op::Size) {
            read.extend(node.inputs.iter().flatten());
        }
    }
    &stored & &read
}

/// The outputs in half precision, and those that copy elements of an input. The latter may be the
/// `f32` port of a cache that the graph casts to half precision whenever it comes back.
fn find_rounding_outputs(graph: &Graph) -> HashSet<usize> {
    let mut copies_of_inputs: HashSet<usize> =
        graph.inputs.iter().map(|&(_, input)| input).collect();
    for node in &graph.nodes {
        for (position, &output) in node.outputs.iter().enumerate() {
            let Some(sources) = copies::sources(node, position) else { continue };
            if sources.iter().any(|source| copies_of_inputs.contains(source)) {
                copies_of_inputs.insert(output);
            }
        }
    }
    let outputs = graph.outputs.iter().map(|&(_, output)| output);
    outputs
        .filter(|output| is_half(graph.types[*output]) || copies_of_inputs.contains(output))
        .collect()
}
