//! Iteration over one view in row-major order, and the methods that are built on it.
#![allow(unsafe_code)]

use std::iter::FusedIterator;

use crate::merge::{RunOffsets, VisitOrder};
use crate::{Run, View};

/// The elements of a [`View`] in row-major order.
#[derive(Debug, Clone)]
pub struct Iter<'a, T> {
    view: View<'a, T>,
    /// What is left of the run that is being read.
    current_run: Run<'a, T>,
    /// Where the runs after the current one start.
    later_runs: RunOffsets<1>,
}

impl<'a, T> View<'a, T> {
    /// The elements in row-major order.
    pub fn iter(&self) -> Iter<'a, T> {
        let later_runs = RunOffsets::new(self.shape(), [self.strides()], VisitOrder::RowMajor);
        // The current run starts empty, so that the first call of `next` fetches a real one.
        // SAFETY: the run has no elements.
        let current_run = unsafe { Run::new(self.as_ptr(), 0, 0) };
        Iter { view: self.clone(), current_run, later_runs }
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec(&self) -> Vec<T>
    where
        T: Clone,
    {
        match self.as_slice() {
            Some(elements) => elements.to_vec(),
            None => self.iter().cloned().collect(),
        }
    }
}

impl<'a, T> Iterator for Iter<'a, T> {
    type Item = &'a T;

    #[inline]
    fn next(&mut self) -> Option<&'a T> {
        if self.current_run.len() == 0 {
            let [offset] = self.later_runs.next()?;
            let [stride] = self.later_runs.run_strides;
            let first = self.view.as_ptr().wrapping_offset(offset);
            // SAFETY: the offset, the length and the stride come from this view's layout.
            self.current_run = unsafe { Run::new(first, self.later_runs.run_len, stride) };
        }
        self.current_run.next()
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        let len = self.current_run.len() + self.later_runs.len() * self.later_runs.run_len;
        (len, Some(len))
    }
}

impl<T> ExactSizeIterator for Iter<'_, T> {}
impl<T> FusedIterator for Iter<'_, T> {}

impl<'a, T> IntoIterator for &View<'a, T> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

impl<'a, T> IntoIterator for View<'a, T> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}

/// Views are equal when their shapes and elements are, whatever their strides.
impl<T: PartialEq> PartialEq for View<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.shape() == other.shape() && self.iter().eq(other.iter())
    }
}

impl<T: Eq> Eq for View<'_, T> {}
