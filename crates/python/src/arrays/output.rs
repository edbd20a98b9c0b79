//! Hands a tensor's memory over to a NumPy array.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::{AtomicPtr, Ordering};

use bandwise::view::DynViewMut;
use bandwise::{AnyTensor, ElementType};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::numpy::{conversions, dtype, ndarray};
use crate::errors::Result;

/// The owner of an array's memory, which is that array's `base`.
#[pyclass(frozen, module = "bandwise._native")]
pub(crate) struct OutputMemory {
    /// A row-major tensor that shares nothing. Its elements are Python's, and Rust never reads them.
    tensor: AnyTensor,
    first: AtomicPtr<u8>,
}

impl OutputMemory {
    /// Takes a tensor over. It is copied only if it shares its storage or is not row-major.
    pub(crate) fn new(mut tensor: AnyTensor) -> Result<Self> {
        if !tensor.is_writable() || !tensor.layout().is_row_major() {
            tensor = AnyTensor::from_view(tensor.view())?;
        }
        let first = AtomicPtr::new(DynViewMut::from(tensor.view_mut()).first());
        Ok(Self { tensor, first })
    }

    /// Makes the array. NumPy has no `bf16`, so that becomes `float32`.
    pub(crate) fn into_array(self, py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
        let element_type = self.tensor.element_type();
        let shape = PyTuple::new(py, self.tensor.shape())?;
        let array = ndarray(py)?.call1((shape, dtype(py, element_type)?, self))?;
        if element_type == ElementType::BF16 {
            return conversions(py)?.call_method1("from_bfloat16_bits", (array,));
        }
        Ok(array)
    }
}

#[pymethods]
impl OutputMemory {
    /// Lends the elements as writable bytes.
    unsafe fn __getbuffer__(
        slf: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        const WRITABLE: c_int = 0;

        let Self { tensor, first } = slf.get();
        let first = first.load(Ordering::Relaxed).cast();
        let len = (tensor.len() * tensor.element_type().size()) as isize;
        // SAFETY: Python passes a buffer to fill. It gets a reference to `slf`, which owns these bytes.
        if unsafe { ffi::PyBuffer_FillInfo(view, slf.as_ptr(), first, len, WRITABLE, flags) } != 0 {
            return Err(PyErr::fetch(slf.py()));
        }
        Ok(())
    }
}
