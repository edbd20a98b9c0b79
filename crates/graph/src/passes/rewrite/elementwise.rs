//! Fuses elementwise operations into single steps, which pass over memory once.

use std::sync::Arc;

use bandwise_storage::ElementType;
use bandwise_tensor::stages::{Function, Fused, Part, Term, Value};
use smallvec::{SmallVec, smallvec};

use super::consensus::Consensus;
use super::editor::Editor;
use crate::ir::{Alias, Id, Ids, Kind, Net, Node, Operation};

/// The most operations in one fused step.
const MAX_TERMS: usize = 32;

/// The positions of some elementwise nodes.
type Group = SmallVec<[usize; 4]>;

/// Makes one step of each group of elementwise nodes. It takes the position of the group's last
/// node.
pub(super) fn fuse(net: &mut Net) {
    for mut group in find_groups(net) {
        if group.len() > 1 {
            let last = group[0];
            group.reverse();
            net.nodes[last] = fused_node(net, &group);
        }
    }
    net.prune();
}

/// Divides the elementwise nodes into groups, each given by its positions from the last to the
/// first.
///
/// The nodes are visited backwards. A node joins a group if all its readers are in that group and
/// it has the group's shape, and otherwise starts a new one. So only the last result of a group is
/// read outside it, and nothing is computed twice. (A result that is broadcast would be computed
/// again for each of its copies.)
fn find_groups(net: &Net) -> Vec<Group> {
    let shape_at = |position: usize| net.shape(net.nodes[position].outputs[0]);
    let mut groups: Vec<Group> = Vec::new();
    let mut readers_group: Vec<Consensus<usize>> = Consensus::for_values(net);

    for (position, node) in net.nodes.iter().enumerate().rev() {
        let group = if node.function().is_none() {
            None
        } else if let Some(group) = readers_group[node.outputs[0]].agreed()
            && groups[group].len() < MAX_TERMS
            && shape_at(groups[group][0]) == shape_at(position)
        {
            groups[group].push(position);
            Some(group)
        } else {
            groups.push(smallvec![position]);
            Some(groups.len() - 1)
        };
        for &input in &node.inputs {
            readers_group[input].add_reader(group);
        }
    }
    groups
}

/// The node that does the work of the elementwise nodes at these positions, which are in order.
fn fused_node(net: &Net, positions: &[usize]) -> Node {
    let mut inputs = Ids::new();
    let mut terms = Vec::with_capacity(positions.len());
    for &position in positions {
        let node = &net.nodes[position];
        let mut operands = SmallVec::new();
        for &value in &node.inputs {
            let term = positions.iter().position(|&other| net.nodes[other].outputs[0] == value);
            operands.push(match term {
                Some(term) => Value::Term(term),
                None => Value::Input(find_or_add(&mut inputs, value)),
            });
        }
        let function = node.function().expect("a group holds only elementwise nodes");
        terms.push(Term { function, operands, result: net.values[node.outputs[0]].element_type });
    }

    let last = &net.nodes[positions[positions.len() - 1]];
    let shape = net.shape(last.outputs[0]);
    let part = Part { columns: shape.last().copied().unwrap_or(1), terms };
    let fused = Fused::new(vec![part], shape.len());
    last.replaced(Operation::Fused(Arc::new(fused)), &inputs)
}

/// The index of `value` among `inputs`, to which it is added if it is not there.
fn find_or_add(inputs: &mut Ids, value: Id) -> usize {
    if let Some(index) = inputs.iter().position(|&input| input == value) {
        return index;
    }
    inputs.push(value);
    inputs.len() - 1
}

/// The rule that makes one step of a tensor that is split along its last axis, changed part by
/// part, and joined again.
///
/// An object detector decodes its boxes in this way. As steps of their own, the parts would each walk the whole
/// tensor for a few numbers of every cache line.
pub(super) fn join_parts(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Kind::Concat { axis } = node.kind else { return None };
    let rank = editor.shape(node.outputs[0]).len();
    if axis + 1 != rank {
        return None;
    }
    let result_type = editor.element_type(node.outputs[0]);

    let mut inputs = Ids::new();
    let mut parts = Vec::new();
    let mut common_source = None;
    let mut computes_anything = false;
    for &value in &node.inputs {
        let PartFormula { mut terms, reads } = part_formula(editor, value, result_type);
        let slice = find_slice(editor, &reads, editor.shape(value), axis)?;
        if common_source.is_some_and(|source| source != slice.source) {
            return None;
        }
        common_source = Some(slice.source);
        computes_anything |= slice.result != value;

        // The result is laid out like the step's first input, which must therefore be a slice.
        find_or_add(&mut inputs, slice.result);
        for operand in terms.iter_mut().flat_map(|term| &mut term.operands) {
            if let Value::Input(index) = operand {
                *index = find_or_add(&mut inputs, reads[*index]);
            }
        }
        parts.push(Part { columns: editor.shape(value)[axis], terms });
    }

    if !computes_anything {
        return None;
    }
    Some(node.replaced(Operation::Fused(Arc::new(Fused::new(parts, rank))), &inputs))
}

/// How one input of a concat is computed.
struct PartFormula {
    terms: Vec<Term>,
    /// The values that the terms' [`Value::Input`] operands refer to.
    reads: Ids,
}

/// The elementwise step that computes `value` for a single reader, or else a copy of `value`.
fn part_formula(editor: &Editor, value: Id, result_type: ElementType) -> PartFormula {
    let single_term = |function: Function, reads: &[Id]| {
        let operands = (0..reads.len()).map(Value::Input).collect();
        let term = Term { function, operands, result: result_type };
        PartFormula { terms: vec![term], reads: reads.into() }
    };
    if let Some(producer) = editor.unshared_producer(value) {
        match producer.operation() {
            Some(Operation::Elementwise(function)) => {
                return single_term(*function, &producer.inputs);
            }
            Some(Operation::Fused(fused)) if fused.parts().len() == 1 => {
                let terms = fused.parts()[0].terms.clone();
                return PartFormula { terms, reads: producer.inputs.clone() };
            }
            _ => {}
        }
    }
    single_term(Function::Cast, &[value])
}

/// A value that is a slice of another.
struct Slice {
    source: Id,
    result: Id,
}

/// The first of `candidates` that has this shape and is a slice along `axis` with no gaps.
fn find_slice(editor: &Editor, candidates: &[Id], shape: &[usize], axis: usize) -> Option<Slice> {
    for &candidate in candidates {
        if editor.shape(candidate) == shape
            && let Some(producer) = editor.producer(candidate)
            && let Some(&Alias::Slice { axis: sliced_axis, step: 1, .. }) = producer.alias()
            && sliced_axis == axis
        {
            return Some(Slice { source: producer.inputs[0], result: candidate });
        }
    }
    None
}
