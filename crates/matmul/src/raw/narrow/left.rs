//! Copies the left operand into scratch, in the form that a dot product takes.
//!
//! The copy ends all differences of type, sign and strides, so the microkernel has just one form.

use bandwise_simd::bytes::Origin;
use bandwise_simd::dot::Lane;
use bandwise_simd::{Isa, Kernel, LANES, Simd};

/// The nearest `bf16`, halves to the even one. Below 2⁻⁵⁶ it is zero: every product is then a
/// multiple of 2⁻¹²⁶, and no sum is subnormal, which CPUs treat differently.
#[inline(always)]
pub(super) fn to_bf16(value: f32) -> u16 {
    const LEAST: u32 = (127 - 56) << 23;
    let (bits, size) = (value.to_bits(), value.abs().to_bits());
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    let kept = if size > f32::INFINITY.to_bits() { f32::NAN.to_bits() } else { rounded };
    (if size < LEAST { 0 } else { kept } >> 16) as u16
}

/// Lines of elements in memory. Steps are in elements.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub first: *const u8,
    pub lines: usize,
    pub line_step: isize,
    pub len: usize,
    pub step: isize,
}

/// How elements are staged. They are `f32` for [`Lane::Bf16`], and otherwise bytes.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    pub isa: Isa,
    pub lane: Lane,
    pub origin: Origin,
}

impl Staging {
    /// The staged value that stands for zero.
    pub fn zero(self) -> i32 {
        match self.lane {
            Lane::U8 | Lane::I16 => self.origin.unsigned_zero(),
            Lane::I8 => self.origin.unsigned_zero() - 128,
            Lane::Bf16 => 0,
        }
    }

    /// Fills staged elements with that.
    pub fn clear(self, to: &mut [u8]) {
        match self.lane.size() {
            1 => to.fill(self.zero() as u8),
            _ => to.as_chunks_mut().0.fill((self.zero() as i16).to_ne_bytes()),
        }
    }

    /// Stages lines at the start of `to`, `pitch` elements apart.
    ///
    /// # Safety
    /// The source's elements are readable, and of the type that the lane asks for.
    pub unsafe fn copy(self, mut from: Source, to: &mut [u8], pitch: usize) {
        if from.step == 1 && from.line_step == from.len as isize && pitch == from.len {
            (from.lines, from.len) = (1, from.lines * from.len);
        }
        self.isa.run(Copying { staging: self, from, to, pitch });
    }
}

struct Copying<'a> {
    staging: Staging,
    from: Source,
    to: &'a mut [u8],
    pitch: usize,
}

impl Kernel for Copying<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let (lane, flip) = (self.staging.lane, self.staging.origin.flip());
        match lane {
            Lane::U8 | Lane::I8 => {
                let flip = if lane == Lane::I8 { flip ^ 0x80 } else { flip };
                self.lines(
                    #[inline(always)]
                    |byte: u8| byte ^ flip,
                );
            }
            Lane::I16 => self.lines(
                #[inline(always)]
                |byte: u8| u16::from(byte ^ flip),
            ),
            Lane::Bf16 => self.lines(to_bf16),
        }
    }
}

impl Copying<'_> {
    #[inline(always)]
    fn lines<A: Copy, B: Copy + Default>(self, convert: impl Fn(A) -> B) {
        let Source { first, lines, line_step, len, step } = self.from;
        let Some(last) = lines.checked_sub(1) else { return };
        let (first, pitch) = (first.cast::<A>(), self.pitch);
        let end = last.saturating_mul(pitch).saturating_add(len).saturating_mul(size_of::<B>());
        let to = self.to[..end].as_mut_ptr().cast::<B>();
        // SAFETY: `Staging::copy` vouches for the source, and the slice above holds every line.
        unsafe {
            if step != 1 || len < LANES {
                for at in 0..len {
                    let (from, to) = (first.offset(at as isize * step), to.add(at));
                    for line in 0..lines {
                        to.add(line * pitch)
                            .write_unaligned(convert(*from.offset(line as isize * line_step)));
                    }
                }
                return;
            }
            for line in 0..lines {
                let (from, to) = (first.offset(line as isize * line_step), to.add(line * pitch));
                for at in 0..(len - 1) / LANES {
                    vector(from.add(at * LANES), to.add(at * LANES), &convert);
                }
                // The last may overlap the one before it.
                vector(from.add(len - LANES), to.add(len - LANES), &convert);
            }
        }
    }
}

#[inline(always)]
unsafe fn vector<A: Copy, B: Copy + Default>(
    from: *const A,
    to: *mut B,
    convert: &impl Fn(A) -> B,
) {
    // SAFETY: the caller vouches for 16 elements on each side.
    unsafe {
        let (given, mut staged) = (from.cast::<[A; LANES]>().read(), [B::default(); LANES]);
        for lane in 0..LANES {
            staged[lane] = convert(given[lane]);
        }
        to.cast::<[B; LANES]>().write_unaligned(staged);
    }
}

/// Makes a word of each staged byte and of those that follow it at multiples of `gap`: what one
/// step of a depthwise product reads. `bytes` reaches that far.
pub fn interleave(isa: Isa, lane: Lane, bytes: &[u8], gap: usize, words: &mut [u8]) {
    struct Interleaving<'a>(Lane, &'a [u8], usize, &'a mut [[u8; 4]]);
    impl Kernel for Interleaving<'_> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, _: S) {
            let Self(lane, bytes, gap, words) = self;
            let len = words.len();
            let (a, b) = (&bytes[..len], &bytes[gap..][..len]);
            if lane == Lane::I16 {
                for at in 0..len {
                    let ([p, q], [r, s]) =
                        (u16::from(a[at]).to_ne_bytes(), u16::from(b[at]).to_ne_bytes());
                    words[at] = u32::from_ne_bytes([p, q, r, s]).to_ne_bytes();
                }
                return;
            }
            let (c, d) = (&bytes[2 * gap..][..len], &bytes[3 * gap..][..len]);
            for at in 0..len {
                words[at] = [a[at], b[at], c[at], d[at]];
            }
        }
    }
    isa.run(Interleaving(lane, bytes, gap, words.as_chunks_mut().0));
}
