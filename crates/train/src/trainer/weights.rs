//! The results of a training: its weights as tensors, in a file, or in a graph for inference.

use std::collections::HashMap;
use std::path::Path;

use bandwise_graph::{Graph, Model, Value};
use bandwise_storage::ElementType;
use bandwise_tensor::{AnyTensor, AnyView};
use bandwise_view::View;

use super::Trainer;
use crate::error::{Error, Result};

impl Trainer {
    /// All of the graph's named weights as they are now, sorted by name.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn weights(&self) -> Result<Vec<(String, AnyTensor)>, Error> {
        let source = &self.problem.source;
        let changing = self.changing_weights();
        let mut weights = Vec::new();
        for (name, weight) in &source.weights {
            let tensor = match changing.get(weight) {
                Some(view) => self.in_stored_type(*weight, view)?,
                None => source.constants[weight].clone(),
            };
            weights.push((name.clone(), tensor));
        }
        Ok(weights)
    }

    /// The [weights](Self::weights) that are floats, checked for saving. `WriteOptions` of
    /// `bandwise-onnx` makes a model for any engine from them.
    ///
    /// # Errors
    /// If the last update has overflowed, or memory runs out.
    pub fn tuned_weights(&self) -> Result<Vec<(String, AnyTensor)>, Error> {
        self.check_last_update()?;
        let mut weights = self.weights()?;
        weights.retain(|(_, tensor)| tensor.element_type().is_float());
        Ok(weights)
    }

    /// Writes the [tuned weights](Self::tuned_weights) to a `.safetensors` or `.npz` file, whole or
    /// not at all. They can be loaded in place of an ONNX file's own weights.
    ///
    /// # Errors
    /// If the last update has overflowed, or the file cannot be written.
    pub fn save_weights(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let source = &self.problem.source;
        let changing = self.changing_weights();
        let needs_conversion =
            changing.keys().any(|&weight| source.element_type(weight) != ElementType::F32);
        if needs_conversion {
            let weights = self.tuned_weights()?;
            let tensors = weights.iter().map(|(name, tensor)| (name, tensor));
            return Ok(bandwise_io::write(path, tensors)?);
        }

        // Without a conversion, the weights need no copy.
        self.check_last_update()?;
        let mut views = Vec::new();
        for (name, weight) in &source.weights {
            if let Some(view) = changing.get(weight) {
                views.push((name, AnyView::from(view.clone())));
            } else if source.element_type(*weight).is_float() {
                views.push((name, source.constants[weight].view()));
            }
        }
        Ok(bandwise_io::write(path, views)?)
    }

    /// The graph with the current weights, for inference: batch norms use their running averages,
    /// and there is no dropout.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn graph(&self) -> Result<Graph, Error> {
        self.problem.source.for_inference(&self.weights()?)
    }

    /// The [graph for inference](Self::graph) as a model.
    ///
    /// # Errors
    /// As for [`Model::new`].
    pub fn model(&self) -> Result<Model, Error> {
        Ok(Model::new(self.graph()?, self.problem.options.engine.clone())?)
    }

    /// The current elements of the trained weights, the running averages, and the weights that are
    /// tied to those.
    pub(super) fn changing_weights(&self) -> HashMap<Value, View<'_, f32>> {
        let weights = self.selection.weights.views(&self.state.weights);
        let averages = self.selection.averages.views(&self.state.averages);
        let mut views = HashMap::new();
        for (parameter, view) in weights.chain(averages) {
            views.insert(parameter.value, view);
        }
        self.selection.add_tied_weights(&mut views);
        views
    }

    /// A row-major copy of a changing weight, in the type that the graph has for it.
    pub(super) fn in_stored_type(&self, weight: Value, view: &View<'_, f32>) -> Result<AnyTensor> {
        let stored_type = self.problem.source.element_type(weight);
        let tensor =
            AnyTensor::from_view(view.clone().into())?.to_row_major()?.cast(stored_type)?;
        if stored_type != ElementType::F32 {
            // The weight may have grown beyond the range of that type.
            let rounded = tensor.cast(ElementType::F32)?.into_typed::<f32>()?;
            if !rounded.iter().all(|number| number.is_finite()) {
                let what = format!("a weight of {stored_type}");
                return Err(Error::NotFinite { what, step: self.steps() });
            }
        }
        Ok(tensor)
    }

    /// Refuses a state that must not be saved. An update can overflow although its gradients are
    /// finite, and only the next step's loss would show that.
    pub(super) fn check_last_update(&self) -> Result<()> {
        if !self.state.is_finite() {
            return Err(Error::NotFinite { what: "the update".to_owned(), step: self.steps() });
        }
        Ok(())
    }
}
