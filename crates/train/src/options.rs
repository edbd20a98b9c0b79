//! What a [`Trainer`](crate::Trainer) is to do.

use std::collections::HashSet;

use bandwise_graph::Options;

use crate::error::{Result, require};
use crate::loss::Loss;
use crate::optimizer::{Optimizer, check_amount};

/// Which statistics batch norms use while they are trained.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum BatchNorms {
    /// Each does as its node says: for ONNX, by its `training_mode`.
    #[default]
    AsModel,
    /// Those of the batch, which also update the running averages. Where a node has no momentum of
    /// its own, that is 0.1.
    Batch,
    /// The running averages, which stay as they are. Scales and biases are still trained.
    Frozen,
}

/// The options of a [`Trainer`](crate::Trainer).
#[derive(Clone, Debug)]
#[must_use]
pub struct TrainOptions {
    pub(crate) loss: Loss,
    pub(crate) optimizer: Optimizer,
    pub(crate) learning_rate: f32,
    pub(crate) clip_norm: Option<f32>,
    pub(crate) target: String,
    /// Patterns, and whether what they match is trained. The last that matches counts.
    patterns: Vec<(String, bool)>,
    pub(crate) batch_norms: BatchNorms,
    pub(crate) batch_size: Option<usize>,
    pub(crate) shuffle: bool,
    pub(crate) drop_last: bool,
    pub(crate) engine: Options,
}

fn matches(pattern: &str, name: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => {
            name.strip_prefix(pattern).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        }
    }
}

impl TrainOptions {
    /// Trains the model's parameters at a learning rate of 0.001, in shuffled batches.
    pub fn new(loss: impl Into<Loss>, optimizer: impl Into<Optimizer>) -> Self {
        Self {
            loss: loss.into(),
            optimizer: optimizer.into(),
            learning_rate: 1e-3,
            clip_norm: None,
            target: "target".to_owned(),
            patterns: Vec::new(),
            batch_norms: BatchNorms::AsModel,
            batch_size: None,
            shuffle: true,
            drop_last: false,
            engine: Options::new(),
        }
    }

    /// Chooses the first learning rate. [`Trainer::set_learning_rate`](crate::Trainer::set_learning_rate) changes it.
    pub fn learning_rate(self, learning_rate: f32) -> Self {
        Self { learning_rate, ..self }
    }

    /// Scales a step's gradients down until their norm, taken together, is at most this.
    pub fn clip_norm(self, norm: f32) -> Self {
        Self { clip_norm: Some(norm), ..self }
    }

    /// Names the tensor of the data that the loss compares with; `target` by default.
    pub fn target(self, name: impl Into<String>) -> Self {
        Self { target: name.into(), ..self }
    }

    /// Keeps some weights as they are. `layer1` matches that name and all that start with `layer1.`,
    /// and a pattern that ends in `*` all that start with the rest of it. A batch norm whose running
    /// averages match uses those.
    pub fn freeze(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push((pattern.into(), false));
        self
    }

    /// Undoes earlier calls of [`freeze`](Self::freeze) for some weights, as in
    /// `freeze("*").unfreeze("fc")`.
    ///
    /// It also trains a weight that would be [kept](crate::Kept) as a constant, if the pattern is
    /// that weight's whole name, or matches nothing but constants.
    pub fn unfreeze(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push((pattern.into(), true));
        self
    }

    /// Chooses the statistics of batch norms. A model that has none refuses any but the default.
    pub fn batch_norms(self, batch_norms: BatchNorms) -> Self {
        Self { batch_norms, ..self }
    }

    /// Chooses how many samples of a [`Dataset`](crate::Dataset) make a batch. The default is the
    /// model's batch size if that is fixed, and otherwise 32.
    pub fn batch_size(self, batch_size: usize) -> Self {
        Self { batch_size: Some(batch_size), ..self }
    }

    /// Says whether each epoch takes the samples in an order of its own, or in the data's.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Says whether an epoch leaves out a last batch that is short. It always does if the model's
    /// batch size is fixed.
    pub fn drop_last(self, drop_last: bool) -> Self {
        Self { drop_last, ..self }
    }

    /// Chooses how graphs are run. Its seed is also that of shuffling and of dropout.
    pub fn engine(self, engine: Options) -> Self {
        Self { engine, ..self }
    }

    pub(crate) fn is_frozen(&self, name: &str) -> bool {
        self.patterns
            .iter()
            .rfind(|(pattern, _)| matches(pattern, name))
            .is_some_and(|(_, is_trained)| !is_trained)
    }

    /// The patterns that match none of these names.
    pub(crate) fn patterns_without(&self, names: &[&str]) -> HashSet<&str> {
        let patterns = self.patterns.iter().map(|(pattern, _)| pattern.as_str());
        patterns.filter(|pattern| !names.iter().any(|name| matches(pattern, name))).collect()
    }

    /// Whether a weight is unfrozen by its whole name or by one of `naming_patterns`, and has not
    /// been frozen since.
    pub(crate) fn is_named(&self, name: &str, naming_patterns: &HashSet<&str>) -> bool {
        let matching = self.patterns.iter().rev().filter(|(pattern, _)| matches(pattern, name));
        matching
            .take_while(|(_, is_trained)| *is_trained)
            .any(|(pattern, _)| pattern == name || naming_patterns.contains(pattern.as_str()))
    }

    /// For a model with weights of these names.
    pub(crate) fn check(&self, names: &[&str]) -> Result<()> {
        for (pattern, _) in &self.patterns {
            let examples = &names[..names.len().min(4)];
            require!(
                names.iter().any(|name| matches(pattern, name)),
                Invalid,
                "no weight matches {pattern:?}; the model's names are like {examples:?}"
            );
        }
        require!(self.batch_size != Some(0), Invalid, "a batch must have at least one sample");
        check_amount("learning rate", self.learning_rate)?;
        check_amount("norm to clip to", self.clip_norm.unwrap_or(0.0))?;
        self.loss.check().and(self.optimizer.check())
    }
}
