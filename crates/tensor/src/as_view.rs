use bandwise_storage::Element;
use bandwise_view::{View, ViewMut};

use crate::{AnyTensor, Executor, Tensor};

static DEFAULT_EXECUTOR: Executor = Executor::new();

mod sealed {
    pub trait Sealed<T> {}
}

/// What an operation can read: a [`Tensor`], a [`View`], a [`ViewMut`], a reference to one of
/// those, or a lone element, which counts as a tensor of rank 0.
pub trait AsView<T: Element>: sealed::Sealed<T> {
    /// Borrows the elements.
    fn as_view(&self) -> View<'_, T>;

    /// The executor for operations that have this on their left. Only a tensor has its own.
    fn executor(&self) -> &Executor {
        &DEFAULT_EXECUTOR
    }

    /// The same elements, which only a tensor gives without a copy.
    #[doc(hidden)]
    fn to_any(&self) -> crate::Result<AnyTensor> {
        AnyTensor::from_view(self.as_view().into())
    }
}

impl<T: Element> sealed::Sealed<T> for T {}
impl<T: Element> AsView<T> for T {
    fn as_view(&self) -> View<'_, T> {
        View::scalar(self)
    }
}

macro_rules! operands {
    ($($owner:ty, $view:ident $(, $executor:ident)?;)*) => {$(
        operands!(@one $owner, $view $(, $executor)?);
        operands!(@one &$owner, $view $(, $executor)?);
    )*};
    (@one $operand:ty, $view:ident $(, $executor:ident)?) => {
        impl<T: Element> sealed::Sealed<T> for $operand {}
        impl<T: Element> AsView<T> for $operand {
            fn as_view(&self) -> View<'_, T> {
                (*self).$view()
            }

            $(fn executor(&self) -> &Executor {
                Tensor::$executor(self)
            }

            fn to_any(&self) -> crate::Result<AnyTensor> {
                Ok(Tensor::clone(self).into())
            })?
        }
    };
}

operands! {
    Tensor<T>, view, executor;
    View<'_, T>, clone;
    ViewMut<'_, T>, view;
}
