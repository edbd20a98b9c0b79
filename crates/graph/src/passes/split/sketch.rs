//! A short record of one lowering of a graph, by which the next can be compared with it.

use std::sync::Arc;

use bandwise_ops::random::mix;

use crate::ir::{Graph, Info};
use crate::passes::hashes::{hash_list, hash_small};
use crate::passes::segment::{Draft, Rest};

/// A graph of fewer nodes than this compiles as quickly as its pieces would be found.
const MIN_NODES: usize = 24;

/// A fingerprint of each value of a graph, as one lowering knew it.
#[derive(Debug)]
pub(crate) struct Sketch {
    /// The part of the graph that was lowered.
    pub(super) rest: Arc<Rest>,
    fingerprints: Vec<Fingerprint>,
}

/// What a plan depends on of one value. Two that collide only lead to a worse split.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Fingerprint {
    /// A hash of the shape, and of the elements if they are known.
    hash: u64,
    is_constant: bool,
}

impl Sketch {
    /// Sketches a draft of `rest` that has not been rewritten. Gives `None` for a draft that is never
    /// split, because it is small or leaves nodes to later segments.
    pub(crate) fn of(graph: &Graph, rest: &Arc<Rest>, draft: &Draft) -> Option<Self> {
        let ends_the_run = draft.rest.nodes.is_empty() && draft.dynamic.is_empty();
        if !ends_the_run || draft.nodes.len() < MIN_NODES {
            return None;
        }

        // Many of the graph's values may be one constant of the net, which is hashed only once.
        let descriptions: Vec<Description> = draft.net.values.iter().map(Description::of).collect();
        let fingerprint_of =
            |value, inputs_hash| descriptions[draft.id_of(value)].fingerprint(inputs_hash);

        let mut fingerprints = vec![Fingerprint::default(); graph.types.len()];
        let fixed_values = draft.fixed.iter().map(|fixed| &fixed.value);
        for &value in draft.inputs.iter().chain(fixed_values) {
            fingerprints[value] = fingerprint_of(value, 0);
        }
        for lowered in &draft.nodes {
            let node = &graph.nodes[lowered.position];
            let mut inputs_hash = 0;
            for &input in node.inputs.iter().flatten() {
                inputs_hash = mix(inputs_hash, fingerprints[input].hash);
            }
            for &output in &node.outputs {
                fingerprints[output] = fingerprint_of(output, inputs_hash);
            }
        }
        Some(Self { rest: rest.clone(), fingerprints })
    }

    /// Whether lowering knew the elements of a value.
    pub(super) fn is_constant(&self, value: usize) -> bool {
        self.fingerprints[value].is_constant
    }

    /// For each value, whether it differs in another sketch. Gives `None` if none does, or if the
    /// sketches are of different parts of the graph.
    pub(super) fn differences(&self, other: &Self) -> Option<Vec<bool>> {
        if self.rest != other.rest || self.fingerprints == other.fingerprints {
            return None;
        }
        let pairs = self.fingerprints.iter().zip(&other.fingerprints);
        Some(pairs.map(|(left, right)| left != right).collect())
    }
}

/// A hash of what a net knows of one value.
#[derive(Clone, Copy)]
enum Description {
    /// A run computes the value. The hash is of its shape.
    Computed(u64),
    /// The hash is of a constant's shape and elements.
    SmallConstant(u64),
    /// The hash is only of a constant's shape, so the constant is known by what it was folded from.
    LargeConstant(u64),
}

impl Description {
    fn of(info: &Info) -> Self {
        let shape_hash = hash_list(info.shape.iter().copied());
        let Some(tensor) = &info.constant else {
            return Self::Computed(shape_hash);
        };
        match hash_small(&tensor.view()) {
            Some(elements_hash) => Self::SmallConstant(mix(shape_hash, elements_hash)),
            None => Self::LargeConstant(shape_hash),
        }
    }

    /// The fingerprint of the value, if it was made from values whose hash is `inputs_hash`.
    fn fingerprint(self, inputs_hash: u64) -> Fingerprint {
        match self {
            Self::Computed(hash) => Fingerprint { hash, is_constant: false },
            Self::SmallConstant(hash) => Fingerprint { hash, is_constant: true },
            Self::LargeConstant(hash) => {
                Fingerprint { hash: mix(hash, inputs_hash), is_constant: true }
            }
        }
    }
}
