//! Finding the distinct slices of a tensor.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::hash::{Hash, Hasher};

use bandwise_view::DynView;

use crate::checks::{check_axis, product};
use crate::error::Result;
use crate::number::{Arithmetic, with_number};

/// The order in which distinct slices are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UniqueOrder {
    /// By their values, compared element by element, with NaN last.
    Ascending,
    /// By where they first occur.
    FirstOccurrence,
}

/// The distinct slices along the first axis of a tensor of numbers. All NaNs count as one value,
/// and so do the two zeros.
///
/// But for the inverse, finding them takes memory only for those that are distinct.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unique {
    /// For each distinct slice, the index at which it first occurs.
    pub firsts: Vec<i64>,
    /// For each slice of the tensor, its index among the distinct ones, if that was asked for.
    pub inverse: Vec<i64>,
    /// For each distinct slice, the number of times that it occurs.
    pub counts: Vec<i64>,
}

impl Unique {
    /// Finds the distinct slices of `data`, and the inverse.
    ///
    /// # Errors
    /// If `data` has no axes, is not row-major, or does not hold numbers.
    pub fn of(data: &DynView<'_>, order: UniqueOrder) -> Result<Self> {
        Self::find(data, order, Some(Vec::new()))
    }

    /// Finds the distinct slices of `data`, and leaves the inverse empty.
    ///
    /// # Errors
    /// As for [`of`](Self::of).
    pub fn without_inverse(data: &DynView<'_>, order: UniqueOrder) -> Result<Self> {
        Self::find(data, order, None)
    }

    /// Finds the distinct slices, and fills `inverse` if there is one.
    fn find(data: &DynView<'_>, order: UniqueOrder, mut inverse: Option<Vec<i64>>) -> Result<Self> {
        check_axis("unique", data.shape(), 0)?;
        let slice_count = data.shape()[0];
        let slice_len = product(&data.shape()[1..]);
        let mut unique = Self::default();
        with_number!("unique", data.element_type(), T => {
            let values = data.elements::<T>()?;
            let slice = |index: usize| Slice(&values[index * slice_len..][..slice_len]);

            let mut groups = HashMap::new();
            for index in 0..slice_count {
                let group = *groups.entry(slice(index)).or_insert(unique.firsts.len());
                unique.count(group, index);
                if let Some(inverse) = &mut inverse {
                    inverse.push(group as i64);
                }
            }
            unique.inverse = inverse.unwrap_or_default();

            if order == UniqueOrder::Ascending {
                unique.sort(&|one, other| slice(one).keys().cmp(slice(other).keys()));
            }
            Ok(unique)
        })
    }

    /// Counts the slice at `index` toward a group, which is a known one or the next.
    fn count(&mut self, group: usize, index: usize) {
        if group == self.firsts.len() {
            self.firsts.push(index as i64);
            self.counts.push(0);
        }
        self.counts[group] += 1;
    }

    /// Sorts the distinct slices. `compare` takes two slices by their indices in the tensor.
    fn sort(&mut self, compare: &dyn Fn(usize, usize) -> Ordering) {
        let first_of = |group: usize| self.firsts[group] as usize;
        let mut sorted: Vec<usize> = (0..self.firsts.len()).collect();
        sorted.sort_unstable_by(|&one, &other| compare(first_of(one), first_of(other)));
        self.reorder(&sorted);
    }

    /// Lists the distinct slices in a new order, which is given by their present indices.
    fn reorder(&mut self, order: &[usize]) {
        self.firsts = order.iter().map(|&group| self.firsts[group]).collect();
        self.counts = order.iter().map(|&group| self.counts[group]).collect();

        let mut new_indices = vec![0; order.len()];
        for (new_index, &group) in order.iter().enumerate() {
            new_indices[group] = new_index as i64;
        }
        for group in &mut self.inverse {
            *group = new_indices[*group as usize];
        }
    }
}

/// A slice of the tensor, which is compared and hashed by the sort keys of its elements.
struct Slice<'a, T>(&'a [T]);

impl<'a, T: Arithmetic> Slice<'a, T> {
    fn keys(&self) -> impl Iterator<Item = u64> + use<'a, T> {
        self.0.iter().map(|value| value.sort_key())
    }
}

impl<T: Arithmetic> PartialEq for Slice<'_, T> {
    fn eq(&self, other: &Self) -> bool {
        self.keys().eq(other.keys())
    }
}

impl<T: Arithmetic> Eq for Slice<'_, T> {}

impl<T: Arithmetic> Hash for Slice<'_, T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        for key in self.keys() {
            state.write_u64(key);
        }
    }
}
