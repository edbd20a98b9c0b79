//! Picking elements by index. All operands are row-major, and a negative index counts from the end.

use bandwise_storage::Element;
pub(crate) use bandwise_view::product;
use bandwise_view::{DynView, DynViewMut, with_bits};

use crate::error::{Error, Result, invalid, refuse};

/// The elements of an operand.
pub fn elements<'a, T: Element>(view: &DynView<'a>) -> Result<&'a [T]> {
    Ok(view.elements()?)
}

pub fn elements_mut<T: Element>(view: DynViewMut<'_>) -> Result<&mut [T]> {
    Ok(view.into_elements()?)
}

/// The position that `index` means on an axis of `size`.
#[inline]
pub fn position(index: i64, size: usize) -> Result<usize> {
    match usize::try_from(if index < 0 { index + size as i64 } else { index }) {
        Ok(position) if position < size => Ok(position),
        _ => Err(out_of_range(index, size)),
    }
}

#[cold]
fn out_of_range(index: i64, size: usize) -> Error {
    invalid("index", format_args!("index {index} is out of range for an axis of size {size}"))
}

/// The row-major position of `coordinates` among `sizes`.
pub(crate) fn flat_position(coordinates: &[i64], sizes: &[usize]) -> Result<usize> {
    let mut axes = coordinates.iter().zip(sizes);
    axes.try_fold(0, |flat, (&index, &size)| Ok(flat * size + position(index, size)?))
}

/// What indices mean.
#[derive(Clone, Copy, Debug)]
pub enum Gather {
    /// Each is a slice along this axis.
    Slices(usize),
    /// Each is one element along this axis. The data and the indices agree on every other.
    Elements(usize),
    /// Their last axis holds coordinates, after this many axes that they share with the data.
    Coordinates(usize),
}

impl Gather {
    /// `output` is not empty.
    pub fn compute(self, data: DynView, indices: DynView, output: DynViewMut) -> Result<()> {
        let shapes = [data.shape(), indices.shape()];
        with_bits!(data.element_type(), T => {
            self.pick::<T>(shapes, elements(&data.clone().bits())?, elements(&indices)?, elements_mut(output.bits())?)
        })
    }

    fn pick<T: Copy>(
        self,
        [shape, picks]: [&[usize]; 2],
        data: &[T],
        indices: &[i64],
        output: &mut [T],
    ) -> Result<()> {
        match self {
            Self::Slices(axis) | Self::Elements(axis) if product(&shape[axis + 1..]) == 1 => {
                let is_shared = matches!(self, Self::Slices(_));
                let (size, len) =
                    (shape[axis], if is_shared { indices.len() } else { picks[axis] });
                for (at, results) in output.chunks_exact_mut(len).enumerate() {
                    let (row, indices) = (
                        &data[at * size..][..size],
                        &indices[if is_shared { 0 } else { at * len }..],
                    );
                    for (result, &index) in results.iter_mut().zip(indices) {
                        *result = row[position(index, size)?];
                    }
                }
            }
            Self::Slices(axis) => {
                let (size, inner) = (shape[axis], product(&shape[axis + 1..]));
                for (outer, plane) in output.chunks_exact_mut(indices.len() * inner).enumerate() {
                    for (row, &index) in plane.chunks_exact_mut(inner).zip(indices) {
                        row.copy_from_slice(
                            &data[(outer * size + position(index, size)?) * inner..][..inner],
                        );
                    }
                }
            }
            Self::Elements(axis) => {
                let (size, inner) = (shape[axis], product(&shape[axis + 1..]));
                let rows = output.chunks_exact_mut(inner).zip(indices.chunks_exact(inner));
                for (row, (results, indices)) in rows.enumerate() {
                    let plane = &data[row / picks[axis] * size * inner..];
                    for (column, (result, &index)) in results.iter_mut().zip(indices).enumerate() {
                        *result = plane[position(index, size)? * inner + column];
                    }
                }
            }
            Self::Coordinates(shared) => {
                let (shape, depth) = (&shape[shared..], picks[picks.len() - 1]);
                let per_batch = product(&picks[shared..picks.len() - 1]);
                let (inner, batch_len) = (product(&shape[depth..]), product(shape));
                for (at, slice) in output.chunks_exact_mut(inner).enumerate() {
                    let start = flat_position(&indices[at * depth..][..depth], shape)? * inner;
                    slice.copy_from_slice(&data[at / per_batch * batch_len + start..][..inner]);
                }
            }
        }
        Ok(())
    }
}

/// Keeps what is on and above a diagonal of each matrix, or on and below it, with zeros elsewhere.
pub fn triangle(upper: bool, diagonal: i64, input: DynView, output: DynViewMut) -> Result<()> {
    let &[.., rows, columns] = input.shape() else { refuse!("triangle", "it needs matrices") };
    with_bits!(input.element_type(), T => {
        let result = elements_mut::<T>(output.bits())?;
        result.copy_from_slice(elements(&input.bits())?);
        for (row, values) in result.chunks_exact_mut(columns).enumerate() {
            let edge = diagonal.saturating_add((row % rows + usize::from(!upper)) as i64);
            let (before, after) = values.split_at_mut(edge.clamp(0, columns as i64) as usize);
            if upper { before } else { after }.fill(T::default());
        }
    });
    Ok(())
}
