//! Many steps that run as one, such as the layers of a model.
//!
//! A [`Step`] is a stage or a chain, with the [`Place`] of each operand in some memories whose
//! addresses are given only when it runs. A [`Program`] cuts its steps into tasks, and works out
//! from those places which tasks must wait for which. The [executor](crate::executor) then needs no
//! barrier between steps: a worker can go on to its rows of the next step while others lag.
#![allow(unsafe_code)]

mod dependencies;
mod step;

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut};
use smallvec::SmallVec;

pub use self::step::{Place, Step, Work};
use super::executor::{Counter, Observer, Signals, Stop, Task, TaskGraph, TaskId, zeroed_counters};
use super::grid::Grid;
use super::stage::Input;

/// The scratch that one step needs.
#[derive(Clone, Copy, Debug)]
pub struct StepScratch {
    /// The number of the step's workers, which is at least 1.
    pub workers: usize,
    /// The bytes that each of them needs.
    pub bytes_per_worker: usize,
}

/// Steps whose tasks may overlap in time, but which give the results that they would give one
/// after another.
#[derive(Debug)]
pub struct Program {
    steps: Vec<Step>,
    graph: TaskGraph,
    /// The part of a run's counters that belongs to each step.
    step_counters: Vec<Range<usize>>,
    /// The number of counters in all steps together.
    counter_count: usize,
    /// The bytes of scratch that each worker needs.
    worker_scratch_bytes: Vec<usize>,
}

impl Program {
    /// The bytes of scratch that each worker needs for a program of these steps. The scratch of a
    /// [`run`](Self::run) is their sum.
    ///
    /// A step of `n` workers runs on the first `n`, so the later workers may need less.
    pub fn scratch_bytes(steps: impl IntoIterator<Item = StepScratch>) -> Vec<usize> {
        // The caller is always a worker.
        let mut worker_bytes = vec![0];
        for step in steps {
            if worker_bytes.len() < step.workers {
                worker_bytes.resize(step.workers, 0);
            }
            for bytes in &mut worker_bytes[..step.workers] {
                *bytes = step.bytes_per_worker.max(*bytes);
            }
        }
        worker_bytes
    }

    /// A program of these steps, none of which writes to the first `read_only_memories` memories.
    pub fn new(steps: Vec<Step>, read_only_memories: usize) -> Self {
        let worker_scratch_bytes = Self::scratch_bytes(steps.iter().map(|step| StepScratch {
            workers: step.work.workers(),
            bytes_per_worker: step.scratch_bytes,
        }));

        let mut step_counters = Vec::with_capacity(steps.len());
        let mut counter_count = 0;
        for step in &steps {
            let first = counter_count;
            counter_count += step.work.counters();
            step_counters.push(first..counter_count);
        }

        let graph = dependencies::task_graph(&steps, read_only_memories);
        Self { steps, graph, step_counters, counter_count, worker_scratch_bytes }
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// The steps' tasks, and the dependencies between them.
    pub fn tasks(&self) -> &TaskGraph {
        &self.graph
    }

    /// Runs every step on the current rayon pool, given the address of each memory. `scratch` holds
    /// the [scratch of all workers](Self::scratch_bytes), and is aligned to 64 bytes.
    ///
    /// # Errors
    /// If a stage fails, or the observer cancels the run.
    ///
    /// # Panics
    /// If `scratch` is too short, or a stage panics.
    ///
    /// # Safety
    /// - Each place selects initialised elements of its memory, which nothing else uses meanwhile.
    /// - No step writes to a memory that was declared read-only.
    /// - A stage's grid fits its outputs, and the places of a chain have the shapes and types that
    ///   it was made for.
    /// - An output's layout does not overlap itself, nor any other place of its step.
    /// - A `bool` that a step reads has been written as one.
    /// - Each stage gives the same answers each time.
    pub unsafe fn run(
        &self,
        isa: Isa,
        memories: &[*mut u8],
        mut scratch: &mut [u8],
        observer: Option<&Observer<'_>>,
    ) -> Result<(), Stop> {
        let mut worker_scratch = Vec::with_capacity(self.worker_scratch_bytes.len());
        for &bytes in &self.worker_scratch_bytes {
            let part = scratch.split_off_mut(..bytes).expect("the scratch is that of all workers");
            worker_scratch.push(part);
        }

        let run = ProgramRun {
            program: self,
            isa,
            memories: Memories(memories),
            counters: zeroed_counters(self.counter_count),
            observer,
        };
        self.graph.run(worker_scratch, &|id, signals, scratch| {
            // SAFETY: the caller's promises hold, and the graph runs each task once, after those
            // that it depends on.
            unsafe { run.run_task(id, signals, scratch) }
        })
    }
}

/// The addresses of a run's memories.
struct Memories<'a>(&'a [*mut u8]);

// SAFETY: two tasks that reach the same element through these addresses never run at the same time,
// unless both only read it.
unsafe impl Sync for Memories<'_> {}

impl Memories<'_> {
    /// The address of position 0 of a place's layout.
    fn address(&self, place: &Place) -> *mut u8 {
        self.0[place.memory].wrapping_add(place.start)
    }
}

/// What the tasks of one run of a program share.
struct ProgramRun<'a> {
    program: &'a Program,
    isa: Isa,
    memories: Memories<'a>,
    counters: Vec<Counter>,
    observer: Option<&'a Observer<'a>>,
}

impl ProgramRun<'_> {
    /// Runs one task.
    ///
    /// # Safety
    /// The promises of [`Program::run`] hold, the task has not run before, and all the tasks that
    /// it depends on have ended.
    unsafe fn run_task(
        &self,
        id: TaskId,
        signals: &Signals,
        scratch: &mut [u8],
    ) -> Result<(), Stop> {
        let step = &self.program.steps[id.step];

        let mut inputs: SmallVec<[Input<'_>; 3]> = SmallVec::with_capacity(step.inputs.len());
        for (index, place) in step.inputs.iter().enumerate() {
            let address = self.memories.address(place);
            // SAFETY: the stage sees only crops of this view, namely the regions from which the
            // task's dependencies were found. Their elements are valid, and no other task writes
            // them meanwhile.
            let view =
                unsafe { DynView::from_raw(place.element_type, address, place.layout.clone()) };
            inputs.push(Input::new(index, view));
        }

        let mut outputs: SmallVec<[DynViewMut<'_>; 2]> = SmallVec::new();
        for place in &step.outputs {
            let address = self.memories.address(place);
            // SAFETY: this view is only cropped, to regions that no other task uses meanwhile.
            let view =
                unsafe { DynViewMut::from_raw(place.element_type, address, place.layout.clone()) };
            outputs.push(view);
        }

        let task =
            Task { id, isa: self.isa, inputs: &inputs, outputs: &outputs, observer: self.observer };
        match &step.work {
            Work::Chain(schedule) => {
                let counters = &self.counters[self.program.step_counters[id.step].clone()];
                // SAFETY: the operands are the chain's, and the counters are this step's alone and
                // started at zero.
                unsafe { schedule.run_task(&task, signals, counters, scratch) }
            }
            // SAFETY: the grid fits the outputs, and this task's tile of them is ours alone.
            Work::Stage { stage, grid, .. } => unsafe {
                self.clear_bool_outputs(step, grid, id.number);
                task.run_tile(&**stage, grid, scratch)
            },
        }
    }

    /// Zeroes one tile of each `bool` output. The memory may hold what an earlier value left there,
    /// and a stage must not be given a `bool` that is neither 0 nor 1.
    ///
    /// # Safety
    /// The step's places are valid, and nothing else uses that tile of its outputs meanwhile.
    unsafe fn clear_bool_outputs(&self, step: &Step, grid: &Grid, tile: usize) {
        for place in step.outputs.iter().filter(|place| place.element_type == ElementType::Bool) {
            let region = grid.tile(place.layout.shape(), tile);
            let address = self.memories.address(place);
            // SAFETY: a `bool` is one byte, and only the caller's tile is written.
            let bytes =
                unsafe { DynViewMut::from_raw(ElementType::U8, address, place.layout.clone()) };
            let bytes = bytes.crop(|axis, _| region[axis].clone());
            bytes.typed::<u8>().expect("the view was made of bytes").fill(0);
        }
    }
}
