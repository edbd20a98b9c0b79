//! The choice among partitions.

use std::iter::successors;

use bandwise_band::{Grid, Workers};

use crate::split::Priced;
use crate::{Explanation, Load, Operation, Plan, Prices, Reason};

/// More leaves for each worker than this even out nothing further.
const MAX_LEAVES_PER_WORKER: usize = 4;
/// A larger pool is planned for as if it had this many workers.
pub(crate) const MAX_WORKERS: usize = 4096;
/// Workers that are awake already can share work of this part of the grain.
const AWAKE_GRAIN: f64 = 0.2;
/// No task of a model takes longer than this, in nanoseconds, so that progress is reported.
pub(crate) const LONGEST_TASK: f64 = 2e7;

/// Chooses the cheapest way to cut operations and chains, for one set of prices and workers.
///
/// It reads no clock and no tensor, so the same question always gets the same answer.
#[derive(Clone, Copy, Debug)]
pub struct Planner<'a> {
    pub(crate) prices: &'a Prices,
    pub(crate) workers: Workers,
    previous: Option<&'a Grid>,
    /// The bytes of all weights, if the operation is a step of a model.
    model_bytes: Option<f64>,
}

impl<'a> Planner<'a> {
    /// A planner for operations whose input was last touched by the calling thread.
    #[inline]
    pub fn new(prices: &'a Prices, workers: Workers) -> Self {
        Self { prices, workers, previous: None, model_bytes: None }
    }

    /// Says that the input was produced by the tiles of `previous`. Keeping that partition is then
    /// free, and any other pays for moving the input between cores.
    #[inline]
    #[must_use]
    pub fn after(self, previous: &'a Grid) -> Self {
        Self { previous: Some(previous), ..self }
    }

    /// Says that operations are steps of a model with this many bytes of weights, which push each
    /// other out of cache. Workers stay awake from step to step.
    #[doc(hidden)]
    #[must_use]
    pub fn within_model(self, weight_bytes: f64) -> Self {
        Self { model_bytes: Some(weight_bytes), ..self }
    }

    /// The cheapest plan for `operation`.
    ///
    /// Work below the grain is recognised in a few nanoseconds, with no allocation.
    #[inline]
    pub fn plan(&self, operation: &impl Operation) -> Plan {
        let load = operation.load();
        self.without_search(&load).unwrap_or_else(|| self.search(operation, &load, &mut |_| {}))
    }

    /// The plan for `operation`, with every alternative that was priced. Print it.
    pub fn explain(&self, operation: &impl Operation) -> Explanation {
        let (load, mut candidates) = (operation.load(), Vec::new());
        let plan = self.without_search(&load).unwrap_or_else(|| {
            self.search(operation, &load, &mut |candidate| candidates.push(candidate.clone()))
        });
        Explanation::new(Priced::new(operation, self, &load), plan, &candidates)
    }

    /// The time of one leaf, of an operation or of a chain, in a working set of `footprint` bytes.
    #[inline]
    pub(crate) fn time(&self, load: &Load, footprint: f64) -> f64 {
        self.prices.time(load, footprint) + load.weight_bytes * self.fetching(footprint)
    }

    /// What a byte of weights costs beyond the price of that working set, when it is first read.
    #[inline]
    pub(crate) fn fetching(&self, footprint: f64) -> f64 {
        let beyond = |model| (self.prices.byte(model) - self.prices.byte(footprint)).max(0.0);
        self.model_bytes.map_or(0.0, beyond)
    }

    #[inline]
    pub(crate) fn grain(&self) -> f64 {
        self.prices.grain * self.model_bytes.map_or(1.0, |_| AWAKE_GRAIN)
    }

    /// The least time that is worth giving to another worker.
    fn least_task(&self) -> f64 {
        self.model_bytes.map_or(self.prices.leaf, |_| self.grain() / 2.0)
    }

    #[inline]
    fn without_search(&self, load: &Load) -> Option<Plan> {
        let time = self.time(load, load.bytes + load.weight_bytes);
        if time < self.grain() {
            return Some(Plan::on_this_thread(time, Reason::BelowGrain));
        }
        let is_alone = self.workers.count < 2 && self.fewest_tiles(time) == 1;
        is_alone.then(|| Plan::on_this_thread(time, Reason::OneWorker))
    }

    #[inline]
    fn fewest_tiles(&self, time: f64) -> usize {
        self.model_bytes.map_or(1, |_| ((time / LONGEST_TASK) as usize).min(MAX_WORKERS) + 1)
    }

    fn search(
        &self,
        operation: &dyn Operation,
        load: &Load,
        record: &mut dyn FnMut(&Plan),
    ) -> Plan {
        let priced = Priced::new(operation, self, load);
        let (alone, workers) = (priced.time(load), self.workers.count.clamp(1, MAX_WORKERS));
        let mut best = Plan::on_this_thread(alone, Reason::NotWorthWaking);
        best.moving = self.moving(operation, &best.grid);
        record(&best);
        let (to_beat, fewest) = (best.time(), self.fewest_tiles(alone));
        let mut offer = |grid: Grid, time: f64| {
            let candidate = self.price(&priced, grid, time);
            record(&candidate);
            if candidate.time() < best.time() || best.grid.tiles() < fewest {
                best = candidate;
            }
        };
        let kept = self.previous.filter(|grid| grid.tiles() > 1 && priced.accepts(grid));
        if let Some(grid) = kept {
            offer(grid.clone(), priced.time(&operation.tile_load(&priced.largest(grid))));
        }

        // Powers of two below the pool's size, then a few tiles for each worker.
        let doubling = |from: usize| successors(Some(from), |count| Some(count * 2));
        // Kernels prefetch weights within a leaf only, so a layer that streams them gets one leaf.
        let each = if load.weight_bytes > load.bytes / 2.0 { 1 } else { MAX_LEAVES_PER_WORKER };
        let most = (workers * each).max(2 * fewest);
        let some_workers = doubling(2).take_while(|&count| count < workers);
        let counts = some_workers.chain(doubling(workers).take_while(|&count| count <= most));
        // Planning takes time too, so counts that lose even when cutting is free are not priced.
        let may_win = |&tiles: &usize| {
            let busy = tiles.min(workers);
            let least_leaf = if tiles > workers { self.prices.grain } else { self.least_task() };
            let is_quicker = self.waking(busy) + alone / (busy as f64) < to_beat;
            (is_quicker || fewest > 1) && alone / tiles as f64 >= least_leaf
        };
        let (mut earlier, mut last_time) = (None, 0.0);
        for tiles in counts.filter(may_win) {
            let split = priced.split(earlier, tiles);
            if split.time != last_time {
                let grid = priced.grid(&split);
                (Some(&grid) != kept).then(|| offer(grid, split.time));
            }
            (last_time, earlier) = (split.time, Some(split));
        }
        best
    }

    fn price(&self, priced: &Priced<'_>, grid: Grid, largest: f64) -> Plan {
        let (cost, tiles) = (priced.cost(&grid, largest), grid.tiles());
        Plan {
            cost,
            reason: if self.previous == Some(&grid) { Reason::Kept } else { Reason::Split },
            running: cost.time(tiles, self.workers.count) + self.lateness(tiles) * cost.span,
            waking: self.waking(self.busy(&grid)),
            moving: self.moving(priced.operation, &grid),
            grid,
        }
    }

    /// How late the last of `leaves` is, as a part of its own time.
    pub(crate) fn lateness(&self, leaves: usize) -> f64 {
        if leaves.min(self.workers.count) > 1 { self.prices.jitter } else { 0.0 }
    }

    fn busy(&self, grid: &Grid) -> usize {
        grid.tiles().min(self.workers.count).max(1)
    }

    /// The time for `busy` workers to start together.
    pub(crate) fn waking(&self, busy: usize) -> f64 {
        if self.model_bytes.is_some() {
            return self.meeting(busy);
        }
        let entering = if self.workers.entered { 0.0 } else { self.prices.enter };
        entering + doublings(busy) * self.prices.wake
    }

    /// The time for `busy` workers that are awake to learn that all have finished.
    #[doc(hidden)]
    pub fn meeting(&self, busy: usize) -> f64 {
        doublings(busy) * self.prices.leaf
    }

    /// The time to fetch the input from the caches where the previous partition left it. What did
    /// not fit in them is already priced as traffic.
    fn moving(&self, operation: &dyn Operation, grid: &Grid) -> f64 {
        // In a model, a worker keeps its share of an axis whatever its length and its tiles.
        let axis = |grid: &Grid| grid.cuts().first().map(|(axis, _)| *axis);
        let keeps_axis = self.previous.is_none_or(|previous| axis(previous) == axis(grid));
        if self.previous == Some(grid) || self.model_bytes.is_some() && keeps_axis {
            return 0.0;
        }
        let holders = self.previous.map_or(1, |previous| self.busy(previous)) as f64;
        let takers = self.busy(grid) as f64;
        let cached = operation.input_bytes().min(holders * self.prices.l2_size as f64);
        let moved = cached * (1.0 - 1.0 / holders.max(takers));
        moved * self.prices.transfer_byte / takers
    }
}

fn doublings(count: usize) -> f64 {
    f64::from(usize::BITS - (count - 1).leading_zeros())
}
