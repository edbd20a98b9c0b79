//! Reductions over axes, which stay in the output with length 1.

use bandwise_ops::raw::{Search, Split, convert, reduce_any};
use bandwise_ops::{self as ops, Reduction, Tie};
use bandwise_storage::ElementType;
use bandwise_view::{DynViewMut, Shape};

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
        let split = Split::new(of, reduction, self.count, most);
        let (parts, stage) =
            (split.parts(), |merges| SplitReduce { whole: self.clone(), split, most, merges });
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
        let (isa, axes, input, mut out) =
            (call.isa(), &self.axes[..], call.any_input(0)?, call.any_output()?);
        Ok(match (input.element_type(), self.fold) {
            (ElementType::Bool, Fold::Values(Reduction::Max)) => {
                ops::any(isa, input.typed()?, axes, out.typed()?)
            }
            (ElementType::Bool, _) => ops::all(isa, input.typed()?, axes, out.typed()?),
            (_, Fold::Values(reduction)) => reduce_any(isa, reduction, &input, axes, &mut out),
            (_, fold @ (Fold::ArgMax(tie) | Fold::ArgMin(tie))) => {
                Search { largest: fold == Fold::ArgMax(tie), tie }
                    .compute(isa, &input, axes, &mut out)
            }
        }?)
    }
}

/// One of the two stages of a [split](Reduce::split) reduction.
#[derive(Clone, Debug)]
pub struct SplitReduce {
    whole: Reduce,
    split: Split,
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
        let (isa, input, mut output) = (call.isa(), call.any_input(0)?, call.any_output()?);
        if self.merges {
            let order: Shape = (0..input.shape().len()).collect();
            let mut partials =
                DynViewMut::dense(input.element_type(), call.scratch(), input.shape(), &order)?;
            convert(isa, input, partials.reborrow())?;
            return Ok(self.split.merge(isa, partials, output)?);
        }
        let shape = Shape::from_slice(&output.shape()[1..]);
        for (at, part) in call.region()[0].clone().enumerate() {
            let partial = output.reborrow().part(0, at, &shape)?;
            self.split.compute(isa, part, &input, &self.whole.axes, partial)?;
        }
        Ok(())
    }
}
