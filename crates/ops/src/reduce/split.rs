//! One long reduction, cut into parts for several workers.

use std::marker::PhantomData;

use bandwise_simd::Isa;
use bandwise_storage::ElementType;
use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use super::job::Job;
use super::reduce_elements;
use crate::cast::cast_erased;
use crate::checks::check_type;
use crate::combine::{Binary, combine_erased};
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::fold::BLOCK;
use crate::number::Number;
use crate::reduction::Reduction;

const OPERATION: &str = "reduce";

/// A reduction cut into parts that can run on different threads. The parts are subtrees of the
/// order in which [`reduce`](super::reduce) works, so the result has the same bits as that of
/// `reduce`, however many parts there are.
///
/// ```
/// use bandwise_ops::{Reduction, SplitReduction};
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut};
///
/// let isa = Isa::best();
/// let values = vec![0.5f32; 10_000];
/// let split = SplitReduction::new(Reduction::Sum, values.len(), 4);
///
/// let mut partials = vec![0.0; split.parts()];
/// for (part, partial) in partials.chunks_mut(1).enumerate() {
///     let partial = ViewMut::from_slice(partial, &[])?;
///     split.compute(isa, part, View::from(&values[..]), &[0], partial)?;
/// }
///
/// let mut sum = [0.0];
/// let partials = ViewMut::from_slice(&mut partials, &[split.parts()])?;
/// split.merge(isa, partials, ViewMut::from_slice(&mut sum, &[])?)?;
/// assert_eq!(sum, [5000.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SplitReduction<T> {
    split: DynSplitReduction,
    element: PhantomData<T>,
}

impl<T: Number> SplitReduction<T> {
    /// Cuts a reduction of `count` elements per output into at most `most_parts` parts, and at
    /// least one. All but the last are equal. A mean of integers stays whole.
    #[must_use]
    pub fn new(reduction: Reduction, count: usize, most_parts: usize) -> Self {
        let split = DynSplitReduction::new(T::TYPE, reduction, count, most_parts);
        Self { split, element: PhantomData }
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

/// A [`SplitReduction`] of a type of number that is known only at run time.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct DynSplitReduction {
    element_type: ElementType,
    reduction: Reduction,
    /// The number of elements that fold into each output.
    count: usize,
    /// The number of those elements in each part but the last.
    part_len: usize,
}

impl DynSplitReduction {
    /// Cuts a reduction into parts, as [`SplitReduction::new`] does.
    #[must_use]
    pub fn new(
        element_type: ElementType,
        reduction: Reduction,
        count: usize,
        most_parts: usize,
    ) -> Self {
        // An exact mean of integers needs wider partial sums than their own type holds.
        let stays_whole = reduction == Reduction::Mean && !element_type.is_float();
        let most_parts = if stays_whole { 1 } else { most_parts.max(1) };

        // A part is a subtree of the fixed order if its number of blocks is a power of two.
        let least_len = count.div_ceil(most_parts).max(BLOCK);
        let part_len = least_len.checked_next_power_of_two().unwrap_or(count);
        Self { element_type, reduction, count, part_len }
    }

    /// The number of parts.
    #[must_use]
    pub fn parts(&self) -> usize {
        self.count.div_ceil(self.part_len).max(1)
    }

    /// Computes one part, as [`SplitReduction::compute`] does.
    ///
    /// # Errors
    /// As for that method, or if a view does not hold the type of number that was split.
    pub fn compute(
        &self,
        isa: Isa,
        part: usize,
        input: &DynView<'_>,
        axes: &[usize],
        mut partial: DynViewMut<'_>,
    ) -> Result<()> {
        check_type(OPERATION, "input", input.element_type(), self.element_type)?;
        check_type(OPERATION, "partial result", partial.element_type(), self.element_type)?;
        let output = Output::from_dyn(&mut partial);
        let job = Job::new(OPERATION, isa, Input::from_dyn(input), axes, output)?;
        if job.count() != self.count {
            refuse!(
                OPERATION,
                "axes {axes:?} of {:?} do not span the {} elements that were split",
                input.shape(),
                self.count
            );
        }
        if part >= self.parts() {
            refuse!(OPERATION, "there is no part {part} among {}", self.parts());
        }

        let start = part * self.part_len;
        let end = self.count.min(start + self.part_len);
        reduce_elements(self.reduction, start..end, job)
    }

    /// Merges the parts, as [`SplitReduction::merge`] does.
    ///
    /// # Errors
    /// As for that method, or if a view does not hold the type of number that was split.
    pub fn merge(
        &self,
        isa: Isa,
        mut partials: DynViewMut<'_>,
        mut output: DynViewMut<'_>,
    ) -> Result<()> {
        check_type(OPERATION, "partial results", partials.element_type(), self.element_type)?;
        check_type(OPERATION, "output", output.element_type(), self.element_type)?;
        let parts = self.parts();
        if partials.shape().split_first() != Some((&parts, output.shape())) {
            refuse!(
                OPERATION,
                "partials {:?} are not {parts} parts of shape {:?}",
                partials.shape(),
                output.shape()
            );
        }

        self.merge_into_first_part(isa, &mut partials)?;
        let merged = partials.view().select(0, 0)?;
        if self.reduction == Reduction::Mean && parts > 1 {
            self.divide_by_count(isa, &merged, output)
        } else {
            cast_erased(isa, Input::from_dyn(&merged), Output::from_dyn(&mut output))
        }
    }

    /// Merges the parts pairwise: neighbours first, then the results two apart, and so on.
    fn merge_into_first_part(&self, isa: Isa, partials: &mut DynViewMut<'_>) -> Result<()> {
        let function = match self.reduction {
            Reduction::Sum | Reduction::Mean | Reduction::SumOfSquares => Binary::Add,
            Reduction::Max => Binary::Max,
            Reduction::Min => Binary::Min,
            Reduction::Product => Binary::Mul,
        };
        let parts = self.parts();
        let mut distance = 1;
        while distance < parts {
            for later_part in (distance..parts).step_by(2 * distance) {
                let (head, tail) = partials.reborrow().split_at(0, later_part)?;
                let mut earlier = head.select(0, later_part - distance)?;
                let later = tail.into_view().select(0, 0)?;
                let later = Some(Input::from_dyn(&later));
                combine_erased(isa, function, None, later, Output::from_dyn(&mut earlier))?;
            }
            distance *= 2;
        }
        Ok(())
    }

    /// Turns merged sums into means. They are floats, since a mean of integers stays whole.
    fn divide_by_count(
        &self,
        isa: Isa,
        sums: &DynView<'_>,
        mut output: DynViewMut<'_>,
    ) -> Result<()> {
        let count_as_f32 = self.count as f32;
        let count_as_f64 = self.count as f64;
        let count: DynView<'_> = match self.element_type {
            ElementType::F32 => View::scalar(&count_as_f32).into(),
            // The only other float that has arithmetic is `f64`.
            _ => View::scalar(&count_as_f64).into(),
        };
        let sums = Some(Input::from_dyn(sums));
        let count = Some(Input::from_dyn(&count));
        combine_erased(isa, Binary::Div, sums, count, Output::from_dyn(&mut output))
    }
}
