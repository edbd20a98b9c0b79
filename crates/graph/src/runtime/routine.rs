//! A prepared graph with the segments that were compiled for it: a model's graph, or a loop's body.

use std::collections::HashMap;
use std::sync::Arc;

use super::cache::Cache;
use crate::error::Result;
use crate::ir::{Graph, Op};
use crate::options::Target;
use crate::passes::segment::{Request, Rest, Segment, compile};

/// How many segments are kept for the shapes of a model's inputs.
const FIRST_SEGMENTS_KEPT: usize = 32;
/// How many segments are kept for shapes that depend on data.
const LATER_SEGMENTS_KEPT: usize = 256;

/// A prepared graph, and its compiled segments.
pub(super) struct Routine {
    pub(super) graph: Arc<Graph>,
    /// All of the graph's nodes and outputs: what is left to do when a run starts.
    pub(super) whole: Arc<Rest>,
    /// The body of each loop, by the position of the loop's node.
    pub(super) bodies: HashMap<usize, Routine>,
    /// The segments that start a model's run.
    first_segments: Cache,
    /// The segments that are met in the middle of a run.
    later_segments: Cache,
}

impl Routine {
    pub(super) fn new(graph: Arc<Graph>) -> Self {
        let whole = Rest {
            nodes: (0..graph.nodes.len()).collect(),
            outputs: (0..graph.outputs.len()).collect(),
        };
        let mut bodies = HashMap::new();
        for (position, node) in graph.nodes.iter().enumerate() {
            if let Op::Loop(options) = &node.op {
                bodies.insert(position, Self::new(options.body.shared()));
            }
        }
        Self {
            graph,
            whole: Arc::new(whole),
            bodies,
            first_segments: Cache::new(FIRST_SEGMENTS_KEPT),
            later_segments: Cache::new(LATER_SEGMENTS_KEPT),
        }
    }

    /// The position of a value among the graph's inputs, or `None` if it is not an input.
    pub(super) fn input_position(&self, value: usize) -> Option<usize> {
        // Inputs are listed in the order in which their values were made.
        self.graph.inputs.binary_search_by_key(&value, |(_, index)| *index).ok()
    }

    /// The segment for a request. It is compiled unless one that was kept will serve.
    pub(super) fn segment(&self, target: &Target, request: Request<'_>) -> Result<Arc<Segment>> {
        let cache = if request.is_first { &self.first_segments } else { &self.later_segments };
        cache.get_or_compile(&request, || compile(&self.graph, target, request))
    }
}
