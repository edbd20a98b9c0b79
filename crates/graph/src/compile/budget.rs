//! Chooses among ways of chaining a net, by their time and by the workspace that they really take.

use bandwise_view::Layout;

use crate::chain::Chainer;
use crate::error::{Error, Result};
use crate::net::Net;
use crate::options::Options;
use crate::place::{Schedule, place};

/// Without a limit, a plan keeps within this much workspace if that costs little time.
const MODEST_BYTES: usize = 32 << 20;
/// How much longer a modest plan may be predicted to take. Predictions leave out page faults, and
/// what a large workspace does to the rest of the program.
const MODEST_SLOWDOWN: f64 = 1.2;

pub(super) struct Scheduler<'a> {
    pub(super) chainer: Chainer<'a>,
    pub(super) options: &'a Options,
    pub(super) workers: usize,
    pub(super) inputs: &'a [Layout],
    pub(super) outputs: &'a [Layout],
}

impl Scheduler<'_> {
    pub(super) fn schedule(&self) -> Result<Schedule> {
        let limit = self.options.memory_limit.unwrap_or(usize::MAX);
        let fastest = self.place(&self.chainer.chained(f64::INFINITY))?;
        let mut best =
            if fastest.workspace_bytes > limit { self.within(limit, fastest)? } else { fastest };
        if best.workspace_bytes > limit {
            return Err(Error::MemoryLimit { limit, least: best.workspace_bytes });
        }
        if best.workspace_bytes > MODEST_BYTES && !self.chainer.is_idle() {
            let modest = self.place(&self.chainer.chained(MODEST_BYTES as f64))?;
            if modest.workspace_bytes < best.workspace_bytes
                && modest.time() <= MODEST_SLOWDOWN * best.time()
            {
                best = modest;
            }
        }
        Ok(best)
    }

    /// A schedule within the limit, or else the leanest. The planner only estimates the workspace,
    /// so it aims lower after each miss. The last try does not depend on the limit, so that the
    /// least that a refusal names will always do.
    fn within(&self, limit: usize, fastest: Schedule) -> Result<Schedule> {
        const TRIES: usize = 4;
        let mut aim = limit as f64;
        for _ in 0..TRIES {
            let schedule = self.place(&self.chainer.chained(aim))?;
            if schedule.workspace_bytes <= limit {
                return Ok(schedule);
            }
            aim *= 0.95 * limit as f64 / schedule.workspace_bytes as f64;
        }
        let leanest = self.place(&self.chainer.chained(0.0))?;
        Ok(if leanest.workspace_bytes < fastest.workspace_bytes { leanest } else { fastest })
    }

    fn place(&self, net: &Net) -> Result<Schedule> {
        let mut schedule = place(net, self.inputs, self.outputs)?;
        schedule.tasks.iter_mut().for_each(|task| task.predict(&self.options.prices, self.workers));
        Ok(schedule)
    }
}
