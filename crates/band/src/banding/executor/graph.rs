//! The tasks of a run, what each waits for, and which worker owns it.

use std::ops::Range;

use crate::banding::ranges::even_cut;

/// A task lists its dependencies in this many steps before its own. It also waits for every task of
/// the steps before those.
pub const LOOKBACK: usize = 2;

/// The tasks that one task waits for: a range in the step before its own, a range in the step
/// before that, and so on.
pub(crate) type Dependencies = [Range<usize>; LOOKBACK];

/// The tasks of one step.
#[derive(Clone, Debug)]
pub struct StepTasks {
    /// The tasks' numbers, which run on from step to step.
    pub tasks: Range<usize>,
    /// How many workers may run the tasks.
    pub workers: usize,
}

/// The steps of a run, cut into tasks, with the dependencies between those.
#[derive(Debug, Default)]
pub struct TaskGraph {
    steps: Vec<StepTasks>,
    /// The dependencies of each task.
    dependencies: Vec<Dependencies>,
}

impl TaskGraph {
    /// Adds a step, and returns the dependencies of its tasks, which start empty.
    pub(crate) fn add_step(&mut self, tasks: usize, workers: usize) -> &mut [Dependencies] {
        let first = self.task_count();
        self.steps.push(StepTasks { tasks: first..first + tasks, workers });
        self.dependencies.resize(first + tasks, Dependencies::default());
        &mut self.dependencies[first..]
    }

    /// The tasks of each step.
    #[inline]
    pub fn steps(&self) -> &[StepTasks] {
        &self.steps
    }

    /// The number of tasks in all steps together.
    #[inline]
    pub fn task_count(&self) -> usize {
        self.dependencies.len()
    }

    /// The tasks that a task waits for, in each of the [`LOOKBACK`] steps before its own. The
    /// nearest step comes first.
    ///
    /// # Panics
    /// If there is no such task.
    #[inline]
    pub fn dependencies(&self, task: usize) -> &[Range<usize>; LOOKBACK] {
        &self.dependencies[task]
    }

    /// The tasks of a step that belong to a worker. A worker that the step does not use has none.
    ///
    /// # Panics
    /// If there is no such step.
    pub fn owned(&self, step: usize, worker: usize) -> Range<usize> {
        let StepTasks { tasks, workers } = &self.steps[step];
        let first_task_of =
            |worker: usize| tasks.start + even_cut(tasks.len(), worker.min(*workers), *workers);
        first_task_of(worker)..first_task_of(worker + 1)
    }
}
