//! Holds tied embeddings once.
//!
//! A language model's output layer often multiplies by the transpose of its embedding table. Such a
//! table is dropped, and its rows are read from the product's packed weights. Exporters often store
//! the transpose as a tensor of its own, so the two are compared by their values.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use bandwise_matmul::Packed;
use bandwise_storage::ElementType;

use super::constant::{Constant, ConstantFinder};
use super::liveness::count_uses;
use crate::error::{Fault, Result};
use crate::ir::op::BlockQuantization;
use crate::ir::weights::Weights;
use crate::ir::{Graph, Op, SourceNode};

/// A table with fewer elements than this is not worth the slower lookups.
const MIN_TIED_LEN: usize = 1 << 12;
/// The most matrices that a table is compared with. The output layer is among the last of its shape.
const MAX_CANDIDATES: usize = 4;

/// Has each Gather of rows read the packed weights of a product, if those hold its table.
pub(super) fn tie_embeddings(graph: &mut Graph) -> Result<()> {
    let matrices = matrices_by_shape(graph);
    let constants = ConstantFinder::new(graph);
    let mut uses = count_uses(graph);
    // For each table that has been compared, the matrix that holds it.
    let mut holders: HashMap<usize, Option<Arc<Packed<f32>>>> = HashMap::new();
    let mut casts = HashMap::new();

    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let (Op::Gather { axis: 0 }, Some(value)) = (&node.op, node.input(0)) else { continue };
        let Some(table) = constants.find(graph, value) else { continue };
        if let Entry::Vacant(entry) = holders.entry(value) {
            entry.insert(find_holder(&matrices, &table).map_err(|fault| node.blame(fault))?);
        }
        let Some(matrix) = &holders[&value] else { continue };

        graph.nodes[position].weights = Some(Weights::Matrix(matrix.clone()));
        if let Some(cast) = read_packed_table(graph, position) {
            casts.insert(position, cast);
        }
        uses[value] -= 1;
        if uses[value] == 0 {
            graph.constants[value] = None;
        }
    }
    insert_after(graph, casts);
    Ok(())
}

type MatricesByShape = HashMap<[usize; 2], Vec<Arc<Packed<f32>>>>;

/// The packed matrices of a graph's nodes, in their order.
fn matrices_by_shape(graph: &Graph) -> MatricesByShape {
    let mut matrices = MatricesByShape::new();
    for node in &graph.nodes {
        if let Some(Weights::Matrix(packed)) = &node.weights {
            matrices.entry(packed.shape()).or_default().push(packed.clone());
        }
    }
    matrices
}

/// The matrix whose columns are the rows of `table`, if there is one.
fn find_holder(
    matrices: &MatricesByShape,
    table: &Constant,
) -> Result<Option<Arc<Packed<f32>>>, Fault> {
    let &[rows, row_len] = table.shape() else { return Ok(None) };
    let fits_f32 = table.element_type().is_float() && table.element_type() != ElementType::F64;
    if !fits_f32 || table.len() < MIN_TIED_LEN {
        return Ok(None);
    }
    let Some(candidates) = matrices.get(&[row_len, rows]) else { return Ok(None) };
    for matrix in candidates.iter().rev().take(MAX_CANDIDATES) {
        if holds(matrix, table)? {
            return Ok(Some(matrix.clone()));
        }
    }
    Ok(None)
}

/// Whether each column of a matrix has the bits of that row of a table.
fn holds(matrix: &Packed<f32>, table: &Constant) -> Result<bool, Fault> {
    let [row_len, _] = matrix.shape();
    let mut column = vec![0.0; row_len];
    for rows in table.row_chunks() {
        let widened = table.rows(rows.clone())?.cast(ElementType::F32)?;
        let values = widened.typed::<f32>()?.as_slice().expect("the rows are row-major");
        for (index, row) in rows.zip(values.chunks_exact(row_len)) {
            matrix.read_column(index, &mut column)?;
            if row.iter().zip(&column).any(|(left, right)| left.to_bits() != right.to_bits()) {
                return Ok(false);
            }
        }
    }
    Ok(true)
}

/// Turns a Gather or a BlockGather into a node that looks its indices up in its packed weights.
///
/// Such a node gives `f32`. If its result had another type, the Cast that must follow it is returned.
pub(super) fn read_packed_table(graph: &mut Graph, position: usize) -> Option<SourceNode> {
    let node = &mut graph.nodes[position];
    let indices = if matches!(node.op, Op::Gather { .. }) { node.input(1) } else { node.input(0) };
    node.op = Op::BlockGather(BlockQuantization::new());
    node.inputs = vec![indices, None, None];

    let result = node.outputs[0];
    let result_type = graph.types[result];
    if result_type == ElementType::F32 {
        return None;
    }
    let floats = graph.push_value(ElementType::F32, None);
    let node = &mut graph.nodes[position];
    node.outputs[0] = floats;
    let cast =
        SourceNode::new(node.name.clone(), Op::Cast(result_type), vec![Some(floats)], vec![result]);
    Some(SourceNode { guard: node.guard, ..cast })
}

/// Inserts each of some nodes after the node at its position.
pub(super) fn insert_after(graph: &mut Graph, mut followers: HashMap<usize, SourceNode>) {
    if followers.is_empty() {
        return;
    }
    for (position, node) in std::mem::take(&mut graph.nodes).into_iter().enumerate() {
        graph.nodes.push(node);
        graph.nodes.extend(followers.remove(&position));
    }
}
