//! A vector times a matrix. Each element of the matrix is used once, so packing would not pay.

use bandwise_simd::{Kernel, Simd, Tuned, Vector};

use super::matrix::{Matrix, read_transposed};
use crate::float::Float;

/// The rows of a row-major matrix that are added in one sweep over the sums.
const ROWS_AT_ONCE: usize = 4;

/// The product of a vector and a matrix that is read in place.
pub(crate) struct VectorProduct<T> {
    pub(crate) isa: Tuned,
    /// A matrix whose first row is the vector.
    pub(crate) vector: Matrix<T>,
    pub(crate) matrix: Matrix<T>,
    pub(crate) depth: usize,
}

impl<T: Float> VectorProduct<T> {
    /// Overwrites `sums` with `vector × matrix`.
    ///
    /// # Safety
    /// The vector is readable over the depth, and the matrix over `[depth, sums.len()]`. Either
    /// its rows or its columns are contiguous.
    pub(crate) unsafe fn compute(self, sums: &mut [T]) {
        let Self { isa, vector, matrix, depth } = self;
        isa.run(VectorKernel { vector, matrix, depth, sums });
    }
}

/// The loops of [`VectorProduct::compute`], whose conditions it meets.
struct VectorKernel<'a, T> {
    vector: Matrix<T>,
    matrix: Matrix<T>,
    depth: usize,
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
                self.add_rows::<S, ROWS_AT_ONCE>(simd, first_row);
            }
            for row in grouped_rows..self.depth {
                self.add_rows::<S, 1>(simd, row);
            }
        }
    }

    /// Adds `ROWS` rows of the matrix to the sums, each times its element of the vector.
    ///
    /// # Safety
    /// `ROWS` rows from `first_row` on lie within the depth, and are contiguous.
    #[inline(always)]
    unsafe fn add_rows<S: Simd, const ROWS: usize>(&mut self, simd: S, first_row: usize) {
        let mut factors = [T::default().splat(simd); ROWS];
        let mut rows = [std::ptr::null(); ROWS];
        for row in 0..ROWS {
            // SAFETY: the vector has an element for each row.
            factors[row] = unsafe { *self.vector.address(0, first_row + row) }.splat(simd);
            rows[row] = self.matrix.address(first_row + row, 0);
        }

        let whole_columns = self.sums.len() - self.sums.len() % T::LANES;
        let (whole_sums, last_sums) = self.sums.split_at_mut(whole_columns);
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

    /// Computes one vector of sums at a time. To keep the order of each sum, vectors must run
    /// across outputs, so squares of the matrix are transposed in registers.
    ///
    /// # Safety
    /// The matrix has contiguous columns.
    #[inline(always)]
    unsafe fn multiply_column_major<S: Simd>(self, simd: S) {
        let Self { vector, matrix, depth, sums } = self;
        let last_rows = depth % T::LANES;
        let whole_rows = depth - last_rows;
        for (index, sums) in sums.chunks_mut(T::LANES).enumerate() {
            let column = index * T::LANES;
            let mut sum = T::default().splat(simd);
            // SAFETY: each square lies within the depth, and within the columns of these sums.
            unsafe {
                for first_row in (0..whole_rows).step_by(T::LANES) {
                    let corner = matrix.starting_at(first_row, column);
                    let square = read_transposed(simd, corner, T::LANES, sums.len());
                    for row in 0..T::LANES {
                        let factor = (*vector.address(0, first_row + row)).splat(simd);
                        sum = factor.mul_add(square[row], sum);
                    }
                }
                if last_rows != 0 {
                    let corner = matrix.starting_at(whole_rows, column);
                    let square = read_transposed(simd, corner, last_rows, sums.len());
                    for row in 0..last_rows {
                        let factor = (*vector.address(0, whole_rows + row)).splat(simd);
                        sum = factor.mul_add(square[row], sum);
                    }
                }
            }
            sum.store_partial(sums);
        }
    }
}
