//! The transformed input of a layer with several phases and very few channels.
//!
//! With a block for each phase, most lanes of a photo's transformed tiles would be idle, and would
//! push the others out of L1. So neighbouring phases lie side by side in one block.

use std::ops::Range;

use bandwise_simd::LANES;
use smallvec::SmallVec;

use crate::ranges::{group_range, groups_touching, intersection};

/// The lanes that the input transform writes for each phase, and so the most channels. Where there
/// are fewer channels, the next phase overwrites the spare lanes.
pub(super) const WRITTEN_LANES: usize = 4;

/// The places of the phases in blocks that they share.
#[derive(Clone, Copy)]
pub(super) struct SharedBlocks {
    channels: usize,
    phases_per_block: usize,
}

impl SharedBlocks {
    /// The places for an input of so many channels, if those are few enough.
    pub(super) fn new(channels: usize) -> Option<Self> {
        let phases_per_block = (LANES - WRITTEN_LANES) / channels + 1;
        (channels <= WRITTEN_LANES).then_some(Self { channels, phases_per_block })
    }

    /// The block that holds a phase.
    #[inline]
    pub(super) fn block(self, phase: usize) -> usize {
        phase / self.phases_per_block
    }

    /// The lane of its block at which a phase starts.
    #[inline]
    pub(super) fn lane(self, phase: usize) -> usize {
        phase % self.phases_per_block * self.channels
    }

    /// The lanes that some phases have in each block that they touch.
    #[inline]
    pub(super) fn lens(self, phases: &Range<usize>) -> SmallVec<[u8; 8]> {
        let mut lens = SmallVec::new();
        for block in groups_touching(phases, self.phases_per_block) {
            let in_block = intersection(phases, &group_range(block, self.phases_per_block));
            lens.push((in_block.len() * self.channels) as u8);
        }
        lens
    }
}
