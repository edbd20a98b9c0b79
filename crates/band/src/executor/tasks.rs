//! Has workers take tasks as they become ready.
//!
//! Each worker owns the same share of every step, so that its rows stay in its cache. It waits for
//! the few tasks that its next one depends on, and never for a barrier. If that takes long, it
//! steals what the others have not begun. Worker 0 is the caller, and so can finish alone.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::helpers::with_helpers;
use crate::Error;
use crate::partition::even_cut;

/// A task names what it needs of this many steps before its own. Earlier ones must have ended.
pub const LOOKBACK: usize = 2;
/// The owner of a task has this long to take it, before a waiting worker does.
const PATIENCE: Duration = Duration::from_micros(2);
/// A worker spins for this long, and then yields.
const SPIN: Duration = Duration::from_micros(30);
/// After this long it sleeps, which frees its core for a worker that has lost its own.
const YIELD: Duration = Duration::from_micros(200);

const WAITING: usize = 0;
const TAKEN: usize = 1;
const DONE: usize = 2;

/// A counter with a cache line to itself.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Counter(pub(crate) AtomicUsize);

pub(crate) fn counters(count: usize) -> Vec<Counter> {
    std::iter::repeat_with(Counter::default).take(count).collect()
}

/// Tasks, numbered through all steps.
#[derive(Debug, Default)]
pub struct Tasks {
    /// The tasks of each step, and how many workers may run them.
    pub steps: Vec<(Range<usize>, usize)>,
    /// For each task, those that it waits for in each of the steps just before its own.
    pub after: Vec<[Range<usize>; LOOKBACK]>,
}

/// Why a run ended early.
#[derive(Debug)]
#[doc(hidden)]
pub enum Stop {
    /// A task of this step failed.
    Failed(usize, Error),
    Cancelled,
}

/// Runs a task, given its step and its number within that step.
pub(crate) type Body<'a> =
    dyn Fn(usize, usize, &Worker<'_>, &mut [u8]) -> Result<(), Stop> + Sync + 'a;

#[derive(Default)]
struct Shared {
    states: Vec<Counter>,
    is_stopped: AtomicBool,
    sleepers: AtomicUsize,
    alarm: Condvar,
    cause: Mutex<Option<Stop>>,
}

impl Tasks {
    /// One step.
    pub(crate) fn independent(count: usize, workers: usize) -> Self {
        Self { steps: vec![(0..count, workers)], after: vec![Default::default(); count] }
    }

    /// The tasks of a step that belong to a worker.
    pub fn owned(&self, step: usize, worker: usize) -> Range<usize> {
        let (tasks, workers) = &self.steps[step];
        let cut = |at: usize| tasks.start + even_cut(tasks.len(), at.min(*workers), *workers);
        cut(worker)..cut(worker + 1)
    }

    /// Runs every task once, with one worker for each of `scratch`. A task's panic goes on from
    /// here, once all have stopped.
    pub(crate) fn run(&self, mut scratch: Vec<&mut [u8]>, body: &Body<'_>) -> Result<(), Stop> {
        if let [scratch] = &mut scratch[..] {
            let alone = Worker { shared: &Shared::default() };
            return self.steps.iter().enumerate().try_for_each(|(step, (tasks, _))| {
                (0..tasks.len()).try_for_each(|task| body(step, task, &alone, scratch))
            });
        }
        let shared = Shared { states: counters(self.after.len()), ..Shared::default() };
        let scratch: Vec<_> = scratch.into_iter().map(Mutex::new).collect();
        let panic = Mutex::new(None);
        with_helpers(scratch.len(), &|number| {
            let (worker, mut scratch) = (Worker { shared: &shared }, lock(&scratch[number]));
            let states = &shared.states;
            let mut queue = Queue { tasks: self, states, number, step: 0, done: 0, open_step: 0 };
            while let Ok(Some((step, task))) = worker.wait(|may_steal| queue.next(may_steal)) {
                let run = || body(step, task - self.steps[step].0.start, &worker, &mut scratch);
                match catch_unwind(AssertUnwindSafe(run)) {
                    Ok(Ok(())) => states[task].0.store(DONE, SeqCst),
                    Ok(Err(cause)) => worker.stop(cause),
                    Err(payload) => {
                        *lock(&panic) = Some(payload);
                        worker.stop(Stop::Cancelled);
                    }
                }
                worker.notify();
            }
        });
        if let Some(payload) = lock(&panic).take() {
            resume_unwind(payload);
        }
        lock(&shared.cause).take().map_or(Ok(()), Err)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One worker's view of a run.
struct Queue<'a> {
    tasks: &'a Tasks,
    states: &'a [Counter],
    number: usize,
    /// The first step in which it may have tasks of its own left.
    step: usize,
    /// Every task before this one is done.
    done: usize,
    /// The first step with a task that it has not seen done.
    open_step: usize,
}

impl Queue<'_> {
    fn state(&self, task: usize) -> usize {
        self.states[task].0.load(SeqCst)
    }

    /// Takes a task, or says that there will be none. It is `None` if the worker has to wait.
    fn next(&mut self, may_steal: bool) -> Option<Option<(usize, usize)>> {
        let steps = &self.tasks.steps;
        while self.done < self.states.len() && self.state(self.done) == DONE {
            self.done += 1;
        }
        while steps.get(self.open_step).is_some_and(|(tasks, _)| tasks.end <= self.done) {
            self.open_step += 1;
        }
        self.step = self.step.max(self.open_step);
        while self.step < steps.len() {
            let mut own = self.tasks.owned(self.step, self.number);
            if let Some(task) = own.clone().find(|&task| self.take(self.step, task)) {
                return Some(Some((self.step, task)));
            } else if own.any(|task| self.state(task) == WAITING) {
                break;
            }
            self.step += 1;
        }
        // The caller stays until the end, and a helper while there is anything to take.
        let is_over = |task| self.number > 0 && self.state(task) != WAITING;
        if self.step == steps.len() && (self.done..self.states.len()).all(is_over) {
            return Some(None);
        }
        let open = self.open_step..steps.len().min(self.open_step + LOOKBACK + 1);
        open.filter(|&step| may_steal && self.number < steps[step].1).find_map(|step| {
            // Owners go forwards, so thieves go backwards, from their own rows.
            let (tasks, own) = (&steps[step].0, self.tasks.owned(step, self.number));
            let mut others = (tasks.start..own.start).rev().chain((own.end..tasks.end).rev());
            others.find(|&task| self.take(step, task)).map(|task| Some((step, task)))
        })
    }

    fn take(&self, step: usize, task: usize) -> bool {
        let mut after =
            self.tasks.after[task].iter().flat_map(|it| it.start.max(self.done)..it.end);
        step <= self.open_step + LOOKBACK
            && self.state(task) == WAITING
            && after.all(|earlier| self.state(earlier) == DONE)
            && self.states[task].0.compare_exchange(WAITING, TAKEN, SeqCst, SeqCst).is_ok()
    }
}

/// How a thread of a run waits for the others.
pub(crate) struct Worker<'a> {
    shared: &'a Shared,
}

impl Worker<'_> {
    /// Calls `attempt` until it succeeds, telling it whether it has waited long enough to steal.
    /// It fails if the run has stopped. The cause of that is already known.
    pub(crate) fn wait<T>(&self, mut attempt: impl FnMut(bool) -> Option<T>) -> Result<T, Stop> {
        let shared = self.shared;
        let mut attempt = |may_steal| match shared.is_stopped.load(SeqCst) {
            true => Some(Err(Stop::Cancelled)),
            false => attempt(may_steal).map(Ok),
        };
        if let Some(result) = attempt(false) {
            return result;
        }
        let mut since = Instant::now();
        loop {
            let waited = since.elapsed();
            if let Some(result) = attempt(waited >= PATIENCE) {
                return result;
            } else if waited < SPIN {
                // Long pauses leave the core to its other hardware thread, which may be a worker.
                (0..4).for_each(|_| std::hint::spin_loop());
            } else if waited < YIELD {
                std::thread::yield_now();
                (0..32).for_each(|_| std::hint::spin_loop());
            } else {
                // Whoever changes a state after this last attempt will see the sleeper.
                let guard = lock(&shared.cause);
                shared.sleepers.fetch_add(1, SeqCst);
                let result = attempt(true);
                drop(result.is_none().then(|| shared.alarm.wait(guard)));
                shared.sleepers.fetch_sub(1, SeqCst);
                if let Some(result) = result {
                    return result;
                }
                since = Instant::now();
            }
        }
    }

    /// Wakes the workers that sleep, after a change that they may be waiting for.
    pub(crate) fn notify(&self) {
        if self.shared.sleepers.load(SeqCst) > 0 {
            drop(lock(&self.shared.cause));
            self.shared.alarm.notify_all();
        }
    }

    fn stop(&self, cause: Stop) {
        let mut first = lock(&self.shared.cause);
        *first = first.take().or(Some(cause));
        self.shared.is_stopped.store(true, SeqCst);
    }
}
