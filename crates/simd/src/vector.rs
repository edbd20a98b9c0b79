//! What a kernel may do with vectors. Every operation is exactly specified, lane by lane.
#![allow(unsafe_code)]

use std::fmt::Debug;
use std::ops::{Add, BitAnd, BitOr, Div, Mul, Neg, Not, Sub};

use crate::isa::{Isa, Kernel};

/// The `f32` lanes of a vector, on every instruction set.
pub const LANES: usize = 16;

pub(crate) mod sealed {
    pub trait Sealed {}
    impl Sealed for f32 {}
    impl Sealed for f64 {}
}

/// Proof that the CPU has an instruction set, and the source of its vectors.
pub trait Simd: sealed::Sealed + Copy + Debug + Send + Sync + 'static {
    /// How many logical vectors the register file holds.
    const REGISTERS: usize;
    /// 16 lanes of `f32`.
    type F32: F32x16;
    /// 8 lanes of `f64`.
    type F64: Vector<Element = f64>;

    /// The parts of a vector: 1, or 2 where registers are scarce. A kernel whose lanes keep to
    /// themselves can take one part at a time, and hold twice as many values.
    #[doc(hidden)]
    const PARTS: usize;
    #[doc(hidden)]
    const PART_LANES: usize = LANES / Self::PARTS;
    #[doc(hidden)]
    type F32Part: F32x16;
    #[doc(hidden)]
    type F64Part: Vector<Element = f64>;

    /// Whether it is worth a copy of a loop for each special case. Plain Rust is not.
    #[doc(hidden)]
    const IS_TUNED: bool = true;

    /// The instruction set as a value.
    fn isa(self) -> Isa;

    /// Runs `kernel` as a function of its own, so that a hot loop has all the registers.
    fn run<K: Kernel>(self, kernel: K) -> K::Output;

    /// `value` in every lane.
    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        value.splat(self)
    }

    /// The first 16 of `values`.
    ///
    /// # Panics
    /// If there are fewer.
    #[inline(always)]
    fn load(self, values: &[f32]) -> Self::F32 {
        f32::load(self, values)
    }

    /// Up to 16 of `values`, and zero in the other lanes.
    #[inline(always)]
    fn load_partial(self, values: &[f32]) -> Self::F32 {
        f32::load_partial(self, values)
    }
}

/// An element type that has vectors: `f32` or `f64`.
pub trait Real:
    sealed::Sealed + Copy + Default + PartialOrd + Debug + From<f32> + Send + Sync + 'static
{
    /// The lanes of one vector.
    const LANES: usize;
    /// Its vector under the instruction set `S`.
    type Vector<S: Simd>: Vector<Element = Self>;
    #[doc(hidden)]
    type Part<S: Simd>: Vector<Element = Self>;

    #[doc(hidden)]
    #[inline(always)]
    fn splat_part<S: Simd>(self, _: S) -> Self::Part<S> {
        // SAFETY: the token proves the instruction set.
        unsafe { Vector::broadcast(self) }
    }

    /// `self` in every lane.
    #[inline(always)]
    fn splat<S: Simd>(self, _: S) -> Self::Vector<S> {
        // SAFETY: the token proves the instruction set.
        unsafe { Vector::broadcast(self) }
    }

    /// The first vector's worth of `values`.
    ///
    /// # Panics
    /// If `values` is shorter than a vector.
    #[inline(always)]
    fn load<S: Simd>(_: S, values: &[Self]) -> Self::Vector<S> {
        assert!(values.len() >= Self::LANES);
        // SAFETY: the token proves the instruction set, and the length was checked.
        unsafe { Vector::read(values.as_ptr()) }
    }

    /// As many of `values` as fit, and zero in the other lanes.
    #[inline(always)]
    fn load_partial<S: Simd>(_: S, values: &[Self]) -> Self::Vector<S> {
        // SAFETY: the token proves the instruction set, and only `values` is read.
        unsafe { Vector::read_partial(values.as_ptr(), values.len().min(Self::LANES)) }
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

/// 64 bytes of floating-point lanes. Holding one proves that the CPU has its instruction set.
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

    /// `value` in every lane.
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

    /// `self * factor + addend`, rounded once.
    #[must_use]
    fn mul_add(self, factor: Self, addend: Self) -> Self;

    /// `if bound > self { bound } else { self }`, so a NaN in `self` stays.
    #[must_use]
    fn at_least(self, bound: Self) -> Self;

    /// `if bound < self { bound } else { self }`, so a NaN in `self` stays.
    #[must_use]
    fn at_most(self, bound: Self) -> Self;

    /// Transposes a square of as many vectors as there are lanes.
    ///
    /// # Panics
    /// If there are fewer.
    fn transpose(square: &mut [Self]);

    /// Another vector of this type, with `value` in every lane.
    #[inline(always)]
    #[must_use]
    fn filled(self, value: Self::Element) -> Self {
        // SAFETY: `self` proves the instruction set.
        unsafe { Self::broadcast(value) }
    }

    /// Writes to the start of `values`.
    ///
    /// # Panics
    /// If `values` is shorter than a vector.
    #[inline(always)]
    fn store(self, values: &mut [Self::Element]) {
        assert!(values.len() >= Self::Element::LANES);
        // SAFETY: the length was checked.
        unsafe { self.write(values.as_mut_ptr()) }
    }

    /// Writes as many lanes as fit in `values`.
    #[inline(always)]
    fn store_partial(self, values: &mut [Self::Element]) {
        // SAFETY: only `values` is written.
        unsafe { self.write_partial(values.as_mut_ptr(), values.len().min(Self::Element::LANES)) }
    }
}

/// One truth value for each lane.
pub trait Mask:
    sealed::Sealed + Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    /// Lane `i` as bit `i`.
    fn bits(self) -> u16;

    /// Whether any lane is true.
    #[inline(always)]
    fn any(self) -> bool {
        self.bits() != 0
    }
}

/// What `f32` vectors can do beyond arithmetic. The `bits_*` operations treat each lane's bit
/// pattern as a wrapping 32-bit integer.
pub trait F32x16: Vector<Element = f32> + Neg<Output = Self> {
    /// The result of a comparison.
    type Mask: Mask;

    /// `self < other`; false for NaN.
    fn less(self, other: Self) -> Self::Mask;
    /// `self <= other`; false for NaN.
    fn less_or_equal(self, other: Self) -> Self::Mask;
    /// `self == other`; false for NaN.
    fn equal(self, other: Self) -> Self::Mask;
    /// `if mask { yes } else { no }`.
    fn select(mask: Self::Mask, yes: Self, no: Self) -> Self;

    /// The correctly rounded square root.
    #[must_use]
    fn sqrt(self) -> Self;
    /// Rounds down.
    #[must_use]
    fn floor(self) -> Self;
    /// Rounds up.
    #[must_use]
    fn ceil(self) -> Self;
    /// Rounds to the nearest integer, and halves to the even one.
    #[must_use]
    fn round_ties_even(self) -> Self;

    /// Bitwise and.
    #[must_use]
    fn bits_and(self, other: Self) -> Self;
    /// Bitwise or.
    #[must_use]
    fn bits_or(self, other: Self) -> Self;
    /// Bitwise exclusive or.
    #[must_use]
    fn bits_xor(self, other: Self) -> Self;
    /// Integer addition.
    #[must_use]
    fn bits_add(self, other: Self) -> Self;
    /// Integer subtraction.
    #[must_use]
    fn bits_sub(self, other: Self) -> Self;
    /// Shifts left by `count % 32`.
    #[must_use]
    fn bits_shl(self, count: u32) -> Self;
    /// Shifts right by `count % 32`, copying the sign.
    #[must_use]
    fn bits_sar(self, count: u32) -> Self;
    /// The `f32` nearest to the signed integer.
    #[must_use]
    fn bits_to_float(self) -> Self;

    /// Reads an unsigned byte into the bits of each lane.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set, and a byte for each lane is readable.
    #[doc(hidden)]
    unsafe fn read_bytes(from: *const u8) -> Self;

    /// Writes the lowest byte of each lane's bits.
    ///
    /// # Safety
    /// A byte for each lane is writable.
    #[doc(hidden)]
    unsafe fn write_bytes(vectors: &[Self], to: *mut u8);

    /// Which lanes are NaN.
    #[inline(always)]
    fn is_nan(self) -> Self::Mask {
        !self.equal(self)
    }

    /// Clears the sign.
    #[inline(always)]
    #[must_use]
    fn abs(self) -> Self {
        self.bits_and(self.filled(f32::from_bits(0x7fff_ffff)))
    }

    /// The larger, with NaN if either is, and `+0.0` above `-0.0`.
    #[inline(always)]
    #[must_use]
    fn maximum(self, other: Self) -> Self {
        // The two orders differ only for zeros and NaN. The `and` of their signs prefers +0.0, and
        // the `or` of their other bits keeps NaN.
        let (one, another) = (self.at_least(other), other.at_least(self));
        one.bits_or(another).bits_xor(one.bits_xor(another).bits_and(self.filled(-0.0)))
    }

    /// The smaller, with NaN if either is, and `-0.0` below `+0.0`.
    #[inline(always)]
    #[must_use]
    fn minimum(self, other: Self) -> Self {
        // The two orders differ only for zeros and NaN; `or` keeps both -0.0 and NaN.
        self.at_most(other).bits_or(other.at_most(self))
    }

    /// The lanes.
    #[inline(always)]
    fn to_array(self) -> [f32; LANES] {
        let mut lanes = [0.0; LANES];
        self.store(&mut lanes);
        lanes
    }

    /// Another vector of this type, with these lanes.
    #[inline(always)]
    #[must_use]
    fn with_lanes(self, lanes: [f32; LANES]) -> Self {
        // SAFETY: `self` proves the instruction set, and the array has every lane.
        unsafe { Self::read(lanes.as_ptr()) }
    }
}
