//! Remembers the nodes that were folded to small constants, so that their repeats need not be.
//!
//! Each layer of an exported network asks for the same shapes, and does the same arithmetic on them.
//! Those nodes can be half of the graph, and folding one takes longer than lowering a layer.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use crate::ir::{Id, Ids, Net, NodeInputs, Op, Shape, SourceNode};

/// The most elements in a result that is shared. Larger ones count against the budget for folding.
const MAX_SHARED_LEN: usize = 64;
/// The most operations that are remembered for the same operands. This bounds the time of a search.
const MAX_FOLDS_PER_OPERANDS: usize = 8;

/// All that the results of a folded node depend on, besides its operation.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operands {
    /// The node's inputs, which are all constants.
    Constants(NodeInputs),
    /// The shape of the node's one input, whose elements it does not read.
    ShapeOfInput(Shape),
}

impl Operands {
    /// The operands of a node with these inputs, or `None` if it cannot be folded.
    pub(super) fn of(net: &Net, node: &SourceNode, inputs: &NodeInputs) -> Option<Self> {
        if let (Op::Shape { .. }, &[Some(input)]) = (&node.op, &inputs[..]) {
            return Some(Self::ShapeOfInput(Shape::from_slice(net.shape(input))));
        }
        let is_constant = |&input: &Id| net.values[input].constant.is_some();
        let can_be_folded = node.weights.is_none() && inputs.iter().flatten().all(is_constant);
        can_be_folded.then(|| Self::Constants(NodeInputs::from_slice(inputs)))
    }
}

/// An operation that was folded, and the constants that it gave.
struct Fold<'a> {
    op: &'a Op,
    results: Ids,
}

/// The folds that one net has seen so far.
#[derive(Default)]
pub(super) struct Folds<'a>(BTreeMap<Operands, SmallVec<[Fold<'a>; 1]>>);

impl<'a> Folds<'a> {
    /// The results of an earlier node that did the same to the same operands.
    pub(super) fn find(&self, op: &Op, operands: &Operands) -> Option<Ids> {
        let fold = self.0.get(operands)?.iter().find(|fold| fold.op == op)?;
        Some(Ids::from_slice(&fold.results))
    }

    /// Remembers a node's results, if they are small constants. Floats are left out, since
    /// operations whose options differ in the sign of a zero compare as equal.
    pub(super) fn remember(&mut self, net: &Net, op: &'a Op, operands: Operands, results: &[Id]) {
        let is_small_constant = |&result: &Id| {
            let info = &net.values[result];
            info.constant.is_some() && info.len() <= MAX_SHARED_LEN && !info.element_type.is_float()
        };
        if !results.iter().all(is_small_constant) {
            return;
        }
        let folds = self.0.entry(operands).or_default();
        if folds.len() < MAX_FOLDS_PER_OPERANDS {
            folds.push(Fold { op, results: Ids::from_slice(results) });
        }
    }
}
