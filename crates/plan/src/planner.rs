//! The planner, through which callers ask for plans.

use bandwise_band::{Grid, Load, Workers};

use crate::cost_model::CostModel;
use crate::explanation::Explanation;
use crate::operation::Operation;
use crate::plan::{Plan, Reason};
use crate::prices::Prices;
use crate::search::cheapest_plan;
use crate::split::PricedOperation;

/// Chooses the cheapest way to cut operations and chains, for one set of prices and workers.
///
/// It reads no clock and no tensor, so the same question always gets the same answer.
#[derive(Clone, Copy, Debug)]
pub struct Planner<'a> {
    pub(crate) costs: CostModel<'a>,
    /// The tiles that produced the input, unless the calling thread did.
    previous: Option<&'a Grid>,
}

impl<'a> Planner<'a> {
    /// A planner for operations whose input was last touched by the calling thread.
    #[inline]
    pub fn new(prices: &'a Prices, workers: Workers) -> Self {
        Self { costs: CostModel { prices, workers, model_weight_bytes: None }, previous: None }
    }

    /// Says that the input was produced by the tiles of `previous`. Keeping that partition is then
    /// free, and any other pays for moving the input between cores.
    #[inline]
    #[must_use]
    pub fn after(mut self, previous: &'a Grid) -> Self {
        self.previous = Some(previous);
        self
    }

    /// Says that operations are steps of a model with this many bytes of weights.
    ///
    /// The weights then push each other out of cache, workers stay awake from step to step, and
    /// long steps are cut into short tasks even for one worker, so that progress can be reported.
    #[must_use]
    pub fn within_model(mut self, weight_bytes: f64) -> Self {
        self.costs.model_weight_bytes = Some(weight_bytes);
        self
    }

    /// The cheapest plan for `operation`.
    ///
    /// Work below the grain is recognised in a few nanoseconds, with no allocation.
    #[inline]
    pub fn plan(&self, operation: &impl Operation) -> Plan {
        let load = operation.load();
        if let Some(plan) = self.plan_without_search(&load) {
            return plan;
        }
        let priced = PricedOperation::new(operation, &self.costs, &load);
        cheapest_plan(priced, self.previous, None)
    }

    /// The plan for `operation`, with every alternative that was priced. Print it.
    pub fn explain(&self, operation: &impl Operation) -> Explanation {
        let load = operation.load();
        let priced = PricedOperation::new(operation, &self.costs, &load);
        let mut candidates = Vec::new();
        let plan = match self.plan_without_search(&load) {
            Some(plan) => plan,
            None => cheapest_plan(priced, self.previous, Some(&mut candidates)),
        };
        Explanation::new(priced, plan, candidates)
    }

    /// The time for this many workers, which are awake, to learn that all of them have finished. It
    /// is in nanoseconds.
    pub fn barrier_time(&self, workers: usize) -> f64 {
        self.costs.barrier_time(workers)
    }

    /// The plan for work that must stay on the calling thread, or `None` if there is a choice.
    #[inline]
    fn plan_without_search(&self, load: &Load) -> Option<Plan> {
        let costs = &self.costs;
        let time = costs.time(load, load.bytes + load.weight_bytes);
        if time < costs.grain() {
            Some(Plan::on_this_thread(time, Reason::BelowGrain))
        } else if costs.workers.count < 2 && costs.fewest_tiles(time) == 1 {
            Some(Plan::on_this_thread(time, Reason::OneWorker))
        } else {
            None
        }
    }
}
