//! Decides which weights a training changes, and why it keeps the others.

use std::collections::{BTreeMap, HashMap, HashSet};

use bandwise_graph::op::TrainingBatchNorm;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::error::{Error, Result, require};
use crate::node::Node;
use crate::options::{BatchNorms, TrainOptions};
use crate::parameters::{Parameter, Parameters};
use crate::positions::{FIRST_RUNNING_AVERAGE, norm_input};
use crate::roles::{Kept, WeightKind};
use crate::source::Source;

/// How a training chooses its trained weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// The weights' roles and the options decide.
    ByRole,
    /// The training began with a checkpoint of version 1, which has the weights and running
    /// averages with these names.
    Version1(HashSet<String>),
}

/// What a training does with each float weight.
#[derive(Debug, Default)]
pub(crate) struct Selection {
    /// The weights that are trained.
    pub(crate) weights: Parameters,
    /// The running averages of the batch norms that take the batch's statistics.
    pub(crate) averages: Parameters,
    /// The momentum of each batch norm that takes the batch's statistics, by the norm's result.
    pub(crate) momenta: HashMap<Value, f32>,
    /// The float weights that do not change, by their names.
    pub(crate) kept: BTreeMap<String, Kept>,
    /// Maps each tied weight to the weight whose values it follows. Version 1 tied the equal weights
    /// that an exporter had merged into one.
    ties: HashMap<Value, Value>,
    pub(crate) began_with_version_1: bool,
}

impl Selection {
    /// The trained weights, and then the running averages.
    pub(crate) fn parameters(&self) -> impl Iterator<Item = &Parameter> {
        self.weights.iter().chain(self.averages.iter())
    }

    /// Adds each tied weight to `by_weight`, with the entry of the weight that it follows.
    pub(crate) fn add_tied_weights<T: Clone>(&self, by_weight: &mut HashMap<Value, T>) {
        for (&follower, original) in &self.ties {
            if let Some(entry) = by_weight.get(original).cloned() {
                by_weight.insert(follower, entry);
            }
        }
    }
}

/// What a selection is made from.
pub(crate) struct Selector<'a> {
    pub(crate) source: &'a Source,
    pub(crate) options: &'a TrainOptions,
    /// The kind of each float weight.
    pub(crate) kinds: &'a HashMap<Value, WeightKind>,
    /// The model's output that the loss reads.
    pub(crate) output: Value,
}

/// A batch norm that takes the batch's statistics, and so updates its running averages.
struct UpdatingNorm<'a> {
    node: &'a Node,
    momentum: f32,
    averages: Vec<Value>,
}

/// A way in which a node reads a weight.
#[derive(PartialEq, Eq, Hash)]
enum Reading {
    /// The weight is the running average at this position of a batch norm with this gain.
    RunningAverage {
        position: usize,
        gain: Option<Value>,
    },
    Other,
}

impl Selector<'_> {
    pub(crate) fn select(&self, choice: &Choice) -> Result<Selection> {
        match choice {
            Choice::ByRole => self.select_by_role(),
            Choice::Version1(names) => self.select_as_version_1(names),
        }
    }

    /// The names and values of the float weights, sorted by name.
    fn float_weights(&self) -> impl Iterator<Item = (&str, Value)> {
        let weights = self.source.weights.iter().map(|(name, weight)| (name.as_str(), *weight));
        weights.filter(|(_, weight)| self.kinds.contains_key(weight))
    }

    fn select_by_role(&self) -> Result<Selection> {
        let nodes = self.source.nodes_for(self.output);
        require!(
            self.options.batch_norms == BatchNorms::AsModel
                || nodes.iter().any(|node| node.is_batch_norm()),
            Invalid,
            "the statistics of batch norms are chosen, but the model has no batch norm; an exporter \
             may have folded them into the convolutions"
        );
        let no_ties = HashMap::new();
        let norms = self.updating_norms(&nodes, &no_ties);
        self.check_averages_are_unshared(&nodes, &norms)?;
        let averages = all_averages(&norms);

        let patterns_for_constants = self.patterns_for_constants();
        let mut candidates = HashSet::new();
        let mut reasons = HashMap::new();
        for (name, weight) in self.float_weights() {
            if averages.contains(&weight) {
                continue;
            }
            if let Some(reason) = self.reason_to_keep(name, weight, &patterns_for_constants) {
                reasons.insert(weight, reason);
                continue;
            }
            require!(
                !self.source.read_in_loops.contains(&weight),
                Invalid,
                "{name:?} cannot be trained: a loop reads it, and loops have no gradient"
            );
            candidates.insert(weight);
        }

        let trained = self.source.roots_with_gradient(self.output, &candidates)?;
        for &weight in candidates.difference(&trained) {
            reasons.insert(weight, Kept::Unreached);
        }
        let selection = self.assemble(&trained, &norms, |weight| reasons.get(&weight).copied())?;
        if trained.is_empty() {
            return Err(nothing_to_train(&selection.kept));
        }
        Ok(selection)
    }

    /// The options' patterns that match no parameter, and so can only be meant for constants.
    fn patterns_for_constants(&self) -> HashSet<&str> {
        let mut parameter_names = Vec::new();
        for (name, weight) in self.float_weights() {
            if matches!(self.kinds[&weight], WeightKind::Parameter | WeightKind::RepeatedParameter)
            {
                parameter_names.push(name);
            }
        }
        self.options.patterns_matching_none_of(&parameter_names)
    }

    /// Why a weight is kept, by its kind and the options, or `None` if it is to be trained.
    fn reason_to_keep(
        &self,
        name: &str,
        weight: Value,
        patterns_for_constants: &HashSet<&str>,
    ) -> Option<Kept> {
        if self.options.is_frozen(name) {
            return Some(Kept::Frozen);
        }
        match self.kinds[&weight] {
            WeightKind::Parameter | WeightKind::RepeatedParameter => None,
            WeightKind::Infinite => Some(Kept::Mask),
            WeightKind::Constant(_)
                if self.options.unfreezes_constant(name, patterns_for_constants) =>
            {
                None
            }
            WeightKind::Constant(reason) => Some(reason),
        }
    }

    /// Selects as version 1 did. That had other defaults, so the checkpoint's `names` say what is
    /// trained. It also knew nothing of weights that an exporter had merged, or of batch norms in
    /// branches.
    fn select_as_version_1(&self, names: &HashSet<String>) -> Result<Selection> {
        let ties = self.source.merged_weights();
        let mut nodes = self.source.nodes_for(self.output);
        nodes.retain(|node| node.guards.is_empty());
        let norms = self.updating_norms(&nodes, &ties);
        let averages = all_averages(&norms);

        let mut trained = HashSet::new();
        let mut reasons = HashMap::new();
        for (name, weight) in self.float_weights() {
            if averages.contains(&weight) {
                continue;
            }
            if self.options.is_frozen(name) {
                reasons.insert(weight, Kept::Frozen);
            } else if names.contains(name) && !ties.contains_key(&weight) {
                trained.insert(weight);
            } else {
                reasons.insert(weight, Kept::NotInCheckpoint);
            }
        }

        // A tied weight is kept only if the weight that it follows is kept.
        let reason_to_keep = |weight| reasons.get(&original_of(weight, &ties)).copied();
        let selection = self.assemble(&trained, &norms, reason_to_keep)?;
        Ok(Selection { ties, began_with_version_1: true, ..selection })
    }

    /// Sorts the float weights into the trained, the running averages of `norms`, and the kept.
    fn assemble(
        &self,
        trained: &HashSet<Value>,
        norms: &[UpdatingNorm],
        reason_to_keep: impl Fn(Value) -> Option<Kept>,
    ) -> Result<Selection> {
        let mut selection = Selection::default();
        for norm in norms {
            selection.momenta.insert(norm.node.outputs[0], norm.momentum);
        }
        for (name, element_type) in &self.source.ambiguous_names {
            if element_type.is_float() {
                selection.kept.insert(name.clone(), Kept::AmbiguousName);
            }
        }

        let averages = all_averages(norms);
        for (name, weight) in self.float_weights() {
            let shape = &self.source.weight_shapes[&weight];
            if trained.contains(&weight) {
                selection.weights.push(name, weight, shape)?;
            } else if averages.contains(&weight) {
                selection.averages.push(name, weight, shape)?;
            } else if let Some(reason) = reason_to_keep(weight) {
                selection.kept.insert(name.to_owned(), reason);
            }
        }
        Ok(selection)
    }

    /// The batch norms among `nodes` that take the batch's statistics. One with a frozen running
    /// average never does.
    fn updating_norms<'a>(
        &self,
        nodes: &[&'a Node],
        ties: &HashMap<Value, Value>,
    ) -> Vec<UpdatingNorm<'a>> {
        let mut frozen = HashSet::new();
        for (name, weight) in self.float_weights() {
            if self.options.is_frozen(name) {
                frozen.insert(weight);
            }
        }

        let mut norms = Vec::new();
        for &node in nodes {
            let momentum = match (&node.op, self.options.batch_norms) {
                (Op::TrainingBatchNorm(norm), BatchNorms::AsModel | BatchNorms::Batch) => {
                    norm.momentum
                }
                (Op::BatchNorm(_), BatchNorms::Batch) => TrainingBatchNorm::new().momentum,
                _ => continue,
            };
            let inputs = node.inputs[FIRST_RUNNING_AVERAGE..].iter().flatten();
            let averages: Vec<Value> = inputs.map(|&input| original_of(input, ties)).collect();
            if !averages.iter().any(|average| frozen.contains(average)) {
                norms.push(UpdatingNorm { node, momentum, averages });
            }
        }
        norms
    }

    /// Checks that updating a running average changes nothing else. One norm may be applied several
    /// times. Nodes that have the same gain count as applications of one norm.
    fn check_averages_are_unshared(&self, nodes: &[&Node], norms: &[UpdatingNorm]) -> Result<()> {
        let readings = self.readings_of_float_weights(nodes);
        let is_unshared_f32_weight = |average: &Value| {
            readings.get(average).is_some_and(|readings| readings.len() == 1)
                && self.source.element_type(*average) == ElementType::F32
        };
        for norm in norms {
            require!(
                norm.averages.iter().all(is_unshared_f32_weight),
                Invalid,
                "node {:?}: its running averages are not f32 weights of its own, as when an \
                 optimiser merges equal tensors; freeze the batch norms, or export without optimising",
                norm.node.name
            );
        }
        Ok(())
    }

    /// The different ways in which `nodes` read each float weight.
    fn readings_of_float_weights(&self, nodes: &[&Node]) -> HashMap<Value, HashSet<Reading>> {
        let mut readings: HashMap<Value, HashSet<Reading>> = HashMap::new();
        for node in nodes {
            for (position, input) in node.present_inputs() {
                if !self.kinds.contains_key(&input) {
                    continue;
                }
                let reading = if node.is_batch_norm() && position >= FIRST_RUNNING_AVERAGE {
                    Reading::RunningAverage { position, gain: node.input(norm_input::GAIN) }
                } else {
                    Reading::Other
                };
                readings.entry(input).or_default().insert(reading);
            }
        }
        readings
    }
}

fn all_averages(norms: &[UpdatingNorm]) -> HashSet<Value> {
    norms.iter().flat_map(|norm| &norm.averages).copied().collect()
}

/// The weight that `weight` follows, which is itself unless it is tied to another.
fn original_of(weight: Value, ties: &HashMap<Value, Value>) -> Value {
    ties.get(&weight).copied().unwrap_or(weight)
}

/// The error for a training with no trained weight. It points out a constant that could be trained.
fn nothing_to_train(kept: &BTreeMap<String, Kept>) -> Error {
    let mut message = "the loss depends on no named weight that is to be trained".to_owned();
    let constant =
        kept.iter().find(|(_, reason)| !matches!(reason, Kept::Frozen | Kept::Unreached));
    if let Some((name, reason)) = constant {
        message += &format!("; {name:?} is kept ({reason}) unless it is named");
    }
    Error::Invalid(message)
}
