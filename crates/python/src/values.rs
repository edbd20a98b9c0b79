//! Converts dictionaries of inputs and outputs: arrays, lists of arrays for sequences, and `None`.

use bandwise::graph::Port;
use bandwise::{AnyTensor, AnyView, InputValue, OutputValue, Outputs, Threads};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyDict, PyList, PyTuple};

use crate::arrays::{Array, OutputMemory};
use crate::calls;
use crate::errors::Result;

/// The entries of a mapping whose keys are names.
pub(crate) fn entries<'py>(
    mapping: &Bound<'py, PyAny>,
) -> PyResult<Vec<(PyBackedStr, Bound<'py, PyAny>)>> {
    let dictionary = match mapping.cast::<PyDict>() {
        Ok(dictionary) => dictionary.clone(),
        Err(_) => mapping.py().get_type::<PyDict>().call1((mapping,))?.cast_into()?,
    };
    dictionary.iter().map(|(name, value)| Ok((name.extract()?, value))).collect()
}

/// The inputs of a run, borrowed from Python.
pub(crate) struct Feed<'py>(Vec<(PyBackedStr, Fed<'py>)>);

enum Fed<'py> {
    Tensor(Array<'py>),
    Sequence(Vec<Array<'py>>),
}

impl<'py> Feed<'py> {
    /// Borrows the values of a mapping, except for those that are `None`. The `ports` tell a sequence
    /// from a nested list; it is the run that checks the values against them.
    pub(crate) fn new(mapping: &Bound<'py, PyAny>, ports: &[Port]) -> Result<Self> {
        let mut inputs = Vec::with_capacity(ports.len());
        for (position, (name, value)) in entries(mapping)?.into_iter().enumerate() {
            if value.is_none() {
                continue;
            }
            // Inputs usually come in the order of the ports.
            let port =
                ports.get(position).into_iter().chain(ports).find(|port| name == *port.name());
            let expected = port.map(Port::element_type);
            let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
            let fed = if is_list && port.is_some_and(Port::is_sequence) {
                let mut arrays = Vec::new();
                for item in value.try_iter()? {
                    arrays.push(Array::of(&item?, &name, expected)?);
                }
                Fed::Sequence(arrays)
            } else {
                Fed::Tensor(Array::of(&value, &name, expected)?)
            };
            inputs.push((name, fed));
        }
        Ok(Self(inputs))
    }

    /// The values, as a run takes them.
    pub(crate) fn values(&self) -> Vec<(&str, InputValue<'_>)> {
        let mut values = Vec::with_capacity(self.0.len());
        for (name, fed) in &self.0 {
            let value = match fed {
                Fed::Tensor(array) => InputValue::Tensor(array.view()),
                Fed::Sequence(arrays) => InputValue::sequence(arrays.iter().map(Array::view)),
            };
            values.push((&**name, value));
        }
        values
    }

    /// All the arrays, with those of the sequences.
    pub(crate) fn arrays(&self) -> Vec<&Array<'py>> {
        let mut all = Vec::new();
        for (_, fed) in &self.0 {
            match fed {
                Fed::Tensor(array) => all.push(array),
                Fed::Sequence(arrays) => all.extend(arrays),
            }
        }
        all
    }
}

/// Named arrays, borrowed from Python, for a caller that takes no sequences.
pub(crate) struct NamedArrays<'py>(Vec<(PyBackedStr, Array<'py>)>);

impl<'py> NamedArrays<'py> {
    /// Borrows the values of a mapping. A list takes the type of its port, if it has one.
    pub(crate) fn new(mapping: &Bound<'py, PyAny>, ports: &[Port]) -> Result<Self> {
        let mut arrays = Vec::new();
        for (name, value) in entries(mapping)? {
            let port = ports.iter().find(|port| name == *port.name());
            let array = Array::of(&value, &name, port.map(Port::element_type))?;
            arrays.push((name, array));
        }
        Ok(Self(arrays))
    }

    pub(crate) fn views(&self) -> Vec<(&str, AnyView<'_>)> {
        self.0.iter().map(|(name, array)| (&**name, array.view())).collect()
    }

    /// Copies the arrays, for a caller that keeps them.
    pub(crate) fn to_tensors(
        &self,
        py: Python<'py>,
        threads: &Threads,
    ) -> Result<Vec<(String, AnyTensor)>> {
        let views = self.views();
        calls::with_helpers(py, threads, || {
            let mut tensors = Vec::with_capacity(views.len());
            for (name, view) in views {
                tensors.push((name.to_owned(), AnyTensor::from_view(view)?));
            }
            Ok(tensors)
        })
    }
}

/// Named results that are ready to become arrays. They are made without the GIL, as that may copy.
pub(crate) struct Results(Vec<(String, Returned)>);

enum Returned {
    Tensor(OutputMemory),
    Sequence(Vec<OutputMemory>),
    Absent,
}

impl Results {
    pub(crate) fn of_run(outputs: Outputs) -> Result<Self> {
        let values = outputs.into_values();
        let mut results = Vec::with_capacity(values.len());
        for (name, value) in values {
            let returned = match value {
                OutputValue::Tensor(tensor) => Returned::Tensor(OutputMemory::new(tensor)?),
                OutputValue::Sequence(tensors) => {
                    let memories = tensors.into_iter().map(OutputMemory::new);
                    Returned::Sequence(memories.collect::<Result<_>>()?)
                }
                OutputValue::Absent => Returned::Absent,
            };
            results.push((name, returned));
        }
        Ok(Self(results))
    }

    pub(crate) fn of_tensors(tensors: Vec<(String, AnyTensor)>) -> Result<Self> {
        let mut results = Vec::with_capacity(tensors.len());
        for (name, tensor) in tensors {
            results.push((name, Returned::Tensor(OutputMemory::new(tensor)?)));
        }
        Ok(Self(results))
    }

    pub(crate) fn into_dict(self, py: Python<'_>) -> Result<Bound<'_, PyDict>> {
        let dictionary = PyDict::new(py);
        for (name, returned) in self.0 {
            match returned {
                Returned::Tensor(memory) => dictionary.set_item(name, memory.into_array(py)?)?,
                Returned::Sequence(memories) => {
                    let arrays = memories.into_iter().map(|memory| memory.into_array(py));
                    dictionary.set_item(name, arrays.collect::<PyResult<Vec<_>>>()?)?;
                }
                Returned::Absent => dictionary.set_item(name, py.None())?,
            }
        }
        Ok(dictionary)
    }
}
