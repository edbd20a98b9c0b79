//! Going along an axis in order: running totals. All operands are row-major
//! numbers, and no output is empty.

use bandwise_view::{DynView, DynViewMut};
use num_traits::{AsPrimitive, ConstOne, ConstZero};

use super::gather::{elements, elements_mut, product};
use crate::dispatch::is_common;
use crate::error::Result;
use crate::number::{Arithmetic, with_number};

/// How a running total takes in an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accumulation {
    Sum,
    Product,
    /// `ln(e^total + e^x)`, for floats.
    LogSumExp,
}

/// A running total.
#[derive(Clone, Copy, Debug)]
pub struct Cumulative {
    pub accumulation: Accumulation,
    pub axis: usize,
    /// Whether an element is left out of its own total.
    pub exclusive: bool,
    pub reverse: bool,
}

impl Cumulative {
    pub fn compute(self, input: DynView<'_>, output: DynViewMut<'_>) -> Result<()> {
        with_number!(input.element_type(), T => {
            let operands = (input.shape(), elements::<T>(&input)?, elements_mut(output)?);
            let (none, add): (T, fn(T, T) -> T) = match self.accumulation {
                Accumulation::Sum if const { is_common::<T>() } => {
                    self.total(operands, T::ZERO, T::plus);
                    return Ok(());
                }
                Accumulation::Sum => (T::ZERO, T::plus),
                Accumulation::Product => (T::ONE, T::times),
                Accumulation::LogSumExp => (T::LOWEST, |a, b| log_sum_exp(a.as_(), b.as_()).as_()),
            };
            self.total(operands, none, add);
        });
        Ok(())
    }

    fn total<T: Copy>(
        self,
        operands: (&[usize], &[T], &mut [T]),
        none: T,
        add: impl Fn(T, T) -> T,
    ) {
        let (shape, input, output) = operands;
        let (size, inner) = (shape[self.axis], product(&shape[self.axis + 1..]));
        let start = |turn: usize| inner * if self.reverse { size - 1 - turn } else { turn };
        let plane = size * inner;
        for (sums, values) in output.chunks_exact_mut(plane).zip(input.chunks_exact(plane)) {
            match self.exclusive {
                true => sums[start(0)..][..inner].fill(none),
                false => sums[start(0)..][..inner].copy_from_slice(&values[start(0)..][..inner]),
            }
            for (before, here) in (1..size).map(|turn| (start(turn - 1), start(turn))) {
                let term = if self.exclusive { before } else { here };
                (0..inner)
                    .for_each(|at| sums[here + at] = add(sums[before + at], values[term + at]));
            }
        }
    }
}

#[inline(never)]
fn log_sum_exp(one: f64, other: f64) -> f64 {
    // Equal infinities have no difference.
    let distance = if one == other { 0.0 } else { (one - other).abs() };
    one.max(other) + libm::log1p(libm::exp(-distance))
}
