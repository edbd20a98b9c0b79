//! Models, and their runs.

mod cache;
mod memory;
pub(crate) mod model;
pub(crate) mod monitor;
pub(crate) mod outputs;
pub(crate) mod report;
mod run;
