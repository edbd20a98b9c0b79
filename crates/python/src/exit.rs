//! Keeps daemon threads out of Python's code while the interpreter ends.
//!
//! Before version 3.14, Python kills a daemon thread that then asks for the GIL. If that thread is in
//! a callback from a run, the process aborts. So the exit waits for the callbacks that are under way,
//! and later ones are skipped.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// The exit waits no longer than this, since a callback may never return.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static CALLBACKS: AtomicUsize = AtomicUsize::new(0);
static EXITING_THREAD: OnceLock<ThreadId> = OnceLock::new();

/// Makes a callback, unless another thread is ending the interpreter. The GIL keeps that from starting
/// between the check and the count.
pub(crate) fn unless_exiting<T>(_py: Python<'_>, callback: impl FnOnce() -> T) -> Option<T> {
    if EXITING_THREAD.get().is_some_and(|&exiting| exiting != thread::current().id()) {
        return None;
    }
    CALLBACKS.fetch_add(1, SeqCst);
    let result = callback();
    CALLBACKS.fetch_sub(1, SeqCst);
    Some(result)
}

#[pyfunction]
pub(crate) fn before_exit(py: Python<'_>) {
    EXITING_THREAD.get_or_init(|| thread::current().id());
    py.detach(|| {
        let started = Instant::now();
        while CALLBACKS.load(SeqCst) > 0 && started.elapsed() < LONGEST_WAIT {
            thread::sleep(POLL_INTERVAL);
        }
    });
}
