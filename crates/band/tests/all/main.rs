//! The band layer, checked against plain loops.

mod common;
mod layout;
mod pad;
mod partition;
mod resize;
mod shuffle;
