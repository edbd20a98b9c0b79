//! Loads ONNX models as Bandwise graphs.
//!
//! This crate stands on `bandwise-graph`. It translates the operators of opsets 7 to 29 into that
//! crate's operators, so the layers below never see an opset. It calls no kernel itself.
//!
//! - A model that is not supported is refused before its weights are read, and one message lists
//!   every unsupported feature. Nodes that no output needs are dropped first. No attribute is
//!   silently ignored, except those that ONNX leaves to tools, whose names start with two
//!   underscores.
//! - Each weight is copied once, from the file to its tensor, on the caller's rayon pool.
//! - [`ReadOptions`] chooses other outputs, and replaces weights. `WriteOptions`, with the feature
//!   `write`, saves a model with tuned weights for any engine.
//! - External data is read only from within the model's folder.
//! - Half-precision models are computed in `f32`. Their inputs and outputs keep their types.
//!
//! ```
//! use bandwise_graph::Model;
//! use bandwise_onnx::Load;
//! use bandwise_tensor::Tensor;
//!
//! # let bytes = b":\x1e\n\x0c\n\x01x\x12\x01y\"\x04ReluZ\t\n\x01x\x12\x04\n\x02\x08\x01b\x03\n\x01yB\x02\x10\x11";
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("relu.onnx");
//! # std::fs::write(&path, bytes)?;
//! let model = Model::load(&path)?;
//! let x = Tensor::from_vec(vec![-1.0f32, 2.0], &[2])?;
//! let outputs = model.run([("x", x.view())])?;
//! assert_eq!(outputs["y"].typed::<f32>()?.to_vec(), [0.0, 2.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
#![forbid(unsafe_code)]

// `import.rs` has the steps from a file to a graph, and is the place to start reading.

mod body;
mod context;
mod deferred;
mod error;
mod evaluation;
mod external;
mod functions;
mod import;
mod load;
mod node;
mod node_weights;
mod operators;
mod order;
mod overrides;
mod proto;
mod prune;
mod recipe;
mod scope;
mod source;
mod translation;
mod types;
mod unsupported;
mod weights;
mod wire;
#[cfg(feature = "write")]
mod write;

pub use error::{Error, ErrorKind};
pub use load::{Load, ReadOptions, from_bytes, has_external_data, read};
#[cfg(feature = "write")]
pub use write::WriteOptions;
