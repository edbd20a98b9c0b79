//! Takes consecutive nodes out of a chain, as a chain of their own that is ready to be scheduled.
//!
//! Images from before those nodes become inputs, and results that are needed after them become
//! outputs. A node that copies is added in two cases:
//!
//! - before a stage that cannot take an input in pieces, to gather them;
//! - after a result that is both an output and read by a later node. Tiles compute each other's
//!   halos of such a result, so it goes into a ring, and the copy writes out only a tile's own
//!   share.

use std::ops::Range;
use std::sync::Arc;

use bandwise_ops::dynamic;

use super::Chain;
use super::node::{Edge, Image, Node, Source, edges_from_pieces};
use super::windows::takes_pieces;
use crate::banding::load::Load;
use crate::banding::stage::{Call, Stage};
use crate::error::Result;

/// Some nodes of an original chain, as a chain of their own.
#[derive(Default)]
pub(super) struct Extracted<'a> {
    pub(super) chain: Chain<'a>,
    /// Where each node of `chain` comes from.
    pub(super) provenances: Vec<Provenance>,
    /// What each input of `chain` is in the original chain.
    pub(super) inputs: Vec<Image>,
}

/// Where an extracted node comes from.
#[derive(Clone, Copy)]
pub(super) struct Provenance {
    /// The node's position in the original chain. For a copy, it is the position of the node that
    /// needs the copy.
    pub(super) original: usize,
    pub(super) is_copy: bool,
}

/// Makes a chain of its own of the nodes of `original` at the positions `nodes`.
pub(super) fn extract<'a>(original: &Chain<'a>, nodes: Range<usize>) -> Extracted<'a> {
    let mut extractor = Extractor {
        original,
        nodes: nodes.clone(),
        results: Vec::new(),
        new: Extracted::default(),
    };
    for position in nodes {
        extractor.take_node(position);
    }
    extractor.new
}

struct Extractor<'c, 'a> {
    original: &'c Chain<'a>,
    /// The positions of the nodes to take.
    nodes: Range<usize>,
    /// Where the new chain computes the result of each node that has been taken so far.
    results: Vec<Source>,
    new: Extracted<'a>,
}

impl<'a> Extractor<'_, 'a> {
    /// Takes over the original chain's node at `position`, with the copies that it needs.
    fn take_node(&mut self, position: usize) {
        let node = &self.original.nodes[position];

        let mut all_pieces = Vec::with_capacity(node.edges.len());
        for input_edges in node.edges.chunk_by(|one, other| one.input == other.input) {
            let first_edge = &input_edges[0];
            let mut pieces: Vec<Image> =
                input_edges.iter().map(|edge| self.image_for(edge)).collect();
            if pieces.len() > 1 && !takes_pieces(node, first_edge) {
                pieces = vec![self.add_copy(position, pieces, first_edge.shape)];
            }
            all_pieces.extend(pieces.into_iter().map(|piece| (first_edge.input, piece)));
        }

        let new_node = node.with_edges(edges_from_pieces(all_pieces));
        let result = self.add(new_node, Provenance { original: position, is_copy: false });
        self.results.push(result.source);

        if node.is_needed_from(self.nodes.end) {
            if self.is_read_by_later_node(position) {
                self.add_copy(position, vec![result], node.shape);
            }
            let writer = self.new.chain.nodes.last_mut().expect("a node has just been added");
            writer.is_output = true;
        }
    }

    /// The image of the new chain that stands for what an edge of the original chain reads.
    fn image_for(&mut self, edge: &Edge) -> Image {
        let source = match edge.image.source {
            Source::Node(producer) if producer >= self.nodes.start => {
                self.results[producer - self.nodes.start]
            }
            _ => Source::Input(self.input_for(&edge.image)),
        };
        Image { source, ..edge.image.clone() }
    }

    /// The index of the new chain's input for an image from outside it, which is added if it is
    /// new.
    fn input_for(&mut self, image: &Image) -> usize {
        let inputs = &mut self.new.inputs;
        if let Some(index) = inputs.iter().position(|input| input.source == image.source) {
            return index;
        }
        inputs.push(image.clone());
        inputs.len() - 1
    }

    /// Whether one of the nodes that are still to be taken reads the node at `position`.
    fn is_read_by_later_node(&self, position: usize) -> bool {
        let later_nodes = &self.original.nodes[position + 1..self.nodes.end];
        later_nodes.iter().flat_map(Node::producers).any(|(_, producer)| producer == position)
    }

    /// Adds a node that copies `pieces` into one image, on behalf of the node at `position`.
    fn add_copy(&mut self, position: usize, pieces: Vec<Image>, shape: [usize; 4]) -> Image {
        let element_type = pieces[0].element_type;
        // All the pieces belong to the copy's only input, whose index is 0.
        let edges = edges_from_pieces(pieces.into_iter().map(|piece| (0, piece)));
        let node = Node::new(Arc::new(CopyStage), edges, element_type, shape);
        self.add(node, Provenance { original: position, is_copy: true })
    }

    fn add(&mut self, node: Node<'a>, provenance: Provenance) -> Image {
        self.new.provenances.push(provenance);
        self.new.chain.append(node)
    }
}

/// The stage that copies its input.
struct CopyStage;

impl Stage for CopyStage {
    fn name(&self) -> &'static str {
        "copy"
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<()> {
        Ok(dynamic::cast(call.isa(), call.any_input(0)?, call.any_output()?)?)
    }
}
