//! Depthwise sums of int8 with AVX2, whose words are made in registers.
//!
//! A step takes any two taps of the window, so the kernel serves every size, stride and dilation,
//! and a 3×3 window takes five steps. Shuffles work within 128-bit blocks, so the sums of 16
//! channels are kept in *block order*: channels 0 to 3 and 8 to 11 in one register, and the others
//! in a second.

#[cfg(target_arch = "x86_64")]
use super::x86::Pairs256;

/// The kernel for depthwise sums, from [`Unit::tap_pairs`](super::Unit::tap_pairs). Holding one
/// proves that the CPU has its instructions.
#[derive(Clone, Copy, Debug)]
pub struct TapPairs(());

/// The operands for 16 channels of some output pixels.
#[derive(Clone, Copy, Debug)]
pub struct Windows<'a> {
    /// The address from which the windows are counted. A pixel has an unsigned byte for each
    /// channel.
    pub pixels: *const u8,
    /// The offset in bytes of each output's window from `pixels`.
    pub window_offsets: &'a [usize],
    /// The offset in bytes of each tap within a window.
    pub taps: &'a [usize],
    /// The weights: a panel of [`Lane::I16`](super::Lane::I16), with all taps in one run.
    pub panel: *const u8,
    /// The value from which each channel's sums start.
    pub starts: *const i32,
    /// The sums of the first output.
    pub sums: *mut i32,
    /// The sums from one output to the next.
    pub pitch: usize,
}

impl TapPairs {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub(super) fn new(_: Pairs256) -> Self {
        Self(())
    }

    /// Computes and writes the sums of the windows.
    ///
    /// # Safety
    /// The 16 channels of every tap, the panel and the starts are readable, and the sums of each
    /// output are writable.
    #[inline]
    #[allow(unused_variables, reason = "only x86-64 has the kernel")]
    pub unsafe fn multiply(self, windows: Windows<'_>) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves AVX2, and the caller vouches for the rest.
        unsafe {
            avx2::multiply(windows);
        }
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(clippy::needless_range_loop, reason = "one constant counter indexes several arrays")]
mod avx2 {
    use std::arch::x86_64::{
        __m128i, __m256i, _mm_loadu_si128, _mm_setr_epi32, _mm256_broadcastsi128_si256,
        _mm256_castpd_si256, _mm256_castsi256_pd, _mm256_loadu_si256, _mm256_loadu2_m128i,
        _mm256_shuffle_epi8, _mm256_shuffle_pd, _mm256_srai_epi16, _mm256_storeu2_m128i,
        _mm256_unpackhi_epi8, _mm256_unpacklo_epi8,
    };

    use super::Windows;
    use crate::dot::Lane;
    use crate::dot::x86::{add_pair_products, in_order};

    /// The outputs that share each step's weights.
    const TILE_PIXELS: usize = 4;

    /// A word for each of 16 channels, in block order.
    type Words = [__m256i; 2];

    /// The kernel of [`TapPairs::multiply`](super::TapPairs::multiply).
    ///
    /// # Safety
    /// The conditions are those of that method.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn multiply(mut windows: Windows<'_>) {
        // If the optimiser knew these shuffles, it would make longer sequences of them.
        let shuffles = in_order(widening_shuffles());
        let (tiles, last_offsets) = windows.window_offsets.as_chunks::<TILE_PIXELS>();
        // SAFETY: each call takes the next outputs.
        unsafe {
            for offsets in tiles {
                compute_tile(&mut windows, offsets, shuffles);
            }
            for &offset in last_offsets {
                compute_tile(&mut windows, &[offset], shuffles);
            }
        }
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
        [_mm256_broadcastsi128_si256(first_four), _mm256_broadcastsi128_si256(last_four)]
    }

    /// Computes the outputs whose windows lie at `offsets`, and moves on past their sums.
    ///
    /// # Safety
    /// The operands meet the conditions of [`multiply`], and these are the next outputs.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn compute_tile<const PIXELS: usize>(
        windows: &mut Windows<'_>,
        offsets: &[usize; PIXELS],
        shuffles: Words,
    ) {
        let Windows { pixels, taps, mut panel, .. } = *windows;
        let starts = windows.starts.cast::<__m128i>();
        // SAFETY: the caller vouches for the starts, the panel, the taps and the sums.
        unsafe {
            let starts = [
                _mm256_loadu2_m128i(starts.add(2), starts),
                _mm256_loadu2_m128i(starts.add(3), starts.add(1)),
            ];
            let mut sums = [starts; PIXELS];
            let mut first_pixels = [pixels; PIXELS];
            for pixel in 0..PIXELS {
                first_pixels[pixel] = crate::unindexed(pixels.wrapping_add(offsets[pixel]));
            }

            let mut tap = 0;
            while tap < taps.len() {
                let first_tap = taps[tap];
                // The partner of an odd last tap has a weight of zero, so any tap will do.
                let second_tap = *taps.get(tap + 1).unwrap_or(&taps[tap]);
                let weights = read_weights(panel);
                for pixel in 0..PIXELS {
                    let window = first_pixels[pixel];
                    let pair = read_pair(window.add(first_tap), window.add(second_tap));
                    let words = [
                        _mm256_shuffle_epi8(pair, shuffles[0]),
                        _mm256_shuffle_epi8(pair, shuffles[1]),
                    ];
                    sums[pixel] = add_pair_products(sums[pixel], words, weights);
                }
                tap += 2;
                panel = panel.add(Lane::I16.step_bytes());
            }

            for pixel in 0..PIXELS {
                let to = windows.sums.cast::<__m128i>();
                _mm256_storeu2_m128i(to.add(2), to, sums[pixel][0]);
                _mm256_storeu2_m128i(to.add(3), to.add(1), sums[pixel][1]);
                windows.sums = windows.sums.wrapping_add(windows.pitch);
            }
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

    /// Reads two taps. The low block gets channels 0 to 7 of each, and the high block the others.
    ///
    /// # Safety
    /// Each tap has 16 readable bytes.
    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn read_pair(first: *const u8, second: *const u8) -> __m256i {
        /// The shuffle that takes the low halves of the low blocks, and the high halves of the high.
        const OWN_HALVES: i32 = 0b1100;

        // SAFETY: the caller vouches for the bytes.
        let first = _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(first.cast()) });
        // SAFETY: the caller vouches for the bytes.
        let second = _mm256_broadcastsi128_si256(unsafe { _mm_loadu_si128(second.cast()) });
        // If the optimiser knew that the blocks are equal, it would take three shuffles for this one.
        let [first, second] = in_order([first, second]);
        let first = _mm256_castsi256_pd(first);
        let second = _mm256_castsi256_pd(second);
        _mm256_castpd_si256(_mm256_shuffle_pd::<OWN_HALVES>(first, second))
    }
}
