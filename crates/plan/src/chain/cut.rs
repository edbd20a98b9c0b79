//! Chooses where chains end.
//!
//! The best cuts are a shortest path from the first node to the last, whose edges are the candidate
//! spans of nodes. Pricing a span means searching for its tiling, which is slow. So each span
//! starts with a cheap lower bound, and is priced only when it lies on the shortest path. That is
//! repeated until the shortest path has only priced spans.
//!
//! The lower bounds are loose, so most spans lie on the shortest path at some time. In a small
//! model, searching them all would take a good part of a run. So a brief span is first *estimated*
//! from one tiling, and is searched only if it then still lies on the shortest path.

use std::ops::Range;

use bandwise_band::chain::{Edge, Node, Tiling};
use bandwise_band::{Chain, Operands};

use super::candidates::{candidate_spans, single_nodes};
use super::profile::{NodeProfile, profile_nodes};
use super::search::{Constraints, PricedTiling, Score, best_tiling, starting_time};
use super::subchain::Subchain;
use crate::axes::{CHANNELS, channels_last_strides};
use crate::counts::{float, product};
use crate::plan::Plan;
use crate::planner::Planner;
use crate::stage::StageOperation;
use crate::traffic::Operand;

/// A span is brief if its lower bound is less than this many nanoseconds.
const BRIEF_SPAN_TIME: f64 = 2e6;

/// A search is expected to leave at least this fraction of the time by which its first tiling
/// exceeds the lower bound.
const KEPT_OVERHEAD: f64 = 0.75;

/// Cuts the longest possible chain into the shorter chains and single stages that are to run.
#[derive(Debug)]
pub struct ChainCutter<'a> {
    /// The prices and the workers to plan for.
    pub planner: Planner<'a>,
    /// All the nodes that could run together.
    pub chain: &'a Chain<'a>,
    /// The bytes of workspace that are live before each node, and after the last.
    pub live_bytes: &'a [f64],
    /// The bytes of workspace that each node's result takes, if it is made whole.
    pub result_bytes: &'a [f64],
    /// The bytes of workspace to keep within, if that can be done. It may be infinite.
    pub workspace_limit: f64,
    /// Whether no chain may have more than one node.
    pub layerwise: bool,
    /// The height that every band must have, if any. Unless it is layerwise, the chain is then
    /// not cut at all.
    pub band_rows: Option<usize>,
}

/// Consecutive nodes that are to run as one chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PlannedChain {
    /// The positions of the nodes in the chain that was cut.
    pub nodes: Range<usize>,
    /// The tiles, bands and thread groups that the nodes run in.
    pub tiling: Tiling,
    /// Each node's part of the expected time, in nanoseconds.
    pub node_times: Vec<f64>,
}

/// Consecutive nodes that might run together.
struct Span {
    nodes: Range<usize>,
    /// The bytes of workspace that are left for rings and scratch.
    budget_bytes: f64,
    /// The span's price. Until it is priced, this is a lower bound or an estimate, as `status` says.
    score: Score,
    status: Status,
}

enum Status {
    /// The span's score is a lower bound.
    Unpriced,
    /// The span's score is a hopeful estimate.
    Estimated,
    /// The span is one node, which runs as a step of its own.
    Alone,
    /// The span runs as a chain.
    Chained(PricedTiling),
}

/// The best way that is known to run all nodes before some position.
#[derive(Clone, Copy)]
struct Route {
    score: Score,
    /// The index of the last span on the way.
    last_span: usize,
}

impl ChainCutter<'_> {
    /// The chains that are to run, in order. Any node that is in none of them runs alone.
    ///
    /// # Panics
    /// If `live_bytes` or `result_bytes` is too short for the chain.
    pub fn cut(&self) -> Vec<PlannedChain> {
        if self.chain.nodes().is_empty() {
            return Vec::new();
        }
        let profiles = profile_nodes(self.chain, self.planner.costs.prices);
        let mut spans = self.unpriced_spans(&profiles);

        loop {
            let path = shortest_path(&spans, self.chain.nodes().len());
            let mut was_all_priced = true;
            for &index in &path {
                let span = &mut spans[index];
                match span.status {
                    Status::Unpriced if self.is_worth_estimating(span) => {
                        self.estimate(&profiles, span);
                    }
                    Status::Unpriced | Status::Estimated => self.price(&profiles, span),
                    Status::Alone | Status::Chained(_) => continue,
                }
                was_all_priced = false;
            }
            if was_all_priced {
                return path.iter().filter_map(|&index| spans[index].planned_chain()).collect();
            }
        }
    }

    /// Every candidate span with its lower bound, sorted by where it ends.
    fn unpriced_spans(&self, profiles: &[NodeProfile]) -> Vec<Span> {
        let candidates = self.candidates(profiles);
        let mut spans = Vec::with_capacity(candidates.len());
        for nodes in &candidates {
            let mut span = self.lower_bound(profiles, nodes.clone());
            if self.is_bound_to_run_alone(&span, &candidates) {
                span.status = Status::Alone;
            }
            spans.push(span);
        }
        spans
    }

    fn candidates(&self, profiles: &[NodeProfile]) -> Vec<Range<usize>> {
        if self.layerwise {
            single_nodes(profiles.len())
        } else if self.band_rows.is_some() {
            let all_nodes = 0..profiles.len();
            vec![all_nodes]
        } else {
            candidate_spans(&self.planner.costs, profiles, self.live_bytes, self.workspace_limit)
        }
    }

    /// Whether a span is a single node that leaves nothing to choose, and so need not be priced:
    /// there is no memory limit to meet, and no longer candidate holds the node.
    fn is_bound_to_run_alone(&self, span: &Span, candidates: &[Range<usize>]) -> bool {
        let position = span.nodes.start;
        span.nodes.len() == 1
            && span.budget_bytes.is_infinite()
            && self.chain.nodes()[position].pieces() <= 1
            && self.may_run_alone(&self.chain.nodes()[position])
            && !candidates.iter().any(|other| other.len() > 1 && other.contains(&position))
    }

    /// A span that is scored by its arithmetic and by the traffic that it cannot avoid, shared
    /// perfectly among the workers.
    fn lower_bound(&self, profiles: &[NodeProfile], nodes: Range<usize>) -> Span {
        let costs = &self.planner.costs;
        let subchain = Subchain::new(self.chain, profiles, nodes.clone());
        let mut budget_bytes = self.workspace_limit - self.live_bytes[nodes.start];
        let mut serial_time = 0.0;
        for (index, profile) in subchain.profiles.iter().enumerate() {
            // At best, everything but an output stays in the L2 cache.
            let mut cached_bytes = profile.footprint;
            if subchain.is_output(index) {
                budget_bytes -= self.result_bytes[nodes.start + index];
                cached_bytes -= profile.result_bytes;
            }
            let uncached_bytes = profile.footprint - cached_bytes;
            serial_time += profile.arithmetic_time
                + cached_bytes * costs.prices.l2_byte
                + uncached_bytes * costs.prices.byte(profile.footprint);
        }

        let time = serial_time / float(costs.workers.count.max(1));
        let score = Score::new(time, 0.0, budget_bytes);
        Span { nodes, budget_bytes, score, status: Status::Unpriced }
    }

    /// Whether a span is a brief chain that is judged by its time alone.
    fn is_worth_estimating(&self, span: &Span) -> bool {
        span.nodes.len() > 1
            && span.score.time < BRIEF_SPAN_TIME
            && span.budget_bytes.is_infinite()
            && self.band_rows.is_none()
    }

    /// Raises a span's lower bound most of the way to the time of one tiling.
    fn estimate(&self, profiles: &[NodeProfile], span: &mut Span) {
        let subchain = Subchain::new(self.chain, profiles, span.nodes.clone());
        let overhead = starting_time(&self.planner.costs, subchain) - span.score.time;
        span.score.time += KEPT_OVERHEAD * overhead;
        span.status = Status::Estimated;
    }

    /// Gives a span its price. A single node runs alone if it can do so within the budget and has no
    /// pieces to join, and otherwise in whichever way scores better.
    fn price(&self, profiles: &[NodeProfile], span: &mut Span) {
        let first_node = &self.chain.nodes()[span.nodes.start];
        let can_run_alone = span.nodes.len() == 1 && self.may_run_alone(first_node);
        if can_run_alone {
            span.score = self.score_alone(first_node, span.budget_bytes);
            span.status = Status::Alone;
            if !span.score.is_over_budget() && first_node.pieces() <= 1 {
                return;
            }
        }

        let subchain = Subchain::new(self.chain, profiles, span.nodes.clone());
        let constraints =
            Constraints { budget_bytes: span.budget_bytes, band_rows: self.band_rows };
        let chained = best_tiling(&self.planner.costs, subchain, constraints);
        if !can_run_alone || chained.score < span.score {
            span.score = chained.score;
            span.status = Status::Chained(chained);
        }
    }

    /// Whether a node may run outside a chain. Only in a chain can a stage be held to a band
    /// height, or read an input that comes in pieces without joining them.
    fn may_run_alone(&self, node: &Node<'_>) -> bool {
        let reads_several_pieces = node.pieces() > 1 && node.stage.reads_pieces();
        self.band_rows.is_none() && !reads_several_pieces
    }

    /// The score of a node as a step of its own.
    fn score_alone(&self, node: &Node<'_>, budget_bytes: f64) -> Score {
        let costs = &self.planner.costs;
        let plan = self.plan_alone(node);
        let workers = float(plan.grid().tiles().min(costs.workers.count));

        // An input that comes in pieces is joined first, which reads and writes each of its bytes.
        let joined_bytes = bytes_in_pieces(node);
        let copied_bytes = 2.0 * joined_bytes;
        let joining_time = copied_bytes * costs.prices.byte(copied_bytes) / workers;

        let thread_scratch = node.stage.scratch_bytes(&node.shape, Operands::channels_last(1));
        let bytes = joined_bytes + float(thread_scratch) * workers;
        Score::new(plan.time() + joining_time, bytes, budget_bytes)
    }

    /// The plan for a node as a step of its own, over channels-last images.
    fn plan_alone(&self, node: &Node<'_>) -> Plan {
        // Only the order of the strides matters to the price, so the output's serve for all.
        let strides = channels_last_strides(node.shape);
        let output = Operand {
            index: 0,
            element_size: node.element_type.size(),
            shape: &node.shape,
            strides: &strides,
            is_assembled: false,
        };
        let mut inputs = Vec::new();
        for edge in first_pieces(node) {
            let element_size = edge.image.element_type.size();
            inputs.push(Operand { index: edge.input, element_size, shape: &edge.shape, ..output });
        }
        self.planner.plan(&StageOperation { stage: &*node.stage, inputs: &inputs, output })
    }
}

impl Span {
    /// The span as a chain, unless it runs alone.
    fn planned_chain(&self) -> Option<PlannedChain> {
        let Status::Chained(chained) = &self.status else {
            return None;
        };
        Some(PlannedChain {
            nodes: self.nodes.clone(),
            tiling: chained.tiling.clone(),
            node_times: chained.node_times.clone(),
        })
    }
}

/// The indices, in order, of the spans that cover all `node_count` nodes with the best score. The
/// spans must be sorted by their ends, so that a route is final before any span extends it.
fn shortest_path(spans: &[Span], node_count: usize) -> Vec<usize> {
    let mut routes: Vec<Option<Route>> = vec![None; node_count + 1];
    for (index, span) in spans.iter().enumerate() {
        let mut score = span.score;
        if let Some(before) = routes[span.nodes.start] {
            // Spans run one after another, so their times add, but their memory does not.
            score.time += before.score.time;
            score.excess_bytes = score.excess_bytes.max(before.score.excess_bytes);
        }
        let route = &mut routes[span.nodes.end];
        if route.is_none_or(|known| score < known.score) {
            *route = Some(Route { score, last_span: index });
        }
    }

    let mut path = Vec::new();
    let mut position = node_count;
    while let Some(route) = routes[position] {
        path.push(route.last_span);
        position = spans[route.last_span].nodes.start;
    }
    path.reverse();
    path
}

/// One edge for each of a node's inputs: the edge of the input's first piece.
fn first_pieces<'n>(node: &'n Node<'_>) -> impl Iterator<Item = &'n Edge> {
    node.edges.iter().filter(|edge| edge.first_channel == 0)
}

/// The bytes of those inputs of a node that come in several pieces.
fn bytes_in_pieces(node: &Node<'_>) -> f64 {
    let mut bytes = 0.0;
    for edge in first_pieces(node) {
        if edge.image.channels.len() < edge.shape[CHANNELS] {
            bytes += product(edge.shape) * float(edge.image.element_type.size());
        }
    }
    bytes
}
