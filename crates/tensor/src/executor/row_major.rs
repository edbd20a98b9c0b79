//! Giving a stage its operands in the layout that it needs, with a copy only where they lack it.

use bandwise_plan::Plan;
use bandwise_storage::{Buffer, Element};
use bandwise_view::{Layout, View, ViewMut};

use super::Executor;
use super::checks::volume_shape;
use crate::Result;
use crate::error::or_panic;

/// An input in the layout that a stage needs: the caller's own view, or else a row-major copy.
pub(crate) enum Prepared<'a, T: Element> {
    Borrowed(View<'a, T>),
    Copied { buffer: Buffer<T>, layout: Layout },
}

impl<T: Element> Prepared<'_, T> {
    pub(crate) fn view(&self) -> View<'_, T> {
        match self {
            Self::Borrowed(view) => view.clone(),
            Self::Copied { buffer, layout } => or_panic(View::from_layout(buffer, layout.clone())),
        }
    }
}

impl Executor {
    /// The elements of `view` in row-major order, under a `shape` that has as many.
    pub(super) fn row_major<'a, T: Element>(
        &self,
        view: View<'a, T>,
        shape: &[usize],
    ) -> Result<Prepared<'a, T>> {
        if view.layout().is_row_major() {
            return Ok(Prepared::Borrowed(view.reshape(shape)?));
        }
        self.row_major_copy(view, shape)
    }

    /// A batch of volumes with each plane as one row, which is how stages take them.
    pub(crate) fn flat_volumes<'a, T: Element>(
        &self,
        view: View<'a, T>,
    ) -> Result<Prepared<'a, T>> {
        let [batch, channels, depth, rows, columns] = volume_shape("volume", view.shape())?;
        let shape = [batch, channels, depth, rows * columns];
        match view.clone().reshape(&shape) {
            Ok(flat) => Ok(Prepared::Borrowed(flat)),
            Err(_) => self.row_major_copy(view, &shape),
        }
    }

    fn row_major_copy<'a, T: Element>(
        &self,
        view: View<'_, T>,
        shape: &[usize],
    ) -> Result<Prepared<'a, T>> {
        let mut buffer = Buffer::for_overwrite(view.len())?;
        let copy = ViewMut::from_slice(&mut buffer, view.shape())?;
        self.copy(view, copy)?;
        Ok(Prepared::Copied { buffer, layout: Layout::row_major(shape)? })
    }

    /// Lets `compute` write `out` as a row-major view of `shape`, which has as many elements. If
    /// `out` has another layout, `compute` writes to a buffer that is then copied there.
    pub(super) fn write_row_major<T: Element>(
        &self,
        out: ViewMut<'_, T>,
        shape: &[usize],
        compute: impl FnOnce(ViewMut<'_, T>) -> Result<Plan>,
    ) -> Result<Plan> {
        if out.layout().is_row_major() {
            return compute(out.reshape(shape)?);
        }
        let mut buffer = Buffer::for_overwrite(out.len())?;
        let plan = compute(ViewMut::from_slice(&mut buffer, shape)?)?;
        self.copy(View::from_slice(&buffer, out.shape())?, out)?;
        Ok(plan)
    }
}

/// A `shape` as `[outer, len, inner]`: the axes before `axis` as one, `axis` itself, and the axes
/// after it as one.
pub(super) fn around_axis(shape: &[usize], axis: usize) -> [usize; 3] {
    [shape[..axis].iter().product(), shape[axis], shape[axis + 1..].iter().product()]
}
