//! The weights that turn a spectrum into mel bands.

use std::f64::consts::LN_10;

use super::MAX_POINTS;
use crate::checks::WholeResult;
use crate::error::{Result, refuse};

const OPERATION: &str = "mel_weights";

// The mel scale is `MELS_PER_DECADE * log10(1 + hertz / BREAK_HERTZ)`.
const MELS_PER_DECADE: f64 = 2595.0;
const BREAK_HERTZ: f64 = 700.0;

/// The triangular filters that turn a spectrum into mel bands, as ONNX's `MelWeightMatrix` defines
/// them. Their matrix has a row for each of `len / 2 + 1` bins, and a column for each band.
#[derive(Clone, Copy, Debug)]
pub struct MelWeights {
    /// The number of mel bands.
    pub bands: usize,
    /// The number of points in the Fourier transform, from 1 to [`MAX_POINTS`].
    pub len: usize,
    /// The signal's samples per second.
    pub sample_rate: f64,
    /// The lower end of the range of frequencies.
    pub low_hertz: f64,
    /// The upper end of the range of frequencies.
    pub high_hertz: f64,
}

impl MelWeights {
    /// Writes the matrix's rows for the bins from `first_bin` on.
    ///
    /// # Errors
    /// If the length is out of range, the sample rate is not positive, the frequencies are not a
    /// finite range from zero up, or `output` is not whole rows of the matrix.
    pub fn compute(self, first_bin: usize, output: &mut [f32]) -> Result<()> {
        self.check()?;
        let matrix = WholeResult { rows: self.len / 2 + 1, row_len: self.bands };
        matrix.check_part(OPERATION, first_bin, output.len())?;
        if output.is_empty() {
            return Ok(());
        }

        // The filters' corners are evenly spaced in mels, and then rounded down to whole bins.
        let low_mel = to_mel(self.low_hertz);
        let mel_step = (to_mel(self.high_hertz) - low_mel) / (self.bands + 2) as f64;
        let corner_bin = |corner: usize| {
            let hertz = to_hertz(corner as f64 * mel_step + low_mel);
            ((self.len + 1) as f64 * hertz / self.sample_rate).floor()
        };

        for band in 0..self.bands {
            let filter = Filter {
                start: corner_bin(band),
                peak: corner_bin(band + 1),
                end: corner_bin(band + 2),
            };
            for (row, bin) in output.chunks_exact_mut(self.bands).zip(first_bin..) {
                row[band] = filter.weight(bin as f64) as f32;
            }
        }
        Ok(())
    }

    fn check(self) -> Result<()> {
        let Self { len, sample_rate, low_hertz, high_hertz, .. } = self;
        if !(1..=MAX_POINTS).contains(&len) {
            refuse!(OPERATION, "its length is {len}, but must be from 1 to {MAX_POINTS}");
        }
        let is_range = 0.0 <= low_hertz && low_hertz <= high_hertz && high_hertz.is_finite();
        if is_range && sample_rate > 0.0 {
            return Ok(());
        }
        refuse!(
            OPERATION,
            "there are no bands from {low_hertz} to {high_hertz} Hz \
             at {sample_rate} samples a second"
        )
    }
}

fn to_mel(hertz: f64) -> f64 {
    MELS_PER_DECADE * libm::log1p(hertz / BREAK_HERTZ) / LN_10
}

fn to_hertz(mel: f64) -> f64 {
    BREAK_HERTZ * libm::expm1(mel / MELS_PER_DECADE * LN_10)
}

/// One triangular filter, as the bins of its three corners.
struct Filter {
    start: f64,
    peak: f64,
    end: f64,
}

impl Filter {
    fn weight(&self, bin: f64) -> f64 {
        let Self { start, peak, end } = *self;
        if bin == peak {
            1.0
        } else if start < bin && bin < peak {
            (bin - start) / (peak - start)
        } else if peak < bin && bin < end {
            (end - bin) / (end - peak)
        } else {
            0.0
        }
    }
}
