//! The passes that run on a graph once, before any shape is known.
//!
//! Each pass leaves a graph that computes the same results, with nodes that can be lowered as they
//! stand. A node that is to be computed another way gets another operator. [`verify()`] checks the
//! nodes against their operators' signatures before anything is computed from them.

mod affine;
mod constant;
mod control;
mod copies;
mod deferred;
mod duplicates;
mod flush;
mod fold;
mod halves;
mod liveness;
mod pack;
mod quantized;
mod state;
mod tables;
mod tying;
mod verify;
mod widen;

use std::collections::HashSet;

use bandwise_storage::ElementType;

pub(crate) use self::constant::is_half;
use self::fold::fold;
use self::halves::WeightCasts;
use self::pack::SharedWeights;
pub(crate) use self::state::{StatePorts, with_wide_state};
use self::verify::verify;
use crate::error::Result;
use crate::ir::{Graph, Op};
use crate::options::Target;

/// The input of a layer that holds its weights.
const WEIGHTS: usize = 1;
/// The input of a convolution that holds its bias. It is the last.
const BIAS: usize = 2;

/// Which kind of graph is being prepared.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Scope {
    Model,
    /// A branch or a loop's body, which may never run.
    Subgraph,
}

/// Prepares a model's graph, with all its subgraphs.
pub(crate) fn prepare(graph: &mut Graph, target: &Target) -> Result<()> {
    deferred::read_all_but_weights(graph)?;
    let mut shared = SharedWeights::of(graph);
    run_passes(graph, target, Scope::Model, &mut shared)?;
    drop(shared);

    // A table that several subgraphs read is still one tensor after these passes.
    halves::halve_tables(graph)?;
    deferred::read_rest(graph)
}

fn run_passes(
    graph: &mut Graph,
    target: &Target,
    scope: Scope,
    shared: &mut SharedWeights,
) -> Result<()> {
    liveness::prune(graph);
    control::prepare_subgraphs(graph, target, shared)?;
    widen::widen(graph);
    liveness::prune(graph);

    if pack::may_have_compact_weights(graph) {
        // This folds the transposes and reshapes of such weights, but nothing that would widen them.
        fold(graph, target, scope, |node| !widens_weights(&node.op))?;
        halves::gather_before_widening(graph);
        pack::pack_compact(graph, &target.options, shared)?;
        deferred::read_all_but_tables(graph)?;
    }
    let weight_casts = WeightCasts::find(graph);

    if cfg!(feature = "quantized") && graph.nodes.iter().any(|node| is_dequantize(&node.op)) {
        // Folding a Dequantize would turn int8 weights into floats before their layer is
        // recognised.
        fold(graph, target, scope, |node| {
            !is_dequantize(&node.op) && !weight_casts.contains(node)
        })?;
        quantized::recognise_layers(graph);
        quantized::quantize_early(graph);
        verify(graph)?;
        tables::tabulate(graph, target);
        liveness::prune(graph);
    }

    fold(graph, target, scope, |node| !weight_casts.contains(node))?;
    weight_casts.bypass(graph);
    pack::pack(graph, &target.options, shared)?;
    flush::flush_parameters(graph)?;
    verify(graph)?;
    control::inline_branches(graph);
    tying::tie_embeddings(graph)?;
    duplicates::share_small_constants(graph);

    graph.nodes.shrink_to_fit();
    graph.constants.shrink_to_fit();
    Ok(())
}

fn is_dequantize(op: &Op) -> bool {
    matches!(op, Op::Dequantize(_))
}

fn widens_weights(op: &Op) -> bool {
    matches!(op, Op::Dequantize(_) | Op::Cast(ElementType::F32))
}

/// The bytes of the constants and the packed weights of a prepared graph and its subgraphs.
pub(crate) fn weight_bytes(graph: &Graph) -> usize {
    let mut bytes = 0;
    for tensor in graph.constants.iter().flatten() {
        bytes += tensor.layout().span().len() * tensor.element_type().size();
    }

    // Several nodes may share one copy of packed weights.
    let mut counted = HashSet::new();
    for node in &graph.nodes {
        if let Some(weights) = &node.weights
            && counted.insert(weights.address())
        {
            bytes += weights.bytes();
        }
        for subgraph in node.op.subgraphs() {
            bytes += weight_bytes(subgraph);
        }
    }
    bytes
}
