//! One long reduction as parts for several workers.

use std::marker::PhantomData;

use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use super::lines::Job;
use super::{Reduction, reduce_elements};
use crate::error::{Result, refuse};
use crate::fold::BLOCK;
use crate::number::Number;
use crate::operand::{Input, Output};
use crate::{Binary, cast::convert, combine::combine_any};

/// A reduction cut into parts that can run on different threads. The parts are subtrees of the
/// fixed shape, so the result has the bits of [`reduce`](super::reduce), however many there are.
///
/// ```
/// use bandwise_ops::{Reduction, SplitReduction};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let (isa, values) = (Isa::best(), vec![0.5f32; 10_000]);
/// let split = SplitReduction::new(Reduction::Sum, values.len(), 4);
/// let mut partials = vec![0.0; split.parts()];
/// for (part, partial) in partials.chunks_mut(1).enumerate() {
///     split.compute(isa, part, View::from(&values[..]), &[0], ViewMut::from_slice(partial, &[])?)?;
/// }
/// let mut sum = [0.0];
/// let partials = ViewMut::from_slice(&mut partials, &[split.parts()])?;
/// split.merge(isa, partials, ViewMut::from_slice(&mut sum, &[])?)?;
/// assert_eq!(sum, [5000.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitReduction<T> {
    split: Split,
    element: PhantomData<T>,
}

impl<T: Number> SplitReduction<T> {
    /// Cuts a reduction of `count` elements per output into at most `most_parts` parts, and at
    /// least one. All but the last are equal. A mean of integers stays whole.
    #[must_use]
    pub fn new(reduction: Reduction, count: usize, most_parts: usize) -> Self {
        Self { split: Split::new(T::TYPE, reduction, count, most_parts), element: PhantomData }
    }

    /// The number of parts.
    #[must_use]
    pub fn parts(&self) -> usize {
        self.split.parts()
    }

    /// Computes one part. Every part takes the whole `input`, and `partial` has the shape of the
    /// final output.
    ///
    /// # Errors
    /// As for [`reduce`](super::reduce), or if there is no such part, or `axes` do not span the
    /// count that was split.
    pub fn compute(
        &self,
        isa: Isa,
        part: usize,
        input: View<'_, T>,
        axes: &[usize],
        partial: ViewMut<'_, T>,
    ) -> Result<()> {
        self.split.compute(isa, part, &input.into(), axes, partial.into())
    }

    /// Merges the parts, which lie along the first axis of `partials` and are overwritten.
    ///
    /// # Errors
    /// If the shape of `partials` is not the number of parts followed by the shape of `output`.
    pub fn merge(&self, isa: Isa, partials: ViewMut<'_, T>, output: ViewMut<'_, T>) -> Result<()> {
        self.split.merge(isa, partials.into(), output.into())
    }
}

/// A [`SplitReduction`] of any type of number, with the same methods.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Split {
    reduction: Reduction,
    count: usize,
    part_len: usize,
}

#[doc(hidden)]
impl Split {
    pub fn new(of: ElementType, reduction: Reduction, count: usize, most_parts: usize) -> Self {
        let whole = reduction == Reduction::Mean && !of.is_float();
        let least = count.div_ceil(if whole { 1 } else { most_parts.max(1) }).max(BLOCK);
        Self { reduction, count, part_len: least.checked_next_power_of_two().unwrap_or(usize::MAX) }
    }

    pub fn parts(&self) -> usize {
        self.count.div_ceil(self.part_len).max(1)
    }

    pub fn compute(
        &self,
        isa: Isa,
        part: usize,
        input: &DynView,
        axes: &[usize],
        mut partial: DynViewMut,
    ) -> Result<()> {
        let job = Job::new("reduce", isa, Input::of(input), axes, Output::of(&mut partial))?;
        let (shape, count) = (input.shape(), self.count);
        if job.count() != count {
            refuse!(
                "reduce",
                "axes {axes:?} of {shape:?} do not span the {count} elements that were split"
            );
        } else if part >= self.parts() {
            refuse!("reduce", "there is no part {part} among {}", self.parts());
        }
        let start = part * self.part_len;
        reduce_elements(self.reduction, start..self.count.min(start + self.part_len), job);
        Ok(())
    }

    /// Merges pairwise into the first part.
    pub fn merge(&self, isa: Isa, mut partials: DynViewMut, mut output: DynViewMut) -> Result<()> {
        let (parts, given, shape) = (self.parts(), partials.shape(), output.shape());
        if given.split_first() != Some((&parts, shape)) {
            refuse!("reduce", "partials {given:?} are not {parts} parts of shape {shape:?}");
        }
        let function = match self.reduction {
            Reduction::Sum | Reduction::Mean | Reduction::SumOfSquares => Binary::Add,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
            Reduction::Product => Binary::Mul,
        };
        for distance in (0..parts.next_power_of_two().ilog2()).map(|level| 1 << level) {
            for at in (distance..parts).step_by(2 * distance) {
                let (earlier, later) = partials.reborrow().split_at(0, at)?;
                let (mut earlier, later) =
                    (earlier.part(0, at - distance, shape)?, later.into_view().part(0, 0, shape)?);
                combine_any(isa, function, [None, Some(&later)], &mut earlier)?;
            }
        }
        let merged = partials.view().part(0, 0, shape)?;
        if self.reduction != Reduction::Mean || parts == 1 {
            return convert(isa, merged, output);
        }
        // Only a mean of floats has several parts.
        let (single, double) = (self.count as f32, self.count as f64);
        let count = match output.element_type() {
            ElementType::F32 => View::scalar(&single).into(),
            _ => View::scalar(&double).into(),
        };
        combine_any(isa, Binary::Div, [Some(&merged), Some(&count)], &mut output)
    }
}
