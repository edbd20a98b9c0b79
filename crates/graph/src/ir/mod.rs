//! What a network is: the [`Graph`](graph::Graph) that users write, its operators, and the
//! [`Net`](net::Net) of stages that those lower to once shapes are known.

pub(crate) mod alias;
pub(crate) mod fold;
pub(crate) mod graph;
pub(crate) mod lowering;
pub(crate) mod net;
pub mod op;
pub(crate) mod operation;
pub(crate) mod operators;
pub(crate) mod port;
pub(crate) mod weights;

pub(crate) use lowering::Lowering;
