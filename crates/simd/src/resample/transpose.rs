//! Transposes a batch of rows, so that a register holds one channel of one pair of pixels, and its
//! lanes are the rows.
#![allow(unsafe_code)]

use std::array;

use super::instructions::{BLOCK_BYTES, BLOCK_LANES, Instructions, Lanes, Pass, run_pass};
use crate::{Isa, opaque, prefetch_to_l1};

/// The number of rows that one [`HorizontalPass`](super::HorizontalPass) resizes.
pub const BATCH_ROWS: usize = 16;
/// The most channels that a pixel may have, before and after it is resized.
pub const MAX_CHANNELS: usize = 4;
/// The blocks that hold one lane for each row of a batch.
pub(super) const BATCH_BLOCKS: usize = BATCH_ROWS / BLOCK_LANES;

/// The pixels of a row that are loaded into one block.
const BLOCK_PIXELS: usize = BLOCK_BYTES / MAX_CHANNELS;
/// The pixels of a row that are transposed as one unit.
const CHUNK_PIXELS: usize = 16;
pub(super) const CHUNK_PAIRS: usize = CHUNK_PIXELS / 2;
/// The most bytes of a row that a chunk's loads touch.
const CHUNK_BYTES: usize = CHUNK_PIXELS * MAX_CHANNELS;
const CACHE_LINE_BYTES: usize = 64;
/// The order of four pixels in a lane from which [`Instructions::split_bytes`] makes a pair of the
/// first two and a pair of the last two.
const PAIRING_ORDER: [usize; 4] = [0, 2, 1, 3];

/// One transposed pair of pixels: for each channel, a lane for each row. The four rows of a block
/// lie in pairing order, so that their results can be split into pairs of rows.
pub(super) type Pair<const CHANNELS: usize> = [Lanes<u32, BATCH_BLOCKS>; CHANNELS];
pub(super) type Chunk<const CHANNELS: usize> = [Pair<CHANNELS>; CHUNK_PAIRS];

/// Rows of one length, and the channels that are wanted of them.
pub(super) struct Batch<'a> {
    rows: [&'a [u8]; BATCH_ROWS],
    channels: usize,
    /// The number of whole pixels in a cache line.
    line_pixels: usize,
    /// The shuffle that turns a block of four pixels into a lane for each wanted channel.
    shuffle: [u8; BLOCK_BYTES],
}

impl<'a> Batch<'a> {
    /// A batch whose pixels have `channels` channels, of which `sources` are wanted.
    pub(super) fn new(rows: [&'a [u8]; BATCH_ROWS], channels: usize, sources: &[usize]) -> Self {
        let mut shuffle = [0; BLOCK_BYTES];
        for (lane, source) in shuffle.as_chunks_mut().0.iter_mut().zip(sources) {
            *lane = PAIRING_ORDER.map(|pixel| (pixel * channels + source) as u8);
        }
        Self { rows, channels, line_pixels: CACHE_LINE_BYTES / channels, shuffle }
    }

    /// Prefetches the cache line that holds this pixel, in each row. It returns the next pixel to
    /// prefetch, which is at most a cache line further on.
    #[inline(always)]
    pub(super) fn prefetch(&self, pixel: usize) -> usize {
        let offset = pixel * self.channels;
        for row in &self.rows {
            prefetch_to_l1(row.as_ptr().wrapping_add(offset));
        }
        pixel + self.line_pixels
    }

    /// Fills `chunks` with the pixels from `first_pixel` on. Those beyond the rows' end are zero,
    /// but each chunk must start within the rows.
    pub(super) fn transpose<const CHANNELS: usize>(
        &self,
        isa: Isa,
        first_pixel: usize,
        chunks: &mut [Chunk<CHANNELS>],
    ) {
        let start = first_pixel * self.channels;
        let step = CHUNK_PIXELS * self.channels;
        let readable = match self.rows[0].len().checked_sub(start + CHUNK_BYTES) {
            Some(spare_bytes) => chunks.len().min(spare_bytes / step + 1),
            None => 0,
        };
        let (chunks, last_chunks) = chunks.split_at_mut(readable);
        run_pass(isa, Transposition { batch: self, start, chunks });
        if last_chunks.is_empty() {
            return;
        }

        // The loads of the last chunks would run past the rows' end, so they read a padded copy.
        let mut padded = [[0; 2 * CHUNK_BYTES]; BATCH_ROWS];
        for (padded_row, row) in padded.iter_mut().zip(self.rows) {
            let rest = &row[start + readable * step..];
            padded_row[..rest.len()].copy_from_slice(rest);
        }
        let batch = Batch { rows: padded.each_ref().map(|row| row.as_slice()), ..*self };
        run_pass(isa, Transposition { batch: &batch, start: 0, chunks: last_chunks });
    }
}

/// Fills `chunks` from the bytes of each row that start at `start`.
struct Transposition<'a, const CHANNELS: usize> {
    batch: &'a Batch<'a>,
    start: usize,
    chunks: &'a mut [Chunk<CHANNELS>],
}

impl<const CHANNELS: usize> Pass for Transposition<'_, CHANNELS> {
    type Output = ();

    #[inline(always)]
    fn run<const BLOCKS: usize, I: Instructions<BLOCKS>>(self, cpu: I) {
        let Self { batch, start, chunks } = self;
        let shuffle = cpu.load_blocks([&batch.shuffle; BLOCKS]);
        assert!(batch.channels <= MAX_CHANNELS);
        let step = BLOCK_PIXELS * batch.channels;
        let Some(last_chunk) = chunks.len().checked_sub(1) else {
            return;
        };
        let len = last_chunk * CHUNK_PIXELS * batch.channels + CHUNK_BYTES;
        let rows = batch.rows.map(|row| row[start..][..len].as_ptr());

        // A register may have fewer lanes than the batch has rows.
        let (rows_by_block, _) = rows.as_chunks::<BLOCK_LANES>();
        let (rows_by_register, _) = rows_by_block.as_chunks::<BLOCKS>();
        for (register, &rows) in rows_by_register.iter().enumerate() {
            let mut offset = 0;
            for chunk in &mut *chunks {
                for pairs in chunk.as_chunks_mut::<2>().0 {
                    // SAFETY: each row has `len` bytes, which cover `CHUNK_BYTES` from the start of
                    // every chunk. A chunk's blocks start at most a block apart, so they fit those.
                    let by_channel = unsafe { transpose_four_pixels(cpu, &rows, offset, shuffle) };
                    for channel in 0..CHANNELS {
                        let halves = cpu.split_bytes(by_channel[channel]);
                        for (pair, half) in pairs.iter_mut().zip(halves) {
                            pair[channel].as_chunks_mut().0[register] = cpu.to_lanes(half);
                        }
                    }
                    offset = opaque((offset + step).cast_signed()).cast_unsigned();
                }
            }
        }
    }
}

/// Gives a register for each wanted channel, in which each lane has four pixels of one row.
///
/// # Safety
/// A block can be read at `offset` in each row.
#[inline(always)]
unsafe fn transpose_four_pixels<const BLOCKS: usize, I: Instructions<BLOCKS>>(
    cpu: I,
    rows: &[[*const u8; BLOCK_LANES]; BLOCKS],
    offset: usize,
    shuffle: I::Register,
) -> [I::Register; MAX_CHANNELS] {
    // The loop replaces every one of these copies of the shuffle.
    let mut by_row = [shuffle; BLOCK_LANES];
    for (register, row) in by_row.iter_mut().zip(PAIRING_ORDER) {
        // SAFETY: the caller vouches for these bytes.
        let blocks = array::from_fn(|block| unsafe { &*rows[block][row].add(offset).cast() });
        *register = cpu.shuffle_bytes(cpu.load_blocks(blocks), shuffle);
    }
    cpu.transpose_blocks(by_row)
}
