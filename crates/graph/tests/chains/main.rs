//! Band chains: the same bits however they are cut, their memory, their plans and their progress.

mod limits;
mod nets;
mod plans;
mod progress;
mod same_bits;
mod support;
mod threads;
