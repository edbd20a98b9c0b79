//! Turns whatever leads from one int8 tensor to another, element by element, into a lookup table.
//!
//! An int8 value has only 256 patterns of bits. So from each Dequantize on, the pass runs the
//! elementwise nodes on a vector of all those patterns. When it reaches a Quantize, the results are
//! the table. They are what the nodes themselves compute, so no bit changes.

use std::collections::HashMap;

use bandwise_tensor::{AnyTensor, Tensor};

use super::quantized::per_tensor_scale;
use crate::ir::{FoldBudget, Graph, Op, SourceNode, evaluate};
use crate::options::Target;

/// The number of entries in a table.
const TABLE_LEN: usize = 256;

/// A value as an elementwise function of an int8 tensor.
#[derive(Clone)]
struct Table {
    /// The int8 value that is the function's argument.
    source: usize,
    /// The function's result for each pattern of bits, from 0 to 255.
    results: AnyTensor,
    /// The most axes of any one-element constant that the source is broadcast with on the way.
    rank: usize,
}

impl Table {
    /// The table of an int8 value as a function of itself.
    fn identity(graph: &Graph, source: usize) -> Option<Self> {
        let patterns = Tensor::from_vec((0..=u8::MAX).collect(), &[TABLE_LEN]).ok()?;
        let results = AnyTensor::from(patterns).cast(graph.types[source]).ok()?;
        Some(Self { source, results, rank: 0 })
    }

    fn is_identity(&self, graph: &Graph) -> bool {
        let Some(identity) = Self::identity(graph, self.source) else { return false };
        identity.results.element_type() == self.results.element_type()
            && identity.results.as_bytes() == self.results.as_bytes()
    }
}

/// Replaces each Quantize whose result is a function of one int8 tensor by a lookup in a table. The
/// nodes between the two are left for pruning.
pub(super) fn tabulate(graph: &mut Graph, target: &Target) {
    let mut tables: HashMap<usize, Table> = HashMap::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some(table) = table_of_result(graph, target, &tables, &node) {
            if matches!(node.op, Op::Quantize(_)) {
                replace_by_lookup(graph, &mut node, &table);
            }
            tables.insert(node.outputs[0], table);
        }
        graph.nodes.push(node);
    }
}

/// The table of a node's result, given the `tables` of earlier values. There is one if the node is
/// elementwise, and its inputs are all one-element constants or functions of the same source.
fn table_of_result(
    graph: &Graph,
    target: &Target,
    tables: &HashMap<usize, Table>,
    node: &SourceNode,
) -> Option<Table> {
    // A Dequantize starts a new table, unless its input has one already.
    let mut new_table = None;
    match &node.op {
        Op::Dequantize(_) if per_tensor_scale(graph, node).is_some() => {
            new_table = Table::identity(graph, node.input(0)?);
        }
        Op::Dequantize(_) => {}
        Op::Quantize(_) if per_tensor_scale(graph, node).is_some() => {}
        op if maps_first_input(op) || broadcasts_inputs(op) => {}
        _ => return None,
    }
    let table_of = |value: usize| {
        tables.get(&value).or(new_table.as_ref().filter(|table| table.source == value))
    };

    let mut source = None;
    let mut rank = 0;
    for &input in node.inputs.iter().flatten() {
        match &graph.constants[input] {
            Some(constant) if constant.len() == 1 => {
                if broadcasts_inputs(&node.op) {
                    rank = rank.max(constant.rank());
                }
            }
            _ => {
                let table = table_of(input)?;
                if source.is_some_and(|source| source != table.source) {
                    return None;
                }
                source = Some(table.source);
                rank = rank.max(table.rank);
            }
        }
    }
    let source = source?;

    // Run the node on the tables of its inputs, with its constants as scalars.
    let argument = |value: usize| match table_of(value) {
        Some(table) => Some(table.results.clone()),
        None => graph.constants[value].as_ref()?.reshape(&[]).ok(),
    };
    let Ok(Some(mut outputs)) = evaluate(target, node, FoldBudget::Unlimited, argument) else {
        return None;
    };
    let results = outputs.pop()?;
    (results.shape() == [TABLE_LEN]).then_some(Table { source, results, rank })
}

/// Whether an operator is elementwise, and its result has the shape of its first input.
fn maps_first_input(op: &Op) -> bool {
    matches!(
        op,
        Op::Activation(_)
            | Op::Elementary(_)
            | Op::Cast(_)
            | Op::Clip
            | Op::Identity
            | Op::Abs
            | Op::Neg
            | Op::Sign
            | Op::Ceil
            | Op::Floor
            | Op::Round
            | Op::Reciprocal
            | Op::Sqrt
            | Op::Exp
            | Op::Log
            | Op::Erf
            | Op::Sin
            | Op::Cos
    )
}

/// Whether an operator is elementwise over inputs that broadcast with each other.
fn broadcasts_inputs(op: &Op) -> bool {
    matches!(
        op,
        Op::Add
            | Op::Sub
            | Op::Mul
            | Op::Div
            | Op::Min
            | Op::Max
            | Op::Pow
            | Op::PRelu
            | Op::Where
            | Op::Less
            | Op::LessOrEqual
            | Op::Greater
            | Op::GreaterOrEqual
    )
}

/// Turns `node` into a lookup in `table`, or into an Identity if the table changes nothing.
fn replace_by_lookup(graph: &mut Graph, node: &mut SourceNode, table: &Table) {
    let mut source = table.source;
    if table.rank > 0 {
        // The constants may have had more axes than the source, and then so has the result.
        source = expand_to_rank(graph, node, source, table.rank);
    }
    if table.is_identity(graph) {
        node.op = Op::Identity;
        node.inputs = vec![Some(source)];
    } else {
        let results = graph.push_value(table.results.element_type(), Some(table.results.clone()));
        node.op = Op::Lookup;
        node.inputs = vec![Some(source), Some(results)];
    }
}

/// Adds a node, under the name of its `reader`, that gives `value` at least `rank` axes.
fn expand_to_rank(graph: &mut Graph, reader: &SourceNode, value: usize, rank: usize) -> usize {
    let ones = Tensor::from_vec(vec![1i64; rank], &[rank]).expect("the shape fits the elements");
    let ones = AnyTensor::from(ones);
    let shape = graph.push_value(ones.element_type(), Some(ones));
    let expanded = graph.push_value(graph.types[value], None);
    let inputs = vec![Some(value), Some(shape)];
    graph.nodes.push(SourceNode::new(reader.name.clone(), Op::Expand, inputs, vec![expanded]));
    expanded
}
