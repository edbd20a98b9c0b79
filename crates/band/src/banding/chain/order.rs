//! The order in which a tile's nodes compute their bands, and how tall that makes the rings.
//!
//! The order is found by a dry run that is driven by demand. Before a node computes a band, each of
//! its producers computes just enough bands to cover what that band needs. Meanwhile the dry run
//! notes how far each producer has got ahead of the oldest row that is read: its ring must hold
//! that many rows. A chain with several outputs moves them all on at the same pace, so that no
//! shared producer runs far ahead of one of its readers.

use std::ops::Range;

use smallvec::SmallVec;

use super::node::Node;
use crate::axes::ROWS;
use crate::banding::ranges::even_cut;

/// For each band of a tile in turn, the position of the node that computes it. A tall image has
/// very many bands, so the positions are kept small.
pub(super) type BandOrder = Vec<u16>;

/// The order of the bands in a tile that computes `rows` of each node, `band_rows` at a time.
///
/// Each of `ring_heights` is raised to the most rows that its node has to keep in this tile.
pub(super) fn band_order(
    nodes: &[Node<'_>],
    band_rows: &[usize],
    rows: &[Range<usize>],
    ring_heights: &mut [usize],
) -> BandOrder {
    let band_count = |node: usize| rows[node].len().div_ceil(band_rows[node]);
    let outputs: Vec<usize> = (0..nodes.len()).filter(|&node| nodes[node].is_output).collect();
    let turns = outputs.iter().map(|&output| band_count(output)).max().unwrap_or(0);

    let next_rows = rows.iter().map(|range| range.start).collect();
    let mut dry_run = DryRun { nodes, band_rows, rows, next_rows, ring_heights, order: Vec::new() };
    for turn in 1..=turns {
        for &output in &outputs {
            let bands_so_far = even_cut(band_count(output), turn, turns);
            dry_run.compute_until(output, rows[output].start + bands_so_far * band_rows[output]);
        }
    }
    dry_run.order
}

/// A tile on its way from top to bottom. Each slice has an entry for each node.
struct DryRun<'a> {
    nodes: &'a [Node<'a>],
    band_rows: &'a [usize],
    /// The rows that the tile computes.
    rows: &'a [Range<usize>],
    /// The first row that has not been computed yet.
    next_rows: Vec<usize>,
    /// The most rows that have had to be kept.
    ring_heights: &'a mut [usize],
    order: BandOrder,
}

impl DryRun<'_> {
    /// Has a node compute bands until it has all its rows before `end_row`.
    fn compute_until(&mut self, position: usize, end_row: usize) {
        let tile_end = self.rows[position].end;
        while self.next_rows[position] < end_row.min(tile_end) {
            let start = self.next_rows[position];
            let band = start..tile_end.min(start + self.band_rows[position]);
            self.compute_inputs_of(position, &band);

            self.keep_rows(position, band.len());
            self.next_rows[position] = band.end;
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
            self.keep_rows(producer, self.next_rows[producer].saturating_sub(rows.start));
        }
    }

    /// Notes that a node's ring must hold this many rows at once.
    fn keep_rows(&mut self, position: usize, rows: usize) {
        self.ring_heights[position] = self.ring_heights[position].max(rows);
    }
}
