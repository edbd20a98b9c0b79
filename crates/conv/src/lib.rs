//! Two-dimensional convolution over any region of an image, on one thread.
//!
//! A [`Filter`] holds weights, packed once. A [`Convolution`] applies it to images of one size,
//! and computes any rows, columns and channels of the output from just the input that they need.
//! Where the output is cut never changes a bit. A 1-D convolution is one with a single row.
//!
//! A [`Descriptor`] is a convolution without its weights, for a scheduler. [`low_precision`] has
//! convolutions of int8. With the feature `train`, `WeightGradient` computes the
//! gradient of the weights.
//!
//! Views are `[channels, rows, columns]` with any strides; channels-last memory is read and
//! written in place. This crate stands on `bandwise-matmul`. `bandwise-tensor` adds batches and
//! threads, and `bandwise-graph` carries bands through many convolutions.
//!
//! ```
//! use bandwise_conv::{Convolution, Filter, Geometry, Patch, Target};
//! use bandwise_simd::Isa;
//! use bandwise_view::{View, ViewMut};
//!
//! let box_blur = Filter::new(View::from_slice(&[1.0; 9], &[1, 1, 3, 3])?, Geometry::new())?;
//! let layer = Convolution::new(&box_blur, [100, 4], [[1, 1], [1, 1]])?;
//!
//! // Output row 50 needs only input rows 49 to 51.
//! assert_eq!(layer.input_range(0, 50..51), 49..52);
//! let rows = Patch::new(View::from_slice(&[1.0; 12], &[1, 3, 4])?).at([49, 0]);
//! let mut row = [0.0; 4];
//! let target = Target::new(ViewMut::from_slice(&mut row, &[1, 1, 4])?).at([0, 50, 0]);
//! let mut scratch = vec![0.0; layer.scratch_len([1, 1, 4])];
//! layer.compute(Isa::best(), &[rows], target, &mut scratch)?;
//! assert_eq!(row, [6.0, 9.0, 9.0, 6.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Each group of modules imports only the groups above it.

// Descriptions: of a filter, of a layer, and of a request to compute a region.
mod descriptor;
mod error;
mod filter;
mod geometry;
mod job;
mod layer;
mod layout;
mod patch;
mod ranges;
mod scheme;

// The kernels.
mod kernel;

// The choice among the kernels, and the public types that make it.
mod convolution;
mod dispatch;
pub mod low_precision;
mod runtime_weights;
mod staged;
#[cfg(feature = "train")]
mod weight_gradient;

pub use convolution::Convolution;
pub use descriptor::{Descriptor, Method, WinogradWork};
pub use error::Error;
pub use filter::Filter;
pub use geometry::Geometry;
pub use layout::VectorAxis;
pub use patch::{Patch, Target};
#[cfg(feature = "train")]
pub use weight_gradient::{BatchSizes, WeightGradient};
