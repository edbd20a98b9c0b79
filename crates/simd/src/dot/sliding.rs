//! Depthwise 3×3 sums of int8 with 512-bit VNNI, whose words are made in registers.
//!
//! Each channel's word holds the three taps of one kernel row in its low bytes, and the weight of
//! its fourth byte is zero. Neighbouring outputs share taps, so the kernel walks from the last
//! output to the first. At each move it shifts the word up by the stride, and inserts the bytes of
//! only the one or two pixels that are new.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    __m512i, _mm_loadu_si128, _mm512_broadcast_i32x4, _mm512_dpbusd_epi32,
    _mm512_mask_shuffle_epi8, _mm512_mullo_epi32, _mm512_set1_epi32, _mm512_setr_epi32,
    _mm512_setzero_si512, _mm512_slli_epi32,
};

#[cfg(target_arch = "x86_64")]
use super::x86::Vnni512;
#[cfg(target_arch = "x86_64")]
use crate::LANES;

/// The kernel for depthwise 3×3 sums, from [`Unit::slider`](super::Unit::slider). Holding one
/// proves that the CPU has its instructions.
#[derive(Clone, Copy, Debug)]
pub struct Slider(());

/// The operands for one line of outputs, over some vectors of 16 channels.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// The first pixel of each of the three input rows.
    pub rows: [*const u8; 3],
    /// The distance in bytes between neighbouring input pixels.
    pub pixel_step: usize,
    /// Whether the convolution's stride is 2, rather than 1.
    pub has_stride_two: bool,
    /// The number of output pixels, which is at least 1.
    pub outputs: usize,
    /// The number of vectors of channels.
    pub vectors: usize,
    /// The weights: for each vector, a panel with one step for each kernel row.
    pub right: *const u8,
    /// The value from which each channel's sums start.
    pub starts: *const i32,
    /// Where the sums go: all the vectors of one output, then those of the next.
    pub sums: *mut i32,
}

impl Slider {
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub(super) fn new(_: Vnni512) -> Self {
        Self(())
    }

    /// Computes and writes the sums of one line.
    ///
    /// # Safety
    /// The line has at least one output, since the kernel reads its first pixels before it looks at
    /// that number. The pixels of every tap, the panels and the starts are readable, and the sums
    /// are writable.
    #[inline]
    #[allow(unused_variables, reason = "only x86-64 has the kernel")]
    pub unsafe fn multiply(self, line: &Line) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` exists only if the CPU has its instructions. The caller vouches for the
        // rest.
        unsafe {
            if line.has_stride_two { slide::<2>(line) } else { slide::<1>(line) }
        }
    }
}

/// The kernel for a stride of 1 or 2.
///
/// # Safety
/// The conditions are those of [`Slider::multiply`].
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn slide<const STRIDE: usize>(line: &Line) {
    /// The mask that selects byte 0 of each of 16 words.
    const LOWEST_BYTES: u64 = 0x1111_1111_1111_1111;

    let Line { rows, pixel_step, outputs, vectors, .. } = *line;
    let output_step = STRIDE * pixel_step;

    // The shuffle that repeats channel `c` in every byte of word `c`.
    let channel_numbers = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let spread = _mm512_mullo_epi32(channel_numbers, _mm512_set1_epi32(0x0101_0101));
    // If the optimiser knew the masks, it would split each masked shuffle into a shuffle and a
    // blend.
    let byte_masks = std::hint::black_box([LOWEST_BYTES, LOWEST_BYTES << 1]);

    // SAFETY: the caller vouches for every tap, panel, start and sum.
    unsafe {
        // Replaces one byte of each channel's word by that channel of a pixel.
        let insert = |words, byte: usize, pixel: *const u8| {
            let channels = _mm512_broadcast_i32x4(_mm_loadu_si128(pixel.cast()));
            _mm512_mask_shuffle_epi8(words, byte_masks[byte], channels, spread)
        };

        for vector in 0..vectors {
            let weights = line.right.cast::<[__m512i; 3]>().add(vector).read_unaligned();
            let start = line.starts.cast::<__m512i>().add(vector).read_unaligned();

            // Begin one output past the last, with just the taps that it shares with the last.
            let mut offset = outputs * output_step + LANES * vector;
            let mut words = [_mm512_setzero_si512(); 3];
            for row in 0..3 {
                words[row] = insert(words[row], 0, rows[row].add(offset));
                if STRIDE == 1 {
                    words[row] = insert(words[row], 1, rows[row].add(offset + pixel_step));
                }
            }

            // Going backwards, each new tap is a word's first, so it is shifted in at the low end.
            for output in (0..outputs).rev() {
                offset -= output_step;
                let mut sums = start;
                for row in 0..3 {
                    if STRIDE == 1 {
                        words[row] = _mm512_slli_epi32::<8>(words[row]);
                    } else {
                        words[row] = _mm512_slli_epi32::<16>(words[row]);
                        words[row] = insert(words[row], 1, rows[row].add(offset + pixel_step));
                    }
                    words[row] = insert(words[row], 0, rows[row].add(offset));
                    sums = _mm512_dpbusd_epi32(sums, words[row], weights[row]);
                }
                line.sums.cast::<__m512i>().add(output * vectors + vector).write_unaligned(sums);
            }
        }
    }
}
