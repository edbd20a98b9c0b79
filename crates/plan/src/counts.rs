//! Counting elements as floats, which cannot overflow however large a shape is.

/// The `f32` lanes of a vector, on every instruction set.
pub(crate) const LANES: usize = 16;

/// `count` as a float. It goes through `isize`, since only the signed conversion is one instruction
/// on every target.
#[inline]
pub(crate) fn float(count: usize) -> f64 {
    isize::try_from(count).unwrap_or(isize::MAX) as f64
}

/// The product of `lengths`.
#[inline]
pub(crate) fn product(lengths: impl IntoIterator<Item = usize>) -> f64 {
    lengths.into_iter().map(float).product()
}

/// `len` rounded up to a multiple of `unit`.
#[inline]
pub(crate) fn round_up(len: usize, unit: usize) -> f64 {
    product([len.div_ceil(unit), unit])
}
