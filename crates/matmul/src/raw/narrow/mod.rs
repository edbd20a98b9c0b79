//! Products of bytes and of `bf16`, for matrices and convolutions alike.
//!
//! | Module | Job |
//! |---|---|
//! | `left` | Copies a block of the left operand into scratch, as the CPU's dot product takes it |
//! | `panels` | The right operand, packed once |
//! | `grid` | Where a block's rows lie |
//! | `microkernel`, `tiled` | Sums of a few rows and panels, by vectors or by AMX, left in a small buffer |
//! | `finish` | From those sums to integers, floats or bytes |
//!
//! With left values `a`, weights `w` and zero points `za` and `zw`, a sum of `(a - za)(w - zw)` is
//! `Σ a w - za Σ (w - zw) - zw Σ a`. The second term is where each sum starts, and the third takes
//! one more panel, of ones. All of it wraps, and the true sum is known to fit.

mod finish;
mod grid;
mod left;
mod matrix;
mod microkernel;
mod panels;
mod tiled;

use bandwise_simd::LANES;
pub use finish::{ByteSum, Finish, Lines, Output, Requantize};
use grid::Grid;
pub use grid::{Left, Words};
pub use left::{Interleaving, Source, Staging};
pub use matrix::{MatrixProduct, matrix_scratch_len};
pub use panels::Panels;
use tiled::{PAIR, Tiled};

use super::even_parts;

/// The most rows of a [`Block`].
pub const MAX_ROWS: usize = 512;
/// The most rows of its sums.
const MAX_SLOTS: usize = 2 * MAX_ROWS;
/// The sums that are finished together, which stay in L1.
const SUMS: usize = 3072;
/// The most columns of those.
const WIDTH: usize = 4 * LANES;
/// The height of a full tile.
const TILE_ROWS: usize = 6;

/// Room for sums, which are the bits of `i32` or of `f32`.
#[repr(align(64))]
struct Sums([f32; SUMS]);

/// What the sums of some columns start from.
#[repr(align(64))]
struct Starts([i32; WIDTH]);

/// What [`Block::compute`] works in.
#[repr(C, align(64))]
struct Rooms {
    sums: Sums,
    /// The sums of the left rows alone: one for each slot, or a vector if it is depthwise.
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
    /// residuals a readable one. The left operand's runs ascend.
    ///
    /// # Panics
    /// If the left operand, the columns or the scratch do not suit the panels.
    pub unsafe fn compute(&self, scratch: &mut [u8]) {
        // SAFETY: any bits are valid floats and bytes.
        let rooms = &mut unsafe { scratch.align_to_mut::<Rooms>() }.1[0];
        let (Self { left, panels, .. }, [first, count]) = (self, self.columns);
        let (rows, is_depthwise) = (left.lines * left.len, left.words != Words::Shared);
        assert!((1..=MAX_ROWS).contains(&rows) && first.is_multiple_of(LANES));
        assert!(first <= panels.columns && count <= panels.columns - first);
        assert!(left.holds(panels, count, left.len), "the left operand lacks what is read");
        let tiled = if is_depthwise { None } else { Tiled::new(left, panels) };
        let (grid, unit) =
            tiled.as_ref().map_or((Grid::dense(left), TILE_ROWS), |it| (it.grid, PAIR));
        // SAFETY: the left operand and the columns were checked, and the ones are a panel.
        let multiply = |slots, column, right, starts: &[i32], sums: &mut [f32]| unsafe {
            match &tiled {
                Some(tiled) => tiled.multiply(left, slots, (panels, right), starts, sums),
                None => left.multiply(slots, column, (panels, right), starts, sums),
            }
        };
        // Floats take long to sum, and memory should be kept busy all that time.
        let room = if panels.lane().is_float() { SUMS / 4 } else { SUMS };
        // Each channel of a depthwise block has its own totals.
        let most = if is_depthwise && panels.ones.is_some() { LANES } else { WIDTH };
        for column in (0..count).step_by(most) {
            let (own, lanes) = (first + column, most.min(count - column));
            let (width, mut starts) = (lanes.next_multiple_of(LANES), Starts([0; WIDTH]));
            for (start, sum) in starts.0.iter_mut().zip(panels.sums.iter().skip(own)) {
                *start = sum.wrapping_mul(-self.zero);
            }
            for units in even_parts(grid.slots().div_ceil(unit), room / width / unit) {
                let slots = units.start * unit..grid.slots().min(units.end * unit);
                let (sums, totals) = (&mut rooms.sums.0, &mut rooms.totals.0);
                match &panels.ones {
                    Some(ones) if is_depthwise => {
                        multiply(slots.clone(), column, ones, &[0; LANES], totals)
                    }
                    Some(ones) if column == 0 => {
                        multiply(slots.clone(), column, ones, &[0; LANES], sums);
                        let firsts = sums.iter().step_by(LANES);
                        totals[slots.clone()]
                            .iter_mut()
                            .zip(firsts)
                            .for_each(|(to, &from)| *to = from);
                    }
                    _ => {}
                }
                multiply(slots.clone(), column, panels.from(own), &starts.0[..width], sums);
                let sums = &mut sums[..slots.len() * width];
                if panels.ones.is_some() {
                    let totals =
                        if is_depthwise { &totals[..sums.len()] } else { &totals[slots.clone()] };
                    finish::subtract_zeros(panels.isa, sums, &panels.zeros[own..][..width], totals);
                }
                // SAFETY: the caller vouches for these rows and columns.
                unsafe {
                    self.finish((grid, slots), column..column + lanes, sums, &mut rooms.bytes)
                };
            }
        }
    }
}
