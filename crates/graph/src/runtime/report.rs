//! What a model says about its plans and runs.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bandwise_band::raw::{Event, Work};
use bandwise_storage::ElementType;

use crate::ir::{Graph, Label, Shape};
use crate::passes::program::Executable;
use crate::passes::segment::Segment;

/// One step of a plan. It may do the work of several of the graph's nodes.
#[derive(Clone, Debug)]
pub struct StepInfo {
    name: Arc<str>,
    kind: &'static str,
    element_type: ElementType,
    shape: Shape,
    multiply_adds: u64,
    predicted_time: Duration,
    time: Option<Duration>,
}

impl StepInfo {
    pub(super) fn taking(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    pub(super) fn new(
        Label { name, kind, multiply_adds, time }: &Label,
        element_type: ElementType,
        shape: &[usize],
    ) -> Self {
        let (name, multiply_adds, predicted_time) = (name.clone(), *multiply_adds, duration(*time));
        Self {
            name,
            kind,
            element_type,
            shape: shape.into(),
            multiply_adds,
            predicted_time,
            time: None,
        }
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

    /// The type of its first result.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The shape of its first result.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The multiply-adds of its convolutions and matrix products, as their definitions count them.
    pub fn multiply_adds(&self) -> u64 {
        self.multiply_adds
    }

    /// How long the prices say that it takes. It is zero if its own shape depends on all its data.
    pub fn predicted_time(&self) -> Duration {
        self.predicted_time
    }

    /// How long it took, if it comes from [`Model::profile`](crate::Model::profile).
    pub fn time(&self) -> Option<Duration> {
        self.time
    }
}

fn duration(nanoseconds: f64) -> Duration {
    Duration::from_nanos(nanoseconds as u64)
}

/// The stages of one step of a program.
fn stages(executable: &Executable, at: usize) -> impl Iterator<Item = StepInfo> {
    let step = &executable.program.steps()[at];
    executable.labels[at].iter().enumerate().map(|(stage, label)| match &step.work {
        Work::Stage(..) => {
            StepInfo::new(label, step.outputs[0].element_type, step.outputs[0].layout.shape())
        }
        Work::Chain(schedule) => StepInfo::new(
            label,
            schedule.nodes()[stage].element_type,
            &schedule.nodes()[stage].shape,
        ),
    })
}

/// Steps overlap, so each is given the time from the end of those before it to its own. A chain's
/// is shared out by what the workers spent on each stage.
pub(super) fn timed(
    executable: &Executable,
    mut clock: Instant,
    events: &[(Event, Instant)],
) -> Vec<StepInfo> {
    let mut spent: Vec<_> =
        executable.labels.iter().map(|it| (clock, vec![0.0; it.len()])).collect();
    for (event, ended) in events {
        let (end, stages) = &mut spent[event.step];
        *end = (*end).max(*ended);
        stages[event.stage] += (*ended - event.started.unwrap_or(*ended)).as_secs_f64();
    }
    let mut steps = Vec::new();
    for (at, (end, spent)) in spent.into_iter().enumerate() {
        let time = end.saturating_duration_since(clock);
        let all = spent.iter().sum::<f64>().max(1e-9);
        let timed = |(step, spent): (StepInfo, f64)| step.taking(time.mul_f64(spent / all));
        steps.extend(stages(executable, at).zip(spent).map(timed));
        clock = clock.max(end);
    }
    steps
}

/// Steps that run together, a band of rows at a time. A lone convolution is a chain of one.
///
/// Each image is cut into tiles. Thread groups take the tiles, and each computes the halos of its
/// own. The threads of a group split each band between them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChainInfo {
    /// Its part of [`Summary::steps`].
    pub steps: Range<usize>,
    /// The schedule of each of those steps.
    pub stages: Vec<StageInfo>,
    /// The tiles of an image, down and across.
    pub tiles: [usize; 2],
    /// The number of thread groups.
    pub crews: usize,
    /// The threads in each group.
    pub team: usize,
    /// The rolling buffers of all groups together.
    pub ring_bytes: usize,
    /// How long the prices say that it takes.
    pub predicted_time: Duration,
}

impl ChainInfo {
    /// For the work of the steps from `first` on, if that is a chain or a convolution.
    fn of(work: &Work, steps: &[StepInfo], first: usize) -> Option<Self> {
        let (stages, (tiles, crews, team), ring_bytes) = match work {
            Work::Chain(schedule) => {
                let stage = |(at, placed): (usize, &bandwise_band::raw::Placed)| {
                    let (halo, computed) = schedule.overlap(at);
                    let ring_rows = placed.ring().map_or(0, |ring| ring.shape()[2]);
                    let band_rows = placed.band.min(steps[first + at].shape[2]);
                    StageInfo { band_rows, ring_rows, halo, computed, split: placed.split }
                };
                let stages = schedule.placed().iter().enumerate().map(stage).collect();
                (stages, schedule.division(), schedule.rolling_bytes())
            }
            Work::Stage(_, grid, workers) if steps[first].kind.starts_with("Conv") => {
                let along = |axis| grid.cuts().iter().find(|cut| cut.0 == axis);
                let cut = |axis| along(axis).map_or(1, |cut| cut.1.bands().len());
                let (team, band_rows) =
                    (cut(1).min(*workers), steps[first].shape[2].div_ceil(cut(2)));
                let (ring_rows, halo, split) = (0, [0; 2], [team, 1, 1]);
                let stage = StageInfo { band_rows, ring_rows, halo, computed: 1.0, split };
                (vec![stage], ([cut(2), cut(3)], workers / team, team), 0)
            }
            Work::Stage(..) => return None,
        };
        let predicted_time = steps[first..].iter().map(StepInfo::predicted_time).sum();
        let steps = first..steps.len();
        Some(Self { steps, stages, tiles, crews, team, ring_bytes, predicted_time })
    }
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
    /// Into how many parts a thread group cuts the channels, rows and columns of a band.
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
    pub(super) fn new(graph: &Graph, Segment { executable, delivered, .. }: &Segment) -> Self {
        let names = delivered.iter().map(|&at| graph.outputs[at].0.name().to_owned());
        let shapes = executable.outputs.iter().map(|(_, layout)| layout.shape().into());
        let output_shapes = names.zip(shapes).collect();
        let (mut steps, mut chains) = (Vec::with_capacity(executable.labels.len()), Vec::new());
        for (at, step) in executable.program.steps().iter().enumerate() {
            let first = steps.len();
            steps.extend(stages(executable, at));
            chains.extend(ChainInfo::of(&step.work, &steps, first));
        }
        let (workspace_bytes, predicted_time) =
            (executable.workspace_bytes + executable.held_bytes, duration(executable.time()));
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

    /// The memory that a run needs for its intermediate results, with the constants and tables that
    /// were made for these shapes.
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
