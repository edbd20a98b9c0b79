use bandwise_simd::{F32x16, Isa, Kernel, Simd, math};

use crate::{bits, ulps};

struct Pow(f32, f32);

impl Kernel for Pow {
    type Output = f32;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> f32 {
        math::pow(simd.splat(self.0), simd.splat(self.1)).to_array()[3]
    }
}

/// Pairs whose power is spread over the range up to `2^±range`. Half the bases are near one,
/// where the exponent magnifies the logarithm's error most.
fn pairs(range: f64) -> impl Iterator<Item = (f64, f64)> {
    let spread = |step: u32, turn: f64| (f64::from(step) * turn).fract() * 2.0 - 1.0;
    (1..40_000).map(move |step| {
        let log = spread(step, 0.754_877_666_2) * if step % 2 == 0 { range } else { 0.6 };
        (log.exp2(), spread(step, 0.569_840_290_9) * range / log)
    })
}

#[test]
fn f32_powers_are_within_their_bound_and_alike_everywhere() {
    for (x, y) in pairs(152.0).map(|(x, y)| (x as f32, y as f32)) {
        let (got, want) = (Isa::best().run(Pow(x, y)), f64::from(x).powf(y.into()));
        assert!(ulps(got, want, want) <= 0.51, "{x:e}^{y:e} gave {got:e}, not {want:e}");
        assert!(Isa::available().all(|isa| bits(isa.run(Pow(x, y))) == bits(got)));
    }
}

#[test]
fn f64_powers_are_within_their_bound() {
    for (x, y) in pairs(1080.0) {
        let (got, want) = (math::pow_f64(x, y), x.powf(y));
        assert!(
            got.to_bits().abs_diff(want.to_bits()) <= 1,
            "{x:e}^{y:e} gave {got:e}, not {want:e}"
        );
    }
}

#[test]
fn special_cases_and_exact_powers_match_the_standard() {
    let signed = |sizes: &[f32]| sizes.iter().flat_map(|&size| [size, -size]).collect::<Vec<_>>();
    for x in signed(&[0.0, 0.25, 1.0, 4.0, f32::INFINITY, f32::NAN]) {
        for y in signed(&[0.0, 0.5, 1.0, 2.0, 3.0, 16_777_215.0, f32::MAX, f32::INFINITY, f32::NAN])
        {
            let want = bits(x.powf(y));
            assert_eq!(bits(math::pow_f64(x.into(), y.into()) as f32), want, "{x}^{y} in f64");
            for isa in Isa::available() {
                assert_eq!(bits(isa.run(Pow(x, y))), want, "{x}^{y} on {isa}");
            }
        }
    }
    assert_eq!(math::pow_f64(10.0, 15.0), 1e15);
    assert_eq!(Isa::best().run(Pow(3.0, 15.0)), 14_348_907.0);
}
