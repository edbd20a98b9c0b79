//! Work and span.

/// The cost of a partition tree or of a part of one, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cost {
    /// The time of all the leaves together: what one worker would take.
    pub work: f64,
    /// The time of the slowest leaf: what unlimited workers would take.
    pub span: f64,
}

impl Cost {
    /// The cost of one leaf that takes `time`.
    #[inline]
    pub fn leaf(time: f64) -> Self {
        Self { work: time, span: time }
    }

    /// The cost of two subtrees side by side: work adds, and span takes the maximum.
    #[must_use]
    pub fn beside(self, other: Self) -> Self {
        Self { work: self.work + other.work, span: self.span.max(other.span) }
    }

    /// The time that `workers` take over a tree of `leaves` leaves, which they run in rounds.
    pub fn time(self, leaves: usize, workers: usize) -> f64 {
        let leaves = leaves.max(1);
        let rounds = leaves.div_ceil(workers.max(1));

        // The earlier rounds take a mean leaf's time each, and the last takes the slowest leaf's.
        let earlier_rounds = (rounds - 1) as f64 * self.work / leaves as f64;
        (earlier_rounds + self.span).min(self.work)
    }
}
