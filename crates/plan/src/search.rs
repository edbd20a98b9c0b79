//! The choice among the partitions of one operation.
//!
//! The candidates are the calling thread alone, the previous operation's partition, and one new
//! partition for each of a few numbers of tiles. A candidate's time is that of running its leaves,
//! waking its workers, and moving the input to them.

use std::iter::successors;

use bandwise_band::Grid;

use crate::plan::{Plan, Reason};
use crate::split::{PricedOperation, Split};

/// More leaves for each worker than this even out nothing further.
const MAX_LEAVES_PER_WORKER: usize = 4;

/// The cheapest plan for an operation whose input was produced by the tiles of `previous`. Every
/// plan that is priced on the way is added to `candidates`.
pub(crate) fn cheapest_plan(
    priced: PricedOperation<'_>,
    previous: Option<&Grid>,
    candidates: Option<&mut Vec<Plan>>,
) -> Plan {
    let mut search = PartitionSearch::new(priced, previous, candidates);
    let kept = previous.filter(|grid| grid.tiles() > 1 && priced.accepts(grid));
    if let Some(grid) = kept {
        search.consider(grid.clone(), priced.tile_time(&priced.largest_tile(grid)));
    }
    search.consider_new_partitions(kept);
    search.best
}

struct PartitionSearch<'a> {
    priced: PricedOperation<'a>,
    previous: Option<&'a Grid>,
    candidates: Option<&'a mut Vec<Plan>>,
    /// The time of the whole operation on one core.
    serial_time: f64,
    /// The time of staying on the calling thread, which includes fetching the input.
    time_to_beat: f64,
    /// A plan with fewer tiles than this has tasks that are too long, and loses to any later one.
    fewest_tiles: usize,
    best: Plan,
}

impl<'a> PartitionSearch<'a> {
    /// Starts with the plan that stays on the calling thread.
    fn new(
        priced: PricedOperation<'a>,
        previous: Option<&'a Grid>,
        mut candidates: Option<&'a mut Vec<Plan>>,
    ) -> Self {
        let serial_time = priced.serial_time();
        let mut staying = Plan::on_this_thread(serial_time, Reason::NotWorthWaking);
        staying.moving_time = moving_time(&priced, previous, &staying.grid);
        if let Some(candidates) = &mut candidates {
            candidates.push(staying.clone());
        }
        Self {
            priced,
            previous,
            candidates,
            serial_time,
            time_to_beat: staying.time(),
            fewest_tiles: priced.costs.fewest_tiles(serial_time),
            best: staying,
        }
    }

    /// Considers a partition for each promising number of tiles. `kept` has been considered.
    fn consider_new_partitions(&mut self, kept: Option<&Grid>) {
        let mut split = Split::whole(&self.priced);
        for tiles in self.tile_counts() {
            if !self.may_win(tiles) {
                continue;
            }
            let earlier_leaf_time = split.leaf_time();
            split.cut_into(&self.priced, tiles);

            // If the leaf is unchanged, the output could not be cut any finer.
            if let Some(leaf_time) = split.leaf_time()
                && Some(leaf_time) != earlier_leaf_time
            {
                let grid = split.grid(&self.priced);
                if Some(&grid) != kept {
                    self.consider(grid, leaf_time);
                }
            }
        }
    }

    /// The numbers of tiles to try: powers of two below the pool's size, and then one, two and
    /// more tiles for each worker.
    fn tile_counts(&self) -> impl Iterator<Item = usize> + use<> {
        let workers = self.priced.costs.planned_workers();
        let load = self.priced.load;

        // Kernels prefetch weights only within a leaf, so a layer that streams its weights gets
        // one leaf for each worker.
        let streams_weights = load.weight_bytes > load.bytes / 2.0;
        let leaves_per_worker = if streams_weights { 1 } else { MAX_LEAVES_PER_WORKER };
        let most_tiles = (workers * leaves_per_worker).max(2 * self.fewest_tiles);

        let for_some_workers = doubling_from(2).take_while(move |&tiles| tiles < workers);
        let for_all_workers = doubling_from(workers).take_while(move |&tiles| tiles <= most_tiles);
        for_some_workers.chain(for_all_workers)
    }

    /// Whether this many tiles could win if cutting cost nothing. Planning takes time too, so the
    /// other counts are not priced.
    fn may_win(&self, tiles: usize) -> bool {
        let costs = self.priced.costs;
        let workers = costs.planned_workers();

        let busy_workers = tiles.min(workers);
        let ideal_time = costs.waking_time(busy_workers) + self.serial_time / busy_workers as f64;
        let must_be_cut = self.fewest_tiles > 1;

        let shortest_leaf =
            if tiles > workers { costs.prices.grain } else { costs.shortest_task() };
        let has_long_enough_leaves = self.serial_time / tiles as f64 >= shortest_leaf;
        (ideal_time < self.time_to_beat || must_be_cut) && has_long_enough_leaves
    }

    /// Prices a grid whose largest tile takes `leaf_time`, and keeps it if it is the best so far.
    fn consider(&mut self, grid: Grid, leaf_time: f64) {
        let candidate = self.price(grid, leaf_time);
        if let Some(candidates) = &mut self.candidates {
            candidates.push(candidate.clone());
        }
        if candidate.time() < self.best.time() || self.best.grid.tiles() < self.fewest_tiles {
            self.best = candidate;
        }
    }

    fn price(&self, grid: Grid, leaf_time: f64) -> Plan {
        let costs = self.priced.costs;
        let workers = costs.workers.count;
        let tiles = grid.tiles();
        let cost = self.priced.cost(&grid, leaf_time);
        Plan {
            cost,
            reason: if self.previous == Some(&grid) { Reason::Kept } else { Reason::Split },
            running_time: cost.time(tiles, workers) + costs.imbalance(tiles) * cost.span,
            waking_time: costs.waking_time(busy_workers(&grid, workers)),
            moving_time: moving_time(&self.priced, self.previous, &grid),
            grid,
        }
    }
}

/// The time for the workers of `grid` to fetch the input from the caches where `previous` left it.
/// What did not fit in those caches is already priced as traffic.
fn moving_time(priced: &PricedOperation<'_>, previous: Option<&Grid>, grid: &Grid) -> f64 {
    let costs = priced.costs;
    if previous == Some(grid) {
        return 0.0;
    }
    // In a model, a worker keeps its share of an axis, whatever the axis's length and tiles.
    let keeps_axis = previous.is_none_or(|previous| first_axis(previous) == first_axis(grid));
    if costs.is_within_model() && keeps_axis {
        return 0.0;
    }

    let workers = costs.workers.count;
    let holders = previous.map_or(1, |previous| busy_workers(previous, workers)) as f64;
    let takers = busy_workers(grid, workers) as f64;
    let cached_bytes = priced.operation.input_bytes().min(holders * costs.prices.l2_size as f64);
    // Some bytes happen to be with the right worker already. The takers fetch the rest in parallel.
    let moved_bytes = cached_bytes * (1.0 - 1.0 / holders.max(takers));
    moved_bytes * costs.prices.transfer_byte / takers
}

/// The axis that a grid cuts first, which is the one in which its workers differ.
fn first_axis(grid: &Grid) -> Option<usize> {
    let (axis, _) = grid.cuts().first()?;
    Some(*axis)
}

/// How many of a pool's `workers` get a tile of `grid`.
fn busy_workers(grid: &Grid, workers: usize) -> usize {
    grid.tiles().min(workers).max(1)
}

fn doubling_from(first: usize) -> impl Iterator<Item = usize> {
    successors(Some(first), |count| Some(count * 2))
}
