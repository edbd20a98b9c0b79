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
    /// Each batch norm does as its node says: for ONNX, by its `training_mode`.
    #[default]
    AsModel,
    /// The batch's statistics, which also update the running averages. A node with no momentum of
    /// its own gets a momentum of 0.1.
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
    /// The patterns in the order in which they were given. The last that matches a name counts.
    patterns: Vec<Pattern>,
    pub(crate) batch_norms: BatchNorms,
    pub(crate) batch_size: Option<usize>,
    pub(crate) shuffle: bool,
    pub(crate) drop_last: bool,
    pub(crate) engine: Options,
}

/// A pattern of weights' names, from [`TrainOptions::freeze`] or [`TrainOptions::unfreeze`].
#[derive(Clone, Debug)]
struct Pattern {
    text: String,
    freezes: bool,
}

impl Pattern {
    fn matches(&self, name: &str) -> bool {
        if let Some(prefix) = self.text.strip_suffix('*') {
            return name.starts_with(prefix);
        }
        name.strip_prefix(&self.text).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    fn matches_any(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.matches(name))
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

    /// Chooses the first learning rate.
    /// [`Trainer::set_learning_rate`](crate::Trainer::set_learning_rate) changes it.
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

    /// Keeps some weights as they are. The pattern `layer1` matches that name and all names that
    /// start with `layer1.`. A pattern that ends in `*` matches all names that start with the rest
    /// of it. A batch norm whose running averages match uses them in place of the batch's statistics.
    pub fn freeze(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(Pattern { text: pattern.into(), freezes: true });
        self
    }

    /// Undoes earlier calls of [`freeze`](Self::freeze) for some weights, as in
    /// `freeze("*").unfreeze("fc")`.
    ///
    /// It also trains a weight that would be [kept](crate::Kept) as a constant, if the pattern is
    /// that weight's whole name, or matches nothing but constants.
    pub fn unfreeze(mut self, pattern: impl Into<String>) -> Self {
        self.patterns.push(Pattern { text: pattern.into(), freezes: false });
        self
    }

    /// Chooses the statistics of batch norms. A model without batch norms accepts only the default.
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

    /// The patterns that match a name, from the last to the first.
    fn latest_matches(&self, name: &str) -> impl Iterator<Item = &Pattern> {
        self.patterns.iter().rev().filter(move |pattern| pattern.matches(name))
    }

    pub(crate) fn is_frozen(&self, name: &str) -> bool {
        self.latest_matches(name).next().is_some_and(|pattern| pattern.freezes)
    }

    pub(crate) fn patterns_matching_none_of(&self, names: &[&str]) -> HashSet<&str> {
        let unmatched = self.patterns.iter().filter(|pattern| !pattern.matches_any(names));
        unmatched.map(|pattern| pattern.text.as_str()).collect()
    }

    /// Whether a constant is unfrozen by its whole name or by one of `patterns_for_constants`, and
    /// has not been frozen since.
    pub(crate) fn unfreezes_constant(
        &self,
        name: &str,
        patterns_for_constants: &HashSet<&str>,
    ) -> bool {
        for pattern in self.latest_matches(name) {
            if pattern.freezes {
                return false;
            }
            if pattern.text == name || patterns_for_constants.contains(pattern.text.as_str()) {
                return true;
            }
        }
        false
    }

    /// Refuses options that are out of range, and patterns that match none of a model's weights.
    pub(crate) fn check(&self, weight_names: &[&str]) -> Result<()> {
        const MAX_EXAMPLES: usize = 4;
        let examples = &weight_names[..weight_names.len().min(MAX_EXAMPLES)];
        for pattern in &self.patterns {
            require!(
                pattern.matches_any(weight_names),
                Invalid,
                "no weight matches {:?}; the model's names are like {examples:?}",
                pattern.text
            );
        }

        require!(self.batch_size != Some(0), Invalid, "a batch must have at least one sample");
        check_amount("learning rate", self.learning_rate)?;
        if let Some(norm) = self.clip_norm {
            check_amount("norm to clip to", norm)?;
        }
        self.loss.check()?;
        self.optimizer.check()
    }
}
