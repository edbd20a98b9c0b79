//! Finds the best tiling of one chain.
//!
//! Tilings are points of a lattice. The search prices the neighbours of the best point that it has
//! not yet looked round, until it has spent a small part of the time that the chain itself takes.

use std::ops::Range;

use bandwise_band::Chain;
use bandwise_band::raw::Tiling;

use super::cost::{Pricing, Tile};
use crate::Planner;
use crate::operation::float;
use crate::planner::{LONGEST_TASK, MAX_WORKERS};

/// Tiles narrower than this spend their time on halos and on starting rows.
const LEAST_WIDTH: usize = 16;
/// The tallest band is 2 to this power.
const MAX_DOUBLINGS: usize = 7;
/// One tiling is priced for each this many nanoseconds that a node takes on one thread.
const WORK_PER_TRY: f64 = 25e3;
const TRIES: Range<usize> = 6..500;

/// What something costs. Memory above the limit counts before any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) struct Score {
    pub(super) excess: f64,
    pub(super) time: f64,
}

/// A tiling with its price.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Tiled {
    pub tiling: Tiling,
    /// Each node's part of the time.
    pub times: Vec<f64>,
    pub(super) score: Score,
}

#[doc(hidden)]
impl Tiled {
    pub fn time(&self) -> f64 {
        self.score.time
    }
}

/// How often each of these is doubled: the band's height, the tiles across (by turns times 3/2 and
/// 4/3), the threads in a group, the tiles of a group, and the workers that are left idle.
type Point = [usize; 5];

pub(super) struct Search<'a> {
    pricing: Pricing<'a>,
    chain: &'a Chain<'a>,
    forced_band: Option<usize>,
    /// The bytes left for rings and scratch. It is negative if the limit is already passed.
    room: f64,
    workers: usize,
    /// The longest of any node's axes.
    extent: [usize; 4],
    /// For an axis and a number of tiles, the ranges of the typical one.
    ranges: Vec<([usize; 2], Vec<Range<usize>>)>,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        planner: &'a Planner<'a>,
        chain: &'a Chain<'a>,
        nodes: Range<usize>,
        forced_band: Option<usize>,
        room: f64,
    ) -> Self {
        let pricing = Pricing::new(planner, &chain.nodes[nodes.clone()], nodes.start);
        let extent = [0, 1, 2, 3]
            .map(|axis| pricing.nodes.iter().map(|it| it.shape[axis]).max().unwrap_or(1));
        let workers = planner.workers.count.clamp(1, MAX_WORKERS);
        Self { pricing, chain, forced_band, room, workers, extent, ranges: Vec::new() }
    }

    pub(super) fn best(mut self) -> Tiled {
        let ([images, _, rows, columns], count) = (self.extent, self.pricing.nodes.len());
        // Tiles start near to square, which has the least halo.
        let across =
            (self.workers / 2 / images * columns / rows).isqrt().min(columns / LEAST_WIDTH).max(1);
        let band = if count == 1 { MAX_DOUBLINGS } else { 3 }
            .min(rows.next_power_of_two().ilog2() as usize);
        let band = if self.forced_band.is_some() { 0 } else { band };
        let start = [band, (2 * across.ilog2() as usize).saturating_sub(1), 0, 0, 0];
        let mut best = self.price(start);
        let tries = best.time() * float(self.workers) / float(count) / WORK_PER_TRY;
        let tries = (tries as usize).clamp(TRIES.start, TRIES.end);
        let (mut seen, mut open) = (vec![start], vec![(best.score, start)]);
        while seen.len() < if best.score.excess > 0.0 { TRIES.end } else { tries } {
            let least = (0..open.len()).reduce(|a, b| if open[b].0 < open[a].0 { b } else { a });
            let Some((_, around)) = least.map(|at| open.swap_remove(at)) else { break };
            for (axis, step) in (0..around.len()).flat_map(|axis| [(axis, 1), (axis, -1)]) {
                let mut point = around;
                point[axis] = point[axis].wrapping_add_signed(step);
                if point[axis] != usize::MAX && self.admits(point) && !seen.contains(&point) {
                    let tiled = self.price(point);
                    seen.push(point);
                    open.push((tiled.score, point));
                    best = if tiled.score < best.score { tiled } else { best };
                }
            }
        }
        best
    }

    fn admits(&self, [band, across, group, finer, idle]: Point) -> bool {
        let may_vary = self.forced_band.is_none() || band == 0;
        (may_vary && band <= MAX_DOUBLINGS && 1 << band < 2 * self.extent[2])
            && (across == 0 || self.extent[3] / tiles_across(across) >= LEAST_WIDTH)
            && self.workers >> (group + idle) > usize::from(finer > 0)
            && finer < 4
    }

    fn price(&mut self, [band, across, group, finer, idle]: Point) -> Tiled {
        let ([images, _, tallest, _], nodes) = (self.extent, self.pricing.nodes);
        let (across, workers) = (tiles_across(across), self.workers >> idle);
        let (groups, per_strip) = (workers >> group, images * across);
        let down = match finer {
            0 => groups.div_ceil(per_strip),
            _ => (groups / gcd(groups, per_strip)) << (finer - 1),
        };
        let down = down.min(nodes[nodes.len() - 1].shape[2]);
        let bands = nodes.iter().map(|node| {
            let rows = match (self.forced_band, nodes) {
                (Some(rows), _) => rows,
                (None, [_]) if band == MAX_DOUBLINGS || 1 << band >= tallest => {
                    let time = self.pricing.planner.time(&node.stage.load(&node.shape), 0.0);
                    (float(tallest * images) * LONGEST_TASK / time) as usize
                }
                // As much of the image as that many rows are of the tallest node.
                _ => (((node.shape[2] as u64) << band) as f64 / float(tallest)).round() as usize,
            };
            rows.clamp(1, node.shape[2]).next_multiple_of(node.units[2])
        });
        let mut tiling = Tiling {
            tiles: [down, across],
            groups: groups.min(down * per_strip),
            group_size: workers / groups,
            bands: bands.collect(),
            splits: vec![[1; 3]; nodes.len()],
        };
        let [rows, columns] = [[2, down], [3, across]].map(|key| self.typical(key));
        let kept = &self.pricing.kept_rows(&tiling.bands);
        let tile = Tile { rows: &self.ranges[rows].1, columns: &self.ranges[columns].1, kept };
        let mut times = vec![0.0; nodes.len()];
        let time = self.pricing.time(&mut tiling, &tile, &mut times);
        let bytes = if self.room.is_finite() { self.pricing.bytes(&tiling, &tile) } else { 0.0 };
        Tiled { tiling, times, score: Score { excess: (bytes - self.room).max(0.0), time } }
    }

    /// Where the ranges of the tile that stands for all are kept. It is one of the largest, since
    /// the others wait for those, and has both halos if any of those has.
    fn typical(&mut self, key @ [axis, count]: [usize; 2]) -> usize {
        self.ranges.iter().position(|(known, _)| *known == key).unwrap_or_else(|| {
            let Pricing { nodes, first, .. } = self.pricing;
            let last = &nodes[nodes.len() - 1];
            let longer = last.shape[axis].div_ceil(last.units[axis]) % count;
            // The longer tiles are the first and those at even distances from it.
            let index =
                if longer > 1 { count / longer } else { usize::from(longer == 0 && count > 2) };
            self.ranges
                .push((key, self.chain.ranges(first..first + nodes.len(), axis, [index, count])));
            self.ranges.len() - 1
        })
    }
}

/// 1, 2, 3, 4, 6, 8, 12 and so on.
fn tiles_across(step: usize) -> usize {
    if step == 0 { 1 } else { (3 - step % 2) << ((step - 1) / 2) }
}

fn gcd(one: usize, other: usize) -> usize {
    if other == 0 { one } else { gcd(other, one % other) }
}
