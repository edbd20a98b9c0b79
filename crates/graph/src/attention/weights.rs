//! Turns rows of attention scores into weights: scale, mask and softmax, in place.

use bandwise_simd::math::exp_of_negative;
use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};
use bandwise_view::View;

use super::Attention;
use crate::error::Fault;

pub(super) struct Weights<'a> {
    pub(super) attention: &'a Attention,
    /// Rows as long as `mask_row`, which is the scores' length rounded up to whole vectors.
    pub(super) scores: &'a mut [f32],
    pub(super) mask: Option<View<'a, f32>>,
    pub(super) mask_row: &'a mut [f32],
}

impl Kernel for Weights<'_> {
    type Output = Result<(), Fault>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Self::Output {
        let Self { attention, scores, mask, mask_row } = self;
        let (len, scale) = (attention.len, simd.splat(attention.scale));
        // The padding is masked out, so that the loops below have no ragged end.
        mask_row[..len].fill(0.0);
        mask_row[len..].fill(f32::NEG_INFINITY);
        for (index, row) in scores.chunks_exact_mut(mask_row.len()).enumerate() {
            if let Some(mask) = mask.as_ref().filter(|mask| index == 0 || mask.strides()[0] != 0) {
                copy_row(mask, index, &mut mask_row[..len])?;
            }
            row[len..].fill(0.0);
            let mut largest = simd.splat(f32::NEG_INFINITY);
            for (part, mask) in row.chunks_exact_mut(LANES).zip(mask_row.chunks_exact(LANES)) {
                let score = simd.load(part).mul_add(scale, simd.load(mask));
                largest = largest.at_least(score);
                score.store(part);
            }
            let largest =
                simd.splat(fold_lanes(largest.to_array(), |a, b| if a > b { a } else { b }));
            let mut sum = simd.splat(0.0);
            for part in row.chunks_exact_mut(LANES) {
                let weight = exp_of_negative(simd.load(part) - largest);
                sum = sum + weight;
                weight.store(part);
            }
            let sum = fold_lanes(sum.to_array(), |a, b| a + b);
            if sum.is_nan() && attention.zero_if_undefined {
                row.fill(0.0);
                continue;
            }
            let share = simd.splat(1.0 / sum);
            for part in row.chunks_exact_mut(LANES) {
                (simd.load(part) * share).store(part);
            }
        }
        Ok(())
    }
}

fn copy_row(mask: &View<f32>, index: usize, to: &mut [f32]) -> Result<(), Fault> {
    let row = mask.clone().select(0, index)?;
    match row.as_slice() {
        Some(row) => to.copy_from_slice(row),
        None => to.iter_mut().zip(row.iter()).for_each(|(to, from)| *to = *from),
    }
    Ok(())
}

/// Folds by halves, in an order that is the same on every instruction set.
#[inline(always)]
fn fold_lanes(mut lanes: [f32; LANES], fold: impl Fn(f32, f32) -> f32) -> f32 {
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            lanes[lane] = fold(lanes[lane], lanes[lane + half]);
        }
    }
    lanes[0]
}
