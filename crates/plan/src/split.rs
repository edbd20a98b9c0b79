//! Splits an operation's output into a given number of tiles, and prices the result.

use std::ops::Range;

use bandwise_band::{Grid, Load, Partition};
use smallvec::SmallVec;

use crate::cost::Cost;
use crate::cost_model::CostModel;
use crate::counts::float;
use crate::operation::Operation;

/// A range for each axis of an output.
type Tile = SmallVec<[Range<usize>; 6]>;

/// An operation with the prices that apply to it.
#[derive(Clone, Copy)]
pub(crate) struct PricedOperation<'a> {
    pub(crate) operation: &'a dyn Operation,
    pub(crate) costs: &'a CostModel<'a>,
    /// The work in the whole output.
    pub(crate) load: &'a Load,
}

impl<'a> PricedOperation<'a> {
    #[inline]
    pub(crate) fn new(operation: &'a dyn Operation, costs: &'a CostModel, load: &'a Load) -> Self {
        Self { operation, costs, load }
    }

    /// The bytes of the whole operation's working set. Cutting does not bring data any nearer, so
    /// every leaf pays the price of a byte in this set.
    pub(crate) fn footprint(&self) -> f64 {
        self.load.bytes + self.load.weight_bytes
    }

    /// The time of the whole operation on one core.
    pub(crate) fn serial_time(&self) -> f64 {
        self.costs.time(self.load, self.footprint())
    }

    /// The time of one tile on one core.
    pub(crate) fn tile_time(&self, tile: &[Range<usize>]) -> f64 {
        self.costs.time(&self.operation.tile_load(tile), self.footprint())
    }

    /// Whether the operation can be cut by a grid that was made for another.
    pub(crate) fn accepts(&self, grid: &Grid) -> bool {
        grid.cuts().iter().all(|(axis, partition)| self.accepts_cut(*axis, partition))
    }

    fn accepts_cut(&self, axis: usize, partition: &Partition) -> bool {
        if self.operation.shape().get(axis) != Some(&partition.rows().end) {
            return false;
        }
        let Some(multiple) = self.operation.multiple(axis) else {
            return false;
        };
        partition.bands().all(|band| band.start % multiple.max(1) == 0)
    }

    /// The largest tile of a grid, which stands for them all. Among equals it is an inner one,
    /// which has both its halos.
    pub(crate) fn largest_tile(&self, grid: &Grid) -> Tile {
        let mut tile = self.whole_tile();
        for (axis, partition) in grid.cuts() {
            let axis_len = tile[*axis].end;
            let is_inner = |band: &Range<usize>| band.start > 0 && band.end < axis_len;
            let tallest = partition.bands().max_by_key(|band| (band.len(), is_inner(band)));
            // Only an empty axis can have no band.
            tile[*axis] = tallest.unwrap_or(0..0);
        }
        tile
    }

    /// The cost of a grid whose largest tile takes `leaf_time`. The other tiles are taken to cost
    /// in proportion to their size.
    pub(crate) fn cost(&self, grid: &Grid, leaf_time: f64) -> Cost {
        // The size of the whole output, in units of the largest tile.
        let mut relative_size = 1.0;
        for (_, partition) in grid.cuts() {
            let tallest = partition.bands().map(|band| band.len()).max().unwrap_or(0);
            relative_size *= float(partition.rows().end) / float(tallest.max(1));
        }
        let leaf_overhead = self.costs.prices.leaf;
        Cost {
            work: leaf_time * relative_size + leaf_overhead * float(grid.tiles()),
            span: leaf_time + leaf_overhead,
        }
    }

    fn whole_tile(&self) -> Tile {
        self.operation.shape().iter().map(|&len| 0..len).collect()
    }

    /// A band as tall as the tallest when `axis` is cut into `bands`, or `None` if the axis cannot
    /// be cut. The band lies away from the edges if any does, so that it has both its halos.
    fn tallest_band(&self, axis: usize, bands: usize) -> Option<Range<usize>> {
        let len = self.operation.shape()[axis];
        let multiple = self.operation.multiple(axis)?.max(1);
        let units_per_band = len.div_ceil(multiple).div_ceil(bands);
        let height = units_per_band.saturating_mul(multiple).min(len);
        let second_band_is_inner = height < len - height;
        let start = if second_band_is_inner { height } else { 0 };
        Some(start..start + height)
    }
}

/// A grid in the making, known by its largest tile.
pub(crate) struct Split {
    /// The axes that are cut, in the order of their first cuts. So workers differ in the axis that
    /// suits them best, and the tiles of one worker differ in the other axes.
    cuts: SmallVec<[AxisCut; 4]>,
    largest_tile: Tile,
    /// The time of the largest tile, once any axis is cut.
    leaf_time: Option<f64>,
    /// The number of tiles that was asked for. A small output has fewer.
    requested_tiles: usize,
}

/// The number of bands that one axis is cut into.
#[derive(Clone, Copy)]
struct AxisCut {
    axis: usize,
    bands: usize,
}

/// A way to cut a split further, and what that makes of its largest tile.
struct Refinement {
    cut: AxisCut,
    /// The new range of the largest tile along the axis that is cut.
    band: Range<usize>,
    leaf_time: f64,
}

impl Split {
    /// The whole output as one tile.
    pub(crate) fn whole(priced: &PricedOperation<'_>) -> Self {
        Self {
            cuts: SmallVec::new(),
            largest_tile: priced.whole_tile(),
            leaf_time: None,
            requested_tiles: 1,
        }
    }

    /// The time of the largest tile, or `None` if nothing is cut.
    pub(crate) fn leaf_time(&self) -> Option<f64> {
        self.leaf_time
    }

    /// Makes this a split into at most `tiles` tiles.
    ///
    /// The output is cut once for each prime factor of `tiles`, from the largest factor down, and
    /// each time along the axis that leaves the cheapest leaf. A split into half as many tiles
    /// needs just one more halving; any other starts again.
    pub(crate) fn cut_into(&mut self, priced: &PricedOperation<'_>, tiles: usize) {
        if tiles != 2 * self.requested_tiles {
            *self = Self::whole(priced);
        }
        for factor in prime_factors(tiles / self.requested_tiles).into_iter().rev() {
            if let Some(refinement) = self.cheapest_refinement(priced, factor) {
                self.apply(refinement);
            }
        }
        self.requested_tiles = tiles;
    }

    /// The cheapest way to multiply one axis's bands by `factor`, if any makes the tile smaller.
    fn cheapest_refinement(
        &mut self,
        priced: &PricedOperation<'_>,
        factor: usize,
    ) -> Option<Refinement> {
        let mut cheapest: Option<Refinement> = None;
        for axis in 0..self.largest_tile.len() {
            let current_band = self.largest_tile[axis].clone();
            if current_band.len() <= 1 {
                continue;
            }
            let cut = AxisCut { axis, bands: self.bands_along(axis) * factor };
            let Some(band) = priced.tallest_band(axis, cut.bands) else {
                continue;
            };
            if band.len() >= current_band.len() {
                continue;
            }

            // The tile is changed in place and put back, which saves copying it for each axis.
            self.largest_tile[axis] = band.clone();
            let leaf_time = priced.tile_time(&self.largest_tile);
            self.largest_tile[axis] = current_band;

            if leaf_time < cheapest.as_ref().map_or(f64::INFINITY, |best| best.leaf_time) {
                cheapest = Some(Refinement { cut, band, leaf_time });
            }
        }
        cheapest
    }

    fn apply(&mut self, refinement: Refinement) {
        let Refinement { cut, band, leaf_time } = refinement;
        self.largest_tile[cut.axis] = band;
        self.leaf_time = Some(leaf_time);
        match self.cuts.iter_mut().find(|earlier| earlier.axis == cut.axis) {
            Some(earlier) => *earlier = cut,
            None => self.cuts.push(cut),
        }
    }

    fn bands_along(&self, axis: usize) -> usize {
        self.cuts.iter().find(|cut| cut.axis == axis).map_or(1, |cut| cut.bands)
    }

    /// The grid of all the split's tiles.
    pub(crate) fn grid(&self, priced: &PricedOperation<'_>) -> Grid {
        let operation = priced.operation;
        let mut grid = Grid::whole();
        for &AxisCut { axis, bands } in &self.cuts {
            let multiple = operation.multiple(axis).unwrap_or(1);
            grid = grid.cut(axis, Partition::aligned(operation.shape()[axis], bands, multiple));
        }
        grid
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
