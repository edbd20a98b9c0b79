//! Arithmetic on several operands, each broadcast to the shape of the output.

use bandwise_simd::{F32x16, Isa, Mask, math};
use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::dispatch::is_common;
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, Number, with_number};
use crate::operand::Operand;
use crate::zip::{BASELINE, EVERY_ISA, Zip, vector_function};

/// A function of two numbers. [`Number`] says what integers do at their limits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Binary {
    /// `left + right`.
    Add,
    /// `left - right`.
    Sub,
    /// `left * right`.
    Mul,
    /// `left / right`. Integers round toward zero.
    Div,
    /// The remainder with the sign of `left`, as Rust's `%` and C's `fmod`.
    Rem,
    /// The remainder with the sign of `right`, as Python's `%`.
    Mod,
    /// `left` to the power `right`. Integers round toward zero for a negative power.
    Pow,
    /// The smaller operand. NaN wins, and `-0.0` is below `0.0`.
    Min,
    /// The larger operand. NaN wins, and `0.0` is above `-0.0`.
    Max,
    /// `left * right` if `left` is negative, else `left`: relu with a learnt slope.
    Prelu,
    /// `left & right`, for integers.
    BitAnd,
    /// `left | right`, for integers.
    BitOr,
    /// `left ^ right`, for integers.
    BitXor,
    /// `left << right`, for integers. A negative count, or one past the width, shifts all bits out.
    ShiftLeft,
    /// `left >> right`, for integers, keeping the sign. Counts are as for a shift to the left.
    ShiftRight,
}

/// Applies a function to each pair of elements, with both operands broadcast to the shape of
/// `output`.
///
/// ```
/// use bandwise_ops::{Binary, Operand, combine};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let mut values = [1, 2, 3, 4];
/// let matrix = ViewMut::from_slice(&mut values, &[2, 2])?;
/// let row = View::from_slice(&[10, 20], &[2])?;
/// combine(Isa::best(), Binary::Sub, row, Operand::Output, matrix)?; // matrix = row - matrix
/// assert_eq!(values, [9, 18, 7, 16]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`, or a bitwise function is applied to
/// floats.
pub fn combine<'a, 'b, T: Number>(
    isa: Isa,
    function: Binary,
    left: impl Into<Operand<'a, T>>,
    right: impl Into<Operand<'b, T>>,
    mut output: ViewMut<'_, T>,
) -> Result<()> {
    let left = left.into();
    let right = right.into();
    combine_erased(isa, function, left.erased(), right.erased(), Output::new(&mut output))
}

/// Applies a closure to each pair of elements, with both operands broadcast to the shape of
/// `output`. The closure is called in no fixed order, and is inlined into a loop that is compiled
/// for `isa`.
///
/// # Errors
/// If an operand does not broadcast, or is [`Operand::Output`] while its type is not `O`.
pub fn combine_with<'a, 'b, A: Element, B: Element, O: Element>(
    isa: Isa,
    left: impl Into<Operand<'a, A>>,
    right: impl Into<Operand<'b, B>>,
    mut output: ViewMut<'_, O>,
    function: impl Fn(A, B) -> O,
) -> Result<()> {
    let left = left.into();
    let right = right.into();
    let zip = Zip::new("combine", isa, [left.erased(), right.erased()], Output::new(&mut output));
    zip.elements::<EVERY_ISA, A, B, O>(function)
}

/// Limits each element to the range from `min` to `max`. NaN stays, and if the bounds cross, `max`
/// wins. All three operands broadcast to the shape of `output`; [`View::scalar`] makes a bound.
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`.
pub fn clamp<'a, T: Number>(
    isa: Isa,
    input: impl Into<Operand<'a, T>>,
    min: View<'_, T>,
    max: View<'_, T>,
    mut output: ViewMut<'_, T>,
) -> Result<()> {
    let input = input.into();
    let min = Some(Input::new(&min));
    let max = Some(Input::new(&max));
    clamp_erased(isa, input.erased(), min, max, Output::new(&mut output))
}

/// Computes `input * scale + shift`, rounded once. All three broadcast to the shape of `output`, so
/// a scale and a shift of shape `[C, 1, 1]` act on each channel of an image.
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`.
pub fn scale_and_shift<'a>(
    isa: Isa,
    input: impl Into<Operand<'a, f32>>,
    scale: View<'_, f32>,
    shift: View<'_, f32>,
    mut output: ViewMut<'_, f32>,
) -> Result<()> {
    let input = input.into();
    let inputs = [input.erased(), Some(Input::new(&scale)), Some(Input::new(&shift))];
    multiply_and_add(Zip::new("scale_and_shift", isa, inputs, Output::new(&mut output)))
}

/// Computes `(input - mean) * scale + shift`, which is the last step of a norm. The product and the
/// sum are rounded together. All four broadcast to the shape of `output`.
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`.
pub fn standardise<'a>(
    isa: Isa,
    input: impl Into<Operand<'a, f32>>,
    mean: View<'_, f32>,
    scale: View<'_, f32>,
    shift: View<'_, f32>,
    mut output: ViewMut<'_, f32>,
) -> Result<()> {
    let input = input.into();
    let inputs = [
        input.erased(),
        Some(Input::new(&mean)),
        Some(Input::new(&scale)),
        Some(Input::new(&shift)),
    ];
    Zip::new("standardise", isa, inputs, Output::new(&mut output))
        .vectors(vector_function!(|x, mean, scale, shift| (x - mean).mul_add(scale, shift)))
}

fn multiply_and_add(zip: Zip<'_, 3>) -> Result<()> {
    zip.vectors(vector_function!(|x, scale, shift| x.mul_add(scale, shift)))
}

/// The body of [`clamp`]. An operand that is `None` is the output itself.
pub(crate) fn clamp_erased(
    isa: Isa,
    input: Option<Input<'_>>,
    min: Option<Input<'_>>,
    max: Option<Input<'_>>,
    output: Output<'_>,
) -> Result<()> {
    let element_type = output.element_type();
    let zip = Zip::new("clamp", isa, [input, min, max], output);
    with_number!("clamp", element_type,
        f32 => zip.vectors(vector_function!(|x, min, max| x.at_least(min).at_most(max))),
        T => zip.elements::<BASELINE, T, T, T, T>(|x, min, max| {
            let raised = if x < min { min } else { x };
            if raised > max { max } else { raised }
        })
    )
}

/// The body of [`combine`]. An operand that is `None` is the output itself.
pub(crate) fn combine_erased(
    isa: Isa,
    function: Binary,
    left: Option<Input<'_>>,
    right: Option<Input<'_>>,
    output: Output<'_>,
) -> Result<()> {
    let element_type = output.element_type();
    let zip = Zip::new("combine", isa, [left, right], output);
    with_number!("combine", element_type,
        f32 => combine_f32(function, zip),
        T => combine_numbers::<T>(function, zip)
    )
}

fn combine_f32(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    match function {
        Binary::Add => zip.vectors(vector_function!(|a, b| a + b)),
        Binary::Sub => zip.vectors(vector_function!(|a, b| a - b)),
        Binary::Mul => zip.vectors(vector_function!(|a, b| a * b)),
        Binary::Div => zip.vectors(vector_function!(|a, b| a / b)),
        Binary::Rem => zip.elements::<BASELINE, _, _, _>(f32::remainder),
        Binary::Mod => zip.elements::<BASELINE, _, _, _>(f32::modulo),
        Binary::Pow => zip.vectors(vector_function!(|base, exponent| power(base, exponent))),
        Binary::Min => zip.vectors(vector_function!(|a, b| a.minimum(b))),
        Binary::Max => zip.vectors(vector_function!(|a, b| a.maximum(b))),
        Binary::Prelu => zip.vectors(vector_function!(|x, slope| prelu(x, slope))),
        _ => refuse!("combine", "{function:?} is for integers"),
    }
}

#[inline(always)]
fn power<V: F32x16>(base: V, exponent: V) -> V {
    // Squares are common, and `pow` defines them as a plain product. The shortcut takes exponents
    // of zero too, since that is what the spare lanes of a partial vector hold.
    let is_zero = exponent.equal(exponent.filled(0.0));
    let is_two = exponent.equal(exponent.filled(2.0));
    let is_other = !(is_zero | is_two);
    if is_other.any() {
        math::pow(base, exponent)
    } else {
        V::select(is_zero, base.filled(1.0), base * base)
    }
}

#[inline(always)]
fn prelu<V: F32x16>(x: V, slope: V) -> V {
    V::select(x.less(x.filled(0.0)), x * slope, x)
}

/// Combines numbers of a type other than `f32`.
fn combine_numbers<T: Arithmetic>(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    match function {
        Binary::Add => zip.unsigned().elements::<BASELINE, _, _, _>(T::Unsigned::plus),
        Binary::Sub => zip.unsigned().elements::<BASELINE, _, _, _>(T::Unsigned::minus),
        Binary::Mul => zip.unsigned().elements::<BASELINE, _, _, _>(T::Unsigned::times),
        Binary::Min => zip.elements::<BASELINE, _, _, _>(T::smaller),
        Binary::Max => zip.elements::<BASELINE, _, _, _>(T::larger),
        Binary::Div if const { is_common::<T>() } => {
            zip.elements::<BASELINE, _, _, _>(T::divided_by)
        }
        Binary::Div => combine_by_calls(T::divided_by, zip),
        Binary::Rem => combine_by_calls(T::remainder, zip),
        Binary::Mod => combine_by_calls(T::modulo, zip),
        Binary::Pow => combine_by_calls(T::power, zip),
        Binary::Prelu => {
            combine_by_calls::<T>(|x, slope| if x < T::ZERO { x.times(slope) } else { x }, zip)
        }
        _ if const { T::TYPE.is_float() } => refuse!("combine", "{function:?} is for integers"),
        // Only this bitwise function depends on the sign.
        Binary::ShiftRight => combine_by_calls::<T>(|a, b| bitwise(Binary::ShiftRight, a, b), zip),
        Binary::BitAnd | Binary::BitOr | Binary::BitXor | Binary::ShiftLeft => {
            combine_bits::<T::Unsigned>(function, zip.unsigned())
        }
    }
}

/// Calls `function` through a pointer for each pair of elements. The functions that the compiler
/// could not vectorise anyway all share this one loop.
fn combine_by_calls<T: Arithmetic>(function: fn(T, T) -> T, zip: Zip<'_, 2>) -> Result<()> {
    zip.elements::<BASELINE, T, T, T>(function)
}

fn combine_bits<T: Arithmetic>(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    zip.elements::<BASELINE, T, T, T>(|a, b| bitwise(function, a, b))
}

/// Applies one of the five bitwise functions to integers. It works in 128 bits, where a shift by 64
/// is defined and moves out all the bits of any element.
#[inline(always)]
fn bitwise<T: Arithmetic>(function: Binary, left: T, right: T) -> T {
    /// The number of bits in the widest element.
    const WIDEST_BITS: i128 = u64::BITS as i128;

    let left = left.as_i128();
    let right = right.as_i128();
    let shift = if (0..WIDEST_BITS).contains(&right) { right } else { WIDEST_BITS };
    T::cast_from_i128(match function {
        Binary::BitAnd => left & right,
        Binary::BitOr => left | right,
        Binary::ShiftLeft => left << shift,
        Binary::ShiftRight => left >> shift,
        // Only `BitXor` is left. An arm that panics would put a branch into the inner loop.
        _ => left ^ right,
    })
}
