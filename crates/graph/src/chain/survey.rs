//! Finds the runs of a net's nodes that may be chained, and what is alive between them.
//!
//! Concats and slices of channels compute nothing here: whoever reads one reads the pieces that it
//! is made of.

use std::ops::Range;
use std::sync::Arc;

use smallvec::{SmallVec, smallvec};

use super::operation::{Operation, is_image};
use crate::alias::Alias;
use crate::net::{Id, Kind, Net, Node};

/// A concat of more pieces than this is made in memory.
const MAX_PIECES: usize = 64;
/// The walk of a chain recurses once for each stage.
const MAX_RUN: usize = 512;

/// Some channels of a value.
pub(super) type Pieces = SmallVec<[(Id, Range<usize>); 2]>;

/// A node that can be a stage of a chain.
pub(super) struct Member {
    pub(super) position: usize,
    pub(super) operation: Arc<Operation>,
}

pub(super) struct Survey<'a> {
    pub(super) net: &'a Net,
    /// Members that follow each other, with nothing but views between them.
    pub(super) runs: Vec<Vec<Member>>,
    /// What each view of channels is made of.
    views: Vec<Option<Pieces>>,
    /// For each value, the position after the last node that reads it, itself or through views.
    read_until: Vec<usize>,
    /// For each position, the bytes of workspace that hold what earlier nodes made for later ones.
    pub(super) crossing: Vec<f64>,
    is_output: Vec<bool>,
}

impl<'a> Survey<'a> {
    pub(super) fn new(net: &'a Net) -> Self {
        let count = net.values.len();
        let mut survey = Self {
            net,
            runs: Vec::new(),
            views: vec![None; count],
            read_until: vec![0; count],
            crossing: vec![0.0; net.nodes.len() + 1],
            is_output: vec![false; count],
        };
        for node in &net.nodes {
            survey.views[node.outputs[0]] = survey.view(node);
        }
        survey.find_lifetimes();
        survey.find_runs();
        survey
    }

    /// The channels that an image is made of.
    pub(super) fn pieces(&self, value: Id) -> Pieces {
        let whole = || smallvec![(value, 0..self.net.shape(value)[1])];
        self.views[value].clone().unwrap_or_else(whole)
    }

    /// Whether anything after the node at `position` reads this value.
    pub(super) fn outlives(&self, value: Id, position: usize) -> bool {
        self.read_until[value] > position + 1
    }

    /// The workspace that a value takes if it is made in memory.
    pub(super) fn bytes(&self, value: Id) -> f64 {
        if self.is_output[value] { 0.0 } else { self.net.values[value].bytes() as f64 }
    }

    fn view(&self, node: &Node) -> Option<Pieces> {
        if !node.inputs.iter().chain(&node.outputs).all(|&value| is_image(self.net, value)) {
            return None;
        }
        match node.kind {
            Kind::Concat { axis: 1 } => {
                let pieces = node.inputs.iter().flat_map(|&input| self.pieces(input));
                Some(pieces.take(MAX_PIECES + 1).collect::<Pieces>())
                    .filter(|pieces| pieces.len() <= MAX_PIECES)
            }
            Kind::Alias(Alias::Slice { axis: 1, start, step: 1 }) => {
                let wanted = start..start + self.net.shape(node.outputs[0])[1];
                Some(narrowed(&self.pieces(node.inputs[0]), wanted).collect())
            }
            _ => None,
        }
    }

    fn is_view(&self, node: &Node) -> bool {
        self.views[node.outputs[0]].is_some()
    }

    fn find_lifetimes(&mut self) {
        let (net, end) = (self.net, self.net.nodes.len());
        for &output in &net.outputs {
            (self.read_until[output], self.is_output[output]) = (end + 1, true);
        }
        let mut changes = vec![0.0; end + 2];
        for (position, node) in net.nodes.iter().enumerate().rev() {
            let (result, is_view) = (node.outputs[0], self.is_view(node));
            let until = if is_view { self.read_until[result] } else { position + 1 };
            for &input in &node.inputs {
                self.read_until[input] = self.read_until[input].max(until);
                self.is_output[input] |= is_view && self.is_output[result];
            }
            for &value in node.outputs.iter().filter(|_| !is_view) {
                changes[position + 1] += self.bytes(value);
                changes[self.read_until[value].max(position + 1)] -= self.bytes(value);
            }
        }
        let mut alive = 0.0;
        for (crossing, change) in self.crossing.iter_mut().zip(changes) {
            alive += change;
            *crossing = alive;
        }
    }

    fn find_runs(&mut self) {
        let (net, producers) = (self.net, self.net.producers());
        let mut run: Vec<Member> = Vec::new();
        for (position, (node, operation)) in net.nodes.iter().zip(self.operations()).enumerate() {
            if self.is_view(node) {
                continue;
            }
            let shape = net.shape(node.outputs[0]);
            let continues =
                run.first().zip(operation.as_ref()).is_some_and(|(first, operation)| {
                    // An operand that is stretched must be whole before the chain starts.
                    let is_ready = |&input: &Id| {
                        !is_stretched(operation, net.shape(input), shape)
                            || producers[input].is_none_or(|made| made < first.position)
                    };
                    let batch = net.shape(net.nodes[first.position].outputs[0])[0];
                    run.len() < MAX_RUN && batch == shape[0] && node.inputs.iter().all(is_ready)
                });
            if !continues && !run.is_empty() {
                self.runs.push(std::mem::take(&mut run));
            }
            run.extend(operation.map(|it| Member { position, operation: Arc::new(it) }));
        }
        self.runs.extend(Some(run).filter(|run| !run.is_empty()));
    }

    /// The operation of each node that should be channels-last: a convolution, or what is joined
    /// to one by other operations. The rest, such as a transformer's, keep the layout they have.
    fn operations(&self) -> Vec<Option<Operation>> {
        let net = self.net;
        let mut operations: Vec<_> =
            net.nodes.iter().map(|node| Operation::of(net, node)).collect();
        let mut joined = vec![false; net.values.len()];
        for position in (0..net.nodes.len()).chain((0..net.nodes.len()).rev()) {
            let (node, operation) = (&net.nodes[position], &operations[position]);
            let mut values = node.inputs.iter().chain(&node.outputs);
            let spreads = operation.is_some() || self.is_view(node);
            if matches!(operation, Some(Operation::Conv(..)))
                || spreads && values.clone().any(|&value| joined[value])
            {
                let varies = |&&value: &&Id| net.values[value].constant.is_none();
                values.by_ref().filter(varies).for_each(|&value| joined[value] = true);
            }
        }
        for (operation, node) in operations.iter_mut().zip(&net.nodes) {
            operation.take_if(|_| !joined[node.outputs[0]]);
        }
        operations
    }
}

/// Whether an operand is broadcast to the output, rather than an image.
pub(super) fn is_stretched(operation: &Operation, operand: &[usize], output: &[usize]) -> bool {
    operation.is_elementwise() && operand != output
}

/// The parts of `pieces` that make up the `wanted` channels of their concatenation.
pub(super) fn narrowed<T: Copy>(
    pieces: &[(T, Range<usize>)],
    wanted: Range<usize>,
) -> impl Iterator<Item = (T, Range<usize>)> {
    let mut end = 0;
    pieces.iter().filter_map(move |(source, channels)| {
        let start = end;
        end += channels.len();
        let shared = wanted.start.max(start)..wanted.end.min(end);
        let own = |channel: usize| channels.start + (channel - start);
        (!shared.is_empty()).then(|| (*source, own(shared.start)..own(shared.end)))
    })
}
