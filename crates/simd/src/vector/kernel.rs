//! A kernel, and the token through which it reaches an instruction set's vectors.

use std::fmt::Debug;

use super::{F32x16, LANES, Real, Vector, sealed};
use crate::Isa;

/// The [`Simd::REGISTERS`] of AVX-512. Kernels choose their largest tiles from this number on.
pub const LARGE_REGISTER_FILE: usize = 32;
/// The [`Simd::REGISTERS`] of AVX2 and NEON. WebAssembly and the portable back end have fewer.
pub const MEDIUM_REGISTER_FILE: usize = 8;

/// A computation written once for every instruction set.
pub trait Kernel {
    /// What the computation returns.
    type Output;

    /// The computation. Mark it, and all that it calls with vectors (closures too),
    /// `#[inline(always)]`: code that is not inlined is compiled without the vector instructions.
    /// It stays correct, but is many times slower.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// Proof that the CPU has an instruction set, and the source of its vectors.
pub trait Simd: sealed::Sealed + Copy + Debug + Send + Sync + 'static {
    /// How many logical vectors the register file holds.
    const REGISTERS: usize;
    /// A vector of 16 lanes of `f32`.
    type F32: F32x16;
    /// A vector of 8 lanes of `f64`.
    type F64: Vector<Element = f64>;

    /// The number of parts in a vector: 1, or 2 where registers are scarce.
    ///
    /// A kernel whose lanes are independent can take one part at a time, and so keep twice as many
    /// values in registers. A part has all the operations of a vector, on its own lanes only. Move
    /// it with [`Vector::read`], [`Vector::write`] and their partial forms, since the methods that
    /// take slices and arrays assume a whole vector.
    const PARTS: usize;
    /// The number of `f32` lanes in one [part](Self::PARTS).
    const PART_LANES: usize = LANES / Self::PARTS;
    /// One [part](Self::PARTS) of an `f32` vector.
    type F32Part: F32x16;
    /// One [part](Self::PARTS) of an `f64` vector.
    type F64Part: Vector<Element = f64>;

    /// Whether kernels should compile a separate copy of a loop for each special case. This is true
    /// for every instruction set except the portable one, where smaller code matters more.
    const IS_TUNED: bool = true;

    /// The instruction set as a value.
    fn isa(self) -> Isa;

    /// Runs `kernel` as a function of its own, so that a hot loop has all the registers.
    fn run<K: Kernel>(self, kernel: K) -> K::Output;

    /// A vector with `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        value.splat(self)
    }

    /// Loads the first 16 of `values`.
    ///
    /// # Panics
    /// If `values` has fewer than 16 elements.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::F32 {
        f32::load(self, values)
    }

    /// Loads up to 16 of `values`, and zeroes the other lanes.
    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> Self::F32 {
        f32::load_partial(self, values)
    }
}
