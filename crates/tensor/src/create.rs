//! Making tensors.

use bandwise_storage::{Buffer, Element};
use bandwise_view::{Layout, Shape, View};
use num_traits::{Float, NumCast, One, ToPrimitive};

use crate::error::{or_panic, require};
use crate::{Executor, Result, Tensor};

impl<T: Element> Tensor<T> {
    /// A row-major tensor of zeros.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn zeros(shape: &[usize]) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        Self::from_buffer(Buffer::zeroed(layout.len())?, layout)
    }

    /// A row-major tensor with one value everywhere.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn full(shape: &[usize], value: T) -> Result<Self> {
        Self::from_view(View::scalar(&value).stretch(shape)?)
    }

    /// A tensor of rank 0.
    pub fn scalar(value: T) -> Self {
        or_panic(Self::from_vec(vec![value], &[]))
    }

    /// Takes over a vector of elements in row-major order, without a copy.
    ///
    /// # Errors
    /// If the shape does not have exactly that many elements.
    pub fn from_vec(elements: Vec<T>, shape: &[usize]) -> Result<Self> {
        let layout = layout_of_len("from_vec", elements.len(), shape)?;
        Self::from_buffer(elements.into(), layout)
    }

    /// Copies elements that are in row-major order.
    ///
    /// # Errors
    /// If the shape does not have exactly that many elements, or the memory cannot be had.
    pub fn from_slice(elements: &[T], shape: &[usize]) -> Result<Self> {
        let layout = layout_of_len("from_slice", elements.len(), shape)?;
        Self::from_buffer(Buffer::from_slice(elements)?, layout)
    }

    /// A row-major copy of a view.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn from_view(view: View<'_, T>) -> Result<Self> {
        // Such copies tend to be kept, so each gets newly allocated memory rather than a recycled
        // block.
        let mut tensor = Self::zeros(view.shape())?;
        Executor::new().copy(view, tensor.try_view_mut()?)?;
        Ok(tensor)
    }

    /// A tensor of `element(index)` for each index, called in row-major order.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn from_fn(shape: &[usize], mut element: impl FnMut(&[usize]) -> T) -> Result<Self> {
        let layout = Layout::row_major(shape)?;
        let mut buffer = Buffer::zeroed(layout.len())?;
        let mut index = Shape::from_elem(0, shape.len());
        for slot in buffer.iter_mut() {
            *slot = element(&index);
            advance(&mut index, shape);
        }
        Self::from_buffer(buffer, layout)
    }
}

impl<T: Element + One + NumCast> Tensor<T> {
    /// A row-major tensor of ones.
    ///
    /// # Errors
    /// If the shape is too large or the memory cannot be had.
    pub fn ones(shape: &[usize]) -> Result<Self> {
        Self::full(shape, T::one())
    }

    /// The identity matrix.
    ///
    /// # Errors
    /// If the matrix is too large or the memory cannot be had.
    pub fn eye(side: usize) -> Result<Self> {
        let mut matrix = Self::zeros(&[side, side])?;
        let (elements, _) = matrix.storage_and_layout_mut()?;
        for diagonal in elements.iter_mut().step_by(side + 1) {
            *diagonal = T::one();
        }
        Ok(matrix)
    }

    /// The vector `0, 1, …, len - 1`.
    ///
    /// # Errors
    /// If the type cannot hold those numbers, or the memory cannot be had.
    pub fn arange(len: usize) -> Result<Self> {
        let last = len.saturating_sub(1);
        require!(T::from(last).is_some(), "arange", "{last} is no {}", T::TYPE);
        Self::from_fn(&[len], |index| converted(index[0]))
    }
}

impl<T: Element + Float> Tensor<T> {
    /// `steps` evenly spaced numbers from `start` to `end`, both included.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn linspace(start: T, end: T, steps: usize) -> Result<Self> {
        let start: f64 = converted(start);
        let end: f64 = converted(end);
        let intervals = steps.saturating_sub(1).max(1);
        Self::from_fn(&[steps], |index| {
            let fraction = index[0] as f64 / intervals as f64;
            converted(start * (1.0 - fraction) + end * fraction)
        })
    }
}

/// Converts a number that is known to be in the range of `U`.
fn converted<U: NumCast>(number: impl ToPrimitive) -> U {
    U::from(number).expect("the number is in range")
}

/// Moves `index` on to the next index of `shape`, in row-major order.
#[inline]
fn advance(index: &mut [usize], shape: &[usize]) {
    for (coordinate, &len) in index.iter_mut().zip(shape).rev() {
        *coordinate += 1;
        if *coordinate < len {
            return;
        }
        *coordinate = 0;
    }
}

/// The row-major layout of `shape`, which must have exactly `len` elements.
fn layout_of_len(operation: &'static str, len: usize, shape: &[usize]) -> Result<Layout> {
    let layout = Layout::row_major(shape)?;
    let needed = layout.len();
    require!(
        needed == len,
        operation,
        "shape {shape:?} has {needed} elements, but {len} were given"
    );
    Ok(layout)
}
