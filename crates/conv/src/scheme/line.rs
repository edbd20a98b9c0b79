//! Whether and how Winograd's method computes a 1-D layer.

use std::ops::Range;

use super::TILE;
use super::phases::Polyphase;
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::layout::{FilterLayout, VectorAxis};

/// The taps of a phase, unless it is the last.
const PHASE_TAPS: usize = 3;
/// The most tiles in a batch.
pub(crate) const MAX_LINE_TILES: usize = 96;
/// The fewest tiles that a batch has space for. It holds whole spans, so this limits the dilation.
const MIN_LINE_TILES: usize = 32;

/// How Winograd's F(4, 3) computes a 1-D layer with a stride of 1.
///
/// The kernel is cut into *phases* of three neighbouring taps, and a shorter one at the end. A tile
/// is four outputs that lie a dilation apart. So the tiles of a *span*, which is four dilations
/// long, interleave. Spans are anchored to the start of the output.
#[derive(Clone, Copy, Debug)]
pub(crate) struct LineScheme {
    pub(crate) taps: usize,
    pub(crate) dilation: usize,
    /// The layer's input channels.
    pub(crate) inputs: usize,
}

impl LineScheme {
    /// The scheme for a filter and an image, if the method applies and is clearly faster than
    /// direct convolution. The sizes are `[rows, columns]`.
    pub(super) fn if_it_pays(
        layout: &FilterLayout,
        input: [usize; 2],
        output: [usize; 2],
    ) -> Option<Self> {
        /// The method must take less than this share of the direct method's multiplications.
        const MAX_SHARE: f64 = 0.7;
        /// The fewest channels, of both the input and the output, that repay the transforms.
        const MIN_CHANNELS: usize = 32;
        /// The fewest outputs that repay the transform of the weights.
        const MIN_OUTPUTS: usize = 64;
        /// More input channels, over all phases, would take many megabytes of scratch.
        const MAX_DEPTH: usize = 4096;
        /// The error grows with the number of phases, and is stated for up to nine.
        const MAX_TAPS: usize = 9 * PHASE_TAPS;

        let geometry = layout.geometry;
        let [kernel_rows, taps] = layout.kernel;
        let dilation = geometry.dilation[HORIZONTAL];
        let is_line = kernel_rows == 1 && input[VERTICAL] == 1 && output[VERTICAL] == 1;
        let is_plain = !geometry.transposed && geometry.groups == 1 && geometry.stride == [1; 2];
        let has_phases = (PHASE_TAPS..=MAX_TAPS).contains(&taps) && dilation <= MIN_LINE_TILES;
        if !is_line || !is_plain || !has_phases || layout.vector_axis != VectorAxis::Outputs {
            return None;
        }

        let scheme = Self { taps, dilation, inputs: layout.inputs };
        let len = output[HORIZONTAL];
        let in_whole_spans = len.next_multiple_of(scheme.span()) as f64;
        let saves_work = in_whole_spans * scheme.share_of_products() < MAX_SHARE * len as f64;
        let is_large = layout.inputs.min(layout.outputs) >= MIN_CHANNELS && len >= MIN_OUTPUTS;
        (saves_work && is_large && scheme.depth() <= MAX_DEPTH).then_some(scheme)
    }

    /// The outputs in a span.
    #[inline]
    pub(crate) fn span(self) -> usize {
        TILE * self.dilation
    }

    #[inline]
    pub(crate) fn phase_count(self) -> usize {
        self.taps.div_ceil(PHASE_TAPS)
    }

    /// The taps of a phase.
    #[inline]
    pub(crate) fn phase(self, index: usize) -> Polyphase {
        let first_tap = index * PHASE_TAPS;
        Polyphase { first_tap, taps: PHASE_TAPS.min(self.taps - first_tap), stride: 1 }
    }

    /// The input channels over all phases, which are numbered phase by phase.
    #[inline]
    pub(crate) fn depth(self) -> usize {
        self.phase_count() * self.inputs
    }

    /// The part of the [`depth`](Self::depth) in which a position's weights are not zero.
    pub(crate) fn live_depth(self, position: usize) -> Range<usize> {
        let is_live_in_last_phase = self.phase(self.phase_count() - 1).live().contains(&position);
        if is_live_in_last_phase { 0..self.depth() } else { 0..self.depth() - self.inputs }
    }

    /// The multiplications of a tile, as a share of those that the direct method takes.
    pub(crate) fn share_of_products(self) -> f64 {
        // A phase of `n` taps has `n + TILE - 1` live positions.
        let products = self.taps + (TILE - 1) * self.phase_count();
        products as f64 / (TILE * self.taps) as f64
    }

    /// The most spans in a batch. Its tiles share one transform of the weights, and their own
    /// transforms should stay in L2.
    pub(crate) fn max_batch_spans(self) -> usize {
        /// A batch aims for this product of its tiles and its depth.
        const TILE_CHANNELS: usize = 24 << 10;

        (TILE_CHANNELS / self.depth()).clamp(MIN_LINE_TILES, MAX_LINE_TILES) / self.dilation
    }
}
