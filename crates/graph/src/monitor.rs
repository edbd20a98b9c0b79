//! Progress, cancelling and timing within a run.

use std::fmt;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use crate::error::Fault;

type Callback<'a> = dyn Fn(f64) -> ControlFlow<()> + Sync + 'a;

/// The options of one run.
///
/// ```
/// use std::ops::ControlFlow;
/// use std::sync::atomic::{AtomicBool, Ordering};
///
/// let stop = AtomicBool::new(false);
/// let options = bandwise_graph::RunOptions::new().progress(|done| {
///     eprint!("\r{:3.0}%", 100.0 * done);
///     if stop.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
/// });
/// ```
#[derive(Default)]
#[must_use]
pub struct RunOptions<'a> {
    progress: Option<Box<Callback<'a>>>,
}

impl<'a> RunOptions<'a> {
    /// No progress is reported.
    pub fn new() -> Self {
        Self::default()
    }

    /// Reports the part of the run that is done, rising from 0 to 1, after each step and each band.
    /// Calls come from any of the run's threads, one at a time, and hold that thread up. Returning
    /// `Break` ends the run with [`Error::Cancelled`](crate::Error::Cancelled).
    pub fn progress(self, callback: impl Fn(f64) -> ControlFlow<()> + Sync + 'a) -> Self {
        Self { progress: Some(Box::new(callback)) }
    }
}

impl fmt::Debug for RunOptions<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("RunOptions").field("progress", &self.progress.is_some()).finish()
    }
}

/// The progress of one run.
pub(crate) struct Monitor<'a> {
    callback: &'a Callback<'a>,
    done: Mutex<f64>,
    is_cancelled: AtomicBool,
}

impl<'a> Monitor<'a> {
    pub(crate) fn new(options: &'a RunOptions<'a>) -> Option<Self> {
        let callback = options.progress.as_deref()?;
        Some(Self { callback, done: Mutex::new(0.0), is_cancelled: AtomicBool::new(false) })
    }

    pub(crate) fn report(&self, update: impl FnOnce(f64) -> f64) -> Result<(), Fault> {
        let mut done = self.done.lock().unwrap_or_else(PoisonError::into_inner);
        self.check()?;
        *done = update(*done).clamp(*done, 1.0);
        self.is_cancelled.store((self.callback)(*done).is_break(), Ordering::Relaxed);
        self.check()
    }

    fn check(&self) -> Result<(), Fault> {
        if self.is_cancelled.load(Ordering::Relaxed) { Err(Fault::Cancelled) } else { Ok(()) }
    }
}

/// What a long step reports to.
#[derive(Clone, Copy, Default)]
pub(crate) struct Meter<'a> {
    pub(crate) monitor: Option<&'a Monitor<'a>>,
    /// The step's part of the run.
    pub(crate) weight: f64,
    /// The nanoseconds spent on each of its stages, in a profile.
    pub(crate) spent: Option<&'a Mutex<Vec<f64>>>,
}

impl Meter<'_> {
    /// Says that this part of the step is done.
    pub(crate) fn advance(&self, part: f64) -> Result<(), Fault> {
        self.monitor.map_or(Ok(()), |monitor| monitor.report(|done| done + part * self.weight))
    }

    /// Fails if the run has been cancelled.
    pub(crate) fn check(&self) -> Result<(), Fault> {
        self.monitor.map_or(Ok(()), Monitor::check)
    }

    pub(crate) fn is_timing(&self) -> bool {
        self.spent.is_some()
    }

    pub(crate) fn record(&self, stage: usize, time: Duration) {
        if let Some(spent) = self.spent {
            spent.lock().unwrap_or_else(PoisonError::into_inner)[stage] += time.as_nanos() as f64;
        }
    }
}
