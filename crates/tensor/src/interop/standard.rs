//! The standard library's traits for tensors: comparing, indexing, converting and iterating.

use std::hash::{Hash, Hasher};
use std::ops::{Index, IndexMut};

use bandwise_storage::Element;
use bandwise_view::{Iter, View, ViewMut};

use crate::Tensor;
use crate::error::or_panic;

/// An empty vector.
impl<T: Element> Default for Tensor<T> {
    fn default() -> Self {
        Vec::new().into()
    }
}

/// Tensors are equal when their shapes and elements are, whatever their strides.
impl<T: Element> PartialEq for Tensor<T> {
    fn eq(&self, other: &Self) -> bool {
        self.view() == other.view()
    }
}

impl<T: Element + Eq> Eq for Tensor<T> {}

impl<T: Element + Hash> Hash for Tensor<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.shape().hash(state);
        for element in self {
            element.hash(state);
        }
    }
}

#[track_caller]
fn panic_outside(index: &[usize], shape: &[usize]) -> ! {
    panic!("index {index:?} is outside shape {shape:?}")
}

/// Panics if the index is not one of the shape's.
impl<T: Element, const N: usize> Index<[usize; N]> for Tensor<T> {
    type Output = T;

    #[track_caller]
    fn index(&self, index: [usize; N]) -> &T {
        let Some(element) = self.get(&index) else { panic_outside(&index, self.shape()) };
        element
    }
}

/// Panics if the index is not one of the shape's. A loop is faster through [`Tensor::view_mut`].
impl<T: Element, const N: usize> IndexMut<[usize; N]> for Tensor<T> {
    #[track_caller]
    fn index_mut(&mut self, index: [usize; N]) -> &mut T {
        let (data, layout) = or_panic(self.storage_and_layout_mut());
        let Some(position) = layout.position(&index) else { panic_outside(&index, layout.shape()) };
        &mut data[position]
    }
}

/// A tensor of rank 1, without a copy.
impl<T: Element> From<Vec<T>> for Tensor<T> {
    fn from(elements: Vec<T>) -> Self {
        let len = elements.len();
        or_panic(Self::from_vec(elements, &[len]))
    }
}

impl<T: Element> FromIterator<T> for Tensor<T> {
    fn from_iter<I: IntoIterator<Item = T>>(elements: I) -> Self {
        Vec::from_iter(elements).into()
    }
}

impl<T: Element, const N: usize> From<[T; N]> for Tensor<T> {
    fn from(vector: [T; N]) -> Self {
        or_panic(Self::from_slice(&vector, &[N]))
    }
}

impl<T: Element, const M: usize, const N: usize> From<[[T; N]; M]> for Tensor<T> {
    fn from(rows: [[T; N]; M]) -> Self {
        or_panic(Self::from_slice(rows.as_flattened(), &[M, N]))
    }
}

impl<T: Element, const L: usize, const M: usize, const N: usize> From<[[[T; N]; M]; L]>
    for Tensor<T>
{
    fn from(planes: [[[T; N]; M]; L]) -> Self {
        or_panic(Self::from_slice(planes.as_flattened().as_flattened(), &[L, M, N]))
    }
}

impl<'a, T: Element> From<&'a Tensor<T>> for View<'a, T> {
    fn from(tensor: &'a Tensor<T>) -> Self {
        tensor.view()
    }
}

impl<'a, T: Element> From<&'a mut Tensor<T>> for ViewMut<'a, T> {
    fn from(tensor: &'a mut Tensor<T>) -> Self {
        tensor.view_mut()
    }
}

impl<'a, T: Element> IntoIterator for &'a Tensor<T> {
    type Item = &'a T;
    type IntoIter = Iter<'a, T>;

    fn into_iter(self) -> Iter<'a, T> {
        self.iter()
    }
}
