//! Cuts a range at the edges of equal blocks, such as the copies of each pixel in an upsampling.

use std::ops::Range;

/// The same positions within each of several consecutive blocks. It stands for every index
/// `block * block_len + phase`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct BlockRun {
    pub(super) blocks: Range<usize>,
    /// The positions within each block.
    pub(super) phases: Range<usize>,
}

/// Cuts `range` into at most three runs: the end of a block, whole blocks, and the start of a
/// block.
pub(super) fn block_runs(range: Range<usize>, block_len: usize) -> impl Iterator<Item = BlockRun> {
    let body_start = range.start.next_multiple_of(block_len).min(range.end);
    let body_end = (range.end / block_len * block_len).max(body_start);

    let within_one_block = |part: Range<usize>| {
        let block = part.start / block_len;
        let phase = part.start % block_len;
        BlockRun { blocks: block..block + 1, phases: phase..phase + part.len() }
    };
    let head = within_one_block(range.start..body_start);
    let body =
        BlockRun { blocks: body_start / block_len..body_end / block_len, phases: 0..block_len };
    let tail = within_one_block(body_end..range.end);
    [head, body, tail].into_iter().filter(|run| !run.blocks.is_empty() && !run.phases.is_empty())
}
