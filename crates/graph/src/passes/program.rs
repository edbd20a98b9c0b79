//! Cuts each placed step into tasks, and hands them all to the executor as one program.

use std::sync::Arc;

use bandwise_band::raw::{self, Program, Work};
use bandwise_plan::raw::{Operand, Staged};
use bandwise_plan::{Grid, Planner};
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use smallvec::SmallVec;

use super::place::{Place, Placement, Root, Step, What, check_bounds};
use crate::error::Result;
use crate::ir::Label;

/// A placement with its steps cut and priced.
pub(super) struct Planned {
    placement: Placement,
    /// The work of each step, and the scratch of each of its workers.
    work: Vec<(Work, usize)>,
    /// The placement's arena, the scratch of all workers, and what the plan holds.
    pub(super) workspace_bytes: usize,
    held_bytes: usize,
}

/// Everything that a run of a net needs, but for the memory itself.
///
/// The program's memories are the inputs, the constants, the outputs and the arena, in this order.
#[derive(Debug)]
pub(crate) struct Executable {
    pub(crate) program: Program,
    /// For each step, one for each of its stages.
    pub(crate) labels: Vec<SmallVec<[Label; 1]>>,
    /// The layouts that the inputs and outputs must have.
    pub(crate) inputs: Vec<(ElementType, Layout)>,
    pub(crate) outputs: Vec<(ElementType, Layout)>,
    pub(crate) constants: Vec<AnyTensor>,
    pub(crate) arena_bytes: usize,
    /// The arena and the scratch, which a run borrows.
    pub(crate) workspace_bytes: usize,
    /// Folded constants and tables.
    pub(crate) held_bytes: usize,
}

impl Executable {
    /// The predicted time, in nanoseconds.
    pub(crate) fn time(&self) -> f64 {
        self.labels.iter().flatten().map(|label| label.time).sum()
    }
}

fn layouts(places: &[Place]) -> impl Iterator<Item = &Layout> + Clone {
    places.iter().map(|place| &place.layout)
}

fn operand((index, place): (usize, &Place)) -> Operand<'_> {
    Operand::new(index, place.element_type.size(), &place.layout)
}

impl Planned {
    pub(super) fn new(
        mut placement: Placement,
        planner: Planner,
        workers: usize,
        held_bytes: usize,
    ) -> Self {
        let mut work: Vec<(Work, usize)> = Vec::with_capacity(placement.steps.len());
        for Step { what, labels, inputs, outputs } in &mut placement.steps {
            let stage = match what {
                What::Stage(stage) => stage,
                What::Chain(schedule) => {
                    let [read, written] = [inputs, outputs].map(|it| Vec::from_iter(layouts(it)));
                    let scratch = schedule.scratch_bytes(&read, &written);
                    work.push((Work::Chain(schedule.clone()), scratch));
                    continue;
                }
            };
            let planner = match work.last() {
                Some((Work::Stage(_, previous, _), _)) => planner.after(previous),
                _ => planner,
            };
            let operands: SmallVec<[_; 4]> = inputs.iter().enumerate().map(operand).collect();
            let staged =
                Staged { stage: &**stage, inputs: &operands, output: operand((0, &outputs[0])) };
            let plan = planner.plan(&staged);
            labels[0].time =
                plan.time() + if plan.is_parallel() { 0.0 } else { planner.meeting(2) };
            let grid: Grid = plan.into_grid();
            let scratch = grid.scratch_bytes(&**stage, layouts(outputs).chain(layouts(inputs)));
            let workers = workers.min(grid.tiles());
            work.push((Work::Stage(Arc::clone(stage), grid, workers), scratch));
        }
        let scratch =
            Program::scratch_bytes(work.iter().map(|(work, bytes)| (work.size()[1], *bytes)));
        let workspace_bytes = scratch
            .into_iter()
            .chain([held_bytes])
            .fold(placement.arena_bytes, usize::saturating_add);
        Self { placement, work, workspace_bytes, held_bytes }
    }

    pub(super) fn time(&self) -> f64 {
        self.placement.steps.iter().flat_map(|step| &step.labels).map(|label| label.time).sum()
    }

    pub(super) fn executable(self) -> Result<Executable> {
        check_bounds(&self.placement)?;
        let Placement { steps, constants, offsets, arena_bytes, inputs, outputs } = self.placement;
        debug_assert!(arena_bytes.is_multiple_of(ALIGNMENT) || arena_bytes > isize::MAX as usize);
        let read_only = inputs.len() + constants.len();
        let addressed = |Place { root, element_type, layout }: Place| {
            let (memory, start) = match root {
                Root::Input(at) => (at, 0),
                Root::Constant(at) => (inputs.len() + at, 0),
                Root::Output(at) => (read_only + at, 0),
                Root::Slot(slot) => (read_only + outputs.len(), offsets[slot]),
            };
            raw::Place { memory, start, element_type, layout }
        };
        let step = |(step, (work, scratch_bytes)): (Step, _)| {
            let [inputs, outputs] =
                [step.inputs, step.outputs].map(|it| it.into_iter().map(addressed).collect());
            (raw::Step { work, inputs, outputs, scratch_bytes }, step.labels)
        };
        let (steps, labels) = steps.into_iter().zip(self.work).map(step).unzip();
        let (program, held_bytes) = (Program::new(steps, read_only), self.held_bytes);
        let workspace_bytes = self.workspace_bytes - held_bytes;
        Ok(Executable {
            program,
            labels,
            inputs,
            outputs,
            constants,
            arena_bytes,
            workspace_bytes,
            held_bytes,
        })
    }
}
