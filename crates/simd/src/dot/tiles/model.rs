//! A software model of AMX's `tdpbusd`, as Intel's manual defines it, for tests on any CPU.

use super::{ROW_BYTES, TILE, TileProduct};
use crate::dot::WORD_BYTES;

/// Computes a product, reading and writing all the memory that the instructions would.
///
/// # Safety
/// The conditions on memory are those of [`Tiles::multiply`](super::Tiles::multiply).
pub(super) unsafe fn multiply(product: &TileProduct<'_>) {
    for row in 0..product.left.len() * TILE {
        for panel in 0..product.panels {
            // SAFETY: the caller vouches for every row of each tile, and for each panel and its
            // sums.
            unsafe {
                let left_row = product.left[row / TILE].add(row % TILE * product.row_step);
                let sums = row_times_panel(product, left_row, panel);
                let to = product.sums.add(row * product.sums_step + panel * ROW_BYTES);
                to.cast::<[i32; TILE]>().write(sums);
            }
        }
    }
}

/// The 16 sums of one row of the left operand with the columns of one panel.
///
/// # Safety
/// The row is readable over every run, and so are the panel and its starts.
unsafe fn row_times_panel(
    product: &TileProduct<'_>,
    left_row: *const u8,
    panel: usize,
) -> [i32; TILE] {
    // SAFETY: the caller vouches for all that is read.
    unsafe {
        let mut sums = match product.starts {
            Some(starts) => starts.cast::<[i32; TILE]>().add(panel).read(),
            None => [0; TILE],
        };
        let mut right = product.right.add(panel * product.panel_bytes());
        for &run_offset in product.runs {
            for step in 0..product.run_steps {
                let word =
                    left_row.add(run_offset + step * WORD_BYTES).cast::<[u8; WORD_BYTES]>().read();
                let columns = right.cast::<[[i8; WORD_BYTES]; TILE]>().read();
                for (sum, weights) in sums.iter_mut().zip(columns) {
                    for (byte, weight) in word.into_iter().zip(weights) {
                        *sum = sum.wrapping_add(i32::from(byte) * i32::from(weight));
                    }
                }
                right = right.add(ROW_BYTES);
            }
        }
        sums
    }
}
