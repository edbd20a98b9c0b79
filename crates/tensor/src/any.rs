//! Tensors whose element type is known only at run time.

use std::any::Any;

use bandwise_storage::{Buffer, Element, ElementType, bf16, f16, with_element_type};
use bandwise_view::Layout;

use crate::error::or_panic;
use crate::tensor::layout_like;
use crate::{AnyView, AnyViewMut, Error, Executor, Result, Tensor};

/// Declares `Typed`, with a variant for each element type, and the macro that matches them all.
macro_rules! variants {
    ($($variant:ident: $element:ty),*) => {
        #[derive(Debug, Clone, PartialEq)]
        enum Typed {
            $($variant(Tensor<$element>),)*
        }

        macro_rules! each {
            ($any:expr, $typed:pat => $body:expr) => {
                match $any {
                    $(Typed::$variant($typed) => $body,)*
                }
            };
        }

        impl<T: Element> From<Tensor<T>> for AnyTensor {
            fn from(tensor: Tensor<T>) -> Self {
                let slot: &mut dyn Any = &mut Some(tensor);
                let typed = 'found: {
                    $(if const { T::TYPE as u8 == ElementType::$variant as u8 } {
                        break 'found slot.downcast_mut().and_then(Option::take).map(Typed::$variant);
                    })*
                    None
                };
                Self(typed.expect("every element type has a variant"))
            }
        }
    };
}

variants! {
    F32: f32, F64: f64, F16: f16, BF16: bf16, I8: i8, I16: i16, I32: i32, I64: i64,
    U8: u8, U16: u16, U32: u32, U64: u64, Bool: bool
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
#[derive(Debug, PartialEq)]
pub struct AnyTensor(Typed);

// Not derived, which would compile it again in each crate that calls it.
impl Clone for AnyTensor {
    fn clone(&self) -> Self {
        Self(self.0.clone())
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
        each!(&self.0, tensor => tensor.executor())
    }

    /// A copy in a dense layout.
    fn copied(&self, layout: Layout) -> Result<Self> {
        let mut copy = Self::allocated(self.element_type(), layout, false)?;
        let executor = self.executor().after(&self.executor().cast(self, copy.view_mut())?);
        each!(&mut copy.0, tensor => tensor.executor = executor);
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
        fn type_of<T: Element>(_: &Tensor<T>) -> ElementType {
            T::TYPE
        }
        each!(&self.0, tensor => type_of(tensor))
    }

    /// Where the elements lie in the storage.
    pub fn layout(&self) -> &Layout {
        each!(&self.0, tensor => tensor.layout())
    }

    crate::tensor::shape_methods!();

    /// Borrows the elements.
    pub fn view(&self) -> AnyView<'_> {
        each!(&self.0, tensor => tensor.view().into())
    }

    /// Borrows the elements for writing, after copying them if they are shared or stretched.
    ///
    /// # Panics
    /// If the memory for that copy cannot be had.
    pub fn view_mut(&mut self) -> AnyViewMut<'_> {
        if !each!(&self.0, tensor => tensor.is_writable()) {
            *self = or_panic(
                layout_like(self.shape(), &[self.layout()]).and_then(|it| self.copied(it)),
            );
        }
        each!(&mut self.0, tensor => tensor.own_view_mut().into())
    }

    /// The tensor with its type.
    ///
    /// # Errors
    /// If it holds another type.
    pub fn typed<T: Element>(&self) -> Result<&Tensor<T>> {
        let tensor: &dyn Any = each!(&self.0, tensor => tensor);
        tensor.downcast_ref().ok_or_else(|| wrong_type::<T>(self.element_type()))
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
        each!(&mut self.0, tensor => tensor.own_bytes_mut())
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
        each!(&self.0, tensor => tensor.with_layout(layout).map(Self::from))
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
