//! Chooses where chains end.
//!
//! The best cuts are a shortest path, whose edges are the chains worth pricing. Chains are best
//! ended where little is alive, so only those between such places are tried.

use std::ops::Range;

use bandwise_band::raw::Node;
use bandwise_band::{Chain, Operands};

pub use super::search::Tiled;
use super::search::{Score, Search};
use crate::Planner;
use crate::operation::{float, product};
use crate::stage::{Operand, Staged};

/// Every chain over up to this many blocks is priced. Of longer ones, only halves of halves are.
const NEAR_BLOCKS: usize = 2;

/// Cuts the longest possible chain into the chains and single stages that are to run.
#[derive(Debug)]
#[doc(hidden)]
pub struct Cutter<'a> {
    pub planner: Planner<'a>,
    pub chain: &'a Chain<'a>,
    /// The bytes of workspace that are alive before each node, and after the last.
    pub alive: &'a [f64],
    /// The bytes of workspace that each node's result takes, if it is made whole.
    pub results: &'a [f64],
    /// The bytes of workspace to keep within, if that can be done.
    pub limit: f64,
    /// Whether each node is to run alone.
    pub layerwise: bool,
    /// If given, the chain is not cut, and has bands of this many rows.
    pub band_rows: Option<usize>,
}

impl Cutter<'_> {
    /// The nodes of each chain with its tiling, in order. Any other node runs alone.
    pub fn cut(&self) -> Vec<(Range<usize>, Tiled)> {
        let (mut edges, len) = (self.candidates(), self.chain.nodes.len());
        edges.sort_unstable_by_key(|edge| (edge.end, edge.start));
        edges.dedup();
        let mut best: Vec<Option<(Score, usize, Option<Tiled>)>> = vec![None; len + 1];
        for edge in edges {
            let before = best[edge.start].as_ref().map_or(Score::default(), |(score, ..)| *score);
            let (own, tiled) = self.price(edge.clone());
            let score =
                Score { excess: before.excess.max(own.excess), time: before.time + own.time };
            if best[edge.end].as_ref().is_none_or(|(other, ..)| score < *other) {
                best[edge.end] = Some((score, edge.start, tiled));
            }
        }
        let (mut chains, mut end) = (Vec::new(), len);
        while let Some((_, start, tiled)) = best[end].take() {
            chains.extend(tiled.map(|tiled| (start..end, tiled)));
            end = start;
        }
        chains.reverse();
        chains
    }

    fn price(&self, nodes: Range<usize>) -> (Score, Option<Tiled>) {
        let outputs = nodes.clone().filter(|&at| self.chain.nodes[at].read_until >= nodes.end);
        let room =
            self.limit - self.alive[nodes.start] - outputs.map(|at| self.results[at]).sum::<f64>();
        let first = &self.chain.nodes[nodes.start];
        let alone = (nodes.len() == 1).then(|| self.alone(first, room)).flatten();
        if let Some(score) = alone.filter(|score| score.excess == 0.0) {
            return (score, None);
        }
        let tiled = Search::new(&self.planner, self.chain, nodes, self.band_rows, room).best();
        match alone.filter(|score| *score <= tiled.score) {
            Some(score) => (score, None),
            None => (tiled.score, Some(tiled)),
        }
    }

    /// The score of a node as a single step over channels-last images, if it reads no pieces.
    fn alone(&self, node: &Node<'_>, room: f64) -> Option<Score> {
        if self.band_rows.is_some() || node.pieces() > 1 && node.stage.reads_pieces() {
            return None;
        }
        let strides = |[_, channels, rows, columns]: [usize; 4]| {
            [rows * columns * channels, 1, columns * channels, channels]
                .map(|stride| stride as isize)
        };
        let (own, edges) =
            (strides(node.shape), node.edges.iter().filter(|it| it.first_channel == 0));
        let inputs = edges.map(|edge| Operand {
            index: edge.input,
            element_size: edge.image.element_type.size(),
            shape: &edge.shape,
            strides: &own,
        });
        let inputs: smallvec::SmallVec<[_; 3]> = inputs.collect();
        let output = Operand {
            index: 0,
            element_size: node.element_type.size(),
            shape: &node.shape,
            strides: &own,
        };
        let plan = self.planner.plan(&Staged { stage: &*node.stage, inputs: &inputs, output });
        // Pieces have to be joined first.
        let pieces = node.edges.iter().filter(|edge| {
            edge.first_channel > 0
                && edge.first_channel + edge.image.channels.len() == edge.shape[1]
        });
        let joined: f64 =
            pieces.map(|edge| product(edge.shape) * float(edge.image.element_type.size())).sum();
        let workers = plan.grid().tiles().min(self.planner.workers.count);
        let scratch = if room.is_finite() {
            node.stage.scratch_bytes(&node.shape, Operands::new(true, 1))
        } else {
            0
        };
        let time =
            plan.time() + 2.0 * joined * self.planner.prices.byte(2.0 * joined) / float(workers);
        Some(Score { excess: (joined + product([scratch, workers]) - room).max(0.0), time })
    }

    fn candidates(&self) -> Vec<Range<usize>> {
        let len = self.chain.nodes.len();
        let singles = (0..len).map(|at| at..at + 1);
        if self.layerwise {
            return singles.collect();
        } else if self.band_rows.is_some() {
            return std::iter::once(0..len).collect();
        }
        let is_narrow = |&at: &usize| {
            let before = if at > 1 { self.alive[at - 1] } else { f64::INFINITY };
            let after = if at + 1 < len { self.alive[at + 1] } else { f64::INFINITY };
            self.alive[at] <= before && self.alive[at] <= after
        };
        let cuts: Vec<usize> =
            [0].into_iter().chain((1..len).filter(is_narrow)).chain([len]).collect();
        let blocks = cuts.len() - 1;
        let near = (0..blocks).flat_map(|first| (1..=NEAR_BLOCKS).map(move |count| (first, count)));
        let far = (2..=blocks.next_power_of_two().ilog2()).flat_map(|doublings| {
            (0..blocks).step_by(1 << doublings).map(move |first| (first, 1 << doublings))
        });
        let spans =
            near.chain(far).map(|(first, count)| cuts[first]..cuts[blocks.min(first + count)]);
        let pairs = (2..=len).map(|end| end - 2..end);
        let size = |node: &Node<'_>| {
            [
                product(node.shape) * float(node.element_type.size()),
                node.stage.load(&node.shape).weight_bytes,
            ]
        };
        let sizes: Vec<_> = self.chain.nodes.iter().map(size).collect();
        // A chain saves nothing if its layers stay in cache when they run whole.
        let may_pay = |span: &Range<usize>| {
            let [images, weights] =
                [0, 1].map(|of| sizes[span.clone()].iter().map(|it| it[of]).sum::<f64>());
            let alive = self.alive[span.start + 1..=span.end].iter().copied().fold(0.0, f64::max);
            alive * 2.0 > self.limit
                || images > weights.max(float(self.planner.prices.l2_size) / 2.0)
        };
        singles.chain(spans.chain(pairs).filter(may_pay)).collect()
    }
}
