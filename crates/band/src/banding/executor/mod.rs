//! The one parallel executor, under eager operations, chains and whole models.
//!
//! Work comes as a [`TaskGraph`]: a list of steps, each cut into tasks. The calling thread is
//! worker 0, and the other workers are whichever threads the current rayon pool can spare.
//!
//! Each worker owns the same share of every step, so that its rows stay in its cache. It waits for
//! the few tasks that its next one depends on, and never for a barrier. If that takes long, it
//! steals a task that its owner has not begun. So the caller can finish alone, and a run ends even
//! if the pool is too busy to help.
//!
//! A run starts from [`Grid::run`](crate::Grid::run) for one stage, from
//! [`Schedule::run`](crate::Schedule::run) for one chain, or from
//! [`Program::run`](crate::program::Program::run) for many of both.

// The modules, each of which builds only on those before it:
// - `helpers` borrows threads from the pool;
// - `signals` has workers wait for each other, and stops them;
// - `graph` lists the tasks and their dependencies;
// - `queue` chooses a worker's next task;
// - `run` is each worker's loop;
// - `task` is what a task does with a region;
// - `single_stage` runs one stage over a grid.
mod graph;
mod helpers;
mod queue;
mod run;
mod signals;
mod single_stage;
mod task;

use bandwise_storage::ALIGNMENT;

pub(super) use self::graph::Dependencies;
pub use self::graph::{LOOKBACK, StepTasks, TaskGraph};
pub(super) use self::run::{IndependentTasks, TaskId};
pub use self::signals::Stop;
pub(super) use self::signals::{Counter, Signals, Stealing, zeroed_counters};
pub use self::task::{Event, Observer};
pub(super) use self::task::{RegionId, Task};

/// Rounds a size up to a multiple of the scratch's alignment. It saturates, so that a size that is
/// far too large is refused when it is allocated.
pub(super) fn aligned_size(bytes: usize) -> usize {
    const LARGEST: usize = usize::MAX / ALIGNMENT * ALIGNMENT;
    bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(LARGEST)
}
