//! The order in which a tile's nodes compute their bands, and how tall that makes the rings.
//!
//! The order is found by a dry run that is driven by demand. Before a node computes a band, each of
//! its producers computes just enough bands to cover what that band needs. Meanwhile the dry run
//! notes how far each producer has got ahead of the oldest row that is read: its ring must hold
//! that many rows. A chain with several outputs moves them all on at the same pace, so that no
//! shared producer runs far ahead of one of its readers.
//!
//! A window reaches a little past its reader's band. If all nodes began with a whole band, each
//! producer would therefore be a whole band ahead of its reader, and a skip edge would have to hold
//! the sum of those leads. So the bands are *skewed*: a node's first band is shortened, to make one
//! of its bands end where its readers' first needs end.

use std::ops::Range;

use smallvec::SmallVec;

use super::node::Node;
use crate::axes::ROWS;
use crate::banding::ranges::even_cut;

/// The size of one node's bands.
#[derive(Clone, Copy)]
pub(super) struct BandSize {
    /// The rows in a whole band.
    pub(super) rows: usize,
    /// The [multiple of rows](Node::row_grain) at which a band may be cut short.
    pub(super) grain: usize,
}

/// The bands of one tile.
#[derive(Debug)]
pub(super) struct BandOrder {
    /// For each node, the rows of its first band. Each later band is whole, until the tile ends.
    pub(super) first_bands: Vec<Range<usize>>,
    /// For each band in turn, the position of the node that computes it. A tall image has very many
    /// bands, so the positions are kept small.
    pub(super) nodes: Vec<u16>,
}

/// The band that follows `band` among a tile's `rows` of one node. It is empty after the last.
pub(super) fn next_band(
    band: &Range<usize>,
    band_rows: usize,
    rows: &Range<usize>,
) -> Range<usize> {
    band.end..rows.end.min(band.end + band_rows)
}

/// The order of the bands in a tile that computes `rows` of each node.
///
/// Each of `ring_heights` is raised to the most rows that its node has to keep in this tile.
pub(super) fn band_order(
    nodes: &[Node<'_>],
    sizes: &[BandSize],
    rows: &[Range<usize>],
    ring_heights: &mut [usize],
) -> BandOrder {
    let band_count = |node: usize| rows[node].len().div_ceil(sizes[node].rows);
    let outputs: Vec<usize> = (0..nodes.len()).filter(|&node| nodes[node].is_output).collect();
    let turns = outputs.iter().map(|&output| band_count(output)).max().unwrap_or(0);

    let first_bands = first_bands(nodes, sizes, rows);
    let next_bands = first_bands.clone();
    let mut dry_run = DryRun { nodes, sizes, rows, next_bands, ring_heights, order: Vec::new() };
    for turn in 1..=turns {
        for &output in &outputs {
            let bands_so_far = even_cut(band_count(output), turn, turns);
            dry_run.compute_until(output, rows[output].start + bands_so_far * sizes[output].rows);
        }
    }
    BandOrder { first_bands, nodes: dry_run.order }
}

/// The rows of each node's first band.
///
/// A node's *lead* is the rows that it must have computed for its readers' leads, in whole grains.
/// That of a node without readers is one band. So the nodes are visited backwards, and each one's
/// first band is as short as makes its lead end with a band.
fn first_bands(nodes: &[Node<'_>], sizes: &[BandSize], rows: &[Range<usize>]) -> Vec<Range<usize>> {
    // Until a node is visited, its entry covers the rows that its readers' leads need of it.
    let mut bands: Vec<Range<usize>> = rows.iter().map(|rows| rows.start..rows.start).collect();
    for (position, node) in nodes.iter().enumerate().rev() {
        let size = sizes[position];
        let Range { start, end: tile_end } = rows[position];
        let needed = bands[position].len();
        let lead = if needed == 0 { size.rows } else { needed.next_multiple_of(size.grain) };

        let leading_rows = start..tile_end.min(start + lead);
        if !leading_rows.is_empty() {
            for (edge, producer) in node.producers() {
                let needed_end = node.needs(edge, ROWS, leading_rows.clone()).end;
                bands[producer].end = bands[producer].end.max(needed_end);
            }
        }

        // The lead consists of the first band and then whole ones.
        let later_bands = lead.div_ceil(size.rows) - 1;
        bands[position].end = tile_end.min(start + lead - later_bands * size.rows);
    }
    bands
}

/// A tile on its way from top to bottom. Each slice has an entry for each node.
struct DryRun<'a> {
    nodes: &'a [Node<'a>],
    sizes: &'a [BandSize],
    /// The rows that the tile computes.
    rows: &'a [Range<usize>],
    /// The first band that has not been computed yet.
    next_bands: Vec<Range<usize>>,
    /// The most rows that have had to be kept.
    ring_heights: &'a mut [usize],
    order: Vec<u16>,
}

impl DryRun<'_> {
    /// Has a node compute bands until it has all its rows before `end_row`.
    fn compute_until(&mut self, position: usize, end_row: usize) {
        let rows = &self.rows[position];
        while self.next_bands[position].start < end_row.min(rows.end) {
            let band = self.next_bands[position].clone();
            self.compute_inputs_of(position, &band);

            self.keep_rows(position, band.len());
            self.next_bands[position] = next_band(&band, self.sizes[position].rows, rows);
            self.order.push(u16::try_from(position).expect("a chain has far fewer nodes"));
        }
    }

    /// Has a node's producers compute what one of its bands needs.
    fn compute_inputs_of(&mut self, position: usize, band: &Range<usize>) {
        let node = &self.nodes[position];
        let mut needs: SmallVec<[(usize, Range<usize>); 4]> = SmallVec::new();
        for (edge, producer) in node.producers() {
            let rows = node.needs(edge, ROWS, band.clone());
            if !rows.is_empty() {
                needs.push((producer, rows));
            }
        }

        for (producer, rows) in &needs {
            self.compute_until(*producer, rows.end);
        }
        // One producer may read another, and so make it compute more rows. How far each is ahead of
        // this band is therefore known only after they have all run.
        for (producer, rows) in needs {
            self.keep_rows(producer, self.next_bands[producer].start.saturating_sub(rows.start));
        }
    }

    /// Notes that a node's ring must hold this many rows at once.
    fn keep_rows(&mut self, position: usize, rows: usize) {
        self.ring_heights[position] = self.ring_heights[position].max(rows);
    }
}
