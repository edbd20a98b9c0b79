//! A counter-based random generator, which is not for cryptography.
//!
//! Each number is a function of a key and of its own position. So any part of a sequence can be
//! made on any thread, and the sequence does not depend on how it is cut.

/// The odd integer nearest to 2⁶⁴ over the golden ratio, by which SplitMix64 advances its state.
const GOLDEN_GAMMA: u64 = 0x9e37_79b9_7f4a_7c15;

/// The 64 random bits at `position` in the sequence of `key`, which is SplitMix64's for that seed.
///
/// The result also serves as the key of a new sequence, such as that of one step of a loop.
#[inline]
#[must_use]
pub fn mix(key: u64, position: u64) -> u64 {
    let state = key.wrapping_add(position.wrapping_add(1).wrapping_mul(GOLDEN_GAMMA));
    let bits = (state ^ (state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Writes the uniform numbers of `key`'s sequence from position `first` on. They are the multiples
/// of 2⁻²⁴ from 0 to just below 1.
pub fn uniform(key: u64, first: usize, numbers: &mut [f32]) {
    const BITS: u32 = f32::MANTISSA_DIGITS;

    for (index, number) in numbers.iter_mut().enumerate() {
        let position = (first as u64).wrapping_add(index as u64);
        // Processors convert `i32` to floats faster than they do `u64`.
        let numerator = (mix(key, position) >> (u64::BITS - BITS)) as i32;
        *number = numerator as f32 / (1 << BITS) as f32;
    }
}
