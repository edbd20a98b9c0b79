//! Models, and how they run.
//!
//! A [`Model`] matches the caller's tensors to its [`ports`], and starts an [`execution`] of its
//! [`routine`]. The execution takes compiled segments from the model's [`cache`], and runs them. A
//! [`Session`] feeds some outputs of each run to the next.

mod cache;
mod execution;
mod model;
mod monitor;
mod outputs;
mod packing;
mod ports;
mod profile;
mod report;
mod routine;
mod run_options;
mod session;
mod updates;
mod values;

pub use model::Model;
pub use outputs::Outputs;
pub use report::{ChainInfo, StageInfo, StepInfo, Summary};
pub use run_options::RunOptions;
pub use session::{Carry, Session};
pub use values::{InputValue, OutputValue};
