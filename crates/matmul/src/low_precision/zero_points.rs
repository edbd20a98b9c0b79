//! Corrects int8 sums for the zero points of the weights.

use bandwise_simd::{Isa, Kernel, LANES, Simd, opaque};

/// The sums of the left values alone, as the bits of `i32`.
#[derive(Clone, Copy)]
pub(super) enum LeftTotals<'a> {
    /// One total for each row, which all its columns share.
    PerRow(&'a [f32]),
    /// One total for each sum, in rows that are one vector wide.
    PerSum(&'a [f32]),
}

/// Subtracts `zero_point * total` from each sum.
///
/// The sums are the bits of `i32`. Each of their rows has one for each zero point, and is a whole
/// number of vectors.
pub(super) fn subtract_zero_points(
    isa: Isa,
    sums: &mut [f32],
    zero_points: &[i32],
    totals: LeftTotals<'_>,
) {
    isa.run(SubtractionKernel { sums, zero_points, totals });
}

/// The loops of [`subtract_zero_points`]. The optimiser makes vectors of the innermost one.
struct SubtractionKernel<'a> {
    sums: &'a mut [f32],
    zero_points: &'a [i32],
    totals: LeftTotals<'a>,
}

impl Kernel for SubtractionKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { sums, zero_points, totals } = self;
        let (zero_point_vectors, _) = zero_points.as_chunks::<LANES>();
        for (row, row_sums) in sums.chunks_exact_mut(zero_points.len()).enumerate() {
            let totals = match totals {
                LeftTotals::PerRow(totals) => [totals[row]; LANES],
                LeftTotals::PerSum(totals) => totals.as_chunks::<LANES>().0[row],
            };
            let (sum_vectors, _) = row_sums.as_chunks_mut::<LANES>();
            for vector in 0..sum_vectors.len() {
                // If the optimiser could see how the index is made, it would vectorise this loop
                // instead of the inner one, and gather one lane from each of many vectors.
                let vector = opaque(vector as isize) as usize;
                let sums = &mut sum_vectors[vector];
                let zero_points = zero_point_vectors[vector];
                for lane in 0..LANES {
                    let term = totals[lane].to_bits().wrapping_mul(zero_points[lane] as u32);
                    sums[lane] = f32::from_bits(sums[lane].to_bits().wrapping_sub(term));
                }
            }
        }
    }
}
