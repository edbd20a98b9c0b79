//! What a network is: the [`Graph`] that users write, its operators, and the [`Net`] of stages that
//! those lower to once shapes are known.

mod alias;
mod fold;
mod graph;
mod layers;
mod lowering;
mod net;
pub mod op;
mod operation;
pub(crate) mod operators;
mod port;
mod volumes;
pub(crate) mod weights;

pub(crate) use alias::{Alias, axis_last};
pub(crate) use fold::{FOLDED_LEN, evaluate, stored};
pub use graph::{Graph, NodeInfo, Value};
pub(crate) use graph::{Guard, SourceNode};
pub(crate) use lowering::{Lowered, Lowering, lower};
pub(crate) use net::{Id, Ids, Info, Kind, Net, Node, Shape};
pub use op::Op;
pub(crate) use operation::{Chained, Label, Operation, Order, Traits};
pub use port::{Dim, Port};
