//! The microkernel that multiplies rows by a panel without its outliers.
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

use std::arch::x86_64::{
    __m256i, _mm256_add_epi16, _mm256_add_epi32, _mm256_madd_epi16, _mm256_maddubs_epi16,
    _mm256_set1_epi16, _mm256_set1_epi32, _mm256_setzero_si256,
};

use super::{PanelSums, Stripe};
use crate::dot::x86::in_order;
use crate::dot::{Lane, WORD_BYTES};
use crate::prefetch;

/// The rows of a full tile. Their sums and their short sums take 12 of the 16 registers.
const TILE_ROWS: usize = 3;
/// The most tiles of a stripe that share the prefetching of the next panel.
const PREFETCHING_TILES: usize = 8;
/// A single tile uses weights faster than memory delivers them, and prefetches this many bytes ahead.
const STREAM_DISTANCE: usize = 4096;
pub(super) const STEP_BYTES: usize = Lane::U8.step_bytes();

/// The 16 words of a panel's step, or of one row's sums.
pub(super) type Words = [__m256i; 2];

/// The kernel of [`ShortSums::multiply`](super::ShortSums::multiply), for groups of `STEPS` steps.
///
/// # Safety
/// The conditions are those of that method.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn multiply<const STEPS: usize>(
    stripe: Stripe<'_>,
    panel: *const u8,
    starts: *const i32,
    sums: PanelSums,
) {
    let panel_bytes = stripe.runs.len() * stripe.run_steps * STEP_BYTES;
    let tiles = stripe.row_offsets.len().div_ceil(TILE_ROWS);
    let distance = if tiles == 1 { STREAM_DISTANCE } else { panel_bytes };
    let upcoming = panel.wrapping_add(distance);
    let upcoming_step = STEP_BYTES.div_ceil(tiles.clamp(1, PREFETCHING_TILES));
    let mut tile = Tile { stripe, panel, starts, sums, upcoming, upcoming_step };

    let (full_tiles, last_rows) = stripe.row_offsets.as_chunks::<TILE_ROWS>();
    // One prefetch for each group is enough if a tile's share of the group is a step at most.
    let has_many_tiles = tiles >= STEPS;
    // SAFETY: each call takes the next rows of the stripe.
    unsafe {
        for row_offsets in full_tiles {
            if has_many_tiles {
                tile.compute::<TILE_ROWS, STEPS, 1>(row_offsets);
            } else {
                tile.compute::<TILE_ROWS, STEPS, STEPS>(row_offsets);
            }
        }
        match *last_rows {
            [only] => tile.compute::<1, STEPS, STEPS>(&[only]),
            [first, second] => tile.compute::<2, STEPS, STEPS>(&[first, second]),
            _ => {}
        }
    }
}

/// The operands of the next tile of a stripe.
struct Tile<'a> {
    stripe: Stripe<'a>,
    panel: *const u8,
    starts: *const i32,
    /// The sums from the tile's first row on.
    sums: PanelSums,
    /// The next weights to prefetch.
    upcoming: *const u8,
    /// The bytes that a tile prefetches for each step that it takes.
    upcoming_step: usize,
}

impl Tile<'_> {
    /// Computes the rows at these offsets, and moves on past their sums. It prefetches
    /// `PREFETCHES` times in each group.
    ///
    /// # Safety
    /// The operands meet the conditions of [`multiply`], and these are the stripe's next rows.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn compute<const ROWS: usize, const STEPS: usize, const PREFETCHES: usize>(
        &mut self,
        row_offsets: &[usize; ROWS],
    ) {
        let prefetch_step = self.upcoming_step * STEPS / PREFETCHES;
        let mut left = [self.stripe.left; ROWS];
        for row in 0..ROWS {
            left[row] = left[row].wrapping_add(row_offsets[row]);
        }

        // SAFETY: the caller vouches for the starts, the runs, the panel and the sums.
        unsafe {
            let mut sums = [self.starts.cast::<Words>().read_unaligned(); ROWS];
            let mut right = self.panel;
            let mut upcoming = self.upcoming;
            for &run_offset in self.stripe.runs {
                let mut offset = run_offset;
                let run_end = right.add(self.stripe.run_steps * STEP_BYTES);
                while right != run_end {
                    add_group::<ROWS, STEPS>(&left, offset, right, &mut sums);
                    for _ in 0..PREFETCHES {
                        prefetch(upcoming);
                        upcoming = upcoming.wrapping_add(prefetch_step);
                    }
                    offset += STEPS * WORD_BYTES;
                    right = right.add(STEPS * STEP_BYTES);
                }
            }
            self.upcoming = upcoming;

            for row in 0..ROWS {
                self.sums.first.cast::<Words>().write_unaligned(sums[row]);
                self.sums.first = self.sums.first.wrapping_add(self.sums.pitch);
            }
        }
    }
}

/// Adds the products of one group of steps to the sums of each row.
///
/// # Safety
/// The conditions are those of [`sum_group`].
#[inline]
#[target_feature(enable = "avx2")]
pub(super) unsafe fn add_group<const ROWS: usize, const STEPS: usize>(
    left: &[*const u8; ROWS],
    offset: usize,
    right: *const u8,
    sums: &mut [Words; ROWS],
) {
    let ones = _mm256_set1_epi16(1);
    // SAFETY: the conditions are the same.
    let short_sums = unsafe { sum_group::<ROWS, STEPS>(left, offset, right) };
    let mut widened = short_sums;
    for row in 0..ROWS {
        let [low, high] = short_sums[row];
        widened[row] = in_order([_mm256_madd_epi16(low, ones), _mm256_madd_epi16(high, ones)]);
    }
    for row in 0..ROWS {
        for half in 0..2 {
            sums[row][half] = _mm256_add_epi32(sums[row][half], widened[row][half]);
        }
        sums[row] = in_order(sums[row]);
    }
}

/// Returns the short sums of one group of steps.
///
/// # Safety
/// Each row of `left` has the group's words at `offset`, and `right` has its steps.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn sum_group<const ROWS: usize, const STEPS: usize>(
    left: &[*const u8; ROWS],
    offset: usize,
    right: *const u8,
) -> [Words; ROWS] {
    let mut short_sums = [[_mm256_setzero_si256(); 2]; ROWS];
    for step in 0..STEPS {
        // SAFETY: the caller vouches for the step.
        let weights = unsafe { right.cast::<Words>().add(step).read_unaligned() };
        for row in 0..ROWS {
            // SAFETY: the caller vouches for the word.
            let word = unsafe { left[row].add(offset).cast::<i32>().add(step).read_unaligned() };
            let words = _mm256_set1_epi32(word);
            let products = in_order([
                _mm256_maddubs_epi16(words, weights[0]),
                _mm256_maddubs_epi16(words, weights[1]),
            ]);
            for half in 0..2 {
                short_sums[row][half] = _mm256_add_epi16(short_sums[row][half], products[half]);
            }
            short_sums[row] = in_order(short_sums[row]);
        }
    }
    short_sums
}
