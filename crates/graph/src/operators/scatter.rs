//! Operations that place elements by index.

use bandwise_storage::{Element, with_element_type};
use num_traits::{AsPrimitive, FromPrimitive};

use crate::compile::Site;
use crate::error::{Fault, ensure, fail};
use crate::op::Reduction;
use crate::operators::Lowered;
use crate::operators::index::{flat_position, indices, product, selected_shape};
use crate::operators::number::{Number, with_number};
use crate::step::{Call, Need, Step};

pub(super) fn scatter_nd(site: &mut Site, reduction: Option<Reduction>) -> Lowered {
    let (data, updates) = (site.shape(0), site.shape(2));
    let expected = selected_shape(&data, &site.shape(1), 0)?;
    ensure!(updates == expected, "the updates have shape {updates:?}, but must have {expected:?}");
    let inputs = [site.input(0), indices(site)?, site.input(2)];
    site.finish_with(ScatterNd(reduction), &inputs, &data)
}

#[derive(Debug)]
struct ScatterNd(Option<Reduction>);

impl Step for ScatterNd {
    fn kind(&self) -> &'static str {
        "ScatterNd"
    }

    fn need(&self) -> Need {
        Need::RowMajor
    }

    fn run(&self, call: Call) -> Lowered {
        let of = call.inputs[0].element_type();
        match self.0 {
            None => with_element_type!(of, T => scatter::<T>(call, |_, new| new)),
            Some(Reduction::Mean) if of.is_float() => {
                with_number!(of, T => scatter_mean::<T>(call, float_mean))
            }
            Some(Reduction::Mean) => with_number!(of, T => scatter_mean::<T>(call, integer_mean)),
            Some(reduction) => with_number!(of, T => scatter::<T>(call, match reduction {
                Reduction::Sum => T::plus,
                Reduction::Product => T::times,
                Reduction::Max => T::larger,
                Reduction::Min => T::smaller,
                _ => fail!("it cannot combine by {reduction:?}"),
            })),
        }
    }
}

/// The length of one update, and where in the data each update starts.
fn targets<'a>(
    call: &Call<'a, '_>,
) -> Result<(usize, impl Iterator<Item = Result<usize, Fault>> + use<'a>), Fault> {
    let (shape, picks) = (call.inputs[0].shape(), call.inputs[1].shape());
    let (depth, count) = (picks[picks.len() - 1], product(&picks[..picks.len() - 1]));
    let (len, indices): (_, &'a [i64]) = (product(&shape[depth..]), call.slice(1)?);
    let start = move |at: usize| Ok(flat_position(&indices[at * depth..][..depth], shape)? * len);
    Ok((len, (0..count).map(start)))
}

/// Updates land in order, so the result is the same on every run even where indices repeat.
fn scatter<T: Element>(mut call: Call, combine: fn(T, T) -> T) -> Lowered {
    let (len, starts) = targets(&call)?;
    let (data, updates) = (call.slice::<T>(0)?, call.slice::<T>(2)?);
    let result = call.output_slice::<T>()?;
    result.copy_from_slice(data);
    for (start, update) in starts.zip(updates.chunks_exact(len)) {
        result[start?..].iter_mut().zip(update).for_each(|(old, &new)| *old = combine(*old, new));
    }
    Ok(())
}

fn scatter_mean<T: Element>(mut call: Call, mean: fn(&[T]) -> T) -> Lowered {
    let (len, starts) = targets(&call)?;
    let pairs = starts.enumerate().map(|(update, start)| Ok((start?, update * len)));
    let mut pairs = pairs.collect::<Result<Vec<_>, Fault>>()?;
    pairs.sort_unstable();
    let (data, updates) = (call.slice::<T>(0)?, call.slice::<T>(2)?);
    let result = call.output_slice::<T>()?;
    result.copy_from_slice(data);
    let mut terms = Vec::new();
    for group in pairs.chunk_by(|one, other| one.0 == other.0) {
        for (at, old) in result[group[0].0..][..len].iter_mut().enumerate() {
            terms.clear();
            terms.extend([*old].into_iter().chain(group.iter().map(|pair| updates[pair.1 + at])));
            *old = mean(&terms);
        }
    }
    Ok(())
}

fn float_mean<T: Element + AsPrimitive<f64> + FromPrimitive>(terms: &[T]) -> T {
    let (wide, count) = (terms.iter().map(|term| term.as_()), terms.len() as f64);
    let mean = wide.clone().sum::<f64>() / count;
    // The sum of finite terms may overflow where their mean does not.
    let mean = if mean.is_finite() { mean } else { wide.map(|term| term / count).sum() };
    T::from_f64(mean).unwrap_or_default()
}

fn integer_mean<T: Element + AsPrimitive<i128> + FromPrimitive>(terms: &[T]) -> T {
    let sum: i128 = terms.iter().map(|term| term.as_()).sum();
    T::from_i128(sum.div_euclid(terms.len() as i128)).unwrap_or_default()
}
