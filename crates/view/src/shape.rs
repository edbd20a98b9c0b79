use smallvec::{SmallVec, smallvec};

use crate::Error;
use crate::error::require;

/// A length for each axis, or a list of axes. It needs no heap up to rank 6.
pub type Shape = SmallVec<[usize; 6]>;

/// A signed step in elements for each axis. It needs no heap up to rank 6.
pub type Strides = SmallVec<[isize; 6]>;

/// The number of elements in a shape.
///
/// # Errors
/// If the lengths other than zero multiply to more than `isize::MAX`.
pub fn element_count(shape: &[usize]) -> Result<usize, Error> {
    let count = shape.iter().try_fold(1usize, |count, &len| count.checked_mul(len.max(1)));
    match count {
        Some(count) if count <= isize::MAX as usize => {
            Ok(if shape.contains(&0) { 0 } else { count })
        }
        _ => Err(Error::TooLarge { shape: shape.to_vec() }),
    }
}

/// The product of some lengths. Written out, it would be vectorised anew at each place.
#[inline(never)]
pub fn product(lengths: &[usize]) -> usize {
    lengths.iter().product()
}

/// The shape to which both shapes stretch, by NumPy's rules.
///
/// # Errors
/// If two matching axes, counted from the last, differ and neither is 1.
pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Result<Shape, Error> {
    let mut common: Shape = smallvec![1; left.len().max(right.len())];
    for shape in [left, right] {
        for (common, &len) in common.iter_mut().rev().zip(shape.iter().rev()) {
            if *common == 1 {
                *common = len;
            }
            require!(
                len == 1 || len == *common,
                "broadcast",
                "shapes {left:?} and {right:?} do not match: {common} and {len} differ and \
                 neither is 1"
            );
        }
    }
    Ok(common)
}

/// Whether `axes` names each axis of a shape of this rank once.
pub(crate) fn is_permutation(axes: &[usize], rank: usize) -> bool {
    let mut seen: SmallVec<[bool; 16]> = smallvec![false; rank];
    axes.len() == rank
        && axes.iter().all(|&axis| axis < rank && !std::mem::replace(&mut seen[axis], true))
}
