//! A prepared graph, and how its plans are found: a model's graph, or a loop's body.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::cache::PlanCache;
use super::updates::{self, Update};
use crate::error::Result;
use crate::ir::{Graph, Op};
use crate::options::Target;
use crate::passes::segment::{Draft, Request, Rest, Segment};
use crate::passes::split::{Sketch, Split};

/// How many splits of one graph are kept. A decoder needs one for each size of batch.
const SPLITS_KEPT: usize = 8;

/// A prepared graph.
pub(super) struct Routine {
    pub(super) graph: Arc<Graph>,
    /// All of the graph's nodes and outputs: what is left to do when a run starts.
    pub(super) whole: Arc<Rest>,
    /// The body of each loop, by the position of the loop's node.
    pub(super) bodies: HashMap<usize, Routine>,
    /// How the graph changes each of its inputs, if it may work in place.
    pub(super) updates: Vec<Update>,
    history: Mutex<History>,
}

/// What has been learnt of how a graph's shapes change from run to run.
#[derive(Default)]
struct History {
    latest_sketch: Option<Sketch>,
    /// The splits, from the oldest to the newest.
    splits: Vec<Arc<Split>>,
}

/// How a run is to go on.
pub(super) enum Continuation {
    Segment(Arc<Segment>),
    /// The pieces of a split compute all that is left.
    Split(Arc<Split>),
}

impl Routine {
    pub(super) fn new(graph: Arc<Graph>) -> Self {
        let whole = Rest {
            nodes: (0..graph.nodes.len()).collect(),
            outputs: (0..graph.outputs.len()).collect(),
            wanted: Vec::new(),
        };
        let mut bodies = HashMap::new();
        for (position, node) in graph.nodes.iter().enumerate() {
            if let Op::Loop(options) = &node.op {
                bodies.insert(position, Self::new(options.body.shared()));
            }
        }
        let updates = updates::of_inputs(&graph);
        Self { graph, whole: Arc::new(whole), bodies, updates, history: Mutex::default() }
    }

    /// The position of a value among the graph's inputs, or `None` if it is not an input.
    pub(super) fn input_position(&self, value: usize) -> Option<usize> {
        // Inputs are listed in the order in which their values were made.
        self.graph.inputs.binary_search_by_key(&value, |(_, index)| *index).ok()
    }

    /// The segment for a request. It is compiled unless one that was kept will serve.
    pub(super) fn segment(
        &self,
        plans: &PlanCache,
        target: &Target,
        request: Request<'_>,
    ) -> Result<Arc<Segment>> {
        if let Some(segment) = plans.find(&self.graph, &request) {
            return Ok(segment);
        }
        let mut draft = Draft::lower(&self.graph, target, request)?;
        draft.rewrite(request.workers);
        Ok(plans.keep(&self.graph, &request, draft.into_segment(target, &request)?))
    }

    /// The segment for a request, or a split if that leaves less to compile.
    pub(super) fn segment_or_split(
        &self,
        plans: &PlanCache,
        target: &Target,
        request: Request<'_>,
    ) -> Result<Continuation> {
        if let Some(segment) = plans.find(&self.graph, &request) {
            return Ok(Continuation::Segment(segment));
        }
        if let Some(split) = self.history().splits.iter().rfind(|split| split.suits(&request)) {
            return Ok(Continuation::Split(split.clone()));
        }

        let mut draft = Draft::lower(&self.graph, target, request)?;
        let sketch = Sketch::of(&self.graph, request.rest, &draft);
        draft.rewrite(request.workers);
        if let Some(sketch) = sketch
            && let Some(split) = self.try_to_split(&draft, sketch)
        {
            return Ok(Continuation::Split(split));
        }
        let segment = draft.into_segment(target, &request)?;
        Ok(Continuation::Segment(plans.keep(&self.graph, &request, segment)))
    }

    /// Drops a split that no longer fits the runs that it seems to suit.
    pub(super) fn forget(&self, split: &Arc<Split>) {
        self.history().splits.retain(|kept| !Arc::ptr_eq(kept, split));
    }

    /// Compares a draft with the one before it, and keeps the split that follows, if there is one.
    fn try_to_split(&self, draft: &Draft, sketch: Sketch) -> Option<Arc<Split>> {
        // The lock is not held during the search, so that other runs need not wait.
        let earlier = self.history().latest_sketch.take();
        let split = earlier.and_then(|earlier| Split::find(&self.graph, draft, &sketch, &earlier));

        let mut history = self.history();
        history.latest_sketch = Some(sketch);
        let split = Arc::new(split?);
        if history.splits.len() == SPLITS_KEPT {
            history.splits.remove(0);
        }
        history.splits.push(split.clone());
        Some(split)
    }

    fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
