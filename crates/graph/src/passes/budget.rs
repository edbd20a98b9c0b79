//! Chooses among ways of chaining a net, by their time and by the workspace that they really take.

use bandwise_plan::{Load, Planner, Workers};
use bandwise_view::Layout;

use super::chains::Chainer;
use super::place::place;
use super::program::{Executable, Planned};
use crate::error::{Error, Result};
use crate::ir::{Kind, Net};
use crate::options::Options;

/// Without a limit, a plan keeps within this much workspace if that costs little time.
const MODEST_BYTES: usize = 32 << 20;
/// How much longer a modest plan may be predicted to take. Predictions leave out page faults, and
/// what a large workspace does to the rest of the program.
const MODEST_SLOWDOWN: f64 = 1.2;
/// A run of fewer grains than this is over before a second worker would be of use.
const LEAST_GRAINS: f64 = 4.0;

pub(super) struct Budget<'a> {
    chainer: Chainer<'a>,
    options: &'a Options,
    workers: usize,
    weight_bytes: f64,
    held_bytes: usize,
    /// Those of the inputs and of the outputs.
    layouts: [&'a [Layout]; 2],
}

impl<'a> Budget<'a> {
    pub(super) fn new(
        net: &'a Net,
        options: &'a Options,
        workers: usize,
        layouts: [&'a [Layout]; 2],
    ) -> Self {
        let mut load = Load::new();
        for node in &net.nodes {
            let result = &net.values[node.outputs[0]];
            load.bytes += result.bytes() as f64;
            if let Kind::Step(operation) = &node.kind {
                load = load + operation.stage().load(&result.shape);
            }
        }
        let is_brief = options.prices.time(&load, load.bytes) < LEAST_GRAINS * options.prices.grain;
        let (workers, weight_bytes) = (if is_brief { 1 } else { workers }, load.weight_bytes);
        let (chainer, held_bytes) = (Chainer::new(net, options), net.held_bytes());
        Self { chainer, options, workers, weight_bytes, held_bytes, layouts }
    }

    /// If the limit cannot be met, a strict budget refuses, and another takes the leanest plan.
    pub(super) fn executable(&self, is_strict: bool) -> Result<Executable> {
        let limit = self.options.memory_limit.unwrap_or(usize::MAX);
        let fastest = self.plan(f64::INFINITY, self.workers)?;
        let mut best =
            if fastest.workspace_bytes > limit { self.within(limit, fastest)? } else { fastest };
        if best.workspace_bytes > limit && is_strict {
            return Err(Error::MemoryLimit { limit, least: best.workspace_bytes });
        }
        if (MODEST_BYTES + 1..=limit).contains(&best.workspace_bytes) && !self.chainer.is_idle() {
            let modest = self.plan(MODEST_BYTES as f64, self.workers)?;
            if modest.workspace_bytes < best.workspace_bytes
                && modest.time() <= MODEST_SLOWDOWN * best.time()
            {
                best = modest;
            }
        }
        best.executable()
    }

    /// A plan within the limit, or else the leanest. The planner only estimates the workspace, so
    /// it aims lower after each miss, and then gives up workers and their scratch. The last tries
    /// do not depend on the limit, so that the least that a refusal names will always do.
    fn within(&self, limit: usize, fastest: Planned) -> Result<Planned> {
        const TRIES: usize = 4;
        let (mut aim, mut leanest) = (limit as f64, fastest);
        for _ in 0..if self.chainer.is_idle() { 0 } else { TRIES } {
            let planned = self.plan(aim, self.workers)?;
            if planned.workspace_bytes <= limit {
                return Ok(planned);
            }
            aim *= 0.95 * limit as f64 / planned.workspace_bytes as f64;
        }
        for workers in (0..=self.workers.max(1).ilog2()).map(|halvings| self.workers >> halvings) {
            let planned = self.plan(0.0, workers)?;
            if planned.workspace_bytes <= limit {
                return Ok(planned);
            } else if planned.workspace_bytes < leanest.workspace_bytes {
                leanest = planned;
            }
        }
        Ok(leanest)
    }

    /// The fastest plan whose workspace is estimated at `aim` bytes or less, or else the leanest.
    fn plan(&self, aim: f64, workers: usize) -> Result<Planned> {
        let planner = Planner::new(&self.options.prices, Workers::inside(workers));
        let planner = planner.within_model(self.weight_bytes);
        let nodes = self.chainer.chained(planner, aim - self.held_bytes as f64)?;
        let placement = place(self.chainer.net(), &nodes, self.layouts)?;
        Ok(Planned::new(placement, planner, workers, self.held_bytes))
    }
}
