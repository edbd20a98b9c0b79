//! Nets: networks for concrete input shapes. Lowering makes them, rewrites edit them, and placement
//! turns them into programs.

mod alias;
mod compact;
mod label;
mod operation;

use std::borrow::Borrow;
use std::collections::HashMap;
use std::sync::Arc;

use bandwise_band::Schedule;
use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;
use bandwise_tensor::stages::Function;
pub(crate) use bandwise_view::Shape;
use smallvec::SmallVec;

pub(crate) use self::alias::{Alias, axis_last};
pub(crate) use self::label::Label;
pub(crate) use self::operation::{Operation, Order, Traits};
use crate::error::{Fault, ensure};

/// The number of elements that constant folding may add to a model, and to each of its plans.
pub(crate) const FOLDED_LEN: usize = 1 << 20;
/// The most elements in a tensor, so that its size in bytes easily fits an `isize`.
const MAX_LEN: usize = isize::MAX as usize / 64;
/// Up to this many bytes for one value count as part of the plan itself, and not against its limit.
const NEGLIGIBLE_BYTES: usize = 1 << 12;

/// An index into [`Net::values`].
pub(crate) type Id = usize;
pub(crate) type Ids = SmallVec<[Id; 4]>;

/// The number of elements in a shape, or a fault if there are too many. Even if one axis is empty,
/// the others must keep within the limit.
pub(crate) fn checked_len(shape: &[usize]) -> Result<usize, Fault> {
    let bound = shape.iter().fold(1usize, |len, &size| len.saturating_mul(size.max(1)));
    ensure!(bound <= MAX_LEN, "shape {shape:?} is too large: the limit is {MAX_LEN} elements");
    Ok(shape.iter().product())
}

/// What is known of a value. Its size in bytes fits an `isize`.
#[derive(Clone, Debug)]
pub(crate) struct Info {
    pub(crate) element_type: ElementType,
    pub(crate) shape: Shape,
    /// The elements, if they are known before the run.
    pub(crate) constant: Option<AnyTensor>,
}

impl Info {
    /// Describes a constant.
    pub(crate) fn of(tensor: AnyTensor) -> Self {
        Self {
            element_type: tensor.element_type(),
            shape: Shape::from_slice(tensor.shape()),
            constant: Some(tensor),
        }
    }

    /// The number of elements.
    pub(crate) fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The size of the elements in bytes, when they are dense.
    pub(crate) fn bytes(&self) -> usize {
        self.len() * self.element_type.size()
    }
}

/// What a node of a net does.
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

/// Stages that run together, a band at a time.
#[derive(Debug)]
pub(crate) struct Chained {
    pub(crate) schedule: Arc<Schedule<'static>>,
    /// A label for each node of the schedule.
    pub(crate) labels: Vec<Label>,
}

/// A node of a net.
#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// The name of the graph's node that this one comes from.
    pub(crate) name: Arc<str>,
    pub(crate) kind: Kind,
    pub(crate) inputs: Ids,
    pub(crate) outputs: Ids,
}

impl Node {
    /// The node's operation, if it is a step.
    pub(crate) fn operation(&self) -> Option<&Operation> {
        match &self.kind {
            Kind::Step(operation) => Some(operation),
            _ => None,
        }
    }

    /// The node's function, if it is a single elementwise step.
    pub(crate) fn function(&self) -> Option<Function> {
        match &self.kind {
            Kind::Step(Operation::Elementwise(function)) => Some(*function),
            _ => None,
        }
    }

    /// How the node views its input, if it is an alias.
    pub(crate) fn alias(&self) -> Option<&Alias> {
        match &self.kind {
            Kind::Alias(alias) => Some(alias),
            _ => None,
        }
    }

    /// A node to take this one's place: it has the same name and outputs.
    pub(crate) fn replaced(&self, kind: impl Into<Kind>, inputs: &[Id]) -> Self {
        Self {
            name: self.name.clone(),
            kind: kind.into(),
            inputs: Ids::from_slice(inputs),
            outputs: Ids::from_slice(&self.outputs),
        }
    }
}

/// How much constant folding may still add to a net. A result that it cannot afford stays a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FoldBudget {
    /// At most this many more elements.
    Elements(usize),
    /// Any amount, for a net that serves only to compute a node's results.
    Unlimited,
}

/// A network whose values all have a shape.
#[derive(Clone, Debug)]
pub(crate) struct Net {
    pub(crate) values: Vec<Info>,
    /// The nodes, in an order in which they can run. At most one writes each value.
    pub(crate) nodes: Vec<Node>,
    pub(crate) inputs: Vec<Id>,
    /// The results. They may repeat a value, and may be inputs or constants.
    pub(crate) outputs: Vec<Id>,
    pub(crate) fold_budget: FoldBudget,
    /// The bytes that a plan keeps for a value: its folded elements, or its step's tables.
    pub(crate) held: HashMap<Id, usize>,
    /// For each volume or signal that is a reshape of its image form, the value in that form.
    pub(crate) image_forms: HashMap<Id, Id>,
}

impl Net {
    /// An empty net.
    pub(crate) fn new(fold_budget: FoldBudget) -> Self {
        Self {
            values: Vec::new(),
            nodes: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            fold_budget,
            held: HashMap::new(),
            image_forms: HashMap::new(),
        }
    }

    /// An empty net with a plan's budget for folding, and memory for about this many nodes.
    pub(crate) fn with_capacity(nodes: usize) -> Self {
        Self {
            values: Vec::with_capacity(nodes * 3 / 2),
            nodes: Vec::with_capacity(nodes),
            ..Self::new(FoldBudget::Elements(FOLDED_LEN))
        }
    }

    pub(crate) fn shape(&self, value: Id) -> &[usize] {
        &self.values[value].shape
    }

    pub(crate) fn push_value(&mut self, info: Info) -> Id {
        self.values.push(info);
        self.values.len() - 1
    }

    /// Notes that a plan keeps these bytes for a value, unless they are negligible.
    pub(crate) fn record_held_bytes(&mut self, value: Id, bytes: usize) {
        if bytes > NEGLIGIBLE_BYTES {
            self.held.insert(value, bytes);
        }
    }

    /// The bytes of tables and folded constants that a plan keeps. The net must have been pruned.
    pub(crate) fn held_bytes(&self) -> usize {
        let computed = self.nodes.iter().flat_map(|node| &node.outputs);
        let table_bytes: usize = computed.filter_map(|output| self.held.get(output)).sum();

        let mut constant_bytes = 0;
        for (&value, bytes) in &self.held {
            if self.values[value].constant.is_some() {
                constant_bytes += bytes;
            }
        }
        table_bytes + constant_bytes
    }

    /// For each value, the position among `nodes` of the node that writes it.
    pub(crate) fn producers(&self, nodes: &[impl Borrow<Node>]) -> Vec<Option<usize>> {
        let mut producers = vec![None; self.values.len()];
        for (position, node) in nodes.iter().enumerate() {
            for &output in &node.borrow().outputs {
                producers[output] = Some(position);
            }
        }
        producers
    }

    /// For each value, how many times it is an input of `nodes` or an output of the net.
    pub(crate) fn uses(&self, nodes: &[impl Borrow<Node>]) -> Vec<usize> {
        let mut uses = vec![0; self.values.len()];
        for node in nodes {
            for &input in &node.borrow().inputs {
                uses[input] += 1;
            }
        }
        for &output in &self.outputs {
            uses[output] += 1;
        }
        uses
    }

    /// Drops those of `nodes` that no output depends on. Returns whether each value is still read.
    pub(crate) fn retain_live(&self, nodes: &mut Vec<impl Borrow<Node>>) -> Vec<bool> {
        let mut is_live = vec![false; self.values.len()];
        for &output in &self.outputs {
            is_live[output] = true;
        }
        for node in nodes.iter().rev() {
            let node: &Node = node.borrow();
            if node.outputs.iter().any(|&output| is_live[output]) {
                for &input in &node.inputs {
                    is_live[input] = true;
                }
            }
        }
        nodes.retain(|node| node.borrow().outputs.iter().any(|&output| is_live[output]));
        is_live
    }

    /// Drops the nodes and constants that no output depends on.
    pub(crate) fn prune(&mut self) {
        let mut nodes = std::mem::take(&mut self.nodes);
        let is_live = self.retain_live(&mut nodes);
        self.nodes = nodes;
        for (info, is_live) in self.values.iter_mut().zip(is_live) {
            if !is_live {
                info.constant = None;
            }
        }
    }
}
