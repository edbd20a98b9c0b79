//! Picking and placing elements by index or by mask.

use bandwise_ops::Reduction;
use bandwise_ops::indexing::{Gather, Scatter, one_hot};
use bandwise_ops::selection::{count_nonzero, masked_select, nonzero};
use bandwise_plan::Plan;
use bandwise_storage::{Element, ElementType};
use bandwise_view::{Shape, View, ViewMut};

use super::checks::{axis_len, check_output};
use super::{Executor, stage_input};
use crate::error::{invalid, require};
use crate::stages::{self, Simple};
use crate::{Error, Result};

/// The shape of an index selection: that of `input`, with that of `index` in place of `axis`.
pub(crate) fn selected_shape(input: &[usize], axis: usize, index: &[usize]) -> Result<Shape> {
    axis_len("index_select", input, axis)?;
    Ok(input[..axis].iter().chain(index).chain(&input[axis + 1..]).copied().collect())
}

/// Checks that `index` has the axes of `input`, and is no longer on any but the indexed one.
fn check_element_index(
    operation: &'static str,
    input: &[usize],
    axis: usize,
    index: &[usize],
) -> Result<()> {
    axis_len(operation, input, axis)?;
    let fits = |other: usize| other == axis || index[other] <= input[other];
    require!(
        index.len() == input.len() && (0..input.len()).all(fits),
        operation,
        "indices {index:?} do not fit data {input:?} on the axes other than {axis}"
    );
    Ok(())
}

/// Makes a kernel's error, such as that for an index out of range, name the caller's `operation`.
fn attributed_to(operation: &'static str, error: Error) -> Error {
    match error {
        Error::Invalid { reason, .. } => Error::Invalid { operation, reason },
        other => other,
    }
}

/// The updates of a scatter, one for each element of an index of this shape.
fn scatter_updates<'a, T>(mut source: View<'a, T>, index: &[usize]) -> Result<View<'a, T>> {
    if source.rank() > 0 {
        for (axis, &len) in index.iter().enumerate() {
            source = source.narrow(axis, 0..len)?;
        }
    }
    Ok(source.stretch(index)?)
}

/// In all of these, a negative index counts from the end. Operands may have any strides, and are
/// used where they lie.
impl Executor {
    /// Picks one element along `axis` for each index. `out` has the shape of `index`.
    ///
    /// # Errors
    /// If the shapes do not fit, or an index is out of range.
    pub fn gather<T: Element>(
        &self,
        mut input: View<'_, T>,
        axis: usize,
        index: View<'_, i64>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let name = "gather";
        check_element_index(name, input.shape(), axis, index.shape())?;
        check_output(name, out.shape(), index.shape())?;

        // The kernel needs the two to agree on every other axis.
        for (other_axis, &len) in index.shape().iter().enumerate() {
            if other_axis != axis {
                input = input.narrow(other_axis, 0..len)?;
            }
        }

        let stage = stages::gather(name, Gather::Elements { axis });
        self.run(&stage, &mut [stage_input(input), stage_input(index)], &mut [out.into()])
            .map_err(|error| attributed_to(name, error))
    }

    /// Picks the slice along `axis` for each index. `out` has the shape of `input`, with that of
    /// `index` in place of `axis`.
    ///
    /// # Errors
    /// If the shapes do not fit, or an index is out of range.
    pub fn index_select<T: Element>(
        &self,
        input: View<'_, T>,
        axis: usize,
        index: View<'_, i64>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let name = "index_select";
        check_output(name, out.shape(), &selected_shape(input.shape(), axis, index.shape())?)?;

        let stage = stages::gather(name, Gather::Slices { axis });
        self.run(&stage, &mut [stage_input(input), stage_input(index)], &mut [out.into()])
            .map_err(|error| attributed_to(name, error))
    }

    /// Copies `input`, and writes `source` where [`gather`](Self::gather) would read. The source is
    /// a scalar, or at least as large as `index`. Of equal indices, the last wins.
    ///
    /// # Errors
    /// If the shapes do not fit, or an index is out of range.
    pub fn scatter<T: Element>(
        &self,
        input: View<'_, T>,
        axis: usize,
        index: View<'_, i64>,
        source: View<'_, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        self.run_scatter(None, input, axis, index, source, out)
    }

    /// Copies `input`, and adds `source`, in order, where [`scatter`](Self::scatter) would write
    /// it.
    ///
    /// # Errors
    /// As for [`scatter`](Self::scatter), or if `T` is `bool` or of half precision.
    pub fn scatter_add<T: Element>(
        &self,
        input: View<'_, T>,
        axis: usize,
        index: View<'_, i64>,
        source: View<'_, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        if matches!(T::TYPE, ElementType::F16 | ElementType::BF16 | ElementType::Bool) {
            let reason = format_args!("{} cannot be added; cast to f32 first", T::TYPE);
            return Err(invalid("scatter", reason));
        }
        self.run_scatter(Some(Reduction::Sum), input, axis, index, source, out)
    }

    /// Writes the elements of `input` where `mask` holds, in row-major order. The two have one
    /// shape, and `out` is a vector with an element for each that is true in the mask.
    ///
    /// # Errors
    /// If the shapes do not fit.
    pub fn masked_select<T: Element>(
        &self,
        input: View<'_, T>,
        mask: View<'_, bool>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let name = "masked_select";
        require!(
            mask.shape() == input.shape(),
            name,
            "the mask is {:?}, but the input is {:?}",
            mask.shape(),
            input.shape()
        );
        check_output(name, out.shape(), &[count_nonzero(&mask)])?;

        let stage = Simple::new(name, 1.0, |mut call| {
            Ok(masked_select(input.clone(), mask.clone(), call.any_output()?.typed()?)?)
        });
        self.run(&stage.uncut(..), &mut [], &mut [out.into()])
    }

    /// Writes the coordinates of the true elements of `mask`, in row-major order. `out` is
    /// `[count, rank]`.
    ///
    /// # Errors
    /// If `out` has another shape.
    pub fn nonzero(&self, mask: View<'_, bool>, out: ViewMut<'_, i64>) -> Result<Plan> {
        self.run_nonzero(mask, out)
    }

    /// Writes each class as a row with a one among zeros. `out` has the shape of `classes`, and
    /// then an axis as long as there are classes to choose from.
    ///
    /// # Errors
    /// If the shapes do not fit, or a class is negative or too large.
    pub fn one_hot(&self, classes: View<'_, i64>, out: ViewMut<'_, i64>) -> Result<Plan> {
        self.run_one_hot(classes, out)
    }

    /// Does what [`nonzero`](Self::nonzero) does, for elements of any type.
    pub(crate) fn run_nonzero<T: Element>(
        &self,
        input: View<'_, T>,
        out: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        let name = "nonzero";
        check_output(name, out.shape(), &[count_nonzero(&input), input.rank()])?;

        let stage = Simple::new(name, 1.0, |mut call| {
            // The kernel writes a row for each axis.
            let coordinates = call.any_output()?.typed()?.transpose(0, 1)?;
            Ok(nonzero(input.clone(), coordinates)?)
        });
        self.run(&stage.uncut(..), &mut [], &mut [out.into()])
    }

    /// Does what [`one_hot`](Self::one_hot) does, for classes of any integer type.
    pub(crate) fn run_one_hot<T: Element + TryInto<usize>>(
        &self,
        classes: View<'_, T>,
        out: ViewMut<'_, i64>,
    ) -> Result<Plan> {
        let name = "one_hot";
        let class_count = axis_len(name, out.shape(), classes.rank())?;
        check_output(name, out.shape(), &[classes.shape(), &[class_count]].concat())?;
        for &class in classes.iter() {
            let is_valid = class.try_into().is_ok_and(|class| class < class_count);
            require!(is_valid, name, "class {class} is not one of {class_count}");
        }

        let stage = Simple::new(name, 1.0, |mut call| {
            Ok(one_hot(classes.clone(), call.any_output()?.typed()?)?)
        });
        self.run(&stage.uncut(..), &mut [], &mut [out.into()])
    }

    fn run_scatter<T: Element>(
        &self,
        reduction: Option<Reduction>,
        input: View<'_, T>,
        axis: usize,
        index: View<'_, i64>,
        source: View<'_, T>,
        out: ViewMut<'_, T>,
    ) -> Result<Plan> {
        let name = "scatter";
        let updates = scatter_updates(source, index.shape())?;
        check_element_index(name, input.shape(), axis, index.shape())?;
        check_output(name, out.shape(), input.shape())?;

        let stage = stages::scatter(name, Scatter::Elements { axis }, reduction);
        let inputs = &mut [stage_input(input), stage_input(index), stage_input(updates)];
        self.run(&stage, inputs, &mut [out.into()]).map_err(|error| attributed_to(name, error))
    }
}
