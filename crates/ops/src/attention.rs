//! Turning rows of attention scores into weights: scale, mask and softmax, in place.
//!
//! A row's vectors start at the first key that it sees. So its weights have the same bits wherever
//! those keys lie in the row, and however many hidden ones surround them.

use std::ops::Range;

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

/// The index of each lane of a vector.
const LANE_INDICES: [f32; LANES] =
    [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];

/// The distance between two rows of `len` scores. It leaves space for a whole vector that starts at
/// a row's last score.
#[must_use]
pub fn row_stride(len: usize) -> usize {
    len.saturating_add(2 * (LANES - 1)) / LANES * LANES
}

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
/// The rows of `scores` and of `scratch` lie [`row_stride`] elements apart. The padding between them
/// may hold anything, and is overwritten.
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
    /// For each row, the keys that it sees, or `None` if every row sees all keys. The other keys
    /// get a weight of zero, whatever their scores are.
    pub seen: Option<&'a [Range<usize>]>,
    /// An attention sink: one more score in every row, which takes its share of the softmax but has
    /// no weight. It is neither scaled nor masked.
    pub sink: Option<f32>,
    /// Scratch for [`ATTENTION_ROWS`] padded rows, which is needed even without a mask.
    pub scratch: &'a mut [f32],
}

impl AttentionWeights<'_> {
    /// Replaces the scores by their weights.
    ///
    /// # Errors
    /// If the scores are not whole padded rows, the mask or the seen keys do not fit them, or the
    /// scratch is too short.
    pub fn compute(self, isa: Isa) -> Result<()> {
        if self.scores.is_empty() {
            return Ok(());
        }
        let len = self.len;
        let stride = row_stride(len);
        if len == 0 || !self.scores.len().is_multiple_of(stride) {
            refuse!(
                OPERATION,
                "{} scores are not whole rows of {len}, padded to {stride}",
                self.scores.len()
            );
        }

        let rows = self.scores.len() / stride;
        if let Some(mask) = &self.mask {
            check_shape(OPERATION, "mask", mask.shape(), &[rows, len])?;
        }
        if let Some(seen) = self.seen {
            let lies_in_row = |keys: &Range<usize>| keys.start <= keys.end && keys.end <= len;
            if seen.len() != rows || !seen.iter().all(lies_in_row) {
                refuse!(OPERATION, "{seen:?} are not {rows} ranges within {len} keys");
            }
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
        let AttentionWeights { scale, undefined, len, scores, mask, seen, sink, scratch } =
            self.operands;
        let stride = self.stride;
        let all_keys: [Range<usize>; ATTENTION_ROWS] = std::array::from_fn(|_| 0..len);

        // The mask is staged in the scratch. One row serves, unless the mask varies from row to
        // row.
        let mask_varies = mask.as_ref().is_some_and(|mask| mask.strides()[0] != 0);
        let staged_rows = if mask_varies { ATTENTION_ROWS.min(scores.len() / stride) } else { 1 };
        let staged_mask = &mut scratch[..staged_rows * stride];
        let copied_len = if mask.is_some() { len } else { 0 };
        for row in staged_mask.chunks_exact_mut(stride) {
            row[copied_len..].fill(0.0);
        }

        for (index, scores) in scores.chunks_mut(ATTENTION_ROWS * stride).enumerate() {
            let first_row = index * ATTENTION_ROWS;
            let row_count = scores.len() / stride;
            if let Some(mask) = &mask
                && (mask_varies || index == 0)
            {
                let rows = staged_rows.min(row_count);
                let source = mask.clone().narrow(0, first_row..first_row + rows)?;
                let padded =
                    ViewMut::from_slice(&mut staged_mask[..rows * stride], &[rows, stride])?;
                copy(simd.isa(), source, padded.narrow(1, 0..len)?)?;
            }

            let seen = match seen {
                Some(seen) => &seen[first_row..first_row + row_count],
                None => &all_keys[..row_count],
            };
            let mut group = RowGroup { scores, stride, len, seen };
            let mut maxima = group.scale_and_mask(simd, scale, staged_mask);
            if let Some(sink) = sink {
                maxima = maxima.at_least(simd.splat(sink));
            }
            let zero_if_nan = group.rows_to_zero_if_nan(undefined);
            let mut sums = group.exponentiate(simd, maxima.to_array());
            if let Some(sink) = sink {
                sums = sums + exp_of_negative(simd.splat(sink) - maxima);
            }
            group.normalise(simd, sums.to_array(), zero_if_nan);
        }
        Ok(())
    }
}

/// Up to [`ATTENTION_ROWS`] padded rows of scores.
struct RowGroup<'a> {
    scores: &'a mut [f32],
    stride: usize,
    len: usize,
    /// For each row, the keys that it sees.
    seen: &'a [Range<usize>],
}

/// A range of keys, with its end moved out to make whole vectors.
#[inline(always)]
fn whole_vectors(keys: &Range<usize>) -> Range<usize> {
    keys.start..keys.start + keys.len().next_multiple_of(LANES)
}

impl RowGroup<'_> {
    /// Scales and masks the scores, and returns each row's maximum in a lane. The maximum ignores
    /// NaN, but a NaN score still makes the row's sum NaN. `mask` has either one row for each row of
    /// the group, or a single row that they all share.
    ///
    /// The rest of a row's last vector becomes minus infinity, so no later pass has a ragged end.
    #[inline(always)]
    fn scale_and_mask<S: Simd>(&mut self, simd: S, scale: f32, mask: &[f32]) -> S::F32 {
        let scale = simd.splat(scale);
        let hidden = simd.splat(f32::NEG_INFINITY);
        let mut row_lanes = [hidden; ATTENTION_ROWS];
        let mask_rows = mask.chunks_exact(self.stride).cycle();
        let rows = self.scores.chunks_exact_mut(self.stride).zip(mask_rows).zip(self.seen);
        for (((row, mask_row), seen), lanes) in rows.zip(&mut row_lanes) {
            let ragged_len = seen.len() % LANES;
            let ragged_start = seen.end - ragged_len;
            let whole_scores = row[seen.start..ragged_start].chunks_exact_mut(LANES);
            let whole_terms = mask_row[seen.start..ragged_start].chunks_exact(LANES);

            let mut largest = hidden;
            for (scores, terms) in whole_scores.zip(whole_terms) {
                let masked = simd.load(scores).mul_add(scale, simd.load(terms));
                largest = largest.at_least(masked);
                masked.store(scores);
            }
            if ragged_len > 0 {
                let scores = &mut row[ragged_start..];
                let is_seen = simd.load(&LANE_INDICES).less(simd.splat(ragged_len as f32));
                // The padding could be subnormal, which is slow to compute with.
                let seen_scores = F32x16::select(is_seen, simd.load(scores), simd.splat(0.0));
                let terms = F32x16::select(is_seen, simd.load(&mask_row[ragged_start..]), hidden);
                let masked = seen_scores.mul_add(scale, terms);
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
        maxima
    }

    /// Whether each row of masked scores is to become zeros, should its sum be NaN.
    #[inline(always)]
    fn rows_to_zero_if_nan(&self, undefined: Undefined) -> [bool; ATTENTION_ROWS] {
        match undefined {
            Undefined::Stays => [false; ATTENTION_ROWS],
            Undefined::Zero => [true; ATTENTION_ROWS],
            Undefined::ZeroIfMasked => {
                let mut are_masked = [false; ATTENTION_ROWS];
                let rows = self.scores.chunks_exact(self.stride).zip(self.seen);
                for ((row, seen), is_masked) in rows.zip(&mut are_masked) {
                    *is_masked = row[seen.clone()].iter().all(|&score| score == f32::NEG_INFINITY);
                }
                are_masked
            }
        }
    }

    /// Replaces each score by `e^(score - maximum)`, and returns each row's sum in a lane.
    #[inline(always)]
    fn exponentiate<S: Simd>(&mut self, simd: S, maxima: [f32; ATTENTION_ROWS]) -> S::F32 {
        let mut row_lanes = [simd.splat(0.0); ATTENTION_ROWS];
        let rows = self.scores.chunks_exact_mut(self.stride).zip(self.seen);
        for (((row, seen), maximum), lanes) in rows.zip(maxima).zip(&mut row_lanes) {
            let maximum = simd.splat(maximum);
            let mut sum = *lanes;
            for scores in row[whole_vectors(seen)].chunks_exact_mut(LANES) {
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
        sums
    }

    /// Divides each row by its sum, and gives the keys that it does not see a weight of zero.
    #[inline(always)]
    fn normalise<S: Simd>(
        &mut self,
        simd: S,
        sums: [f32; ATTENTION_ROWS],
        zero_if_nan: [bool; ATTENTION_ROWS],
    ) {
        let rows = self.scores.chunks_exact_mut(self.stride).zip(self.seen);
        for (((row, seen), sum), zero_if_nan) in rows.zip(sums).zip(zero_if_nan) {
            if sum.is_nan() && zero_if_nan {
                row.fill(0.0);
                continue;
            }
            let reciprocal = simd.splat(1.0 / sum);
            for powers in row[whole_vectors(seen)].chunks_exact_mut(LANES) {
                (simd.load(powers) * reciprocal).store(powers);
            }
            if seen.len() < self.len {
                row[..seen.start].fill(0.0);
                row[seen.end..self.len].fill(0.0);
            }
        }
    }
}
