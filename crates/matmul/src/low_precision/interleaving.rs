//! Makes the words of a depthwise product from staged int8 pixels.

use bandwise_simd::dot::Lane;
use bandwise_simd::{F32x16, Isa, Kernel, LANES, LARGE_REGISTER_FILE, Simd};

use super::WORD_BYTES;

/// The making of [`Words::PerColumn`](super::Words::PerColumn) from staged int8 pixels.
///
/// A step sums the products within a word, and a depthwise layer sums over the taps of one channel.
/// So each staged value becomes a word that holds it and the same channel of the next taps, which
/// follow it at multiples of `gap` pixels.
#[derive(Debug)]
pub struct Interleaving<'a> {
    /// The form of a word's elements.
    pub lane: Lane,
    /// The staged pixels, with one byte for each channel.
    pub bytes: &'a [u8],
    /// The channels of a pixel, which are a multiple of 16.
    pub pitch: usize,
    /// The pixels from one tap to the next.
    pub gap: usize,
    /// Whether only the even pixels get words, as for a stride of 2. `gap` is then 1.
    pub even_pixels_only: bool,
    /// The result: a word for each channel of each pixel that gets words.
    pub words: &'a mut [u8],
}

impl Interleaving<'_> {
    /// Fills in the words.
    ///
    /// # Panics
    /// If the pitch is no multiple of 16, or the words do not fit.
    pub fn compute(self, isa: Isa) {
        let pixels = self.bytes.len() / self.pitch;
        let pixels_with_words = if self.even_pixels_only { pixels.div_ceil(2) } else { pixels };
        assert!(self.pitch.is_multiple_of(LANES), "a pixel is not whole vectors");
        assert!(
            WORD_BYTES * pixels_with_words * self.pitch <= self.words.len(),
            "the words do not fit"
        );
        isa.run(InterleavingKernel { checked: self });
    }
}

/// The loops of [`Interleaving::compute`], which has checked the lengths.
struct InterleavingKernel<'a> {
    checked: Interleaving<'a>,
}

impl Kernel for InterleavingKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let vectors = self.checked.pitch / LANES;
        let mut done = 0;
        while done < vectors {
            // SAFETY: each call takes no more vectors than remain.
            unsafe {
                if self.checked.lane == Lane::I16 {
                    self.make_words::<S, 16, 1>(simd, done);
                    done += 1;
                } else if const { S::REGISTERS >= LARGE_REGISTER_FILE } && vectors - done >= 2 {
                    self.make_words::<S, 8, 2>(simd, done);
                    done += 2;
                } else {
                    self.make_words::<S, 8, 1>(simd, done);
                    done += 1;
                }
            }
        }
    }
}

impl InterleavingKernel<'_> {
    /// Makes `VECTORS` vectors of words for each pixel, with elements of `BITS` bits.
    ///
    /// It goes from the last pixel to the first, so that each word is the one made before it, with
    /// one more element shifted in. If only even pixels get words, an odd pixel's are overwritten
    /// by those of the even pixel that comes next.
    ///
    /// # Safety
    /// A pixel has `VECTORS` vectors from `first_vector` on.
    #[inline(always)]
    unsafe fn make_words<S: Simd, const BITS: u32, const VECTORS: usize>(
        &mut self,
        simd: S,
        first_vector: usize,
    ) {
        let Interleaving { bytes, pitch, gap, even_pixels_only, .. } = self.checked;
        let out = self.checked.words.as_mut_ptr().cast::<f32>();
        let pixels = bytes.len() / pitch;
        let first_channel = first_vector * LANES;
        let pixel_shift = if even_pixels_only { 1 } else { 0 };

        for last_pixel in pixels.saturating_sub(gap)..pixels {
            let mut words = [simd.splat(0.0); VECTORS];
            let mut pixel = last_pixel;
            // The index wraps round once it has passed the first pixel, which ends the loop.
            while pixel < pixels {
                let from = pixel * pitch + first_channel;
                let to = (pixel >> pixel_shift) * pitch + first_channel;
                for vector in 0..VECTORS {
                    // SAFETY: `simd` exists only if the CPU has its instructions, and `compute`
                    // checked the lengths.
                    unsafe {
                        let newest = S::F32::read_bytes(bytes.as_ptr().add(from + vector * LANES));
                        words[vector] = words[vector].bits_shl(BITS).bits_or(newest);
                        let lanes = in_memory_order::<BITS>(words[vector].to_array());
                        out.add(to + vector * LANES).cast::<[f32; LANES]>().write_unaligned(lanes);
                    }
                }
                pixel = pixel.wrapping_sub(gap);
            }
        }
    }
}

/// Arranges each word so that its lowest element of `BITS` bits comes first in memory. Only a
/// big-endian CPU has anything to do.
#[inline(always)]
fn in_memory_order<const BITS: u32>(mut words: [f32; LANES]) -> [f32; LANES] {
    if cfg!(target_endian = "big") {
        for word in &mut words {
            let bits = word.to_bits();
            let reversed = if BITS == 8 { bits.swap_bytes() } else { bits.rotate_left(16) };
            *word = f32::from_bits(reversed);
        }
    }
    words
}
