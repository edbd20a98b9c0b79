//! Max and average pools: their options and their checks. [`sweeps`] computes them.

mod sweeps;

use bandwise_simd::Isa;
use bandwise_view::{DynView, DynViewMut, View, ViewMut, Window};

use crate::checks::{check_other_axes, check_type};
use crate::erased::{Input, Output};
use crate::error::{Result, refuse};
use crate::fold::Folds;
use crate::number::{Number, with_number};
use crate::part::{Part, ViewLengths};
use crate::reduction::Reduction;
use sweeps::{Sweeps, WIDEST_WINDOW};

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
    /// How a window is reduced, which is either `Max` or `Mean`.
    reduction: Reduction,
    row_window: Window,
    column_window: Window,
    count_padding: bool,
    region: Option<Region>,
}

/// Where the views of one call lie in the whole input and the whole output.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Region {
    rows: Part,
    columns: Part,
}

impl Pool {
    /// A pool that takes the largest element of each window, or NaN if it holds one. Padding never
    /// wins, so a window that holds only padding gives minus infinity or the least integer.
    #[must_use]
    pub fn max(rows: Window, columns: Window) -> Self {
        Self {
            reduction: Reduction::Max,
            row_window: rows,
            column_window: columns,
            count_padding: false,
            region: None,
        }
    }

    /// A pool that takes the mean of each window's elements, for `f32` and `f64`.
    #[must_use]
    pub fn average(rows: Window, columns: Window) -> Self {
        Self { reduction: Reduction::Mean, ..Self::max(rows, columns) }
    }

    /// Sets whether an average counts the padding as zeros; it does not by default. What ceil mode
    /// adds beyond the padding never counts.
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
        let part_along = |axis: usize| Part {
            input_len: input_size[axis],
            input_origin: input_origin[axis],
            output_origin: output_origin[axis],
        };
        let [rows, columns] = std::array::from_fn(part_along);
        Self { region: Some(Region { rows, columns }), ..self }
    }

    /// The name that errors and plans give the pool: `max_pool` or `average_pool`.
    #[must_use]
    pub fn name(&self) -> &'static str {
        if self.is_average() { "average_pool" } else { "max_pool" }
    }

    /// The windows of the rows and the columns. [`Window::input_range`] says what a region needs.
    #[must_use]
    pub fn windows(&self) -> [Window; 2] {
        [self.row_window, self.column_window]
    }

    /// The rows and columns of the whole output.
    ///
    /// # Errors
    /// As for [`Window::output_len`].
    pub fn output_size(&self, input_size: [usize; 2]) -> Result<[usize; 2]> {
        let [rows, columns] = input_size;
        Ok([self.row_window.output_len(rows)?, self.column_window.output_len(columns)?])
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

    /// Pools views whose element type is known only at run time.
    ///
    /// # Errors
    /// As for [`compute`](Self::compute), or if the views do not hold one type of number.
    pub fn compute_any(
        &self,
        isa: Isa,
        input: DynView<'_>,
        mut output: DynViewMut<'_>,
    ) -> Result<()> {
        check_type(self.name(), "input", input.element_type(), output.element_type())?;
        self.compute_erased(isa, Input::from_dyn(&input), Output::from_dyn(&mut output))
    }

    fn compute_erased(&self, isa: Isa, input: Input<'_>, output: Output<'_>) -> Result<()> {
        let operation = self.name();
        let region = self.resolve_region(input.shape(), output.shape())?;
        let element_type = input.element_type();
        if self.is_average() && !element_type.is_float() {
            refuse!(operation, "an average of {element_type} is not defined; cast to f32 first");
        }
        let span = self.column_window.extent().min(region.columns.input_len);
        if span > WIDEST_WINDOW && self.pools_rows() {
            refuse!(operation, "a window spans {span} columns, but the limit is {WIDEST_WINDOW}");
        }
        if output.shape().contains(&0) {
            return Ok(());
        }

        with_number!(operation, element_type, T => T::with_fold(isa, self.reduction, |fold| {
            Sweeps { pool: self, fold, region }.compute(input.unsigned(), output.unsigned());
        }));
        Ok(())
    }

    /// Checks the shapes of the views against the windows, and returns the region that they hold.
    fn resolve_region(&self, input: &[usize], output: &[usize]) -> Result<Region> {
        let operation = self.name();
        let Some(row_axis) = input.len().checked_sub(2) else {
            refuse!(operation, "input {input:?} lacks the axes of rows and columns");
        };
        let column_axis = row_axis + 1;
        check_other_axes(operation, input, output, &[row_axis, column_axis])?;

        let lengths = |axis: usize| ViewLengths { input: input[axis], output: output[axis] };
        let rows = self.region.map(|region| region.rows);
        let columns = self.region.map(|region| region.columns);
        Ok(Region {
            rows: Part::resolve(operation, rows, self.row_window, lengths(row_axis))?,
            columns: Part::resolve(operation, columns, self.column_window, lengths(column_axis))?,
        })
    }

    fn is_average(&self) -> bool {
        self.reduction == Reduction::Mean
    }

    /// Whether the window of the rows does anything but pass each row on.
    fn pools_rows(&self) -> bool {
        // Ceil mode and dilation make no difference to a window of one tap and a stride of one.
        self.row_window.ceil_mode(false).dilation(1) != Window::new(1)
    }
}
