//! One operation on each element, or on each tuple of broadcast elements.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Stage};
use bandwise_ops::{self as ops, Binary, Comparison, Logic, Operand, Unary, dynamic, quantization};
use bandwise_simd::Isa;
use bandwise_simd::int8::Levels;
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, View};

/// An elementwise function of up to three inputs, which broadcast to the output.
///
/// The kernel of the same name in [`bandwise_ops`] gives the details of each. Where that kernel can
/// work in place, an input that is left out is read from the output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// A conversion to the output's type, which is a copy if the types are the same.
    Cast,
    /// A function of one number.
    Map(Unary),
    /// A function of two numbers.
    Combine(Binary),
    /// The first input, limited to the range from the second to the third.
    Clamp,
    /// The first input times the second, plus the third.
    ScaleAndShift,
    /// A comparison of two elements.
    Compare(Comparison),
    /// A function of two masks.
    Logic(Logic),
    /// The second input where the first is true, and the third elsewhere.
    Select,
    /// A conversion from floats to int8. The second and third inputs are the scale and the zero
    /// point, which have one element each.
    Quantize {
        /// The lowest level of the result.
        low: i16,
        /// The highest level of the result.
        high: i16,
    },
    /// A conversion from int8 to floats, with the same inputs as [`Quantize`](Self::Quantize).
    Dequantize,
}

impl Function {
    /// The cost for each element, counted in transcendental functions such as `exp`.
    fn transcendental_cost(self) -> f64 {
        match self {
            Self::Map(Unary::Elementary(_)) => 50.0,
            Self::Combine(Binary::Rem | Binary::Mod) => 10.0,
            Self::Combine(Binary::Pow) => 4.0,
            Self::Map(Unary::Exp | Unary::Log | Unary::Erf | Unary::Sin | Unary::Cos) => 1.0,
            Self::Map(Unary::Activation(activation)) if activation.bounds().is_none() => 1.0,
            Self::Map(Unary::Sqrt) | Self::Combine(Binary::Div) | Self::Quantize { .. } => 0.5,
            _ => 0.0,
        }
    }

    /// Writes the function of `inputs` to `out`. An input that is `None` is `out` itself.
    pub(super) fn apply(
        self,
        isa: Isa,
        inputs: [Option<DynView<'_>>; 3],
        out: DynViewMut<'_>,
    ) -> Result<(), Error> {
        let [first, second, third] = inputs;
        match self {
            Self::Cast => dynamic::cast(isa, required(first)?, out)?,
            Self::Map(function) => dynamic::map(isa, function, first.as_ref(), out)?,
            Self::Combine(function) => {
                dynamic::combine(isa, function, first.as_ref(), second.as_ref(), out)?;
            }
            Self::Clamp => {
                dynamic::clamp(isa, first.as_ref(), second.as_ref(), third.as_ref(), out)?
            }
            Self::ScaleAndShift => {
                let scale = required(second)?.typed()?;
                let shift = required(third)?.typed()?;
                ops::scale_and_shift(isa, operand(first)?, scale, shift, out.typed()?)?;
            }
            Self::Compare(comparison) => {
                dynamic::compare(isa, comparison, &required(first)?, &required(second)?, out)?;
            }
            Self::Logic(function) => {
                ops::logic(isa, function, operand(first)?, operand(second)?, out.typed()?)?;
            }
            Self::Select => dynamic::select(isa, required(first)?, second, third, out)?,
            Self::Quantize { low, high } => {
                let scale = only_element(required(second)?.typed()?)?;
                let zero = read_zero_point(required(third)?)?;
                let levels = Levels { zero, low: low.into(), high: high.into() };
                quantization::quantize(isa, required(first)?, scale, levels, out)?;
            }
            Self::Dequantize => {
                let scale = only_element(required(second)?.typed()?)?;
                let zero_point = read_zero_point(required(third)?)?;
                quantization::dequantize(isa, required(first)?, scale, zero_point, out)?;
            }
        }
        Ok(())
    }
}

impl Stage for Function {
    fn name(&self) -> &'static str {
        match self {
            Self::Cast => "copy",
            Self::Map(Unary::Exp) => "exp",
            Self::Map(Unary::Log) => "log",
            Self::Map(Unary::Erf) => "erf",
            Self::Map(Unary::Sin) => "sin",
            Self::Map(Unary::Cos) => "cos",
            Self::Map(Unary::Sqrt) => "sqrt",
            Self::Map(Unary::Activation(_)) => "activation",
            Self::Map(_) => "map",
            Self::Combine(Binary::Add) => "add",
            Self::Combine(Binary::Sub) => "sub",
            Self::Combine(Binary::Mul) => "mul",
            Self::Combine(Binary::Div) => "div",
            Self::Combine(Binary::Rem | Binary::Mod) => "rem",
            Self::Combine(Binary::Pow) => "pow",
            Self::Combine(Binary::Min) => "minimum",
            Self::Combine(Binary::Max) => "maximum",
            Self::Combine(_) => "combine",
            Self::Clamp => "clamp",
            Self::ScaleAndShift => "scale_and_shift",
            Self::Compare(_) => "compare",
            Self::Logic(_) => "logic",
            Self::Select => "select",
            Self::Quantize { .. } => "quantize",
            Self::Dequantize => "dequantize",
        }
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(1.0).activations(self.transcendental_cost()).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let inputs = [0, 1, 2].map(|input| call.optional_input(input));
        self.apply(call.isa(), inputs, call.any_output()?)
    }
}

/// An input as a kernel's operand. One that was left out is read from the output.
pub(crate) fn operand<T: Element>(input: Option<DynView<'_>>) -> Result<Operand<'_, T>, Error> {
    match input {
        Some(view) => Ok(Operand::View(view.typed()?)),
        None => Ok(Operand::Output),
    }
}

/// An input that cannot be read from the output.
fn required(input: Option<DynView<'_>>) -> Result<DynView<'_>, Error> {
    input.ok_or_else(|| Error::invalid("elementwise", "an input is missing"))
}

/// The value of a quantisation parameter that has one element.
fn only_element<T: Element>(parameter: View<'_, T>) -> Result<T, Error> {
    match parameter.iter().next() {
        Some(&element) => Ok(element),
        None => Err(Error::invalid("quantization", "a parameter is empty")),
    }
}

/// The value of a zero point that is one `i8` or one `u8`.
pub(super) fn read_zero_point(zero_point: DynView<'_>) -> Result<i32, Error> {
    if zero_point.element_type() == ElementType::I8 {
        only_element::<i8>(zero_point.typed()?).map(i32::from)
    } else {
        only_element::<u8>(zero_point.typed()?).map(i32::from)
    }
}
