//! Tensors whose element type is known only at run time.

use std::any::Any;

use bandwise_storage::{Buffer, Element, ElementType, with_element_type};
use bandwise_view::Layout;

use crate::error::or_panic;
use crate::tensor::layout_like;
use crate::{AnyView, AnyViewMut, Error, Executor, Result, Tensor};

/// A [`Tensor`] behind a pointer. An enum of all types would put the code to move and drop each
/// of them wherever an [`AnyTensor`] is used.
trait Erased: Any + Send + Sync {
    fn parts(&self) -> (ElementType, &Layout, &Executor);
}

impl<T: Element> Erased for Tensor<T> {
    fn parts(&self) -> (ElementType, &Layout, &Executor) {
        (T::TYPE, self.layout(), self.executor())
    }
}

impl<T: Element> From<Tensor<T>> for AnyTensor {
    fn from(tensor: Tensor<T>) -> Self {
        Self(Box::new(tensor))
    }
}

/// Evaluates `$body` with `$tensor` bound to the tensor with its type.
macro_rules! each {
    (&mut $any:expr, $tensor:ident => $body:expr) => {
        with_element_type!($any.element_type(), T => {
            let erased: &mut dyn Any = &mut *$any.0;
            let $tensor: &mut Tensor<T> = erased.downcast_mut().expect("it has its own type");
            $body
        })
    };
    (&$any:expr, $tensor:ident => $body:expr) => {
        with_element_type!($any.element_type(), T => {
            let $tensor: &Tensor<T> = $any.downcast().expect("it has its own type");
            $body
        })
    };
}

/// A [`Tensor`] of any element type, as files and graphs hold them.
///
/// ```
/// use bandwise_tensor::{AnyTensor, Tensor};
///
/// let any = AnyTensor::from(Tensor::from_vec(vec![1i64, 2, 3], &[3])?);
/// assert_eq!(any.element_type().to_string(), "i64");
/// assert!(any.typed::<f32>().is_err());
/// assert_eq!(any.into_typed::<i64>()?.to_vec(), [1, 2, 3]);
/// # Ok::<(), bandwise_tensor::Error>(())
/// ```
pub struct AnyTensor(Box<dyn Erased>);

impl Clone for AnyTensor {
    fn clone(&self) -> Self {
        each!(&self, tensor => tensor.clone().into())
    }
}

impl PartialEq for AnyTensor {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl AnyTensor {
    /// A row-major tensor of zeros.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn zeros(element_type: ElementType, shape: &[usize]) -> Result<Self> {
        Self::allocated(element_type, Layout::row_major(shape)?, true)
    }

    /// A tensor with a dense layout. Unless it is zeroed, its elements are unspecified.
    #[doc(hidden)]
    pub fn allocated(of: ElementType, layout: Layout, is_zeroed: bool) -> Result<Self> {
        let len = layout.len();
        with_element_type!(of, T => {
            let buffer = if is_zeroed { Buffer::<T>::zeroed(len) } else { Buffer::for_overwrite(len) };
            Ok(Tensor::of_parts(buffer?.into(), layout, Executor::new()).into())
        })
    }

    /// The executor that runs operations on this tensor.
    #[doc(hidden)]
    pub fn executor(&self) -> &Executor {
        self.0.parts().2
    }

    /// A copy in a dense layout.
    fn copied(&self, layout: Layout) -> Result<Self> {
        let mut copy = Self::allocated(self.element_type(), layout, false)?;
        let executor = self.executor().after(&self.executor().cast(self, copy.view_mut())?);
        each!(&mut copy, tensor => tensor.executor = executor);
        Ok(copy)
    }

    /// A row-major copy of a view.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn from_view(view: AnyView<'_>) -> Result<Self> {
        let mut copy = Self::zeros(view.element_type(), view.shape())?;
        Executor::new().cast(view, copy.view_mut())?;
        Ok(copy)
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        self.0.parts().0
    }

    /// Where the elements lie in the storage.
    pub fn layout(&self) -> &Layout {
        self.0.parts().1
    }

    crate::tensor::shape_methods!();

    /// Borrows the elements.
    pub fn view(&self) -> AnyView<'_> {
        each!(&self, tensor => tensor.view().into())
    }

    /// Borrows the elements for writing, after copying them if they are shared or stretched.
    ///
    /// # Panics
    /// If the memory for that copy cannot be had.
    pub fn view_mut(&mut self) -> AnyViewMut<'_> {
        if !each!(&self, tensor => tensor.is_writable()) {
            *self = or_panic(
                layout_like(self.shape(), &[self.layout()]).and_then(|it| self.copied(it)),
            );
        }
        each!(&mut self, tensor => tensor.own_view_mut().into())
    }

    /// The tensor with its type.
    ///
    /// # Errors
    /// If it holds another type.
    pub fn typed<T: Element>(&self) -> Result<&Tensor<T>> {
        self.downcast().ok_or_else(|| wrong_type::<T>(self.element_type()))
    }

    fn downcast<T: Element>(&self) -> Option<&Tensor<T>> {
        (&*self.0 as &dyn Any).downcast_ref()
    }

    /// As [`typed`](Self::typed), by value.
    ///
    /// # Errors
    /// If it holds another type.
    pub fn into_typed<T: Element>(self) -> Result<Tensor<T>> {
        self.typed().cloned()
    }

    /// The bytes of a row-major tensor, in the machine's byte order.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.view().as_bytes()
    }

    /// The bytes of a row-major tensor for writing. It is `None` for `bool`, which not every
    /// byte is.
    ///
    /// # Panics
    /// As [`view_mut`](Self::view_mut).
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.layout().is_row_major().then(|| self.view_mut())?;
        each!(&mut self, tensor => tensor.own_bytes_mut())
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_row_major(&self) -> Result<Self> {
        if self.layout().is_row_major() {
            Ok(self.clone())
        } else {
            self.copied(Layout::row_major(self.shape())?)
        }
    }

    /// The elements converted to another type, as by [`Elementwise::cast`].
    ///
    /// # Errors
    /// If the memory cannot be had.
    ///
    /// [`Elementwise::cast`]: crate::Elementwise::cast
    pub fn cast(&self, element_type: ElementType) -> Result<Self> {
        if element_type == self.element_type() {
            return Ok(self.clone());
        }
        let mut converted = Self::zeros(element_type, self.shape())?;
        self.executor().cast(self, converted.view_mut())?;
        Ok(converted)
    }

    /// The same storage under another layout.
    ///
    /// # Errors
    /// If the layout reaches past the end of the storage.
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        each!(&self, tensor => tensor.with_layout(layout).map(Self::from))
    }

    /// As [`Tensor::reshape`].
    ///
    /// # Errors
    /// If the numbers of elements differ, or the memory cannot be had.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.layout().clone().reshape(shape) {
            Err(bandwise_view::Error::NeedsCopy { .. }) => self.to_row_major()?.reshape(shape),
            layout => self.with_layout(layout?),
        }
    }
}

pub(crate) fn wrong_type<T: Element>(found: ElementType) -> Error {
    Error::WrongType { expected: T::TYPE, found }
}

impl<T: Element> TryFrom<AnyTensor> for Tensor<T> {
    type Error = Error;

    fn try_from(any: AnyTensor) -> Result<Self> {
        any.into_typed()
    }
}
