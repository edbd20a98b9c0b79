//! Rounding to int8, and lookup tables.

use bandwise_simd::int8::{Levels, look_up};
use bandwise_simd::{Isa, Kernel, Simd};

#[test]
fn a_table_gives_its_entries() {
    let table: [u8; 256] = std::array::from_fn(|index| (index * index * 7 + index / 3) as u8);
    let indices: Vec<u8> = (0..=u8::MAX).cycle().step_by(3).take(301).collect();
    let want: Vec<u8> = indices.iter().map(|&index| table[usize::from(index)]).collect();
    for isa in Isa::available() {
        let mut bytes = indices.clone();
        look_up(isa, &table, &mut bytes);
        assert_eq!(bytes, want, "{isa}");
    }
}

/// Rounds `x` in one, two and four vectors at a time, and checks that they agree.
struct Round {
    levels: Levels,
    x: f32,
}

impl Kernel for Round {
    type Output = u8;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> u8 {
        let x = simd.splat(self.x);
        let [bytes] = self.levels.round_vectors(simd, [x]);
        let byte = bytes[7];
        assert_eq!(self.levels.round_vectors(simd, [x; 2]), [[byte; 16]; 2]);
        assert_eq!(self.levels.round_vectors(simd, [x; 4]), [[byte; 16]; 4]);
        byte
    }
}

/// Rounds the numbers from 0 up in `N` vectors.
struct RoundRamp<const N: usize>;

impl<const N: usize> Kernel for RoundRamp<N> {
    type Output = Vec<u8>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Vec<u8> {
        let ramp: Vec<f32> = (0..16 * N).map(|index| index as f32).collect();
        let mut vectors = [simd.splat(0.0); N];
        for (vector, lanes) in vectors.iter_mut().zip(ramp.chunks(16)) {
            *vector = simd.load(lanes);
        }
        Levels { zero: 0, low: 0, high: 255 }.round_vectors(simd, vectors).concat()
    }
}

#[test]
fn rounded_lanes_keep_their_order() {
    for isa in Isa::available() {
        assert!(isa.run(RoundRamp::<1>).into_iter().eq(0..16), "{isa}");
        assert!(isa.run(RoundRamp::<2>).into_iter().eq(0..32), "{isa}");
        assert!(isa.run(RoundRamp::<4>).into_iter().eq(0..64), "{isa}");
    }
}

fn reference_round(levels: Levels, x: f32) -> u8 {
    let rounded = if x.is_nan() { f64::MIN } else { f64::from(x).round_ties_even() };
    let clamped = (rounded + f64::from(levels.zero)).clamp(levels.low.into(), levels.high.into());
    clamped as i32 as u8
}

#[test]
fn halves_go_to_the_even_integer_before_the_zero_point_is_added() {
    let all_levels = [
        Levels { zero: 3, low: 0, high: 255 },
        Levels { zero: -7, low: -128, high: 127 },
        Levels { zero: 0, low: 2, high: 9 },
        Levels { zero: 128, low: 128, high: 255 },
    ];
    let halves = (-600..600).map(|half| half as f32 / 2.0);
    for x in halves.chain([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, 0.499_999_97]) {
        for levels in all_levels {
            let want = reference_round(levels, x);
            assert_eq!(levels.round(x), want, "{x}");
            for isa in Isa::available() {
                assert_eq!(isa.run(Round { levels, x }), want, "{x} on {isa}");
            }
        }
    }
}
