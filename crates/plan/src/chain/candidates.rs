//! The spans of consecutive nodes that are worth pricing as chains.
//!
//! There are too many spans to price them all. A chain is best ended at a *bottleneck*, where fewer
//! bytes are live than on either side, so the nodes are first divided into *blocks* at those
//! places. The candidates are then single nodes, pairs of nodes, runs of a few blocks, and aligned
//! runs of 4, 8, 16 and more blocks.

use std::ops::Range;

use super::profile::NodeProfile;
use crate::cost_model::CostModel;
use crate::counts::product;

/// Every run of up to this many blocks is a candidate.
const MAX_UNALIGNED_BLOCKS: usize = 2;

/// The shortest of the aligned runs has this many blocks.
const MIN_ALIGNED_BLOCKS: usize = 4;

/// The spans of a chain's nodes that are worth pricing, sorted by their ends and then their starts.
/// `live_bytes` has the workspace that is live before each node, and after the last.
pub(super) fn candidate_spans(
    costs: &CostModel<'_>,
    profiles: &[NodeProfile],
    live_bytes: &[f64],
    workspace_limit: f64,
) -> Vec<Range<usize>> {
    let node_count = profiles.len();
    let mut spans = runs_of_blocks(&block_boundaries(live_bytes, node_count));
    spans.extend((1..node_count).map(|second| second - 1..second + 1));

    let cache_bytes = cached_result_bytes(costs);
    spans.retain(|span| {
        is_short_of_memory(span, live_bytes, workspace_limit)
            || saves_traffic(&profiles[span.clone()], cache_bytes)
    });

    spans.extend(single_nodes(node_count));
    spans.sort_unstable_by_key(|span| (span.end, span.start));
    spans.dedup();
    spans
}

/// The bytes of inner results that the workers' caches hold. Those results are taken to have half of
/// the L2 caches to themselves.
pub(super) fn cached_result_bytes(costs: &CostModel<'_>) -> f64 {
    product([costs.prices.l2_size, costs.workers.count]) / 2.0
}

/// A span for each node by itself.
pub(super) fn single_nodes(node_count: usize) -> Vec<Range<usize>> {
    (0..node_count).map(|position| position..position + 1).collect()
}

/// The positions at which blocks start, and then the end of the last block.
fn block_boundaries(live_bytes: &[f64], node_count: usize) -> Vec<usize> {
    let mut boundaries = vec![0];
    for position in 1..node_count {
        // The two ends of the chain are boundaries anyway, so the comparison leaves them out.
        let is_low_on_left = position == 1 || live_bytes[position] <= live_bytes[position - 1];
        let is_low_on_right =
            position + 1 == node_count || live_bytes[position] <= live_bytes[position + 1];
        if is_low_on_left && is_low_on_right {
            boundaries.push(position);
        }
    }
    boundaries.push(node_count);
    boundaries
}

/// The nodes of every short run of blocks, and of the aligned long ones.
fn runs_of_blocks(boundaries: &[usize]) -> Vec<Range<usize>> {
    let block_count = boundaries.len() - 1;
    let nodes_of_run = |first_block: usize, blocks: usize| {
        boundaries[first_block]..boundaries[block_count.min(first_block + blocks)]
    };

    let mut spans = Vec::new();
    for first_block in 0..block_count {
        for blocks in 1..=MAX_UNALIGNED_BLOCKS {
            spans.push(nodes_of_run(first_block, blocks));
        }
    }
    let mut blocks = MIN_ALIGNED_BLOCKS;
    while blocks <= block_count.next_power_of_two() {
        for first_block in (0..block_count).step_by(blocks) {
            spans.push(nodes_of_run(first_block, blocks));
        }
        blocks *= 2;
    }
    spans
}

/// Whether running the span's nodes one by one would leave over half of the limit live.
fn is_short_of_memory(span: &Range<usize>, live_bytes: &[f64], workspace_limit: f64) -> bool {
    let live_after_each_node = &live_bytes[span.start + 1..=span.end];
    let peak_bytes = live_after_each_node.iter().copied().fold(0.0, f64::max);
    peak_bytes * 2.0 > workspace_limit
}

/// Whether chaining these nodes can save traffic. It cannot if their inner results stay in the
/// workers' caches anyway, or are smaller than the weights, which every band reads again.
fn saves_traffic(profiles: &[NodeProfile], cache_bytes: f64) -> bool {
    let inner_nodes = &profiles[..profiles.len() - 1];
    let inner_bytes: f64 = inner_nodes.iter().map(|profile| profile.result_bytes).sum();
    let weight_bytes: f64 = profiles.iter().map(|profile| profile.weight_bytes).sum();
    inner_bytes > weight_bytes.max(cache_bytes)
}
