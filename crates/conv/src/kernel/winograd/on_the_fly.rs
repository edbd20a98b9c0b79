//! The products for a large filter, whose weights are transformed on the fly, a block at a time.

use std::ops::Range;
use std::slice::Chunks;

use bandwise_matmul::raw::Ahead;
use bandwise_simd::LANES;

use super::phases::Phases;
use super::products::{InputRun, Products, most_panels};
use super::{POSITIONS, SIDE, TILE_LEN, weights};
use crate::convolution::Convolution;
use crate::kernel::Job;

/// How much is transformed at once.
#[derive(Clone, Copy)]
struct WeightBlock {
    /// Of up to 16 input channels each.
    blocks: usize,
    /// Of positions: one, or all.
    rows: usize,
    panels: usize,
}

/// Wide microkernels keep up with weights that come from L2.
const WIDE: WeightBlock = WeightBlock { blocks: 2, rows: SIDE, panels: super::PANELS };
/// Narrow ones need them in L1.
const NARROW: WeightBlock =
    WeightBlock { blocks: weights::MOST_CHANNELS / LANES, rows: 1, panels: 1 };

impl WeightBlock {
    /// The spare vector keeps the positions out of each other's cache sets.
    const fn position_stride(&self) -> usize {
        (self.blocks * LANES + 1) * LANES
    }
}

/// The elements that the transformed weights need, for so many panels.
pub(super) fn room_len(panels: usize) -> usize {
    (panels * POSITIONS * WIDE.position_stride()).max(SIDE * NARROW.position_stride())
}

/// As `whole` would for each phase in turn, but through `room`, from the filter's own taps.
pub(super) fn multiply(
    job: &Job<'_>,
    phases: Phases,
    whole: Products<'_>,
    panels: &Range<usize>,
    room: *mut f32,
) {
    let (filter, size) = (job.layer.filter, if most_panels(job.isa) > 1 { WIDE } else { NARROW });
    let (position_stride, block_stride) = (size.position_stride(), whole.tiles * TILE_LEN);
    let (panel_stride, mut ahead) = (POSITIONS * position_stride, Ahead::default());
    if phases.count() > 1 {
        // SAFETY: these are the sums, which not every phase has all of.
        unsafe { whole.sums.write_bytes(0, whole.panels * block_stride) };
    }
    for_each_round(phases, &whole, size, |round| {
        let first_block = round.phase * whole.blocks.len() + round.input.first_block;
        for first in panels.clone().step_by(size.panels) {
            let own = first..panels.end.min(first + size.panels);
            let mut prefetch = round.prefetcher(job.layer, own.clone(), panels.len());
            for positions in round.rows.clone() {
                prefetch(&mut ahead);
                let row = (size.rows == 1).then(|| usize::from(positions[0]) / SIDE);
                job.isa.run(weights::Transform {
                    filter,
                    weights: job.layer.weights(),
                    weights_panel_stride: job.layer.panel_stride(),
                    taps: round.taps,
                    panels: own.clone(),
                    channels: round.input.channels.clone(),
                    row,
                    to: room,
                    position_stride,
                    panel_stride,
                });
                job.isa.run(&Products {
                    inputs: whole.inputs.wrapping_add(first_block * block_stride),
                    blocks: round.input.blocks,
                    weights: room.wrapping_sub(row.unwrap_or(0) * SIDE * position_stride),
                    position_stride,
                    panel_stride,
                    ahead: &ahead,
                    sums: whole.sums.wrapping_add((first - panels.start) * block_stride),
                    tiles: whole.tiles,
                    panels: own.len(),
                    positions,
                    resume: phases.count() > 1 || first_block != 0,
                    scale: round.is_last,
                });
            }
        }
    });
}

/// One run of input channels in one phase.
struct Round<'a> {
    phase: usize,
    taps: &'a [Option<usize>; 9],
    /// The live positions, in the rows that are transformed at once.
    rows: Chunks<'a, u8>,
    input: InputRun<'a>,
    is_last: bool,
    /// The taps and the first channel of the next round. After the last comes the first again.
    next: (&'a [Option<usize>; 9], usize),
}

fn for_each_round(
    phases: Phases,
    whole: &Products<'_>,
    size: WeightBlock,
    mut visit: impl FnMut(Round<'_>),
) {
    let order = phases.widest_last();
    for (turn, &phase) in order.iter().enumerate() {
        let (taps, positions) = (&phases.taps(phase), phases.positions(phase));
        let next_taps = &phases.taps(order[(turn + 1) % order.len()]);
        let rows = positions.chunks(size.rows * phases.components(phase)[1].live().len());
        for input in whole.input_runs(size.blocks) {
            let ends_phase = input.first_block + size.blocks >= whole.blocks.len();
            let is_last = ends_phase && turn + 1 == order.len();
            let next = if ends_phase { (next_taps, 0) } else { (taps, input.channels.end) };
            visit(Round { phase, taps, rows: rows.clone(), input, is_last, next });
        }
    }
}

impl Round<'_> {
    /// Lists the next round's weights for `panels`, a share with each call, over one call for each
    /// of `rows`. The last round looks `step` panels further on.
    fn prefetcher(
        &self,
        layer: &Convolution<'_>,
        panels: Range<usize>,
        step: usize,
    ) -> impl FnMut(&mut Ahead) {
        let (filter, weights) = (layer.filter, layer.weights().as_ptr());
        let ((taps, channel), len) = (self.next, self.input.channels.len() * LANES);
        let panel_stride = layer.panel_stride();
        let first = if self.is_last { step * panel_stride } else { channel * LANES };
        let share = (panels.len() * taps.iter().flatten().count()).div_ceil(self.rows.len());
        let mut starts = panels.flat_map(move |panel| {
            let start = move |tap| panel * panel_stride + tap * filter.input_channels() * LANES;
            taps.iter().flatten().map(start)
        });
        move |ahead| {
            ahead.clear();
            for start in starts.by_ref().take(share) {
                ahead.add(weights.wrapping_add(first + start), len);
            }
        }
    }
}
