//! Rounding to bytes, and tables of bytes.

use bandwise_simd::bytes::{Levels, look_up};
use bandwise_simd::{Isa, Kernel, Simd};

#[test]
fn a_table_gives_its_entries() {
    let table: [u8; 256] = std::array::from_fn(|at| (at * at * 7 + at / 3) as u8);
    let given = Vec::from_iter((0..=u8::MAX).cycle().step_by(3).take(301));
    for isa in Isa::available() {
        let mut bytes = given.clone();
        look_up(isa, &table, &mut bytes);
        assert!(bytes.into_iter().eq(given.iter().map(|&byte| table[usize::from(byte)])), "{isa}");
    }
}

struct Round(Levels, f32);

impl Kernel for Round {
    type Output = u8;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> u8 {
        let x = simd.splat(self.1);
        let byte = self.0.round_vectors(simd, [x])[0][7];
        assert_eq!(self.0.round_vectors(simd, [x; 2]), [[byte; 16]; 2]);
        assert_eq!(self.0.round_vectors(simd, [x; 4]), [[byte; 16]; 4]);
        byte
    }
}

#[test]
fn halves_go_to_the_even_integer_before_the_zero_point_is_added() {
    let halves = (-600..600).map(|half| half as f32 / 2.0);
    for x in halves.chain([f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 1e30, 0.499_999_97]) {
        for (zero, low, high) in [(3, 0, 255), (-7, -128, 127), (0, 2, 9), (128, 128, 255)] {
            let rounded = if x.is_nan() { f64::MIN } else { f64::from(x).round_ties_even() };
            let want = (rounded + f64::from(zero)).clamp(low.into(), high.into()) as i32 as u8;
            let levels = Levels { zero, low, high };
            assert_eq!(levels.round(x), want, "{x}");
            assert!(Isa::available().all(|isa| isa.run(Round(levels, x)) == want), "{x}");
        }
    }
}
