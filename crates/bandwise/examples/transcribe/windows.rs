//! Cuts a long recording into the windows of at most 30 seconds that Whisper takes.

use crate::features::{SAMPLE_RATE, WINDOW_SAMPLES};

/// How far before a window's end a pause is looked for.
const SEARCH_SAMPLES: usize = 8 * SAMPLE_RATE as usize;
/// The length of the pause that is looked for. The gaps within words are shorter.
const PAUSE_SAMPLES: usize = SAMPLE_RATE as usize / 5;
const SEARCH_STEP: usize = SAMPLE_RATE as usize / 100;

/// Cuts at the quietest moment near the end of each window, so that no word is cut in two.
pub(crate) fn split(mut samples: &[f32]) -> Vec<&[f32]> {
    let mut windows = Vec::new();
    while samples.len() > WINDOW_SAMPLES {
        let search_start = WINDOW_SAMPLES - SEARCH_SAMPLES;
        let cut = search_start + quietest_moment(&samples[search_start..WINDOW_SAMPLES]);
        windows.push(&samples[..cut]);
        samples = &samples[cut..];
    }
    if !samples.is_empty() {
        windows.push(samples);
    }
    windows
}

/// The middle of the stretch of [`PAUSE_SAMPLES`] that has the least energy.
fn quietest_moment(samples: &[f32]) -> usize {
    let mut quietest_start = 0;
    let mut least_energy = f32::INFINITY;
    for (start, stretch) in samples.windows(PAUSE_SAMPLES).enumerate().step_by(SEARCH_STEP) {
        let energy: f32 = stretch.iter().map(|sample| sample * sample).sum();
        if energy <= least_energy {
            quietest_start = start;
            least_energy = energy;
        }
    }
    quietest_start + PAUSE_SAMPLES / 2
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn a_long_recording_is_cut_in_its_pauses_and_loses_no_sample() {
        let second = 16_000;
        let mut samples = vec![0.5; 70 * second];
        for pause in [25 * second, 52 * second] {
            samples[pause - second / 10..pause + second / 10].fill(0.0);
        }
        let lengths: Vec<_> = split(&samples).iter().map(|window| window.len()).collect();
        assert_eq!(lengths, [25 * second, 27 * second, 18 * second]);
        assert_eq!(split(&samples[..30 * second]).len(), 1);
        assert!(split(&[]).is_empty());
    }
}
