//! Copies the left operand into scratch, in the form that a dot product takes.
//!
//! The copy ends all differences of type, sign and strides, so the microkernel has just one form.

use bandwise_simd::bytes::Origin;
use bandwise_simd::dot::Lane;
use bandwise_simd::{F32x16, Isa, Kernel, LANES, Simd, unindexed};

/// The bits of 2⁻⁵⁶.
const LEAST: u32 = (127 - 56) << 23;

/// The nearest `bf16`, halves to the even one. Below 2⁻⁵⁶ it is zero: every product is then a
/// multiple of 2⁻¹²⁶, and no sum is subnormal, which CPUs treat differently.
#[inline(always)]
pub(super) fn to_bf16(value: f32) -> u16 {
    (to_wide_bf16(value) >> 16) as u16
}

/// The same as the bits of an `f32`.
#[inline(always)]
pub(super) fn to_wide_bf16(value: f32) -> u32 {
    let (bits, size) = (value.to_bits(), value.abs().to_bits());
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    let kept = if size > f32::INFINITY.to_bits() { f32::NAN.to_bits() } else { rounded };
    if size < LEAST { 0 } else { kept & 0xffff_0000 }
}

/// The same for each lane.
#[inline(always)]
fn to_wide_bf16_lanes<V: F32x16>(x: V) -> V {
    let bits = |bits: u32| f32::from_bits(bits);
    let half = x.bits_sar(16).bits_and(x.filled(bits(1))).bits_add(x.filled(bits(0x7fff)));
    let rounded = x.bits_add(half).bits_and(x.filled(bits(0xffff_0000)));
    let kept = V::select(x.is_nan(), x.filled(f32::NAN), rounded);
    V::select(x.abs().less(x.filled(bits(LEAST))), x.filled(0.0), kept)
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

/// How elements are staged. They are `f32` for a lane of floats, and otherwise bytes.
#[derive(Clone, Copy, Debug)]
pub struct Staging {
    pub isa: Isa,
    pub lane: Lane,
    pub origin: Origin,
}

impl Staging {
    /// The staged value that stands for zero.
    #[inline]
    pub fn zero(self) -> i32 {
        match self.lane {
            Lane::U8 | Lane::I16 => self.origin.unsigned_zero(),
            Lane::I8 => self.origin.unsigned_zero() - 128,
            Lane::Bf16 | Lane::WideBf16 => 0,
        }
    }

    /// Fills staged elements with that.
    #[inline]
    pub fn clear(self, to: &mut [u8]) {
        match self.lane.size() {
            _ if to.is_empty() => {}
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
    fn run<S: Simd>(self, simd: S) {
        let (lane, flip) = (self.staging.lane, self.staging.origin.flip());
        match lane {
            Lane::U8 | Lane::I8 => {
                let flip = if lane == Lane::I8 { flip ^ 0x80 } else { flip };
                self.bytes(
                    #[inline(always)]
                    |byte| byte ^ flip,
                );
            }
            Lane::I16 => self.bytes(
                #[inline(always)]
                |byte| u16::from(byte ^ flip),
            ),
            Lane::Bf16 if const { S::REGISTERS >= 32 } => self.lines(
                to_bf16,
                #[inline(always)]
                |x| {
                    let halves = to_wide_bf16_lanes(simd.load(&x)).bits_sar(16);
                    each(halves.to_array(), |half| half.to_bits() as u16)
                },
            ),
            Lane::Bf16 => unreachable!("only AVX-512 has the instruction"),
            Lane::WideBf16 => self.lines(
                #[inline(always)]
                |x| f32::from_bits(to_wide_bf16(x)),
                #[inline(always)]
                |x| to_wide_bf16_lanes(simd.load(&x)).to_array(),
            ),
        }
    }
}

impl Copying<'_> {
    /// The optimiser makes vectors of these conversions by itself.
    #[inline(always)]
    fn bytes<B: Copy + Default>(self, convert: impl Fn(u8) -> B + Copy) {
        self.lines(
            convert,
            #[inline(always)]
            |bytes| each(bytes, convert),
        );
    }

    /// `vector` does for 16 elements what `convert` does for one.
    #[inline(always)]
    fn lines<A: Copy, B: Copy + Default>(
        self,
        convert: impl Fn(A) -> B,
        vector: impl Fn([A; LANES]) -> [B; LANES],
    ) {
        let Source { first, lines, line_step, len, step } = self.from;
        let Some(last) = lines.checked_sub(1) else { return };
        let (first, pitch) = (first.cast::<A>(), self.pitch);
        let end = last.saturating_mul(pitch).saturating_add(len).saturating_mul(size_of::<B>());
        let to = self.to[..end].as_mut_ptr().cast::<B>();
        // SAFETY: `Staging::copy` vouches for the source, and the slice above holds every line.
        unsafe {
            // The planes of a colour image, which the optimiser weaves by shuffles.
            if size_of::<B>() == 1 && (len, pitch, line_step) == (3, 3, 1) {
                let plane = |at: isize| std::slice::from_raw_parts(first.offset(at * step), lines);
                let (planes, pixels) = ([plane(0), plane(1), plane(2)], to.cast::<[B; 3]>());
                for (line, pixel) in
                    std::slice::from_raw_parts_mut(pixels, lines).iter_mut().enumerate()
                {
                    *pixel = [
                        convert(planes[0][line]),
                        convert(planes[1][line]),
                        convert(planes[2][line]),
                    ];
                }
                return;
            }
            if step != 1 || len < LANES {
                for at in 0..len {
                    let (from, to) = (first.offset(at as isize * step), to.add(at));
                    for line in 0..lines {
                        let from = unindexed(from.offset(line as isize * line_step));
                        to.add(line * pitch).write_unaligned(convert(*from));
                    }
                }
                return;
            }
            macro_rules! chunks {
                ($len:expr, |$given:ident| $staged:expr) => {
                    for line in 0..lines {
                        let (from, to) = (first.offset(line as isize * line_step), to.add(line * pitch));
                        // The last may overlap the one before it.
                        for at in (0..len).step_by($len).map(|at| at.min(len - $len)) {
                            // With the address in sight, the optimiser would gather a lane from each of many.
                            let $given = unindexed(from.add(at)).cast::<[A; $len]>().read();
                            to.add(at).cast::<[B; $len]>().write_unaligned($staged);
                        }
                    }
                };
            }
            if size_of::<B>() == 1 && len >= 4 * LANES {
                chunks!(4 * LANES, |given| each(given, &convert))
            } else {
                chunks!(LANES, |given| vector(given))
            }
        }
    }
}

#[inline(always)]
fn each<A: Copy, B: Copy + Default, const LEN: usize>(
    given: [A; LEN],
    convert: impl Fn(A) -> B,
) -> [B; LEN] {
    let mut staged = [B::default(); LEN];
    for lane in 0..LEN {
        staged[lane] = convert(given[lane]);
    }
    staged
}

/// What one step of a depthwise product reads: for each staged byte, a word of it and of those that
/// follow it at multiples of `gap` pixels.
#[derive(Debug)]
pub struct Interleaving<'a> {
    pub lane: Lane,
    /// Pixels of `pitch` channels, which is a multiple of 16.
    pub bytes: &'a [u8],
    pub pitch: usize,
    pub gap: usize,
    /// Whether only the even pixels get words. `gap` is then 1.
    pub halves: bool,
    pub words: &'a mut [u8],
}

impl Interleaving<'_> {
    /// # Panics
    /// If the words do not fit.
    pub fn compute(self, isa: Isa) {
        let pixels = (self.bytes.len() / self.pitch).div_ceil(1 + usize::from(self.halves));
        assert!(self.pitch.is_multiple_of(LANES) && 4 * pixels * self.pitch <= self.words.len());
        isa.run(Shifting(self));
    }
}

struct Shifting<'a>(Interleaving<'a>);

impl Kernel for Shifting<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let (vectors, mut done) = (self.0.pitch / LANES, 0);
        while done < vectors {
            done += match (self.0.lane, vectors - done) {
                (Lane::I16, _) => self.slide::<S, 16, 1>(simd, done),
                (_, 2..) if const { S::REGISTERS >= 32 } => self.slide::<S, 8, 2>(simd, done),
                _ => self.slide::<S, 8, 1>(simd, done),
            };
        }
    }
}

impl Shifting<'_> {
    /// Makes `N` vectors of each pixel, from the last pixel to the first: each word is the one before
    /// with one more byte shifted in.
    #[inline(always)]
    fn slide<S: Simd, const BITS: u32, const N: usize>(&mut self, simd: S, first: usize) -> usize {
        let Interleaving { bytes, pitch, gap, halves, .. } = self.0;
        let (pixels, to) = (bytes.len() / pitch, self.0.words.as_mut_ptr().cast::<f32>());
        for last in pixels.saturating_sub(gap)..pixels {
            let (mut words, mut pixel) = ([simd.splat(0.0); N], last);
            while pixel < pixels {
                let (from, at) = (
                    pixel * pitch + first * LANES,
                    (pixel >> u32::from(halves)) * pitch + first * LANES,
                );
                for vector in 0..N {
                    // SAFETY: the token proves the instructions, and `compute` checked the lengths.
                    unsafe {
                        let byte = S::F32::read_bytes(bytes.as_ptr().add(from + vector * LANES));
                        words[vector] = words[vector].bits_shl(BITS).bits_or(byte);
                        let mut lanes = words[vector].to_array();
                        if cfg!(target_endian = "big") {
                            let turn = if BITS == 8 {
                                u32::swap_bytes
                            } else {
                                |it: u32| it.rotate_left(16)
                            };
                            lanes = lanes.map(|lane| f32::from_bits(turn(lane.to_bits())));
                        }
                        to.add(at + vector * LANES).cast::<[f32; LANES]>().write_unaligned(lanes);
                    }
                }
                pixel = pixel.wrapping_sub(gap);
            }
        }
        N
    }
}
