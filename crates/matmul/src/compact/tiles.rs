//! The outer loops of the kernels that widen weights in registers, and what all tiles share.

use std::array::from_fn;

use bandwise_simd::{Kernel, LANES, LARGE_REGISTER_FILE, Simd, Vector, prefetch_to_l1};

use super::panels::Operands;
use crate::kernel::{CACHE_LINE, Matrix, STREAM_DISTANCE};

/// Prefetches the cache line that a stream of weights, which is now at `address`, will soon reach.
#[inline(always)]
pub(super) fn prefetch_ahead_of(address: *const u8) {
    prefetch_to_l1(address.wrapping_add(STREAM_DISTANCE));
}

/// The sums of a tile: a vector for each of its rows and panels.
pub(super) type Sums<S, const ROWS: usize, const PANELS: usize> =
    [[<S as Simd>::F32; PANELS]; ROWS];

/// The rows and the panels of a tile. Where the product has too few left, its last is repeated.
///
/// The product's panels are cut into as many stretches as a tile has panels, and a tile takes one
/// panel from each. The tile of the next group goes on in memory where this one ends, so each
/// stretch is read as one stream, and can be prefetched a short way ahead.
#[derive(Clone, Copy)]
pub(super) struct TilePlace<'a> {
    pub(super) operands: &'a Operands<f32>,
    /// The index among the weights of the product's first panel.
    pub(super) first_panel: usize,
    /// The position of the tile's panels within their stretches.
    pub(super) group: usize,
    /// The number of panels in a stretch.
    pub(super) group_count: usize,
    pub(super) first_row: usize,
}

/// The prefetches of a tile, which makes one for each cache line that it reads of a panel.
#[derive(Clone, Copy)]
pub(super) struct Prefetches {
    /// The bytes from the start of the panel to the next prefetch.
    pub(super) offset: usize,
    /// The bytes from one prefetch to the next.
    pub(super) step: usize,
}

/// The number of groups, of `panels` each, that cover this many columns.
#[inline(always)]
pub(super) fn group_count(columns: usize, panels: usize) -> usize {
    columns.div_ceil(panels * LANES)
}

impl TilePlace<'_> {
    /// The start of each of the tile's panels, among `weights` whose panels have `panel_bytes` each.
    ///
    /// The product's first tile also prefetches the start of each stream, which no earlier read has
    /// been ahead of.
    #[inline(always)]
    pub(super) fn panels<const PANELS: usize>(
        &self,
        weights: &[u8],
        panel_bytes: usize,
    ) -> [*const u8; PANELS] {
        let last_panel = (self.operands.columns - 1) / LANES;
        let panels: [_; PANELS] = from_fn(|index| {
            let panel = self.first_panel + last_panel.min(self.group + index * self.group_count);
            weights[panel * panel_bytes..].as_ptr()
        });

        if self.group == 0 && self.first_row == 0 {
            let stream_bytes = self.group_count * panel_bytes;
            for offset in (0..stream_bytes.min(STREAM_DISTANCE)).step_by(CACHE_LINE) {
                for panel in panels {
                    prefetch_to_l1(panel.wrapping_add(offset));
                }
            }
        }
        panels
    }

    /// What a tile of `ROWS` rows prefetches. A lone tile stays a short way ahead of its reads.
    /// Several tiles share the next panel, since the first alone would have to wait for memory.
    #[inline(always)]
    pub(super) fn prefetches<const ROWS: usize>(&self, panel_bytes: usize) -> Prefetches {
        let tiles = self.operands.rows.div_ceil(ROWS);
        if tiles == 1 {
            return Prefetches { offset: STREAM_DISTANCE, step: CACHE_LINE };
        }
        let earlier_shares = self.first_row / ROWS * (panel_bytes / tiles);
        Prefetches { offset: panel_bytes + earlier_shares, step: CACHE_LINE.div_ceil(tiles) }
    }

    /// The tile's rows of the left operand.
    #[inline(always)]
    pub(super) fn left_rows<const ROWS: usize>(&self) -> LeftRows<ROWS> {
        let Operands { rows, left, .. } = *self.operands;
        LeftRows(from_fn(|row| left.starting_at((self.first_row + row).min(rows - 1), 0)))
    }

    /// Writes a tile's sums, as far as the output has their rows and columns.
    ///
    /// # Safety
    /// The output has contiguous rows, and is writable over the operands' rows and columns.
    #[inline(always)]
    pub(super) unsafe fn store<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        sums: &Sums<S, ROWS, PANELS>,
    ) {
        let Operands { rows, columns, out, .. } = *self.operands;
        for row in 0..ROWS {
            if self.first_row + row >= rows {
                break;
            }
            for panel in 0..PANELS {
                let column = (self.group + panel * self.group_count) * LANES;
                let to = out.address(self.first_row + row, column).cast_mut();
                // SAFETY: only elements of the output are written.
                unsafe {
                    if column + LANES <= columns {
                        sums[row][panel].write(to);
                    } else if column < columns {
                        sums[row][panel].write_partial(to, columns - column);
                    }
                }
            }
        }
    }
}

/// For each row of a tile, a matrix that starts with that row of the left operand.
pub(super) struct LeftRows<const ROWS: usize>([Matrix<f32>; ROWS]);

impl<const ROWS: usize> LeftRows<ROWS> {
    /// Adds the products of each row's element `k` with each panel's `weights` to a tile's sums.
    ///
    /// # Safety
    /// The rows are readable at `k`.
    #[inline(always)]
    pub(super) unsafe fn add_products<S: Simd, const PANELS: usize>(
        &self,
        simd: S,
        k: usize,
        weights: [S::F32; PANELS],
        sums: &mut Sums<S, ROWS, PANELS>,
    ) {
        for row in 0..ROWS {
            // SAFETY: the caller vouches for the element.
            let factor = simd.splat(unsafe { *self.0[row].address(0, k) });
            for panel in 0..PANELS {
                sums[row][panel] = factor.mul_add(weights[panel], sums[row][panel]);
            }
        }
    }
}

/// Compact weights that can be widened in registers, and multiplied by rows of floats.
pub(super) trait FloatTiles {
    /// Whether widening needs no registers but those of the weights, which leaves more for the sums.
    const WIDENS_IN_PLACE: bool;

    /// Computes a tile's sums. It must be inlined, for the reason that [`Kernel::run`] gives.
    ///
    /// # Safety
    /// The left operand is readable over its rows and the depth.
    unsafe fn sum_tile<S: Simd, const ROWS: usize, const PANELS: usize>(
        &self,
        simd: S,
        place: TilePlace<'_>,
    ) -> Sums<S, ROWS, PANELS>;
}

/// Overwrites the output with the product of the left operand and the panels from `first_panel` on.
///
/// # Safety
/// The operands meet the conditions of
/// [`CompactPanels::multiply`](super::panels::CompactPanels::multiply).
pub(super) unsafe fn multiply_floats(
    weights: &impl FloatTiles,
    first_panel: usize,
    operands: Operands<f32>,
) {
    operands.isa.run(FloatProduct { weights, first_panel, operands });
}

/// The work of [`multiply_floats`], whose conditions it meets.
struct FloatProduct<'a, W> {
    weights: &'a W,
    first_panel: usize,
    operands: Operands<f32>,
}

impl<W: FloatTiles> Kernel for FloatProduct<'_, W> {
    type Output = ();

    /// Chooses a tile. Each sum is one chain of multiply-adds, so a low tile must be wide to hide
    /// their latency.
    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let rows = self.operands.rows;
        if const { !S::IS_TUNED } {
            simd.run(InTiles::<W, 1, 1>(self));
        } else if const { S::REGISTERS < LARGE_REGISTER_FILE } {
            // The height of the fewest tiles of up to six rows, if they share the rows evenly.
            let height = rows.div_ceil(rows.div_ceil(6).max(1));
            if rows == 1 {
                simd.run(InTiles::<W, 1, 2>(self));
            } else if const { W::WIDENS_IN_PLACE } && height == 6 {
                simd.run(InTiles::<W, 6, 1>(self));
            } else if const { W::WIDENS_IN_PLACE } && height == 5 {
                simd.run(InTiles::<W, 5, 1>(self));
            } else {
                simd.run(InTiles::<W, 4, 1>(self));
            }
        } else if rows == 1 {
            simd.run(InTiles::<W, 1, 4>(self));
        } else if rows <= 3 {
            simd.run(InTiles::<W, 3, 3>(self));
        } else {
            simd.run(InTiles::<W, 6, 2>(self));
        }
    }
}

/// A product that is computed in tiles of one size.
struct InTiles<'a, W, const ROWS: usize, const PANELS: usize>(FloatProduct<'a, W>);

impl<W: FloatTiles, const ROWS: usize, const PANELS: usize> Kernel
    for InTiles<'_, W, ROWS, PANELS>
{
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let FloatProduct { weights, first_panel, operands } = self.0;
        let group_count = group_count(operands.columns, PANELS);
        for group in 0..group_count {
            for first_row in (0..operands.rows).step_by(ROWS) {
                let place =
                    TilePlace { operands: &operands, first_panel, group, group_count, first_row };
                // SAFETY: the product meets the conditions of both calls.
                unsafe {
                    let sums = weights.sum_tile::<S, ROWS, PANELS>(simd, place);
                    place.store::<S, ROWS, PANELS>(&sums);
                }
            }
        }
    }
}
