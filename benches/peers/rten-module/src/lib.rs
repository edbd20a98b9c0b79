//! rten as a Python module, which `peer.py` times as it does the other peers. No input or output is
//! copied on its way between NumPy and rten.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::Arc;

use numpy::prelude::*;
use numpy::{Element, PyArray1, PyReadonlyArrayDyn};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rten::{Model, ModelOptions, RunOptions, ThreadPool, Value, ValueView};
use rten_tensor::{Layout, Tensor, TensorView};

/// An array of one of the types that rten has.
#[derive(FromPyObject)]
enum Input<'py> {
    F32(PyReadonlyArrayDyn<'py, f32>),
    I32(PyReadonlyArrayDyn<'py, i32>),
    I8(PyReadonlyArrayDyn<'py, i8>),
    U8(PyReadonlyArrayDyn<'py, u8>),
}

impl Input<'_> {
    fn view(&self) -> PyResult<ValueView<'_>> {
        Ok(match self {
            Self::F32(array) => tensor_view(array)?.into(),
            Self::I32(array) => tensor_view(array)?.into(),
            Self::I8(array) => tensor_view(array)?.into(),
            Self::U8(array) => tensor_view(array)?.into(),
        })
    }
}

/// A loaded model, and the threads that run it.
#[pyclass(frozen)]
struct Session {
    model: Model,
    thread_pool: Arc<ThreadPool>,
}

#[pymethods]
impl Session {
    /// Loads an ONNX file. The weights are packed once, as the other engines' are.
    #[new]
    fn new(path: PathBuf, threads: usize) -> PyResult<Self> {
        let thread_pool = Arc::new(ThreadPool::with_num_threads(threads));
        let load = || ModelOptions::with_all_ops().prepack_weights(true).load_file(path);
        let model = thread_pool.run(load).map_err(python_error)?;
        Ok(Self { model, thread_pool })
    }

    /// Runs the model on row-major arrays, and returns its outputs in the model's order.
    fn run<'py>(
        &self,
        python: Python<'py>,
        inputs: HashMap<String, Input<'py>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let mut views = Vec::new();
        for (name, input) in &inputs {
            let id = self.model.node_id(name).map_err(python_error)?;
            views.push((id, input.view()?.into()));
        }

        let options = RunOptions::default().with_thread_pool(Some(self.thread_pool.clone()));
        let outputs = self.model.run(views, self.model.output_ids(), Some(options));
        outputs.map_err(python_error)?.into_iter().map(|value| to_python(python, value)).collect()
    }
}

fn tensor_view<'a, T: Element>(
    array: &'a PyReadonlyArrayDyn<'_, T>,
) -> PyResult<TensorView<'a, T>> {
    Ok(TensorView::from_data(array.shape(), array.as_slice()?))
}

fn to_python(python: Python<'_>, value: Value) -> PyResult<Bound<'_, PyAny>> {
    match value {
        Value::FloatTensor(tensor) => to_array(python, tensor),
        Value::Int32Tensor(tensor) => to_array(python, tensor),
        Value::Int8Tensor(tensor) => to_array(python, tensor),
        Value::UInt8Tensor(tensor) => to_array(python, tensor),
        _ => Err(python_error("an output is not a tensor")),
    }
}

fn to_array<T: Element + Clone>(
    python: Python<'_>,
    tensor: Tensor<T>,
) -> PyResult<Bound<'_, PyAny>> {
    let shape = tensor.shape().to_vec();
    Ok(PyArray1::from_vec(python, tensor.into_data()).reshape(shape)?.into_any())
}

fn python_error(cause: impl Display) -> PyErr {
    PyRuntimeError::new_err(cause.to_string())
}

#[pymodule(name = "rten")]
fn python_module(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<Session>()
}
