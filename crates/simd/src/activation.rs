//! The activation functions as values, and their loop over a slice.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::{Isa, Kernel, LANES, LARGE_REGISTER_FILE, MEDIUM_REGISTER_FILE, Simd, Vector, math};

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
    /// The bounds `(min, max)`, if this activation is exactly `x.at_least(min).at_most(max)`, which
    /// a kernel can apply in its registers.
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
        self.apply_to(isa, Operands::in_place(values));
    }

    /// Writes the activation of each of `input` to `output`.
    ///
    /// # Panics
    /// If their lengths differ.
    pub fn apply(self, isa: Isa, input: &[f32], output: &mut [f32]) {
        self.apply_to(isa, Operands::apart(input, output));
    }

    #[inline]
    fn apply_to(self, isa: Isa, operands: Operands<'_>) {
        // Runs a kernel that computes `function(x, parameters..)` for each vector `x` of the operands.
        // The parameters are `f32` variables, which become fields of the kernel.
        //
        // Each function gets a kernel of its own, which keeps the entry and the stack frame small.
        macro_rules! run_kernel {
            ($function:path $(, $parameter:ident)*) => {{
                struct Map<'a> {
                    operands: Operands<'a>,
                    $($parameter: f32,)*
                }

                impl Kernel for Map<'_> {
                    type Output = ();

                    #[inline(always)]
                    fn run<S: Simd>(self, simd: S) {
                        let Self { operands, $($parameter),* } = self;
                        operands.map(simd, #[inline(always)] |x| $function(x $(, $parameter)*));
                    }
                }

                isa.run(Map { operands, $($parameter),* })
            }};
        }

        match self {
            Self::Relu | Self::Relu6 | Self::Clamp { .. } => {
                let (min, max) = self.bounds().expect("these activations are clamps");
                run_kernel!(clamp, min, max);
            }
            Self::LeakyRelu(slope) => run_kernel!(math::leaky_relu, slope),
            Self::Sigmoid => run_kernel!(math::sigmoid),
            Self::Silu => run_kernel!(math::silu),
            Self::HardSigmoid { alpha, beta } => {
                run_kernel!(math::hard_sigmoid, alpha, beta);
            }
            Self::HardSwish => run_kernel!(math::hard_swish),
            Self::Gelu => run_kernel!(math::gelu),
            Self::GeluTanh => run_kernel!(math::gelu_tanh),
            Self::Tanh => run_kernel!(math::tanh),
            Self::Elu(alpha) => run_kernel!(math::elu, alpha),
            Self::Softplus => run_kernel!(math::softplus),
            Self::Mish => run_kernel!(math::mish),
        }
    }
}

/// Keeps each lane of `x` between `min` and `max`.
#[inline(always)]
fn clamp<V: Vector<Element = f32>>(x: V, min: f32, max: f32) -> V {
    x.at_least(x.filled(min)).at_most(x.filled(max))
}

/// An input and an output of `len` floats each, which are either the same floats or do not overlap.
/// They are held as pointers so that one loop serves both cases.
struct Operands<'a> {
    from: *const f32,
    to: *mut f32,
    len: usize,
    borrow: PhantomData<&'a mut [f32]>,
}

impl<'a> Operands<'a> {
    fn in_place(values: &'a mut [f32]) -> Self {
        let to = values.as_mut_ptr();
        Self { from: to, to, len: values.len(), borrow: PhantomData }
    }

    fn apart(input: &'a [f32], output: &'a mut [f32]) -> Self {
        let len = input.len();
        assert_eq!(len, output.len(), "activation: input and output differ in length");
        Self { from: input.as_ptr(), to: output.as_mut_ptr(), len, borrow: PhantomData }
    }

    /// Writes `function` of each vector of the input to the output.
    ///
    /// It takes as many vectors at a time as the registers allow, since independent chains of
    /// operations hide the latency of the polynomials.
    #[inline(always)]
    fn map<S: Simd>(self, _: S, function: impl Fn(S::F32) -> S::F32) {
        let Self { from, to, len, .. } = self;
        let mut done = 0;
        // SAFETY: the `Simd` token exists only if the CPU has its instructions. Every access ends
        // within `len`.
        unsafe {
            while const { S::REGISTERS >= LARGE_REGISTER_FILE } && done + 4 * LANES <= len {
                let from = from.add(done);
                let to = to.add(done);
                let first = function(Vector::read(from));
                let second = function(Vector::read(from.add(LANES)));
                let third = function(Vector::read(from.add(2 * LANES)));
                let fourth = function(Vector::read(from.add(3 * LANES)));
                first.write(to);
                second.write(to.add(LANES));
                third.write(to.add(2 * LANES));
                fourth.write(to.add(3 * LANES));
                done += 4 * LANES;
            }
            while const { S::REGISTERS == MEDIUM_REGISTER_FILE } && done + 2 * LANES <= len {
                let from = from.add(done);
                let to = to.add(done);
                let first = function(Vector::read(from));
                let second = function(Vector::read(from.add(LANES)));
                first.write(to);
                second.write(to.add(LANES));
                done += 2 * LANES;
            }
            while done < len {
                let count = LANES.min(len - done);
                let result = function(Vector::read_partial(from.add(done), count));
                result.write_partial(to.add(done), count);
                done += LANES;
            }
        }
    }
}
