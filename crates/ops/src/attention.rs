//! Turning rows of attention scores into weights: scale, mask and softmax, in place.

use bandwise_simd::math::exp_of_negative;
use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::{View, ViewMut};

use crate::checks::check_shape;
use crate::copy::copy;
use crate::error::{Result, refuse};

const OPERATION: &str = "attention_weights";

/// The number of rows that go through each pass together, as a group.
///
/// One transposition then lets the lanes of all the group's rows be folded at once, in an order
/// that is the same on every instruction set.
pub const ATTENTION_ROWS: usize = LANES;

/// What becomes of a row of weights that comes out as NaN, as a wholly masked one does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Undefined {
    /// The row stays NaN.
    Stays,
    /// The row becomes zeros.
    Zero,
    /// The row becomes zeros if all its scores are minus infinity once the mask has been added.
    /// Otherwise it stays NaN.
    ZeroIfMasked,
}

/// The operands of `softmax(scale * scores + mask)` along each row.
///
/// The rows of `scores` and of `scratch` are padded to whole vectors: their *stride* is `len`
/// rounded up to a multiple of [`LANES`]. The padding may hold anything, and is overwritten.
#[derive(Debug)]
pub struct AttentionWeights<'a> {
    /// The factor of every score.
    pub scale: f32,
    /// What becomes of a row that has no defined softmax.
    pub undefined: Undefined,
    /// The number of scores in a row.
    pub len: usize,
    /// The padded rows of scores, which the weights replace.
    pub scores: &'a mut [f32],
    /// The terms that are added to the scaled scores, of shape `[rows, len]` and any strides.
    pub mask: Option<View<'a, f32>>,
    /// Scratch for [`ATTENTION_ROWS`] padded rows, which is needed even without a mask.
    pub scratch: &'a mut [f32],
}

impl AttentionWeights<'_> {
    /// Replaces the scores by their weights.
    ///
    /// # Errors
    /// If the scores are not whole padded rows, the mask has another shape, or the scratch is too
    /// short.
    pub fn compute(self, isa: Isa) -> Result<()> {
        if self.scores.is_empty() {
            return Ok(());
        }
        let len = self.len;
        let stride = match len.checked_next_multiple_of(LANES) {
            Some(stride) if self.scores.len().is_multiple_of(stride) => stride,
            _ => refuse!(
                OPERATION,
                "{} scores are not whole rows of {len}, padded to a multiple of {LANES}",
                self.scores.len()
            ),
        };
        if let Some(mask) = &self.mask {
            check_shape(OPERATION, "mask", mask.shape(), &[self.scores.len() / stride, len])?;
        }
        if self.scratch.len() / ATTENTION_ROWS < stride {
            refuse!(
                OPERATION,
                "a scratch of {} elements does not hold {ATTENTION_ROWS} rows of {stride}",
                self.scratch.len()
            );
        }
        isa.run(WeighRows { operands: self, stride })
    }
}

/// The kernel, with operands that have been checked.
struct WeighRows<'a> {
    operands: AttentionWeights<'a>,
    stride: usize,
}

impl Kernel for WeighRows<'_> {
    type Output = Result<()>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Self::Output {
        let AttentionWeights { scale, undefined, len, scores, mask, scratch } = self.operands;
        let stride = self.stride;

        // The mask is staged in the scratch. One row serves, unless the mask varies from row to
        // row.
        let mask_varies = mask.as_ref().is_some_and(|mask| mask.strides()[0] != 0);
        let staged_rows = if mask_varies { ATTENTION_ROWS } else { 1 };
        let staged_mask = &mut scratch[..staged_rows * stride];
        staged_mask[..len].fill(0.0);

        // The padding is masked out, so that no loop has a ragged end.
        if len < stride {
            fill_padding(staged_mask, len, stride, f32::NEG_INFINITY);
            fill_padding(scores, len, stride, 0.0);
        }

        for (index, group) in scores.chunks_mut(ATTENTION_ROWS * stride).enumerate() {
            if let Some(mask) = &mask
                && (mask_varies || index == 0)
            {
                let rows = staged_rows.min(group.len() / stride);
                let first_row = index * ATTENTION_ROWS;
                let source = mask.clone().narrow(0, first_row..first_row + rows)?;
                let padded =
                    ViewMut::from_slice(&mut staged_mask[..rows * stride], &[rows, stride])?;
                copy(simd.isa(), source, padded.narrow(1, 0..len)?)?;
            }
            let maxima = scale_and_mask(simd, group, stride, scale, staged_mask);
            let zero_if_nan = rows_to_zero_if_nan(group, stride, undefined);
            let sums = exponentiate(simd, group, stride, maxima);
            normalise(simd, group, stride, sums, zero_if_nan);
        }
        Ok(())
    }
}

/// Sets the elements of each row that lie beyond the first `len`.
#[inline(always)]
fn fill_padding(rows: &mut [f32], len: usize, stride: usize, value: f32) {
    for row in rows.chunks_exact_mut(stride) {
        row[len..].fill(value);
    }
}

/// Scales and masks a group's scores, and returns each row's maximum. The maximum ignores NaN, but
/// a NaN score still makes the row's sum NaN. `mask` has either one row for each row of the group,
/// or a single row that they all share.
#[inline(always)]
fn scale_and_mask<S: Simd>(
    simd: S,
    group: &mut [f32],
    stride: usize,
    scale: f32,
    mask: &[f32],
) -> [f32; ATTENTION_ROWS] {
    let scale = simd.splat(scale);
    let mut row_lanes = [simd.splat(f32::NEG_INFINITY); ATTENTION_ROWS];
    let rows = group.chunks_exact_mut(stride).zip(mask.chunks_exact(stride).cycle());
    for ((row, mask_row), lanes) in rows.zip(&mut row_lanes) {
        let mut largest = *lanes;
        for (scores, terms) in row.chunks_exact_mut(LANES).zip(mask_row.chunks_exact(LANES)) {
            let masked = simd.load(scores).mul_add(scale, simd.load(terms));
            largest = largest.at_least(masked);
            masked.store(scores);
        }
        *lanes = largest;
    }

    // Once transposed, each vector holds one lane of every row, so all rows are folded at once.
    Vector::transpose(&mut row_lanes);
    let mut maxima = row_lanes[0];
    for &lane in &row_lanes[1..] {
        maxima = maxima.at_least(lane);
    }
    maxima.to_array()
}

/// Whether each row of masked scores is to become zeros, should its sum be NaN.
#[inline(always)]
fn rows_to_zero_if_nan(
    group: &[f32],
    stride: usize,
    undefined: Undefined,
) -> [bool; ATTENTION_ROWS] {
    match undefined {
        Undefined::Stays => [false; ATTENTION_ROWS],
        Undefined::Zero => [true; ATTENTION_ROWS],
        Undefined::ZeroIfMasked => {
            let mut are_masked = [false; ATTENTION_ROWS];
            for (row, is_masked) in group.chunks_exact(stride).zip(&mut are_masked) {
                *is_masked = row.iter().all(|&score| score == f32::NEG_INFINITY);
            }
            are_masked
        }
    }
}

/// Replaces each score by `e^(score - maximum)`, and returns each row's sum.
#[inline(always)]
fn exponentiate<S: Simd>(
    simd: S,
    group: &mut [f32],
    stride: usize,
    maxima: [f32; ATTENTION_ROWS],
) -> [f32; ATTENTION_ROWS] {
    let mut row_lanes = [simd.splat(0.0); ATTENTION_ROWS];
    for ((row, maximum), lanes) in group.chunks_exact_mut(stride).zip(maxima).zip(&mut row_lanes) {
        let maximum = simd.splat(maximum);
        let mut sum = *lanes;
        for scores in row.chunks_exact_mut(LANES) {
            let power = exp_of_negative(simd.load(scores) - maximum);
            sum = sum + power;
            power.store(scores);
        }
        *lanes = sum;
    }

    // Once transposed, each vector holds one lane of every row, so all rows are folded at once.
    Vector::transpose(&mut row_lanes);
    let mut sums = row_lanes[0];
    for &lane in &row_lanes[1..] {
        sums = sums + lane;
    }
    sums.to_array()
}

/// Divides each row by its sum.
#[inline(always)]
fn normalise<S: Simd>(
    simd: S,
    group: &mut [f32],
    stride: usize,
    sums: [f32; ATTENTION_ROWS],
    zero_if_nan: [bool; ATTENTION_ROWS],
) {
    for ((row, sum), zero_if_nan) in group.chunks_exact_mut(stride).zip(sums).zip(zero_if_nan) {
        if sum.is_nan() && zero_if_nan {
            row.fill(0.0);
            continue;
        }
        let reciprocal = simd.splat(1.0 / sum);
        for powers in row.chunks_exact_mut(LANES) {
            (simd.load(powers) * reciprocal).store(powers);
        }
    }
}
