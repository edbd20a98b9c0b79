//! Products of pairs of `i16`, and the integer arithmetic that prepares and finishes them.
//!
//! Winograd's convolution of int8 needs these, since its transformed operands outgrow a byte. The
//! operations are on single registers, because the transforms keep many values at once. Only x86-64
//! without VNNI uses them.

#[cfg(target_arch = "x86_64")]
mod registers;

use super::Dot;
#[cfg(target_arch = "x86_64")]
use super::x86;

/// Wrapping integer arithmetic on a register of 32-bit words. A word is an `i32`, or two `i16`.
pub trait PairDot: Dot {
    /// The words in a register: 8 or 16.
    const WORDS: usize;
    /// A register. Every bit pattern is valid.
    type Register: Copy;

    /// Repeats one word throughout a register.
    fn repeat(self, word: i32) -> Self::Register;

    /// Reads an unsigned byte into each `i16`.
    ///
    /// # Safety
    /// Two bytes for each word are readable.
    unsafe fn read_unsigned(self, from: *const u8) -> Self::Register;

    /// Reads a signed byte into each `i16`.
    ///
    /// # Safety
    /// Two bytes for each word are readable.
    unsafe fn read_signed(self, from: *const u8) -> Self::Register;

    /// Adds each `i16`.
    fn add_i16(self, left: Self::Register, right: Self::Register) -> Self::Register;
    /// Subtracts each `i16`.
    fn sub_i16(self, left: Self::Register, right: Self::Register) -> Self::Register;
    /// Multiplies each `i16` by a constant. A power of two becomes a shift.
    fn mul_i16(self, values: Self::Register, factor: i16) -> Self::Register;

    /// Adds each `i32`.
    fn add_i32(self, left: Self::Register, right: Self::Register) -> Self::Register;
    /// Subtracts each `i32`.
    fn sub_i32(self, left: Self::Register, right: Self::Register) -> Self::Register;
    /// Multiplies each `i32` by a constant. A power of two becomes a shift.
    fn mul_i32(self, values: Self::Register, factor: i32) -> Self::Register;
    /// Shifts each `i32` right, copying its sign.
    fn sar_i32(self, values: Self::Register, count: i32) -> Self::Register;

    /// Adds to each `i32` of two registers of sums the two products of the `i16` in `word` and in
    /// that word of `right`.
    fn add_products(
        self,
        sums: [Self::Register; 2],
        word: u32,
        right: [Self::Register; 2],
    ) -> [Self::Register; 2];

    /// Runs `kernel` as a function of its own, compiled for these instructions.
    fn run_pairs<K: PairKernel>(self, kernel: K);
}

/// A computation written once for every [`PairDot`].
pub trait PairKernel {
    /// The computation. It must be inlined, for the reason that
    /// [`Kernel::run`](crate::Kernel::run) gives.
    fn run<D: PairDot>(self, dot: D);
}

/// A [`PairDot`] as a value, from [`Unit::pairs`](super::Unit::pairs).
#[derive(Clone, Copy, Debug)]
pub struct PairUnit(pub(super) PairChoice);

#[derive(Clone, Copy, Debug)]
pub(super) enum PairChoice {
    #[cfg(target_arch = "x86_64")]
    Pairs512(x86::Pairs512),
    #[cfg(target_arch = "x86_64")]
    Pairs256(x86::Pairs256),
}

impl PairUnit {
    /// The [words in a register](PairDot::WORDS).
    #[inline]
    pub fn words(self) -> usize {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            PairChoice::Pairs512(_) => x86::Pairs512::WORDS,
            #[cfg(target_arch = "x86_64")]
            PairChoice::Pairs256(_) => x86::Pairs256::WORDS,
        }
    }

    /// Calls `kernel` with this unit's [`PairDot`].
    ///
    /// The call is not yet compiled for the instructions, so the kernel's loops belong in other
    /// kernels, which it passes to [`PairDot::run_pairs`].
    #[inline(always)]
    #[allow(unused_variables, reason = "only x86-64 has a unit")]
    pub fn select<K: PairKernel>(self, kernel: K) {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            PairChoice::Pairs512(dot) => kernel.run(dot),
            #[cfg(target_arch = "x86_64")]
            PairChoice::Pairs256(dot) => kernel.run(dot),
        }
    }
}
