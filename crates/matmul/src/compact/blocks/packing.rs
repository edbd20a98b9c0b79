//! Weights in blocks as files hold them, and their way into panels.

use bandwise_simd::LANES;
use bandwise_storage::Buffer;

use super::dequantizer::is_fusable;
use super::layout::{BlockLayout, BlockPanels, VECTOR_BYTES, WORD_BYTES, levels_per_word};
use crate::compact::float_format::FloatFormat;
use crate::error::{Error, require};

/// A `[depth, columns]` matrix whose columns are quantised in blocks. Each weight is
/// `(level - zero_point) × scale`, with the zero point and the scale of its block.
#[derive(Clone, Copy, Debug)]
pub struct BlockMatrix<'a> {
    /// The number of rows.
    pub depth: usize,
    /// The number of columns.
    pub columns: usize,
    /// The bits of a level: 2, 4 or 8.
    pub bits: usize,
    /// How many neighbours along the depth make a block. The last block may be shorter.
    pub block_len: usize,
    /// The unsigned levels, column after column, with the first of each byte in its lowest bits.
    /// Every column has the same number of bytes, and may end in some that are not used.
    pub levels: &'a [u8],
    /// The scale of each block, column after column.
    pub scales: &'a [f32],
    /// The zero points, in the order of the scales. Without them, each is `2^(bits - 1)`.
    pub zero_points: Option<&'a [f32]>,
}

impl BlockMatrix<'_> {
    /// The longest block whose activations can be int8. Its sums are exact in `i32`, and the sum of
    /// its activations is exact in `f32`.
    pub const MAX_INT8_BLOCK_LEN: usize = 1 << 15;

    fn check(&self) -> Result<(), Error> {
        let Self { depth, columns, bits, block_len, .. } = *self;
        require!(matches!(bits, 2 | 4 | 8), "levels have 2, 4 or 8 bits, not {bits}");
        require!(
            depth > 0 && columns > 0 && block_len > 0,
            "a [{depth}, {columns}] matrix in blocks of {block_len} has no weights"
        );

        let bytes = self.levels.len();
        require!(
            bytes.is_multiple_of(columns) && bytes / columns >= depth.div_ceil(8 / bits),
            "{bytes} bytes are not {columns} columns of {depth} levels of {bits} bits"
        );
        let blocks = depth.div_ceil(block_len);
        let counts = [("scales", Some(self.scales)), ("zero points", self.zero_points)];
        for (name, parameters) in counts {
            let Some(parameters) = parameters else { continue };
            let count = parameters.len();
            require!(
                blocks.checked_mul(columns) == Some(count),
                "there are {count} {name} for {columns} columns of {blocks} blocks"
            );
        }
        Ok(())
    }

    /// The zero point of blocks that are given none.
    fn default_zero_point(&self) -> f32 {
        f32::from(1u8 << (self.bits - 1))
    }

    fn layout(&self) -> BlockLayout {
        // Levels of 2 bits are stored in 4, so their default zero point is not the middle level.
        let bits = self.bits.max(4);
        let middle_level = f32::from(1u8 << (bits - 1));
        let default = [self.default_zero_point()];
        let zero_points = self.zero_points.unwrap_or(&default);
        let is_symmetric = zero_points.iter().all(|&zero_point| zero_point == middle_level);
        BlockLayout {
            depth: self.depth,
            block_len: self.block_len.min(self.depth),
            block_count: self.depth.div_ceil(self.block_len),
            bits,
            scale_format: FloatFormat::smallest_for(self.scales),
            zero_point_format: (!is_symmetric).then(|| FloatFormat::smallest_for(zero_points)),
            is_fusable: bits == 4 && self.are_blocks_fusable(zero_points),
        }
    }

    /// Whether every block [is fusable](is_fusable). There is a zero point for each, or one for all.
    fn are_blocks_fusable(&self, zero_points: &[f32]) -> bool {
        let mut blocks = self.scales.iter().zip(zero_points.iter().cycle());
        blocks.all(|(&scale, &zero_point)| is_fusable(scale, zero_point))
    }

    /// Writes one column to its lane of a panel.
    fn pack_column(&self, layout: BlockLayout, column: usize, panel: &mut [u8]) {
        let lane = column % LANES;
        let column_bytes = self.levels.len() / self.columns;
        let levels = &self.levels[column * column_bytes..][..column_bytes];
        let word_len = levels_per_word(layout.bits);

        for (index, block) in panel.chunks_exact_mut(layout.block_bytes()).enumerate() {
            let parameter = column * layout.block_count + index;
            layout.scale_format.write(self.scales[parameter], block, lane);
            if let Some(format) = layout.zero_point_format {
                let zero_point = match self.zero_points {
                    Some(zero_points) => zero_points[parameter],
                    None => self.default_zero_point(),
                };
                format.write(zero_point, &mut block[layout.zero_points_offset()..], lane);
            }

            let mut first = index * layout.block_len;
            let end = self.depth.min(first + layout.block_len);
            for vector in block[layout.words_offset()..].chunks_exact_mut(VECTOR_BYTES) {
                let word = self.word(levels, first, word_len.min(end.saturating_sub(first)));
                vector[lane * WORD_BYTES..][..WORD_BYTES].copy_from_slice(&word);
                first += word_len;
            }
        }
    }

    /// The word that holds `count` of a column's levels from `first` on, and then zeros.
    #[inline]
    fn word(&self, levels: &[u8], first: usize, count: usize) -> [u8; WORD_BYTES] {
        if self.bits == 4 && count == 8 && first.is_multiple_of(2) {
            let bytes = levels[first / 2..].first_chunk().expect("the column has these levels");
            return interleave_nibbles(u32::from_le_bytes(*bytes)).to_le_bytes();
        }

        if self.bits == 8 && count == WORD_BYTES {
            return *levels[first..].first_chunk().expect("the column has these levels");
        }

        let mut word = [0; WORD_BYTES];
        for slot in 0..count {
            let bit = (first + slot) * self.bits;
            let level = (levels[bit / 8] >> (bit % 8)) & (u8::MAX >> (8 - self.bits));
            word[slot % WORD_BYTES] |= level << (slot / WORD_BYTES * 4);
        }
        word
    }
}

/// Puts a word's nibbles in the order 0, 4, 1, 5, 2, 6, 3, 7. It exchanges the two middle bytes, and
/// then the two middle nibbles of each half.
#[inline]
fn interleave_nibbles(word: u32) -> u32 {
    let bytes = (word & 0xff00_00ff) | ((word & 0x00ff_0000) >> 8) | ((word & 0x0000_ff00) << 8);
    (bytes & 0xf00f_f00f) | ((bytes & 0x0f00_0f00) >> 4) | ((bytes & 0x00f0_00f0) << 4)
}

impl BlockPanels {
    /// Packs a matrix, or says why its parts do not fit together.
    pub(crate) fn new(matrix: &BlockMatrix<'_>) -> Result<Self, Error> {
        matrix.check()?;
        let layout = matrix.layout();
        let panel_bytes = layout.block_count.saturating_mul(layout.block_bytes());
        let mut bytes = Buffer::zeroed(matrix.columns.div_ceil(LANES).saturating_mul(panel_bytes))?;
        for column in 0..matrix.columns {
            let panel = &mut bytes[column / LANES * panel_bytes..][..panel_bytes];
            matrix.pack_column(layout, column, panel);
        }
        Ok(Self { bytes, layout })
    }
}
