//! Borrows threads from the caller's rayon pool for one run.
//!
//! A rayon scope would wait for every job that it has spawned, even in a pool that is too busy to
//! start them. Here the caller waits only for the helpers that have started. It shares its work
//! through an [`Invitation`], and withdraws that when it has finished. A job that starts later
//! finds nothing to do, and ends at once.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::sync::{Arc, PoisonError, RwLock};

use crate::banding::threads;

/// A thread stops asking for help while its pool still holds jobs from this many of its runs.
const MAX_UNANSWERED_INVITATIONS: usize = 1024;

/// The number of the worker that is the calling thread.
pub(super) const CALLER: usize = 0;

/// What each worker does, given its number.
type WorkerBody<'a> = dyn Fn(usize) + Sync + 'a;

thread_local! {
    /// Whether this thread is a worker of some run.
    ///
    /// While a stage waits inside rayon, rayon may hand its thread an invitation. Accepting it
    /// could leave the thread waiting for the very task that it has interrupted.
    static IS_WORKING: Cell<bool> = const { Cell::new(false) };

    /// Each of this thread's invitations holds a clone, so the reference count says how many of
    /// them are still alive.
    static INVITATION_COUNT: Arc<()> = Arc::default();
}

/// A run's request for help, which its jobs in the pool share.
struct Invitation {
    /// The work, or `None` once the caller has finished. Helpers hold the read lock as they work.
    body: RwLock<Option<&'static WorkerBody<'static>>>,
    workers: usize,
    /// A clone of the caller's [`INVITATION_COUNT`].
    invitation_count: Arc<()>,
}

impl Invitation {
    /// Invites more helpers, and then works as the given worker.
    fn work(self: &Arc<Self>, body: &WorkerBody<'_>, worker: usize) {
        let is_helper = worker != CALLER;
        if is_helper || Arc::strong_count(&self.invitation_count) < MAX_UNANSWERED_INVITATIONS {
            self.invite_children(worker);
        }

        let was_working = IS_WORKING.replace(true);
        body(worker);
        IS_WORKING.set(was_working);
    }

    /// Spawns a job for each child of `worker`. Workers form a binary tree, so that the caller
    /// need not wake them all.
    fn invite_children(self: &Arc<Self>, worker: usize) {
        for child in [2 * worker + 1, 2 * worker + 2] {
            if child < self.workers {
                let invitation = Arc::clone(self);
                threads::spawn(move || invitation.accept(child));
            }
        }
    }

    /// Works as a helper, unless this thread is already a worker or the caller has finished.
    fn accept(self: &Arc<Self>, worker: usize) {
        if !IS_WORKING.get()
            && let Ok(guard) = self.body.try_read()
            && let Some(body) = *guard
        {
            self.work(body, worker);
        }
    }
}

/// Withdraws an invitation when it is dropped, which waits for the helpers that are at work.
struct WithdrawOnDrop<'a>(&'a Invitation);

impl Drop for WithdrawOnDrop<'_> {
    fn drop(&mut self) {
        *self.0.body.write().unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Calls `body(0)` on this thread. Meanwhile, any threads that the pool can spare call it with the
/// other numbers below `workers`. The body must not panic.
pub(super) fn with_helpers(workers: usize, body: &WorkerBody<'_>) {
    // SAFETY: the reference is used only under the read lock, and `WithdrawOnDrop` removes it under
    // the write lock before this function returns or unwinds.
    let static_body =
        unsafe { std::mem::transmute::<&WorkerBody<'_>, &'static WorkerBody<'static>>(body) };
    // A thread that is ending may have lost its thread-locals. It then counts afresh.
    let invitation_count = INVITATION_COUNT.try_with(Arc::clone).unwrap_or_default();
    let invitation = Arc::new(Invitation {
        body: RwLock::new(Some(static_body)),
        workers: workers.min(threads::current_count()),
        invitation_count,
    });

    let _withdraw = WithdrawOnDrop(&invitation);
    invitation.work(body, CALLER);
}
