//! Scans: running totals along an axis.

use bandwise_view::{DynView, DynViewMut};

use crate::checks::{check_axis, check_shape, product};
use crate::dispatch::is_common;
use crate::error::{Result, refuse};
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
    /// If there is no such axis, the views are not row-major numbers of one shape and type, or a
    /// log-sum-exp is of integers.
    pub fn compute(self, input: DynView<'_>, output: DynViewMut<'_>) -> Result<()> {
        let element_type = input.element_type();
        check_axis(OPERATION, input.shape(), self.axis)?;
        check_shape(OPERATION, "output", output.shape(), input.shape())?;
        if self.accumulation == Accumulation::LogSumExp && !element_type.is_float() {
            refuse!(OPERATION, "LogSumExp is not defined for {element_type}; cast to f32 first");
        }
        with_number!(OPERATION, element_type, T => {
            self.scan_numbers::<T>(input.shape(), input.elements()?, output.into_elements()?)
        });
        Ok(())
    }

    fn scan_numbers<T: Arithmetic>(self, shape: &[usize], input: &[T], output: &mut [T]) {
        // Only sums of common types have a loop of their own. The rest share one, through a
        // pointer.
        let (identity, accumulate): (T, fn(T, T) -> T) = match self.accumulation {
            Accumulation::Sum if const { is_common::<T>() } => {
                return self.scan(shape, input, output, T::ZERO, T::plus);
            }
            Accumulation::Sum => (T::ZERO, T::plus),
            Accumulation::Product => (T::ONE, T::times),
            Accumulation::LogSumExp => (T::LOWEST, log_add_exp),
        };
        self.scan(shape, input, output, identity, accumulate);
    }

    /// Scans each plane that the axis spans with the later axes. A row of a plane is one index of
    /// the axis, and its totals follow from those of the row before.
    fn scan<T: Copy>(
        self,
        shape: &[usize],
        input: &[T],
        output: &mut [T],
        identity: T,
        accumulate: impl Fn(T, T) -> T,
    ) {
        if output.is_empty() {
            return;
        }
        let rows = shape[self.axis];
        let row_len = product(&shape[self.axis + 1..]);
        let row_start = |step: usize| row_len * if self.reverse { rows - 1 - step } else { step };

        let plane_len = rows * row_len;
        for (totals, values) in
            output.chunks_exact_mut(plane_len).zip(input.chunks_exact(plane_len))
        {
            let first_row = row_start(0)..row_start(0) + row_len;
            if self.exclusive {
                totals[first_row].fill(identity);
            } else {
                totals[first_row.clone()].copy_from_slice(&values[first_row]);
            }

            for step in 1..rows {
                let previous = row_start(step - 1);
                let current = row_start(step);
                let taken_in = if self.exclusive { previous } else { current };
                for column in 0..row_len {
                    totals[current + column] =
                        accumulate(totals[previous + column], values[taken_in + column]);
                }
            }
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
