//! Runs one compiled segment: allocates its outputs, borrows a workspace, and watches its tasks.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use bandwise_band::executor::{Event, Observer, Stop};
use bandwise_tensor::{AnyTensor, AnyViewMut};
use bandwise_view::{DynView, DynViewMut};
use smallvec::{SmallVec, smallvec};

use super::carried::{self, Argument, Loan};
use super::{Execution, OwnValue, memory};
use crate::error::{Error, Result};
use crate::passes::place::{Permission, Takeover};
use crate::passes::program::Executable;
use crate::passes::segment::{Known, Segment};
use crate::runtime::monitor::Monitor;
use crate::runtime::profile::{Record, SegmentRecord};
use crate::runtime::updates::Update;

impl Execution<'_, '_> {
    /// Runs a segment, which counts for `progress_share` of the run, and returns the outputs that it
    /// allocated. With `destinations`, the graph's own outputs go there and are not among those.
    pub(super) fn run_segment(
        &mut self,
        segment: &Segment,
        own_value: OwnValue<'_>,
        destinations: Option<&mut [AnyViewMut]>,
        progress_share: f64,
    ) -> Result<Vec<AnyTensor>> {
        let executable = &segment.executable;
        let first_allocated = if destinations.is_some() { segment.delivered.len() } else { 0 };
        let mut allocated = self.prepare_outputs(segment, own_value, first_allocated)?;

        // Nothing may return early while carried tensors are on loan.
        let mut loans = Vec::with_capacity(executable.takeovers.len());
        for takeover in &executable.takeovers {
            // An output that exists already starts as a copy, and leaves the input alone.
            if allocated[takeover.output].is_some() {
                continue;
            }
            let input = self.input_taken_over(segment, own_value, takeover);
            if self.update_by(takeover, input).is_some_and(|update| update != Update::FillsPadding)
            {
                self.overwritten.push(input);
            }
            let layout = &executable.outputs[takeover.output].layout;
            let (loan, output) = Loan::begin(self.carried_tensor(input), layout);
            allocated[takeover.output] = Some(output);
            loans.push((loan, takeover));
        }

        let watcher = Watcher {
            executable,
            progress: self.context.monitor.map(|monitor| Progress {
                monitor,
                per_nanosecond: progress_share / executable.predicted_time().max(1.0),
            }),
            events: self.recorder.as_ref().map(|_| Mutex::default()),
        };
        let outcome = self.run_program(
            executable,
            &self.input_views(segment, own_value),
            &mut output_views(segment, destinations, &mut allocated),
            &watcher,
        );
        for (loan, takeover) in loans {
            let input = self.input_taken_over(segment, own_value, takeover);
            let output = allocated[takeover.output].as_ref().expect("a loan makes its output");
            loan.end(self.carried_tensor(input), output);
        }
        let started = outcome?;

        if let Some(record) = &mut self.recorder
            && let Some(started) = started
            && let Some(events) = watcher.events
        {
            let events = events.into_inner().unwrap_or_else(PoisonError::into_inner);
            record(Record::Segment(SegmentRecord { executable, started, events }));
        }

        for takeover in &executable.takeovers {
            for &repeat in &takeover.repeats {
                allocated[repeat] = allocated[takeover.output].clone();
            }
        }
        Ok(allocated.into_iter().map(|tensor| tensor.expect("every output is made")).collect())
    }

    /// Allocates a segment's outputs from position `first` on. It leaves out those that will lie in a
    /// carried tensor, and only reserves their capacity there.
    fn prepare_outputs(
        &mut self,
        segment: &Segment,
        own_value: OwnValue<'_>,
        first: usize,
    ) -> Result<Vec<Option<AnyTensor>>> {
        let executable = &segment.executable;
        let count = executable.outputs.len();
        let mut allocated = vec![None; count - first];
        let mut is_takeover: SmallVec<[bool; 16]> = smallvec![false; count];

        // A segment that writes to destinations has no takeovers, so here `first` is 0.
        for takeover in &executable.takeovers {
            is_takeover[takeover.output] = true;
            for &repeat in &takeover.repeats {
                is_takeover[repeat] = true;
            }

            let input = self.input_taken_over(segment, own_value, takeover);
            let must_keep_input = self.must_keep(takeover, input);
            let tensor = self.carried_tensor(input).as_mut().expect("a segment's inputs have data");
            let layout = &executable.outputs[takeover.output].layout;
            if must_keep_input {
                allocated[takeover.output] =
                    Some(carried::copy_as_output(tensor, takeover, layout)?);
            } else {
                carried::reserve(tensor, takeover, layout)?;
            }
        }

        for position in first..count {
            if !is_takeover[position] {
                allocated[position - first] = Some(allocate_output(executable, position)?);
            }
        }
        Ok(allocated)
    }

    /// The position among the graph's inputs of the tensor that a segment's output takes over.
    fn input_taken_over(
        &self,
        segment: &Segment,
        own_value: OwnValue<'_>,
        takeover: &Takeover,
    ) -> usize {
        let value = own_value(segment.inputs[takeover.input]);
        self.routine.input_position(value).expect("only the graph's inputs are carried")
    }

    /// How a takeover changes the elements of the graph's input at this position, if it does.
    fn update_by(&self, takeover: &Takeover, input: usize) -> Option<Update> {
        if takeover.needs < Permission::Overwrite {
            return None;
        }
        // The routine knows only what the input's own reader does.
        let has_later_steps = takeover.versions.len() > 1;
        Some(if has_later_steps { Update::Irreversible } else { self.routine.updates[input] })
    }

    /// Whether a takeover would overwrite elements of the graph's input at this position that may
    /// still be needed, and so has to work on a copy.
    fn must_keep(&self, takeover: &Takeover, input: usize) -> bool {
        let Some(update) = self.update_by(takeover, input) else { return false };
        // Another piece may read the input, and so may the whole graph's plan if a piece fails.
        let may_be_read = self.runs_pieces && update == Update::Irreversible;
        may_be_read || matches!(self.inputs[input], Argument::Carried { may_outlast_run: true, .. })
    }

    /// The tensor of the graph's input at this position, which must be carried.
    pub(super) fn carried_tensor(&mut self, input: usize) -> &mut Option<AnyTensor> {
        match &mut self.inputs[input] {
            Argument::Carried { tensor, .. } => tensor,
            _ => unreachable!("only inputs that are carried are taken over"),
        }
    }

    /// A view of each of a segment's inputs, or `None` for one whose memory is on loan.
    fn input_views(
        &self,
        segment: &Segment,
        own_value: OwnValue<'_>,
    ) -> SmallVec<[Option<DynView<'_>>; 4]> {
        let mut views = SmallVec::new();
        for &value in &segment.inputs {
            views.push(match self.known(own_value(value)) {
                Some(Known::Data(view)) => Some(view.into()),
                _ => None,
            });
        }
        views
    }

    /// Runs a program in a borrowed workspace. If the run is recorded, it returns the time at which
    /// the program started.
    fn run_program(
        &self,
        executable: &Executable,
        inputs: &[Option<DynView<'_>>],
        outputs: &mut [Option<DynViewMut<'_>>],
        watcher: &Watcher<'_>,
    ) -> Result<Option<Instant>> {
        let Ok(mut workspace) = self.context.workspaces.take::<u8>(executable.workspace_bytes)
        else {
            return Err(workspace_error(executable));
        };
        if cfg!(debug_assertions) {
            // A float with all its bits set is a NaN, so reading unwritten memory shows in results.
            workspace.fill(u8::MAX);
        }

        let observe: &Observer = &|event| watcher.observe(event);
        let observer = watcher.is_needed().then_some(observe);
        let isa = self.context.target.options.isa;
        let started = self.start_clock();
        match memory::run(executable, isa, inputs, outputs, &mut workspace, observer) {
            Ok(()) => Ok(started),
            Err(Stop::Cancelled) => Err(Error::Cancelled),
            Err(Stop::Failed { step, error }) => {
                Err(executable.labels[step][0].blame(error.into()))
            }
        }
    }
}

/// A view of each of a segment's outputs: the destinations that it delivers to, and then the tensors
/// that were allocated for it. An output that repeats another has none.
fn output_views<'a>(
    segment: &Segment,
    destinations: Option<&'a mut [AnyViewMut]>,
    allocated: &'a mut [Option<AnyTensor>],
) -> SmallVec<[Option<DynViewMut<'a>>; 4]> {
    let mut views = SmallVec::new();
    if let Some(destinations) = destinations {
        for (position, destination) in destinations.iter_mut().enumerate() {
            if segment.delivered.binary_search(&position).is_ok() {
                views.push(Some(destination.reborrow().into()));
            }
        }
    }
    for tensor in allocated {
        views.push(tensor.as_mut().map(|tensor| tensor.view_mut().into()));
    }
    views
}

/// Listens to a program's tasks, to report progress and to record their times.
struct Watcher<'a> {
    executable: &'a Executable,
    /// This is `None` unless the caller wants to know of progress.
    progress: Option<Progress<'a>>,
    /// Each region so far, and when it ended. This is `None` unless the run is recorded.
    events: Option<Mutex<Vec<(Event, Instant)>>>,
}

/// Turns a program's work into progress.
struct Progress<'a> {
    monitor: &'a Monitor<'a>,
    /// The fraction of the run that each nanosecond of predicted time counts for.
    per_nanosecond: f64,
}

impl Watcher<'_> {
    fn is_needed(&self) -> bool {
        self.progress.is_some() || self.events.is_some()
    }

    /// Takes note of a region that has ended. It breaks if the caller cancels the run.
    fn observe(&self, event: Event) -> ControlFlow<()> {
        if let Some(events) = &self.events {
            let ended = Instant::now();
            events.lock().unwrap_or_else(PoisonError::into_inner).push((event, ended));
        }
        if let Some(progress) = &self.progress
            && event.share > 0.0
        {
            let labels = &self.executable.labels[event.step];
            let step_time: f64 = labels.iter().map(|label| label.time).sum();
            return progress.monitor.advance(event.share * step_time * progress.per_nanosecond);
        }
        ControlFlow::Continue(())
    }
}

/// Allocates one of a program's outputs, which the program writes whole.
fn allocate_output(executable: &Executable, position: usize) -> Result<AnyTensor> {
    let output = &executable.outputs[position];
    AnyTensor::for_overwrite(output.element_type, output.layout.clone()).map_err(|_| {
        let bytes = output.layout.len() * output.element_type.size();
        let memory = first_output_memory(executable) + position;
        let culprit = describe_largest_writer(executable, memory);
        Error::Memory(format!("cannot allocate {bytes} bytes for an output{culprit}"))
    })
}

/// The error for a workspace that cannot be allocated.
fn workspace_error(executable: &Executable) -> Error {
    let bytes = executable.workspace_bytes;
    let arena_memory = first_output_memory(executable) + executable.outputs.len();
    let culprit = describe_largest_writer(executable, arena_memory);
    Error::Memory(format!("cannot allocate a workspace of {bytes} bytes{culprit}"))
}

/// The position of the first output among a program's memories.
fn first_output_memory(executable: &Executable) -> usize {
    executable.inputs.len() + executable.constants.len()
}

/// A clause for an error, which names the node with the largest result in one of a program's
/// memories. It is empty if nothing is written there.
fn describe_largest_writer(executable: &Executable, memory: usize) -> String {
    let mut writers = Vec::new();
    for (step, labels) in executable.program.steps().iter().zip(&executable.labels) {
        for place in &step.outputs {
            if place.memory == memory {
                writers.push((&labels[0].name, place));
            }
        }
    }
    match writers.into_iter().max_by_key(|(_, place)| place.layout.len()) {
        Some((name, place)) => {
            format!(
                ": node {name:?} makes {} elements of {}",
                place.layout.len(),
                place.element_type
            )
        }
        None => String::new(),
    }
}
