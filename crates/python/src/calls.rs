//! Calls into the library: without the GIL, on a model's threads, and with no panic escaping.

use std::any::Any;
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use bandwise::{RunOptions, Threads};
use pyo3::prelude::*;

use crate::errors::{Error, Result};
use crate::{exit, fork};

/// How often a run takes the GIL, to handle signals and report its progress. Taking it may cost the
/// 5 ms for which Python lets a busy thread keep it.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Does some work without the GIL. A panic becomes an exception.
pub(crate) fn detached<T: Send>(
    py: Python<'_>,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    py.detach(|| {
        let _call = fork::Call::begin();
        match catch_unwind(AssertUnwindSafe(work)) {
            Ok(outcome) => outcome,
            Err(payload) => Err(Error::internal(panic_message(&*payload))),
        }
    })
}

fn panic_message(payload: &(dyn Any + Send)) -> &str {
    if let Some(message) = payload.downcast_ref::<String>() {
        return message;
    }
    payload.downcast_ref::<&str>().copied().unwrap_or("a panic without a message")
}

/// Does some work on the calling thread, with help from `threads`. This is for runs and copies.
pub(crate) fn with_helpers<T: Send>(
    py: Python<'_>,
    threads: &Threads,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    detached(py, || threads.run(work)?)
}

/// Hands some work over to `threads`. This is for whatever reads or packs weights.
pub(crate) fn in_pool<T: Send>(
    py: Python<'_>,
    threads: &Threads,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<T> {
    detached(py, || threads.install(work)?)
}

/// Runs a model as [`with_helpers`] does. The `work` gets options by which `controls` and signal
/// handlers can stop the run.
pub(crate) fn watched<T: Send>(
    py: Python<'_>,
    threads: &Threads,
    controls: Option<&RunControls>,
    work: impl FnOnce(&RunOptions<'_>) -> Result<T> + Send,
) -> Result<T> {
    let no_controls = RunControls::default();
    let controls = controls.unwrap_or(&no_controls);
    let watch = Watch::new(controls);
    let outcome = with_helpers(py, threads, || {
        work(&controls.random_numbers().progress(|done| watch.observe(done)))
    });
    if let Some(exception) = watch.into_exception() {
        return Err(exception.into());
    }
    let result = outcome?;
    exit::unless_exiting(py, || controls.report_progress(py, 1.0)).transpose()?;
    Ok(result)
}

/// The options of a run, with a flag by which any thread can cancel it.
#[pyclass(frozen, module = "bandwise._native")]
#[derive(Default)]
pub(crate) struct RunControls {
    is_cancelled: AtomicBool,
    progress: Option<Py<PyAny>>,
    seed: Option<u64>,
    run_number: Option<u64>,
}

#[pymethods]
impl RunControls {
    #[new]
    #[pyo3(signature = (progress=None, seed=None, run_number=None))]
    fn new(progress: Option<Py<PyAny>>, seed: Option<u64>, run_number: Option<u64>) -> Self {
        Self { is_cancelled: AtomicBool::new(false), progress, seed, run_number }
    }

    #[getter]
    fn is_cancelled(&self) -> bool {
        self.is_cancelled.load(Ordering::Relaxed)
    }

    fn set_cancelled(&self, is_cancelled: bool) {
        self.is_cancelled.store(is_cancelled, Ordering::Relaxed);
    }
}

impl RunControls {
    /// Options that choose the run's random numbers.
    fn random_numbers<'a>(&self) -> RunOptions<'a> {
        let mut options = RunOptions::new();
        if let Some(seed) = self.seed {
            options = options.seed(seed);
        }
        if let Some(number) = self.run_number {
            options = options.run_number(number);
        }
        options
    }

    fn report_progress(&self, py: Python<'_>, done: f64) -> PyResult<()> {
        if let Some(progress) = &self.progress {
            progress.call1(py, (done,))?;
        }
        Ok(())
    }
}

/// Decides, as a run goes on, whether it must stop.
struct Watch<'a> {
    controls: &'a RunControls,
    /// Only the thread that came from Python goes back there.
    caller: ThreadId,
    state: Mutex<WatchState>,
}

enum WatchState {
    /// Python is next polled at this time.
    PollAt(Instant),
    /// There is no progress to report, and Python handles no signals on the caller's thread.
    NothingToPoll,
    /// A signal handler or the progress callback has raised this exception.
    Raised(PyErr),
}

impl<'a> Watch<'a> {
    fn new(controls: &'a RunControls) -> Self {
        let state = WatchState::PollAt(Instant::now() + POLL_INTERVAL);
        Self { controls, caller: thread::current().id(), state: Mutex::new(state) }
    }

    fn observe(&self, done: f64) -> ControlFlow<()> {
        if self.controls.is_cancelled() {
            return ControlFlow::Break(());
        }
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if let WatchState::PollAt(time) = *state
            && Instant::now() >= time
            && thread::current().id() == self.caller
        {
            let polled = Python::try_attach(|py| exit::unless_exiting(py, || self.poll(py, done)));
            *state = match polled.flatten() {
                Some(Ok(next)) => next,
                Some(Err(exception)) => WatchState::Raised(exception),
                // The interpreter is ending.
                None => WatchState::NothingToPoll,
            };
        }
        match *state {
            WatchState::Raised(_) => ControlFlow::Break(()),
            WatchState::PollAt(_) | WatchState::NothingToPoll => ControlFlow::Continue(()),
        }
    }

    fn poll(&self, py: Python<'_>, done: f64) -> PyResult<WatchState> {
        py.check_signals()?;
        self.controls.report_progress(py, done)?;
        if self.controls.progress.is_none() && !is_main_thread(py)? {
            return Ok(WatchState::NothingToPoll);
        }
        Ok(WatchState::PollAt(Instant::now() + POLL_INTERVAL))
    }

    fn into_exception(self) -> Option<PyErr> {
        match self.state.into_inner().unwrap_or_else(PoisonError::into_inner) {
            WatchState::Raised(exception) => Some(exception),
            WatchState::PollAt(_) | WatchState::NothingToPoll => None,
        }
    }
}

fn is_main_thread(py: Python<'_>) -> PyResult<bool> {
    let threading = py.import("threading")?;
    let main = threading.call_method0("main_thread")?.getattr("ident")?;
    main.eq(threading.call_method0("get_ident")?)
}
