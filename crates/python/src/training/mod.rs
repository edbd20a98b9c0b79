//! Fine-tuning. A step may compile a model and pack its weights, so all of it runs in the pool.

mod options;

use std::collections::BTreeMap;
use std::path::PathBuf;

use bandwise::onnx::WriteOptions;
use bandwise::{Threads, train};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use self::options::Settings;
use crate::calls;
use crate::errors::Result;
use crate::options::Options;
use crate::values::{NamedArrays, Results};

/// A copy of some samples.
#[pyclass(frozen, module = "bandwise._native")]
pub(crate) struct Dataset(train::Dataset);

#[pyclass(module = "bandwise._native")]
pub(crate) struct Trainer {
    trainer: train::Trainer,
    threads: Threads,
}

#[pymethods]
impl Trainer {
    #[new]
    #[pyo3(signature = (path, options, settings, checkpoint))]
    fn new(
        py: Python<'_>,
        path: PathBuf,
        options: &Options,
        settings: Settings,
        checkpoint: Option<PathBuf>,
    ) -> Result<Self> {
        let train_options = settings.convert()?.engine(options.engine.clone());
        let trainer = calls::in_pool(py, &options.threads, || {
            let graph = options.reading.read(&path)?;
            Ok(match checkpoint {
                Some(checkpoint) => {
                    train::Trainer::from_checkpoint(graph, train_options, checkpoint)?
                }
                None => train::Trainer::new(graph, train_options)?,
            })
        })?;
        Ok(Self { trainer, threads: options.threads.clone() })
    }

    fn trained(&self) -> Vec<&str> {
        self.trainer.trained().collect()
    }

    fn kept(&self) -> BTreeMap<&str, String> {
        self.trainer.kept().map(|(name, reason)| (name, reason.to_string())).collect()
    }

    fn steps(&self) -> u64 {
        self.trainer.steps()
    }

    fn epochs(&self) -> u64 {
        self.trainer.epochs()
    }

    fn learning_rate(&self) -> f32 {
        self.trainer.learning_rate()
    }

    fn set_learning_rate(&mut self, rate: f32) -> Result<()> {
        Ok(self.trainer.set_learning_rate(rate)?)
    }

    fn dataset<'py>(&self, py: Python<'py>, data: &Bound<'py, PyAny>) -> Result<Dataset> {
        let tensors = NamedArrays::new(data, &[])?.to_tensors(py, &self.threads)?;
        Ok(Dataset(train::Dataset::new(tensors)?))
    }

    /// Takes a step on the next batch. Returns its loss, and the epoch's if that has ended.
    fn advance(&mut self, py: Python<'_>, data: &Dataset) -> Result<(f32, Option<f32>)> {
        let Self { trainer, threads } = self;
        let step = calls::in_pool(py, threads, || Ok(trainer.advance(&data.0)?))?;
        Ok((step.loss, step.epoch_loss))
    }

    fn step<'py>(&mut self, py: Python<'py>, batch: &Bound<'py, PyAny>) -> Result<f32> {
        let Self { trainer, threads } = self;
        let arrays = NamedArrays::new(batch, &[])?;
        let views = arrays.views();
        calls::in_pool(py, threads, || Ok(trainer.step(views)?))
    }

    /// Returns the mean loss, and the accuracy if the targets are labels.
    fn evaluate(&mut self, py: Python<'_>, data: &Dataset) -> Result<(f32, Option<f32>)> {
        let Self { trainer, threads } = self;
        let evaluation = calls::in_pool(py, threads, || Ok(trainer.evaluate(&data.0)?))?;
        Ok((evaluation.loss, evaluation.accuracy))
    }

    fn weights<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        let weights = || Results::of_tensors(self.trainer.tuned_weights()?);
        calls::in_pool(py, &self.threads, weights)?.into_dict(py)
    }

    fn save_weights(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        calls::in_pool(py, &self.threads, || Ok(self.trainer.save_weights(path)?))
    }

    fn save_checkpoint(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        calls::in_pool(py, &self.threads, || Ok(self.trainer.save_checkpoint(path)?))
    }
}

/// Writes a copy of an ONNX file, with some weights replaced.
#[pyfunction]
pub(crate) fn write_model<'py>(
    py: Python<'py>,
    original: PathBuf,
    destination: PathBuf,
    weights: &Bound<'py, PyAny>,
) -> Result<()> {
    let threads = calls::detached(py, || Ok(Threads::shared()?))?;
    let weights = NamedArrays::new(weights, &[])?.to_tensors(py, &threads)?;
    calls::in_pool(py, &threads, || {
        Ok(WriteOptions::new().weights(weights).write(original, destination)?)
    })
}
