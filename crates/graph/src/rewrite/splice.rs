//! Recognises a tensor that is split along its last axis, changed part by part, and joined again.

use bandwise_storage::ElementType;

use super::editor::Editor;
use crate::alias::Alias;
use crate::net::{Id, Ids, Kind, Node};
use crate::operators::elementwise::{Combine, Map};
use crate::splice::{Part, Side, Splice, Term};

/// The most operations on one part.
const MAX_TERMS: usize = 16;

pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Kind::Concat { axis } = node.kind else { return None };
    let result = &editor.net.values[node.outputs[0]];
    if axis + 1 != result.shape.len() || result.element_type != ElementType::F32 {
        return None;
    }
    // The first stands in for the source, until that is known.
    let (mut inputs, mut parts) = (Ids::from_slice(&node.inputs[..1]), Vec::new());
    for &value in &node.inputs {
        let (source, part) = trace(editor, value, &mut inputs)?;
        if parts.is_empty() {
            inputs[0] = source;
        } else if inputs[0] != source {
            return None;
        }
        parts.push(part);
    }
    let computes = parts.iter().any(|part| !part.terms.is_empty());
    computes.then(|| node.replaced(Splice(parts), &inputs))
}

/// Follows a part back to the tensor that it was sliced from, adding other operands to `inputs`.
fn trace(editor: &Editor, mut value: Id, inputs: &mut Ids) -> Option<(Id, Part)> {
    let (shape, mut terms, mut reads) = (editor.shape(value), Vec::new(), 1);
    loop {
        let node = editor.producer(value)?;
        if let Some(&Alias::Slice { axis, start, step: 1 }) = node.alias() {
            terms.reverse();
            let part = Part { columns: start..start + shape[axis], terms };
            return (axis + 1 == shape.len()).then_some((node.inputs[0], part));
        }
        if editor.uses(value) != reads || terms.len() == MAX_TERMS {
            return None;
        }
        let is_computed = |input: &&Id| editor.producer(**input).is_some();
        value = *node.inputs.iter().filter(is_computed).find(|&&at| editor.shape(at) == shape)?;
        reads = node.inputs.iter().filter(|&&input| input == value).count();
        terms.push(match node.step::<Map>() {
            Some(Map(function)) => Term::Map(*function),
            None => {
                let Combine(function) = node.step()?;
                let side = |input: Id| {
                    if input == value {
                        return Side::Current;
                    }
                    inputs.push(input);
                    Side::Input(inputs.len() - 1)
                };
                Term::Combine(*function, [node.inputs[0], node.inputs[1]].map(side))
            }
        });
    }
}
