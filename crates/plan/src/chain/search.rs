//! Finds the best tiling of one chain.
//!
//! Tilings are points of a lattice. The search prices the neighbours of the best point that it has
//! not yet looked round, until those are all far worse than the best, or it has spent a small part
//! of the time that the chain itself takes.

use std::ops::Range;

use bandwise_band::Chain;
use bandwise_band::raw::Tiling;

use super::cost::Pricing;
use super::profile::Profile;
use crate::Planner;
use crate::operation::float;
use crate::planner::{LONGEST_TASK, MAX_WORKERS};

/// Tiles narrower than this spend their time on halos and on starting rows.
const LEAST_WIDTH: usize = 16;
/// The tallest band is 2 to this power.
const MAX_DOUBLINGS: usize = 7;
/// One leaf is priced for each this many nanoseconds that the chain takes on one thread.
const WORK_PER_LEAF: f64 = 40e3;
/// The search ends after this many tilings that were no better.
const MAX_MISSES: usize = 60;

/// What something costs. Memory above the limit counts before any time.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub(super) struct Score {
    pub(super) excess: f64,
    pub(super) time: f64,
}

/// A tiling with its price.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Tiled {
    pub tiling: Tiling,
    /// Each node's part of the time.
    pub times: Vec<f64>,
    pub(super) score: Score,
}

/// How often each of these is doubled: the band's height, the tiles across (by turns times 3/2 and
/// 4/3), the threads in a group, the tiles of a group, and the workers that are left idle.
type Point = [u8; 5];

pub(super) struct Search<'a> {
    pricing: Pricing<'a>,
    chain: &'a Chain<'a>,
    pub(super) forced_band: Option<usize>,
    /// The bytes left for rings and scratch. It is negative if the limit is already passed.
    pub(super) room: f64,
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
        profiles: &'a [Profile],
        range: Range<usize>,
    ) -> Self {
        let (first, nodes, profiles) = (range.start, &chain.nodes[range.clone()], &profiles[range]);
        let extent =
            [0, 1, 2, 3].map(|axis| nodes.iter().fold(1, |it, node| node.shape[axis].max(it)));
        let pricing = Pricing { planner, nodes, profiles, first, leaves: 0 };
        let (workers, room) = (planner.workers.count.clamp(1, MAX_WORKERS), f64::INFINITY);
        Self { pricing, chain, forced_band: None, room, workers, extent, ranges: Vec::new() }
    }

    pub(super) fn best(mut self) -> Tiled {
        let ([images, _, rows, columns], count) = (self.extent, self.pricing.nodes.len());
        // Tiles start near to square, which has the least halo.
        let across =
            (self.workers / 2 / images * columns / rows).isqrt().min(columns / LEAST_WIDTH);
        let band =
            rows.next_power_of_two().ilog2().min(if count == 1 { MAX_DOUBLINGS as u32 } else { 3 });
        let band = self.forced_band.map_or(band as u8, |_| 0);
        let start = [band, (2 * across.max(1).ilog2() as u8).saturating_sub(1), 0, 0, 0];
        let mut best = self.price(start);
        let leaves =
            (self.pricing.profiles.iter().map(|it| it.time).sum::<f64>() / WORK_PER_LEAF) as usize;
        let (mut seen, mut open, mut misses) = (vec![start], vec![(best.score, start)], 0);
        while misses < MAX_MISSES
            && (best.score.excess > 0.0 || self.pricing.leaves <= leaves.max(count))
        {
            let least = (0..open.len()).reduce(|a, b| if open[b].0 < open[a].0 { b } else { a });
            let Some((_, around)) = least.map(|at| open.swap_remove(at)) else { break };
            for (axis, step) in (0..2 * around.len()).map(|at| (at / 2, [1, -1][at % 2])) {
                let mut point = around;
                point[axis] = point[axis].wrapping_add_signed(step);
                let is_new = point[axis] != u8::MAX && !seen.contains(&point);
                if is_new && self.admits(point, best.score) {
                    let tiled = self.price(point);
                    seen.push(point);
                    open.push((tiled.score, point));
                    (best, misses) =
                        if tiled.score < best.score { (tiled, 0) } else { (best, misses + 1) };
                }
            }
        }
        best
    }

    fn admits(&self, point: Point, best: Score) -> bool {
        let [band, across, group, finer, idle] = point.map(usize::from);
        let bands = self.forced_band.map_or(MAX_DOUBLINGS, |_| 0);
        (band <= bands && 1 << band < 2 * self.extent[2])
            && (across == 0 || self.extent[3] / tiles_across(across) >= LEAST_WIDTH)
            && (finer < 4 && self.workers >> (group + idle) > usize::from(finer > 0))
            // Few workers are left idle but to save memory.
            && (idle == 0 || best.excess > 0.0 || self.workers > 4)
    }

    fn price(&mut self, point: Point) -> Tiled {
        let [band, across, group, finer, idle] = point.map(usize::from);
        let ([images, _, tallest, _], nodes) = (self.extent, self.pricing.nodes);
        let (across, workers) = (tiles_across(across), self.workers >> idle);
        let (groups, per_strip) = (workers >> group, images * across);
        let down = match finer {
            0 => groups.div_ceil(per_strip),
            _ => (groups / gcd(groups, per_strip)) << (finer - 1),
        };
        let down = down.min(nodes[nodes.len() - 1].shape[2]);
        let bands = nodes.iter().map(|node| {
            let rows = match (self.forced_band, self.pricing.profiles) {
                (Some(rows), _) => rows,
                (None, [only]) if band == MAX_DOUBLINGS || 1 << band >= tallest => {
                    (float(tallest * images) * LONGEST_TASK / only.time) as usize
                }
                // As much of the image as that many rows are of the tallest node.
                _ => ((node.shape[2] << band) + tallest / 2) / tallest,
            };
            rows.clamp(1, node.shape[2]).next_multiple_of(node.units[2])
        });
        let (bands, splits) = (bands.collect(), vec![[1; 3]; nodes.len()]);
        let (group_size, groups) = (workers / groups, groups.min(down * per_strip));
        let mut tiling = Tiling { tiles: [down, across], groups, group_size, bands, splits };
        let tile =
            [self.typical([2, down]), self.typical([3, across])].map(|at| &self.ranges[at].1[..]);
        let rings = self.pricing.rings(&tiling.bands, tile);
        let times = self.pricing.times(&mut tiling, tile, &rings);
        let bytes =
            if self.room.is_finite() { self.pricing.bytes(&tiling, tile, &rings) } else { 0.0 };
        let score = Score { excess: (bytes - self.room).max(0.0), time: times.iter().sum() };
        Tiled { tiling, times, score }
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
            let ranges = self.chain.ranges(first..first + nodes.len(), axis, [index, count]);
            self.ranges.push((key, ranges));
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
