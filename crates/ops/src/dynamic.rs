//! The basic kernels, for views whose element type is known only at run time.
//!
//! Each does what the typed kernel of the same name does, and gives the same bits. Where the typed
//! kernel takes an [`Operand`](crate::Operand), the dynamic one takes an `Option`, in which `None`
//! stands for the output itself.
//!
//! ```
//! use bandwise_ops::{Binary, dynamic};
//! use bandwise_simd::Isa;
//! use bandwise_view::{DynView, View, ViewMut};
//!
//! let mut values = [1, 2, 3];
//! let ten = DynView::from(View::scalar(&10));
//! let output = ViewMut::from(&mut values[..]).into();
//! dynamic::combine(Isa::best(), Binary::Mul, None, Some(&ten), output)?;
//! assert_eq!(values, [10, 20, 30]);
//! # Ok::<(), bandwise_ops::Error>(())
//! ```

use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut};

use crate::cast::cast_erased;
use crate::checks::check_type;
use crate::combine::{Binary, clamp_erased, combine_erased};
use crate::erased::{Input, Output};
use crate::error::Result;
use crate::map::{Unary, map_erased};
use crate::mask::{Comparison, compare_erased, select_bits};
pub use crate::reduce::DynSplitReduction;
use crate::reduce::{Search, Tie, reduce_erased};
use crate::reduction::Reduction;

/// Converts `input` to the element type of `output`, as [`cast`](crate::cast()) does. Between views
/// of one type it is a copy.
///
/// # Errors
/// If `input` does not broadcast to the shape of `output`.
pub fn cast(isa: Isa, input: DynView<'_>, mut output: DynViewMut<'_>) -> Result<()> {
    cast_erased(isa, Input::from_dyn(&input), Output::from_dyn(&mut output))
}

/// Applies a function to each element, as [`map`](crate::map()) does.
///
/// # Errors
/// As for the typed kernel, or if the views do not hold one type of number.
pub fn map(
    isa: Isa,
    function: Unary,
    input: Option<&DynView<'_>>,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_input_types("map", &[input], &output)?;
    map_erased(isa, function, input.map(Input::from_dyn), Output::from_dyn(&mut output))
}

/// Applies a function to each pair of elements, as [`combine`](crate::combine()) does.
///
/// # Errors
/// As for the typed kernel, or if the views do not hold one type of number.
pub fn combine(
    isa: Isa,
    function: Binary,
    left: Option<&DynView<'_>>,
    right: Option<&DynView<'_>>,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_input_types("combine", &[left, right], &output)?;
    let left = left.map(Input::from_dyn);
    let right = right.map(Input::from_dyn);
    combine_erased(isa, function, left, right, Output::from_dyn(&mut output))
}

/// Limits each element to a range, as [`clamp`](crate::clamp) does.
///
/// # Errors
/// As for the typed kernel, or if the views do not hold one type of number.
pub fn clamp(
    isa: Isa,
    input: Option<&DynView<'_>>,
    min: Option<&DynView<'_>>,
    max: Option<&DynView<'_>>,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_input_types("clamp", &[input, min, max], &output)?;
    let input = input.map(Input::from_dyn);
    let min = min.map(Input::from_dyn);
    let max = max.map(Input::from_dyn);
    clamp_erased(isa, input, min, max, Output::from_dyn(&mut output))
}

/// Compares each pair of elements, as [`compare`](crate::compare) does.
///
/// # Errors
/// As for the typed kernel, or if the inputs differ in type, or `output` does not hold `bool`.
pub fn compare(
    isa: Isa,
    comparison: Comparison,
    left: &DynView<'_>,
    right: &DynView<'_>,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_type("compare", "right input", right.element_type(), left.element_type())?;
    let left = Input::from_dyn(left);
    let right = Input::from_dyn(right);
    compare_erased(isa, comparison, left, right, Output::from_dyn(&mut output))
}

/// Takes `yes` where `mask` holds and `no` elsewhere, as [`select`](crate::select) does.
///
/// # Errors
/// As for the typed kernel, or if `mask` does not hold `bool`, or a choice differs in type from
/// `output`.
pub fn select(
    isa: Isa,
    mask: DynView<'_>,
    yes: Option<DynView<'_>>,
    no: Option<DynView<'_>>,
    output: DynViewMut<'_>,
) -> Result<()> {
    check_input_types("select", &[yes.as_ref(), no.as_ref()], &output)?;
    select_bits(isa, mask, yes, no, output)
}

/// Reduces `input` over `axes`, as [`reduce`](crate::reduce()) does.
///
/// # Errors
/// As for the typed kernel, or if the views do not hold one type of number.
pub fn reduce(
    isa: Isa,
    reduction: Reduction,
    input: &DynView<'_>,
    axes: &[usize],
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_input_types("reduce", &[Some(input)], &output)?;
    reduce_erased(isa, reduction, Input::from_dyn(input), axes, Output::from_dyn(&mut output))
}

/// Finds the index of the largest element over `axes`, as [`argmax`](crate::argmax) does.
///
/// # Errors
/// As for the typed kernel, or if `input` does not hold numbers, or `output` does not hold `i64`.
pub fn argmax(
    isa: Isa,
    input: &DynView<'_>,
    axes: &[usize],
    tie: Tie,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_type("argmax", "output", output.element_type(), ElementType::I64)?;
    let search = Search { largest: true, tie };
    search.compute(isa, Input::from_dyn(input), axes, Output::from_dyn(&mut output))
}

/// Finds the index of the smallest element over `axes`, as [`argmin`](crate::argmin) does.
///
/// # Errors
/// As for the typed kernel, or if `input` does not hold numbers, or `output` does not hold `i64`.
pub fn argmin(
    isa: Isa,
    input: &DynView<'_>,
    axes: &[usize],
    tie: Tie,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    check_type("argmin", "output", output.element_type(), ElementType::I64)?;
    let search = Search { largest: false, tie };
    search.compute(isa, Input::from_dyn(input), axes, Output::from_dyn(&mut output))
}

/// Checks that each input has the element type of the output.
fn check_input_types(
    operation: &'static str,
    inputs: &[Option<&DynView<'_>>],
    output: &DynViewMut<'_>,
) -> Result<()> {
    for input in inputs.iter().flatten() {
        check_type(operation, "input", input.element_type(), output.element_type())?;
    }
    Ok(())
}
