//! The work of operations that cost the same for every output element.

use std::ops::Range;

use bandwise_band::Halo;
use bandwise_view::{Shape, Window};

use crate::matmul::setters;
use crate::operation::{LANES, runs};
use crate::{Load, Operation};

/// An operation that does the same work for each element of its output: a copy, a map, a
/// combination, a reduction, a norm, a pool or a resize.
///
/// The planner prefers to cut the axes that are outermost in memory, since that keeps runs long.
///
/// ```
/// use bandwise_plan::{Load, Planner, Prices, Stream, Workers};
///
/// let per_element = Load::new().bytes(8.0).activations(1.0);
/// let softmax = Stream::new("softmax", &[512, 1000], &[1000, 1], per_element).whole_axis(1);
/// let plan = Planner::new(&Prices::DEFAULT, Workers::inside(4)).plan(&softmax);
/// assert!(matches!(plan.grid().cuts(), [(0, _)]));
/// ```
#[derive(Clone, Debug)]
pub struct Stream<'a> {
    name: &'a str,
    shape: &'a [usize],
    strides: &'a [isize],
    per_element: Load,
    /// A bit for each of the first 64 axes. Later axes are never cut.
    whole_axes: u64,
    /// An axis, the window that slides along it, and the length of the input there.
    windowed: Option<(usize, Window, usize)>,
    /// An axis, and the size of the groups on it that stay together.
    groups: Option<(usize, usize)>,
}

impl<'a> Stream<'a> {
    /// An operation whose output has this shape, and does `per_element` for each element.
    ///
    /// `strides` tell the order of the axes in memory. A reduction should give those that its
    /// input has along the output's axes.
    pub fn new(name: &'a str, shape: &'a [usize], strides: &'a [isize], per_element: Load) -> Self {
        Self { name, shape, strides, per_element, whole_axes: 0, windowed: None, groups: None }
    }

    /// Forbids cutting `axis`, as a softmax along it must.
    #[must_use]
    pub fn whole_axis(mut self, axis: usize) -> Self {
        if axis < u64::BITS as usize {
            self.whole_axes |= 1 << axis;
        }
        self
    }

    setters! {
        /// Lets `axis` be cut only between groups of `size`, as a group norm's channels must be.
        grouped(axis: usize, size: usize) => groups: Some((axis, size.max(1)));
        /// Says that along `axis` the operation slides `window` over `input_len` rows, so that
        /// bands of that axis pay for their halos.
        window(axis: usize, window: Window, input_len: usize)
            => windowed: Some((axis, window, input_len));
    }

    /// The tile's halo as a fraction of its core.
    fn halo_share(&self, tile: &[Range<usize>]) -> Option<f64> {
        let (axis, window, input_len) = self.windowed?;
        let halo = Halo::new(window, tile.get(axis)?.clone(), input_len).ok()?;
        Some((halo.above.len() + halo.below.len()) as f64 / halo.core.len().max(1) as f64)
    }
}

impl Operation for Stream<'_> {
    fn name(&self) -> &str {
        self.name
    }

    fn shape(&self) -> &[usize] {
        self.shape
    }

    fn multiple(&self, axis: usize) -> Option<usize> {
        let free = axis < u64::BITS as usize && self.whole_axes >> axis & 1 == 0;
        let is_innermost = self.strides.get(axis).is_some_and(|stride| stride.unsigned_abs() == 1);
        let least = if is_innermost { LANES } else { 1 };
        let group = self.groups.filter(|&(grouped, _)| grouped == axis).map_or(1, |(_, size)| size);
        free.then(|| least.next_multiple_of(group))
    }

    fn load(&self) -> Load {
        self.per_element.for_each(self.shape)
    }

    fn tile_load(&self, tile: &[Range<usize>]) -> Load {
        let size: Shape = tile.iter().map(Range::len).collect();
        let mut load = self.per_element.for_each(&size);
        load.runs += runs(self.shape, self.strides, &size);
        load.halo_bytes += load.bytes * INPUT_SHARE * self.halo_share(tile).unwrap_or(0.0);
        load
    }

    fn input_bytes(&self) -> f64 {
        self.load().bytes * INPUT_SHARE
    }
}

/// The part of a stream's traffic that is taken to be reading.
const INPUT_SHARE: f64 = 0.5;
