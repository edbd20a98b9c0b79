//! Weights that are quantised in blocks along the depth: `(level - zero_point) × scale`.

mod activations;
mod dequantizer;
mod float;
mod int8;
mod layout;
mod packing;

use std::ops::Range;

use bandwise_simd::{Isa, LANES};

pub(crate) use self::layout::BlockPanels;
pub use self::packing::BlockMatrix;
use super::panels::{Activations, CompactPanels, Operands};
use super::tiles::multiply_floats;

impl CompactPanels<f32> for BlockPanels {
    fn bytes(&self) -> usize {
        self.bytes.len()
    }

    fn read_column(&self, column: usize, values: &mut [f32]) {
        let layout = self.layout;
        let lane = column % LANES;
        let blocks = self.panel(column / LANES).chunks_exact(layout.block_bytes());
        for (block, values) in blocks.zip(values.chunks_mut(layout.block_len)) {
            let scale = layout.scale_format.read(block, lane);
            let zero_point = match layout.zero_point_format {
                Some(format) => format.read(&block[layout.zero_points_offset()..], lane),
                None => layout.middle_level() as f32,
            };
            for (index, value) in values.iter_mut().enumerate() {
                *value = (f32::from(layout.level(block, lane, index)) - zero_point) * scale;
            }
        }
    }

    fn widen(&self, isa: Isa, panel: usize, first_k: usize, to: &mut [f32]) {
        float::widen(isa, self, panel, first_k, to);
    }

    fn memory(&self, panel: usize, depths: &Range<usize>) -> &[u8] {
        let first_block = depths.start / self.layout.block_len;
        let end_block = depths.end.div_ceil(self.layout.block_len);
        let block_bytes = self.layout.block_bytes();
        &self.panel(panel)[first_block * block_bytes..end_block * block_bytes]
    }

    fn scratch_len(&self, rows: usize, activations: Activations) -> usize {
        match activations {
            Activations::Float => 0,
            Activations::Int8 => activations::scratch_len(self.layout, rows),
        }
    }

    unsafe fn multiply(
        &self,
        first_panel: usize,
        activations: Activations,
        operands: Operands<f32>,
        scratch: &mut [f32],
    ) {
        // SAFETY: the conditions are the same.
        unsafe {
            match activations {
                Activations::Float => multiply_floats(self, first_panel, operands),
                Activations::Int8 => int8::multiply(self, first_panel, operands, scratch),
            }
        }
    }
}
