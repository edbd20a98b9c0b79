//! The band layer, checked against plain loops.

mod chain;
mod common;
mod layout;
mod pad;
mod partition;
mod resize;
mod shuffle;
