//! The rows, or the columns, that each tile of a schedule computes of each node.

use std::ops::Range;

use super::Chain;
use super::node::Node;
use crate::banding::ranges::share;

/// What the tiles compute along one axis.
#[derive(Debug)]
pub(super) struct AxisTiles {
    axis: usize,
    /// For each tile along the axis, the range that it computes of each node.
    pub(super) ranges: Vec<Vec<Range<usize>>>,
}

impl AxisTiles {
    /// Cuts one axis of a chain into `count` tiles.
    pub(super) fn new(chain: &Chain<'_>, axis: usize, count: usize) -> Self {
        let all_nodes = 0..chain.nodes.len();
        let ranges = (0..count).map(|tile| chain.tile_ranges(all_nodes.clone(), axis, tile, count));
        Self { axis, ranges: ranges.collect() }
    }

    /// The number of tiles along the axis.
    pub(super) fn count(&self) -> usize {
        self.ranges.len()
    }

    /// The longest range that any tile computes of the node at `position`.
    pub(super) fn longest(&self, position: usize) -> usize {
        self.ranges.iter().map(|tile| tile[position].len()).max().unwrap_or(0)
    }

    /// The furthest that any tile computes beyond one side of its own share of a node.
    pub(super) fn halo(&self, position: usize, node: &Node<'_>) -> usize {
        let whole = 0..node.shape[self.axis];
        let mut halo = 0;
        for (tile, ranges) in self.ranges.iter().enumerate() {
            let computed = &ranges[position];
            let own_share = share(&whole, node.units[self.axis], tile, self.count());
            if !computed.is_empty() && !own_share.is_empty() {
                let before = own_share.start.saturating_sub(computed.start);
                let after = computed.end.saturating_sub(own_share.end);
                halo = halo.max(before).max(after);
            }
        }
        halo
    }

    /// What all tiles compute of a node, as a multiple of the axis's length.
    pub(super) fn redundancy(&self, position: usize, node: &Node<'_>) -> f64 {
        let computed: usize = self.ranges.iter().map(|tile| tile[position].len()).sum();
        computed as f64 / node.shape[self.axis] as f64
    }
}
