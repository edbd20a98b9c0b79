//! Max and average pools as two sweeps: down the columns into a small buffer, then along its rows.

use std::ops::Range;

use bandwise_simd::{Isa, LANES};
use bandwise_view::{DynView, DynViewMut, View, ViewMut, Window};

use crate::Reduction;
use crate::block::{Block, BlockMut, for_each_block};
use crate::error::{Result, refuse};
use crate::fold::{Ahead, Fold, Folds, Taps};
use crate::nest::pieces;
use crate::number::{Arithmetic, Number, with_number};
use crate::operand::{Input, Output};
use crate::segments::segments;
use crate::stack::with_buffer;
use crate::sweep::{Part, check_other_axes};

/// The elements between the two sweeps: few enough for the first cache.
const TILE: usize = 4096;
/// The buffer grows beyond a tile only to hold one window's width.
const WIDEST_WINDOW: usize = 16384;

/// A pool over the last two axes, which are rows and columns. A pool of one axis has
/// `Window::new(1)` for its rows; a global pool is a [`reduce`](crate::reduce()).
///
/// ```
/// use bandwise_ops::Pool;
/// use bandwise_simd::Isa;
/// use bandwise_view::{View, ViewMut, Window};
///
/// let image: Vec<f32> = (0..16u8).map(f32::from).collect();
/// let image = View::from_slice(&image, &[1, 4, 4])?;
/// let window = Window::new(2).stride(2);
///
/// // Only the second row of the result, from just the rows that it needs.
/// let needed = image.narrow(1, window.input_range(1..2, 4))?;
/// let mut row = [0.0; 2];
/// let pool = Pool::max(window, window).region([4, 4], [2, 0], [1, 0]);
/// pool.compute(Isa::best(), needed, ViewMut::from_slice(&mut row, &[1, 1, 2])?)?;
/// assert_eq!(row, [13.0, 15.0]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Pool {
    reduction: Reduction,
    windows: [Window; 2],
    count_padding: bool,
    region: Option<[Part; 2]>,
}

impl Pool {
    /// The largest element of each window, or NaN if it holds one. Padding never wins, so a window
    /// of nothing else gives minus infinity or the least integer.
    #[must_use]
    pub fn max(rows: Window, columns: Window) -> Self {
        let windows = [rows, columns];
        Self { reduction: Reduction::Max, windows, count_padding: false, region: None }
    }

    /// The mean of each window's elements, for `f32` and `f64`.
    #[must_use]
    pub fn average(rows: Window, columns: Window) -> Self {
        Self { reduction: Reduction::Mean, ..Self::max(rows, columns) }
    }

    /// Whether an average counts the padding as zeros; it does not by default. What ceil mode adds
    /// beyond the padding never counts.
    #[must_use]
    pub fn count_padding(self, count_padding: bool) -> Self {
        Self { count_padding, ..self }
    }

    /// Computes only a region. Each argument is rows and columns: the size of the whole input,
    /// where the input view starts in it, and where the output view starts in the whole output.
    #[must_use]
    pub fn region(
        self,
        input_size: [usize; 2],
        input_origin: [usize; 2],
        output_origin: [usize; 2],
    ) -> Self {
        let part = |at: usize| Part {
            input_len: input_size[at],
            input_origin: input_origin[at],
            output_origin: output_origin[at],
        };
        Self { region: Some([part(0), part(1)]), ..self }
    }

    /// What errors and plans call it: `max_pool` or `average_pool`.
    #[must_use]
    pub fn name(&self) -> &'static str {
        if self.reduction == Reduction::Mean { "average_pool" } else { "max_pool" }
    }

    /// The windows of the rows and the columns. [`Window::input_range`] says what a region needs.
    #[must_use]
    pub fn windows(&self) -> [Window; 2] {
        self.windows
    }

    /// The rows and columns of the whole output.
    ///
    /// # Errors
    /// As for [`Window::output_len`].
    pub fn output_size(&self, input_size: [usize; 2]) -> Result<[usize; 2]> {
        Ok([self.windows[0].output_len(input_size[0])?, self.windows[1].output_len(input_size[1])?])
    }

    /// Pools `input` into `output`.
    ///
    /// # Errors
    /// If a window is invalid, the shapes do not fit the windows and the region, an average is of
    /// integers, or a window that also pools rows spans more than 16,384 columns.
    pub fn compute<T: Number>(
        &self,
        isa: Isa,
        input: View<'_, T>,
        mut output: ViewMut<'_, T>,
    ) -> Result<()> {
        self.compute_erased(isa, Input::new(&input), Output::new(&mut output))
    }

    /// As [`compute`](Self::compute), for views of one type of number.
    #[doc(hidden)]
    pub fn compute_any(
        &self,
        isa: Isa,
        input: DynView<'_>,
        mut output: DynViewMut<'_>,
    ) -> Result<()> {
        self.compute_erased(isa, Input::of(&input), Output::of(&mut output))
    }

    fn compute_erased(&self, isa: Isa, input: Input<'_>, output: Output<'_>) -> Result<()> {
        let average = self.reduction == Reduction::Mean;
        let operation = self.name();
        let Some(rows) = input.shape().len().checked_sub(2) else {
            refuse!(operation, "input {:?} lacks the axes of rows and columns", input.shape());
        };
        let axes = [rows, rows + 1];
        check_other_axes(operation, input.shape(), output.shape(), &axes)?;
        let check = |at: usize| {
            let lens = [input.shape()[axes[at]], output.shape()[axes[at]]];
            Part::check(self.region.map(|parts| parts[at]), operation, self.windows[at], lens)
        };
        let parts = [check(0)?, check(1)?];
        let span = self.windows[1].extent().min(parts[1].input_len);
        let element = input.element();
        if average && !element.is_float() {
            refuse!(operation, "an average of {element} is not defined; cast to f32 first");
        } else if span > WIDEST_WINDOW && !self.keeps_rows() {
            refuse!(operation, "a window spans {span} columns, but the limit is {WIDEST_WINDOW}");
        }
        if !output.shape().contains(&0) {
            with_number!(element, T => T::with_fold(isa, self.reduction, |fold| {
                Sweeps { pool: self, fold, parts }.all(input.unsigned(), output.unsigned(), &axes);
            }));
        }
        Ok(())
    }

    fn keeps_rows(&self) -> bool {
        self.windows[0].ceil_mode(false).dilation(1) == Window::new(1)
    }
}

/// Blocks have the axes channels, rows and columns. Ranges are those of the whole image.
struct Sweeps<'a, T> {
    pool: &'a Pool,
    fold: &'a dyn Fold<T>,
    parts: [Part; 2],
}

impl<T: Arithmetic> Sweeps<'_, T> {
    fn all(&self, input: Input<'_>, output: Output<'_>, axes: &[usize]) {
        for_each_block::<T>(input, output, axes, &mut |input, output| self.run(input, output));
    }

    fn run(&self, input: Block<'_, T>, mut output: BlockMut<'_, T>) {
        let [channels, height, width] = output.as_block().shape();
        let ([down, along], [row_window, column_window]) = (self.parts, self.pool.windows);
        let all_rows = down.output_origin..down.output_origin + height;
        let all_columns = along.output_origin..along.output_origin + width;
        if self.pool.keeps_rows() {
            let input = input.narrow(1, from(down.input_origin, all_rows));
            return self.along_rows(input, along.input_origin, 1, all_columns, output);
        }

        let needed = |columns| column_window.input_range(columns, along.input_len);
        let strides = input.strides().map(isize::unsigned_abs);
        let channels_last = channels > 1 && strides[0] < strides[2];
        let order = if channels_last { [1, 2, 0] } else { [0, 1, 2] };
        let whole_span = needed(all_columns.clone()).len();
        let tile = Tile::new(column_window, [channels, height, width], whole_span, channels_last);
        // What the next tile is the first to read: each output row brings a stride's worth of rows.
        let taps = row_window.stride;
        let ahead = if tile.columns == width {
            let distance = input.strides()[1].wrapping_mul(tile.rows.wrapping_mul(taps) as isize);
            Ahead::Input { taps, distance }
        } else {
            Ahead::Input { taps, distance: input.strides()[2].wrapping_mul(tile.span as isize) }
        };
        with_buffer::<T, WIDEST_WINDOW, _>(tile.channels * tile.rows * tile.span, |buffer| {
            for channels in pieces(0..channels, tile.channels) {
                let (input, mut output) =
                    (input.narrow(0, channels.clone()), output.narrow(0, channels.clone()));
                for segment in segments(row_window, down.input_len, all_rows.clone()) {
                    let counted = segment.counted_taps(self.pool.count_padding);
                    for rows in pieces(segment.outputs.clone(), tile.rows) {
                        let windows = segment.windows(1, rows.start, down.input_origin);
                        let mut output = output.narrow(1, from(all_rows.start, rows.clone()));
                        for columns in pieces(all_columns.clone(), tile.columns) {
                            let span = needed(columns.clone());
                            let shape = [channels.len(), rows.len(), span.len()];
                            let mut middle = BlockMut::dense(buffer, shape, order);
                            if !span.is_empty() {
                                let input = input.narrow(2, from(along.input_origin, span.clone()));
                                let middle = middle.narrow(2, 0..span.len());
                                let mut taps = Taps::new(input, windows, &[], middle);
                                taps.ahead = ahead;
                                self.fold.taps(&taps);
                            }
                            let output = output.narrow(2, from(all_columns.start, columns.clone()));
                            let middle = middle.as_block();
                            self.along_rows(middle, span.start, counted, columns, output);
                        }
                    }
                }
            }
        });
    }

    /// The second sweep. `input` starts at column `origin`, and each element stands for `rows`.
    fn along_rows(
        &self,
        input: Block<'_, T>,
        origin: usize,
        rows: usize,
        columns: Range<usize>,
        mut output: BlockMut<'_, T>,
    ) {
        for segment in segments(self.pool.windows[1], self.parts[1].input_len, columns.clone()) {
            let windows = segment.windows(2, segment.outputs.start, origin);
            let output = output.narrow(2, from(columns.start, segment.outputs.clone()));
            let mut taps = Taps::new(input, windows, &[], output);
            taps.ahead = Ahead::Output;
            if self.pool.reduction == Reduction::Mean {
                let counted = segment.counted_taps(self.pool.count_padding);
                taps.divisor = Some(T::from_wide(rows as i128 * counted as i128));
            }
            self.fold.taps(&taps);
        }
    }
}

/// `range` as counted from `origin`.
fn from(origin: usize, range: Range<usize>) -> Range<usize> {
    range.start - origin..range.end - origin
}

/// How much of the output goes through the buffer at a time.
struct Tile {
    channels: usize,
    rows: usize,
    columns: usize,
    /// The most input columns that `columns` outputs need.
    span: usize,
}

impl Tile {
    /// For an output of this shape, which needs `whole_span` input columns.
    fn new(
        window: Window,
        [channels, rows, columns]: [usize; 3],
        whole_span: usize,
        channels_last: bool,
    ) -> Self {
        let (extent, whole_span) = (window.extent(), whole_span.max(1));
        // Neighbouring tiles repeat the first sweep where they overlap, so a tile gives up channels
        // rather than be only a few windows wide.
        let room = TILE / whole_span.min(extent.saturating_mul(8));
        let inner = if channels_last {
            channels.min((room / LANES * LANES).max(room.clamp(1, LANES)))
        } else {
            1
        };
        let span = whole_span.min((TILE / inner).max(extent));
        let columns =
            if span == whole_span { columns } else { (span - extent) / window.stride + 1 };
        let rows = rows.min(TILE / (inner * span)).max(1);
        let channels =
            if channels_last { inner } else { channels.min(TILE / (rows * span)).max(1) };
        Self { channels, rows, columns, span }
    }
}
