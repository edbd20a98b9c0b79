//! The nodes of a graph as training holds them, and the paths that a gradient can take through them.

use std::collections::HashSet;
use std::sync::Arc;

use bandwise_graph::{Graph, Op, Value};

use crate::error::Error;
use crate::positions::{DATA, FIRST_RUNNING_AVERAGE};

/// The axis of the channels in a batch of images, which is `[batch, channels, rows, columns]`.
pub(crate) const CHANNEL_AXIS: usize = 1;
/// The first spatial axis of a batch of signals, images or volumes.
pub(crate) const FIRST_SPATIAL_AXIS: usize = 2;

/// A copy of a graph's node, which does not borrow the graph.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) op: Op,
    /// The node's inputs. An optional input that is left out is `None`.
    pub(crate) inputs: Vec<Option<Value>>,
    pub(crate) outputs: Vec<Value>,
    /// What must hold for the node to run, if it lies in a branch. The outermost guard comes first.
    pub(crate) guards: Vec<Guard>,
}

/// The condition of an If, and the value that it has in one of the branches.
#[derive(Clone, Debug)]
pub(crate) struct Guard {
    /// The name of the If node.
    pub(crate) node_name: Arc<str>,
    pub(crate) condition: Value,
    /// The value of the condition for which the branch is taken.
    pub(crate) wanted: bool,
}

impl Node {
    /// Copies all nodes of a graph, in the graph's order.
    pub(crate) fn all(graph: &Graph) -> Vec<Self> {
        let mut nodes = Vec::new();
        for node in graph.nodes() {
            nodes.push(Self {
                name: node.name.to_owned(),
                op: node.op.clone(),
                inputs: node.inputs,
                outputs: node.outputs,
                guards: Vec::new(),
            });
        }
        nodes
    }

    /// The input at a position, unless it is left out.
    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    /// The inputs that are not left out, with their positions.
    pub(crate) fn present_inputs(&self) -> impl Iterator<Item = (usize, Value)> {
        self.inputs.iter().enumerate().filter_map(|(position, &input)| Some((position, input?)))
    }

    /// The inputs that a gradient can flow to if they are floats, with their positions.
    pub(crate) fn differentiable_inputs(&self) -> impl Iterator<Item = (usize, Value)> {
        self.present_inputs().filter(|&(position, _)| self.is_differentiable_in(position))
    }

    /// Whether the node's float results vary smoothly with the input at a position.
    fn is_differentiable_in(&self, position: usize) -> bool {
        match self.op {
            Op::Sign | Op::Ceil | Op::Floor | Op::Round => false,
            Op::Resize(_) | Op::Dropout { .. } => position == DATA,
            Op::BatchNorm(_) | Op::TrainingBatchNorm(_) => position < FIRST_RUNNING_AVERAGE,
            _ => true,
        }
    }

    /// The outputs that a gradient can come from: all but a batch norm's new running averages.
    fn differentiable_outputs(&self) -> &[Value] {
        match self.op {
            Op::TrainingBatchNorm(_) => &self.outputs[..1],
            _ => &self.outputs,
        }
    }

    pub(crate) fn is_batch_norm(&self) -> bool {
        matches!(self.op, Op::BatchNorm(_) | Op::TrainingBatchNorm(_))
    }

    /// The error which says that no gradient can pass through this node, and why.
    pub(crate) fn refusal(&self, cause: impl Into<String>) -> Error {
        Error::NoGradient { name: self.name.clone(), cause: cause.into() }
    }
}

/// The `roots`, and all floats that vary smoothly with any of them. Only these need a gradient.
pub(crate) fn active_values(
    nodes: &[Node],
    roots: impl IntoIterator<Item = Value>,
    is_float: impl Fn(Value) -> bool,
) -> HashSet<Value> {
    let mut active: HashSet<Value> = roots.into_iter().collect();
    for node in nodes {
        if node.differentiable_inputs().any(|(_, input)| active.contains(&input)) {
            let outputs = node.differentiable_outputs().iter().copied();
            active.extend(outputs.filter(|&output| is_float(output)));
        }
    }
    active
}
