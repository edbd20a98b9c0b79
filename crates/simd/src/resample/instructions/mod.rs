//! The operations on registers that the passes need, and the choice of their instruction set.
//!
//! A register is one, two or four *blocks* of 16 bytes, and a block is four 32-bit lanes. No
//! operation moves data between blocks.
#![allow(unsafe_code)]

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
#[cfg(target_arch = "wasm32")]
mod wasm;

use super::filter::{PairWeights, WEIGHT_BITS};
use crate::Isa;
use crate::isa::Backend;

pub(super) const BLOCK_BYTES: usize = 16;
pub(super) const BLOCK_LANES: usize = 4;
/// One half in fixed point. Sums start from it, so that a shift rounds them to the nearest.
const HALF: i32 = 1 << (WEIGHT_BITS - 1);

/// The lanes of a register, in memory.
pub(super) type Lanes<T, const BLOCKS: usize> = [[T; BLOCK_LANES]; BLOCKS];

/// An instruction set whose registers have `BLOCKS` blocks. A value proves that the CPU has it.
pub(super) trait Instructions<const BLOCKS: usize>: Copy {
    type Register: Copy;
    /// A weighted sum for each lane, which wraps round as an `i32` does.
    type Sums: Copy;

    fn load(self, lanes: &Lanes<u32, BLOCKS>) -> Self::Register;
    /// Loads each block from a place of its own.
    fn load_blocks(self, blocks: [&[u8; BLOCK_BYTES]; BLOCKS]) -> Self::Register;
    fn to_lanes(self, register: Self::Register) -> Lanes<u32, BLOCKS>;

    /// Replaces each byte of `indices`, which is below 16, by that byte of its block of `bytes`.
    fn shuffle_bytes(self, bytes: Self::Register, indices: Self::Register) -> Self::Register;
    /// Moves lane `j` of each block of register `i` to lane `i` of that block of register `j`.
    fn transpose_blocks(self, rows: [Self::Register; 4]) -> [Self::Register; 4];
    /// Makes one pair of bytes 0 and 2 of each lane, and another of bytes 1 and 3.
    fn split_bytes(self, bytes: Self::Register) -> [Self::Register; 2];
    /// Clamps signed lanes to bytes. Lane `j` of each block of register `i` becomes byte `j` of
    /// lane `i` of that block.
    fn pack_bytes(self, levels: [Self::Register; 4]) -> Self::Register;

    /// The sums of no products, which are [`HALF`].
    fn empty_sums(self) -> Self::Sums;
    /// Adds both pixels of each lane's pair, each times its weight, to that lane's sum.
    fn add_products(
        self,
        sums: Self::Sums,
        pairs: Self::Register,
        weights: PairWeights,
    ) -> Self::Sums;
    /// The whole part of each sum, which is a grey level that is not yet clamped.
    fn round(self, sums: Self::Sums) -> Self::Register;
    /// Clamps signed lanes to bytes, and gives the fused `byte * scale + shift` of each.
    fn normalize(
        self,
        levels: Self::Register,
        scales: &Lanes<f32, BLOCKS>,
        shifts: &Lanes<f32, BLOCKS>,
    ) -> Lanes<f32, BLOCKS>;
}

/// A loop that is compiled for each instruction set. As in a [`Kernel`](crate::Kernel), `run` and
/// all that it calls must be `#[inline(always)]`.
pub(super) trait Pass {
    type Output;

    fn run<const BLOCKS: usize, I: Instructions<BLOCKS>>(self, cpu: I) -> Self::Output;
}

pub(super) fn run_pass<P: Pass>(isa: Isa, pass: P) -> P::Output {
    match isa.backend() {
        // SAFETY: this `isa` exists only if the CPU has AVX-512 F and BW.
        #[cfg(target_arch = "x86_64")]
        Backend::Avx512 => unsafe { avx512::run(pass) },
        // SAFETY: this `isa` exists only if the CPU has AVX2 and FMA.
        #[cfg(target_arch = "x86_64")]
        Backend::Avx2 => unsafe { avx2::run(pass) },
        // SAFETY: this `isa` exists only if the CPU has NEON.
        #[cfg(target_arch = "aarch64")]
        Backend::Neon => unsafe { neon::run(pass) },
        #[cfg(target_arch = "wasm32")]
        Backend::Simd128 => wasm::run(pass),
        Backend::Portable => pass.run(portable::Portable),
    }
}
