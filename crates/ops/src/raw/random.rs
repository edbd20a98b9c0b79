//! A counter-based generator: each number is a function of a key and of its own position.

/// A key for the part `number` of what `key` stands for. It is SplitMix64's output at that position.
#[inline]
pub fn mix(key: u64, number: u64) -> u64 {
    let bits = key.wrapping_add(number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

/// Writes the numbers from position `first` on. They are the multiples of 2⁻²⁴ below 1.
pub fn uniform(key: u64, first: usize, numbers: &mut [f32]) {
    for (number, position) in numbers.iter_mut().zip(first as u64..) {
        *number = (mix(key, position) >> 40) as i32 as f32 / (1 << 24) as f32;
    }
}

#[cfg(test)]
mod tests {
    /// The published first outputs of SplitMix64 for the seed 1234567.
    #[test]
    fn it_is_splitmix64() {
        let expected = [6457827717110365317, 3203168211198807973, 9817491932198370423];
        assert_eq!([0, 1, 2].map(|number| super::mix(1234567, number)), expected);
    }
}
