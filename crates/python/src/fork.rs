//! Keeps a `fork` out of the middle of another thread's call.
//!
//! The library takes short locks, such as that of a model's plans. A child inherits them as they are,
//! but not the threads that would release them. So a fork waits for the calls that are under way, and
//! new calls wait for the fork. Both sides poll counters, since a lock here could be inherited too.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pyo3::prelude::*;

const POLL_INTERVAL: Duration = Duration::from_micros(200);
/// A fork waits no longer than this. A call that outlasts it is deep in its kernels, where it holds
/// no lock that a child needs, or is the one that forks, from a callback.
const LONGEST_WAIT: Duration = Duration::from_secs(2);

static CALLS: AtomicUsize = AtomicUsize::new(0);
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// Counts a call as under way until it is dropped.
pub(crate) struct Call(());

impl Call {
    /// Waits until no fork is being made. The thread must not hold the GIL.
    pub(crate) fn begin() -> Self {
        loop {
            CALLS.fetch_add(1, SeqCst);
            let call = Self(());
            if FORKS.load(SeqCst) == 0 {
                return call;
            }
            drop(call);
            sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        count_down(&CALLS);
    }
}

/// Subtracts one, unless a fork has reset the counter since it was raised.
fn count_down(counter: &AtomicUsize) {
    _ = counter.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

#[pyfunction]
pub(crate) fn before_fork(py: Python<'_>) {
    FORKS.fetch_add(1, SeqCst);
    if CALLS.load(SeqCst) == 0 {
        return;
    }
    py.detach(|| {
        let started = Instant::now();
        while CALLS.load(SeqCst) > 0 && started.elapsed() < LONGEST_WAIT {
            sleep(POLL_INTERVAL);
        }
    });
}

#[pyfunction]
pub(crate) fn after_fork_in_parent() {
    count_down(&FORKS);
}

#[pyfunction]
pub(crate) fn after_fork_in_child() {
    CALLS.store(0, SeqCst);
    FORKS.store(0, SeqCst);
}
