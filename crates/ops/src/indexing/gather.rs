//! Picking elements by their indices.

use std::cell::Cell;

use bandwise_view::{DynView, DynViewMut, Shape, View, ViewMut, with_bits};

use super::index::{flat_position, position, shape_of_slices};
use crate::checks::{check_axis, check_shape, check_type};
use crate::error::{Result, refuse};
use crate::lines::{Line, Plane, Planes};

const OPERATION: &str = "gather";

/// A way to pick parts of some data by their indices.
///
/// ```
/// use bandwise_ops::indexing::Gather;
/// use bandwise_view::{View, ViewMut};
///
/// // An embedding lookup: the last row of a table, and then its first.
/// let table = View::from_slice(&[1, 2, 3, 4, 5, 6], &[3, 2])?;
/// let indices = View::from_slice(&[-1i64, 0], &[2])?;
/// let mut rows = [0; 4];
/// let output = ViewMut::from_slice(&mut rows, &[2, 2])?;
/// Gather::Slices { axis: 0 }.compute(table.into(), indices.into(), output.into())?;
/// assert_eq!(rows, [5, 6, 1, 2]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Gather {
    /// Each index picks a slice, as in ONNX's `Gather`. The output has the data's shape, with the
    /// indices' shape in place of the axis.
    Slices {
        /// The axis that is indexed.
        axis: usize,
    },
    /// Each index picks one element, as in ONNX's `GatherElements`. The data and the indices agree
    /// in shape on every other axis, and the output has the indices' shape.
    Elements {
        /// The axis that is indexed.
        axis: usize,
    },
    /// The indices' last axis holds the coordinates of a slice, as in ONNX's `GatherND`. The output
    /// has the indices' other axes, and then those of a slice.
    Coordinates {
        /// The number of leading axes that the data and the indices share. The coordinates are
        /// along the axes after those.
        batch_axes: usize,
    },
}

impl Gather {
    /// Picks from `data`, which may hold any type, into `output`.
    ///
    /// # Errors
    /// If the shapes do not fit each other, `indices` does not hold `i64`, `output` differs in type
    /// from `data`, or an index that is used is out of range.
    pub fn compute(
        self,
        data: DynView<'_>,
        indices: DynView<'_>,
        output: DynViewMut<'_>,
    ) -> Result<()> {
        check_type(OPERATION, "output", output.element_type(), data.element_type())?;
        let output_shape = self.output_shape(data.shape(), indices.shape())?;
        check_shape(OPERATION, "output", output.shape(), &output_shape)?;

        // Picking only moves bits, so one loop serves all the types of a size.
        let data = data.bits();
        with_bits!(data.element_type(), T => {
            let operands = Operands::<T> {
                data: data.typed()?,
                indices: indices.typed()?,
                output: output.bits().typed()?,
            };
            operands.gather(self)
        })
    }

    fn output_shape(self, data: &[usize], indices: &[usize]) -> Result<Shape> {
        match self {
            Self::Slices { axis } => {
                check_axis(OPERATION, data, axis)?;
                Ok(data[..axis].iter().chain(indices).chain(&data[axis + 1..]).copied().collect())
            }
            Self::Elements { axis } => {
                check_axis(OPERATION, data, axis)?;
                let agrees = |other: usize| other == axis || indices[other] == data[other];
                if indices.len() != data.len() || !(0..data.len()).all(agrees) {
                    refuse!(
                        OPERATION,
                        "indices {indices:?} and data {data:?} may differ only along axis {axis}"
                    );
                }
                Ok(Shape::from_slice(indices))
            }
            Self::Coordinates { batch_axes } => {
                shape_of_slices(OPERATION, data, indices, batch_axes)
            }
        }
    }
}

/// The checked operands of a gather.
///
/// Around an indexed axis, the data is a stack of planes. A plane has a row for each index of that
/// axis, and a row holds all the later axes.
struct Operands<'a, T> {
    data: View<'a, T>,
    indices: View<'a, i64>,
    output: ViewMut<'a, T>,
}

impl<T: Copy> Operands<'_, T> {
    fn gather(self, gather: Gather) -> Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        match gather {
            Gather::Slices { axis } => self.pick_slices(axis),
            Gather::Elements { axis } => self.pick_elements(axis),
            Gather::Coordinates { batch_axes } => self.pick_by_coordinates(batch_axes),
        }
    }

    fn pick_slices(mut self, axis: usize) -> Result<()> {
        let indices = Line::of_input(&self.indices);
        let data_planes = Planes::of_input(&self.data, axis..axis + 1);
        let output_planes = Planes::of_output(&mut self.output, axis..axis + self.indices.rank());

        for plane in 0..output_planes.count() {
            let data = data_planes.plane(plane);
            let output = output_planes.plane(plane);
            if data.column_count() == 1 {
                pick_from_line(&data.column(0), &indices, &output.column(0))?;
                continue;
            }
            for (row, &index) in indices.iter().enumerate() {
                output.row(row).copy_from(&data.row(position(index, data.row_count())?));
            }
        }
        Ok(())
    }

    fn pick_elements(mut self, axis: usize) -> Result<()> {
        let data_planes = Planes::of_input(&self.data, axis..axis + 1);
        let index_planes = Planes::of_input(&self.indices, axis..axis + 1);
        let output_planes = Planes::of_output(&mut self.output, axis..axis + 1);

        for plane in 0..output_planes.count() {
            let data = data_planes.plane(plane);
            let indices = index_planes.plane(plane);
            let output = output_planes.plane(plane);
            if data.column_count() == 1 {
                pick_from_line(&data.column(0), &indices.column(0), &output.column(0))?;
                continue;
            }
            for row in 0..output.row_count() {
                pick_from_each_column(&data, &indices.row(row), &output.row(row))?;
            }
        }
        Ok(())
    }

    /// Each sample of the batch is one plane, and each list of coordinates one row of the indices.
    fn pick_by_coordinates(mut self, batch_axes: usize) -> Result<()> {
        let last_axis = self.indices.rank() - 1;
        let indexed_axes = batch_axes..batch_axes + self.indices.shape()[last_axis];
        let indexed_shape = &self.data.shape()[indexed_axes.clone()];
        let data_planes = Planes::of_input(&self.data, indexed_axes);
        let index_planes = Planes::of_input(&self.indices, batch_axes..last_axis);
        let output_planes = Planes::of_output(&mut self.output, batch_axes..last_axis);

        for sample in 0..output_planes.count() {
            let data = data_planes.plane(sample);
            let indices = index_planes.plane(sample);
            let output = output_planes.plane(sample);
            if data.column_count() == 1
                && let Some(data) = data.as_slice()
                && let Some(indices) = indices.as_slice()
                && let Some(output) = output.as_slice()
            {
                for (result, list) in output.iter().zip(indices.chunks_exact(indexed_shape.len())) {
                    result.set(data[flat_position(list, indexed_shape)?]);
                }
                continue;
            }
            for row in 0..output.row_count() {
                let picked = flat_position(indices.row(row).iter(), indexed_shape)?;
                output.row(row).copy_from(&data.row(picked));
            }
        }
        Ok(())
    }
}

/// Picks single elements from one line, which is much faster than copying rows of one.
fn pick_from_line<T: Copy>(
    data: &Line<'_, T>,
    indices: &Line<'_, i64>,
    output: &Line<'_, Cell<T>>,
) -> Result<()> {
    if let Some(data) = data.as_slice()
        && let Some(indices) = indices.as_slice()
        && let Some(output) = output.as_slice()
    {
        for (result, &index) in output.iter().zip(indices) {
            result.set(data[position(index, data.len())?]);
        }
    } else {
        for (result, &index) in output.iter().zip(indices.iter()) {
            result.set(*data.element(position(index, data.len())?));
        }
    }
    Ok(())
}

/// Fills one row of the output. Each element comes from its own column, at the row of its index.
fn pick_from_each_column<T: Copy>(
    data: &Plane<'_, T>,
    indices: &Line<'_, i64>,
    output: &Line<'_, Cell<T>>,
) -> Result<()> {
    let rows = data.row_count();
    let row_len = data.column_count();
    if let Some(data) = data.as_slice()
        && let Some(indices) = indices.as_slice()
        && let Some(output) = output.as_slice()
    {
        for (column, (result, &index)) in output.iter().zip(indices).enumerate() {
            result.set(data[position(index, rows)? * row_len + column]);
        }
    } else {
        for (column, (result, &index)) in output.iter().zip(indices.iter()).enumerate() {
            result.set(*data.row(position(index, rows)?).element(column));
        }
    }
    Ok(())
}
