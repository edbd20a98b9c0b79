//! Packs each tensor once, however many nodes and subgraphs read it.
//!
//! Tensors are told apart by the memory that they view, since the same weights have a value of their
//! own in each subgraph, and after each Transpose or Reshape.

use std::collections::{HashMap, HashSet};

use super::{Form, Job};
use crate::ir::Graph;
use crate::ir::weights::Weights;
use crate::passes::prepare::constant::{Constant, ConstantFinder, Identity};

/// What a job packs. Two keys are comparable only while the tensors of both are alive.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct JobKey {
    form: Form,
    tensors: Vec<Identity>,
}

impl JobKey {
    pub(super) fn of(job: &Job) -> Self {
        Self { form: job.form.clone(), tensors: job.tensors().map(Constant::identity).collect() }
    }
}

/// The packed forms of the tensors that several of a model's graphs hold, such as the two branches of
/// a merged decoder. It lives while the model is prepared.
pub(in crate::passes::prepare) struct SharedWeights {
    /// The addresses of those tensors. No others are remembered, so that they are freed once packed.
    addresses: HashSet<usize>,
    packed: HashMap<JobKey, Entry>,
}

struct Entry {
    weights: Weights,
    /// The tensors that were packed. While they live, no other can take their addresses.
    _sources: Vec<Constant>,
}

impl SharedWeights {
    /// Finds the tensors that more than one of a model's graphs read.
    pub(in crate::passes::prepare) fn of(model: &Graph) -> Self {
        let mut seen = HashSet::new();
        let mut addresses = HashSet::new();
        let mut graphs = vec![model];
        while let Some(graph) = graphs.pop() {
            let finder = ConstantFinder::new(graph);
            let mut read_here = HashSet::new();
            for node in &graph.nodes {
                graphs.extend(node.op.subgraphs());
                let constants =
                    node.inputs.iter().flatten().filter_map(|&value| finder.find(graph, value));
                read_here.extend(constants.map(|constant| constant.address()));
            }
            addresses.extend(read_here.intersection(&seen));
            seen.extend(read_here);
        }
        Self { addresses, packed: HashMap::new() }
    }

    /// The weights that an earlier graph has packed as this job would.
    pub(super) fn get(&self, job: &Job) -> Option<&Weights> {
        if !self.wants(job) {
            return None;
        }
        Some(&self.packed.get(&JobKey::of(job))?.weights)
    }

    /// Whether another graph may want what this job packs.
    pub(super) fn wants(&self, job: &Job) -> bool {
        job.scale.is_none() && self.addresses.contains(&job.weights.address())
    }

    /// Remembers the result of a job.
    pub(super) fn insert(&mut self, job: &Job, weights: Weights) {
        let entry = Entry { weights, _sources: job.tensors().cloned().collect() };
        self.packed.insert(JobKey::of(job), entry);
    }
}
