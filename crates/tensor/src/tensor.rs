//! The owned tensor: making one, reading it and changing its layout.

use std::ops::Range;

use bandwise_storage::{Buffer, Element, Shared};
use bandwise_view::{Layout, Slice, View, ViewMut, runs};

use crate::Error;
use crate::error::{or_panic, require};

/// An owned array of any rank.
#[derive(Debug, Clone)]
pub struct Tensor<T: Element = f32> {
    data: Shared<T>,
    /// Lies within `data`.
    layout: Layout,
}

impl<T: Element> Tensor<T> {
    /// A row-major tensor of zeros.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn zeros(shape: &[usize]) -> Result<Self, Error> {
        let layout = Layout::row_major(shape)?;
        Self::from_buffer(Buffer::zeroed(layout.len())?, layout)
    }

    /// A row-major tensor with one value everywhere.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn full(shape: &[usize], value: T) -> Result<Self, Error> {
        let mut tensor = Self::zeros(shape)?;
        tensor.view_mut().fill(value);
        Ok(tensor)
    }

    /// A tensor of rank 0.
    pub fn scalar(value: T) -> Self {
        or_panic(Self::from_vec(vec![value], &[]))
    }

    /// Takes over a vector of elements in row-major order, without a copy.
    ///
    /// # Errors
    /// If the shape does not have exactly that many elements.
    pub fn from_vec(elements: Vec<T>, shape: &[usize]) -> Result<Self, Error> {
        let layout = filled_by("from_vec", elements.len(), shape)?;
        Self::from_buffer(elements.into(), layout)
    }

    /// Copies elements that are in row-major order.
    ///
    /// # Errors
    /// If the shape does not have exactly that many elements, or the memory cannot be had.
    pub fn from_slice(elements: &[T], shape: &[usize]) -> Result<Self, Error> {
        let layout = filled_by("from_slice", elements.len(), shape)?;
        Self::from_buffer(Buffer::from_slice(elements)?, layout)
    }

    /// Takes over a buffer, whose elements `layout` arranges.
    ///
    /// # Errors
    /// If the layout reaches past the end of the buffer.
    pub fn from_buffer(buffer: Buffer<T>, layout: Layout) -> Result<Self, Error> {
        View::from_layout(&buffer, layout.clone())?;
        Ok(Self { data: buffer.into(), layout })
    }

    /// A row-major copy of a view.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn from_view(view: View<'_, T>) -> Result<Self, Error> {
        let mut tensor = Self::zeros(view.shape())?;
        for (to, from) in runs((tensor.view_mut(), view))? {
            to.zip(from).for_each(|(to, from)| *to = *from);
        }
        Ok(tensor)
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
    }

    /// The step in elements along each axis.
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// Where the elements lie in the storage.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.layout.rank()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.layout.len()
    }

    /// Whether some axis has length zero.
    pub fn is_empty(&self) -> bool {
        self.layout.is_empty()
    }

    /// Borrows the elements.
    pub fn view(&self) -> View<'_, T> {
        or_panic(View::from_layout(&self.data, self.layout.clone()))
    }

    /// Borrows the elements for writing, after copying them if they are shared or stretched.
    ///
    /// # Panics
    /// If the memory for that copy cannot be had. See [`try_view_mut`](Self::try_view_mut).
    #[track_caller]
    pub fn view_mut(&mut self) -> ViewMut<'_, T> {
        or_panic(self.try_view_mut())
    }

    /// As [`view_mut`](Self::view_mut).
    ///
    /// # Errors
    /// If the elements must be copied and the memory cannot be had.
    pub fn try_view_mut(&mut self) -> Result<ViewMut<'_, T>, Error> {
        if !self.data.is_unique() || self.layout.may_overlap() {
            *self = Self::from_view(self.view())?;
        }
        Ok(ViewMut::from_layout(self.data.make_mut()?, self.layout.clone())?)
    }

    /// The element at an index, if the shape has that index.
    pub fn get(&self, index: &[usize]) -> Option<&T> {
        self.layout.position(index).map(|position| &self.data[position])
    }

    /// The elements, if they lie in memory in row-major order with no gaps.
    pub fn as_slice(&self) -> Option<&[T]> {
        self.layout.is_row_major().then(|| &self.data[self.layout.span()])
    }

    /// As [`as_slice`](Self::as_slice), for writing.
    ///
    /// # Panics
    /// As [`view_mut`](Self::view_mut).
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        self.layout.is_row_major().then(|| self.view_mut().into_slice())?
    }

    /// The bytes of a row-major tensor, in the machine's byte order.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.as_slice().map(bytemuck::cast_slice)
    }

    /// The bytes of a row-major tensor for writing. It is `None` for `bool`, which not every
    /// byte is.
    ///
    /// # Panics
    /// As [`view_mut`](Self::view_mut).
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        self.as_mut_slice()?;
        let Range { start, end } = self.layout.span();
        let bytes = or_panic(self.data.make_mut()).as_bytes_mut()?;
        Some(&mut bytes[start * size_of::<T>()..end * size_of::<T>()])
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec(&self) -> Vec<T> {
        self.view().to_vec()
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_row_major(&self) -> Result<Self, Error> {
        if self.layout.is_row_major() { Ok(self.clone()) } else { Self::from_view(self.view()) }
    }

    /// The same storage under another layout, as `as_strided` gives in NumPy and PyTorch.
    ///
    /// # Errors
    /// If the layout reaches past the end of the storage.
    pub fn with_layout(&self, layout: Layout) -> Result<Self, Error> {
        View::from_layout(&self.data, layout.clone())?;
        Ok(Self { data: self.data.clone(), layout })
    }

    /// The same elements, in row-major order, with another shape. It copies only if the strides
    /// leave no other way.
    ///
    /// # Errors
    /// If the numbers of elements differ, or the memory cannot be had.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self, Error> {
        match self.layout.clone().reshape(shape) {
            Err(bandwise_view::Error::NeedsCopy { .. }) => self.to_row_major()?.reshape(shape),
            layout => self.with_layout(layout?),
        }
    }
}

/// Methods that share the storage and apply the [`Layout`] method of the same name.
macro_rules! transforms {
    ($($(#[$doc:meta])* $name:ident($($argument:ident: $type:ty),*);)*) => {
        impl<T: Element> Tensor<T> {$(
            $(#[$doc])*
            /// No element is copied.
            ///
            /// # Errors
            #[doc = concat!("As for [`Layout::", stringify!($name), "`].")]
            pub fn $name(&self, $($argument: $type),*) -> Result<Self, Error> {
                self.with_layout(self.layout.clone().$name($($argument),*)?)
            }
        )*}
    };
}

transforms! {
    /// Keeps a range of one axis.
    narrow(axis: usize, range: Range<usize>);
    /// Keeps one index of an axis, and drops the axis.
    select(axis: usize, index: usize);
    /// Slices one axis as NumPy does.
    slice(axis: usize, slice: impl Into<Slice>);
    /// Reverses one axis.
    flip(axis: usize);
    /// Reorders the axes: new axis `i` is old axis `axes[i]`.
    permute(axes: &[usize]);
    /// Exchanges two axes.
    transpose(first: usize, second: usize);
    /// Adds an axis of length 1.
    insert_axis(axis: usize);
    /// Drops an axis of length 1.
    remove_axis(axis: usize);
    /// Broadcasts to `shape` by NumPy's rules.
    stretch(shape: &[usize]);
}

fn filled_by(operation: &'static str, len: usize, shape: &[usize]) -> Result<Layout, Error> {
    let layout = Layout::row_major(shape)?;
    let needed = layout.len();
    require!(
        needed == len,
        operation,
        "shape {shape:?} has {needed} elements, but {len} were given"
    );
    Ok(layout)
}

/// Tensors are equal when their shapes and elements are, whatever their strides.
impl<T: Element> PartialEq for Tensor<T> {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}
