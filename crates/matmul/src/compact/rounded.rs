//! Products in `bf16`, of which both operands are rounded, computed by the kernels for floats.
//!
//! They have the bits of [`low_precision`](crate::low_precision)'s products in `bf16`. Those add the
//! odd element of each pair along the depth before the even one, as `vdpbf16ps` does. So the two
//! change places, in the packed weights and in a rounded copy of the left operand. The last element
//! of an odd depth has no partner, and stays where it is.

use std::array::from_fn;
use std::ops::Range;
use std::slice;

use bandwise_simd::{Isa, Kernel, LANES, Simd, Vector};
use bandwise_view::View;

use super::halves::HalfPanels;
use super::panels::{Activations, CompactPanels, CopyLeft, Operands};
use crate::error::Error;
use crate::kernel::{self, Matrix};
use crate::low_precision::bf16::{to_wide_bf16, to_wide_bf16_lanes};

/// The panels of a matrix that is rounded to `bf16`, with the rows of each pair exchanged.
#[derive(Debug)]
pub(crate) struct RoundedPanels {
    halves: HalfPanels,
    depth: usize,
}

impl RoundedPanels {
    /// Packs a `[depth, columns]` matrix that is not empty.
    pub(crate) fn new(matrix: &View<'_, f32>) -> Result<Self, Error> {
        let mut halves = HalfPanels::rounded_to_bf16(matrix)?;
        halves.swap_pairs_of_rows();
        Ok(Self { halves, depth: matrix.shape()[0] })
    }

    /// The elements from one rounded row to the next. An odd number of cache lines spreads the rows
    /// over the sets of L1.
    fn row_pitch(&self) -> usize {
        (self.depth.div_ceil(LANES) | 1) * LANES
    }
}

impl CompactPanels<f32> for RoundedPanels {
    fn bytes(&self) -> usize {
        self.halves.bytes()
    }

    fn read_column(&self, column: usize, values: &mut [f32]) {
        self.halves.read_column(column, values);
        swap_pairs(values);
    }

    fn widen(&self, isa: Isa, panel: usize, first_k: usize, to: &mut [f32]) {
        self.halves.widen(isa, panel, first_k, to);
    }

    fn memory(&self, panel: usize, depths: &Range<usize>) -> &[u8] {
        self.halves.memory(panel, depths)
    }

    fn left_conversion(&self) -> Option<CopyLeft<f32>> {
        Some(copy_rounded)
    }

    fn has_tall_tiles(&self, isa: Isa) -> bool {
        self.halves.has_tall_tiles(isa)
    }

    fn scratch_len(&self, rows: usize, _: Activations) -> usize {
        rows * self.row_pitch()
    }

    unsafe fn multiply(
        &self,
        first_panel: usize,
        activations: Activations,
        operands: Operands<f32>,
        scratch: &mut [f32],
    ) {
        let Operands { isa, rows, left, .. } = operands;
        let pitch = self.row_pitch();
        let rounded = Matrix::row_major(scratch[..rows * pitch].as_mut_ptr(), pitch);
        // SAFETY: the copy was just sliced, and the caller vouches for the operands.
        unsafe {
            copy_rounded(isa, left, rounded, rows, self.depth);
            let operands = Operands { left: rounded, ..operands };
            self.halves.multiply(first_panel, activations, operands, &mut []);
        }
    }
}

/// Exchanges each value at an even index with the next.
fn swap_pairs(values: &mut [f32]) {
    for pair in values.chunks_exact_mut(2) {
        pair.swap(0, 1);
    }
}

/// Copies `rows` by `depth` elements, rounds them, and exchanges the two of each pair in a row.
///
/// # Safety
/// The arguments meet the conditions of [`CopyLeft`].
unsafe fn copy_rounded(
    isa: Isa,
    mut from: Matrix<f32>,
    to: Matrix<f32>,
    rows: usize,
    depth: usize,
) {
    if !from.has_contiguous_rows() {
        // SAFETY: the conditions are the same.
        unsafe { kernel::copy(isa, from, to, rows, depth) };
        from = to;
    }
    isa.run(RoundRows { from, to, rows, depth });
}

/// The loops of [`copy_rounded`]. Both matrices are valid and have contiguous rows. They are either
/// the same, or do not overlap.
struct RoundRows {
    from: Matrix<f32>,
    to: Matrix<f32>,
    rows: usize,
    depth: usize,
}

impl Kernel for RoundRows {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { from, to, rows, depth } = self;
        let whole_depth = depth - depth % LANES;
        for row in 0..rows {
            let from = from.address(row, 0);
            let to = to.address(row, 0).cast_mut();
            // SAFETY: every access lies within the row, and no slice is alive while `from` is read.
            unsafe {
                for k in (0..whole_depth).step_by(LANES) {
                    let swapped: [f32; LANES] = from_fn(|lane| *from.add(k + (lane ^ 1)));
                    to_wide_bf16_lanes(simd.load(&swapped)).write(to.add(k));
                }
                for k in whole_depth..depth {
                    *to.add(k) = f32::from_bits(to_wide_bf16(*from.add(k)));
                }
                swap_pairs(slice::from_raw_parts_mut(to.add(whole_depth), depth - whole_depth));
            }
        }
    }
}
