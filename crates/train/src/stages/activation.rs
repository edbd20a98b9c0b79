//! The gradients of the activations whose slopes follow from their inputs.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bandwise_simd::{Activation, math};

use super::pass::{Formula, by_rows, each_row};
use super::*;

/// The root of `2 / π`.
const ROOT: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// `g, x`: `g` times the slope at `x`. It is `None` for any other activation.
pub(crate) fn activation_gradient(activation: Activation) -> Option<impl Stage> {
    macro_rules! slope {
        (|$x:ident, $number:pat_param| $slope:expr) => {{
            #[derive(Clone, Copy)]
            struct Slope(f32);

            impl Formula<2, 0, 1> for Slope {
                #[inline(always)]
                fn apply<X: F32x16>(self, [g, $x]: [X; 2], []: [X; 0]) -> [X; 1] {
                    let $number = g.filled(self.0);
                    [g * $slope]
                }
            }
            |call, number| {
                let matrices = [Runs::input(&call, 0)?, Runs::input(&call, 1)?];
                each_row(call, Slope(number), matrices, 2)
            }
        }};
    }
    type Compute = fn(Call<'_>, f32) -> Result<(), Error>;
    let (compute, number): (Compute, f32) = match activation {
        Activation::LeakyRelu(slope) => (slope!(|x, slope| above_zero(x, slope)), slope),
        Activation::Elu(alpha) => (slope!(|x, alpha| above_zero(x, alpha * math::exp(x))), alpha),
        Activation::Softplus => (slope!(|x, _| math::sigmoid(x)), 0.0),
        Activation::Silu => (slope!(|x, _| silu(x)), 0.0),
        Activation::HardSwish => (slope!(|x, _| hard_swish(x)), 0.0),
        Activation::Gelu => (slope!(|x, _| gelu(x)), 0.0),
        Activation::GeluTanh => (slope!(|x, cubic| gelu_tanh(x, cubic)), 0.044715),
        Activation::Mish => (slope!(|x, _| mish(x)), 0.0),
        _ => return None,
    };
    Some(by_rows("ActivationGradient", move |call| compute(call, number)))
}

#[inline(always)]
fn above_zero<X: F32x16>(x: X, below: X) -> X {
    X::select(x.filled(0.0).less(x), x.filled(1.0), below)
}

/// That of `x * sigmoid(inner)`, given that sigmoid and `x` times the slope of `inner`.
#[inline(always)]
fn gated<X: F32x16>(gate: X, inner: X) -> X {
    gate * inner.mul_add(gate.filled(1.0) - gate, gate.filled(1.0))
}

#[inline(always)]
fn silu<X: F32x16>(x: X) -> X {
    gated(math::sigmoid(x), x)
}

#[inline(always)]
fn hard_swish<X: F32x16>(x: X) -> X {
    let ramp = X::select(
        x.filled(-3.0).less(x),
        x.mul_add(x.filled(1.0 / 3.0), x.filled(0.5)),
        x.filled(0.0),
    );
    X::select(x.less(x.filled(3.0)), ramp, x.filled(1.0))
}

#[inline(always)]
fn gelu<X: F32x16>(x: X) -> X {
    let (half, scaled) = (x.filled(0.5), x * x.filled(FRAC_1_SQRT_2));
    (x * x.filled(0.5 * ROOT))
        .mul_add(math::exp(-(scaled * scaled)), math::erf(scaled).mul_add(half, half))
}

/// `(1 + tanh(u)) / 2` is `sigmoid(2u)`.
#[inline(always)]
fn gelu_tanh<X: F32x16>(x: X, cubic: X) -> X {
    let (linear, square, one) = (x * x.filled(2.0 * ROOT), cubic * x * x, x.filled(1.0));
    gated(math::sigmoid(linear * (square + one)), linear * square.mul_add(x.filled(3.0), one))
}

#[inline(always)]
fn mish<X: F32x16>(x: X) -> X {
    let gate = math::tanh(math::softplus(x));
    (x * math::sigmoid(x)).mul_add((-gate).mul_add(gate, x.filled(1.0)), gate)
}
