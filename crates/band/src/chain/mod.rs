//! Band chains: stages that carry a few rows at a time through all their layers.
//!
//! | Module | Job |
//! |---|---|
//! | here | What a chain computes, and what each tile needs of each stage |
//! | `schedule` | The order of a tile's bands, and the rolling buffers between stages |
//! | `run` | A task's tiles, and how a thread group shares their bands |
//! | `windows` | Plain views for stages that cannot read pieces or round a buffer's end |

mod run;
pub(crate) mod schedule;
mod windows;

use std::ops::Range;
use std::sync::Arc;

use bandwise_simd::LANES;
use bandwise_storage::ElementType;
use smallvec::SmallVec;

use crate::executor::program::hull;
use crate::partition::share;
use crate::stage::needed_along;
use crate::{Error, Result, Stage};

/// Stages over batches of images, `[images, channels, rows, columns]`, each of which reads the
/// chain's inputs or earlier stages.
///
/// A chain says what to compute. `Planner::schedule`, in `bandwise-plan`, makes a
/// [`Schedule`](crate::Schedule) of it, in which only a few rows of each inner result exist at once.
#[derive(Clone, Debug, Default)]
pub struct Chain<'a> {
    #[doc(hidden)]
    pub nodes: Vec<Node<'a>>,
    inputs: usize,
}

/// An input of a [`Chain`], or the result of one of its stages.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    #[doc(hidden)]
    pub source: Source,
    #[doc(hidden)]
    pub element_type: ElementType,
    /// That of the whole source.
    #[doc(hidden)]
    pub shape: [usize; 4],
    /// Those of the source that it holds.
    #[doc(hidden)]
    pub channels: Range<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Source {
    Input(usize),
    Node(usize),
}

/// An input of a stage, or one of the pieces that lie side by side in its channels.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Edge {
    pub input: usize,
    pub image: Image,
    /// Where the piece starts among the input's channels.
    pub first_channel: usize,
    /// The shape of the input, with all its pieces.
    pub shape: [usize; 4],
}

type Edges = SmallVec<[Edge; 2]>;

/// A stage in a chain.
#[derive(Clone, Debug)]
#[doc(hidden)]
pub struct Node<'a> {
    pub stage: Arc<dyn Stage + 'a>,
    pub edges: Edges,
    pub element_type: ElementType,
    pub shape: [usize; 4],
    /// The multiples at which each axis is cut.
    pub units: [usize; 4],
    /// The position of its last reader. That of an output is past every node.
    pub read_until: usize,
}

impl<'a> Chain<'a> {
    /// The longest axis of an image in a chain, but for its columns. Scheduling walks its rows, and
    /// must stay quick.
    pub const MAX_SIDE: usize = 1 << 20;
    /// The most stages in a chain. Scheduling recurses once for each.
    pub const MAX_STAGES: usize = 512;

    /// A chain of no stages.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares the next input. One with fewer axes has ones in their place.
    pub fn input(&mut self, element_type: ElementType, shape: [usize; 4]) -> Image {
        self.inputs += 1;
        Image { source: Source::Input(self.inputs - 1), element_type, shape, channels: 0..shape[1] }
    }

    /// Adds a stage, whose result has this type and shape.
    ///
    /// # Errors
    /// If the result is empty, of `bool`, too large or of another number of images than the
    /// earlier ones, if an input is not of this chain, if one image needs another of an earlier
    /// stage, or if the chain is full.
    pub fn stage(
        &mut self,
        stage: impl Stage + 'a,
        inputs: &[&Image],
        element_type: ElementType,
        shape: [usize; 4],
    ) -> Result<Image> {
        let inputs = inputs.iter().map(|&image| image.clone()).enumerate();
        self.push(Arc::new(stage), inputs, element_type, shape)
    }

    /// Makes a stage's result an output. Outputs are in the order of their stages.
    ///
    /// # Errors
    /// If the image is not the result of one of this chain's stages.
    pub fn output(&mut self, image: &Image) -> Result<()> {
        let node = self.producer(image);
        let node =
            node.ok_or_else(|| Error::invalid("chain", "an output must be a stage's result"))?;
        self.nodes[node].read_until = usize::MAX;
        Ok(())
    }

    fn producer(&self, image: &Image) -> Option<usize> {
        let Source::Node(at) = image.source else { return None };
        let node = self.nodes.get(at)?;
        (node.shape == image.shape && node.element_type == image.element_type).then_some(at)
    }

    /// Whether a stage's result may have this type and shape.
    #[doc(hidden)]
    pub fn admits(element_type: ElementType, shape: &[usize]) -> bool {
        /// Far above any memory.
        const MAX_LEN: f64 = (1u64 << 44) as f64;
        /// A row may be a whole plane of a volume.
        const MAX_COLUMNS: usize = 1 << 30;
        element_type != ElementType::Bool
            && shape.len() == 4
            && shape[..3].iter().all(|side| (1..=Self::MAX_SIDE).contains(side))
            && (1..=MAX_COLUMNS).contains(&shape[3])
            && shape.iter().map(|&side| side as f64).product::<f64>() <= MAX_LEN
    }

    /// As [`stage`](Self::stage), with the pieces of each input under its index, in order.
    #[doc(hidden)]
    pub fn push(
        &mut self,
        stage: Arc<dyn Stage + 'a>,
        pieces: impl IntoIterator<Item = (usize, Image)>,
        element_type: ElementType,
        shape: [usize; 4],
    ) -> Result<Image> {
        let (at, refuse) = (self.nodes.len(), |why: &str| Error::invalid(stage.name(), why));
        if !Self::admits(element_type, &shape) {
            return Err(refuse(&format!("a chain cannot hold images of {element_type} {shape:?}")));
        } else if self.nodes.first().is_some_and(|first| first.shape[0] != shape[0]) {
            return Err(refuse("the stages of a chain must have the same number of images"));
        } else if at == Self::MAX_STAGES {
            return Err(refuse(&format!("a chain has at most {at} stages")));
        }
        let edges = edges(pieces);
        let is_foreign = |edge: &Edge| match edge.image.source {
            Source::Input(input) => input >= self.inputs,
            Source::Node(_) => self.producer(&edge.image).is_none(),
        };
        if edges.iter().any(is_foreign) {
            return Err(refuse("an input belongs to another chain"));
        }
        let (node, last) = (Node::new(stage.clone(), edges, element_type, shape), shape[0] - 1);
        let keeps =
            |edge, image: usize| node.needs(edge, 0, image..image + 1) == (image..image + 1);
        if !node.producers().all(|(edge, _)| keeps(edge, 0) && keeps(edge, last)) {
            return Err(refuse("in a chain, an image may need only that image of earlier stages"));
        }
        Ok(self.add(node))
    }

    fn add(&mut self, node: Node<'a>) -> Image {
        let (at, element_type, shape) = (self.nodes.len(), node.element_type, node.shape);
        for (_, producer) in node.producers() {
            self.nodes[producer].read_until = self.nodes[producer].read_until.max(at);
        }
        self.nodes.push(node);
        Image { source: Source::Node(at), element_type, shape, channels: 0..shape[1] }
    }

    /// For each of `nodes`, the rows (`axis` 2) or columns that tile `index` of `count` computes,
    /// if they are a chain of their own: its share of the outputs, and all that those need.
    #[doc(hidden)]
    pub fn ranges(
        &self,
        nodes: Range<usize>,
        axis: usize,
        [index, count]: [usize; 2],
    ) -> Vec<Range<usize>> {
        let mut ranges = vec![0..0; nodes.len()];
        for (at, node) in self.nodes[nodes.clone()].iter().enumerate().rev() {
            let (unit, len) = (node.units[axis], node.shape[axis]);
            let mut own = ranges[at].clone();
            if unit > 1 && !own.is_empty() {
                own = own.start / unit * unit..own.end.next_multiple_of(unit).min(len);
            }
            if node.read_until >= nodes.end {
                own = hull(own, share(&(0..len), unit, index, count));
            }
            for (edge, producer) in node.producers().filter(|_| !own.is_empty()) {
                if let Some(producer) = producer.checked_sub(nodes.start) {
                    let needed = node.needs(edge, axis, own.clone());
                    ranges[producer] = hull(ranges[producer].clone(), needed);
                }
            }
            ranges[at] = own;
        }
        ranges
    }
}

fn edges(pieces: impl IntoIterator<Item = (usize, Image)>) -> Edges {
    let edge = |input, image: Image| Edge { input, first_channel: 0, shape: image.shape, image };
    let mut edges: Edges = pieces.into_iter().map(|(input, image)| edge(input, image)).collect();
    for pieces in edges.chunk_by_mut(|one, other| one.input == other.input) {
        let mut channels = 0;
        for piece in pieces.iter_mut() {
            (piece.first_channel, channels) = (channels, channels + piece.image.channels.len());
        }
        pieces.iter_mut().for_each(|piece| piece.shape[1] = channels);
    }
    edges
}

impl<'a> Node<'a> {
    fn new(stage: Arc<dyn Stage + 'a>, edges: Edges, of: ElementType, shape: [usize; 4]) -> Self {
        let units = [0, 1, 2, 3].map(|axis| match stage.granularity(axis) {
            // Threads that share a pixel must not share a cache line.
            Some(0 | 1) if axis == 1 => LANES,
            unit => unit.unwrap_or(usize::MAX).clamp(1, shape[axis]),
        });
        Self { stage, edges, element_type: of, shape, units, read_until: 0 }
    }

    /// The edges that come from earlier nodes, each with that node's position.
    #[inline]
    pub fn producers(&self) -> impl Iterator<Item = (&Edge, usize)> {
        self.edges.iter().filter_map(|edge| match edge.image.source {
            Source::Node(at) => Some((edge, at)),
            Source::Input(_) => None,
        })
    }

    /// What `outputs` need of an edge's input, along an axis.
    #[inline]
    pub fn needs(&self, edge: &Edge, axis: usize, outputs: Range<usize>) -> Range<usize> {
        needed_along(&*self.stage, edge.input, axis, outputs, edge.shape[axis])
    }

    /// How many pieces its first input comes in.
    pub fn pieces(&self) -> usize {
        self.edges.iter().take_while(|edge| edge.input == 0).count()
    }
}
