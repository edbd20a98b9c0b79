//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bandwise_simd::{Activation, Isa, math};
use bandwise_storage::{Element, ElementType};
use bandwise_view::ViewMut;

use crate::elementary::Elementary;
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, Number, with_number};
use crate::operand::Operand;
use crate::zip::{BASELINE, EVERY_ISA, Zip, vector_function};

/// A function of one number. [`bandwise_simd::math`] states the error bounds.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// `-x`.
    Neg,
    /// `|x|`.
    Abs,
    /// The sign as -1, 0 or 1, or NaN for NaN.
    Sign,
    /// `x * x`.
    Square,
    /// Rounds down.
    Floor,
    /// Rounds up.
    Ceil,
    /// Rounds to the nearest integer, and halves to the even one.
    Round,
    /// `1 / x`, for floats.
    Reciprocal,
    /// The square root, for floats.
    Sqrt,
    /// `e^x`, for floats.
    Exp,
    /// The natural logarithm, for floats.
    Log,
    /// The error function, for floats.
    Erf,
    /// The sine, for floats.
    Sin,
    /// The cosine, for floats.
    Cos,
    /// An activation, such as `tanh` or `sigmoid`, for `f32`. Tanh, sigmoid and gelu also take
    /// `f64`, and relu takes every number.
    Activation(Activation),
    /// One of the less common functions, for floats.
    Elementary(Elementary),
}

impl From<Activation> for Unary {
    fn from(activation: Activation) -> Self {
        Self::Activation(activation)
    }
}

/// Applies a function to each element of `input`, broadcast to the shape of `output`.
///
/// # Errors
/// If `input` does not broadcast, or the function is not defined for `T`.
pub fn map<'a, T: Number>(
    isa: Isa,
    function: impl Into<Unary>,
    input: impl Into<Operand<'a, T>>,
    mut output: ViewMut<'_, T>,
) -> Result<()> {
    let input = input.into();
    map_erased(isa, function.into(), input.erased(), Output::new(&mut output))
}

/// Applies a closure to each element of `input`, broadcast to the shape of `output`, in no fixed
/// order. The closure is inlined into a loop that is compiled for `isa`.
///
/// # Errors
/// If `input` does not broadcast, or is [`Operand::Output`] while `A` is not `O`.
pub fn map_with<'a, A: Element, O: Element>(
    isa: Isa,
    input: impl Into<Operand<'a, A>>,
    mut output: ViewMut<'_, O>,
    function: impl Fn(A) -> O,
) -> Result<()> {
    let input = input.into();
    let zip = Zip::new("map", isa, [input.erased()], Output::new(&mut output));
    zip.elements::<EVERY_ISA, A, O>(function)
}

/// The body of [`map`]. An input that is `None` is the output itself.
pub(crate) fn map_erased(
    isa: Isa,
    function: Unary,
    input: Option<Input<'_>>,
    output: Output<'_>,
) -> Result<()> {
    let element_type = output.element_type();
    let zip = Zip::new("map", isa, [input], output);
    if element_type == ElementType::F64 {
        return map_f64(function, zip);
    }
    with_number!("map", element_type,
        f32 => map_f32(isa, function, zip),
        T => map_number::<T>(function, zip)
    )
}

fn map_f32(isa: Isa, function: Unary, zip: Zip<'_, 1>) -> Result<()> {
    match function {
        Unary::Neg => zip.vectors(vector_function!(|x| -x)),
        Unary::Abs => zip.vectors(vector_function!(|x| x.abs())),
        Unary::Sign => zip.elements::<EVERY_ISA, _, _>(f32::sign),
        Unary::Square => zip.vectors(vector_function!(|x| x * x)),
        Unary::Floor => zip.vectors(vector_function!(|x| x.floor())),
        Unary::Ceil => zip.vectors(vector_function!(|x| x.ceil())),
        Unary::Round => zip.vectors(vector_function!(|x| x.round_ties_even())),
        Unary::Reciprocal => zip.vectors(vector_function!(|x| x.filled(1.0) / x)),
        Unary::Sqrt => zip.vectors(vector_function!(|x| x.sqrt())),
        Unary::Exp => zip.vectors(vector_function!(|x| math::exp(x))),
        Unary::Log => zip.vectors(vector_function!(|x| math::log(x))),
        Unary::Erf => zip.vectors(vector_function!(|x| math::erf(x))),
        Unary::Sin => zip.vectors(vector_function!(|x| math::sin(x))),
        Unary::Cos => zip.vectors(vector_function!(|x| math::cos(x))),
        Unary::Elementary(elementary) => {
            let in_f64 = elementary.implementation();
            zip.elements::<BASELINE, f32, f32>(|x| in_f64(x.into()) as f32)
        }
        Unary::Activation(activation) => zip.slices(|input, output| match input {
            Some(input) => activation.apply(isa, input, output),
            None => activation.apply_in_place(isa, output),
        }),
    }
}

fn map_f64(function: Unary, zip: Zip<'_, 1>) -> Result<()> {
    match function {
        Unary::Floor => zip.elements::<EVERY_ISA, _, _>(f64::floor),
        Unary::Ceil => zip.elements::<EVERY_ISA, _, _>(f64::ceil),
        Unary::Round => zip.elements::<EVERY_ISA, _, _>(f64::round_ties_even),
        Unary::Reciprocal => zip.elements::<BASELINE, _, _>(f64::recip),
        Unary::Sqrt => zip.elements::<BASELINE, _, _>(f64::sqrt),
        Unary::Exp => map_by_calls(libm::exp, zip),
        Unary::Log => map_by_calls(libm::log, zip),
        Unary::Erf => map_by_calls(libm::erf, zip),
        Unary::Sin => map_by_calls(libm::sin, zip),
        Unary::Cos => map_by_calls(libm::cos, zip),
        Unary::Activation(Activation::Tanh) => map_by_calls(libm::tanh, zip),
        Unary::Activation(Activation::Sigmoid) => map_by_calls(sigmoid, zip),
        Unary::Activation(Activation::Gelu) => map_by_calls(gelu, zip),
        Unary::Activation(Activation::GeluTanh) => map_by_calls(gelu_tanh, zip),
        Unary::Elementary(elementary) => map_by_calls(elementary.implementation(), zip),
        _ => map_number::<f64>(function, zip),
    }
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + libm::exp(-x))
}

fn gelu(x: f64) -> f64 {
    0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2)
}

fn gelu_tanh(x: f64) -> f64 {
    /// The coefficient of `x³` in Hendrycks and Gimpel's approximation.
    const CUBIC: f64 = 0.044715;

    let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + CUBIC * x * x * x);
    0.5 * x * (1.0 + libm::tanh(inner))
}

/// Applies one of the functions that integers have too.
fn map_number<T: Arithmetic>(function: Unary, zip: Zip<'_, 1>) -> Result<()> {
    match function {
        Unary::Neg => zip.unsigned().elements::<BASELINE, _, _>(T::Unsigned::negated),
        Unary::Square => zip.unsigned().elements::<BASELINE, _, _>(T::Unsigned::squared),
        Unary::Abs => zip.elements::<BASELINE, _, _>(T::magnitude),
        Unary::Activation(Activation::Relu) => {
            zip.elements::<BASELINE, T, T>(|x| if x < T::ZERO { T::ZERO } else { x })
        }
        Unary::Sign => map_by_calls(T::sign, zip),
        Unary::Floor | Unary::Ceil | Unary::Round => map_by_calls::<T>(|integer| integer, zip),
        _ => refuse!("map", "{function:?} is not defined for {}; cast to f32 first", T::TYPE),
    }
}

/// Calls `function` through a pointer for each element. The functions that are too rare or too slow
/// to gain from a loop of their own all share this one.
fn map_by_calls<T: Element>(function: fn(T) -> T, zip: Zip<'_, 1>) -> Result<()> {
    zip.elements::<BASELINE, T, T>(function)
}
