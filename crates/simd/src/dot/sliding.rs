//! Depthwise 3×3 sums of bytes with 512-bit VNNI, whose words are made in registers.
//!
//! Each channel's word holds the three taps of a kernel row. From one output to the one before it,
//! the word is shifted and takes in the bytes of one or two more pixels.

use super::Unit;

/// Proof that the CPU has the instructions.
#[derive(Clone, Copy, Debug)]
pub struct Slider(());

/// A line of outputs, for some vectors of channels. Distances are in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Line {
    /// The first pixel of each of the three rows.
    pub rows: [*const u8; 3],
    pub pixel: usize,
    /// Whether the stride is 2, rather than 1.
    pub skips: bool,
    pub outputs: usize,
    pub vectors: usize,
    /// A panel of three steps for each vector.
    pub right: *const u8,
    pub starts: *const i32,
    /// All the vectors of one output after another.
    pub sums: *mut i32,
}

impl Unit {
    #[inline]
    pub fn slider(self) -> Option<Slider> {
        match self.0 {
            #[cfg(target_arch = "x86_64")]
            super::Choice::Vnni512(_) => is_x86_feature_detected!("avx512bw").then_some(Slider(())),
            _ => None,
        }
    }
}

impl Slider {
    /// # Safety
    /// The pixels of every tap, the panels and the starts are readable, and the sums writable.
    #[inline]
    pub unsafe fn multiply(self, line: &Line) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `self` proves the instructions, and the caller vouches for the rest.
        unsafe {
            if line.skips { slide::<true>(line) } else { slide::<false>(line) }
        }
        let _ = line;
    }
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bw,avx512vnni")]
unsafe fn slide<const SKIPS: bool>(line: &Line) {
    use std::arch::x86_64::*;
    const LOWEST_BYTES: u64 = 0x1111_1111_1111_1111;
    let Line { rows, pixel, outputs, vectors, .. } = *line;
    let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    let spread = _mm512_mullo_epi32(lanes, _mm512_set1_epi32(0x0101_0101));
    // Hidden, or the optimiser would make each masked shuffle a shuffle and a blend.
    let masks = std::hint::black_box([LOWEST_BYTES, LOWEST_BYTES << 1]);
    let step = pixel << u32::from(SKIPS);
    // SAFETY: the conditions are those of `Slider::multiply`.
    unsafe {
        let insert = |word, byte: usize, from: *const u8| {
            let channels = _mm512_broadcast_i32x4(_mm_loadu_si128(from.cast()));
            _mm512_mask_shuffle_epi8(word, masks[byte], channels, spread)
        };
        for vector in 0..vectors {
            let weights = line.right.cast::<[__m512i; 3]>().add(vector).read_unaligned();
            let start = line.starts.cast::<__m512i>().add(vector).read_unaligned();
            let (mut words, mut at) = ([_mm512_setzero_si512(); 3], outputs * step + 16 * vector);
            for row in 0..3 {
                words[row] = insert(words[row], 0, rows[row].add(at));
                if !SKIPS {
                    words[row] = insert(words[row], 1, rows[row].add(at + pixel));
                }
            }
            for output in (0..outputs).rev() {
                let mut sums = start;
                at -= step;
                for row in 0..3 {
                    let shifted = match SKIPS {
                        true => insert(
                            _mm512_slli_epi32::<16>(words[row]),
                            1,
                            rows[row].add(at + pixel),
                        ),
                        false => _mm512_slli_epi32::<8>(words[row]),
                    };
                    words[row] = insert(shifted, 0, rows[row].add(at));
                    sums = _mm512_dpbusd_epi32(sums, words[row], weights[row]);
                }
                line.sums.cast::<__m512i>().add(output * vectors + vector).write_unaligned(sums);
            }
        }
    }
}
