//! The loops of the depthwise kernel.
//!
//! Shuffles work within 128-bit blocks, so the sums of 16 channels are kept in *block order*:
//! channels 0 to 3 and 8 to 11 in one register, and the others in a second.
#![allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]

use std::arch::x86_64::{
    __m128i, __m256i, _mm_loadu_si128, _mm_setr_epi32, _mm256_broadcastsi128_si256,
    _mm256_castpd_si256, _mm256_castsi256_pd, _mm256_loadu_si256, _mm256_loadu2_m128i,
    _mm256_shuffle_epi8, _mm256_shuffle_pd, _mm256_srai_epi16, _mm256_storeu2_m128i,
    _mm256_unpackhi_epi8, _mm256_unpacklo_epi8,
};

use super::Windows;
use crate::dot::Lane;
use crate::dot::x86::{add_pair_products, in_order};
use crate::unindexed;

/// The outputs that share each step's weights, unless those stay in registers.
const TILE_PIXELS: usize = 4;
/// The taps of a 3×3 window, whose weights fit the registers.
const RESIDENT_TAPS: usize = 9;
const RESIDENT_STEPS: usize = RESIDENT_TAPS.div_ceil(2);
const STEP_BYTES: usize = Lane::I16.step_bytes();

/// A word for each of 16 channels, in block order.
type Words = [__m256i; 2];

/// The kernel of [`TapPairs::multiply`](super::TapPairs::multiply).
///
/// # Safety
/// The conditions are those of that method.
#[target_feature(enable = "avx2")]
pub(super) unsafe fn multiply(windows: &Windows<'_>) {
    // SAFETY: the conditions are the same, and each tile takes the next outputs.
    unsafe {
        if let Ok(taps) = windows.taps.try_into() {
            return multiply_resident(windows, taps);
        }

        let mut sums = windows.sums;
        let (tiles, last_offsets) = windows.window_offsets.as_chunks::<TILE_PIXELS>();
        for offsets in tiles {
            multiply_tile(windows, offsets, sums);
            sums = sums.wrapping_add(TILE_PIXELS * windows.pitch);
        }
        for &offset in last_offsets {
            multiply_tile(windows, &[offset], sums);
            sums = sums.wrapping_add(windows.pitch);
        }
    }
}

/// Computes one output after another, with all the weights in registers.
///
/// # Safety
/// The operands meet the conditions of [`multiply`], and these are their taps.
#[target_feature(enable = "avx2")]
unsafe fn multiply_resident(windows: &Windows<'_>, taps: [usize; RESIDENT_TAPS]) {
    let Windows { pixels, window_offsets, panel, pitch, .. } = *windows;
    let shuffles = widening_shuffles();
    // SAFETY: the caller vouches for the starts, the panel, the taps and the sums.
    unsafe {
        let starts = read_starts(windows.starts);
        // Any words will do to start with, since each is overwritten.
        let mut weights = [starts; RESIDENT_STEPS];
        for step in 0..RESIDENT_STEPS {
            weights[step] = read_weights(panel.add(step * STEP_BYTES));
        }

        let mut to = windows.sums;
        for &offset in window_offsets {
            let window = unindexed(pixels.wrapping_add(offset));
            let mut sums = starts;
            for step in 0..RESIDENT_STEPS {
                let words = read_words(window, taps_of_step(&taps, step), shuffles);
                sums = add_pair_products(sums, words, weights[step]);
            }
            write_sums(sums, to);
            to = to.wrapping_add(pitch);
        }
    }
}

/// Computes the outputs whose windows lie at `offsets`, and writes their sums from `to` on.
///
/// # Safety
/// The operands meet the conditions of [`multiply`], and these are some of their outputs.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn multiply_tile<const PIXELS: usize>(
    windows: &Windows<'_>,
    offsets: &[usize; PIXELS],
    to: *mut i32,
) {
    let Windows { pixels, taps, panel, pitch, .. } = *windows;
    let shuffles = widening_shuffles();
    let mut first_pixels = [pixels; PIXELS];
    for pixel in 0..PIXELS {
        first_pixels[pixel] = unindexed(pixels.wrapping_add(offsets[pixel]));
    }

    // SAFETY: the caller vouches for the starts, the panel, the taps and the sums.
    unsafe {
        let mut sums = [read_starts(windows.starts); PIXELS];
        for step in 0..taps.len().div_ceil(2) {
            let step_taps = taps_of_step(taps, step);
            let weights = read_weights(panel.add(step * STEP_BYTES));
            for pixel in 0..PIXELS {
                let words = read_words(first_pixels[pixel], step_taps, shuffles);
                sums[pixel] = add_pair_products(sums[pixel], words, weights);
            }
        }
        for pixel in 0..PIXELS {
            write_sums(sums[pixel], to.add(pixel * pitch));
        }
    }
}

/// The offsets of a step's two taps. The partner of an odd last tap has a weight of zero, so
/// that tap is taken twice.
#[inline(always)]
fn taps_of_step(taps: &[usize], step: usize) -> [usize; 2] {
    let first = &taps[2 * step];
    [*first, *taps.get(2 * step + 1).unwrap_or(first)]
}

/// The shuffles that make words of a block which holds eight channels of one tap, and then the
/// same channels of another.
#[inline]
#[target_feature(enable = "avx2")]
fn widening_shuffles() -> Words {
    const ZERO: u8 = 0x80;
    const SECOND_TAP: u8 = 8;

    let word = |channel: u8| i32::from_le_bytes([channel, ZERO, SECOND_TAP + channel, ZERO]);
    let first_four = _mm_setr_epi32(word(0), word(1), word(2), word(3));
    let last_four = _mm_setr_epi32(word(4), word(5), word(6), word(7));
    // If the optimiser knew these shuffles, it would make longer sequences of them.
    in_order([_mm256_broadcastsi128_si256(first_four), _mm256_broadcastsi128_si256(last_four)])
}

/// Reads the starts of 16 channels.
///
/// # Safety
/// They are readable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn read_starts(starts: *const i32) -> Words {
    let blocks = starts.cast::<__m128i>();
    // SAFETY: the caller vouches for the four blocks.
    unsafe {
        [
            _mm256_loadu2_m128i(blocks.add(2), blocks),
            _mm256_loadu2_m128i(blocks.add(3), blocks.add(1)),
        ]
    }
}

/// Writes the sums of 16 channels, in the order of the channels.
///
/// # Safety
/// They are writable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn write_sums(sums: Words, to: *mut i32) {
    let blocks = to.cast::<__m128i>();
    // SAFETY: the caller vouches for the four blocks.
    unsafe {
        _mm256_storeu2_m128i(blocks.add(2), blocks, sums[0]);
        _mm256_storeu2_m128i(blocks.add(3), blocks.add(1), sums[1]);
    }
}

/// Reads a step of weights, and widens them.
///
/// # Safety
/// The step is readable.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn read_weights(step: *const u8) -> Words {
    // SAFETY: the caller vouches for the step.
    let bytes = unsafe { _mm256_loadu_si256(step.cast()) };
    [
        _mm256_srai_epi16::<8>(_mm256_unpacklo_epi8(bytes, bytes)),
        _mm256_srai_epi16::<8>(_mm256_unpackhi_epi8(bytes, bytes)),
    ]
}

/// Reads two taps of a window, and makes words of them with the [`widening_shuffles`].
///
/// # Safety
/// Each tap has 16 readable bytes.
#[inline]
#[target_feature(enable = "avx2")]
unsafe fn read_words(window: *const u8, taps: [usize; 2], shuffles: Words) -> Words {
    /// The shuffle that gives the low block channels 0 to 7 of each tap, and the high block the
    /// others.
    const OWN_HALVES: i32 = 0b1100;

    // SAFETY: the caller vouches for the bytes.
    let repeated = unsafe {
        [
            _mm256_broadcastsi128_si256(_mm_loadu_si128(window.add(taps[0]).cast())),
            _mm256_broadcastsi128_si256(_mm_loadu_si128(window.add(taps[1]).cast())),
        ]
    };
    // If the optimiser knew that the blocks are equal, it would take three shuffles for one.
    let [first, second] = in_order(repeated);
    let halves =
        _mm256_shuffle_pd::<OWN_HALVES>(_mm256_castsi256_pd(first), _mm256_castsi256_pd(second));
    let bytes = _mm256_castpd_si256(halves);
    [_mm256_shuffle_epi8(bytes, shuffles[0]), _mm256_shuffle_epi8(bytes, shuffles[1])]
}
