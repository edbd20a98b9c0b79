//! Matrix products at the CPU's peak, on one thread.
//!
//! Each output is one chain of fused multiply-adds, from `+0.0`, in increasing `k`, with the bias
//! added after. So a product equals the plain `mul_add` loop bit for bit, whatever the strides,
//! the instruction set or the way the output is cut. [`PackedBytes`] multiplies int8 matrices,
//! exactly. A [`Packed`] matrix can also hold weights in half precision, or in blocks of 4 or 8
//! bits.
//!
//! This crate needs only the storage, view and vector layers of Bandwise. Convolution is built on
//! the microkernels in [`kernel`] and [`low_precision`]; `bandwise-tensor` adds batches,
//! broadcasting and threads.
//!
//! ```
//! use bandwise_matmul::{Packed, Product};
//! use bandwise_simd::{Activation, Isa};
//! use bandwise_view::{View, ViewMut};
//!
//! let left = View::from_slice(&[1.0f32, 2.0, 3.0, 4.0], &[2, 2])?;
//! let weights = Packed::new(View::from_slice(&[1.0, -1.0, 0.5, -1.0], &[2, 2])?)?;
//! let product = Product::new(left, &weights).bias(&[0.0, 5.0]).activation(Activation::Relu);
//!
//! let mut result = [0.0; 4];
//! let mut scratch = vec![0.0; product.scratch_len()];
//! product.compute(Isa::best(), ViewMut::from_slice(&mut result, &[2, 2])?, &mut scratch)?;
//! assert_eq!(result, [2.0, 2.0, 5.0, 0.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod blocking;
mod compact;
mod error;
mod float;
mod int8;
pub mod kernel;
pub mod low_precision;
mod packed;
mod product;
mod scalar;
mod slice_product;
mod small_products;

pub use blocking::scratch_len;
pub use compact::{Activations, BlockMatrix};
pub use error::Error;
pub use int8::{Byte, PackedBytes};
pub use packed::Packed;
pub use product::{Product, Right};
pub use scalar::Scalar;
pub use slice_product::{SliceProduct, SliceRows};
pub use small_products::SmallProducts;
