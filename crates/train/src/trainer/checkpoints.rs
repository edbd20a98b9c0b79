//! Saves a training to a checkpoint, and resumes from one.

use std::path::Path;

use bandwise_graph::{Graph, Value};
use bandwise_tensor::AnyTensor;

use super::Trainer;
use crate::checkpoint;
use crate::error::{Error, Result};
use crate::optimizer::GradientNorm;
use crate::options::TrainOptions;
use crate::problem::Problem;
use crate::selection::Selection;
use crate::source::Source;
use crate::step::{StepBuffers, StepCache};

impl Trainer {
    /// Does the work of [`new`](Self::new) and then [`resume`](Self::resume). A checkpoint of
    /// version 1 is resumed even if `new` would refuse to start a training with these options.
    ///
    /// # Errors
    /// As for [`new`](Self::new) and [`resume`](Self::resume).
    pub fn from_checkpoint(
        graph: Graph,
        options: TrainOptions,
        path: impl AsRef<Path>,
    ) -> Result<Self, Error> {
        let problem = Problem::new(Source::new(&graph), options)?;
        drop(graph);
        let (selection, state) = checkpoint::read(path.as_ref(), &problem)?;
        let mut trainer = Self::with_state(problem, selection, state)?;
        trainer.free_replaced_constants();
        Ok(trainer)
    }

    /// Writes a checkpoint to a `.safetensors` file, whole or not at all: the weights that change,
    /// the optimiser's state, the learning rate, the position in the data, and a checksum.
    ///
    /// # Errors
    /// If the last update has overflowed, or the file cannot be written.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.check_last_update()?;
        checkpoint::write(path.as_ref(), &self.problem, &self.selection, &self.state)
    }

    /// Goes on from a checkpoint. With the same graph, options and data, every later step has the
    /// bits that it would have had without the break. A checkpoint of version 1 goes on training
    /// the weights that it holds, whatever their roles.
    ///
    /// # Errors
    /// If the file cannot be read, is damaged, is from a later release, or is of other weights,
    /// another optimiser or another order of samples. The trainer is then as it was.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        // All that can fail comes before the first change to the trainer.
        let (selection, state) = checkpoint::read(path.as_ref(), &self.problem)?;
        let buffers = StepBuffers::new(&selection)?;
        let new_constants = self.weights_left_out_of(&selection)?;

        self.problem.source.constants.extend(new_constants);
        self.compiled_steps = StepCache::default();
        self.buffers = buffers;
        self.gradient_norm = GradientNorm::new(state.weights.len());
        self.selection = selection;
        self.state = state;
        self.free_replaced_constants();
        Ok(())
    }

    /// Copies the weights that have been changing, but that `selection` does not change.
    fn weights_left_out_of(&self, selection: &Selection) -> Result<Vec<(Value, AnyTensor)>> {
        let mut left_out = self.changing_weights();
        for parameter in selection.parameters() {
            left_out.remove(&parameter.value);
        }
        let mut tensors = Vec::new();
        for (weight, view) in left_out {
            tensors.push((weight, self.in_stored_type(weight, &view)?));
        }
        Ok(tensors)
    }

    /// Frees the graph's own tensors for the weights that the state now holds.
    fn free_replaced_constants(&mut self) {
        for parameter in self.selection.parameters() {
            self.problem.source.constants.remove(&parameter.value);
        }
    }
}
