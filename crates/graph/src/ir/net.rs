//! A network for concrete input shapes: what lowering makes, rewrites edit and placement reads.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::Function;
use smallvec::SmallVec;

use crate::ir::{Alias, Chained, Operation};

pub(crate) use bandwise_view::Shape;

/// An index into [`Net::values`].
pub(crate) type Id = usize;
pub(crate) type Ids = SmallVec<[Id; 4]>;

/// What is known of a value. Its size in bytes fits an `isize`.
#[derive(Clone, Debug)]
pub(crate) struct Info {
    pub(crate) element_type: ElementType,
    pub(crate) shape: Shape,
    pub(crate) constant: Option<AnyTensor>,
}

impl Info {
    pub(crate) fn of(tensor: AnyTensor) -> Self {
        let (element_type, shape) = (tensor.element_type(), tensor.shape().into());
        Self { element_type, shape, constant: Some(tensor) }
    }

    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.element_type.size()
    }
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    /// The one input seen another way. Placement copies only where strides cannot express it.
    Alias(Alias),
    /// The inputs joined. Placement has their producers write in place where it can.
    Concat { axis: usize },
    /// A computation.
    Step(Operation),
    /// Stages that run a band at a time.
    Chain(Arc<Chained>),
}

impl From<Operation> for Kind {
    fn from(operation: Operation) -> Self {
        Self::Step(operation)
    }
}

impl From<Function> for Kind {
    fn from(function: Function) -> Self {
        Self::Step(Operation::Elementwise(function))
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub(crate) name: Arc<str>,
    pub(crate) kind: Kind,
    pub(crate) inputs: Ids,
    pub(crate) outputs: Ids,
}

impl Node {
    pub(crate) fn operation(&self) -> Option<&Operation> {
        let Kind::Step(operation) = &self.kind else { return None };
        Some(operation)
    }

    pub(crate) fn function(&self) -> Option<Function> {
        let Operation::Elementwise(function) = self.operation()? else { return None };
        Some(*function)
    }

    /// A node with this one's name and outputs.
    pub(crate) fn replaced(&self, kind: impl Into<Kind>, inputs: &[Id]) -> Self {
        let (name, outputs) = (self.name.clone(), self.outputs.clone());
        Self { name, kind: kind.into(), inputs: inputs.into(), outputs }
    }

    pub(crate) fn alias(&self) -> Option<&Alias> {
        let Kind::Alias(alias) = &self.kind else { return None };
        Some(alias)
    }
}

/// Nodes in an order in which they can run. Each value is written by one node at most.
#[derive(Clone, Debug, Default)]
pub(crate) struct Net {
    pub(crate) values: Vec<Info>,
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Id>,
    /// May repeat a value, and may name inputs and constants.
    pub(crate) outputs: Vec<Id>,
    /// How many more elements folding may make.
    pub(crate) room: usize,
    /// The bytes that a plan keeps for a value: its folded elements, or its step's tables.
    pub(crate) held: HashMap<Id, usize>,
    /// For each value that is a reshape of a volume's flat form, that form.
    pub(crate) volumes: HashMap<Id, Id>,
}

impl Net {
    pub(crate) fn with_capacity(nodes: usize) -> Self {
        let (values, nodes) = (Vec::with_capacity(nodes * 3 / 2), Vec::with_capacity(nodes));
        Self { values, nodes, room: super::FOLDED_LEN, ..Self::default() }
    }

    pub(crate) fn shape(&self, value: Id) -> &[usize] {
        &self.values[value].shape
    }

    pub(crate) fn push_value(&mut self, info: Info) -> Id {
        self.values.push(info);
        self.values.len() - 1
    }

    /// Notes that a plan keeps these bytes for a value. A few count as part of the plan itself.
    pub(crate) fn holding(&mut self, value: Id, bytes: usize) -> Id {
        if bytes > 1 << 12 {
            self.held.insert(value, bytes);
        }
        value
    }

    /// What a plan of the pruned net keeps.
    pub(crate) fn held_bytes(&self) -> usize {
        let written =
            self.nodes.iter().flat_map(|node| &node.outputs).filter_map(|it| self.held.get(it));
        let folded = self.held.iter().filter(|&(&value, _)| self.values[value].constant.is_some());
        written.chain(folded.map(|(_, bytes)| bytes)).sum()
    }

    /// For each value, the position among `nodes` of the one that writes it.
    pub(crate) fn producers(&self, nodes: &[impl Borrow<Node>]) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (position, node) in nodes.iter().enumerate() {
            node.borrow().outputs.iter().for_each(|&output| producers[output] = Some(position));
        }
        producers
    }

    /// For each value, how many times it is an input of `nodes` or the net's output.
    pub(crate) fn uses(&self, nodes: &[impl Borrow<Node>]) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        let read = nodes.iter().flat_map(|node| &node.borrow().inputs).chain(&self.outputs);
        read.for_each(|&value| uses[value] += 1);
        uses
    }

    /// Drops those of `nodes` that no output depends on, and tells which values are still read.
    pub(crate) fn retain_live(&self, nodes: &mut Vec<impl Borrow<Node>>) -> Vec<bool> {
        let mut live = vec![false; self.values.len()];
        self.outputs.iter().for_each(|&output| live[output] = true);
        for node in nodes.iter().rev().map(Borrow::borrow) {
            if node.outputs.iter().any(|&output| live[output]) {
                node.inputs.iter().for_each(|&input| live[input] = true);
            }
        }
        nodes.retain(|node| node.borrow().outputs.iter().any(|&output| live[output]));
        live
    }

    /// Drops the nodes and constants that no output depends on.
    pub(crate) fn prune(&mut self) {
        let mut nodes = std::mem::take(&mut self.nodes);
        let live = self.retain_live(&mut nodes);
        self.nodes = nodes;
        for (info, _) in self.values.iter_mut().zip(live).filter(|(_, live)| !live) {
            info.constant = None;
        }
    }
}
