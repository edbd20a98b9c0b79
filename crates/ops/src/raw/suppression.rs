//! Non-maximum suppression.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use bandwise_simd::{F32x16, Isa, Kernel, LANES, Mask, Simd, Vector};

use super::top::key;

/// Keeps the boxes that have no intersection over union above `overlap` with a better one.
#[derive(Clone, Copy, Debug)]
pub struct Suppression {
    /// Whether a box is its centre and its size, rather than two opposite corners.
    pub centered: bool,
    /// The most boxes to keep.
    pub limit: usize,
    /// From 0 to 1.
    pub overlap: f32,
    /// What a score must be above.
    pub threshold: Option<f32>,
}

/// The lower bounds on two axes, the upper ones, and the area.
type Rectangle<T> = [T; 5];

impl Suppression {
    /// The positions of the boxes that are kept, best first. Each box is four numbers.
    pub fn compute(&self, isa: Isa, boxes: &[f32], scores: &[f32]) -> Vec<usize> {
        let passes = |&(_, score): &(usize, &f32)| {
            self.threshold.map_or(!score.is_nan(), |least| *score > least)
        };
        // A heap orders no more of them than are looked at.
        let mut candidates = BinaryHeap::from_iter(
            scores.iter().enumerate().filter(passes).map(|(at, &score)| (key(score), Reverse(at))),
        );
        let (mut kept, mut rectangles) = (Vec::new(), Vec::<Rectangle<[f32; LANES]>>::new());
        while let Some((_, Reverse(at))) = candidates.pop().filter(|_| kept.len() < self.limit) {
            let candidate = self.rectangle(&boxes[at * 4..]);
            if !isa.run(Overlaps { candidate, others: &rectangles, most: self.overlap }) {
                // The unused lanes are empty boxes.
                rectangles.resize(kept.len() / LANES + 1, Default::default());
                for (lanes, number) in rectangles[kept.len() / LANES].iter_mut().zip(candidate) {
                    lanes[kept.len() % LANES] = number;
                }
                kept.push(at);
            }
        }
        kept
    }

    fn rectangle(&self, numbers: &[f32]) -> Rectangle<f32> {
        let [(top, bottom), (left, right)] = [0, 1].map(|axis| {
            let (first, second) = (numbers[axis], numbers[axis + 2]);
            match self.centered {
                false => (first.min(second), first.max(second)),
                true => (first - second / 2.0, first + second / 2.0),
            }
        });
        [top, left, bottom, right, (bottom - top).max(0.0) * (right - left).max(0.0)]
    }
}

/// Whether any of the others has an intersection over union above `most` with the candidate.
struct Overlaps<'a> {
    candidate: Rectangle<f32>,
    others: &'a [Rectangle<[f32; LANES]>],
    most: f32,
}

impl Kernel for Overlaps<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        for others in self.others {
            let mut shared = simd.splat(1.0);
            for axis in 0..2 {
                let low = simd.load(&others[axis]).at_least(simd.splat(self.candidate[axis]));
                let high =
                    simd.load(&others[axis + 2]).at_most(simd.splat(self.candidate[axis + 2]));
                shared = shared * (high - low).at_least(simd.splat(0.0));
            }
            let union = simd.load(&others[4]) + simd.splat(self.candidate[4]) - shared;
            if simd.splat(self.most).less(shared / union).any() {
                return true;
            }
        }
        false
    }
}
