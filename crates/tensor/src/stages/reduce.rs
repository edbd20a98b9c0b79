//! Reductions over axes, which stay in the output with length 1.

use bandwise_ops::{self as ops, Reduction, SplitReduction, Tie, with_number};
use bandwise_storage::ElementType;
use bandwise_view::{Shape, ViewMut};

use super::*;

/// A part of a split reduction has at least this many elements, so merging costs next to nothing.
const LEAST_PART: usize = 1024;
const MOST_PARTS: usize = 64;
/// A reduction is split if it has fewer outputs than this, which give a worker only short runs,
const FEW_OUTPUTS: usize = 1024;
/// and at least this many elements.
const MANY_ELEMENTS: usize = 1 << 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fold {
    /// Of `bool`, only the maximum and the minimum exist: any and all.
    Values(Reduction),
    ArgMax(Tie),
    ArgMin(Tie),
}

#[derive(Clone, Debug)]
pub struct Reduce {
    pub name: &'static str,
    pub fold: Fold,
    pub axes: Shape,
    /// The elements that fold into each output.
    pub count: usize,
}

impl Reduce {
    /// For an input of this shape.
    pub fn new(name: &'static str, fold: Fold, axes: &[usize], shape: &[usize]) -> Self {
        // It saturates, as it may if there is no output.
        let count = axes.iter().fold(1usize, |count, &axis| count.saturating_mul(shape[axis]));
        Self { name, fold, axes: Shape::from_slice(axes), count }
    }

    /// Two stages with the same bits, if its outputs are too few to share among workers. Between
    /// them lie partial results, along a new first axis of this length.
    pub fn split(&self, of: ElementType, outputs: usize) -> Option<(usize, [SplitReduce; 2])> {
        let Fold::Values(reduction) = self.fold else { return None };
        let is_small = outputs.saturating_mul(self.count) < MANY_ELEMENTS;
        if of == ElementType::Bool || outputs >= FEW_OUTPUTS || is_small {
            return None;
        }
        let most = (self.count / LEAST_PART).min(MOST_PARTS);
        let parts =
            with_number!(of, T => SplitReduction::<T>::new(reduction, self.count, most).parts());
        let stage = |merges| SplitReduce { whole: self.clone(), reduction, most, merges };
        (parts > 1).then(|| (parts, [stage(false), stage(true)]))
    }
}

impl Stage for Reduce {
    fn name(&self) -> &'static str {
        self.name
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.axes.contains(&axis) { WHOLE_AXIS } else { outputs }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(self.count as f64).for_each(size)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (isa, axes, input, out) =
            (call.isa(), &self.axes[..], call.any_input(0)?, call.any_output()?);
        Ok(match (input.element_type(), self.fold) {
            (ElementType::Bool, Fold::Values(Reduction::Max)) => {
                ops::any(isa, input.typed()?, axes, out.typed()?)
            }
            (ElementType::Bool, _) => ops::all(isa, input.typed()?, axes, out.typed()?),
            (of, fold) => with_number!(of, T => match (fold, input.typed::<T>()?) {
                (Fold::Values(reduction), input) => ops::reduce(isa, reduction, input, axes, out.typed()?),
                (Fold::ArgMax(tie), input) => ops::argmax(isa, input, axes, tie, out.typed()?),
                (Fold::ArgMin(tie), input) => ops::argmin(isa, input, axes, tie, out.typed()?),
            }),
        }?)
    }
}

/// One of the two stages of a [split](Reduce::split) reduction.
#[derive(Clone, Debug)]
pub struct SplitReduce {
    whole: Reduce,
    reduction: Reduction,
    most: usize,
    merges: bool,
}

impl Stage for SplitReduce {
    fn name(&self) -> &'static str {
        self.whole.name
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.merges { outputs } else { self.whole.needs(0, axis - 1, outputs) }
    }

    fn load(&self, size: &[usize]) -> Load {
        let each = if self.merges { self.most } else { self.whole.count / self.most };
        Load::new().operations(each as f64).for_each(size)
    }

    fn scratch_bytes(&self, size: &[usize], _: Operands) -> usize {
        if self.merges { self.most * size.iter().product::<usize>() * size_of::<u64>() } else { 0 }
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (isa, input) = (call.isa(), call.any_input(0)?);
        with_number!(input.element_type(), T => {
            let split = SplitReduction::<T>::new(self.reduction, self.whole.count, self.most);
            let (input, mut output) = (input.typed::<T>()?, call.output::<T>()?);
            if self.merges {
                let mut partials = ViewMut::from_slice(&mut call.scratch()[..input.len()], input.shape())?;
                ops::copy(isa, input, partials.reborrow())?;
                return Ok(split.merge(isa, partials, output)?);
            }
            for (at, part) in call.region()[0].clone().enumerate() {
                split.compute(isa, part, input.clone(), &self.whole.axes, output.reborrow().select(0, at)?)?;
            }
        });
        Ok(())
    }
}
