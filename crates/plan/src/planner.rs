//! The choice among partitions.

use std::iter::successors;

use bandwise_band::{Grid, Workers};

use crate::split::Priced;
use crate::{Explanation, Operation, Plan, Prices, Reason};

/// More leaves for each worker than this even out nothing further.
const MAX_LEAVES_PER_WORKER: usize = 4;

/// A larger pool is planned for as if it had this many workers.
const MAX_WORKERS: usize = 4096;

/// Chooses the cheapest way to cut operations, for one set of prices and workers.
///
/// It reads no clock and no tensor, so the same question always gets the same answer.
#[derive(Clone, Copy, Debug)]
pub struct Planner<'a> {
    pub(crate) prices: &'a Prices,
    pub(crate) workers: Workers,
    previous: Option<&'a Grid>,
}

impl<'a> Planner<'a> {
    /// A planner for operations whose input was last touched by the calling thread.
    #[inline]
    pub fn new(prices: &'a Prices, workers: Workers) -> Self {
        Self { prices, workers, previous: None }
    }

    /// Says that the input was produced by the tiles of `previous`. Keeping that partition is then
    /// free, and any other pays for moving the input between cores.
    #[inline]
    #[must_use]
    pub fn after(self, previous: &'a Grid) -> Self {
        Self { previous: Some(previous), ..self }
    }

    /// The cheapest plan for `operation`.
    ///
    /// Work below the grain is recognised in a few nanoseconds, with no allocation.
    #[inline]
    pub fn plan(&self, operation: &impl Operation) -> Plan {
        self.without_search(operation).unwrap_or_else(|| self.search(operation, &mut |_| {}))
    }

    /// The plan for `operation`, with every alternative that was priced. Print it.
    pub fn explain(&self, operation: &impl Operation) -> Explanation {
        let mut candidates = Vec::new();
        let plan = self.without_search(operation).unwrap_or_else(|| {
            self.search(operation, &mut |candidate| candidates.push(candidate.clone()))
        });
        Explanation::new(self, Priced::new(operation, self.prices), plan, &candidates)
    }

    #[inline]
    fn without_search(&self, operation: &impl Operation) -> Option<Plan> {
        let load = operation.load();
        let time = self.prices.time(&load, load.bytes);
        if time < self.prices.grain {
            Some(Plan::on_this_thread(time, Reason::BelowGrain))
        } else {
            (self.workers.count < 2).then(|| Plan::on_this_thread(time, Reason::OneWorker))
        }
    }

    fn search(&self, operation: &dyn Operation, record: &mut dyn FnMut(&Plan)) -> Plan {
        let priced = Priced::new(operation, self.prices);
        let alone = priced.time(&operation.load());
        let mut best = Plan::on_this_thread(alone, Reason::NotWorthWaking);
        best.moving = self.moving(operation, &best.grid);
        record(&best);

        let kept = self.previous.filter(|grid| priced.accepts(grid)).cloned();
        let fresh = self.tile_counts(alone, best.time()).map(|tiles| priced.split(tiles));
        let mut last = Grid::whole();
        let is_new = |grid: &Grid| Some(grid) != self.previous;
        for grid in kept.into_iter().chain(fresh.filter(is_new)) {
            if grid.tiles() == 1 || grid == last {
                continue;
            }
            let candidate = self.price(&priced, grid.clone());
            record(&candidate);
            if candidate.time() < best.time() {
                best = candidate;
            }
            last = grid;
        }
        best
    }

    /// The numbers of tiles worth pricing for work that takes one thread `alone`: powers of two
    /// below the pool's size, then a few tiles for each worker.
    fn tile_counts(&self, alone: f64, to_beat: f64) -> impl Iterator<Item = usize> {
        let workers = self.workers.count.min(MAX_WORKERS);
        let doubling = |from: usize| successors(Some(from), |count| Some(count * 2));
        let some_workers = doubling(2).take_while(move |&count| count < workers);
        let all_workers =
            doubling(workers).take_while(move |&count| count <= workers * MAX_LEAVES_PER_WORKER);
        // Planning takes time too, so counts that lose even when cutting is free are not priced.
        some_workers.chain(all_workers).filter(move |&tiles| {
            let busy = tiles.min(workers);
            let least_leaf = if tiles > workers { self.prices.grain } else { self.prices.leaf };
            self.waking(busy) + alone / (busy as f64) < to_beat
                && alone / tiles as f64 >= least_leaf
        })
    }

    fn price(&self, priced: &Priced<'_>, grid: Grid) -> Plan {
        let (cost, tiles) = (priced.cost(&grid), grid.tiles());
        Plan {
            cost,
            reason: if self.previous == Some(&grid) { Reason::Kept } else { Reason::Split },
            running: cost.time(tiles, self.workers.count) + self.prices.jitter * cost.span,
            waking: self.waking(self.busy(&grid)),
            moving: self.moving(priced.operation, &grid),
            grid,
        }
    }

    fn busy(&self, grid: &Grid) -> usize {
        grid.tiles().min(self.workers.count)
    }

    fn waking(&self, busy: usize) -> f64 {
        let doublings = usize::BITS - (busy - 1).leading_zeros();
        let entering = if self.workers.entered { 0.0 } else { self.prices.enter };
        entering + f64::from(doublings) * self.prices.wake
    }

    /// The time to fetch the input from the caches where the previous partition left it. What did
    /// not fit in them is already priced as traffic.
    fn moving(&self, operation: &dyn Operation, grid: &Grid) -> f64 {
        if self.previous == Some(grid) {
            return 0.0;
        }
        let holders = self.previous.map_or(1, |previous| self.busy(previous)) as f64;
        let takers = self.busy(grid) as f64;
        let cached = operation.input_bytes().min(holders * self.prices.l2_size as f64);
        let moved = cached * (1.0 - 1.0 / holders.max(takers));
        moved * self.prices.transfer_byte / takers
    }
}
