//! Placing elements by their indices.

use std::cell::Cell;

use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Layout, Shape, Strides, View, ViewMut, with_bits};

use super::index::{flat_position, position, shape_of_slices};
use crate::checks::{check_axis, check_shape, check_type};
use crate::copy::copy;
use crate::dispatch::is_common;
use crate::error::{Result, refuse};
use crate::lines::{AxisGroup, Line, Plane};
use crate::number::{Arithmetic, with_number};
use crate::reduction::Reduction;

const OPERATION: &str = "scatter";

/// The most updates whose targets are found before any of them lands. The loops that find targets
/// then serve every type and reduction, and the loops that land them stay small.
const BATCH: usize = 256;

/// A way to place updates in some data by their indices.
#[derive(Clone, Copy, Debug)]
pub enum Scatter {
    /// Each index places one element, as in ONNX's `ScatterElements`. The updates have the indices'
    /// shape, which is no longer than the data's on any other axis.
    ///
    /// Indices that are broadcast along the last axes place whole rows, which is much faster.
    Elements {
        /// The axis that is indexed.
        axis: usize,
    },
    /// The indices' last axis holds the coordinates of a slice, as in ONNX's `ScatterND`. The
    /// updates have the indices' other axes, and then those of a slice.
    Coordinates,
}

impl Scatter {
    /// Writes `data` to `output`, with some parts replaced by `updates`. With a `reduction`, those
    /// parts are instead combined with their updates; a mean of integers is rounded down.
    ///
    /// Updates land in order, so the result is the same on every run even where indices repeat.
    ///
    /// # Errors
    /// If the shapes do not fit each other, `indices` does not hold `i64`, the other views differ
    /// in type, an index is out of range, or the reduction is a sum of squares or is not of
    /// numbers.
    pub fn compute(
        self,
        reduction: Option<Reduction>,
        data: DynView<'_>,
        indices: DynView<'_>,
        updates: DynView<'_>,
        mut output: DynViewMut<'_>,
    ) -> Result<()> {
        check_type(OPERATION, "output", output.element_type(), data.element_type())?;
        check_shape(OPERATION, "output", output.shape(), data.shape())?;
        with_bits!(data.element_type(), T => {
            // A contiguous copy gains nothing from an instruction set, so a scatter asks for none.
            copy::<T>(Isa::PORTABLE, data.bits().typed()?, output.reborrow().bits().typed()?)
        })?;
        self.update(reduction, indices, updates, output)
    }

    /// Places `updates` as [`compute`](Self::compute) does, but in `data` itself.
    ///
    /// # Errors
    /// As [`compute`](Self::compute). Some of the updates may then have landed.
    pub fn update(
        self,
        reduction: Option<Reduction>,
        indices: DynView<'_>,
        updates: DynView<'_>,
        data: DynViewMut<'_>,
    ) -> Result<()> {
        let element_type = data.element_type();
        check_type(OPERATION, "updates", updates.element_type(), element_type)?;
        let update_shape = self.update_shape(data.shape(), indices.shape())?;
        check_shape(OPERATION, "updates", updates.shape(), &update_shape)?;
        let targets = Targets::new(self, data.shape(), indices.typed()?)?;

        let Some(reduction) = reduction else {
            // Replacing only moves bits, so one loop serves all the types of a size.
            return with_bits!(element_type, T => {
                Operands::<T>::new(updates.bits(), data.bits())?
                    .combine(&targets, |_, update| update)
            });
        };
        with_number!(OPERATION, element_type, T => {
            Operands::<T>::new(updates, data)?.reduce(&targets, reduction)
        })
    }

    fn update_shape(self, data: &[usize], indices: &[usize]) -> Result<Shape> {
        match self {
            Self::Elements { axis } => {
                check_axis(OPERATION, data, axis)?;
                let fits = |other: usize| other == axis || indices[other] <= data[other];
                if indices.len() != data.len() || !(0..data.len()).all(fits) {
                    refuse!(
                        OPERATION,
                        "indices {indices:?} do not fit data {data:?} on the axes other than {axis}"
                    );
                }
                Ok(Shape::from_slice(indices))
            }
            Self::Coordinates => shape_of_slices(OPERATION, data, indices, 0),
        }
    }
}

/// Where each update lands in the data.
///
/// An update is one element or one slice. The updates and the data are both seen as matrices with
/// rows of that size, so each update is a row of one, and lands on a row of the other.
struct Targets<'a> {
    scatter: Scatter,
    /// The data's shape, without the axes along which an element's index was found to repeat.
    data_shape: Shape,
    /// The indices, whose shape has been checked. They lack the same axes.
    indices: View<'a, i64>,
}

/// The row of one update, in the data and among the updates. It sorts by those, in that order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Landing {
    target: usize,
    source: usize,
}

/// Lands a batch of updates. It takes the index of the batch's first update, and for each update of
/// the batch the row of the data on which that lands.
type LandBatch<'a> = dyn FnMut(usize, &[usize]) + 'a;

impl<'a> Targets<'a> {
    fn new(scatter: Scatter, data_shape: &[usize], mut indices: View<'a, i64>) -> Result<Self> {
        let mut data_shape = Shape::from_slice(data_shape);
        if let Scatter::Elements { axis } = scatter {
            // Elements that share an index along the whole of the last axis land as one row.
            for last in (axis + 1..data_shape.len()).rev() {
                let len = indices.shape()[last];
                let repeats = len == 1 || (len > 1 && indices.strides()[last] == 0);
                if !repeats || len != data_shape[last] {
                    break;
                }
                indices = indices.select(last, 0)?;
                data_shape.pop();
            }
        }
        Ok(Self { scatter, data_shape, indices })
    }

    /// The number of leading axes that count the rows of the data.
    fn data_row_axes(&self) -> usize {
        match self.scatter {
            Scatter::Elements { .. } => self.data_shape.len(),
            Scatter::Coordinates => self.indices.shape()[self.indices.rank() - 1],
        }
    }

    /// The number of leading axes that count the updates.
    fn update_row_axes(&self) -> usize {
        match self.scatter {
            Scatter::Elements { .. } => self.indices.rank(),
            Scatter::Coordinates => self.indices.rank() - 1,
        }
    }

    /// Calls `land` for each batch of updates, in order.
    fn for_each_batch(&self, land: &mut LandBatch<'_>) -> Result<()> {
        match self.scatter {
            Scatter::Elements { axis } => self.land_elements(axis, land),
            Scatter::Coordinates => self.land_slices(land),
        }
    }

    /// An element lands at its own coordinates among the updates, but for its index along `axis`.
    fn land_elements(&self, axis: usize, land: &mut LandBatch<'_>) -> Result<()> {
        // With these strides, an update's coordinates lead to the row-major position in the data
        // at which it would land if its index were zero.
        let mut strides = Strides::from_slice(Layout::row_major(&self.data_shape)?.strides());
        let axis_stride = strides[axis] as usize;
        strides[axis] = 0;
        let line_starts = AxisGroup::new(self.indices.shape(), &strides).offsets();

        let axis_len = self.data_shape[axis];
        let indices = Line::of_input(&self.indices);
        let targets = indices.iter().zip(line_starts).map(|(&index, line_start)| {
            Ok(line_start as usize + position(index, axis_len)? * axis_stride)
        });
        land_in_batches(targets, land)
    }

    fn land_slices(&self, land: &mut LandBatch<'_>) -> Result<()> {
        let indexed_shape = &self.data_shape[..self.data_row_axes()];
        let coordinates = Plane::of_input(&self.indices, self.update_row_axes());
        if let Some(all) = coordinates.as_slice() {
            let lists = all.chunks_exact(indexed_shape.len());
            land_in_batches(lists.map(|list| flat_position(list, indexed_shape)), land)
        } else {
            let lists = (0..coordinates.row_count()).map(|source| coordinates.row(source));
            land_in_batches(lists.map(|list| flat_position(list.iter(), indexed_shape)), land)
        }
    }
}

/// Hands the target of every update to `land`, a batch at a time.
fn land_in_batches(
    targets: impl Iterator<Item = Result<usize>>,
    land: &mut LandBatch<'_>,
) -> Result<()> {
    let mut batch = [0; BATCH];
    let mut count = 0;
    for target in targets {
        batch[count % BATCH] = target?;
        count += 1;
        if count % BATCH == 0 {
            land(count - BATCH, &batch);
        }
    }
    let rest = count % BATCH;
    land(count - rest, &batch[..rest]);
    Ok(())
}

/// A scatter's checked operands.
struct Operands<'a, T> {
    updates: View<'a, T>,
    /// The data, which is changed in place.
    output: ViewMut<'a, T>,
}

impl<'a, T: Element> Operands<'a, T> {
    fn new(updates: DynView<'a>, output: DynViewMut<'a>) -> Result<Self> {
        Ok(Self { updates: updates.typed()?, output: output.typed()? })
    }

    /// Replaces each element that an update lands on by `combine(old, update)`.
    fn combine(mut self, targets: &Targets<'_>, combine: impl Fn(T, T) -> T) -> Result<()> {
        if self.updates.is_empty() {
            return Ok(());
        }
        let updates = Plane::of_input(&self.updates, targets.update_row_axes());
        let output = Plane::of_output(&mut self.output, targets.data_row_axes());
        let row_len = updates.column_count();
        let (Some(dense_updates), Some(dense_output)) = (updates.as_slice(), output.as_slice())
        else {
            return combine_strided(targets, &updates, &output, &combine);
        };
        targets.for_each_batch(&mut |first, rows| {
            combine_dense(rows, row_len, &dense_updates[first * row_len..], dense_output, &combine);
        })
    }
}

/// Lands the first rows of `updates` on these `rows` of `output`. Both are row-major matrices.
#[inline(never)]
fn combine_dense<T: Copy>(
    rows: &[usize],
    row_len: usize,
    updates: &[T],
    output: &[Cell<T>],
    combine: &impl Fn(T, T) -> T,
) {
    if row_len == 1 {
        for (&row, &new) in rows.iter().zip(updates) {
            output[row].set(combine(output[row].get(), new));
        }
        return;
    }
    for (&row, update) in rows.iter().zip(updates.chunks_exact(row_len)) {
        for (element, &new) in output[row * row_len..].iter().zip(update) {
            element.set(combine(element.get(), new));
        }
    }
}

/// Lands all the updates, whatever the strides of the operands.
fn combine_strided<T: Copy>(
    targets: &Targets<'_>,
    updates: &Plane<'_, T>,
    output: &Plane<'_, Cell<T>>,
    combine: &dyn Fn(T, T) -> T,
) -> Result<()> {
    targets.for_each_batch(&mut |first, rows| {
        for (source, &row) in (first..).zip(rows) {
            for (element, &new) in output.row(row).iter().zip(updates.row(source).iter()) {
                element.set(combine(element.get(), new));
            }
        }
    })
}

impl<T: Arithmetic> Operands<'_, T> {
    /// Like [`combine`](Self::combine). Only a common type gets a loop for each function. The others
    /// call the function through a pointer, which keeps the program small.
    fn combine_numbers(self, targets: &Targets<'_>, combine: impl Fn(T, T) -> T) -> Result<()> {
        if const { is_common::<T>() } {
            self.combine(targets, combine)
        } else {
            self.combine(targets, &combine as &dyn Fn(T, T) -> T)
        }
    }

    fn reduce(self, targets: &Targets<'_>, reduction: Reduction) -> Result<()> {
        match reduction {
            Reduction::Sum => self.combine_numbers(targets, T::plus),
            Reduction::Product => self.combine_numbers(targets, T::times),
            Reduction::Max => self.combine_numbers(targets, T::larger),
            Reduction::Min => self.combine_numbers(targets, T::smaller),
            Reduction::Mean => self.average(targets),
            Reduction::SumOfSquares => refuse!(OPERATION, "it cannot combine by {reduction:?}"),
        }
    }

    /// Replaces each element that updates land on by the mean of it and them.
    fn average(mut self, targets: &Targets<'_>) -> Result<()> {
        if self.updates.is_empty() {
            return Ok(());
        }
        let updates = Plane::of_input(&self.updates, targets.update_row_axes());
        let output = Plane::of_output(&mut self.output, targets.data_row_axes());

        let mut landings = Vec::with_capacity(updates.row_count());
        targets.for_each_batch(&mut |first, rows| {
            for (source, &target) in (first..).zip(rows) {
                landings.push(Landing { target, source });
            }
        })?;
        landings.sort_unstable();

        for group in landings.chunk_by(|one, other| one.target == other.target) {
            for (column, element) in output.row(group[0].target).iter().enumerate() {
                let candidates = updates.column(column);
                let landed = group.iter().map(|landing| *candidates.element(landing.source));
                element.set(mean(std::iter::once(element.get()).chain(landed), group.len() + 1));
            }
        }
        Ok(())
    }
}

/// The mean of `count` terms. It is computed in 128 bits for integers, and in `f64` for floats.
fn mean<T: Arithmetic>(terms: impl Iterator<Item = T> + Clone, count: usize) -> T {
    if !T::TYPE.is_float() {
        let sum: i128 = terms.map(T::as_i128).sum();
        return T::cast_from_i128(sum.div_euclid(count as i128));
    }
    let terms = terms.map(T::as_f64);
    let count = count as f64;
    let mean = terms.clone().sum::<f64>() / count;
    if mean.is_finite() {
        return T::cast_from_f64(mean);
    }
    // The sum of finite terms may overflow where their mean does not.
    T::cast_from_f64(terms.map(|term| term / count).sum())
}
