//! Reads a WAV file as one channel at a given sample rate.

use std::ops::RangeInclusive;
use std::path::Path;

use hound::{SampleFormat, WavReader};
use rubato::audioadapter_buffers::direct::InterleavedSlice;
use rubato::{Async, FixedAsync, Resampler, SincInterpolationParameters};

use crate::Result;

const SAMPLE_RATES: RangeInclusive<u32> = 1_000..=768_000;
/// A program that writes to a pipe cannot know the length, and declares about 2 GiB or more.
const UNKNOWN_LENGTH_BYTES: u64 = 0x7fff_0000;
/// The header of a data chunk with the largest length there is, which such programs also write.
const LONGEST_DATA_HEADER: &[u8] = b"data\xff\xff\xff\xff";
const RESAMPLER_CHUNK_LEN: usize = 1024;

/// The mean of the file's channels, from -1 to 1, at `sample_rate` samples a second.
pub(crate) fn read_mono(path: &Path, sample_rate: u32) -> Result<Vec<f32>> {
    let mut file = std::fs::read(path)?;
    fill_in_length(&mut file)?;
    let mut reader = WavReader::new(file.as_slice())?;
    let format = reader.spec();
    if !SAMPLE_RATES.contains(&format.sample_rate) {
        let rate = format.sample_rate;
        return Err(format!("its sample rate is {rate}, but must be in {SAMPLE_RATES:?}").into());
    }

    let count = sample_count(&file)?;
    let mono = match format.sample_format {
        SampleFormat::Float => mix_down(reader.samples::<f32>().take(count), format.channels)?,
        SampleFormat::Int => {
            let full_scale = 2f32.powi(i32::from(format.bits_per_sample) - 1);
            let samples = reader.samples::<i32>().map(|sample| Ok(sample? as f32 / full_scale));
            mix_down(samples.take(count), format.channels)?
        }
    };
    if format.sample_rate == sample_rate || mono.is_empty() {
        return Ok(mono);
    }
    resample(&mono, f64::from(sample_rate) / f64::from(format.sample_rate))
}

/// Replaces a length of `0xffff_ffff`, which `hound` refuses as no whole number of frames.
fn fill_in_length(file: &mut [u8]) -> Result<()> {
    let mut headers = file.windows(LONGEST_DATA_HEADER.len());
    let Some(header) = headers.position(|bytes| bytes == LONGEST_DATA_HEADER) else {
        return Ok(());
    };
    let data_start = header + LONGEST_DATA_HEADER.len();
    let length_field = data_start - size_of::<u32>()..data_start;

    file[length_field.clone()].fill(0);
    let format = WavReader::new(&*file)?.spec();
    let frame_bytes = u32::from(format.channels) * u32::from(format.bits_per_sample.div_ceil(8));
    let present = u32::try_from(file.len() - data_start)?;
    file[length_field].copy_from_slice(&(present - present % frame_bytes).to_le_bytes());
    Ok(())
}

/// The number of samples in the file, of all channels.
fn sample_count(file: &[u8]) -> Result<usize> {
    let reader = WavReader::new(file)?;
    let sample_bytes = u64::from(reader.spec().bits_per_sample.div_ceil(8));
    let declared = u64::from(reader.len());

    let present = reader.into_inner().len() as u64 / sample_bytes;
    if present < declared && declared * sample_bytes < UNKNOWN_LENGTH_BYTES {
        return Err(format!("it ends after {present} of its {declared} samples").into());
    }
    Ok(usize::try_from(declared.min(present))?)
}

/// Averages the channels of interleaved samples.
fn mix_down(samples: impl Iterator<Item = hound::Result<f32>>, channels: u16) -> Result<Vec<f32>> {
    let mut mono = Vec::new();
    let mut sum = 0.0;
    for (count, sample) in (1u64..).zip(samples) {
        let sample = sample?;
        if !sample.is_finite() {
            return Err(format!("sample {count} is {sample}").into());
        }
        sum += sample;
        if count.is_multiple_of(u64::from(channels)) {
            mono.push(sum / f32::from(channels));
            sum = 0.0;
        }
    }
    Ok(mono)
}

/// Gives `ratio` samples for each, without the frequencies that the new rate cannot hold.
fn resample(samples: &[f32], ratio: f64) -> Result<Vec<f32>> {
    let channels = 1;
    let max_change_of_ratio = 1.0;
    let mut resampler = Async::new_sinc(
        ratio,
        max_change_of_ratio,
        &SincInterpolationParameters::default(),
        RESAMPLER_CHUNK_LEN,
        channels,
        FixedAsync::Input,
    )?;
    let input = InterleavedSlice::new(samples, channels, samples.len())?;
    Ok(resampler.process_all(&input, samples.len(), None)?.take_data())
}

#[cfg(test)]
mod tests {
    use std::f32::consts::TAU;

    use hound::{SampleFormat, WavSpec, WavWriter};

    use super::read_mono;

    fn tone(hertz: f32, sample: usize, sample_rate: u32) -> f32 {
        (TAU * hertz * sample as f32 / sample_rate as f32).sin()
    }

    #[test]
    fn stereo_at_44100_becomes_mono_at_16000_without_aliases() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sample_format = SampleFormat::Int;
        let format =
            WavSpec { channels: 2, sample_rate: 44_100, bits_per_sample: 16, sample_format };
        let mut writer = WavWriter::create(file.path(), format).unwrap();
        for sample in 0..4410 {
            // The right channel's tone is above half the new rate, and must vanish.
            for hertz in [100.0, 12_000.0] {
                writer.write_sample((tone(hertz, sample, 44_100) * 16_384.0) as i16).unwrap();
            }
        }
        writer.finalize().unwrap();

        let mono = read_mono(file.path(), 16_000).unwrap();
        assert_eq!(mono.len(), 1600);
        for (sample, value) in mono.iter().enumerate().take(1400).skip(200) {
            // The filter's delay is removed to the nearest sample, in which the tone moves by 0.01.
            let expected = 0.25 * tone(100.0, sample, 16_000);
            assert!((value - expected).abs() < 0.01, "sample {sample}: {value} is not {expected}");
        }
    }

    #[test]
    fn a_length_that_was_never_filled_in_is_accepted_but_a_cut_file_is_not() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let sample_format = SampleFormat::Int;
        let format =
            WavSpec { channels: 1, sample_rate: 16_000, bits_per_sample: 16, sample_format };
        let mut writer = WavWriter::create(file.path(), format).unwrap();
        writer.write_sample(16_384i16).unwrap();
        writer.finalize().unwrap();

        let read_with_length = |declared_bytes: u32| {
            let mut bytes = std::fs::read(file.path()).unwrap();
            bytes[40..44].copy_from_slice(&declared_bytes.to_le_bytes());
            std::fs::write(file.path(), bytes).unwrap();
            read_mono(file.path(), 16_000)
        };
        assert_eq!(read_with_length(0x7fff_f000).unwrap(), [0.5]);
        assert_eq!(read_with_length(u32::MAX).unwrap(), [0.5]);
        let message = read_with_length(20).unwrap_err().to_string();
        assert_eq!(message, "it ends after 1 of its 10 samples");
    }
}
