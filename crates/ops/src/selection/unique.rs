//! Finding the distinct slices of a tensor.

use std::cmp::Ordering;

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
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Unique {
    /// For each distinct slice, the index at which it first occurs.
    pub firsts: Vec<i64>,
    /// For each slice of the tensor, its index among the distinct ones.
    pub inverse: Vec<i64>,
    /// For each distinct slice, the number of times that it occurs.
    pub counts: Vec<i64>,
}

impl Unique {
    /// Finds the distinct slices of `data`.
    ///
    /// # Errors
    /// If `data` has no axes, is not row-major, or does not hold numbers.
    pub fn of(data: &DynView<'_>, order: UniqueOrder) -> Result<Self> {
        check_axis("unique", data.shape(), 0)?;
        let slice_count = data.shape()[0];
        let slice_len = product(&data.shape()[1..]);
        with_number!("unique", data.element_type(), T => {
            let values = data.elements::<T>()?;
            let slice = |index: usize| &values[index * slice_len..][..slice_len];
            Ok(Self::by(slice_count, order, &|one, other| compare_slices(slice(one), slice(other))))
        })
    }

    /// Finds the distinct ones among some slices, which `compare` takes by their indices.
    fn by(
        slice_count: usize,
        order: UniqueOrder,
        compare: &dyn Fn(usize, usize) -> Ordering,
    ) -> Self {
        // The sort is stable, so each group of equal slices starts with its first occurrence.
        let mut sorted: Vec<usize> = (0..slice_count).collect();
        sorted.sort_by(|&one, &other| compare(one, other));
        let groups = sorted.chunk_by(|&one, &other| compare(one, other).is_eq()).collect();
        Self::from_groups(slice_count, order, groups)
    }

    /// Describes `groups` of equal slices, which are in ascending order.
    fn from_groups(slice_count: usize, order: UniqueOrder, mut groups: Vec<&[usize]>) -> Self {
        if order == UniqueOrder::FirstOccurrence {
            groups.sort_unstable_by_key(|group| group[0]);
        }
        let mut unique = Self { inverse: vec![0; slice_count], ..Self::default() };
        for (group_index, group) in groups.into_iter().enumerate() {
            unique.firsts.push(group[0] as i64);
            unique.counts.push(group.len() as i64);
            for &slice in group {
                unique.inverse[slice] = group_index as i64;
            }
        }
        unique
    }
}

fn compare_slices<T: Arithmetic>(one: &[T], other: &[T]) -> Ordering {
    one.iter().map(|value| value.sort_key()).cmp(other.iter().map(|value| value.sort_key()))
}
