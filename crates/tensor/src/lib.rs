//! Owned tensors and their operations, on the vector kernels and all cores.
//!
//! This is the top of Bandwise's eager stack. Each operation asks `bandwise-plan` how to cut its
//! output, splits it with `bandwise-band`, and calls a kernel from `bandwise-ops`,
//! `bandwise-matmul` or `bandwise-conv` on each part. It knows nothing of files or graphs.
//!
//! - [`Tensor`] owns its elements. The traits in the [`prelude`] give it, and views, the operations
//!   that return a new tensor.
//! - [`Executor`] has each operation in a form that writes into the caller's view. It also chooses
//!   the instruction set and the planner's prices, and reports the planner's reasons.
//! - [`Preprocess`] turns a photo into a model's input.
//! - [`AnyTensor`], [`AnyView`] and [`AnyViewMut`] hold elements whose type is known at run time.
//! - [`stages`] describes each operation to the planner and the executor. Models run the same
//!   stages.
//!
//! No result's bits depend on the threads, the plan, the strides, the other items in the batch or
//! the instruction set.
//!
//! ```
//! use bandwise_tensor::prelude::*;
//!
//! let image = Tensor::ones(&[1, 3, 32, 32])?;
//! let (weights, bias) = (Tensor::full(&[8, 3, 3, 3], 0.5)?, Tensor::zeros(&[8])?);
//! let mean = Tensor::full(&[8, 1, 1], 1.5)?;
//!
//! let options = Conv2d::new().padding(1).bias(&bias).activation(Activation::Relu);
//! let features = image.conv2d(&weights, options)?;
//! let pooled = features.max_pool2d(Pool2d::new(3).stride(2).padding(1))?;
//! let scaled = (pooled - &mean) * 0.5; // reuses pooled's storage
//! assert_eq!(scaled, Tensor::full(&[1, 8, 16, 16], 6.0)?);
//! # Ok::<(), bandwise_tensor::Error>(())
//! ```
//!
//! # Features
//!
//! | Feature | Adds |
//! |---|---|
//! | `approx` | `assert_relative_eq!` and its kin for tensors |
//! | `image` | `Tensor::from(ImageBuffer)`, without a copy |
//! | `ndarray` | The `ndarray` module, and `Tensor::from(Array)`, without a copy |

mod any;
mod any_view;
mod as_view;
mod axes;
mod create;
mod display;
mod eager;
mod error;
mod executor;
mod interop;
mod per_axis;
mod pooling;
mod preprocess;
mod random;
mod result_layout;
pub mod stages;
mod tensor;

pub use any::AnyTensor;
pub use any_view::{AnyView, AnyViewMut};
pub use as_view::AsView;
pub use axes::Axes;
pub use bandwise_band::{PadMode, ResizeOptions};
pub use bandwise_conv::Filter;
pub use bandwise_matmul::Packed;
pub use bandwise_ops::{
    Binary, Comparison, Logic, Norm, Number, Operand, Pool, Reduction, Tie, Unary,
};
pub use bandwise_simd::Activation;
pub use eager::{
    Arithmetic, ConvWeights, Convolutions, Elementwise, Functions, Indexing, Linear, Masks, Norms,
    Pools, Rearrange, Reductions, Sorting, Statistics, Sweeps,
};
pub use error::Error;
use error::Result;
pub use executor::{Conv, Conv1d, Conv2d, Conv3d, Executor, Matmul, MatmulRight, matmul_shape};
#[cfg(feature = "ndarray")]
pub use interop::ndarray;
pub use per_axis::PerAxis;
pub use pooling::{Pool1d, Pool2d, Pool3d, Pooling};
pub use preprocess::Preprocess;
#[doc(inline)]
pub use stages::VolumeFilter;
pub use tensor::Tensor;

/// The tensor, the traits that hold its operations, and their options.
pub mod prelude {
    pub use bandwise_view::{Slice, View, ViewMut, Window};

    pub use crate::{
        Activation, Arithmetic, Axes, Conv1d, Conv2d, Conv3d, Convolutions, Elementwise, Functions,
        Indexing, Linear, Masks, Matmul, Norm, Norms, PadMode, Pool1d, Pool2d, Pool3d, Pools,
        Preprocess, Rearrange, Reductions, ResizeOptions, Sorting, Statistics, Sweeps, Tensor,
    };
}
