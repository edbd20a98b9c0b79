//! Rounds the rows of a left operand to int8, block by block.
//!
//! A block whose largest magnitude is `m` gets the scale `m / 127`, and each of its values becomes
//! `round(value × (127 / m))`. A row's result depends on that row alone.

use std::array::from_fn;

use bandwise_simd::{F32x16, Kernel, LANES, Simd, Vector};

use super::layout::BlockLayout;
use crate::compact::panels::Operands;
use crate::kernel::Matrix;

/// The largest magnitude of a quantised activation.
const MAX_LEVEL: f32 = 127.0;
/// A block whose values are all below this, 2⁻¹²⁰, counts as zeros. Its factor would overflow.
const MIN_MAGNITUDE: f32 = f32::from_bits((127 - 120) << 23);
/// Adding this, 1.5 × 2²³, rounds a small number to an integer, and leaves that in the lowest bits.
const ROUNDER: f32 = 12_582_912.0;

/// A multiple of the height of every band.
const BAND_UNIT: usize = 12;

/// The quantised rows of a left operand.
///
/// The rows are cut into bands as high as a tile, which then needs one pointer for all its rows. Each
/// part holds one band after another. Within a band it runs along the depth, and has an item for each
/// row at every step. An item is 16 of the bytes, or the number that belongs to a block.
#[derive(Clone, Copy)]
pub(super) struct QuantizedRows {
    /// The signed bytes of each block, padded with zeros as the blocks of the weights are.
    pub(super) bytes: *const u8,
    /// The scale of each block. It is NaN if the block holds a value that is not finite.
    pub(super) scales: *const f32,
    /// The sum of each block's bytes.
    pub(super) sums: *const f32,
    /// The bits of the `i32` from which each block's dot products start.
    pub(super) starts: *const f32,
}

/// The elements of scratch in which [`Quantize`] holds this many rows.
pub(super) fn scratch_len(layout: BlockLayout, rows: usize) -> usize {
    let banded_rows = if rows == 1 { 1 } else { rows.next_multiple_of(BAND_UNIT) };
    let blocks = (banded_rows * layout.block_count).next_multiple_of(LANES);
    blocks * (3 + layout.padded_len() / size_of::<f32>())
}

/// The kernel that quantises some rows into scratch.
///
/// It takes 16 blocks at a time. Their vectors of maxima and of sums are transposed, so that each
/// block is reduced in a lane of its own.
pub(super) struct Quantize<'a> {
    layout: BlockLayout,
    operands: Operands<f32>,
    band_height: usize,
    /// What the dot products are to subtract from each level of the weights.
    origin: i32,
    scratch: &'a mut [f32],
}

/// One block of the left operand. A block that only fills a band or a vector has no length.
#[derive(Clone, Copy)]
struct Block {
    /// A matrix whose first row starts with the block.
    start: Matrix<f32>,
    len: usize,
    /// Where the block's first bytes go.
    to: *mut u8,
}

/// The next block in the order of [`QuantizedRows`].
#[derive(Default)]
struct Position {
    band: usize,
    block: usize,
    row_in_band: usize,
}

impl<'a> Quantize<'a> {
    /// Describes the work. Each block's dot products will start from `-origin` times its sum.
    ///
    /// # Safety
    /// The left operand is readable over its rows and the layout's depth, while the kernel lives.
    pub(super) unsafe fn new(
        layout: BlockLayout,
        operands: Operands<f32>,
        band_height: usize,
        origin: i32,
        scratch: &'a mut [f32],
    ) -> Self {
        Self { layout, operands, band_height, origin, scratch }
    }
}

impl Kernel for Quantize<'_> {
    type Output = QuantizedRows;

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) -> QuantizedRows {
        let padded_len = self.layout.padded_len();
        let banded_rows = self.operands.rows.next_multiple_of(self.band_height);
        let count = (banded_rows * self.layout.block_count).next_multiple_of(LANES);
        let (scales, rest) = std::mem::take(&mut self.scratch).split_at_mut(count);
        let (sums, rest) = rest.split_at_mut(count);
        let (starts, rest) = rest.split_at_mut(count);
        let bytes = rest[..count * padded_len / size_of::<f32>()].as_mut_ptr().cast::<u8>();

        let mut position = Position::default();
        for first in (0..count).step_by(LANES) {
            let blocks = from_fn(|_| self.next_block(&mut position, bytes));
            // SAFETY: the blocks lie within the left operand, and their bytes within the scratch.
            let largest = unsafe { largest_magnitudes(simd, &blocks) };
            let is_tiny = largest.less(simd.splat(MIN_MAGNITUDE));
            let factors = S::F32::select(is_tiny, simd.splat(0.0), simd.splat(MAX_LEVEL) / largest);
            // SAFETY: as above.
            let block_sums = unsafe { self.round_blocks(simd, &blocks, factors) };
            block_sums.store(&mut sums[first..]);

            // A value that is not finite makes its block's sum NaN, and this passes that on.
            let block_scales = largest / simd.splat(MAX_LEVEL) + block_sums * simd.splat(0.0);
            block_scales.store(&mut scales[first..]);
        }

        for (start, &sum) in starts.iter_mut().zip(&*sums) {
            // The sum is an integer below 2²², so the bits of this are its own plus the rounder's.
            let sum = (sum + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits());
            *start = f32::from_bits(sum.wrapping_mul((-self.origin).cast_unsigned()));
        }
        QuantizedRows {
            bytes,
            scales: scales.as_ptr(),
            sums: sums.as_ptr(),
            starts: starts.as_ptr(),
        }
    }
}

impl Quantize<'_> {
    /// Returns the block at `position`, and moves past it. `bytes` is where the first block goes.
    #[inline(always)]
    fn next_block(&self, position: &mut Position, bytes: *mut u8) -> Block {
        let Self { layout, operands, band_height, .. } = *self;
        let row = position.band * band_height + position.row_in_band;
        let k = position.block * layout.block_len;
        let blocks_before = (position.band * layout.block_count + position.block) * band_height;
        let block = Block {
            start: operands.left.starting_at(row, k),
            len: if row < operands.rows { layout.block_len.min(layout.depth - k) } else { 0 },
            to: bytes
                .wrapping_add(blocks_before * layout.padded_len() + position.row_in_band * LANES),
        };

        position.row_in_band += 1;
        if position.row_in_band == band_height {
            position.row_in_band = 0;
            position.block += 1;
        }
        if position.block == layout.block_count {
            position.block = 0;
            position.band += 1;
        }
        block
    }

    /// Writes the rounded products of each block with its lane of `factors`, and returns their sums.
    ///
    /// # Safety
    /// The blocks are readable, and their bytes are writable.
    #[inline(always)]
    unsafe fn round_blocks<S: Simd>(
        &self,
        simd: S,
        blocks: &[Block; LANES],
        factors: S::F32,
    ) -> S::F32 {
        let factors = factors.to_array();
        let rounder = simd.splat(ROUNDER);
        let mut square = [simd.splat(0.0); LANES];
        for index in 0..LANES {
            let block = blocks[index];
            if block.len == 0 {
                continue;
            }
            let factor = simd.splat(factors[index]);
            let mut sum = simd.splat(0.0);
            for offset in (0..self.layout.padded_len()).step_by(LANES) {
                // SAFETY: the caller vouches for the block and for its bytes.
                unsafe {
                    let shifted = block.read(simd, offset) * factor + rounder;
                    S::F32::write_bytes(&[shifted], block.to.add(offset * self.band_height));
                    sum = sum + (shifted - rounder);
                }
            }
            square[index] = sum;
        }

        S::F32::transpose(&mut square);
        let mut sums = square[0];
        for index in 1..LANES {
            sums = sums + square[index];
        }
        sums
    }
}

/// The largest magnitude in each block.
///
/// # Safety
/// The blocks are readable.
#[inline(always)]
unsafe fn largest_magnitudes<S: Simd>(simd: S, blocks: &[Block; LANES]) -> S::F32 {
    let mut square = [simd.splat(0.0); LANES];
    for index in 0..LANES {
        let mut largest = simd.splat(0.0);
        for offset in (0..blocks[index].len).step_by(LANES) {
            // SAFETY: the caller vouches for the block.
            largest = largest.at_least(unsafe { blocks[index].read(simd, offset) }.abs());
        }
        square[index] = largest;
    }

    S::F32::transpose(&mut square);
    let mut largest = square[0];
    for index in 1..LANES {
        largest = largest.at_least(square[index]);
    }
    largest
}

impl Block {
    /// The vector of values from `offset` on, with zeros beyond the block's end.
    ///
    /// # Safety
    /// The block is readable.
    #[inline(always)]
    unsafe fn read<S: Simd>(self, simd: S, offset: usize) -> S::F32 {
        if self.start.has_contiguous_rows() && offset + LANES <= self.len {
            // SAFETY: the vector lies within the block.
            return unsafe { S::F32::read(self.start.address(0, offset)) };
        }
        let mut lanes = [0.0; LANES];
        for lane in 0..LANES.min(self.len.saturating_sub(offset)) {
            // SAFETY: the element lies within the block.
            lanes[lane] = unsafe { *self.start.address(0, offset + lane) };
        }
        simd.load(&lanes)
    }
}
