//! Choosing the dot-product instructions for an instruction set at run time.

#[cfg(target_arch = "aarch64")]
use super::neon;
#[cfg(target_arch = "x86_64")]
use super::pairs::PairChoice;
use super::short_sums::ShortSums;
use super::{Dot, DotKernel, Lane, PairUnit, Slider, TapPairs, TileUnit, portable};
#[cfg(target_arch = "x86_64")]
use super::{tiles, x86};
use crate::Isa;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use crate::isa::Backend;
use crate::isa::Extensions;

/// A [`Dot`] as a value, chosen at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Unit(Choice);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Choice {
    #[cfg(target_arch = "x86_64")]
    Vnni512(x86::Vnni512),
    #[cfg(target_arch = "x86_64")]
    Vnni256(x86::Vnni256),
    #[cfg(target_arch = "x86_64")]
    Pairs512(x86::Pairs512),
    #[cfg(target_arch = "x86_64")]
    Pairs256(x86::Pairs256),
    #[cfg(target_arch = "x86_64")]
    Bf16(x86::Bf16),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::SignedDot),
    #[cfg(feature = "models")]
    ModelledVnni(portable::ModelledVnni),
    Pairs(portable::Pairs),
    /// The ordinary `f32` vectors of this instruction set.
    WidenedBf16(Isa),
}

impl Unit {
    /// The fastest unit for int8 that `isa` allows.
    pub fn of_int8(isa: Isa) -> Self {
        let extension = match isa.extensions() {
            Extensions::Detected | Extensions::NoAmx => int8_extension(isa),
            Extensions::None => None,
            #[cfg(feature = "models")]
            Extensions::Modelled => Some(Choice::ModelledVnni(portable::ModelledVnni)),
        };
        let native = extension.or_else(|| widened_int8(isa));
        Self(native.unwrap_or(Choice::Pairs(portable::Pairs)))
    }

    /// The fastest unit for `bf16` that `isa` allows.
    pub fn of_bf16(isa: Isa) -> Self {
        #[cfg(target_arch = "x86_64")]
        if isa.backend() == Backend::Avx512
            && let Some(dot) = x86::Bf16::detect()
        {
            let is_preferred = match isa.extensions() {
                // On CPUs with AMX, `vdpbf16ps` has half the speed of widened operands.
                Extensions::Detected => !*tiles::HAS_AMX,
                Extensions::NoAmx => true,
                _ => false,
            };
            if is_preferred {
                return Self(Choice::Bf16(dot));
            }
        }
        Self(Choice::WidenedBf16(isa.base()))
    }

    /// How this unit's left operand is held.
    #[inline]
    pub fn lane(self) -> Lane {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni512(_) => x86::Vnni512::LANE,
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni256(_) => x86::Vnni256::LANE,
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs512(_) => x86::Pairs512::LANE,
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs256(_) => x86::Pairs256::LANE,
            #[cfg(target_arch = "x86_64")]
            Choice::Bf16(_) => x86::Bf16::LANE,
            #[cfg(target_arch = "aarch64")]
            Choice::Neon(_) => neon::SignedDot::LANE,
            #[cfg(feature = "models")]
            Choice::ModelledVnni(_) => portable::ModelledVnni::LANE,
            Choice::Pairs(_) => portable::Pairs::LANE,
            Choice::WidenedBf16(_) => Lane::WideBf16,
        }
    }

    /// Calls `kernel` with this unit's [`Dot`].
    ///
    /// The call is not yet compiled for the instructions, so the kernel's loops belong in another
    /// kernel, which it passes to [`Dot::run`].
    #[inline(always)]
    pub fn select<K: DotKernel>(self, kernel: K) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni512(dot) => kernel.run(dot),
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni256(dot) => kernel.run(dot),
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs512(dot) => kernel.run(dot),
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs256(dot) => kernel.run(dot),
            #[cfg(target_arch = "x86_64")]
            Choice::Bf16(dot) => kernel.run(dot),
            #[cfg(target_arch = "aarch64")]
            Choice::Neon(dot) => kernel.run(dot),
            #[cfg(feature = "models")]
            Choice::ModelledVnni(dot) => kernel.run(dot),
            Choice::Pairs(dot) => kernel.run(dot),
            Choice::WidenedBf16(isa) => isa.run(portable::WithWidenedBf16(kernel)),
        }
    }

    /// The depthwise 3×3 kernel that reads this unit's panels, if the CPU has one.
    #[inline]
    pub fn slider(self) -> Option<Slider> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni512(vnni) => Some(Slider::new(vnni)),
            _ => None,
        }
    }

    /// The depthwise kernel for any window that reads this unit's panels, if the CPU has one.
    #[inline]
    pub fn tap_pairs(self) -> Option<TapPairs> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs256(avx2) => Some(TapPairs::new(avx2)),
            _ => None,
        }
    }

    /// The kernels for short sums, if they can be faster than this unit.
    pub fn short_sums(self) -> Option<ShortSums> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs256(avx2) => Some(ShortSums::new(avx2)),
            _ => None,
        }
    }

    /// The arithmetic of `i16`, if this unit widens its bytes to that with vectors.
    pub fn pairs(self) -> Option<PairUnit> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs512(dot) => Some(PairUnit(PairChoice::Pairs512(dot))),
            #[cfg(target_arch = "x86_64")]
            Choice::Pairs256(dot) => Some(PairUnit(PairChoice::Pairs256(dot))),
            _ => None,
        }
    }
}

/// The CPU's instruction for int8 dot products in the width of `isa`, if it has one.
fn int8_extension(isa: Isa) -> Option<Choice> {
    match isa.backend() {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 => x86::Vnni512::detect().map(Choice::Vnni512),
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2 => x86::Vnni256::detect().map(Choice::Vnni256),
        #[cfg(target_arch = "aarch64")]
        Backend::Neon => neon::SignedDot::detect().map(Choice::Neon),
        _ => None,
    }
}

/// The instruction of `isa` itself that multiplies pairs of widened bytes, if it has one.
fn widened_int8(isa: Isa) -> Option<Choice> {
    match isa.backend() {
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 => x86::Pairs512::detect().map(Choice::Pairs512),
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2 => x86::Pairs256::detect().map(Choice::Pairs256),
        _ => None,
    }
}

impl TileUnit {
    /// The tile unit that reads the panels of [`Unit::of_int8`], if `isa` has one.
    pub fn of(isa: Isa) -> Option<Self> {
        match Unit::of_int8(isa).0 {
            #[cfg(target_arch = "x86_64")]
            Choice::Vnni512(_) if isa.extensions() == Extensions::Detected => Self::detect(),
            #[cfg(feature = "models")]
            Choice::ModelledVnni(_) => Some(Self::MODELLED),
            _ => None,
        }
    }
}

impl Isa {
    /// One instruction set for each way in which this CPU can compute low-precision products, so
    /// that a test can run them all.
    ///
    /// These are the [available](Self::available) ones, and the same without AMX or without any
    /// extension where that makes a difference. The `models` feature adds software models of VNNI
    /// and AMX.
    pub fn variants() -> impl Iterator<Item = Self> {
        let mut variants: Vec<Self> = Self::available().collect();
        for isa in Self::available() {
            if TileUnit::of(isa).is_some() {
                variants.push(isa.with_extensions(Extensions::NoAmx));
            }
        }
        for isa in Self::available() {
            let base = isa.base();
            let extends_int8 = Unit::of_int8(isa) != Unit::of_int8(base);
            let extends_bf16 = Unit::of_bf16(isa) != Unit::of_bf16(base);
            if extends_int8 || extends_bf16 {
                variants.push(base);
            }
        }
        #[cfg(feature = "models")]
        variants.push(Self::PORTABLE.with_extensions(Extensions::Modelled));
        variants.into_iter()
    }
}
