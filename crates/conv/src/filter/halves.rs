//! The panels of a filter in half precision. The kernels widen a few at a time into scratch.
#![allow(unsafe_code)]

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::{Buffer, bf16, f16};
use half::slice::{HalfBitsSliceExt, HalfFloatSliceExt};

use crate::error::Error;

/// A format of floats in 16 bits.
#[derive(Clone, Copy, Debug)]
pub(super) enum HalfFormat {
    Bf16,
    F16,
}

impl HalfFormat {
    /// Whether the format holds a value exactly.
    pub(super) fn holds(self, value: f32) -> bool {
        let rounded = match self {
            Self::Bf16 => bf16::from_f32(value).to_f32(),
            Self::F16 => f16::from_f32(value).to_f32(),
        };
        rounded.to_bits() == value.to_bits()
    }
}

/// Packed weights in 16 bits each, in the order that they would have in `f32`.
#[derive(Debug)]
pub(crate) struct Halves {
    bits: Buffer<u16>,
    format: HalfFormat,
}

impl Halves {
    /// So many weights, all zero.
    pub(super) fn zeroed(len: usize, format: HalfFormat) -> Result<Self, Error> {
        Ok(Self { bits: Buffer::zeroed(len)?, format })
    }

    /// The number of weights.
    pub(crate) fn len(&self) -> usize {
        self.bits.len()
    }

    /// Rounds `values` to the format, and stores them from weight `first` on.
    pub(super) fn store(&mut self, first: usize, values: &[f32]) {
        let bits = &mut self.bits[first..][..values.len()];
        match self.format {
            HalfFormat::Bf16 => bits.reinterpret_cast_mut::<bf16>().convert_from_f32_slice(values),
            HalfFormat::F16 => bits.reinterpret_cast_mut::<f16>().convert_from_f32_slice(values),
        }
    }

    /// Fills `values`, a whole number of vectors, with the weights from `first` on.
    #[inline]
    pub(crate) fn widen(&self, isa: Isa, first: usize, values: &mut [f32]) {
        let bits = &self.bits[first..][..values.len()];
        isa.run(Widen { format: self.format, bits, values });
    }

    /// The address of a weight, which need not exist, for prefetching.
    #[inline]
    pub(crate) fn address(&self, index: usize) -> *const u16 {
        self.bits.as_ptr().wrapping_add(index)
    }
}

/// The widening of some weights, as a kernel.
struct Widen<'a> {
    format: HalfFormat,
    bits: &'a [u16],
    values: &'a mut [f32],
}

impl Kernel for Widen<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (from, to) in self.bits.chunks_exact(LANES).zip(self.values.chunks_exact_mut(LANES)) {
            // SAFETY: the token proves the instruction set, and the chunk fills a vector.
            let vector = unsafe {
                match self.format {
                    HalfFormat::Bf16 => S::F32::read_bf16(from.as_ptr()),
                    HalfFormat::F16 => S::F32::read_f16(from.as_ptr()),
                }
            };
            vector.store(to);
        }
    }
}
