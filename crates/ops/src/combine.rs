//! Arithmetic on several operands, each broadcast to the shape of the output.

use bandwise_simd::{Isa, Mask, math};
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use crate::dispatch::is_common;
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, Number, with_number};
use crate::operand::{Input, Operand, Output};
use crate::zip::{Zip, vector_function};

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
    /// The smaller. NaN wins, and `-0.0` is below `0.0`.
    Min,
    /// The larger. NaN wins, and `0.0` is above `-0.0`.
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
/// If an operand does not broadcast to the shape of `output`, or the bits of floats are asked for.
pub fn combine<'a, 'b, T: Number>(
    isa: Isa,
    function: Binary,
    left: impl Into<Operand<'a, T>>,
    right: impl Into<Operand<'b, T>>,
    mut output: ViewMut<'_, T>,
) -> Result<()> {
    let (left, right, output) = (left.into(), right.into(), Output::new(&mut output));
    let inputs = [left.erased(), right.erased()];
    combine_erased(function, Zip { operation: "combine", isa, inputs, output })
}

/// [`combine`] with a closure, which is called in no fixed order and is inlined into a loop that
/// is compiled for `isa`.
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
    let (left, right, output) = (left.into(), right.into(), Output::new(&mut output));
    let inputs = [left.erased(), right.erased()];
    Zip { operation: "combine", isa, inputs, output }.elements::<true, A, B, O>(function)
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
    let (input, output) = (input.into(), Output::new(&mut output));
    let inputs = [input.erased(), Some(Input::new(&min)), Some(Input::new(&max))];
    clamp_erased(Zip { operation: "clamp", isa, inputs, output })
}

/// `input * scale + shift`, rounded once. All three broadcast to the shape of `output`, so a scale
/// and a shift of shape `[C, 1, 1]` act on each channel of an image.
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
    fn body(zip: Zip<'_, 3>) -> Result<()> {
        zip.vectors::<4>(vector_function!(|x, scale, shift| x.mul_add(scale, shift)))
    }
    let (input, output) = (input.into(), Output::new(&mut output));
    let inputs = [input.erased(), Some(Input::new(&scale)), Some(Input::new(&shift))];
    body(Zip { operation: "scale_and_shift", isa, inputs, output })
}

/// As [`combine`], for views of one type of number. `None` is the output itself.
#[doc(hidden)]
pub fn combine_any(
    isa: Isa,
    function: Binary,
    inputs: [Option<&DynView>; 2],
    output: &mut DynViewMut,
) -> Result<()> {
    let (inputs, output) = (inputs.map(|input| input.map(Input::of)), Output::of(output));
    combine_erased(function, Zip { operation: "combine", isa, inputs, output })
}

/// As [`clamp`], in the same way.
#[doc(hidden)]
pub fn clamp_any(isa: Isa, inputs: [Option<&DynView>; 3], output: &mut DynViewMut) -> Result<()> {
    let (inputs, output) = (inputs.map(|input| input.map(Input::of)), Output::of(output));
    clamp_erased(Zip { operation: "clamp", isa, inputs, output })
}

fn clamp_erased(zip: Zip<'_, 3>) -> Result<()> {
    with_number!(zip.output.element(),
        f32 => zip.vectors::<4>(vector_function!(|x, min, max| x.at_least(min).at_most(max))),
        T => zip.elements::<false, T, T, T, T>(|x, min, max| {
            let raised = if x < min { min } else { x };
            if raised > max { max } else { raised }
        })
    )
}

fn combine_erased(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    with_number!(zip.output.element(), f32 => combine_f32(function, zip), T => combine_numbers::<T>(function, zip))
}

fn combine_numbers<T: Arithmetic>(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    // What the compiler could not vectorise anyway shares one loop.
    let each: fn(T, T) -> T = match function {
        Binary::Add => return zip.unsigned().elements::<false, _, _, _>(T::Unsigned::plus),
        Binary::Sub => return zip.unsigned().elements::<false, _, _, _>(T::Unsigned::minus),
        Binary::Mul => return zip.unsigned().elements::<false, _, _, _>(T::Unsigned::times),
        Binary::Min => return zip.elements::<false, _, _, _>(T::smaller),
        Binary::Max => return zip.elements::<false, _, _, _>(T::larger),
        Binary::Div if const { is_common::<T>() } => {
            return zip.elements::<false, _, _, _>(T::over);
        }
        Binary::Div => T::over,
        Binary::Rem => T::remainder,
        Binary::Mod => T::modulo,
        Binary::Pow => T::power,
        Binary::Prelu => |x, slope| if x < T::ZERO { x.times(slope) } else { x },
        _ if const { T::TYPE.is_float() } => refuse!("combine", "{function:?} is for integers"),
        Binary::ShiftRight => |a, b| T::from_wide(bitwise(Binary::ShiftRight, a.as_(), b.as_())),
        _ => return combine_bits::<T::Unsigned>(function, zip.unsigned()),
    };
    zip.elements::<false, _, _, _>(each)
}

fn combine_bits<T: Arithmetic>(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    zip.elements::<false, T, T, T>(|a, b| T::from_wide(bitwise(function, a.as_(), b.as_())))
}

#[inline(always)]
fn bitwise(function: Binary, left: i128, right: i128) -> i128 {
    let count = if (0..64).contains(&right) { right } else { 64 };
    match function {
        Binary::BitAnd => left & right,
        Binary::BitOr => left | right,
        Binary::ShiftLeft => left << count,
        Binary::ShiftRight => left >> count,
        _ => left ^ right,
    }
}

fn combine_f32(function: Binary, zip: Zip<'_, 2>) -> Result<()> {
    match function {
        Binary::Add => zip.vectors::<3>(vector_function!(|a, b| a + b)),
        Binary::Sub => zip.vectors::<3>(vector_function!(|a, b| a - b)),
        Binary::Mul => zip.vectors::<3>(vector_function!(|a, b| a * b)),
        Binary::Div => zip.vectors::<3>(vector_function!(|a, b| a / b)),
        Binary::Rem => zip.elements::<false, _, _, _>(f32::remainder),
        Binary::Mod => zip.elements::<false, _, _, _>(f32::modulo),
        Binary::Pow => zip.vectors::<3>(vector_function!(|x, y| {
            // Squares are common, and `pow` defines them as this product. Spare lanes hold zero.
            let (zero, two) = (y.equal(y.filled(0.0)), y.equal(y.filled(2.0)));
            if (!(zero | two)).any() {
                math::pow(x, y)
            } else {
                V::select(zero, x.filled(1.0), x * x)
            }
        })),
        Binary::Min => zip.vectors::<3>(vector_function!(|a, b| a.minimum(b))),
        Binary::Max => zip.vectors::<3>(vector_function!(|a, b| a.maximum(b))),
        Binary::Prelu => zip.vectors::<3>(vector_function!(|x, slope| {
            V::select(x.less(x.filled(0.0)), x * slope, x)
        })),
        _ => refuse!("combine", "{function:?} is for integers"),
    }
}
