//! The numbers that change as a training goes on.

use bandwise_storage::Buffer;

use crate::error::Result;
use crate::parameters::Parameter;
use crate::problem::Problem;
use crate::selection::Selection;

/// All that a checkpoint holds.
#[derive(Debug)]
pub(crate) struct State {
    /// The trained weights.
    pub(crate) weights: Buffer<f32>,
    /// The running averages that are updated.
    pub(crate) averages: Buffer<f32>,
    /// The optimiser's moments, if it has any. Each is laid out as the weights are.
    pub(crate) moments: Vec<Buffer<f32>>,
    pub(crate) progress: Progress,
}

/// How far a training has come.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    /// The learning rate of the next step.
    pub(crate) learning_rate: f32,
    /// The number of finished steps.
    pub(crate) steps: u64,
    /// The number of finished epochs.
    pub(crate) epochs: u64,
    /// How many samples this epoch has taken.
    pub(crate) samples_taken: usize,
    /// The length of the data that the latest batch came from.
    pub(crate) data_len: usize,
    /// The sum of the losses of the samples that this epoch has taken.
    pub(crate) loss_sum: f64,
}

impl State {
    /// The state before the first step. It takes the selected weights out of the problem's graph.
    pub(crate) fn initial(problem: &mut Problem, selection: &Selection) -> Result<Self> {
        // Each constant is freed as soon as it is copied.
        let mut take_constant = |parameter: &Parameter| {
            let constant = problem.source.constants.remove(&parameter.value);
            Ok(constant.expect("a weight is a constant until it is taken"))
        };
        let weights = selection.weights.gather(&mut take_constant)?;
        let averages = selection.averages.gather(&mut take_constant)?;

        let mut moments = Vec::new();
        for _ in problem.options.optimizer.moment_names() {
            moments.push(selection.weights.zeros()?);
        }
        let learning_rate = problem.options.learning_rate;
        let progress = Progress { learning_rate, ..Progress::default() };
        Ok(Self { weights, averages, moments, progress })
    }

    /// Whether the weights and the optimiser's moments are all finite.
    pub(crate) fn is_finite(&self) -> bool {
        are_finite(&self.weights) && self.moments.iter().all(|moment| are_finite(moment))
    }
}

fn are_finite(numbers: &[f32]) -> bool {
    // With no early exit, the compiler can vectorise the loop.
    let mut are_finite = true;
    for number in numbers {
        are_finite &= number.is_finite();
    }
    are_finite
}
