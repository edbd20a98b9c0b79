//! Giving a stage its volumes with flat planes, with a copy only where their strides demand one.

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
}
