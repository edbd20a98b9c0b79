//! What a model says about its plans and runs.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::compile::{Plan, Source};
use crate::graph::Graph;
use crate::net::Shape;
use crate::place::Task;

/// One step of a plan. It may do the work of several of the graph's nodes.
#[derive(Clone, Debug)]
pub struct StepInfo {
    name: Arc<str>,
    kind: &'static str,
    shape: Shape,
    multiply_adds: u64,
    time: Option<Duration>,
}

impl StepInfo {
    pub(crate) fn new(
        name: &Arc<str>,
        kind: &'static str,
        shape: &[usize],
        multiply_adds: u64,
    ) -> Self {
        Self { name: name.clone(), kind, shape: shape.into(), multiply_adds, time: None }
    }

    pub(crate) fn of(task: &Task) -> Self {
        Self::new(&task.name, task.step.kind(), task.outputs[0].layout.shape(), task.multiply_adds)
    }

    pub(crate) fn timed(self, started: Instant) -> Self {
        Self { time: Some(started.elapsed()), ..self }
    }

    /// The name of the main node that it comes from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What it computes, such as `Conv`, `Attention` or `Copy`. The names are for people, and may
    /// change.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The shape of its first result.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The multiply-adds of its convolutions and matrix products, as their definitions count them.
    pub fn multiply_adds(&self) -> u64 {
        self.multiply_adds
    }

    /// How long it took, if it comes from [`Model::profile`](crate::Model::profile).
    pub fn time(&self) -> Option<Duration> {
        self.time
    }
}

/// What a run on inputs of certain shapes will do, from [`Model::compile`](crate::Model::compile).
#[derive(Clone, Debug)]
pub struct Summary {
    workspace_bytes: usize,
    steps: Vec<StepInfo>,
    output_shapes: Vec<(String, Shape)>,
}

impl Summary {
    pub(crate) fn new(graph: &Graph, plan: &Plan) -> Self {
        let schedule = &plan.schedule;
        let mut output_shapes = Vec::new();
        for ((port, _), source) in graph.outputs.iter().zip(&plan.tail.outputs) {
            if let Source::Schedule(position) = *source {
                output_shapes
                    .push((port.name().to_owned(), schedule.outputs[position].1.shape().into()));
            }
        }
        let steps = schedule.tasks.iter().map(StepInfo::of).collect();
        Self { workspace_bytes: schedule.workspace_bytes, steps, output_shapes }
    }

    /// The memory that a run needs for its intermediate results.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// The steps, in order. Nodes whose shapes depend on data are not among them.
    pub fn steps(&self) -> &[StepInfo] {
        &self.steps
    }

    /// The shape of an output, or `None` if there is no such output or its shape depends on data.
    pub fn output_shape(&self, name: &str) -> Option<&[usize]> {
        self.output_shapes.iter().find(|(other, _)| other == name).map(|(_, shape)| &shape[..])
    }
}
