//! Elementary functions on vectors, with the same bits on every instruction set.
//!
//! Each is a fixed sequence of exactly rounded operations. The error bounds are in units in the
//! last place (ULP) of the true result, and were measured over every `f32`. NaN gives NaN, and an
//! infinity gives the function's limit. Call these inside a [`Kernel`](crate::Kernel); to apply
//! an activation to a slice, use [`Activation`](crate::Activation).
//!
//! ```
//! use bandwise_simd::{F32x16, Isa, Kernel, Simd, math};
//!
//! struct Exp(f32);
//!
//! impl Kernel for Exp {
//!     type Output = f32;
//!
//!     #[inline(always)]
//!     fn run<S: Simd>(self, simd: S) -> f32 {
//!         math::exp(simd.splat(self.0)).to_array()[0]
//!     }
//! }
//!
//! assert_eq!(Isa::best().run(Exp(1.0)), std::f32::consts::E);
//! ```

mod double_double;
mod error_function;
mod exponential;
mod logarithm;
mod piecewise;
mod power;
mod trigonometry;

pub use error_function::{erf, gelu};
pub use exponential::{elu, exp, exp_of_negative, gelu_tanh, mish, sigmoid, silu, tanh};
pub use logarithm::{log, softplus};
pub use piecewise::{hard_sigmoid, hard_swish, leaky_relu};
pub use power::{pow, pow_f64};
pub use trigonometry::{cos, sin};

use crate::{F32x16, LANES};

/// Adding this to a small number rounds it to an integer, with halves to the even one, because
/// floats of this size are 1 apart. The sum's low bits then hold that integer.
pub(crate) const ROUNDER: f32 = 1.5 * (1 << MANTISSA_BITS) as f32;
/// The number of bits below an `f32`'s exponent field.
const MANTISSA_BITS: u32 = 23;
/// What an `f32`'s exponent field holds for `2^0`.
const EXPONENT_BIAS: f32 = 127.0;

/// Evaluates the polynomial with these coefficients, lowest power first.
#[inline(always)]
fn polynomial<V: F32x16, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = x.filled(coefficients[N - 1]);
    for power in (0..N - 1).rev() {
        sum = sum.mul_add(x, x.filled(coefficients[power]));
    }
    sum
}

/// Evaluates the polynomial with these coefficients, lowest power first, for one `f64`.
#[inline(always)]
fn polynomial_f64<const N: usize>(x: f64, coefficients: [f64; N]) -> f64 {
    let mut sum = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        sum = sum * x + coefficients[power];
    }
    sum
}

/// The coefficients of a Taylor series: `1 / k!` for `k = first, first + step, ...`.
const fn inverse_factorials<const N: usize>(first: usize, step: usize) -> [f64; N] {
    let mut terms = [0.0; N];
    let mut index = 0;
    let mut k = 0;
    let mut factorial = 1.0;
    while index < N {
        if k == first + index * step {
            terms[index] = 1.0 / factorial;
            index += 1;
        }
        k += 1;
        factorial *= k as f64;
    }
    terms
}

/// Gives `magnitude`, whose sign bit must be clear, the sign of `sign`.
#[inline(always)]
fn with_sign<V: F32x16>(magnitude: V, sign: V) -> V {
    magnitude.bits_or(sign.bits_and(sign.filled(-0.0)))
}

/// Applies a scalar function to each pair of lanes. If it has no branches, the compiler
/// vectorises it; that gives the functions that work in `f64` their speed.
#[inline(always)]
fn lane_by_lane<V: F32x16>(x: V, y: V, function: impl Fn(f32, f32) -> f32) -> V {
    let mut lanes = x.to_array();
    let y_lanes = y.to_array();
    for lane in 0..LANES {
        lanes[lane] = function(lanes[lane], y_lanes[lane]);
    }
    x.with_lanes(lanes)
}
