//! The trainer, which holds the state of a training. Each of its jobs has a module of its own.

mod checkpoints;
mod epochs;
mod evaluation;
mod steps;
mod weights;

use bandwise_graph::Graph;
use bandwise_tensor::Executor;

use self::epochs::EpochOrder;
pub use self::epochs::Step;
pub use self::evaluation::Evaluation;
use crate::data::Batch;
use crate::error::{Error, Result};
use crate::optimizer::{GradientNorm, check_amount};
use crate::options::TrainOptions;
use crate::problem::Problem;
use crate::roles::Kept;
use crate::selection::{Choice, Selection};
use crate::source::Source;
use crate::state::State;
use crate::step::{StepBuffers, StepCache};

/// Trains the parameters among the named weights of a graph, on the rayon pool that it is called in.
///
/// A step is compiled for each shape of batch that the trainer meets. After that it takes no memory
/// for tensors. A step that fails changes nothing.
#[derive(Debug)]
pub struct Trainer {
    problem: Problem,
    selection: Selection,
    state: State,
    compiled_steps: StepCache,
    buffers: StepBuffers,
    /// What runs the optimiser's stages.
    executor: Executor,
    gradient_norm: GradientNorm,
    /// The latest batch that was copied out of a dataset.
    batch: Batch,
    epoch_order: Option<EpochOrder>,
    /// The identities of the latest datasets whose labels have been checked, newest first.
    checked_datasets: Vec<u64>,
}

impl Trainer {
    /// Starts a training of the graph's parameters that the loss depends on and that are not frozen.
    ///
    /// Frozen weights stay constants, as do the weights whose roles show that they are no
    /// parameters. Nothing is computed or stored for their gradients, and [`kept`](Self::kept)
    /// lists them.
    ///
    /// # Errors
    /// If the options are invalid or do not suit the graph, there is nothing to train, a gradient
    /// would pass through a node that has no rule, or memory runs out.
    pub fn new(graph: Graph, options: TrainOptions) -> Result<Self, Error> {
        let mut problem = Problem::new(Source::new(&graph), options)?;
        // The graph shares its tensors with the problem, and would keep the taken weights alive.
        drop(graph);
        let selection = problem.select(&Choice::ByRole)?;
        let state = State::initial(&mut problem, &selection)?;
        Self::with_state(problem, selection, state)
    }

    fn with_state(problem: Problem, selection: Selection, state: State) -> Result<Self> {
        Ok(Self {
            compiled_steps: StepCache::default(),
            buffers: StepBuffers::new(&selection)?,
            executor: Executor::new().with_isa(problem.options.engine.chosen_isa()),
            gradient_norm: GradientNorm::new(state.weights.len()),
            batch: Batch::default(),
            epoch_order: None,
            checked_datasets: Vec::new(),
            problem,
            selection,
            state,
        })
    }

    /// The names of the weights that are trained, sorted.
    pub fn trained(&self) -> impl ExactSizeIterator<Item = &str> {
        self.selection.weights.iter().map(|parameter| parameter.name.as_str())
    }

    /// The names of the running averages that are updated, sorted.
    pub fn averaged(&self) -> impl ExactSizeIterator<Item = &str> {
        self.selection.averages.iter().map(|parameter| parameter.name.as_str())
    }

    /// The float weights that are kept as they are, sorted by name, each with the reason.
    pub fn kept(&self) -> impl ExactSizeIterator<Item = (&str, Kept)> {
        self.selection.kept.iter().map(|(name, reason)| (name.as_str(), *reason))
    }

    /// How many samples of a [`Dataset`](crate::Dataset) make a batch.
    pub fn batch_size(&self) -> usize {
        self.problem.batch_size()
    }

    /// How many steps the training has taken.
    pub fn steps(&self) -> u64 {
        self.state.progress.steps
    }

    /// How many epochs [`advance`](Self::advance) has finished.
    pub fn epochs(&self) -> u64 {
        self.state.progress.epochs
    }

    /// The learning rate of the next step.
    pub fn learning_rate(&self) -> f32 {
        self.state.progress.learning_rate
    }

    /// Changes the learning rate, which costs nothing.
    ///
    /// # Errors
    /// If the rate is negative or not finite.
    pub fn set_learning_rate(&mut self, rate: f32) -> Result<(), Error> {
        check_amount("learning rate", rate)?;
        self.state.progress.learning_rate = rate;
        Ok(())
    }
}
