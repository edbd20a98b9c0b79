//! What chaining needs to know of a net's values: what they are made of, and how long they live.
//!
//! A concat or a slice along the channels of an image is called a channel view here. In a chain it
//! computes nothing and takes no memory: its readers read the [`Piece`]s that it is made of.

use std::ops::Range;

use bandwise_band::Chain;
use smallvec::{SmallVec, smallvec};

use crate::ir::{Alias, Id, Kind, Net, Node};

/// The axis of an image's channels.
const CHANNELS: usize = 1;
/// A concat of more pieces than this is not a channel view, and is written to memory whole.
const MAX_PIECES: usize = 64;

/// Some channels of a value that is not itself a channel view.
#[derive(Clone)]
pub(super) struct Piece {
    pub(super) value: Id,
    pub(super) channels: Range<usize>,
}

/// Pieces that make up an image, in the order of its channels.
pub(super) type Pieces = SmallVec<[Piece; 1]>;

/// The channel views and the lifetimes of a net's values.
pub(super) struct Analysis<'a> {
    pub(super) net: &'a Net,
    /// For each value that is a channel view, its pieces.
    views: Vec<Option<Box<Pieces>>>,
    /// For each value, the position after the last node that reads it, directly or through channel
    /// views. It is 0 if nothing reads the value. The net's outputs count as read by a node after
    /// the last.
    read_until: Vec<usize>,
    /// For each value, whether it is one of the net's outputs or a piece of one.
    is_output: Vec<bool>,
    /// For each position, the bytes of workspace that hold what earlier nodes made for later ones.
    live_bytes: Vec<f64>,
}

impl<'a> Analysis<'a> {
    pub(super) fn new(net: &'a Net) -> Self {
        let mut analysis = Self {
            net,
            views: vec![None; net.values.len()],
            read_until: vec![0; net.values.len()],
            is_output: vec![false; net.values.len()],
            live_bytes: Vec::with_capacity(net.nodes.len() + 1),
        };
        for node in &net.nodes {
            analysis.views[node.outputs[0]] = analysis.pieces_of_view(node).map(Box::new);
        }
        analysis.find_last_readers();
        analysis.add_up_live_bytes();
        analysis
    }

    /// The pieces of a value that is an image or broadcasts to one. Unless the value is a channel
    /// view, the only piece is the whole value.
    pub(super) fn pieces(&self, value: Id) -> Pieces {
        if let Some(pieces) = self.views[value].as_deref() {
            return pieces.clone();
        }
        let channels = match *self.net.shape(value) {
            [.., channels, _rows, _columns] => channels,
            _ => 1,
        };
        smallvec![Piece { value, channels: 0..channels }]
    }

    /// Whether a value is a channel view of several pieces.
    pub(super) fn is_in_pieces(&self, value: Id) -> bool {
        self.views[value].as_ref().is_some_and(|pieces| pieces.len() > 1)
    }

    pub(super) fn is_channel_view(&self, node: &Node) -> bool {
        self.views[node.outputs[0]].is_some()
    }

    /// Whether a value may be the result of a stage in a chain.
    pub(super) fn is_image(&self, value: Id) -> bool {
        Chain::admits(self.net.values[value].element_type, self.net.shape(value))
    }

    /// The position of the last node that reads a value. For an output it is past the last node.
    pub(super) fn last_reader(&self, value: Id) -> usize {
        self.read_until[value].saturating_sub(1)
    }

    /// The bytes of workspace that a value takes if it is made whole. An output takes none, since
    /// it lies in a tensor of its own.
    pub(super) fn workspace_bytes(&self, value: Id) -> f64 {
        if self.is_output[value] { 0.0 } else { self.net.values[value].bytes() as f64 }
    }

    /// The bytes of workspace in use just before the node at `position`, if nothing is chained.
    pub(super) fn live_bytes_before(&self, position: usize) -> f64 {
        self.live_bytes[position]
    }

    /// The pieces of a node's result, if the node is a channel view.
    fn pieces_of_view(&self, node: &Node) -> Option<Pieces> {
        let is_over_images =
            || node.inputs.iter().chain(&node.outputs).all(|&value| self.is_image(value));
        match node.kind {
            Kind::Concat { axis: CHANNELS } if is_over_images() => {
                let pieces = node.inputs.iter().flat_map(|&input| self.pieces(input));
                let pieces: Pieces = pieces.take(MAX_PIECES + 1).collect();
                (pieces.len() <= MAX_PIECES).then_some(pieces)
            }
            Kind::Alias(Alias::Slice { axis: CHANNELS, start, step: 1 }) if is_over_images() => {
                let end = start + self.net.shape(node.outputs[0])[CHANNELS];
                Some(select_channels(&self.pieces(node.inputs[0]), start..end))
            }
            _ => None,
        }
    }

    /// Fills in `read_until` and `is_output`. It goes backwards, so that a channel view can hand
    /// its own readers on to its inputs.
    fn find_last_readers(&mut self) {
        let net = self.net;
        for &output in &net.outputs {
            self.read_until[output] = net.nodes.len() + 1;
            self.is_output[output] = true;
        }
        for (position, node) in net.nodes.iter().enumerate().rev() {
            let result = node.outputs[0];
            let is_view = self.is_channel_view(node);
            let read_until = if is_view { self.read_until[result] } else { position + 1 };
            for &input in &node.inputs {
                self.read_until[input] = self.read_until[input].max(read_until);
                if is_view && self.is_output[result] {
                    self.is_output[input] = true;
                }
            }
        }
    }

    /// Fills in `live_bytes`. Each result adds its size at the position where its life begins and
    /// subtracts it where its life ends, so a running sum of those changes gives what is alive.
    fn add_up_live_bytes(&mut self) {
        let node_count = self.net.nodes.len();
        // The life of an output ends at `node_count + 1`, which is the last index.
        let mut changes = vec![0.0; node_count + 2];
        for (position, node) in self.net.nodes.iter().enumerate().rev() {
            if self.is_channel_view(node) {
                continue;
            }
            for &result in &node.outputs {
                let begin = position + 1;
                let end = self.read_until[result].max(begin);
                changes[begin] += self.workspace_bytes(result);
                changes[end] -= self.workspace_bytes(result);
            }
        }

        let mut alive = 0.0;
        for change in &changes[..=node_count] {
            alive += change;
            self.live_bytes.push(alive);
        }
    }
}

/// The parts of `pieces` that make up the `wanted` channels of their concatenation.
fn select_channels(pieces: &[Piece], wanted: Range<usize>) -> Pieces {
    let mut selected = Pieces::new();
    // The current piece covers `piece_start..piece_end` of the concatenation.
    let mut piece_start = 0;
    for piece in pieces {
        let piece_end = piece_start + piece.channels.len();
        let overlap = wanted.start.max(piece_start)..wanted.end.min(piece_end);
        if !overlap.is_empty() {
            let first = piece.channels.start + (overlap.start - piece_start);
            selected.push(Piece { value: piece.value, channels: first..first + overlap.len() });
        }
        piece_start = piece_end;
    }
    selected
}
