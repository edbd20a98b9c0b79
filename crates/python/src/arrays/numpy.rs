//! What this crate uses of NumPy, and of the conversions in `bandwise._arrays`.

use bandwise::ElementType;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyType;

/// NumPy's name for an element type. It knows `bfloat16` only from the package `ml_dtypes`.
pub(crate) fn dtype_name(element_type: ElementType) -> &'static str {
    match element_type {
        ElementType::F32 => "float32",
        ElementType::F64 => "float64",
        ElementType::F16 => "float16",
        ElementType::BF16 => "bfloat16",
        ElementType::I8 => "int8",
        ElementType::I16 => "int16",
        ElementType::I32 => "int32",
        ElementType::I64 => "int64",
        ElementType::U8 => "uint8",
        ElementType::U16 => "uint16",
        ElementType::U32 => "uint32",
        ElementType::U64 => "uint64",
        ElementType::Bool => "bool",
    }
}

/// The class `numpy.ndarray`.
pub(super) fn ndarray(py: Python<'_>) -> PyResult<&Bound<'_, PyType>> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    NDARRAY.import(py, "numpy", "ndarray")
}

/// The dtype that holds the bits of an element type: its own, or `uint16` for `bf16`.
pub(super) fn dtype(py: Python<'_>, element_type: ElementType) -> PyResult<&Bound<'_, PyAny>> {
    const COUNT: usize = ElementType::ALL.len();
    static DTYPES: [PyOnceLock<Py<PyAny>>; COUNT] = [const { PyOnceLock::new() }; COUNT];

    let stored = if element_type == ElementType::BF16 { ElementType::U16 } else { element_type };
    let dtype = DTYPES[stored as usize].get_or_try_init(py, || {
        py.import("numpy")?.call_method1("dtype", (dtype_name(stored),)).map(Bound::unbind)
    })?;
    Ok(dtype.bind(py))
}

/// The module `bandwise._arrays`, which converts what cannot be used as it is.
pub(super) fn conversions(py: Python<'_>) -> PyResult<Bound<'_, PyModule>> {
    py.import("bandwise._arrays")
}
