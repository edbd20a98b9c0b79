//! What pricing needs of each node of a chain, worked out once for all the chains that hold it.

use bandwise_band::Chain;
use bandwise_band::raw::{Edge, Node, Source};
use smallvec::SmallVec;

use crate::Prices;
use crate::operation::{float, product};

pub(super) struct Profile {
    /// The bytes of one pixel of its result, and of all of it.
    pub(super) pixel: f64,
    pub(super) result: f64,
    pub(super) weights: f64,
    /// The bytes of all that it touches when it runs alone.
    pub(super) footprint: f64,
    /// The time of its arithmetic on one thread.
    pub(super) time: f64,
    pub(super) first_reader: usize,
    pub(super) reads: SmallVec<[Read; 2]>,
}

/// What a node reads along one edge.
pub(super) struct Read {
    pub(super) producer: Option<usize>,
    pub(super) pixel: f64,
    /// Whether a channel of the result needs only the same channel.
    pub(super) keeps_channels: bool,
    /// `n` rows or columns of the result need about `scale × n + halo`, of `len`.
    pub(super) scale: [f64; 2],
    halo: [f64; 2],
    len: [f64; 2],
}

impl Read {
    fn new(node: &Node<'_>, edge: &Edge) -> Self {
        let len = [float(edge.shape[2]), float(edge.shape[3])];
        let scale = [len[0] / float(node.shape[2]), len[1] / float(node.shape[3])];
        let halo = |side: usize| {
            let (unit, whole) = (node.units[2 + side], node.shape[2 + side]);
            let start = whole / 2 / unit * unit;
            let needed = node.needs(edge, 2 + side, start..whole.min(start + unit));
            float(needed.len()) - scale[side] * float(unit)
        };
        Self {
            producer: if let Source::Node(at) = edge.image.source { Some(at) } else { None },
            pixel: product([edge.image.channels.len(), edge.image.element_type.size()]),
            keeps_channels: node.needs(edge, 1, 0..1).len() < edge.shape[1],
            halo: [halo(0), halo(1)],
            scale,
            len,
        }
    }

    /// The rows (`side` 0) or columns under this many of the result.
    pub(super) fn window(&self, side: usize, outputs: f64) -> f64 {
        (self.scale[side] * outputs + self.halo[side]).min(self.len[side])
    }
}

pub(super) fn profiles(chain: &Chain<'_>, prices: &Prices) -> Vec<Profile> {
    let mut profiles: Vec<Profile> = Vec::with_capacity(chain.nodes.len());
    for (at, node) in chain.nodes.iter().enumerate() {
        let reads: SmallVec<[_; 2]> = node.edges.iter().map(|edge| Read::new(node, edge)).collect();
        for (_, producer) in node.producers() {
            profiles[producer].first_reader = profiles[producer].first_reader.min(at);
        }
        let [images, channels, rows, columns] = node.shape;
        let pixel = product([channels, node.element_type.size()]);
        let (result, load) =
            (pixel * product([images, rows, columns]), node.stage.load(&node.shape));
        let (weights, time) = (load.weight_bytes, prices.time(&load.weight_bytes(0.0), 0.0));
        let read: f64 = reads.iter().map(|it| it.pixel * it.len[0] * it.len[1]).sum();
        let footprint = result + weights + read * float(images);
        let first_reader = usize::MAX;
        profiles.push(Profile { pixel, result, weights, footprint, time, first_reader, reads });
    }
    profiles
}
