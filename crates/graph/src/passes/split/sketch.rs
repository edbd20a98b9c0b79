//! A short record of one lowering of a graph, by which the next can be compared with it.

use std::sync::Arc;

use bandwise_ops::random::mix;

use crate::ir::{Graph, Info};
use crate::passes::segment::{Draft, Rest};

/// A graph of fewer nodes than this compiles as quickly as its pieces would be found.
const MIN_NODES: usize = 24;
/// The most bytes of a constant that are hashed. A larger one is known by what it was folded from.
const MAX_HASHED_BYTES: usize = 64;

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

        let info_of = |value| &draft.net.values[draft.id_of(value)];
        let mut fingerprints = vec![Fingerprint::default(); graph.types.len()];
        let fixed_values = draft.fixed.iter().map(|fixed| &fixed.value);
        for &value in draft.inputs.iter().chain(fixed_values) {
            fingerprints[value] = Fingerprint::new(info_of(value), 0);
        }
        for lowered in &draft.nodes {
            let node = &graph.nodes[lowered.position];
            let mut inputs_hash = 0;
            for &input in node.inputs.iter().flatten() {
                inputs_hash = mix(inputs_hash, fingerprints[input].hash);
            }
            for &output in &node.outputs {
                fingerprints[output] = Fingerprint::new(info_of(output), inputs_hash);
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

impl Fingerprint {
    /// The fingerprint of a value that was made from values whose hash is `inputs_hash`.
    fn new(info: &Info, inputs_hash: u64) -> Self {
        let mut hash = 0;
        for &len in &info.shape {
            hash = mix(hash, len as u64);
        }
        let Some(tensor) = &info.constant else {
            return Self { hash, is_constant: false };
        };

        match tensor.as_bytes() {
            Some(bytes) if bytes.len() <= MAX_HASHED_BYTES => {
                for chunk in bytes.chunks(size_of::<u64>()) {
                    let word = chunk.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
                    hash = mix(hash, word);
                }
            }
            _ => hash = mix(hash, inputs_hash),
        }
        Self { hash, is_constant: true }
    }
}
