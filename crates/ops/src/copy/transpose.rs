//! Copying a plane whose source is contiguous down the rows and whose target is along them.

use bandwise_simd::{Kernel, Real, Simd, Tuned, Vector};
use bandwise_storage::Element;

use super::Plane;
use crate::dispatch::{Plain, always_inline};
use crate::nest::pieces;

/// # Safety
/// As for the methods of [`Plane`]; and the source's row stride and the target's column stride
/// are one.
pub(super) unsafe fn copy<T: Element>(tuned: Tuned, plane: Plane<T>) {
    // Loads, shuffles and stores of floats keep every bit.
    if const { size_of::<T>() == 4 } {
        tuned.run(InVectors::<f32>(plane.cast()));
    } else if const { size_of::<T>() == 8 } {
        tuned.run(InVectors::<f64>(plane.cast()));
    } else if plane.rows.len.min(plane.columns.len) < SIDE {
        // SAFETY: the caller's condition.
        unsafe { plane.copy_each() };
    } else {
        // SAFETY: the caller's condition, and each square lies in the plane.
        let square = always_inline!(|row, column| unsafe { riffle(&plane, row, column) });
        tuned.run(Plain(always_inline!(|| for_each_square(&plane, SIDE, square))));
    }
}

/// Visits the corners of squares that cover the plane, in blocks that keep few pages open. The
/// last square of an axis moves back to overlap its neighbour, unless the axis is too short.
#[inline(always)]
fn for_each_square<T>(plane: &Plane<T>, side: usize, mut visit: impl FnMut(usize, usize)) {
    const BLOCK: usize = 64;
    let (rows, columns) = (plane.rows.len, plane.columns.len);
    let (last_row, last_column) = (rows.saturating_sub(side), columns.saturating_sub(side));
    for block_rows in pieces(0..rows, BLOCK) {
        for block_columns in pieces(0..columns, BLOCK) {
            for row in block_rows.clone().step_by(side) {
                for column in block_columns.clone().step_by(side) {
                    visit(row.min(last_row), column.min(last_column));
                }
            }
        }
    }
}

/// Made only by [`copy`], whose condition it inherits.
struct InVectors<R>(Plane<R>);

impl<R: Real> Kernel for InVectors<R> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let plane = self.0;
        let (rows, columns) = (plane.rows.len.min(R::LANES), plane.columns.len.min(R::LANES));
        // SAFETY: each square, cut to the plane's size, lies in the plane.
        unsafe {
            let whole = always_inline!(|y, x| turn(simd, &plane, [y, x], [R::LANES; 2]));
            let partial = always_inline!(|y, x| turn(simd, &plane, [y, x], [rows, columns]));
            if rows == R::LANES && columns == R::LANES {
                for_each_square(&plane, R::LANES, whole);
            } else {
                for_each_square(&plane, R::LANES, partial);
            }
        }
    }
}

/// Copies `rows` by `columns` elements, at most a vector's worth of each, through registers.
#[inline(always)]
unsafe fn turn<S: Simd, R: Real>(
    simd: S,
    plane: &Plane<R>,
    corner: [usize; 2],
    [rows, columns]: [usize; 2],
) {
    let (mut to, mut from) = plane.at(corner[0], corner[1]);
    let mut square = [R::default().splat(simd); 16];
    // The loops have constant lengths so that the square stays in registers.
    for (column, vector) in square[..R::LANES].iter_mut().enumerate() {
        if column < columns {
            // SAFETY: the token proves the instruction set, and the caller vouches for the square.
            *vector = unsafe { Vector::read_partial(from, rows) };
        }
        from = from.wrapping_offset(plane.columns.strides[1]);
    }
    Vector::transpose(&mut square);
    for (row, vector) in square[..R::LANES].iter().enumerate() {
        if row < rows {
            // SAFETY: the caller vouches for the square.
            unsafe { vector.write_partial(to, columns) };
        }
        to = to.wrapping_offset(plane.rows.strides[0]);
    }
}

const SIDE: usize = 16;

/// Copies a square of small elements. Four perfect shuffles transpose it, and the compiler knows
/// how to vectorise those.
#[inline(always)]
unsafe fn riffle<T: Element>(plane: &Plane<T>, row: usize, column: usize) {
    let mut square = [[T::default(); SIDE]; SIDE];
    for (index, line) in square.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the square.
        *line = unsafe { *plane.at(row, column + index).1.cast() };
    }
    for _ in 0..SIDE.ilog2() {
        let deck = square;
        let (top, bottom) = deck.as_flattened().split_at(SIDE * SIDE / 2);
        let pairs = square.as_flattened_mut().as_chunks_mut().0;
        for (pair, (&upper, &lower)) in pairs.iter_mut().zip(top.iter().zip(bottom)) {
            *pair = [upper, lower];
        }
    }
    for (index, line) in square.iter().enumerate() {
        // SAFETY: the caller vouches for the square.
        unsafe { *plane.at(row + index, column).0.cast() = *line };
    }
}
