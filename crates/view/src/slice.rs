//! Slices of one axis, with NumPy's rules for their bounds.

use std::ops::{Range, RangeFrom, RangeFull, RangeTo};

/// NumPy's `start:end:step` for one axis.
///
/// Negative positions count from the end, and positions beyond the axis are clipped. A negative
/// step walks down from `start`, so `a[5:1:-2]` is `Slice::new(Some(5), Some(1), -2)` and
/// `a[::-1]` is `Slice::from(..).step(-1)`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slice {
    start: Option<isize>,
    end: Option<isize>,
    pub(crate) step: isize,
}

impl Slice {
    /// `start:end:step`, where `None` is a bound left out.
    pub const fn new(start: Option<isize>, end: Option<isize>, step: isize) -> Self {
        Self { start, end, step }
    }

    /// Sets the step. Zero is refused when the slice is used.
    #[must_use]
    pub const fn step(self, step: isize) -> Self {
        Self { step, ..self }
    }

    /// The indices that this slice selects on an axis of length `len`. The step must not be zero.
    pub(crate) fn resolve(self, len: usize) -> Selection {
        let len = len as isize;
        let is_forward = self.step > 0;

        // The end is exclusive, so a backward slice that takes index 0 ends at -1.
        let lowest = if is_forward { 0 } else { -1 };
        let highest = if is_forward { len } else { len - 1 };
        let clip = |bound: isize| {
            let from_start = if bound < 0 { bound + len } else { bound };
            from_start.clamp(lowest, highest)
        };
        let start = self.start.map_or(if is_forward { lowest } else { highest }, clip);
        let end = self.end.map_or(if is_forward { highest } else { lowest }, clip);

        let distance = if is_forward { end - start } else { start - end };
        if distance <= 0 {
            return Selection { first: 0, count: 0, step: self.step };
        }
        let count = distance.unsigned_abs().div_ceil(self.step.unsigned_abs());
        Selection { first: start as usize, count, step: self.step }
    }
}

/// Evenly spaced indices of one axis, all of which lie on it.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub(crate) first: usize,
    pub(crate) count: usize,
    pub(crate) step: isize,
}

impl Selection {
    /// Selects `count` neighbouring indices, upwards from `first`.
    #[inline]
    pub(crate) fn adjacent(first: usize, count: usize) -> Self {
        Self { first, count, step: 1 }
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::new(None, None, 1)
    }
}

/// Converts a bound to `isize`. One that is too large lies beyond every axis, so it saturates.
fn saturate<I: TryInto<isize> + PartialOrd + Default>(bound: I) -> isize {
    let is_negative = bound < I::default();
    bound.try_into().unwrap_or(if is_negative { isize::MIN } else { isize::MAX })
}

/// Converts `a..b`, `a..` and `..b` of each integer type into a slice with a step of 1.
macro_rules! from_ranges {
    ($($index:ty),*) => {$(
        impl From<Range<$index>> for Slice {
            fn from(range: Range<$index>) -> Self {
                Self::new(Some(saturate(range.start)), Some(saturate(range.end)), 1)
            }
        }

        impl From<RangeFrom<$index>> for Slice {
            fn from(range: RangeFrom<$index>) -> Self {
                Self::new(Some(saturate(range.start)), None, 1)
            }
        }

        impl From<RangeTo<$index>> for Slice {
            fn from(range: RangeTo<$index>) -> Self {
                Self::new(None, Some(saturate(range.end)), 1)
            }
        }
    )*};
}

from_ranges!(i32, i64, isize, usize);
