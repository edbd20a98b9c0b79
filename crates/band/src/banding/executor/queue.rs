//! How a worker chooses its next task.
//!
//! There is no shared list to take tasks from. Each task has one atomic state, which goes from
//! waiting to claimed to done. Each worker reads those states through a [`Queue`] of its own, which
//! remembers how far the run has come, and claims a task with a compare-and-swap.

use std::sync::atomic::Ordering::SeqCst;

use super::graph::{LOOKBACK, StepTasks, TaskGraph};
use super::helpers::CALLER;
use super::signals::{Counter, Stealing, zeroed_counters};

const WAITING: usize = 0;
const CLAIMED: usize = 1;
const DONE: usize = 2;

/// The state of every task of a run.
pub(super) struct TaskStates {
    states: Vec<Counter>,
}

impl TaskStates {
    pub(super) fn all_waiting(tasks: usize) -> Self {
        Self { states: zeroed_counters(tasks) }
    }

    fn is_waiting(&self, task: usize) -> bool {
        self.states[task].value.load(SeqCst) == WAITING
    }

    fn is_done(&self, task: usize) -> bool {
        self.states[task].value.load(SeqCst) == DONE
    }

    /// Claims a waiting task. This succeeds for one worker only.
    fn try_claim(&self, task: usize) -> bool {
        self.states[task].value.compare_exchange(WAITING, CLAIMED, SeqCst, SeqCst).is_ok()
    }

    /// Marks a task as done, which publishes what it wrote to the tasks that depend on it.
    pub(super) fn mark_done(&self, task: usize) {
        self.states[task].value.store(DONE, SeqCst);
    }
}

/// What a worker is to do next.
pub(super) enum Next {
    /// Run this task, which the worker has claimed.
    Run { step: usize, task: usize },
    /// Leave the run, which has nothing more for the worker.
    Leave,
}

/// One worker's view of a run.
pub(super) struct Queue<'a> {
    graph: &'a TaskGraph,
    states: &'a TaskStates,
    worker: usize,
    /// The first task that the worker has not seen done.
    first_unfinished_task: usize,
    /// The step of that task. All earlier steps have ended.
    first_unfinished_step: usize,
    /// The first step in which the worker may have tasks of its own left.
    current_step: usize,
}

impl<'a> Queue<'a> {
    pub(super) fn new(graph: &'a TaskGraph, states: &'a TaskStates, worker: usize) -> Self {
        Self {
            graph,
            states,
            worker,
            first_unfinished_task: 0,
            first_unfinished_step: 0,
            current_step: 0,
        }
    }

    /// What the worker is to do next, or `None` if it has to wait.
    pub(super) fn poll(&mut self, stealing: Stealing) -> Option<Next> {
        self.skip_finished_tasks();
        if let Some(next) = self.claim_own_task() {
            return Some(next);
        }
        if self.may_leave() {
            return Some(Next::Leave);
        }
        match stealing {
            Stealing::Allowed => self.steal_task(),
            Stealing::Forbidden => None,
        }
    }

    fn skip_finished_tasks(&mut self) {
        while self.first_unfinished_task < self.graph.task_count()
            && self.states.is_done(self.first_unfinished_task)
        {
            self.first_unfinished_task += 1;
        }
        while let Some(step) = self.graph.steps().get(self.first_unfinished_step)
            && step.tasks.end <= self.first_unfinished_task
        {
            self.first_unfinished_step += 1;
        }
        self.current_step = self.current_step.max(self.first_unfinished_step);
    }

    /// Claims one of the worker's own tasks that is ready. The worker moves on to a later step only
    /// when all its tasks in the current one have been claimed, by itself or by thieves.
    fn claim_own_task(&mut self) -> Option<Next> {
        while self.current_step < self.graph.steps().len() {
            let step = self.current_step;
            let mut owned = self.graph.owned(step, self.worker);
            for task in owned.clone() {
                if self.claim_if_ready(step, task) {
                    return Some(Next::Run { step, task });
                }
            }
            if owned.any(|task| self.states.is_waiting(task)) {
                return None;
            }
            self.current_step += 1;
        }
        None
    }

    /// The caller stays until every task is done, and a helper until none is left to claim.
    fn may_leave(&self) -> bool {
        if self.current_step < self.graph.steps().len() {
            return false;
        }
        let mut unfinished = self.first_unfinished_task..self.graph.task_count();
        let is_caller = self.worker == CALLER;
        if is_caller {
            unfinished.is_empty()
        } else {
            !unfinished.any(|task| self.states.is_waiting(task))
        }
    }

    /// Claims another worker's task that is ready, from the earliest step that has one.
    fn steal_task(&self) -> Option<Next> {
        let open_steps = self.graph.steps().iter().enumerate().skip(self.first_unfinished_step);
        for (step, StepTasks { tasks, workers }) in open_steps.take(LOOKBACK + 1) {
            // A worker has scratch only for the steps that have it among their workers.
            if self.worker >= *workers {
                continue;
            }

            // Owners go forwards, so thieves go backwards, starting next to their own rows.
            let owned = self.graph.owned(step, self.worker);
            let before = tasks.start..owned.start;
            let after = owned.end..tasks.end;
            for task in before.rev().chain(after.rev()) {
                if self.claim_if_ready(step, task) {
                    return Some(Next::Run { step, task });
                }
            }
        }
        None
    }

    fn claim_if_ready(&self, step: usize, task: usize) -> bool {
        let older_steps_have_ended = step <= self.first_unfinished_step + LOOKBACK;
        older_steps_have_ended
            && self.states.is_waiting(task)
            && self.dependencies_are_done(task)
            && self.states.try_claim(task)
    }

    fn dependencies_are_done(&self, task: usize) -> bool {
        self.graph.dependencies(task).iter().all(|tasks| {
            let mut not_seen_done = tasks.start.max(self.first_unfinished_task)..tasks.end;
            not_seen_done.all(|dependency| self.states.is_done(dependency))
        })
    }
}
