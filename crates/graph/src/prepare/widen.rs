//! Has arithmetic on types that lack kernels done in a wider type.

use std::collections::HashMap;

use bandwise_storage::ElementType;

use crate::Op;
use crate::graph::{Graph, SourceNode};
use crate::operators::{self, Input, Output};

/// Puts casts around each such node. A half-precision result is passed to the next widened node
/// unrounded.
pub(super) fn widen(graph: &mut Graph) {
    let mut wide_forms: HashMap<usize, usize> = HashMap::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        let signature = operators::lookup(&node.op).signature;
        let is_data = |&position: &usize| signature.input(position) == Input::Data;
        let data: Vec<usize> = (0..node.inputs.len()).filter(is_data).collect();
        let narrow =
            data.iter().find_map(|&position| node.input(position)).map(|at| graph.types[at]);
        let Some((narrow, wide)) = narrow.and_then(|of| Some((of, signature.domain.widened(of)?)))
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
                }
            }
        }
        graph.nodes.push(node);
        graph.nodes.extend(narrowing);
    }
}
