//! The products for a large filter, whose weights are transformed a lot at a time.

use std::ops::Range;

use bandwise_matmul::raw::Ahead;
use bandwise_simd::LANES;

use super::phases::Phases;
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
const NARROW: Lot = Lot { blocks: weights::MOST_CHANNELS / LANES, rows: 1, panels: 1 };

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

/// As `whole` would for each phase in turn, but through `room`, from the filter's own taps.
pub(super) fn multiply(
    job: &Job<'_>,
    phases: Phases,
    whole: Products<'_>,
    panels: &Range<usize>,
    room: *mut f32,
) {
    let (filter, lot) = (job.layer.filter, if most_panels(job.isa) > 1 { WIDE } else { NARROW });
    let (position_stride, block_stride) = (lot.position_stride(), whole.tiles * TILE_LEN);
    let (panel_stride, order) = (POSITIONS * position_stride, phases.widest_last());
    let (is_strided, mut ahead) = (phases.stride > 1, Ahead::default());
    if is_strided {
        // SAFETY: these are the sums, which not every phase has all of.
        unsafe { whole.sums.write_bytes(0, whole.panels * block_stride) };
    }
    for (turn, &phase) in order.iter().enumerate() {
        let (taps, positions) = (phases.taps(phase), phases.positions(phase));
        let parts = positions.chunks(lot.rows * phases.combs(phase)[1].live().len());
        let mut end = 0;
        for (index, blocks) in whole.blocks.chunks(lot.blocks).enumerate() {
            let channels = end..end + blocks.iter().map(|&len| usize::from(len)).sum::<usize>();
            end = channels.end;
            let ends_phase = end == filter.input_channels();
            let is_last = ends_phase && turn + 1 == order.len();
            let next = if is_last { panels.end } else { panels.start } * filter.panel_stride();
            let (next, next_taps) = match ends_phase {
                true => (next, phases.taps(order[(turn + 1) % order.len()])),
                false => (next + end * LANES, taps),
            };
            for slot in (0..panels.len()).step_by(lot.panels) {
                let slots = slot..panels.len().min(slot + lot.panels);
                let mut starts = slots.clone().flat_map(|slot| {
                    let start = move |tap| {
                        next + (slot * filter.taps() + tap) * filter.input_channels() * LANES
                    };
                    next_taps.iter().flatten().map(start)
                });
                let share =
                    (slots.len() * next_taps.iter().flatten().count()).div_ceil(parts.len());
                for positions in parts.clone() {
                    ahead.clear();
                    for start in starts.by_ref().take(share) {
                        ahead.add(
                            filter.weights.as_ptr().wrapping_add(start),
                            channels.len() * LANES,
                        );
                    }
                    let row = (lot.rows == 1).then(|| usize::from(positions[0]) / SIDE);
                    job.isa.run(weights::Transform {
                        filter,
                        taps: &taps,
                        panels: panels.start + slots.start..panels.start + slots.end,
                        channels: channels.clone(),
                        row,
                        to: room,
                        position_stride,
                        panel_stride,
                    });
                    let block = phase * whole.blocks.len() + index * lot.blocks;
                    job.isa.run(&Products {
                        inputs: whole.inputs.wrapping_add(block * block_stride),
                        blocks,
                        weights: room.wrapping_sub(row.unwrap_or(0) * SIDE * position_stride),
                        position_stride,
                        panel_stride,
                        ahead: &ahead,
                        sums: whole.sums.wrapping_add(slot * block_stride),
                        tiles: whole.tiles,
                        panels: slots.len(),
                        positions,
                        resume: is_strided || index != 0,
                        scale: is_last,
                    });
                }
            }
        }
    }
}
