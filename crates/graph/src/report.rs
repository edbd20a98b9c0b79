//! What a model says about its plans and runs.

use std::ops::Range;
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
    predicted_time: Duration,
    time: Option<Duration>,
}

impl StepInfo {
    pub(crate) fn new(
        name: &Arc<str>,
        kind: &'static str,
        shape: &[usize],
        multiply_adds: u64,
    ) -> Self {
        Self {
            name: name.clone(),
            kind,
            shape: shape.into(),
            multiply_adds,
            predicted_time: Duration::ZERO,
            time: None,
        }
    }

    pub(crate) fn of(task: &Task) -> Self {
        Self::new(&task.name, task.step.kind(), task.outputs[0].layout.shape(), task.multiply_adds)
            .predicted(task.time)
    }

    pub(crate) fn timed(self, started: Instant) -> Self {
        self.took(started.elapsed())
    }

    pub(crate) fn took(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    pub(crate) fn predicted(self, nanoseconds: f64) -> Self {
        Self { predicted_time: duration(nanoseconds), ..self }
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

    /// How long the prices say that it takes. It is zero if its shape depends on data.
    pub fn predicted_time(&self) -> Duration {
        self.predicted_time
    }

    /// How long it took, if it comes from [`Model::profile`](crate::Model::profile).
    pub fn time(&self) -> Option<Duration> {
        self.time
    }
}

pub(crate) fn duration(nanoseconds: f64) -> Duration {
    Duration::from_nanos(nanoseconds as u64)
}

/// Steps that run together, a band of rows at a time. A lone convolution is a chain of one.
///
/// Each image is cut into tiles. Crews of workers take the tiles in turn, and each computes the
/// halos of its own. The workers of a crew, its team, split each band between them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChainInfo {
    /// Its part of [`Summary::steps`].
    pub steps: Range<usize>,
    /// The schedule of each of those steps.
    pub stages: Vec<StageInfo>,
    /// The tiles of an image, down and across.
    pub tiles: [usize; 2],
    /// The number of crews.
    pub crews: usize,
    /// The workers in each crew.
    pub team: usize,
    /// The rolling buffers of all crews together.
    pub ring_bytes: usize,
    /// How long the prices say that it takes.
    pub predicted_time: Duration,
}

/// The schedule of one step of a chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageInfo {
    /// The rows that it computes at once.
    pub band_rows: usize,
    /// The rows of its rolling buffer, or 0 if it writes a whole image.
    pub ring_rows: usize,
    /// The most rows and columns that a tile computes beyond one side of its own share.
    pub halo: [usize; 2],
    /// The pixels that all tiles compute, as a multiple of the image's.
    pub computed: f64,
    /// Into how many parts a team cuts the channels, rows and columns of a band.
    pub split: [usize; 3],
}

/// What a run on inputs of certain shapes will do, from [`Model::compile`](crate::Model::compile).
#[derive(Clone, Debug)]
pub struct Summary {
    workspace_bytes: usize,
    predicted_time: Duration,
    steps: Vec<StepInfo>,
    chains: Vec<ChainInfo>,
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
        let (mut steps, mut chains) = (Vec::new(), Vec::new());
        for task in &schedule.tasks {
            match task.chain() {
                Some(chain) => {
                    chains.push(chain.describe(steps.len()));
                    steps.extend_from_slice(&chain.steps);
                }
                None => steps.push(StepInfo::of(task)),
            }
        }
        let (workspace_bytes, predicted_time) =
            (schedule.workspace_bytes, duration(schedule.time()));
        Self { workspace_bytes, predicted_time, steps, chains, output_shapes }
    }

    /// How long the prices say that a run takes, on the rayon pool that it was compiled in.
    pub fn predicted_time(&self) -> Duration {
        self.predicted_time
    }

    /// The chains, in order.
    pub fn chains(&self) -> &[ChainInfo] {
        &self.chains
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
