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
        Some(Self { tiles: unit.shaped(steps), grid, offsets })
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
        // The block's first pairs fetch the next panels between them.
        let next = &right[width / LANES * panel_bytes..];
        let pairs = self.grid.slots().div_ceil(PAIR).min(4).next_power_of_two();
        let depth = panels.runs * panels.run_steps / self.tiles.steps();
        let lines = (2 * self.tiles.steps()).div_ceil(pairs);
        for (pair, offsets) in offsets.chunks(2).enumerate() {
            let first = |tile: usize| left.data.as_ptr().wrapping_add(offsets[tile]);
            let rows = [first(0), first(offsets.len() - 1)];
            for column in (0..width).step_by(2 * LANES) {
                let fetched =
                    ((slots.start / PAIR + pair) * 2 + column / (2 * LANES)) * depth * lines * 64;
                let is_fetching = fetched < next.len().min(width / LANES * panel_bytes);
                let product = TileProduct {
                    left: &rows[..offsets.len()],
                    row_step: left.step,
                    runs: left.runs,
                    run_steps: panels.run_steps,
                    right: right[column / LANES * panel_bytes..].as_ptr(),
                    panels: (width - column) / LANES,
                    starts: starts[column..].as_ptr(),
                    sums: sums.wrapping_add(pair * PAIR * width + column).cast(),
                    sums_step: width * size_of::<f32>(),
                    ahead: (
                        next.as_ptr().wrapping_add(fetched),
                        if is_fetching { lines } else { 0 },
                    ),
                };
                // SAFETY: `new` checked the rows of every tile, and the sums were sliced above. A
                // block makes one `Tiled`, and calls nothing that makes another.
                unsafe {
                    self.tiles.multiply(&TileProduct { panels: product.panels.min(2), ..product })
                };
            }
        }
    }
}
