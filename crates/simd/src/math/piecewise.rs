//! The activations that are made of straight lines and parabolas.

use crate::F32x16;

/// `x` if it is not negative, else `slope * x`, rounded once.
#[inline(always)]
pub fn leaky_relu<V: F32x16>(x: V, slope: f32) -> V {
    V::select(x.less(x.filled(0.0)), x * x.filled(slope), x)
}

/// `alpha * x + beta`, rounded once and clamped between 0 and 1.
#[inline(always)]
pub fn hard_sigmoid<V: F32x16>(x: V, alpha: f32, beta: f32) -> V {
    x.mul_add(x.filled(alpha), x.filled(beta)).at_least(x.filled(0.0)).at_most(x.filled(1.0))
}

/// `x * clamp((x + 3) / 6, 0, 1)`, within 2.5 ULP.
#[inline(always)]
pub fn hard_swish<V: F32x16>(x: V) -> V {
    let x = x.at_least(x.filled(-3.0));
    // Adding first is exact near -3, where the factor vanishes.
    let factor = (x + x.filled(3.0)) * x.filled(1.0 / 6.0);
    x * factor.at_most(x.filled(1.0))
}
