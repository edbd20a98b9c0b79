//! The inputs of kernels that can work in place.

use std::ops::Range;

use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::erased::Input;
use crate::error::{Result, refuse};

/// An input of a kernel that can work in place. A [`View`] converts into one.
#[derive(Debug, Clone)]
pub enum Operand<'a, T> {
    /// The elements of this view.
    View(View<'a, T>),
    /// The elements that the output holds when the call begins.
    Output,
}

impl<'a, T> From<View<'a, T>> for Operand<'a, T> {
    #[inline]
    fn from(view: View<'a, T>) -> Self {
        Self::View(view)
    }
}

impl<'a, T> From<&View<'a, T>> for Operand<'a, T> {
    #[inline]
    fn from(view: &View<'a, T>) -> Self {
        Self::View(view.clone())
    }
}

impl<'a, T: Element> Operand<'a, T> {
    /// The operand's view without its type, or `None` if the operand is the output.
    #[inline]
    pub(crate) fn erased(&self) -> Option<Input<'_>> {
        match self {
            Self::View(view) => Some(Input::new(view)),
            Self::Output => None,
        }
    }

    /// The operand's view, or `None` if the operand is the output.
    pub(crate) fn into_view(self) -> Option<View<'a, T>> {
        match self {
            Self::View(view) => Some(view),
            Self::Output => None,
        }
    }

    /// The operand's view, or a view of `output` if the operand is the output.
    pub(crate) fn view_or<'b>(&'b self, output: &'b ViewMut<'_, T>) -> View<'b, T> {
        match self {
            Self::View(view) => view.clone(),
            Self::Output => output.view(),
        }
    }

    /// The part of the operand that belongs to a range of one of the output's axes.
    pub(crate) fn narrow(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        match self {
            Self::View(view) => Ok(Self::View(view.clone().narrow(axis, range)?)),
            Self::Output => Ok(Self::Output),
        }
    }

    /// Checks that the operand has the output's `shape`.
    pub(crate) fn check_shape(&self, operation: &'static str, shape: &[usize]) -> Result<()> {
        if let Self::View(view) = self
            && view.shape() != shape
        {
            refuse!(operation, "input {:?} and output {shape:?} differ in shape", view.shape());
        }
        Ok(())
    }
}
