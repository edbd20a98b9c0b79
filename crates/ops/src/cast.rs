//! Conversion between element types.

use bandwise_simd::Isa;
use bandwise_storage::{Element, ElementType, bf16, f16, with_element_type};
use bandwise_view::{View, ViewMut};
use half::slice::HalfFloatSliceExt;
use num_traits::{AsPrimitive, Zero};

use crate::copy::copy_erased;
use crate::dispatch::is_f32;
use crate::erased::{Input, Output, is_signed_integer};
use crate::error::Result;
use crate::truncate::{is_truncation, truncate};
use crate::zip::{EVERY_ISA, Zip};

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

/// The body of [`cast`].
pub(crate) fn cast_erased(isa: Isa, mut input: Input<'_>, mut output: Output<'_>) -> Result<()> {
    const NOT_IN_PLACE: &str = "a cast's input is apart from its output";

    // Where an integer's signedness does not affect the result, it is viewed as unsigned, so that
    // several pairs of types share one loop.
    if ignores_input_sign(input.element_type(), output.element_type()) {
        input = input.unsigned();
    }
    if ignores_output_sign(input.element_type(), output.element_type()) {
        output = output.unsigned();
    }

    let from = input.element_type();
    let to = output.element_type();
    if from == to {
        input.check_broadcast("cast", output.shape())?;
        return copy_erased(isa, input, output);
    }

    let zip = Zip::new("cast", isa, [Some(input)], output);
    match (from, to) {
        (ElementType::F16, ElementType::F32) => zip.slices::<f16, f32>(|input, output| {
            input.expect(NOT_IN_PLACE).convert_to_f32_slice(output);
        }),
        (ElementType::F32, ElementType::F16) => zip.slices::<f32, f16>(|input, output| {
            output.convert_from_f32_slice(input.expect(NOT_IN_PLACE));
        }),
        (ElementType::F32, ElementType::Bool) => zip.elements::<EVERY_ISA, f32, bool>(|x| x != 0.0),
        (ElementType::F32, _) if is_truncation(from, to) => truncate::<f32>(isa, zip, to),
        (ElementType::F64, _) if is_truncation(from, to) => truncate::<f64>(isa, zip, to),
        _ => with_element_type!(from, A => with_element_type!(to, B => {
            if const { has_own_loop(A::TYPE, B::TYPE) } {
                zip.elements::<{ is_f32::<B>() }, A, B>(|x| B::from_primitive(x.to_primitive()))
            } else {
                unreachable!("another pair of types stands for this one")
            }
        })),
    }
}

/// Whether a cast gives the same bits for a signed and an unsigned output: it involves no float.
const fn ignores_output_sign(from: ElementType, to: ElementType) -> bool {
    !from.is_float() && !to.is_float()
}

/// Whether a cast gives the same bits for a signed and an unsigned input: it involves no float, and
/// extends no sign.
const fn ignores_input_sign(from: ElementType, to: ElementType) -> bool {
    ignores_output_sign(from, to) && to.size() <= from.size()
}

/// Whether a cast is neither a copy, nor a truncation, nor served by the loop of its unsigned
/// counterpart.
const fn has_own_loop(from: ElementType, to: ElementType) -> bool {
    let is_copy = from as u8 == to as u8;
    let shares_input = is_signed_integer(from) && ignores_input_sign(from, to);
    let shares_output = is_signed_integer(to) && ignores_output_sign(from, to);
    !is_copy && !is_truncation(from, to) && !shares_input && !shares_output
}

/// The first half of a cast: from an element to a primitive number with the same value.
trait IntoPrimitive: Element {
    type Primitive;

    fn to_primitive(self) -> Self::Primitive;
}

/// The second half of a cast: from the primitive number `P` to an element.
trait FromPrimitive<P>: Element {
    fn from_primitive(value: P) -> Self;
}

macro_rules! impl_primitive_casts {
    ($($primitive:ty),*) => {$(
        impl IntoPrimitive for $primitive {
            type Primitive = Self;

            #[inline(always)]
            fn to_primitive(self) -> Self {
                self
            }
        }

        impl<P: AsPrimitive<Self>> FromPrimitive<P> for $primitive {
            #[inline(always)]
            fn from_primitive(value: P) -> Self {
                value.as_()
            }
        }
    )*};
}

impl_primitive_casts!(f32, f64, i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! impl_half_casts {
    ($($half:ty),*) => {$(
        impl IntoPrimitive for $half {
            type Primitive = f32;

            #[inline(always)]
            fn to_primitive(self) -> f32 {
                self.to_f32()
            }
        }

        impl<P: AsPrimitive<f64>> FromPrimitive<P> for $half {
            #[inline(always)]
            fn from_primitive(value: P) -> Self {
                Self::from_f32(round_to_odd(value.as_()))
            }
        }
    )*};
}

impl_half_casts!(f16, bf16);

impl IntoPrimitive for bool {
    type Primitive = u8;

    #[inline(always)]
    fn to_primitive(self) -> u8 {
        self.into()
    }
}

impl<P: Zero> FromPrimitive<P> for bool {
    #[inline(always)]
    fn from_primitive(value: P) -> Self {
        !value.is_zero()
    }
}

/// Rounds to the neighbouring `f32` whose last bit is set, unless `value` is an `f32` already.
/// This avoids double rounding: rounding the result to a type of lower precision gives the same
/// number as rounding `value` to that type directly.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let rounded_size = f64::from(nearest.abs());
    let exact_size = value.abs();

    let bits = nearest.to_bits();
    let toward_zero = if rounded_size > exact_size { bits - 1 } else { bits };
    f32::from_bits(if rounded_size == exact_size { toward_zero } else { toward_zero | 1 })
}
