//! The passes that turn a graph into programs.
//!
//! [`prepare`] runs once for a model, before any shape is known. The others run for each
//! [`segment`] of the graph and each set of shapes that it meets, in this order:
//!
//! 1. [`segment`] lowers the graph's nodes to a net of stages.
//! 2. [`rewrite`] recognises patterns in the net and fuses its nodes.
//! 3. [`chains`] joins convolutions and their neighbours into band chains.
//! 4. [`place`] gives every value a layout and an address.
//! 5. [`program`] cuts the steps into tasks.
//!
//! [`budget`] repeats the last three until it has a plan that keeps within the memory limit.
//! When a length changes from run to run, [`split`] finds the few nodes that must be compiled again.

mod budget;
mod chains;
pub(crate) mod hashes;
pub(crate) mod place;
pub(crate) mod prepare;
pub(crate) mod program;
pub(crate) mod rewrite;
pub(crate) mod segment;
pub(crate) mod split;
