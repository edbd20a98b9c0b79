//! Low-precision dot products: int8 summed exactly in `i32`, and `bf16` summed in `f32`.
//!
//! These are the instructions under a matrix product. One *step* adds, to each of 16 sums, the
//! products of a few neighbours along the depth: as many as make one 32-bit *word* of the left
//! operand. A *panel* is the right operand of 16 columns, one step after another. Right operands of
//! int8 are always signed.
//!
//! - A kernel is a [`DotKernel`], written once against [`Dot`]. A [`Unit`] chooses the
//!   instructions at run time, and its [`Lane`] says how the operands must be packed.
//! - A [`TileUnit`] multiplies whole tiles of int8 with AMX.
//! - A [`Slider`] computes depthwise 3×3 sums of int8 with 512-bit VNNI.
//! - [`TapPairs`] computes depthwise sums of int8 with AVX2.
//! - [`short_sums`] multiplies int8 with AVX2 faster than widened bytes, if the weights allow it.
//! - A [`PairDot`] has the 16-bit arithmetic of Winograd's convolution of int8.
//! - A [`LevelDot`] multiplies weights of 4 or 8 bits that are quantised in blocks.
#![allow(unsafe_code)]

mod levels;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
mod native;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pairs;
mod portable;
pub mod short_sums;
mod sliding;
mod tap_pairs;
mod tiles;
mod unit;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use levels::{LevelDot, LevelKernel, MAX_SHORT_STEPS, Words, run_level_kernel};
pub use pairs::{PairDot, PairKernel, PairUnit};
pub use sliding::{Line, Slider};
pub use tap_pairs::{TapPairs, Windows};
pub use tiles::{TILE, TileProduct, TileUnit, Tiles};
pub use unit::Unit;

use crate::LANES;

/// The size of a word of the left operand, and of a sum.
const WORD_BYTES: usize = 4;

/// How the elements of a left operand are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Unsigned bytes, four to a word.
    U8,
    /// Signed bytes, four to a word.
    I8,
    /// Unsigned bytes that are widened to 16 bits, two to a word.
    I16,
    /// `bf16`, two to a word. The odd element's product is added first and then the even one's,
    /// each by a fused multiply-add. No product or sum may be subnormal.
    Bf16,
    /// `bf16` that is widened to `f32` in both operands, one to a word. The two steps of each pair
    /// are swapped, so that the products are added in the order of [`Bf16`](Self::Bf16).
    WideBf16,
}

impl Lane {
    /// The size in bytes of one element of the left operand.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::I16 | Self::Bf16 => 2,
            Self::WideBf16 => 4,
        }
    }

    /// Whether the sums are `f32`, rather than `i32`.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Bf16 | Self::WideBf16)
    }

    /// The number of elements in a word, which is the depth of one step.
    #[inline]
    pub const fn group(self) -> usize {
        WORD_BYTES / self.size()
    }

    /// The size in bytes of one step's right operand, which has a group for each of 16 columns.
    #[inline]
    pub const fn step_bytes(self) -> usize {
        match self {
            // The right operand stays int8 in memory, and is widened as it is loaded.
            Self::I16 => self.group() * LANES,
            Self::U8 | Self::I8 | Self::Bf16 | Self::WideBf16 => WORD_BYTES * LANES,
        }
    }
}

/// A way to compute a step. Holding one proves that the CPU has its instructions.
pub trait Dot: Copy {
    /// How the left operand is held.
    const LANE: Lane;
    /// Whether the registers hold six rows of 64 sums, rather than six rows of 16.
    const IS_WIDE: bool;
    /// Whether the CPU has instructions for the step. A software stand-in is not worth compiling
    /// for tiles of many heights.
    const IS_NATIVE: bool = true;
    /// Whether a [half step](Self::half_step) is cheaper than a whole one.
    const HAS_HALF_STEP: bool = false;
    /// 16 words of 32 bits. Every bit pattern is valid.
    type Words: Copy;

    /// Repeats one word in every lane.
    fn splat(self, word: u32) -> Self::Words;

    /// Loads the right operand of a step.
    ///
    /// # Safety
    /// [`Lane::step_bytes`] bytes at `from` are readable.
    #[inline(always)]
    unsafe fn right(self, from: *const u8) -> Self::Words {
        // SAFETY: the caller vouches for 64 bytes. A `Dot` with shorter steps overrides this
        // method.
        unsafe { from.cast::<Self::Words>().read_unaligned() }
    }

    /// Adds to each of `sums` the dot product of that lane's words in `left` and `right`.
    fn step(self, sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words;

    /// Takes a step for the first eight sums. The others may take it too.
    #[inline(always)]
    fn half_step(self, sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words {
        self.step(sums, left, right)
    }

    /// Runs `kernel` as a function of its own, compiled for these instructions.
    fn run<K: DotKernel>(self, kernel: K);
}

/// A computation written once for every [`Dot`].
pub trait DotKernel {
    /// The computation. It must be inlined, for the reason that
    /// [`Kernel::run`](crate::Kernel::run) gives.
    fn run<D: Dot>(self, dot: D);
}
