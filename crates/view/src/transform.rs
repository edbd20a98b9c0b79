//! The copy-free transforms of a layout.

use std::ops::Range;

use smallvec::smallvec;

use crate::error::require;
use crate::shape::is_permutation;
use crate::{Error, Layout, Shape, Slice, Strides, element_count};

impl Layout {
    /// Keeps `count` indices of an axis from `first`, `step` apart. All must lie on the axis.
    #[inline]
    fn keep(&mut self, axis: usize, first: usize, count: usize, step: isize) {
        self.shape[axis] = count;
        if self.is_empty() {
            return;
        }
        self.offset = self.offset.wrapping_add_signed(first as isize * self.strides[axis]);
        if count > 1 {
            self.strides[axis] *= step;
        }
    }

    /// Keeps what lies on each axis of the range that `range` gives for it and its length.
    #[inline]
    pub(crate) fn crop(&mut self, mut range: impl FnMut(usize, usize) -> Range<usize>) {
        for axis in 0..self.rank() {
            let len = self.shape[axis];
            let Range { start, end } = range(axis, len);
            let count = end.min(len).saturating_sub(start);
            if count != len {
                self.keep(axis, start, count, 1);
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
        self.keep(axis, range.start, range.len(), 1);
        Ok(self)
    }

    /// Keeps one index of an axis, and drops the axis.
    ///
    /// # Errors
    /// If there is no such axis, or the index does not lie on it.
    pub fn select(mut self, axis: usize, index: usize) -> Result<Self, Error> {
        require!(
            index < self.axis_len("select", axis)?,
            "select",
            "index {index} does not lie on axis {axis} of shape {:?}",
            self.shape()
        );
        if self.shape[axis] > 1 {
            self.keep(axis, index, 1, 1);
        }
        self.shape.remove(axis);
        self.strides.remove(axis);
        Ok(self)
    }

    /// Slices one axis as NumPy does.
    ///
    /// # Errors
    /// If there is no such axis, or the step is zero.
    pub fn slice(self, axis: usize, slice: impl Into<Slice>) -> Result<Self, Error> {
        self.sliced(axis, slice.into())
    }

    fn sliced(mut self, axis: usize, slice: Slice) -> Result<Self, Error> {
        let len = self.axis_len("slice", axis)?;
        require!(slice.step != 0, "slice", "the step on axis {axis} is zero");
        let (first, count) = slice.resolve(len);
        self.keep(axis, first, count, slice.step);
        Ok(self)
    }

    /// Reverses one axis.
    ///
    /// # Errors
    /// If there is no such axis.
    pub fn flip(mut self, axis: usize) -> Result<Self, Error> {
        let len = self.axis_len("flip", axis)?;
        self.keep(axis, len.saturating_sub(1), len, -1);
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
            (permuted.shape[new], permuted.strides[new]) = (self.shape[old], self.strides[old]);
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
        let next = self.shape.get(axis).map(|&len| self.strides[axis].saturating_mul(len as isize));
        self.shape.insert(axis, 1);
        self.strides.insert(axis, next.unwrap_or(1));
        Ok(self)
    }

    /// Drops an axis of length 1.
    ///
    /// # Errors
    /// If there is no such axis, or its length is not 1.
    pub fn remove_axis(self, axis: usize) -> Result<Self, Error> {
        require!(
            self.axis_len("remove_axis", axis)? == 1,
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
        let mut pairs = self.shape.iter().rev().zip(shape.iter().rev());
        require!(
            self.rank() <= shape.len() && pairs.all(|(&old, &new)| old == new || old == 1),
            "stretch",
            "shape {:?} does not broadcast to {shape:?}",
            self.shape()
        );
        let added = shape.len() - self.rank();
        let mut strides: Strides = smallvec![0; shape.len()];
        for (axis, &len) in self.shape.iter().enumerate() {
            if len == shape[added + axis] {
                strides[added + axis] = self.strides[axis];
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
        if self.is_row_major() || self.deal_strides(shape, &mut reshaped.strides).is_some() {
            return Ok(reshaped);
        }
        Err(Error::NeedsCopy {
            shape: self.shape.to_vec(),
            strides: self.strides.to_vec(),
            target: shape.to_vec(),
        })
    }

    /// From the last axis, cuts each new axis off a run of evenly spaced elements. The run takes
    /// in old axes until the new length divides it.
    fn deal_strides(&self, shape: &[usize], strides: &mut [isize]) -> Option<()> {
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(len, _)| **len != 1);
        let (mut run, mut step) = (1usize, 1isize);
        for (&len, stride) in shape.iter().zip(strides).rev() {
            while !run.is_multiple_of(len) {
                let (&old_len, &old_stride) = old.next()?;
                if run == 1 {
                    step = old_stride;
                } else if step.checked_mul(run as isize) != Some(old_stride) {
                    return None;
                }
                run *= old_len;
            }
            *stride = step;
            run /= len;
            step = step.saturating_mul(len as isize);
        }
        Some(())
    }
}
