//! Making and using masks: comparisons, logic and selection.

use bandwise_simd::Isa;
use bandwise_storage::{Element, with_element_type};
use bandwise_view::{DynView, DynViewMut, View, ViewMut, with_bits};

use crate::dispatch::is_f32;
use crate::erased::{Input, Output, is_signed_integer};
use crate::error::Result;
use crate::operand::Operand;
use crate::zip::{BASELINE, Zip};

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
    /// Both operands are true.
    And,
    /// At least one operand is true.
    Or,
    /// Exactly one operand is true.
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
    mut output: ViewMut<'_, bool>,
) -> Result<()> {
    compare_erased(isa, comparison, Input::new(&left), Input::new(&right), Output::new(&mut output))
}

/// The body of [`compare`].
pub(crate) fn compare_erased(
    isa: Isa,
    comparison: Comparison,
    left: Input<'_>,
    right: Input<'_>,
    output: Output<'_>,
) -> Result<()> {
    use Comparison::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, NotEqual};

    // Comparisons share loops: equality ignores the signs of integers, and `a > b` is `b < a`.
    let [first, second] = match comparison {
        Equal | NotEqual => [left.unsigned(), right.unsigned()],
        Less | LessOrEqual => [left, right],
        Greater | GreaterOrEqual => [right, left],
    };
    let is_negated = comparison == NotEqual;
    let zip = Zip::new("compare", isa, [Some(first), Some(second)], output);
    with_element_type!(first.element_type(), T => {
        const PER_ISA: bool = is_f32::<T>();
        match comparison {
            Equal | NotEqual if const { is_signed_integer(T::TYPE) } => {
                unreachable!("equality takes integers as unsigned")
            }
            Equal | NotEqual => {
                zip.elements::<PER_ISA, T, T, _>(move |a, b| (a == b) != is_negated)
            }
            Less | Greater => zip.elements::<PER_ISA, T, T, _>(|a, b| a.lt(&b)),
            LessOrEqual | GreaterOrEqual => zip.elements::<PER_ISA, T, T, _>(|a, b| a.le(&b)),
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
    let left = left.into();
    let right = right.into();
    let zip = Zip::new("logic", isa, [left.erased(), right.erased()], Output::new(&mut output));
    combine_masks(function, zip)
}

fn combine_masks(function: Logic, zip: Zip<'_, 2>) -> Result<()> {
    match function {
        Logic::And => zip.elements::<BASELINE, bool, bool, _>(|a, b| a & b),
        Logic::Or => zip.elements::<BASELINE, bool, bool, _>(|a, b| a | b),
        Logic::Xor => zip.elements::<BASELINE, bool, bool, _>(|a, b| a ^ b),
    }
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
    let yes = yes.into().into_view().map(DynView::from);
    let no = no.into().into_view().map(DynView::from);
    select_bits(isa, mask.into(), yes, no, output.into())
}

/// The body of [`select`], which only moves bits and so has one loop for each size of element. A
/// choice that is `None` is the output itself.
pub(crate) fn select_bits(
    isa: Isa,
    mask: DynView<'_>,
    yes: Option<DynView<'_>>,
    no: Option<DynView<'_>>,
    output: DynViewMut<'_>,
) -> Result<()> {
    let yes = yes.map(DynView::bits);
    let no = no.map(DynView::bits);
    let mut output = output.bits();
    let element_type = output.element_type();

    let inputs = [
        yes.as_ref().map(Input::from_dyn),
        no.as_ref().map(Input::from_dyn),
        Some(Input::from_dyn(&mask)),
    ];
    let zip = Zip::new("select", isa, inputs, Output::from_dyn(&mut output));
    with_bits!(element_type, T => {
        const PER_ISA: bool = size_of::<T>() == size_of::<f32>();
        zip.elements::<PER_ISA, T, T, bool, T>(|yes, no, mask| if mask { yes } else { no })
    })
}
