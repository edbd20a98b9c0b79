//! Tests that hold the workspace's structure: which crate may use which, and which file may import which.

mod cycles;
mod imports;
mod stack;
mod workspace;
