//! The map from a tensor's indices to positions in memory.

use std::cmp::Reverse;
use std::ops::Range;

use smallvec::smallvec;

use crate::error::{invalid, require};
use crate::shape::is_permutation;
use crate::{Error, Shape, Strides, element_count};

/// Where each element of a tensor lies: index `i` is at `offset + Σ i[axis] * strides[axis]`.
///
/// Every layout keeps two invariants, which [`Layout::new`] checks:
/// 1. its lengths other than zero multiply to at most `isize::MAX`;
/// 2. every index maps to a position in `0..isize::MAX`.
///
/// A transform never reaches a position that the layout did not reach before, and none but
/// [`stretch`](Self::stretch) maps two indices to one position.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    pub(crate) shape: Shape,
    pub(crate) strides: Strides,
    pub(crate) offset: usize,
}

impl Clone for Layout {
    /// Copies the lists whole, where a derived clone would push their items one at a time.
    fn clone(&self) -> Self {
        let shape = Shape::from_slice(&self.shape);
        let strides = Strides::from_slice(&self.strides);
        Self { shape, strides, offset: self.offset }
    }
}

impl Layout {
    /// A layout with the given strides and offset, both in elements.
    ///
    /// # Errors
    /// If the ranks differ, or an invariant of [`Layout`] would not hold.
    pub fn new(shape: &[usize], strides: &[isize], offset: usize) -> Result<Self, Error> {
        require!(
            shape.len() == strides.len(),
            "layout",
            "shape {shape:?} and strides {strides:?} differ in rank"
        );
        if element_count(shape)? != 0 {
            let Reach { below, above } = Reach::of(shape, strides);
            require!(
                below <= offset && offset.saturating_add(above) < isize::MAX as usize,
                "layout",
                "shape {shape:?} with strides {strides:?} from offset {offset} leaves memory"
            );
        }
        Ok(Self { shape: Shape::from_slice(shape), strides: Strides::from_slice(strides), offset })
    }

    /// The dense layout in which the last axis varies fastest.
    ///
    /// # Errors
    /// If the shape has too many elements.
    pub fn row_major(shape: &[usize]) -> Result<Self, Error> {
        Self::packed(shape, 0..shape.len())
    }

    /// The dense layout in which axis 1 varies fastest: NHWC memory for an NCHW shape.
    ///
    /// # Errors
    /// If the shape has too many elements.
    pub fn channels_last(shape: &[usize]) -> Result<Self, Error> {
        if shape.len() <= 2 {
            return Self::row_major(shape);
        }
        let spatial_axes = 2..shape.len();
        let batch_axis = 0;
        let channel_axis = 1;
        let order = [batch_axis].into_iter().chain(spatial_axes).chain([channel_axis]);
        Self::packed(shape, order)
    }

    /// The dense layout whose axes lie in memory in `order`, from slowest to fastest.
    ///
    /// # Errors
    /// If `order` does not name each axis once, or the shape has too many elements.
    pub fn dense(shape: &[usize], order: &[usize]) -> Result<Self, Error> {
        require!(
            is_permutation(order, shape.len()),
            "layout",
            "order {order:?} does not name each axis of shape {shape:?} once"
        );
        Self::packed(shape, order.iter().copied())
    }

    /// The dense layout for an `order` that is known to name each axis once.
    fn packed(
        shape: &[usize],
        order: impl DoubleEndedIterator<Item = usize>,
    ) -> Result<Self, Error> {
        element_count(shape)?;
        // The strides are filled in from the fastest axis to the slowest.
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut stride = 1;
        for axis in order.rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1) as isize;
        }
        Ok(Self { shape: Shape::from_slice(shape), strides, offset: 0 })
    }

    /// The length of each axis.
    #[inline]
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The step in elements along each axis. On an axis of length 1 it means nothing.
    #[inline]
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The position of the element whose indices are all zero.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of axes.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    // If `len` and `is_empty` were inlined, every caller would get a vectorised copy of their loops,
    // which is wasted on so few axes.
    #[inline(never)]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether some axis has length zero.
    #[inline(never)]
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The position of an element, or `None` if the index is not one of this shape's.
    #[inline]
    pub fn position(&self, index: &[usize]) -> Option<usize> {
        if index.len() != self.rank() {
            return None;
        }
        if index.iter().zip(&self.shape).any(|(coordinate, len)| coordinate >= len) {
            return None;
        }
        let mut position = self.offset;
        for (&coordinate, &stride) in index.iter().zip(&self.strides) {
            position = position.wrapping_add_signed(coordinate as isize * stride);
        }
        Some(position)
    }

    /// The positions from the lowest that an index reaches to just past the highest.
    pub fn span(&self) -> Range<usize> {
        if self.is_empty() {
            return 0..0;
        }
        let Reach { below, above } = Reach::of(&self.shape, &self.strides);
        self.offset - below..self.offset + above + 1
    }

    /// Whether the elements follow each other in memory with the last axis varying fastest.
    pub fn is_row_major(&self) -> bool {
        let mut expected_stride = 1;
        for (&len, &stride) in self.shape.iter().zip(&self.strides).rev() {
            if len != 1 && stride != expected_stride {
                // An empty layout counts as row-major, whatever its strides.
                return self.is_empty();
            }
            expected_stride *= len as isize;
        }
        true
    }

    /// Whether the elements fill their [`span`](Self::span), in any order.
    pub fn is_dense(&self) -> bool {
        self.is_row_major() || (self.span().len() == self.len() && !self.may_overlap())
    }

    /// Whether two indices might share a position. It is false when each stride steps over all
    /// that the smaller strides reach, as in any slice or permutation of a dense layout.
    pub fn may_overlap(&self) -> bool {
        if self.is_row_major() {
            return false;
        }
        // The axes are taken from the smallest stride up. `reached` is the distance that the axes
        // so far can cover together.
        let mut reached = 0;
        for &axis in self.memory_order().iter().rev() {
            let len = self.shape[axis];
            if len <= 1 {
                continue;
            }
            let stride = self.strides[axis].unsigned_abs();
            if stride <= reached {
                return true;
            }
            reached += stride * (len - 1);
        }
        false
    }

    /// The axes from the largest stride to the smallest, as [`dense`](Self::dense) takes them.
    /// Among equal strides, axes of length 1 come last.
    pub fn memory_order(&self) -> Shape {
        let mut order: Shape = (0..self.rank()).collect();
        order.sort_by_key(|&axis| {
            let is_unit_axis = self.shape[axis] == 1;
            (Reverse(self.strides[axis].unsigned_abs()), is_unit_axis)
        });
        order
    }

    /// The length of an axis, or an error in the name of `operation` if there is no such axis.
    #[inline]
    pub(crate) fn axis_len(&self, operation: &'static str, axis: usize) -> Result<usize, Error> {
        self.shape.get(axis).copied().ok_or_else(|| {
            invalid(operation, format_args!("shape {:?} has no axis {axis}", self.shape()))
        })
    }

    /// Checks that every position lies within data of `len` elements.
    pub(crate) fn check_within(&self, len: usize) -> Result<(), Error> {
        require!(
            self.span().end <= len,
            "view",
            "shape {:?} with strides {:?} from offset {} needs {} elements, but the data has {len}",
            self.shape(),
            self.strides(),
            self.offset,
            self.span().end
        );
        Ok(())
    }
}

/// How far a layout's elements lie, on either side, from the one whose indices are all zero.
pub(crate) struct Reach {
    pub(crate) below: usize,
    pub(crate) above: usize,
}

impl Reach {
    /// Measures the reach in elements. Distances that overflow saturate.
    #[inline]
    pub(crate) fn of(shape: &[usize], strides: &[isize]) -> Self {
        let mut reach = Self { below: 0, above: 0 };
        for (&len, &stride) in shape.iter().zip(strides) {
            let distance = len.saturating_sub(1).saturating_mul(stride.unsigned_abs());
            if stride < 0 {
                reach.below = reach.below.saturating_add(distance);
            } else {
                reach.above = reach.above.saturating_add(distance);
            }
        }
        reach
    }
}
