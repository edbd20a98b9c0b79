//! Stockham's fast Fourier transform, for lengths whose prime factors are all small.
//!
//! Each step splits every transform in hand into `radix` shorter ones, until all have length one.
//! It reads one buffer and writes another, with the transforms interleaved. So the inner loops run
//! over contiguous memory, and the bins end up in order with no bit reversal.

use bandwise_simd::{Isa, Kernel, Simd};

use super::complex::{Complex, ComplexBuffer};

/// The largest prime factor for which a step is quicker than Bluestein's convolution.
const MAX_RADIX: usize = 31;

/// The factor that the next step takes out of `len`, if it has a small one.
fn next_radix(len: usize) -> Option<usize> {
    // One step of four is quicker than two steps of two.
    if len.is_multiple_of(4) {
        return Some(4);
    }
    (2..=MAX_RADIX).find(|&radix| len.is_multiple_of(radix))
}

/// The forward transform of one length.
pub(super) struct Stockham<'a> {
    isa: Isa,
    /// `e^(-2πi k / len)` for each `k` below the length.
    roots: ComplexBuffer<'a>,
}

impl<'a> Stockham<'a> {
    /// Whether the algorithm can transform `len` points. `len` must be at least one.
    pub(super) fn takes(len: usize) -> bool {
        let mut rest = len;
        while let Some(radix) = next_radix(rest) {
            rest /= radix;
        }
        rest == 1
    }

    /// Prepares a transform, and takes `len` complex numbers from `scratch`.
    pub(super) fn new(isa: Isa, len: usize, scratch: &mut &'a mut [f64]) -> Self {
        let mut roots = ComplexBuffer::take(scratch, len);
        for k in 0..len {
            roots.set(k, Complex::root_of_unity(2 * k, len));
        }
        Self { isa, roots }
    }

    pub(super) fn len(&self) -> usize {
        self.roots.len()
    }

    /// Replaces `frame_count` interleaved frames in `data` by their spectra. `spare` is scratch.
    pub(super) fn transform<'b>(
        &self,
        frame_count: usize,
        data: &mut ComplexBuffer<'b>,
        spare: &mut ComplexBuffer<'b>,
    ) {
        // The two buffers swap roles after each step, so `source` always holds the latest results.
        let mut source = data;
        let mut target = spare;
        let mut source_is_spare = false;
        let mut len = self.len();
        while let Some(radix) = next_radix(len) {
            let transforms_per_frame = self.len() / len;
            let interleaved = transforms_per_frame * frame_count;
            self.isa.run(Step { roots: &self.roots, radix, len, interleaved, source, target });
            len /= radix;
            std::mem::swap(&mut source, &mut target);
            source_is_spare = !source_is_spare;
        }

        // After an odd number of steps the spectra are in `spare`, and `target` is `data`, where
        // the caller expects them.
        if source_is_spare {
            let used = self.len() * frame_count;
            target.re[..used].copy_from_slice(&source.re[..used]);
            target.im[..used].copy_from_slice(&source.im[..used]);
        }
    }
}

/// The kernel that splits some interleaved transforms of `len` points into `radix` times as many
/// shorter ones.
///
/// A *run* holds the same point of all the interleaved transforms. With `w = e^(-2πi / len)`, point
/// `p` of shorter transform `b` is the sum of `x[s] * w^(s b)`, over `s = p, p + len / radix, ..`.
struct Step<'a, 'b> {
    roots: &'a ComplexBuffer<'a>,
    radix: usize,
    len: usize,
    /// The number of transforms, and so the length of a run.
    interleaved: usize,
    source: &'a ComplexBuffer<'b>,
    target: &'a mut ComplexBuffer<'b>,
}

impl Kernel for Step<'_, '_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self { roots, radix, len, interleaved, source, target } = self;
        let shorter_len = len / radix;
        // The table holds the roots of the whole length, of which `w` is a power.
        let root_stride = roots.len() / len;

        let runs_re = target.re.chunks_exact_mut(interleaved);
        let runs_im = target.im.chunks_exact_mut(interleaved);
        for (run, (sums_re, sums_im)) in runs_re.zip(runs_im).take(len).enumerate() {
            // `branch` is the `b` of the formula above: it chooses one of the shorter transforms.
            let point = run / radix;
            let branch = run % radix;
            sums_re.fill(0.0);
            sums_im.fill(0.0);

            // The exponent is `source_point * branch` modulo `len`, found without a division.
            let mut exponent = point * branch;
            for source_point in (point..len).step_by(shorter_len) {
                let root = roots.get(exponent * root_stride);
                let terms_re = &source.re[source_point * interleaved..][..interleaved];
                let terms_im = &source.im[source_point * interleaved..][..interleaved];
                let sums = sums_re.iter_mut().zip(sums_im.iter_mut());
                let terms = terms_re.iter().zip(terms_im);
                for (sum, term) in sums.zip(terms) {
                    let (sum_re, sum_im) = sum;
                    let (&re, &im) = term;
                    let product = Complex { re, im } * root;
                    *sum_re += product.re;
                    *sum_im += product.im;
                }

                exponent += shorter_len * branch;
                if exponent >= len {
                    exponent -= len;
                }
            }
        }
    }
}
