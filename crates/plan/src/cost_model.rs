//! The times that single operations and chains are both priced from.

use bandwise_band::{Load, Workers};

use crate::prices::Prices;

/// A larger pool is planned for as if it had this many workers.
pub(crate) const MAX_WORKERS: usize = 4096;

/// No task of a model takes longer than this, in nanoseconds, so that progress can be reported.
pub(crate) const LONGEST_TASK: f64 = 2e7;

/// Within a model the workers are already awake, so the grain shrinks to this fraction.
const AWAKE_GRAIN_FRACTION: f64 = 0.2;

/// A machine's prices, and the setting in which work runs on it. All times are in nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CostModel<'a> {
    pub(crate) prices: &'a Prices,
    pub(crate) workers: Workers,
    /// The bytes of all the model's weights, if the work is a step of a model.
    pub(crate) model_weight_bytes: Option<f64>,
}

impl CostModel<'_> {
    /// Whether the work is a step of a model, whose workers stay awake from step to step.
    #[inline]
    pub(crate) fn is_within_model(&self) -> bool {
        self.model_weight_bytes.is_some()
    }

    /// The number of workers to plan for.
    pub(crate) fn planned_workers(&self) -> usize {
        self.workers.count.clamp(1, MAX_WORKERS)
    }

    /// The time that one core takes over `load`, within a working set of `footprint` bytes.
    #[inline]
    pub(crate) fn time(&self, load: &Load, footprint: f64) -> f64 {
        self.prices.time(load, footprint) + load.weight_bytes * self.weight_surcharge(footprint)
    }

    /// What the first read of a byte of weights costs beyond the price of a working set of
    /// `footprint` bytes. A model's weights push each other out of cache, so they lie as far away
    /// as the size of all of them implies.
    #[inline]
    pub(crate) fn weight_surcharge(&self, footprint: f64) -> f64 {
        match self.model_weight_bytes {
            Some(bytes) => (self.prices.byte(bytes) - self.prices.byte(footprint)).max(0.0),
            None => 0.0,
        }
    }

    /// Work that takes less than this time stays on the calling thread.
    #[inline]
    pub(crate) fn grain(&self) -> f64 {
        if self.is_within_model() {
            self.prices.grain * AWAKE_GRAIN_FRACTION
        } else {
            self.prices.grain
        }
    }

    /// The least time that is worth giving to another worker.
    pub(crate) fn shortest_task(&self) -> f64 {
        if self.is_within_model() { self.grain() / 2.0 } else { self.prices.leaf }
    }

    /// The fewest tiles that work of this `time` must be cut into, so that no task of a model takes
    /// longer than [`LONGEST_TASK`].
    #[inline]
    pub(crate) fn fewest_tiles(&self, time: f64) -> usize {
        if self.is_within_model() {
            ((time / LONGEST_TASK) as usize).min(MAX_WORKERS) + 1
        } else {
            1
        }
    }

    /// How late the last of `leaves` parallel leaves finishes, as a fraction of its own time.
    pub(crate) fn imbalance(&self, leaves: usize) -> f64 {
        if leaves.min(self.workers.count) > 1 { self.prices.jitter } else { 0.0 }
    }

    /// The time for this many workers to start together.
    pub(crate) fn waking_time(&self, workers: usize) -> f64 {
        if self.is_within_model() {
            return self.barrier_time(workers);
        }
        let entering_time = if self.workers.entered { 0.0 } else { self.prices.enter };
        entering_time + tree_depth(workers) * self.prices.wake
    }

    /// The time for this many workers, which are awake, to learn that all of them have finished.
    pub(crate) fn barrier_time(&self, workers: usize) -> f64 {
        tree_depth(workers) * self.prices.leaf
    }
}

/// The depth of a binary tree with this many leaves: the logarithm to base 2, rounded up.
fn tree_depth(leaves: usize) -> f64 {
    f64::from(usize::BITS - leaves.saturating_sub(1).leading_zeros())
}
