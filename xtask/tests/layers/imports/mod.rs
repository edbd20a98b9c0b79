//! Finds import cycles between the files of a crate.
//!
//! The rule: among the children of any module, each taken with all its descendants, imports run one
//! way only. A module and its own descendants may import each other. A re-exported item counts as
//! the file that defines it, and an inline module as the file that holds it.
//!
//! `parse` reads the modules, `resolve` follows each path in them to its definition, and `graph`
//! looks for cycles among the imports that result.

mod graph;
mod parse;
mod resolve;
mod syntax;

use std::path::Path;

pub(crate) use graph::Cycle;

/// Finds the import cycles of the crate whose root is `root_file`, such as a `src/lib.rs`.
pub(crate) fn find_cycles(root_file: &Path) -> Vec<Cycle> {
    let modules = parse::read_crate(root_file);
    graph::cycles(&resolve::imports(&modules))
}
