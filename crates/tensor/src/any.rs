//! Tensors whose element type is known only at run time.

use bandwise_storage::{AnyOf, Buffer, Element, ElementType, Family, with_element_type};
use bandwise_view::Layout;

use crate::error::{or_panic, wrong_type};
use crate::result_layout::layout_like;
use crate::{AnyView, AnyViewMut, Error, Executor, Result, Tensor};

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
#[derive(Clone)]
pub struct AnyTensor(
    // The box keeps each of a graph's many values small, whether or not it holds a constant.
    Box<AnyOf<Tensors>>,
);

/// The family of all [`Tensor`] types.
#[derive(Clone)]
struct Tensors;

impl Family for Tensors {
    type Of<T: Element> = Tensor<T>;
}

/// Matches an [`AnyOf`], and evaluates `$body` with `$tensor` bound to the tensor in its variant.
macro_rules! with_tensor {
    ($any:expr, $tensor:ident => $body:expr) => {
        match $any {
            AnyOf::F32($tensor) => $body,
            AnyOf::F64($tensor) => $body,
            AnyOf::F16($tensor) => $body,
            AnyOf::BF16($tensor) => $body,
            AnyOf::I8($tensor) => $body,
            AnyOf::I16($tensor) => $body,
            AnyOf::I32($tensor) => $body,
            AnyOf::I64($tensor) => $body,
            AnyOf::U8($tensor) => $body,
            AnyOf::U16($tensor) => $body,
            AnyOf::U32($tensor) => $body,
            AnyOf::U64($tensor) => $body,
            AnyOf::Bool($tensor) => $body,
        }
    };
}

impl<T: Element> From<Tensor<T>> for AnyTensor {
    fn from(tensor: Tensor<T>) -> Self {
        Self(Box::new(T::into_variant(tensor)))
    }
}

impl AnyTensor {
    /// A row-major tensor of zeros.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn zeros(element_type: ElementType, shape: &[usize]) -> Result<Self> {
        Self::zeros_with_layout(element_type, Layout::row_major(shape)?)
    }

    /// A tensor of zeros with a dense layout, such as [`Layout::channels_last`].
    ///
    /// # Errors
    /// If the layout has gaps or an offset, or the memory cannot be had.
    pub fn zeros_with_layout(element_type: ElementType, layout: Layout) -> Result<Self> {
        with_element_type!(element_type, T => {
            Ok(Tensor::<T>::from_buffer(Buffer::zeroed(layout.len())?, layout)?.into())
        })
    }

    /// A tensor with a dense layout, whose elements have unspecified values. It is cheaper than
    /// zeros, and suits a caller that is about to write every element.
    ///
    /// # Errors
    /// If the layout has gaps or an offset, or the memory cannot be had.
    pub fn for_overwrite(element_type: ElementType, layout: Layout) -> Result<Self> {
        with_element_type!(element_type, T => {
            Ok(Tensor::<T>::from_buffer(Buffer::for_overwrite(layout.len())?, layout)?.into())
        })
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

    /// The executor that runs operations on this tensor.
    pub fn executor(&self) -> &Executor {
        with_tensor!(&*self.0, tensor => tensor.executor())
    }

    /// The type of the elements.
    pub fn element_type(&self) -> ElementType {
        fn type_of<T: Element>(_: &Tensor<T>) -> ElementType {
            T::TYPE
        }
        with_tensor!(&*self.0, tensor => type_of(tensor))
    }

    /// Where the elements lie in the storage.
    pub fn layout(&self) -> &Layout {
        with_tensor!(&*self.0, tensor => tensor.layout())
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout().shape()
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout().rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout().len()
    }

    /// Whether some axis has length zero.
    pub fn is_empty(&self) -> bool {
        self.layout().is_empty()
    }

    /// Borrows the elements.
    pub fn view(&self) -> AnyView<'_> {
        with_tensor!(&*self.0, tensor => tensor.view().into())
    }

    /// Whether [`view_mut`](Self::view_mut) needs no copy: no other tensor shares the storage, and
    /// no two indices share an element.
    pub fn is_writable(&self) -> bool {
        with_tensor!(&*self.0, tensor => tensor.is_writable())
    }

    /// Borrows the elements for writing, after copying them if they are shared or stretched.
    ///
    /// # Panics
    /// If the memory for that copy cannot be had.
    pub fn view_mut(&mut self) -> AnyViewMut<'_> {
        or_panic(self.make_writable());
        with_tensor!(&mut *self.0, tensor => tensor.writable_view().into())
    }

    /// Borrows the tensor with its element type.
    ///
    /// # Errors
    /// If it holds another type.
    pub fn typed<T: Element>(&self) -> Result<&Tensor<T>> {
        T::in_variant(&self.0).ok_or_else(|| wrong_type::<T>(self.element_type()))
    }

    /// Takes the tensor with its element type.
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

    /// The bytes of a row-major tensor, for writing. The result is `None` for `bool`, since not
    /// every byte is a valid `bool`.
    ///
    /// # Panics
    /// As [`view_mut`](Self::view_mut) does.
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        if !self.layout().is_row_major() {
            return None;
        }
        or_panic(self.make_writable());
        with_tensor!(&mut *self.0, tensor => tensor.writable_bytes())
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_row_major(&self) -> Result<Self> {
        if self.layout().is_row_major() {
            return Ok(self.clone());
        }
        self.copy_with_layout(Layout::row_major(self.shape())?)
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
        with_tensor!(&*self.0, tensor => tensor.with_layout(layout).map(Self::from))
    }

    /// The same elements with another shape, as [`Tensor::reshape`] gives them.
    ///
    /// # Errors
    /// If the numbers of elements differ, or the memory cannot be had.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.layout().clone().reshape(shape) {
            Ok(layout) => self.with_layout(layout),
            Err(bandwise_view::Error::NeedsCopy { .. }) => self.to_row_major()?.reshape(shape),
            Err(error) => Err(error.into()),
        }
    }

    /// Copies the elements if they are shared or stretched.
    fn make_writable(&mut self) -> Result<()> {
        if !self.is_writable() {
            *self = self.copy_with_layout(layout_like(self.shape(), &[self.layout()])?)?;
        }
        Ok(())
    }

    /// A copy of the elements in a dense layout.
    fn copy_with_layout(&self, layout: Layout) -> Result<Self> {
        let mut copy = Self::for_overwrite(self.element_type(), layout)?;
        let plan = self.executor().cast(self, copy.view_mut())?;
        let executor = self.executor().after(&plan);
        with_tensor!(&mut *copy.0, tensor => tensor.executor = executor);
        Ok(copy)
    }
}

/// Tensors are equal when their types, shapes and elements are, whatever their strides.
impl PartialEq for AnyTensor {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl<T: Element> TryFrom<AnyTensor> for Tensor<T> {
    type Error = Error;

    fn try_from(any: AnyTensor) -> Result<Self> {
        any.into_typed()
    }
}

impl<'a> From<&'a AnyTensor> for AnyView<'a> {
    fn from(tensor: &'a AnyTensor) -> Self {
        tensor.view()
    }
}
