//! The activation functions as values, and their loop over a slice.
#![allow(unsafe_code)]

use crate::{Isa, Kernel, LANES, Simd, Vector, math};

/// A function that a layer applies to each of its outputs. [`math`] states the error bounds.
///
/// ```
/// use bandwise_simd::{Activation, Isa};
///
/// let mut values = [-1.0, 0.5, 7.0];
/// Activation::Relu6.apply_in_place(Isa::best(), &mut values);
/// assert_eq!(values, [0.0, 0.5, 6.0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// Zero for a negative `x`, else `x`.
    Relu,
    /// `x` clamped between 0 and 6.
    Relu6,
    /// `x` clamped between two bounds. If they cross, `max` wins.
    Clamp {
        /// The lower bound.
        min: f32,
        /// The upper bound.
        max: f32,
    },
    /// `x` times this slope for a negative `x`, else `x`.
    LeakyRelu(f32),
    /// `1 / (1 + e^-x)`.
    Sigmoid,
    /// `x * sigmoid(x)`, also called swish.
    Silu,
    /// `alpha * x + beta`, clamped between 0 and 1. PyTorch's has `alpha = 1/6` and `beta = 1/2`.
    HardSigmoid {
        /// The slope.
        alpha: f32,
        /// The value at zero.
        beta: f32,
    },
    /// `x * clamp((x + 3) / 6, 0, 1)`.
    HardSwish,
    /// `x/2 * (1 + erf(x / sqrt(2)))`.
    Gelu,
    /// The approximation of gelu by `tanh`.
    GeluTanh,
    /// The hyperbolic tangent.
    Tanh,
    /// `e^x - 1` times this factor for a negative `x`, else `x`.
    Elu(f32),
    /// `ln(1 + e^x)`.
    Softplus,
    /// `x * tanh(softplus(x))`.
    Mish,
}

impl Activation {
    /// `(min, max)` if this is exactly `x.at_least(min).at_most(max)`, which a kernel can apply
    /// in its registers.
    #[inline]
    #[must_use]
    pub fn bounds(self) -> Option<(f32, f32)> {
        match self {
            Self::Relu => Some((0.0, f32::INFINITY)),
            Self::Relu6 => Some((0.0, 6.0)),
            Self::Clamp { min, max } => Some((min, max)),
            _ => None,
        }
    }

    /// Replaces each of `values` by its activation.
    pub fn apply_in_place(self, isa: Isa, values: &mut [f32]) {
        let to = values.as_mut_ptr();
        self.apply_to(isa, Run { from: to, to, len: values.len() });
    }

    /// Writes the activation of each of `input` to `output`.
    ///
    /// # Panics
    /// If their lengths differ.
    pub fn apply(self, isa: Isa, input: &[f32], output: &mut [f32]) {
        assert_eq!(input.len(), output.len(), "activation: input and output differ in length");
        self.apply_to(isa, Run { from: input.as_ptr(), to: output.as_mut_ptr(), len: input.len() });
    }

    #[inline]
    fn apply_to(self, isa: Isa, run: Run) {
        // Each function gets a kernel of its own, which keeps the entry and the stack frame small.
        macro_rules! apply {
            (|$x:ident $(, $parameter:ident)*| $result:expr) => {{
                struct Apply { run: Run, $($parameter: f32),* }
                impl Kernel for Apply {
                    type Output = ();

                    #[inline(always)]
                    fn run<S: Simd>(self, simd: S) {
                        let Self { run, $($parameter),* } = self;
                        run.map(simd, #[inline(always)] |$x| $result);
                    }
                }
                isa.run(Apply { run, $($parameter),* })
            }};
        }
        match self {
            Self::Relu | Self::Relu6 | Self::Clamp { .. } => {
                let Some((min, max)) = self.bounds() else { unreachable!() };
                apply!(|x, min, max| x.at_least(x.filled(min)).at_most(x.filled(max)));
            }
            Self::LeakyRelu(slope) => apply!(|x, slope| math::leaky_relu(x, slope)),
            Self::Sigmoid => apply!(|x| math::sigmoid(x)),
            Self::Silu => apply!(|x| math::silu(x)),
            Self::HardSigmoid { alpha, beta } => {
                apply!(|x, alpha, beta| math::hard_sigmoid(x, alpha, beta));
            }
            Self::HardSwish => apply!(|x| math::hard_swish(x)),
            Self::Gelu => apply!(|x| math::gelu(x)),
            Self::GeluTanh => apply!(|x| math::gelu_tanh(x)),
            Self::Tanh => apply!(|x| math::tanh(x)),
            Self::Elu(alpha) => apply!(|x, alpha| math::elu(x, alpha)),
            Self::Softplus => apply!(|x| math::softplus(x)),
            Self::Mish => apply!(|x| math::mish(x)),
        }
    }
}

/// `len` readable and `len` writable floats, which are the same ones or apart. It is made from
/// slices that stay borrowed for as long as it exists.
struct Run {
    from: *const f32,
    to: *mut f32,
    len: usize,
}

impl Run {
    #[inline(always)]
    fn map<S: Simd>(self, _: S, function: impl Fn(S::F32) -> S::F32) {
        let Self { from, to, len } = self;
        let mut done = 0;
        // SAFETY: the token proves the instruction set, and every access ends within `len`.
        unsafe {
            // Independent chains hide the latency of the polynomials.
            while const { S::REGISTERS >= 32 } && done + 4 * LANES <= len {
                let (from, to) = (from.add(done), to.add(done));
                let a = function(Vector::read(from));
                let b = function(Vector::read(from.add(LANES)));
                let c = function(Vector::read(from.add(2 * LANES)));
                let d = function(Vector::read(from.add(3 * LANES)));
                a.write(to);
                b.write(to.add(LANES));
                c.write(to.add(2 * LANES));
                d.write(to.add(3 * LANES));
                done += 4 * LANES;
            }
            while const { S::REGISTERS == 8 } && done + 2 * LANES <= len {
                let (from, to) = (from.add(done), to.add(done));
                let (a, b) =
                    (function(Vector::read(from)), function(Vector::read(from.add(LANES))));
                a.write(to);
                b.write(to.add(LANES));
                done += 2 * LANES;
            }
            while done < len {
                let count = LANES.min(len - done);
                function(Vector::read_partial(from.add(done), count))
                    .write_partial(to.add(done), count);
                done += LANES;
            }
        }
    }
}
