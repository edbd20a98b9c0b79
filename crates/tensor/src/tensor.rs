//! The owned tensor: reading and writing its elements, and changing its layout.

use std::ops::Range;

use bandwise_plan::Plan;
use bandwise_storage::{Buffer, Element, Shared};
use bandwise_view::{Iter, Layout, Slice, View, ViewMut};

use crate::error::{or_panic, require};
use crate::result_layout::layout_like;
use crate::{AnyView, Executor, Result};

/// An owned array of any rank.
///
/// It behaves as a value. Clones, slices and permutations share their storage and cost no copy;
/// the first write to shared storage copies it. The strides may be anything: results keep their
/// operand's order in memory, and convolutions give channels-last, but indices, [`iter`] and
/// [`to_vec`] always follow the shape.
///
/// Its operations are those of the traits in the [`prelude`](crate::prelude), which views have
/// too, and the arithmetic operators, which panic where the methods return an error.
///
/// [`iter`]: Self::iter
/// [`to_vec`]: Self::to_vec
#[derive(Clone)]
pub struct Tensor<T: Element = f32> {
    data: Shared<T>,
    /// The layout always lies within `data`.
    layout: Layout,
    pub(crate) executor: Executor,
}

impl<T: Element> Tensor<T> {
    /// Takes over a buffer, whose elements `layout` arranges.
    ///
    /// # Errors
    /// If the layout reaches past the end of the buffer.
    pub fn from_buffer(buffer: Buffer<T>, layout: Layout) -> Result<Self> {
        View::from_layout(&buffer, layout.clone())?;
        Ok(Self { data: buffer.into(), layout, executor: Executor::new() })
    }

    /// Chooses the instruction set and the prices for operations on this tensor. Each result takes
    /// the executor of its left operand, so one call covers a whole computation.
    #[must_use]
    pub fn with_executor(self, executor: &Executor) -> Self {
        Self { executor: executor.clone(), ..self }
    }

    /// The executor that runs operations on this tensor.
    pub fn executor(&self) -> &Executor {
        &self.executor
    }

    /// The step in elements along each axis.
    pub fn strides(&self) -> &[isize] {
        self.layout.strides()
    }

    /// Where the elements lie in the storage.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        self.layout.shape()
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

    /// Borrows the elements for writing, as [`view_mut`](Self::view_mut) does, but never panics.
    ///
    /// # Errors
    /// If the elements must be copied and the memory cannot be had.
    pub fn try_view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        let (data, layout) = self.storage_and_layout_mut()?;
        Ok(ViewMut::from_layout(data, layout.clone())?)
    }

    /// The elements in row-major order.
    pub fn iter(&self) -> Iter<'_, T> {
        self.view().iter()
    }

    /// The element of a tensor that has just one.
    ///
    /// # Errors
    /// If it has more, or none.
    pub fn item(&self) -> Result<T> {
        let shape = self.shape();
        require!(self.len() == 1, "item", "shape {shape:?} does not have just one element");
        Ok(self.data[self.layout.offset()])
    }

    /// The element at an index, if the shape has that index.
    pub fn get(&self, index: &[usize]) -> Option<&T> {
        self.layout.position(index).map(|position| &self.data[position])
    }

    /// The elements, if they lie in memory in row-major order with no gaps.
    pub fn as_slice(&self) -> Option<&[T]> {
        self.layout.is_row_major().then(|| &self.data[self.layout.span()])
    }

    /// The elements for writing, if they lie in memory in row-major order with no gaps.
    ///
    /// # Panics
    /// As [`view_mut`](Self::view_mut) does.
    pub fn as_mut_slice(&mut self) -> Option<&mut [T]> {
        if !self.layout.is_row_major() {
            return None;
        }
        self.view_mut().into_slice()
    }

    /// The bytes of a row-major tensor, in the machine's byte order.
    pub fn as_bytes(&self) -> Option<&[u8]> {
        self.as_slice().map(bytemuck::cast_slice)
    }

    /// The bytes of a row-major tensor, for writing. The result is `None` for `bool`, since not
    /// every byte is a valid `bool`.
    ///
    /// # Panics
    /// As [`view_mut`](Self::view_mut) does.
    pub fn as_bytes_mut(&mut self) -> Option<&mut [u8]> {
        if !self.layout.is_row_major() {
            return None;
        }
        or_panic(self.make_writable());
        self.writable_bytes()
    }

    /// A copy of the elements in row-major order.
    pub fn to_vec(&self) -> Vec<T> {
        self.view().to_vec()
    }

    /// The elements in row-major order. This copies, unless the tensor is row-major and alone
    /// owns a whole vector that it was made from.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn into_vec(self) -> Result<Vec<T>> {
        if self.layout.is_row_major() && self.data.is_unique() && self.len() == self.data.len() {
            return Ok(self.data.into_buffer()?.into_vec());
        }
        Ok(self.to_row_major()?.to_vec())
    }

    /// This tensor if axis 1 varies fastest in its memory, and otherwise a copy in which it does.
    /// The shape does not change.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_channels_last(&self) -> Result<Self> {
        let layout = Layout::channels_last(self.shape())?;
        if layout.strides() == self.strides() {
            Ok(self.clone())
        } else {
            self.copy_with_layout(layout)
        }
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_row_major(&self) -> Result<Self> {
        if self.layout.is_row_major() {
            return Ok(self.clone());
        }
        self.copy_with_layout(Layout::row_major(self.shape())?)
    }

    /// The same storage under another layout, as `as_strided` gives in NumPy and PyTorch.
    ///
    /// # Errors
    /// If the layout reaches past the end of the storage.
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        View::from_layout(&self.data, layout.clone())?;
        Ok(Self { data: self.data.clone(), layout, executor: self.executor.without_partition() })
    }

    /// The same elements, in row-major order, with another shape. It copies only if the strides
    /// leave no other way.
    ///
    /// # Errors
    /// If the numbers of elements differ, or the memory cannot be had.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
        match self.layout.clone().reshape(shape) {
            Ok(layout) => self.with_layout(layout),
            Err(bandwise_view::Error::NeedsCopy { .. }) => self.to_row_major()?.reshape(shape),
            Err(error) => Err(error.into()),
        }
    }
}

/// These methods change only the layout, so their results share the storage.
impl<T: Element> Tensor<T> {
    /// Keeps a range of one axis. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::narrow`].
    pub fn narrow(&self, axis: usize, range: Range<usize>) -> Result<Self> {
        self.with_layout(self.layout.clone().narrow(axis, range)?)
    }

    /// Keeps one index of an axis, and drops the axis. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::select`].
    pub fn select(&self, axis: usize, index: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().select(axis, index)?)
    }

    /// Slices one axis as NumPy does. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::slice`].
    pub fn slice(&self, axis: usize, slice: impl Into<Slice>) -> Result<Self> {
        self.with_layout(self.layout.clone().slice(axis, slice)?)
    }

    /// Reverses one axis. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::flip`].
    pub fn flip(&self, axis: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().flip(axis)?)
    }

    /// Reorders the axes: new axis `i` is old axis `axes[i]`. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::permute`].
    pub fn permute(&self, axes: &[usize]) -> Result<Self> {
        self.with_layout(self.layout.clone().permute(axes)?)
    }

    /// Exchanges two axes. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::transpose`].
    pub fn transpose(&self, first: usize, second: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().transpose(first, second)?)
    }

    /// Adds an axis of length 1. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::insert_axis`].
    pub fn insert_axis(&self, axis: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().insert_axis(axis)?)
    }

    /// Drops an axis of length 1. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::remove_axis`].
    pub fn remove_axis(&self, axis: usize) -> Result<Self> {
        self.with_layout(self.layout.clone().remove_axis(axis)?)
    }

    /// Broadcasts to `shape` by NumPy's rules. No element is copied.
    ///
    /// # Errors
    /// As for [`Layout::stretch`].
    pub fn stretch(&self, shape: &[usize]) -> Result<Self> {
        self.with_layout(self.layout.clone().stretch(shape)?)
    }
}

// The crate's operations make and change tensors through these methods.
impl<T: Element> Tensor<T> {
    /// The result of an operation that writes every element of a dense layout.
    pub(crate) fn computed(
        executor: &Executor,
        layout: Layout,
        compute: impl FnOnce(ViewMut<'_, T>) -> Result<Plan>,
    ) -> Result<Self> {
        let mut buffer = Buffer::for_overwrite(layout.len())?;
        let plan = compute(ViewMut::from_layout(&mut buffer, layout.clone())?)?;
        Ok(Self { data: buffer.into(), layout, executor: executor.after(&plan) })
    }

    /// Runs an operation that changes the elements where they lie.
    pub(crate) fn update(
        &mut self,
        compute: impl FnOnce(&Executor, ViewMut<'_, T>) -> Result<Plan>,
    ) -> Result<()> {
        let executor = self.executor.clone();
        let plan = compute(&executor, self.try_view_mut()?)?;
        self.executor = executor.after(&plan);
        Ok(())
    }

    /// Whether writing needs no copy: no other tensor shares the storage, and no two indices share
    /// an element.
    pub(crate) fn is_writable(&self) -> bool {
        self.data.is_unique() && !self.layout.may_overlap()
    }

    /// The whole storage for writing, and the layout of the elements in it. The elements are first
    /// copied, unless the tensor [is writable](Self::is_writable).
    pub(crate) fn storage_and_layout_mut(&mut self) -> Result<(&mut [T], &Layout)> {
        self.make_writable()?;
        Ok((self.data.make_mut()?, &self.layout))
    }

    /// The elements of a tensor that [is writable](Self::is_writable).
    pub(crate) fn writable_view(&mut self) -> ViewMut<'_, T> {
        let storage = or_panic(self.data.make_mut());
        or_panic(ViewMut::from_layout(&mut storage[..], self.layout.clone()))
    }

    /// The bytes of a row-major tensor that [is writable](Self::is_writable), unless it holds
    /// `bool`.
    pub(crate) fn writable_bytes(&mut self) -> Option<&mut [u8]> {
        let Range { start, end } = self.layout.span();
        let bytes = or_panic(self.data.make_mut()).as_bytes_mut()?;
        Some(&mut bytes[start * size_of::<T>()..end * size_of::<T>()])
    }

    fn make_writable(&mut self) -> Result<()> {
        if !self.is_writable() {
            *self = self.copy_with_layout(layout_like(self.shape(), &[&self.layout])?)?;
        }
        Ok(())
    }

    /// A copy of the elements in a dense layout.
    fn copy_with_layout(&self, layout: Layout) -> Result<Self> {
        Self::computed(&self.executor, layout, |out| self.executor.copy(self.view(), out))
    }
}

impl<'a, T: Element> From<&'a Tensor<T>> for AnyView<'a> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view().into()
    }
}
