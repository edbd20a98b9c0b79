//! The options of control flow and of sequences.

use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

use crate::ir::graph::Graph;

/// A graph inside a node. It reads nothing but its own inputs and constants, and the names and
/// declared shapes of its inputs play no part. Subgraphs nest at most 32 deep.
///
/// Two subgraphs are equal if one is a clone of the other.
#[derive(Clone, Debug)]
pub struct Subgraph(Arc<Graph>);

impl Subgraph {
    /// The graph.
    pub fn graph(&self) -> &Graph {
        &self.0
    }

    /// The graph, for another owner to keep.
    pub(crate) fn shared(&self) -> Arc<Graph> {
        Arc::clone(&self.0)
    }

    /// The graph for changing, after copying it if it has other owners.
    pub(crate) fn make_mut(&mut self) -> &mut Graph {
        Arc::make_mut(&mut self.0)
    }
}

impl From<Graph> for Subgraph {
    fn from(graph: Graph) -> Self {
        Self(Arc::new(graph))
    }
}

impl PartialEq for Subgraph {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

// Users cannot change the graph through a `Subgraph`, so no panic can leave it half changed.
impl UnwindSafe for Subgraph {}
impl RefUnwindSafe for Subgraph {}

/// Options of [`Op::Loop`](crate::Op::Loop).
///
/// The body's inputs are the iteration's `i64` number, the condition, the carried values and the
/// fixed ones. Its outputs are the next condition, the next carried values, and any that are to be
/// stacked. The node's outputs are the last carried values, and then those stacks along a new first
/// axis.
///
/// The loop ends after `iterations`, or once the condition fails. If the node is given `iterations`
/// but no condition, the body's condition is ignored. A count of `i64::MAX` is the same as none. A loop
/// with no count is an error once its condition holds and reads nothing that changes, since it could
/// never end. Carried values may change their shapes from one iteration to the next.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Loop {
    /// What one iteration does.
    pub body: Subgraph,
    /// How many values pass from one iteration to the next.
    pub carried: usize,
}

impl Loop {
    /// A loop that carries this many values.
    pub fn new(body: impl Into<Subgraph>, carried: usize) -> Self {
        Self { body: body.into(), carried }
    }
}

/// What [`Op::Sequence`](crate::Op::Sequence) does.
///
/// A sequence is two tensors: a vector of the elements of all its tensors, and a table of their shapes.
/// The table has a row of `i64` for each tensor: the position of its first element, its rank, its sizes,
/// and zeros to fill the row. Two tensors without elements are the empty sequence. A negative position
/// counts from the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Sequence {
    /// `x..`: the sequence of any number of tensors.
    Of,
    /// `elements, shapes`: the number of tensors, as an `i64` scalar.
    Length,
    /// `elements, shapes, position`: one tensor.
    At,
    /// `elements, shapes, x, position?`: the sequence with one more tensor, by default at its end.
    Insert,
    /// `elements, shapes, position?`: the sequence without one tensor, by default its last.
    Erase,
    /// `x, sizes?`: the sequence of the parts of `x`. A vector of sizes lists each part's. A scalar
    /// is the size of every part, though the last may be shorter. Without sizes, each part has size 1.
    Split {
        /// The axis to cut.
        axis: isize,
        /// Whether that axis stays when no sizes are given.
        keep_axis: bool,
    },
    /// `elements, shapes`: the tensors joined.
    Concat {
        /// The axis to join along.
        axis: isize,
        /// Whether the axis is a new one, as in NumPy's `stack`.
        new_axis: bool,
    },
}
