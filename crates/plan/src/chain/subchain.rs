//! Some consecutive nodes of a chain, taken as a chain of their own, and their typical tile.

use std::ops::Range;

use bandwise_band::Chain;
use bandwise_band::chain::Node;

use super::profile::{InputProfile, NodeProfile};

/// Consecutive nodes of a chain. A node's *index* counts from the first of them, and its *position*
/// from the start of the whole chain.
#[derive(Clone, Copy)]
pub(super) struct Subchain<'a> {
    chain: &'a Chain<'a>,
    /// The position of the first node.
    start: usize,
    pub(super) nodes: &'a [Node<'a>],
    pub(super) profiles: &'a [NodeProfile],
}

impl<'a> Subchain<'a> {
    /// The nodes at `positions`. `profiles` are those of the whole chain.
    pub(super) fn new(
        chain: &'a Chain<'a>,
        profiles: &'a [NodeProfile],
        positions: Range<usize>,
    ) -> Self {
        Self {
            chain,
            start: positions.start,
            nodes: &chain.nodes()[positions.clone()],
            profiles: &profiles[positions],
        }
    }

    /// The position just past the last node.
    fn end(&self) -> usize {
        self.start + self.nodes.len()
    }

    pub(super) fn last_node(&self) -> &'a Node<'a> {
        self.nodes.last().expect("a chain that is priced has a node")
    }

    /// The length of the longest node's result along `axis`.
    pub(super) fn longest(&self, axis: usize) -> usize {
        self.nodes.iter().map(|node| node.shape[axis]).max().unwrap_or(1)
    }

    /// Whether the result of the node at `index` is needed afterwards, and so is written whole.
    pub(super) fn is_output(&self, index: usize) -> bool {
        self.nodes[index].is_needed_from(self.end())
    }

    /// Whether another of these nodes reads the result of the node at `index`.
    pub(super) fn has_inner_reader(&self, index: usize) -> bool {
        self.profiles[index].first_reader.is_some_and(|position| position < self.end())
    }

    /// The index of the node that makes `input`, or `None` if the input comes from outside.
    pub(super) fn producer_index(&self, input: &InputProfile) -> Option<usize> {
        input.producer?.checked_sub(self.start)
    }

    /// The range of each node that the typical tile computes, when `axis` is cut into `tiles`.
    ///
    /// The typical tile is one of the longest, since the others wait for those. It has both its
    /// halos if any of the longest has.
    fn typical_ranges(&self, axis: usize, tiles: usize) -> Vec<Range<usize>> {
        let last = self.last_node();
        let units = last.shape[axis].div_ceil(last.units[axis]);

        // This many tiles get one unit more: the first, and others at even distances from it.
        let longer_tiles = units % tiles;
        let tile_index = match longer_tiles {
            // All tiles are equal, and the second lies between two others.
            0 if tiles > 2 => 1,
            // Either no tile has both halos, or the first is the only long one.
            0 | 1 => 0,
            // This is the second of the long tiles.
            _ => tiles / longer_tiles,
        };
        self.chain.tile_ranges(self.start..self.end(), axis, tile_index, tiles)
    }
}

/// The one tile that is priced in place of all the tiles of a tiling.
#[derive(Clone, Copy)]
pub(super) struct TypicalTile<'a> {
    /// For each node, the rows that the tile computes.
    pub(super) rows: &'a [Range<usize>],
    /// For each node, the columns that the tile computes.
    pub(super) columns: &'a [Range<usize>],
}

/// The typical tile's ranges along one axis, remembered for each number of tiles that was tried.
pub(super) struct RangeCache {
    axis: usize,
    entries: Vec<CachedRanges>,
}

struct CachedRanges {
    tiles: usize,
    ranges: Vec<Range<usize>>,
}

impl RangeCache {
    pub(super) fn new(axis: usize) -> Self {
        Self { axis, entries: Vec::new() }
    }

    /// The range of each node that the typical one of this many `tiles` computes.
    pub(super) fn get(&mut self, subchain: &Subchain<'_>, tiles: usize) -> &[Range<usize>] {
        if let Some(slot) = self.entries.iter().position(|entry| entry.tiles == tiles) {
            return &self.entries[slot].ranges;
        }
        let new_slot = self.entries.len();
        self.entries
            .push(CachedRanges { tiles, ranges: subchain.typical_ranges(self.axis, tiles) });
        &self.entries[new_slot].ranges
    }
}
