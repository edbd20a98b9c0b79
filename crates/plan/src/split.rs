//! Splitting an operation's output into a given number of tiles, and costing the result.

use std::ops::Range;

use bandwise_band::{Grid, Partition, Tree};
use smallvec::{SmallVec, smallvec};

use crate::{Cost, Load, Operation, Prices};

type Tile = SmallVec<[Range<usize>; 6]>;

/// An operation with the prices that apply to it.
#[derive(Clone, Copy)]
pub(crate) struct Priced<'a> {
    pub(crate) operation: &'a dyn Operation,
    pub(crate) prices: &'a Prices,
    /// Cutting does not bring data any nearer, so every leaf pays for the whole's working set.
    pub(crate) footprint: f64,
}

impl<'a> Priced<'a> {
    pub(crate) fn new(operation: &'a dyn Operation, prices: &'a Prices) -> Self {
        Self { operation, prices, footprint: operation.load().bytes }
    }

    pub(crate) fn time(&self, load: &Load) -> f64 {
        self.prices.time(load, self.footprint)
    }

    /// A grid of at most `tiles` tiles. The output is halved again and again (or cut in three or
    /// five, as `tiles` factors), each time along the axis that leaves the cheapest leaf.
    pub(crate) fn split(&self, tiles: usize) -> Grid {
        let shape = self.operation.shape();
        let mut bands: SmallVec<[usize; 6]> = smallvec![1; shape.len()];
        let mut tile = self.whole_tile();
        for factor in prime_factors(tiles).into_iter().rev() {
            let choices = (0..shape.len()).filter_map(|axis| {
                let band = self.tallest_band(axis, bands[axis] * factor)?;
                (band.len() < tile[axis].len()).then(|| {
                    let mut smaller = tile.clone();
                    smaller[axis] = band;
                    (self.time(&self.operation.tile_load(&smaller)), axis, smaller)
                })
            });
            if let Some((_, axis, smaller)) = choices.min_by(|a, b| a.0.total_cmp(&b.0)) {
                bands[axis] *= factor;
                tile = smaller;
            }
        }
        (0..shape.len()).filter(|&axis| bands[axis] > 1).fold(Grid::whole(), |grid, axis| {
            let multiple = self.operation.multiple(axis).unwrap_or(1);
            grid.cut(axis, Partition::aligned(shape[axis], bands[axis], multiple))
        })
    }

    /// A band as tall as the tallest of `bands`. It lies away from the edges if any band does, so
    /// that it has both its halos.
    fn tallest_band(&self, axis: usize, bands: usize) -> Option<Range<usize>> {
        let len = self.operation.shape()[axis];
        let multiple = self.operation.multiple(axis)?.max(1);
        let height = len.div_ceil(multiple).div_ceil(bands).saturating_mul(multiple).min(len);
        let start = if height < len - height { height } else { 0 };
        Some(start..start + height)
    }

    /// Whether the operation can be cut by a grid that was made for another.
    pub(crate) fn accepts(&self, grid: &Grid) -> bool {
        grid.cuts().iter().all(|(axis, partition)| {
            self.operation.shape().get(*axis) == Some(&partition.rows().end)
                && self.operation.multiple(*axis).is_some_and(|multiple| {
                    partition.bands().all(|band| band.start % multiple.max(1) == 0)
                })
        })
    }

    pub(crate) fn cost(&self, grid: &Grid) -> Cost {
        let leaf = |load: Load| Cost::leaf(self.time(&load) + self.prices.leaf);
        self.fold(grid.cuts(), &mut self.whole_tile(), &leaf, &Cost::beside)
    }

    pub(crate) fn slowest_leaf(&self, grid: &Grid) -> Load {
        let slower = |a: Load, b: Load| if self.time(&b) > self.time(&a) { b } else { a };
        self.fold(grid.cuts(), &mut self.whole_tile(), &|load| load, &slower)
    }

    fn whole_tile(&self) -> Tile {
        self.operation.shape().iter().map(|&len| 0..len).collect()
    }

    /// Folds the leaves' loads up the tree that a walk of these cuts follows.
    fn fold<R>(
        &self,
        cuts: &[(usize, Partition)],
        tile: &mut Tile,
        leaf: &dyn Fn(Load) -> R,
        merge: &dyn Fn(R, R) -> R,
    ) -> R {
        let Some(((axis, partition), rest)) = cuts.split_first() else {
            return leaf(self.operation.tile_load(tile));
        };
        let mut band = |rows| {
            tile[*axis] = rows;
            self.fold(rest, tile, leaf, merge)
        };
        fold_tree(partition.tree(), &mut band, merge)
    }
}

fn fold_tree<R>(
    tree: Tree<'_>,
    band: &mut dyn FnMut(Range<usize>) -> R,
    merge: &dyn Fn(R, R) -> R,
) -> R {
    match tree.halves() {
        Some((upper, lower)) => merge(fold_tree(upper, band, merge), fold_tree(lower, band, merge)),
        None => band(tree.rows()),
    }
}

/// The prime factors of `number`, smallest first.
fn prime_factors(mut number: usize) -> SmallVec<[usize; 12]> {
    let mut factors = SmallVec::new();
    let mut factor = 2;
    while number > 1 {
        if number.is_multiple_of(factor) {
            factors.push(factor);
            number /= factor;
        } else {
            factor += 1;
        }
    }
    factors
}
