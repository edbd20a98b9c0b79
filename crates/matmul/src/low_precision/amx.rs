//! Int8 sums by whole tiles, on a CPU with AMX.
//!
//! One product takes up to two tiles of 16 rows, and up to two panels.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_simd::dot::{TILE, TileProduct, Tiles};

use super::block::MAX_ROWS;
use super::grid::Grid;
use super::left::Left;
use super::panels::{AmxLayout, PanelGroup, Panels};

/// The slots of two tiles, which are multiplied together.
pub(super) const TILE_PAIR_ROWS: usize = 2 * TILE;
/// The columns of two panels, which are multiplied together.
const PANEL_PAIR_COLUMNS: usize = 2 * LANES;
/// The pairs of panels in a full group.
const PANEL_PAIRS: usize = 2;
/// The most slots of a block, with those that lie between its lines.
const MAX_SLOTS: usize = 2 * MAX_ROWS;
/// The most tiles down a block.
const MAX_TILES: usize = MAX_SLOTS / TILE;
/// A tile takes as long as this many steps of one row do in vectors, however shallow it is.
const TILE_COST: usize = 32;

/// The tile registers, configured for one block, and the place of each of its tiles.
pub(super) struct AmxBlock {
    registers: Tiles,
    pub(super) grid: Grid,
    /// The offset in bytes of each tile's first row in the left operand.
    tile_offsets: [usize; MAX_TILES],
    /// The cache lines of the next panels that a product fetches beside each tile of the depth.
    prefetch_lines: usize,
    /// The bytes that a product fetches over the whole depth.
    prefetch_bytes: usize,
}

impl AmxBlock {
    /// Prepares AMX for a block. Returns `None` if the CPU has no tiles, if they would read past
    /// the left operand, or if vectors are faster.
    pub(super) fn new(left: &Left<'_>, panels: &Panels) -> Option<Self> {
        let AmxLayout { unit, tile_steps } = panels.amx?;
        let grid = Grid::for_amx(left);
        let tiles = grid.slots().div_ceil(TILE);
        let slots = tiles * TILE;

        let is_faster = left.rows() * tile_steps > tiles * TILE_COST;
        if !is_faster || slots > MAX_SLOTS {
            return None;
        }
        // The last tile reads all its rows, also those beyond the end of the last line.
        let last_line_rows = slots - (left.lines - 1) * grid.pitch;
        if !left.holds(panels, panels.columns, last_line_rows) {
            return None;
        }

        let mut tile_offsets = [0; MAX_TILES];
        let mut line = 0;
        let mut row = 0;
        for offset in &mut tile_offsets[..tiles] {
            *offset = left.offset(line, row);
            row += TILE;
            while row >= grid.pitch {
                line += 1;
                row -= grid.pitch;
            }
        }

        // A step of a panel is one cache line. The products of all the rows with one pair of panels
        // share the fetching of another pair.
        let prefetch_lines = (2 * tile_steps).div_ceil(slots.div_ceil(TILE_PAIR_ROWS));
        let prefetch_bytes = panels.panel_bytes() / tile_steps * prefetch_lines;

        let registers = unit.shaped(tile_steps);
        Some(Self { registers, grid, tile_offsets, prefetch_lines, prefetch_bytes })
    }

    /// Fills `sums` with the products of some slots and some panels, one slot after another. The
    /// slots start at a multiple of [`TILE_PAIR_ROWS`].
    ///
    /// # Safety
    /// `self` was made for `left` and for the layout of the panels, and is the last that was made
    /// on this thread.
    ///
    /// # Panics
    /// Unless `sums` holds the slots as whole tiles.
    pub(super) unsafe fn multiply(
        &self,
        left: &Left<'_>,
        slots: Range<usize>,
        weights: PanelGroup<'_>,
        sums: &mut [f32],
    ) {
        let PanelGroup { panels, data, starts, .. } = weights;
        let width = starts.len();
        let panel_bytes = panels.panel_bytes();
        let tile_offsets = &self.tile_offsets[slots.start / TILE..slots.end.div_ceil(TILE)];
        let sums = sums[..tile_offsets.len() * TILE * width].as_mut_ptr();
        let has_starts = is_any_nonzero(starts);

        let group_bytes = width / LANES * panel_bytes;
        let next_panels = &data[group_bytes..];
        let next_group_bytes = next_panels.len().min(group_bytes);

        for (pair, offsets) in tile_offsets.chunks(2).enumerate() {
            let first_rows = [
                left.data.as_ptr().wrapping_add(offsets[0]),
                left.data.as_ptr().wrapping_add(offsets[offsets.len() - 1]),
            ];
            let pair_in_block = slots.start / TILE_PAIR_ROWS + pair;

            for column in (0..width).step_by(PANEL_PAIR_COLUMNS) {
                let earlier_products = pair_in_block * PANEL_PAIRS + column / PANEL_PAIR_COLUMNS;
                let fetched_bytes = earlier_products * self.prefetch_bytes;
                let prefetch_start = next_panels.as_ptr().wrapping_add(fetched_bytes);
                let prefetch_lines =
                    if fetched_bytes < next_group_bytes { self.prefetch_lines } else { 0 };

                let product = TileProduct {
                    left: &first_rows[..offsets.len()],
                    row_step: left.row_step,
                    runs: left.runs,
                    run_steps: panels.run_steps,
                    right: data[column / LANES * panel_bytes..].as_ptr(),
                    panels: (width - column).min(PANEL_PAIR_COLUMNS) / LANES,
                    starts: if has_starts { Some(starts[column..].as_ptr()) } else { None },
                    sums: sums.wrapping_add(pair * TILE_PAIR_ROWS * width + column).cast(),
                    sums_step: width * size_of::<f32>(),
                    prefetch_from: prefetch_start,
                    prefetch_lines,
                };
                // SAFETY: `new` checked the rows of every tile, and the panels and the sums were
                // sliced above. The caller vouches that the registers still have their shape.
                unsafe { self.registers.multiply(&product) };
            }
        }
    }
}

/// Whether any value is not zero. Having no early exit, the loop compiles to a few vector
/// instructions.
#[inline]
fn is_any_nonzero(values: &[i32]) -> bool {
    let mut all_bits = 0;
    for value in values {
        all_bits |= value;
    }
    all_bits != 0
}
