//! The loops that turn a buffer of sums into results, as a [`Finish`](super::Finish) describes.
//!
//! The outer loop takes a few vectors of columns, so that their scales and biases stay in
//! registers. The inner loop goes down the rows, and leaves the arithmetic to a [`RowFinisher`].

mod cursor;
mod finishers;

use std::ops::Range;

use bandwise_simd::int8::look_up;
use bandwise_simd::{Isa, Kernel, LANES, LARGE_REGISTER_FILE, Simd, prefetch, prefetch_to_write};

use self::cursor::{Cursor, Row};
use self::finishers::{
    AddInt8Residual, CopyInt8, CopySums, Phase, RoundToOutput, RoundToScratch, RowFinisher,
    Scaling, ToFloats,
};
use super::MAX_SUMS;
use super::block::Results;
use super::finish::{Output, Requantize};
use super::grid::Grid;
use crate::kernel::{Bounds, CACHE_LINE, even_parts};

// The values of the parameter `WHOLE` of the loops below.
const WHOLE_VECTORS: bool = true;
const PARTIAL_VECTOR: bool = false;

/// The part of a block whose sums are in the buffer.
pub(super) struct SumRegion {
    pub(super) grid: Grid,
    pub(super) slots: Range<usize>,
    /// The columns, counted from the first of the block.
    pub(super) columns: Range<usize>,
    /// Whether the sums are `f32`, from `bf16` operands, rather than `i32`.
    pub(super) are_floats: bool,
}

/// The `i32` sums of some columns of a block, which another kernel has computed.
#[derive(Debug)]
pub struct SummedBlock<'a> {
    /// The bits of the sums, as `[line][slot][column]`. The columns are padded to whole vectors.
    pub sums: &'a mut [f32],
    /// The number of lines, which is at least 1.
    pub lines: usize,
    /// The slots of each line that hold a row.
    pub rows_per_line: usize,
    /// The slots from one line to the next.
    pub pitch: usize,
    /// The columns, counted from the first of the results. There are 1 to 64 of them.
    pub columns: Range<usize>,
}

impl SummedBlock<'_> {
    /// Turns the sums into results. It may overwrite the sums.
    ///
    /// # Safety
    /// For each row and column, the output has a writable element of its type, and the residuals a
    /// readable one.
    pub unsafe fn finish(self, isa: Isa, results: &Results<'_>) {
        let grid = Grid::new(self.lines, self.rows_per_line, self.pitch);
        let width = self.columns.len().next_multiple_of(LANES);
        let mut int8_results = [0; MAX_SUMS];
        for slots in even_parts(grid.slots(), MAX_SUMS / width) {
            let sums = &mut self.sums[slots.start * width..slots.end * width];
            let region =
                SumRegion { grid, slots, columns: self.columns.clone(), are_floats: false };
            // SAFETY: the caller vouches for the results, and these are the region's sums.
            unsafe { finish(isa, results, &region, sums, &mut int8_results) };
        }
    }
}

/// Finishes the sums of a region, and writes them to the block's output.
///
/// # Safety
/// Over the region, the output is writable and the residuals are readable, with the output's type.
/// `sums` has the region's columns, padded to whole vectors, for each of its slots.
pub(super) unsafe fn finish(
    isa: Isa,
    results: &Results<'_>,
    region: &SumRegion,
    sums: &mut [f32],
    int8_results: &mut [u8],
) {
    let int8_results = &mut int8_results[..sums.len()];
    let has_contiguous_columns = results.out.column_stride == 1
        && results.residual.is_none_or(|lines| lines.column_stride == 1)
        && results.residual_after.is_none_or(|lines| lines.column_stride == 1);
    let run_phase = |phase, sums: &mut [f32], int8_results: &mut [u8]| {
        isa.run(&EpilogueKernel {
            results,
            are_sums_floats: region.are_floats,
            phase,
            grid: region.grid,
            slots: region.slots.clone(),
            columns: region.columns.clone(),
            has_contiguous_columns,
            sums: sums.as_mut_ptr(),
            int8_results: int8_results.as_mut_ptr(),
        });
    };

    match results.finish.output {
        Output::Floats(Some(activation)) if activation.bounds().is_none() => {
            run_phase(Phase::BeforeFunction, sums, int8_results);
            activation.apply_in_place(isa, sums);
            run_phase(Phase::AfterFunction, sums, int8_results);
        }
        Output::Int8(Requantize { table: Some(table), .. }) => {
            run_phase(Phase::BeforeFunction, sums, int8_results);
            look_up(isa, table, int8_results);
            run_phase(Phase::AfterFunction, sums, int8_results);
        }
        _ => run_phase(Phase::Only, sums, int8_results),
    }
}

/// One loop over the sums. Only [`finish`] makes one, and vouches for its rows and columns.
struct EpilogueKernel<'a> {
    results: &'a Results<'a>,
    are_sums_floats: bool,
    phase: Phase,
    grid: Grid,
    slots: Range<usize>,
    columns: Range<usize>,
    /// Whether the columns of the output and of the residuals follow each other in memory.
    has_contiguous_columns: bool,
    sums: *mut f32,
    int8_results: *mut u8,
}

impl Kernel for &EpilogueKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let mut column = self.columns.start;
        let end = self.columns.end;
        while column < end {
            let whole_vectors =
                if self.has_contiguous_columns { (end - column) / LANES } else { 0 };
            // SAFETY: each call takes no more whole vectors than remain, or else one partial one.
            unsafe {
                if const { S::REGISTERS >= LARGE_REGISTER_FILE } && whole_vectors >= 4 {
                    self.finish_columns::<S, 4, WHOLE_VECTORS>(simd, column);
                    column += 4 * LANES;
                } else if const { packs_two_vectors::<S>() } && whole_vectors >= 2 {
                    self.finish_columns::<S, 2, WHOLE_VECTORS>(simd, column);
                    column += 2 * LANES;
                } else if const { S::IS_TUNED } && whole_vectors >= 1 {
                    self.finish_columns::<S, 1, WHOLE_VECTORS>(simd, column);
                    column += LANES;
                } else {
                    self.finish_columns::<S, 1, PARTIAL_VECTOR>(simd, column);
                    column += LANES;
                }
            }
        }
    }
}

/// Whether two vectors are quantised together in fewer instructions than one after the other, as
/// they are by AVX2 and AVX-512.
const fn packs_two_vectors<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && S::IS_TUNED
}

impl EpilogueKernel<'_> {
    /// Finishes `VECTORS` vectors of each row, with the finisher that the output needs.
    ///
    /// # Safety
    /// `first_column` is one of the region's, and starts a vector. If `WHOLE` is true, the vectors
    /// are whole and their columns contiguous. If not, `VECTORS` is 1.
    #[inline(always)]
    unsafe fn finish_columns<S: Simd, const VECTORS: usize, const WHOLE: bool>(
        &self,
        simd: S,
        first_column: usize,
    ) {
        let results = self.results;
        let phase = self.phase;
        let columns = first_column..self.columns.end.min(first_column + VECTORS * LANES);
        let scaling = Scaling::<S, VECTORS>::load::<WHOLE>(simd, &results.finish, &columns);

        // SAFETY: the caller vouches for the columns, and each finisher has the output's type.
        unsafe {
            match results.finish.output {
                Output::Sums => self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, CopySums),
                Output::Floats(activation) => {
                    let finisher = ToFloats {
                        scaling,
                        phase,
                        are_sums_floats: self.are_sums_floats,
                        has_residual: results.residual.is_some(),
                        bounds: Bounds::of(activation),
                        has_residual_after: results.residual_after.is_some(),
                    };
                    self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, finisher);
                }
                Output::Int8(&Requantize { levels, sum, .. }) => {
                    if phase == Phase::BeforeFunction {
                        let finisher = RoundToScratch { scaling, levels };
                        self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, finisher);
                    } else if let Some(sum) = sum
                        && results.residual.is_some()
                    {
                        // With a constant phase, each loop keeps only its own values in registers.
                        if phase == Phase::Only {
                            let finisher =
                                AddInt8Residual::new(simd, scaling, Phase::Only, levels, sum);
                            self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, finisher);
                        } else {
                            let finisher = AddInt8Residual::new(
                                simd,
                                scaling,
                                Phase::AfterFunction,
                                levels,
                                sum,
                            );
                            self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, finisher);
                        }
                    } else if phase == Phase::Only {
                        let finisher = RoundToOutput { scaling, levels };
                        self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, finisher);
                    } else {
                        self.finish_rows::<S, VECTORS, WHOLE>(simd, columns, CopyInt8);
                    }
                }
            }
        }
    }

    /// Gives some columns of each row to a finisher.
    ///
    /// # Safety
    /// The columns meet the conditions of [`finish_columns`](Self::finish_columns), and the
    /// finisher is one for the output's type.
    #[inline(always)]
    unsafe fn finish_rows<S: Simd, const VECTORS: usize, const WHOLE: bool>(
        &self,
        simd: S,
        columns: Range<usize>,
        finisher: impl RowFinisher<S, VECTORS>,
    ) {
        let Results { out, residual, residual_after, .. } = *self.results;
        let sums_per_slot = self.columns.len().next_multiple_of(LANES);
        let element_size = finisher.element_size();
        let row_lines = (VECTORS * LANES * element_size).div_ceil(CACHE_LINE);
        let prefetches = WHOLE && self.phase != Phase::BeforeFunction;
        // The rows to fetch are those of the region that will be finished next.
        let rows_ahead = self.slots.len();

        for span in self.grid.spans(self.slots.clone()) {
            let out = Cursor::new(out, span, &columns, element_size);
            let offset = span.first_slot * sums_per_slot + (columns.start - self.columns.start);
            // A residual that is absent keeps the output's cursor, and is never read.
            let mut row = Row::<WHOLE> {
                sums: self.sums.wrapping_add(offset),
                int8_results: self.int8_results.wrapping_add(offset),
                out,
                residual: out,
                residual_after: out,
            };
            if let Some(lines) = residual {
                row.residual = Cursor::new(lines, span, &columns, element_size);
            }
            if let Some(lines) = residual_after {
                row.residual_after = Cursor::new(lines, span, &columns, element_size);
            }

            for _ in 0..span.rows {
                if prefetches {
                    for line in 0..row_lines {
                        prefetch_to_write(simd, row.out.cache_line_below(rows_ahead, line));
                        if residual.is_some() {
                            prefetch(row.residual.cache_line_below(rows_ahead, line));
                        }
                    }
                }
                // SAFETY: the buffers hold whole vectors for each slot, and `finish` vouches for
                // the output and the residuals.
                unsafe { finisher.finish_row(simd, row) };
                row.advance(sums_per_slot);
            }
        }
    }
}
