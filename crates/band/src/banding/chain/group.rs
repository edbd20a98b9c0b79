//! How the threads of a group share each band, and wait for each other after it.
//!
//! Every thread of a group goes through the same bands in the same order, and calls each a round.
//! A band is cut into at most as many parts as the group has worker slots, and part `i` belongs to
//! the thread in slot `i`. The group shares these counters, which only ever rise:
//!
//! - For each slot, the latest round whose part has been claimed. Whoever raises it to the current
//!   round has the part. A thread claims its own part at once, and after a short wait any other
//!   that is still open. So the group goes on even if a thread is slow, or never comes.
//! - The number of parts that have been finished, in all rounds together. Each thread knows how
//!   many are due by the end of a round, and waits for that many. This is the barrier.
//!
//! A thread that comes late finds the early rounds claimed and finished, and so catches up at once.

use std::sync::atomic::Ordering::SeqCst;

use crate::banding::executor::{Counter, Signals, Stealing, Stop};

/// The number of counters that one group shares: one of finished parts, and one for each slot.
pub(super) fn counters_per_group(group_size: usize) -> usize {
    1 + group_size
}

/// One thread's place in its group.
pub(super) struct GroupMember<'a> {
    slot: usize,
    signals: &'a Signals,
    finished_parts: &'a Counter,
    /// For each slot, the latest round whose part has been claimed.
    claimed_rounds: &'a [Counter],
    /// The number of parts in all rounds up to and including the current one.
    parts_due: usize,
}

/// What a thread is to do next in a round.
enum Next {
    /// Compute this part, which the thread has claimed.
    Compute(usize),
    /// Go on to the next round, since every part of this one is finished.
    Proceed,
}

impl<'a> GroupMember<'a> {
    /// The thread in `slot` of the group that shares `counters`.
    pub(super) fn new(slot: usize, counters: &'a [Counter], signals: &'a Signals) -> Self {
        let (finished_parts, claimed_rounds) =
            counters.split_first().expect("a group has a counter of finished parts");
        Self { slot, signals, finished_parts, claimed_rounds, parts_due: 0 }
    }

    /// Calls `compute` on each of a band's parts that this thread can claim, and returns when the
    /// group has finished them all. Rounds are numbered from 1.
    pub(super) fn share_band(
        &mut self,
        round: usize,
        parts: usize,
        mut compute: impl FnMut(usize) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        self.parts_due += parts;
        while let Next::Compute(part) =
            self.signals.wait_for(|stealing| self.poll(round, parts, stealing))?
        {
            compute(part)?;
            let finished = self.finished_parts.value.fetch_add(1, SeqCst) + 1;
            if finished == self.parts_due {
                self.signals.wake_sleepers();
            }
        }
        Ok(())
    }

    /// What the thread is to do next, or `None` if it has to wait.
    #[inline]
    fn poll(&self, round: usize, parts: usize, stealing: Stealing) -> Option<Next> {
        if self.slot < parts && self.try_claim(self.slot, round) {
            return Some(Next::Compute(self.slot));
        }
        if stealing == Stealing::Allowed {
            // The threads of the last slots are the last to be invited, so their parts are tried
            // first.
            for part in (0..parts).rev() {
                if self.try_claim(part, round) {
                    return Some(Next::Compute(part));
                }
            }
        }
        if self.finished_parts.value.load(SeqCst) >= self.parts_due {
            return Some(Next::Proceed);
        }
        None
    }

    /// Claims a part of a round. This succeeds for one thread only.
    #[inline]
    fn try_claim(&self, part: usize, round: usize) -> bool {
        let claimed_round = &self.claimed_rounds[part].value;
        // Reading first keeps a polling thread from taking the cache line away from the others.
        claimed_round.load(SeqCst) < round && claimed_round.fetch_max(round, SeqCst) < round
    }
}
