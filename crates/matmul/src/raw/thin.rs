//! A vector times a matrix. Each element of the matrix is used once, so packing would not pay.

use bandwise_simd::{Kernel, Simd, Tuned, Vector};

use super::matrix::{Matrix, read_transposed};
use crate::scalar::Scalar;

/// `sums = vector × matrix`, where `vector` is row 0 and the matrix is `[depth, sums.len()]`.
///
/// # Safety
/// Both are readable over those shapes, and one of the matrix's strides is 1.
pub(crate) unsafe fn vector_product<T: Scalar>(
    isa: Tuned,
    vector: Matrix<T>,
    matrix: Matrix<T>,
    depth: usize,
    sums: &mut [T],
) {
    isa.run(VectorProduct { vector, matrix, depth, sums });
}

struct VectorProduct<'a, T> {
    vector: Matrix<T>,
    matrix: Matrix<T>,
    depth: usize,
    sums: &'a mut [T],
}

impl<T: Scalar> Kernel for VectorProduct<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        const ROWS_AT_ONCE: usize = 4;
        if self.matrix.column_stride != 1 {
            return self.by_columns(simd);
        }
        self.sums.fill(T::default());
        let whole = self.depth - self.depth % ROWS_AT_ONCE;
        for first in (0..whole).step_by(ROWS_AT_ONCE) {
            self.add_rows::<S, ROWS_AT_ONCE>(simd, first);
        }
        for row in whole..self.depth {
            self.add_rows::<S, 1>(simd, row);
        }
    }
}

impl<T: Scalar> VectorProduct<'_, T> {
    #[inline(always)]
    fn add_rows<S: Simd, const ROWS: usize>(&mut self, simd: S, first: usize) {
        let mut factors = [T::default().splat(simd); ROWS];
        let mut rows = [self.matrix.start; ROWS];
        // SAFETY: rows `first..first + ROWS` lie within the depth, and columns within the sums.
        unsafe {
            for row in 0..ROWS {
                factors[row] = (*self.vector.at(0, first + row)).splat(simd);
                rows[row] = self.matrix.at(first + row, 0);
            }
            let whole = self.sums.len() - self.sums.len() % T::LANES;
            let (whole_sums, rest) = self.sums.split_at_mut(whole);
            for (index, sums) in whole_sums.chunks_exact_mut(T::LANES).enumerate() {
                let mut sum = T::load(simd, sums);
                for row in 0..ROWS {
                    sum = factors[row].mul_add(Vector::read(rows[row].add(index * T::LANES)), sum);
                }
                sum.store(sums);
            }
            if !rest.is_empty() {
                let mut sum = T::load_partial(simd, rest);
                for row in 0..ROWS {
                    let values = Vector::read_partial(rows[row].add(whole), rest.len());
                    sum = factors[row].mul_add(values, sum);
                }
                sum.store_partial(rest);
            }
        }
    }

    /// Vectors must run across outputs, so squares of the matrix are transposed in registers.
    #[inline(always)]
    fn by_columns<S: Simd>(self, simd: S) {
        let whole = self.depth - self.depth % T::LANES;
        for (index, sums) in self.sums.chunks_mut(T::LANES).enumerate() {
            let matrix = self.matrix.from(0, index * T::LANES);
            let mut sum = T::default().splat(simd);
            // SAFETY: each square lies within the depth and within these sums' columns.
            unsafe {
                for first in (0..whole).step_by(T::LANES) {
                    let square =
                        read_transposed(simd, matrix.from(first, 0), [T::LANES, sums.len()]);
                    for row in 0..T::LANES {
                        sum =
                            (*self.vector.at(0, first + row)).splat(simd).mul_add(square[row], sum);
                    }
                }
                if whole < self.depth {
                    let rest = self.depth - whole;
                    let square = read_transposed(simd, matrix.from(whole, 0), [rest, sums.len()]);
                    for row in 0..rest {
                        sum =
                            (*self.vector.at(0, whole + row)).splat(simd).mul_add(square[row], sum);
                    }
                }
            }
            sum.store_partial(sums);
        }
    }
}
