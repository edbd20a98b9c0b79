//! The planner's answer.

use bandwise_band::Grid;

use crate::cost::Cost;

/// How to cut one operation, and what that is expected to take.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub(crate) grid: Grid,
    pub(crate) cost: Cost,
    pub(crate) reason: Reason,
    /// The time from the first leaf's start to the last leaf's end.
    pub(crate) running_time: f64,
    /// The time until the workers have started.
    pub(crate) waking_time: f64,
    /// The time to fetch the input from the caches where the previous partition left it.
    pub(crate) moving_time: f64,
}

/// Why a plan was chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The work is below the grain, so it stays on the calling thread.
    BelowGrain,
    /// There is no second worker.
    OneWorker,
    /// No partition wins back what it costs, so the work stays on the calling thread.
    NotWorthWaking,
    /// The previous operation's partition is cheapest, since keeping it moves nothing.
    Kept,
    /// A new partition is cheapest, even after waking workers and moving the input.
    Split,
}

impl Plan {
    /// A plan of one leaf, which takes `time` on the calling thread.
    #[inline]
    pub(crate) fn on_this_thread(time: f64, reason: Reason) -> Self {
        Self {
            grid: Grid::whole(),
            cost: Cost::leaf(time),
            reason,
            running_time: time,
            waking_time: 0.0,
            moving_time: 0.0,
        }
    }

    /// The tiles of the output. [`Grid::walk`] runs them.
    #[inline]
    pub fn grid(&self) -> &Grid {
        &self.grid
    }

    /// The tiles of the output, without the rest of the plan.
    pub fn into_grid(self) -> Grid {
        self.grid
    }

    /// Whether the work leaves the calling thread.
    #[inline]
    pub fn is_parallel(&self) -> bool {
        matches!(self.reason, Reason::Kept | Reason::Split)
    }

    /// The work and span of the leaves.
    pub fn cost(&self) -> Cost {
        self.cost
    }

    /// The expected time from start to end, in nanoseconds, with waking and moving.
    pub fn time(&self) -> f64 {
        self.running_time + self.waking_time + self.moving_time
    }

    /// Why this plan won.
    pub fn reason(&self) -> Reason {
        self.reason
    }
}
