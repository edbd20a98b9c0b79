//! Measures the loss and the accuracy on a dataset, without training.

use super::Trainer;
use crate::data::Dataset;
use crate::error::Error;
use crate::step::{Phase, Scores};

/// How well the weights do on some data.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Evaluation {
    /// The mean loss.
    pub loss: f32,
    /// With cross-entropy on labels, the share of them that the largest logit gets right.
    pub accuracy: Option<f32>,
}

impl Trainer {
    /// Measures the loss on some data, with running averages and without dropout. It changes no
    /// weight. If the model's batch size is fixed, a last batch that is short is left out.
    ///
    /// # Errors
    /// As for [`advance`](Self::advance), except that the loss need not be finite.
    pub fn evaluate(&mut self, data: &Dataset) -> Result<Evaluation, Error> {
        let batch_size = self.batch_size();
        let len = if self.problem.source.fixed_batch_size().is_some() {
            // Data with less than one whole batch is still run, so that its shape gives an error.
            self.samples_in_whole_batches(data).max(1)
        } else {
            data.len()
        };

        let mut totals = Totals::default();
        for start in (0..len).step_by(batch_size) {
            let samples = start..data.len().min(start + batch_size);
            let sample_count = samples.len();
            let scores =
                self.with_batch(data, samples, Phase::Evaluation, Self::run_prepared_step)?;
            totals.add(scores, sample_count);
        }
        Ok(totals.means())
    }
}

/// The sums of the scores of several batches.
#[derive(Default)]
struct Totals {
    /// The number of labels that are not ignored, or of samples if the target is not labels.
    count: f64,
    /// The sum of each batch's mean loss times its part of `count`.
    loss: f64,
    /// The number of labels that were predicted correctly, if the target is labels.
    correct: Option<f64>,
}

impl Totals {
    fn add(&mut self, scores: Scores, sample_count: usize) {
        let count = match scores.labels {
            Some(labels) => f64::from(labels.counted),
            None => sample_count as f64,
        };
        self.count += count;
        self.loss += f64::from(scores.loss) * count;
        if let Some(labels) = scores.labels {
            *self.correct.get_or_insert(0.0) += f64::from(labels.correct);
        }
    }

    fn means(&self) -> Evaluation {
        // If all labels are ignored, the means are zero.
        let mean = |sum: f64| (sum / self.count.max(1.0)) as f32;
        Evaluation { loss: mean(self.loss), accuracy: self.correct.map(mean) }
    }
}
