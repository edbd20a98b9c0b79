//! The numbers that change as a training goes on.

use bandwise_storage::Buffer;

use crate::error::Result;
use crate::parameters::Parameter;
use crate::selection::Selection;
use crate::step::Problem;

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

impl State {
    /// Before the first step, with the graph's own weights.
    pub(crate) fn initial(problem: &mut Problem, selection: &Selection) -> Result<Self> {
        // Each constant is freed as soon as it is copied.
        let mut take = |parameter: &Parameter| {
            let constant = problem.source.constants.remove(&parameter.value);
            Ok(constant.expect("a weight is a constant until it is taken"))
        };
        let weights = selection.weights.gathered(&mut take)?;
        let averages = selection.averages.gathered(&mut take)?;
        let mut moments = [Buffer::default(), Buffer::default()];
        for moment in &mut moments[..problem.options.optimizer.states().len()] {
            *moment = selection.weights.zeros()?;
        }
        Ok(Self {
            weights,
            averages,
            moments,
            learning_rate: problem.options.learning_rate,
            steps: 0,
            epochs: 0,
            taken: 0,
            samples: 0,
            loss_sum: 0.0,
        })
    }
}
