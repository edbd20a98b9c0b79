//! Finds the best tiling of one chain.
//!
//! This is a best-first search over the [`Lattice`] of tilings. It takes the best point whose
//! neighbours it has not priced yet, prices them, and repeats. It ends after many tilings in a row
//! that were no better, or once it has spent a small part of the time that the chain itself takes.

use bandwise_band::chain::Tiling;

use super::lattice::{Lattice, Point};
use super::memory::{ring_bytes, total_bytes};
use super::subchain::{RangeCache, Subchain, TypicalTile};
use super::time::time_tiling;
use crate::axes::{COLUMNS, ROWS};
use crate::cost_model::CostModel;

/// One leaf may be priced for each this many nanoseconds that the chain takes on one thread.
const CHAIN_TIME_PER_PRICED_LEAF: f64 = 40e3;

/// The search ends after this many tilings in a row that were no better than the best.
const MAX_MISSES: usize = 60;

/// What a choice costs. Scores compare field by field, so memory counts before any time.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) struct Score {
    /// The bytes by which the choice goes over its memory budget.
    pub(super) excess_bytes: f64,
    pub(super) time: f64,
}

impl Score {
    /// The score of a choice that takes `time`, and `bytes` of a budget of `budget_bytes`.
    pub(super) fn new(time: f64, bytes: f64, budget_bytes: f64) -> Self {
        Self { excess_bytes: (bytes - budget_bytes).max(0.0), time }
    }

    pub(super) fn is_over_budget(&self) -> bool {
        self.excess_bytes > 0.0
    }
}

/// What a tiling must keep to.
#[derive(Clone, Copy)]
pub(super) struct Constraints {
    /// The bytes left for rings and scratch. It is negative if the limit is already passed, and
    /// infinite if there is no limit.
    pub(super) budget_bytes: f64,
    /// The height of every node's bands, if the user has set it.
    pub(super) band_rows: Option<usize>,
}

impl Constraints {
    pub(super) const NONE: Self = Self { budget_bytes: f64::INFINITY, band_rows: None };
}

/// A tiling with its price.
pub(super) struct PricedTiling {
    pub(super) tiling: Tiling,
    /// Each node's part of the time.
    pub(super) node_times: Vec<f64>,
    pub(super) score: Score,
}

/// A point that has been priced, but whose neighbours may not have been.
struct FrontierPoint {
    point: Point,
    score: Score,
}

/// The best tiling that the search finds for a chain.
pub(super) fn best_tiling(
    costs: &CostModel<'_>,
    subchain: Subchain<'_>,
    constraints: Constraints,
) -> PricedTiling {
    let lattice = Lattice::new(subchain, costs.planned_workers(), constraints.band_rows);
    let mut pricer = TilingPricer::new(costs, subchain, constraints.budget_bytes);
    let leaf_allowance = leaf_allowance(&subchain);

    let start = lattice.start();
    let mut best = pricer.price(lattice.tiling(start));
    let mut seen = vec![start];
    let mut frontier = vec![FrontierPoint { point: start, score: best.score }];
    let mut misses = 0;

    while misses < MAX_MISSES {
        // The search may run over its allowance to find a tiling that fits in memory.
        if pricer.priced_leaves > leaf_allowance && !best.score.is_over_budget() {
            break;
        }
        let Some(centre) = take_best(&mut frontier) else {
            break;
        };
        for point in centre.neighbours() {
            if seen.contains(&point) || !lattice.admits(point, best.score.is_over_budget()) {
                continue;
            }
            let candidate = pricer.price(lattice.tiling(point));
            seen.push(point);
            frontier.push(FrontierPoint { point, score: candidate.score });
            if candidate.score < best.score {
                best = candidate;
                misses = 0;
            } else {
                misses += 1;
            }
        }
    }
    best
}

/// The time of the tiling at which the search for a chain's best one starts.
pub(super) fn starting_time(costs: &CostModel<'_>, subchain: Subchain<'_>) -> f64 {
    let Constraints { budget_bytes, band_rows } = Constraints::NONE;
    let lattice = Lattice::new(subchain, costs.planned_workers(), band_rows);
    let mut pricer = TilingPricer::new(costs, subchain, budget_bytes);
    pricer.price(lattice.tiling(lattice.start())).score.time
}

/// How many leaves the search may price. A small model at a new shape must not wait for its plan,
/// so this grows with the chain's own time.
fn leaf_allowance(subchain: &Subchain<'_>) -> usize {
    let chain_time: f64 = subchain.profiles.iter().map(|profile| profile.arithmetic_time).sum();
    let allowance = (chain_time / CHAIN_TIME_PER_PRICED_LEAF) as usize;
    allowance.max(subchain.nodes.len())
}

/// Removes the point with the best score from the frontier, and returns it.
fn take_best(frontier: &mut Vec<FrontierPoint>) -> Option<Point> {
    if frontier.is_empty() {
        return None;
    }
    let mut best = 0;
    for (index, candidate) in frontier.iter().enumerate() {
        if candidate.score < frontier[best].score {
            best = index;
        }
    }
    Some(frontier.swap_remove(best).point)
}

/// Prices the tilings of one chain.
struct TilingPricer<'a> {
    costs: &'a CostModel<'a>,
    subchain: Subchain<'a>,
    budget_bytes: f64,
    row_ranges: RangeCache,
    column_ranges: RangeCache,
    /// How many leaves have been priced, over all tilings so far.
    priced_leaves: usize,
}

impl<'a> TilingPricer<'a> {
    fn new(costs: &'a CostModel<'a>, subchain: Subchain<'a>, budget_bytes: f64) -> Self {
        Self {
            costs,
            subchain,
            budget_bytes,
            row_ranges: RangeCache::new(ROWS),
            column_ranges: RangeCache::new(COLUMNS),
            priced_leaves: 0,
        }
    }

    fn price(&mut self, mut tiling: Tiling) -> PricedTiling {
        let subchain = &self.subchain;
        let [tiles_down, tiles_across] = tiling.tiles;
        let tile = TypicalTile {
            rows: self.row_ranges.get(subchain, tiles_down),
            columns: self.column_ranges.get(subchain, tiles_across),
        };

        let rings = ring_bytes(subchain, &tiling.bands, tile);
        let timing = time_tiling(self.costs, subchain, &mut tiling, tile, &rings);
        self.priced_leaves += timing.priced_leaves;

        // Asking the stages for their scratch takes time, which is saved if there is no limit.
        let has_limit = self.budget_bytes.is_finite();
        let bytes = if has_limit { total_bytes(subchain, &tiling, tile, &rings) } else { 0.0 };
        let score = Score::new(timing.node_times.iter().sum(), bytes, self.budget_bytes);
        PricedTiling { tiling, node_times: timing.node_times, score }
    }
}
