//! The trait for anything that an operation can read.

use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::{AnyTensor, Executor, Result, Tensor};

static DEFAULT_EXECUTOR: Executor = Executor::new();

mod sealed {
    pub trait Sealed<T> {}
}

/// What an operation can read: a [`Tensor`], a [`View`], a [`ViewMut`], a reference to one of
/// those, or a lone element, which counts as a tensor of rank 0.
pub trait AsView<T: Element>: sealed::Sealed<T> {
    /// Borrows the elements.
    fn as_view(&self) -> View<'_, T>;

    /// The executor for operations that have this operand on their left. Only a tensor has its own.
    fn executor(&self) -> &Executor {
        &DEFAULT_EXECUTOR
    }

    /// The elements as an owned tensor. A tensor shares its storage, and anything else is copied.
    ///
    /// # Errors
    /// If the memory for a copy cannot be had.
    fn to_any(&self) -> Result<AnyTensor> {
        AnyTensor::from_view(self.as_view().into())
    }
}

impl<T: Element> sealed::Sealed<T> for T {}
impl<T: Element> sealed::Sealed<T> for Tensor<T> {}
impl<T: Element> sealed::Sealed<T> for &Tensor<T> {}
impl<T: Element> sealed::Sealed<T> for View<'_, T> {}
impl<T: Element> sealed::Sealed<T> for &View<'_, T> {}
impl<T: Element> sealed::Sealed<T> for ViewMut<'_, T> {}
impl<T: Element> sealed::Sealed<T> for &ViewMut<'_, T> {}

impl<T: Element> AsView<T> for T {
    fn as_view(&self) -> View<'_, T> {
        View::scalar(self)
    }
}

impl<T: Element> AsView<T> for Tensor<T> {
    fn as_view(&self) -> View<'_, T> {
        self.view()
    }

    fn executor(&self) -> &Executor {
        &self.executor
    }

    fn to_any(&self) -> Result<AnyTensor> {
        Ok(self.clone().into())
    }
}

impl<T: Element> AsView<T> for &Tensor<T> {
    fn as_view(&self) -> View<'_, T> {
        self.view()
    }

    fn executor(&self) -> &Executor {
        &self.executor
    }

    fn to_any(&self) -> Result<AnyTensor> {
        Ok(Tensor::clone(self).into())
    }
}

impl<T: Element> AsView<T> for View<'_, T> {
    fn as_view(&self) -> View<'_, T> {
        self.clone()
    }
}

impl<T: Element> AsView<T> for &View<'_, T> {
    fn as_view(&self) -> View<'_, T> {
        View::clone(self)
    }
}

impl<T: Element> AsView<T> for ViewMut<'_, T> {
    fn as_view(&self) -> View<'_, T> {
        self.view()
    }
}

impl<T: Element> AsView<T> for &ViewMut<'_, T> {
    fn as_view(&self) -> View<'_, T> {
        self.view()
    }
}
