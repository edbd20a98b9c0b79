//! Chooses where chains end.
//!
//! The best cuts of a run are a shortest path, whose edges are the chains worth pricing. Chains are
//! best ended where little is alive, so only those between such places are tried.

use std::ops::Range;

use rayon::prelude::*;

use super::cost::Pricing;
use super::search::{Score, Search};
use super::stages::Stages;
use super::survey::{Member, Survey};
use super::tiling::Tiling;
use crate::options::Options;

/// Every chain over up to this many blocks is priced. Of longer ones, only halves of halves are.
const NEAR_BLOCKS: usize = 3;
/// Pricing fewer chains than this is not worth waking a thread.
const GRAIN: usize = 4;

pub(super) struct Cutter<'a> {
    pub(super) survey: &'a Survey<'a>,
    pub(super) options: &'a Options,
    pub(super) workers: usize,
    /// The bytes of workspace to keep within, if that can be done.
    pub(super) limit: f64,
    pub(super) model_bytes: f64,
}

impl Cutter<'_> {
    /// The members of each chain of a run, with its tiling.
    pub(super) fn cut(&self, run: &[Member]) -> Vec<(Range<usize>, Tiling)> {
        let mut edges = self.candidates(run);
        edges.sort_by_key(|edge| (edge.end, edge.start));
        edges.dedup();
        let mut best: Vec<Option<(Score, usize, Tiling)>> = vec![None; run.len() + 1];
        let priced =
            edges.par_iter().with_min_len(GRAIN).map(|edge| self.price(&run[edge.clone()]));
        for (edge, (tiling, own)) in edges.iter().zip(priced.collect::<Vec<_>>()) {
            let before = best[edge.start].map_or(Score::default(), |(score, ..)| score);
            let score =
                Score { excess: before.excess.max(own.excess), time: before.time + own.time };
            if best[edge.end].is_none_or(|(other, ..)| score < other) {
                best[edge.end] = Some((score, edge.start, tiling));
            }
        }
        let (mut chains, mut end) = (Vec::new(), run.len());
        while let Some((_, start, tiling)) = best[end] {
            chains.push((start..end, tiling));
            end = start;
        }
        chains.reverse();
        chains
    }

    fn pricing<'a>(&'a self, stages: &'a Stages) -> Pricing<'a> {
        Pricing { prices: &self.options.prices, stages, model_bytes: self.model_bytes }
    }

    fn price(&self, members: &[Member]) -> (Tiling, Score) {
        let (survey, stages) = (self.survey, Stages::new(self.survey, members));
        let outputs: f64 = stages.outputs.iter().map(|&output| survey.bytes(output)).sum();
        let room = self.limit - survey.crossing[members[0].position] - outputs;
        let (workers, forced_band) = (self.workers, self.options.band_rows);
        Search { pricing: self.pricing(&stages), workers, forced_band, room }.best()
    }

    fn candidates(&self, run: &[Member]) -> Vec<Range<usize>> {
        let singles = (0..run.len()).map(|at| at..at + 1);
        if self.options.layerwise {
            return singles.collect();
        } else if self.options.band_rows.is_some() {
            return std::iter::once(0..run.len()).collect();
        }
        let crossing = |at: usize| self.survey.crossing[run[at].position];
        let is_narrow = |&at: &usize| {
            let before = if at > 1 { crossing(at - 1) } else { f64::INFINITY };
            let after = if at + 1 < run.len() { crossing(at + 1) } else { f64::INFINITY };
            crossing(at) <= before && crossing(at) <= after
        };
        let cuts: Vec<usize> =
            [0].into_iter().chain((1..run.len()).filter(is_narrow)).chain([run.len()]).collect();
        let blocks = cuts.len() - 1;
        let near = (0..blocks).flat_map(|first| (1..=NEAR_BLOCKS).map(move |count| (first, count)));
        let far = (2..=blocks.next_power_of_two().ilog2()).flat_map(|doublings| {
            (0..blocks).step_by(1 << doublings).map(move |first| (first, 1 << doublings))
        });
        let spans =
            near.chain(far).map(|(first, count)| cuts[first]..cuts[blocks.min(first + count)]);
        let pairs = (2..=run.len()).map(|end| end - 2..end);
        singles.chain(spans.chain(pairs).filter(|span| self.may_pay(&run[span.clone()]))).collect()
    }

    /// Whether a chain can save anything: it cannot if its layers stay in cache when run whole.
    fn may_pay(&self, members: &[Member]) -> bool {
        let net = self.survey.net;
        let result = |member: &Member| &net.values[net.nodes[member.position].outputs[0]];
        let images: f64 = members.iter().map(|member| result(member).bytes() as f64).sum();
        let weights = |member: &Member| member.operation.weight_bytes(result(member).shape[1]);
        let crossing = members.iter().map(|member| self.survey.crossing[member.position + 1]);
        crossing.fold(0.0, f64::max) * 2.0 > self.limit
            || images > members.iter().map(weights).sum::<f64>()
                && images > self.options.prices.l2_size as f64 / 2.0
    }
}
