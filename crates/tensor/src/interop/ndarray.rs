//! Copy-free conversion to and from [`ndarray`], with any strides.
//!
//! Views convert with the functions here. An owned [`Array`] becomes a [`Tensor`] with `From`.
//!
//! ```
//! use bandwise_tensor::Tensor;
//! use bandwise_tensor::ndarray::{from_array_view, to_array_view};
//! use ndarray::{array, s};
//!
//! let array = array![[1, 2, 3], [4, 5, 6]];
//! assert_eq!(from_array_view(array.slice(s![.., ..;-2])).to_vec(), [3, 1, 6, 4]);
//!
//! let tensor = Tensor::from(array);
//! assert_eq!(to_array_view(tensor.view()).sum(), 21);
//! ```
#![allow(unsafe_code)]

use bandwise_storage::Element;
use bandwise_view::{Layout, View, ViewMut};
use ndarray::{
    Array, ArrayBase, ArrayD, ArrayView, ArrayViewD, ArrayViewMut, ArrayViewMutD, Axis, Dimension,
    IxDyn, RawData, ShapeBuilder, StrideShape,
};

use crate::error::{invalid, or_panic};
use crate::{Error, Tensor};

/// The same elements as a Bandwise view.
pub fn from_array_view<T, D: Dimension>(array: ArrayView<'_, T, D>) -> View<'_, T> {
    // SAFETY: the array borrows these very elements for the same lifetime.
    or_panic(unsafe { View::from_raw_parts(array.as_ptr(), array.shape(), array.strides()) })
}

/// The same elements as a Bandwise view, for writing.
///
/// # Errors
/// If the strides interleave so that they [may overlap](Layout::may_overlap).
pub fn from_array_view_mut<T, D: Dimension>(
    mut array: ArrayViewMut<'_, T, D>,
) -> Result<ViewMut<'_, T>, Error> {
    let first = array.as_mut_ptr();
    // SAFETY: the array, which is consumed, borrows these very elements uniquely.
    Ok(unsafe { ViewMut::from_raw_parts(first, array.shape(), array.strides()) }?)
}

/// The same elements as an `ndarray` view.
pub fn to_array_view<T>(view: View<'_, T>) -> ArrayViewD<'_, T> {
    if view.is_empty() {
        return or_panic(ArrayView::from_shape(view.shape(), &[]));
    }
    let shape = ascending_shape(view.layout());
    let distance = distance_to_lowest(view.layout());
    // SAFETY: these are the view's elements, from the lowest, with strides that are not negative.
    let array = unsafe { ArrayView::from_shape_ptr(shape, view.as_ptr().sub(distance)) };
    with_signs(array, view.strides())
}

/// The same elements as an `ndarray` view, for writing.
pub fn to_array_view_mut<T>(mut view: ViewMut<'_, T>) -> ArrayViewMutD<'_, T> {
    if view.is_empty() {
        return or_panic(ArrayViewMut::from_shape(view.shape(), &mut []));
    }
    let shape = ascending_shape(view.layout());
    let distance = distance_to_lowest(view.layout());
    // SAFETY: these are the view's elements, from the lowest, with strides that are not negative.
    // The view borrows them uniquely, and is consumed.
    let array = unsafe { ArrayViewMut::from_shape_ptr(shape, view.as_mut_ptr().sub(distance)) };
    with_signs(array, view.strides())
}

/// A layout's shape, with each stride made positive. `ndarray` accepts no negative stride when it
/// makes a view from a pointer.
fn ascending_shape(layout: &Layout) -> StrideShape<IxDyn> {
    let mut strides = Vec::new();
    for (&len, stride) in layout.shape().iter().zip(layout.strides()) {
        strides.push(if len > 1 { stride.unsigned_abs() } else { 0 });
    }
    IxDyn(layout.shape()).strides(IxDyn(&strides))
}

/// How far the element with the lowest address lies below the first element.
fn distance_to_lowest(layout: &Layout) -> usize {
    layout.offset() - layout.span().start
}

/// Reverses each axis of an ascending array whose stride should be negative.
fn with_signs<S: RawData>(
    mut array: ArrayBase<S, IxDyn>,
    strides: &[isize],
) -> ArrayBase<S, IxDyn> {
    for (axis, &stride) in strides.iter().enumerate() {
        if stride < 0 {
            array.invert_axis(Axis(axis));
        }
    }
    array
}

/// Takes over the array's memory and strides, without a copy.
impl<T: Element, D: Dimension> From<Array<T, D>> for Tensor<T> {
    fn from(array: Array<T, D>) -> Self {
        let shape = array.shape().to_vec();
        let strides = array.strides().to_vec();
        let (elements, offset) = array.into_raw_vec_and_offset();
        let layout = or_panic(Layout::new(&shape, &strides, offset.unwrap_or(0)));
        or_panic(Self::from_buffer(elements.into(), layout))
    }
}

/// Like [`Tensor::into_vec`], this copies unless the tensor is row-major and alone owns a `Vec`:
/// `ndarray` cannot free aligned memory. [`to_array_view`] never copies.
impl<T: Element> TryFrom<Tensor<T>> for ArrayD<T> {
    type Error = Error;

    fn try_from(tensor: Tensor<T>) -> Result<Self, Error> {
        let shape = IxDyn(tensor.shape());
        Self::from_shape_vec(shape, tensor.into_vec()?).map_err(|error| invalid("to_array", error))
    }
}
