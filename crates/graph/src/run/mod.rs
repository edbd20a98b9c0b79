//! Runs a plan.

mod bounds;
mod memory;

use std::sync::Mutex;
use std::time::Instant;

use bandwise_storage::{Buffer, ElementType, ScratchPool, with_element_type};
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut, Tensor};
use bandwise_view::Layout;
pub(crate) use bounds::check_bounds;
use memory::Memory;
pub(crate) use memory::same_steps;
use smallvec::SmallVec;

use crate::compile::{Plan, Source};
use crate::error::{Error, Fault, Result};
use crate::graph::Graph;
use crate::monitor::{Meter, Monitor};
use crate::options::Target;
use crate::place::{Root, Schedule};
use crate::{Port, StepInfo, operators};

/// One run of a plan.
pub(crate) struct Run<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) target: &'a Target,
    pub(crate) plan: &'a Plan,
    pub(crate) workspaces: &'a ScratchPool,
    pub(crate) monitor: Option<&'a Monitor<'a>>,
    /// Where to record each step, if anywhere.
    pub(crate) profile: Option<&'a mut Vec<StepInfo>>,
}

impl Run<'_> {
    /// Runs into `given`, which holds a tensor for each of the model's outputs or is empty. In the
    /// second case it returns the outputs.
    pub(crate) fn start(
        self,
        inputs: &[AnyView],
        given: &mut [AnyViewMut],
    ) -> Result<Vec<AnyTensor>> {
        // From outside the pool, every parallel step would have to wake a worker and sleep.
        if self.plan.schedule.is_heavy && rayon::current_num_threads() > 1 {
            rayon::scope(|_| self.all(inputs, given))
        } else {
            self.all(inputs, given)
        }
    }

    fn all(mut self, inputs: &[AnyView], given: &mut [AnyViewMut]) -> Result<Vec<AnyTensor>> {
        let Plan { schedule, tail } = self.plan;
        let is_scheduled = |source: &&Source| matches!(source, Source::Schedule(_));
        let in_place = tail.outputs.iter().take(given.len()).filter(is_scheduled).count();
        let fresh = (in_place..schedule.outputs.len()).map(|at| new_output(schedule, at));
        let mut fresh = fresh.collect::<Result<Vec<_>>>()?;
        let callers =
            given.iter_mut().zip(&tail.outputs).filter(|(_, source)| is_scheduled(source));
        let views = callers
            .map(|(view, _)| view.reborrow())
            .chain(fresh.iter_mut().map(AnyTensor::view_mut));
        self.tasks(inputs, &mut views.collect::<SmallVec<[_; 4]>>())?;

        let handed_over = fresh.split_off(fresh.len() - tail.handed_over.len());
        let mut started = Instant::now();
        let late = tail.run(self.graph, self.target, handed_over, &mut |position, result| {
            if let Some(profile) = &mut self.profile {
                let node = &self.graph.nodes[position];
                let kind = operators::lookup(&node.op).name();
                profile.push(StepInfo::new(&node.name, kind, result.shape(), 0).timed(started));
                started = Instant::now();
            }
        })?;

        let (mut early, mut outputs) = (fresh.into_iter(), Vec::new());
        for (position, source) in tail.outputs.iter().enumerate() {
            let port = &self.graph.outputs[position].0;
            let blame = |fault: Fault| fault.at(port.name(), "Output");
            match (*source, given.get_mut(position)) {
                (Source::Schedule(_), _) => outputs.extend(early.next()),
                (Source::Tail(value), None) => {
                    outputs.push(late[&value].to_row_major().map_err(|error| blame(error.into()))?);
                }
                (Source::Tail(value), Some(view)) => {
                    check_output_shape(port, late[&value].shape(), view.shape())?;
                    let executor = &self.target.executor;
                    crate::alias::copy(executor, late[&value].view(), view.reborrow())
                        .map_err(blame)?;
                }
            }
        }
        Ok(outputs)
    }

    fn tasks(&mut self, inputs: &[AnyView], outputs: &mut [AnyViewMut]) -> Result<()> {
        let schedule = &self.plan.schedule;
        let workspace = self.workspaces.take::<u8>(schedule.workspace_bytes);
        let mut workspace = workspace.map_err(|_| no_workspace(schedule))?;
        if cfg!(debug_assertions) {
            // All ones is a NaN, so that reading what was never written shows in the results.
            workspace.fill(u8::MAX);
        }
        let mut memory = Memory::new(schedule, inputs, outputs, &mut workspace);
        let (monitor, mut done) = (self.monitor, 0.0);
        let total = if monitor.is_some() { schedule.time().max(1.0) } else { 1.0 };
        for (position, task) in schedule.tasks.iter().enumerate() {
            let blame = |fault: Fault| fault.at(&task.name, task.step.kind());
            monitor.map_or(Ok(()), |monitor| monitor.report(|_| done)).map_err(blame)?;
            let stages = task.chain().filter(|_| self.profile.is_some());
            let spent = stages.map(|chain| Mutex::new(vec![0.0; chain.steps.len()]));
            let meter = Meter { monitor, weight: task.time / total, spent: spent.as_ref() };
            let started = self.profile.is_some().then(Instant::now);
            memory.run(position, &self.target.executor, meter).map_err(blame)?;
            done += meter.weight;
            let (Some(profile), Some(started)) = (&mut self.profile, started) else { continue };
            match stages.zip(spent.and_then(|spent| spent.into_inner().ok())) {
                Some((chain, spent)) => {
                    profile.extend(chain.timed_steps(&spent, started.elapsed()))
                }
                None => profile.push(StepInfo::of(task).timed(started)),
            }
        }
        monitor.map_or(Ok(()), |monitor| monitor.report(|_| 1.0)).map_err(|_| Error::Cancelled)
    }
}

fn new_output(schedule: &Schedule, position: usize) -> Result<AnyTensor> {
    fn allocate(element_type: ElementType, layout: &Layout) -> Result<AnyTensor, Fault> {
        with_element_type!(element_type, T => {
            let buffer = Buffer::<T>::for_overwrite(layout.len())?;
            Ok(Tensor::from_buffer(buffer, layout.clone())?.into())
        })
    }
    let (element_type, layout) = &schedule.outputs[position];
    allocate(*element_type, layout).map_err(|_| {
        let bytes = layout.len() * element_type.size();
        let culprit = largest_writer(schedule, |root| root == Root::Output(position));
        Error::Memory(format!("cannot allocate {bytes} bytes for an output{culprit}"))
    })
}

fn no_workspace(schedule: &Schedule) -> Error {
    let culprit = largest_writer(schedule, |root| matches!(root, Root::Slot(_)));
    let bytes = schedule.workspace_bytes;
    Error::Memory(format!("cannot allocate a workspace of {bytes} bytes{culprit}"))
}

/// A clause that names the node with the largest result in the chosen memory.
fn largest_writer(schedule: &Schedule, chosen: impl Fn(Root) -> bool) -> String {
    let written =
        schedule.tasks.iter().flat_map(|task| task.outputs.iter().map(move |at| (task, at)));
    let largest = written.filter(|(_, at)| chosen(at.root)).max_by_key(|(_, at)| at.layout.len());
    largest.map_or_else(String::new, |(task, place)| {
        format!(
            ": node {:?} makes {} elements of {}",
            task.name,
            place.layout.len(),
            place.element_type
        )
    })
}

pub(crate) fn check_output_shape(port: &Port, shape: &[usize], given: &[usize]) -> Result<()> {
    if shape == given {
        return Ok(());
    }
    let name = port.name();
    Err(Error::Output(format!(
        "output {name:?} has shape {shape:?}, but was given room for {given:?}"
    )))
}
