//! The low-precision product of two matrices: it stages and multiplies one block of rows at a time.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_simd::dot::TILE;
use bandwise_simd::dot::short_sums::STRIPE_ROWS;
use bandwise_view::{DynView, DynViewMut};

use super::WORD_BYTES;
use super::amx::TILE_PAIR_ROWS;
use super::block::{Lines, MAX_ROWS, Results, StagedBlock};
use super::compute::block_scratch_len;
use super::finish::Finish;
use super::left::{Left, Words};
use super::microkernel::TILE_ROWS;
use super::panels::Panels;
use super::staging::{Source, Staging};
use crate::error::{Error, require};
use crate::kernel::{CACHE_LINE, even_parts_in_units};

/// The bytes of a block's staged rows, which stay in L2.
const STAGED_BYTES: usize = 192 << 10;
/// The bytes of a block's staged rows with AMX. It uses weights faster than memory gives them, and
/// comes with an L2 of 2 MiB.
const AMX_STAGED_BYTES: usize = 768 << 10;
/// The rows that repay the reading of the weights. A block of long rows grows to this many.
const ENOUGH_ROWS: usize = 108;
/// The bytes up to which a block grows towards [`ENOUGH_ROWS`].
const MAX_STAGED_BYTES: usize = 1280 << 10;
/// The fewest rows of a block, however long they are.
const MIN_ROWS: usize = 12;

/// The bytes of scratch that a [`MatrixProduct`] of up to `rows` rows needs.
pub fn matrix_scratch_len(panels: &Panels, rows: usize) -> usize {
    let height = BlockHeight::new(panels);
    let mut staged_rows = rows.min(height.max_tiles * height.tile_rows);
    if panels.has_tiles() {
        // AMX reads whole tiles.
        staged_rows = staged_rows.next_multiple_of(TILE);
    }
    block_scratch_len(panels) + staged_rows * row_pitch(panels)
}

/// The bytes from one staged row to the next. An odd number of cache lines keeps the rows in
/// different sets of the cache.
fn row_pitch(panels: &Panels) -> usize {
    let lines = (WORD_BYTES * panels.run_steps).div_ceil(CACHE_LINE);
    let odd_lines = lines | 1;
    odd_lines * CACHE_LINE
}

/// The most rows of a block, as a number of the kernel's tiles.
struct BlockHeight {
    /// The rows that the kernel multiplies together.
    tile_rows: usize,
    max_tiles: usize,
}

impl BlockHeight {
    fn new(panels: &Panels) -> Self {
        if panels.outliers.is_some() {
            // Each stripe reads all the weights, so nothing is gained by staging more.
            return Self { tile_rows: TILE_ROWS, max_tiles: STRIPE_ROWS / TILE_ROWS };
        }
        let tile_rows = if panels.has_tiles() { TILE_PAIR_ROWS } else { TILE_ROWS };
        let staged_bytes = if panels.has_tiles() { AMX_STAGED_BYTES } else { STAGED_BYTES };
        let pitch = row_pitch(panels);

        let cached_tiles = staged_bytes / pitch / tile_rows;
        let wanted_rows = (MAX_STAGED_BYTES / pitch).clamp(MIN_ROWS, ENOUGH_ROWS);
        let max_tiles = cached_tiles.clamp(wanted_rows.div_ceil(tile_rows), MAX_ROWS / tile_rows);
        Self { tile_rows, max_tiles }
    }
}

/// The product of a matrix and some columns of packed weights, whose depth is a single run.
#[derive(Debug)]
pub struct MatrixProduct<'a> {
    /// The left operand, `[rows, depth]`. It is int8 for int8 weights, and `f32` for `bf16` ones.
    pub left: DynView<'a>,
    /// The zero point of the left operand.
    pub zero_point: i32,
    /// The weights.
    pub panels: &'a Panels,
    /// The first column of the weights to multiply by, which is a multiple of 16. The output's
    /// shape says how many there are.
    pub first_column: usize,
    /// The steps that turn a sum into a result, with a scale and a bias for just those columns.
    pub finish: Finish<'a>,
    /// A matrix of the output's shape and type, added before the activation.
    pub residual: Option<DynView<'a>>,
    /// A matrix of the output's shape and type, added after the activation.
    pub residual_after: Option<DynView<'a>>,
}

impl MatrixProduct<'_> {
    /// Overwrites `out` with the result.
    ///
    /// # Errors
    /// If the shapes or the types do not fit together, or `scratch` is shorter than
    /// [`matrix_scratch_len`].
    pub fn compute(&self, out: DynViewMut<'_>, scratch: &mut [u8]) -> Result<(), Error> {
        let staging = Staging::new(self.panels, self.left.element_type(), self.zero_point)?;
        let out = out.view();
        let [rows, columns] = self.check_result(&out)?;
        let given = scratch.len();
        let needed = matrix_scratch_len(self.panels, rows);
        require!(given >= needed, "the scratch has {given} bytes, but {needed} are needed");
        if columns == 0 {
            return Ok(());
        }

        let (staged, block_scratch) = scratch.split_at_mut(needed - block_scratch_len(self.panels));
        let height = BlockHeight::new(self.panels);
        for block_rows in even_parts_in_units(rows, height.tile_rows, height.max_tiles) {
            // SAFETY: these rows are in every view, and the shapes and the types were checked.
            // `out` is the view of a `DynViewMut`.
            unsafe {
                let left = self.stage_rows(staging, &block_rows, staged);
                self.compute_block(staging, left, block_rows.start, &out, block_scratch);
            }
        }
        Ok(())
    }

    /// Checks that the output and the residuals fit the operands, and returns their shape.
    fn check_result(&self, out: &DynView<'_>) -> Result<[usize; 2], Error> {
        let left_shape = self.left.shape();
        let out_shape = out.shape();
        let (&[left_rows, left_depth], &[rows, columns]) = (left_shape, out_shape) else {
            let message = format!("{left_shape:?} and {out_shape:?} must both be matrices");
            return Err(Error::Invalid(message));
        };

        let [depth, all_columns] = self.panels.shape();
        let has_columns = self.first_column.is_multiple_of(LANES)
            && self.first_column <= all_columns
            && columns <= all_columns - self.first_column;
        require!(
            left_rows == rows && left_depth == depth && has_columns,
            "{left_shape:?} times [{depth}, {all_columns}] does not give {out_shape:?}"
        );

        let fits = |view: &DynView<'_>| {
            view.shape() == out_shape && self.finish.admits(view.element_type())
        };
        require!(
            fits(out)
                && self.residual.as_ref().is_none_or(fits)
                && self.residual_after.as_ref().is_none_or(fits),
            "the result or a residual does not fit"
        );
        Ok([rows, columns])
    }

    /// Stages some rows of the left operand, as a single line.
    ///
    /// # Safety
    /// The left operand is a matrix of the panels' depth and has these rows. `staging` was made
    /// for its type.
    unsafe fn stage_rows<'staged>(
        &self,
        staging: Staging,
        rows: &Range<usize>,
        staged: &'staged mut [u8],
    ) -> Left<'staged> {
        let [depth, _] = self.panels.shape();
        let pitch = row_pitch(self.panels);
        let element_size = staging.lane.size();
        let strides = self.left.layout().strides();
        let source = Source {
            first: Rows::of(&self.left, rows.start).first,
            rows: rows.len(),
            row_stride: strides[0],
            columns: depth,
            column_stride: strides[1],
        };
        // SAFETY: the caller vouches for the rows and for their type.
        unsafe { staging.copy(source, staged, pitch / element_size) };

        // The weights of the padding are zero, but that would not hide a stale NaN.
        let padding = depth * element_size..WORD_BYTES * self.panels.run_steps;
        for row in staged.chunks_mut(pitch) {
            row[padding.clone()].fill(0);
        }

        Left {
            data: staged,
            lines: 1,
            line_step: 0,
            rows_per_line: rows.len(),
            row_step: pitch,
            // There is one run, or none if the depth is 0.
            runs: &[0][..self.panels.runs],
            words: Words::Shared,
        }
    }

    /// Computes the staged rows into the output, from `first_row` down.
    ///
    /// # Safety
    /// `out` has passed [`check_result`](Self::check_result), has these rows, and is writable.
    unsafe fn compute_block(
        &self,
        staging: Staging,
        left: Left<'_>,
        first_row: usize,
        out: &DynView<'_>,
        scratch: &mut [u8],
    ) {
        let out_rows = Rows::of(out, first_row);
        let residual = self.residual.as_ref().map(|view| Rows::of(view, first_row));
        let residual_after = self.residual_after.as_ref().map(|view| Rows::of(view, first_row));
        let block = StagedBlock {
            left,
            zero_point: staging.zero_point(),
            panels: self.panels,
            columns: self.first_column..self.first_column + out.shape()[1],
            results: Results {
                finish: self.finish,
                out: out_rows.as_lines(),
                residual: residual.as_ref().map(Rows::as_lines),
                residual_after: residual_after.as_ref().map(Rows::as_lines),
            },
        };
        // SAFETY: the lines are rows of views whose shapes and types were checked.
        unsafe { block.compute(scratch) };
    }
}

/// The addresses of a matrix, from one of its rows down.
struct Rows {
    first: *mut u8,
    /// The bytes from one row to the next.
    row_step: isize,
    /// The elements from one column to the next.
    column_stride: isize,
}

impl Rows {
    fn of(matrix: &DynView<'_>, first_row: usize) -> Self {
        let strides = matrix.layout().strides();
        let row_step = strides[0].wrapping_mul(matrix.element_type().size() as isize);
        let first = matrix.first().wrapping_offset(row_step.wrapping_mul(first_row as isize));
        Self { first, row_step, column_stride: strides[1] }
    }

    /// Describes the rows as a single line.
    fn as_lines(&self) -> Lines<'_> {
        Lines {
            starts: std::slice::from_ref(&self.first),
            row_step: self.row_step,
            column_stride: self.column_stride,
        }
    }
}
