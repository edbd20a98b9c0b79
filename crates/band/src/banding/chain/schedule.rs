//! A chain with everything about its run decided: its tiles, its bands and its rings.
//!
//! A schedule is made in four steps. The nodes are extracted as a chain of their own. Each tile's
//! rows and columns of each node are worked out, backwards from the outputs. A dry run of each row
//! of tiles gives the order of the bands and the heights of the rings. Last, the rings are laid out
//! one after another, in a block of memory of which each thread group has its own.

use std::ops::Range;

use bandwise_view::Layout;

use super::axis_tiles::AxisTiles;
use super::extract::{Extracted, extract};
use super::node::{Image, Node, Source};
use super::order::{BandOrder, BandSize, band_order};
use super::target::{Target, TargetAllocator};
use super::tiling::Tiling;
use super::windows::assembly_bytes;
use super::{Chain, NAME};
use crate::axes::{CHANNELS, COLUMNS, ROWS};
use crate::banding::executor::aligned_size;
use crate::banding::stage::{Operands, is_channels_last};
use crate::error::{Result, require};

/// The split that leaves a band's channels, rows and columns in one part each.
const WHOLE_BAND: [usize; 3] = [1, 1, 1];

/// A [`Chain`] with every band of every tile fixed, ready to [`run`](Self::run).
#[derive(Debug)]
pub struct Schedule<'a> {
    /// The extracted nodes, with the copies that they need.
    pub(super) chain: Chain<'a>,
    /// How each of those nodes is run.
    pub(super) scheduled: Vec<ScheduledNode>,
    /// What each input is in the original chain.
    pub(super) inputs: Vec<Image>,
    /// The rows that each row of tiles computes.
    pub(super) rows: AxisTiles,
    /// The columns that each column of tiles computes.
    pub(super) columns: AxisTiles,
    /// The order of the bands in each row of tiles.
    pub(super) band_orders: Vec<BandOrder>,
    pub(super) groups: usize,
    pub(super) group_size: usize,
    /// The bytes in all the rings of one group.
    pub(super) ring_bytes: usize,
}

/// How one node of a [`Schedule`] is run.
#[derive(Clone, Debug)]
pub struct ScheduledNode {
    /// The position, in the original chain, of this node. For a copy, it is the position of the
    /// node that needs the copy.
    pub original: usize,
    /// Whether the node is a copy that the schedule has added.
    pub is_copy: bool,
    /// The number of rows that the node computes at once.
    pub band_rows: usize,
    /// Into how many parts a thread group cuts a band's channels, rows and columns.
    pub split: [usize; 3],
    /// Where the node writes its result.
    pub target: Target,
}

impl ScheduledNode {
    /// The layout of the node's rolling buffer, or `None` if it writes an output.
    pub fn ring(&self) -> Option<&Layout> {
        match &self.target {
            Target::Ring { layout, .. } => Some(layout),
            Target::Output(_) => None,
        }
    }
}

/// How much of one node's result the tiles compute more than once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Overlap {
    /// The most rows, and the most columns, that a tile computes beyond one side of its own share.
    pub halo: [usize; 2],
    /// The pixels that all tiles compute, as a multiple of the image's.
    pub computed: f64,
}

impl<'a> Schedule<'a> {
    /// Schedules some consecutive nodes of a chain, as a chain of their own. The tiling has a band
    /// and a split for each of them.
    ///
    /// # Errors
    /// If `nodes` is empty or not within the chain, if the tiling is for another number of nodes,
    /// or if a rolling buffer is too large to address.
    pub fn new(original: &Chain<'a>, nodes: Range<usize>, tiling: &Tiling) -> Result<Self> {
        check_arguments(original, &nodes, tiling)?;
        let Extracted { chain, provenances, inputs } = extract(original, nodes.clone());
        let group_size = tiling.group_size.max(1);

        let [tiles_down, tiles_across] = tiling.tiles;
        let rows = AxisTiles::new(&chain, ROWS, tiles_down.max(1));
        let columns = AxisTiles::new(&chain, COLUMNS, tiles_across.max(1));

        // A copy is cut in the same way as the node that needs it.
        let tiling_index = |position: usize| provenances[position].original - nodes.start;
        let mut sizes = Vec::with_capacity(chain.nodes.len());
        for (position, node) in chain.nodes.iter().enumerate() {
            let wanted = tiling.bands[tiling_index(position)];
            let band_rows = wanted.clamp(1, node.shape[ROWS]).next_multiple_of(node.units[ROWS]);
            let grain = node.row_grain(band_rows, columns.longest(position));
            sizes.push(BandSize { rows: band_rows, grain });
        }

        let mut ring_heights = vec![0; chain.nodes.len()];
        let mut band_orders = Vec::with_capacity(rows.count());
        for tile_rows in &rows.ranges {
            band_orders.push(band_order(&chain.nodes, &sizes, tile_rows, &mut ring_heights));
        }

        let mut targets = TargetAllocator::default();
        let mut scheduled = Vec::with_capacity(chain.nodes.len());
        for (position, node) in chain.nodes.iter().enumerate() {
            let target = if node.is_output {
                targets.next_output()
            } else {
                // A band is cut at the end of its ring, so a ring that wraps holds whole grains.
                let whole_grains = ring_heights[position].next_multiple_of(sizes[position].grain);
                let height = whole_grains.min(rows.longest(position));
                targets.next_ring(node, height, columns.longest(position))?
            };
            scheduled.push(ScheduledNode {
                original: provenances[position].original,
                is_copy: provenances[position].is_copy,
                band_rows: sizes[position].rows,
                split: feasible_split(tiling.splits[tiling_index(position)], group_size),
                target,
            });
        }

        Ok(Self {
            chain,
            scheduled,
            inputs,
            rows,
            columns,
            band_orders,
            groups: tiling.groups.max(1),
            group_size,
            ring_bytes: targets.ring_bytes(),
        })
    }

    /// The nodes that run: those that were asked for, and the copies that they need.
    pub fn nodes(&self) -> &[Node<'a>] {
        &self.chain.nodes
    }

    /// How each of the [`nodes`](Self::nodes) is run.
    pub fn scheduled_nodes(&self) -> &[ScheduledNode] {
        &self.scheduled
    }

    /// What each of the schedule's inputs is in the original chain.
    pub fn inputs(&self) -> &[Image] {
        &self.inputs
    }

    /// The number of tiles down an image, and across it.
    pub fn tiles(&self) -> [usize; 2] {
        [self.rows.count(), self.columns.count()]
    }

    /// The number of thread groups.
    pub fn groups(&self) -> usize {
        self.groups
    }

    /// The number of threads in each group.
    pub fn group_size(&self) -> usize {
        self.group_size
    }

    /// How much the tiles overlap in the result of one of the [`nodes`](Self::nodes).
    ///
    /// # Panics
    /// If there is no node at `position`.
    pub fn overlap(&self, position: usize) -> Overlap {
        let node = &self.chain.nodes[position];
        Overlap {
            halo: [self.rows.halo(position, node), self.columns.halo(position, node)],
            computed: self.rows.redundancy(position, node)
                * self.columns.redundancy(position, node),
        }
    }

    /// The bytes in the rolling buffers of all threads together.
    pub fn rolling_bytes(&self) -> usize {
        self.ring_bytes.saturating_mul(self.groups)
    }

    /// The bytes of memory in which thread groups share their rolling buffers. It is zero if each
    /// group is a lone thread, which keeps its buffers in its own scratch.
    pub fn shared_bytes(&self) -> usize {
        if self.has_lone_threads() { 0 } else { self.rolling_bytes() }
    }

    /// The bytes of scratch that one worker needs, given the layouts of the inputs and outputs.
    ///
    /// # Panics
    /// If there are fewer layouts than inputs or outputs.
    pub fn scratch_bytes(&self, inputs: &[&Layout], outputs: &[&Layout]) -> usize {
        let mut most_for_a_node = 0;
        for position in 0..self.chain.nodes.len() {
            let stage_bytes = self.stage_scratch_bytes(position, inputs, outputs);
            let node_bytes = stage_bytes.saturating_add(self.window_scratch_bytes(position));
            most_for_a_node = most_for_a_node.max(node_bytes);
        }
        let private_ring_bytes = if self.has_lone_threads() { self.ring_bytes } else { 0 };
        most_for_a_node.saturating_add(private_ring_bytes)
    }

    /// The scratch that a node's stage asks for, for its largest band.
    fn stage_scratch_bytes(
        &self,
        position: usize,
        inputs: &[&Layout],
        outputs: &[&Layout],
    ) -> usize {
        let node = &self.chain.nodes[position];
        let scheduled = &self.scheduled[position];

        // Rings always have their channels innermost.
        let reads_channels_last = node.edges.iter().all(|edge| match edge.image.source {
            Source::Input(input) => is_channels_last(inputs[input]),
            Source::Node(_) => true,
        });
        let writes_channels_last = match scheduled.target {
            Target::Output(output) => is_channels_last(outputs[output]),
            Target::Ring { .. } => true,
        };
        let operands = Operands {
            channels_last: reads_channels_last && writes_channels_last,
            pieces: node.pieces(),
        };

        let height = scheduled.band_rows.min(self.rows.longest(position));
        let size = [1, node.shape[CHANNELS], height, self.columns.longest(position)];
        aligned_size(node.stage.scratch_bytes(&size, operands))
    }

    /// The scratch for a node's windows that lie across the end of a ring.
    fn window_scratch_bytes(&self, position: usize) -> usize {
        let node = &self.chain.nodes[position];
        let mut bytes = 0;
        for (edge, producer) in node.producers() {
            if let Some(ring) = self.scheduled[producer].ring() {
                bytes += assembly_bytes(node, edge, ring);
            }
        }
        bytes
    }

    /// Whether each thread group is a single thread.
    pub(super) fn has_lone_threads(&self) -> bool {
        self.group_size == 1
    }
}

fn check_arguments(chain: &Chain<'_>, nodes: &Range<usize>, tiling: &Tiling) -> Result<()> {
    let node_count = chain.nodes.len();
    require!(
        !nodes.is_empty() && nodes.end <= node_count,
        NAME,
        "nodes {nodes:?} are not some of the chain's {node_count}"
    );
    let bands = tiling.bands.len();
    let splits = tiling.splits.len();
    require!(
        bands == nodes.len() && splits == nodes.len(),
        NAME,
        "a tiling of {bands} bands and {splits} splits does not fit nodes {nodes:?}"
    );
    Ok(())
}

/// The split that was asked for if the group has a thread for each part, and otherwise one part.
fn feasible_split(split: [usize; 3], group_size: usize) -> [usize; 3] {
    let parts = split.into_iter().fold(1, usize::saturating_mul);
    if (1..=group_size).contains(&parts) { split } else { WHOLE_BAND }
}
