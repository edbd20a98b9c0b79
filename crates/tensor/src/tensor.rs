//! The owned tensor: making one, reading it and changing its layout.

use std::ops::Range;

use bandwise_plan::Plan;
use bandwise_storage::{Buffer, Element, Shared};
use bandwise_view::{Iter, Layout, Slice, View, ViewMut};

use crate::error::{or_panic, require};
use crate::{Executor, Result};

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
    /// Lies within `data`.
    layout: Layout,
    pub(crate) executor: Executor,
}

/// What tensors of known and of unknown type both read from their `layout()`.
macro_rules! shape_methods {
    () => {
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
    };
}
pub(crate) use shape_methods;

impl<T: Element> Tensor<T> {
    /// Takes over a buffer, whose elements `layout` arranges.
    ///
    /// # Errors
    /// If the layout reaches past the end of the buffer.
    pub fn from_buffer(buffer: Buffer<T>, layout: Layout) -> Result<Self> {
        View::from_layout(&buffer, layout.clone())?;
        Ok(Self { data: buffer.into(), layout, executor: Executor::new() })
    }

    /// The layout lies within the data.
    pub(crate) fn of_parts(data: Shared<T>, layout: Layout, executor: Executor) -> Self {
        Self { data, layout, executor }
    }

    /// The elements of a tensor that [is writable](Self::is_writable).
    pub(crate) fn own_view_mut(&mut self) -> ViewMut<'_, T> {
        or_panic(ViewMut::from_layout(&mut or_panic(self.data.make_mut())[..], self.layout.clone()))
    }

    /// The bytes of such a tensor, if it is row-major too.
    pub(crate) fn own_bytes_mut(&mut self) -> Option<&mut [u8]> {
        let Range { start, end } = self.layout.span();
        let bytes = or_panic(self.data.make_mut()).as_bytes_mut()?;
        Some(&mut bytes[start * size_of::<T>()..end * size_of::<T>()])
    }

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
        self.executor = executor.after(&compute(&executor, self.try_view_mut()?)?);
        Ok(())
    }

    /// Whether writing needs no copy.
    pub(crate) fn is_writable(&self) -> bool {
        self.data.is_unique() && !self.layout.may_overlap()
    }

    /// The storage and its layout, copied first unless they are writable.
    pub(crate) fn parts_mut(&mut self) -> Result<(&mut [T], &Layout)> {
        if !self.is_writable() {
            *self = self.copied(layout_like(self.shape(), &[&self.layout])?)?;
        }
        Ok((self.data.make_mut()?, &self.layout))
    }

    fn copied(&self, layout: Layout) -> Result<Self> {
        Self::computed(&self.executor, layout, |out| self.executor.copy(self.view(), out))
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

    shape_methods!();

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
    pub fn try_view_mut(&mut self) -> Result<ViewMut<'_, T>> {
        let (data, layout) = self.parts_mut()?;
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
        self.own_bytes_mut()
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
        if layout.strides() == self.strides() { Ok(self.clone()) } else { self.copied(layout) }
    }

    /// This tensor if it is row-major, and otherwise a copy that is.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn to_row_major(&self) -> Result<Self> {
        if self.layout.is_row_major() {
            return Ok(self.clone());
        }
        self.copied(Layout::row_major(self.shape())?)
    }

    /// The same storage under another layout, as `as_strided` gives in NumPy and PyTorch.
    ///
    /// # Errors
    /// If the layout reaches past the end of the storage.
    pub fn with_layout(&self, layout: Layout) -> Result<Self> {
        View::from_layout(&self.data, layout.clone())?;
        Ok(Self { data: self.data.clone(), layout, executor: self.executor.afresh() })
    }

    /// The same elements, in row-major order, with another shape. It copies only if the strides
    /// leave no other way.
    ///
    /// # Errors
    /// If the numbers of elements differ, or the memory cannot be had.
    pub fn reshape(&self, shape: &[usize]) -> Result<Self> {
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
            pub fn $name(&self, $($argument: $type),*) -> Result<Self> {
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

/// A dense layout for a result, in the memory order of the first operand that is not broadcast.
pub(crate) fn layout_like(shape: &[usize], operands: &[&Layout]) -> Result<Layout> {
    let whole = |layout: &&&Layout| layout.shape() == shape && !layout.may_overlap();
    Ok(match operands.iter().find(whole) {
        Some(layout) if !layout.is_row_major() => Layout::dense(shape, &layout.memory_order())?,
        _ => Layout::row_major(shape)?,
    })
}
