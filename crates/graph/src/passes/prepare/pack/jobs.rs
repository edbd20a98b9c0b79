//! The list of the tensors that a graph wants packed, and how it is worked off.

use std::collections::HashMap;

use rayon::iter::{IndexedParallelIterator, IntoParallelIterator, ParallelIterator};

use super::Job;
use super::buffers::ReadBuffers;
use super::sharing::{JobKey, SharedWeights};
use crate::error::{Fault, Result};
use crate::ir::Graph;
use crate::ir::weights::Weights;
use crate::options::Options;
use crate::passes::prepare::constant::Constant;

/// Packing no more weights than this is not worth waking a thread.
const MAX_SERIAL_WEIGHTS: usize = 1 << 16;
/// A job dominates its list if it has more weights than the whole list's divided by this.
const DOMINANT_SHARE_DIVISOR: usize = 8;

/// The jobs of one graph. Nodes that want one tensor in the same form share a job, unless they scale
/// the weights.
#[derive(Default)]
pub(super) struct JobList {
    jobs: Vec<Job>,
    /// The index of each job that can be shared.
    unscaled: HashMap<JobKey, usize>,
    /// The index of each node's job, by the node's first output.
    by_result: HashMap<usize, usize>,
}

impl JobList {
    /// Adds the job of the node whose first output is `result`.
    pub(super) fn add(&mut self, job: Job, result: usize) {
        let new_index = self.jobs.len();
        let index = match job.scale {
            Some(_) => new_index,
            None => *self.unscaled.entry(JobKey::of(&job)).or_insert(new_index),
        };
        if index == new_index {
            self.jobs.push(job);
        }
        self.by_result.insert(result, index);
    }

    /// Whether the list has a job that does the same as this one.
    pub(super) fn contains(&self, job: &Job) -> bool {
        self.unscaled.contains_key(&JobKey::of(job))
    }

    /// Runs the jobs that no other graph has run, and gives each node its packed weights.
    pub(super) fn run(
        self,
        graph: &mut Graph,
        options: &Options,
        shared: &mut SharedWeights,
    ) -> Result<()> {
        let to_share: Vec<Option<Job>> =
            self.jobs.iter().map(|job| shared.wants(job).then(|| job.clone())).collect();
        let mut outcomes = run_jobs(self.jobs, options, shared);
        for (job, outcome) in to_share.iter().zip(&outcomes) {
            if let (Some(job), Ok(weights)) = (job, outcome) {
                shared.insert(job, weights.clone());
            }
        }

        for node in &mut graph.nodes {
            let Some(&index) = self.by_result.get(&node.outputs[0]) else { continue };
            match &outcomes[index] {
                Ok(weights) => node.weights = Some(weights.clone()),
                Err(_) => {
                    let fault = outcomes.swap_remove(index).expect_err("the job failed");
                    return Err(node.blame(fault));
                }
            }
        }
        Ok(())
    }
}

/// Runs the jobs, on the rayon pool if there is enough to do. The outcomes are in the jobs' order.
fn run_jobs(
    mut jobs: Vec<Job>,
    options: &Options,
    shared: &SharedWeights,
) -> Vec<Result<Weights, Fault>> {
    let buffers = ReadBuffers::default();
    let run = |job: Job| match shared.get(&job) {
        Some(weights) => Ok(weights.clone()),
        None => job.run(options, &buffers),
    };
    let weight_count = jobs.iter().map(|job| job.weights.len()).fold(0, usize::saturating_add);

    // While a job runs, its weights are in memory twice. For a dominant job, such as a language
    // model's output layer, that adds least to the peak while the others have not been read yet.
    let early = dominant_job(&jobs, weight_count).map(|index| (index, run(jobs.remove(index))));

    let mut outcomes: Vec<_> = if jobs.len() > 1 && weight_count > MAX_SERIAL_WEIGHTS {
        // Jobs differ greatly in size, so each is a task of its own.
        jobs.into_par_iter().with_max_len(1).map(run).collect()
    } else {
        jobs.into_iter().map(run).collect()
    };
    if let Some((index, outcome)) = early {
        outcomes.insert(index, outcome);
    }
    outcomes
}

/// The index of the largest job, if it dominates the list and any job has deferred weights.
fn dominant_job(jobs: &[Job], weight_count: usize) -> Option<usize> {
    if !jobs.iter().any(|job| matches!(job.weights, Constant::Deferred(_))) {
        return None;
    }
    let (index, largest) = jobs.iter().enumerate().max_by_key(|(_, job)| job.weights.len())?;
    (largest.weights.len() > weight_count / DOMINANT_SHARE_DIVISOR).then_some(index)
}
