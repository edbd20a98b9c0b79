//! From a graph to programs. [`prepare`] runs once for a model, and the rest for each [`segment`]
//! and each set of shapes that it meets.

mod budget;
mod chains;
pub(crate) mod place;
pub(crate) mod prepare;
pub(crate) mod program;
pub(crate) mod rewrite;
pub(crate) mod segment;
