//! A few vectors times a matrix. Each element of the matrix is used too little for packing to pay.

use std::ops::Range;

use bandwise_simd::{Kernel, LANES, MEDIUM_REGISTER_FILE, Simd, Tuned, Vector, prefetch};

use super::matrix::{Matrix, read_transposed};
use super::microkernel::{is_tuned, part_lanes};
use crate::float::Float;

/// The most vectors in one product.
const MAX_VECTORS: usize = 8;
/// The rows of a row-major matrix that are added in one sweep over the sums.
const ROWS_AT_ONCE: usize = 4;
/// The most bytes in a column of a column-major matrix whose next columns are prefetched. Longer
/// columns are streams that the hardware follows by itself.
const MAX_PREFETCHED_COLUMN_BYTES: usize = 1024;
/// The most rows by which one half of a register's columns trails the other. It is half a page.
const MAX_LAG_ROWS: usize = 512;
/// The lag is at most the depth divided by this, since only one half is at work for that long.
const DEPTH_PER_LAG: usize = 4;
/// Columns whose stride is a multiple of this many bytes compete for the same few sets of L1.
const ALIASING_BYTES: usize = 4096;

/// The product of one vector, or of a few, and a matrix that is read in place.
pub(crate) struct VectorProduct<T> {
    pub(crate) isa: Tuned,
    /// A matrix whose first `count` rows are the vectors.
    pub(crate) vectors: Matrix<T>,
    pub(crate) count: usize,
    pub(crate) matrix: Matrix<T>,
    pub(crate) depth: usize,
}

impl<T: Float> VectorProduct<T> {
    /// The most vectors in one product.
    pub(crate) const MAX_COUNT: usize = MAX_VECTORS;

    /// Overwrites `sums` with `vectors × matrix`, row by row.
    ///
    /// # Safety
    /// There are from 1 to [`MAX_COUNT`](Self::MAX_COUNT) vectors, and `sums` is as many rows, which
    /// are not empty. The vectors are readable over the depth, and the matrix over the depth and the
    /// columns of `sums`. Either its rows or its columns are contiguous.
    pub(crate) unsafe fn compute(self, sums: &mut [T]) {
        let Self { isa, vectors, count, matrix, depth } = self;
        isa.run(VectorKernel { vectors, count, matrix, depth, columns: sums.len() / count, sums });
    }
}

/// The loops of [`VectorProduct::compute`], whose conditions it meets.
struct VectorKernel<'a, T> {
    vectors: Matrix<T>,
    count: usize,
    matrix: Matrix<T>,
    depth: usize,
    columns: usize,
    sums: &'a mut [T],
}

impl<T: Float> Kernel for VectorKernel<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // SAFETY: if the rows are not contiguous, then the columns are.
        unsafe {
            if self.matrix.has_contiguous_rows() {
                self.multiply_row_major(simd);
            } else {
                self.multiply_column_major(simd);
            }
        }
    }
}

impl<T: Float> VectorKernel<'_, T> {
    /// Adds a multiple of each row of the matrix to the sums.
    ///
    /// # Safety
    /// The matrix has contiguous rows.
    #[inline(always)]
    unsafe fn multiply_row_major<S: Simd>(mut self, simd: S) {
        self.sums.fill(T::default());
        let grouped_rows = self.depth - self.depth % ROWS_AT_ONCE;
        // SAFETY: all these rows lie within the depth.
        unsafe {
            for first_row in (0..grouped_rows).step_by(ROWS_AT_ONCE) {
                for vector in 0..self.count {
                    self.add_rows::<S, ROWS_AT_ONCE>(simd, vector, first_row);
                }
            }
            for row in grouped_rows..self.depth {
                for vector in 0..self.count {
                    self.add_rows::<S, 1>(simd, vector, row);
                }
            }
        }
    }

    /// Adds `ROWS` rows of the matrix to one vector's sums, each times its element of that vector.
    ///
    /// # Safety
    /// The vector is one of the product's. `ROWS` rows from `first_row` on lie within the depth,
    /// and are contiguous.
    #[inline(always)]
    unsafe fn add_rows<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        vector: usize,
        first_row: usize,
    ) {
        let mut factors = [T::default().splat(simd); ROWS];
        let mut rows = [std::ptr::null(); ROWS];
        for row in 0..ROWS {
            // SAFETY: the vector has an element for each row.
            factors[row] = unsafe { *self.vectors.address(vector, first_row + row) }.splat(simd);
            rows[row] = self.matrix.address(first_row + row, 0);
        }

        let sums = &mut self.sums[vector * self.columns..][..self.columns];
        let whole_columns = self.columns - self.columns % T::LANES;
        let (whole_sums, last_sums) = sums.split_at_mut(whole_columns);
        for (index, sums) in whole_sums.chunks_exact_mut(T::LANES).enumerate() {
            let mut sum = T::load(simd, sums);
            for row in 0..ROWS {
                // SAFETY: the row has an element for each sum.
                let values = unsafe { Vector::read(rows[row].add(index * T::LANES)) };
                sum = factors[row].mul_add(values, sum);
            }
            sum.store(sums);
        }

        if !last_sums.is_empty() {
            let mut sum = T::load_partial(simd, last_sums);
            for row in 0..ROWS {
                // SAFETY: the row has an element for each sum.
                let values =
                    unsafe { Vector::read_partial(rows[row].add(whole_columns), last_sums.len()) };
                sum = factors[row].mul_add(values, sum);
            }
            sum.store_partial(last_sums);
        }
    }

    /// Computes one register of each vector's sums at a time. To keep the order of each sum,
    /// registers must run across outputs, so squares of the matrix are transposed in registers.
    ///
    /// # Safety
    /// The matrix has contiguous columns.
    #[inline(always)]
    unsafe fn multiply_column_major<S: Simd>(mut self, simd: S) {
        let takes_halves =
            const { S::REGISTERS == MEDIUM_REGISTER_FILE && S::PARTS == 2 && is_tuned::<T>() };
        let last_rows = self.depth % T::LANES;
        let whole_rows = self.depth - last_rows;
        for column in (0..self.columns).step_by(T::LANES) {
            let columns = column..self.columns.min(column + T::LANES);
            if takes_halves && self.count == 1 && columns.len() == T::LANES {
                // SAFETY: these columns are contiguous, and lie within the matrix.
                unsafe { self.multiply_in_halves(simd, column) };
                continue;
            }

            let mut registers = [T::default().splat(simd); MAX_VECTORS];
            let registers = &mut registers[..self.count];
            // SAFETY: each square lies within the depth, and within the columns.
            unsafe {
                for first_row in (0..whole_rows).step_by(T::LANES) {
                    self.add_square(simd, first_row, T::LANES, &columns, registers);
                }
                if last_rows != 0 {
                    self.add_square(simd, whole_rows, last_rows, &columns, registers);
                }
            }
            for (register, sums) in registers.iter().zip(self.sums.chunks_exact_mut(self.columns)) {
                register.store_partial(&mut sums[columns.clone()]);
            }
        }
    }

    /// Computes one register of a lone vector's sums, where a whole square would not fit in the
    /// registers. Each half of the columns has its own chain of smaller squares, and the two chains
    /// hide each other's latency.
    ///
    /// If all the columns map to one set of L1, that set has ways for only half of them. So the
    /// second half then trails the first, and uses other sets.
    ///
    /// # Safety
    /// The matrix has contiguous columns, and a register's worth from `first_column` on.
    #[inline(always)]
    unsafe fn multiply_in_halves<S: Simd>(&mut self, simd: S, first_column: usize) {
        let lanes = part_lanes::<S, T>();
        let leading = self.matrix.starting_at(0, first_column);
        let trailing = leading.starting_at(0, lanes);
        let whole_rows = self.depth - self.depth % lanes;
        let stride_bytes = leading.address(0, 1).addr().abs_diff(leading.address(0, 0).addr());
        let mut lag = 0;
        if stride_bytes.is_multiple_of(ALIASING_BYTES) {
            lag = MAX_LAG_ROWS.min(self.depth / DEPTH_PER_LAG / LANES * LANES);
        }

        let mut leading_sums = T::default().splat_part(simd);
        let mut trailing_sums = leading_sums;
        for row in (0..whole_rows + lag).step_by(lanes) {
            if row.is_multiple_of(T::LANES) {
                self.prefetch_next_columns(leading.starting_at(row, 0));
            }
            // SAFETY: each square lies within the depth, and within the columns.
            unsafe {
                if row < whole_rows {
                    leading_sums = self.add_half_square(simd, leading, row, leading_sums);
                }
                if row >= lag {
                    trailing_sums = self.add_half_square(simd, trailing, row - lag, trailing_sums);
                }
            }
        }

        let sums = &mut self.sums[first_column..][..T::LANES];
        leading_sums.store(sums);
        trailing_sums.store(&mut sums[lanes..]);
        for row in whole_rows..self.depth {
            for (column, sum) in sums.iter_mut().enumerate() {
                // SAFETY: the row lies within the depth, and the column within the matrix.
                unsafe {
                    let factor = *self.vectors.address(0, row);
                    *sum = factor.fused_mul_add(*leading.address(row, column), *sum);
                }
            }
        }
    }

    /// Returns `sums` plus the first vector's products with a square whose side is one part.
    ///
    /// # Safety
    /// `columns` are contiguous, and hold that square from `first_row` on.
    #[inline(always)]
    unsafe fn add_half_square<S: Simd>(
        &self,
        simd: S,
        columns: Matrix<T>,
        first_row: usize,
        mut sums: T::Part<S>,
    ) -> T::Part<S> {
        let lanes = part_lanes::<S, T>();
        // `sums` only fills the array. Every element that is used is overwritten.
        let mut square = [sums; LANES];
        // SAFETY: the caller vouches for the square, and the vector is as long as the depth.
        unsafe {
            let mut column = columns.starting_at(first_row, 0);
            for elements in &mut square[..lanes] {
                *elements = Vector::read(column.address(0, 0));
                column = column.at_next_column();
            }
            Vector::transpose(&mut square);
            for row in 0..lanes {
                let factor = (*self.vectors.address(0, first_row + row)).splat_part(simd);
                sums = factor.mul_add(square[row], sums);
            }
        }
        sums
    }

    /// Prefetches the square beside the one at `corner`, if the columns are short.
    #[inline(always)]
    fn prefetch_next_columns(&self, corner: Matrix<T>) {
        if self.depth * size_of::<T>() <= MAX_PREFETCHED_COLUMN_BYTES {
            for column in T::LANES..2 * T::LANES {
                prefetch(corner.address(0, column));
            }
        }
    }

    /// Adds some rows and columns of the matrix to each vector's register of sums.
    ///
    /// # Safety
    /// The rows and the columns lie within the matrix, whose columns are contiguous, and there are
    /// no more of either than lanes. There is a register for each vector.
    #[inline(always)]
    unsafe fn add_square<S: Simd>(
        &self,
        simd: S,
        first_row: usize,
        row_count: usize,
        columns: &Range<usize>,
        registers: &mut [T::Vector<S>],
    ) {
        let corner = self.matrix.starting_at(first_row, columns.start);
        self.prefetch_next_columns(corner);

        // SAFETY: the caller vouches for the square, and every vector is as long as the depth.
        unsafe {
            let square = read_transposed(simd, corner, row_count, columns.len());
            for (vector, register) in registers.iter_mut().enumerate() {
                let mut sum = *register;
                for row in 0..row_count {
                    let factor = (*self.vectors.address(vector, first_row + row)).splat(simd);
                    sum = factor.mul_add(square[row], sum);
                }
                *register = sum;
            }
        }
    }
}
