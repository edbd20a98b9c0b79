//! Dot products of narrow numbers: bytes summed exactly in `i32`, and `bf16` summed in `f32`.
//!
//! A step adds to each of 16 sums the products of a few neighbours along the depth: as many as
//! make one 32-bit word of the left operand. Right operands of bytes are signed.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod sliding;
mod tiles;
#[cfg(target_arch = "x86_64")]
mod x86;

pub use sliding::{Line, Slider};
pub use tiles::{TILE, TileProduct, TileUnit, Tiles};

use crate::isa::{Backend, Extensions};
use crate::{Isa, LANES};

/// How the elements of a left operand are held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    U8,
    I8,
    /// Unsigned bytes, widened.
    I16,
    /// The odd element's product is added first, then the even one's, each by a fused multiply-add.
    /// No product or sum may be subnormal.
    Bf16,
    /// The same numbers and the same order, with both operands widened. Each step takes one element,
    /// so the steps of each pair are swapped.
    WideBf16,
}

impl Lane {
    /// The bytes of a left element.
    #[inline]
    pub const fn size(self) -> usize {
        match self {
            Self::U8 | Self::I8 => 1,
            Self::I16 | Self::Bf16 => 2,
            Self::WideBf16 => 4,
        }
    }

    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::Bf16 | Self::WideBf16)
    }

    /// The depth of a step.
    #[inline]
    pub const fn group(self) -> usize {
        4 / self.size()
    }

    /// The bytes of the right operand in a step: a group for each of 16 columns.
    #[inline]
    pub const fn step_bytes(self) -> usize {
        if matches!(self, Self::I16) { 2 * LANES } else { 4 * LANES }
    }
}

/// Proof that the CPU has some instructions for a step.
pub trait Dot: Copy {
    const LANE: Lane;
    /// Whether the registers hold six rows of 64 sums, rather than of 16.
    const IS_WIDE: bool;
    /// Whether the CPU has the step. A stand-in is not worth tiles of many heights.
    const IS_NATIVE: bool = true;
    /// 16 words of 32 bits, any of which are valid.
    type Words: Copy;

    /// One word in every lane.
    fn splat(self, word: u32) -> Self::Words;

    /// The right operand of a step.
    ///
    /// # Safety
    /// [`Lane::step_bytes`] are readable.
    #[inline(always)]
    unsafe fn right(self, from: *const u8) -> Self::Words {
        // SAFETY: the caller vouches for 64 bytes, unless this method is overridden.
        unsafe { from.cast::<Self::Words>().read_unaligned() }
    }

    fn step(self, sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words;

    /// Runs `kernel` as a function of its own, compiled for these instructions.
    fn run<K: DotKernel>(self, kernel: K);
}

/// A computation written once for every [`Dot`], and inlined as a [`Kernel`](crate::Kernel) is.
pub trait DotKernel {
    fn run<D: Dot>(self, dot: D);
}

/// A [`Dot`] as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(Choice);

macro_rules! units {
    ($($(#[$target:meta])? $name:ident($dot:ty),)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        enum Choice {
            $($(#[$target])? $name($dot),)*
            WidenedBf16(Isa),
        }

        impl Unit {
            #[inline]
            pub fn lane(self) -> Lane {
                match self.0 {
                    $($(#[$target])? Choice::$name(_) => <$dot>::LANE,)*
                    Choice::WidenedBf16(_) => Lane::WideBf16,
                }
            }

            /// Gives `kernel` the instructions. Its loops belong in [`Dot::run`].
            #[inline(always)]
            pub fn select<K: DotKernel>(self, kernel: K) {
                match self.0 {
                    $($(#[$target])? Choice::$name(dot) => kernel.run(dot),)*
                    Choice::WidenedBf16(isa) => isa.run(portable::Widening(kernel)),
                }
            }
        }
    };
}

units! {
    #[cfg(target_arch = "x86_64")] Vnni512(x86::Vnni512),
    #[cfg(target_arch = "x86_64")] Vnni256(x86::Vnni256),
    #[cfg(target_arch = "x86_64")] Pairs512(x86::Pairs512),
    #[cfg(target_arch = "x86_64")] Pairs256(x86::Pairs256),
    #[cfg(target_arch = "x86_64")] Bf16(x86::Bf16),
    #[cfg(target_arch = "aarch64")] Neon(neon::Quads),
    #[cfg(feature = "models")] ModelledVnni(portable::ModelledVnni),
    Pairs(portable::Pairs),
}

impl Unit {
    /// The fastest for bytes.
    pub fn of_bytes(isa: Isa) -> Self {
        let is_extended = isa.1 != Extensions::None;
        let found = match isa.0 {
            #[cfg(target_arch = "x86_64")]
            Backend::Avx512(_) => (x86::Vnni512::detect().filter(|_| is_extended))
                .map(Choice::Vnni512)
                .or(x86::Pairs512::detect().map(Choice::Pairs512)),
            #[cfg(target_arch = "x86_64")]
            Backend::Avx2(_) => (x86::Vnni256::detect().filter(|_| is_extended))
                .map(Choice::Vnni256)
                .or(x86::Pairs256::detect().map(Choice::Pairs256)),
            #[cfg(target_arch = "aarch64")]
            Backend::Neon(_) => neon::Quads::detect().filter(|_| is_extended).map(Choice::Neon),
            #[cfg(feature = "models")]
            _ if isa.1 == Extensions::Modelled => {
                Some(Choice::ModelledVnni(portable::ModelledVnni))
            }
            #[cfg(target_arch = "wasm32")]
            Backend::Simd128(_) => None,
            Backend::Portable(_) => None.filter(|_| is_extended),
        };
        Self(found.unwrap_or(Choice::Pairs(portable::Pairs)))
    }

    /// The fastest for `bf16`. On CPUs with AMX, `vdpbf16ps` has half the speed of widened operands.
    pub fn of_bf16(isa: Isa) -> Self {
        #[cfg(target_arch = "x86_64")]
        if let (Backend::Avx512(_), Some(dot)) = (isa.0, x86::Bf16::detect())
            && (isa.1 == Extensions::NoTiles || isa.1 == Extensions::Detected && !*tiles::HAS_AMX)
        {
            return Self(Choice::Bf16(dot));
        }
        Self(Choice::WidenedBf16(isa.base()))
    }
}

impl TileUnit {
    /// The one that goes with [`Unit::of_bytes`], if any.
    pub fn of(isa: Isa) -> Option<Self> {
        match (Unit::of_bytes(isa).0, isa.1) {
            #[cfg(target_arch = "x86_64")]
            (Choice::Vnni512(_), Extensions::Detected) => Self::detect(),
            #[cfg(feature = "models")]
            (Choice::ModelledVnni(_), _) => Some(Self::MODELLED),
            _ => None,
        }
    }
}

/// Declares a [`Dot`] that works on `$count` registers at once, each by the given expressions.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! dot {
    (
        $(#[$doc:meta])* $name:ident: $detected:ident!($($feature:tt),*), $lane:ident, [$register:ty; $count:literal];
        splat($word:ident) $splat:expr;
        $(right($from:ident) $right:expr;)?
        step($sums:ident, $left:ident, $weights:ident) $step:expr;
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(super) struct $name(());

        impl $name {
            pub(super) fn detect() -> Option<Self> {
                ($(std::arch::$detected!($feature))&&*).then_some(Self(()))
            }
        }

        impl super::Dot for $name {
            const LANE: super::Lane = super::Lane::$lane;
            const IS_WIDE: bool = $count == 1;
            type Words = [$register; $count];

            #[inline(always)]
            fn splat(self, $word: u32) -> Self::Words {
                // SAFETY: `self` proves the instructions.
                [unsafe { $splat }; $count]
            }

            $(
                #[inline(always)]
                unsafe fn right(self, from: *const u8) -> Self::Words {
                    let mut words = self.splat(0);
                    for (part, words) in words.iter_mut().enumerate() {
                        // SAFETY: `self` proves the instructions, and the caller vouches for the step.
                        *words = unsafe {
                            let $from = from.add(part * Self::LANE.step_bytes() / $count);
                            $right
                        };
                    }
                    words
                }
            )?

            #[inline(always)]
            fn step(self, mut sums: Self::Words, left: Self::Words, right: Self::Words) -> Self::Words {
                for part in 0..$count {
                    let ($sums, $left, $weights) = (sums[part], left[part], right[part]);
                    // SAFETY: `self` proves the instructions.
                    sums[part] = unsafe { $step };
                }
                sums
            }

            #[inline(always)]
            fn run<K: super::DotKernel>(self, kernel: K) {
                #[inline(never)]
                $(#[target_feature(enable = $feature)])*
                fn enabled<K: super::DotKernel>(dot: $name, kernel: K) {
                    kernel.run(dot);
                }
                // SAFETY: `self` proves these features.
                unsafe { enabled(self, kernel) }
            }
        }
    };
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use dot;
