//! Band chains: stages that carry a few rows at a time through all their layers.
//!
//! A [`Chain`] says what to compute: it is a list of [`Node`]s, joined by [`Edge`]s. A [`Tiling`],
//! which `bandwise-plan` searches for, says how to cut that work. A [`Schedule`] is made from the
//! two, and can run.
//!
//! - Each image is cut into *tiles*. A tile computes its own share of the outputs, and all that
//!   this needs of the earlier nodes. Neighbouring tiles therefore compute their common halos
//!   twice, and never wait for each other.
//! - A tile goes from top to bottom in *bands* of a few rows. A node computes its next band only
//!   when a reader needs it.
//! - An inner result lives in a *rolling buffer*, or *ring*, which holds just the rows that are
//!   still to be read. The rows thus pass from node to node in the cache.
//! - A tile belongs to a *thread group*. Its threads share the tile's rings, split each band into
//!   *parts*, and pass a barrier after each band. A group may be a lone thread.

// The modules, each of which builds only on those before it:
// - `node` and `tiling` are plain descriptions;
// - `windows` calls a stage on inputs that are in pieces, or wrap round a ring;
// - `extract` takes some nodes out of a chain, and adds the copies that they need;
// - `axis_tiles` lists the rows or columns that each tile computes;
// - `order` finds the order of a tile's bands, and so the heights of the rings;
// - `target` lays out the rings;
// - `schedule` puts all those together;
// - `tasks` deals the tiles out as tasks;
// - `group` shares a band among the threads of a group;
// - `tile` computes one part of a band;
// - `run` takes a task through its tiles.
mod axis_tiles;
mod extract;
mod group;
mod node;
mod order;
mod run;
mod schedule;
mod target;
mod tasks;
mod tile;
mod tiling;
mod windows;

use std::ops::Range;
use std::sync::Arc;

use bandwise_storage::ElementType;

use self::node::edges_from_pieces;
pub use self::node::{Edge, Image, Node, Source};
pub use self::schedule::{Overlap, Schedule, ScheduledNode};
pub use self::target::Target;
pub(super) use self::tasks::Operand;
pub use self::tiling::Tiling;
use super::ranges::{hull, share};
use super::stage::Stage;
use crate::axes::IMAGES;
use crate::error::{Error, Result, require};

/// What errors call a chain.
const NAME: &str = "chain";

/// Stages over batches of images, `[images, channels, rows, columns]`, each of which reads the
/// chain's inputs or earlier stages.
///
/// A chain says what to compute. `Planner::schedule`, in `bandwise-plan`, makes a [`Schedule`] of
/// it, in which only a few rows of each inner result exist at once.
#[derive(Clone, Debug, Default)]
pub struct Chain<'a> {
    nodes: Vec<Node<'a>>,
    input_count: usize,
}

impl<'a> Chain<'a> {
    /// The most images, channels or rows that a stage's result can have. Scheduling walks the rows,
    /// and must stay quick.
    pub const MAX_SIDE: usize = 1 << 20;
    /// The most stages in a chain. Scheduling recurses once for each.
    pub const MAX_STAGES: usize = 512;
    /// The most columns that a stage's result can have. A row may be a whole plane of a volume.
    const MAX_COLUMNS: usize = 1 << 30;
    /// The most elements that a stage's result can have, which is far above any memory.
    const MAX_ELEMENTS: f64 = (1_u64 << 44) as f64;

    /// A chain of no stages.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares the next input. An input of fewer than four axes is declared with leading ones.
    pub fn input(&mut self, element_type: ElementType, shape: [usize; 4]) -> Image {
        let source = Source::Input(self.input_count);
        self.input_count += 1;
        Image::whole(source, element_type, shape)
    }

    /// Adds a stage, whose result has this type and shape.
    ///
    /// # Errors
    /// - If the result is empty, too large or of `bool`.
    /// - If it has another number of images than the earlier stages' results.
    /// - If an input is not of this chain.
    /// - If one image of the result needs a different image of an earlier stage.
    /// - If the chain already has [`MAX_STAGES`](Self::MAX_STAGES).
    pub fn stage(
        &mut self,
        stage: impl Stage + 'a,
        inputs: &[&Image],
        element_type: ElementType,
        shape: [usize; 4],
    ) -> Result<Image> {
        let pieces = inputs.iter().map(|&image| image.clone()).enumerate();
        self.push(Arc::new(stage), pieces, element_type, shape)
    }

    /// Adds a stage whose inputs may each be several images, side by side in the channels. A concat
    /// then needs no copy.
    ///
    /// Each piece is given after the index of its input. The pieces are in the order of their
    /// inputs, and then of their channels.
    ///
    /// # Errors
    /// As for [`stage`](Self::stage).
    pub fn push(
        &mut self,
        stage: Arc<dyn Stage + 'a>,
        pieces: impl IntoIterator<Item = (usize, Image)>,
        element_type: ElementType,
        shape: [usize; 4],
    ) -> Result<Image> {
        let name = stage.name();
        require!(
            Self::admits(element_type, &shape),
            name,
            "a chain cannot hold images of {element_type} {shape:?}"
        );
        require!(
            self.nodes.first().is_none_or(|first| first.shape[IMAGES] == shape[IMAGES]),
            name,
            "the stages of a chain must have the same number of images"
        );
        let max_stages = Self::MAX_STAGES;
        require!(self.nodes.len() < max_stages, name, "a chain has at most {max_stages} stages");

        let node = Node::new(stage, edges_from_pieces(pieces), element_type, shape);
        require!(
            node.edges.iter().all(|edge| self.contains(&edge.image)),
            name,
            "an input belongs to another chain"
        );
        require!(
            node.producers().all(|(edge, _)| node.is_pointwise_along(edge, IMAGES)),
            name,
            "in a chain, an image may need only that image of earlier stages"
        );
        Ok(self.append(node))
    }

    /// Makes a stage's result an output. Outputs are in the order of their stages.
    ///
    /// # Errors
    /// If the image is not the result of one of this chain's stages.
    pub fn output(&mut self, image: &Image) -> Result<()> {
        let Some(producer) = self.producer(image) else {
            return Err(Error::invalid(NAME, "an output must be a stage's result"));
        };
        self.nodes[producer].is_output = true;
        Ok(())
    }

    /// Whether a stage's result may have this type and shape.
    pub fn admits(element_type: ElementType, shape: &[usize]) -> bool {
        let &[images, channels, rows, columns] = shape else {
            return false;
        };
        let elements: f64 = shape.iter().map(|&len| len as f64).product();
        element_type != ElementType::Bool
            && [images, channels, rows].iter().all(|len| (1..=Self::MAX_SIDE).contains(len))
            && (1..=Self::MAX_COLUMNS).contains(&columns)
            && elements <= Self::MAX_ELEMENTS
    }

    /// The stages, in the order in which they were added.
    #[inline]
    pub fn nodes(&self) -> &[Node<'a>] {
        &self.nodes
    }

    /// Sets the position of the last reader of a node's result, for a caller who knows of readers
    /// that the edges do not show. A position past the last node stands for a reader that comes
    /// after the chain.
    ///
    /// # Panics
    /// If there is no such node.
    pub fn set_last_reader(&mut self, node: usize, reader: usize) {
        self.nodes[node].last_reader = Some(reader);
    }

    /// The range that one tile computes of each of `nodes`, if those run as a chain of their own
    /// and `axis` is cut into `tile_count` tiles.
    ///
    /// A tile computes its share of each result that is needed after these nodes, and all that
    /// this needs of the nodes before.
    ///
    /// # Panics
    /// If there are no such nodes, `axis` is not one of the four, or `tile_count` is zero.
    pub fn tile_ranges(
        &self,
        nodes: Range<usize>,
        axis: usize,
        tile: usize,
        tile_count: usize,
    ) -> Vec<Range<usize>> {
        let mut ranges = vec![0..0; nodes.len()];
        // Going backwards, each node's readers have all said what they need before its turn comes.
        for (index, node) in self.nodes[nodes.clone()].iter().enumerate().rev() {
            let unit = node.units[axis];
            let len = node.shape[axis];

            let mut range = ranges[index].clone();
            if unit > 1 && !range.is_empty() {
                // Round the range outward to whole units.
                let start = range.start / unit * unit;
                let end = range.end.next_multiple_of(unit).min(len);
                range = start..end;
            }
            if node.is_needed_from(nodes.end) {
                range = hull(range, share(&(0..len), unit, tile, tile_count));
            }
            ranges[index] = range.clone();
            if range.is_empty() {
                continue;
            }

            for (edge, producer) in node.producers() {
                if let Some(producer_index) = producer.checked_sub(nodes.start) {
                    let needed = node.needs(edge, axis, range.clone());
                    ranges[producer_index] = hull(ranges[producer_index].clone(), needed);
                }
            }
        }
        ranges
    }

    /// Whether an image is an input or a result of this chain, as far as one can tell.
    fn contains(&self, image: &Image) -> bool {
        match image.source {
            Source::Input(input) => input < self.input_count,
            Source::Node(_) => self.producer(image).is_some(),
        }
    }

    /// The position of the node whose result this image is.
    fn producer(&self, image: &Image) -> Option<usize> {
        let Source::Node(position) = image.source else {
            return None;
        };
        let node = self.nodes.get(position)?;
        let matches = node.shape == image.shape && node.element_type == image.element_type;
        matches.then_some(position)
    }

    /// Adds a node without any checks, and returns its result.
    fn append(&mut self, node: Node<'a>) -> Image {
        let position = self.nodes.len();
        for (_, producer) in node.producers() {
            let last_reader = &mut self.nodes[producer].last_reader;
            *last_reader = (*last_reader).max(Some(position));
        }
        let result = Image::whole(Source::Node(position), node.element_type, node.shape);
        self.nodes.push(node);
        result
    }
}
