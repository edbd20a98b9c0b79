//! Placing elements by their indices.

use bandwise_storage::Element;
use bandwise_view::{DynView, DynViewMut, Shape, with_bits};

use super::index::{flat_position, position, shape_of_slices};
use crate::checks::{check_axis, check_shape, check_type, product};
use crate::error::{Result, refuse};
use crate::number::{Arithmetic, with_number};
use crate::reduction::Reduction;

const OPERATION: &str = "scatter";

/// A way to place updates in some data by their indices.
#[derive(Clone, Copy, Debug)]
pub enum Scatter {
    /// Each index places one element, as in ONNX's `ScatterElements`. The updates have the indices'
    /// shape, which is no longer than the data's on any other axis.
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
    /// If a view is not row-major, the shapes do not fit each other, `indices` does not hold `i64`,
    /// the other views differ in type, an index is out of range, or the reduction is a sum of
    /// squares or is not of numbers.
    pub fn compute(
        self,
        reduction: Option<Reduction>,
        data: DynView<'_>,
        indices: DynView<'_>,
        updates: DynView<'_>,
        output: DynViewMut<'_>,
    ) -> Result<()> {
        let element_type = data.element_type();
        check_type(OPERATION, "updates", updates.element_type(), element_type)?;
        check_type(OPERATION, "output", output.element_type(), element_type)?;
        let update_shape = self.update_shape(data.shape(), indices.shape())?;
        check_shape(OPERATION, "updates", updates.shape(), &update_shape)?;
        check_shape(OPERATION, "output", output.shape(), data.shape())?;
        let targets = Targets::new(self, data.shape(), &indices)?;

        let Some(reduction) = reduction else {
            // Replacing only moves bits, so one loop serves all the types of a size.
            return with_bits!(element_type, T => {
                Operands::<T>::new(&data.clone().bits(), &updates.bits(), output.bits())?
                    .combine(&targets, |_, update| update)
            });
        };
        with_number!(OPERATION, element_type, T => {
            Operands::<T>::new(&data, &updates, output)?.reduce(&targets, reduction)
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

/// Where each update lands in the data. An update is one element or one slice.
struct Targets<'a> {
    scatter: Scatter,
    data_shape: &'a [usize],
    indices: &'a [i64],
    index_shape: &'a [usize],
    /// The number of elements in one update.
    update_len: usize,
}

impl<'a> Targets<'a> {
    /// Takes indices whose shape has been checked.
    fn new(scatter: Scatter, data_shape: &'a [usize], indices: &'a DynView<'_>) -> Result<Self> {
        let index_shape = indices.shape();
        let update_len = match scatter {
            Scatter::Elements { .. } => 1,
            Scatter::Coordinates => product(&data_shape[coordinate_count(index_shape)..]),
        };
        Ok(Self { scatter, data_shape, indices: indices.elements()?, index_shape, update_len })
    }

    /// The row-major position in the data at which an update starts.
    fn start(&self, update: usize) -> Result<usize> {
        match self.scatter {
            Scatter::Elements { axis } => self.element_position(update, axis),
            Scatter::Coordinates => {
                let count = coordinate_count(self.index_shape);
                let coordinates = &self.indices[update * count..][..count];
                Ok(flat_position(coordinates, self.data_shape)? * self.update_len)
            }
        }
    }

    /// An element lands at its own coordinates among the updates, but for its index along one axis.
    fn element_position(&self, update: usize, indexed_axis: usize) -> Result<usize> {
        let mut rest = update;
        let mut stride = 1;
        let mut flat = 0;
        let axes = self.index_shape.iter().zip(self.data_shape).enumerate();
        for (axis, (&index_len, &data_len)) in axes.rev() {
            let coordinate = if axis == indexed_axis {
                position(self.indices[update], data_len)?
            } else {
                rest % index_len
            };
            flat += coordinate * stride;
            rest /= index_len;
            stride *= data_len;
        }
        Ok(flat)
    }
}

/// The number of coordinates in each list, which is the length of the indices' last axis.
fn coordinate_count(index_shape: &[usize]) -> usize {
    index_shape[index_shape.len() - 1]
}

/// The elements of a scatter's checked operands.
struct Operands<'a, T> {
    data: &'a [T],
    updates: &'a [T],
    output: &'a mut [T],
}

impl<'a, T: Element> Operands<'a, T> {
    fn new(data: &DynView<'a>, updates: &DynView<'a>, output: DynViewMut<'a>) -> Result<Self> {
        Ok(Self {
            data: data.elements()?,
            updates: updates.elements()?,
            output: output.into_elements()?,
        })
    }

    /// Copies the data, and replaces each element that an update lands on by
    /// `combine(old, update)`.
    fn combine(self, targets: &Targets<'_>, combine: fn(T, T) -> T) -> Result<()> {
        self.output.copy_from_slice(self.data);
        if self.updates.is_empty() {
            return Ok(());
        }
        for (index, update) in self.updates.chunks_exact(targets.update_len).enumerate() {
            let target = &mut self.output[targets.start(index)?..];
            for (old, &new) in target.iter_mut().zip(update) {
                *old = combine(*old, new);
            }
        }
        Ok(())
    }
}

/// Where one update starts, in the data and among the updates. It sorts by those, in that order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Landing {
    target: usize,
    source: usize,
}

impl<T: Arithmetic> Operands<'_, T> {
    fn reduce(self, targets: &Targets<'_>, reduction: Reduction) -> Result<()> {
        match reduction {
            Reduction::Sum => self.combine(targets, T::plus),
            Reduction::Product => self.combine(targets, T::times),
            Reduction::Max => self.combine(targets, T::larger),
            Reduction::Min => self.combine(targets, T::smaller),
            Reduction::Mean => self.average(targets),
            Reduction::SumOfSquares => refuse!(OPERATION, "it cannot combine by {reduction:?}"),
        }
    }

    /// Copies the data, and replaces each element that updates land on by the mean of it and them.
    fn average(self, targets: &Targets<'_>) -> Result<()> {
        self.output.copy_from_slice(self.data);
        if self.updates.is_empty() {
            return Ok(());
        }
        let update_len = targets.update_len;
        let landings = sorted_landings(targets, self.updates.len() / update_len)?;
        for group in landings.chunk_by(|one, other| one.target == other.target) {
            let target = &mut self.output[group[0].target..][..update_len];
            for (offset, element) in target.iter_mut().enumerate() {
                let updates = group.iter().map(|landing| self.updates[landing.source + offset]);
                *element = mean(std::iter::once(*element).chain(updates), group.len() + 1);
            }
        }
        Ok(())
    }
}

fn sorted_landings(targets: &Targets<'_>, update_count: usize) -> Result<Vec<Landing>> {
    let mut landings = Vec::with_capacity(update_count);
    for update in 0..update_count {
        landings
            .push(Landing { target: targets.start(update)?, source: update * targets.update_len });
    }
    landings.sort_unstable();
    Ok(landings)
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
