//! Options that have a value for each spatial axis.

/// An option with a value for each of `D` spatial axes: one number for all, or an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PerAxis<const D: usize>(pub(crate) [usize; D]);

impl<const D: usize> From<usize> for PerAxis<D> {
    fn from(all: usize) -> Self {
        Self([all; D])
    }
}

impl<const D: usize> From<[usize; D]> for PerAxis<D> {
    fn from(each: [usize; D]) -> Self {
        Self(each)
    }
}
