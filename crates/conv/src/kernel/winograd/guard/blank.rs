//! Suspect tiles whose only fault is that some outputs are *blank*: their whole windows are zero.
//!
//! A relu or a mask can leave many such outputs. Their sums are exactly zero, so the tile may take
//! Winograd's method for its other outputs, and the blank ones are overwritten afterwards.

use std::ops::Range;

use bandwise_matmul::kernel::{Block, Epilogue, multiply_f32};
use bandwise_simd::{Kernel, Simd};
use smallvec::SmallVec;

use super::{Guard, LEAST_SHARE};
use crate::geometry::{HORIZONTAL, VERTICAL};
use crate::job::{Job, Raster};
use crate::kernel::winograd::batch::TileSet;
use crate::scheme::TILE;

/// The most rows or columns of the input under a tile, which a 7×7 kernel has with a stride of 2.
const MAX_INPUT_SIDE: usize = 13;

/// Some tiles of a batch, with their blank outputs.
#[derive(Default)]
pub(in crate::kernel::winograd) struct Blanks(SmallVec<[BlankOutputs; u64::BITS as usize]>);

/// The blank outputs of one tile.
struct BlankOutputs {
    /// The row and the column of the tile's first output.
    corner: [usize; 2],
    /// A bit for each of the tile's outputs, in row-major order.
    is_blank: u16,
}

impl Blanks {
    /// Lists those of a guard's `suspects` whose other outputs all pass its test, in place of any
    /// earlier tiles. Returns the tiles that are still suspect.
    #[inline]
    pub(in crate::kernel::winograd) fn find(
        &mut self,
        job: &Job<'_>,
        guard: Guard<'_>,
        suspects: TileSet,
    ) -> TileSet {
        self.0.clear();
        if suspects.is_empty() {
            return suspects;
        }
        job.isa.run(Search { guard, suspects, blanks: self })
    }

    /// Overwrites the blank outputs in the job's region with the epilogue of a sum of zero.
    ///
    /// # Safety
    /// The job is valid.
    pub(in crate::kernel::winograd) unsafe fn write(&self, job: &Job<'_>) {
        for tile in &self.0 {
            let out = tile.pointers(job, &job.out);
            let out: SmallVec<[_; TILE * TILE]> =
                out.iter().map(|pixel| pixel.cast_mut()).collect();
            let residual = job.residual.map(|raster| tile.pointers(job, &raster));
            let residual_after = job.residual_after.map(|raster| tile.pointers(job, &raster));
            let no_products = Block {
                left: &[],
                segments: &[],
                right: job.layer.filter.zeros.as_ptr(),
                panel_stride: 0,
                out: &out,
                columns: job.channels.len(),
                resume: false,
                prefetcher: None,
                epilogue: Epilogue {
                    bias: job.layer.bias.map(|bias| &bias[job.channels.clone()]),
                    residual: residual.as_deref(),
                    activation: job.layer.activation,
                    residual_after: residual_after.as_deref(),
                },
            };
            // SAFETY: a block without segments reads neither operand, and the pixels are the job's.
            unsafe { multiply_f32(job.isa, &no_products) };
        }
    }
}

impl BlankOutputs {
    /// The addresses in a raster of those outputs that lie in the job's region.
    fn pointers(&self, job: &Job<'_>, raster: &Raster) -> SmallVec<[*const f32; TILE * TILE]> {
        let [top, left] = self.corner;
        let mut pointers = SmallVec::new();
        for place in 0..TILE * TILE {
            let row = top + place / TILE;
            let column = left + place % TILE;
            let is_in_region = job.rows.contains(&row) && job.columns.contains(&column);
            if self.is_blank & (1 << place) != 0 && is_in_region {
                pointers.push(raster.pixel(row, column as isize));
            }
        }
        pointers
    }
}

/// The search among some tiles of a guard's batch, as a kernel. It returns those that stay suspect.
struct Search<'a> {
    guard: Guard<'a>,
    suspects: TileSet,
    blanks: &'a mut Blanks,
}

impl Kernel for Search<'_> {
    type Output = TileSet;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> TileSet {
        let mut still_suspect = TileSet::default();
        for run in self.guard.batch.runs_of(self.suspects) {
            let [top, left] = self.guard.batch.output_corner(&run);
            for index in 0..run.columns.len() {
                let corner = [top, left + index * TILE];
                // SAFETY: this is a tile of the batch.
                match unsafe { blank_outputs(&self.guard, simd, corner) } {
                    Some(outputs) => self.blanks.0.push(outputs),
                    None => still_suspect.insert(run.offset + index),
                }
            }
        }
        still_suspect
    }
}

/// The blank outputs of the tile whose first output is at `corner`, if all its others pass the
/// guard's test.
///
/// # Safety
/// The tile is one of the guard's batch.
#[inline(always)]
unsafe fn blank_outputs<S: Simd>(
    guard: &Guard<'_>,
    simd: S,
    corner: [usize; 2],
) -> Option<BlankOutputs> {
    let [top, left] = corner;
    let rows = guard.inputs_of(VERTICAL, top..top + TILE);
    let columns = guard.inputs_of(HORIZONTAL, left..left + TILE);
    // SAFETY: these are the pixels under the tile.
    let largest = unsafe { guard.largest_magnitude(simd, &rows, &columns) };
    // This also holds wherever a weight is not finite, and so would turn a zero into NaN.
    if largest >= guard.overflow_limit {
        return None;
    }

    let mut large = PixelSet::empty([rows.start, columns.start]);
    let mut nonzero = PixelSet::empty([rows.start, columns.start]);
    for row in rows {
        for column in columns.clone() {
            // SAFETY: this is a pixel of the image under the tile.
            unsafe {
                if guard.pixel_exceeds(simd, row, column, largest * LEAST_SHARE) {
                    large.insert(row, column);
                    nonzero.insert(row, column);
                } else if guard.pixel_exceeds(simd, row, column, 0.0) {
                    nonzero.insert(row, column);
                }
            }
        }
    }

    let [height, width] = guard.layer.output;
    let mut is_blank = 0;
    for row in top..height.min(top + TILE) {
        for column in left..width.min(left + TILE) {
            let window_rows = guard.inputs_of(VERTICAL, row..row + 1);
            let window_columns = guard.inputs_of(HORIZONTAL, column..column + 1);
            let middle_rows = guard.middle_of(VERTICAL, row);
            let middle_columns = guard.middle_of(HORIZONTAL, column);
            if !nonzero.meets(window_rows, window_columns) {
                is_blank |= 1 << ((row - top) * TILE + column - left);
            } else if !large.meets(middle_rows, middle_columns) {
                return None;
            }
        }
    }
    Some(BlankOutputs { corner, is_blank })
}

/// Some of the pixels of the image that lie under a tile.
struct PixelSet {
    top: usize,
    left: usize,
    /// A bit for each column of each row.
    rows: [u16; MAX_INPUT_SIDE],
}

impl PixelSet {
    #[inline(always)]
    fn empty([top, left]: [usize; 2]) -> Self {
        Self { top, left, rows: [0; MAX_INPUT_SIDE] }
    }

    #[inline(always)]
    fn insert(&mut self, row: usize, column: usize) {
        self.rows[row - self.top] |= 1 << (column - self.left);
    }

    /// Whether the set has any pixel of a rectangle under the tile.
    #[inline(always)]
    fn meets(&self, mut rows: Range<usize>, columns: Range<usize>) -> bool {
        let mask = ((1 << columns.len()) - 1) << (columns.start - self.left);
        rows.any(|row| self.rows[row - self.top] & mask != 0)
    }
}
