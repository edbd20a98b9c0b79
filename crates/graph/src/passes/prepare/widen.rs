//! Has arithmetic on types that lack kernels done in a wider type.

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;

use crate::ir::operators::{self, Domain, Input, Output};
use crate::ir::{Graph, Op, SourceNode};

/// Puts casts around each such node. A half-precision result stays unrounded on its way to the
/// next such node, through any that only move elements, unless it is [`tested`].
pub(super) fn widen(graph: &mut Graph) {
    let tested = tested(graph);
    let mut wide_forms: HashMap<usize, usize> = HashMap::new();
    let mut unrounded = HashSet::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        let signature = operators::lookup(&node.op).signature;
        let is_data = |&position: &usize| signature.input(position) == Input::Data;
        let data: Vec<usize> = (0..node.inputs.len()).filter(is_data).collect();
        let values = || data.iter().filter_map(|&position| node.input(position));
        let narrow = values().next().map(|value| graph.types[value]);
        let passes_on =
            !reads_rounded(&node.op) && values().any(|value| unrounded.contains(&value));
        let wide = narrow.and_then(|of| signature.domain.widened(of));
        let Some((narrow, wide)) = narrow.zip(wide.or(passes_on.then_some(ElementType::F32)))
        else {
            graph.nodes.push(node);
            continue;
        };
        let name = node.name.clone();
        let cast = |to: ElementType, from: usize, result: usize| {
            SourceNode::new(name.clone(), Op::Cast(to), vec![Some(from)], vec![result])
        };
        for position in data {
            let Some(input) = &mut node.inputs[position] else { continue };
            *input = *wide_forms.entry(*input).or_insert_with(|| {
                let widened = graph.push_value(wide, None);
                graph.nodes.push(cast(wide, *input, widened));
                widened
            });
        }
        let mut narrowing = Vec::new();
        for (output, kind) in node.outputs.iter_mut().zip(signature.outputs()) {
            if kind == Output::Data {
                let result = std::mem::replace(output, graph.push_value(wide, None));
                narrowing.push(cast(narrow, *output, result));
                if narrow.is_float() && !tested[result] {
                    wide_forms.insert(result, *output);
                    unrounded.insert(result);
                }
            }
        }
        graph.nodes.push(node);
        graph.nodes.extend(narrowing);
    }
}

/// Whether an operator's result follows from the very bits of its input's declared type.
fn reads_rounded(op: &Op) -> bool {
    match op {
        Op::Cast(to) => *to != ElementType::F32,
        Op::BitCast(_) => true,
        _ => false,
    }
}

/// For each value, whether a comparison or a test for infinity reads it, at most moved or cast.
/// These must see what its own type holds: a half overflows long before an `f32` does.
fn tested(graph: &Graph) -> Vec<bool> {
    let mut tested = vec![false; graph.types.len()];
    for node in graph.nodes.iter().rev() {
        let domain = operators::lookup(&node.op).signature.domain;
        let gives_mask = graph.types[node.outputs[0]] == ElementType::Bool;
        let is_tested_float = |&output: &usize| tested[output] && graph.types[output].is_float();
        let tests = match domain {
            Domain::Any => node.outputs.iter().any(is_tested_float),
            // Rounding neither makes nor hides a NaN.
            _ => gives_mask && node.op != Op::IsNan,
        };
        node.inputs.iter().flatten().for_each(|&input| tested[input] |= tests);
    }
    tested
}
