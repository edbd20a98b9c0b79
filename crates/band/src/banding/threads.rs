//! A pool of threads for a model of its own, and the choice of the pool that helps the calling thread.

use std::cell::RefCell;
use std::sync::{Arc, Mutex, PoisonError};
use std::{io, mem, process};

use rayon_core::{ThreadPool, ThreadPoolBuilder};

thread_local! {
    /// The pool of the innermost [`Threads::run`] that this thread is in.
    static CHOSEN_POOL: RefCell<Option<Arc<ThreadPool>>> = const { RefCell::new(None) };
}

/// A number of threads to work on, for a program that is not built round rayon. Clones share them.
///
/// It differs from a rayon pool in two ways. [`run`](Self::run) works on the calling thread, so a
/// short call pays for no handover. And in the child of a `fork`, which inherits no threads, it starts
/// new ones.
///
/// ```
/// use bandwise_band::{Threads, Workers};
///
/// let threads = Threads::new(3)?;
/// let caller = std::thread::current().id();
/// threads.run(|| {
///     assert_eq!(Workers::current().count, 3);
///     assert_eq!(std::thread::current().id(), caller);
/// })?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Threads {
    count: usize,
    pool: Arc<Mutex<ProcessPool>>,
}

impl Threads {
    /// The most threads that [`new`](Self::new) starts.
    pub const MAX: usize = 1024;

    /// Starts `count` threads.
    ///
    /// # Errors
    /// Unless `count` is from 1 to [`MAX`](Self::MAX), or if the system refuses a thread.
    pub fn new(count: usize) -> io::Result<Self> {
        if !(1..=Self::MAX).contains(&count) {
            let problem = format!("there must be 1 to {} threads, and not {count}", Self::MAX);
            return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
        }
        Self::start(ThreadPoolBuilder::new().num_threads(count))
    }

    /// The threads that all callers of this function share: one for each logical CPU, or as many as
    /// `RAYON_NUM_THREADS` says.
    ///
    /// # Errors
    /// If the system refuses a thread.
    pub fn shared() -> io::Result<Self> {
        static SHARED: Mutex<Option<Threads>> = Mutex::new(None);

        let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(threads) = &*shared {
            return Ok(threads.clone());
        }
        Ok(shared.insert(Self::start(ThreadPoolBuilder::new())?).clone())
    }

    fn start(builder: ThreadPoolBuilder) -> io::Result<Self> {
        let pool = ProcessPool::start(builder)?;
        Ok(Self { count: pool.threads.current_num_threads(), pool: Arc::new(Mutex::new(pool)) })
    }

    /// How many threads work on one call.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Calls `work` on this thread. Tensor operations and runs of models within it take their helpers
    /// from these threads, so that [`count`](Self::count) are at work with the caller.
    ///
    /// Rayon's own functions do not know of this choice. Loading and training use those, and so belong
    /// in [`install`](Self::install).
    ///
    /// # Errors
    /// If the threads must be started again after a `fork`, and the system refuses one.
    pub fn run<R>(&self, work: impl FnOnce() -> R) -> io::Result<R> {
        let _choice = Choice::make(self.pool()?);
        Ok(work())
    }

    /// Calls `work` on one of these threads, and waits for it. They are then its rayon pool.
    ///
    /// # Errors
    /// As [`run`](Self::run).
    pub fn install<R: Send>(&self, work: impl FnOnce() -> R + Send) -> io::Result<R> {
        Ok(self.pool()?.install(work))
    }

    /// The pool, which is replaced first if its threads are in another process.
    fn pool(&self) -> io::Result<Arc<ThreadPool>> {
        let mut pool = self.pool.lock().unwrap_or_else(PoisonError::into_inner);
        if pool.is_inherited() {
            *pool = ProcessPool::start(ThreadPoolBuilder::new().num_threads(self.count))?;
        }
        Ok(Arc::clone(&pool.threads))
    }
}

/// A pool, with the process that has its threads.
#[derive(Debug)]
struct ProcessPool {
    threads: Arc<ThreadPool>,
    process: u32,
}

impl ProcessPool {
    fn start(builder: ThreadPoolBuilder) -> io::Result<Self> {
        let threads = builder
            .thread_name(|index| format!("bandwise-{index}"))
            .build()
            .map_err(|cause| io::Error::other(format!("cannot start the threads: {cause}")))?;
        Ok(Self { threads: Arc::new(threads), process: process::id() })
    }

    fn is_inherited(&self) -> bool {
        self.process != process::id()
    }
}

impl Drop for ProcessPool {
    fn drop(&mut self) {
        if self.is_inherited() {
            // Ending the pool would take locks, which the parent's threads may have held.
            mem::forget(Arc::clone(&self.threads));
        }
    }
}

/// Makes a pool this thread's choice, until it is dropped.
struct Choice {
    earlier: Option<Arc<ThreadPool>>,
}

impl Choice {
    fn make(pool: Arc<ThreadPool>) -> Self {
        Self { earlier: swap_chosen_pool(Some(pool)) }
    }
}

impl Drop for Choice {
    fn drop(&mut self) {
        swap_chosen_pool(self.earlier.take());
    }
}

// A thread that is ending may have lost its thread-locals. It then has no choice of its own.

fn swap_chosen_pool(pool: Option<Arc<ThreadPool>>) -> Option<Arc<ThreadPool>> {
    CHOSEN_POOL.try_with(|chosen| chosen.replace(pool)).unwrap_or(None)
}

fn chosen_pool() -> Option<Arc<ThreadPool>> {
    CHOSEN_POOL.try_with(|chosen| chosen.borrow().clone()).unwrap_or(None)
}

/// The number of threads in the pool that helps this thread.
pub(super) fn current_count() -> usize {
    match chosen_pool() {
        Some(pool) => pool.current_num_threads(),
        None => rayon_core::current_num_threads(),
    }
}

/// Hands a job to the pool that helps this thread.
pub(super) fn spawn(job: impl FnOnce() + Send + 'static) {
    match chosen_pool() {
        Some(pool) => pool.spawn(job),
        None => rayon_core::spawn(job),
    }
}
