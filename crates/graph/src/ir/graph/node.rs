//! The nodes of a graph, as the crate keeps them.

use std::sync::Arc;

use super::op::Op;
use crate::ir::weights::Weights;

/// A node as it was written, with each value as its index in the graph.
#[derive(Clone, Debug)]
pub(crate) struct SourceNode {
    pub(crate) name: Arc<str>,
    pub(crate) op: Op,
    /// The inputs, with `None` for each that is left out.
    pub(crate) inputs: Vec<Option<usize>>,
    pub(crate) outputs: Vec<usize>,
    /// Weights that were packed in advance. The inputs that they came from are then `None`.
    pub(crate) weights: Option<Weights>,
    /// The position of the node's guard in the graph's list of guards. Only a node of an inlined
    /// branch has one.
    pub(crate) guard: Option<u32>,
}

impl SourceNode {
    /// A node with no packed weights and no guard.
    pub(crate) fn new(
        name: Arc<str>,
        op: Op,
        inputs: Vec<Option<usize>>,
        outputs: Vec<usize>,
    ) -> Self {
        Self { name, op, inputs, outputs, weights: None, guard: None }
    }

    /// The input at a position, or `None` if it is left out.
    pub(crate) fn input(&self, position: usize) -> Option<usize> {
        self.inputs.get(position).copied().flatten()
    }
}

/// The condition under which the nodes of an inlined branch of an `If` run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Guard {
    /// The `bool` value that chooses the branch.
    pub(crate) condition: usize,
    /// What the condition must be for the branch to run.
    pub(crate) wanted: bool,
    /// The position of the enclosing branch's guard, if branches are nested.
    pub(crate) outer: Option<u32>,
}
