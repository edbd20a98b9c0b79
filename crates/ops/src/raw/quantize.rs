//! Between floats and bytes with one scale and zero point. Inputs broadcast to the output.

use bandwise_simd::Isa;
use bandwise_simd::bytes::{self, Levels};
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut};

use crate::Result;
use crate::operand::{Input, Output};
use crate::zip::Zip;

fn zip<'a>(
    operation: &'static str,
    isa: Isa,
    input: &'a DynView<'_>,
    output: &'a mut DynViewMut<'_>,
) -> Zip<'a, 1> {
    Zip { operation, isa, inputs: [Some(Input::of(input))], output: Output::of(output) }
}

/// The same memory as unsigned bytes, if it holds signed ones.
fn unsigned(view: DynView<'_>) -> DynView<'_> {
    view.clone()
        .typed::<i8>()
        .ok()
        .and_then(|it| it.reinterpret::<u8>())
        .map_or(view, DynView::from)
}

fn unsigned_mut(view: DynViewMut<'_>) -> Result<DynViewMut<'_>> {
    if view.element_type() != i8::TYPE {
        return Ok(view);
    }
    Ok(view.typed::<i8>()?.reinterpret::<u8>().expect("both types are one byte").into())
}

/// `clamp(round(x / scale) + zero)`, with halves to the even integer.
pub fn quantize(
    isa: Isa,
    input: DynView<'_>,
    scale: f32,
    levels: Levels,
    output: DynViewMut<'_>,
) -> Result<()> {
    zip("quantize", isa, &input, &mut unsigned_mut(output)?)
        .elements::<true, f32, u8>(move |x| levels.round(x / scale))
}

/// `(x - zero) * scale`.
pub fn dequantize(
    isa: Isa,
    input: DynView<'_>,
    scale: f32,
    zero: i32,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    let origin = bytes::Origin { zero, is_signed: input.element_type() == ElementType::I8 };
    let (flip, zero) = (origin.flip(), origin.unsigned_zero());
    zip("dequantize", isa, &unsigned(input), &mut output)
        .elements::<true, u8, f32>(move |x| (i32::from(x ^ flip) - zero) as f32 * scale)
}

/// The entry of `table` at the bits of each byte.
pub fn look_up(
    isa: Isa,
    input: DynView<'_>,
    table: &[u8; 256],
    output: DynViewMut<'_>,
) -> Result<()> {
    zip("look_up", isa, &unsigned(input), &mut unsigned_mut(output)?).slices::<u8, u8>(
        |input, output| {
            input.into_iter().for_each(|input| output.copy_from_slice(input));
            bytes::look_up(isa, table, output);
        },
    )
}
