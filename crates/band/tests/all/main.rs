//! The band layer, checked against plain loops.

mod chain;
mod common;
mod layout;
mod pad;
mod partition;
mod program;
mod resize;
mod row_sum;
mod shuffle;
mod threads;
