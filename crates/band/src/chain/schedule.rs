//! The order of a tile's bands, and the rolling buffers between stages.

use std::ops::Range;
use std::sync::Arc;

use bandwise_storage::ALIGNMENT;
use bandwise_view::Layout;

use super::windows::{CopyStage, assembly_bytes, takes_pieces};
use super::{Chain, Image, Node, Source, edges};
use crate::call::{ROWS, is_channels_last};
use crate::executor::program::hull;
use crate::executor::step::aligned;
use crate::partition::{even_cut, share};
use crate::{Operands, Result};

/// How a chain is cut, and who computes the parts.
///
/// Each image is cut into tiles, which compute each other's halos again. A thread group takes a
/// tile from top to bottom. Its threads share the tile's rolling buffers, and split each band.
#[derive(Clone, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct Tiling {
    /// Down and across.
    pub tiles: [usize; 2],
    pub groups: usize,
    pub group_size: usize,
    /// For each node, the rows that it computes at once.
    pub bands: Vec<usize>,
    /// For each node, into how many parts a group cuts a band's channels, rows and columns.
    pub splits: Vec<[usize; 3]>,
}

/// How one node of a [`Schedule`] is run.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Placed {
    /// The node of the original chain that it is, or copies for.
    pub original: usize,
    pub is_copy: bool,
    pub band: usize,
    pub split: [usize; 3],
    pub target: Target,
}

#[doc(hidden)]
impl Placed {
    pub fn ring(&self) -> Option<&Layout> {
        if let Target::Ring(_, ring) = &self.target { Some(ring) } else { None }
    }
}

#[derive(Clone, Debug)]
#[doc(hidden)]
pub enum Target {
    Output(usize),
    /// A rolling buffer of one image's rows, at an offset in its group's memory.
    Ring(usize, Layout),
}

/// A [`Chain`] with every band of every tile fixed, ready to [`run`](Self::run).
#[derive(Debug)]
pub struct Schedule<'a> {
    pub(super) chain: Chain<'a>,
    pub(super) placed: Vec<Placed>,
    /// What its inputs are in the original chain.
    pub(super) inputs: Vec<Image>,
    /// For each row of tiles, the rows of each node. Then the same for columns.
    pub(super) ranges: [Vec<Vec<Range<usize>>>; 2],
    /// For each row of tiles, whose turn it is to compute a band.
    pub(super) orders: Vec<Vec<u16>>,
    pub(super) groups: usize,
    pub(super) group_size: usize,
    /// The rolling buffers of one group.
    pub(super) ring_bytes: usize,
}

/// The bytes from one row of a rolling buffer to the next, if a row holds `bytes`.
fn ring_row_bytes(bytes: usize) -> usize {
    // Rows a power of two apart would fight over a few cache sets.
    let lines = bytes.div_ceil(ALIGNMENT);
    (lines + if lines > 0 && lines.is_multiple_of(16) { 11 } else { 0 }) * ALIGNMENT
}

#[doc(hidden)]
impl<'a> Schedule<'a> {
    /// Schedules some nodes of a chain, of which there is at least one, as a chain of their own.
    pub fn new(whole: &Chain<'a>, nodes: Range<usize>, tiling: &Tiling) -> Result<Self> {
        let (groups, group_size) = (tiling.groups.max(1), tiling.group_size.max(1));
        let (chain, placed, inputs, ranges, orders, ring_bytes) = Default::default();
        let mut schedule =
            Self { chain, placed, inputs, ranges, orders, groups, group_size, ring_bytes };
        schedule.extract(whole, nodes, tiling);
        let (chain, all) = (&schedule.chain, 0..schedule.placed.len());
        schedule.ranges = [0, 1].map(|side| {
            let count = tiling.tiles[side].max(1);
            (0..count).map(|index| chain.ranges(all.clone(), ROWS + side, [index, count])).collect()
        });
        let mut heights = vec![0; all.len()];
        for rows in &schedule.ranges[0] {
            let done = rows.iter().map(|rows| rows.start).collect();
            let (heights, order) = (&mut heights[..], Vec::new());
            schedule.orders.push(Walk { schedule: &schedule, rows, done, heights, order }.finish());
        }
        schedule.lay_out_rings(&heights)?;
        Ok(schedule)
    }

    /// Takes the nodes over, with the copies that they need.
    fn extract(&mut self, whole: &Chain<'a>, nodes: Range<usize>, tiling: &Tiling) {
        let (mut made, mut outputs): (Vec<Image>, _) = (Vec::new(), 0);
        for (at, node) in whole.nodes[nodes.clone()].iter().enumerate() {
            let add = |this: &mut Self, node: Node<'a>, is_copy| {
                let band =
                    tiling.bands[at].clamp(1, node.shape[ROWS]).next_multiple_of(node.units[ROWS]);
                let (original, split, target) =
                    (nodes.start + at, tiling.splits[at], Target::Output(0));
                let parts = split.into_iter().fold(1, usize::saturating_mul);
                let split = if (1..=this.group_size).contains(&parts) { split } else { [1; 3] };
                this.placed.push(Placed { original, is_copy, band, split, target });
                this.chain.add(node)
            };
            let copy = |pieces: &[Image], shape| {
                let edges = edges(pieces.iter().map(|piece| (0, piece.clone())));
                Node::new(Arc::new(CopyStage), edges, pieces[0].element_type, shape)
            };
            let mut operands = Vec::with_capacity(node.edges.len());
            for input in node.edges.chunk_by(|one, other| one.input == other.input) {
                let pieces = input.iter().map(|edge| match edge.image.source {
                    Source::Node(from) if from >= nodes.start => {
                        Image { source: made[from - nodes.start].source, ..edge.image.clone() }
                    }
                    _ => Image { source: self.input(&edge.image), ..edge.image.clone() },
                });
                let mut pieces: Vec<_> = pieces.collect();
                if pieces.len() > 1 && !takes_pieces(node, &input[0]) {
                    pieces = vec![add(self, copy(&pieces, input[0].shape), true)];
                }
                operands.extend(pieces.into_iter().map(|piece| (input[0].input, piece)));
            }
            let own =
                Node { edges: edges(operands), read_until: 0, stage: node.stage.clone(), ..*node };
            made.push(add(self, own, false));
            if node.read_until >= nodes.end {
                // Tiles compute each other's halos, so only a copy can keep to a tile's own share.
                let later = &whole.nodes[nodes.start + at + 1..nodes.end];
                if later.iter().flat_map(Node::producers).any(|(_, it)| it == nodes.start + at) {
                    add(self, copy(&made[at..], node.shape), true);
                }
                let last = self.placed.len() - 1;
                self.chain.nodes[last].read_until = usize::MAX;
                (self.placed[last].target, outputs) = (Target::Output(outputs), outputs + 1);
            }
        }
    }

    fn input(&mut self, image: &Image) -> Source {
        let known = self.inputs.iter().position(|input| input.source == image.source);
        Source::Input(known.unwrap_or_else(|| {
            self.inputs.push(image.clone());
            self.inputs.len() - 1
        }))
    }

    fn lay_out_rings(&mut self, heights: &[usize]) -> Result<()> {
        for (at, node) in self.chain.nodes.iter().enumerate().filter(|(_, it)| !it.is_output()) {
            let ([height, width], size) = (self.largest(at), node.element_type.size());
            // A ring that wraps holds whole bands, so that no band is written round its end.
            let rows = heights[at].next_multiple_of(self.placed[at].band).min(height);
            let (channels, row) = (node.shape[1], ring_row_bytes(width * node.shape[1] * size));
            let strides = [0, 1, row / size, channels].map(|stride| stride as isize);
            let layout = Layout::new(&[1, channels, rows, width], &strides, 0)?;
            self.placed[at].target = Target::Ring(self.ring_bytes, layout);
            self.ring_bytes = self.ring_bytes.saturating_add(rows * row);
        }
        Ok(())
    }

    /// The most rows and columns of a node in any tile.
    fn largest(&self, at: usize) -> [usize; 2] {
        let largest = |tiles: &Vec<Vec<Range<usize>>>| tiles.iter().map(|it| it[at].len()).max();
        self.ranges.each_ref().map(|tiles| largest(tiles).unwrap_or(0))
    }

    pub fn placed(&self) -> &[Placed] {
        &self.placed
    }

    pub fn inputs(&self) -> &[Image] {
        &self.inputs
    }

    pub fn nodes(&self) -> &[Node<'a>] {
        &self.chain.nodes
    }

    /// The tiles down and across, the thread groups, and the threads in each.
    pub fn division(&self) -> ([usize; 2], usize, usize) {
        (self.ranges.each_ref().map(Vec::len), self.groups, self.group_size)
    }

    /// The most rows and columns of a node that a tile computes beyond one side of its own share,
    /// and the pixels that all tiles compute as a multiple of the image's.
    pub fn overlap(&self, at: usize) -> ([usize; 2], f64) {
        let (node, mut halo, mut computed) = (&self.chain.nodes[at], [0; 2], 1.0);
        for (side, tiles) in self.ranges.iter().enumerate() {
            let (len, unit) = (node.shape[ROWS + side], node.units[ROWS + side]);
            for (index, ranges) in tiles.iter().enumerate().filter(|(_, it)| !it[at].is_empty()) {
                let (own, range) = (share(&(0..len), unit, index, tiles.len()), &ranges[at]);
                let beyond =
                    own.start.saturating_sub(range.start).max(range.end.saturating_sub(own.end));
                halo[side] = halo[side].max(if own.is_empty() { 0 } else { beyond });
            }
            computed *= tiles.iter().map(|it| it[at].len()).sum::<usize>() as f64 / len as f64;
        }
        (halo, computed)
    }

    /// The memory that thread groups share. A lone thread keeps its rolling buffers in its scratch.
    pub fn shared_bytes(&self) -> usize {
        if self.group_size > 1 { self.rolling_bytes() } else { 0 }
    }

    /// The scratch of one worker, given the layouts of the inputs and outputs.
    pub fn scratch_bytes(&self, inputs: &[&Layout], outputs: &[&Layout]) -> usize {
        let each = self.chain.nodes.iter().zip(&self.placed).enumerate().map(|(at, (node, placed))| {
            let channels_last = node.edges.iter().all(|edge| match edge.image.source {
                Source::Input(input) => is_channels_last(inputs[input]),
                Source::Node(_) => true,
            }) && !matches!(placed.target, Target::Output(at) if !is_channels_last(outputs[at]));
            let [height, width] = self.largest(at);
            let size = [1, node.shape[1], placed.band.min(height), width];
            let own = node.stage.scratch_bytes(&size, Operands::new(channels_last, node.pieces()));
            aligned(own).saturating_add(assembly_bytes(node, &self.placed))
        });
        let own_rings = if self.group_size == 1 { self.ring_bytes } else { 0 };
        each.max().unwrap_or(0).saturating_add(own_rings)
    }
}

impl Schedule<'_> {
    /// The bytes in the rolling buffers of all threads together.
    pub fn rolling_bytes(&self) -> usize {
        self.ring_bytes.saturating_mul(self.groups)
    }

    fn tile_count(&self) -> usize {
        self.chain.nodes[0].shape[0] * self.ranges[0].len() * self.ranges[1].len()
    }

    /// How many tasks it has, and how many workers. A task is a tile, or a seat in a thread group.
    pub(crate) fn size(&self) -> [usize; 2] {
        let workers = self.groups * self.group_size;
        let tasks = if self.group_size == 1 { self.tile_count() } else { workers };
        [tasks, workers.min(tasks)]
    }

    /// A task's tiles, each as its image, its row of tiles and its column of tiles.
    pub(super) fn tiles(&self, task: usize) -> impl Iterator<Item = [usize; 3]> + use<> {
        let cut = |group| even_cut(self.tile_count(), group, self.groups);
        let (group, [down, across]) = (task / self.group_size, self.division().0);
        let tiles = if self.group_size == 1 { task..task + 1 } else { cut(group)..cut(group + 1) };
        tiles.map(move |tile| [tile / across / down, tile / across % down, tile % across])
    }

    /// A region that holds all that a task touches of an operand. Outputs are numbered after
    /// inputs. It is `None` for the shared memory.
    pub(crate) fn touched(&self, task: usize, operand: usize) -> Option<[Range<usize>; 4]> {
        let (mut region, mut is_known) = ([0..0, 0..0, 0..0, 0..0], false);
        for (at, (node, placed)) in self.chain.nodes.iter().zip(&self.placed).enumerate() {
            let read = node.edges.iter().filter(|edge| edge.image.source == Source::Input(operand));
            let written =
                matches!(placed.target, Target::Output(it) if it + self.inputs.len() == operand);
            for edge in read.map(Some).chain(written.then_some(None)) {
                is_known = true;
                region[1] = 0..edge.map_or(node.shape[1], |edge| edge.image.shape[1]);
                for [image, down, across] in self.tiles(task) {
                    let (rows, columns) = (&self.ranges[0][down][at], &self.ranges[1][across][at]);
                    let own = [(0, image..image + 1), (2, rows.clone()), (3, columns.clone())];
                    for (axis, own) in own.into_iter().filter(|it| !it.1.is_empty()) {
                        let range = edge.map_or(own.clone(), |edge| node.needs(edge, axis, own));
                        region[axis] = hull(region[axis].clone(), range);
                    }
                }
            }
        }
        is_known.then_some(region)
    }
}

impl Node<'_> {
    pub(super) fn is_output(&self) -> bool {
        self.read_until == usize::MAX
    }
}

/// Takes a row of tiles from top to bottom. Each stage computes a band only when a reader needs it.
struct Walk<'a> {
    schedule: &'a Schedule<'a>,
    rows: &'a [Range<usize>],
    /// For each node, the end of what it has computed.
    done: Vec<usize>,
    /// For each node, the most rows that it has had to keep.
    heights: &'a mut [usize],
    order: Vec<u16>,
}

impl Walk<'_> {
    /// Moves all outputs on in proportion, to their ends.
    fn finish(mut self) -> Vec<u16> {
        let (rows, Schedule { chain, placed, .. }) = (self.rows, self.schedule);
        let outputs = (0..rows.len()).filter(|&at| chain.nodes[at].is_output());
        let outputs: Vec<_> =
            outputs.map(|at| (at, rows[at].len().div_ceil(placed[at].band))).collect();
        let turns = outputs.iter().map(|&(_, bands)| bands).max().unwrap_or(0);
        for turn in 1..=turns {
            for &(at, bands) in &outputs {
                self.advance(at, rows[at].start + even_cut(bands, turn, turns) * placed[at].band);
            }
        }
        self.order
    }

    fn advance(&mut self, at: usize, until: usize) {
        let (node, end) = (&self.schedule.chain.nodes[at], self.rows[at].end);
        while self.done[at] < until.min(end) {
            let band = self.done[at]..end.min(self.done[at] + self.schedule.placed[at].band);
            let needs =
                node.producers().map(|(edge, it)| (it, node.needs(edge, ROWS, band.clone())));
            let needs: smallvec::SmallVec<[_; 4]> =
                needs.filter(|(_, rows)| !rows.is_empty()).collect();
            needs.iter().for_each(|(producer, rows)| self.advance(*producer, rows.end));
            for (producer, rows) in needs {
                let kept = self.done[producer].saturating_sub(rows.start);
                self.heights[producer] = self.heights[producer].max(kept);
            }
            self.heights[at] = self.heights[at].max(band.len());
            self.done[at] = band.end;
            self.order.push(at as u16);
        }
    }
}
