//! Has arithmetic on types that lack kernels done in a wider type.

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;

use crate::Op;
use crate::graph::{Graph, SourceNode};
use crate::operators::{self, Input, Output};

/// Puts casts around each such node. A half-precision result stays unrounded on its way to the
/// next such node, through any that only move elements.
pub(super) fn widen(graph: &mut Graph) {
    let mut wide_forms: HashMap<usize, usize> = HashMap::new();
    let mut unrounded = HashSet::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        let signature = operators::lookup(&node.op).signature;
        let is_data = |&position: &usize| signature.input(position) == Input::Data;
        let data: Vec<usize> = (0..node.inputs.len()).filter(is_data).collect();
        let values = || data.iter().filter_map(|&position| node.input(position));
        let narrow = values().next().map(|value| graph.types[value]);
        let passes_on = !matches!(node.op, Op::Cast(to) if to != ElementType::F32)
            && values().any(|value| unrounded.contains(&value));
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
                if narrow.is_float() {
                    wide_forms.insert(result, *output);
                    unrounded.insert(result);
                }
            }
        }
        graph.nodes.push(node);
        graph.nodes.extend(narrowing);
    }
}
