//! Fourier transforms and mel weights.

use std::f64::consts::TAU;

use bandwise_ops::fourier::{Fourier, Frames, MelWeights};
use bandwise_simd::Isa;

use crate::arrays::{Dice, assert_near, check, element_count, refusal};

/// The real and the imaginary part of each point of one frame, before any window.
fn frame_points(fourier: &Fourier, samples: &[f32]) -> Vec<[f64; 2]> {
    let mut points = vec![[0.0; 2]; fourier.len];
    for (point, sample) in points.iter_mut().zip(samples.chunks(fourier.frames.parts)) {
        for (part, &value) in point.iter_mut().zip(sample) {
            *part = value.into();
        }
    }
    if fourier.one_sided && fourier.inverse {
        for index in fourier.len / 2 + 1..fourier.len {
            let [re, im] = points[fourier.len - index];
            points[index] = [re, -im];
        }
    }
    points
}

/// Transforms one frame by the definition, in quadratic time.
fn plain_transform(fourier: &Fourier, samples: &[f32], window: &[f32]) -> Vec<f64> {
    let len = fourier.len;
    let direction = if fourier.inverse { 1.0 } else { -1.0 };
    let divisor = if fourier.inverse { len as f64 } else { 1.0 };
    let bins = if fourier.one_sided && !fourier.inverse { len / 2 + 1 } else { len };
    let points = frame_points(fourier, samples);

    let mut result = Vec::new();
    for bin in 0..bins {
        let mut sum_re = 0.0;
        let mut sum_im = 0.0;
        for (index, (&[re, im], &weight)) in points.iter().zip(window).enumerate() {
            let (sin, cos) = (direction * TAU * (bin * index % len) as f64 / len as f64).sin_cos();
            sum_re += f64::from(weight) * (re * cos - im * sin);
            sum_im += f64::from(weight) * (re * sin + im * cos);
        }
        result.push(sum_re / divisor);
        if !(fourier.one_sided && fourier.inverse) {
            result.push(sum_im / divisor);
        }
    }
    result
}

#[test]
fn transforms_equal_the_definition_for_any_length() {
    check(60, |isa, dice| {
        // The last three lengths have a large prime factor.
        let len = dice.pick(&[1, 2, 3, 8, 12, 31, 35, 64, 37, 74, 101]);
        let count = dice.pick(&[1, 3, 7]);
        let step = 1 + dice.below(3);
        let samples = (count - 1) * step + dice.pick(&[len, len + 2, len / 2]);
        let frames = Frames { samples, parts: 1 + dice.below(2), count, step };
        let fourier = Fourier { len, inverse: dice.flip(), one_sided: dice.flip(), frames };
        let signal_len = samples * frames.parts;
        let signals = dice.vec(2 * signal_len, Dice::float);
        let window = if dice.flip() { Some(dice.vec(len, Dice::float)) } else { None };
        let first_frame = dice.below(count);

        let result_len = element_count(&fourier.result_shape());
        let mut got = vec![f32::NAN; (2 * count - first_frame) * result_len];
        let mut scratch = vec![f64::NAN; fourier.scratch_len().unwrap()];
        fourier
            .compute(isa, &signals, window.as_deref(), first_frame, &mut got, &mut scratch)
            .unwrap();

        let weights = window.unwrap_or(vec![1.0; len]);
        let mut want = Vec::new();
        for frame in first_frame..2 * count {
            let signal = &signals[frame / count * signal_len..][..signal_len];
            let samples = &signal[frame % count * step * frames.parts..];
            want.extend(plain_transform(&fourier, samples, &weights));
        }
        assert_near(&got, &want, 3e-5);
    });
}

#[test]
fn bad_transforms_are_refused() {
    let frames = Frames { samples: 4, parts: 1, count: 1, step: 0 };
    let good = Fourier { len: 4, inverse: false, one_sided: false, frames };
    let compute = |window: Option<&[f32]>, first_frame: usize, scratch_len: usize| {
        let mut scratch = vec![0.0; scratch_len];
        good.compute(Isa::best(), &[0.0f32; 4], window, first_frame, &mut [0.0; 8], &mut scratch)
    };
    let needed = good.scratch_len().unwrap();
    assert_eq!(compute(None, 0, needed), Ok(()));
    assert!(refusal(compute(None, 0, needed - 1)).contains("elements of scratch"));
    assert!(refusal(compute(Some(&[1.0]), 0, needed)).contains("1 weights for 4 points"));
    assert!(refusal(compute(None, 1, needed)).contains("from 1 on, but the result has 1"));

    for len in [0, usize::MAX] {
        assert!(refusal(Fourier { len, ..good }.scratch_len()).contains("must be from 1 to"));
    }
    let with_frames = |frames| refusal(Fourier { frames, ..good }.scratch_len());
    assert!(with_frames(Frames { parts: 3, ..frames }).contains("3 parts"));
    assert!(with_frames(Frames { count: 0, ..frames }).contains("do not fit 4 samples"));
    assert!(with_frames(Frames { count: 2, step: 5, ..frames }).contains("do not fit 4 samples"));
}

const MEL: MelWeights =
    MelWeights { bands: 10, len: 256, sample_rate: 16000.0, low_hertz: 20.0, high_hertz: 7600.0 };

#[test]
fn mel_weights_are_triangles_between_evenly_spaced_mels() {
    let to_mel = |hertz: f64| 2595.0 * (1.0 + hertz / 700.0).log10();
    let mel_step = (to_mel(MEL.high_hertz) - to_mel(MEL.low_hertz)) / (MEL.bands + 2) as f64;
    let corner_bin = |corner: usize| {
        let mel = to_mel(MEL.low_hertz) + corner as f64 * mel_step;
        let hertz = 700.0 * (10f64.powf(mel / 2595.0) - 1.0);
        ((MEL.len + 1) as f64 * hertz / MEL.sample_rate).floor()
    };

    let first_bin = 3;
    let mut want = Vec::new();
    for bin in first_bin..=MEL.len / 2 {
        for band in 0..MEL.bands {
            let peak = corner_bin(band + 1);
            let rising = (bin as f64 - corner_bin(band)) / (peak - corner_bin(band));
            let falling = (corner_bin(band + 2) - bin as f64) / (corner_bin(band + 2) - peak);
            want.push(rising.min(falling).max(0.0));
        }
    }
    let mut got = vec![f32::NAN; want.len()];
    MEL.compute(first_bin, &mut got).unwrap();
    assert_near(&got, &want, 1e-7);
}

#[test]
fn bad_mel_weights_are_refused() {
    let message = |mel: MelWeights, first_bin| refusal(mel.compute(first_bin, &mut [0.0; 10]));
    assert!(message(MEL, 129).contains("the result has 129"));
    assert!(message(MelWeights { bands: 0, ..MEL }, 0).contains("not whole rows of 0"));
    assert!(message(MelWeights { len: 0, ..MEL }, 0).contains("its length is 0"));
    assert!(message(MelWeights { sample_rate: f64::NAN, ..MEL }, 0).contains("no bands"));
    assert!(message(MelWeights { low_hertz: 9000.0, ..MEL }, 0).contains("no bands"));
}
