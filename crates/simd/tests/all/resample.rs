//! The passes that resize bytes, against a plain loop.

use std::array;

use bandwise_simd::Isa;
use bandwise_simd::resample::{
    BATCH_ROWS, Filter, HorizontalPass, MAX_CHANNELS, Normalization, PITCH_MULTIPLE, VerticalPass,
    WEIGHT_BITS,
};

const ONE: i32 = 1 << WEIGHT_BITS;
const SCALES: [f32; MAX_CHANNELS] = [0.017, 1.0, -0.3, 1.0 / 255.0];
const SHIFTS: [f32; MAX_CHANNELS] = [-2.1, 0.0, 7.7, 1e-9];

/// A linear congruential generator.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) as usize % bound
    }

    /// A byte that is often black or white, so that sums reach their extremes.
    fn byte(&mut self) -> u8 {
        [0, 255, self.below(256) as u8][self.below(3)]
    }
}

struct Window {
    first_pixel: usize,
    weights: Vec<i32>,
}

impl Window {
    fn apply(&self, pixel: impl Fn(usize) -> u8) -> u8 {
        let mut sum = i64::from(ONE / 2);
        for (tap, &weight) in self.weights.iter().enumerate() {
            sum += i64::from(weight) * i64::from(pixel(self.first_pixel + tap));
        }
        (sum >> WEIGHT_BITS).clamp(0, 255) as u8
    }
}

/// Windows over `len` pixels that repeat, overlap and leave gaps. Some of their sums leave the range
/// of a byte, at either end.
fn random_windows(random: &mut Random, len: usize) -> Vec<Window> {
    let max_step = [2, 7, 150][random.below(3)];
    let max_taps = [2, 9, 130][random.below(3)];
    let mut windows = Vec::new();
    let mut first_pixel = random.below(len.min(max_step));
    while first_pixel < len {
        let taps = 1 + random.below(max_taps.min(len - first_pixel));
        let share = ONE as usize / taps;
        let weight = |_| random.below(share * 5 / 2) as i32 - (share * 3 / 5) as i32;
        windows.push(Window { first_pixel, weights: (0..taps).map(weight).collect() });
        first_pixel += random.below(max_step);
    }
    windows
}

fn filter_of(windows: &[Window]) -> Filter {
    let mut filter = Filter::default();
    for window in windows {
        filter.push(window.first_pixel, &window.weights);
    }
    filter
}

/// A batch of rows, and how to resize it.
struct Case {
    rows: [Vec<u8>; BATCH_ROWS],
    source_channels: usize,
    sources: Vec<usize>,
    across: Vec<Window>,
    down: Vec<Window>,
}

impl Case {
    fn new(seed: u64) -> Self {
        let mut random = Random(seed);
        let max_width = [20, 900][random.below(2)];
        let width = 1 + random.below(max_width);
        let source_channels = 1 + random.below(MAX_CHANNELS);
        let channels = 1 + random.below(MAX_CHANNELS);
        Self {
            rows: array::from_fn(|_| (0..width * source_channels).map(|_| random.byte()).collect()),
            source_channels,
            sources: (0..channels).map(|_| random.below(source_channels)).collect(),
            across: random_windows(&mut random, width),
            down: random_windows(&mut random, BATCH_ROWS),
        }
    }

    fn by_plain_loops(&self) -> Vec<f32> {
        let resized_rows = self.rows.each_ref().map(|row| {
            let mut resized = Vec::new();
            for window in &self.across {
                for source in &self.sources {
                    resized.push(window.apply(|pixel| row[pixel * self.source_channels + source]));
                }
            }
            resized
        });

        let mut output = Vec::new();
        for window in &self.down {
            output.extend((0..resized_rows[0].len()).map(|index| {
                let byte = window.apply(|row| resized_rows[row][index]);
                let channel = index % self.sources.len();
                f32::from(byte).mul_add(SCALES[channel], SHIFTS[channel])
            }));
        }
        output
    }

    fn by_passes(&self, isa: Isa) -> Vec<f32> {
        let row_len = self.across.len() * self.sources.len();
        let pitch = (row_len + MAX_CHANNELS).next_multiple_of(PITCH_MULTIPLE);
        let mut ring = vec![u32::MAX; pitch * BATCH_ROWS / 2];
        let across = filter_of(&self.across);
        let pass = HorizontalPass {
            filter: &across,
            rows: self.rows.each_ref().map(Vec::as_slice),
            source_channels: self.source_channels,
            sources: &self.sources,
            scratch: &mut vec![u32::MAX; HorizontalPass::scratch_len(&across)],
            results: &mut ring,
        };
        pass.run(isa);

        let filter = &filter_of(&self.down);
        let channels = self.sources.len();
        let normalization = &Normalization::new(&SCALES[..channels], &SHIFTS[..channels]);
        let mut rows = vec![f32::NAN; self.down.len() * row_len];
        for (row, output) in rows.chunks_exact_mut(row_len).enumerate() {
            VerticalPass { filter, row, ring: &ring, pitch, first_pair: 0, normalization, output }
                .run(isa);
        }
        rows
    }
}

#[test]
fn both_passes_give_the_bits_of_plain_loops() {
    for seed in 0..300 {
        let case = Case::new(seed);
        let expected = case.by_plain_loops();
        for isa in Isa::available() {
            assert!(case.by_passes(isa) == expected, "seed {seed} on {isa}");
        }
    }
}
