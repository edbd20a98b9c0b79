//! Picking elements by their indices.

use bandwise_view::{DynView, DynViewMut, Shape, with_bits};

use super::index::{flat_position, position, shape_of_slices};
use crate::checks::{check_axis, check_shape, check_type, product};
use crate::error::{Result, refuse};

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
    /// If a view is not row-major, the shapes do not fit each other, `indices` does not hold `i64`,
    /// `output` differs in type from `data`, or an index that is used is out of range.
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
                data: data.elements()?,
                data_shape: data.shape(),
                indices: indices.elements()?,
                index_shape: indices.shape(),
                output: output.bits().into_elements()?,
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
    data: &'a [T],
    data_shape: &'a [usize],
    indices: &'a [i64],
    index_shape: &'a [usize],
    output: &'a mut [T],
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

    fn pick_slices(self, axis: usize) -> Result<()> {
        let rows = self.data_shape[axis];
        let row_len = product(&self.data_shape[axis + 1..]);
        let plane_len = rows * row_len;

        let output_planes = self.output.chunks_exact_mut(self.indices.len() * row_len);
        for (plane_index, output_plane) in output_planes.enumerate() {
            let plane = &self.data[plane_index * plane_len..][..plane_len];
            if row_len == 1 {
                pick_from_run(plane, self.indices, output_plane)?;
                continue;
            }
            for (output_row, &index) in output_plane.chunks_exact_mut(row_len).zip(self.indices) {
                output_row.copy_from_slice(&plane[position(index, rows)? * row_len..][..row_len]);
            }
        }
        Ok(())
    }

    fn pick_elements(self, axis: usize) -> Result<()> {
        let rows = self.data_shape[axis];
        let row_len = product(&self.data_shape[axis + 1..]);
        let plane_len = rows * row_len;

        let output_plane_len = self.index_shape[axis] * row_len;
        let output_planes = self.output.chunks_exact_mut(output_plane_len);
        let index_planes = self.indices.chunks_exact(output_plane_len);
        for (plane_index, (output_plane, indices)) in output_planes.zip(index_planes).enumerate() {
            let plane = &self.data[plane_index * plane_len..][..plane_len];
            if row_len == 1 {
                pick_from_run(plane, indices, output_plane)?;
                continue;
            }
            let output_rows = output_plane.chunks_exact_mut(row_len);
            for (output_row, index_row) in output_rows.zip(indices.chunks_exact(row_len)) {
                for (column, (result, &index)) in output_row.iter_mut().zip(index_row).enumerate() {
                    *result = plane[position(index, rows)? * row_len + column];
                }
            }
        }
        Ok(())
    }

    fn pick_by_coordinates(self, batch_axes: usize) -> Result<()> {
        let last_axis = self.index_shape.len() - 1;
        let coordinate_count = self.index_shape[last_axis];
        let slices_per_sample = product(&self.index_shape[batch_axes..last_axis]);
        let sample_shape = &self.data_shape[batch_axes..];
        let sample_len = product(sample_shape);
        let slice_len = product(&sample_shape[coordinate_count..]);

        for (slice_index, slice) in self.output.chunks_exact_mut(slice_len).enumerate() {
            let coordinates = &self.indices[slice_index * coordinate_count..][..coordinate_count];
            let sample_start = slice_index / slices_per_sample * sample_len;
            let start = sample_start + flat_position(coordinates, sample_shape)? * slice_len;
            slice.copy_from_slice(&self.data[start..][..slice_len]);
        }
        Ok(())
    }
}

/// Picks single elements from a contiguous run, which is much faster than copying rows of one.
#[inline]
fn pick_from_run<T: Copy>(run: &[T], indices: &[i64], output: &mut [T]) -> Result<()> {
    for (result, &index) in output.iter_mut().zip(indices) {
        *result = run[position(index, run.len())?];
    }
    Ok(())
}
