//! One run of a model: its segments in turn, and the nodes that run on their own between them.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use bandwise_band::raw::{Event, Observer, Stop};
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut};
use bandwise_view::{DynView, DynViewMut, Layout};
use smallvec::SmallVec;

use super::memory;
use super::model::Model;
use super::monitor::Monitor;
use super::report::StepInfo;
use super::routine::Routine;
use crate::error::{Error, Fault, Result};
use crate::ir::operators::lookup;
use crate::ir::{Label, Op, evaluate};
use crate::passes::program::Executable;
use crate::passes::segment::{Known, Request, Segment};

/// Is told of each segment as it ends, with its regions and when each of them ended.
pub(super) type Recorder<'a> = dyn FnMut(Recorded<'_>) + 'a;

type Tensors = Result<Vec<AnyTensor>>;

pub(super) enum Recorded<'a> {
    Program(&'a Executable, Instant, Vec<(Event, Instant)>),
    Node(StepInfo),
}

pub(super) struct Run<'a, 'r> {
    pub(super) model: &'a Model,
    pub(super) routine: &'a Routine,
    pub(super) inputs: &'a [AnyView<'a>],
    pub(super) workers: usize,
    pub(super) monitor: Option<&'a Monitor<'a>>,
    pub(super) recorder: Option<&'a mut Recorder<'r>>,
    /// What earlier segments have left for later ones, and whether each is a constant.
    pub(super) values: HashMap<usize, (AnyTensor, bool)>,
}

impl<'r> Run<'_, 'r> {
    /// One trip of a loop within this run.
    pub(super) fn of_body<'b>(
        &'b mut self,
        routine: &'b Routine,
        inputs: &'b [AnyView<'b>],
    ) -> Run<'b, 'r> {
        let (recorder, values) = (self.recorder.as_deref_mut(), HashMap::new());
        Run {
            model: self.model,
            routine,
            inputs,
            workers: self.workers,
            monitor: self.monitor,
            recorder,
            values,
        }
    }

    /// Runs into `given`, which holds a tensor for each of the model's outputs or is empty. In the
    /// second case it returns the outputs.
    pub(super) fn all(mut self, given: &mut [AnyViewMut]) -> Tensors {
        let layouts: &Vec<Layout> = &given.iter().map(|view| view.layout().clone()).collect();
        let (routine, target) = (self.routine, &self.model.target);
        let mut results = vec![None; routine.graph.outputs.len() - given.len()];
        // A loop's body starts in the middle of a run, and adds nothing to its progress.
        let is_model = std::ptr::eq(routine, &self.model.routine);
        let (mut rest, mut is_first) = (routine.whole.clone(), is_model);
        let nodes = if is_model { rest.nodes.len().max(1) as f64 } else { f64::INFINITY };
        while !rest.outputs.is_empty() {
            let (known, workers) = (&|value| self.known(value), self.workers);
            let segment = routine
                .segment(target, Request { rest: &rest, known, layouts, workers, is_first })?;
            let done = (routine.whole.nodes.len() - rest.nodes.len()) as f64 / nodes;
            self.monitor.iter().try_for_each(|monitor| monitor.reach(done))?;
            let share = (rest.nodes.len() - segment.rest.nodes.len()).max(1) as f64 / nodes;
            let mut fresh = self.segment(&segment, given, share)?.into_iter();
            let delivered = segment.delivered.iter().filter(|_| given.is_empty());
            delivered.zip(&mut fresh).for_each(|(&at, tensor)| results[at] = Some(tensor));
            let kept = segment.kept.iter().copied().zip(fresh.map(|it| (it, false)));
            let folded = segment.folded.iter().map(|(value, it)| (*value, (it.clone(), true)));
            self.values.extend(kept.chain(folded));
            segment.dynamic.iter().try_for_each(|&position| self.node(position))?;
            segment.released.iter().for_each(|value| drop(self.values.remove(value)));
            (rest, is_first) = (segment.rest.clone(), false);
        }
        self.monitor.iter().try_for_each(|monitor| monitor.reach(f64::from(u8::from(is_model))))?;
        Ok(results.into_iter().flatten().collect())
    }

    fn known(&self, value: usize) -> Option<Known<'_>> {
        if let Some(position) = self.routine.input_position(value) {
            return Some(Known::Data(self.inputs[position].clone()));
        }
        let (tensor, is_constant) = self.values.get(&value)?;
        Some(if *is_constant { Known::Constant(tensor) } else { Known::Data(tensor.view()) })
    }

    /// Runs a segment, which is this share of the run, and returns the outputs that it allocated.
    fn segment(&mut self, segment: &Segment, given: &mut [AnyViewMut], share: f64) -> Tensors {
        let executable = &segment.executable;
        let in_place = if given.is_empty() { 0 } else { segment.delivered.len() };
        let fresh = (in_place..executable.outputs.len()).map(|at| new_output(executable, at));
        let mut fresh = fresh.collect::<Result<Vec<_>>>()?;
        let is_delivered = |(at, _): &(usize, _)| segment.delivered.binary_search(at).is_ok();
        let callers = given.iter_mut().enumerate().filter(is_delivered).map(|it| it.1.reborrow());
        let outputs = callers.chain(fresh.iter_mut().map(AnyTensor::view_mut));
        let mut outputs: SmallVec<[DynViewMut; 4]> = outputs.map(Into::into).collect();
        let inputs = segment.inputs.iter().filter_map(|&value| match self.known(value)? {
            Known::Data(view) => Some(DynView::from(view)),
            Known::Layout(_) | Known::Constant(_) => None,
        });
        let inputs: SmallVec<[_; 4]> = inputs.collect();

        let bytes = executable.workspace_bytes;
        let mut workspace = self.model.workspaces.take::<u8>(bytes).map_err(|_| {
            let culprit = largest_writer(executable, executable.outputs.len());
            Error::Memory(format!("cannot allocate a workspace of {bytes} bytes{culprit}"))
        })?;
        if cfg!(debug_assertions) {
            // All ones is a NaN, so that reading what was never written shows in the results.
            workspace.fill(u8::MAX);
        }
        let (monitor, events) =
            (&self.monitor, self.recorder.is_some().then(Mutex::<Vec<_>>::default));
        let per_nanosecond = monitor.as_ref().map_or(0.0, |_| share / executable.time().max(1.0));
        let observer: &Observer = &|event: Event| {
            let lock = |events| Mutex::lock(events).unwrap_or_else(PoisonError::into_inner);
            events
                .iter()
                .map(|it| (it, Instant::now()))
                .for_each(|(it, ended)| lock(it).push((event, ended)));
            let step = || executable.labels[event.step].iter().map(|label| label.time).sum::<f64>();
            let update = |done| done + event.share * step() * per_nanosecond;
            let monitor = monitor.as_ref().filter(|_| event.share > 0.0);
            monitor.map_or(std::ops::ControlFlow::Continue(()), |monitor| monitor.report(update))
        };
        let observer = (monitor.is_some() || events.is_some()).then_some(observer);
        let (isa, started) = (self.model.target.options.isa, events.is_some().then(Instant::now));
        let ran = memory::run(executable, isa, (&inputs, &mut outputs), &mut workspace, observer);
        ran.map_err(|stop| match stop {
            Stop::Cancelled => Error::Cancelled,
            Stop::Failed(step, error) => executable.labels[step][0].blame(error.into()),
        })?;
        drop((inputs, outputs));
        if let (Some(record), Some(events), Some(started)) = (&mut self.recorder, events, started) {
            record(Recorded::Program(executable, started, events.into_inner().unwrap_or_default()));
        }
        Ok(fresh)
    }

    /// Computes a node whose shape follows from all its data, as a loop's does.
    fn node(&mut self, position: usize) -> Result<()> {
        let (routine, graph, started) =
            (self.routine, &self.routine.graph, self.recorder.is_some().then(Instant::now));
        let node = &graph.nodes[position];
        let tensor = |value: usize| match self.routine.input_position(value) {
            Some(position) => AnyTensor::from_view(self.inputs[position].clone()).ok(),
            None if self.values.contains_key(&value) => Some(self.values[&value].0.clone()),
            None => graph.constants[value].as_ref().cloned(),
        };
        let results = if let Op::Loop(options) = &node.op {
            let given = |input: &Option<usize>| {
                input.map(|it| tensor(it).ok_or(Fault::NeedsData)).transpose()
            };
            let given = node
                .inputs
                .iter()
                .map(given)
                .collect::<Result<_, _>>()
                .map_err(|it| node.blame(it))?;
            self.repeat(node, &routine.bodies[&position], options.carried, given)?
        } else {
            let results = evaluate(&self.model.target, node, usize::MAX, tensor)?;
            let results = results.ok_or_else(|| node.blame(Fault::NeedsData))?;
            if let Some((record, started)) = self.recorder.as_mut().zip(started) {
                let label = Label { kind: lookup(&node.op).name, ..Label::copy(&node.name) };
                let step = StepInfo::new(&label, results[0].element_type(), results[0].shape());
                record(Recorded::Node(step.taking(started.elapsed())));
            }
            results
        };
        let results = results.into_iter().map(|tensor| (tensor, false));
        self.values.extend(node.outputs.iter().copied().zip(results));
        Ok(())
    }
}

fn new_output(executable: &Executable, position: usize) -> Result<AnyTensor> {
    let (element_type, layout) = &executable.outputs[position];
    AnyTensor::allocated(*element_type, layout.clone(), false).map_err(|_| {
        let (bytes, culprit) =
            (layout.len() * element_type.size(), largest_writer(executable, position));
        Error::Memory(format!("cannot allocate {bytes} bytes for an output{culprit}"))
    })
}

/// A clause that names the node with the largest result in an output, or in the arena after them.
fn largest_writer(executable: &Executable, output: usize) -> String {
    let memory = executable.inputs.len() + executable.constants.len() + output;
    let steps = executable.program.steps().iter().zip(&executable.labels);
    let written =
        steps.flat_map(|(step, labels)| step.outputs.iter().map(move |at| (&labels[0].name, at)));
    let largest =
        written.filter(|(_, at)| at.memory == memory).max_by_key(|(_, at)| at.layout.len());
    largest.map_or_else(String::new, |(name, place)| {
        format!(": node {name:?} makes {} elements of {}", place.layout.len(), place.element_type)
    })
}
