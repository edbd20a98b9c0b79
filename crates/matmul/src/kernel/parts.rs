//! Cuts a range into parts of nearly one size.

use std::ops::Range;

/// Cuts `0..len` into the fewest parts of at most `max_len`, as equal as can be, so that there is
/// no thin remainder. The longer parts come first.
///
/// ```
/// use bandwise_matmul::kernel::even_parts;
///
/// assert!(even_parts(13, 6).eq([0..5, 5..9, 9..13]));
/// assert_eq!(even_parts(0, 6).count(), 0);
/// ```
///
/// # Panics
/// If `max_len` is 0 and `len` is not.
#[inline]
pub fn even_parts(len: usize, max_len: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    // The common case of a single part costs no division.
    let mut count = len.min(1);
    let mut short_len = len;
    let mut long_parts = 0;
    if len > max_len {
        count = len.div_ceil(max_len);
        short_len = len / count;
        long_parts = len % count;
    }

    let start_of = move |part: usize| part * short_len + part.min(long_parts);
    (0..count).map(move |part| start_of(part)..start_of(part + 1))
}

/// Cuts `0..len` as [`even_parts`] does, but only at multiples of `unit`, into parts of at most
/// `max_units` units.
#[inline]
pub fn even_parts_in_units(
    len: usize,
    unit: usize,
    max_units: usize,
) -> impl Iterator<Item = Range<usize>> {
    even_parts(len.div_ceil(unit), max_units)
        .map(move |units| units.start * unit..len.min(units.end * unit))
}
