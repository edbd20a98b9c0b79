//! Reductions over axes.

use bandwise_band::Input;
use bandwise_ops::{Number, Reduction, Tie};
use bandwise_plan::{Grid, Plan, Workers};
use bandwise_storage::{Buffer, Element};
use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut};

use super::Executor;
use crate::Result;
use crate::error::require;
use crate::stages::{Fold, Reduce, ReductionSplit};

/// The position of the parts' results among the inputs of the stage that merges them.
const PARTIAL_RESULTS: usize = 0;

/// Checks `axes`, and gives `shape` with length one along them.
pub(crate) fn reduced_shape(
    operation: &'static str,
    shape: &[usize],
    axes: &[usize],
) -> Result<Shape> {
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

/// What errors call a reduction.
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
    mut out: ViewMut<'a, O>,
) -> Result<ViewMut<'a, O>> {
    let kept = reduced_shape(operation, input, axes)?;
    if out.shape() == &kept[..] {
        return Ok(out);
    }
    let result = without_axes(input, axes);
    let given = out.shape();
    require!(
        given == &result[..],
        operation,
        "input {input:?} over axes {axes:?} gives {result:?}, but the output is {given:?}"
    );
    for axis in 0..input.len() {
        if axes.contains(&axis) {
            out = out.insert_axis(axis)?;
        }
    }
    Ok(out)
}

/// In all of these methods, `axes` may come in any order, and `out` has the shape of `input`,
/// either without those axes or with length one along them. The kernel of the same name in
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
    ) -> Result<Plan> {
        self.fold(reduction_name(reduction), Fold::Values(reduction), input, axes, out)
    }

    /// Finds the index of the largest element over `axes`, counted in row-major order among them.
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce), or if `axes` span no element.
    pub fn argmax<T: Number>(
        &self,
        input: View<'_, T>,
        axes: &[usize],
        tie: Tie,
        out: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        self.fold("argmax", Fold::ArgMax(tie), input, axes, out)
    }

    /// Finds the index of the smallest element over `axes`, counted in row-major order among them.
    ///
    /// # Errors
    /// As for [`argmax`](Self::argmax).
    pub fn argmin<T: Number>(
        &self,
        input: View<'_, T>,
        axes: &[usize],
        tie: Tie,
        out: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        self.fold("argmin", Fold::ArgMin(tie), input, axes, out)
    }

    /// Finds whether any element over `axes` is true.
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce).
    pub fn any(
        &self,
        input: View<'_, bool>,
        axes: &[usize],
        out: ViewMut<'_, bool>,
    ) -> Result<Plan> {
        self.fold("any", Fold::Values(Reduction::Max), input, axes, out)
    }

    /// Finds whether every element over `axes` is true.
    ///
    /// # Errors
    /// As for [`reduce`](Self::reduce).
    pub fn all(
        &self,
        input: View<'_, bool>,
        axes: &[usize],
        out: ViewMut<'_, bool>,
    ) -> Result<Plan> {
        self.fold("all", Fold::Values(Reduction::Min), input, axes, out)
    }

    fn fold<T: Element, O: Element>(
        &self,
        name: &'static str,
        fold: Fold,
        input: View<'_, T>,
        axes: &[usize],
        out: ViewMut<'_, O>,
    ) -> Result<Plan> {
        let out = with_kept_axes(name, input.shape(), axes, out)?;
        let stage = Reduce::new(name, fold, axes, input.shape());
        self.run_reduction(&stage, input.into(), out.into())
    }

    /// Runs a reduction, in parts if that lets workers share it.
    fn run_reduction(
        &self,
        stage: &Reduce,
        input: DynView<'_>,
        out: DynViewMut<'_>,
    ) -> Result<Plan> {
        match stage.split(input.element_type(), out.layout().len()) {
            Some(split) if Workers::current().count > 1 => self.run_split(&split, input, out),
            _ => self.run(stage, &mut [Some(input)], &mut [out]),
        }
    }

    /// Reduces the parts in parallel, and merges them on this thread.
    fn run_split(
        &self,
        split: &ReductionSplit,
        input: DynView<'_>,
        out: DynViewMut<'_>,
    ) -> Result<Plan> {
        let element_type = out.element_type();
        let shape = [&[split.parts], out.shape()].concat();
        let row_major: Shape = (0..shape.len()).collect();
        let mut bytes = Buffer::zeroed(split.parts * out.layout().len() * element_type.size())?;
        let mut partials = DynViewMut::dense(element_type, &mut bytes, &shape, &row_major)?;
        let plan = self.run(&split.partial, &mut [Some(input)], &mut [partials.reborrow()])?;

        let inputs = [Input::new(PARTIAL_RESULTS, partials.view())];
        let scratch = &self.settings().scratch;
        Grid::whole().run(self.isa(), &split.merge, &inputs, &mut [out], scratch)?;
        Ok(plan)
    }
}
