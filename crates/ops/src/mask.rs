//! Making and using masks: comparisons, logic and selection.

use bandwise_simd::Isa;
use bandwise_storage::{Element, with_element_type};
use bandwise_view::{DynView, DynViewMut, View, ViewMut, with_bits};

use crate::Result;
use crate::dispatch::is_f32;
use crate::operand::{Input, Operand, Output, is_signed};
use crate::zip::Zip;

/// A comparison. Only `NotEqual` holds if an operand is NaN.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Comparison {
    /// `left == right`.
    Equal,
    /// `left != right`.
    NotEqual,
    /// `left < right`.
    Less,
    /// `left <= right`.
    LessOrEqual,
    /// `left > right`.
    Greater,
    /// `left >= right`.
    GreaterOrEqual,
}

/// A function of two truth values.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Logic {
    /// Both.
    And,
    /// Either or both.
    Or,
    /// Just one.
    Xor,
}

/// Compares each pair of elements, with both operands broadcast to the shape of `output`.
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`.
pub fn compare<T: Element>(
    isa: Isa,
    comparison: Comparison,
    left: View<'_, T>,
    right: View<'_, T>,
    output: ViewMut<'_, bool>,
) -> Result<()> {
    compare_any(isa, comparison, [&left.into(), &right.into()], &mut output.into())
}

/// As [`compare`], for inputs of any one type.
#[doc(hidden)]
pub fn compare_any(
    isa: Isa,
    comparison: Comparison,
    inputs: [&DynView; 2],
    output: &mut DynViewMut,
) -> Result<()> {
    use Comparison::*;
    let (mut inputs, output) = (inputs.map(Input::of), Output::of(output));
    if matches!(comparison, Greater | GreaterOrEqual) {
        inputs.reverse();
    }
    let zip = Zip { operation: "compare", isa, inputs: inputs.map(Some), output };
    let differ = comparison == NotEqual;
    let zip = if matches!(comparison, Equal | NotEqual) { zip.unsigned() } else { zip };
    with_element_type!(zip.inputs[0].unwrap_or(inputs[0]).element(), T => {
        const TUNED: bool = is_f32::<T>();
        match comparison {
            Equal | NotEqual if const { is_signed(T::TYPE) } => unreachable!("they are unsigned now"),
            Equal | NotEqual => zip.elements::<TUNED, T, T, _>(move |a, b| (a == b) != differ),
            Less | Greater => zip.elements::<TUNED, T, T, _>(|a, b| a.lt(&b)),
            LessOrEqual | GreaterOrEqual => zip.elements::<TUNED, T, T, _>(|a, b| a.le(&b)),
        }
    })
}

/// Combines two masks, both broadcast to the shape of `output`.
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`.
pub fn logic<'a, 'b>(
    isa: Isa,
    function: Logic,
    left: impl Into<Operand<'a, bool>>,
    right: impl Into<Operand<'b, bool>>,
    mut output: ViewMut<'_, bool>,
) -> Result<()> {
    fn body(function: Logic, zip: Zip<'_, 2>) -> Result<()> {
        match function {
            Logic::And => zip.elements::<false, bool, bool, _>(|a, b| a & b),
            Logic::Or => zip.elements::<false, bool, bool, _>(|a, b| a | b),
            Logic::Xor => zip.elements::<false, bool, bool, _>(|a, b| a ^ b),
        }
    }
    let (left, right, output) = (left.into(), right.into(), Output::new(&mut output));
    body(function, Zip { operation: "logic", isa, inputs: [left.erased(), right.erased()], output })
}

/// Negates a mask, broadcast to the shape of `output`.
///
/// # Errors
/// If `input` does not broadcast to the shape of `output`.
pub fn not<'a>(
    isa: Isa,
    input: impl Into<Operand<'a, bool>>,
    output: ViewMut<'_, bool>,
) -> Result<()> {
    logic(isa, Logic::Xor, input, View::scalar(&true), output)
}

/// Takes `yes` where `mask` holds and `no` elsewhere, all broadcast to the shape of `output`.
///
/// # Errors
/// If an operand does not broadcast to the shape of `output`.
pub fn select<'a, 'b, T: Element>(
    isa: Isa,
    mask: View<'_, bool>,
    yes: impl Into<Operand<'a, T>>,
    no: impl Into<Operand<'b, T>>,
    output: ViewMut<'_, T>,
) -> Result<()> {
    let view =
        |operand| if let Operand::View(view) = operand { Some(DynView::from(view)) } else { None };
    let (yes, no): (Operand<T>, Operand<T>) = (yes.into(), no.into());
    select_any(isa, mask.into(), [view(yes), view(no)], output.into())
}

/// As [`select`], for choices of the output's type. `None` is the output itself.
#[doc(hidden)]
pub fn select_any(
    isa: Isa,
    mask: DynView,
    choices: [Option<DynView>; 2],
    output: DynViewMut,
) -> Result<()> {
    let ([yes, no], mut output) = (choices.map(|choice| choice.map(DynView::bits)), output.bits());
    let inputs = [yes.as_ref(), no.as_ref(), Some(&mask)].map(|input| input.map(Input::of));
    let zip = Zip { operation: "select", isa, inputs, output: Output::of(&mut output) };
    with_bits!(zip.output.element(), T => {
        zip.elements::<{ size_of::<T>() == 4 }, T, T, bool, T>(|yes, no, mask| if mask { yes } else { no })
    })
}
