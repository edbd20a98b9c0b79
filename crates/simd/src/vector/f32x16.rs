//! The comparisons, roundings and bit operations that only `f32` vectors have.

use std::ops::{BitAnd, BitOr, Neg, Not};

use super::{LANES, Vector, sealed};

/// One truth value for each lane.
pub trait Mask:
    sealed::Sealed + Copy + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    /// The lanes as an integer, in which lane `i` is bit `i`.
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

    /// The lanes in which `self < other`. A comparison with NaN is false.
    fn less(self, other: Self) -> Self::Mask;
    /// The lanes in which `self <= other`. A comparison with NaN is false.
    fn less_or_equal(self, other: Self) -> Self::Mask;
    /// The lanes in which `self == other`. A comparison with NaN is false.
    fn equal(self, other: Self) -> Self::Mask;
    /// Takes each lane from `yes` where the mask is true, and from `no` elsewhere.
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
    /// Reads each lane's bits as a signed integer, and converts that to the nearest `f32`.
    #[must_use]
    fn bits_to_float(self) -> Self;

    /// Reads an unsigned byte into the bits of each lane.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set, and a byte for each lane is readable.
    unsafe fn read_bytes(from: *const u8) -> Self;

    /// Reads a `bf16` for each lane, and widens it.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set, and an element for each lane is readable.
    unsafe fn read_bf16(from: *const u16) -> Self;

    /// Reads an `f16` for each lane, and widens it.
    ///
    /// # Safety
    /// The CPU has this vector's instruction set, and an element for each lane is readable.
    unsafe fn read_f16(from: *const u16) -> Self;

    /// Writes the lowest byte of each lane's bits, one vector after another.
    ///
    /// # Safety
    /// A byte for each lane is writable.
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

    /// The larger of each pair of lanes. It is NaN if either is, and `+0.0` ranks above `-0.0`.
    #[inline(always)]
    #[must_use]
    fn maximum(self, other: Self) -> Self {
        // The two orders differ only for zeros and NaN. The `or` of their bits keeps a NaN, and
        // clearing the sign where their signs differ prefers +0.0.
        let forward = self.at_least(other);
        let backward = other.at_least(self);
        let differing_sign = forward.bits_xor(backward).bits_and(self.filled(-0.0));
        forward.bits_or(backward).bits_xor(differing_sign)
    }

    /// The smaller of each pair of lanes. It is NaN if either is, and `-0.0` ranks below `+0.0`.
    #[inline(always)]
    #[must_use]
    fn minimum(self, other: Self) -> Self {
        // The two orders differ only for zeros and NaN; `or` keeps both -0.0 and NaN.
        self.at_most(other).bits_or(other.at_most(self))
    }

    /// The lanes as an array.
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
