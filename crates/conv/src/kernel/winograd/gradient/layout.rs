//! How a task of the Winograd gradient lays out its scratch.

use bandwise_simd::LANES;

use crate::kernel::gradient::ScratchLens;
use crate::kernel::winograd::TILE_LEN;
use crate::scheme::{POSITIONS, Phases};

/// The sizes of the three parts of the scratch:
///
/// - the transformed inputs are `[phase][block of 16 channels][tile][position][16]`;
/// - the transformed gradients are `[position][panel][tile][16]`;
/// - the sums are `[phase][position][input][panel][16]`.
///
/// A spare vector in the long strides keeps the streams out of each other's cache sets.
#[derive(Clone, Copy)]
pub(super) struct ScratchLayout {
    /// The tiles that are multiplied at once: enough to pay for fetching the sums.
    pub(super) tiles: usize,
    /// The input channels.
    pub(super) inputs: usize,
    /// The panels of 16 output channels.
    pub(super) panels: usize,
}

impl ScratchLayout {
    pub(super) fn new(inputs: usize, outputs: usize) -> Self {
        /// With more pairs of channels than this, fetching the sums takes more tiles to repay.
        const FEW_CHANNEL_PAIRS: usize = 64 * 64;
        const FEW_TILES: usize = 32;
        const MANY_TILES: usize = 64;

        let tiles = if inputs * outputs > FEW_CHANNEL_PAIRS { MANY_TILES } else { FEW_TILES };
        Self { tiles, inputs, panels: outputs.div_ceil(LANES) }
    }

    /// The elements from one block of the inputs to the next.
    #[inline(always)]
    pub(super) fn block_stride(self) -> usize {
        self.tiles * TILE_LEN + LANES
    }

    /// The elements from one position of the gradients to the next.
    #[inline(always)]
    pub(super) fn position_stride(self) -> usize {
        (self.panels * self.tiles + 1) * LANES
    }

    /// The elements from one input channel of the sums to the next.
    #[inline(always)]
    pub(super) fn sums_input_stride(self) -> usize {
        self.panels * LANES
    }

    /// The elements from one position of the sums to the next.
    #[inline(always)]
    pub(super) fn sums_position_stride(self) -> usize {
        self.inputs * self.sums_input_stride() + LANES
    }

    pub(super) fn lens(self, phases: Phases) -> ScratchLens {
        ScratchLens {
            inputs: phases.count() * self.inputs.div_ceil(LANES) * self.block_stride(),
            gradients: POSITIONS * self.position_stride(),
            sums: phases.count() * POSITIONS * self.sums_position_stride(),
        }
    }
}
