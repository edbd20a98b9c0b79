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

    /// The first index and the number of indices on an axis. The step must not be zero.
    pub(crate) fn resolve(self, len: usize) -> (usize, usize) {
        let len = len as isize;
        let (from, to) = if self.step > 0 { (0, len) } else { (len - 1, -1) };
        let place =
            |at: isize| if at < 0 { at + len } else { at }.clamp(from.min(to), from.max(to));
        let (start, end) = (self.start.map_or(from, place), self.end.map_or(to, place));
        match (end - start) * self.step.signum() {
            ..=0 => (0, 0),
            distance => (start as usize, (distance as usize).div_ceil(self.step.unsigned_abs())),
        }
    }
}

impl From<RangeFull> for Slice {
    fn from(_: RangeFull) -> Self {
        Self::new(None, None, 1)
    }
}

/// A position too large for `isize` lies beyond every axis, so it saturates.
fn position(at: impl TryInto<isize> + PartialOrd + Default) -> Option<isize> {
    let beyond = if at < Default::default() { isize::MIN } else { isize::MAX };
    Some(at.try_into().unwrap_or(beyond))
}

macro_rules! from_ranges {
    ($($index:ty),*) => {$(
        impl From<Range<$index>> for Slice {
            fn from(range: Range<$index>) -> Self {
                Self::new(position(range.start), position(range.end), 1)
            }
        }

        impl From<RangeFrom<$index>> for Slice {
            fn from(range: RangeFrom<$index>) -> Self {
                Self::new(position(range.start), None, 1)
            }
        }

        impl From<RangeTo<$index>> for Slice {
            fn from(range: RangeTo<$index>) -> Self {
                Self::new(None, position(range.end), 1)
            }
        }
    )*};
}

from_ranges!(i32, i64, isize, usize);
