//! One execution of a graph: its segments in turn, and the nodes that run on their own between them.
//!
//! Most graphs are a single segment. One whose shapes depend on data is compiled as it runs: each
//! segment leaves values that decide the shapes in the next.

mod loops;
mod memory;
mod segment;

use std::collections::HashMap;
use std::time::Instant;

use bandwise_storage::ScratchPool;
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut};
use bandwise_view::Layout;

use super::monitor::Monitor;
use super::profile::{Record, Recorder};
use super::report::StepInfo;
use super::routine::Routine;
use crate::error::{Fault, Result};
use crate::ir::{FoldBudget, Label, Op, SourceNode, evaluate};
use crate::options::Target;
use crate::passes::segment::{Known, Request, Rest, Segment};

/// What stays the same throughout a model's run, in the bodies of its loops too.
#[derive(Clone, Copy)]
pub(super) struct RunContext<'a> {
    pub(super) target: &'a Target,
    pub(super) workspaces: &'a ScratchPool,
    /// The number of workers to plan for.
    pub(super) workers: usize,
    pub(super) monitor: Option<&'a Monitor<'a>>,
}

/// The execution of a model's graph, or of one iteration of a loop's body.
pub(super) struct Execution<'a, 'r> {
    context: RunContext<'a>,
    routine: &'a Routine,
    inputs: &'a [AnyView<'a>],
    recorder: Option<&'a mut Recorder<'r>>,
    /// A loop's body starts in the middle of a run, and adds nothing to the run's progress.
    is_loop_body: bool,
    /// What earlier segments and nodes have left for later ones, by the graph's value.
    intermediates: HashMap<usize, Intermediate>,
}

/// A tensor that is handed from one segment to a later one.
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
        inputs: &'a [AnyView<'a>],
        recorder: Option<&'a mut Recorder<'r>>,
    ) -> Self {
        Self {
            context,
            routine,
            inputs,
            recorder,
            is_loop_body: false,
            intermediates: HashMap::new(),
        }
    }

    /// An execution of a loop's body within this one.
    fn of_loop_body<'b>(
        &'b mut self,
        body: &'b Routine,
        inputs: &'b [AnyView<'b>],
    ) -> Execution<'b, 'r> {
        let execution = Execution::new(self.context, body, inputs, self.recorder.as_deref_mut());
        Execution { is_loop_body: true, ..execution }
    }

    /// Runs the graph.
    ///
    /// With `destinations`, which has a tensor for each of the graph's outputs, it writes the outputs
    /// there and returns none. Without, it allocates the outputs and returns them.
    pub(super) fn run(
        mut self,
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
        while !rest.outputs.is_empty() {
            let request = Request {
                rest: &rest,
                known: &|value| self.known(value),
                output_layouts: output_layouts.as_deref(),
                workers: self.context.workers,
                is_first,
            };
            let segment = self.routine.segment(self.context.target, request)?;

            let progress_share = self.report_start(&segment, &rest)?;
            let allocated =
                self.run_segment(&segment, destinations.as_deref_mut(), progress_share)?;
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
            is_first = false;
        }

        // Even a loop's body reports, so that the caller can cancel after each iteration.
        // Progress never falls, so a report of 0 leaves it where it is.
        let done = if self.is_loop_body { 0.0 } else { 1.0 };
        self.report_progress(done)?;
        Ok(results.into_iter().flatten().collect())
    }

    /// What this execution knows of one of the graph's values.
    fn known(&self, value: usize) -> Option<Known<'_>> {
        if let Some(position) = self.routine.input_position(value) {
            return Some(Known::Data(self.inputs[position].clone()));
        }
        match self.intermediates.get(&value)? {
            Intermediate::Computed(tensor) => Some(Known::Data(tensor.view())),
            Intermediate::Constant(tensor) => Some(Known::Constant(tensor)),
        }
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
        for (&value, tensor) in segment.kept.iter().zip(kept) {
            self.intermediates.insert(value, Intermediate::Computed(tensor));
        }
        for (value, tensor) in &segment.folded {
            self.intermediates.insert(*value, Intermediate::Constant(tensor.clone()));
        }
        for &position in &segment.dynamic {
            self.run_dynamic_node(position)?;
        }
        for value in &segment.released {
            self.intermediates.remove(value);
        }
        Ok(())
    }

    /// Computes a node whose shape depends on all its data, as a loop's does.
    fn run_dynamic_node(&mut self, position: usize) -> Result<()> {
        let routine = self.routine;
        let node = &routine.graph.nodes[position];
        let results = match &node.op {
            Op::Loop(options) => {
                self.run_loop(node, &routine.bodies[&position], options.carried)?
            }
            _ => self.evaluate_node(node)?,
        };
        for (&value, tensor) in node.outputs.iter().zip(results) {
            self.intermediates.insert(value, Intermediate::Computed(tensor));
        }
        Ok(())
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

    /// The tensor of one of the graph's values, if it is available. An input is copied.
    fn tensor(&self, value: usize) -> Option<AnyTensor> {
        if let Some(position) = self.routine.input_position(value) {
            return AnyTensor::from_view(self.inputs[position].clone()).ok();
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
