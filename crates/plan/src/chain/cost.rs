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

use bandwise_band::raw::{Edge, Node, Source, Tiling, ring_row_bytes};
use bandwise_band::{Load, Operands};

use crate::Planner;
use crate::operation::{float, product};

/// The part of a cache that a working set can count on, since sets do not fill evenly.
const USABLE: f64 = 0.75;

/// Some nodes of a chain, as a chain of their own.
pub(super) struct Pricing<'a> {
    pub(super) planner: &'a Planner<'a>,
    pub(super) nodes: &'a [Node<'a>],
    /// The position of the first in the whole chain.
    pub(super) first: usize,
    /// For each node, the bytes of its weights, and those of all that it touches when run alone.
    sizes: Vec<[f64; 2]>,
}

/// What the typical tile computes and keeps of each node.
pub(super) struct Tile<'a> {
    pub(super) rows: &'a [Range<usize>],
    pub(super) columns: &'a [Range<usize>],
    pub(super) kept: &'a [usize],
}

fn pixel_bytes(edge: &Edge) -> f64 {
    product([edge.image.channels.len(), edge.image.element_type.size()])
}

/// The length of an edge's input under `len` outputs in the middle of an axis.
fn window(node: &Node<'_>, edge: &Edge, axis: usize, len: usize) -> usize {
    let start =
        (node.shape[axis].saturating_sub(len) / 2) & !(node.units[axis].next_power_of_two() - 1);
    node.needs(edge, axis, start..node.shape[axis].min(start + len)).len()
}

impl<'a> Pricing<'a> {
    pub(super) fn new(planner: &'a Planner<'a>, nodes: &'a [Node<'a>], first: usize) -> Self {
        let sizes = nodes.iter().map(|node| {
            let weights = node.stage.load(&node.shape).weight_bytes;
            let read = node
                .edges
                .iter()
                .map(|it| pixel_bytes(it) * product([0, 2, 3].map(|axis| it.shape[axis])));
            [
                weights,
                weights + read.sum::<f64>() + product(node.shape) * float(node.element_type.size()),
            ]
        });
        Self { planner, nodes, first, sizes: sizes.collect() }
    }

    /// The position among these nodes of the one that an edge comes from.
    fn producer(&self, edge: &Edge) -> Option<usize> {
        let Source::Node(at) = edge.image.source else { return None };
        at.checked_sub(self.first)
    }

    fn is_output(&self, at: usize) -> bool {
        self.nodes[at].read_until >= self.first + self.nodes.len()
    }

    /// About how many rows each node keeps, judged at a moment in the middle of the image.
    pub(super) fn kept_rows(&self, bands: &[usize]) -> Vec<usize> {
        let mut live: Vec<Option<Range<usize>>> = vec![None; bands.len()];
        let mut kept = vec![0; bands.len()];
        for (at, node) in self.nodes.iter().enumerate().rev() {
            let (band, len) = (bands[at], node.shape[2]);
            let middle = len / 2 / band * band;
            let rows = live[at].clone().unwrap_or(middle..middle + 1);
            let end = rows.end.next_multiple_of(band).max(band);
            kept[at] =
                if live[at].is_some() { (end - rows.start).next_multiple_of(band) } else { 0 };
            for edge in &node.edges {
                let Some(producer) = self.producer(edge) else { continue };
                let needed = node.needs(edge, 2, (end - band).min(len - 1)..end.min(len));
                let known = live[producer].take().unwrap_or(needed.clone());
                live[producer] = Some(known.start.min(needed.start)..known.end.max(needed.end));
            }
        }
        kept
    }

    fn ring_bytes(&self, at: usize, tile: &Tile<'_>) -> f64 {
        let node = &self.nodes[at];
        let row = ring_row_bytes(tile.columns[at].len() * node.shape[1] * node.element_type.size());
        product([tile.kept[at].min(tile.rows[at].len()), row])
    }

    /// The rolling buffers and the scratch of all threads.
    pub(super) fn bytes(&self, tiling: &Tiling, tile: &Tile<'_>) -> f64 {
        let scratch = self.nodes.iter().enumerate().map(|(at, node)| {
            let size = [
                1,
                node.shape[1],
                tiling.bands[at].min(tile.rows[at].len()),
                tile.columns[at].len(),
            ];
            node.stage.scratch_bytes(&size, Operands::new(true, node.pieces()))
        });
        let rings: f64 = (0..self.nodes.len()).map(|at| self.ring_bytes(at, tile)).sum();
        (rings + product([scratch.max().unwrap_or(0), tiling.group_size])) * float(tiling.groups)
    }

    /// The time of the whole chain. It fills in the tiling's splits, and each node's time.
    pub(super) fn time(&self, tiling: &mut Tiling, tile: &Tile<'_>, times: &mut [f64]) -> f64 {
        let (planner, threads) = (self.planner, tiling.group_size);
        let cycle = (0..self.nodes.len()).map(|at| {
            let node = &self.nodes[at];
            let band = product([
                tiling.bands[at],
                tile.columns[at].len(),
                node.shape[1],
                node.element_type.size(),
            ]);
            self.ring_bytes(at, tile).max(band) / float(threads) + self.sizes[at][0]
        });
        let cycle = self.byte(cycle.sum());
        let tiles = self.nodes[0].shape[0] * tiling.tiles[0] * tiling.tiles[1];
        let turns = float(tiles.div_ceil(tiling.groups));
        // A group waits for its last thread in every band, and groups for each other only once.
        let turns = turns * (1.0 + planner.lateness(threads)) + planner.lateness(tiling.groups);
        for (at, node) in self.nodes.iter().enumerate() {
            let (height, width) = (tile.rows[at].len(), tile.columns[at].len());
            let band = [node.shape[1], tiling.bands[at].min(height).max(1), width.max(1)];
            let priced = |split: [usize; 3]| {
                let (leaf, weights) = self.leaf(at, band, split, cycle);
                let start = 2.0 * planner.prices.leaf + planner.meeting(split.iter().product());
                let bands = float(height) / float(band[1]);
                // The first band finds its weights wherever the rest of the model left them.
                let first =
                    weights * (planner.fetching(0.0) + planner.prices.l2_byte - cycle).max(0.0);
                (split, (leaf * bands + start * bands.ceil()) * turns + first)
            };
            let best = splits(node, band, threads).map(priced).min_by(|a, b| a.1.total_cmp(&b.1));
            (tiling.splits[at], times[at]) = best.unwrap_or_default();
        }
        planner.waking(tiling.groups * threads) + times.iter().sum::<f64>()
    }

    /// The time of one thread's part of a band, and the bytes of weights that it reads.
    fn leaf(&self, at: usize, band: [usize; 3], split: [usize; 3], cycle: f64) -> (f64, f64) {
        let (node, prices) = (&self.nodes[at], self.planner.prices);
        let [channels, rows, columns] =
            [0, 1, 2].map(|axis| match (split[axis], node.units[axis + 1]) {
                (1, _) => band[axis],
                (parts, unit) => (band[axis].div_ceil(unit).div_ceil(parts) * unit).min(band[axis]),
            });
        let mut load = node.stage.load(&[1, channels, rows, columns]);
        let weights = std::mem::take(&mut load.weight_bytes);
        let written = product([channels, rows, columns, node.element_type.size()]);
        // Bytes that were made just now, and that have waited for a whole cycle.
        let (mut fresh, mut waiting) = (0.0, weights);
        if self.is_output(at) {
            load.bytes += written;
        }
        if !self.is_output(at)
            || self.nodes[at + 1..]
                .iter()
                .flat_map(Node::producers)
                .any(|it| it.1 == self.first + at)
        {
            waiting += written;
        }
        for edge in &node.edges {
            let keeps_channels =
                channels < node.shape[1] && node.needs(edge, 1, 0..channels).len() == channels;
            let share = if keeps_channels { float(channels) / float(node.shape[1]) } else { 1.0 };
            let pixels = product([window(node, edge, 2, rows), window(node, edge, 3, columns)]);
            let read = pixel_bytes(edge) * share * pixels;
            let own = pixel_bytes(edge)
                * product([edge.shape[2], edge.shape[3], channels, rows, columns])
                / product([node.shape[1], node.shape[2], node.shape[3]]);
            let new = own.min(read);
            *match self.producer(edge) {
                None => &mut load.bytes,
                Some(producer) if producer + 1 == at => &mut fresh,
                Some(_) => &mut waiting,
            } += new;
            *if split[0] > 1 && !keeps_channels { &mut load.halo_bytes } else { &mut waiting } +=
                read - new;
        }
        let runs = Load::new().runs(float(rows) * if split[0] > 1 { float(columns) } else { 1.0 });
        let near = self.byte(fresh + waiting + load.bytes).min(cycle);
        (prices.time(&(load + runs), self.sizes[at][1]) + fresh * near + waiting * cycle, weights)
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

/// The ways worth pricing in which a group can share a band, and the way of not sharing it.
fn splits(node: &Node<'_>, band: [usize; 3], threads: usize) -> impl Iterator<Item = [usize; 3]> {
    let (units, is_flat) = (node.units, band[1] < node.shape[2]);
    let by_channel = (0..=threads.ilog2()).map(move |halvings| threads >> halvings);
    let shared = by_channel.filter(move |&it| threads > 1 && (it - 1) * units[1] < band[0]).map(
        move |by_channel| {
            let ([rows, columns], by_pixel) =
                ([1, 2].map(|axis| band[axis].div_ceil(units[axis + 1])), threads / by_channel);
            // A band is cut across, so that a thread finds the halo of the next in its own cache.
            if is_flat {
                let across = by_pixel.min(columns);
                [by_channel, (by_pixel / across).min(rows), across]
            } else {
                let down = by_pixel.min(rows);
                [by_channel, down, (by_pixel / down).min(columns)]
            }
        },
    );
    shared.chain([[1; 3]])
}
