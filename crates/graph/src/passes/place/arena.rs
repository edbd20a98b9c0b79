//! Lays out blocks in one buffer, so that no two that are alive together overlap.
//!
//! The smallest such buffer is hard to find, so this is the usual greedy method: blocks are placed
//! from the largest to the smallest, and each takes the lowest gap that is free for all its life.
//! Small blocks thus fill the holes that the large ones leave.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use bandwise_storage::ALIGNMENT;

/// Some bytes that are needed from `first_step` to `last_step`, both included.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Block {
    pub(super) bytes: usize,
    pub(super) first_step: usize,
    pub(super) last_step: usize,
}

/// A buffer with blocks laid out in it.
pub(super) struct Arena {
    /// Where each block starts, in bytes.
    pub(super) offsets: Vec<usize>,
    /// The size of the buffer, which saturates rather than overflows.
    pub(super) bytes: usize,
}

/// The bytes of the arena that a block occupies. Extents are ordered by their starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Extent {
    start: usize,
    end: usize,
}

/// Gives each block an aligned offset.
pub(super) fn lay_out(blocks: &[Block]) -> Arena {
    let mut largest_first: Vec<usize> =
        (0..blocks.len()).filter(|&index| blocks[index].bytes > 0).collect();
    largest_first.sort_by_key(|&index| (Reverse(blocks[index].bytes), blocks[index].first_step));

    let step_count = blocks.iter().map(|block| block.last_step + 1).max().unwrap_or(0);
    let mut timeline = Timeline::new(step_count);
    let mut arena = Arena { offsets: vec![0; blocks.len()], bytes: 0 };
    let mut occupied = Vec::new();
    for index in largest_first {
        let block = blocks[index];
        timeline.list_occupied(block, &mut occupied);
        occupied.sort_unstable();
        let aligned_bytes = block.bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let extent = lowest_gap(&occupied, aligned_bytes);

        timeline.insert(block, extent);
        arena.offsets[index] = extent.start;
        arena.bytes = arena.bytes.max(extent.end);
    }
    arena
}

/// The lowest extent of this size that is clear of the `occupied` ones, which are sorted and may
/// overlap each other.
fn lowest_gap(occupied: &[Extent], bytes: usize) -> Extent {
    let mut start = 0usize;
    for extent in occupied {
        if start.saturating_add(bytes) <= extent.start {
            break;
        }
        start = start.max(extent.end);
    }
    Extent { start, end: start.saturating_add(bytes) }
}

/// The blocks that have been placed, indexed by when they live.
///
/// The `n` steps are divided into about √n periods, and a block is filed under each period that it
/// lives in. Most blocks live for a few steps, so a long network does not compare every block with
/// every other. Where many live long, their extents merge into a few.
struct Timeline {
    periods: Vec<Period>,
    steps_per_period: usize,
}

/// The blocks that live in some neighbouring steps.
#[derive(Clone, Default)]
struct Period {
    /// The bytes that any block occupies at some time in the period.
    ever_occupied: MergedExtents,
    /// The bytes of the blocks that start before the period and end after it.
    always_occupied: MergedExtents,
    /// The blocks that start or end in the period.
    passing: Vec<(Block, Extent)>,
}

/// Sorted extents, no two of which overlap or touch.
#[derive(Clone, Default)]
struct MergedExtents(Vec<Extent>);

impl MergedExtents {
    fn insert(&mut self, mut extent: Extent) {
        let first = self.0.partition_point(|other| other.end < extent.start);
        let end = self.0.partition_point(|other| other.start <= extent.end);
        if first < end {
            extent.start = extent.start.min(self.0[first].start);
            extent.end = extent.end.max(self.0[end - 1].end);
        }
        self.0.splice(first..end, [extent]);
    }
}

impl Timeline {
    fn new(step_count: usize) -> Self {
        let steps_per_period = step_count.isqrt().max(1);
        let periods = vec![Period::default(); step_count.div_ceil(steps_per_period)];
        Self { periods, steps_per_period }
    }

    fn periods_of(&self, block: Block) -> RangeInclusive<usize> {
        block.first_step / self.steps_per_period..=block.last_step / self.steps_per_period
    }

    fn insert(&mut self, block: Block, extent: Extent) {
        let lifetime = self.periods_of(block);
        for index in lifetime.clone() {
            let period = &mut self.periods[index];
            period.ever_occupied.insert(extent);
            if is_strictly_inside(index, &lifetime) {
                period.always_occupied.insert(extent);
            } else {
                period.passing.push((block, extent));
            }
        }
    }

    /// Fills `occupied` with the extents of the blocks that are alive together with `block`.
    fn list_occupied(&self, block: Block, occupied: &mut Vec<Extent>) {
        occupied.clear();
        let lifetime = self.periods_of(block);
        for index in lifetime.clone() {
            let period = &self.periods[index];
            if is_strictly_inside(index, &lifetime) {
                occupied.extend(&period.ever_occupied.0);
                continue;
            }
            occupied.extend(&period.always_occupied.0);
            for &(other, extent) in &period.passing {
                if other.first_step <= block.last_step && block.first_step <= other.last_step {
                    occupied.push(extent);
                }
            }
        }
    }
}

fn is_strictly_inside(period: usize, periods: &RangeInclusive<usize>) -> bool {
    *periods.start() < period && period < *periods.end()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A block whose size and lifetime vary irregularly with `index`.
    fn irregular_block(index: usize) -> Block {
        let first_step = index * 7 % 101;
        Block { bytes: index * 7919 % 1000, first_step, last_step: first_step + index * index % 23 }
    }

    #[test]
    fn blocks_alive_together_never_overlap() {
        let blocks: Vec<Block> = (0..300).map(irregular_block).collect();
        let arena = lay_out(&blocks);
        for (index, block) in blocks.iter().enumerate() {
            if block.bytes == 0 {
                continue;
            }
            let start = arena.offsets[index];
            let end = start + block.bytes;
            assert!(start.is_multiple_of(ALIGNMENT) && end <= arena.bytes);

            for (other, &other_start) in blocks[..index].iter().zip(&arena.offsets) {
                let live_together =
                    block.first_step <= other.last_step && other.first_step <= block.last_step;
                let lie_apart = other_start + other.bytes <= start || end <= other_start;
                assert!(!live_together || lie_apart, "{block:?} overlaps {other:?}");
            }
        }
    }

    #[test]
    fn a_line_of_steps_needs_two_blocks() {
        let result_of = |step| Block { bytes: 640, first_step: step, last_step: step + 1 };
        let blocks: Vec<Block> = (0..50).map(result_of).collect();
        assert_eq!(lay_out(&blocks).bytes, 1280);
    }
}
