//! Keeps lookup tables and the weights of layers in 16 bits, where folding would widen them.

use std::collections::{HashMap, HashSet};

use bandwise_storage::ElementType;
use bandwise_tensor::AnyTensor;

use super::WEIGHTS;
use super::constant::{Constant, ConstantFinder, Identity, is_half};
use super::liveness::{count_uses, find_lookup_tables, find_variable_values, prune};
use super::tying::insert_after;
use crate::error::{Fault, Result};
use crate::ir::{Graph, Op, SourceNode};

/// A smaller table of floats is not worth the step that widens its rows.
const MIN_HALVED_TABLE: usize = 1 << 18;

/// For each value that is a half-precision constant cast to `f32`, the value of that constant.
fn find_widened_constants(graph: &Graph) -> HashMap<usize, usize> {
    let constants = ConstantFinder::new(graph);
    let mut sources = HashMap::new();
    for node in &graph.nodes {
        if let (Op::Cast(ElementType::F32), Some(source)) = (&node.op, node.input(0))
            && is_half(graph.types[source])
            && constants.find(graph, source).is_some()
        {
            sources.insert(node.outputs[0], source);
        }
    }
    sources
}

/// Has each Gather from a widened table widen the rows that it looks up instead.
pub(super) fn gather_before_widening(graph: &mut Graph) {
    let half_tables = find_widened_constants(graph);
    gather_from_halves(graph, &half_tables);
    prune(graph);
}

/// Has each Gather from a table of floats read its equal in `half_tables`, and cast the rows.
fn gather_from_halves(graph: &mut Graph, half_tables: &HashMap<usize, usize>) {
    let mut casts = HashMap::new();
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let (Op::Gather { .. }, Some(table)) = (&node.op, node.input(0)) else { continue };
        let Some(&half_table) = half_tables.get(&table) else { continue };

        let half_rows = graph.push_value(graph.types[half_table], None);
        let node = &mut graph.nodes[position];
        let result = std::mem::replace(&mut node.outputs[0], half_rows);
        node.inputs[0] = Some(half_table);
        let widen = Op::Cast(ElementType::F32);
        let cast = SourceNode::new(node.name.clone(), widen, vec![Some(half_rows)], vec![result]);
        casts.insert(position, SourceNode { guard: node.guard, ..cast });
    }
    insert_after(graph, casts);
}

/// The casts that widen nothing but the weights of convolutions and recurrent layers. They are not
/// folded: each packing job widens its own weights, so those are never all in `f32` at once.
pub(super) struct WeightCasts {
    /// The value that each cast reads, by the value that it writes.
    sources: HashMap<usize, usize>,
}

impl WeightCasts {
    pub(super) fn find(graph: &Graph) -> Self {
        let mut sources = find_widened_constants(graph);
        let is_variable = find_variable_values(graph);
        let mut other_uses = count_uses(graph);
        for node in &graph.nodes {
            if let Some(weights) = node.input(WEIGHTS)
                && let Some(&source) = sources.get(&weights)
                && let Some(halves) = &graph.constants[source]
                && is_variable[node.outputs[0]]
                && is_packed_layer(&node.op, halves)
            {
                other_uses[weights] -= 1;
            }
        }
        sources.retain(|&widened, _| other_uses[widened] == 0);
        Self { sources }
    }

    pub(super) fn contains(&self, node: &SourceNode) -> bool {
        self.sources.contains_key(&node.outputs[0])
    }

    /// Removes the casts, and gives the layers their weights in half precision. The graph is then
    /// valid again only once those are packed.
    pub(super) fn bypass(self, graph: &mut Graph) {
        graph.nodes.retain(|node| !self.contains(node));
        for node in &mut graph.nodes {
            for input in node.inputs.iter_mut().flatten() {
                if let Some(&source) = self.sources.get(input) {
                    *input = source;
                }
            }
        }
    }
}

/// Whether an operator is a convolution or a recurrent layer that has such weights packed.
fn is_packed_layer(op: &Op, weights: &AnyTensor) -> bool {
    match op {
        Op::Conv(_) | Op::ConvTranspose(_) => true,
        Op::Recurrent(_) => weights.rank() == 3 && !weights.is_empty(),
        _ => false,
    }
}

/// Stores each large lookup table of `f32` in 16 bits if that changes none of its values, in a model
/// and all its subgraphs.
pub(super) fn halve_tables(model: &mut Graph) -> Result<()> {
    halve_tables_of(model, &mut HashMap::new())
}

/// A table that has been examined.
struct Examined {
    halves: Option<AnyTensor>,
    /// While the table lives, no other can take its address.
    _table: Constant,
}

fn halve_tables_of(graph: &mut Graph, examined: &mut HashMap<Identity, Examined>) -> Result<()> {
    let constants = ConstantFinder::new(graph);
    let mut tables: HashSet<usize> = find_lookup_tables(graph);
    let mut half_tables = HashMap::new();

    for position in 0..graph.nodes.len() {
        for subgraph in graph.nodes[position].op.subgraphs_mut() {
            halve_tables_of(subgraph, examined)?;
        }
        let node = &graph.nodes[position];
        let Some(value) = node.input(0).filter(|value| tables.remove(value)) else { continue };
        let Some(table) = constants.find(graph, value) else { continue };
        let is_broadcast = table.layout().span().len() < table.len();
        if table.len() < MIN_HALVED_TABLE || is_broadcast {
            continue;
        }

        let identity = table.identity();
        if !examined.contains_key(&identity) {
            let halves = halved_if_exact(&table).map_err(|fault| node.blame(fault))?;
            examined.insert(identity.clone(), Examined { halves, _table: table });
        }
        if let Some(halves) = examined[&identity].halves.clone() {
            half_tables.insert(value, graph.push_value(halves.element_type(), Some(halves)));
            graph.constants[value] = None;
        }
    }
    gather_from_halves(graph, &half_tables);
    Ok(())
}

/// A matrix of `f32` in `bf16` or `f16`, if one of those holds all its values. It is converted a few
/// rows at a time, so a deferred one is never in memory whole.
pub(super) fn halved_if_exact(matrix: &Constant) -> Result<Option<AnyTensor>, Fault> {
    if matrix.element_type() != ElementType::F32 || matrix.shape().len() != 2 {
        return Ok(None);
    }
    for half_type in [ElementType::BF16, ElementType::F16] {
        if let Some(halves) = convert_exactly(matrix, half_type)? {
            return Ok(Some(halves));
        }
    }
    Ok(None)
}

fn convert_exactly(matrix: &Constant, half_type: ElementType) -> Result<Option<AnyTensor>, Fault> {
    let mut halves = AnyTensor::zeros(half_type, matrix.shape())?;
    let mut unwritten = halves.as_bytes_mut().expect("a new tensor is row-major");
    for rows in matrix.row_chunks() {
        let floats = matrix.rows(rows)?;
        let rounded = floats.cast(half_type)?;
        if rounded.cast(ElementType::F32)?.as_bytes() != floats.as_bytes() {
            return Ok(None);
        }
        let bytes = rounded.as_bytes().expect("a new tensor is row-major");
        let (destination, rest) = unwritten.split_at_mut(bytes.len());
        destination.copy_from_slice(bytes);
        unwritten = rest;
    }
    Ok(Some(halves))
}
