//! Two ways from levels to weights. Both give the value of `(level - zero_point) × scale`.

use bandwise_simd::{F32x16, Simd, Vector};

use super::layout::{BlockLayout, slot_shift};

/// The factor between the same bits in two neighbouring bytes.
const BYTE_FACTOR: f32 = 256.0;

/// The scales and the zero points of one block of a panel, in the form that a kernel applies.
pub(super) trait Dequantizer<S: Simd>: Copy {
    /// The bits of a level.
    const BITS: usize;

    fn new(simd: S, scales: S::F32, zero_points: S::F32) -> Self;

    /// The weights that level number `slot` of each of the block's `words` stands for.
    fn weights(self, words: S::F32, slot: usize) -> S::F32;

    /// Reads the parameters of a block.
    ///
    /// # Safety
    /// `block` points to a block of this layout.
    #[inline(always)]
    unsafe fn of_block(simd: S, layout: BlockLayout, block: *const u8) -> Self {
        // SAFETY: the conditions are the same.
        unsafe { Self::new(simd, layout.scales(simd, block), layout.zero_points(simd, block)) }
    }
}

/// Subtracts the zero point and then multiplies by the scale, which suits any block.
#[derive(Clone, Copy)]
pub(super) struct Stepwise<S: Simd, const BITS: usize> {
    scales: S::F32,
    zero_points: S::F32,
}

impl<S: Simd, const BITS: usize> Dequantizer<S> for Stepwise<S, BITS> {
    const BITS: usize = BITS;

    #[inline(always)]
    fn new(_: S, scales: S::F32, zero_points: S::F32) -> Self {
        Self { scales, zero_points }
    }

    #[inline(always)]
    fn weights(self, words: S::F32, slot: usize) -> S::F32 {
        let levels = masked(words.bits_sar(slot_shift(slot)), (1 << BITS) - 1);
        (levels - self.zero_points) * self.scales
    }
}

/// Computes `fma(level, scale, -zero_point × scale)`, for nibbles in [fusable](is_fusable) blocks.
///
/// It also saves every other shift. A nibble in the second byte of a word is converted where it
/// lies, as 256 times its level, and takes a scale that is smaller by as much.
#[derive(Clone, Copy)]
pub(super) struct Fused<S: Simd> {
    scales: S::F32,
    second_byte_scales: S::F32,
    offsets: S::F32,
}

impl<S: Simd> Dequantizer<S> for Fused<S> {
    const BITS: usize = 4;

    #[inline(always)]
    fn new(simd: S, scales: S::F32, zero_points: S::F32) -> Self {
        let second_byte_scales = scales * simd.splat(1.0 / BYTE_FACTOR);
        Self { scales, second_byte_scales, offsets: -zero_points * scales }
    }

    #[inline(always)]
    fn weights(self, words: S::F32, slot: usize) -> S::F32 {
        let shift = slot_shift(slot);
        let is_in_odd_byte = shift / u8::BITS % 2 == 1;
        if is_in_odd_byte {
            masked(words.bits_sar(shift - u8::BITS), 0x0f00)
                .mul_add(self.second_byte_scales, self.offsets)
        } else {
            masked(words.bits_sar(shift), 0x000f).mul_add(self.scales, self.offsets)
        }
    }
}

/// Whether [`Fused`] rounds a block's weights once, as [`Stepwise`] then does too.
///
/// That holds if the zero point is a level, and the scale loses nothing to either of its factors.
/// It is so for the usual zero point of 8, and for any other level with a scale in half precision.
pub(super) fn is_fusable(scale: f32, zero_point: f32) -> bool {
    let is_level = zero_point == f32::from(zero_point as u8);
    let is_exact = |factor: f32| {
        let product = scale * factor;
        product.is_finite() && f64::from(product) == f64::from(scale) * f64::from(factor)
    };
    is_level && is_exact(zero_point) && is_exact(1.0 / BYTE_FACTOR)
}

/// The integer that some bits of each word make, as a float.
#[inline(always)]
fn masked<V: F32x16>(words: V, mask: u32) -> V {
    words.bits_and(words.filled(f32::from_bits(mask))).bits_to_float()
}
