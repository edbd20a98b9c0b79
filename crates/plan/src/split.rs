//! Splitting an operation's output into a given number of tiles, and costing the result.

use std::ops::Range;

use bandwise_band::{Grid, Partition};
use smallvec::SmallVec;

use crate::operation::float;
use crate::{Cost, Load, Operation, Planner};

type Tile = SmallVec<[Range<usize>; 6]>;

/// An operation with the prices that apply to it.
#[derive(Clone, Copy)]
pub(crate) struct Priced<'a> {
    pub(crate) operation: &'a dyn Operation,
    pub(crate) planner: &'a Planner<'a>,
    /// Cutting does not bring data any nearer, so every leaf pays for the whole's working set.
    pub(crate) footprint: f64,
}

/// A grid in the making, known by its largest tile.
#[derive(Clone)]
pub(crate) struct Split {
    /// Each axis that is cut and its number of bands, in the order of the first cuts. Workers then
    /// differ in the axis that suits them best, and one worker's tiles in the rest.
    cuts: SmallVec<[(usize, usize); 4]>,
    tile: Tile,
    /// The time of that tile.
    pub(crate) time: f64,
    /// The number of tiles that were asked for.
    asked: usize,
}

impl<'a> Priced<'a> {
    pub(crate) fn new(operation: &'a dyn Operation, planner: &'a Planner, whole: &Load) -> Self {
        Self { operation, planner, footprint: whole.bytes + whole.weight_bytes }
    }

    pub(crate) fn time(&self, load: &Load) -> f64 {
        self.planner.time(load, self.footprint)
    }

    fn whole_tile(&self) -> Tile {
        self.operation.shape().iter().map(|&len| 0..len).collect()
    }

    /// At most `tiles` tiles. The output is halved again and again (or cut in three or five, as
    /// `tiles` factors), each time along the axis that leaves the cheapest leaf. It goes on from
    /// `earlier` if it can.
    pub(crate) fn split(&self, earlier: Option<Split>, tiles: usize) -> Split {
        let whole =
            || Split { cuts: SmallVec::new(), tile: self.whole_tile(), time: 0.0, asked: 1 };
        let mut split = earlier.filter(|earlier| 2 * earlier.asked == tiles).unwrap_or_else(whole);
        for factor in prime_factors(tiles / split.asked).into_iter().rev() {
            let mut best = (f64::INFINITY, 0, 0, 0..0);
            for axis in 0..split.tile.len() {
                let own = split.tile[axis].clone();
                let bands =
                    split.cuts.iter().find(|cut| cut.0 == axis).map_or(1, |cut| cut.1) * factor;
                let band = (own.len() > 1).then(|| self.tallest_band(axis, bands)).flatten();
                let Some(band) = band.filter(|band| band.len() < own.len()) else { continue };
                split.tile[axis] = band.clone();
                let time = self.time(&self.operation.tile_load(&split.tile));
                split.tile[axis] = own;
                best = if time < best.0 { (time, axis, bands, band) } else { best };
            }
            if let (time, axis, bands @ 1.., band) = best {
                (split.time, split.tile[axis]) = (time, band);
                match split.cuts.iter_mut().find(|cut| cut.0 == axis) {
                    Some(cut) => cut.1 = bands,
                    None => split.cuts.push((axis, bands)),
                }
            }
        }
        Split { asked: tiles, ..split }
    }

    pub(crate) fn grid(&self, split: &Split) -> Grid {
        split.cuts.iter().fold(Grid::whole(), |grid, &(axis, bands)| {
            let multiple = self.operation.multiple(axis).unwrap_or(1);
            grid.cut(axis, Partition::aligned(self.operation.shape()[axis], bands, multiple))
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

    /// The largest tile of a grid, which stands for them all.
    pub(crate) fn largest(&self, grid: &Grid) -> Tile {
        let mut tile = self.whole_tile();
        for (axis, partition) in grid.cuts() {
            let is_inner = |band: &Range<usize>| band.start > 0 && band.end < tile[*axis].end;
            let tallest = partition.bands().max_by_key(|band| (band.len(), is_inner(band)));
            tile[*axis] = tallest.unwrap_or_default();
        }
        tile
    }

    /// The cost of a grid whose largest tile takes `time`. The others take time by their size.
    pub(crate) fn cost(&self, grid: &Grid, time: f64) -> Cost {
        let shares = grid.cuts().iter().map(|(_, partition)| {
            let tallest = partition.bands().map(|band| band.len()).max().unwrap_or(0);
            float(partition.rows().end) / float(tallest.max(1))
        });
        let leaf = self.planner.prices.leaf;
        let work = time * shares.product::<f64>() + leaf * float(grid.tiles());
        Cost { work, span: time + leaf }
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
