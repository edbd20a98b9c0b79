//! Choices whose number depends on the data. All operands are row-major.

use std::cmp::Ordering;

use bandwise_view::{DynView, sort_indices, sort_indices_by};

use super::gather::{elements, product};
use super::top::key;
use crate::Result;
use crate::number::with_number;

/// Writes the coordinates of the elements that are true, in order: a row for each axis of `shape`.
pub fn nonzero(mask: &[bool], shape: &[usize], coordinates: &mut [i64]) {
    let count = coordinates.len() / shape.len().max(1);
    for (column, mut rest) in (0..mask.len()).filter(|&at| mask[at]).enumerate() {
        for (axis, &size) in shape.iter().enumerate().rev() {
            (coordinates[axis * count + column], rest) = ((rest % size) as i64, rest / size);
        }
    }
}

/// The distinct slices along the first axis of a tensor of numbers. All NaNs are one value.
#[derive(Debug, Default)]
pub struct Unique {
    /// Where each first occurs.
    pub firsts: Vec<i64>,
    /// Which of them each slice is.
    pub inverse: Vec<i64>,
    pub counts: Vec<i64>,
}

impl Unique {
    /// In rising order, or else in the order in which they first occur.
    pub fn of(data: &DynView<'_>, sorted: bool) -> Result<Self> {
        let (count, len) = (data.shape()[0], product(&data.shape()[1..]));
        with_number!(data.element_type(), T => {
            let data = elements::<T>(data)?;
            Ok(Self::by(count, sorted, &|one, other| {
                let mut orders = (0..len).map(|at| key(data[one * len + at]).cmp(&key(data[other * len + at])));
                orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
            }))
        })
    }

    fn by(count: usize, sorted: bool, compare: &dyn Fn(usize, usize) -> Ordering) -> Self {
        let mut order: Vec<usize> = (0..count).collect();
        sort_indices_by(&mut order, compare);
        let groups: Vec<_> = order.chunk_by(|&one, &other| compare(one, other).is_eq()).collect();
        let mut places: Vec<usize> = (0..groups.len()).collect();
        if !sorted {
            sort_indices(&mut places, |place| groups[place][0]);
        }
        let mut unique = Self { inverse: vec![0; count], ..Self::default() };
        for (number, group) in (0..).zip(places.iter().map(|&place| groups[place])) {
            unique.firsts.push(group[0] as i64);
            unique.counts.push(group.len() as i64);
            group.iter().for_each(|&at| unique.inverse[at] = number);
        }
        unique
    }
}
