//! Placing elements by index. All operands are row-major.

use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, with_bits};
use num_traits::AsPrimitive;

use super::gather::{elements, elements_mut, flat_position, position, product};
use crate::Reduction;
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, with_number};

/// `data` with some parts replaced by `updates`, or combined with them. With an axis, each index
/// places one element along it. Without, the last axis of `indices` holds coordinates of slices.
/// Updates land in order, so the result is the same on every run even where indices repeat.
pub fn scatter(
    axis: Option<usize>,
    reduction: Option<Reduction>,
    [data, indices, updates]: [DynView<'_>; 3],
    output: DynViewMut<'_>,
) -> Result<()> {
    let (shape, picks, of) = (data.shape(), indices.shape(), data.element_type());
    let indices = elements::<i64>(&indices)?;
    let leading = if axis.is_some() { picks } else { &picks[..picks.len() - 1] };
    let depth = if axis.is_some() { shape.len() } else { picks[picks.len() - 1] };
    let len = product(&shape[depth..]);
    let start = |at: usize| {
        let Some(axis) = axis else {
            return Ok(flat_position(&indices[at * depth..][..depth], shape)? * len);
        };
        let (mut rest, mut stride, mut start) = (at, 1, 0);
        for (own, (&count, &size)) in picks.iter().zip(shape).enumerate().rev() {
            start += stride * if own == axis { position(indices[at], size)? } else { rest % count };
            (rest, stride) = (rest / count, stride * size);
        }
        Ok(start)
    };
    let starts = &mut (0..product(leading)).map(start);
    let job = Job { data: &data, updates: &updates, len, starts };
    match reduction {
        None => {
            let job = Job { data: &data.clone().bits(), updates: &updates.clone().bits(), ..job };
            with_bits!(of, T => job.combine::<T>(output.bits(), |_, new| new))
        }
        Some(Reduction::Mean) => {
            let pairs = job.starts.enumerate().map(|(update, start)| Ok((start?, update * len)));
            let mut pairs = pairs.collect::<Result<Vec<_>>>()?;
            pairs.sort_unstable();
            with_number!(of, T => job.average::<T>(&pairs, output))
        }
        Some(reduction) => with_number!(of, T => job.combine::<T>(output, match reduction {
            Reduction::Sum => T::plus,
            Reduction::Product => T::times,
            Reduction::Max => T::larger,
            Reduction::Min => T::smaller,
            Reduction::Mean | Reduction::SumOfSquares => refuse!("scatter", "it cannot combine by {reduction:?}"),
        })),
    }
}

struct Job<'a> {
    data: &'a DynView<'a>,
    updates: &'a DynView<'a>,
    /// The length of one update, and where in the data each starts.
    len: usize,
    starts: &'a mut dyn Iterator<Item = Result<usize>>,
}

impl Job<'_> {
    fn combine<T: Element>(self, output: DynViewMut<'_>, combine: fn(T, T) -> T) -> Result<()> {
        let result = elements_mut::<T>(output)?;
        result.copy_from_slice(elements(self.data)?);
        let updates = elements::<T>(self.updates)?.chunks_exact(self.len);
        for (start, update) in self.starts.zip(updates) {
            let olds = result[start?..].iter_mut();
            olds.zip(update).for_each(|(old, &new)| *old = combine(*old, new));
        }
        Ok(())
    }

    /// `pairs` are the starts in the data and in the updates, in order.
    fn average<T: Arithmetic + AsPrimitive<f64>>(
        self,
        pairs: &[(usize, usize)],
        output: DynViewMut<'_>,
    ) -> Result<()> {
        let (result, updates) = (elements_mut::<T>(output)?, elements::<T>(self.updates)?);
        result.copy_from_slice(elements(self.data)?);
        for group in pairs.chunk_by(|one, other| one.0 == other.0) {
            for (at, old) in result[group[0].0..][..self.len].iter_mut().enumerate() {
                let first = *old;
                let term = |term: usize| {
                    group.get(term.wrapping_sub(1)).map_or(first, |pair| updates[pair.1 + at])
                };
                *old = mean((0..group.len() + 1).map(term), group.len() + 1).unwrap_or_default();
            }
        }
        Ok(())
    }
}

fn mean<T: Arithmetic + AsPrimitive<f64>>(
    terms: impl Iterator<Item = T> + Clone,
    count: usize,
) -> Option<T> {
    if !T::TYPE.is_float() {
        let sum: i128 = terms.map(AsPrimitive::<i128>::as_).sum();
        return T::from_i128(sum.div_euclid(count as i128));
    }
    let (wide, count) = (terms.map(AsPrimitive::<f64>::as_), count as f64);
    let mean = wide.clone().sum::<f64>() / count;
    // The sum of finite terms may overflow where their mean does not.
    T::from_f64(if mean.is_finite() { mean } else { wide.map(|term| term / count).sum() })
}
