//! Conversions between floats and quantised int8 values, and lookup tables over those values.
//!
//! An int8 value, signed or not, is passed around as a `u8` with the same bits. Scales are the
//! caller's to apply: [`Levels`] rounds and adds a zero point, and [`Origin`] subtracts one.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod table;

pub use table::look_up;

#[cfg(target_arch = "x86_64")]
use crate::isa::Backend;
use crate::math::ROUNDER;
use crate::{F32x16, LANES, Simd};

/// The range and the zero point of the int8 values that floats are quantised to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Levels {
    /// The zero point: the value that stands for 0.
    pub zero: i32,
    /// The lowest value.
    pub low: i32,
    /// The highest value.
    pub high: i32,
}

impl Levels {
    /// Quantises `x` to the bits of `clamp(round(x) + zero, low, high)`. Halves round to the even
    /// integer, and NaN gives `low`.
    #[inline(always)]
    pub fn round(self, x: f32) -> u8 {
        let min = self.min_float();
        let max = self.max_float();
        // Unlike `f32::clamp`, these comparisons turn NaN into the minimum.
        let raised = if x > min { x } else { min };
        let clamped = if raised < max { raised } else { max };
        (clamped + ROUNDER).to_bits().wrapping_add_signed(self.zero) as u8
    }

    /// Quantises each lane of `N` vectors, as [`round`](Self::round) does.
    #[inline(always)]
    #[allow(unused_variables, reason = "only x86-64 asks for the instruction set")]
    pub fn round_vectors<S: Simd, const N: usize>(
        self,
        simd: S,
        vectors: [S::F32; N],
    ) -> [[u8; LANES]; N] {
        let mut bytes = [[0u8; LANES]; N];

        #[cfg(target_arch = "x86_64")]
        if matches!(simd.isa().backend(), Backend::Avx512) && (N == 2 || N == 4) {
            // SAFETY: the token exists only if the CPU has AVX-512. There is a byte for each lane.
            unsafe { avx512::round_by_packing(self, &vectors, bytes.as_mut_ptr().cast()) };
            return bytes;
        }
        #[cfg(target_arch = "x86_64")]
        if matches!(simd.isa().backend(), Backend::Avx2) && (N == 1 || N == 2) {
            // SAFETY: the token exists only if the CPU has AVX2. There is a byte for each lane.
            unsafe { avx2::round_by_packing(self, &vectors, bytes.as_mut_ptr().cast()) };
            return bytes;
        }

        let mut rounded = vectors;
        for index in 0..N {
            rounded[index] = self.round_into_low_bits(vectors[index]);
        }
        // SAFETY: there is a byte for each lane.
        unsafe { F32x16::write_bytes(&rounded, bytes.as_mut_ptr().cast()) };
        for byte in bytes.as_flattened_mut() {
            *byte = byte.wrapping_add(self.zero as u8);
        }
        bytes
    }

    /// Quantises each lane but keeps it a float:
    /// `clamp(round(x) + zero, low, high) - zero + shift`.
    #[inline(always)]
    pub fn centred<V: F32x16>(self, x: V, shift: i32) -> V {
        self.round_into_low_bits(x) - x.filled(ROUNDER - shift as f32)
    }

    /// Clamps each lane and adds [`ROUNDER`], which leaves the quantised value, less the zero
    /// point, in the lane's low bits.
    #[inline(always)]
    fn round_into_low_bits<V: F32x16>(self, x: V) -> V {
        // With `x` as the bound, a NaN gives way to the minimum.
        let raised = x.filled(self.min_float()).at_least(x);
        let clamped = x.filled(self.max_float()).at_most(raised);
        clamped + x.filled(ROUNDER)
    }

    /// The float that quantises exactly to `low`.
    #[inline(always)]
    fn min_float(self) -> f32 {
        (self.low - self.zero) as f32
    }

    /// The float that quantises exactly to `high`.
    #[inline(always)]
    fn max_float(self) -> f32 {
        (self.high - self.zero) as f32
    }
}

/// The zero point and the signedness with which int8 values are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The zero point: the value that stands for 0.
    pub zero: i32,
    /// Whether the values are `i8`, rather than `u8`.
    pub is_signed: bool,
}

impl Origin {
    /// The bit to flip, by an exclusive or, to make the values unsigned and keep their order.
    #[inline(always)]
    pub fn flip(self) -> u8 {
        if self.is_signed { 0x80 } else { 0 }
    }

    /// The zero point of the values once [`flip`](Self::flip) has made them unsigned.
    #[inline(always)]
    pub fn unsigned_zero(self) -> i32 {
        self.zero + i32::from(self.flip())
    }

    /// Converts the lanes that [`F32x16::read_bytes`] gives to the floats `value - zero`.
    #[inline(always)]
    pub fn centred<V: F32x16>(self, bytes: V) -> V {
        // One exclusive or makes each byte unsigned and turns it into the float `ROUNDER + byte`.
        let pattern = f32::from_bits(ROUNDER.to_bits() | u32::from(self.flip()));
        let biased = bytes.bits_xor(bytes.filled(pattern));
        biased - bytes.filled(ROUNDER + self.unsigned_zero() as f32)
    }
}
