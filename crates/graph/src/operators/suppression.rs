//! Non-maximum suppression. The size of its result depends on the data, so it is computed as soon
//! as its inputs are known, and never as a step.

use crate::compile::Site;
use crate::error::{ensure, fail};
use crate::op::BoxFormat;
use crate::operators::Lowered;

pub(super) fn non_max_suppression(site: &mut Site, format: BoxFormat) -> Lowered {
    let (box_shape, score_shape) = (site.shape(0), site.shape(1));
    let (&[images, count, 4], &[_, classes, _]) = (&box_shape[..], &score_shape[..]) else {
        fail!(
            "boxes {box_shape:?} must be [images, boxes, 4], and scores {score_shape:?} of rank 3"
        );
    };
    ensure!(
        score_shape[..] == [images, classes, count],
        "scores {score_shape:?} do not match boxes {box_shape:?}"
    );
    let (boxes, scores) = (site.data::<f32>(site.input(0))?, site.data::<f32>(site.input(1))?);
    let (Some(boxes), Some(scores)) = (boxes.as_slice(), scores.as_slice()) else {
        fail!("its inputs are not row-major");
    };
    let limit = usize::try_from(site.scalar::<i64>(2)?.unwrap_or(0)).unwrap_or(0);
    let (overlap, threshold) = (site.scalar(3)?.unwrap_or(0.0), site.scalar::<f32>(4)?);
    ensure!((0.0..=1.0).contains(&overlap), "the overlap is {overlap}, but must be from 0 to 1");

    let mut rows = Vec::new();
    for (lane, scores) in scores.chunks_exact(count.max(1)).enumerate() {
        let (image, class) = (lane / classes, lane % classes);
        let passes =
            |&at: &usize| threshold.map_or(!scores[at].is_nan(), |least| scores[at] > least);
        let mut candidates: Vec<usize> = (0..count).filter(passes).collect();
        // Adding zero makes the two zeros equal.
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<Rectangle> = Vec::new();
        for at in candidates {
            if kept.len() == limit {
                break;
            }
            let candidate = Rectangle::new(&boxes[(image * count + at) * 4..], format);
            if !kept.iter().any(|better| better.overlap(&candidate) > overlap) {
                kept.push(candidate);
                rows.extend([image, class, at].map(|index| index as i64));
            }
        }
    }
    let result = site.constant(&rows, &[rows.len() / 3, 3])?;
    site.finish(result)
}

/// The lower and upper bound on each of two axes.
struct Rectangle([(f32, f32); 2]);

impl Rectangle {
    fn new(numbers: &[f32], format: BoxFormat) -> Self {
        Self([0, 1].map(|axis| {
            let (first, second) = (numbers[axis], numbers[axis + 2]);
            match format {
                BoxFormat::Corners => (first.min(second), first.max(second)),
                BoxFormat::Center => (first - second / 2.0, first + second / 2.0),
            }
        }))
    }

    fn area(&self) -> f32 {
        self.0.iter().map(|(low, high)| (high - low).max(0.0)).product()
    }

    /// The intersection over the union.
    fn overlap(&self, other: &Self) -> f32 {
        let shared = |axis: usize| {
            let ((low, high), (other_low, other_high)) = (self.0[axis], other.0[axis]);
            (low.max(other_low), high.min(other_high))
        };
        let intersection = Self([shared(0), shared(1)]).area();
        if intersection > 0.0 {
            intersection / (self.area() + other.area() - intersection)
        } else {
            0.0
        }
    }
}
