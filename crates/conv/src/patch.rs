//! Parts of images: what a convolution reads, and where it writes.

use std::ops::Range;

use bandwise_view::{View, ViewMut};

use crate::error::{Error, require};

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

    pub(crate) fn channels(&self) -> usize {
        self.view.shape().first().copied().unwrap_or(0)
    }

    pub(crate) fn check_holds(&self, role: &str, needed: &[Range<usize>; 2]) -> Result<(), Error> {
        check_holds(role, (self.view.shape(), self.origin, self.rolling), needed)
    }
}

/// Whether a view of this shape and origin, which may be a ring, has the needed rows and columns.
pub(crate) fn check_holds(
    role: &str,
    (shape, [top, left], rolling): (&[usize], [usize; 2], bool),
    [rows, columns]: &[Range<usize>; 2],
) -> Result<(), Error> {
    let &[_, height, width] = shape else {
        return Err(Error::Invalid(format!(
            "the {role} {shape:?} must be [channels, rows, columns]"
        )));
    };
    let holds = |range: &Range<usize>, start: usize, len: usize| {
        range.start >= start && range.end - start <= len
    };
    // A ring holds any rows from its first on, as many at a time as it has.
    let first_row = if rolling { rows.start.max(top) } else { top };
    require!(
        rows.is_empty()
            || columns.is_empty()
            || holds(rows, first_row, height) && holds(columns, left, width),
        "rows {rows:?} and columns {columns:?} are needed, but the {role} is {shape:?} at [{top}, {left}]"
    );
    Ok(())
}

pub(crate) fn is_channels_last(view: &View<'_, f32>) -> bool {
    view.shape()[0] <= 1 || view.strides()[0] == 1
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

    /// The channels, rows or columns, once the view is known to have three axes.
    pub(crate) fn range(&self, axis: usize) -> Range<usize> {
        self.origin[axis]..self.origin[axis].saturating_add(self.view.shape()[axis])
    }

    pub(crate) fn residuals(&self) -> impl Iterator<Item = &Patch<'a>> {
        self.residual.iter().chain(&self.residual_after)
    }
}
