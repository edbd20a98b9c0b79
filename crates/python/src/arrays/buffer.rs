//! The memory that an array lends through the buffer protocol.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::slice;

use bandwise::ElementType;
use pyo3::ffi;
use pyo3::prelude::*;

/// A loan of an array's memory, which stays where it is until the loan is dropped.
///
/// PyO3's own type for this refuses arrays of rank 0.
pub(super) struct Buffer<'py> {
    /// The protocol lets this struct point into itself, so it must not move.
    raw: Box<ffi::Py_buffer>,
    /// The loan must end on this thread, with the GIL.
    attached: PhantomData<Python<'py>>,
}

impl<'py> Buffer<'py> {
    /// Borrows an array for reading, unless it cannot be described as a buffer.
    pub(super) fn readable(array: &Bound<'py, PyAny>) -> Option<Self> {
        Self::request(array, ffi::PyBUF_RECORDS_RO)
    }

    /// Borrows an array for writing, unless it is read-only or cannot be described as a buffer.
    pub(super) fn writable(array: &Bound<'py, PyAny>) -> Option<Self> {
        Self::request(array, ffi::PyBUF_RECORDS)
    }

    fn request(array: &Bound<'py, PyAny>, flags: c_int) -> Option<Self> {
        let mut raw = Box::new(ffi::Py_buffer::new());
        // SAFETY: the thread is attached, and both pointers are valid.
        if unsafe { ffi::PyObject_GetBuffer(array.as_ptr(), &raw mut *raw, flags) } != 0 {
            drop(PyErr::take(array.py()));
            return None;
        }
        Some(Self { raw, attached: PhantomData })
    }

    /// The address of the element whose indices are all zero.
    pub(super) fn first(&self) -> *mut u8 {
        self.raw.buf.cast()
    }

    pub(super) fn shape(&self) -> Vec<usize> {
        self.per_axis(self.raw.shape).iter().map(|&len| len as usize).collect()
    }

    /// The strides in elements, if every element is aligned.
    pub(super) fn aligned_strides(&self, element_type: ElementType) -> Option<Vec<isize>> {
        let size = element_type.size() as isize;
        let byte_strides = self.per_axis(self.raw.strides);
        let is_aligned = self.first().addr().is_multiple_of(element_type.size())
            && byte_strides.iter().all(|stride| stride % size == 0);
        is_aligned.then(|| byte_strides.iter().map(|stride| stride / size).collect())
    }

    /// The type of the elements, if it is one of ours and is in this machine's byte order.
    pub(super) fn element_type(&self) -> Option<ElementType> {
        const NATIVE_ORDER: u8 = if cfg!(target_endian = "little") { b'<' } else { b'>' };

        // SAFETY: the request asked for the format, which is then a string that the loan keeps alive.
        let format = unsafe { CStr::from_ptr(self.raw.format) };
        let (&[code] | &[b'@' | b'=' | NATIVE_ORDER, code]) = format.to_bytes() else {
            return None;
        };
        // The codes are those of Python's module `struct`. The size of a `long` varies.
        Some(match (code, self.raw.itemsize) {
            (b'?', 1) => ElementType::Bool,
            (b'e', 2) => ElementType::F16,
            (b'f', 4) => ElementType::F32,
            (b'd', 8) => ElementType::F64,
            (b'b', 1) => ElementType::I8,
            (b'h', 2) => ElementType::I16,
            (b'i' | b'l', 4) => ElementType::I32,
            (b'l' | b'q', 8) => ElementType::I64,
            (b'B', 1) => ElementType::U8,
            (b'H', 2) => ElementType::U16,
            (b'I' | b'L', 4) => ElementType::U32,
            (b'L' | b'Q', 8) => ElementType::U64,
            _ => return None,
        })
    }

    /// Reads the buffer's shape or its strides.
    fn per_axis(&self, list: *const isize) -> &[isize] {
        if self.raw.ndim == 0 {
            return &[];
        }
        // SAFETY: the request asked for both lists. With any axes, each has a number for every axis.
        unsafe { slice::from_raw_parts(list, self.raw.ndim as usize) }
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        // SAFETY: the request succeeded, and `attached` has kept the value on an attached thread.
        unsafe { ffi::PyBuffer_Release(&raw mut *self.raw) }
    }
}
