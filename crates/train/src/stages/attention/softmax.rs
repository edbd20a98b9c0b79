//! The kernels that take a block of attention's scores through the adjustments and the softmax, and
//! that take their gradients back. Both work on one query's row at a time, while it is in L1.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_simd::{F32x16, Kernel, LANES, Mask, Simd, Vector, math};
use bandwise_storage::Element;
use bandwise_view::{DynView, ViewMut};

use super::{Adjustment, AttentionGradient};
use crate::stages::vectors::{for_each_vector, largest_lane, sum_of_lanes};

/// The scores of some queries and keys of one head.
///
/// In scratch, a block has a line for each query. A line has an element for each of the block's
/// keys, and is padded to whole vectors.
pub(super) struct Block<'a> {
    pub(super) stage: &'a AttentionGradient,
    /// The head's masks.
    pub(super) masks: &'a [DynView<'a>],
    pub(super) queries: Range<usize>,
    /// The keys, which include all that the queries see.
    pub(super) keys: Range<usize>,
}

impl<'a> Block<'a> {
    #[inline(always)]
    fn line_len(&self) -> usize {
        self.keys.len().next_multiple_of(LANES)
    }

    /// The positions of some of the block's keys within a line.
    #[inline(always)]
    fn columns_of(&self, keys: &Range<usize>) -> Range<usize> {
        keys.start - self.keys.start..keys.end - self.keys.start
    }

    /// Views the block's `lines` as a matrix, with a column for each of some of its keys.
    pub(super) fn matrix<'lines>(
        &self,
        lines: &'lines mut [f32],
        keys: &Range<usize>,
    ) -> Result<ViewMut<'lines, f32>, Error> {
        let rows = self.queries.len();
        let line_len = self.line_len();
        let padded = ViewMut::from_slice(&mut lines[..rows * line_len], &[rows, line_len])?;
        let key_axis = 1;
        Ok(padded.narrow(key_axis, self.columns_of(keys))?)
    }

    /// The block's keys, without those at either end for which the last adjustment gives every query
    /// a score of minus infinity.
    pub(super) fn unmasked_keys(&self) -> Range<usize> {
        match self.stage.adjustments.last() {
            Some(&Adjustment::Add { mask }) => {
                self.span_of_keys(mask, |&addend: &f32| addend != f32::NEG_INFINITY)
            }
            Some(&Adjustment::Replace { mask, replaces_if, score: f32::NEG_INFINITY }) => {
                self.span_of_keys(mask, |&condition: &bool| condition != replaces_if)
            }
            _ => self.keys.clone(),
        }
    }

    /// The shortest range that holds each of the block's keys which a mask shows to some query.
    fn span_of_keys<T: Element>(&self, mask: usize, shows: impl Fn(&T) -> bool) -> Range<usize> {
        // These bounds of the columns start crossed, and each row moves them apart.
        let mut first_column = self.keys.len();
        let mut end_column = 0;
        for query in self.queries.clone() {
            let row = self.mask_row(mask, query, &self.keys);
            if let Some(column) = row[..first_column].iter().position(&shows) {
                first_column = column;
            }
            if let Some(offset) = row[end_column..].iter().rposition(&shows) {
                end_column += offset + 1;
            }
        }
        self.keys.start + first_column.min(end_column)..self.keys.start + end_column
    }

    /// The elements that a mask has for one query and some keys.
    fn mask_row<T: Element>(&self, mask: usize, query: usize, keys: &Range<usize>) -> &'a [T] {
        let mask = self.masks[mask].clone();
        let row = if mask.shape()[0] == 1 { 0 } else { query };
        let row = mask.select(0, row).expect("a mask has one row, or one for each query");
        let elements = row.elements().expect("a mask has its adjustment's type, and dense rows");
        &elements[keys.clone()]
    }
}

/// The kernel that turns a block's products of queries and keys into weights.
///
/// It returns a range of keys outside which every weight is zero, or `None` if all are zero. A query
/// whose scores are all minus infinity has weights of zero.
pub(super) struct ScoresToWeights<'a> {
    pub(super) block: &'a Block<'a>,
    pub(super) scores: &'a mut [f32],
}

impl Kernel for ScoresToWeights<'_> {
    type Output = Option<Range<usize>>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Self::Output {
        let Self { block, scores } = self;
        let line_len = block.line_len();
        // These bounds of the columns with weights start crossed, and each line moves them apart.
        let mut first_column = line_len;
        let mut end_column = 0;

        for (query, line) in block.queries.clone().zip(scores.chunks_exact_mut(line_len)) {
            adjust(simd, block, query, &mut line[..block.keys.len()]);
            let window = block.stage.window.keys_of(query, block.stage.size.keys);
            let within_block = |key: usize| key.clamp(block.keys.start, block.keys.end);
            let seen = block.columns_of(&(within_block(window.start)..within_block(window.end)));
            line[..seen.start].fill(f32::NEG_INFINITY);
            line[seen.end..].fill(f32::NEG_INFINITY);

            softmax(simd, line);
            first_column = leading_zeros(simd, &line[..first_column]);
            end_column = line_len - trailing_zeros(simd, &line[end_column..]);
        }

        let start = block.keys.start + first_column;
        let end = block.keys.end.min(block.keys.start + end_column);
        (start < end).then_some(start..end)
    }
}

/// Makes the adjustments to one query's scores, of which there is one for each of the block's keys.
#[inline(always)]
fn adjust<S: Simd>(simd: S, block: &Block<'_>, query: usize, scores: &mut [f32]) {
    for &adjustment in &block.stage.adjustments {
        match adjustment {
            Adjustment::Scale(factor) => for_each_vector!(lanes in scores.len() => {
                let scores = &mut scores[lanes];
                (simd.load_partial(scores) * simd.splat(factor)).store_partial(scores);
            }),
            Adjustment::Add { mask } => {
                let addends = block.mask_row(mask, query, &block.keys);
                for_each_vector!(lanes in scores.len() => {
                    let addends = simd.load_partial(&addends[lanes.clone()]);
                    let scores = &mut scores[lanes];
                    (simd.load_partial(scores) + addends).store_partial(scores);
                });
            }
            Adjustment::Replace { mask, replaces_if, score } => {
                replace(scores, block.mask_row(mask, query, &block.keys), replaces_if, score);
            }
        }
    }
}

/// Puts `replacement` wherever the condition equals `replaces_if`.
#[inline(always)]
fn replace(numbers: &mut [f32], conditions: &[bool], replaces_if: bool, replacement: f32) {
    // A store to every element lets the compiler use vectors.
    for (number, &condition) in numbers.iter_mut().zip(conditions) {
        *number = if condition == replaces_if { replacement } else { *number };
    }
}

/// Replaces whole vectors of scores by their softmax, or by zeros if all are minus infinity.
#[inline(always)]
fn softmax<S: Simd>(simd: S, line: &mut [f32]) {
    // The maximum ignores NaN, which still makes the total NaN.
    let mut maxima = simd.splat(f32::NEG_INFINITY);
    for scores in line.chunks_exact(LANES) {
        maxima = maxima.at_least(simd.load(scores));
    }
    let largest = largest_lane(maxima);
    let offset = simd.splat(if largest == f32::NEG_INFINITY { 0.0 } else { largest });

    let mut totals = simd.splat(0.0);
    for scores in line.chunks_exact_mut(LANES) {
        let exponentials = math::exp_of_negative(simd.load(scores) - offset);
        totals = totals + exponentials;
        exponentials.store(scores);
    }

    let total = sum_of_lanes(totals);
    let normaliser = simd.splat(if total == 0.0 { 0.0 } else { 1.0 / total });
    for exponentials in line.chunks_exact_mut(LANES) {
        (simd.load(exponentials) * normaliser).store(exponentials);
    }
}

/// The number of weights in the vectors at the start that hold only zeros.
#[inline(always)]
fn leading_zeros<S: Simd>(simd: S, weights: &[f32]) -> usize {
    for (index, vector) in weights.chunks_exact(LANES).enumerate() {
        if has_nonzero_lane(simd.load(vector)) {
            return index * LANES;
        }
    }
    weights.len()
}

/// The number of weights in the vectors at the end that hold only zeros.
#[inline(always)]
fn trailing_zeros<S: Simd>(simd: S, weights: &[f32]) -> usize {
    for (index, vector) in weights.rchunks_exact(LANES).enumerate() {
        if has_nonzero_lane(simd.load(vector)) {
            return index * LANES;
        }
    }
    weights.len()
}

#[inline(always)]
fn has_nonzero_lane<V: F32x16>(vector: V) -> bool {
    (!vector.equal(vector.filled(0.0))).any()
}

/// The kernel that takes the gradients of a block's weights back to the products of its queries and
/// keys: `dS = (dP - sum(dP * P)) * P * scale`, but zero wherever a score was replaced.
pub(super) struct WeightsGradToProductsGrad<'a> {
    pub(super) block: &'a Block<'a>,
    /// The keys that have gradients. All others have weights of zero.
    pub(super) keys: Range<usize>,
    pub(super) weights: &'a [f32],
    /// `dP` on the way in, and `dS` on the way out.
    pub(super) gradients: &'a mut [f32],
}

impl Kernel for WeightsGradToProductsGrad<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { block, keys, weights, gradients } = self;
        let columns = block.columns_of(&keys);
        let mut scale = 1.0;
        for adjustment in &block.stage.adjustments {
            if let Adjustment::Scale(factor) = adjustment {
                scale *= factor;
            }
        }

        for (row, query) in block.queries.clone().enumerate() {
            let line_start = row * block.line_len();
            let weights = &weights[line_start..][columns.clone()];
            let gradients = &mut gradients[line_start..][columns.clone()];
            softmax_gradient(simd, weights, gradients, scale);
            for &adjustment in &block.stage.adjustments {
                if let Adjustment::Replace { mask, replaces_if, .. } = adjustment {
                    replace(gradients, block.mask_row(mask, query, &keys), replaces_if, 0.0);
                }
            }
        }
    }
}

/// Takes one query's gradients back through the softmax that gave `weights`, and scales them.
#[inline(always)]
fn softmax_gradient<S: Simd>(simd: S, weights: &[f32], gradients: &mut [f32], scale: f32) {
    let mut sums = simd.splat(0.0);
    for_each_vector!(lanes in weights.len() => {
        let weights = simd.load_partial(&weights[lanes.clone()]);
        sums = weights.mul_add(simd.load_partial(&gradients[lanes]), sums);
    });
    let expected_grad = simd.splat(sum_of_lanes(sums));

    for_each_vector!(lanes in weights.len() => {
        let scaled_weights = simd.load_partial(&weights[lanes.clone()]) * simd.splat(scale);
        let gradients = &mut gradients[lanes];
        ((simd.load_partial(gradients) - expected_grad) * scaled_weights).store_partial(gradients);
    });
}
