//! Conversion between element types.

use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType, bf16, f16, with_element_type};
use bandwise_view::{DynView, DynViewMut, View, ViewMut};
use half::slice::HalfFloatSliceExt;
use num_traits::AsPrimitive;

use crate::Result;
use crate::copy::copy_erased;
use crate::dispatch::is_f32;
use crate::operand::{Input, Output, is_signed};
use crate::zip::Zip;

/// Converts `input`, broadcast to the shape of `output`, to another element type.
///
/// Numbers convert as Rust's `as` does: to the nearest float; from a float to an integer toward
/// zero, saturating, with NaN as zero; between integers by keeping the low bits. Everything but
/// zero is `true`, and `true` is one.
///
/// # Errors
/// If `input` does not broadcast to the shape of `output`.
pub fn cast<A: Element, B: Element>(
    isa: Isa,
    input: View<'_, A>,
    mut output: ViewMut<'_, B>,
) -> Result<()> {
    cast_erased(isa, Input::new(&input), Output::new(&mut output))
}

/// As [`cast`], between views of any type.
#[doc(hidden)]
pub fn convert(isa: Isa, input: DynView<'_>, mut output: DynViewMut<'_>) -> Result<()> {
    cast_erased(isa, Input::of(&input), Output::of(&mut output))
}

fn cast_erased(isa: Isa, input: Input<'_>, output: Output<'_>) -> Result<()> {
    const APART: &str = "the input is a view of its own";
    let (input_unsigned, output_unsigned) = ignores_signs(input.element(), output.element());
    let input = if input_unsigned { input.unsigned() } else { input };
    let output = if output_unsigned { output.unsigned() } else { output };
    let (from, to) = (input.element(), output.element());
    if from == to {
        input.check_stretch("cast", output.shape())?;
        return copy_erased(isa, input, output);
    }
    let zip = Zip { operation: "cast", isa, inputs: [Some(input)], output };
    match (from, to) {
        (ElementType::F16, ElementType::F32) => {
            zip.slices::<f16, f32>(|input, output| input.expect(APART).convert_to_f32_slice(output))
        }
        (ElementType::F32, ElementType::F16) => zip
            .slices::<f32, f16>(|input, output| output.convert_from_f32_slice(input.expect(APART))),
        (ElementType::F32, ElementType::U8) => {
            zip.elements::<true, _, _>(|x| truncated(x, 0, 255) as u8)
        }
        (ElementType::F32, ElementType::I8) => {
            zip.elements::<true, _, _>(|x| truncated(x, -128, 127) as i8)
        }
        (ElementType::F32, ElementType::U16) => {
            zip.elements::<true, _, _>(|x| truncated(x, 0, 65535) as u16)
        }
        (ElementType::F32, ElementType::I16) => {
            zip.elements::<true, _, _>(|x| truncated(x, -32768, 32767) as i16)
        }
        _ => with_element_type!(from, A => with_element_type!(to, B => {
            if const { needs_loop(A::TYPE, B::TYPE) } {
                zip.elements::<{ is_f32::<B>() }, A, B>(|value| B::narrowed(value.widened()))
            } else {
                unreachable!("another pair of types stands for this one")
            }
        })),
    }
}

/// Whether the input and the output may each be taken as unsigned, so that pairs share loops.
const fn ignores_signs(from: ElementType, to: ElementType) -> (bool, bool) {
    let is_whole = !from.is_float() && !to.is_float();
    (is_whole && to.size() <= from.size(), is_whole)
}

const fn needs_loop(from: ElementType, to: ElementType) -> bool {
    let (input, output) = ignores_signs(from, to);
    from as u8 != to as u8 && !(input && is_signed(from)) && !(output && is_signed(to))
}

/// In its low 16 bits, what `as` gives for an integer type with these bounds. The compiler does not
/// vectorise `as` itself.
#[inline(always)]
fn truncated(x: f32, low: i32, high: i32) -> u32 {
    const SHIFT: f32 = 1.5 * (1 << 23) as f32;
    let number = if x.is_nan() { 0.0 } else { x };
    (number.clamp(low as f32, high as f32).trunc() + SHIFT).to_bits()
}

/// An element as a primitive number with the same value.
trait Widen: Element {
    type Primitive;

    fn widened(self) -> Self::Primitive;
}

/// An element from the primitive number `P`.
trait Narrow<P>: Element {
    fn narrowed(value: P) -> Self;
}

macro_rules! conversions {
    ($($element:ty: |$own:ident| -> $primitive:ty $widened:block, |$other:ident: $via:ty| $narrowed:expr;)*) => {$(
        impl Widen for $element {
            type Primitive = $primitive;

            #[inline(always)]
            fn widened(self) -> $primitive {
                let $own = self;
                $widened
            }
        }

        impl<P: AsPrimitive<$via>> Narrow<P> for $element {
            #[inline(always)]
            fn narrowed(value: P) -> Self {
                let $other: $via = value.as_();
                $narrowed
            }
        }
    )*};
    ($($primitive:ty),*) => {
        conversions! { $($primitive: |value| -> $primitive { value }, |value: $primitive| value;)* }
    };
}

conversions!(f32, f64, i8, i16, i32, i64, u8, u16, u32, u64);
conversions! {
    bool: |value| -> u8 { value.into() }, |value: f64| value != 0.0;
    f16: |value| -> f32 { value.to_f32() }, |value: f64| f16::from_f32(rounded_to_odd(value));
    bf16: |value| -> f32 { value.to_f32() }, |value: f64| bf16::from_f32(rounded_to_odd(value));
}

/// The neighbouring `f32` whose last bit is set, unless `value` is exact. Rounding that to a
/// narrower type gives what rounding `value` once would.
#[inline(always)]
fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let (size, wanted) = (f64::from(nearest.abs()), value.abs());
    let toward_zero = nearest.to_bits() - u32::from(size > wanted);
    f32::from_bits(toward_zero | u32::from(size != wanted))
}
