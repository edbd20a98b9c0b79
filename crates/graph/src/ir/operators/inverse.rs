//! The inverses of square matrices.

use bandwise_band::{Call, Error};
use bandwise_storage::ElementType;

use super::elementwise::cast;
use super::steps::{by_rows_with_scratch, output_rows};
use crate::error::fail;
use crate::ir::{Lowered, Lowering, checked_len};

/// The cost of one output element for each row of its matrix, in simple operations.
const ELIMINATION_OPERATIONS: f64 = 3.0;

/// Lowers `Op::Inverse`, to a step in `f64` that has one matrix in each row of its operands.
pub(super) fn inverse(cx: &mut Lowering) -> Lowered {
    let shape = cx.shape(0);
    let (batch, size) = match shape.split_last_chunk() {
        Some((batch, &[rows, columns])) if rows == columns => (batch, rows),
        _ => fail!("its input has shape {shape:?}, but must end in two axes of one size"),
    };
    let count = checked_len(batch)?;
    let area = checked_len(&[size, size])?;
    let operations = ELIMINATION_OPERATIONS * size as f64;
    let scratch_bytes = area * size_of::<f64>();
    let step = by_rows_with_scratch("Inverse", operations, scratch_bytes, move |call, first| {
        invert_matrices(call, first, size)
    });

    let input = cx.input(0);
    let matrices = cast(cx, input, ElementType::F64)?;
    let matrices = cx.reshape(matrices, &[count, area])?;
    let inverses = cx.emit(step, &[matrices], &[count, area])?;
    let inverses = cx.reshape(inverses, &shape)?;
    cast(cx, inverses, cx.type_of(input))
}

/// Inverts the matrices of one call, which start at the one numbered `first`.
fn invert_matrices(mut call: Call<'_>, first: usize, size: usize) -> Result<(), Error> {
    let area = size * size;
    let matrices = call.any_input(0)?.elements::<f64>()?.chunks_exact(area).skip(first);
    let inverses = output_rows::<f64>(&mut call)?.chunks_exact_mut(area);
    let scratch = &mut call.scratch::<f64>()[..area];
    for (matrix, inverse) in matrices.zip(inverses) {
        scratch.copy_from_slice(matrix);
        invert(scratch, inverse, size);
    }
    Ok(())
}

/// Gauss-Jordan elimination with partial pivoting: the row operations that turn `matrix` into the
/// identity turn the identity into its inverse. Both are row-major.
fn invert(matrix: &mut [f64], inverse: &mut [f64], size: usize) {
    inverse.fill(0.0);
    for diagonal in inverse.iter_mut().step_by(size + 1) {
        *diagonal = 1.0;
    }

    for column in 0..size {
        let pivot_row = find_pivot_row(matrix, size, column);
        let pivot = matrix[pivot_row * size + column];
        // Bring the pivot to the diagonal, and scale its row so that it becomes 1.
        for side in [&mut *matrix, &mut *inverse] {
            for offset in 0..size {
                side.swap(column * size + offset, pivot_row * size + offset);
                side[column * size + offset] /= pivot;
            }
        }
        // Clear the rest of the column.
        for row in (0..size).filter(|&row| row != column) {
            let factor = matrix[row * size + column];
            subtract_row(matrix, size, row, factor, column);
            subtract_row(inverse, size, row, factor, column);
        }
    }
}

/// The row, from the diagonal down, that has the largest magnitude in `column`.
fn find_pivot_row(matrix: &[f64], size: usize, column: usize) -> usize {
    let mut pivot_row = column;
    for row in column + 1..size {
        if matrix[row * size + column].abs() > matrix[pivot_row * size + column].abs() {
            pivot_row = row;
        }
    }
    pivot_row
}

/// Subtracts `factor` times the row `source` from the row `target`. The two rows must differ.
fn subtract_row(matrix: &mut [f64], size: usize, target: usize, factor: f64, source: usize) {
    let rows = [target, source].map(|row| row * size..(row + 1) * size);
    let [target, source] = matrix.get_disjoint_mut(rows).expect("the rows differ");
    for (element, subtrahend) in target.iter_mut().zip(&*source) {
        *element -= factor * subtrahend;
    }
}
