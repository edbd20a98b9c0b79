//! How the workers of a run wait for each other, and how the run is stopped.
//!
//! A worker waits by polling, and backs off as the wait grows: it spins, then yields, and at last
//! sleeps on a condition variable.
//!
//! Every atomic access in the executor is `SeqCst`, and sleeping relies on that. A sleeper first
//! counts itself and then polls once more, while a waker first changes some state and then reads
//! the count. In one total order, at least one of the two sees the other's write: either the last
//! poll succeeds, or the waker knows that it must wake someone.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::error::Error;

/// The owner of a task has this long to take it, before a waiting worker does.
const STEAL_AFTER: Duration = Duration::from_micros(2);
/// A worker spins for this long, and then yields between polls.
const YIELD_AFTER: Duration = Duration::from_micros(30);
/// After this long a worker sleeps, which frees its core for a worker that has lost its own.
const SLEEP_AFTER: Duration = Duration::from_micros(200);

/// The pause instructions between two polls while spinning, and after each yield. Long pauses
/// leave the core to its other hardware thread, which may be a worker.
const PAUSES_WHILE_SPINNING: usize = 4;
const PAUSES_AFTER_YIELDING: usize = 32;

/// Why a run ended early.
#[derive(Debug)]
pub enum Stop {
    /// A task failed.
    Failed {
        /// The position of the task's step.
        step: usize,
        /// What its stage returned.
        error: Error,
    },
    /// The run's [`Observer`](super::Observer) cancelled it.
    Cancelled,
}

/// Whether a worker has waited long enough to take work that belongs to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stealing {
    Forbidden,
    Allowed,
}

/// An atomic number with a cache line to itself.
#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct Counter {
    pub(crate) value: AtomicUsize,
}

pub(crate) fn zeroed_counters(count: usize) -> Vec<Counter> {
    std::iter::repeat_with(Counter::default).take(count).collect()
}

/// What the workers of one run share in order to wait, wake and stop.
#[derive(Default)]
pub(crate) struct Signals {
    is_stopped: AtomicBool,
    /// The first reason for which the run was stopped. Its mutex is also the one that sleepers hold
    /// when they wait on `wake_up`.
    stop_cause: Mutex<Option<Stop>>,
    /// The number of workers that sleep, or are about to.
    sleepers: AtomicUsize,
    wake_up: Condvar,
}

impl Signals {
    /// Fails if the run has been stopped. The error only unwinds the worker's task, since the true
    /// cause has already been recorded.
    #[inline]
    pub(crate) fn check_running(&self) -> Result<(), Stop> {
        if self.is_stopped.load(SeqCst) { Err(Stop::Cancelled) } else { Ok(()) }
    }

    /// Calls `poll` until it gives a value, or the run is stopped.
    ///
    /// Whoever makes a poll able to succeed must then call [`wake_sleepers`](Self::wake_sleepers).
    pub(crate) fn wait_for<T>(
        &self,
        mut poll: impl FnMut(Stealing) -> Option<T>,
    ) -> Result<T, Stop> {
        let mut poll_unless_stopped = |stealing: Stealing| {
            self.check_running()?;
            Ok(poll(stealing))
        };

        // A worker that need not wait never reads the clock.
        if let Some(value) = poll_unless_stopped(Stealing::Forbidden)? {
            return Ok(value);
        }

        let mut waiting_since = Instant::now();
        loop {
            let waited = waiting_since.elapsed();
            let stealing =
                if waited >= STEAL_AFTER { Stealing::Allowed } else { Stealing::Forbidden };
            if let Some(value) = poll_unless_stopped(stealing)? {
                return Ok(value);
            }

            if waited < YIELD_AFTER {
                pause(PAUSES_WHILE_SPINNING);
            } else if waited < SLEEP_AFTER {
                std::thread::yield_now();
                pause(PAUSES_AFTER_YIELDING);
            } else {
                let last_poll = || poll_unless_stopped(Stealing::Allowed);
                if let Some(value) = self.poll_or_sleep(last_poll)? {
                    return Ok(value);
                }
                waiting_since = Instant::now();
            }
        }
    }

    /// Polls one last time, and sleeps until it is woken if that gives nothing.
    fn poll_or_sleep<T>(
        &self,
        poll: impl FnOnce() -> Result<Option<T>, Stop>,
    ) -> Result<Option<T>, Stop> {
        let guard = lock(&self.stop_cause);
        // Whoever changes a state after the poll will see this sleeper.
        self.sleepers.fetch_add(1, SeqCst);
        let outcome = poll();
        if matches!(outcome, Ok(None)) {
            drop(self.wake_up.wait(guard));
        } else {
            drop(guard);
        }
        self.sleepers.fetch_sub(1, SeqCst);
        outcome
    }

    /// Wakes the workers that sleep, after a change that they may be waiting for.
    pub(crate) fn wake_sleepers(&self) {
        if self.sleepers.load(SeqCst) > 0 {
            // A sleeper holds the lock from before its last poll until it waits. Passing through
            // the lock keeps the notification from falling between the two.
            drop(lock(&self.stop_cause));
            self.wake_up.notify_all();
        }
    }

    /// Stops the run. Only the first cause is kept.
    pub(super) fn stop(&self, cause: Stop) {
        let mut first_cause = lock(&self.stop_cause);
        if first_cause.is_none() {
            *first_cause = Some(cause);
        }
        self.is_stopped.store(true, SeqCst);
    }

    /// How the run ended, once all its workers have left.
    pub(super) fn outcome(&self) -> Result<(), Stop> {
        match lock(&self.stop_cause).take() {
            Some(cause) => Err(cause),
            None => Ok(()),
        }
    }
}

#[inline]
fn pause(times: usize) {
    for _ in 0..times {
        std::hint::spin_loop();
    }
}

/// Locks a mutex, poisoned or not. A task's panic is passed on by other means.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
