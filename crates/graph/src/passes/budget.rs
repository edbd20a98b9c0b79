//! Chooses among ways of chaining a net, by their time and by the workspace that they really take.
//!
//! Longer chains and thinner bands need less memory, but may cost time. The planner chooses them
//! for a given number of bytes, but it can only estimate the workspace: the true size is known
//! once the values are placed. So this module makes whole plans, measures them, and plans again
//! with a lower aim if one is too large.

use bandwise_plan::{Load, Planner, Workers};

use super::chains::Chainer;
use super::place::{PortLayouts, place};
use super::program::NetPlan;
use crate::error::Result;
use crate::ir::Net;
use crate::options::{Options, Target};

/// Even without a limit, a plan keeps within this much workspace if that costs little time.
const MODEST_BYTES: usize = 36 << 20;
/// How much longer a modest plan may be predicted to take. Predictions leave out page faults, and
/// what a large workspace does to the rest of the program.
const MODEST_SLOWDOWN: f64 = 1.2;
/// A run of fewer grains than this is over before a second worker would be of use.
const MIN_PARALLEL_GRAINS: f64 = 4.0;
/// How many aims are tried for a limit, before the search falls back to the leanest plans.
const MAX_AIMS: usize = 4;
/// After a plan misses the limit, the aim is lowered in proportion, and by this factor as well.
const AIM_MARGIN: f64 = 0.95;
/// An aim that every plan meets, which therefore asks for the fastest plan.
const FASTEST_AIM: f64 = f64::INFINITY;
/// An aim of no bytes at all, which therefore asks for the leanest plan.
const LEANEST_AIM: f64 = 0.0;

/// The search for a plan of one net.
pub(super) struct Budget<'a> {
    net: &'a Net,
    chainer: Chainer<'a>,
    options: &'a Options,
    layouts: PortLayouts<'a>,
    /// The most workers that a plan may use.
    workers: usize,
    /// The bytes of weights that are read from one run of the net to the next.
    weight_bytes: f64,
    /// The bytes of folded constants and tables that every plan of the net holds.
    held_bytes: usize,
}

impl<'a> Budget<'a> {
    /// A net that `is_piece` of a split graph is priced with all the model's weights. The other pieces
    /// push its own out of cache, and keep the workers awake however brief it is.
    pub(super) fn new(
        net: &'a Net,
        target: &'a Target,
        workers: usize,
        layouts: PortLayouts<'a>,
        is_piece: bool,
    ) -> Self {
        let options = &target.options;
        let prices = &options.prices;
        let mut load = total_load(net);
        if is_piece {
            load.weight_bytes = load.weight_bytes.max(target.weight_bytes as f64);
        }
        let is_brief = prices.time(&load, load.bytes) < MIN_PARALLEL_GRAINS * prices.grain;
        Self {
            net,
            chainer: Chainer::new(net, options),
            options,
            layouts,
            workers: if is_brief { 1 } else { workers },
            weight_bytes: load.weight_bytes,
            held_bytes: net.held_bytes(),
        }
    }

    /// The best plan within the memory limit, or the leanest plan if the limit cannot be met.
    pub(super) fn best_plan(&self) -> Result<NetPlan> {
        let mut best = self.plan(FASTEST_AIM, self.workers)?;
        if let Some(limit) = self.options.memory_limit
            && best.total_bytes > limit
        {
            best = self.plan_within(limit, best)?;
            if best.total_bytes > limit {
                return Ok(best);
            }
        }

        if best.total_bytes > MODEST_BYTES && self.chainer.has_choices() {
            let modest = self.plan(MODEST_BYTES as f64, self.workers)?;
            let costs_little = modest.predicted_time() <= MODEST_SLOWDOWN * best.predicted_time();
            if modest.total_bytes < best.total_bytes && costs_little {
                return Ok(modest);
            }
        }
        Ok(best)
    }

    /// A plan within a limit that the `fastest` plan exceeds, or else the leanest plan.
    fn plan_within(&self, limit: usize, fastest: NetPlan) -> Result<NetPlan> {
        if self.chainer.has_choices() {
            let mut aim_bytes = limit as f64;
            for _ in 0..MAX_AIMS {
                let plan = self.plan(aim_bytes, self.workers)?;
                if plan.total_bytes <= limit {
                    return Ok(plan);
                }
                aim_bytes *= AIM_MARGIN * limit as f64 / plan.total_bytes as f64;
            }
        }

        // Try the leanest plans, with ever fewer workers, since each worker needs scratch. These
        // plans do not depend on the limit. So if the error names one's size as the least
        // possible, a caller who sets that size as the limit is sure to get a plan.
        let mut leanest = fastest;
        for halvings in 0..=self.workers.max(1).ilog2() {
            let plan = self.plan(LEANEST_AIM, self.workers >> halvings)?;
            if plan.total_bytes <= limit {
                return Ok(plan);
            }
            if plan.total_bytes < leanest.total_bytes {
                leanest = plan;
            }
        }
        Ok(leanest)
    }

    /// The fastest plan whose size is estimated at `aim_bytes` or less, or else the leanest.
    fn plan(&self, aim_bytes: f64, workers: usize) -> Result<NetPlan> {
        let planner = Planner::new(&self.options.prices, Workers::inside(workers))
            .within_model(self.weight_bytes);
        let nodes = self.chainer.chained_nodes(planner, aim_bytes - self.held_bytes as f64)?;
        let placement = place(self.net, &nodes, self.layouts)?;
        Ok(NetPlan::new(placement, planner, workers, self.held_bytes))
    }
}

/// The arithmetic and the weights of all a net's steps, and the traffic of writing each result.
fn total_load(net: &Net) -> Load {
    let mut load = Load::new();
    for node in &net.nodes {
        let result = &net.values[node.outputs[0]];
        load.bytes += result.bytes() as f64;
        if let Some(operation) = node.operation() {
            load = load + operation.stage().load(&result.shape);
        }
    }
    load
}
