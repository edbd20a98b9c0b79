//! How a model is read and run.

use bandwise::graph::Precision;
use bandwise::onnx::ReadOptions;
use bandwise::{Isa, Prices, Threads};
use pyo3::prelude::*;

use crate::calls;
use crate::errors::{Error, Result};
use crate::values::NamedArrays;

/// The options of a model, a generator or a trainer.
#[pyclass(frozen, module = "bandwise._native")]
pub(crate) struct Options {
    pub(crate) engine: bandwise::Options,
    pub(crate) reading: ReadOptions,
    pub(crate) threads: Threads,
}

/// The dictionary `bandwise.Options`, with all its keys.
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Settings<'py> {
    threads: Option<usize>,
    memory_limit: Option<usize>,
    precision: String,
    winograd: bool,
    seed: u64,
    isa: Option<String>,
    prices: Option<String>,
    layerwise: bool,
    band_rows: Option<usize>,
    outputs: Option<Vec<String>>,
    weights: Bound<'py, PyAny>,
    weights_as_inputs: Vec<String>,
    evaluation_mode: Option<bool>,
}

#[pymethods]
impl Options {
    #[new]
    fn new<'py>(py: Python<'py>, settings: Settings<'py>) -> Result<Self> {
        let engine = settings.engine()?;
        let count = settings.threads;
        let threads = calls::detached(py, || match count {
            Some(count) => Ok(Threads::new(count)?),
            None => Ok(Threads::shared()?),
        })?;
        let reading = settings.reading(&threads)?;
        Ok(Self { engine, reading, threads })
    }
}

impl Settings<'_> {
    fn engine(&self) -> Result<bandwise::Options> {
        let precision = match self.precision.as_str() {
            "f32" => Precision::F32,
            "bf16" => Precision::Bf16,
            other => {
                return Err(Error::input(format!(
                    "precision is {other:?}, but must be f32 or bf16"
                )));
            }
        };
        let mut options = bandwise::Options::new()
            .precision(precision)
            .winograd(self.winograd)
            .seed(self.seed)
            .layerwise(self.layerwise);
        if let Some(bytes) = self.memory_limit {
            options = options.memory_limit(bytes);
        }
        if let Some(name) = &self.isa {
            options = options.isa(name.parse::<Isa>().map_err(Error::input)?);
        }
        if let Some(text) = &self.prices {
            options = options.prices(text.parse::<Prices>().map_err(Error::input)?);
        }
        if let Some(rows) = self.band_rows {
            options = options.band_rows(rows);
        }
        Ok(options)
    }

    fn reading(&self, threads: &Threads) -> Result<ReadOptions> {
        let mut options = ReadOptions::new().weights_as_inputs(&self.weights_as_inputs);
        if let Some(names) = &self.outputs {
            options = options.outputs(names);
        }
        if let Some(evaluation_mode) = self.evaluation_mode {
            options = options.evaluation_mode(evaluation_mode);
        }
        let weights = NamedArrays::new(&self.weights, &[])?;
        for (name, tensor) in weights.to_tensors(self.weights.py(), threads)? {
            options = options.weight(name, tensor);
        }
        Ok(options)
    }
}
