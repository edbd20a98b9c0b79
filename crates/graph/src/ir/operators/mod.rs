//! The operators: the element types that each accepts, and how it is lowered.
//!
//! To lower a node is to turn it into steps and views of a [`Net`](crate::ir::Net), once the shapes
//! of its inputs are known. Start at [`lookup`], which has a row for each operator and names the
//! function that lowers it. That function is given the lowering context, `cx`. It checks the
//! shapes, emits the steps, and returns the values that hold the node's outputs. It need not check
//! element types, since the graph checked the operator's signature when the node was added.

// The table of operators, and the checks of their element types.
pub(crate) mod control;
mod operator;
mod signature;
mod table;

// What the lowering functions share.
mod axes;
mod heads;
mod sources;
mod steps;
pub(crate) mod window;

// The lowering functions.
mod attention;
mod audio;
pub(crate) mod blocks;
pub(crate) mod conv;
mod deform_conv;
mod einsum;
mod elementwise;
mod generate;
mod index;
mod integer_layers;
mod inverse;
mod key_padding;
mod kv_cache;
mod matmul;
mod norm;
mod pad;
mod pool;
mod power;
mod quantization;
pub(crate) mod quantized;
pub(crate) mod recurrent;
mod reduce;
mod resize;
mod rotary;
mod sampling;
mod scan;
mod selection;
pub(crate) mod sequence;
mod shape;
mod shuffle;

pub(crate) use signature::{Domain, Input, Output};
pub(crate) use table::lookup;
