//! Builds, compiles and runs neural networks on the CPU.
//!
//! A [`Graph`] describes a network. [`Model::new`] packs its weights once, and the model compiles
//! a plan for each set of input shapes that it meets: it infers shapes, folds what is constant,
//! fuses activations, biases and residuals into the layers before them, recognises layer norm,
//! gelu and attention, turns reshapes and concats into views, and lays out one workspace.
//!
//! In the Bandwise stack this crate stands on `bandwise-tensor`, whose stages it shares. It knows
//! no file format: `bandwise-onnx` builds a [`Graph`] from an ONNX file. To add an operator of
//! your own, implement [`op::CustomOperator`].
//!
//! ```
//! use bandwise_graph::{Dim, Graph, Model, Op, Options, Port};
//! use bandwise_simd::Activation;
//! use bandwise_storage::ElementType;
//! use bandwise_tensor::Tensor;
//!
//! let mut graph = Graph::new();
//! let x = graph.input(Port::new("x", ElementType::F32).with_shape([Dim::from("batch"), 2.into()]))?;
//! let weights = graph.constant(Tensor::from_vec(vec![1.0f32, -1.0, 1.0, -1.0], &[2, 2])?);
//! let product = graph.apply(Op::MatMul, &[x, weights])?;
//! let y = graph.apply(Activation::Relu, &[product])?;
//! graph.output("y", y)?;
//!
//! let model = Model::new(graph, Options::new())?;
//! let input = Tensor::from_vec(vec![3.0f32, 4.0], &[1, 2])?;
//! let outputs = model.run([("x", &input)])?;
//! assert_eq!(outputs.tensor::<f32>("y")?.to_vec(), [7.0, 0.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod eager;
mod error;
mod ir;
mod options;
mod passes;
mod runtime;
pub mod shaped;

pub use error::Error;
pub use ir::{Container, Dim, Graph, NodeInfo, Op, Port, Provenance, Value, op};
pub use options::{Options, Precision};
pub use runtime::{
    Carry, ChainInfo, InputValue, Model, OutputValue, Outputs, RunOptions, Session, StageInfo,
    StepInfo, Summary,
};
