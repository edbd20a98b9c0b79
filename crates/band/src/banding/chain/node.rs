//! The parts of a chain: images, the nodes that compute them, and the edges between those.

use std::ops::Range;
use std::sync::Arc;

use bandwise_simd::LANES;
use bandwise_storage::ElementType;
use smallvec::SmallVec;

use crate::axes::{CHANNELS, ROWS};
use crate::banding::stage::{Stage, clipped_needs};

/// An input of a [`Chain`](super::Chain), or the result of one of its stages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// Where the image comes from.
    pub source: Source,
    /// The type of its elements.
    pub element_type: ElementType,
    /// The shape of the whole source, with all its channels.
    pub shape: [usize; 4],
    /// The channels of the source that the image holds.
    pub channels: Range<usize>,
}

impl Image {
    /// All the channels of a source.
    pub(super) fn whole(source: Source, element_type: ElementType, shape: [usize; 4]) -> Self {
        Self { source, element_type, shape, channels: 0..shape[CHANNELS] }
    }
}

/// Where an [`Image`] comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The chain's input that has this index.
    Input(usize),
    /// The result of the node at this position.
    Node(usize),
}

/// An input of a node, or one of the pieces that lie side by side in that input's channels.
#[derive(Clone, Debug)]
pub struct Edge {
    /// The index of the stage's input.
    pub input: usize,
    /// The image that the edge reads.
    pub image: Image,
    /// Where the image starts among the input's channels.
    pub first_channel: usize,
    /// The shape of the input, with all its pieces.
    pub shape: [usize; 4],
}

type Edges = SmallVec<[Edge; 2]>;

/// The edges for some images, each given after the index of the input that it is a piece of. The
/// pieces of one input are consecutive.
pub(super) fn edges_from_pieces(pieces: impl IntoIterator<Item = (usize, Image)>) -> Edges {
    let mut edges = Edges::new();
    for (input, image) in pieces {
        edges.push(Edge { input, first_channel: 0, shape: image.shape, image });
    }

    for input_edges in edges.chunk_by_mut(|one, other| one.input == other.input) {
        let mut channels = 0;
        for edge in input_edges.iter_mut() {
            edge.first_channel = channels;
            channels += edge.image.channels.len();
        }
        for edge in input_edges {
            edge.shape[CHANNELS] = channels;
        }
    }
    edges
}

/// A band is not cut into parts whose results are smaller than this.
const MIN_GRAIN_BYTES: usize = 64 << 10;

/// A stage in a chain, with what it reads and what it gives.
#[derive(Clone, Debug)]
pub struct Node<'a> {
    /// The operation.
    pub stage: Arc<dyn Stage + 'a>,
    /// The images that the stage reads, in the order of its inputs and then of their channels.
    pub edges: Edges,
    /// The type of the result's elements.
    pub element_type: ElementType,
    /// The shape of the result.
    pub shape: [usize; 4],
    /// The multiple at which each axis of the result is cut.
    pub units: [usize; 4],
    /// The position of the last node that reads the result.
    pub(super) last_reader: Option<usize>,
    /// Whether the result is an output of the chain.
    pub(super) is_output: bool,
}

impl<'a> Node<'a> {
    /// A node whose result nothing reads yet.
    pub(super) fn new(
        stage: Arc<dyn Stage + 'a>,
        edges: Edges,
        element_type: ElementType,
        shape: [usize; 4],
    ) -> Self {
        let units = std::array::from_fn(|axis| match stage.granularity(axis) {
            // Channels are cut at whole cache lines, so that threads which write different channels
            // of one pixel do not write to the same line.
            Some(0 | 1) if axis == CHANNELS => LANES,
            Some(unit) => unit.clamp(1, shape[axis]),
            None => shape[axis],
        });
        Self { stage, edges, element_type, shape, units, last_reader: None, is_output: false }
    }

    /// The same stage over other edges, with a result that nothing reads yet.
    pub(super) fn with_edges(&self, edges: Edges) -> Self {
        let stage = Arc::clone(&self.stage);
        Self { stage, edges, last_reader: None, is_output: false, ..*self }
    }

    /// The edges that come from earlier nodes, each with that node's position.
    #[inline]
    pub fn producers(&self) -> impl Iterator<Item = (&Edge, usize)> {
        self.edges.iter().filter_map(|edge| match edge.image.source {
            Source::Node(producer) => Some((edge, producer)),
            Source::Input(_) => None,
        })
    }

    /// The range of an edge's input that `outputs` need along an axis.
    ///
    /// # Panics
    /// If `axis` is not one of the four.
    #[inline]
    pub fn needs(&self, edge: &Edge, axis: usize, outputs: Range<usize>) -> Range<usize> {
        clipped_needs(&*self.stage, edge.input, axis, outputs, edge.shape[axis])
    }

    /// The *grain* of the node's bands, if those have `band_rows` rows of `columns` pixels: the
    /// multiple of rows at which a schedule may cut one short. It divides `band_rows`.
    ///
    /// A fine grain makes rings shorter. But each cut costs a call of the stage, so a band is halved
    /// only for as long as the halves hold enough work.
    #[inline]
    pub fn row_grain(&self, band_rows: usize, columns: usize) -> usize {
        let pixel_bytes = self.shape[CHANNELS] * self.element_type.size();
        let row_bytes = columns.saturating_mul(pixel_bytes);
        let mut grain = band_rows;
        while (grain / 2).saturating_mul(row_bytes) >= MIN_GRAIN_BYTES
            && grain.is_multiple_of(2 * self.units[ROWS])
        {
            grain /= 2;
        }
        grain
    }

    /// How many pieces the node's first input comes in.
    pub fn pieces(&self) -> usize {
        self.edges.iter().take_while(|edge| edge.input == 0).count()
    }

    /// Whether the result is still needed once the nodes before `position` have run: it is an
    /// output, or a node at or after that position reads it.
    #[inline]
    pub fn is_needed_from(&self, position: usize) -> bool {
        self.is_output || self.last_reader.is_some_and(|reader| reader >= position)
    }

    /// Whether each index along an axis of the result needs just the same index of an edge's input.
    /// Only the first and the last index are tested.
    pub(super) fn is_pointwise_along(&self, edge: &Edge, axis: usize) -> bool {
        let needs_only_itself =
            |index: usize| self.needs(edge, axis, index..index + 1) == (index..index + 1);
        needs_only_itself(0) && needs_only_itself(self.shape[axis] - 1)
    }
}
