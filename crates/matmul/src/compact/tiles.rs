//! The outer loops of the kernels that widen weights in registers, and what all tiles share.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::panels::Operands;

/// The sums of a tile: a vector for each of its rows and panels.
pub(super) type Sums<S, const ROWS: usize, const PANELS: usize> =
    [[<S as Simd>::F32; PANELS]; ROWS];

/// The rows and the panels of a tile. Where the product has too few left, its last is repeated.
#[derive(Clone, Copy)]
pub(super) struct TilePlace<'a> {
    pub(super) operands: &'a Operands<f32>,
    /// The index among the weights of the product's first panel.
    pub(super) first_panel: usize,
    /// The tile's first panel, counted from the product's first.
    pub(super) group_start: usize,
    pub(super) first_row: usize,
}

impl TilePlace<'_> {
    /// The index among the weights of one of the tile's panels.
    #[inline(always)]
    pub(super) fn panel(&self, index: usize) -> usize {
        let last_panel = (self.operands.columns - 1) / LANES;
        self.first_panel + last_panel.min(self.group_start + index)
    }

    /// The index in the product of one of the tile's rows.
    #[inline(always)]
    pub(super) fn row(&self, index: usize) -> usize {
        (self.first_row + index).min(self.operands.rows - 1)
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
                let column = (self.group_start + panel) * LANES;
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

/// Compact weights that can be widened in registers, and multiplied by rows of floats.
pub(super) trait FloatTiles {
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
        } else if const { S::REGISTERS < 32 } {
            if rows == 1 {
                simd.run(InTiles::<W, 1, 2>(self));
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
        for group_start in (0..operands.columns.div_ceil(LANES)).step_by(PANELS) {
            for first_row in (0..operands.rows).step_by(ROWS) {
                let place = TilePlace { operands: &operands, first_panel, group_start, first_row };
                // SAFETY: the product meets the conditions of both calls.
                unsafe {
                    let sums = weights.sum_tile::<S, ROWS, PANELS>(simd, place);
                    place.store::<S, ROWS, PANELS>(&sums);
                }
            }
        }
    }
}
