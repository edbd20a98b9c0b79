//! The options of max and average pools.

use bandwise_ops::Pool;
use bandwise_view::Window;

use crate::PerAxis;

/// The options of a pool over the last axis.
pub type Pool1d = Pooling<1>;

/// The options of a pool over the last two axes.
pub type Pool2d = Pooling<2>;

/// The options of a pool over the depth, rows and columns of volumes.
pub type Pool3d = Pooling<3>;

/// The options of a pool over the last `D` axes, which is 1 to 3. The defaults are PyTorch's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[must_use]
pub struct Pooling<const D: usize> {
    windows: [Window; D],
    count_padding: bool,
}

impl<const D: usize> Pooling<D> {
    /// Windows of this size that lie side by side: the stride is the size until it is set.
    pub fn new(size: impl Into<PerAxis<D>>) -> Self {
        const { assert!(1 <= D && D <= 3, "a pool has one to three axes") };
        let windows = size.into().0.map(|size| Window::new(size).stride(size));
        Self { windows, count_padding: true }
    }

    /// Sets the step between windows.
    pub fn stride(self, stride: impl Into<PerAxis<D>>) -> Self {
        self.with_each(stride.into().0, Window::stride)
    }

    /// Sets the step between the taps of a window.
    pub fn dilation(self, dilation: impl Into<PerAxis<D>>) -> Self {
        self.with_each(dilation.into().0, Window::dilation)
    }

    /// Pads both sides of each axis. Padding never wins a max pool.
    pub fn padding(self, padding: impl Into<PerAxis<D>>) -> Self {
        self.padding_sides(padding.into().0.map(|both| [both; 2]))
    }

    /// Pads each axis by `[before, after]`.
    pub fn padding_sides(self, padding: [[usize; 2]; D]) -> Self {
        self.with_each(padding, |window, [before, after]| window.padding(before, after))
    }

    /// Sets whether a last window that overhangs the padded input counts. By default it does not.
    pub fn ceil_mode(self, ceil_mode: bool) -> Self {
        self.with_each([ceil_mode; D], Window::ceil_mode)
    }

    /// Sets whether an average counts the padding as zeros, as it does by default. This is
    /// PyTorch's `count_include_pad`.
    pub fn count_padding(self, count_padding: bool) -> Self {
        Self { count_padding, ..self }
    }

    /// Changes the window of each axis by `set`, with that axis's value.
    fn with_each<V>(mut self, values: [V; D], set: impl Fn(Window, V) -> Window) -> Self {
        for (window, value) in self.windows.iter_mut().zip(values) {
            *window = set(*window, value);
        }
        self
    }

    /// The window along the rows. A signal counts as an image of one row.
    fn row_window(&self) -> Window {
        match D.checked_sub(2) {
            Some(axis) => self.windows[axis],
            None => Window::new(1),
        }
    }

    /// The pool of the first axis, over an image whose rows are planes.
    pub(crate) fn along_depth(&self) -> Pool2d {
        Pooling { windows: [self.windows[0], Window::new(1)], count_padding: self.count_padding }
    }

    /// The kernel of a max pool over the last two axes.
    pub(crate) fn max(&self) -> Pool {
        Pool::max(self.row_window(), self.windows[D - 1])
    }

    /// The kernel of an average pool over the last two axes.
    pub(crate) fn average(&self) -> Pool {
        Pool::average(self.row_window(), self.windows[D - 1]).count_padding(self.count_padding)
    }
}
