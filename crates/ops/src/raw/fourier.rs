//! Discrete Fourier transforms, and mel weights. All is computed in `f64` with separately rounded
//! products, so the bits are the same everywhere.
//!
//! A length with only small factors takes Stockham's passes, and any other is turned into a
//! convolution by Bluestein's method. A few frames lie interleaved, and vectors run across them.

use std::f64::consts::{LN_10, PI};

use bandwise_simd::{Isa, Kernel, Simd};
use bandwise_storage::Element;
use num_traits::AsPrimitive;

/// The largest prime factor for which a pass is quicker than a convolution.
const MAX_RADIX: usize = 31;
/// The frames that are transformed together, as long as they stay in cache.
const FRAMES: usize = 8;
const CACHED_LEN: usize = 1 << 12;

/// Where frames lie in row-major signals `[signals, samples, parts]`.
#[derive(Clone, Copy, Debug)]
pub struct Frames {
    pub samples: usize,
    /// 1 for real samples, and 2 for complex ones.
    pub parts: usize,
    /// The frames in each signal, and the samples from one to the next.
    pub count: usize,
    pub step: usize,
}

/// A transform of `len` points. A shorter frame is padded with zeros.
#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    pub len: usize,
    pub inverse: bool,
    /// Whether the signal is real, and its spectrum holds only the first `len / 2 + 1` bins.
    pub one_sided: bool,
    pub frames: Frames,
}

/// The real and the imaginary parts of some numbers.
type Planes<'a> = [&'a mut [f64]; 2];

fn take<'a>(scratch: &mut &'a mut [f64], len: usize) -> Planes<'a> {
    [(); 2].map(|()| scratch.split_off_mut(..len).unwrap_or_default())
}

#[inline(always)]
fn times([a, b]: [f64; 2], [c, d]: [f64; 2]) -> [f64; 2] {
    [a * c - b * d, a * d + b * c]
}

/// `e^(-iπ numerator / denominator)`.
fn root(numerator: usize, denominator: usize) -> [f64; 2] {
    let (sine, cosine) = libm::sincos(PI * numerator as f64 / denominator as f64);
    [cosine, -sine]
}

fn radix(len: usize) -> Option<usize> {
    [4].into_iter().chain(2..=MAX_RADIX).find(|&radix| len.is_multiple_of(radix))
}

impl Fourier {
    /// The points and the parts of one frame's result.
    pub fn result(&self) -> [usize; 2] {
        match (self.one_sided, self.inverse) {
            (true, true) => [self.len, 1],
            (true, false) => [self.len / 2 + 1, 2],
            (false, _) => [self.len, 2],
        }
    }

    /// The length that the passes work on, and how many frames they take at once.
    fn size(&self) -> [usize; 2] {
        let rest = std::iter::successors(Some(self.len), |&len| Some(len / radix(len)?)).last();
        let len = if rest == Some(1) { self.len } else { (2 * self.len).next_power_of_two() };
        [len, if len <= CACHED_LEN { FRAMES } else { 1 }]
    }

    /// The elements of scratch.
    pub fn scratch_len(&self) -> usize {
        let [len, lanes] = self.size();
        len * (2 + 4 * lanes) + if len == self.len { 0 } else { 2 * (len + self.len) }
    }

    /// Writes the frames from `first` on, each multiplied by `window` unless that is empty.
    pub fn compute<T>(
        &self,
        isa: Isa,
        [signals, window]: [&[T]; 2],
        first: usize,
        output: &mut [T],
        mut scratch: &mut [f64],
    ) where
        T: Element + AsPrimitive<f64>,
        f64: AsPrimitive<T>,
    {
        let ([len, lanes], [points, parts]) = (self.size(), self.result());
        let [roots, mut data, mut spare] =
            [len, len * lanes, len * lanes].map(|it| take(&mut scratch, it));
        (0..len).for_each(|at| [roots[0][at], roots[1][at]] = root(2 * at, len));
        let passes = Passes { isa, roots: [roots[0], roots[1]] };
        let chirp =
            (len != self.len).then(|| Chirp::new(self.len, &passes, &mut scratch, &mut spare));
        // The inverse is the forward transform between two conjugations.
        let (sign, divisor) = if self.inverse { (-1.0, self.len as f64) } else { (1.0, 1.0) };
        for (results, first) in
            output.chunks_mut(lanes * points * parts).zip((first..).step_by(lanes))
        {
            let results = results.chunks_exact_mut(points * parts);
            data.iter_mut().for_each(|plane| plane.fill(0.0));
            for lane in 0..results.len() {
                let Frames { samples, parts, count, step } = self.frames;
                let (signal, start) = ((first + lane) / count, (first + lane) % count * step);
                let frame =
                    &signals[signal * samples * parts..][..samples * parts][start * parts..];
                for at in 0..self.len {
                    let [real, imaginary] = self.sample(frame, at);
                    let weight = window.get(at).map_or(1.0, |weight| weight.as_());
                    data[0][at * lanes + lane] = real * weight;
                    data[1][at * lanes + lane] = imaginary * weight * sign;
                }
            }
            match &chirp {
                Some(chirp) => chirp.transform(&passes, lanes, &mut data, &mut spare),
                None => passes.transform(lanes, &mut data, &mut spare),
            }
            for (lane, result) in results.enumerate() {
                for (at, point) in result.chunks_exact_mut(parts).enumerate() {
                    let both = [data[0][at * lanes + lane], data[1][at * lanes + lane] * sign];
                    point.iter_mut().zip(both).for_each(|(part, it)| *part = (it / divisor).as_());
                }
            }
        }
    }

    /// The upper half of a one-sided spectrum mirrors the lower.
    #[inline(always)]
    fn sample<T: AsPrimitive<f64>>(&self, frame: &[T], at: usize) -> [f64; 2] {
        let (is_mirrored, parts) =
            (self.one_sided && self.inverse && at > self.len / 2, self.frames.parts);
        let at = if is_mirrored { self.len - at } else { at };
        let part = |part| {
            frame.get(at * parts + part).filter(|_| part < parts).map_or(0.0, |it: &T| it.as_())
        };
        [part(0), if is_mirrored { -part(1) } else { part(1) }]
    }
}

struct Passes<'a> {
    isa: Isa,
    /// The roots of unity of the whole length.
    roots: [&'a [f64]; 2],
}

impl Passes<'_> {
    /// Transforms `lanes` interleaved frames.
    fn transform<'p>(&self, lanes: usize, data: &mut Planes<'p>, spare: &mut Planes<'p>) {
        let (whole, mut len, mut is_in_spare) = (self.roots[0].len(), self.roots[0].len(), false);
        while let Some(radix) = radix(len) {
            let (from, to) =
                if is_in_spare { (&*spare, &mut *data) } else { (&*data, &mut *spare) };
            let ([real, imaginary], run) = (to, whole / len * lanes);
            self.isa.run(Pass {
                roots: self.roots,
                radix,
                len,
                run,
                from: [from[0], from[1]],
                to: [real, imaginary],
            });
            (len, is_in_spare) = (len / radix, !is_in_spare);
        }
        for (to, from) in data.iter_mut().zip(spare).filter(|_| is_in_spare) {
            to[..whole * lanes].copy_from_slice(&from[..whole * lanes]);
        }
    }
}

/// Cuts `run` interleaved transforms of `len` into `radix` times as many shorter ones.
struct Pass<'a> {
    roots: [&'a [f64]; 2],
    radix: usize,
    len: usize,
    run: usize,
    from: [&'a [f64]; 2],
    to: Planes<'a>,
}

impl Kernel for Pass<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { roots, radix, len, run, from, to: [real, imaginary] } = self;
        let (rest, step) = (len / radix, roots[0].len() / len);
        let runs = real.chunks_exact_mut(run).zip(imaginary.chunks_exact_mut(run)).take(len);
        for (at, (real, imaginary)) in runs.enumerate() {
            let (point, bin) = (at / radix, at % radix);
            real.fill(0.0);
            imaginary.fill(0.0);
            let mut power = point * bin;
            for source in (point..len).step_by(rest) {
                let root = [roots[0][power * step], roots[1][power * step]];
                let terms =
                    from[0][source * run..][..run].iter().zip(&from[1][source * run..][..run]);
                for ((real, imaginary), (&a, &b)) in
                    real.iter_mut().zip(imaginary.iter_mut()).zip(terms)
                {
                    let [c, d] = times([a, b], root);
                    (*real, *imaginary) = (*real + c, *imaginary + d);
                }
                power += rest * bin;
                power -= if power >= len { len } else { 0 };
            }
        }
    }
}

/// Bluestein's factors `e^(-iπ k² / len)`, and the spectrum of their conjugates.
struct Chirp<'a> {
    factors: Planes<'a>,
    spectrum: Planes<'a>,
}

impl<'a> Chirp<'a> {
    fn new(
        len: usize,
        passes: &Passes<'_>,
        scratch: &mut &'a mut [f64],
        spare: &mut Planes<'a>,
    ) -> Self {
        let whole = passes.roots[0].len();
        let (factors, mut spectrum) = (take(scratch, len), take(scratch, whole));
        spectrum.iter_mut().for_each(|plane| plane.fill(0.0));
        let chirp = (0..len as u64).map(|at| root((at * at % (2 * len as u64)) as usize, len));
        for (at, [real, imaginary]) in chirp.enumerate() {
            [factors[0][at], factors[1][at]] = [real, imaginary];
            for at in [at, (whole - at) % whole] {
                [spectrum[0][at], spectrum[1][at]] = [real, -imaginary].map(|it| it / whole as f64);
            }
        }
        passes.transform(1, &mut spectrum, spare);
        Self { factors, spectrum }
    }

    fn transform<'p>(
        &self,
        passes: &Passes<'_>,
        lanes: usize,
        data: &mut Planes<'p>,
        spare: &mut Planes<'p>,
    ) {
        // Multiplies by some factors, with a conjugation before or after.
        let scale = |data: &mut Planes<'_>, by: &Planes<'_>, [before, after]: [f64; 2]| {
            for at in 0..by[0].len() * lanes {
                let factor = [by[0][at / lanes], by[1][at / lanes]];
                let [real, imaginary] = times([data[0][at], data[1][at] * before], factor);
                [data[0][at], data[1][at]] = [real, imaginary * after];
            }
        };
        scale(data, &self.factors, [1.0, 1.0]);
        passes.transform(lanes, data, spare);
        scale(data, &self.spectrum, [1.0, -1.0]);
        passes.transform(lanes, data, spare);
        scale(data, &self.factors, [-1.0, 1.0]);
    }
}

/// The triangles that turn a spectrum into mel bands, as ONNX defines them.
#[derive(Clone, Copy, Debug)]
pub struct MelWeights {
    pub bands: usize,
    /// That of the transform.
    pub len: usize,
    pub sample_rate: f64,
    /// The lowest and the highest frequency.
    pub hertz: [f64; 2],
}

impl MelWeights {
    /// Writes a row of weights for each bin from `first` on.
    pub fn compute(self, first: usize, output: &mut [f32]) {
        let [low, high] = self.hertz.map(|hertz| 2595.0 * libm::log1p(hertz / 700.0) / LN_10);
        let edge = |at: usize| {
            let mel = at as f64 * ((high - low) / (self.bands + 2) as f64) + low;
            let hertz = 700.0 * libm::expm1(mel / 2595.0 * LN_10);
            ((self.len + 1) as f64 * hertz / self.sample_rate).floor()
        };
        for band in 0..self.bands {
            let [lower, centre, upper] = [band, band + 1, band + 2].map(edge);
            for (row, bin) in output.chunks_exact_mut(self.bands).zip(first..) {
                row[band] = match bin as f64 {
                    bin if bin == centre => 1.0,
                    bin if lower < bin && bin < centre => (bin - lower) / (centre - lower),
                    bin if centre < bin && bin < upper => (upper - bin) / (upper - centre),
                    _ => 0.0,
                } as f32;
            }
        }
    }
}
