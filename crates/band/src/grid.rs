//! Partitions of several axes at once.

use crate::stage::Region;
use crate::{Error, Partition, Result};

/// A cut of a tensor into tiles: a [`Partition`] for each of some of its axes.
///
/// The tree halves the first axis that was cut down to its bands, then the next within each band.
/// The default cuts nothing and has one tile.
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
        self.cuts.retain(|(earlier, _)| *earlier != axis);
        self.cuts.push((axis, partition));
        self
    }

    /// Each axis that is cut, with its partition.
    pub fn cuts(&self) -> &[(usize, Partition)] {
        &self.cuts
    }

    /// The number of tiles.
    pub fn tiles(&self) -> usize {
        self.cuts.iter().fold(1, |tiles, (_, cut)| tiles.saturating_mul(cut.bands().len()))
    }

    /// One tile of a tensor of `shape`. The axis that was cut first changes most slowly.
    pub(crate) fn tile(&self, shape: &[usize], mut index: usize) -> Region {
        let mut region = Region::new();
        shape.iter().for_each(|&len| region.push(0..len));
        for (axis, partition) in self.cuts.iter().rev() {
            let bands = partition.bands().len();
            (region[*axis], index) = (partition.band(index % bands), index / bands);
        }
        region
    }

    pub(crate) fn check(&self, shape: &[usize]) -> Result<()> {
        self.cuts.iter().try_for_each(|(axis, partition)| check_cut(shape, *axis, partition))
    }
}

pub(crate) fn check_cut(shape: &[usize], axis: usize, partition: &Partition) -> Result<()> {
    let len = partition.rows().end;
    if shape.get(axis) == Some(&len) {
        return Ok(());
    }
    let cause = format!("a partition of {len} rows does not fit axis {axis} of shape {shape:?}");
    Err(Error::invalid("walk", cause))
}
