//! Cuts each placed step into tasks, and hands them all to the executor as one program.

use std::sync::Arc;

use bandwise_band::program::{self, Program, StepScratch, Work};
use bandwise_band::{Schedule, Stage};
use bandwise_plan::{Operand, Planner, StageOperation};
use bandwise_storage::ALIGNMENT;
use bandwise_tensor::AnyTensor;
use bandwise_view::Layout;
use smallvec::SmallVec;

use super::place::{Computation, Place, Placement, Root, Step, TensorType, check_bounds};
use crate::error::Result;
use crate::ir::Label;

/// Everything that a run of a net needs, except for the memory itself.
///
/// The program's memories are the inputs, the constants, the outputs and the arena, in this order.
#[derive(Debug)]
pub(crate) struct Executable {
    pub(crate) program: Program,
    /// For each step, a label for each of its stages.
    pub(crate) labels: Vec<SmallVec<[Label; 1]>>,
    /// The element types and layouts that the inputs must have.
    pub(crate) inputs: Vec<TensorType>,
    /// The element types and layouts that the outputs must have.
    pub(crate) outputs: Vec<TensorType>,
    pub(crate) constants: Vec<AnyTensor>,
    /// The bytes at the start of the workspace that hold intermediate values.
    pub(crate) arena_bytes: usize,
    /// The bytes that a run borrows: the arena, and then the scratch of all workers.
    pub(crate) workspace_bytes: usize,
    /// The bytes of the folded constants and tables that the executable holds between runs.
    pub(crate) held_bytes: usize,
}

impl Executable {
    /// The predicted time of a run, in nanoseconds.
    pub(crate) fn predicted_time(&self) -> f64 {
        self.labels.iter().flatten().map(|label| label.time).sum()
    }
}

/// A placed net whose steps are cut and priced. Several may be compared, and the one that is chosen
/// becomes an [`Executable`].
pub(super) struct NetPlan {
    placement: Placement,
    /// A plan for each of the placement's steps.
    steps: Vec<StepPlan>,
    /// The bytes of folded constants and tables.
    held_bytes: usize,
    /// The bytes that count towards the memory limit: the arena, the scratch and the held bytes.
    pub(super) total_bytes: usize,
}

impl NetPlan {
    pub(super) fn new(
        mut placement: Placement,
        planner: Planner,
        workers: usize,
        held_bytes: usize,
    ) -> Self {
        let mut steps: Vec<StepPlan> = Vec::with_capacity(placement.steps.len());
        for step in &mut placement.steps {
            let plan = match &step.computation {
                Computation::Chain(schedule) => StepPlan::for_chain(step, schedule),
                Computation::Stage(stage) => {
                    // A stage is slower if it is cut differently from the stage before it, so
                    // the planner is told the previous grid.
                    let planner = match steps.last().map(|previous| &previous.work) {
                        Some(Work::Stage { grid, .. }) => planner.after(grid),
                        _ => planner,
                    };
                    let stage = Arc::clone(stage);
                    StepPlan::for_stage(step, stage, planner, workers)
                }
            };
            steps.push(plan);
        }

        let mut total_bytes = placement.arena_bytes.saturating_add(held_bytes);
        for worker_bytes in Program::scratch_bytes(steps.iter().map(StepPlan::scratch)) {
            total_bytes = total_bytes.saturating_add(worker_bytes);
        }
        Self { placement, steps, held_bytes, total_bytes }
    }

    /// The predicted time of a run, in nanoseconds.
    pub(super) fn predicted_time(&self) -> f64 {
        self.placement.steps.iter().flat_map(|step| &step.labels).map(|label| label.time).sum()
    }

    /// Checks the placement, and builds the program.
    pub(super) fn into_executable(self) -> Result<Executable> {
        check_bounds(&self.placement)?;
        let Placement { steps, constants, slot_offsets, arena_bytes, inputs, outputs } =
            self.placement;
        debug_assert!(arena_bytes.is_multiple_of(ALIGNMENT) || arena_bytes > isize::MAX as usize);

        let read_only_memories = inputs.len() + constants.len();
        let memories = MemoryMap {
            first_constant: inputs.len(),
            first_output: read_only_memories,
            arena: read_only_memories + outputs.len(),
            slot_offsets,
        };
        let mut program_steps = Vec::with_capacity(steps.len());
        let mut labels = Vec::with_capacity(steps.len());
        for (step, plan) in steps.into_iter().zip(self.steps) {
            program_steps.push(program::Step {
                work: plan.work,
                inputs: step.inputs.into_iter().map(|place| memories.locate(place)).collect(),
                outputs: step.outputs.into_iter().map(|place| memories.locate(place)).collect(),
                scratch_bytes: plan.scratch_bytes,
            });
            labels.push(step.labels);
        }

        Ok(Executable {
            program: Program::new(program_steps, read_only_memories),
            labels,
            inputs,
            outputs,
            constants,
            arena_bytes,
            workspace_bytes: self.total_bytes - self.held_bytes,
            held_bytes: self.held_bytes,
        })
    }
}

/// How one step is cut into tasks.
struct StepPlan {
    work: Work,
    /// The bytes of scratch that each of the step's workers needs.
    scratch_bytes: usize,
}

impl StepPlan {
    /// The plan of a chain, which was cut and priced when it was formed.
    fn for_chain(step: &Step, schedule: &Arc<Schedule<'static>>) -> Self {
        let input_layouts: Vec<&Layout> = layouts(&step.inputs).collect();
        let output_layouts: Vec<&Layout> = layouts(&step.outputs).collect();
        let scratch_bytes = schedule.scratch_bytes(&input_layouts, &output_layouts);
        Self { work: Work::Chain(Arc::clone(schedule)), scratch_bytes }
    }

    /// Cuts a single stage into tiles, and writes its predicted time to the step's label.
    fn for_stage(step: &mut Step, stage: Arc<dyn Stage>, planner: Planner, workers: usize) -> Self {
        let inputs: SmallVec<[Operand<'_>; 4]> =
            step.inputs.iter().enumerate().map(|(index, place)| operand(index, place)).collect();
        let output = operand(0, &step.outputs[0]);
        let plan = planner.plan(&StageOperation { stage: &*stage, inputs: &inputs, output });

        // The time of a parallel plan includes its barrier. A serial step in a program also has to
        // signal that it has ended, which is priced as the smallest barrier.
        const SMALLEST_BARRIER_WORKERS: usize = 2;
        let signal_time =
            if plan.is_parallel() { 0.0 } else { planner.barrier_time(SMALLEST_BARRIER_WORKERS) };
        step.labels[0].time = plan.time() + signal_time;

        let grid = plan.into_grid();
        let all_layouts = layouts(&step.outputs).chain(layouts(&step.inputs));
        let scratch_bytes = grid.scratch_bytes(&*stage, output.shape, all_layouts);
        let workers = workers.min(grid.tiles());
        Self { work: Work::Stage { stage, grid, workers }, scratch_bytes }
    }

    fn scratch(&self) -> StepScratch {
        StepScratch { workers: self.work.workers(), bytes_per_worker: self.scratch_bytes }
    }
}

fn layouts(places: &[Place]) -> impl Iterator<Item = &Layout> {
    places.iter().map(|place| &place.layout)
}

fn operand(index: usize, place: &Place) -> Operand<'_> {
    Operand::new(index, place.element_type.size(), &place.layout)
}

/// Where each [`Root`] lies among a program's memories, of which the inputs are the first.
struct MemoryMap {
    first_constant: usize,
    first_output: usize,
    arena: usize,
    /// Where each slot starts in the arena, in bytes.
    slot_offsets: Vec<usize>,
}

impl MemoryMap {
    fn locate(&self, place: Place) -> program::Place {
        let (memory, start) = match place.root {
            Root::Input(index) => (index, 0),
            Root::Constant(index) => (self.first_constant + index, 0),
            Root::Output(index) => (self.first_output + index, 0),
            Root::Slot(slot) => (self.arena, self.slot_offsets[slot]),
        };
        program::Place { memory, start, element_type: place.element_type, layout: place.layout }
    }
}
