//! The time of one tiling of a chain.
//!
//! One typical tile stands for all. A thread's part of a band is a leaf, priced as any other:
//!
//! ```text
//! leaf  = the stage's load + the bytes that it reads and writes + halos from its group
//! node  = bands × (leaf + starting it + the group's barrier)
//! chain = waking + (tiles of one group + imbalance) × Σ node
//! ```
//!
//! Bytes outside the chain cost what they would cost the stage alone. Bytes in rings, and weights
//! that are read again, cost by the size of the *cycle*: all that a thread touches between one band
//! of a node and the next.

use bandwise_band::chain::Tiling;

use super::sharing::{PerAxis, band_splits, largest_part};
use super::subchain::{Subchain, TypicalTile};
use crate::axes::{CHANNELS, IMAGES};
use crate::cost_model::CostModel;
use crate::counts::{float, product};
use crate::prices::Prices;

/// The fraction of a cache that a working set can count on, since its sets do not fill evenly.
const USABLE_CACHE_FRACTION: f64 = 0.75;

/// Starting a band of a node costs as much as this many leaves of a partition.
const LEAVES_PER_BAND_START: f64 = 2.0;

/// The result of timing a tiling.
pub(super) struct Timing {
    /// Each node's part of the chain's time. The first node's includes waking the workers.
    pub(super) node_times: Vec<f64>,
    /// How many leaves were priced, which measures the planner's own work.
    pub(super) priced_leaves: usize,
}

/// Times a tiling, given the bytes of each node's ring. On the way it finds the quickest way for a
/// group to share each node's bands, and writes that into the tiling's `splits`.
pub(super) fn time_tiling(
    costs: &CostModel<'_>,
    subchain: &Subchain<'_>,
    tiling: &mut Tiling,
    tile: TypicalTile<'_>,
    rings: &[f64],
) -> Timing {
    let mut timer = NodeTimer::new(costs, subchain, tiling, tile, rings);
    let mut node_times = Vec::with_capacity(subchain.nodes.len());
    for index in 0..subchain.nodes.len() {
        let TimedSplit { parts, time } = timer.quickest_split(index, tiling.bands[index]);
        tiling.splits[index] = [parts.channels, parts.rows, parts.columns];
        node_times.push(time);
    }
    node_times[0] += costs.waking_time(tiling.groups * tiling.group_size);
    Timing { node_times, priced_leaves: timer.priced_leaves }
}

/// A way to share a node's bands, and the node's time with it.
struct TimedSplit {
    parts: PerAxis,
    time: f64,
}

/// The price of one thread's part of one band.
struct Leaf {
    time: f64,
    weight_bytes: f64,
}

/// Times the nodes of one tiling, and holds the figures that they share.
struct NodeTimer<'a> {
    prices: &'a Prices,
    subchain: &'a Subchain<'a>,
    tile: TypicalTile<'a>,
    /// The threads of one group.
    threads: usize,
    /// The price of a byte that has waited for a whole cycle.
    cycle_byte_price: f64,
    /// What a byte of weights costs beyond that price in the first band, which finds the weights
    /// wherever the rest of the model left them.
    first_read_surcharge: f64,
    /// The time to start a band and to pass the group's barrier after it.
    band_overhead: f64,
    /// The number of tiles that the slowest group computes, with an allowance for imbalance.
    tiles_per_group: f64,
    priced_leaves: usize,
}

impl<'a> NodeTimer<'a> {
    fn new(
        costs: &'a CostModel<'a>,
        subchain: &'a Subchain<'a>,
        tiling: &Tiling,
        tile: TypicalTile<'a>,
        rings: &[f64],
    ) -> Self {
        let prices = costs.prices;
        let threads = tiling.group_size;

        let mut cycle_bytes = 0.0;
        for (index, profile) in subchain.profiles.iter().enumerate() {
            let band_pixels = product([tiling.bands[index], tile.columns[index].len()]);
            let touched_bytes = rings[index].max(band_pixels * profile.pixel_bytes);
            cycle_bytes += touched_bytes / float(threads) + profile.weight_bytes;
        }
        let cycle_byte_price = reused_byte_price(prices, cycle_bytes);
        let first_read_price = costs.weight_surcharge(0.0) + prices.l2_byte;

        let [tiles_down, tiles_across] = tiling.tiles;
        let tiles = subchain.nodes[0].shape[IMAGES] * tiles_down * tiles_across;
        let rounds = float(tiles.div_ceil(tiling.groups));
        // A group waits for its last thread in every band, but groups wait for each other once.
        let tiles_per_group =
            rounds * (1.0 + costs.imbalance(threads)) + costs.imbalance(tiling.groups);

        Self {
            prices,
            subchain,
            tile,
            threads,
            cycle_byte_price,
            first_read_surcharge: (first_read_price - cycle_byte_price).max(0.0),
            band_overhead: LEAVES_PER_BAND_START * prices.leaf + costs.barrier_time(threads),
            tiles_per_group,
            priced_leaves: 0,
        }
    }

    /// The quickest way to share the bands of the node at `index`. More and more of the threads cut
    /// the channels, for as long as that gains.
    fn quickest_split(&mut self, index: usize, band_height: usize) -> TimedSplit {
        let node = &self.subchain.nodes[index];
        let tile_height = self.tile.rows[index].len().max(1);
        let band = PerAxis {
            channels: node.shape[CHANNELS],
            rows: band_height.min(tile_height),
            columns: self.tile.columns[index].len().max(1),
        };
        // A short last band has only its fraction of the work, but all of the overhead.
        let bands_of_work = float(tile_height) / float(band.rows);
        let bands_started = float(tile_height.div_ceil(band.rows));

        // The infinite time makes the first split that is priced replace this one.
        let mut best = TimedSplit { parts: PerAxis::ONES, time: f64::INFINITY };
        for parts in band_splits(node, band, self.threads) {
            let leaf = self.price_leaf(index, band, parts);
            self.priced_leaves += 1;

            let tile_time = leaf.time * bands_of_work + self.band_overhead * bands_started;
            let time =
                tile_time * self.tiles_per_group + leaf.weight_bytes * self.first_read_surcharge;
            if time >= best.time {
                break;
            }
            best = TimedSplit { parts, time };
        }
        best
    }

    /// Prices the largest part of a band of the node at `index`, when that is cut into `parts`.
    fn price_leaf(&self, index: usize, band: PerAxis, parts: PerAxis) -> Leaf {
        let node = &self.subchain.nodes[index];
        let profile = &self.subchain.profiles[index];
        let size = largest_part(node, band, parts);
        let channel_fraction = float(size.channels) / float(node.shape[CHANNELS]);
        let rows = float(size.rows);
        let columns = float(size.columns);
        let cuts_channels = parts.channels > 1;

        // Bytes fall into three classes. Those outside the chain go into `load`. Fresh ones were
        // written by the node just before this one. Waiting ones were last used a cycle ago.
        let mut load = node.stage.load(&[1, size.channels, size.rows, size.columns]);
        let weight_bytes = std::mem::take(&mut load.weight_bytes);
        let mut fresh_bytes = 0.0;
        let mut waiting_bytes = weight_bytes;

        let written_bytes = profile.pixel_bytes * channel_fraction * rows * columns;
        if self.subchain.is_output(index) {
            load.bytes += written_bytes;
        }
        if self.subchain.has_inner_reader(index) {
            waiting_bytes += written_bytes;
        }
        // In channels-last memory, a cut of the channels breaks every pixel.
        load.runs += if cuts_channels { rows * columns } else { rows };

        for input in &profile.inputs {
            let share_of_pixel = input.pixel_bytes * channel_fraction;
            let read_of_pixel =
                if input.is_channelwise { share_of_pixel } else { input.pixel_bytes };
            let window_bytes =
                read_of_pixel * input.rows.window(rows) * input.columns.window(columns);

            // The core is this thread's own share of the input. The rest of the window is its halo.
            let share_bytes =
                share_of_pixel * input.rows.scale * rows * input.columns.scale * columns;
            let core_bytes = share_bytes.min(window_bytes);
            match self.subchain.producer_index(input) {
                None => load.bytes += core_bytes,
                Some(producer) if producer + 1 == index => fresh_bytes += core_bytes,
                Some(_) => waiting_bytes += core_bytes,
            }

            let halo_bytes = window_bytes - core_bytes;
            let reads_channels_of_other_threads = cuts_channels && !input.is_channelwise;
            if reads_channels_of_other_threads {
                load.halo_bytes += halo_bytes;
            } else {
                waiting_bytes += halo_bytes;
            }
        }

        let leaf_bytes = fresh_bytes + waiting_bytes + load.bytes;
        let fresh_byte_price =
            reused_byte_price(self.prices, leaf_bytes).min(self.cycle_byte_price);
        let cached_time = fresh_bytes * fresh_byte_price + waiting_bytes * self.cycle_byte_price;
        Leaf { time: self.prices.time(&load, profile.footprint) + cached_time, weight_bytes }
    }
}

/// The mean price of a byte that is used again and again within a working set of `footprint` bytes.
/// The fraction of the set that a cache holds costs that cache's price.
fn reused_byte_price(prices: &Prices, footprint: f64) -> f64 {
    let miss_rate =
        |cache_size: usize| (1.0 - USABLE_CACHE_FRACTION * float(cache_size) / footprint).max(0.0);
    prices.l2_byte
        + (prices.l3_byte - prices.l2_byte) * miss_rate(prices.l2_size)
        + (prices.memory_byte - prices.l3_byte) * miss_rate(prices.l3_size)
}
