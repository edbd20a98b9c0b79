//! Shapes and strides as lists, and the rules for counting and broadcasting them.

use smallvec::{SmallVec, smallvec};

use crate::Error;
use crate::error::require;

/// The highest rank whose lists of axes need no heap.
pub(crate) const INLINE_RANK: usize = 6;

/// A length for each axis, or a list of axes. It needs no heap up to rank 6.
pub type Shape = SmallVec<[usize; INLINE_RANK]>;

/// A signed step in elements for each axis. It needs no heap up to rank 6.
pub type Strides = SmallVec<[isize; INLINE_RANK]>;

/// The number of elements in a shape.
///
/// # Errors
/// If the lengths other than zero multiply to more than `isize::MAX`.
pub fn element_count(shape: &[usize]) -> Result<usize, Error> {
    let mut count = 1usize;
    for &len in shape {
        count = count.saturating_mul(len.max(1));
    }
    if count > isize::MAX as usize {
        return Err(Error::TooLarge { shape: shape.to_vec() });
    }
    Ok(if shape.contains(&0) { 0 } else { count })
}

/// The shape to which both shapes stretch, by NumPy's rules.
///
/// # Errors
/// If two matching axes, counted from the last, differ and neither is 1.
pub fn broadcast_shapes(left: &[usize], right: &[usize]) -> Result<Shape, Error> {
    let mut common_shape: Shape = smallvec![1; left.len().max(right.len())];
    for shape in [left, right] {
        // Shapes are aligned at their last axes.
        for (common_len, &len) in common_shape.iter_mut().rev().zip(shape.iter().rev()) {
            if *common_len == 1 {
                *common_len = len;
            }
            require!(
                len == 1 || len == *common_len,
                "broadcast",
                "shapes {left:?} and {right:?} do not match: {common_len} and {len} differ and \
                 neither is 1"
            );
        }
    }
    Ok(common_shape)
}

/// Whether `axes` names each axis of a shape of this rank once.
pub(crate) fn is_permutation(axes: &[usize], rank: usize) -> bool {
    if axes.len() != rank {
        return false;
    }
    let mut seen: SmallVec<[bool; 16]> = smallvec![false; rank];
    for &axis in axes {
        if axis >= rank || seen[axis] {
            return false;
        }
        seen[axis] = true;
    }
    true
}
