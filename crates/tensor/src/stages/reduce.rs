//! Reductions over axes, which stay in the output with length 1.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_ops::dynamic::{self, DynSplitReduction};
use bandwise_ops::{self as ops, Reduction, Tie};
use bandwise_storage::ElementType;
use bandwise_view::{DynViewMut, Shape};

/// A reduction is split only if it has fewer outputs than this. Sharing so few outputs would give
/// each worker only short runs of the input.
const FEW_OUTPUTS: usize = 1024;
/// A reduction is split only if its input has at least this many elements.
const MANY_ELEMENTS: usize = 1 << 17;
/// A part of a split reduction has at least this many elements, so merging costs next to nothing.
const MIN_PART_LEN: usize = 1024;
/// The most parts into which a reduction is split.
const MAX_PARTS: usize = 64;

/// What a reduction makes of the elements that fold into one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// A value of the elements' type. Of `bool`, only the maximum and the minimum exist, which are
    /// "any" and "all".
    Values(Reduction),
    /// The `i64` index of the largest element.
    ArgMax(Tie),
    /// The `i64` index of the smallest element.
    ArgMin(Tie),
}

/// A reduction of one input over some axes, which stay in the output with length 1.
#[derive(Clone, Debug)]
pub struct Reduce {
    /// What errors and explanations call the stage.
    pub name: &'static str,
    /// What the reduction computes.
    pub fold: Fold,
    /// The axes that are reduced.
    pub axes: Shape,
    /// The number of elements that fold into each output.
    pub count: usize,
}

/// A [`Reduce`] split into two stages, which together give the same bits. The first stage has more
/// outputs to share among workers: the partial results, which lie along a new first axis.
#[derive(Clone, Debug)]
pub struct ReductionSplit {
    /// The length of that new axis.
    pub parts: usize,
    /// The stage from the input to the partial results.
    pub partial: PartialReduce,
    /// The stage from the partial results to the output.
    pub merge: MergePartials,
}

impl Reduce {
    /// A reduction over `axes` of an input that has this `shape`.
    ///
    /// # Panics
    /// If the shape lacks one of the axes.
    pub fn new(name: &'static str, fold: Fold, axes: &[usize], shape: &[usize]) -> Self {
        // The count can overflow if another axis is empty, and then there is no output to compute.
        let count = axes.iter().map(|&axis| shape[axis]).fold(1, usize::saturating_mul);
        Self { name, fold, axes: Shape::from_slice(axes), count }
    }

    /// Splits a long reduction whose `outputs` are too few to share among workers. The result is
    /// `None` for any other reduction.
    pub fn split(&self, element_type: ElementType, outputs: usize) -> Option<ReductionSplit> {
        let Fold::Values(reduction) = self.fold else { return None };
        let is_small = outputs.saturating_mul(self.count) < MANY_ELEMENTS;
        if element_type == ElementType::Bool || outputs >= FEW_OUTPUTS || is_small {
            return None;
        }

        let max_parts = (self.count / MIN_PART_LEN).min(MAX_PARTS);
        let kernel = DynSplitReduction::new(element_type, reduction, self.count, max_parts);
        let parts = kernel.parts();
        if parts <= 1 {
            return None;
        }
        Some(ReductionSplit {
            parts,
            partial: PartialReduce { whole: self.clone(), kernel, max_parts },
            merge: MergePartials { name: self.name, kernel, max_parts },
        })
    }
}

impl Stage for Reduce {
    fn name(&self) -> &'static str {
        self.name
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.axes.contains(&axis) { WHOLE_AXIS } else { outputs }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(self.count as f64).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let isa = call.isa();
        let axes = &self.axes[..];
        let input = call.any_input(0)?;
        let out = call.any_output()?;

        let is_mask = input.element_type() == ElementType::Bool;
        match self.fold {
            Fold::Values(Reduction::Max) if is_mask => {
                ops::any(isa, input.typed()?, axes, out.typed()?)?;
            }
            // The only other reduction of a mask is its minimum.
            _ if is_mask => ops::all(isa, input.typed()?, axes, out.typed()?)?,
            Fold::Values(reduction) => dynamic::reduce(isa, reduction, &input, axes, out)?,
            Fold::ArgMax(tie) => dynamic::argmax(isa, &input, axes, tie, out)?,
            Fold::ArgMin(tie) => dynamic::argmin(isa, &input, axes, tie, out)?,
        }
        Ok(())
    }
}

/// The first stage of a [`ReductionSplit`], which reduces each part of the input.
#[derive(Clone, Debug)]
pub struct PartialReduce {
    whole: Reduce,
    kernel: DynSplitReduction,
    max_parts: usize,
}

impl Stage for PartialReduce {
    fn name(&self) -> &'static str {
        self.whole.name
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        // The output's first axis runs over the parts, and matches no axis of the input.
        self.whole.needs(input, axis - 1, outputs)
    }

    fn load(&self, size: &[usize]) -> Load {
        let part_len = self.whole.count / self.max_parts;
        Load::new().operations(part_len as f64).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let input = call.any_input(0)?;
        let mut partials = call.any_output()?;
        let partial_shape = Shape::from_slice(&partials.shape()[1..]);
        for (index_in_region, part) in call.region()[0].clone().enumerate() {
            let partial = partials.reborrow().part(0, index_in_region, &partial_shape)?;
            self.kernel.compute(call.isa(), part, &input, &self.whole.axes, partial)?;
        }
        Ok(())
    }
}

/// The second stage of a [`ReductionSplit`], which merges the partial results.
#[derive(Clone, Debug)]
pub struct MergePartials {
    name: &'static str,
    kernel: DynSplitReduction,
    max_parts: usize,
}

impl Stage for MergePartials {
    fn name(&self) -> &'static str {
        self.name
    }

    fn needs(&self, _input: usize, _axis: usize, outputs: Range<usize>) -> Range<usize> {
        outputs
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(self.max_parts as f64).for_each(size)
    }

    /// The scratch holds a copy of the partial results, even if they are of the widest type.
    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        self.max_parts * size.iter().product::<usize>() * size_of::<u64>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let partials = call.any_input(0)?;
        let out = call.any_output()?;

        // The kernel overwrites the partial results, so it is given a copy.
        let shape = partials.shape();
        let row_major: Shape = (0..shape.len()).collect();
        let mut copy =
            DynViewMut::dense(partials.element_type(), call.scratch(), shape, &row_major)?;
        dynamic::cast(call.isa(), partials, copy.reborrow())?;
        Ok(self.kernel.merge(call.isa(), copy, out)?)
    }
}
