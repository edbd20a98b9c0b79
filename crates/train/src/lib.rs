//! Trains and fine-tunes a [`Graph`](bandwise_graph::Graph), with the same bits on every thread
//! count and instruction set.
//!
//! A gradient is more nodes of the graph, so it runs on the stages, the scheduler and the workspace
//! of inference. [`gradients()`] gives such a graph. A [`Trainer`] adds a [`Loss`] and an
//! [`Optimizer`], goes through a [`Dataset`], and writes checkpoints. The weights that it trains are
//! the parameters among the graph's named ones, such as an ONNX file's initializers. Their roles in
//! the graph tell them from constants, which are [`Kept`].
//!
//! In the Bandwise stack this crate stands on `bandwise-graph`, and on `bandwise-io` for checkpoints.
//!
//! ```
//! use bandwise_graph::{Graph, Port};
//! use bandwise_storage::ElementType;
//! use bandwise_tensor::Tensor;
//! use bandwise_train::{Dataset, Loss, Sgd, TrainOptions, Trainer};
//!
//! let mut net = Graph::from_weights([("fc.weight", Tensor::<f32>::zeros(&[1, 2])?)])?;
//! let x = net.input(Port::new("x", ElementType::F32))?;
//! let y = net.linear("fc", x)?;
//! net.output("y", y)?;
//!
//! let samples = Tensor::from([[1.0f32, 0.0], [0.0, 1.0]]);
//! let targets = Tensor::from([[3.0f32], [-2.0]]);
//! let data = Dataset::new([("x", samples.clone()), ("target", targets)])?;
//! let options = TrainOptions::new(Loss::MeanSquared, Sgd::new()).learning_rate(0.5);
//! let mut trainer = Trainer::new(net, options)?;
//! while trainer.epochs() < 30 {
//!     trainer.advance(&data)?;
//! }
//! let outputs = trainer.model()?.run([("x", &samples)])?;
//! assert!((outputs.tensor::<f32>("y")?.to_vec()[0] - 3.0).abs() < 1e-5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// To read the crate, follow a step. `source` takes the user's graph apart, and `roles` and
// `selection` choose the weights to train. `step` builds the graph of a step from `forward`, `loss`
// and `backward`, which applies the `rules`. `trainer` runs that graph and then the `optimizer`.
mod backward;
mod builder;
mod checkpoint;
mod data;
mod error;
mod forward;
mod gradients;
mod loss;
mod node;
mod optimizer;
mod options;
mod parameters;
mod positions;
mod problem;
mod roles;
mod rules;
mod selection;
mod source;
mod stages;
mod state;
mod step;
mod trainer;

pub use data::Dataset;
pub use error::Error;
pub use gradients::gradients;
pub use loss::{CrossEntropy, Loss};
pub use optimizer::{AdamW, Optimizer, Sgd};
pub use options::{BatchNorms, TrainOptions};
pub use roles::Kept;
pub use trainer::{Evaluation, Step, Trainer};
