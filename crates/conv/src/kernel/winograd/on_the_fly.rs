//! The products for a large filter, whose weights are transformed on the fly.
//!
//! The work goes in *rounds*, each over a run of input channels in one phase. A round transforms a
//! chunk of its weights into scratch, multiplies by it, and goes on to the next chunk. Meanwhile
//! the taps of the next round are prefetched.

use std::ops::Range;

use bandwise_matmul::kernel::Prefetcher;
use bandwise_simd::{Isa, LANES};

use super::MAX_PANELS;
use super::products::{BlockRun, Operands, Products, microkernel_panels};
use super::taps::PhaseTaps;
use super::weights::{self, WeightTransform};
use crate::layer::Layer;
use crate::ranges::chunks;
use crate::scheme::{POSITIONS, Phases, SIDE};

/// How many weights are transformed at once.
#[derive(Clone, Copy)]
struct ChunkSize {
    /// The blocks of up to 16 input channels.
    blocks: usize,
    /// The rows of positions: one, or all.
    rows: usize,
    panels: usize,
}

/// Microkernels of several panels keep up with weights that come from L2.
const L2_CHUNK: ChunkSize = ChunkSize { blocks: 2, rows: SIDE, panels: MAX_PANELS };
/// Microkernels of one panel need their weights in L1.
const L1_CHUNK: ChunkSize = ChunkSize { blocks: weights::MAX_CHANNELS / LANES, rows: 1, panels: 1 };

impl ChunkSize {
    /// The elements from one position to the next. A spare vector keeps the positions out of each
    /// other's cache sets.
    const fn position_stride(&self) -> usize {
        (self.blocks * LANES + 1) * LANES
    }
}

/// The elements of scratch for a chunk of transformed weights, with up to so many panels.
pub(super) fn scratch_len(panels: usize) -> usize {
    (panels * POSITIONS * L2_CHUNK.position_stride()).max(SIDE * L1_CHUNK.position_stride())
}

/// The elements of scratch for the widened taps of a chunk, if the filter is in half precision.
pub(super) fn widened_len() -> usize {
    let chunk_len = |chunk: ChunkSize| PhaseTaps::widened_len(chunk.panels, chunk.blocks * LANES);
    chunk_len(L2_CHUNK).max(chunk_len(L1_CHUNK))
}

/// Overwrites the operands' sums with their products over all phases, from the layer's taps.
///
/// # Safety
/// The operands are valid for the layer, which has these phases. `scratch` is writable over
/// [`scratch_len`] for their panels.
pub(super) unsafe fn multiply(
    layer: &Layer<'_>,
    isa: Isa,
    phases: Phases,
    operands: &Operands<'_>,
    scratch: *mut f32,
    widened: &mut [f32],
) {
    let has_several_phases = phases.count() > 1;
    if has_several_phases {
        // The first phase does not have every position, so all go on from sums of zero.
        // SAFETY: these are the operands' sums.
        unsafe { operands.sums.write_bytes(0, operands.panels.len() * operands.block_stride()) };
    }

    let chunk = if microkernel_panels(isa) > 1 { L2_CHUNK } else { L1_CHUNK };
    let mut prefetcher = Prefetcher::default();
    let order = phases.widest_last();
    for (turn, &phase) in order.iter().enumerate() {
        let is_last_phase = turn + 1 == order.len();
        let taps = &phases.taps(phase);
        let taps_of_next_phase = &phases.taps(order[(turn + 1) % order.len()]);
        let positions = &phases.positions(phase);
        let [_, horizontal] = phases.components(phase);

        for input in operands.block_runs(chunk.blocks) {
            let ends_phase = input.first_block + chunk.blocks >= operands.blocks_per_phase;
            let first_block = phase * operands.blocks_per_phase + input.first_block;
            let round = Round {
                layer,
                operands,
                chunk,
                taps,
                positions,
                positions_per_chunk: chunk.rows * horizontal.live().len(),
                inputs: operands.input_block(first_block),
                resumes: has_several_phases || first_block != 0,
                is_last: ends_phase && is_last_phase,
                next_taps: if ends_phase { taps_of_next_phase } else { taps },
                next_channel: if ends_phase { 0 } else { input.channels.end },
                input,
            };
            // SAFETY: the caller vouches for the operands and the scratch, which the round uses.
            unsafe { round.compute(isa, scratch, widened, &mut prefetcher) };
        }
    }
}

/// The products of one run of input channels in one phase.
struct Round<'a> {
    layer: &'a Layer<'a>,
    operands: &'a Operands<'a>,
    chunk: ChunkSize,
    /// The kernel's tap in each of the phase's nine places.
    taps: &'a [Option<usize>; 9],
    /// The phase's live positions.
    positions: &'a [u8],
    positions_per_chunk: usize,
    input: BlockRun<'a>,
    /// The address of the run's first block of transformed tiles.
    inputs: *const f32,
    /// Whether there are partial sums to go on from.
    resumes: bool,
    is_last: bool,
    /// The taps of the next round. After the last round comes the first again.
    next_taps: &'a [Option<usize>; 9],
    /// The first input channel of the next round.
    next_channel: usize,
}

impl Round<'_> {
    /// # Safety
    /// As for [`multiply`].
    #[inline]
    unsafe fn compute(
        &self,
        isa: Isa,
        scratch: *mut f32,
        widened: &mut [f32],
        prefetcher: &mut Prefetcher,
    ) {
        let position_chunks = self.positions.chunks(self.positions_per_chunk);
        let tap_len = self.input.channels.len() * LANES;
        let next_tap_count = self.next_taps.iter().flatten().count();

        for panels in chunks(&self.operands.panels, self.chunk.panels) {
            let taps =
                PhaseTaps::new(self.layer, isa, self.taps, &panels, &self.input.channels, widened);
            // Each chunk of positions prefetches an equal share of the next round's taps.
            let mut upcoming_taps = self.upcoming_taps(panels.clone());
            let share = (panels.len() * next_tap_count).div_ceil(position_chunks.len());
            for positions in position_chunks.clone() {
                prefetcher.clear();
                for tap in upcoming_taps.by_ref().take(share) {
                    self.layer.prefetch_weights(prefetcher, tap..tap + tap_len);
                }
                // SAFETY: the caller vouches for the operands and the scratch. These panels and
                // positions are one chunk of the round.
                unsafe { self.compute_chunk(isa, &panels, &taps, positions, scratch, prefetcher) };
            }
        }
    }

    /// Transforms the weights of some panels and positions, and multiplies by them.
    ///
    /// # Safety
    /// As for [`multiply`], and the panels and positions are one chunk of the round's.
    #[inline]
    unsafe fn compute_chunk(
        &self,
        isa: Isa,
        panels: &Range<usize>,
        taps: &PhaseTaps<'_>,
        positions: &[u8],
        scratch: *mut f32,
        prefetcher: &Prefetcher,
    ) {
        let position_stride = self.chunk.position_stride();
        let panel_stride = POSITIONS * position_stride;
        let has_one_row = self.chunk.rows == 1;
        let first_row = if has_one_row { usize::from(positions[0]) / SIDE } else { 0 };

        let transform = WeightTransform {
            weights: taps.weights,
            weights_panel_stride: taps.panel_stride,
            tap_stride: taps.tap_stride,
            taps: &taps.taps,
            panels: 0..panels.len(),
            channels: 0..self.input.channels.len(),
            only_row: has_one_row.then_some(first_row),
            destination: scratch,
            position_stride,
            panel_stride,
        };
        // SAFETY: the scratch holds one chunk.
        unsafe { transform.compute(isa) };

        let products = Products {
            inputs: self.inputs,
            first_lane: 0,
            prefetches_tiles: true,
            blocks: self.input.blocks,
            // This is where position 0 would be, since the scratch starts with the first row.
            weights: scratch.wrapping_sub(first_row * SIDE * position_stride),
            position_stride,
            panel_stride,
            prefetcher,
            sums: self.operands.panel_sums(panels.start),
            tiles: self.operands.tiles,
            panels: panels.len(),
            positions,
            resumes: self.resumes,
            applies_scale: self.is_last,
        };
        // SAFETY: the operands have these blocks and panels, and the weights were just made.
        unsafe { products.compute(isa) };
    }

    /// The first weight of each tap that the next round reads in these panels. After the last round,
    /// the taps are those of the next panels, which follow the panels of the operands.
    fn upcoming_taps(&self, panels: Range<usize>) -> impl Iterator<Item = usize> {
        let panel_stride = self.layer.panel_stride();
        let tap_stride = self.layer.layout().inputs * LANES;
        let offset = if self.is_last {
            self.operands.panels.len() * panel_stride
        } else {
            self.next_channel * LANES
        };
        panels.flat_map(move |panel| {
            let taps = self.next_taps.iter().flatten();
            taps.map(move |tap| offset + panel * panel_stride + tap * tap_stride)
        })
    }
}
