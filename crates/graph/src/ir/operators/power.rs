//! Powers, whose exponent may have values that the type of the base cannot hold.

use bandwise_ops::{Binary, Comparison};
use bandwise_storage::ElementType::{self, F32, F64, I64, U8, U16, U32, U64};

use super::elementwise::{cast, combine, compare, is_known_scalar, scalar_like, select};
use crate::ir::{Id, Lowered, Lowering};

/// The magnitude up to which `f32` holds every integer: 2^24.
const MAX_EXACT_F32_INTEGER: f64 = 16_777_216.0;

/// `f64` holds every 64-bit integer that is a multiple of this, since such an integer has at most
/// 53 significant bits.
const EXACT_F64_MULTIPLE: f64 = 2048.0;

/// Lowers `Op::Pow`.
pub(super) fn power(cx: &mut Lowering) -> Lowered {
    let base = cx.input(0);
    let exponent = cx.input(1);
    let known_exponent = if is_known_scalar(cx, exponent) { cx.scalar::<f64>(1)? } else { None };
    // An exponent with more axes than the base adds those axes to the result. Multiplying the base
    // by itself would lose them.
    let keeps_rank = cx.shape(1).len() <= cx.shape(0).len();

    let result = match known_exponent {
        Some(1.0) if keeps_rank => base,
        Some(2.0) if keeps_rank => combine(cx, Binary::Mul, base, base)?,
        Some(3.0) if keeps_rank => {
            let square = combine(cx, Binary::Mul, base, base)?;
            combine(cx, Binary::Mul, square, base)?
        }
        _ => general_power(cx, base, exponent, known_exponent)?,
    };
    cast(cx, result, cx.type_of(base))
}

/// Computes a power in a type that holds the exponent exactly.
fn general_power(
    cx: &mut Lowering,
    base: Id,
    exponent: Id,
    known_exponent: Option<f64>,
) -> Lowered {
    let base_type = cx.type_of(base);
    let exponent_type = cx.type_of(exponent);
    if base_type == exponent_type {
        return power_in(cx, base_type, base, exponent);
    }

    // A float holds every value of a type that is smaller than itself.
    let fits_f32 = exponent_type == F32
        || exponent_type.size() < F32.size()
        || known_exponent.is_some_and(is_f32);
    let fits_f64 = exponent_type.is_float() || exponent_type.size() < F64.size();
    if base_type.is_float() {
        if fits_f32 {
            power_in(cx, base_type, base, exponent)
        } else if fits_f64 {
            power_in(cx, F64, base, exponent)
        } else {
            float_to_64_bit_power(cx, base, exponent)
        }
    } else if exponent_type.is_float() {
        power_in(cx, F64, base, exponent)
    } else {
        integer_power(cx, base, exponent)
    }
}

/// Whether `f32` holds a known exponent exactly.
fn is_f32(exponent: f64) -> bool {
    // A larger integer may already have been rounded on its way to `f64`.
    exponent.abs() <= MAX_EXACT_F32_INTEGER && f64::from(exponent as f32) == exponent
}

fn power_in(cx: &mut Lowering, element_type: ElementType, base: Id, exponent: Id) -> Lowered {
    let base = cast(cx, base, element_type)?;
    let exponent = cast(cx, exponent, element_type)?;
    combine(cx, Binary::Pow, base, exponent)
}

/// Raises a float to a 64-bit integer, as `base^high * base^low`, where `f64` holds both parts of
/// the exponent. Both have the exponent's sign, so the product is never zero times infinity.
fn float_to_64_bit_power(cx: &mut Lowering, base: Id, exponent: Id) -> Lowered {
    let modulus = scalar_like(cx, EXACT_F64_MULTIPLE, exponent)?;
    let low = combine(cx, Binary::Rem, exponent, modulus)?;
    let high = combine(cx, Binary::Sub, exponent, low)?;
    let low_power = power_in(cx, F64, base, low)?;
    let high_power = power_in(cx, F64, base, high)?;
    combine(cx, Binary::Mul, high_power, low_power)
}

/// Raises an integer to an integer, in the 64-bit type that holds the exponent. The base may wrap
/// in that type, since the low bits of a power depend only on the low bits of its base.
fn integer_power(cx: &mut Lowering, mut base: Id, exponent: Id) -> Lowered {
    if matches!(cx.type_of(exponent), U8 | U16 | U32 | U64) {
        return power_in(cx, U64, base, exponent);
    }
    if cx.type_of(base) == U64 {
        // A negative power of any base above 1 is zero, but as an `i64` the largest base would pass
        // for -1. So under a negative exponent, 2 stands in for every larger base.
        let zero = scalar_like(cx, 0.0, exponent)?;
        let two = scalar_like(cx, 2.0, base)?;
        let is_negative = compare(cx, Comparison::Less, exponent, zero)?;
        let small_base = combine(cx, Binary::Min, base, two)?;
        base = select(cx, is_negative, small_base, base)?;
    }
    power_in(cx, I64, base, exponent)
}
