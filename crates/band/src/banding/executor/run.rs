//! Runs a graph of tasks: each worker's loop, and what becomes of errors and panics.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Mutex;

use bandwise_storage::ScratchPool;

use super::graph::TaskGraph;
use super::helpers::with_helpers;
use super::queue::{Next, Queue, TaskStates};
use super::signals::{Signals, Stop, lock};
use crate::error::Result;

/// Names one task of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TaskId {
    pub(crate) step: usize,
    /// The task's number within its step.
    pub(crate) number: usize,
}

/// Runs one task, with the scratch of the worker that has claimed it.
type TaskBody<'a> = dyn Fn(TaskId, &Signals, &mut [u8]) -> Result<(), Stop> + Sync + 'a;

impl TaskGraph {
    /// Runs every task once, with one worker for each slice of `scratch`. If a task panics, the
    /// panic goes on from here once all workers have stopped.
    pub(crate) fn run(&self, mut scratch: Vec<&mut [u8]>, body: &TaskBody<'_>) -> Result<(), Stop> {
        if let [only_scratch] = &mut scratch[..] {
            return self.run_in_order(only_scratch, body);
        }

        let run = ParallelRun {
            graph: self,
            body,
            states: TaskStates::all_waiting(self.task_count()),
            signals: Signals::default(),
            panic: Mutex::new(None),
        };
        // These locks are never contended. They only hand each worker its own slice.
        let scratch: Vec<Mutex<&mut [u8]>> = scratch.into_iter().map(Mutex::new).collect();
        with_helpers(scratch.len(), &|worker| run.work(worker, &mut lock(&scratch[worker])));

        if let Some(payload) = lock(&run.panic).take() {
            resume_unwind(payload);
        }
        run.signals.outcome()
    }

    /// Runs the tasks one after another on this thread, which satisfies every dependency.
    fn run_in_order(&self, scratch: &mut [u8], body: &TaskBody<'_>) -> Result<(), Stop> {
        let signals = Signals::default();
        for (step, step_tasks) in self.steps().iter().enumerate() {
            for number in 0..step_tasks.tasks.len() {
                body(TaskId { step, number }, &signals, scratch)?;
            }
        }
        Ok(())
    }
}

/// What the workers of a run share.
struct ParallelRun<'a> {
    graph: &'a TaskGraph,
    body: &'a TaskBody<'a>,
    states: TaskStates,
    signals: Signals,
    /// The payload of a task's panic.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl ParallelRun<'_> {
    /// Runs tasks as one worker, until it may leave or the run is stopped. This never panics.
    fn work(&self, worker: usize, scratch: &mut [u8]) {
        let mut queue = Queue::new(self.graph, &self.states, worker);
        loop {
            match self.signals.wait_for(|stealing| queue.poll(stealing)) {
                Ok(Next::Run { step, task }) => self.run_task(step, task, scratch),
                Ok(Next::Leave) | Err(_) => return,
            }
        }
    }

    /// Runs a task that this worker has claimed, and tells the others how it ended.
    fn run_task(&self, step: usize, task: usize, scratch: &mut [u8]) {
        let id = TaskId { step, number: task - self.graph.steps()[step].tasks.start };
        match catch_unwind(AssertUnwindSafe(|| (self.body)(id, &self.signals, scratch))) {
            Ok(Ok(())) => self.states.mark_done(task),
            Ok(Err(cause)) => self.signals.stop(cause),
            Err(payload) => {
                *lock(&self.panic) = Some(payload);
                self.signals.stop(Stop::Cancelled);
            }
        }
        self.signals.wake_sleepers();
    }
}

/// A run of one step, whose tasks therefore do not depend on each other.
pub(crate) struct IndependentTasks {
    pub(crate) tasks: usize,
    pub(crate) workers: usize,
    /// The scratch that each worker needs, a multiple of the alignment.
    pub(crate) scratch_bytes: usize,
}

impl IndependentTasks {
    /// Runs every task once, with scratch from `pool`.
    pub(crate) fn run(&self, pool: &ScratchPool, body: &TaskBody<'_>) -> Result<()> {
        let mut all_scratch = pool.take::<u8>(self.scratch_bytes.saturating_mul(self.workers))?;
        let mut scratch: Vec<&mut [u8]> =
            all_scratch.chunks_mut(self.scratch_bytes.max(1)).collect();
        // Workers that need no scratch have got no chunk, and take an empty slice each.
        scratch.resize_with(self.workers, Default::default);

        let mut graph = TaskGraph::default();
        graph.add_step(self.tasks, self.workers);
        match graph.run(scratch, body) {
            Err(Stop::Failed { error, .. }) => Err(error),
            // Only an observer cancels a run, and these runs have none.
            Ok(()) | Err(Stop::Cancelled) => Ok(()),
        }
    }
}
