//! Vectors that give the same bits on every instruction set.
//!
//! This crate is near the bottom of the Bandwise stack and knows nothing of shapes. A kernel is
//! written once, against [`Simd`], and an [`Isa`] chosen at run time compiles it for AVX-512,
//! AVX2, NEON, WebAssembly or plain Rust. No `RUSTFLAGS` are needed.
//!
//! A vector is *logically* 64 bytes everywhere: 16 `f32` or 8 `f64` lanes, held in one, two or
//! four registers. So a reduction has one shape on all hardware, and so has packed data.
//!
//! [`math`] has the elementary functions on vectors. [`int8`] and [`dot`] serve quantised and
//! `bf16` kernels, and [`resample`] resizes images of bytes.
//!
//! ```
//! use bandwise_simd::{Isa, Kernel, Simd, Vector};
//!
//! struct Square<'a>(&'a mut [f32]);
//!
//! impl Kernel for Square<'_> {
//!     type Output = ();
//!
//!     #[inline(always)]
//!     fn run<S: Simd>(self, simd: S) {
//!         for chunk in self.0.chunks_mut(16) {
//!             let x = simd.load_partial(chunk);
//!             (x * x).store_partial(chunk);
//!         }
//!     }
//! }
//!
//! let mut values = [1.0, 2.0, 3.0];
//! Isa::best().run(Square(&mut values));
//! assert_eq!(values, [1.0, 4.0, 9.0]);
//! ```

mod activation;
mod backend;
mod detect;
mod dispatch;
pub mod dot;
mod hint;
pub mod int8;
mod isa;
pub mod math;
pub mod resample;
mod vector;

pub use activation::Activation;
pub use detect::Error;
pub use dispatch::Tuned;
pub use hint::{opaque, prefetch, prefetch_to_l1, prefetch_to_write, unindexed};
pub use isa::Isa;
pub use vector::{
    F32x16, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Mask, Real, Simd, Vector,
};
