//! Reductions over axes.

use bandwise_ops::{self as ops, Number, Reduction, SplitReduction, Tie};
use bandwise_plan::{Load, Plan, Stream};
use bandwise_storage::Element;
use bandwise_view::{Shape, View, ViewMut};
use smallvec::SmallVec;

use super::Executor;
use super::tile::Tile;
use crate::Error;
use crate::error::require;

/// A part of a split reduction has at least this many elements, so merging costs next to nothing.
const LEAST_PART: usize = 1024;
const MOST_PARTS: usize = 64;

type Kernel<'a, T, O> = dyn Fn(View<'_, T>, ViewMut<'_, O>) -> Result<(), ops::Error> + Sync + 'a;

/// `shape` with length one along `axes`.
pub(crate) fn reduced_shape(
    operation: &'static str,
    shape: &[usize],
    axes: &[usize],
) -> Result<Shape, Error> {
    let mut reduced = Shape::from_slice(shape);
    for (index, &axis) in axes.iter().enumerate() {
        require!(axis < shape.len(), operation, "shape {shape:?} has no axis {axis}");
        require!(!axes[..index].contains(&axis), operation, "axes {axes:?} name axis {axis} twice");
        reduced[axis] = 1;
    }
    Ok(reduced)
}

/// `shape` with no entry for `axes`.
pub(crate) fn without_axes(shape: &[usize], axes: &[usize]) -> Shape {
    (0..shape.len()).filter(|axis| !axes.contains(axis)).map(|axis| shape[axis]).collect()
}

pub(crate) fn reduction_name(reduction: Reduction) -> &'static str {
    match reduction {
        Reduction::Sum => "sum",
        Reduction::Mean => "mean",
        Reduction::Max => "max",
        Reduction::Min => "min",
        Reduction::Product => "product",
        _ => "reduce",
    }
}

/// Checks `out`, and gives it the input's rank, so that a tile of it names a tile of the input.
fn with_kept_axes<'a, O>(
    operation: &'static str,
    input: &[usize],
    axes: &[usize],
    out: ViewMut<'a, O>,
) -> Result<ViewMut<'a, O>, Error> {
    let kept = reduced_shape(operation, input, axes)?;
    if out.shape() == &kept[..] {
        return Ok(out);
    }
    let (result, given) = (without_axes(input, axes), out.shape());
    require!(
        given == &result[..],
        operation,
        "input {input:?} over axes {axes:?} gives {result:?}, but the output is {given:?}"
    );
    let mut reduced = (0..input.len()).filter(|axis| axes.contains(axis));
    Ok(reduced.try_fold(out, ViewMut::insert_axis)?)
}

/// The number of elements that fold into each output. It saturates, as it may if there is none.
fn count(shape: &[usize], axes: &[usize]) -> usize {
    axes.iter().fold(1, |count, &axis| count.saturating_mul(shape[axis]))
}

fn reading<T>(elements: f64) -> Load {
    Load::new().bytes(size_of::<T>() as f64).operations(1.0) * elements
}

/// In all of these, `axes` may come in any order, and `out` has the shape of `input`, either
/// without those axes or with length one along them. The kernel of the same name in
/// [`bandwise_ops`] gives the details.
impl Executor {
    /// Reduces `input` over `axes`. One long reduction is shared among workers too.
    ///
    /// # Errors
    /// If an axis is out of range or named twice, or `out` has the wrong shape.
    pub fn reduce<T: Number>(
        &self,
        reduction: Reduction,
        input: View<'_, T>,
        axes: &[usize],
        out: ViewMut<'_, T>,
    ) -> Result<Plan, Error> {
        let name = reduction_name(reduction);
        let out = with_kept_axes(name, input.shape(), axes, out)?;
        let count = count(input.shape(), axes);
        let split = SplitReduction::new(reduction, count, (count / LEAST_PART).min(MOST_PARTS));

        // The planner sees the parts as one more axis, which it cuts if that is cheapest.
        let (mut shape, parts_axis) = (Shape::from_slice(out.shape()), out.rank());
        let mut strides = SmallVec::<[isize; 6]>::from_slice(input.strides());
        let long_axes = axes.iter().filter(|&&axis| input.shape()[axis] > 1);
        shape.push(split.parts());
        strides.push(long_axes.map(|&axis| strides[axis].abs()).fold(2, isize::max));
        let load = reading::<T>(count as f64 / split.parts() as f64);
        let plan = self.plan_stream(&Stream::new(name, &shape, &strides, load));

        if plan.grid().cuts().iter().any(|(axis, _)| *axis == parts_axis) {
            return self.reduce_in_parts(plan, split, input, axes, out);
        }
        Tile::walk(plan, out, &|tile, out| {
            Ok(ops::reduce(self.isa(), reduction, tile.of(&input)?, axes, out)?)
        })
    }

    fn reduce_in_parts<T: Number>(
        &self,
        plan: Plan,
        split: SplitReduction<T>,
        input: View<'_, T>,
        axes: &[usize],
        out: ViewMut<'_, T>,
    ) -> Result<Plan, Error> {
        let rank = out.rank();
        let shape: Shape = [split.parts()].iter().chain(out.shape()).copied().collect();
        let mut scratch = self.scratch::<T>(split.parts() * out.len())?;
        let mut partials = ViewMut::from_slice(&mut scratch, &shape)?;
        let parts_last: Shape = (1..=rank).chain([0]).collect();
        let plan =
            Tile::walk(plan, partials.reborrow().permute(&parts_last)?, &|tile, mut out| {
                let input = tile.of_leading(&input, rank)?;
                for at in 0..out.shape()[rank] {
                    let partial = out.reborrow().select(rank, at)?;
                    split.compute(
                        self.isa(),
                        tile.start(rank) + at,
                        input.clone(),
                        axes,
                        partial,
                    )?;
                }
                Ok(())
            })?;
        split.merge(self.isa(), partials, out)?;
        Ok(plan)
    }

    /// The index of the largest element over `axes`, counted in row-major order among them.
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce), or if `axes` span no element.
    pub fn argmax<T: Number>(
        &self,
        input: View<'_, T>,
        axes: &[usize],
        tie: Tie,
        out: ViewMut<'_, i64>,
    ) -> Result<Plan, Error> {
        self.by_output("argmax", input, axes, out, &|input, out| {
            ops::argmax(self.isa(), input, axes, tie, out)
        })
    }

    /// The index of the smallest element over `axes`, counted in row-major order among them.
    ///
    /// # Errors
    /// As for [`argmax`](Self::argmax).
    pub fn argmin<T: Number>(
        &self,
        input: View<'_, T>,
        axes: &[usize],
        tie: Tie,
        out: ViewMut<'_, i64>,
    ) -> Result<Plan, Error> {
        self.by_output("argmin", input, axes, out, &|input, out| {
            ops::argmin(self.isa(), input, axes, tie, out)
        })
    }

    /// Whether any element over `axes` is true.
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce).
    pub fn any(
        &self,
        input: View<'_, bool>,
        axes: &[usize],
        out: ViewMut<'_, bool>,
    ) -> Result<Plan, Error> {
        self.by_output("any", input, axes, out, &|mask, out| ops::any(self.isa(), mask, axes, out))
    }

    /// Whether every element over `axes` is true.
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce).
    pub fn all(
        &self,
        input: View<'_, bool>,
        axes: &[usize],
        out: ViewMut<'_, bool>,
    ) -> Result<Plan, Error> {
        self.by_output("all", input, axes, out, &|mask, out| ops::all(self.isa(), mask, axes, out))
    }

    /// A reduction in which one worker computes the whole of each output.
    fn by_output<T: Element, O: Element>(
        &self,
        name: &'static str,
        input: View<'_, T>,
        axes: &[usize],
        out: ViewMut<'_, O>,
        kernel: &Kernel<'_, T, O>,
    ) -> Result<Plan, Error> {
        let out = with_kept_axes(name, input.shape(), axes, out)?;
        let load = reading::<T>(count(input.shape(), axes) as f64);
        let plan = self.plan_stream(&Stream::new(name, out.shape(), input.strides(), load));
        Tile::walk(plan, out, &|tile, out| Ok(kernel(tile.of(&input)?, out)?))
    }
}
