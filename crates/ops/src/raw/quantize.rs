//! Between floats and bytes with one scale and zero point. Inputs broadcast to the output.

use bandwise_simd::bytes::{self, Levels};
use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::{Element, ElementType};
use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut};

use crate::operand::{Input, Output};
use crate::zip::Zip;
use crate::{Reduction, Result};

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

/// The least and the greatest of zero and the elements. Both are NaN if an element is.
pub fn bounds(isa: Isa, input: View<'_, f32>) -> Result<[f32; 2]> {
    if let Some(values) = input.as_slice() {
        return Ok(isa.run(Bounds(values)));
    }
    let (rank, input, mut found) = (input.shape().len(), DynView::from(input), [0.0f32; 2]);
    for (bound, reduction) in found.chunks_mut(1).zip([Reduction::Min, Reduction::Max]) {
        let mut out = ViewMut::from_slice(bound, &Shape::from_elem(1, rank))?.into();
        super::reduce_any(isa, reduction, &input, &Shape::from_iter(0..rank), &mut out)?;
    }
    Ok(isa.run(Bounds(&found)))
}

struct Bounds<'a>(&'a [f32]);

impl Kernel for Bounds<'_> {
    type Output = [f32; 2];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> [f32; 2] {
        let ((pairs, rest), zero) = (self.0.as_chunks::<{ 2 * LANES }>(), simd.splat(0.0));
        let (mut low, mut high, mut nans, mut last) = (zero, zero, zero, [0.0; 2 * LANES]);
        last[..rest.len()].copy_from_slice(rest);
        for pairs in [pairs, &[last]] {
            for pair in pairs {
                let (a, b) = (simd.load(pair), simd.load(&pair[LANES..]));
                (low, high) = (low.at_most(a.at_most(b)), high.at_least(a.at_least(b)));
                nans = F32x16::select(a.is_nan() | b.is_nan(), simd.splat(f32::NAN), nans);
            }
        }
        let (low, high) = ((low + nans).to_array(), (high + nans).to_array());
        if low.iter().any(|lane| lane.is_nan()) {
            return [f32::NAN; 2];
        }
        [low.into_iter().fold(0.0, f32::min), high.into_iter().fold(0.0, f32::max)]
    }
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
