//! What a model says about its plans and runs.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bandwise_band::program::Work;
use bandwise_band::{Grid, Schedule};
use bandwise_storage::ElementType;

use crate::ir::{Graph, Label, Shape};
use crate::passes::program::Executable;
use crate::passes::segment::Segment;

// The axes of a batch of images, after the batch.
const CHANNELS: usize = 1;
const ROWS: usize = 2;
const COLUMNS: usize = 3;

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
    /// Describes a step whose first result has this type and shape.
    pub(super) fn new(label: &Label, element_type: ElementType, shape: &[usize]) -> Self {
        Self {
            name: label.name.clone(),
            kind: label.kind,
            element_type,
            shape: shape.into(),
            multiply_adds: label.multiply_adds,
            predicted_time: from_nanoseconds(label.time),
            time: None,
        }
    }

    /// Adds the time that the step was measured to take.
    pub(super) fn with_time(self, time: Duration) -> Self {
        Self { time: Some(time), ..self }
    }

    /// The name of the main node that the step comes from.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// What the step computes, such as `Conv`, `Attention` or `Copy`. The names are for people, and
    /// may change.
    pub fn kind(&self) -> &str {
        self.kind
    }

    /// The type of the step's first result.
    pub fn element_type(&self) -> ElementType {
        self.element_type
    }

    /// The shape of the step's first result.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The multiply-adds of the step's convolutions and products, as their definitions count them.
    pub fn multiply_adds(&self) -> u64 {
        self.multiply_adds
    }

    /// The time that the prices predict. It is zero if the step's shape depends on all its data.
    pub fn predicted_time(&self) -> Duration {
        self.predicted_time
    }

    /// The time that the step took, if it comes from [`Model::profile`](crate::Model::profile).
    pub fn time(&self) -> Option<Duration> {
        self.time
    }
}

fn from_nanoseconds(nanoseconds: f64) -> Duration {
    Duration::from_nanos(nanoseconds as u64)
}

/// Describes the stages of the program's step at `position`. A chain has several, and users see each
/// as a step of its own.
pub(super) fn stages_of_step(
    executable: &Executable,
    position: usize,
) -> impl Iterator<Item = StepInfo> {
    let step = &executable.program.steps()[position];
    executable.labels[position].iter().enumerate().map(|(stage, label)| match &step.work {
        Work::Stage { .. } => {
            let output = &step.outputs[0];
            StepInfo::new(label, output.element_type, output.layout.shape())
        }
        Work::Chain(schedule) => {
            let node = &schedule.nodes()[stage];
            StepInfo::new(label, node.element_type, &node.shape)
        }
    })
}

/// Steps that run together, a band of rows at a time. A lone convolution is a chain of one.
///
/// Each image is cut into tiles. Thread groups take the tiles, and each computes the halos of its
/// own. The threads of a group split each band between them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ChainInfo {
    /// The chain's part of [`Summary::steps`].
    pub steps: Range<usize>,
    /// The schedule of each of the chain's steps.
    pub stages: Vec<StageInfo>,
    /// The tiles of an image, down and across.
    pub tiles: [usize; 2],
    /// The number of thread groups.
    pub crews: usize,
    /// The threads in each group.
    pub team: usize,
    /// The bytes in the rolling buffers of all groups together.
    pub ring_bytes: usize,
    /// The time that the prices predict.
    pub predicted_time: Duration,
}

impl ChainInfo {
    /// Describes a program's step, if it is a chain or a convolution. `steps` are its stages, which
    /// start at position `first` among all the plan's.
    fn new(work: &Work, steps: &[StepInfo], first: usize) -> Option<Self> {
        match work {
            Work::Chain(schedule) => Some(Self::of_chain(schedule, steps, first)),
            Work::Stage { grid, workers, .. } if steps[0].kind.starts_with("Conv") => {
                Some(Self::of_convolution(grid, *workers, &steps[0], first))
            }
            Work::Stage { .. } => None,
        }
    }

    fn of_chain(schedule: &Schedule<'_>, steps: &[StepInfo], first: usize) -> Self {
        let mut stages = Vec::with_capacity(steps.len());
        for (position, node) in schedule.scheduled_nodes().iter().enumerate() {
            let overlap = schedule.overlap(position);
            stages.push(StageInfo {
                band_rows: node.band_rows.min(steps[position].shape[ROWS]),
                ring_rows: node.ring().map_or(0, |ring| ring.shape()[ROWS]),
                halo: overlap.halo,
                computed: overlap.computed,
                split: node.split,
            });
        }
        Self {
            steps: first..first + steps.len(),
            stages,
            tiles: schedule.tiles(),
            crews: schedule.groups(),
            team: schedule.group_size(),
            ring_bytes: schedule.rolling_bytes(),
            predicted_time: steps.iter().map(StepInfo::predicted_time).sum(),
        }
    }

    /// Describes a lone convolution in a chain's terms. Its cuts of rows and columns are the tiles,
    /// and the threads that share a tile's channels are a group.
    fn of_convolution(grid: &Grid, workers: usize, step: &StepInfo, position: usize) -> Self {
        let tiles_down = parts_along(grid, ROWS);
        let tiles_across = parts_along(grid, COLUMNS);
        let group_size = parts_along(grid, CHANNELS).min(workers);
        // A lone convolution writes its whole image, so it has no rolling buffer and no halo. Its
        // group cuts a band along the channels, and not along the rows or the columns.
        let stage = StageInfo {
            band_rows: step.shape[ROWS].div_ceil(tiles_down),
            ring_rows: 0,
            halo: [0, 0],
            computed: 1.0,
            split: [group_size, 1, 1],
        };
        Self {
            steps: position..position + 1,
            stages: vec![stage],
            tiles: [tiles_down, tiles_across],
            crews: workers / group_size,
            team: group_size,
            ring_bytes: 0,
            predicted_time: step.predicted_time,
        }
    }
}

/// The number of parts into which a grid cuts an axis.
fn parts_along(grid: &Grid, axis: usize) -> usize {
    match grid.cuts().iter().find(|(cut_axis, _)| *cut_axis == axis) {
        Some((_, partition)) => partition.bands().len(),
        None => 1,
    }
}

/// The schedule of one step of a chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StageInfo {
    /// The number of rows that the step computes at once.
    pub band_rows: usize,
    /// The number of rows in the step's rolling buffer, or 0 if it writes a whole image.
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
    /// Describes the first segment of a model's graph.
    pub(super) fn new(graph: &Graph, segment: &Segment) -> Self {
        let executable = &segment.executable;
        let mut output_shapes = Vec::with_capacity(segment.delivered.len());
        for (&position, output) in segment.delivered.iter().zip(&executable.outputs) {
            let (port, _) = &graph.outputs[position];
            if !port.is_container() {
                output_shapes.push((port.name().to_owned(), output.layout.shape().into()));
            }
        }

        let mut steps = Vec::with_capacity(executable.labels.len());
        let mut chains = Vec::new();
        for (position, step) in executable.program.steps().iter().enumerate() {
            let first = steps.len();
            steps.extend(stages_of_step(executable, position));
            if let Some(chain) = ChainInfo::new(&step.work, &steps[first..], first) {
                chains.push(chain);
            }
        }

        Self {
            workspace_bytes: executable.workspace_bytes + executable.held_bytes,
            predicted_time: from_nanoseconds(executable.predicted_time()),
            steps,
            chains,
            output_shapes,
        }
    }

    /// The time that the prices predict for a run, on the rayon pool that it was compiled in.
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

    /// The shape of an output, or `None` if no such output is a tensor or its shape depends on data.
    pub fn output_shape(&self, name: &str) -> Option<&[usize]> {
        let (_, shape) = self.output_shapes.iter().find(|(output_name, _)| output_name == name)?;
        Some(shape)
    }
}
