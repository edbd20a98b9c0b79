//! Each function against an `f64` reference, on a sample of all `f32` or, on request, on each:
//! `cargo test --release -p bandwise-simd -- --ignored --nocapture`.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector, math};

use crate::{bits, ulps};

/// One function under test.
struct Case {
    name: &'static str,
    /// Applies the function to a slice in place.
    compute: fn(Isa, &mut [f32]),
    reference: fn(f64) -> f64,
    /// The documented bound, in ULP.
    bound: f64,
    rule: Rule,
}

/// How a function's error is measured.
enum Rule {
    /// The unit of error is that of the true result.
    Relative,
    /// Below this argument, the result may be zero.
    ZeroBelow(f32),
    /// For negative arguments, the unit of error is that of half the argument.
    HalfArgument,
}

impl Case {
    /// The error of the result `got` for the argument `x`, in ULP.
    fn error(&self, x: f32, got: f32) -> f64 {
        let want = (self.reference)(x.into());
        match self.rule {
            Rule::ZeroBelow(floor) if x < floor && got == 0.0 => 0.0,
            // Far enough out, an error relative to the argument would excuse anything.
            Rule::HalfArgument if x < 0.0 => ulps(got, want, f64::from(x.max(-8.0)) / 2.0),
            _ => ulps(got, want, want),
        }
    }

    /// Checks that all of `isas` give the same bits, and returns the worst error.
    fn worst_error(&self, arguments: &[f32], isas: &[Isa]) -> WorstError {
        let mut results = arguments.to_vec();
        (self.compute)(isas[0], &mut results);

        for &isa in &isas[1..] {
            let mut others = arguments.to_vec();
            (self.compute)(isa, &mut others);
            for (index, x) in arguments.iter().enumerate() {
                assert_eq!(
                    bits(others[index]),
                    bits(results[index]),
                    "{}({x:e}) on {isa}",
                    self.name
                );
            }
        }

        let mut worst = WorstError::default();
        for (&x, got) in arguments.iter().zip(results) {
            worst.include(WorstError { ulps: self.error(x, got), x });
        }
        worst
    }

    /// Prints the worst error, and checks it against the documented bound.
    fn check_bound(&self, worst: WorstError) {
        let WorstError { ulps, x } = worst;
        println!("{}: {ulps:.4} ULP at {x:e}", self.name);
        assert!(ulps <= self.bound, "{}: {ulps} ULP at {x:e}", self.name);
    }

    fn check_sample(&self) {
        let extremes =
            [0.0, f32::from_bits(1), f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
        let mut arguments: Vec<f32> = extremes.iter().flat_map(|&x| [x, -x]).collect();
        arguments.extend((0..=u32::MAX).step_by(100_003).map(f32::from_bits));
        arguments.extend((-22_000..22_000).map(|step| step as f32 * 0.005));

        let isas: Vec<Isa> = Isa::available().collect();
        self.check_bound(self.worst_error(&arguments, &isas));
    }

    fn check_all(&self) {
        const BLOCK_LEN: u32 = 1 << 12;
        let mut worst = WorstError::default();
        for first in (0..=u32::MAX).step_by(BLOCK_LEN as usize) {
            let arguments: Vec<f32> =
                (0..BLOCK_LEN).map(|offset| f32::from_bits(first + offset)).collect();
            worst.include(self.worst_error(&arguments, &[Isa::best()]));
        }
        self.check_bound(worst);
    }
}

/// The largest error seen so far, and the argument that gave it.
#[derive(Default)]
struct WorstError {
    ulps: f64,
    x: f32,
}

impl WorstError {
    fn include(&mut self, other: Self) {
        if other.ulps > self.ulps || other.ulps.is_nan() {
            *self = other;
        }
    }
}

/// Declares a module for each function of `math`, with its `CASE` and its two tests. A row gives
/// the function with any parameter, its bound in ULP, the rule for measuring errors, and the
/// reference.
macro_rules! cases {
    ($($name:ident($($parameter:expr)?) within $bound:expr, $rule:expr, $reference:expr;)*) => {$(
        mod $name {
            use super::*;

            struct Compute<'a>(&'a mut [f32]);

            impl Kernel for Compute<'_> {
                type Output = ();

                #[inline(always)]
                fn run<S: Simd>(self, simd: S) {
                    for chunk in self.0.chunks_mut(LANES) {
                        math::$name(simd.load_partial(chunk) $(, $parameter)?).store_partial(chunk);
                    }
                }
            }

            pub(super) const CASE: Case = Case {
                name: stringify!($name),
                compute: |isa, values| isa.run(Compute(values)),
                reference: $reference,
                bound: $bound,
                rule: $rule,
            };

            #[test]
            fn sample() {
                CASE.check_sample();
            }

            #[test]
            #[ignore = "takes about a minute in a release build"]
            fn every_f32() {
                CASE.check_all();
            }
        }
    )*};
}

/// `x * factor`, where the factor vanishes faster than `x` grows.
fn gated(x: f64, factor: f64) -> f64 {
    if factor == 0.0 { 0.0 } else { x * factor }
}

fn logistic(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

fn reference_softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

cases! {
    exp() within 1.5, Rule::Relative, f64::exp;
    log() within 1.5, Rule::Relative, f64::ln;
    tanh() within 1.5, Rule::Relative, f64::tanh;
    erf() within 1.5, Rule::Relative, libm::erf;
    sin() within 0.51, Rule::Relative, f64::sin;
    cos() within 0.51, Rule::Relative, f64::cos;
    sigmoid() within 3.0, Rule::ZeroBelow(-88.3), logistic;
    silu() within 4.0, Rule::ZeroBelow(-88.3), |x| gated(x, logistic(x));
    gelu() within 2.5, Rule::HalfArgument, |x| gated(x, libm::erfc(-x * FRAC_1_SQRT_2) / 2.0);
    gelu_tanh() within 3.0, Rule::HalfArgument,
        |x| gated(x, logistic(2.0 * FRAC_2_PI.sqrt() * (x + 0.044_715 * x * x * x)));
    softplus() within 2.5, Rule::ZeroBelow(-87.6), reference_softplus;
    mish() within 5.0, Rule::ZeroBelow(-87.6), |x| gated(x, reference_softplus(x).tanh());
    elu(1.0) within 1.5, Rule::Relative, |x| if x < 0.0 { x.exp_m1() } else { x };
    hard_swish() within 2.5, Rule::Relative, |x| gated(x, ((x + 3.0) / 6.0).clamp(0.0, 1.0));
}

#[test]
fn odd_functions_keep_the_sign_of_zero() {
    for case in [tanh::CASE, erf::CASE, sin::CASE, silu::CASE, gelu::CASE, elu::CASE, mish::CASE] {
        let mut zeros = [0.0, -0.0];
        (case.compute)(Isa::best(), &mut zeros);
        assert_eq!(zeros.map(bits), [0.0, -0.0].map(bits), "{}", case.name);
    }
}

#[test]
fn a_large_angle_does_not_change_its_neighbours() {
    for case in [sin::CASE, cos::CASE] {
        let mut alone: Vec<f32> = (0..1 << 18).map(|step| step as f32 * 0.37).collect();
        let mut beside_large = alone.clone();
        for vector in beside_large.chunks_mut(LANES) {
            vector[0] = 1e30;
        }
        (case.compute)(Isa::best(), &mut alone);
        (case.compute)(Isa::best(), &mut beside_large);
        for index in (0..alone.len()).filter(|index| index % LANES != 0) {
            assert_eq!(bits(beside_large[index]), bits(alone[index]), "{}", case.name);
        }
    }
}

#[test]
fn tails_reach_exactly_zero() {
    for case in [sigmoid::CASE, silu::CASE, gelu::CASE, gelu_tanh::CASE, softplus::CASE, mish::CASE]
    {
        let mut values = [-200.0, f32::MIN, f32::NEG_INFINITY];
        (case.compute)(Isa::best(), &mut values);
        assert_eq!(values, [0.0; 3], "{}", case.name);
    }
}

#[test]
fn exp_of_negative_is_exp_until_it_is_zero() {
    struct Check;

    impl Kernel for Check {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            for step in 0..=8760 {
                let x = simd.splat(step as f32 * -0.01);
                assert_eq!(math::exp_of_negative(x).to_array(), math::exp(x).to_array());
            }
            for x in [-87.7, -1e4, f32::NEG_INFINITY] {
                assert_eq!(math::exp_of_negative(simd.splat(x)).to_array(), [0.0; LANES]);
            }
        }
    }

    for isa in Isa::available() {
        isa.run(Check);
    }
}
