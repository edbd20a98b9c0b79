//! Powers in `f32` and `f64`, against the system's.

use bandwise_simd::{F32x16, Isa, Kernel, Simd, math};

use crate::{bits, ulps};

struct Pow {
    x: f32,
    y: f32,
}

impl Kernel for Pow {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        math::pow(simd.splat(self.x), simd.splat(self.y)).to_array()[3]
    }
}

/// A sequence that covers -1 to 1 evenly, if `increment` is far from any simple fraction.
fn spread(step: u32, increment: f64) -> f64 {
    (f64::from(step) * increment).fract() * 2.0 - 1.0
}

/// Pairs `(x, y)` whose power is spread over the range up to `2^±range`. Half the bases are near
/// one, where the exponent magnifies the logarithm's error most.
fn pairs(range: f64) -> impl Iterator<Item = (f64, f64)> {
    (1..40_000).map(move |step| {
        let base_range = if step % 2 == 0 { range } else { 0.6 };
        let log2_x = spread(step, 0.754_877_666_2) * base_range;
        let log2_power = spread(step, 0.569_840_290_9) * range;
        (log2_x.exp2(), log2_power / log2_x)
    })
}

fn with_both_signs(magnitudes: &[f32]) -> Vec<f32> {
    magnitudes.iter().flat_map(|&magnitude| [magnitude, -magnitude]).collect()
}

#[test]
fn f32_powers_are_within_their_bound_and_alike_everywhere() {
    for (x, y) in pairs(152.0) {
        let x = x as f32;
        let y = y as f32;
        let got = Isa::best().run(Pow { x, y });
        let want = f64::from(x).powf(y.into());
        assert!(ulps(got, want, want) <= 0.51, "{x:e}^{y:e} gave {got:e}, not {want:e}");
        assert!(Isa::available().all(|isa| bits(isa.run(Pow { x, y })) == bits(got)));
    }
}

#[test]
fn f64_powers_are_within_their_bound() {
    for (x, y) in pairs(1080.0) {
        let got = math::pow_f64(x, y);
        let want = x.powf(y);
        assert!(
            got.to_bits().abs_diff(want.to_bits()) <= 1,
            "{x:e}^{y:e} gave {got:e}, not {want:e}"
        );
    }
}

#[test]
fn special_cases_and_exact_powers_match_the_standard() {
    let bases = with_both_signs(&[0.0, 0.25, 1.0, 4.0, f32::INFINITY, f32::NAN]);
    let exponents = with_both_signs(&[
        0.0,
        0.5,
        1.0,
        2.0,
        3.0,
        16_777_215.0,
        f32::MAX,
        f32::INFINITY,
        f32::NAN,
    ]);
    for &x in &bases {
        for &y in &exponents {
            let want = bits(x.powf(y));
            assert_eq!(bits(math::pow_f64(x.into(), y.into()) as f32), want, "{x}^{y} in f64");
            for isa in Isa::available() {
                assert_eq!(bits(isa.run(Pow { x, y })), want, "{x}^{y} on {isa}");
            }
        }
    }
    assert_eq!(math::pow_f64(10.0, 15.0), 1e15);
    assert_eq!(Isa::best().run(Pow { x: 3.0, y: 15.0 }), 14_348_907.0);
}
