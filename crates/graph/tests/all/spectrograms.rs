//! Eager short-time Fourier transforms and mel filters, against their definitions.

use std::f64::consts::TAU;

use bandwise_graph::eager::{Audio, MelFilters, MelScale, Stft};
use bandwise_tensor::Tensor;

#[test]
#[cfg(feature = "audio")]
fn a_centred_transform_is_the_sum_over_the_mirrored_signal() {
    let signals = Tensor::randn(&[2, 1, 23], 1).unwrap();
    let spectra = signals.stft(&Stft::new(10, 4)).unwrap();
    assert_eq!(spectra.shape(), [2, 1, 6, 6, 2]);

    let mut expected = Vec::new();
    for signal in signals.to_vec().chunks(23) {
        for frame in 0..6 {
            for bin in 0..6 {
                let mut real = 0.0;
                let mut imaginary = 0.0;
                for offset in 0..10i32 {
                    let position = (frame * 4 + offset - 5).abs();
                    let sample = f64::from(signal[position.min(44 - position) as usize]);
                    let weight = 0.5 - 0.5 * (TAU * f64::from(offset) / 10.0).cos();
                    let angle = -TAU * f64::from(bin * offset) / 10.0;
                    real += sample * weight * angle.cos();
                    imaginary += sample * weight * angle.sin();
                }
                expected.extend([real, imaginary]);
            }
        }
    }
    for (value, expected) in spectra.to_vec().into_iter().zip(expected) {
        assert!((f64::from(value) - expected).abs() < 1e-5, "{value} is not {expected}");
    }
}

#[test]
#[cfg(feature = "audio")]
fn frames_may_start_at_the_signal_and_have_any_window() {
    let options = Stft::new(2, 2).center(false).window(Tensor::from([1.0, 2.0]));
    let power = Tensor::from([1.0, 2.0, 3.0, 4.0, 5.0]).power_spectrogram(&options).unwrap();
    assert_eq!(power, Tensor::from([[25.0, 9.0], [121.0, 25.0]]));
}

#[test]
fn mel_filters_are_triangles_between_evenly_spaced_mels() {
    // Under 1 kHz Slaney's scale is linear, so these corners lie at 0, 200, 400 and 600 Hz.
    let linear = MelFilters::new(2, 12, 1200).matrix().unwrap();
    let heights = [0.0, 0.0, 0.5, 0.0, 1.0, 0.0, 0.5, 0.5, 0.0, 1.0, 0.0, 0.5, 0.0, 0.0];
    // On HTK's scale, 700 Hz lies halfway between 0 and 2100 Hz.
    let htk = MelFilters::new(1, 12, 8400).frequencies(0.0, 2100.0).scale(MelScale::Htk);
    let cases = [
        (linear, heights.map(|height| height / 200.0).to_vec()),
        (htk.unit_area(false).matrix().unwrap(), vec![0.0, 1.0, 0.5, 0.0, 0.0, 0.0, 0.0]),
    ];
    for (matrix, expected) in cases {
        assert_eq!(matrix.len(), expected.len());
        for (weight, expected) in matrix.to_vec().into_iter().zip(expected) {
            assert!((weight - expected).abs() < 1e-7, "{weight} is not {expected}");
        }
    }
}

#[test]
fn bad_frames_and_frequencies_are_refused() {
    let signal = Tensor::<f32>::zeros(&[8]).unwrap();
    for options in [Stft::new(0, 1), Stft::new(4, 0), Stft::new(9, 1).center(false)] {
        assert!(signal.stft(&options).is_err(), "{options:?}");
    }
    assert!(Tensor::scalar(0f32).stft(&Stft::new(1, 1)).is_err());
    assert!(MelFilters::new(4, 16, 8000).frequencies(300.0, 300.0).matrix().is_err());
}
