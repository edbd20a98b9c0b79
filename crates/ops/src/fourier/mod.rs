//! Discrete Fourier transforms of frames of signals, and mel weights.
//!
//! All is computed in `f64` with separately rounded products, so the bits are the same everywhere.
//! A length with only small prime factors takes Stockham's algorithm, and any other is turned into
//! a convolution by Bluestein's, so every length takes `O(n log n)` time.

mod bluestein;
mod complex;
mod mel;
mod stockham;

use bandwise_simd::Isa;
use bandwise_storage::Element;
use num_traits::AsPrimitive;

use crate::checks::{WholeResult, product};
use crate::error::{Result, refuse};
use bluestein::Bluestein;
use complex::{Complex, ComplexBuffer};
pub use mel::MelWeights;
use stockham::Stockham;

const OPERATION: &str = "fourier";

/// The most points in a transform.
pub const MAX_POINTS: usize = 1 << 26;

/// The frames that are transformed together, interleaved so that vectors run across them.
const BATCH_FRAMES: usize = 8;
/// The longest transform for which a whole batch stays in the cache. Longer ones go one at a time.
const LONGEST_BATCHED: usize = 1 << 12;

/// Where frames lie in row-major signals of shape `[signals, samples, parts]`.
#[derive(Clone, Copy, Debug)]
pub struct Frames {
    /// The number of samples in each signal.
    pub samples: usize,
    /// The numbers in each sample: 1 if it is real, and 2 if it is complex.
    pub parts: usize,
    /// The number of frames in each signal, at least one. The first starts at sample 0.
    pub count: usize,
    /// The samples from the start of one frame to that of the next.
    pub step: usize,
}

/// A discrete Fourier transform of each frame of some signals. With several frames in each signal,
/// it is a short-time Fourier transform.
///
/// ```
/// use bandwise_ops::fourier::{Fourier, Frames};
/// use bandwise_simd::Isa;
///
/// let frames = Frames { samples: 4, parts: 1, count: 1, step: 0 };
/// let fourier = Fourier { len: 4, inverse: false, one_sided: true, frames };
/// let mut scratch = vec![0.0; fourier.scratch_len()?];
/// let mut spectrum = [0.0f32; 3 * 2];
/// fourier.compute(Isa::best(), &[1.0, 0.0, 0.0, 0.0], None, 0, &mut spectrum, &mut scratch)?;
/// assert_eq!(spectrum, [1.0, 0.0, 1.0, 0.0, 1.0, 0.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Fourier {
    /// The number of points, from 1 to [`MAX_POINTS`]. A frame that reaches past the end of its
    /// signal is padded with zeros.
    pub len: usize,
    /// Whether it is the inverse transform, which also divides by `len`.
    pub inverse: bool,
    /// Whether the signal is real, and its spectrum holds only the first `len / 2 + 1` bins.
    pub one_sided: bool,
    /// Where the frames lie in the input.
    pub frames: Frames,
}

impl Fourier {
    /// The shape of one frame's result, as `[points, parts]`.
    #[must_use]
    pub fn result_shape(&self) -> [usize; 2] {
        if !self.one_sided {
            [self.len, 2]
        } else if self.inverse {
            [self.len, 1]
        } else {
            [self.len / 2 + 1, 2]
        }
    }

    /// The elements of scratch that [`compute`](Self::compute) needs.
    ///
    /// # Errors
    /// If the length is out of range, or the frames are not as [`Frames`] describes.
    pub fn scratch_len(&self) -> Result<usize> {
        self.check()?;
        let fft_len = self.fft_len();
        let roots = fft_len;
        let data_and_spare = 2 * fft_len * batch_frames(fft_len);
        let chirp_and_filter = if fft_len == self.len { 0 } else { self.len + fft_len };
        // Those counts are of complex numbers, each of which takes two elements.
        Ok(2 * (roots + data_and_spare + chirp_and_filter))
    }

    /// Transforms the frames from `first_frame` on, counted through all the signals, and writes one
    /// result after another. Each frame is first multiplied by any `window`, which has `len`
    /// weights. `T` is meant to be `f32` or `f64`.
    ///
    /// # Errors
    /// As for [`scratch_len`](Self::scratch_len), or if the scratch is shorter than that, the
    /// window has another length, or `output` is not whole results of frames that `signals` holds.
    pub fn compute<T>(
        &self,
        isa: Isa,
        signals: &[T],
        window: Option<&[T]>,
        first_frame: usize,
        output: &mut [T],
        mut scratch: &mut [f64],
    ) -> Result<()>
    where
        T: Element + AsPrimitive<f64>,
        f64: AsPrimitive<T>,
    {
        let needed = self.scratch_len()?;
        if scratch.len() < needed {
            refuse!(OPERATION, "it needs {needed} elements of scratch, but has {}", scratch.len());
        }
        if let Some(window) = window
            && window.len() != self.len
        {
            refuse!(OPERATION, "the window has {} weights for {} points", window.len(), self.len);
        }
        let result_len = product(&self.result_shape());
        let whole = WholeResult { rows: self.frames.total_in(signals.len()), row_len: result_len };
        whole.check_part(OPERATION, first_frame, output.len())?;

        let fft_len = self.fft_len();
        let mut batch = Batch::new(fft_len, &mut scratch);
        let stockham = Stockham::new(isa, fft_len, &mut scratch);
        let bluestein = if fft_len == self.len {
            None
        } else {
            Some(Bluestein::new(self.len, &stockham, &mut scratch, &mut batch.spare))
        };

        let frame_count = batch.frame_count;
        for (index, results) in output.chunks_mut(frame_count * result_len).enumerate() {
            batch.data.clear();
            for slot in 0..results.len() / result_len {
                let frame =
                    self.frames.samples_from(signals, first_frame + index * frame_count + slot);
                self.load_frame(frame, window, &mut batch, slot);
            }
            match &bluestein {
                Some(bluestein) => {
                    bluestein.transform(&stockham, frame_count, &mut batch.data, &mut batch.spare);
                }
                None => stockham.transform(frame_count, &mut batch.data, &mut batch.spare),
            }
            for (slot, result) in results.chunks_exact_mut(result_len).enumerate() {
                self.store_result(&batch, slot, result);
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<()> {
        let Frames { samples, parts, count, step } = self.frames;
        if !(1..=MAX_POINTS).contains(&self.len) {
            refuse!(OPERATION, "its length is {}, but must be from 1 to {MAX_POINTS}", self.len);
        }
        if !matches!(parts, 1 | 2) {
            refuse!(OPERATION, "a sample has {parts} parts, but must have 1 or 2");
        }
        if count == 0 || (count - 1).saturating_mul(step) > samples {
            refuse!(OPERATION, "{count} frames, one every {step}, do not fit {samples} samples");
        }
        Ok(())
    }

    /// The length that Stockham's algorithm works on: `self.len`, or the length of Bluestein's
    /// convolution.
    fn fft_len(&self) -> usize {
        if Stockham::takes(self.len) { self.len } else { (2 * self.len).next_power_of_two() }
    }

    /// The factor of each imaginary part, on the way in and on the way out. The inverse transform
    /// is the forward one between two conjugations.
    fn imaginary_sign(&self) -> f64 {
        if self.inverse { -1.0 } else { 1.0 }
    }

    /// Writes a frame, multiplied by any window, to one slot of the batch.
    fn load_frame<T: AsPrimitive<f64>>(
        &self,
        frame: &[T],
        window: Option<&[T]>,
        batch: &mut Batch<'_>,
        slot: usize,
    ) {
        let sign = self.imaginary_sign();
        for point in 0..self.len {
            let sample = self.input_point(frame, point);
            let weight = window.map_or(1.0, |window| window[point].as_());
            let weighted = Complex { re: sample.re * weight, im: sample.im * weight * sign };
            batch.data.set(point * batch.frame_count + slot, weighted);
        }
    }

    /// One point of the transform's input.
    #[inline(always)]
    fn input_point<T: AsPrimitive<f64>>(&self, frame: &[T], point: usize) -> Complex {
        // A one-sided spectrum leaves out its upper half, which is the lower half's conjugate.
        if self.one_sided && self.inverse && point > self.len / 2 {
            self.frames.sample(frame, self.len - point).conjugate()
        } else {
            self.frames.sample(frame, point)
        }
    }

    /// Reads one frame's result from a slot of the batch.
    fn store_result<T: Copy + 'static>(&self, batch: &Batch<'_>, slot: usize, result: &mut [T])
    where
        f64: AsPrimitive<T>,
    {
        let [_, parts] = self.result_shape();
        let sign = self.imaginary_sign();
        let divisor = if self.inverse { self.len as f64 } else { 1.0 };
        for (point, output) in result.chunks_exact_mut(parts).enumerate() {
            let value = batch.data.get(point * batch.frame_count + slot);
            output[0] = (value.re / divisor).as_();
            if let Some(imaginary) = output.get_mut(1) {
                *imaginary = (value.im * sign / divisor).as_();
            }
        }
    }
}

impl Frames {
    /// The number of frames in signals that have `len` numbers in all.
    fn total_in(&self, len: usize) -> usize {
        match len.checked_div(self.samples.saturating_mul(self.parts)) {
            Some(signals) => signals.saturating_mul(self.count),
            // There may be any number of empty signals.
            None => usize::MAX,
        }
    }

    /// The samples from the start of a frame to the end of its signal.
    fn samples_from<'a, T>(&self, signals: &'a [T], frame: usize) -> &'a [T] {
        let signal_len = self.samples * self.parts;
        let signal_index = frame / self.count;
        let frame_in_signal = frame % self.count;
        let signal = &signals[signal_index * signal_len..][..signal_len];
        let first_sample = frame_in_signal * self.step;
        &signal[first_sample * self.parts..]
    }

    /// The sample at an index of `samples`, or zero beyond their end.
    #[inline(always)]
    fn sample<T: AsPrimitive<f64>>(&self, samples: &[T], index: usize) -> Complex {
        let part = |part: usize| samples.get(index * self.parts + part).map_or(0.0, |x| x.as_());
        Complex { re: part(0), im: if self.parts == 2 { part(1) } else { 0.0 } }
    }
}

/// The number of frames that are transformed together at this length.
fn batch_frames(fft_len: usize) -> usize {
    if fft_len <= LONGEST_BATCHED { BATCH_FRAMES } else { 1 }
}

/// Some frames that are transformed together. Point `p` of the frame in slot `s` lies at index
/// `p * frame_count + s`.
struct Batch<'a> {
    frame_count: usize,
    data: ComplexBuffer<'a>,
    /// The second buffer that a transform needs.
    spare: ComplexBuffer<'a>,
}

impl<'a> Batch<'a> {
    fn new(fft_len: usize, scratch: &mut &'a mut [f64]) -> Self {
        let frame_count = batch_frames(fft_len);
        let data = ComplexBuffer::take(scratch, fft_len * frame_count);
        let spare = ComplexBuffer::take(scratch, fft_len * frame_count);
        Self { frame_count, data, spare }
    }
}
