//! Sums by whole tiles, on a CPU with AMX.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_simd::dot::{TILE, TileProduct, Tiles};

use super::grid::{Grid, Left};
use super::{MAX_SLOTS, Panels};

/// The slots of two tiles, which are multiplied together.
pub(super) const PAIR: usize = 2 * TILE;

pub(super) struct Tiled {
    tiles: Tiles,
    pub(super) grid: Grid,
    /// The offset of each tile in the left operand.
    offsets: [usize; MAX_SLOTS / TILE],
    /// A block's products fetch the next panels between them: so many lines beside each tile of the
    /// depth, which makes so many bytes.
    ahead: (usize, usize),
}

impl Tiled {
    /// `None` if there are no tiles, they would read past the operand, or vectors are faster.
    pub(super) fn new(left: &Left<'_>, panels: &Panels) -> Option<Self> {
        let ((unit, steps), grid) = (panels.tiles?, Grid::tiled(left));
        let slots = grid.slots().next_multiple_of(TILE);
        // A tile takes as long as 32 steps of one row do in vectors.
        let pays = left.lines * left.len * steps > 2 * slots;
        let last = slots - (left.lines - 1) * grid.pitch;
        if !pays || slots > MAX_SLOTS || !left.holds(panels, 0, last) {
            return None;
        }
        let (mut offsets, mut line, mut at) = ([0; MAX_SLOTS / TILE], 0, 0);
        for offset in &mut offsets[..slots / TILE] {
            (*offset, at) = (line * left.line_step + at * left.step, at + TILE);
            while at >= grid.pitch {
                (line, at) = (line + 1, at - grid.pitch);
            }
        }
        let lines = (2 * steps).div_ceil(slots.div_ceil(PAIR));
        let ahead = (lines, panels.panel_bytes() / steps * lines);
        Some(Self { tiles: unit.shaped(steps), grid, offsets, ahead })
    }

    /// As [`Left::multiply`], for slots from a multiple of [`PAIR`]. `sums` has room for whole tiles.
    ///
    /// # Safety
    /// It was made for `left` and `panels`, and `right` has panels for the columns of `starts`.
    pub(super) unsafe fn multiply(
        &self,
        left: &Left<'_>,
        slots: Range<usize>,
        (panels, right): (&Panels, &[u8]),
        starts: &[i32],
        sums: &mut [f32],
    ) {
        let (width, panel_bytes) = (starts.len(), panels.panel_bytes());
        let offsets = &self.offsets[slots.start / TILE..slots.end.div_ceil(TILE)];
        let sums = sums[..offsets.len() * TILE * width].as_mut_ptr();
        let has_starts = starts.iter().fold(0, |all, start| all | start) != 0;
        let (next, (lines, share)) = (&right[width / LANES * panel_bytes..], self.ahead);
        for (pair, offsets) in offsets.chunks(2).enumerate() {
            let first = |tile: usize| left.data.as_ptr().wrapping_add(offsets[tile]);
            let rows = [first(0), first(offsets.len() - 1)];
            for column in (0..width).step_by(2 * LANES) {
                let fetched = ((slots.start / PAIR + pair) * 2 + column / (2 * LANES)) * share;
                let is_fetching = fetched < next.len().min(width / LANES * panel_bytes);
                let product = TileProduct {
                    left: &rows[..offsets.len()],
                    row_step: left.step,
                    runs: left.runs,
                    run_steps: panels.run_steps,
                    right: right[column / LANES * panel_bytes..].as_ptr(),
                    panels: ((width - column) / LANES).min(2),
                    starts: has_starts.then(|| starts[column..].as_ptr()),
                    sums: sums.wrapping_add(pair * PAIR * width + column).cast(),
                    sums_step: width * size_of::<f32>(),
                    ahead: (
                        next.as_ptr().wrapping_add(fetched),
                        if is_fetching { lines } else { 0 },
                    ),
                };
                // SAFETY: `new` checked the rows of every tile, and the sums were sliced above. A
                // block makes one `Tiled`, and calls nothing that makes another.
                unsafe { self.tiles.multiply(&product) };
            }
        }
    }
}
