//! The inverses of square matrices.

use super::*;

pub(super) fn inverse(cx: &mut Lowering) -> Lowered {
    let shape = cx.shape(0);
    let (batch, size) = match shape.split_last_chunk() {
        Some((batch, &[rows, columns])) if rows == columns => (batch, rows),
        _ => fail!("its input has shape {shape:?}, but must end in two axes of one size"),
    };
    let count = checked_len(batch)?;
    let area = checked_len(&[size, size])?;
    let operations = 3.0 * size as f64;
    let scratch_bytes = area * size_of::<f64>();
    let step = by_rows("Inverse", (operations, scratch_bytes), move |mut call, first| {
        let matrices = call.input::<f64>(0)?;
        let matrices = matrices.as_slice().expect("the step's operands are row-major");
        let matrices = matrices.chunks_exact(area).skip(first);
        let inverses = rows_of::<f64>(&mut call)?.chunks_exact_mut(area);
        let scratch = &mut call.scratch::<f64>()[..area];
        for (matrix, inverse) in matrices.zip(inverses) {
            scratch.copy_from_slice(matrix);
            invert(scratch, inverse, size);
        }
        Ok(())
    });

    let x = cx.input(0);
    let matrices = cast(cx, x, ElementType::F64)?;
    let matrices = cx.reshape(matrices, &[count, area])?;
    let inverses = cx.emit(step, &[matrices], &[count, area])?;
    let inverses = cx.reshape(inverses, &shape)?;
    cast(cx, inverses, cx.type_of(x))
}

/// Gauss-Jordan elimination with partial pivoting: the row operations that turn `matrix` into the
/// identity turn the identity into its inverse. Both are row-major.
fn invert(matrix: &mut [f64], inverse: &mut [f64], size: usize) {
    inverse.fill(0.0);
    for diagonal in inverse.iter_mut().step_by(size + 1) {
        *diagonal = 1.0;
    }
    for column in 0..size {
        let mut pivot_row = column;
        for row in column + 1..size {
            if matrix[row * size + column].abs() > matrix[pivot_row * size + column].abs() {
                pivot_row = row;
            }
        }
        let pivot = matrix[pivot_row * size + column];
        for side in [&mut *matrix, &mut *inverse] {
            for at in 0..size {
                side.swap(column * size + at, pivot_row * size + at);
                side[column * size + at] /= pivot;
            }
        }
        for row in (0..size).filter(|&row| row != column) {
            let factor = matrix[row * size + column];
            subtract_row(matrix, size, row, factor, column);
            subtract_row(inverse, size, row, factor, column);
        }
    }
}

/// Subtracts `factor` times the row `source` from the row `target`, which is another.
fn subtract_row(matrix: &mut [f64], size: usize, target: usize, factor: f64, source: usize) {
    let rows = [target, source].map(|row| row * size..(row + 1) * size);
    let [target, source] = matrix.get_disjoint_mut(rows).expect("the rows differ");
    for (element, subtrahend) in target.iter_mut().zip(&*source) {
        *element -= factor * subtrahend;
    }
}
