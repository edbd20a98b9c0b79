//! A loaded model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bandwise::Threads;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::ArrayMut;
use crate::calls::{self, RunControls};
use crate::errors::{Error, Result};
use crate::options::Options;
use crate::reports::{Plan, Port, Provenance, Step};
use crate::values::{Feed, Results, entries};

/// A model, with the threads that it runs on.
#[pyclass(frozen, module = "bandwise._native")]
pub(crate) struct Model {
    pub(crate) model: Arc<bandwise::Model>,
    pub(crate) threads: Threads,
}

#[pymethods]
impl Model {
    #[staticmethod]
    fn from_path(py: Python<'_>, path: PathBuf, options: &Options) -> Result<Self> {
        calls::in_pool(py, &options.threads, || {
            let graph = options.reading.clone().defer_weights(true).read(&path)?;
            Self::prepare(graph, options, Some(&path))
        })
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8], options: &Options) -> Result<Self> {
        calls::in_pool(py, &options.threads, || {
            Self::prepare(options.reading.read_bytes(bytes)?, options, None)
        })
    }

    fn inputs(&self) -> Vec<Port> {
        Port::all(self.model.inputs())
    }

    fn outputs(&self) -> Vec<Port> {
        Port::all(self.model.outputs())
    }

    fn overridable_weights(&self) -> Vec<Port> {
        Port::all(self.model.overridable_weights())
    }

    fn metadata(&self) -> BTreeMap<String, String> {
        self.model.metadata().clone()
    }

    fn provenance(&self) -> Provenance {
        Provenance::new(self.model.provenance().clone())
    }

    fn threads(&self) -> usize {
        self.threads.count()
    }

    fn weight_bytes(&self) -> usize {
        self.model.weight_bytes()
    }

    fn plan_bytes(&self) -> usize {
        self.model.plan_bytes()
    }

    fn free_workspaces(&self) {
        self.model.free_workspaces();
    }

    #[pyo3(signature = (inputs, controls))]
    fn run<'py>(
        &self,
        py: Python<'py>,
        inputs: &Bound<'py, PyAny>,
        controls: Option<&RunControls>,
    ) -> Result<Bound<'py, PyDict>> {
        let feed = Feed::new(inputs, self.model.inputs())?;
        let values = feed.values();
        let results = calls::watched(py, &self.threads, controls, |options| {
            Results::of_run(self.model.run_with(values, options)?)
        })?;
        results.into_dict(py)
    }

    #[pyo3(signature = (inputs, outputs, controls))]
    fn run_into<'py>(
        &self,
        py: Python<'py>,
        inputs: &Bound<'py, PyAny>,
        outputs: &Bound<'py, PyAny>,
        controls: Option<&RunControls>,
    ) -> Result<()> {
        let mut destinations = Vec::new();
        for (name, array) in entries(outputs)? {
            destinations.push(ArrayMut::of(&array, name.to_string())?);
        }
        let feed = Feed::new(inputs, self.model.inputs())?;
        let views = ArrayMut::disjoint_views(&mut destinations, &feed.arrays())?;
        let values = feed.values();
        calls::watched(py, &self.threads, controls, |options| {
            Ok(self.model.run_into_with(values, views, options)?)
        })
    }

    fn plan(&self, py: Python<'_>, shapes: BTreeMap<String, Vec<usize>>) -> Result<Plan> {
        calls::with_helpers(py, &self.threads, || {
            Ok(Plan::new(&self.model.compile(shapes)?, self.model.outputs()))
        })
    }

    fn profile<'py>(&self, py: Python<'py>, inputs: &Bound<'py, PyAny>) -> Result<Vec<Step>> {
        let feed = Feed::new(inputs, self.model.inputs())?;
        let values = feed.values();
        calls::with_helpers(py, &self.threads, || {
            Ok(self.model.profile(values)?.iter().map(Step::new).collect())
        })
    }
}

impl Model {
    fn prepare(graph: bandwise::Graph, options: &Options, path: Option<&Path>) -> Result<Self> {
        let model = bandwise::Model::new(graph, options.engine.clone()).map_err(|cause| {
            let message = match path {
                Some(path) => format!("{}: {cause}", path.display()),
                None => cause.to_string(),
            };
            Error::preparing(&cause, message)
        })?;
        Ok(Self { model: Arc::new(model), threads: options.threads.clone() })
    }
}

#[pyfunction]
pub(crate) fn has_external_data(py: Python<'_>, path: PathBuf) -> Result<bool> {
    calls::detached(py, || Ok(bandwise::onnx::has_external_data(path)?))
}
