//! A stage made of a closure.

use std::ops::{Bound, Range, RangeBounds};

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};

/// A stage made of a closure, which computes the region of a [`Call`].
///
/// It suits an operation without halos. Along each axis, a region needs either its own range of
/// every input, as it does by default, or the whole axis.
#[derive(Debug)]
pub struct Simple<F> {
    name: &'static str,
    operations_per_element: f64,
    /// The axes along which every region needs the whole of each input.
    whole_axes: AxisSet,
    uncut_axes: AxisSet,
    grouping: Option<Grouping>,
    scratch_bytes: usize,
    compute: F,
}

/// An axis that is cut only between groups of neighbouring indices.
#[derive(Clone, Copy, Debug)]
struct Grouping {
    axis: usize,
    size: usize,
}

/// A set of axes, as one bit for each. An axis from 64 on has no bit, and always counts as a
/// member.
#[derive(Clone, Copy, Debug, Default)]
struct AxisSet(u64);

impl AxisSet {
    const BITS: usize = u64::BITS as usize;

    fn contains(self, axis: usize) -> bool {
        axis >= Self::BITS || self.0 & (1 << axis) != 0
    }

    fn insert(&mut self, axes: &impl RangeBounds<usize>) {
        let start = match axes.start_bound() {
            Bound::Included(&axis) => axis,
            Bound::Excluded(&axis) => axis.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match axes.end_bound() {
            Bound::Included(&axis) => axis.saturating_add(1),
            Bound::Excluded(&axis) => axis,
            Bound::Unbounded => Self::BITS,
        };
        self.0 |= Self::bits_below(end) & !Self::bits_below(start);
    }

    fn bits_below(axis: usize) -> u64 {
        if axis >= Self::BITS { u64::MAX } else { (1 << axis) - 1 }
    }
}

impl<F: Fn(Call<'_>) -> Result<(), Error> + Send + Sync> Simple<F> {
    /// A stage that does this many simple `operations` for each element of its output.
    pub fn new(name: &'static str, operations: f64, compute: F) -> Self {
        Self {
            name,
            operations_per_element: operations,
            whole_axes: AxisSet::default(),
            uncut_axes: AxisSet::default(),
            grouping: None,
            scratch_bytes: 0,
            compute,
        }
    }

    /// Makes every region need the whole of each input along `axis`.
    #[must_use]
    pub fn reading_whole(mut self, axis: usize) -> Self {
        self.whole_axes.insert(&(axis..=axis));
        self
    }

    /// Forbids cutting the output along `axes`. The inputs are read whole along them.
    #[must_use]
    pub fn uncut(mut self, axes: impl RangeBounds<usize>) -> Self {
        self.whole_axes.insert(&axes);
        self.uncut_axes.insert(&axes);
        self
    }

    /// Makes regions start at multiples of `size` along `axis`. Only one axis can be grouped.
    #[must_use]
    pub fn grouped(self, axis: usize, size: usize) -> Self {
        Self { grouping: Some(Grouping { axis, size }), ..self }
    }

    /// Gives each call this many bytes of scratch.
    #[must_use]
    pub fn scratch(self, bytes: usize) -> Self {
        Self { scratch_bytes: bytes, ..self }
    }
}

impl<F: Fn(Call<'_>) -> Result<(), Error> + Send + Sync> Stage for Simple<F> {
    fn name(&self) -> &'static str {
        self.name
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.whole_axes.contains(axis) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        if self.uncut_axes.contains(axis) {
            return None;
        }
        match self.grouping {
            Some(grouping) if grouping.axis == axis => Some(grouping.size),
            _ => Some(1),
        }
    }

    fn load(&self, size: &[usize]) -> Load {
        Load::new().operations(self.operations_per_element).for_each(size)
    }

    fn scratch_bytes(&self, _size: &[usize], _operands: Operands) -> usize {
        self.scratch_bytes
    }

    fn compute(&self, call: Call<'_>) -> Result<(), Error> {
        (self.compute)(call)
    }
}
