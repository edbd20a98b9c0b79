//! A prepared graph with the segments that were compiled for it: a model's, or a loop's body.

use std::collections::HashMap;
use std::sync::Arc;

use super::cache::Cache;
use crate::error::Result;
use crate::ir::{Graph, Op};
use crate::options::Target;
use crate::passes::segment::{Request, Rest, Segment, compile};

/// How many plans are kept for the shapes of a model's inputs, and for shapes that depend on data.
const CAPACITIES: [usize; 2] = [32, 256];

pub(super) struct Routine {
    pub(super) graph: Arc<Graph>,
    /// All that a run has to do.
    pub(super) whole: Arc<Rest>,
    /// The body of each loop, by its node's position.
    pub(super) bodies: HashMap<usize, Routine>,
    /// First segments, and later ones.
    segments: [Cache; 2],
}

impl Routine {
    pub(super) fn new(graph: Arc<Graph>) -> Self {
        let all = |count: usize| (0..count).collect();
        let whole =
            Rest { nodes: all(graph.nodes.len()), outputs: all(graph.outputs.len()) }.into();
        let bodies = graph.nodes.iter().enumerate().filter_map(|(position, node)| {
            let Op::Loop(options) = &node.op else { return None };
            Some((position, Self::new(options.body.shared())))
        });
        Self { bodies: bodies.collect(), graph, whole, segments: CAPACITIES.map(Cache::new) }
    }

    /// Which input one of the graph's values is.
    pub(super) fn input_position(&self, value: usize) -> Option<usize> {
        self.graph.inputs.binary_search_by_key(&value, |(_, index)| *index).ok()
    }

    pub(super) fn segment(&self, target: &Target, request: Request<'_>) -> Result<Arc<Segment>> {
        let cache = &self.segments[usize::from(!request.is_first)];
        cache.get_or_compile(&request, || compile(&self.graph, target, request))
    }
}
