//! The state of a training, and its steps.

use std::collections::HashMap;
use std::path::Path;

use bandwise_graph::{Graph, Model, RunOptions, Value, raw};
use bandwise_ops::raw::mix;
use bandwise_storage::{Buffer, ElementType};
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut, Tensor};
use bandwise_view::{View, ViewMut};

use crate::checkpoint;
use crate::data::{Batch, Dataset};
use crate::error::{Error, Result, require};
use crate::loss::Loss;
use crate::optimizer::{Update, check_amount, sum_of_squares};
use crate::options::TrainOptions;
use crate::roles::Kept;
use crate::selection::{Choice, Selection};
use crate::source::Source;
use crate::state::State;
use crate::step::{Compiled, Problem, SCALARS};

/// How many shapes of batch keep their compiled steps.
const MOST_SHAPES: usize = 8;

/// What [`Trainer::advance`] has done.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The batch's loss, before the update.
    pub loss: f32,
    /// The mean loss of the epoch's samples, if this was its last step.
    pub epoch_loss: Option<f32>,
}

/// How well the weights do on some data.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean loss.
    pub loss: f32,
    /// With cross-entropy on labels, the share of them that the largest logit gets right.
    pub accuracy: Option<f32>,
}

/// Trains the parameters among the named weights of a graph, on the rayon pool that it is called in.
///
/// A step is compiled for each shape of batch that it meets. After that it takes no memory for
/// tensors. A step that fails changes nothing.
#[derive(Debug)]
pub struct Trainer {
    problem: Problem,
    selection: Selection,
    state: State,
    /// Where a step writes.
    gradients: Buffer<f32>,
    next_averages: Buffer<f32>,
    /// The last is the latest used, and the only one that keeps a workspace.
    compiled: Vec<Compiled>,
    batch: Batch,
    /// An epoch, and the order of its samples.
    order: Option<(u64, Vec<i64>)>,
    /// The datasets whose labels have been checked.
    checked: Vec<u64>,
}

impl Trainer {
    /// Takes the parameters that the loss depends on out of a graph, but for frozen ones. Those stay
    /// constants, as do the weights whose roles show that they are no parameters, and nothing is
    /// computed or stored for their gradients. [`kept`](Self::kept) lists them.
    ///
    /// # Errors
    /// If the options are invalid or do not suit the graph, there is nothing to train, a gradient
    /// would pass through a node that has no rule, or memory runs out.
    pub fn new(graph: Graph, options: TrainOptions) -> Result<Self, Error> {
        let mut problem = Problem::new(Source::new(&graph), options)?;
        drop(graph);
        let selection = problem.select(&Choice::ByRole)?;
        let state = State::initial(&mut problem, &selection)?;
        Self::with_state(problem, selection, state)
    }

    /// As [`new`](Self::new) and then [`resume`](Self::resume). For a checkpoint of version 1, it
    /// does not matter whether a new training with these options would be refused.
    ///
    /// # Errors
    /// As those.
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

    fn with_state(problem: Problem, selection: Selection, state: State) -> Result<Self> {
        let gradients = selection.weights.zeros()?;
        let next_averages = selection.averages.zeros()?;
        Ok(Self {
            problem,
            selection,
            state,
            gradients,
            next_averages,
            compiled: Vec::new(),
            batch: Batch::default(),
            order: None,
            checked: Vec::new(),
        })
    }

    /// The names of the weights that it trains, sorted.
    pub fn trained(&self) -> impl ExactSizeIterator<Item = &str> {
        self.selection.weights.all.iter().map(|parameter| &parameter.name[..])
    }

    /// The names of the running averages that it updates, sorted.
    pub fn averaged(&self) -> impl ExactSizeIterator<Item = &str> {
        self.selection.averages.all.iter().map(|parameter| &parameter.name[..])
    }

    /// The float weights that it keeps as they are, sorted by name, each with the reason.
    pub fn kept(&self) -> impl ExactSizeIterator<Item = (&str, Kept)> {
        self.selection.kept.iter().map(|(name, reason)| (name.as_str(), *reason))
    }

    /// How many samples of a [`Dataset`] make a batch.
    pub fn batch_size(&self) -> usize {
        self.problem.batch_size()
    }

    /// How many steps it has taken.
    pub fn steps(&self) -> u64 {
        self.state.steps
    }

    /// How many epochs [`advance`](Self::advance) has finished.
    pub fn epochs(&self) -> u64 {
        self.state.epochs
    }

    /// How many steps an epoch of some data has.
    pub fn steps_per_epoch(&self, data: &Dataset) -> u64 {
        self.epoch_len(data).div_ceil(self.batch_size()) as u64
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> f32 {
        self.state.learning_rate
    }

    /// Changes the learning rate, which costs nothing.
    ///
    /// # Errors
    /// If it is negative or not finite.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<(), Error> {
        check_amount("learning rate", rate).map(|()| self.state.learning_rate = rate)
    }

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
        let batch = self
            .problem
            .arranged(&Vec::from_iter(batch.into_iter().map(|(name, view)| (name, view.into()))))?;
        self.prepare(&batch, true)?;
        self.check_labels(&batch)?;
        self.update(&batch)
    }

    /// Takes a step on the next batch of some data, which must be the same throughout an epoch.
    ///
    /// # Errors
    /// As [`step`](Self::step). All labels of the data are checked before its first batch.
    pub fn advance(&mut self, data: &Dataset) -> Result<Step, Error> {
        let (&State { epochs, taken, samples, .. }, options) = (&self.state, &self.problem.options);
        let (len, size) = (self.epoch_len(data), self.batch_size());
        require!(
            taken == 0 || samples == data.len(),
            Data,
            "the epoch began with {samples} samples, but the data has {}",
            data.len()
        );
        require!(
            taken < len,
            Data,
            "the data has {} samples, which is not one whole batch of {size}",
            data.len()
        );
        let order = match self.order.take() {
            Some((epoch, order)) if epoch == epochs && order.len() == data.len() => order,
            _ if options.shuffle => {
                Tensor::randperm(data.len(), mix(raw::seed(&options.engine), epochs))?.to_vec()
            }
            _ => (0..data.len() as i64).collect(),
        };
        let chosen = &order[taken..len.min(taken + size)];
        let (loss, count) = (
            self.with_batch(data, chosen.iter().map(|&at| at as usize), true, Self::update)?,
            chosen.len(),
        );
        self.order = Some((epochs, order));
        let state = &mut self.state;
        (state.taken, state.samples, state.loss_sum) =
            (taken + count, data.len(), state.loss_sum + f64::from(loss) * count as f64);
        let epoch_loss = (state.taken == len).then(|| (state.loss_sum / len as f64) as f32);
        if epoch_loss.is_some() {
            (state.epochs, state.taken, state.loss_sum) = (epochs + 1, 0, 0.0);
        }
        Ok(Step { loss, epoch_loss })
    }

    /// Measures the loss on some data, with running averages and without dropout. It changes no
    /// weight. If the model's batch size is fixed, a last batch that is short is left out.
    ///
    /// # Errors
    /// As [`advance`](Self::advance), but that the loss need not be finite.
    pub fn evaluate(&mut self, data: &Dataset) -> Result<Evaluation, Error> {
        let size = self.batch_size();
        let len = if self.problem.source.fixed_batch().is_some() {
            (data.len() / size * size).max(1)
        } else {
            data.len()
        };
        let ([mut total, mut weight, mut correct], mut has_labels) = ([0.0; 3], false);
        for first in (0..len).step_by(size) {
            let samples = first..data.len().min(first + size);
            let [loss, labels, right] =
                self.with_batch(data, samples.clone(), false, Self::run)?.map(f64::from);
            has_labels = self.compiled.last().is_some_and(|it| it.classes.is_some());
            let count = if has_labels { labels } else { samples.len() as f64 };
            [total, weight, correct] = [total + loss * count, weight + count, correct + right];
        }
        let mean = |sum: f64| (sum / f64::max(weight, 1.0)) as f32;
        Ok(Evaluation { loss: mean(total), accuracy: has_labels.then(|| mean(correct)) })
    }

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

    /// Its [weights](Self::weights) that are floats, checked for saving. `WriteOptions` of
    /// `bandwise-onnx` makes a model for any engine of them.
    ///
    /// # Errors
    /// If the last update has overflowed, or memory runs out.
    pub fn tuned_weights(&self) -> Result<Vec<(String, AnyTensor)>, Error> {
        self.check_finite()?;
        let mut weights = self.weights()?;
        weights.retain(|(_, tensor)| tensor.element_type().is_float());
        Ok(weights)
    }

    /// Writes its [tuned weights](Self::tuned_weights) to a `.safetensors` or `.npz` file, whole or
    /// not at all. They load over an ONNX file's own.
    ///
    /// # Errors
    /// If the last update has overflowed, or the file cannot be written.
    pub fn save_weights(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let source = &self.problem.source;
        let changing = self.changing_weights();
        if changing.keys().any(|&weight| source.element_type(weight) != ElementType::F32) {
            let weights = self.tuned_weights()?;
            return Ok(bandwise_io::write(path, weights.iter().map(|(name, it)| (name, it)))?);
        }
        // Without a conversion, the weights need no copy.
        self.check_finite()?;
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

    /// The trained weights, the running averages, and the weights that are tied to those.
    fn changing_weights(&self) -> HashMap<Value, View<'_, f32>> {
        let Selection { weights, averages, ties, .. } = &self.selection;
        let all = weights.views(&self.state.weights).chain(averages.views(&self.state.averages));
        let mut views: HashMap<_, _> =
            all.map(|(parameter, view)| (parameter.value, view)).collect();
        for (&copy, original) in ties {
            if let Some(view) = views.get(original).cloned() {
                views.insert(copy, view);
            }
        }
        views
    }

    /// A row-major copy of a changing weight, in the type that the graph has for it.
    fn in_stored_type(&self, weight: Value, view: &View<'_, f32>) -> Result<AnyTensor> {
        let of = self.problem.source.element_type(weight);
        let tensor = AnyTensor::from_view(view.clone().into())?.to_row_major()?.cast(of)?;
        if of != ElementType::F32 {
            let rounded = tensor.cast(ElementType::F32)?.into_typed::<f32>()?;
            if !rounded.iter().all(|number| number.is_finite()) {
                let what = format!("a weight of {of}");
                return Err(Error::NotFinite { what, step: self.state.steps });
            }
        }
        Ok(tensor)
    }

    /// The graph with today's weights, for inference: batch norms use their running averages, and
    /// there is no dropout.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn graph(&self) -> Result<Graph, Error> {
        self.problem.source.for_inference(&self.weights()?)
    }

    /// That [graph](Self::graph) as a model.
    ///
    /// # Errors
    /// As [`Model::new`].
    pub fn model(&self) -> Result<Model, Error> {
        Ok(Model::new(self.graph()?, self.problem.options.engine.clone())?)
    }

    /// Writes a checkpoint to a `.safetensors` file, whole or not at all: the weights that change,
    /// the optimiser's state, the learning rate, the position in the data, and a checksum.
    ///
    /// # Errors
    /// If the last update has overflowed, or the file cannot be written.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.check_finite()?;
        checkpoint::write(path.as_ref(), &self.problem, &self.selection, &self.state)
    }

    /// Goes on from a checkpoint. With the same graph, options and data, every later step has the
    /// bits that it would have had without the break. A checkpoint of version 1 goes on training
    /// the weights that it holds, whatever their roles.
    ///
    /// # Errors
    /// If the file cannot be read, is damaged, is from a later release, or is of other weights, another
    /// optimiser or another order of samples. The trainer is then as it was.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        let (selection, state) = checkpoint::read(path.as_ref(), &self.problem)?;
        let gradients = selection.weights.zeros()?;
        let next_averages = selection.averages.zeros()?;
        // What the checkpoint does not train becomes a constant again.
        let mut released = self.changing_weights();
        for parameter in selection.weights.all.iter().chain(&selection.averages.all) {
            released.remove(&parameter.value);
        }
        let mut constants = Vec::new();
        for (weight, view) in released {
            constants.push((weight, self.in_stored_type(weight, &view)?));
        }
        self.problem.source.constants.extend(constants);
        self.selection = selection;
        self.state = state;
        self.gradients = gradients;
        self.next_averages = next_averages;
        self.compiled.clear();
        self.free_replaced_constants();
        Ok(())
    }

    /// The state holds the weights that change, so their first values are of no more use.
    fn free_replaced_constants(&mut self) {
        for parameter in self.selection.weights.all.iter().chain(&self.selection.averages.all) {
            self.problem.source.constants.remove(&parameter.value);
        }
    }

    /// An update can overflow although its gradients are finite. The next loss would show that.
    fn check_finite(&self) -> Result<()> {
        let state = &self.state;
        let mut buffers = [&state.weights].into_iter().chain(&state.moments);
        match buffers.all(|buffer| buffer.iter().fold(true, |all, it| all & it.is_finite())) {
            true => Ok(()),
            false => Err(Error::NotFinite { what: "the update".to_owned(), step: state.steps }),
        }
    }

    fn epoch_len(&self, data: &Dataset) -> usize {
        let (options, len) = (&self.problem.options, data.len());
        if options.drop_last || self.problem.source.fixed_batch().is_some() {
            len / self.batch_size() * self.batch_size()
        } else {
            len
        }
    }

    /// Does some work with a batch of the data, for which a step is ready.
    fn with_batch<T>(
        &mut self,
        data: &Dataset,
        samples: impl ExactSizeIterator<Item = usize> + Clone,
        is_training: bool,
        work: fn(&mut Self, &[AnyView<'_>]) -> Result<T>,
    ) -> Result<T> {
        let (all, mut room) =
            (self.problem.arranged(&data.views())?, std::mem::take(&mut self.batch));
        room.gather(&all, samples)?;
        let batch = Vec::from_iter(room.0.iter().map(AnyTensor::view));
        self.prepare(&batch, is_training)?;
        if !self.checked.contains(&data.identity) {
            self.check_labels(&all)?;
            self.checked.insert(0, data.identity);
            self.checked.truncate(MOST_SHAPES);
        }
        let result = work(self, &batch);
        drop(batch);
        self.batch = room;
        result
    }

    /// Makes the step for this batch the last.
    fn prepare(&mut self, batch: &[AnyView<'_>], is_training: bool) -> Result<()> {
        let found = self.compiled.iter().rposition(|it| it.serves(batch, is_training));
        if found.is_none_or(|at| at + 1 < self.compiled.len()) {
            self.compiled.iter().for_each(|it| it.model.free_workspaces());
            let step = match found {
                Some(at) => self.compiled.remove(at),
                None => self.problem.compile(&self.selection, batch, is_training)?,
            };
            self.compiled.drain(..self.compiled.len().saturating_sub(MOST_SHAPES - 1));
            self.compiled.push(step);
        }
        Ok(())
    }

    fn check_labels(&self, tensors: &[AnyView<'_>]) -> Result<()> {
        match (
            &self.problem.options.loss,
            self.compiled.last().and_then(|it| it.classes),
            tensors.last(),
        ) {
            (Loss::CrossEntropy(options), Some(classes), Some(labels)) => {
                options.check_labels(labels.clone(), classes)
            }
            _ => Ok(()),
        }
    }

    /// Runs the last step that was prepared, and returns its scalars.
    fn run(&mut self, batch: &[AnyView<'_>]) -> Result<[f32; SCALARS.len()]> {
        let Self {
            problem: Problem { options, .. },
            selection: Selection { weights, averages, .. },
            state,
            gradients,
            next_averages,
            compiled,
            ..
        } = self;
        let (Compiled { model, classes, .. }, mut scalars) =
            (&compiled[compiled.len() - 1], [0.0; SCALARS.len()]);
        let read = weights
            .views(&state.weights)
            .chain(averages.views(&state.averages))
            .map(|(_, view)| view.into());
        let numbers = scalars
            .chunks_mut(1)
            .take(if classes.is_some() { SCALARS.len() } else { 1 })
            .filter_map(|it| ViewMut::from_slice(it, &[]).ok());
        let written = numbers.chain(
            weights
                .views_mut(gradients)
                .chain(averages.views_mut(next_averages))
                .map(|(_, view)| view),
        );
        model.run_into_with(
            model.inputs().iter().map(|port| port.name()).zip(batch.iter().cloned().chain(read)),
            model.outputs().iter().map(|port| port.name()).zip(written.map(AnyViewMut::from)),
            &RunOptions::new().seed(mix(!raw::seed(&options.engine), state.steps)),
        )?;
        Ok(scalars)
    }

    fn update(&mut self, batch: &[AnyView<'_>]) -> Result<f32> {
        let ([loss, ..], step) = (self.run(batch)?, self.state.steps + 1);
        let Selection { weights, averages, .. } = &self.selection;
        let options = &self.problem.options;
        let state = &mut self.state;
        let isa = raw::isa(&options.engine);
        let norm = sum_of_squares(isa, &self.gradients).sqrt();
        if !loss.is_finite()
            || !norm.is_finite()
            || !self.next_averages.iter().all(|it| it.is_finite())
        {
            let all = weights
                .views(&self.gradients)
                .map(|it| ("the gradient of", it))
                .chain(averages.views(&self.next_averages).map(|it| ("the next", it)));
            let culprit = all
                .filter(|_| loss.is_finite())
                .find(|(_, (_, view))| view.iter().any(|it| !it.is_finite()));
            let unnamed = if loss.is_finite() { "the gradient's norm" } else { "the loss" };
            return Err(Error::NotFinite {
                what: culprit
                    .map_or(unnamed.to_owned(), |(role, (it, _))| format!("{role} {:?}", it.name)),
                step,
            });
        }
        let factor =
            options.clip_norm.map_or(1.0, |most| (f64::from(most) / (norm + 1e-6)).min(1.0) as f32);
        let update = Update { isa, learning_rate: state.learning_rate, factor, step };
        options.optimizer.update(
            update,
            &mut state.weights,
            &self.gradients,
            state.moments.each_mut().map(|it| &mut it[..]),
        );
        std::mem::swap(&mut state.averages, &mut self.next_averages);
        state.steps = step;
        Ok(loss)
    }
}
