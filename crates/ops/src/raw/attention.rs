//! Turns rows of attention scores into weights: scale, mask and softmax, in place.

use bandwise_simd::math::exp_of_negative;
use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};
use bandwise_view::{View, ViewMut};

use crate::Result;

/// The rows that go through each pass together. One transpose then folds the lanes of them all,
/// in an order that is the same on every instruction set.
pub const ATTENTION_ROWS: usize = LANES;

/// What becomes of a row of weights that comes out as NaN, as a wholly masked one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undefined {
    Stays,
    Zero,
    /// Zero if every score is negative infinity.
    ZeroIfMasked,
}

/// Rows of both slices are as long as the scores, rounded up to whole vectors.
#[derive(Debug)]
pub struct AttentionWeights<'a> {
    pub scale: f32,
    pub undefined: Undefined,
    /// The scores in a row.
    pub len: usize,
    pub scores: &'a mut [f32],
    pub mask: Option<View<'a, f32>>,
    /// Room for the mask of one group.
    pub mask_rows: &'a mut [f32],
}

impl Kernel for AttentionWeights<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Self::Output {
        let Self { scale, undefined, len, scores, mask, mask_rows } = self;
        let stride = len.next_multiple_of(LANES);
        let varies = mask.as_ref().is_some_and(|mask| mask.strides()[0] != 0);
        let mask_rows = if varies { mask_rows } else { &mut mask_rows[..stride] };
        // The padding is masked out, so that no loop has a ragged end.
        mask_rows[..len].fill(0.0);
        mask_rows.chunks_exact_mut(stride).for_each(|row| row[len..].fill(f32::NEG_INFINITY));
        if len < stride {
            scores.chunks_exact_mut(stride).for_each(|row| row[len..].fill(0.0));
        }

        for (index, group) in scores.chunks_mut(ATTENTION_ROWS * stride).enumerate() {
            if let Some(mask) = mask.as_ref().filter(|_| varies || index == 0) {
                let count = group.len().min(mask_rows.len()) / stride;
                let first = index * ATTENTION_ROWS;
                let from = mask.clone().narrow(0, first..first + count)?;
                let to = ViewMut::from_slice(&mut mask_rows[..count * stride], &[count, stride])?;
                crate::copy(simd.isa(), from, to.narrow(1, 0..len)?)?;
            }
            let largest = scale_and_mask(simd, scale, stride, group, mask_rows);
            let mut is_void = [undefined == Undefined::Zero; ATTENTION_ROWS];
            if undefined == Undefined::ZeroIfMasked {
                for (row, is_void) in group.chunks_exact(stride).zip(&mut is_void) {
                    *is_void = row.iter().all(|&score| score == f32::NEG_INFINITY);
                }
            }
            let sums = exponentiate(simd, group, stride, largest);
            for ((row, sum), is_void) in group.chunks_exact_mut(stride).zip(sums).zip(is_void) {
                if sum.is_nan() && is_void {
                    row.fill(0.0);
                    continue;
                }
                let share = simd.splat(1.0 / sum);
                for part in row.chunks_exact_mut(LANES) {
                    (simd.load(part) * share).store(part);
                }
            }
        }
        Ok(())
    }
}

/// Returns the largest score of each row. A NaN that this skips still shows in the row's sum.
#[inline(always)]
fn scale_and_mask<S: Simd>(
    simd: S,
    scale: f32,
    stride: usize,
    group: &mut [f32],
    mask_rows: &[f32],
) -> [f32; ATTENTION_ROWS] {
    let scale = simd.splat(scale);
    let mut lanes = [simd.splat(f32::NEG_INFINITY); ATTENTION_ROWS];
    let rows = group.chunks_exact_mut(stride).zip(mask_rows.chunks_exact(stride).cycle());
    for ((row, mask), lanes) in rows.zip(&mut lanes) {
        let mut largest = *lanes;
        for (part, mask) in row.chunks_exact_mut(LANES).zip(mask.chunks_exact(LANES)) {
            let score = simd.load(part).mul_add(scale, simd.load(mask));
            largest = largest.at_least(score);
            score.store(part);
        }
        *lanes = largest;
    }
    Vector::transpose(&mut lanes);
    let mut largest = lanes[0];
    for &lane in &lanes[1..] {
        largest = largest.at_least(lane);
    }
    largest.to_array()
}

/// Returns the sum of each row.
#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    group: &mut [f32],
    stride: usize,
    largest: [f32; ATTENTION_ROWS],
) -> [f32; ATTENTION_ROWS] {
    let mut lanes = [simd.splat(0.0); ATTENTION_ROWS];
    for ((row, largest), lanes) in group.chunks_exact_mut(stride).zip(largest).zip(&mut lanes) {
        let (largest, mut sum) = (simd.splat(largest), *lanes);
        for part in row.chunks_exact_mut(LANES) {
            let weight = exp_of_negative(simd.load(part) - largest);
            sum = sum + weight;
            weight.store(part);
        }
        *lanes = sum;
    }
    Vector::transpose(&mut lanes);
    let mut sum = lanes[0];
    for &lane in &lanes[1..] {
        sum = sum + lane;
    }
    sum.to_array()
}
