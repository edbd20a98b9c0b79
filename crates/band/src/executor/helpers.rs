//! Borrows threads from the caller's rayon pool for one run.
//!
//! A rayon scope would wait for every job that it has spawned, even in a pool that is too busy to
//! start them. Here the caller waits only for helpers that have come. Later ones find the door shut.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::{Arc, PoisonError, RwLock};

/// A thread stops asking for help while its pool holds this many of its requests.
const MAX_UNANSWERED: usize = 1024;

type Body<'a> = dyn Fn(usize) + Sync + 'a;

thread_local! {
    /// A stage that uses rayon may be handed a request for help. Taking it could leave the thread
    /// waiting for the very task that it has interrupted.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };
    /// Each request that has not ended holds a clone.
    static REQUESTS: Arc<()> = Arc::default();
}

struct Door {
    /// Helpers hold it for reading while they work. It is `None` once the caller has finished.
    body: RwLock<Option<&'static Body<'static>>>,
    workers: usize,
    requests: Arc<()>,
}

impl Door {
    /// Each worker calls for two more, so that the caller need not wake them all.
    fn work(self: &Arc<Self>, body: &Body<'_>, worker: usize) {
        let is_heard = worker > 0 || Arc::strong_count(&self.requests) < MAX_UNANSWERED;
        for helper in (2 * worker + 1..self.workers).take(2).filter(|_| is_heard) {
            let door = self.clone();
            rayon_core::spawn(move || {
                if !IS_WORKING.get()
                    && let Ok(open) = door.body.try_read()
                    && let Some(body) = *open
                {
                    door.work(body, helper);
                }
            });
        }
        let was_working = IS_WORKING.replace(true);
        body(worker);
        IS_WORKING.set(was_working);
    }
}

struct Shut<'a>(&'a Door);

impl Drop for Shut<'_> {
    fn drop(&mut self) {
        *self.0.body.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Calls `body(0)` on this thread, and meanwhile `body(1..workers)` on any that the pool can spare.
/// It must not panic.
pub(super) fn with_helpers(workers: usize, body: &Body<'_>) {
    // SAFETY: the reference is used only under the read lock, and `Shut` removes it under the write
    // lock before this function returns or unwinds.
    let lent = unsafe { std::mem::transmute::<&Body<'_>, &'static Body<'static>>(body) };
    let door = Arc::new(Door {
        body: RwLock::new(Some(lent)),
        workers: workers.min(rayon_core::current_num_threads()),
        requests: REQUESTS.try_with(Arc::clone).unwrap_or_default(),
    });
    let _shut = Shut(&door);
    door.work(body, 0);
}
