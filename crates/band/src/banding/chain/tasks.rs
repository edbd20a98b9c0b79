//! How a schedule's tiles are dealt out as tasks, and what each task touches of the operands.

use std::ops::Range;

use super::node::{Edge, Source};
use super::schedule::Schedule;
use super::target::Target;
use crate::axes::{CHANNELS, COLUMNS, IMAGES, ROWS};
use crate::banding::ranges::{even_cut, hull};

/// One of the inputs or outputs of a schedule or a stage, by its index.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Operand {
    Input(usize),
    Output(usize),
}

/// Names one tile of one image.
#[derive(Clone, Copy, Debug)]
pub(super) struct TileIndex {
    pub(super) image: usize,
    /// The position of the tile's row among the rows of tiles.
    pub(super) down: usize,
    /// The position of the tile's column among the columns of tiles.
    pub(super) across: usize,
}

impl Schedule<'_> {
    /// The number of tiles in all images together.
    fn total_tiles(&self) -> usize {
        self.chain.nodes[0].shape[IMAGES] * self.rows.count() * self.columns.count()
    }

    /// The number of tasks. With lone threads, a task is a tile. Otherwise it is one worker slot
    /// of one thread group, through all that group's tiles.
    pub(crate) fn tasks(&self) -> usize {
        if self.has_lone_threads() { self.total_tiles() } else { self.groups * self.group_size }
    }

    /// The number of workers that share the tasks.
    pub(crate) fn workers(&self) -> usize {
        self.tasks().min(self.groups * self.group_size)
    }

    /// The tiles that a task works on, in order.
    pub(super) fn tiles_of_task(&self, task: usize) -> impl Iterator<Item = TileIndex> + use<> {
        let numbers = if self.has_lone_threads() {
            task..task + 1
        } else {
            let group = task / self.group_size;
            let first_tile_of = |group: usize| even_cut(self.total_tiles(), group, self.groups);
            first_tile_of(group)..first_tile_of(group + 1)
        };
        let [tiles_down, tiles_across] = self.tiles();
        numbers.map(move |number| TileIndex {
            image: number / tiles_across / tiles_down,
            down: number / tiles_across % tiles_down,
            across: number % tiles_across,
        })
    }

    /// A region that holds all that a task touches of an operand. It is `None` for the shared
    /// memory, which is no node's input or output.
    pub(crate) fn touched_region(
        &self,
        task: usize,
        operand: Operand,
    ) -> Option<[Range<usize>; 4]> {
        let mut region = None;
        for (position, node) in self.chain.nodes.iter().enumerate() {
            match (operand, &self.scheduled[position].target) {
                (Operand::Input(input), _) => {
                    for edge in &node.edges {
                        if edge.image.source == Source::Input(input) {
                            let region = region.get_or_insert_default();
                            self.add_touched(region, task, position, Some(edge));
                        }
                    }
                }
                (Operand::Output(output), &Target::Output(written)) if written == output => {
                    self.add_touched(region.get_or_insert_default(), task, position, None);
                }
                (Operand::Output(_), _) => {}
            }
        }
        region
    }

    /// Grows `region` by what a task reads through one edge of a node or, if no edge is given, by
    /// what it writes of the node's result. All channels count as touched.
    fn add_touched(
        &self,
        region: &mut [Range<usize>; 4],
        task: usize,
        position: usize,
        edge: Option<&Edge>,
    ) {
        let node = &self.chain.nodes[position];
        let operand_shape = edge.map_or(node.shape, |edge| edge.image.shape);
        region[CHANNELS] = 0..operand_shape[CHANNELS];

        for tile in self.tiles_of_task(task) {
            let images = tile.image..tile.image + 1;
            let rows = self.rows.ranges[tile.down][position].clone();
            let columns = self.columns.ranges[tile.across][position].clone();
            for (axis, computed) in [(IMAGES, images), (ROWS, rows), (COLUMNS, columns)] {
                if computed.is_empty() {
                    continue;
                }
                let touched = match edge {
                    Some(edge) => node.needs(edge, axis, computed),
                    None => computed,
                };
                region[axis] = hull(region[axis].clone(), touched);
            }
        }
    }
}
