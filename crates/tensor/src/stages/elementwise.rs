//! One operation on each element, or on each tuple of broadcast elements.

use bandwise_ops::{self as ops, Binary, Comparison, Logic, Operand, Unary};
use bandwise_simd::Isa;
use bandwise_simd::bytes::Levels;
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, View};

use super::*;

/// The kernel of the same name in [`bandwise_ops`] gives the details of each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// A copy, if the types are the same.
    Cast,
    Map(Unary),
    Combine(Binary),
    Clamp,
    ScaleAndShift,
    Compare(Comparison),
    Logic(Logic),
    Select,
    /// From floats to bytes between these bounds. The scale and the zero point have one element.
    Quantize([i16; 2]),
    Dequantize,
}

/// An input that the output stands in for if it was left out.
pub(crate) fn operand<T: Element>(view: Option<DynView<'_>>) -> Result<Operand<'_, T>, Error> {
    Ok(view.map(DynView::typed).transpose()?.map_or(Operand::Output, Operand::View))
}

fn given(view: Option<DynView<'_>>) -> Result<DynView<'_>, Error> {
    view.ok_or_else(|| Error::invalid("elementwise", "an input is missing"))
}

fn view<T: Element>(view: Option<DynView<'_>>) -> Result<View<'_, T>, Error> {
    Ok(given(view)?.typed()?)
}

fn only<T: Element>(view: View<'_, T>) -> Result<T, Error> {
    view.iter()
        .next()
        .copied()
        .ok_or_else(|| Error::invalid("quantization", "a parameter is empty"))
}

/// The one byte of a view.
pub(super) fn zero_point(view: DynView<'_>) -> Result<i32, Error> {
    match view.element_type() {
        ElementType::I8 => only::<i8>(view.typed()?).map(i32::from),
        _ => only::<u8>(view.typed()?).map(i32::from),
    }
}

impl Function {
    /// Its name, and its cost in transcendental functions.
    pub(crate) fn describe(self) -> (&'static str, f64) {
        match self {
            Self::Cast => ("copy", 0.0),
            Self::Map(Unary::Exp) => ("exp", 1.0),
            Self::Map(Unary::Log) => ("log", 1.0),
            Self::Map(Unary::Erf) => ("erf", 1.0),
            Self::Map(Unary::Sin) => ("sin", 1.0),
            Self::Map(Unary::Cos) => ("cos", 1.0),
            Self::Map(Unary::Elementary(_)) => ("map", 50.0),
            Self::Map(Unary::Sqrt) => ("sqrt", 0.5),
            Self::Map(Unary::Activation(kind)) => {
                ("activation", kind.bounds().map_or(1.0, |_| 0.0))
            }
            Self::Map(_) => ("map", 0.0),
            Self::Combine(Binary::Add) => ("add", 0.0),
            Self::Combine(Binary::Sub) => ("sub", 0.0),
            Self::Combine(Binary::Mul) => ("mul", 0.0),
            Self::Combine(Binary::Div) => ("div", 0.5),
            Self::Combine(Binary::Rem | Binary::Mod) => ("rem", 10.0),
            Self::Combine(Binary::Pow) => ("pow", 4.0),
            Self::Combine(Binary::Min) => ("minimum", 0.0),
            Self::Combine(Binary::Max) => ("maximum", 0.0),
            Self::Combine(_) => ("combine", 0.0),
            Self::Clamp => ("clamp", 0.0),
            Self::ScaleAndShift => ("scale_and_shift", 0.0),
            Self::Compare(_) => ("compare", 0.0),
            Self::Logic(_) => ("logic", 0.0),
            Self::Select => ("select", 0.0),
            Self::Quantize(_) => ("quantize", 0.5),
            Self::Dequantize => ("dequantize", 0.0),
        }
    }

    /// An input that is `None` is the output itself. Arithmetic must be given numbers.
    pub(super) fn apply(
        self,
        isa: Isa,
        [a, b, c]: [Option<DynView<'_>>; 3],
        mut out: DynViewMut<'_>,
    ) -> Result<(), Error> {
        Ok(match self {
            Self::Cast => ops::raw::convert(isa, given(a)?, out),
            Self::Map(function) => ops::raw::map_any(isa, function, a.as_ref(), &mut out),
            Self::Combine(function) => {
                ops::raw::combine_any(isa, function, [a.as_ref(), b.as_ref()], &mut out)
            }
            Self::Clamp => ops::raw::clamp_any(isa, [a.as_ref(), b.as_ref(), c.as_ref()], &mut out),
            Self::ScaleAndShift => {
                ops::scale_and_shift(isa, operand(a)?, view(b)?, view(c)?, out.typed()?)
            }
            Self::Compare(comparison) => {
                ops::raw::compare_any(isa, comparison, [&given(a)?, &given(b)?], &mut out)
            }
            Self::Logic(function) => {
                ops::logic(isa, function, operand(a)?, operand(b)?, out.typed()?)
            }
            Self::Select => ops::raw::select_any(isa, given(a)?, [b, c], out),
            Self::Quantize([low, high]) => {
                let levels =
                    Levels { zero: zero_point(given(c)?)?, low: low.into(), high: high.into() };
                ops::raw::quantize(isa, given(a)?, only(view(b)?)?, levels, out)
            }
            Self::Dequantize => {
                ops::raw::dequantize(isa, given(a)?, only(view(b)?)?, zero_point(given(c)?)?, out)
            }
        }?)
    }
}

impl Stage for Function {
    fn name(&self) -> &'static str {
        self.describe().0
    }

    fn needs(&self, _: usize, _: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).activations(self.describe().1).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let inputs = [0, 1, 2].map(|input| call.optional_input(input));
        self.apply(call.isa(), inputs, call.any_output()?)
    }
}
