//! Products of bytes and of `bf16`, for matrices and convolutions alike.
//!
//! | Module | Job |
//! |---|---|
//! | `left` | Copies a block of the left operand into scratch, as the CPU's dot product takes it |
//! | `panels` | The right operand, packed once |
//! | `microkernel` | Sums of a few rows and panels, left in a small buffer |
//! | `finish` | From those sums to integers, floats or bytes |
//!
//! With left values `a`, weights `w` and zero points `za` and `zw`, a sum of `(a - za)(w - zw)` is
//! `Σ a w - za Σ (w - zw) - zw Σ a`. The second term is where each sum starts, and the third takes
//! one more panel, of ones. All of it wraps, and the true sum is known to fit.

mod finish;
mod left;
mod matrix;
mod microkernel;
mod panels;

use bandwise_simd::LANES;
pub use finish::{ByteSum, Finish, Lines, Output, Requantize};
pub use left::{Source, Staging, interleave};
pub use matrix::{MatrixProduct, matrix_scratch_len};
pub use microkernel::Left;
pub use panels::Panels;

use super::even_parts;

/// The most rows of a [`Block`].
pub const MAX_ROWS: usize = 192;
/// The sums that are finished together, which stay in L1.
const SUMS: usize = 3072;
/// The most columns of those.
const WIDTH: usize = 4 * LANES;
/// The height of a full tile.
const TILE_ROWS: usize = 6;

/// Room for sums, which are the bits of `i32` or of `f32`.
#[repr(align(64))]
struct Sums([f32; SUMS]);

/// What [`Block::compute`] works in.
#[repr(C, align(64))]
struct Rooms {
    sums: Sums,
    /// The sums of the left rows alone.
    totals: Sums,
    bytes: [u8; SUMS],
}

/// The bytes of scratch that [`Block::compute`] needs.
pub const BLOCK_SCRATCH: usize = size_of::<Rooms>() + align_of::<Rooms>();

/// Some rows of a product.
#[derive(Debug)]
pub struct Block<'a> {
    pub left: Left<'a>,
    /// The left operand's zero point, as [`Staging::zero`] gives it.
    pub zero: i32,
    pub panels: &'a Panels,
    /// The first column, which is a multiple of 16, and how many there are. Everything but the
    /// panels counts its columns from that one.
    pub columns: [usize; 2],
    pub finish: Finish<'a>,
    pub out: Lines<'a>,
    pub residuals: [Option<Lines<'a>>; 2],
}

impl Block<'_> {
    /// # Safety
    /// For each row and column, `out` has a writable element of the output's type, and the
    /// residuals a readable one. The left operand's offsets ascend.
    ///
    /// # Panics
    /// If the left operand, the columns or the scratch do not suit the panels.
    pub unsafe fn compute(&self, scratch: &mut [u8]) {
        // SAFETY: any bits are valid floats and bytes.
        let rooms = &mut unsafe { scratch.align_to_mut::<Rooms>() }.1[0];
        let (Self { left, panels, .. }, [first, count]) = (self, self.columns);
        let (rows, is_depthwise) = (left.rows.len(), left.depthwise_step.is_some());
        assert!(rows <= MAX_ROWS && first.is_multiple_of(LANES));
        assert!(first <= panels.columns && count <= panels.columns - first);
        left.check(panels, count);
        // Each channel of a depthwise block has its own totals.
        let most = if is_depthwise && panels.ones.is_some() { LANES } else { WIDTH };
        for column in (0..count).step_by(most) {
            let (own, lanes) = (first + column, most.min(count - column));
            let (width, mut starts) = (lanes.next_multiple_of(LANES), [0; WIDTH]);
            for (start, sum) in starts.iter_mut().zip(panels.sums.iter().skip(own)) {
                *start = sum.wrapping_mul(-self.zero);
            }
            if let Some(ones) = panels.ones.as_ref().filter(|_| column == 0 || is_depthwise) {
                let totals = &mut rooms.totals.0[..rows * LANES];
                // SAFETY: the left operand was checked, and the ones have the depth of the panels.
                unsafe { left.multiply(0..rows, column, (panels, ones), &[0; LANES], totals) };
            }
            for tiles in even_parts(rows.div_ceil(TILE_ROWS), SUMS / width / TILE_ROWS) {
                let part = tiles.start * TILE_ROWS..rows.min(tiles.end * TILE_ROWS);
                let (sums, right) = (&mut rooms.sums.0[..part.len() * width], panels.from(own));
                // SAFETY: the left operand and the columns were checked.
                unsafe {
                    left.multiply(part.clone(), column, (panels, right), &starts[..width], sums)
                };
                if panels.ones.is_some() {
                    let (zeros, totals) =
                        (&panels.zeros[own..][..width], &rooms.totals.0[part.start * LANES..]);
                    finish::subtract_zeros(panels.isa, sums, zeros, totals);
                }
                // SAFETY: the caller vouches for these rows and columns.
                unsafe { self.finish(part, column..column + lanes, sums, &mut rooms.bytes) };
            }
        }
    }
}
