//! The kernel for rows that are so few that their product waits for memory.
//!
//! Memory must never be idle, so the outliers are not left to a pass of their own. The kernel takes
//! turns: a sixteenth of the panel's depth, whose prefetches keep memory busy for a while, and then
//! the outliers of one column.
//!
//! Memory delivers several long streams faster than one, so the steps prefetch from [`STREAMS`]
//! places in turn.
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

use std::arch::x86_64::{
    _mm_add_epi32, _mm_cvtepi8_epi16, _mm_loadu_si64, _mm_madd_epi16, _mm_set1_epi16,
    _mm_setzero_si128, _mm_storeu_si128, _mm_unpacklo_epi16,
};
use std::array::from_fn;

use super::dense::{STEP_BYTES, Words, add_group};
use super::{
    MAX_STREAMED_ROWS, OutlierPair, PanelSums, STREAMS, SplitPanel, StreamedDepth, StreamedRows,
};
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
    rows: StreamedRows<'_>,
    panel: SplitPanel<'_>,
    starts: *const i32,
    sums: PanelSums,
) {
    let depth = rows.transposed.len();
    let left: [*const u8; ROWS] = from_fn(|row| rows.bytes[row * depth..].as_ptr());
    let groups = depth / (STEPS * WORD_BYTES);

    // SAFETY: the caller vouches for the starts, the panel, the outliers' depths and the sums.
    unsafe {
        let mut dense_sums = [starts.cast::<Words>().read_unaligned(); ROWS];
        let mut outlier_sums = [[0; MAX_STREAMED_ROWS]; LANES];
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
            outlier_sums[column] = sum_outliers(rows.transposed, pairs);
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
/// `transposed` has the depth of every outlier.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn sum_outliers(
    transposed: &[StreamedDepth],
    pairs: &[OutlierPair],
) -> [i32; MAX_STREAMED_ROWS] {
    let mut sums = _mm_setzero_si128();
    for pair in pairs {
        prefetch_to_l1(std::ptr::from_ref(pair).wrapping_add(PAIRS_AHEAD));
        let both_weights = i16::from_ne_bytes(pair.weights.map(i8::cast_unsigned));
        let weights = _mm_cvtepi8_epi16(_mm_set1_epi16(both_weights));
        // SAFETY: the caller vouches for both depths, and each has eight bytes.
        let values = unsafe {
            let first = _mm_loadu_si64(transposed.as_ptr().add(pair.depths[0].into()).cast());
            let second = _mm_loadu_si64(transposed.as_ptr().add(pair.depths[1].into()).cast());
            _mm_unpacklo_epi16(first, second)
        };
        sums = _mm_add_epi32(sums, _mm_madd_epi16(values, weights));
    }

    let mut row_sums = [0; MAX_STREAMED_ROWS];
    // SAFETY: the array has the size of the register.
    unsafe { _mm_storeu_si128(row_sums.as_mut_ptr().cast(), sums) };
    row_sums
}
