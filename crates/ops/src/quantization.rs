//! Between `f32` and int8, signed or unsigned, with one scale and one zero point.
//!
//! These kernels take any strides, and their inputs broadcast to the shape of the output.

use std::ops::RangeInclusive;

use bandwise_simd::int8::{Levels, Origin, look_up as look_up_in_place};
use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut};

use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::reduce::reduce;
use crate::reduction::Reduction;
use crate::zip::{EVERY_ISA, Zip};

/// The values of `i8` and of `u8` together.
const INT8_VALUES: RangeInclusive<i32> = i8::MIN as i32..=u8::MAX as i32;

/// Computes `clamp(round(x / scale) + zero)` as `u8` or `i8`, with the zero point and the limits of
/// `levels`. Halves round to the even integer, and NaN gives the lower limit.
///
/// # Errors
/// If `input` does not hold `f32` or does not broadcast, `output` does not hold `u8` or `i8`, or a
/// level lies outside -128 to 255.
pub fn quantize(
    isa: Isa,
    input: DynView<'_>,
    scale: f32,
    levels: Levels,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    const OPERATION: &str = "quantize";

    check_int8(OPERATION, "output", output.element_type())?;
    check_level(OPERATION, "zero point", levels.zero)?;
    check_level(OPERATION, "lower limit", levels.low)?;
    check_level(OPERATION, "upper limit", levels.high)?;

    let output = Output::from_dyn(&mut output).unsigned();
    Zip::new(OPERATION, isa, [Some(Input::from_dyn(&input))], output)
        .elements::<EVERY_ISA, f32, u8>(move |x| levels.round(x / scale))
}

/// Computes `(x - zero_point) * scale` as `f32`.
///
/// # Errors
/// If `input` does not hold `u8` or `i8` or does not broadcast, `output` does not hold `f32`, or
/// the zero point lies outside -128 to 255.
pub fn dequantize(
    isa: Isa,
    input: DynView<'_>,
    scale: f32,
    zero_point: i32,
    mut output: DynViewMut<'_>,
) -> Result<()> {
    const OPERATION: &str = "dequantize";

    check_int8(OPERATION, "input", input.element_type())?;
    check_level(OPERATION, "zero point", zero_point)?;

    // Signed inputs share the loop of unsigned ones, once their sign bit is flipped.
    let origin = Origin { zero: zero_point, is_signed: input.element_type() == ElementType::I8 };
    let sign_flip = origin.flip();
    let zero = origin.unsigned_zero();
    let input = Input::from_dyn(&input).unsigned();
    Zip::new(OPERATION, isa, [Some(input)], Output::from_dyn(&mut output))
        .elements::<EVERY_ISA, u8, f32>(move |x| (i32::from(x ^ sign_flip) - zero) as f32 * scale)
}

/// Replaces each int8 element by the entry of `table` at its bits. Any elementwise function from
/// one quantised tensor to another can be computed so.
///
/// # Errors
/// If a view does not hold `u8` or `i8`, or `input` does not broadcast.
pub fn look_up(
    isa: Isa,
    input: DynView<'_>,
    table: &[u8; 256],
    mut output: DynViewMut<'_>,
) -> Result<()> {
    const OPERATION: &str = "look_up";

    check_int8(OPERATION, "input", input.element_type())?;
    check_int8(OPERATION, "output", output.element_type())?;

    let input = Input::from_dyn(&input);
    let zip = Zip::new(OPERATION, isa, [Some(input)], Output::from_dyn(&mut output));
    zip.unsigned().slices::<u8, u8>(|input, output| {
        if let Some(input) = input {
            output.copy_from_slice(input);
        }
        look_up_in_place(isa, table, output);
    })
}

fn check_int8(operation: &'static str, name: &str, given: ElementType) -> Result<()> {
    if !matches!(given, ElementType::U8 | ElementType::I8) {
        refuse!(operation, "the {name} must hold u8 or i8, not {given}");
    }
    Ok(())
}

fn check_level(operation: &'static str, name: &str, level: i32) -> Result<()> {
    if !INT8_VALUES.contains(&level) {
        refuse!(operation, "the {name} is {level}, which is neither a u8 nor an i8");
    }
    Ok(())
}

/// The range of values that a dynamic quantisation must cover.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    /// The least of zero and the elements.
    pub low: f32,
    /// The greatest of zero and the elements.
    pub high: f32,
}

/// Finds the smallest range that holds zero and every element. Both bounds are NaN if an element
/// is.
///
/// # Errors
/// As for [`reduce`](crate::reduce()), which serves the views that are not row-major.
pub fn bounds(isa: Isa, input: View<'_, f32>) -> Result<Bounds> {
    if let Some(values) = input.as_slice() {
        return Ok(isa.run(FindBounds { values }));
    }

    let all_axes: Shape = (0..input.rank()).collect();
    let extreme = |reduction| -> Result<f32> {
        let mut result = [0.0];
        reduce(isa, reduction, input.clone(), &all_axes, ViewMut::from_slice(&mut result, &[])?)?;
        Ok(result[0])
    };
    Ok(isa.run(FindBounds { values: &[extreme(Reduction::Min)?, extreme(Reduction::Max)?] }))
}

/// The kernel that finds both bounds of contiguous values in one pass, two vectors at a time.
struct FindBounds<'a> {
    values: &'a [f32],
}

impl Kernel for FindBounds<'_> {
    type Output = Bounds;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Bounds {
        // The last values are padded with zeros, which the range holds anyway.
        let (whole_pairs, rest) = self.values.as_chunks::<{ 2 * LANES }>();
        let mut last_pair = [0.0; 2 * LANES];
        last_pair[..rest.len()].copy_from_slice(rest);

        let mut low = simd.splat(0.0);
        let mut high = simd.splat(0.0);
        // The cheap comparisons below skip NaN. So a lane of `nans` records it: the lane is zero
        // until it meets a NaN, and NaN from then on.
        let mut nans = simd.splat(0.0);
        for pairs in [whole_pairs, &[last_pair]] {
            for pair in pairs {
                let first = simd.load(pair);
                let second = simd.load(&pair[LANES..]);
                low = low.at_most(first.at_most(second));
                high = high.at_least(first.at_least(second));
                nans = F32x16::select(first.is_nan() | second.is_nan(), simd.splat(f32::NAN), nans);
            }
        }

        // Adding `nans` turns the lanes that met a NaN into NaN, and keeps the others.
        let low_lanes = (low + nans).to_array();
        let high_lanes = (high + nans).to_array();
        if low_lanes.iter().any(|lane| lane.is_nan()) {
            return Bounds { low: f32::NAN, high: f32::NAN };
        }
        Bounds {
            low: low_lanes.into_iter().fold(0.0, f32::min),
            high: high_lanes.into_iter().fold(0.0, f32::max),
        }
    }
}
