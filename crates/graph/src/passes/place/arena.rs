//! Lays out blocks in one buffer, so that no two that are alive together overlap.

use std::cmp::Reverse;

const ALIGNMENT: usize = 64;

/// Some bytes that are needed from step `first` to step `last`, both included.
#[derive(Clone, Copy, Debug)]
pub(super) struct Block {
    pub(super) bytes: usize,
    pub(super) first: usize,
    pub(super) last: usize,
}

/// The offset of each block, and the size of the whole, which saturates rather than overflows.
///
/// The largest block goes first, and each takes the lowest gap that fits it.
pub(super) fn lay_out(blocks: &[Block]) -> (Vec<usize>, usize) {
    let mut by_size: Vec<usize> = (0..blocks.len()).filter(|&at| blocks[at].bytes > 0).collect();
    bandwise_view::sort_indices(&mut by_size, |at| (Reverse(blocks[at].bytes), blocks[at].first));
    let steps = blocks.iter().map(|block| block.last + 1).max().unwrap_or(0);
    let mut taken = Timeline::new(steps);
    let mut offsets = vec![0; blocks.len()];
    let (mut total, mut neighbours) = (0, Vec::new());
    for at in by_size {
        let block = blocks[at];
        let bytes = block.bytes.next_multiple_of(ALIGNMENT);
        taken.collect(block, &mut neighbours);
        neighbours.sort_unstable();
        let mut offset = 0usize;
        for &(start, end) in &neighbours {
            if offset.saturating_add(bytes) <= start {
                break;
            }
            offset = offset.max(end);
        }
        let end = offset.saturating_add(bytes);
        taken.insert(block, (offset, end));
        offsets[at] = offset;
        total = total.max(end);
    }
    (offsets, total)
}

type Extent = (usize, usize);

/// Placed blocks, filed under each period that they live in, so that a long network does not
/// compare every block with every other.
struct Timeline {
    periods: Vec<Vec<(Block, Extent)>>,
    steps_per_period: usize,
}

impl Timeline {
    fn new(steps: usize) -> Self {
        let steps_per_period = steps.isqrt().max(1);
        Self { periods: vec![Vec::new(); steps.div_ceil(steps_per_period)], steps_per_period }
    }

    fn periods_of(&self, block: Block) -> std::ops::RangeInclusive<usize> {
        block.first / self.steps_per_period..=block.last / self.steps_per_period
    }

    fn insert(&mut self, block: Block, extent: Extent) {
        self.periods_of(block).for_each(|period| self.periods[period].push((block, extent)));
    }

    /// Lists the extents of the blocks that are alive with `block`, each once.
    fn collect(&self, block: Block, extents: &mut Vec<Extent>) {
        extents.clear();
        for period in self.periods_of(block) {
            let meets_here = |other: &Block| {
                let from = other.first.max(block.first);
                from <= other.last.min(block.last) && from / self.steps_per_period == period
            };
            let met = self.periods[period].iter().filter(|(other, _)| meets_here(other));
            extents.extend(met.map(|&(_, extent)| extent));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_alive_together_never_overlap() {
        let block = |at: usize| {
            let first = at * 7 % 101;
            Block { bytes: at * 7919 % 1000, first, last: first + at * at % 23 }
        };
        let blocks: Vec<_> = (0..300).map(block).collect();
        let (offsets, total) = lay_out(&blocks);
        for (at, one) in blocks.iter().enumerate().filter(|(_, one)| one.bytes > 0) {
            assert!(offsets[at] % ALIGNMENT == 0 && offsets[at] + one.bytes <= total);
            for (other, &start) in blocks[..at].iter().zip(&offsets) {
                let together = one.first <= other.last && other.first <= one.last;
                let apart = start + other.bytes <= offsets[at] || offsets[at] + one.bytes <= start;
                assert!(!together || apart, "{one:?} overlaps {other:?}");
            }
        }
    }

    #[test]
    fn a_line_of_steps_needs_two_blocks() {
        let blocks: Vec<_> =
            (0..50).map(|at| Block { bytes: 640, first: at, last: at + 1 }).collect();
        assert_eq!(lay_out(&blocks).1, 1280);
    }
}
