//! How weights in blocks lie in memory. The layout is the same on every instruction set.
//!
//! A panel is its blocks, one after another, so a kernel reads one stream of memory. A block has a
//! vector of scales, then one of zero points if there are any, and then vectors of 32-bit words.
//! Each lane is one column.
//!
//! A word has four levels of 8 bits, one to a byte. Or it has eight levels of 4 bits: the first four
//! in the low nibbles of its bytes, and the others in the high nibbles. A mask or a shift thus gives
//! four neighbours along the depth, as a dot product takes them.

use bandwise_simd::{LANES, Simd};
use bandwise_storage::Buffer;

use crate::compact::float_format::FloatFormat;

/// The size of a word, which is also the depth of one step of a dot product.
pub(super) const WORD_BYTES: usize = 4;
/// The size of a vector of words.
pub(super) const VECTOR_BYTES: usize = WORD_BYTES * LANES;

/// The panels of a matrix in blocks.
#[derive(Debug)]
pub(crate) struct BlockPanels {
    pub(super) bytes: Buffer<u8>,
    pub(super) layout: BlockLayout,
}

impl BlockPanels {
    /// The bytes of one panel.
    #[inline(always)]
    pub(super) fn panel(&self, index: usize) -> &[u8] {
        let panel_bytes = self.layout.panel_bytes();
        &self.bytes[index * panel_bytes..][..panel_bytes]
    }
}

/// The sizes and the formats of a panel.
#[derive(Clone, Copy, Debug)]
pub(super) struct BlockLayout {
    pub(super) depth: usize,
    /// The depth of each block but the last, which may be shorter.
    pub(super) block_len: usize,
    /// The number of blocks in a panel.
    pub(super) block_count: usize,
    /// The bits in which a level is stored: 4 or 8.
    pub(super) bits: usize,
    pub(super) scale_format: FloatFormat,
    /// The format of the zero points, or `None` if all are the [middle level](Self::middle_level).
    pub(super) zero_point_format: Option<FloatFormat>,
    /// Whether the levels have 4 bits, and one fused multiply-add gives each weight exactly.
    pub(super) is_fusable: bool,
}

impl BlockLayout {
    /// The depth that each block is padded to. Its activations are then whole vectors.
    #[inline(always)]
    pub(super) fn padded_len(self) -> usize {
        self.block_len.next_multiple_of(LANES)
    }

    /// The level that stands for zero in symmetric weights.
    #[inline(always)]
    pub(super) fn middle_level(self) -> i32 {
        1 << (self.bits - 1)
    }

    /// Where a block's zero points start.
    #[inline(always)]
    pub(super) fn zero_points_offset(self) -> usize {
        self.scale_format.vector_bytes()
    }

    /// Where a block's words start.
    #[inline(always)]
    pub(super) fn words_offset(self) -> usize {
        self.zero_points_offset() + self.zero_point_format.map_or(0, FloatFormat::vector_bytes)
    }

    #[inline(always)]
    pub(super) fn block_bytes(self) -> usize {
        self.words_offset() + self.padded_len() * self.bits / 8 * LANES
    }

    #[inline(always)]
    pub(super) fn panel_bytes(self) -> usize {
        self.block_count * self.block_bytes()
    }

    /// The level at `index` along the depth of a block, in one lane.
    pub(super) fn level(self, block: &[u8], lane: usize, index: usize) -> u8 {
        let (word, slot) =
            if self.bits == 4 { (index / 8, index % 8) } else { (index / 4, index % 4) };
        let word_start = self.words_offset() + word * VECTOR_BYTES + lane * WORD_BYTES;
        let byte = block[word_start + slot % WORD_BYTES];
        (byte >> (slot / WORD_BYTES * 4)) & (u8::MAX >> (8 - self.bits))
    }

    /// The scales of a block.
    ///
    /// # Safety
    /// `block` points to a block of this layout.
    #[inline(always)]
    pub(super) unsafe fn scales<S: Simd>(self, simd: S, block: *const u8) -> S::F32 {
        // SAFETY: a block starts with its scales.
        unsafe { self.scale_format.read_vector(simd, block) }
    }

    /// The zero points of a block.
    ///
    /// # Safety
    /// `block` points to a block of this layout.
    #[inline(always)]
    pub(super) unsafe fn zero_points<S: Simd>(self, simd: S, block: *const u8) -> S::F32 {
        match self.zero_point_format {
            // SAFETY: the block has its zero points at this offset.
            Some(format) => unsafe {
                format.read_vector(simd, block.add(self.zero_points_offset()))
            },
            None => simd.splat(self.middle_level() as f32),
        }
    }
}

/// The number of levels in a word.
#[inline(always)]
pub(super) const fn levels_per_word(bits: usize) -> usize {
    8 * WORD_BYTES / bits
}

/// The position of the lowest bit of a word's level number `slot`, in the machine's byte order.
#[inline(always)]
pub(super) const fn slot_shift(slot: usize) -> u32 {
    let byte = slot % WORD_BYTES;
    let significance = if cfg!(target_endian = "little") { byte } else { WORD_BYTES - 1 - byte };
    (8 * significance + 4 * (slot / WORD_BYTES)) as u32
}
