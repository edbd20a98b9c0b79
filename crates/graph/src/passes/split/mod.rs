//! Splits a graph into the pieces that a changing length reaches, and the pieces that it does not.
//!
//! A decoder's cache is one token longer in each call, yet most of its nodes never see that length.
//! The few that do are the same in every layer. So once two sets of shapes have been lowered:
//!
//! 1. Their [`sketch`]es are compared, to find the values that differ.
//! 2. The nodes are dealt into [`rounds`], which alternate between steady and varying.
//! 3. Each round becomes a piece, and varying pieces that [do the same](matching) share a template.
//!
//! Each piece is compiled and cached as any segment is. At a new length the steady pieces are found
//! in the cache, and each template is compiled once. Nothing is assumed about which values will
//! vary later, so a poor split costs only time. No piece ends inside what a rewrite would fuse, so
//! the bits are those of the whole graph's plan.

mod matching;
mod rounds;
mod sketch;

use std::sync::Arc;

use self::matching::Renaming;
use self::rounds::Round;
pub(crate) use self::sketch::Sketch;
use super::segment::{Draft, Known, Request, Rest};
use crate::ir::{Graph, Id, Operation, Shape};

/// A split is made only if it leaves at most one node in this many to compile at each new length.
const MIN_SAVING: usize = 3;
/// The most varying pieces that differ from each other.
const MAX_TEMPLATES: usize = 16;
/// The largest steady value that may pass between pieces. Where values are larger, running takes
/// far longer than compiling, and bands and a shared workspace are worth more than a split.
const MAX_PASSED_BYTES: usize = 256 << 10;

/// The rest of a graph, as pieces to run in order.
#[derive(Debug)]
pub(crate) struct Split {
    /// The part of the graph that the pieces compute.
    rest: Arc<Rest>,
    /// The inputs that did not vary, with their shapes.
    steady_inputs: Vec<(usize, Shape)>,
    /// The values from outside whose elements the pieces may compile in.
    pub(crate) fixed: Vec<usize>,
    pub(crate) pieces: Vec<Piece>,
}

/// Some nodes of a graph that run as one segment.
#[derive(Debug)]
pub(crate) struct Piece {
    /// The nodes to compile: the piece's own, or those of an earlier piece that does the same.
    pub(crate) template: Arc<Rest>,
    renaming: Renaming,
    /// The values from earlier pieces that this piece is the last to read.
    pub(crate) released: Vec<usize>,
}

impl Piece {
    /// This piece's counterpart of one of its template's values.
    pub(crate) fn own_value(&self, template_value: usize) -> usize {
        self.renaming.apply(template_value)
    }
}

impl Split {
    /// Splits the graph by how a rewritten `draft` differs from an earlier one, if that pays.
    /// `sketch` is the draft's own, from before it was rewritten.
    pub(crate) fn find(
        graph: &Graph,
        draft: &Draft,
        sketch: &Sketch,
        earlier: &Sketch,
    ) -> Option<Self> {
        let varies = sketch.differences(earlier)?;
        if !has_steady_work(graph, draft, sketch, &varies) {
            return None;
        }
        let mut is_output = vec![false; graph.types.len()];
        for &position in &sketch.rest.outputs {
            is_output[graph.outputs[position].1] = true;
        }

        let rounds = rounds::deal(graph, draft, sketch, &varies, &is_output)?;
        let last_readers = last_readers(graph, &rounds);
        let mut wanted_by_round = Vec::with_capacity(rounds.len());
        for round in &rounds {
            let is_wanted = |&value: &usize| is_output[value] || last_readers[value].is_some();
            wanted_by_round.push(round.results.iter().copied().filter(is_wanted).collect());
        }

        let is_too_large = |&value: &usize| {
            let bytes = draft.net.values[draft.id_of(value)].bytes();
            let is_free = is_output[value] || varies[value] || sketch.is_constant(value);
            !is_free && bytes > MAX_PASSED_BYTES
        };
        if wanted_by_round.iter().flatten().any(is_too_large)
            || cuts_a_rewrite(draft, &rounds, &wanted_by_round)
        {
            return None;
        }

        let max_template_nodes = draft.nodes.len() / MIN_SAVING;
        let mut pieces = share_templates(graph, &rounds, wanted_by_round, max_template_nodes)?;
        for &value in rounds.iter().flat_map(|round| &round.results) {
            if let Some(last_reader) = last_readers[value]
                && !is_output[value]
            {
                pieces[last_reader].released.push(value);
            }
        }

        let mut steady_inputs = Vec::new();
        for (&value, layout) in draft.inputs.iter().zip(&draft.input_layouts) {
            if !varies[value] {
                steady_inputs.push((value, Shape::from_slice(layout.shape())));
            }
        }
        let fixed = draft.fixed.iter().map(|fixed| fixed.value).collect();
        Some(Self { rest: sketch.rest.clone(), steady_inputs, fixed, pieces })
    }

    /// Whether a request is for the same part of the graph, and differs only where the split varies.
    pub(crate) fn suits(&self, request: &Request<'_>) -> bool {
        let is_unchanged = |(value, shape): &(usize, Shape)| match (request.known)(*value) {
            Some(Known::Data(view)) => view.shape() == &shape[..],
            _ => false,
        };
        self.rest == *request.rest && self.steady_inputs.iter().all(is_unchanged)
    }
}

/// Whether some node computes a value that does not vary. Otherwise no piece could stay compiled.
fn has_steady_work(graph: &Graph, draft: &Draft, sketch: &Sketch, varies: &[bool]) -> bool {
    let is_steady = |&value: &usize| !varies[value] && !sketch.is_constant(value);
    let mut computing_nodes = draft.nodes.iter().filter(|lowered| lowered.computes);
    computing_nodes.any(|lowered| graph.nodes[lowered.position].outputs.iter().any(is_steady))
}

/// For each of the graph's values, the last round that reads it from outside.
fn last_readers(graph: &Graph, rounds: &[Round]) -> Vec<Option<usize>> {
    let mut last_readers = vec![None; graph.types.len()];
    for (index, round) in rounds.iter().enumerate() {
        for &value in &round.reads {
            last_readers[value] = Some(index);
        }
    }
    last_readers
}

/// Whether a rewrite has made some round's steps read a value of another round that its nodes do
/// not read. The rewrite has then looked through a cut, which it could not do in a piece.
fn cuts_a_rewrite(draft: &Draft, rounds: &[Round], wanted_by_round: &[Vec<usize>]) -> bool {
    let net = &draft.net;
    let producers = net.producers(&net.nodes);
    let mut owners: Vec<Option<usize>> = vec![None; net.values.len()];
    for (index, round) in rounds.iter().enumerate() {
        for &value in &round.results {
            owners[draft.id_of(value)].get_or_insert(index);
        }
    }

    // Each round is followed upstream through the net, as far as the values that it reads.
    let mut last_visitor: Vec<Option<usize>> = vec![None; net.values.len()];
    for (index, (round, wanted)) in rounds.iter().zip(wanted_by_round).enumerate() {
        for &value in &round.reads {
            last_visitor[draft.id_of(value)] = Some(index);
        }
        let mut pending: Vec<Id> = wanted.iter().map(|&value| draft.id_of(value)).collect();
        while let Some(id) = pending.pop() {
            let earlier_visitor = last_visitor[id].replace(index);
            if earlier_visitor != Some(index)
                && let Some(producer) = producers[id]
            {
                // An image and the means of its rows come from one step, whose result is no value
                // of the graph and so has no owner. The first round that reaches it counts as one.
                let operation = net.nodes[producer].operation();
                let has_row_means = matches!(operation, Some(Operation::ConvWithRowMeans(_)));
                let owner = if has_row_means { earlier_visitor } else { owners[id] };
                if owner.is_some_and(|owner| owner != index) {
                    return true;
                }
                pending.extend(&net.nodes[producer].inputs);
            }
        }
    }
    false
}

/// Makes a piece of each round, where varying rounds that do the same share their template. Gives
/// `None` if those templates are too many, or have more than `max_nodes` in all.
fn share_templates(
    graph: &Graph,
    rounds: &[Round],
    wanted_by_round: Vec<Vec<usize>>,
    max_nodes: usize,
) -> Option<Vec<Piece>> {
    let mut templates: Vec<Arc<Rest>> = Vec::new();
    let mut template_nodes = 0;
    let mut pieces = Vec::with_capacity(rounds.len());
    for (round, wanted) in rounds.iter().zip(wanted_by_round) {
        let part = Arc::new(Rest { nodes: round.nodes.clone(), outputs: Vec::new(), wanted });
        let shared = templates.iter().find_map(|template| {
            let renaming = Renaming::between(graph, template, &part)?;
            Some(Piece { template: template.clone(), renaming, released: Vec::new() })
        });
        if let Some(piece) = shared {
            pieces.push(piece);
            continue;
        }

        if round.varies {
            templates.push(part.clone());
            template_nodes += part.nodes.len();
            if templates.len() > MAX_TEMPLATES || template_nodes > max_nodes {
                return None;
            }
        }
        pieces.push(Piece { template: part, renaming: Renaming::default(), released: Vec::new() });
    }
    Some(pieces)
}
