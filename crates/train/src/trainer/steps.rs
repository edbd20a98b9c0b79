//! One step of a training: a batch's loss and gradients, their check, and the update.

use bandwise_ops::random::mix;
use bandwise_tensor::AnyView;
use bandwise_view::View;

use super::Trainer;
use crate::data::Dataset;
use crate::error::{Error, Result};
use crate::loss::Loss;
use crate::optimizer::Update;
use crate::step::{Phase, Scores};

/// How many datasets are remembered as having valid labels.
const MAX_CHECKED_DATASETS: usize = 8;
/// What is added to the gradients' norm before dividing by it, as in PyTorch's `clip_grad_norm_`.
const CLIP_EPSILON: f64 = 1e-6;

impl Trainer {
    /// Takes a step on a batch of the caller's: the model's inputs and the target, by their names.
    /// It returns the loss before the update.
    ///
    /// # Errors
    /// If the batch does not suit the model or the loss, a label is out of range, a shape inside the
    /// model depends on data, the loss or a gradient is not finite, or memory runs out.
    pub fn step<'a>(
        &mut self,
        batch: impl IntoIterator<Item = (impl AsRef<str>, impl Into<AnyView<'a>>)>,
    ) -> Result<f32, Error> {
        let named_tensors: Vec<(_, AnyView<'a>)> =
            batch.into_iter().map(|(name, view)| (name, view.into())).collect();
        let batch = self.problem.pick_tensors(&named_tensors)?;
        self.compiled_steps.prepare(&self.problem, &self.selection, &batch, Phase::Training)?;
        self.check_labels(&batch)?;
        self.train_on(&batch)
    }

    /// Copies some samples of the data into a batch, prepares the step for it, and calls `work`
    /// with the batch.
    pub(super) fn with_batch<T>(
        &mut self,
        data: &Dataset,
        samples: impl ExactSizeIterator<Item = usize> + Clone,
        phase: Phase,
        work: impl FnOnce(&mut Self, &[AnyView<'_>]) -> Result<T>,
    ) -> Result<T> {
        let tensors = self.problem.pick_tensors(&data.views())?;
        // The batch is moved out for a while, so that `work` can borrow the whole trainer.
        let mut batch = std::mem::take(&mut self.batch);
        batch.gather(&tensors, samples)?;
        let views = batch.views();
        self.compiled_steps.prepare(&self.problem, &self.selection, &views, phase)?;

        if !self.checked_datasets.contains(&data.identity) {
            self.check_labels(&tensors)?;
            self.checked_datasets.insert(0, data.identity);
            self.checked_datasets.truncate(MAX_CHECKED_DATASETS);
        }

        let result = work(self, &views);
        drop(views);
        self.batch = batch;
        result
    }

    /// If the prepared step takes labels, checks that the last of `tensors` holds only its classes.
    fn check_labels(&self, tensors: &[AnyView<'_>]) -> Result<()> {
        if let Loss::CrossEntropy(cross_entropy) = &self.problem.options.loss
            && let Some(classes) = self.compiled_steps.prepared().classes()
            && let Some(labels) = tensors.last()
        {
            cross_entropy.check_labels(labels.clone(), classes)?;
        }
        Ok(())
    }

    /// Runs the prepared step on a batch. This changes nothing in the state.
    pub(super) fn run_prepared_step(&mut self, batch: &[AnyView<'_>]) -> Result<Scores> {
        // The seed is inverted so that dropout does not draw the numbers that shuffling does.
        let seed = mix(!self.problem.options.engine.chosen_seed(), self.steps());
        let step = self.compiled_steps.prepared();
        step.run(batch, &self.selection, &self.state, &mut self.buffers, seed)
    }

    /// Runs the prepared step on a batch, updates the state, and returns the loss before the update.
    pub(super) fn train_on(&mut self, batch: &[AnyView<'_>]) -> Result<f32> {
        let step = self.steps() + 1;
        let loss = self.run_prepared_step(batch)?.loss;
        let norm = self.gradient_norm.compute(&self.executor, &self.buffers.gradients)?;

        let is_finite = loss.is_finite()
            && norm.is_finite()
            && self.buffers.next_averages.iter().all(|number| number.is_finite());
        if !is_finite {
            return Err(Error::NotFinite { what: self.name_what_is_not_finite(loss), step });
        }

        let options = &self.problem.options;
        let gradient_scale = match options.clip_norm {
            Some(max_norm) => (f64::from(max_norm) / (norm + CLIP_EPSILON)).min(1.0) as f32,
            None => 1.0,
        };
        let learning_rate = self.learning_rate();
        let update = Update { optimizer: &options.optimizer, learning_rate, gradient_scale, step };

        let Self { executor, buffers, state, .. } = self;
        update.apply(executor, &buffers.gradients, &mut state.weights, &mut state.moments)?;
        // The next averages become current. The next step overwrites the old ones.
        std::mem::swap(&mut state.averages, &mut buffers.next_averages);
        state.progress.steps = step;
        Ok(loss)
    }

    /// Names the first result of a failed step that is NaN or infinite.
    fn name_what_is_not_finite(&self, loss: f32) -> String {
        if !loss.is_finite() {
            return "the loss".to_owned();
        }
        let is_finite = |view: View<'_, f32>| view.iter().all(|number| number.is_finite());
        for (weight, gradient) in self.selection.weights.views(&self.buffers.gradients) {
            if !is_finite(gradient) {
                return format!("the gradient of {:?}", weight.name);
            }
        }
        for (average, next) in self.selection.averages.views(&self.buffers.next_averages) {
            if !is_finite(next) {
                return format!("the next {:?}", average.name);
            }
        }
        // Every gradient is finite, so the sum of their squares has overflowed.
        "the gradient's norm".to_owned()
    }
}
