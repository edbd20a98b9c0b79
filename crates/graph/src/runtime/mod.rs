//! Models, and how they run.
//!
//! A [`Model`] matches the caller's tensors to its [`ports`], and starts an [`execution`] of its
//! [`routine`]. The execution takes compiled segments from the routine's [`cache`], and runs them.

mod cache;
mod execution;
mod model;
mod monitor;
mod outputs;
mod ports;
mod profile;
mod report;
mod routine;
mod run_options;

pub use model::Model;
pub use outputs::Outputs;
pub use report::{ChainInfo, StageInfo, StepInfo, Summary};
pub use run_options::RunOptions;
