//! One execution of a graph: its segments in turn, and the nodes that run on their own between them.
//!
//! Most graphs are a single segment. One whose shapes depend on data is compiled as it runs: each
//! segment leaves values that decide the shapes in the next.

mod carried;
mod loops;
mod memory;
mod pieces;
mod segment;

use std::collections::HashMap;
use std::convert::identity;
use std::sync::Arc;
use std::time::Instant;

use bandwise_storage::ScratchPool;
use bandwise_tensor::{AnyTensor, AnyViewMut};
use bandwise_view::Layout;

pub(super) use self::carried::Argument;
use super::cache::PlanCache;
use super::monitor::Monitor;
use super::profile::{Record, Recorder};
use super::report::StepInfo;
use super::routine::{Continuation, Routine};
use crate::error::{Fault, Result};
use crate::ir::{FoldBudget, Label, Op, SourceNode, evaluate};
use crate::options::Target;
use crate::passes::segment::{Known, Request, Rest, Segment};

/// Gives the value of the graph that one of a segment's values stands for. It is the same value,
/// unless the segment serves several pieces of a split graph.
type OwnValue<'a> = &'a dyn Fn(usize) -> usize;

/// What stays the same throughout a model's run, in the bodies of its loops too.
#[derive(Clone, Copy)]
pub(super) struct RunContext<'a> {
    pub(super) target: &'a Target,
    pub(super) plans: &'a PlanCache,
    pub(super) workspaces: &'a ScratchPool,
    /// The number of workers to plan for.
    pub(super) workers: usize,
    pub(super) monitor: Option<&'a Monitor<'a>>,
}

/// The execution of a model's graph, or of one iteration of a loop's body.
pub(super) struct Execution<'a, 'r> {
    context: RunContext<'a>,
    routine: &'a Routine,
    inputs: Vec<Argument<'a>>,
    recorder: Option<&'a mut Recorder<'r>>,
    /// A loop's body starts in the middle of a run, and adds nothing to the run's progress.
    is_loop_body: bool,
    /// Whether the segments that are running are the pieces of a split.
    runs_pieces: bool,
    /// The positions of the carried inputs whose elements have been changed in place.
    overwritten: Vec<usize>,
    /// What earlier segments and nodes have left for later ones, by the graph's value.
    intermediates: HashMap<usize, Intermediate>,
}

/// A tensor that is handed from one segment to a later one.
#[derive(Clone)]
enum Intermediate {
    /// It was computed in this run.
    Computed(AnyTensor),
    /// It follows from constants and shapes, so a later segment may compile it in.
    Constant(AnyTensor),
}

impl<'a, 'r> Execution<'a, 'r> {
    /// An execution of a model's graph on these inputs, which are in the graph's order.
    pub(super) fn new(
        context: RunContext<'a>,
        routine: &'a Routine,
        inputs: Vec<Argument<'a>>,
        recorder: Option<&'a mut Recorder<'r>>,
    ) -> Self {
        Self {
            context,
            routine,
            inputs,
            recorder,
            is_loop_body: false,
            runs_pieces: false,
            overwritten: Vec::new(),
            intermediates: HashMap::new(),
        }
    }

    /// An execution of a loop's body within this one.
    fn of_loop_body<'b>(
        &'b mut self,
        body: &'b Routine,
        inputs: Vec<Argument<'b>>,
    ) -> Execution<'b, 'r> {
        let execution = Execution::new(self.context, body, inputs, self.recorder.as_deref_mut());
        Execution { is_loop_body: true, ..execution }
    }

    /// Runs the graph.
    ///
    /// With `destinations`, which has a tensor for each of the graph's outputs, it writes the outputs
    /// there and returns none. Without, it returns the outputs, which may have any strides.
    pub(super) fn run(mut self, destinations: Option<&mut [AnyViewMut]>) -> Result<Vec<AnyTensor>> {
        let outputs = self.run_segments(destinations);
        // Until now, an overwritten input could serve for its shape, and for repeating its update.
        for input in std::mem::take(&mut self.overwritten) {
            *self.carried_tensor(input) = None;
        }
        outputs
    }

    fn run_segments(
        &mut self,
        mut destinations: Option<&mut [AnyViewMut]>,
    ) -> Result<Vec<AnyTensor>> {
        let output_layouts: Option<Vec<Layout>> = destinations
            .as_deref()
            .map(|views| views.iter().map(|view| view.layout().clone()).collect());
        let mut results = Vec::new();
        if destinations.is_none() {
            results.resize(self.routine.graph.outputs.len(), None);
        }

        let mut rest = self.routine.whole.clone();
        let mut is_first = !self.is_loop_body;
        // Pieces write only to new tensors, and would be recorded under their templates' names.
        let mut may_split = destinations.is_none() && self.recorder.is_none();
        while !rest.outputs.is_empty() {
            let request = Request {
                rest: &rest,
                known: &|value| self.known(value),
                is_carried: &|value| self.is_carried(value),
                output_layouts: output_layouts.as_deref(),
                workers: self.context.workers,
                is_first,
            };
            let RunContext { plans, target, .. } = self.context;
            let continuation = if may_split {
                self.routine.segment_or_split(plans, target, request)?
            } else {
                Continuation::Segment(self.routine.segment(plans, target, request)?)
            };
            let segment = match continuation {
                Continuation::Segment(segment) => segment,
                Continuation::Split(split) => {
                    self.runs_pieces = true;
                    let outputs = self.run_split(&split, &rest, is_first);
                    self.runs_pieces = false;
                    let Some(outputs) = outputs? else {
                        may_split = false;
                        continue;
                    };
                    for (&position, tensor) in rest.outputs.iter().zip(outputs) {
                        results[position] = Some(tensor);
                    }
                    break;
                }
            };

            let progress_share = self.report_start(&segment, &rest)?;
            let allocated =
                self.run_segment(&segment, &identity, destinations.as_deref_mut(), progress_share)?;
            // `allocated` starts with the graph's outputs, unless those went to the destinations.
            // The rest are the values that are kept for later segments.
            let mut allocated = allocated.into_iter();
            if destinations.is_none() {
                for &position in &segment.delivered {
                    results[position] = allocated.next();
                }
            }
            self.hand_over(&segment, allocated)?;

            rest = segment.rest.clone();
            if self.is_loop_body && !segment.dynamic.is_empty() {
                rest = self.deliver_intermediates(rest, &mut results);
            }
            is_first = false;
        }

        // Even a loop's body reports, so that the caller can cancel after each iteration.
        // Progress never falls, so a report of 0 leaves it where it is.
        let done = if self.is_loop_body { 0.0 } else { 1.0 };
        self.report_progress(done)?;
        Ok(results.into_iter().flatten().collect())
    }

    /// Puts the outputs of `rest` that have been computed already into `results`, where a segment
    /// would copy them. Returns what is then left.
    fn deliver_intermediates(
        &self,
        rest: Arc<Rest>,
        results: &mut [Option<AnyTensor>],
    ) -> Arc<Rest> {
        let mut outputs = Vec::new();
        for &position in &rest.outputs {
            let (_, value) = self.routine.graph.outputs[position];
            match self.intermediates.get(&value) {
                Some(Intermediate::Computed(tensor)) => results[position] = Some(tensor.clone()),
                _ => outputs.push(position),
            }
        }
        if outputs.len() == rest.outputs.len() {
            return rest;
        }
        Arc::new(Rest { nodes: rest.nodes.clone(), outputs, ..Rest::default() })
    }

    /// What this execution knows of one of the graph's values.
    fn known(&self, value: usize) -> Option<Known<'_>> {
        match self.intermediates.get(&value) {
            Some(Intermediate::Computed(tensor)) => Some(Known::Data(tensor.view())),
            Some(Intermediate::Constant(tensor)) => Some(Known::Constant(tensor)),
            None => self.argument(value)?.view().map(Known::Data),
        }
    }

    /// What was given for a value, if that is one of the graph's inputs.
    fn argument(&self, value: usize) -> Option<&Argument<'a>> {
        Some(&self.inputs[self.routine.input_position(value)?])
    }

    fn is_carried(&self, value: usize) -> bool {
        matches!(self.argument(value), Some(Argument::Carried { .. }))
    }

    /// Reports the progress up to a segment of `rest`, and returns that segment's share of the run.
    fn report_start(&self, segment: &Segment, rest: &Rest) -> Result<f64> {
        let nodes_done = self.routine.whole.nodes.len() - rest.nodes.len();
        self.report_progress(self.share_of_run(nodes_done))?;
        let segment_nodes = rest.nodes.len() - segment.rest.nodes.len();
        Ok(self.share_of_run(segment_nodes.max(1)))
    }

    /// The fraction of the run's progress that this many of the graph's nodes count for.
    fn share_of_run(&self, nodes: usize) -> f64 {
        if self.is_loop_body {
            return 0.0;
        }
        nodes as f64 / self.routine.whole.nodes.len().max(1) as f64
    }

    fn report_progress(&self, done: f64) -> Result<()> {
        match self.context.monitor {
            Some(monitor) => monitor.reach(done),
            None => Ok(()),
        }
    }

    /// Does what comes between a segment and the next: stores the values that it leaves, computes the
    /// nodes that run on their own, and frees the values that nothing reads any more.
    fn hand_over(
        &mut self,
        segment: &Segment,
        kept: impl Iterator<Item = AnyTensor>,
    ) -> Result<()> {
        self.store_results(segment, &identity, kept);

        let graph = &self.routine.graph;
        let mut last_readers = HashMap::new();
        for &position in &segment.dynamic {
            for &value in graph.nodes[position].inputs.iter().flatten() {
                last_readers.insert(value, position);
            }
        }
        for &position in &segment.dynamic {
            let is_last_use = |value| {
                last_readers[&value] == position && segment.released.binary_search(&value).is_ok()
            };
            self.run_dynamic_node(position, is_last_use)?;
        }

        for value in &segment.released {
            self.intermediates.remove(value);
        }
        Ok(())
    }

    /// Stores the values that a segment leaves: the `kept` ones that it computed, and the folded ones.
    fn store_results(
        &mut self,
        segment: &Segment,
        own_value: OwnValue<'_>,
        kept: impl Iterator<Item = AnyTensor>,
    ) {
        for (&value, tensor) in segment.kept.iter().zip(kept) {
            self.intermediates.insert(own_value(value), Intermediate::Computed(tensor));
        }
        for (value, tensor) in &segment.folded {
            self.intermediates.insert(own_value(*value), Intermediate::Constant(tensor.clone()));
        }
    }

    /// Computes a node whose shape depends on all its data, as a loop's does. `is_last_use` tells
    /// whether nothing else will read one of the node's inputs.
    fn run_dynamic_node(
        &mut self,
        position: usize,
        is_last_use: impl Fn(usize) -> bool,
    ) -> Result<()> {
        let routine = self.routine;
        let node = &routine.graph.nodes[position];
        let results = match &node.op {
            Op::Loop(options) => {
                let inputs = self.input_tensors(node).map_err(|fault| node.blame(fault))?;
                // The loop works in place only on tensors that it alone holds.
                for &value in node.inputs.iter().flatten() {
                    if is_last_use(value) {
                        self.let_go_of(value);
                    }
                }
                self.run_loop(node, inputs, &routine.bodies[&position], options.carried)?
            }
            _ => self.evaluate_node(node)?,
        };
        for (&value, tensor) in node.outputs.iter().zip(results) {
            self.intermediates.insert(value, Intermediate::Computed(tensor));
        }
        Ok(())
    }

    /// Drops this execution's hold on a value that it will not read again. A session's state stays,
    /// since it must outlast a run that fails.
    fn let_go_of(&mut self, value: usize) {
        self.intermediates.remove(&value);
        if self.is_loop_body
            && let Some(position) = self.routine.input_position(value)
            && let Argument::Carried { tensor, .. } = &mut self.inputs[position]
        {
            **tensor = None;
        }
    }

    /// Computes one node from its inputs' tensors, and records its time if the run is profiled.
    fn evaluate_node(&mut self, node: &SourceNode) -> Result<Vec<AnyTensor>> {
        let started = self.start_clock();
        let known = |value| self.tensor(value);
        let Some(results) = evaluate(self.context.target, node, FoldBudget::Unlimited, known)?
        else {
            return Err(node.blame(Fault::NeedsData));
        };

        if let Some(record) = &mut self.recorder
            && let Some(started) = started
        {
            // The node was never planned, so it has no count of multiply-adds or predicted time.
            let label = Label {
                name: node.name.clone(),
                kind: node.op.name(),
                multiply_adds: 0,
                time: 0.0,
            };
            let step = StepInfo::new(&label, results[0].element_type(), results[0].shape());
            record(Record::Node(step.with_time(started.elapsed())));
        }
        Ok(results)
    }

    /// The tensor of one of the graph's values, if it is available. A borrowed input is copied.
    fn tensor(&self, value: usize) -> Option<AnyTensor> {
        match self.argument(value) {
            Some(Argument::Borrowed(view)) => return AnyTensor::from_view(view.clone()).ok(),
            Some(Argument::Shared(tensor)) => return Some((*tensor).clone()),
            Some(Argument::Owned(tensor)) => return Some(tensor.clone()),
            Some(Argument::Carried { tensor, .. }) => return (**tensor).clone(),
            None => {}
        }
        match self.intermediates.get(&value) {
            Some(Intermediate::Computed(tensor) | Intermediate::Constant(tensor)) => {
                Some(tensor.clone())
            }
            None => self.routine.graph.constants[value].clone(),
        }
    }

    /// The time now, if the run is recorded. Other runs must not ask for it: a browser has no clock.
    fn start_clock(&self) -> Option<Instant> {
        self.recorder.as_ref().map(|_| Instant::now())
    }
}
