//! The state of a training, and its steps.

use std::collections::HashMap;
use std::path::Path;

use bandwise_graph::{Graph, Model, RunOptions, raw};
use bandwise_ops::raw::mix;
use bandwise_storage::Buffer;
use bandwise_tensor::{AnyTensor, AnyView, AnyViewMut, Tensor};
use bandwise_view::ViewMut;

use crate::checkpoint;
use crate::data::{Batch, Dataset};
use crate::error::{Error, Result, require};
use crate::loss::Loss;
use crate::optimizer::{Update, check_amount, sum_of_squares};
use crate::options::TrainOptions;
use crate::source::Source;
use crate::step::{Compiled, Problem, SCALARS};

/// How many shapes of batch keep their compiled steps.
const MOST_SHAPES: usize = 8;

/// All that a checkpoint holds.
#[derive(Debug)]
pub(crate) struct State {
    pub(crate) weights: Buffer<f32>,
    pub(crate) averages: Buffer<f32>,
    /// The optimiser's, each like the weights or empty.
    pub(crate) moments: [Buffer<f32>; 2],
    pub(crate) learning_rate: f32,
    pub(crate) steps: u64,
    pub(crate) epochs: u64,
    /// How many samples this epoch has taken, of how many, and the sum of their losses.
    pub(crate) taken: usize,
    pub(crate) samples: usize,
    pub(crate) loss_sum: f64,
}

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

/// Trains the named weights of a graph, on the rayon pool that it is called in.
///
/// A step is compiled for each shape of batch that it meets. After that it takes no memory for
/// tensors. A step that fails changes nothing.
#[derive(Debug)]
pub struct Trainer {
    problem: Problem,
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
    /// Takes the weights that the loss depends on out of a graph, but for frozen ones. Those stay
    /// constants, and nothing is computed or kept for their gradients.
    ///
    /// # Errors
    /// If the options are invalid or do not suit the graph, there is nothing to train, a gradient
    /// would pass through a node that has no rule, or memory runs out.
    pub fn new(graph: Graph, options: TrainOptions) -> Result<Self, Error> {
        let mut problem = Problem::new(Source::new(&graph), options)?;
        drop(graph);
        let (constants, count) =
            (&mut problem.source.constants, problem.options.optimizer.states().len());
        let [weights, averages] = [&problem.weights, &problem.averages].map(|group| {
            group.gathered(|it| {
                constants
                    .remove(&it.value)
                    .ok_or_else(|| Error::Invalid(format!("{:?} is no constant", it.name)))
            })
        });
        let [first, second] = [0, 1]
            .map(|at| if at < count { problem.weights.zeros() } else { Ok(Buffer::default()) });
        let learning_rate = problem.options.learning_rate;
        let state = State {
            weights: weights?,
            averages: averages?,
            moments: [first?, second?],
            learning_rate,
            steps: 0,
            epochs: 0,
            taken: 0,
            samples: 0,
            loss_sum: 0.0,
        };
        let (gradients, next_averages) = (problem.weights.zeros()?, problem.averages.zeros()?);
        Ok(Self {
            problem,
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
        self.problem.weights.all.iter().map(|parameter| &parameter.name[..])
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
        self.epoch_len(data).div_ceil(self.problem.options.batch_size) as u64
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
        let (len, size) = (self.epoch_len(data), options.batch_size);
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
        let size = self.problem.options.batch_size;
        let len = if self.problem.fixed_batch().is_some() {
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
        let Problem { source, weights, averages, .. } = &self.problem;
        let mut own = weights
            .tensors(&self.state.weights)
            .chain(averages.tensors(&self.state.averages))
            .collect::<Result<HashMap<_, _>>>()?;
        Ok(source
            .weights
            .iter()
            .map(|(name, value)| {
                (name.clone(), own.remove(value).unwrap_or_else(|| source.constants[value].clone()))
            })
            .collect())
    }

    /// Writes its [weights](Self::weights) that are floats to a `.safetensors` or `.npz` file, whole
    /// or not at all. They load over an ONNX file's own.
    ///
    /// # Errors
    /// If the last update has overflowed, or the file cannot be written.
    pub fn save_weights(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.check_finite()?;
        let Problem { source, weights, averages, .. } = &self.problem;
        let own = weights.views(&self.state.weights).chain(averages.views(&self.state.averages));
        let mut own = HashMap::<_, _>::from_iter(
            own.map(|(parameter, view)| (parameter.value, AnyView::from(view))),
        );
        let floats =
            source.weights.iter().filter(|(_, value)| source.element_type(*value).is_float());
        Ok(bandwise_io::write(
            path,
            floats.map(|(name, value)| {
                (name, own.remove(value).unwrap_or_else(|| source.constants[value].view()))
            }),
        )?)
    }

    /// The graph with today's weights, for inference: batch norms use their running averages, and
    /// there is no dropout.
    ///
    /// # Errors
    /// If memory runs out.
    pub fn graph(&self) -> Result<Graph, Error> {
        self.problem.source.for_inference(self.weights()?)
    }

    /// That [graph](Self::graph) as a model.
    ///
    /// # Errors
    /// As [`Model::new`].
    pub fn model(&self) -> Result<Model, Error> {
        Ok(Model::new(self.graph()?, self.problem.options.engine.clone())?)
    }

    /// Writes a checkpoint to a `.safetensors` file, whole or not at all: the weights that change,
    /// the optimiser's state, the learning rate and the position in the data.
    ///
    /// # Errors
    /// If the last update has overflowed, or the file cannot be written.
    pub fn save_checkpoint(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        self.check_finite()?;
        checkpoint::write(path.as_ref(), &self.problem, &self.state)
    }

    /// Goes on from a checkpoint. With the same graph, options and data, every later step has the
    /// bits that it would have had without the break.
    ///
    /// # Errors
    /// If the file cannot be read, is from a later release, or is of other weights, another
    /// optimiser or another order of samples. The trainer is then as it was.
    pub fn resume(&mut self, path: impl AsRef<Path>) -> Result<(), Error> {
        checkpoint::read(path.as_ref(), &self.problem).map(|state| self.state = state)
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
        if options.drop_last || self.problem.fixed_batch().is_some() {
            len / options.batch_size * options.batch_size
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
                None => self.problem.compile(batch, is_training)?,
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
            problem: Problem { weights, averages, options, .. },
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
        let (Problem { options, weights, averages, .. }, state) = (&self.problem, &mut self.state);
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
