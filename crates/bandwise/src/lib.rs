//! Tensors and neural networks on the CPU.
//!
//! Bandwise cuts images into bands of rows, picks the tiling with a cost model, and carries each
//! band through many layers while it is still in cache. The tiling never changes a bit of the
//! result, and nor do the threads, the strides or the instruction set.
//!
//! This crate is the top of the stack. It only gathers the others, each of which can also be used
//! alone. If you know NumPy or PyTorch, start with the [`guide`].
//!
//! ```
//! use bandwise::prelude::*;
//!
//! let image = Tensor::ones(&[1, 3, 32, 32])?;
//! let weights = Tensor::full(&[8, 3, 3, 3], 0.5)?;
//! let bias = Tensor::zeros(&[8])?;
//!
//! let options = Conv2d::new().padding(1).bias(&bias).activation(Activation::Relu);
//! let features = image.conv2d(&weights, options)?;
//! let pooled = features.max_pool2d(Pool2d::new(3).stride(2).padding(1))?;
//! let scaled = (pooled - 1.5) * 0.5; // reuses pooled's storage
//! assert_eq!(scaled.mean(..)?.item()?, 6.0);
//! # Ok::<(), bandwise::Error>(())
//! ```
//!
//! An ONNX model runs through [`Model`]:
//!
//! ```no_run
//! use bandwise::prelude::*;
//!
//! # #[cfg(feature = "onnx")] {
//! let model = Model::load("yolov5n.onnx")?;
//! let image = Tensor::<f32>::zeros(&[1, 3, 640, 640])?;
//! let outputs = model.run([("images", &image)])?;
//! println!("{}", outputs.tensor::<f32>("output0")?);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Work runs on the caller's rayon pool, so `RAYON_NUM_THREADS` or `ThreadPool::install` sets the
//! number of threads. [`Threads`] gives a model threads of its own. The instruction set is chosen at
//! run time, and needs no compiler flag.
//!
//! [`Error`] is the error of tensor operations. Files and models have their own, in `io`, `onnx`
//! and [`graph`]; all are `Send + Sync` and go into a `Box<dyn Error>`.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `io` | yes | The `io` module: `.npy`, `.npz`, safetensors and PyTorch checkpoints |
//! | `onnx` | yes | The `onnx` module, and `Model::load` |
//! | `generate` | yes | The `generate` module: tokens from language and speech decoders |
//! | `audio` | yes | Recurrent layers, Fourier transforms and mel bands |
//! | `quantized` | yes | Quantised operators, and `bf16` products |
//! | `sampling` | yes | Grid sampling, RoI pooling and deformable convolution |
//! | `train` | | The `train` module: gradients, losses, optimisers and checkpoints |
//! | `text` | | The `text` module: tokenizers and chat templates |
//! | `approx` | | `assert_relative_eq!` and the other `approx` macros for tensors |
//! | `image` | | `Tensor::from(ImageBuffer)`, without a copy |
//! | `ndarray` | | The `ndarray` module, and `Tensor::from(Array)`, without a copy |

#![forbid(unsafe_code)]

pub use bandwise_band as band;
pub use bandwise_band::Threads;
pub use bandwise_conv as conv;
#[cfg(feature = "generate")]
pub use bandwise_generate as generate;
pub use bandwise_graph as graph;
pub use bandwise_graph::eager::{
    AttentionOptions, Audio, Layers, MelFilters, MelScale, Stft, einsum,
};
pub use bandwise_graph::{
    Carry, Graph, InputValue, Model, Options, OutputValue, Outputs, RunOptions, Session,
};
#[cfg(feature = "io")]
pub use bandwise_io as io;
pub use bandwise_matmul as matmul;
#[cfg(feature = "onnx")]
pub use bandwise_onnx as onnx;
#[cfg(feature = "onnx")]
pub use bandwise_onnx::Load;
pub use bandwise_ops as ops;
pub use bandwise_plan as plan;
pub use bandwise_plan::Prices;
pub use bandwise_simd as simd;
pub use bandwise_simd::Isa;
pub use bandwise_storage as storage;
pub use bandwise_storage::{Element, ElementType, bf16, f16};
pub use bandwise_tensor::*;
#[cfg(feature = "text")]
pub use bandwise_text as text;
#[cfg(feature = "train")]
pub use bandwise_train as train;
pub use bandwise_view as view;
pub use bandwise_view::{Layout, Slice, View, ViewMut, Window};

#[doc = include_str!("guide.md")]
pub mod guide {}

// This makes the README's program a doc test.
#[cfg(all(doctest, feature = "onnx"))]
#[doc = include_str!(concat!("../", env!("CARGO_PKG_README")))]
mod readme {}

/// What most programs need: the tensor, the traits that hold its operations, and the model.
pub mod prelude {
    #[doc(no_inline)]
    pub use bandwise_tensor::prelude::*;

    #[cfg(feature = "onnx")]
    #[doc(no_inline)]
    pub use crate::Load;
    #[doc(no_inline)]
    pub use crate::{Audio, Graph, Layers, Model, Options, RunOptions};
}
