//! Reports a run's progress to the caller, who may cancel it.

use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};

use super::run_options::ProgressCallback;
use crate::error::{Error, Result};

/// The progress of one run, shared by all its threads.
pub(super) struct Monitor<'a> {
    callback: &'a ProgressCallback<'a>,
    /// The lock is held during each call of the callback, so that calls come one at a time.
    state: Mutex<State>,
}

#[derive(Clone, Copy)]
enum State {
    /// The run is under way, and this fraction of it is done.
    Running {
        done: f64,
    },
    Cancelled,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(callback: &'a ProgressCallback<'a>) -> Self {
        Self { callback, state: Mutex::new(State::Running { done: 0.0 }) }
    }

    /// Reports that a further fraction of the run is done. It breaks if the run is cancelled.
    pub(super) fn advance(&self, fraction: f64) -> ControlFlow<()> {
        self.report(|done| done + fraction)
    }

    /// Reports that at least this fraction of the run is done. It fails if the run is cancelled.
    pub(super) fn reach(&self, fraction: f64) -> Result<()> {
        match self.report(|_| fraction) {
            ControlFlow::Continue(()) => Ok(()),
            ControlFlow::Break(()) => Err(Error::Cancelled),
        }
    }

    /// Updates the progress, which never falls or passes 1, and calls the callback with it. Once the
    /// callback has cancelled the run, it is not called again.
    fn report(&self, update: impl FnOnce(f64) -> f64) -> ControlFlow<()> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let State::Running { done } = *state else {
            return ControlFlow::Break(());
        };
        let done = update(done).clamp(done, 1.0);
        let decision = (self.callback)(done);
        *state = match decision {
            ControlFlow::Continue(()) => State::Running { done },
            ControlFlow::Break(()) => State::Cancelled,
        };
        decision
    }
}
