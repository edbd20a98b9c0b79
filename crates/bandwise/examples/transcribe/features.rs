//! The log-mel spectrogram that Whisper's encoder takes.

use bandwise::prelude::*;
use bandwise::{MelFilters, Stft};

use crate::Result;

pub(crate) const SAMPLE_RATE: u32 = 16_000;
/// The encoder always takes 30 seconds.
pub(crate) const WINDOW_SAMPLES: usize = 30 * SAMPLE_RATE as usize;

const FRAME_LEN: usize = 400;
const HOP: usize = 160;
const MIN_POWER: f32 = 1e-10;
/// The most that a band may lie under the loudest, in powers of ten.
const DYNAMIC_RANGE: f32 = 8.0;

/// The features `[1, bands, 3000]` of at most 30 seconds of sound, which silence fills up.
pub(crate) fn log_mel(samples: &[f32], bands: usize) -> Result<Tensor> {
    let mut padded = samples.to_vec();
    padded.resize(WINDOW_SAMPLES, 0.0);
    let signal = Tensor::from_vec(padded, &[1, WINDOW_SAMPLES])?;

    // Whisper leaves out the last frame, which is centred on the end of the signal.
    let power = signal.power_spectrogram(&Stft::new(FRAME_LEN, HOP))?;
    let power = power.narrow(1, 0..WINDOW_SAMPLES / HOP)?;
    let mel = power.matmul(&MelFilters::new(bands, FRAME_LEN, SAMPLE_RATE).matrix()?)?;

    let log10 = mel.maximum(MIN_POWER)?.log()? * std::f32::consts::LOG10_E;
    let floor = log10.max(..)?.item()? - DYNAMIC_RANGE;
    let scaled = (log10.maximum(floor)? + 4.0) / 4.0;
    Ok(scaled.permute(&[0, 2, 1])?)
}

#[cfg(test)]
mod tests {
    use bandwise::io::Reader;

    use super::log_mel;

    #[test]
    fn the_features_are_those_of_transformers() {
        let path =
            concat!(env!("CARGO_MANIFEST_DIR"), "/examples/transcribe/fixtures/features.npz");
        let mut file = Reader::open(path).unwrap();
        let mut read = |name: &str| file.read(name).unwrap().into_typed::<f32>().unwrap();
        let samples = read("samples").to_vec();

        for bands in [80, 128] {
            let expected = read(&format!("first_frames_{bands}"));
            let features = log_mel(&samples, bands).unwrap();
            assert_eq!(features.shape(), [1, bands, 3000]);
            let first_frames = features.narrow(2, 0..expected.shape()[2]).unwrap();
            for (ours, theirs) in first_frames.to_vec().into_iter().zip(expected.to_vec()) {
                assert!((ours - theirs).abs() < 1e-4, "{ours} is not {theirs}");
            }
        }
    }
}
