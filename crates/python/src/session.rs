//! A model with the state of one sequence.

use std::sync::Arc;

use bandwise::{AnyTensor, Threads};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::{Array, OutputMemory};
use crate::calls::{self, RunControls};
use crate::errors::{Error, Result};
use crate::model::Model;
use crate::values::{Feed, Results};

#[pyclass(module = "bandwise._native")]
pub(crate) struct Session {
    session: bandwise::Session<Arc<bandwise::Model>>,
    threads: Threads,
}

/// The class `bandwise.Carry`.
#[derive(FromPyObject)]
struct Carry<'py> {
    output: String,
    input: String,
    initial: Bound<'py, PyAny>,
    axis: Option<usize>,
    unless_empty: bool,
}

impl Carry<'_> {
    fn convert(self, model: &Model) -> Result<bandwise::Carry> {
        let port = model.model.inputs().iter().find(|port| port.name() == self.input);
        let array = Array::of(&self.initial, &self.input, port.map(|port| port.element_type()))?;
        let view = array.view();
        let initial = calls::with_helpers(self.initial.py(), &model.threads, || {
            Ok(AnyTensor::from_view(view)?)
        })?;

        let mut carry = bandwise::Carry::new(self.output, self.input, initial);
        if let Some(axis) = self.axis {
            carry = carry.along(axis);
        }
        if self.unless_empty {
            carry = carry.unless_empty();
        }
        Ok(carry)
    }
}

#[pymethods]
impl Session {
    #[new]
    fn new(model: &Model, carries: Vec<Carry<'_>>) -> Result<Self> {
        let carries: Vec<_> =
            carries.into_iter().map(|carry| carry.convert(model)).collect::<Result<_>>()?;
        let session = bandwise::Session::new(Arc::clone(&model.model), carries)?;
        Ok(Self { session, threads: model.threads.clone() })
    }

    #[pyo3(signature = (inputs, controls))]
    fn run<'py>(
        &mut self,
        py: Python<'py>,
        inputs: &Bound<'py, PyAny>,
        controls: Option<&RunControls>,
    ) -> Result<Bound<'py, PyDict>> {
        let Self { session, threads } = self;
        let feed = Feed::new(inputs, session.model().inputs())?;
        let values = feed.values();
        let results = calls::watched(py, threads, controls, |options| {
            Results::of_run(session.run_with(values, options)?)
        })?;
        results.into_dict(py)
    }

    fn state<'py>(&self, py: Python<'py>, input: &str) -> Result<Bound<'py, PyAny>> {
        let Some(tensor) = self.session.state(input) else {
            let problem = "is not carried, or was lost in a run that failed";
            return Err(Error::input(format!("input {input:?} {problem}")));
        };
        let memory = calls::with_helpers(py, &self.threads, || OutputMemory::new(tensor.clone()))?;
        Ok(memory.into_array(py)?)
    }

    fn truncate(&mut self, length: usize) -> Result<()> {
        Ok(self.session.truncate(length)?)
    }

    fn reset(&mut self) {
        self.session.reset();
    }

    fn copy(&self) -> Self {
        Self { session: self.session.clone(), threads: self.threads.clone() }
    }
}
