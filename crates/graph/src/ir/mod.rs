//! The intermediate representations: the [`Graph`] that users write, and the [`Net`] of stages that
//! it lowers to once shapes are known.
//!
//! Each module imports only from those before it in this list:
//!
//! 1. [`weights`]: the packed weights of layers.
//! 2. [`graph`]: graphs, their nodes, and the operations that nodes compute.
//! 3. [`net`]: nets, whose values all have a shape.
//! 4. [`lowering`]: the context through which an operator adds steps to a net.
//! 5. [`operators`]: each operator's name, signature and lowering function.
//! 6. [`builder`] and [`dispatch`], which look operators up to check a node and to lower it.
//! 7. [`layers`]: shorthands that build a graph from PyTorch's weights.

mod builder;
mod dispatch;
mod graph;
mod layers;
mod lowering;
mod net;
pub(crate) mod operators;
pub(crate) mod weights;

pub(crate) use dispatch::{evaluate, lower};
pub use graph::op::{self, Op};
pub use graph::{Container, Dim, Graph, NodeInfo, Port, Provenance, Value};
pub(crate) use graph::{Guard, SourceNode};
pub(crate) use lowering::{AxisSlice, Lowered, Lowering, NodeInputs, lower_custom, stored_len};
pub(crate) use net::{
    Alias, Chained, FOLDED_LEN, FoldBudget, Id, Ids, Info, Kind, Label, Net, Node, Operation,
    Order, Shape, Traits, axis_last, checked_len,
};
