//! Band chains: runs of local operations that carry a few rows at a time through all their layers.
//!
//! | Module | Job |
//! |---|---|
//! | `operation`, `survey`, `stages` | What may be chained, and what a chain computes |
//! | `walk`, `tiling` | Regions, their order, and the rings between stages |
//! | `cost`, `search`, `cut` | The price of a schedule, the best tiling, and where chains end |
//! | `run`, `deal`, `compute` | Threads, and the calls to the kernels |

mod compute;
mod cost;
mod cut;
mod deal;
mod describe;
mod operation;
mod run;
mod search;
mod stages;
mod survey;
#[cfg(test)]
mod tests;
mod tiling;
mod walk;

use std::borrow::Cow;

use bandwise_view::Layout;
pub(crate) use cost::overlapped;
use cost::{Pricing, Split, Tile};
use cut::Cutter;
use operation::Operation;
use stages::{Source, Stage, Stages};
use survey::Survey;
use tiling::{Ring, Tiling};

use crate::error::Fault;
use crate::net::{Net, Node};
use crate::options::Options;
use crate::report::StepInfo;
use crate::step::{Call, Order, Step};

/// Stages with their schedule. Each list has an entry for each stage.
#[derive(Debug)]
pub(crate) struct Chain {
    stages: Stages,
    tiling: Tiling,
    bands: Vec<usize>,
    rings: Vec<Ring>,
    splits: Vec<Split>,
    /// The most columns in a tile.
    widths: Vec<usize>,
    pub(crate) steps: Vec<StepInfo>,
    /// The predicted time, in nanoseconds.
    pub(crate) time: f64,
}

/// Replaces a net's convolutions, and the local operations around them, by chains.
pub(crate) struct Chainer<'a> {
    survey: Survey<'a>,
    options: &'a Options,
    workers: usize,
    model_bytes: f64,
}

impl<'a> Chainer<'a> {
    pub(crate) fn new(net: &'a Net, options: &'a Options, workers: usize) -> Self {
        let survey = Survey::new(net);
        let members = survey.runs.iter().flatten();
        let channels = |position: usize| net.shape(net.nodes[position].outputs[0])[1];
        let filters =
            members.map(|member| member.operation.weight_bytes(channels(member.position)));
        let model_bytes = filters.sum();
        Self { survey, options, workers, model_bytes }
    }

    /// Whether there is any choice to make.
    pub(crate) fn is_idle(&self) -> bool {
        self.survey.runs.is_empty()
    }

    /// The fastest net whose workspace is estimated at `limit` bytes or less, or else the leanest.
    pub(crate) fn chained(&self, limit: f64) -> Cow<'a, Net> {
        if self.is_idle() {
            return Cow::Borrowed(self.survey.net);
        }
        let Self { ref survey, options, workers, model_bytes } = *self;
        let cutter = Cutter { survey, options, workers, limit, model_bytes };
        let mut nodes: Vec<Option<Node>> = survey.net.nodes.iter().cloned().map(Some).collect();
        for run in &survey.runs {
            for (members, tiling) in cutter.cut(run) {
                let members = &run[members];
                if matches!(members, [one] if !matches!(*one.operation, Operation::Conv(..))) {
                    continue;
                }
                let stages = Stages::new(survey, members);
                let (inputs, outputs) = (stages.inputs.clone(), stages.outputs.clone());
                let chain = Chain::new(survey.net, stages, tiling, options, model_bytes);
                members.iter().for_each(|member| nodes[member.position] = None);
                let name = survey.net.nodes[members[0].position].name.clone();
                nodes[members[0].position] =
                    Some(Node { name, kind: chain.into(), inputs, outputs });
            }
        }
        let Net { values, inputs, outputs, .. } = survey.net;
        let (values, inputs, outputs) = (values.clone(), inputs.clone(), outputs.clone());
        let mut net = Net { nodes: nodes.into_iter().flatten().collect(), values, inputs, outputs };
        net.prune();
        Cow::Owned(net)
    }
}

impl Chain {
    fn new(net: &Net, stages: Stages, tiling: Tiling, options: &Options, model_bytes: f64) -> Self {
        let bands = stages.bands(tiling.band);
        let (rings, widths) = stages.rings(tiling, &bands);
        let [rows, columns] = [0, 1].map(|axis| stages.typical_ranges(axis, tiling.tiles[axis]));
        let tile = Tile { rows: &rows, columns: &columns, bands: &bands, rings: &rings };
        let (mut splits, mut steps) = (Vec::new(), Vec::new());
        let pricing = Pricing { prices: &options.prices, stages: &stages, model_bytes };
        let time = pricing.time(tiling, &tile, |split, time| {
            steps.push(stages.list[splits.len()].describe(net, stages.batch).predicted(time));
            splits.push(split);
        });
        Self { stages, tiling, bands, rings, splits, widths, steps, time }
    }

    /// The scratch of all workers, given which stages have operands that are not channels-last.
    fn workers_len(&self, is_staged: impl Fn(&Stage) -> bool) -> usize {
        let each = self.stages.list.iter().enumerate().map(|(at, stage)| {
            stage.scratch_len([self.bands[at], self.widths[at]], &self.rings, is_staged(stage))
        });
        each.max().unwrap_or(0).saturating_mul(self.tiling.crews * self.tiling.team)
    }

    fn rings_len(&self) -> usize {
        let crew = self.rings.iter().map(|ring| ring.len()).fold(0, usize::saturating_add);
        crew.saturating_mul(self.tiling.crews)
    }
}

impl Step for Chain {
    fn kind(&self) -> &'static str {
        "Chain"
    }

    fn order(&self, _: usize) -> Order {
        Order::ChannelsLast
    }

    fn scratch_len(&self) -> usize {
        self.rings_len().saturating_add(self.workers_len(|_| false))
    }

    fn scratch_len_for(&self, inputs: &[&Layout], outputs: &[&Layout]) -> usize {
        let is_planar = |layout: &Layout| layout.shape()[1] > 1 && layout.strides()[1] != 1;
        let is_staged = |stage: &Stage| {
            let mut sources = stage.operands.iter().flatten().map(|(source, _)| *source);
            stage.output.is_some_and(|at| is_planar(outputs[at]))
                || sources
                    .any(|source| matches!(source, Source::Input(at) if is_planar(inputs[at])))
        };
        self.rings_len().saturating_add(self.workers_len(is_staged))
    }

    fn multiply_adds(&self, _: &Net, _: &Node) -> u64 {
        self.steps.iter().map(StepInfo::multiply_adds).fold(0, u64::saturating_add)
    }

    fn run(&self, call: Call) -> Result<(), Fault> {
        self.execute(call)
    }
}
