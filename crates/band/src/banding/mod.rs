//! Banding: cutting work into regions, and running them on many threads.
//!
//! Each module builds only on those before it.
//!
//! | Module | Job |
//! |---|---|
//! | `ranges` | Arithmetic on ranges of indices |
//! | `load` | Counts of work, for the planner to price |
//! | `stage` | The contract of an operation that can compute any region of its output |
//! | `halo` | The input rows behind a band of a windowed operation |
//! | `partition`, `grid` | Cuts of one axis, and of several |
//! | `threads` | Says which pool helps the calling thread |
//! | `walk` | Runs a caller's closure on each part of such a cut |
//! | `executor` | Runs tasks on the caller's rayon pool |
//! | `chain` | Carries bands through several stages while they are in cache |
//! | `program` | Runs many stages and chains, with no barrier between them |

pub mod chain;
pub mod executor;
pub(crate) mod grid;
pub(crate) mod halo;
pub(crate) mod load;
pub(crate) mod partition;
pub mod program;
mod ranges;
pub(crate) mod stage;
pub(crate) mod threads;
pub(crate) mod walk;
