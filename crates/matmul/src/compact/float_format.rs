//! The formats in which floats are stored without loss.

use bandwise_simd::{F32x16, LANES, Simd, Vector};
use bandwise_storage::{bf16, f16};
use half::slice::HalfFloatSliceExt;

/// The values that are tested together, in loops that have no early exit and so vectorise.
const CHUNK_LEN: usize = 256;

/// A format of floats in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FloatFormat {
    Bf16,
    F16,
    F32,
}

impl FloatFormat {
    /// The formats of 16 bits.
    pub(super) const HALVES: [Self; 2] = [Self::Bf16, Self::F16];

    /// The smallest format that holds each of `values` exactly.
    pub(super) fn smallest_for(values: &[f32]) -> Self {
        Self::HALVES.into_iter().find(|format| format.holds(values)).unwrap_or(Self::F32)
    }

    /// Whether the format holds each of `values` exactly.
    pub(super) fn holds(self, values: &[f32]) -> bool {
        match self {
            Self::Bf16 => values.chunks(CHUNK_LEN).all(are_bf16),
            Self::F16 => values.chunks(CHUNK_LEN).all(are_f16),
            Self::F32 => true,
        }
    }

    /// The size of one value in bytes.
    #[inline(always)]
    pub(super) fn size(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    /// The size of a vector of values in bytes.
    #[inline(always)]
    pub(super) fn vector_bytes(self) -> usize {
        LANES * self.size()
    }

    /// Stores a value that the format holds, as element `index` of `bytes`.
    pub(super) fn write(self, value: f32, bytes: &mut [u8], index: usize) {
        let slot = &mut bytes[index * self.size()..][..self.size()];
        match self {
            Self::Bf16 => slot.copy_from_slice(&((value.to_bits() >> 16) as u16).to_ne_bytes()),
            Self::F16 => slot.copy_from_slice(&f16::from_f32(value).to_ne_bytes()),
            Self::F32 => slot.copy_from_slice(&value.to_ne_bytes()),
        }
    }

    /// Reads element `index` of `bytes`.
    pub(super) fn read(self, bytes: &[u8], index: usize) -> f32 {
        let slot = &bytes[index * self.size()..];
        match self {
            Self::Bf16 => bf16::from_ne_bytes([slot[0], slot[1]]).to_f32(),
            Self::F16 => f16::from_ne_bytes([slot[0], slot[1]]).to_f32(),
            Self::F32 => f32::from_ne_bytes([slot[0], slot[1], slot[2], slot[3]]),
        }
    }

    /// Reads a vector of values.
    ///
    /// # Safety
    /// [`vector_bytes`](Self::vector_bytes) are readable at `from`, which is aligned for a value.
    #[inline(always)]
    pub(super) unsafe fn read_vector<S: Simd>(self, _: S, from: *const u8) -> S::F32 {
        // SAFETY: the token proves the instruction set, and the caller vouches for the bytes.
        unsafe {
            match self {
                Self::Bf16 => S::F32::read_bf16(from.cast()),
                Self::F16 => S::F32::read_f16(from.cast()),
                Self::F32 => S::F32::read(from.cast()),
            }
        }
    }
}

/// Whether `bf16` holds each of `values` exactly.
fn are_bf16(values: &[f32]) -> bool {
    let mut low_bits = 0;
    for value in values {
        low_bits |= value.to_bits() << 16;
    }
    low_bits == 0
}

/// Whether `f16` holds each of at most [`CHUNK_LEN`] values exactly.
fn are_f16(values: &[f32]) -> bool {
    let halves = &mut [f16::ZERO; CHUNK_LEN][..values.len()];
    let widened = &mut [0.0; CHUNK_LEN][..values.len()];
    halves.convert_from_f32_slice(values);
    halves.convert_to_f32_slice(widened);

    let mut differing_bits = 0;
    for (value, widened) in values.iter().zip(widened) {
        differing_bits |= value.to_bits() ^ widened.to_bits();
    }
    differing_bits == 0
}
