//! The copy-free transforms of a layout.

use std::ops::Range;

use smallvec::smallvec;

use crate::error::require;
use crate::shape::is_permutation;
use crate::slice::Selection;
use crate::{Error, Layout, Shape, Slice, Strides, element_count};

impl Layout {
    /// Keeps the selected indices of an axis.
    #[inline]
    fn keep(&mut self, axis: usize, selection: Selection) {
        let Selection { first, count, step } = selection;
        self.shape[axis] = count;
        if self.is_empty() {
            return;
        }
        self.offset = self.offset.wrapping_add_signed(first as isize * self.strides[axis]);
        if count > 1 {
            self.strides[axis] *= step;
        }
    }

    /// Keeps `range_of(axis, len)` of each axis, clipped to the axis.
    #[inline]
    pub(crate) fn crop(&mut self, mut range_of: impl FnMut(usize, usize) -> Range<usize>) {
        for axis in 0..self.rank() {
            let len = self.shape[axis];
            let Range { start, end } = range_of(axis, len);
            let count = end.min(len).saturating_sub(start);
            if count != len {
                self.keep(axis, Selection::adjacent(start, count));
            }
        }
    }

    /// Keeps a range of one axis.
    ///
    /// # Errors
    /// If there is no such axis, or the range does not lie on it.
    pub fn narrow(mut self, axis: usize, range: Range<usize>) -> Result<Self, Error> {
        let len = self.axis_len("narrow", axis)?;
        require!(
            range.start <= range.end && range.end <= len,
            "narrow",
            "{range:?} does not lie on axis {axis} of shape {:?}",
            self.shape()
        );
        self.keep(axis, Selection::adjacent(range.start, range.len()));
        Ok(self)
    }

    /// Keeps one index of an axis, and drops the axis.
    ///
    /// # Errors
    /// If there is no such axis, or the index does not lie on it.
    pub fn select(mut self, axis: usize, index: usize) -> Result<Self, Error> {
        let len = self.axis_len("select", axis)?;
        require!(
            index < len,
            "select",
            "index {index} does not lie on axis {axis} of shape {:?}",
            self.shape()
        );
        if len > 1 {
            self.keep(axis, Selection::adjacent(index, 1));
        }
        self.shape.remove(axis);
        self.strides.remove(axis);
        Ok(self)
    }

    /// Slices one axis as NumPy does.
    ///
    /// # Errors
    /// If there is no such axis, or the step is zero.
    pub fn slice(mut self, axis: usize, slice: impl Into<Slice>) -> Result<Self, Error> {
        let slice = slice.into();
        let len = self.axis_len("slice", axis)?;
        require!(slice.step != 0, "slice", "the step on axis {axis} is zero");
        self.keep(axis, slice.resolve(len));
        Ok(self)
    }

    /// Reverses one axis.
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn flip(mut self, axis: usize) -> Result<Self, Error> {
        let len = self.axis_len("flip", axis)?;
        self.keep(axis, Selection { first: len.saturating_sub(1), count: len, step: -1 });
        Ok(self)
    }

    /// Reorders the axes: new axis `i` is old axis `axes[i]`.
    ///
    /// # Errors
    /// If `axes` does not name each axis once.
    pub fn permute(self, axes: &[usize]) -> Result<Self, Error> {
        require!(
            is_permutation(axes, self.rank()),
            "permute",
            "{axes:?} does not name each axis of shape {:?} once",
            self.shape()
        );
        let mut permuted = self.clone();
        for (new, &old) in axes.iter().enumerate() {
            permuted.shape[new] = self.shape[old];
            permuted.strides[new] = self.strides[old];
        }
        Ok(permuted)
    }

    /// Exchanges two axes.
    ///
    /// # Errors
    /// If either axis does not exist.
    pub fn transpose(mut self, first: usize, second: usize) -> Result<Self, Error> {
        self.axis_len("transpose", first.max(second))?;
        self.shape.swap(first, second);
        self.strides.swap(first, second);
        Ok(self)
    }

    /// Adds an axis of length 1, which becomes axis `axis`.
    ///
    /// # Errors
    /// If `axis` is greater than the rank.
    pub fn insert_axis(mut self, axis: usize) -> Result<Self, Error> {
        require!(
            axis <= self.rank(),
            "insert_axis",
            "shape {:?} has no place for an axis {axis}",
            self.shape()
        );
        // The new axis steps over the whole of the next one, as it would in a row-major layout.
        let stride = match self.shape.get(axis) {
            Some(&next_len) => self.strides[axis].saturating_mul(next_len as isize),
            None => 1,
        };
        self.shape.insert(axis, 1);
        self.strides.insert(axis, stride);
        Ok(self)
    }

    /// Drops an axis of length 1.
    ///
    /// # Errors
    /// If there is no such axis, or its length is not 1.
    pub fn remove_axis(self, axis: usize) -> Result<Self, Error> {
        let len = self.axis_len("remove_axis", axis)?;
        require!(
            len == 1,
            "remove_axis",
            "axis {axis} of shape {:?} does not have length 1",
            self.shape()
        );
        self.select(axis, 0)
    }

    /// Broadcasts to `shape` by NumPy's rules, with a stride of zero on each stretched axis.
    ///
    /// # Errors
    /// If an axis, counted from the last, is neither 1 nor the length asked for, or `shape` has
    /// a lower rank or too many elements.
    pub fn stretch(self, shape: &[usize]) -> Result<Self, Error> {
        if self.shape() == shape {
            return Ok(self);
        }
        element_count(shape)?;
        // Shapes are aligned at their last axes.
        let mut matched_lens = self.shape.iter().rev().zip(shape.iter().rev());
        let lens_fit = matched_lens.all(|(&old, &new)| old == new || old == 1);
        require!(
            self.rank() <= shape.len() && lens_fit,
            "stretch",
            "shape {:?} does not broadcast to {shape:?}",
            self.shape()
        );

        let added_axes = shape.len() - self.rank();
        let mut strides: Strides = smallvec![0; shape.len()];
        for (axis, &len) in self.shape.iter().enumerate() {
            if len == shape[added_axes + axis] {
                strides[added_axes + axis] = self.strides[axis];
            }
        }
        Ok(Self { shape: Shape::from_slice(shape), strides, offset: self.offset })
    }

    /// Gives the same elements, in row-major order, another shape.
    ///
    /// # Errors
    /// If the numbers of elements differ, or with [`Error::NeedsCopy`] if axes that would merge
    /// do not follow each other in memory.
    pub fn reshape(self, shape: &[usize]) -> Result<Self, Error> {
        let mut reshaped = Self::row_major(shape)?;
        require!(
            reshaped.len() == self.len(),
            "reshape",
            "shape {:?} has {} elements, but {shape:?} has {}",
            self.shape(),
            self.len(),
            reshaped.len()
        );
        reshaped.offset = self.offset;
        if self.is_row_major() {
            return Ok(reshaped);
        }

        let Some(strides) = self.strides_for(shape) else {
            return Err(Error::NeedsCopy {
                shape: self.shape.to_vec(),
                strides: self.strides.to_vec(),
                target: shape.to_vec(),
            });
        };
        Ok(Self { strides, ..reshaped })
    }

    /// The strides with which `shape` visits this layout's elements in the same order, if any do.
    /// The shape must have as many elements as the layout, and at least one.
    ///
    /// Both shapes are walked from their last axes. Old axes are gathered into a run of evenly
    /// spaced elements until the next new length divides the run's length, and that new axis is
    /// then split off the run. An old axis can join a run only if its stride steps over exactly
    /// the whole run. Otherwise one new axis would need two different strides.
    fn strides_for(&self, shape: &[usize]) -> Option<Strides> {
        let mut old_axes = (0..self.rank()).rev().filter(|&axis| self.shape[axis] != 1);
        let mut strides: Strides = smallvec![0; shape.len()];
        let mut run_len = 1usize;
        let mut run_stride = 1isize;

        for (new_axis, &new_len) in shape.iter().enumerate().rev() {
            while !run_len.is_multiple_of(new_len) {
                let old_axis = old_axes.next()?;
                let old_stride = self.strides[old_axis];
                if run_len == 1 {
                    run_stride = old_stride;
                } else if run_stride.checked_mul(run_len as isize) != Some(old_stride) {
                    return None;
                }
                run_len *= self.shape[old_axis];
            }
            strides[new_axis] = run_stride;
            run_len /= new_len;
            run_stride = run_stride.saturating_mul(new_len as isize);
        }
        Some(strides)
    }
}
