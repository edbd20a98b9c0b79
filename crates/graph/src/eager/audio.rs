//! The features of sound that speech models take: short-time Fourier transforms and mel filters.

use std::f64::consts::TAU;

use bandwise_ops::fourier::MAX_POINTS;
use bandwise_tensor::prelude::*;
use bandwise_tensor::{AsView, Error, PadMode};
use bandwise_view::{View, ViewMut};

use super::operator::{invalid, run_operator};
use crate::ir::Op;

/// The options of [`Audio::stft`]. As in `torch.stft`, frames are centred by default.
#[derive(Clone, Debug)]
#[must_use]
pub struct Stft {
    frame_len: usize,
    hop: usize,
    window: Option<Tensor>,
    is_centered: bool,
}

impl Stft {
    /// Frames of `frame_len` samples, one every `hop` samples, under a periodic Hann window.
    pub fn new(frame_len: usize, hop: usize) -> Self {
        Self { frame_len, hop, window: None, is_centered: true }
    }

    /// Gives another window, with a weight for each sample of a frame.
    pub fn window(self, window: Tensor) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Sets whether frame `i` has sample `i * hop` in its middle, for which the signal is mirrored
    /// at its ends. Otherwise the frame starts at that sample.
    pub fn center(self, is_centered: bool) -> Self {
        Self { is_centered, ..self }
    }
}

/// Short-time Fourier transforms, for tensors and views of `f32`.
///
/// ```
/// use bandwise_graph::eager::{Audio, MelFilters, Stft};
/// use bandwise_tensor::prelude::*;
///
/// let second = Tensor::randn(&[16_000], 0)?;
/// let power = second.power_spectrogram(&Stft::new(400, 160))?;
/// let filters = MelFilters::new(80, 400, 16_000).matrix()?;
/// assert_eq!(power.matmul(&filters)?.shape(), [101, 80]);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub trait Audio: AsView<f32> {
    /// Transforms the frames of signals `[.., samples]`. The result is `[.., frames, bins, 2]`,
    /// with `frame_len / 2 + 1` bins, each a real and an imaginary part.
    ///
    /// # Errors
    /// If a frame is longer than the signal, the window is not as long as a frame, the hop is zero,
    /// or the memory cannot be had.
    fn stft(&self, options: &Stft) -> Result<Tensor, Error> {
        let signals: Tensor = self.to_any()?.into_typed()?;
        let Some((&samples, leading_axes)) = signals.shape().split_last() else {
            return Err(invalid("stft", "a signal needs an axis of samples".to_owned()));
        };
        check_frame_len("stft", options.frame_len)?;

        let mut rows = signals.reshape(&[leading_axes.iter().product(), samples])?;
        if options.is_centered {
            let half_frame = (options.frame_len / 2) as isize;
            rows = rows.pad(&[(0, 0), (half_frame, half_frame)], PadMode::Reflect)?;
        }
        let window = match &options.window {
            Some(window) => window.clone(),
            None => hann_window(options.frame_len)?,
        };
        let hop = Tensor::scalar(i64::try_from(options.hop).unwrap_or(i64::MAX));
        let frame_len = Tensor::scalar(options.frame_len as i64);

        let inputs = [rows.into(), hop.into(), window.into(), frame_len.into()];
        let spectra: Tensor =
            run_operator("stft", self.executor(), Op::Stft { one_sided: true }, &inputs)?;
        spectra.reshape(&[leading_axes, &spectra.shape()[1..]].concat())
    }

    /// The squared magnitudes of the [`stft`](Self::stft), as `[.., frames, bins]`.
    ///
    /// # Errors
    /// As for [`stft`](Self::stft).
    fn power_spectrogram(&self, options: &Stft) -> Result<Tensor, Error> {
        let spectra = self.stft(options)?;
        spectra.try_mul(&spectra)?.sum(spectra.rank() - 1)
    }
}

impl Audio for Tensor<f32> {}
impl Audio for View<'_, f32> {}
impl Audio for ViewMut<'_, f32> {}

/// The periodic Hann window, which is `torch.hann_window`'s default.
fn hann_window(len: usize) -> Result<Tensor, Error> {
    Tensor::from_fn(&[len], |index| {
        let angle = TAU * index[0] as f64 / len as f64;
        (0.5 - 0.5 * libm::cos(angle)) as f32
    })
}

fn check_frame_len(method: &'static str, frame_len: usize) -> Result<(), Error> {
    if (1..=MAX_POINTS).contains(&frame_len) {
        return Ok(());
    }
    Err(invalid(
        method,
        format!("a frame has {frame_len} samples, but must have 1 to {MAX_POINTS}"),
    ))
}

/// How frequencies become mels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MelScale {
    /// Linear up to 1 kHz, and logarithmic above. It is the scale of librosa and of Whisper.
    Slaney,
    /// `2595 log₁₀(1 + hertz / 700)`. It is the scale of HTK and of torchaudio.
    Htk,
}

/// Where Slaney's scale turns from linear to logarithmic.
const SLANEY_KNEE_HERTZ: f64 = 1000.0;
const SLANEY_KNEE_MELS: f64 = 15.0;
/// Above the knee, a frequency grows by a factor of 6.4 in 27 mels. This is `ln(6.4) / 27`.
const SLANEY_LOG_STEP: f64 = 0.068_751_777_420_949_12;

impl MelScale {
    fn to_mels(self, hertz: f64) -> f64 {
        match self {
            Self::Htk => 2595.0 * libm::log10(1.0 + hertz / 700.0),
            Self::Slaney if hertz < SLANEY_KNEE_HERTZ => {
                hertz * SLANEY_KNEE_MELS / SLANEY_KNEE_HERTZ
            }
            Self::Slaney => {
                SLANEY_KNEE_MELS + libm::log(hertz / SLANEY_KNEE_HERTZ) / SLANEY_LOG_STEP
            }
        }
    }

    fn to_hertz(self, mels: f64) -> f64 {
        match self {
            Self::Htk => 700.0 * (libm::exp10(mels / 2595.0) - 1.0),
            Self::Slaney if mels < SLANEY_KNEE_MELS => mels * SLANEY_KNEE_HERTZ / SLANEY_KNEE_MELS,
            Self::Slaney => {
                SLANEY_KNEE_HERTZ * libm::exp((mels - SLANEY_KNEE_MELS) * SLANEY_LOG_STEP)
            }
        }
    }
}

/// A bank of triangular filters that are evenly spaced in mels. The defaults are librosa's.
///
/// Unlike those of [`Op::MelWeights`], the corners of the triangles are not rounded to whole bins.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct MelFilters {
    bands: usize,
    frame_len: usize,
    sample_rate: u32,
    low_hertz: f64,
    high_hertz: f64,
    scale: MelScale,
    has_unit_area: bool,
}

impl MelFilters {
    /// Filters up to half the sample rate, for the spectra of frames of `frame_len` samples.
    pub fn new(bands: usize, frame_len: usize, sample_rate: u32) -> Self {
        Self {
            bands,
            frame_len,
            sample_rate,
            low_hertz: 0.0,
            high_hertz: f64::from(sample_rate) / 2.0,
            scale: MelScale::Slaney,
            has_unit_area: true,
        }
    }

    /// Sets where the first filter starts and where the last ends.
    pub fn frequencies(self, low_hertz: f64, high_hertz: f64) -> Self {
        Self { low_hertz, high_hertz, ..self }
    }

    /// Sets the scale on which the filters are evenly spaced.
    pub fn scale(self, scale: MelScale) -> Self {
        Self { scale, ..self }
    }

    /// Sets whether each triangle has an area of 1, as by default, or else a height of 1.
    pub fn unit_area(self, has_unit_area: bool) -> Self {
        Self { has_unit_area, ..self }
    }

    /// The matrix `[frame_len / 2 + 1, bands]` that turns a spectrogram into mel bands.
    ///
    /// # Errors
    /// If the frequencies do not rise from zero or more, the frame or the sample rate is zero, or
    /// the memory cannot be had.
    pub fn matrix(&self) -> Result<Tensor, Error> {
        let Self { low_hertz, high_hertz, sample_rate, .. } = *self;
        check_frame_len("mel filters", self.frame_len)?;
        let is_valid_range = 0.0 <= low_hertz && low_hertz < high_hertz && high_hertz.is_finite();
        if !is_valid_range || sample_rate == 0 {
            let reason = format!(
                "there are no bands from {low_hertz} to {high_hertz} Hz at {sample_rate} samples \
                 a second"
            );
            return Err(invalid("mel filters", reason));
        }
        let bins = self.frame_len / 2 + 1;
        Tensor::from_fn(&[bins, self.bands], |index| self.weight(index[0], index[1]) as f32)
    }

    fn weight(&self, bin: usize, band: usize) -> f64 {
        let hertz = bin as f64 * f64::from(self.sample_rate) / self.frame_len as f64;
        let start = self.corner_hertz(band);
        let peak = self.corner_hertz(band + 1);
        let end = self.corner_hertz(band + 2);

        let rising = (hertz - start) / (peak - start);
        let falling = (end - hertz) / (end - peak);
        let height = if self.has_unit_area { 2.0 / (end - start) } else { 1.0 };
        rising.min(falling).max(0.0) * height
    }

    /// One of the `bands + 2` frequencies at which the triangles start, peak and end.
    fn corner_hertz(&self, corner: usize) -> f64 {
        let low_mels = self.scale.to_mels(self.low_hertz);
        let high_mels = self.scale.to_mels(self.high_hertz);
        let share = corner as f64 / (self.bands + 1) as f64;
        self.scale.to_hertz(low_mels + share * (high_mels - low_mels))
    }
}
