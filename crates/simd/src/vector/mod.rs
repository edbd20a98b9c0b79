//! What a kernel may do with vectors. Every operation is exactly specified, lane by lane.
#![allow(unsafe_code)]

mod f32x16;
mod kernel;

use std::fmt::Debug;
use std::ops::{Add, Div, Mul, Sub};

pub use f32x16::{F32x16, Mask};
pub use kernel::{Kernel, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd};

/// The number of `f32` lanes in a vector, on every instruction set.
pub const LANES: usize = 16;

pub(crate) mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// An element type that has vectors: `f32` or `f64`.
pub trait Real:
    sealed::Sealed + Copy + Default + PartialOrd + Debug + From<f32> + Send + Sync + 'static
{
    /// The number of lanes in one vector of this type.
    const LANES: usize;
    /// The vector of this type under the instruction set `S`.
    type Vector<S: Simd>: Vector<Element = Self>;
    /// One [part](Simd::PARTS) of that vector.
    type Part<S: Simd>: Vector<Element = Self>;

    /// One [part](Simd::PARTS) of a vector, with `self` in every lane.
    #[inline(always)]
    fn splat_part<S: Simd>(self, _: S) -> Self::Part<S> {
        // SAFETY: the `Simd` token exists only if the CPU has its instructions.
        unsafe { Vector::broadcast(self) }
    }

    /// A vector with `self` in every lane.
    #[inline(always)]
    fn splat<S: Simd>(self, _: S) -> Self::Vector<S> {
        // SAFETY: the `Simd` token exists only if the CPU has its instructions.
        unsafe { Vector::broadcast(self) }
    }

    /// Loads the first vector's worth of `values`.
    ///
    /// # Panics
    /// If `values` is shorter than a vector.
    #[inline(always)]
    fn load<S: Simd>(_: S, values: &[Self]) -> Self::Vector<S> {
        assert!(values.len() >= Self::LANES);
        // SAFETY: the `Simd` token exists only if the CPU has its instructions. The length was
        // checked.
        unsafe { Vector::read(values.as_ptr()) }
    }

    /// Loads as many of `values` as fit, and zeroes the other lanes.
    #[inline(always)]
    fn load_partial<S: Simd>(_: S, values: &[Self]) -> Self::Vector<S> {
        let count = values.len().min(Self::LANES);
        // SAFETY: the `Simd` token exists only if the CPU has its instructions. Only `values` is
        // read.
        unsafe { Vector::read_partial(values.as_ptr(), count) }
    }
}

impl Real for f32 {
    const LANES: usize = LANES;
    type Vector<S: Simd> = S::F32;
    type Part<S: Simd> = S::F32Part;
}

impl Real for f64 {
    const LANES: usize = LANES / 2;
    type Vector<S: Simd> = S::F64;
    type Part<S: Simd> = S::F64Part;
}

/// The lanes of a vector, or of a part of one. Both consist of their lanes and nothing else.
#[inline(always)]
const fn lane_count<V: Vector>() -> usize {
    size_of::<V>() / size_of::<V::Element>()
}

/// 64 bytes of floating-point lanes, or a [part](Simd::PARTS) of that.
///
/// Holding one proves that the CPU has its instruction set.
pub trait Vector:
    sealed::Sealed
    + Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    /// The type of a lane.
    type Element: Real;

    /// A vector with `value` in every lane.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set.
    unsafe fn broadcast(value: Self::Element) -> Self;

    /// Reads a whole vector, at any alignment of its elements.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set, and every lane is readable.
    unsafe fn read(from: *const Self::Element) -> Self;

    /// Reads `count` lanes and zeroes the others.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set, and `count` elements, at most a vector's worth,
    /// are readable.
    unsafe fn read_partial(from: *const Self::Element, count: usize) -> Self;

    /// Writes a whole vector, at any alignment of its elements.
    ///
    /// # Safety
    /// Every lane is writable.
    unsafe fn write(self, to: *mut Self::Element);

    /// Writes the first `count` lanes.
    ///
    /// # Safety
    /// `count` elements, at most a vector's worth, are writable.
    unsafe fn write_partial(self, to: *mut Self::Element, count: usize);

    /// Computes `self * factor + addend`, rounded once.
    #[must_use]
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// Raises each lane to `bound`. It is exactly `if bound > self { bound } else { self }`, so a
    /// NaN in `self` stays.
    #[must_use]
    fn at_least(self, bound: Self) -> Self;

    /// Lowers each lane to `bound`. It is exactly `if bound < self { bound } else { self }`, so a
    /// NaN in `self` stays.
    #[must_use]
    fn at_most(self, bound: Self) -> Self;

    /// Transposes a square of as many vectors as there are lanes.
    ///
    /// # Panics
    /// If `square` has fewer vectors than that.
    fn transpose(square: &mut [Self]);

    /// Another vector of this type, with `value` in every lane.
    #[inline(always)]
    #[must_use]
    fn filled(self, value: Self::Element) -> Self {
        // SAFETY: `self` exists only if the CPU has its instructions.
        unsafe { Self::broadcast(value) }
    }

    /// Writes to the start of `values`.
    ///
    /// # Panics
    /// If `values` is shorter than a vector.
    #[inline(always)]
    fn store(self, values: &mut [Self::Element]) {
        assert!(values.len() >= lane_count::<Self>());
        // SAFETY: the length was checked.
        unsafe { self.write(values.as_mut_ptr()) }
    }

    /// Writes as many lanes as fit in `values`.
    #[inline(always)]
    fn store_partial(self, values: &mut [Self::Element]) {
        let count = values.len().min(lane_count::<Self>());
        // SAFETY: only `values` is written.
        unsafe { self.write_partial(values.as_mut_ptr(), count) }
    }
}
