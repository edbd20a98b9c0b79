//! The counter-based generator.

use bandwise_ops::random::{mix, uniform};

const SEED: u64 = 1234567;

/// The published first outputs of SplitMix64 for that seed.
const SPLITMIX64: [u64; 3] = [6457827717110365317, 3203168211198807973, 9817491932198370423];

#[test]
fn it_is_splitmix64() {
    assert_eq!([0, 1, 2].map(|position| mix(SEED, position)), SPLITMIX64);
}

#[test]
fn uniform_numbers_are_the_top_bits_wherever_a_call_starts() {
    let want = SPLITMIX64.map(|bits| (bits >> 40) as f32 / 16_777_216.0);
    for first in 0..want.len() {
        let mut got = vec![f32::NAN; want.len() - first];
        uniform(SEED, first, &mut got);
        assert_eq!(got, want[first..]);
    }
}
