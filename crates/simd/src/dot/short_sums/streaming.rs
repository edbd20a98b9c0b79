//! The kernel for rows that are so few that their product waits for memory.
//!
//! Memory must never be idle, so the outliers are not left to a pass of their own. The kernel takes
//! turns: a sixteenth of the panel's depth, whose prefetches keep memory busy for a while, and then
//! the outliers of one column.
//!
//! Memory delivers several long streams faster than one, so the steps prefetch from [`STREAMS`]
//! places in turn.
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

use std::array::from_fn;

use super::dense::{STEP_BYTES, Words, add_group};
use super::{OutlierPair, PanelSums, STREAMS, SplitPanel};
use crate::dot::WORD_BYTES;
use crate::{LANES, prefetch, prefetch_to_l1};

/// The pairs of outliers by which their prefetches are ahead.
const PAIRS_AHEAD: usize = 128;

/// The kernel of [`ShortSums::stream`](super::ShortSums::stream), for `ROWS` rows and groups of
/// `STEPS` steps.
///
/// # Safety
/// The conditions are those of that method.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn multiply<const ROWS: usize, const STEPS: usize>(
    rows: &[u8],
    panel: SplitPanel<'_>,
    starts: *const i32,
    sums: PanelSums,
) {
    let depth = rows.len() / ROWS;
    let left: [*const u8; ROWS] = from_fn(|row| rows[row * depth..].as_ptr());
    let groups = depth / (STEPS * WORD_BYTES);

    // SAFETY: the caller vouches for the starts, the panel, the outliers' depths and the sums.
    unsafe {
        let mut dense_sums = [starts.cast::<Words>().read_unaligned(); ROWS];
        let mut outlier_sums = [[0; ROWS]; LANES];
        for column in 0..LANES {
            for group in groups * column / LANES..groups * (column + 1) / LANES {
                let right = panel.dense.add(group * STEPS * STEP_BYTES);
                for step_in_group in 0..STEPS {
                    let step = group * STEPS + step_in_group;
                    let stream = panel.upcoming[step % STREAMS];
                    prefetch(stream.wrapping_add(step / STREAMS * STEP_BYTES));
                }
                add_group::<ROWS, STEPS>(&left, group * STEPS * WORD_BYTES, right, &mut dense_sums);
            }
            let pairs = &panel.pairs[panel.bounds[column]..panel.bounds[column + 1]];
            outlier_sums[column] = sum_outliers(&left, pairs);
        }

        for row in 0..ROWS {
            let row_sums = sums.first.add(row * sums.pitch);
            row_sums.cast::<Words>().write_unaligned(dense_sums[row]);
            for column in 0..LANES {
                let sum = row_sums.add(column);
                *sum = (*sum).wrapping_add(outlier_sums[column][row]);
            }
        }
    }
}

/// Returns the sum of the products of one column's outliers, for each row.
///
/// # Safety
/// Each row of `left` has the depth of every outlier.
#[inline(always)]
unsafe fn sum_outliers<const ROWS: usize>(
    left: &[*const u8; ROWS],
    pairs: &[OutlierPair],
) -> [i32; ROWS] {
    let mut sums = [0; ROWS];
    for pair in pairs {
        prefetch_to_l1(std::ptr::from_ref(pair).wrapping_add(PAIRS_AHEAD));
        for (depth, weight) in pair.depths.into_iter().zip(pair.weights) {
            for row in 0..ROWS {
                // SAFETY: the caller vouches for the depth.
                let value = unsafe { *left[row].add(depth.into()) };
                sums[row] += i32::from(value) * i32::from(weight);
            }
        }
    }
    sums
}
