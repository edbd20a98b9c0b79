//! Non-maximum suppression.

/// Keeps the boxes that have no intersection over union above `overlap` with a better one.
#[derive(Clone, Copy, Debug)]
pub struct Suppression {
    /// Whether a box is its centre and its size, rather than two opposite corners.
    pub centered: bool,
    /// The most boxes to keep.
    pub limit: usize,
    pub overlap: f32,
    /// What a score must be above.
    pub threshold: Option<f32>,
}

impl Suppression {
    /// The positions of the boxes that are kept, best first. Each box is four numbers.
    pub fn compute(&self, boxes: &[f32], scores: &[f32]) -> Vec<usize> {
        let passes =
            |&at: &usize| self.threshold.map_or(!scores[at].is_nan(), |least| scores[at] > least);
        let mut candidates: Vec<usize> = (0..scores.len()).filter(passes).collect();
        // Adding zero makes the two zeros equal.
        candidates.sort_by(|&a, &b| (scores[b] + 0.0).total_cmp(&(scores[a] + 0.0)));
        let mut kept: Vec<Rectangle> = Vec::new();
        let survives = |&at: &usize| {
            let candidate = Rectangle::new(&boxes[at * 4..], self.centered);
            let survives = !kept.iter().any(|better| better.overlap(&candidate) > self.overlap);
            kept.extend(survives.then_some(candidate));
            survives
        };
        candidates.into_iter().filter(survives).take(self.limit).collect()
    }
}

/// The lower and upper bound on each of two axes.
struct Rectangle([(f32, f32); 2]);

impl Rectangle {
    fn new(numbers: &[f32], centered: bool) -> Self {
        Self([0, 1].map(|axis| {
            let (first, second) = (numbers[axis], numbers[axis + 2]);
            match centered {
                false => (first.min(second), first.max(second)),
                true => (first - second / 2.0, first + second / 2.0),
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
        let union = self.area() + other.area() - intersection;
        if intersection > 0.0 { intersection / union } else { 0.0 }
    }
}
