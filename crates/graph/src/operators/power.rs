//! Powers, whose exponent may have values that the type of the base cannot hold.

use bandwise_storage::ElementType::{self, F32, F64, I64, U8, U16, U32, U64};

use crate::compile::Site;
use crate::error::Fault;
use crate::net::Id;
use crate::operators::Lowered;
use crate::operators::elementwise::{
    Binary, Compare, Comparison, Select, cast, combine, emit, is_known_scalar, number,
};

pub(super) fn power(site: &mut Site) -> Lowered {
    let (base, exponent) = (site.input(0), site.input(1));
    let (of, by) = (site.type_of(base), site.type_of(exponent));
    let known = if is_known_scalar(site, exponent) { site.scalar::<f64>(1)? } else { None };
    // Past 2^24, a known integer may have been rounded on its way to `f64`.
    let is_single = |known: f64| known.abs() <= 16_777_216.0 && f64::from(known as f32) == known;
    let fits_single = by == F32 || by.size() <= 2 || known.is_some_and(is_single);
    let result = match known.filter(|_| site.shape(1).len() <= site.shape(0).len()) {
        Some(1.0) => base,
        Some(2.0) => combine(site, Binary::Mul, base, base)?,
        Some(3.0) => {
            let square = combine(site, Binary::Mul, base, base)?;
            combine(site, Binary::Mul, square, base)?
        }
        _ if of == by || of.is_float() && fits_single => power_in(site, of, base, exponent)?,
        _ if by.is_float() || of.is_float() && by.size() < 8 => {
            power_in(site, F64, base, exponent)?
        }
        _ if of.is_float() => by_long_integer(site, base, exponent)?,
        _ => of_integers(site, base, exponent)?,
    };
    let result = cast(site, result, of)?;
    site.finish(result)
}

fn power_in(site: &mut Site, common: ElementType, base: Id, exponent: Id) -> Result<Id, Fault> {
    let (base, exponent) = (cast(site, base, common)?, cast(site, exponent, common)?);
    combine(site, Binary::Pow, base, exponent)
}

/// An `f64` lacks 11 bits of a 64-bit exponent, so those get a power of their own. Both parts have
/// the exponent's sign, so the product is never zero times infinity.
fn by_long_integer(site: &mut Site, base: Id, exponent: Id) -> Result<Id, Fault> {
    let unit = number(site, 2048.0, exponent)?;
    let low = combine(site, Binary::Rem, exponent, unit)?;
    let high = combine(site, Binary::Sub, exponent, low)?;
    let (low, high) = (power_in(site, F64, base, low)?, power_in(site, F64, base, high)?);
    combine(site, Binary::Mul, high, low)
}

/// In the 64-bit type that holds the exponent. The low bits of a power need only those of the base.
fn of_integers(site: &mut Site, mut base: Id, exponent: Id) -> Result<Id, Fault> {
    if matches!(site.type_of(exponent), U8 | U16 | U32 | U64) {
        return power_in(site, U64, base, exponent);
    }
    if site.type_of(base) == U64 {
        // The largest base would pass for -1, whose reciprocal is not zero.
        let (zero, two) = (number(site, 0.0, exponent)?, number(site, 2.0, base)?);
        let inverts = emit(site, Compare(Comparison::Less), &[exponent, zero], ElementType::Bool)?;
        let small = combine(site, Binary::Min, base, two)?;
        base = emit(site, Select, &[inverts, small, base], U64)?;
    }
    power_in(site, I64, base, exponent)
}
