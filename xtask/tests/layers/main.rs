//! Tests that hold the workspace's structure: which crate may use which, which file may import
//! which, and which builds are shared.

mod cycles;
mod imports;
mod shared_build;
mod stack;
mod workspace;
