//! Which weights a training changes.

use std::collections::{BTreeMap, HashMap, HashSet};

use bandwise_graph::op::TrainingBatchNorm;
use bandwise_graph::{Op, Value};
use bandwise_storage::ElementType;

use crate::error::{Error, Result, require};
use crate::options::{BatchNorms, TrainOptions};
use crate::parameters::Parameters;
use crate::roles::{Kept, Kind};
use crate::source::{Node, Source};

/// How a training came to its trained weights.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Choice {
    /// By their roles and the options.
    ByRole,
    /// It began with a checkpoint of version 1, which has these weights and running averages.
    Version1(HashSet<String>),
}

#[derive(Debug, Default)]
pub(crate) struct Selection {
    pub(crate) weights: Parameters,
    /// The running averages of the batch norms that take the batch's statistics.
    pub(crate) averages: Parameters,
    /// The momentum of each of those norms, by its result.
    pub(crate) momenta: HashMap<Value, f32>,
    /// The float weights that do not change, by their names.
    pub(crate) kept: BTreeMap<String, Kept>,
    /// For each weight that only follows another, that other. Version 1 trained merged weights so.
    pub(crate) ties: HashMap<Value, Value>,
    pub(crate) began_with_version_1: bool,
}

/// What a selection is made from.
pub(crate) struct Selector<'a> {
    pub(crate) source: &'a Source,
    pub(crate) options: &'a TrainOptions,
    /// Of each float weight.
    pub(crate) kinds: &'a HashMap<Value, Kind>,
    pub(crate) output: Value,
}

/// A batch norm that takes the batch's statistics.
struct LiveNorm<'a> {
    node: &'a Node,
    momentum: f32,
    averages: Vec<Value>,
}

/// Where a node reads a weight.
#[derive(PartialEq, Eq, Hash)]
enum Place {
    /// As the running mean or variance of the batch norm that has this gain.
    Average {
        position: usize,
        gain: Option<Value>,
    },
    Other,
}

impl Selector<'_> {
    pub(crate) fn select(&self, choice: &Choice) -> Result<Selection> {
        match choice {
            Choice::ByRole => self.by_role(),
            Choice::Version1(names) => self.as_version_1(names),
        }
    }

    fn float_weights(&self) -> impl Iterator<Item = (&str, Value)> {
        let all = self.source.weights.iter().map(|(name, weight)| (name.as_str(), *weight));
        all.filter(|(_, weight)| self.kinds.contains_key(weight))
    }

    fn by_role(&self) -> Result<Selection> {
        let nodes = self.source.nodes_for(&[self.output]);
        require!(
            self.options.batch_norms == BatchNorms::AsModel
                || nodes.iter().any(|it| it.is_batch_norm()),
            Invalid,
            "the statistics of batch norms are chosen, but the model has no batch norm; an exporter \
             may have folded them into the convolutions"
        );
        let norms = self.live_norms(&nodes, &HashMap::new());
        self.check_averages(&nodes, &norms)?;
        let averaged: HashSet<Value> = norms.iter().flat_map(|it| it.averages.clone()).collect();

        let is_parameter = |&(_, weight): &(&str, Value)| {
            matches!(self.kinds[&weight], Kind::Parameter | Kind::RepeatedParameter)
        };
        let parameters: Vec<&str> =
            self.float_weights().filter(is_parameter).map(|it| it.0).collect();
        let naming_patterns = self.options.patterns_without(&parameters);
        let mut reasons = HashMap::new();
        let mut wanted = HashSet::new();
        for (name, weight) in self.float_weights().filter(|(_, it)| !averaged.contains(it)) {
            let reason = match self.kinds[&weight] {
                _ if self.options.is_frozen(name) => Some(Kept::Frozen),
                Kind::Parameter | Kind::RepeatedParameter => None,
                Kind::Infinite => Some(Kept::Mask),
                Kind::Constant(_) if self.options.is_named(name, &naming_patterns) => None,
                Kind::Constant(reason) => Some(reason),
            };
            if reason.is_none() {
                require!(
                    !self.source.read_in_loops.contains(&weight),
                    Invalid,
                    "{name:?} cannot be trained: a loop reads it, and loops have no gradient"
                );
                wanted.insert(weight);
            }
            reasons.insert(weight, reason.unwrap_or(Kept::Unreached));
        }
        let trained = self.source.reached(self.output, &wanted)?;
        let selection = self.assemble(&trained, &norms, &|weight| reasons.get(&weight).copied())?;
        if trained.is_empty() {
            return Err(nothing_to_train(&selection.kept));
        }
        Ok(selection)
    }

    /// Version 1 had other defaults, so the checkpoint says what is trained. It also knew nothing
    /// of weights that an exporter had merged, or of batch norms in branches.
    fn as_version_1(&self, names: &HashSet<String>) -> Result<Selection> {
        let ties = self.source.merged_weights();
        let mut nodes = self.source.nodes_for(&[self.output]);
        nodes.retain(|node| node.guards.is_empty());
        let norms = self.live_norms(&nodes, &ties);

        let mut trained = HashSet::new();
        let mut reasons = HashMap::new();
        for (name, weight) in self.float_weights() {
            if self.options.is_frozen(name) {
                reasons.insert(weight, Kept::Frozen);
            } else if names.contains(name) && !ties.contains_key(&weight) {
                trained.insert(weight);
            } else {
                reasons.insert(weight, Kept::NotInCheckpoint);
            }
        }
        for average in norms.iter().flat_map(|norm| &norm.averages) {
            trained.remove(average);
            reasons.remove(average);
        }
        let reason = |weight| reasons.get(ties.get(&weight).unwrap_or(&weight)).copied();
        let selection = self.assemble(&trained, &norms, &reason)?;
        Ok(Selection { ties, began_with_version_1: true, ..selection })
    }

    fn assemble(
        &self,
        trained: &HashSet<Value>,
        norms: &[LiveNorm],
        reason_to_keep: &dyn Fn(Value) -> Option<Kept>,
    ) -> Result<Selection> {
        let mut selection = Selection::default();
        let mut averaged = HashSet::<Value>::new();
        for norm in norms {
            selection.momenta.insert(norm.node.outputs[0], norm.momentum);
            averaged.extend(&norm.averages);
        }
        for (name, of) in &self.source.ambiguous_names {
            if of.is_float() {
                selection.kept.insert(name.clone(), Kept::AmbiguousName);
            }
        }
        for (name, weight) in self.float_weights() {
            let shape = &self.source.weight_shapes[&weight];
            if trained.contains(&weight) {
                selection.weights.push(name, weight, shape)?;
            } else if averaged.contains(&weight) {
                selection.averages.push(name, weight, shape)?;
            } else if let Some(reason) = reason_to_keep(weight) {
                selection.kept.insert(name.to_owned(), reason);
            }
        }
        Ok(selection)
    }

    fn live_norms<'a>(
        &self,
        nodes: &[&'a Node],
        ties: &HashMap<Value, Value>,
    ) -> Vec<LiveNorm<'a>> {
        let frozen = self.float_weights().filter(|(name, _)| self.options.is_frozen(name));
        let frozen: HashSet<Value> = frozen.map(|(_, weight)| weight).collect();
        let mut norms = Vec::new();
        for &node in nodes {
            let momentum = match (&node.op, self.options.batch_norms) {
                (Op::TrainingBatchNorm(norm), BatchNorms::AsModel | BatchNorms::Batch) => {
                    norm.momentum
                }
                (Op::BatchNorm(_), BatchNorms::Batch) => TrainingBatchNorm::new().momentum,
                _ => continue,
            };
            let own = node.inputs[3..].iter().flatten();
            let averages: Vec<Value> = own.map(|it| *ties.get(it).unwrap_or(it)).collect();
            if !averages.iter().any(|average| frozen.contains(average)) {
                norms.push(LiveNorm { node, momentum, averages });
            }
        }
        norms
    }

    /// Updating a running average must change nothing else. A norm may be applied several times,
    /// and then has the same gain each time.
    fn check_averages(&self, nodes: &[&Node], norms: &[LiveNorm]) -> Result<()> {
        let mut places: HashMap<Value, HashSet<Place>> = HashMap::new();
        for node in nodes {
            for (position, input) in node.inputs.iter().enumerate() {
                let place = if node.is_batch_norm() && position >= 3 {
                    Place::Average { position, gain: node.input(1) }
                } else {
                    Place::Other
                };
                if let Some(input) = input.filter(|input| self.kinds.contains_key(input)) {
                    places.entry(input).or_default().insert(place);
                }
            }
        }
        for norm in norms {
            let is_own = |average: &Value| {
                places.get(average).is_some_and(|places| places.len() == 1)
                    && self.source.element_type(*average) == ElementType::F32
            };
            require!(
                norm.averages.iter().all(is_own),
                Invalid,
                "node {:?}: its running averages are not f32 weights of its own, as when an \
                 optimiser merges equal tensors; freeze the batch norms, or export without optimising",
                norm.node.name
            );
        }
        Ok(())
    }
}

fn nothing_to_train(kept: &BTreeMap<String, Kept>) -> Error {
    let mut message = "the loss depends on no named weight that is to be trained".to_owned();
    let is_constant =
        |(_, reason): &(&String, &Kept)| !matches!(reason, Kept::Frozen | Kept::Unreached);
    if let Some((name, reason)) = kept.iter().find(is_constant) {
        message += &format!("; {name:?} is kept ({reason}) unless it is named");
    }
    Error::Invalid(message)
}
