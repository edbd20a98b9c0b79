//! Computing a pool as two sweeps: a vertical one into a small buffer, and a horizontal one from
//! there into the output. A window of `h` by `w` then costs `h + w` steps and not `h * w`.
//!
//! Ranges of rows and columns are counted in the whole image, and not in the views.

use std::ops::Range;

use bandwise_simd::LANES;
use bandwise_view::Window;

use super::{Pool, Region};
use crate::block::{Block, BlockMut, ROW_MAJOR, for_each_block};
use crate::erased::{Input, Output};
use crate::fold::{Fold, Prefetch, Taps, Windows};
use crate::nest::{pieces, relative_to};
use crate::number::Arithmetic;
use crate::segments::{Segment, segments};
use crate::stack::with_buffer;

// The axes of a block.
const CHANNELS: usize = 0;
const ROWS: usize = 1;
const COLUMNS: usize = 2;

/// The order of a channels-last block's axes, from the slowest to the fastest.
const CHANNELS_LAST: [usize; 3] = [ROWS, COLUMNS, CHANNELS];

/// The elements that a tile keeps between the two sweeps: few enough for the L1 cache.
const TILE_ELEMENTS: usize = 4096;
/// The most columns that a window may span. It is also the buffer's capacity, since a tile grows
/// beyond [`TILE_ELEMENTS`] where one window needs more.
pub(super) const WIDEST_WINDOW: usize = 16384;

/// A checked pool of a region, with the fold for its element type.
pub(super) struct Sweeps<'a, T> {
    pub(super) pool: &'a Pool,
    pub(super) fold: &'a dyn Fold<T>,
    pub(super) region: Region,
}

/// The input of the horizontal sweep.
#[derive(Clone, Copy)]
struct PooledRows<'a, T> {
    block: Block<'a, T>,
    /// The column of the whole input at which the block starts.
    first_column: usize,
    /// The number of input rows that each element counts for in an average.
    counted_rows: usize,
}

impl<T: Arithmetic> Sweeps<'_, T> {
    /// Pools the last two axes of `input` into `output`, which is not empty.
    pub(super) fn compute(&self, input: Input<'_>, output: Output<'_>) {
        let rank = input.shape().len();
        for_each_block::<T>(input, output, &[rank - 2, rank - 1], &mut |input, output| {
            if self.pool.pools_rows() {
                self.pool_in_tiles(input, output);
            } else {
                self.pool_columns_only(input, output);
            }
        });
    }

    /// The rows of the whole output that a block of it holds.
    fn output_rows(&self, output: &BlockMut<'_, T>) -> Range<usize> {
        let origin = self.region.rows.output_origin;
        origin..origin + output.shape()[ROWS]
    }

    /// The columns of the whole output that a block of it holds.
    fn output_columns(&self, output: &BlockMut<'_, T>) -> Range<usize> {
        let origin = self.region.columns.output_origin;
        origin..origin + output.shape()[COLUMNS]
    }

    /// The input columns that some output columns need.
    fn needed_columns(&self, columns: &Range<usize>) -> Range<usize> {
        self.pool.column_window.input_range(columns.clone(), self.region.columns.input_len)
    }

    /// The number of a segment's taps that an average divides by.
    fn counted_taps(&self, segment: &Segment) -> usize {
        if self.pool.count_padding { segment.padded_taps } else { segment.taps.len() }
    }

    /// Runs just the horizontal sweep, straight from the input.
    fn pool_columns_only(&self, input: Block<'_, T>, output: BlockMut<'_, T>) {
        let rows = relative_to(self.region.rows.input_origin, &self.output_rows(&output));
        let input = PooledRows {
            block: input.narrow(ROWS, rows),
            first_column: self.region.columns.input_origin,
            counted_rows: 1,
        };
        self.sweep_horizontally(input, self.output_columns(&output), output);
    }

    /// Runs both sweeps on one tile of the output after another.
    fn pool_in_tiles(&self, input: Block<'_, T>, mut output: BlockMut<'_, T>) {
        let tiling = self.choose_tiling(&input, &output);
        let all_channels = 0..output.shape()[CHANNELS];
        with_buffer::<T, WIDEST_WINDOW, _>(tiling.buffer_len(), |buffer| {
            for channels in pieces(all_channels, tiling.channels) {
                let input = input.narrow(CHANNELS, channels.clone());
                self.pool_channels(&tiling, input, output.narrow(CHANNELS, channels), buffer);
            }
        });
    }

    /// Runs both sweeps on every tile of as many channels as one tile has.
    fn pool_channels(
        &self,
        tiling: &Tiling,
        input: Block<'_, T>,
        mut output: BlockMut<'_, T>,
        buffer: &mut [T],
    ) {
        let channels = output.shape()[CHANNELS];
        let all_rows = self.output_rows(&output);
        let all_columns = self.output_columns(&output);
        for segment in segments(self.pool.row_window, self.region.rows.input_len, all_rows.clone())
        {
            let counted_rows = self.counted_taps(&segment);
            for rows in pieces(segment.outputs.clone(), tiling.rows) {
                let windows = segment.windows(ROWS, rows.start, self.region.rows.input_origin);
                let mut output = output.narrow(ROWS, relative_to(all_rows.start, &rows));
                for columns in pieces(all_columns.clone(), tiling.columns) {
                    let needed = self.needed_columns(&columns);
                    let shape = [channels, rows.len(), needed.len()];
                    let mut pooled = BlockMut::dense(buffer, shape, tiling.buffer_order);
                    self.sweep_vertically(tiling, input, windows, &needed, pooled.reborrow());

                    let block = pooled.into_block();
                    let pooled = PooledRows { block, first_column: needed.start, counted_rows };
                    let output = output.narrow(COLUMNS, relative_to(all_columns.start, &columns));
                    self.sweep_horizontally(pooled, columns, output);
                }
            }
        }
    }

    /// Folds `windows` of rows, in some `columns` of the input.
    #[inline]
    fn sweep_vertically(
        &self,
        tiling: &Tiling,
        input: Block<'_, T>,
        windows: Windows,
        columns: &Range<usize>,
        output: BlockMut<'_, T>,
    ) {
        if columns.is_empty() {
            return;
        }
        let input = input.narrow(COLUMNS, relative_to(self.region.columns.input_origin, columns));
        let mut taps = Taps::new(input, windows, None, output);
        taps.prefetch = tiling.prefetch;
        self.fold.fold_taps(&taps);
    }

    /// Folds the windows of some output `columns`, which `output` holds, and divides any averages.
    fn sweep_horizontally(
        &self,
        input: PooledRows<'_, T>,
        columns: Range<usize>,
        mut output: BlockMut<'_, T>,
    ) {
        let input_len = self.region.columns.input_len;
        for segment in segments(self.pool.column_window, input_len, columns.clone()) {
            let windows = segment.windows(COLUMNS, segment.outputs.start, input.first_column);
            let output = output.narrow(COLUMNS, relative_to(columns.start, &segment.outputs));
            let mut taps = Taps::new(input.block, windows, None, output);
            taps.prefetch = Prefetch::Output;
            if self.pool.is_average() {
                let count = input.counted_rows as i128 * self.counted_taps(&segment) as i128;
                taps.divisor = Some(T::cast_from_i128(count));
            }
            self.fold.fold_taps(&taps);
        }
    }

    /// Chooses tiles that fill the buffer, starting with the axis that is fastest in the input.
    fn choose_tiling(&self, input: &Block<'_, T>, output: &BlockMut<'_, T>) -> Tiling {
        let [all_channels, all_rows, all_columns] = output.shape();
        let window = self.pool.column_window;
        let whole_span = self.needed_columns(&self.output_columns(output)).len().max(1);
        let strides = input.strides();
        let is_channels_last =
            all_channels > 1 && strides[CHANNELS].unsigned_abs() < strides[COLUMNS].unsigned_abs();

        // The number of elements that the buffer holds for each column of a row.
        let pixel_len = if is_channels_last {
            all_channels.min(most_inner_channels(window, whole_span))
        } else {
            1
        };
        let widest_span = (TILE_ELEMENTS / pixel_len).max(window.extent());
        let span = whole_span.min(widest_span);
        let columns = if span == whole_span {
            all_columns
        } else {
            let last_window_start = span - window.extent();
            last_window_start / window.stride + 1
        };
        let rows = all_rows.min(TILE_ELEMENTS / (pixel_len * span)).max(1);
        let channels = if is_channels_last {
            pixel_len
        } else {
            all_channels.min(TILE_ELEMENTS / (rows * span)).max(1)
        };

        // Prefetch what the next tile is the first to read. Each output row brings in a stride's
        // worth of input rows, which are its window's last taps.
        let last_taps = self.pool.row_window.stride;
        let next_tile_is_below = columns == all_columns;
        let distance = if next_tile_is_below {
            strides[ROWS].wrapping_mul(rows.wrapping_mul(last_taps) as isize)
        } else {
            strides[COLUMNS].wrapping_mul(span as isize)
        };

        Tiling {
            channels,
            rows,
            columns,
            span,
            buffer_order: if is_channels_last { CHANNELS_LAST } else { ROW_MAJOR },
            prefetch: Prefetch::Input { last_taps, distance },
        }
    }
}

/// The most channels in a tile of a channels-last image, whose output needs `whole_span` columns.
///
/// Neighbouring tiles repeat the vertical sweep where they overlap. So a tile gives up channels
/// rather than be only a few windows wide.
fn most_inner_channels(window: Window, whole_span: usize) -> usize {
    const LEAST_WINDOWS_ACROSS: usize = 8;

    let least_span = whole_span.min(window.extent().saturating_mul(LEAST_WINDOWS_ACROSS));
    let fitting = TILE_ELEMENTS / least_span;
    if fitting >= LANES { fitting / LANES * LANES } else { fitting.max(1) }
}

/// How much of the output goes through the buffer at a time, and how.
struct Tiling {
    channels: usize,
    rows: usize,
    columns: usize,
    /// The most input columns that a tile's output columns need.
    span: usize,
    /// The order of the buffer's axes, which follows the input's.
    buffer_order: [usize; 3],
    /// What the vertical sweep prefetches.
    prefetch: Prefetch,
}

impl Tiling {
    fn buffer_len(&self) -> usize {
        self.channels * self.rows * self.span
    }
}
