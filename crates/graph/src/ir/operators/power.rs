//! Powers, whose exponent may have values that the type of the base cannot hold.

use bandwise_storage::ElementType::{F32, F64, I64, U8, U16, U32, U64};

use super::elementwise::is_known_scalar;
use super::*;

pub(super) fn power(cx: &mut Lowering) -> Lowered {
    let (base, exponent) = (cx.input(0), cx.input(1));
    let (of, by) = (cx.type_of(base), cx.type_of(exponent));
    let known = if is_known_scalar(cx, exponent) { cx.scalar::<f64>(1)? } else { None };
    // Past 2^24, a known integer may have been rounded on its way to `f64`.
    let is_single = |known: f64| known.abs() <= 16_777_216.0 && f64::from(known as f32) == known;
    let fits_single = by == F32 || by.size() <= 2 || known.is_some_and(is_single);
    let result = match known.filter(|_| cx.shape(1).len() <= cx.shape(0).len()) {
        Some(1.0) => base,
        Some(2.0) => combine(cx, Binary::Mul, base, base)?,
        Some(3.0) => {
            let square = combine(cx, Binary::Mul, base, base)?;
            combine(cx, Binary::Mul, square, base)?
        }
        _ if of == by || of.is_float() && fits_single => power_in(cx, of, base, exponent)?,
        _ if by.is_float() || of.is_float() && by.size() < 8 => power_in(cx, F64, base, exponent)?,
        _ if of.is_float() => by_long_integer(cx, base, exponent)?,
        _ => of_integers(cx, base, exponent)?,
    };
    cast(cx, result, of)
}

fn power_in(cx: &mut Lowering, common: ElementType, base: Id, exponent: Id) -> Lowered {
    let (base, exponent) = (cast(cx, base, common)?, cast(cx, exponent, common)?);
    combine(cx, Binary::Pow, base, exponent)
}

/// An `f64` lacks 11 bits of a 64-bit exponent, so those get a power of their own. Both parts have
/// the exponent's sign, so the product is never zero times infinity.
fn by_long_integer(cx: &mut Lowering, base: Id, exponent: Id) -> Lowered {
    let unit = number(cx, 2048.0, exponent)?;
    let low = combine(cx, Binary::Rem, exponent, unit)?;
    let high = combine(cx, Binary::Sub, exponent, low)?;
    let (low, high) = (power_in(cx, F64, base, low)?, power_in(cx, F64, base, high)?);
    combine(cx, Binary::Mul, high, low)
}

/// In the 64-bit type that holds the exponent. The low bits of a power need only those of the base.
fn of_integers(cx: &mut Lowering, mut base: Id, exponent: Id) -> Lowered {
    if matches!(cx.type_of(exponent), U8 | U16 | U32 | U64) {
        return power_in(cx, U64, base, exponent);
    }
    if cx.type_of(base) == U64 {
        // The largest base would pass for -1, whose reciprocal is not zero.
        let (zero, two) = (number(cx, 0.0, exponent)?, number(cx, 2.0, base)?);
        let inverts =
            emit(cx, Function::Compare(Comparison::Less), &[exponent, zero], ElementType::Bool)?;
        let small = combine(cx, Binary::Min, base, two)?;
        base = emit(cx, Function::Select, &[inverts, small, base], U64)?;
    }
    power_in(cx, I64, base, exponent)
}
