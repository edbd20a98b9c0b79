//! Finds the runs of a net's nodes that may be chained, and what is alive between them.
//!
//! Concats and slices of channels compute nothing here: whoever reads one reads the pieces that it
//! is made of.

use std::ops::Range;

use bandwise_band::Chain;
use bandwise_storage::ElementType;
use smallvec::{SmallVec, smallvec};

use crate::ir::{Alias, Id, Kind, Net, Node, Operation};

/// A concat of more pieces than this is made in memory.
const MAX_PIECES: usize = 64;

/// Some channels of a value.
pub(super) type Pieces = SmallVec<[(Id, Range<usize>); 1]>;

pub(super) struct Analysis<'a> {
    pub(super) net: &'a Net,
    /// What each view of channels is made of.
    views: Vec<Option<Box<Pieces>>>,
    /// For each value, the position after the last node that reads it, itself or through views.
    read_until: Vec<usize>,
    /// For each position, the bytes of workspace that hold what earlier nodes made for later ones.
    pub(super) alive: Vec<f64>,
    is_output: Vec<bool>,
}

impl<'a> Analysis<'a> {
    pub(super) fn new(net: &'a Net) -> Self {
        let count = net.values.len();
        let (views, read_until, is_output) =
            (vec![None; count], vec![0; count], vec![false; count]);
        let alive = vec![0.0; net.nodes.len() + 1];
        let mut analysis = Self { net, views, read_until, alive, is_output };
        for node in &net.nodes {
            analysis.views[node.outputs[0]] = analysis.view(node).map(Box::new);
        }
        analysis.find_lifetimes();
        analysis
    }

    /// The channels that a value is made of, which is an image or broadcasts to one.
    pub(super) fn pieces(&self, value: Id) -> Pieces {
        let channels = self.net.shape(value).iter().nth_back(2).copied().unwrap_or(1);
        self.views[value].as_deref().cloned().unwrap_or_else(|| smallvec![(value, 0..channels)])
    }

    /// The position of the last node that reads a value. That of an output is past them all.
    pub(super) fn last_reader(&self, value: Id) -> usize {
        self.read_until[value].saturating_sub(1)
    }

    fn is_image(&self, value: Id) -> bool {
        Chain::admits(self.net.values[value].element_type, self.net.shape(value))
    }

    /// The workspace that a value takes if it is made in memory.
    pub(super) fn bytes(&self, value: Id) -> f64 {
        if self.is_output[value] { 0.0 } else { self.net.values[value].bytes() as f64 }
    }

    fn view(&self, node: &Node) -> Option<Pieces> {
        let mut values = node.inputs.iter().chain(&node.outputs);
        if node.operation().is_some() || !values.all(|&value| self.is_image(value)) {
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
        for (before, change) in self.alive.iter_mut().zip(changes) {
            alive += change;
            *before = alive;
        }
    }

    /// Nodes that may be chained and follow each other, with nothing but views between them.
    pub(super) fn runs(&self) -> Vec<Vec<(usize, &'a Operation)>> {
        let (net, producers) = (self.net, self.net.producers(&self.net.nodes));
        let (mut runs, mut run) = (Vec::new(), Vec::<(usize, _)>::new());
        for (position, (node, operation)) in net.nodes.iter().zip(self.operations()).enumerate() {
            if self.is_view(node) {
                continue;
            }
            let shape = net.shape(node.outputs[0]);
            let continues = run.first().zip(operation).is_some_and(|(&(first, _), operation)| {
                // An operand that is stretched must be whole before the chain starts.
                let stretches =
                    matches!(operation, Operation::Elementwise(_) | Operation::Fused(_));
                let is_ready = |&input: &Id| {
                    !stretches
                        || net.shape(input) == shape
                        || producers[input].is_none_or(|made| made < first)
                };
                let batch = net.shape(net.nodes[first].outputs[0])[0];
                let has_room = run.len() < Chain::MAX_STAGES;
                has_room && batch == shape[0] && node.inputs.iter().all(is_ready)
            });
            if !continues && !run.is_empty() {
                runs.push(std::mem::take(&mut run));
            }
            run.extend(operation.map(|operation| (position, operation)));
        }
        runs.extend(Some(run).filter(|run| !run.is_empty()));
        runs
    }

    /// The operation of each node that should be channels-last: a convolution, or what is joined
    /// to one by other operations. The rest, such as a transformer's, keep the layout they have.
    fn operations(&self) -> Vec<Option<&'a Operation>> {
        let net = self.net;
        let local = |node: &'a Node| {
            let fits = |&input: &Id| {
                let (shape, fits) = (net.shape(input), |side| (1..=Chain::MAX_SIDE).contains(side));
                shape.iter().all(fits) || Chain::admits(ElementType::U8, shape)
            };
            let is_over_images = self.is_image(node.outputs[0]) && node.inputs.iter().all(fits);
            node.operation().filter(|operation| is_over_images && operation.traits().is_local)
        };
        let mut operations: Vec<_> = net.nodes.iter().map(local).collect();
        let mut joined = vec![false; net.values.len()];
        for position in (0..net.nodes.len()).chain((0..net.nodes.len()).rev()) {
            let (node, operation) = (&net.nodes[position], &operations[position]);
            let mut values = node.inputs.iter().chain(&node.outputs);
            let spreads = operation.is_some() || self.is_view(node);
            if matches!(
                operation,
                Some(Operation::Conv(_) | Operation::Volume(_) | Operation::Narrow(_))
            ) || spreads && values.clone().any(|&value| joined[value])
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

/// The parts of `pieces` that make up the `wanted` channels of their concatenation.
fn narrowed<T: Copy>(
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
