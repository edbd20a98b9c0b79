//! Views of the caller's arrays.
//!
//! A run has no GIL, so nothing stops another thread from changing an array that it uses. As with
//! NumPy's own functions, the caller must not do that.
#![allow(unsafe_code)]

use std::ops::Range;

use bandwise::storage::with_element_type;
use bandwise::view::{DynView, DynViewMut};
use bandwise::{AnyView, AnyViewMut, ElementType, Layout, View};
use pyo3::prelude::*;

use super::buffer::Buffer;
use super::numpy::{conversions, dtype_name, ndarray};
use crate::errors::{Error, Result};

/// An array whose elements are aligned and valid, and so can be read in place.
pub(crate) struct Array<'py> {
    buffer: Buffer<'py>,
    element_type: ElementType,
    layout: Layout,
}

impl<'py> Array<'py> {
    /// Borrows a value's elements, or those of a copy if they cannot be read in place. Lists and
    /// Python's numbers become the `expected` type; an array keeps its own.
    pub(crate) fn of(
        value: &Bound<'py, PyAny>,
        name: &str,
        expected: Option<ElementType>,
    ) -> Result<Self> {
        let py = value.py();
        let is_bf16 = expected == Some(ElementType::BF16);
        if !is_bf16
            && value.is_instance(ndarray(py)?)?
            && let Some(array) = Self::in_place(Buffer::readable(value))
        {
            return Ok(array);
        }

        let conversions = conversions(py)?;
        let converted =
            conversions.call_method1("to_array", (value, name, expected.map(dtype_name)))?;
        let mut array = Self::in_place(Buffer::readable(&converted));
        if array.is_none() {
            let copy = conversions.call_method1("plain_copy", (&converted,))?;
            array = Self::in_place(Buffer::readable(&copy));
        }
        let Some(mut array) = array else {
            let dtype = converted.getattr("dtype")?;
            return Err(Error::input(format!("{name:?} holds {dtype}, which is not supported")));
        };
        // `to_array` gives the bits of `bf16` as `u16`.
        if is_bf16 && array.element_type == ElementType::U16 {
            array.element_type = ElementType::BF16;
        }
        Ok(array)
    }

    fn in_place(buffer: Option<Buffer<'py>>) -> Option<Self> {
        let buffer = buffer?;
        let element_type = buffer.element_type()?;
        let shape = buffer.shape();
        let strides = buffer.aligned_strides(element_type)?;

        let layout = if element_type == ElementType::Bool {
            // SAFETY: these are the buffer's own elements, as bytes.
            let bytes = unsafe { View::from_raw_parts(buffer.first(), &shape, &strides) }.ok()?;
            // NumPy takes any byte for a `bool`, and Rust only these.
            if bytes.iter().any(|&byte| byte > 1) {
                return None;
            }
            bytes.layout().clone()
        } else {
            with_element_type!(element_type, T => {
                let first = buffer.first().cast::<T>();
                // SAFETY: these are the buffer's own elements, which are aligned numbers of this type.
                unsafe { View::from_raw_parts(first, &shape, &strides) }.ok()?.layout().clone()
            })
        };
        Some(Self { buffer, element_type, layout })
    }

    pub(crate) fn view(&self) -> AnyView<'_> {
        // SAFETY: `in_place` has checked the elements, and the buffer keeps them alive.
        unsafe { DynView::from_raw(self.element_type, self.base(), self.layout.clone()) }.into()
    }

    /// The address of position 0 of the layout.
    fn base(&self) -> *mut u8 {
        self.buffer.first().wrapping_sub(self.layout.offset() * self.element_type.size())
    }

    /// The addresses from the lowest element to just past the highest.
    fn addresses(&self) -> Range<usize> {
        let span = self.layout.span();
        let address = |position| self.base().addr() + position * self.element_type.size();
        address(span.start)..address(span.end)
    }

    fn may_overlap(&self, other: &Self) -> bool {
        let ours = self.addresses();
        let theirs = other.addresses();
        ours.start.max(theirs.start) < ours.end.min(theirs.end)
    }
}

/// An array that a run may write into.
pub(crate) struct ArrayMut<'py> {
    name: String,
    array: Array<'py>,
}

impl<'py> ArrayMut<'py> {
    /// Borrows an array whose present contents do not matter.
    pub(crate) fn of(value: &Bound<'py, PyAny>, name: String) -> Result<Self> {
        let destination =
            conversions(value.py())?.call_method1("to_destination", (value, &name))?;
        match Array::in_place(Buffer::writable(&destination)) {
            Some(array) if !array.layout.may_overlap() => Ok(Self { name, array }),
            _ => Err(Error::input(format!(
                "output {name:?} must be a writable, aligned array of numbers in this machine's byte \
                 order, which does not overlap itself"
            ))),
        }
    }

    /// A named view of each output, if none may overlap another or one of the `inputs`.
    pub(crate) fn disjoint_views<'a>(
        outputs: &'a mut [Self],
        inputs: &[&Array<'py>],
    ) -> Result<Vec<(&'a str, AnyViewMut<'a>)>> {
        let outputs = &*outputs;
        let mut views = Vec::with_capacity(outputs.len());
        for (position, Self { name, array }) in outputs.iter().enumerate() {
            let earlier = outputs[..position].iter().map(|output| &output.array);
            if earlier.chain(inputs.iter().copied()).any(|other| array.may_overlap(other)) {
                let problem = "lies within the memory of an input or of another output";
                return Err(Error::input(format!("output {name:?} {problem}")));
            }
            // SAFETY: the elements are valid and writable. They overlap neither each other nor anything
            // else that the run uses, and `outputs` is borrowed mutably for as long as the view lives.
            let view = unsafe {
                DynViewMut::from_raw(array.element_type, array.base(), array.layout.clone())
            };
            views.push((name.as_str(), view.into()));
        }
        Ok(views)
    }
}
