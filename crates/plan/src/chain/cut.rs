//! Chooses where chains end.
//!
//! The best cuts are a shortest path, whose edges are the chains worth pricing. Chains are best
//! ended where little is alive, so only those between such places are tried. An edge counts as
//! the least that it could cost until it lies on the best path, and only then is it priced.

use std::ops::Range;

use bandwise_band::raw::{Edge, Node};
use bandwise_band::{Chain, Operands};

use super::profile::{Profile, profiles};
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

/// Some nodes that might run together.
struct Span {
    nodes: Range<usize>,
    /// The bytes of workspace that are left for rings and scratch.
    room: f64,
    score: Score,
    is_priced: bool,
    /// `None` for a node that runs alone.
    tiled: Option<Tiled>,
}

impl Cutter<'_> {
    /// The nodes of each chain with its tiling, in order. Any other node runs alone.
    pub fn cut(&self) -> Vec<(Range<usize>, Tiled)> {
        let (profiles, len) = (profiles(self.chain, self.planner.prices), self.chain.nodes.len());
        let mut candidates = self.candidates(&profiles);
        candidates.sort_unstable_by_key(|nodes| (nodes.end, nodes.start));
        candidates.dedup();
        let mut spans: Vec<_> =
            candidates.iter().map(|it| self.bound(&profiles, it.clone())).collect();
        // A node that is in no longer span leaves nothing to choose.
        for span in spans.iter_mut().filter(|it| it.room.is_infinite() && it.nodes.len() == 1) {
            let has_rival =
                candidates.iter().any(|it| it.len() > 1 && it.contains(&span.nodes.start));
            span.is_priced = !has_rival && self.may_run_alone(&self.chain.nodes[span.nodes.start]);
        }
        loop {
            // For each end, the best score and the last span of the way there.
            let mut best: Vec<Option<(Score, usize)>> = vec![None; len + 1];
            for (at, Span { nodes, score, .. }) in spans.iter().enumerate() {
                let before = best[nodes.start].map_or(Score::default(), |(score, _)| score);
                let excess = before.excess.max(score.excess);
                let score = Score { excess, time: before.time + score.time };
                if best[nodes.end].is_none_or(|(other, _)| score < other) {
                    best[nodes.end] = Some((score, at));
                }
            }
            let path = std::iter::successors(best[len], |&(_, at)| best[candidates[at].start]);
            let path: Vec<_> = path.map(|(_, at)| at).collect();
            if path.iter().all(|&at| spans[at].is_priced) {
                let chain = |at: usize| Some((candidates[at].clone(), spans[at].tiled.take()?));
                return path.into_iter().rev().filter_map(chain).collect();
            }
            path.into_iter().for_each(|at| self.price(&profiles, &mut spans[at]));
        }
    }

    /// A span at the cost of its arithmetic and of the traffic that it cannot avoid.
    fn bound(&self, profiles: &[Profile], nodes: Range<usize>) -> Span {
        let (prices, mut room, mut time) =
            (self.planner.prices, self.limit - self.alive[nodes.start], 0.0);
        for (at, profile) in nodes.clone().zip(&profiles[nodes.clone()]) {
            let is_output = self.chain.nodes[at].read_until >= nodes.end;
            room -= if is_output { self.results[at] } else { 0.0 };
            let inner = profile.footprint - if is_output { profile.result } else { 0.0 };
            time += profile.time
                + inner * prices.l2_byte
                + (profile.footprint - inner) * prices.byte(profile.footprint);
        }
        let time = time / float(self.planner.workers.count.max(1));
        let score = Score { excess: (-room).max(0.0), time };
        Span { nodes, room, score, is_priced: false, tiled: None }
    }

    fn price(&self, profiles: &[Profile], span: &mut Span) {
        if std::mem::replace(&mut span.is_priced, true) {
            return;
        }
        let node = &self.chain.nodes[span.nodes.start];
        let alone = (span.nodes.len() == 1 && self.may_run_alone(node))
            .then(|| self.alone(node, span.room));
        span.score = alone.unwrap_or(Score { excess: f64::INFINITY, time: 0.0 });
        if span.score.excess > 0.0 {
            let mut search = Search::new(&self.planner, self.chain, profiles, span.nodes.clone());
            (search.forced_band, search.room) = (self.band_rows, span.room);
            span.tiled = Some(search.best()).filter(|tiled| tiled.score < span.score);
            span.score = span.tiled.as_ref().map_or(span.score, |tiled| tiled.score);
        }
    }

    /// Only in a chain can a stage read pieces, and be held to a band.
    fn may_run_alone(&self, node: &Node<'_>) -> bool {
        self.band_rows.is_none() && !(node.pieces() > 1 && node.stage.reads_pieces())
    }

    /// The score of a node as a single step over channels-last images.
    fn alone(&self, node: &Node<'_>, room: f64) -> Score {
        let [_, channels, rows, columns] = node.shape.map(|len| len as isize);
        let strides = &[rows * columns * channels, 1, columns * channels, channels];
        let operand = |index, element_size, shape| Operand { index, element_size, shape, strides };
        let size = |edge: &Edge| edge.image.element_type.size();
        let wholes = node.edges.iter().filter(|edge| edge.first_channel == 0);
        let inputs: Vec<_> =
            wholes.clone().map(|it| operand(it.input, size(it), &it.shape[..])).collect();
        let output = operand(0, node.element_type.size(), &node.shape[..]);
        let plan = self.planner.plan(&Staged { stage: &*node.stage, inputs: &inputs, output });
        // Pieces have to be joined first.
        let joined = wholes.filter(|edge| edge.image.channels.len() < edge.shape[1]);
        let joined: f64 = joined.map(|edge| product(edge.shape) * float(size(edge))).sum();
        let workers = float(plan.grid().tiles().min(self.planner.workers.count));
        let scratch = node.stage.scratch_bytes(&node.shape, Operands::new(true, 1));
        let time = plan.time() + 2.0 * joined * self.planner.prices.byte(2.0 * joined) / workers;
        Score { excess: (joined + float(scratch) * workers - room).max(0.0), time }
    }

    fn candidates(&self, profiles: &[Profile]) -> Vec<Range<usize>> {
        let len = profiles.len();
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
        // A chain saves nothing if its inner results stay in the workers' caches when they run whole.
        let cached = product([self.planner.prices.l2_size, self.planner.workers.count]) / 2.0;
        let may_pay = |span: &Range<usize>| {
            let images: f64 = profiles[span.start..span.end - 1].iter().map(|it| it.result).sum();
            let weights: f64 = profiles[span.clone()].iter().map(|it| it.weights).sum();
            let alive = self.alive[span.start + 1..=span.end].iter().copied().fold(0.0, f64::max);
            alive * 2.0 > self.limit || images > weights.max(cached)
        };
        singles.chain(spans.chain((2..=len).map(|end| end - 2..end)).filter(may_pay)).collect()
    }
}
