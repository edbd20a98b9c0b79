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
        let shorter_side = plane.rows.len.min(plane.columns.len);
        let part_lanes = R::LANES / S::PARTS;

        // Squares of whole vectors use whole cache lines. A plane that is too thin for those is
        // copied in parts of vectors, which leaves fewer lanes empty.
        // SAFETY: the plane is valid and transposed, and each branch's squares fit it.
        unsafe {
            if shorter_side >= R::LANES {
                copy_squares(R::default().splat(simd), &plane, R::LANES, R::LANES);
            } else if S::PARTS > 1 && shorter_side >= part_lanes {
                copy_squares(R::default().splat_part(simd), &plane, part_lanes, part_lanes);
            } else {
                let rows = plane.rows.len.min(part_lanes);
                let columns = plane.columns.len.min(part_lanes);
                copy_squares(R::default().splat_part(simd), &plane, rows, columns);
            }
        }
    }
}

/// The number of lanes in a vector, or in a part of one.
const fn lane_count<V: Vector>() -> usize {
    size_of::<V>() / size_of::<V::Element>()
}

/// Covers a plane with squares of vectors like `zeros`, of which `rows` by `columns` elements are
/// used. If those lengths are constants, no load or store needs a mask.
///
/// # Safety
/// The plane must be valid and transposed. `rows` and `columns` must each be the lesser of the
/// vector's lanes and the plane's length.
#[inline(always)]
unsafe fn copy_squares<V: Vector>(
    zeros: V,
    plane: &Plane<V::Element>,
    rows: usize,
    columns: usize,
) {
    let copy_square = always_inline!(|row, column| {
        // SAFETY: the square, cut to the plane's size, lies in the plane.
        unsafe { copy_square_in_vectors(zeros, plane, Square { row, column, rows, columns }) }
    });
    for_each_square(plane, const { lane_count::<V>() }, copy_square);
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
unsafe fn copy_square_in_vectors<V: Vector>(zeros: V, plane: &Plane<V::Element>, square: Square) {
    let side = const { lane_count::<V>() };
    let mut source = plane.source_at(square.row, square.column);
    let mut target = plane.target_at(square.row, square.column);
    let mut vectors = [zeros; LANES];

    // The loops have constant lengths, so that the vectors stay in registers.
    for (column, vector) in vectors[..side].iter_mut().enumerate() {
        if column < square.columns {
            // SAFETY: `zeros` exists only if the CPU has its instructions. The caller vouches for
            // the square.
            *vector = unsafe { Vector::read_partial(source, square.rows) };
        }
        source = source.wrapping_offset(plane.columns.strides[SOURCE]);
    }
    Vector::transpose(&mut vectors);
    for (row, vector) in vectors[..side].iter().enumerate() {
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
