//! The pass that resizes rows.
//!
//! Each lane of a register works on a different row. All lanes then use the same weights, so any
//! filter fills the registers. The price is a transposition of the pixels on their way in. On the
//! way out, packing the results to bytes transposes them back at no further cost.
//!
//! The pass goes along the rows in *spans* that fit the L1 cache. It transposes a span, computes
//! every column whose window lies within it, and starts the next span at the next column's window.

use std::array;

use super::filter::{Filter, PairWeights};
use super::instructions::{BLOCK_LANES, Instructions, Pass, run_pass};
use super::transpose::{BATCH_BLOCKS, BATCH_ROWS, Batch, CHUNK_PAIRS, MAX_CHANNELS, Pair};
use crate::Isa;

/// The pairs of pixels by which a span is longer than two windows. As this grows, fewer pixels are
/// transposed for two spans, but a span must stay in the L1 cache.
const SPARE_PAIRS: usize = 64;
/// The most [`Instructions::Sums`] that stay in a CPU's registers, beside their weights.
const MAX_SUMS: usize = 6;

/// Resizes [`BATCH_ROWS`] rows of pixels, and picks their channels.
#[derive(Debug)]
pub struct HorizontalPass<'a> {
    /// The filter along a row.
    pub filter: &'a Filter,
    /// The rows, all of one length, each with its pixels one after another.
    pub rows: [&'a [u8]; BATCH_ROWS],
    /// The number of channels in a pixel of `rows`.
    pub source_channels: usize,
    /// The channel of `rows` behind each channel of the result.
    pub sources: &'a [usize],
    /// Scratch of at least [`scratch_len`](Self::scratch_len) elements.
    pub scratch: &'a mut [u32],
    /// The results, in `BATCH_ROWS / 2` rows of one length, each of which pairs two resized rows.
    /// A row has its pixels one after another, and at least [`MAX_CHANNELS`] spare elements.
    pub results: &'a mut [u32],
}

impl HorizontalPass<'_> {
    /// The length of the scratch that a pass with this filter needs.
    #[must_use]
    pub fn scratch_len(filter: &Filter) -> usize {
        span_chunks(filter).saturating_mul(CHUNK_PAIRS * MAX_CHANNELS * BATCH_ROWS)
    }

    /// Runs the pass. Every instruction set gives the same bits.
    ///
    /// # Panics
    /// If a slice is too short, or the source or the result has no channels or more than
    /// [`MAX_CHANNELS`], or one of `sources` is not a channel.
    pub fn run(self, isa: Isa) {
        let channels = self.source_channels;
        let has_sources = self.sources.iter().all(|&source| source < channels);
        assert!(channels <= MAX_CHANNELS && has_sources, "{:?} of {channels}", self.sources);
        let width = self.rows[0].len() / channels;
        assert!(self.filter.end_pair() <= width.div_ceil(2), "a window ends beyond the rows");
        match self.sources.len() {
            1 => self.run_with::<1>(isa),
            2 => self.run_with::<2>(isa),
            3 => self.run_with::<3>(isa),
            4 => self.run_with::<4>(isa),
            count => panic!("a result has from 1 to {MAX_CHANNELS} channels, not {count}"),
        }
    }

    /// Runs a pass whose result has `CHANNELS` channels.
    fn run_with<const CHANNELS: usize>(self, isa: Isa) {
        let Self { filter, rows, source_channels, sources, scratch, results } = self;
        let batch = Batch::new(rows, source_channels, sources);
        let (blocks, _) = scratch.as_chunks_mut();
        let (channels, _) = blocks.as_chunks_mut();
        let (pairs, _) = channels.as_chunks_mut::<CHANNELS>();
        let (chunks, _) = pairs.as_chunks_mut();

        let mut first_column = 0;
        while let Some(window) = filter.window(first_column) {
            let first_pair = window.first_pair;
            let chunks_left = (filter.end_pair() - first_pair).div_ceil(CHUNK_PAIRS);
            let chunks = &mut chunks[..span_chunks(filter).min(chunks_left)];
            batch.transpose(isa, 2 * first_pair, chunks);
            let pairs = chunks.as_flattened();
            let span = Span { filter, batch: &batch, first_column, first_pair, pairs, results };
            first_column = run_pass(isa, span);
        }
    }
}

/// The number of chunks in a span.
fn span_chunks(filter: &Filter) -> usize {
    (2 * filter.max_pairs() + SPARE_PAIRS).div_ceil(CHUNK_PAIRS)
}

/// Computes the columns from `first_column` on, for as long as their windows lie within `pairs`.
struct Span<'a, const CHANNELS: usize> {
    filter: &'a Filter,
    batch: &'a Batch<'a>,
    first_column: usize,
    /// The place in the rows of the first of `pairs`.
    first_pair: usize,
    pairs: &'a [Pair<CHANNELS>],
    results: &'a mut [u32],
}

impl<const CHANNELS: usize> Pass for Span<'_, CHANNELS> {
    /// The first column that is left for the next span.
    type Output = usize;

    #[inline(always)]
    fn run<const BLOCKS: usize, I: Instructions<BLOCKS>>(self, cpu: I) -> usize {
        // Two registers of rows share the work of finding a window and loading its weights.
        if const { 2 * BLOCKS <= BATCH_BLOCKS && 2 * CHANNELS <= MAX_SUMS } {
            self.run_by_groups::<2, BLOCKS, I>(cpu)
        } else {
            self.run_by_groups::<1, BLOCKS, I>(cpu)
        }
    }
}

impl<const CHANNELS: usize> Span<'_, CHANNELS> {
    /// Goes through the span with `GROUP` registers of rows at a time.
    #[inline(always)]
    fn run_by_groups<const GROUP: usize, const BLOCKS: usize, I: Instructions<BLOCKS>>(
        self,
        cpu: I,
    ) -> usize {
        let Self { filter, batch, first_column, first_pair, pairs, results } = self;
        let pitch = results.len() / (BATCH_ROWS / 2);
        let mut result_rows = results.chunks_exact_mut(pitch);
        let mut next_row = || result_rows.next().expect("each pair of rows has a result");

        // The next span is prefetched while this one is computed. Its transposition is so short that
        // it could not hide the latency of main memory itself.
        let span_pixels = 2 * pairs.len();
        let mut next_prefetch = 2 * first_pair + span_pixels;

        let mut column = first_column;
        for group in 0..BATCH_BLOCKS / BLOCKS / GROUP {
            // The four rows of a block make two rows of results.
            let results: [[[&mut [u32]; 2]; BLOCKS]; GROUP] =
                array::from_fn(|_| array::from_fn(|_| [next_row(), next_row()]));

            column = first_column;
            for window in filter.windows_from(first_column) {
                let start = window.first_pair - first_pair;
                let end = start + window.weights.len();
                let Some(pairs) = pairs.get(start..end) else {
                    break;
                };
                while next_prefetch < 2 * (first_pair + end) + span_pixels {
                    next_prefetch = batch.prefetch(next_prefetch);
                }

                let sums = sum_window::<CHANNELS, GROUP, _, _>(cpu, group, pairs, window.weights);
                for register in 0..GROUP {
                    let row_pairs = round_to_row_pairs(cpu, sums[register]);
                    for (row_pair, pixels) in row_pairs.into_iter().enumerate() {
                        let pixels = cpu.to_lanes(pixels);
                        for block in 0..BLOCKS {
                            let row = &mut *results[register][block][row_pair];
                            row[column * CHANNELS..][..BLOCK_LANES].copy_from_slice(&pixels[block]);
                        }
                    }
                }
                column += 1;
            }
        }
        column
    }
}

/// The weighted sums of a window's pairs, for each register in a group and each channel.
#[inline(always)]
fn sum_window<
    const CHANNELS: usize,
    const GROUP: usize,
    const BLOCKS: usize,
    I: Instructions<BLOCKS>,
>(
    cpu: I,
    group: usize,
    pairs: &[Pair<CHANNELS>],
    weights: &[PairWeights],
) -> [[I::Sums; CHANNELS]; GROUP] {
    // The optimiser would otherwise prepare a second set of sums, for an empty window.
    assert!(!weights.is_empty());
    let mut sums = [[cpu.empty_sums(); CHANNELS]; GROUP];
    for (pair, &weights) in pairs.iter().zip(weights) {
        for channel in 0..CHANNELS {
            let (registers, _) = pair[channel].as_chunks();
            for register in 0..GROUP {
                let pixels = cpu.load(&registers[group * GROUP + register]);
                let sum = &mut sums[register][channel];
                *sum = cpu.add_products(*sum, pixels, weights);
            }
        }
    }
    sums
}

/// Rounds one pixel of each row. In each block, the first register pairs the block's first two rows
/// and the second register its last two, and the lanes are the channels.
#[inline(always)]
fn round_to_row_pairs<const CHANNELS: usize, const BLOCKS: usize, I: Instructions<BLOCKS>>(
    cpu: I,
    sums: [I::Sums; CHANNELS],
) -> [I::Register; 2] {
    // The last channel also fills the lanes after it, which the next column overwrites.
    let mut levels = [cpu.round(sums[CHANNELS - 1]); MAX_CHANNELS];
    for channel in 0..CHANNELS {
        levels[channel] = cpu.round(sums[channel]);
    }
    // After the packing, a lane holds one channel of its block's four rows.
    cpu.split_bytes(cpu.pack_bytes(levels))
}
