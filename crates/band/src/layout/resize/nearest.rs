//! The resize that only moves elements.
//!
//! Each output row comes from one input row. If an earlier output row came from the same one, it is
//! simply copied. Otherwise its pixels are gathered by their indices or, where the width grows by a
//! whole factor, repeated by quicker loops.

use bandwise_storage::Element;
use smallvec::SmallVec;

use super::Request;
use crate::axes::COLUMNS;
use crate::layout::blocks::block_runs;
use crate::layout::plane::{Batch, BatchMut, Line, PlaneShape};

/// An output of more bytes than this is taken to outgrow a worker's share of the cache.
const MAX_CACHED_BYTES: usize = 8 << 20;
/// The shortest row that is written with non-temporal stores. For a shorter one, the fence after
/// the stores costs more than they save.
const MIN_STREAMED_ROW_BYTES: usize = 8192;
/// How many rows ahead the output is prefetched.
const PREFETCH_ROWS: usize = 2;

/// Consecutive input columns that are each repeated equally often.
#[derive(Clone, Copy)]
struct RepeatedColumns {
    /// The first column in the input view.
    input_start: usize,
    /// The first column in the output view.
    output_start: usize,
    /// The number of input columns.
    len: usize,
    times: usize,
}

/// One row of a view, from one channel on.
#[derive(Clone, Copy)]
struct Row {
    image: usize,
    channel: usize,
    row: usize,
}

impl Row {
    /// The index of the row's first channel at a column.
    #[inline(always)]
    fn index(self, column: usize) -> [usize; 4] {
        [self.image, self.channel, self.row, column]
    }
}

struct Nearest<'a, T> {
    input: Batch<'a, T>,
    output: BatchMut<'a, T>,
    /// The row and the column of the whole input at which its view starts.
    input_origin: [usize; 2],
    /// The row of the whole input behind each row of the output view.
    source_rows: &'a [u32],
    /// The column of the whole input behind each column of the output view.
    source_columns: &'a [u32],
    /// The `source_columns` as runs of repeated columns, if the width grows by a whole factor.
    repeated_columns: Option<SmallVec<[RepeatedColumns; 3]>>,
    /// The number of channels that are moved together.
    group_channels: usize,
    /// Whether copied rows are written with non-temporal stores, which bypass the cache.
    is_streaming: bool,
}

/// Computes a request whose axes both have one tap.
pub(super) fn compute<T: Element>(
    request: &Request<'_>,
    input: Batch<'_, T>,
    output: BatchMut<'_, T>,
) {
    let [images, channels, height, width] = output.layout().shape;
    let group_channels = if output.layout().is_interleaved() { channels } else { 1 };
    let row_bytes = width * group_channels * size_of::<T>();
    let all_bytes = images * channels * height * width * size_of::<T>();

    let mut nearest = Nearest {
        input,
        output,
        input_origin: request.input_origin,
        source_rows: request.row_taps.indices(request.rows.clone()),
        source_columns: request.column_taps.indices(request.columns.clone()),
        repeated_columns: repeated_columns(request),
        group_channels,
        is_streaming: row_bytes >= MIN_STREAMED_ROW_BYTES && all_bytes > MAX_CACHED_BYTES,
    };
    for image in 0..images {
        for channel in (0..channels).step_by(group_channels) {
            nearest.compute_channels(image, channel);
        }
    }
}

/// The request's columns as runs, if the width grows by a whole factor. The first and the last
/// input column may have fewer copies than the others.
fn repeated_columns(request: &Request<'_>) -> Option<SmallVec<[RepeatedColumns; 3]>> {
    let factor = request.column_taps.repeats?;
    let [_, left] = request.input_origin;
    let runs = block_runs(request.columns.clone(), factor).map(|run| RepeatedColumns {
        input_start: run.blocks.start - left,
        output_start: run.blocks.start * factor + run.phases.start - request.columns.start,
        len: run.blocks.len(),
        times: run.phases.len(),
    });
    Some(runs.collect())
}

impl<T: Element> Nearest<'_, T> {
    /// Computes every row of one group of channels of one image.
    #[inline(always)]
    fn compute_channels(&mut self, image: usize, channel: usize) {
        let source_rows = self.source_rows;
        let [top, _] = self.input_origin;

        // The latest output row that was made from the input, and not by copying.
        let mut original_row = 0;
        for (row, &source_row) in source_rows.iter().enumerate() {
            let target = Row { image, channel, row };
            self.prefetch(Row { row: row + PREFETCH_ROWS, ..target });

            if row > 0 && source_rows[original_row] == source_row {
                self.copy_earlier_row(target, row - original_row);
            } else {
                self.resize_row(Row { row: source_row as usize - top, ..target }, target);
                original_row = row;
            }
        }
    }

    /// Prefetches an output row other than the first, unless it will be written with non-temporal
    /// stores.
    #[inline(always)]
    fn prefetch(&self, target: Row) {
        let will_be_streamed = self.is_streaming
            && self.source_rows.get(target.row) == self.source_rows.get(target.row - 1);
        if !will_be_streamed {
            self.output.prefetch(target.index(0), self.source_columns.len() * self.group_channels);
        }
    }

    #[inline(always)]
    fn copy_earlier_row(&mut self, target: Row, rows_above: usize) {
        let shape = PlaneShape::pixels(self.source_columns.len(), self.group_channels);
        let (earlier, mut plane) =
            self.output.earlier_row_and_plane(target.index(0), rows_above, shape);
        if self.is_streaming {
            plane.stream_from(earlier);
        } else {
            plane.copy_from(earlier);
        }
    }

    /// Makes an output row from an input row.
    #[inline(always)]
    fn resize_row(&mut self, source: Row, target: Row) {
        let Self { input, output, source_columns, repeated_columns, group_channels, .. } = self;
        let [_, left] = self.input_origin;
        let pixels = |len: usize| PlaneShape::pixels(len, *group_channels);

        let Some(runs) = repeated_columns else {
            let whole_row = input.plane(source.index(0), pixels(input.layout().shape[COLUMNS]));
            let mut plane = output.plane(target.index(0), pixels(source_columns.len()));
            plane.gather_from(whole_row, source_columns, left);
            return;
        };

        for &RepeatedColumns { input_start, output_start, len, times } in runs.iter() {
            let read_from = source.index(input_start);
            let write_from = target.index(output_start);
            if *group_channels == 1 {
                // Each item is one value's copies, which the input gives with a stride of zero.
                let values = Line::along(COLUMNS, len);
                let copies = Line::along(COLUMNS, times);
                let read = PlaneShape { items: values, elements: copies.step(0) };
                let written = PlaneShape { items: values.step(times), elements: copies };
                output.plane(write_from, written).copy_from(input.plane(read_from, read));
                continue;
            }

            let source_pixels = input.plane(read_from, pixels(len));
            let mut plane = output.plane(write_from, pixels(len * times));
            if times == 1 {
                plane.copy_from(source_pixels);
            } else if plane.can_repeat(&source_pixels) {
                plane.repeat_from(source_pixels, times);
            } else {
                let indices = &source_columns[output_start..][..len * times];
                plane.gather_from(source_pixels, indices, left + input_start);
            }
        }
    }
}
