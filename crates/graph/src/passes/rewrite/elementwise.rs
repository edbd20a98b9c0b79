//! Makes one step of each run of elementwise operations.

use super::*;

/// The most operations in one step.
const MAX_TERMS: usize = 32;

/// A node joins the step of its readers, if they are all in one and have its shape. The step takes
/// the place of its last node.
pub(super) fn fuse(net: &mut Net) {
    // For each value, the step that all its readers are in: `Some(None)` if there is none.
    let mut readers: Vec<Option<Option<usize>>> = vec![None; net.values.len()];
    net.outputs.iter().for_each(|&output| readers[output] = Some(None));
    // The positions of each step's nodes, last first.
    let mut steps: Vec<Vec<usize>> = Vec::new();
    for (position, node) in net.nodes.iter().enumerate().rev() {
        let step = node.function().map(|_| {
            let shape = |at: usize| net.shape(net.nodes[at].outputs[0]);
            let suits = |&step: &usize| {
                steps[step].len() < MAX_TERMS && shape(steps[step][0]) == shape(position)
            };
            let step = readers[node.outputs[0]].flatten().filter(suits).unwrap_or(steps.len());
            steps.resize(steps.len().max(step + 1), Vec::new());
            steps[step].push(position);
            step
        });
        for &input in &node.inputs {
            readers[input] =
                Some(step.filter(|_| readers[input].is_none_or(|other| other == step)));
        }
    }
    for members in steps.iter().filter(|members| members.len() > 1) {
        let (nodes, mut inputs) = (members.iter().rev().map(|&at| &net.nodes[at]), Ids::new());
        let terms = nodes.clone().filter_map(|node| {
            let operand = |&value: &Id| {
                let earlier = nodes.clone().position(|node| node.outputs[0] == value);
                earlier.map_or_else(|| input(&mut inputs, value), Value::Term)
            };
            let operands = node.inputs.iter().map(operand).collect();
            let result = net.values[node.outputs[0]].element_type;
            Some(Term { function: node.function()?, operands, result })
        });
        let (terms, last) = (terms.collect(), &net.nodes[members[0]]);
        let shape = net.shape(last.outputs[0]);
        let part = Part { columns: shape.last().copied().unwrap_or(1), terms };
        let fused = Fused::new(vec![part], shape.len());
        net.nodes[members[0]] = last.replaced(Operation::Fused(Arc::new(fused)), &inputs);
    }
    net.prune();
}

fn input(inputs: &mut Ids, value: Id) -> Value {
    Value::Input(inputs.iter().position(|&input| input == value).unwrap_or_else(|| {
        inputs.push(value);
        inputs.len() - 1
    }))
}

/// Recognises a tensor that is split along its last axis, changed part by part, and joined again.
pub(super) fn join_parts(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Kind::Concat { axis } = node.kind else { return None };
    let result = &editor.net.values[node.outputs[0]];
    let sliced_from = |value: Id| {
        let slice = editor.producer(value)?;
        matches!(slice.alias()?, &Alias::Slice { axis: along, step: 1, .. } if along == axis)
            .then_some(slice.inputs[0])
    };
    let (mut inputs, mut parts, mut source, mut computes) = (Ids::new(), Vec::new(), None, false);
    for &value in node.inputs.iter().filter(|_| axis + 1 == result.shape.len()) {
        let only = |function, count| {
            let operands = (0..count).map(Value::Input).collect();
            vec![Term { function, operands, result: result.element_type }]
        };
        let step = editor.private(value).and_then(|it| Some((it.operation()?, &it.inputs[..])));
        let (mut terms, read) = match step {
            Some((Operation::Elementwise(function), read)) => (only(*function, read.len()), read),
            Some((Operation::Fused(fused), read)) if fused.parts().len() == 1 => {
                (fused.parts()[0].terms.clone(), read)
            }
            _ => (only(Function::Cast, 1), std::slice::from_ref(&value)),
        };
        let is_whole = |&&input: &&Id| editor.shape(input) == editor.shape(value);
        let (slice, from) =
            read.iter().filter(is_whole).find_map(|&it| Some((it, sliced_from(it)?)))?;
        if *source.get_or_insert(from) != from {
            return None;
        }
        computes |= slice != value;
        // The first input is to show how the source lies in memory.
        input(&mut inputs, slice);
        for operand in terms.iter_mut().flat_map(|term| &mut term.operands) {
            if let Value::Input(at) = *operand {
                *operand = input(&mut inputs, read[at]);
            }
        }
        parts.push(Part { columns: editor.shape(value)[axis], terms });
    }
    computes
        .then(|| node.replaced(Operation::Fused(Arc::new(Fused::new(parts, axis + 1))), &inputs))
}
