//! The tilings that the search may try, as the points of a lattice with five dimensions.

use bandwise_band::chain::Tiling;
use smallvec::SmallVec;

use super::subchain::Subchain;
use crate::axes::{COLUMNS, IMAGES, ROWS};
use crate::cost_model::LONGEST_TASK;
use crate::counts::float;

/// Tiles with fewer columns than this spend their time on halos and on starting rows.
const MIN_TILE_WIDTH: usize = 16;

/// The tallest band has 2 to this power rows.
const MAX_BAND_LOG2: u8 = 7;

/// The search over a chain of several nodes starts with bands of 2 to this power rows.
const START_BAND_LOG2: u8 = 3;

/// The most that [`Point::refinement`] can be.
const MAX_REFINEMENT: u8 = 3;

/// The split that leaves a band whole: one part along its channels, its rows and its columns.
const UNSPLIT: [usize; 3] = [1, 1, 1];

/// In a pool of up to this many workers, none is left idle unless that saves needed memory.
const SMALL_POOL: usize = 4;

/// A tiling, as five small numbers. A step in any of them about doubles or halves something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Point {
    /// The tallest node's bands have 2 to this power rows.
    band_log2: u8,
    /// The number of tiles across, as a place in the series of [`tiles_across`].
    across_step: u8,
    /// A group has about 2 to this power threads.
    group_size_log2: u8,
    /// How finely the rows are cut into tiles. At 0, into the fewest that give each group one. At
    /// 1, into the fewest that all groups can share evenly. Each further step doubles them.
    refinement: u8,
    /// The number of workers that are used is the pool's size, halved this many times.
    worker_halvings: u8,
}

impl Point {
    /// The points that differ from this one by one step in one coordinate.
    pub(super) fn neighbours(self) -> SmallVec<[Self; 10]> {
        let mut neighbours = SmallVec::new();
        for band_log2 in adjacent(self.band_log2) {
            neighbours.push(Self { band_log2, ..self });
        }
        for across_step in adjacent(self.across_step) {
            neighbours.push(Self { across_step, ..self });
        }
        for group_size_log2 in adjacent(self.group_size_log2) {
            neighbours.push(Self { group_size_log2, ..self });
        }
        for refinement in adjacent(self.refinement) {
            neighbours.push(Self { refinement, ..self });
        }
        for worker_halvings in adjacent(self.worker_halvings) {
            neighbours.push(Self { worker_halvings, ..self });
        }
        neighbours
    }
}

/// The number after `value`, and then the number before it, where those exist.
fn adjacent(value: u8) -> impl Iterator<Item = u8> {
    [value.checked_add(1), value.checked_sub(1)].into_iter().flatten()
}

/// The lattice of one chain: which points it has, and the tiling that each stands for.
pub(super) struct Lattice<'a> {
    subchain: Subchain<'a>,
    workers: usize,
    /// The height of every node's bands, if the user has set it.
    forced_band_rows: Option<usize>,
    images: usize,
    /// The rows of the tallest node.
    rows: usize,
    /// The columns of the widest node.
    columns: usize,
}

impl<'a> Lattice<'a> {
    pub(super) fn new(
        subchain: Subchain<'a>,
        workers: usize,
        forced_band_rows: Option<usize>,
    ) -> Self {
        Self {
            subchain,
            workers,
            forced_band_rows,
            images: subchain.longest(IMAGES),
            rows: subchain.longest(ROWS),
            columns: subchain.longest(COLUMNS),
        }
    }

    /// The point at which the search starts. Every worker is a group of its own, and the tiles are
    /// near to square, which gives them the least halo.
    pub(super) fn start(&self) -> Point {
        // Aim for a tile for every two workers. If `n` square tiles cover an image, the number
        // across it is the square root of `n × columns / rows`.
        let tiles_per_image = self.workers / 2 / self.images;
        let square_tiles_across = (tiles_per_image * self.columns / self.rows).isqrt();
        let across = square_tiles_across.min(self.columns / MIN_TILE_WIDTH).max(1);
        // The series of `tiles_across` has the `n`th power of two at place `2n − 1`.
        let across_step = (2 * across.ilog2() as u8).saturating_sub(1);

        let whole_height_log2 = self.rows.next_power_of_two().ilog2() as u8;
        let band_log2 = if self.forced_band_rows.is_some() {
            0
        } else if self.subchain.nodes.len() == 1 {
            // A lone node has no ring that tall bands would push out of cache.
            whole_height_log2.min(MAX_BAND_LOG2)
        } else {
            whole_height_log2.min(START_BAND_LOG2)
        };
        Point { band_log2, across_step, group_size_log2: 0, refinement: 0, worker_halvings: 0 }
    }

    /// Whether a point stands for a tiling that is worth pricing. `needs_less_memory` says that no
    /// tiling so far has kept within the budget.
    pub(super) fn admits(&self, point: Point, needs_less_memory: bool) -> bool {
        // With a forced height, `band_log2` has no effect, so it stays at its starting value of 0.
        let max_band_log2 = if self.forced_band_rows.is_some() { 0 } else { MAX_BAND_LOG2 };
        // The first band that covers the whole height is the last that is worth trying.
        let whole_height_log2 = self.rows.next_power_of_two().ilog2() as u8;
        let band_fits = point.band_log2 <= max_band_log2.min(whole_height_log2);

        let across = tiles_across(point.across_step);
        let tiles_are_wide_enough = across == 1 || self.columns / across >= MIN_TILE_WIDTH;

        // Finer tiles only even out the load between groups, so they need at least two groups.
        let groups = self.groups(point);
        let groups_fit = match point.refinement {
            0 => groups >= 1,
            1..=MAX_REFINEMENT => groups >= 2,
            _ => false,
        };

        let may_leave_workers_idle = needs_less_memory || self.workers > SMALL_POOL;
        let workers_fit = point.worker_halvings == 0 || may_leave_workers_idle;

        band_fits && tiles_are_wide_enough && groups_fit && workers_fit
    }

    /// The tiling that a point stands for. Its bands are not yet split among a group's threads.
    pub(super) fn tiling(&self, point: Point) -> Tiling {
        let groups = self.groups(point);
        let across = tiles_across(point.across_step);

        // A strip is one row of tiles, across all the images.
        let tiles_per_strip = self.images * across;
        let strips = if point.refinement == 0 {
            groups.div_ceil(tiles_per_strip)
        } else {
            // These are the fewest strips whose tiles are a multiple of the number of groups.
            let evenly_shared_strips = groups / gcd(groups, tiles_per_strip);
            let doublings = point.refinement - 1;
            evenly_shared_strips << doublings
        };
        let down = strips.min(self.subchain.last_node().shape[ROWS]);

        let node_count = self.subchain.nodes.len();
        Tiling {
            tiles: [down, across],
            groups: groups.min(down * tiles_per_strip),
            group_size: self.used_workers(point) / groups,
            bands: (0..node_count).map(|index| self.band_height(point, index)).collect(),
            splits: vec![UNSPLIT; node_count],
        }
    }

    fn used_workers(&self, point: Point) -> usize {
        self.workers >> point.worker_halvings
    }

    fn groups(&self, point: Point) -> usize {
        self.used_workers(point) >> point.group_size_log2
    }

    /// The number of rows that the node at `index` computes at once.
    fn band_height(&self, point: Point, index: usize) -> usize {
        let node = &self.subchain.nodes[index];
        let is_tallest_band =
            point.band_log2 == MAX_BAND_LOG2 || (1 << point.band_log2) >= self.rows;

        let rows = if let Some(rows) = self.forced_band_rows {
            rows
        } else if is_tallest_band && let [lone_node] = self.subchain.profiles {
            // With no ring to keep small, only the time of a task limits a band.
            let rows_of_batch = float(self.rows * self.images);
            let rows_of_longest_task = rows_of_batch * LONGEST_TASK / lone_node.arithmetic_time;
            rows_of_longest_task as usize
        } else {
            // Every node's band is the same fraction of its height, rounded to the nearest row.
            let tallest_node_band = 1 << point.band_log2;
            let proportional = divide_to_nearest(node.shape[ROWS] * tallest_node_band, self.rows);
            proportional.max(self.rows_to_outweigh_weights(index).min(tallest_node_band))
        };
        rows.clamp(1, node.shape[ROWS]).next_multiple_of(node.units[ROWS])
    }

    /// The fewest rows, as a power of two, whose results are as large as the weights of the node at
    /// `index`. Each band reads all the weights again, so a shorter band mostly waits for those.
    fn rows_to_outweigh_weights(&self, index: usize) -> usize {
        let profile = &self.subchain.profiles[index];
        let row_bytes = profile.pixel_bytes * float(self.subchain.nodes[index].shape[COLUMNS]);
        let rows = (profile.weight_bytes / row_bytes) as usize;
        rows.min(1 << MAX_BAND_LOG2).next_power_of_two()
    }
}

/// The number at place `step`, from 0, in the series 1, 2, 3, 4, 6, 8, 12, 16 and so on.
fn tiles_across(step: u8) -> usize {
    if step == 0 {
        return 1;
    }
    let doublings = (step - 1) / 2;
    let base = if step % 2 == 1 { 2 } else { 3 };
    base << doublings
}

/// The quotient rounded to the nearest whole number, with halves rounded up.
fn divide_to_nearest(dividend: usize, divisor: usize) -> usize {
    (dividend + divisor / 2) / divisor
}

/// The greatest common divisor.
fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}
