//! Models, and their runs.

mod cache;
mod loops;
mod memory;
pub(crate) mod model;
pub(crate) mod monitor;
pub(crate) mod outputs;
pub(crate) mod report;
mod routine;
mod run;
