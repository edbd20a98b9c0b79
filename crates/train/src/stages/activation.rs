//! The gradients of the activations whose derivatives are computed from their inputs.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
use std::sync::Arc;

use bandwise_band::Stage;
use bandwise_simd::{Activation, F32x16, math};

use super::formula::{Formula, formula_stage};

/// `√(2 / π)`.
const SQRT_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// The stage that computes `dx = dy * f'(x)` from the inputs `dy` and `x`, if the activation `f` has
/// one. The derivatives of the other activations follow from their results.
pub(crate) fn activation_gradient(activation: Activation) -> Option<Arc<dyn Stage>> {
    let stage = match activation {
        Activation::LeakyRelu(slope) => gradient_stage(LeakyRelu { slope }),
        Activation::Elu(alpha) => gradient_stage(Elu { alpha }),
        Activation::Softplus => gradient_stage(Softplus),
        Activation::Silu => gradient_stage(Silu),
        Activation::HardSwish => gradient_stage(HardSwish),
        Activation::Gelu => gradient_stage(Gelu),
        Activation::GeluTanh => gradient_stage(GeluTanh),
        Activation::Mish => gradient_stage(Mish),
        _ => return None,
    };
    Some(stage)
}

fn gradient_stage(activation: impl Differentiable) -> Arc<dyn Stage> {
    formula_stage("ActivationGradient", ChainRule(activation))
}

/// An activation `f` with a known derivative. Each is a type, so that it gets a kernel of its own.
trait Differentiable: Copy + Send + Sync + 'static {
    /// Computes `f'(x)`.
    fn derivative<V: F32x16>(self, x: V) -> V;
}

/// The formula `dy * f'(x)`.
#[derive(Clone, Copy)]
struct ChainRule<F>(F);

impl<F: Differentiable> Formula<2, 0, 1> for ChainRule<F> {
    #[inline(always)]
    fn apply<V: F32x16>(self, [output_grad, x]: [V; 2], []: [V; 0]) -> [V; 1] {
        [output_grad * self.0.derivative(x)]
    }
}

/// `f'(x)` is 1 for a positive `x`, and `slope` otherwise.
#[derive(Clone, Copy)]
struct LeakyRelu {
    slope: f32,
}

impl Differentiable for LeakyRelu {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        one_if_positive(x, x.filled(self.slope))
    }
}

/// `f'(x)` is 1 for a positive `x`, and `alpha * exp(x)` otherwise.
#[derive(Clone, Copy)]
struct Elu {
    alpha: f32,
}

impl Differentiable for Elu {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        one_if_positive(x, x.filled(self.alpha) * math::exp(x))
    }
}

/// `f(x) = ln(1 + exp(x))`, so `f'(x) = sigmoid(x)`.
#[derive(Clone, Copy)]
struct Softplus;

impl Differentiable for Softplus {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        math::sigmoid(x)
    }
}

/// `f(x) = x * sigmoid(x)`.
#[derive(Clone, Copy)]
struct Silu;

impl Differentiable for Silu {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        sigmoid_gated_derivative(math::sigmoid(x), x)
    }
}

/// `f'(x)` is 0 up to -3, 1 from 3 on, and `x / 3 + 1 / 2` between the two.
#[derive(Clone, Copy)]
struct HardSwish;

impl Differentiable for HardSwish {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        let ramp = x.mul_add(x.filled(1.0 / 3.0), x.filled(0.5));
        let below_three = V::select(x.filled(-3.0).less(x), ramp, x.filled(0.0));
        V::select(x.less(x.filled(3.0)), below_three, x.filled(1.0))
    }
}

/// `f(x) = x * cdf(x)`, so `f'(x) = x * pdf(x) + cdf(x)`, for the standard normal distribution.
///
/// For `t = |x|`, `f'(-t)` is `exp(-t² / 2)` times a smooth factor, and `f'(t) = 1 - f'(-t)`. So one
/// exponential serves both terms. The absolute error is below 5e-7.
#[derive(Clone, Copy)]
struct Gelu;

impl Differentiable for Gelu {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        // A minimax fit of that factor in `t`, weighted by the exponential. The highest power is first.
        const FACTOR: [f32; 10] = [
            -8.313_664e-6,
            0.000_155_782_18,
            -0.001_295_363_2,
            0.006_464_192_6,
            -0.022_389_447,
            0.059_678_64,
            -0.131_892_01,
            0.249_793_29,
            -0.797_871_1,
            0.5,
        ];
        // At this argument the exponential is exactly zero, and the fit is still finite.
        const CEILING: f32 = 14.0;

        let t = x.abs().at_most(x.filled(CEILING));
        let mut factor = x.filled(FACTOR[0]);
        for &coefficient in &FACTOR[1..] {
            factor = factor.mul_add(t, x.filled(coefficient));
        }
        let if_negative = factor * math::exp_of_negative(x.filled(-0.5) * t * t);
        V::select(x.less(x.filled(0.0)), if_negative, x.filled(1.0) - if_negative)
    }
}

/// `f(x) = x * (1 + tanh(u / 2)) / 2`, which equals `x * sigmoid(u)`, where
/// `u = 2 * √(2 / π) * x * (1 + 0.044715 * x²)`.
#[derive(Clone, Copy)]
struct GeluTanh;

impl Differentiable for GeluTanh {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        let one = x.filled(1.0);
        let linear = x * x.filled(2.0 * SQRT_2_OVER_PI);
        let quadratic = x.filled(0.044715) * x * x;
        let gate = math::sigmoid(linear * (quadratic + one));
        let x_times_inner_slope = linear * quadratic.mul_add(x.filled(3.0), one);
        sigmoid_gated_derivative(gate, x_times_inner_slope)
    }
}

/// `f(x) = x * gate`, where `gate = tanh(softplus(x))`, so
/// `f'(x) = x * sigmoid(x) * (1 - gate²) + gate`.
#[derive(Clone, Copy)]
struct Mish;

impl Differentiable for Mish {
    #[inline(always)]
    fn derivative<V: F32x16>(self, x: V) -> V {
        let gate = math::tanh(math::softplus(x));
        let tanh_slope = (-gate).mul_add(gate, x.filled(1.0));
        (x * math::sigmoid(x)).mul_add(tanh_slope, gate)
    }
}

#[inline(always)]
fn one_if_positive<V: F32x16>(x: V, otherwise: V) -> V {
    V::select(x.filled(0.0).less(x), x.filled(1.0), otherwise)
}

/// The derivative of `x * gate`, where `gate = sigmoid(u(x))`. It is
/// `gate * (x * u'(x) * (1 - gate) + 1)`.
#[inline(always)]
fn sigmoid_gated_derivative<V: F32x16>(gate: V, x_times_inner_slope: V) -> V {
    let one = gate.filled(1.0);
    gate * x_times_inner_slope.mul_add(one - gate, one)
}
