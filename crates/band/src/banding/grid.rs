//! Partitions of several axes at once.

use super::partition::Partition;
use super::ranges::{Region, whole_region};
use crate::error::Result;

/// A cut of a tensor into tiles: a [`Partition`] for each of some of its axes.
///
/// The tiles are the leaves of a tree, which halves the first axis that was cut down to its bands,
/// and then the next axis within each band. The default grid cuts nothing and has one tile.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grid {
    cuts: Vec<(usize, Partition)>,
}

impl Grid {
    /// The grid whose one tile is the whole tensor.
    pub const fn whole() -> Self {
        Self { cuts: Vec::new() }
    }

    /// Cuts `axis` by `partition`, in place of any earlier cut of that axis.
    #[must_use]
    pub fn cut(mut self, axis: usize, partition: Partition) -> Self {
        self.cuts.retain(|(cut_axis, _)| *cut_axis != axis);
        self.cuts.push((axis, partition));
        self
    }

    /// Each axis that is cut, with its partition.
    pub fn cuts(&self) -> &[(usize, Partition)] {
        &self.cuts
    }

    /// The number of tiles.
    pub fn tiles(&self) -> usize {
        let band_counts = self.cuts.iter().map(|(_, partition)| partition.bands().len());
        band_counts.fold(1, usize::saturating_mul)
    }

    /// One tile of a tensor of `shape`. The axis that was cut first changes most slowly.
    pub(super) fn tile(&self, shape: &[usize], mut index: usize) -> Region {
        let mut region = whole_region(shape);
        // The last cut changes fastest, so division takes it off the index first.
        for (axis, partition) in self.cuts.iter().rev() {
            let band_count = partition.bands().len();
            region[*axis] = partition.band(index % band_count);
            index /= band_count;
        }
        region
    }

    /// Checks that each partition is as long as its axis of `shape`.
    pub(super) fn check_fits(&self, shape: &[usize]) -> Result<()> {
        for (axis, partition) in &self.cuts {
            partition.check_fits(shape, *axis)?;
        }
        Ok(())
    }
}
