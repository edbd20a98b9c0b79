//! Parts of images: what a convolution reads, and where it writes.

use std::ops::Range;

use bandwise_simd::Isa;
use bandwise_view::{Slice, View, ViewMut};

use crate::error::{Error, require};
use crate::ranges::{Rectangle, relative_to};

/// A `[channels, rows, columns]` view that holds part of an image.
#[derive(Clone, Debug)]
#[must_use]
pub struct Patch<'a> {
    pub(crate) view: View<'a, f32>,
    pub(crate) origin: [usize; 2],
    pub(crate) rolling: bool,
}

impl<'a> Patch<'a> {
    /// A patch that starts at the image's corner.
    pub fn new(view: View<'a, f32>) -> Self {
        Self { view, origin: [0; 2], rolling: false }
    }

    /// Sets the `[row, column]` of the image at which the view starts.
    pub fn at(self, origin: [usize; 2]) -> Self {
        Self { origin, ..self }
    }

    /// Makes the view a ring of rows: the image row after its last is in its first again.
    pub fn rolling(self) -> Self {
        Self { rolling: true, ..self }
    }

    /// The length of the view's first axis. The view's rank may not have been checked yet.
    pub(crate) fn channels(&self) -> usize {
        self.view.shape().first().copied().unwrap_or(0)
    }

    pub(crate) fn extent(&self) -> Extent<'_> {
        Extent { shape: self.view.shape(), origin: self.origin, rolling: self.rolling }
    }

    /// The same pixels in some of the patch's channels.
    pub(crate) fn narrow_channels(&self, channels: Range<usize>) -> Result<Self, Error> {
        Ok(Self { view: self.view.clone().narrow(0, channels)?, ..*self })
    }

    /// Copies every `column_step`th column of a rectangle that the patch holds. That takes two
    /// steps where the rectangle wraps round a ring of rows.
    pub(crate) fn copy_rectangle(
        &self,
        isa: Isa,
        Rectangle { rows, columns }: &Rectangle,
        column_step: usize,
        mut destination: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let [top, left] = self.origin;
        let ring = self.view.clone().narrow(2, relative_to(columns, left))?;
        let ring = ring.slice(2, Slice::from(..).step(column_step as isize))?;
        let ring_rows = ring.shape()[1];
        let mut copied = 0;
        while copied < rows.len() {
            let first = (rows.start + copied - top) % ring_rows;
            let count = (rows.len() - copied).min(ring_rows - first);
            let source = ring.clone().narrow(1, first..first + count)?;
            let destination = destination.reborrow().narrow(1, copied..copied + count)?;
            bandwise_ops::copy(isa, source, destination)?;
            copied += count;
        }
        Ok(())
    }
}

/// The part of an image that a view holds.
#[derive(Clone, Copy)]
pub(crate) struct Extent<'a> {
    /// The view's shape, which ought to be `[channels, rows, columns]`.
    pub(crate) shape: &'a [usize],
    /// The `[row, column]` of the image at which the view starts.
    pub(crate) origin: [usize; 2],
    /// Whether the view is a ring of rows.
    pub(crate) rolling: bool,
}

impl Extent<'_> {
    /// Checks that the view has the `needed` pixels. `role` names the view in the error.
    pub(crate) fn check_holds(self, role: &str, needed: &Rectangle) -> Result<(), Error> {
        let Self { shape, origin: [top, left], rolling } = self;
        let &[_, height, width] = shape else {
            let message = format!("the {role} {shape:?} must be [channels, rows, columns]");
            return Err(Error::Invalid(message));
        };
        if needed.is_empty() {
            return Ok(());
        }

        let Rectangle { rows, columns } = needed;
        // A ring holds any rows from its first on, as many at a time as it has.
        let first_row = if rolling { rows.start.max(top) } else { top };
        let has_rows = rows.start >= first_row && rows.end - first_row <= height;
        let has_columns = columns.start >= left && columns.end - left <= width;
        require!(
            has_rows && has_columns,
            "rows {rows:?} and columns {columns:?} are needed, but the {role} is {shape:?} at \
             [{top}, {left}]"
        );
        Ok(())
    }
}

/// Whether the channels of each pixel are contiguous, in a `[channels, rows, columns]` view.
pub(crate) fn is_channels_last(view: &View<'_, f32>) -> bool {
    view.shape()[0] <= 1 || view.strides()[0] == 1
}

/// Whether a view is `[channels, rows, columns]`, with the pixels of each row contiguous.
pub(crate) fn is_row_major(view: &View<'_, f32>) -> bool {
    matches!(view.strides(), [_, _, 1])
}

/// A region of a convolution's output, as a `[channels, rows, columns]` view.
#[derive(Debug)]
#[must_use]
pub struct Target<'a> {
    pub(crate) view: ViewMut<'a, f32>,
    pub(crate) origin: [usize; 3],
    pub(crate) residual: Option<Patch<'a>>,
    pub(crate) residual_after: Option<Patch<'a>>,
}

impl<'a> Target<'a> {
    /// A region that starts at the output's first channel and corner.
    pub fn new(view: ViewMut<'a, f32>) -> Self {
        Self { view, origin: [0; 3], residual: None, residual_after: None }
    }

    /// Sets the `[channel, row, column]` of the output at which the view starts.
    pub fn at(self, origin: [usize; 3]) -> Self {
        Self { origin, ..self }
    }

    /// Adds an image before the activation. The patch has just this region's channels.
    pub fn residual(self, residual: Patch<'a>) -> Self {
        Self { residual: Some(residual), ..self }
    }

    /// Adds an image after the activation. The patch has just this region's channels.
    pub fn residual_after(self, residual: Patch<'a>) -> Self {
        Self { residual_after: Some(residual), ..self }
    }

    /// The region's channels (`axis` 0), rows or columns. The view must have that axis.
    pub(crate) fn range(&self, axis: usize) -> Range<usize> {
        self.origin[axis]..self.origin[axis].saturating_add(self.view.shape()[axis])
    }

    /// The region's rows and columns. The view must have three axes.
    pub(crate) fn rectangle(&self) -> Rectangle {
        Rectangle { rows: self.range(1), columns: self.range(2) }
    }

    /// Whichever of the two residuals are present.
    pub(crate) fn residuals(&self) -> impl Iterator<Item = &Patch<'a>> {
        [&self.residual, &self.residual_after].into_iter().flatten()
    }
}
