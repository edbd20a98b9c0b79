//! The products for a large filter, whose weights are transformed a lot at a time.

use std::ops::Range;

use bandwise_matmul::raw::Ahead;
use bandwise_simd::LANES;

use super::products::{Products, most_panels};
use super::{POSITIONS, SIDE, TILE_LEN, weights};
use crate::kernel::Job;

/// How much is transformed at once.
struct Lot {
    /// Of up to 16 input channels each.
    blocks: usize,
    /// Of positions: one, or all.
    rows: usize,
    panels: usize,
}

/// Wide register tiles keep up with weights that come from L2.
const WIDE: Lot = Lot { blocks: 2, rows: SIDE, panels: super::PANELS };
/// Narrow ones need them in L1.
const NARROW: Lot = Lot { blocks: 4, rows: 1, panels: 1 };

impl Lot {
    /// The spare vector keeps the positions out of each other's cache sets.
    const fn position_stride(&self) -> usize {
        (self.blocks * LANES + 1) * LANES
    }
}

/// The elements that the transformed weights need, for so many panels.
pub(super) fn room_len(panels: usize) -> usize {
    (panels * POSITIONS * WIDE.position_stride()).max(SIDE * NARROW.position_stride())
}

/// As `whole` would, but through `room`, from the filter's own taps.
pub(super) fn multiply(job: &Job<'_>, whole: Products<'_>, panels: &Range<usize>, room: *mut f32) {
    let (filter, lot) = (job.layer.filter, if most_panels(job.isa) > 1 { WIDE } else { NARROW });
    let (position_stride, block_stride) = (lot.position_stride(), whole.tiles * TILE_LEN);
    let panel_stride = POSITIONS * position_stride;
    let (mut first, mut ahead) = (0, Ahead::default());
    for (index, blocks) in whole.blocks.chunks(lot.blocks).enumerate() {
        let channels = first..first + blocks.iter().map(|&len| usize::from(len)).sum::<usize>();
        first = channels.end;
        let is_last = first == filter.input_channels();
        let next = if is_last { [panels.end, 0] } else { [panels.start, first] };
        let next = next[0] * filter.panel_stride() + next[1] * LANES;
        for slot in (0..panels.len()).step_by(lot.panels) {
            let count = lot.panels.min(panels.len() - slot);
            for row in (0..SIDE).step_by(lot.rows) {
                // The taps of neighbouring panels lie evenly apart.
                let tap = |row: usize| filter.taps() * (slot * SIDE + count * row) / SIDE;
                ahead.clear();
                for tap in tap(row)..tap(row + lot.rows) {
                    let start = next + tap * filter.input_channels() * LANES;
                    ahead.add(filter.weights.as_ptr().wrapping_add(start), channels.len() * LANES);
                }
                let weights = room.wrapping_sub(row * SIDE * position_stride);
                job.isa.run(weights::Transform {
                    filter,
                    panels: panels.start + slot..panels.start + slot + count,
                    channels: channels.clone(),
                    row: (lot.rows == 1).then_some(row),
                    to: room,
                    position_stride,
                    panel_stride,
                });
                job.isa.run(&Products {
                    inputs: whole.inputs.wrapping_add(index * lot.blocks * block_stride),
                    blocks,
                    weights,
                    position_stride,
                    panel_stride,
                    ahead: &ahead,
                    sums: whole.sums.wrapping_add(slot * block_stride),
                    tiles: whole.tiles,
                    panels: count,
                    positions: [row * SIDE, (row + lot.rows) * SIDE],
                    resume: index != 0,
                    scale: is_last,
                });
            }
        }
    }
}
