//! Goes through a dataset, batch by batch and epoch by epoch.

use bandwise_ops::random::mix;
use bandwise_tensor::Tensor;

use super::Trainer;
use crate::data::Dataset;
use crate::error::{Error, Result, require};
use crate::state::Progress;
use crate::step::Phase;

/// What [`Trainer::advance`] has done.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Step {
    /// The batch's loss, before the update.
    pub loss: f32,
    /// The mean loss of the epoch's samples, if this was its last step.
    pub epoch_loss: Option<f32>,
}

/// The order in which one epoch takes the samples.
#[derive(Debug)]
pub(super) struct EpochOrder {
    epoch: u64,
    samples: Vec<usize>,
}

impl Trainer {
    /// How many steps an epoch of some data has.
    pub fn steps_per_epoch(&self, data: &Dataset) -> u64 {
        self.epoch_len(data).div_ceil(self.batch_size()) as u64
    }

    /// Takes a step on the next batch of some data, which must be the same throughout an epoch.
    ///
    /// # Errors
    /// As for [`step`](Self::step). All labels of the data are checked before its first batch.
    pub fn advance(&mut self, data: &Dataset) -> Result<Step, Error> {
        let Progress { samples_taken, data_len, .. } = self.state.progress;
        let batch_size = self.batch_size();
        let epoch_len = self.epoch_len(data);
        require!(
            samples_taken == 0 || data_len == data.len(),
            Data,
            "the epoch began with {data_len} samples, but the data has {}",
            data.len()
        );
        require!(
            samples_taken < epoch_len,
            Data,
            "the data has {} samples, which is not one whole batch of {batch_size}",
            data.len()
        );

        let order = self.take_epoch_order(data)?;
        let batch_end = epoch_len.min(samples_taken + batch_size);
        let samples = order.samples[samples_taken..batch_end].iter().copied();
        let loss = self.with_batch(data, samples, Phase::Training, Self::train_on)?;
        self.epoch_order = Some(order);

        let progress = &mut self.state.progress;
        progress.samples_taken = batch_end;
        progress.data_len = data.len();
        progress.loss_sum += f64::from(loss) * (batch_end - samples_taken) as f64;
        let epoch_loss = if batch_end == epoch_len { Some(self.finish_epoch()) } else { None };
        Ok(Step { loss, epoch_loss })
    }

    /// How many samples of the data an epoch takes.
    fn epoch_len(&self, data: &Dataset) -> usize {
        let needs_whole_batches =
            self.problem.options.drop_last || self.problem.source.fixed_batch_size().is_some();
        if needs_whole_batches { self.samples_in_whole_batches(data) } else { data.len() }
    }

    pub(super) fn samples_in_whole_batches(&self, data: &Dataset) -> usize {
        data.len() - data.len() % self.batch_size()
    }

    /// Takes the current epoch's order out of the trainer, or makes it. The order follows from the
    /// seed and the epoch's number, so a checkpoint need not hold it.
    fn take_epoch_order(&mut self, data: &Dataset) -> Result<EpochOrder> {
        let epoch = self.epochs();
        if let Some(order) = self.epoch_order.take()
            && order.epoch == epoch
            && order.samples.len() == data.len()
        {
            return Ok(order);
        }

        let options = &self.problem.options;
        let samples = if options.shuffle {
            let seed = mix(options.engine.chosen_seed(), epoch);
            let permutation = Tensor::randperm(data.len(), seed)?;
            permutation.iter().map(|&sample| sample as usize).collect()
        } else {
            (0..data.len()).collect()
        };
        Ok(EpochOrder { epoch, samples })
    }

    /// Moves on to the next epoch, and returns the mean loss of the finished one.
    fn finish_epoch(&mut self) -> f32 {
        let progress = &mut self.state.progress;
        let mean_loss = progress.loss_sum / progress.samples_taken as f64;
        progress.epochs += 1;
        progress.samples_taken = 0;
        progress.loss_sum = 0.0;
        mean_loss as f32
    }
}
