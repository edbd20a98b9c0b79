//! Copying a transposed plane, in squares that pass through registers.
//!
//! A plane is *transposed* if each column of its source is contiguous, and each row of its target.

use bandwise_simd::{Kernel, LANES, Real, Simd, Tuned, Vector};
use bandwise_storage::Element;

use super::plane::{Plane, SOURCE, TARGET};
use crate::dispatch::{ClosureKernel, always_inline};
use crate::nest::pieces;

/// The side of a square of one- or two-byte elements.
const SMALL_SIDE: usize = 16;

/// Copies a transposed plane.
///
/// # Safety
/// The plane must be [valid](Plane#validity) and transposed.
pub(super) unsafe fn copy<T: Element>(tuned: Tuned, plane: Plane<T>) {
    // Any element can pass as a float of its size, whose loads, shuffles and stores keep every bit.
    if const { size_of::<T>() == size_of::<f32>() } {
        tuned.run(TransposeInVectors::<f32>(plane.cast()));
    } else if const { size_of::<T>() == size_of::<f64>() } {
        tuned.run(TransposeInVectors::<f64>(plane.cast()));
    } else if plane.rows.len.min(plane.columns.len) < SMALL_SIDE {
        // SAFETY: the caller vouches for the plane.
        unsafe { plane.copy_each() };
    } else {
        let copy_square = always_inline!(|row, column| {
            // SAFETY: the caller vouches for the plane, and each square lies in it.
            unsafe { copy_square_by_shuffles(&plane, row, column) }
        });
        let copy_all = always_inline!(|| for_each_square(&plane, SMALL_SIDE, copy_square));
        tuned.run(ClosureKernel(copy_all));
    }
}

/// Visits the first row and column of squares that cover the plane. The last square of an axis
/// moves back to overlap its neighbour, unless the axis is shorter than a square.
#[inline(always)]
fn for_each_square<T>(plane: &Plane<T>, side: usize, mut visit: impl FnMut(usize, usize)) {
    /// Squares are visited in blocks of this side, which keeps few pages in use at a time.
    const BLOCK_SIDE: usize = 64;

    let last_row = plane.rows.len.saturating_sub(side);
    let last_column = plane.columns.len.saturating_sub(side);
    for block_rows in pieces(0..plane.rows.len, BLOCK_SIDE) {
        for block_columns in pieces(0..plane.columns.len, BLOCK_SIDE) {
            for row in block_rows.clone().step_by(side) {
                for column in block_columns.clone().step_by(side) {
                    visit(row.min(last_row), column.min(last_column));
                }
            }
        }
    }
}

/// The kernel for elements of four or eight bytes. Only [`copy`] makes one, so its plane is valid
/// and transposed.
struct TransposeInVectors<R>(Plane<R>);

impl<R: Real> Kernel for TransposeInVectors<R> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(plane) = self;
        let rows = plane.rows.len.min(R::LANES);
        let columns = plane.columns.len.min(R::LANES);

        if rows == R::LANES && columns == R::LANES {
            // With constant lengths, no load or store needs a mask.
            let copy_whole = always_inline!(|row, column| {
                let square = Square { row, column, rows: R::LANES, columns: R::LANES };
                // SAFETY: the square lies in the plane.
                unsafe { copy_square_in_vectors(simd, &plane, square) }
            });
            for_each_square(&plane, R::LANES, copy_whole);
        } else {
            let copy_partial = always_inline!(|row, column| {
                // SAFETY: the square, cut to the plane's size, lies in the plane.
                unsafe {
                    copy_square_in_vectors(simd, &plane, Square { row, column, rows, columns })
                }
            });
            for_each_square(&plane, R::LANES, copy_partial);
        }
    }
}

/// The first row, the first column and the size of a part of a plane, at most a vector long on each
/// side.
#[derive(Clone, Copy)]
struct Square {
    row: usize,
    column: usize,
    rows: usize,
    columns: usize,
}

/// Loads a vector from each column, transposes the vectors, and stores one to each row.
///
/// # Safety
/// The plane must be valid and transposed, and the square must lie in it.
#[inline(always)]
unsafe fn copy_square_in_vectors<S: Simd, R: Real>(simd: S, plane: &Plane<R>, square: Square) {
    let mut source = plane.source_at(square.row, square.column);
    let mut target = plane.target_at(square.row, square.column);
    let mut vectors = [R::default().splat(simd); LANES];

    // The loops have constant lengths, so that the vectors stay in registers.
    for (column, vector) in vectors[..R::LANES].iter_mut().enumerate() {
        if column < square.columns {
            // SAFETY: the `Simd` token exists only if the CPU has its instructions. The caller
            // vouches for the square.
            *vector = unsafe { Vector::read_partial(source, square.rows) };
        }
        source = source.wrapping_offset(plane.columns.strides[SOURCE]);
    }
    Vector::transpose(&mut vectors);
    for (row, vector) in vectors[..R::LANES].iter().enumerate() {
        if row < square.rows {
            // SAFETY: the caller vouches for the square.
            unsafe { vector.write_partial(target, square.columns) };
        }
        target = target.wrapping_offset(plane.rows.strides[TARGET]);
    }
}

/// Copies a square of one- or two-byte elements.
///
/// A perfect shuffle, as of a deck of cards, rotates the bits of each element's index by one. Four
/// of them therefore swap its row with its column, and the compiler knows how to vectorise each.
///
/// # Safety
/// The plane must be valid and transposed, and a square of [`SMALL_SIDE`] that starts at `row` and
/// `column` must lie in it.
#[inline(always)]
unsafe fn copy_square_by_shuffles<T: Element>(plane: &Plane<T>, row: usize, column: usize) {
    let mut square = [[T::default(); SMALL_SIDE]; SMALL_SIDE];
    for (index, line) in square.iter_mut().enumerate() {
        // SAFETY: the caller vouches for the square.
        *line = unsafe { *plane.source_at(row, column + index).cast() };
    }

    for _ in 0..SMALL_SIDE.ilog2() {
        let deck = square;
        let (top_half, bottom_half) = deck.as_flattened().split_at(SMALL_SIDE * SMALL_SIDE / 2);
        let (pairs, _) = square.as_flattened_mut().as_chunks_mut();
        let cards = top_half.iter().zip(bottom_half);
        for (pair, (&top, &bottom)) in pairs.iter_mut().zip(cards) {
            *pair = [top, bottom];
        }
    }

    for (index, line) in square.iter().enumerate() {
        // SAFETY: the caller vouches for the square.
        unsafe { *plane.target_at(row + index, column).cast() = *line };
    }
}
