//! Non-maximum suppression.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Mask, Simd, Vector};

use crate::error::{Result, refuse};
use crate::number::Arithmetic;

const OPERATION: &str = "non_max_suppression";

/// Non-maximum suppression: it goes through boxes from the best score down, and keeps each that
/// does not overlap a kept one too much. Of equal scores, the earlier box comes first.
#[derive(Clone, Copy, Debug)]
pub struct Suppression {
    /// Whether a box is its centre and then its size, rather than two opposite corners.
    pub centered: bool,
    /// The most boxes to keep.
    pub limit: usize,
    /// The largest intersection over union that two kept boxes may have, from 0 to 1.
    pub overlap: f32,
    /// The score that a kept box must exceed. A box whose score is NaN is never kept.
    pub threshold: Option<f32>,
}

impl Suppression {
    /// Returns the indices of the boxes that are kept, best first. `boxes` has four numbers for
    /// each of `scores`.
    ///
    /// # Errors
    /// If `boxes` has another length, or the overlap is not from 0 to 1.
    pub fn compute(&self, isa: Isa, boxes: &[f32], scores: &[f32]) -> Result<Vec<usize>> {
        if boxes.len() != 4 * scores.len() {
            refuse!(
                OPERATION,
                "{} scores need four coordinates each, but the boxes have {} in all",
                scores.len(),
                boxes.len()
            );
        }
        if !(0.0..=1.0).contains(&self.overlap) {
            refuse!(OPERATION, "the overlap is {}, but must be from 0 to 1", self.overlap);
        }
        let (boxes, _) = boxes.as_chunks::<4>();

        // A heap sorts no more of the candidates than are looked at.
        let mut candidates: BinaryHeap<_> = (0..scores.len())
            .filter(|&index| self.is_candidate(scores[index]))
            .map(|index| (scores[index].sort_key(), Reverse(index)))
            .collect();

        let mut kept_indices = Vec::new();
        let mut kept = KeptRectangles::default();
        while kept_indices.len() < self.limit
            && let Some((_, Reverse(index))) = candidates.pop()
        {
            let candidate = self.rectangle(boxes[index]);
            if !isa.run(OverlapsAny { candidate, others: &kept.vectors, overlap: self.overlap }) {
                kept.push(candidate);
                kept_indices.push(index);
            }
        }
        Ok(kept_indices)
    }

    fn is_candidate(&self, score: f32) -> bool {
        match self.threshold {
            Some(threshold) => score > threshold,
            None => !score.is_nan(),
        }
    }

    fn rectangle(&self, coordinates: [f32; 4]) -> Rectangle<f32> {
        let mut low = [0.0; 2];
        let mut high = [0.0; 2];
        for axis in 0..2 {
            if self.centered {
                let centre = coordinates[axis];
                let size = coordinates[axis + 2];
                low[axis] = centre - size / 2.0;
                high[axis] = centre + size / 2.0;
            } else {
                let one_corner = coordinates[axis];
                let other_corner = coordinates[axis + 2];
                low[axis] = one_corner.min(other_corner);
                high[axis] = one_corner.max(other_corner);
            }
        }
        let area = (high[0] - low[0]).max(0.0) * (high[1] - low[1]).max(0.0);
        Rectangle { low, high, area }
    }
}

/// A box as its bounds along two axes, and its area. `T` is one number, or one for each lane.
#[derive(Clone, Copy, Default)]
struct Rectangle<T> {
    low: [T; 2],
    high: [T; 2],
    area: T,
}

/// The boxes kept so far, one in each lane. The unused lanes hold empty boxes, which overlap
/// nothing.
#[derive(Default)]
struct KeptRectangles {
    vectors: Vec<Rectangle<[f32; LANES]>>,
    count: usize,
}

impl KeptRectangles {
    fn push(&mut self, rectangle: Rectangle<f32>) {
        let lane = self.count % LANES;
        if lane == 0 {
            self.vectors.push(Rectangle::default());
        }
        let vector = &mut self.vectors[self.count / LANES];
        for axis in 0..2 {
            vector.low[axis][lane] = rectangle.low[axis];
            vector.high[axis][lane] = rectangle.high[axis];
        }
        vector.area[lane] = rectangle.area;
        self.count += 1;
    }
}

/// The kernel that finds whether a candidate's intersection over union with any of the others is
/// above `overlap`.
struct OverlapsAny<'a> {
    candidate: Rectangle<f32>,
    others: &'a [Rectangle<[f32; LANES]>],
    overlap: f32,
}

impl Kernel for OverlapsAny<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let candidate = self.candidate;
        for others in self.others {
            let mut intersection = simd.splat(1.0);
            for axis in 0..2 {
                let low = simd.load(&others.low[axis]).at_least(simd.splat(candidate.low[axis]));
                let high = simd.load(&others.high[axis]).at_most(simd.splat(candidate.high[axis]));
                intersection = intersection * (high - low).at_least(simd.splat(0.0));
            }
            let union = simd.load(&others.area) + simd.splat(candidate.area) - intersection;
            if simd.splat(self.overlap).less(intersection / union).any() {
                return true;
            }
        }
        false
    }
}
