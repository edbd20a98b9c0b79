//! The time and the memory of one tiling of a chain.
//!
//! One large tile stands for all. A thread's part of a band is a leaf, priced as any other:
//!
//! ```text
//! leaf  = the stage's load + the bytes that it reads and writes + halos from its group
//! node  = bands × (leaf + starting it + the group's meeting)
//! chain = waking + (tiles of one group + lateness) × Σ node
//! ```
//!
//! Bytes outside the chain cost what they would cost the stage alone. Bytes in rolling buffers, and
//! weights that are read again, cost by the *cycle*: all that a thread touches between two bands.

use std::ops::Range;

use bandwise_band::Operands;
use bandwise_band::raw::{Node, Tiling};

use super::profile::Profile;
use crate::Planner;
use crate::operation::{float, product};

/// The part of a cache that a working set can count on, since sets do not fill evenly.
const USABLE: f64 = 0.75;

/// Some nodes of a chain, as a chain of their own.
pub(super) struct Pricing<'a> {
    pub(super) planner: &'a Planner<'a>,
    pub(super) nodes: &'a [Node<'a>],
    pub(super) profiles: &'a [Profile],
    /// The position of the first in the whole chain.
    pub(super) first: usize,
    /// How many leaves it has priced.
    pub(super) leaves: usize,
}

/// The rows and the columns that the typical tile computes of each node.
pub(super) type Tile<'a> = [&'a [Range<usize>]; 2];

impl Pricing<'_> {
    /// The position among these nodes of one in the whole chain.
    fn own(&self, node: Option<usize>) -> Option<usize> {
        node?.checked_sub(self.first)
    }

    /// About how many bytes each node keeps for its readers.
    pub(super) fn rings(&self, bands: &[usize], [rows, columns]: Tile<'_>) -> Vec<f64> {
        // The first and the last row that are alive, counted from where the outputs have come to.
        let mut alive = vec![[f64::INFINITY, 0.0]; bands.len()];
        let mut rings = vec![0.0; bands.len()];
        for (at, profile) in self.profiles.iter().enumerate().rev() {
            let ([oldest, newest], band) = (alive[at], float(bands[at]));
            let whole_bands = |rows: f64| float(((rows / band) as f32 + 0.999) as usize) * band;
            let end = whole_bands(newest).max(band);
            let kept = whole_bands(end - oldest.min(end)).min(float(rows[at].len()));
            rings[at] = kept * float(columns[at].len()) * profile.pixel;
            for read in &profile.reads {
                let Some(producer) = self.own(read.producer) else { continue };
                let (middle, half) =
                    ((end - band / 2.0) * read.scale[0], read.window(0, band) / 2.0);
                let [oldest, newest] = &mut alive[producer];
                (*oldest, *newest) = (oldest.min(middle - half), newest.max(middle + half));
            }
        }
        rings
    }

    /// The rolling buffers and the scratch of all threads.
    pub(super) fn bytes(&self, tiling: &Tiling, [rows, columns]: Tile<'_>, rings: &[f64]) -> f64 {
        let scratch = self.nodes.iter().enumerate().map(|(at, node)| {
            let size = [1, node.shape[1], tiling.bands[at].min(rows[at].len()), columns[at].len()];
            node.stage.scratch_bytes(&size, Operands::new(true, node.pieces()))
        });
        let scratch = product([scratch.max().unwrap_or(0), tiling.group_size]);
        (rings.iter().sum::<f64>() + scratch) * float(tiling.groups)
    }

    /// The time of each node. It fills in the tiling's splits.
    pub(super) fn times(
        &mut self,
        tiling: &mut Tiling,
        [rows, columns]: Tile<'_>,
        rings: &[f64],
    ) -> Vec<f64> {
        let (planner, threads) = (self.planner, tiling.group_size);
        let touched = self.profiles.iter().enumerate().map(|(at, profile)| {
            let band = product([tiling.bands[at], columns[at].len()]) * profile.pixel;
            rings[at].max(band) / float(threads) + profile.weights
        });
        let cycle = self.byte(touched.sum());
        // The first band finds its weights wherever the rest of the model left them.
        let fetching = (planner.fetching(0.0) + planner.prices.l2_byte - cycle).max(0.0);
        let tiles = self.nodes[0].shape[0] * tiling.tiles[0] * tiling.tiles[1];
        let turns = float(tiles.div_ceil(tiling.groups));
        // A group waits for its last thread in every band, and groups for each other only once.
        let turns = turns * (1.0 + planner.lateness(threads)) + planner.lateness(tiling.groups);
        let mut times = Vec::with_capacity(self.nodes.len());
        for (at, node) in self.nodes.iter().enumerate() {
            let height = rows[at].len().max(1);
            let band = [node.shape[1], tiling.bands[at].min(height), columns[at].len().max(1)];
            let bands = [float(height) / float(band[1]), float(height.div_ceil(band[1]))];
            let mut best = f64::INFINITY;
            // More and more of the threads cut the channels, while that gains.
            for split in splits(node, band, threads) {
                let (leaf, weights) = self.leaf(at, band, split, cycle);
                let start = 2.0 * planner.prices.leaf + planner.meeting(threads);
                let time = (leaf * bands[0] + start * bands[1]) * turns + weights * fetching;
                self.leaves += 1;
                if time >= best {
                    break;
                }
                (best, tiling.splits[at]) = (time, split);
            }
            times.push(best);
        }
        times[0] += planner.waking(tiling.groups * threads);
        times
    }

    /// The time of one thread's part of a band, and the bytes of weights that it reads.
    fn leaf(&self, at: usize, mut part: [usize; 3], split: [usize; 3], cycle: f64) -> (f64, f64) {
        let (node, profile, end) =
            (&self.nodes[at], &self.profiles[at], self.first + self.nodes.len());
        for axis in (0..3).filter(|&axis| split[axis] > 1) {
            let unit = node.units[axis + 1];
            part[axis] = (part[axis].div_ceil(unit * split[axis]) * unit).min(part[axis]);
        }
        let mut load = node.stage.load(&[1, part[0], part[1], part[2]]);
        let (share, rows, columns) =
            (float(part[0]) / float(node.shape[1]), float(part[1]), float(part[2]));
        let (weights, written) =
            (std::mem::take(&mut load.weight_bytes), profile.pixel * share * rows * columns);
        load.runs += if split[0] > 1 { rows * columns } else { rows };
        load.bytes += if node.read_until >= end { written } else { 0.0 };
        // Bytes that were made just now, and that have waited for a whole cycle.
        let (mut fresh, mut waiting) =
            (0.0, weights + if profile.first_reader < end { written } else { 0.0 });
        for read in &profile.reads {
            let pixel = read.pixel * if read.keeps_channels { share } else { 1.0 };
            let all = pixel * read.window(0, rows) * read.window(1, columns);
            let new =
                (read.pixel * share * read.scale[0] * rows * read.scale[1] * columns).min(all);
            match self.own(read.producer) {
                None => load.bytes += new,
                Some(producer) if producer + 1 == at => fresh += new,
                Some(_) => waiting += new,
            }
            let is_foreign = split[0] > 1 && !read.keeps_channels;
            *if is_foreign { &mut load.halo_bytes } else { &mut waiting } += all - new;
        }
        let near = self.byte(fresh + waiting + load.bytes).min(cycle);
        let cached = fresh * near + waiting * cycle;
        (self.planner.prices.time(&load, profile.footprint) + cached, weights)
    }

    /// The mean price of a byte that is used again and again in a working set: the part that a
    /// cache holds costs that cache's price.
    fn byte(&self, footprint: f64) -> f64 {
        let prices = self.planner.prices;
        let missed = |cache: usize| (1.0 - USABLE * float(cache) / footprint).max(0.0);
        prices.l2_byte
            + (prices.l3_byte - prices.l2_byte) * missed(prices.l2_size)
            + (prices.memory_byte - prices.l3_byte) * missed(prices.l3_size)
    }
}

/// The ways in which a group can share a band, from the fewest cuts of its channels that keep the
/// group busy to the most.
fn splits(node: &Node<'_>, band: [usize; 3], threads: usize) -> impl Iterator<Item = [usize; 3]> {
    let count =
        |axis: usize| if threads > 1 { band[axis].div_ceil(node.units[axis + 1]) } else { 1 };
    let ([channels, rows, columns], is_flat) =
        ([count(0), count(1), count(2)], band[1] < node.shape[2]);
    let fewest = threads.div_ceil(rows * columns).min(channels);
    let doubling = std::iter::successors(Some(fewest), move |&it| {
        (it < threads.min(channels)).then(|| (2 * it).min(threads).min(channels))
    });
    doubling.map(move |by_channel| {
        let by_pixel = threads / by_channel;
        // A band is cut across, so that a thread finds the halo of the next in its own cache.
        let (first, second) = if is_flat { (columns, rows) } else { (rows, columns) };
        let (first, second) = (by_pixel.min(first), (by_pixel / by_pixel.min(first)).min(second));
        if is_flat { [by_channel, second, first] } else { [by_channel, first, second] }
    })
}
