//! Scans: running totals along an axis.

use std::cell::Cell;

use bandwise_view::{DynView, DynViewMut, View, ViewMut};

use crate::checks::{check_axis, check_shape};
use crate::dispatch::is_common;
use crate::error::{Result, refuse};
use crate::lines::{Line, Plane, Planes};
use crate::number::{Arithmetic, with_number};

const OPERATION: &str = "cumulative";

/// How a running total takes in an element `x`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulation {
    /// `total + x`.
    Sum,
    /// `total * x`.
    Product,
    /// `ln(e^total + e^x)`, for floats.
    LogSumExp,
}

/// A running total, such as a cumulative sum. It takes in the elements one by one, in order.
///
/// ```
/// use bandwise_ops::scan::{Accumulation, Cumulative};
/// use bandwise_view::{View, ViewMut};
///
/// let cumsum =
///     Cumulative { accumulation: Accumulation::Sum, axis: 0, exclusive: false, reverse: false };
/// let mut sums = [0; 3];
/// cumsum.compute(View::from(&[1, 2, 3][..]).into(), ViewMut::from(&mut sums[..]).into())?;
/// assert_eq!(sums, [1, 3, 6]);
/// # Ok::<(), bandwise_ops::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Cumulative {
    /// The kind of total.
    pub accumulation: Accumulation,
    /// The axis along which the total runs.
    pub axis: usize,
    /// Whether each element is left out of its own total.
    pub exclusive: bool,
    /// Whether the total runs from the last element to the first.
    pub reverse: bool,
}

impl Cumulative {
    /// Writes the total at each element of `input` to the same index of `output`.
    ///
    /// # Errors
    /// If there is no such axis, the views are not numbers of one shape and type, or a log-sum-exp
    /// is of integers.
    pub fn compute(self, input: DynView<'_>, output: DynViewMut<'_>) -> Result<()> {
        let element_type = input.element_type();
        check_axis(OPERATION, input.shape(), self.axis)?;
        check_shape(OPERATION, "output", output.shape(), input.shape())?;
        if self.accumulation == Accumulation::LogSumExp && !element_type.is_float() {
            refuse!(OPERATION, "LogSumExp is not defined for {element_type}; cast to f32 first");
        }
        with_number!(OPERATION, element_type, T => {
            self.scan_numbers::<T>(input.typed()?, output.typed()?)
        });
        Ok(())
    }

    fn scan_numbers<T: Arithmetic>(self, input: View<'_, T>, output: ViewMut<'_, T>) {
        // Only sums of common types have a loop of their own. The rest share one, through a
        // pointer.
        if const { is_common::<T>() } && self.accumulation == Accumulation::Sum {
            return self.scan(input, output, T::ZERO, T::plus);
        }
        let (identity, accumulate): (T, fn(T, T) -> T) = match self.accumulation {
            Accumulation::Sum => (T::ZERO, T::plus),
            Accumulation::Product => (T::ONE, T::times),
            Accumulation::LogSumExp => (T::LOWEST, log_add_exp),
        };
        self.scan(input, output, identity, accumulate);
    }

    /// Scans each plane that the axis spans with the later axes.
    #[inline(never)]
    fn scan<T: Copy>(
        self,
        input: View<'_, T>,
        mut output: ViewMut<'_, T>,
        identity: T,
        accumulate: impl Fn(T, T) -> T,
    ) {
        if output.is_empty() {
            return;
        }
        let value_planes = Planes::of_input(&input, self.axis..self.axis + 1);
        let total_planes = Planes::of_output(&mut output, self.axis..self.axis + 1);
        for plane in 0..total_planes.count() {
            let values = value_planes.plane(plane);
            let totals = total_planes.plane(plane);
            if totals.column_count() == 1 {
                self.scan_line(&values.column(0), &totals.column(0), identity, &accumulate);
            } else {
                self.scan_plane(&values, &totals, identity, &accumulate);
            }
        }
    }

    /// Scans a single line, which is much faster than scanning a plane with rows of one.
    fn scan_line<T: Copy>(
        self,
        values: &Line<'_, T>,
        totals: &Line<'_, Cell<T>>,
        identity: T,
        accumulate: &impl Fn(T, T) -> T,
    ) {
        let len = totals.len();
        let mut previous = self.index_at_step(0, len);
        let mut total = if self.exclusive { identity } else { *values.element(previous) };
        totals.element(previous).set(total);

        for step in 1..len {
            let current = self.index_at_step(step, len);
            let taken_in = if self.exclusive { previous } else { current };
            total = accumulate(total, *values.element(taken_in));
            totals.element(current).set(total);
            previous = current;
        }
    }

    /// Scans all the columns of a plane together. A row is one index of the axis, and its totals
    /// follow from those of the row before.
    fn scan_plane<T: Copy>(
        self,
        values: &Plane<'_, T>,
        totals: &Plane<'_, Cell<T>>,
        identity: T,
        accumulate: &impl Fn(T, T) -> T,
    ) {
        let rows = totals.row_count();
        let mut previous = self.index_at_step(0, rows);
        if self.exclusive {
            totals.row(previous).fill(identity);
        } else {
            totals.row(previous).copy_from(&values.row(previous));
        }

        for step in 1..rows {
            let current = self.index_at_step(step, rows);
            let taken_in = values.row(if self.exclusive { previous } else { current });
            accumulate_row(&totals.row(previous), &taken_in, &totals.row(current), accumulate);
            previous = current;
        }
    }

    /// The index that the scan has reached after `step` steps along an axis of `len`.
    #[inline(always)]
    fn index_at_step(self, step: usize, len: usize) -> usize {
        if self.reverse { len - 1 - step } else { step }
    }
}

/// Sets each total to the previous one of its column, with that column's value taken in.
#[inline(always)]
fn accumulate_row<T: Copy>(
    previous: &Line<'_, Cell<T>>,
    values: &Line<'_, T>,
    totals: &Line<'_, Cell<T>>,
    accumulate: &impl Fn(T, T) -> T,
) {
    if let Some(previous) = previous.as_slice()
        && let Some(values) = values.as_slice()
        && let Some(totals) = totals.as_slice()
    {
        for ((total, previous), &value) in totals.iter().zip(previous).zip(values) {
            total.set(accumulate(previous.get(), value));
        }
    } else {
        for ((total, previous), &value) in totals.iter().zip(previous.iter()).zip(values.iter()) {
            total.set(accumulate(previous.get(), value));
        }
    }
}

/// Computes `ln(e^one + e^other)` in `f64`, in a way that cannot overflow.
fn log_add_exp<T: Arithmetic>(one: T, other: T) -> T {
    let one = one.as_f64();
    let other = other.as_f64();
    // Equal infinities have no difference.
    let distance = if one == other { 0.0 } else { (one - other).abs() };
    T::cast_from_f64(one.max(other) + libm::log1p(libm::exp(-distance)))
}
