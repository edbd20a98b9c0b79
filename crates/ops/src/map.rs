//! Functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bandwise_simd::{Activation, Isa, math};
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, ViewMut};

use crate::Elementary;
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, Number, square, with_number};
use crate::operand::{Input, Operand, Output};
use crate::zip::{Zip, vector_function};

/// A function of one number. [`bandwise_simd::math`] states the error bounds.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Unary {
    /// `-x`.
    Neg,
    /// `|x|`.
    Abs,
    /// -1, 0 or 1; NaN for NaN.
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
    /// An activation, such as `tanh` or `sigmoid`, for `f32`. Those two and gelu are for `f64` as well,
    /// and relu is for every number.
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
    let (input, output) = (input.into(), Output::new(&mut output));
    map_erased(function.into(), Zip { operation: "map", isa, inputs: [input.erased()], output })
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
    let (input, output) = (input.into(), Output::new(&mut output));
    Zip { operation: "map", isa, inputs: [input.erased()], output }.elements::<true, A, O>(function)
}

/// As [`map`], for views of one type of number. `None` is the output itself.
#[doc(hidden)]
pub fn map_any(
    isa: Isa,
    function: Unary,
    input: Option<&DynView>,
    output: &mut DynViewMut,
) -> Result<()> {
    map_erased(
        function,
        Zip { operation: "map", isa, inputs: [input.map(Input::of)], output: Output::of(output) },
    )
}

fn map_erased(function: Unary, zip: Zip<'_, 1>) -> Result<()> {
    match (zip.output.element(), function) {
        (ElementType::F64, Unary::Floor) => zip.elements::<true, _, _>(f64::floor),
        (ElementType::F64, Unary::Ceil) => zip.elements::<true, _, _>(f64::ceil),
        (ElementType::F64, Unary::Round) => zip.elements::<true, _, _>(f64::round_ties_even),
        (ElementType::F64, Unary::Reciprocal) => zip.elements::<false, _, _>(f64::recip),
        (ElementType::F64, Unary::Sqrt) => zip.elements::<false, _, _>(f64::sqrt),
        (ElementType::F64, _) => match of_f64(function) {
            Some(function) => zip.elements::<false, f64, f64>(function),
            None => map_number::<f64>(function, zip),
        },
        (element, _) => {
            with_number!(element, f32 => map_f32(function, zip), T => map_number::<T>(function, zip))
        }
    }
}

fn of_f64(function: Unary) -> Option<fn(f64) -> f64> {
    Some(match function {
        Unary::Exp => libm::exp,
        Unary::Log => libm::log,
        Unary::Erf => libm::erf,
        Unary::Sin => libm::sin,
        Unary::Cos => libm::cos,
        Unary::Activation(Activation::Tanh) => libm::tanh,
        Unary::Activation(Activation::Sigmoid) => |x| 1.0 / (1.0 + libm::exp(-x)),
        Unary::Activation(Activation::Gelu) => |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        Unary::Activation(Activation::GeluTanh) => |x| {
            let inner = FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x);
            0.5 * x * (1.0 + libm::tanh(inner))
        },
        Unary::Elementary(function) => function.function(),
        _ => return None,
    })
}

fn map_number<T: Arithmetic>(function: Unary, zip: Zip<'_, 1>) -> Result<()> {
    let each: fn(T) -> T = match function {
        Unary::Neg => return zip.unsigned().elements::<false, _, _>(T::Unsigned::negated),
        Unary::Abs => return zip.elements::<false, _, _>(T::magnitude),
        Unary::Activation(Activation::Relu) => {
            return zip.elements::<false, T, T>(|x| if x < T::ZERO { T::ZERO } else { x });
        }
        Unary::Square => return zip.unsigned().elements::<false, _, _>(square::<T::Unsigned>),
        Unary::Sign => T::sign,
        Unary::Floor | Unary::Ceil | Unary::Round => |whole| whole,
        _ => refuse!("map", "{function:?} is not defined for {}; cast to f32 first", T::TYPE),
    };
    zip.elements::<false, _, _>(each)
}

fn map_f32(function: Unary, zip: Zip<'_, 1>) -> Result<()> {
    let isa = zip.isa;
    match function {
        Unary::Neg => zip.vectors::<2>(vector_function!(|x| -x)),
        Unary::Abs => zip.vectors::<2>(vector_function!(|x| x.abs())),
        Unary::Sign => zip.elements::<true, _, _>(f32::sign),
        Unary::Square => zip.vectors::<2>(vector_function!(|x| x * x)),
        Unary::Floor => zip.vectors::<2>(vector_function!(|x| x.floor())),
        Unary::Ceil => zip.vectors::<2>(vector_function!(|x| x.ceil())),
        Unary::Round => zip.vectors::<2>(vector_function!(|x| x.round_ties_even())),
        Unary::Reciprocal => zip.vectors::<2>(vector_function!(|x| x.filled(1.0) / x)),
        Unary::Sqrt => zip.vectors::<2>(vector_function!(|x| x.sqrt())),
        Unary::Exp => zip.vectors::<2>(vector_function!(|x| math::exp(x))),
        Unary::Log => zip.vectors::<2>(vector_function!(|x| math::log(x))),
        Unary::Erf => zip.vectors::<2>(vector_function!(|x| math::erf(x))),
        Unary::Sin => zip.vectors::<2>(vector_function!(|x| math::sin(x))),
        Unary::Cos => zip.vectors::<2>(vector_function!(|x| math::cos(x))),
        Unary::Elementary(function) => {
            let function = function.function();
            zip.elements::<false, f32, f32>(|x| function(x.into()) as f32)
        }
        Unary::Activation(activation) => zip.slices(|input, output| match input {
            Some(input) => activation.apply(isa, input, output),
            None => activation.apply_in_place(isa, output),
        }),
    }
}
