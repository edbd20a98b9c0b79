//! Turns whatever leads from one byte to another, element by element, into a table of 256 entries.
//!
//! The table is what the nodes themselves compute, so no bit changes.

use std::collections::HashMap;

use bandwise_tensor::{AnyTensor, Tensor};

use super::quantized::single_scale;
use crate::ir::{Graph, Op, SourceNode, evaluate};
use crate::options::Target;

/// A value as a function of a tensor of bytes.
#[derive(Clone)]
struct Function {
    root: usize,
    /// Its result for the bits 0 to 255.
    results: AnyTensor,
    /// The most axes of the constants that it broadcasts with.
    rank: usize,
}

pub(super) fn tabulate(graph: &mut Graph, target: &Target) {
    let mut functions: HashMap<usize, Function> = HashMap::new();
    for mut node in std::mem::take(&mut graph.nodes) {
        let function = function(graph, target, &functions, &node);
        if let Some(function) = function.clone().filter(|_| matches!(node.op, Op::Quantize(_))) {
            replace(graph, &mut node, function);
        }
        functions.extend(function.map(|function| (node.outputs[0], function)));
        graph.nodes.push(node);
    }
}

fn identity(graph: &Graph, root: usize) -> Option<Function> {
    let bits = AnyTensor::from(Tensor::from_vec(Vec::from_iter(0..=u8::MAX), &[256]).ok()?);
    Some(Function { root, results: bits.cast(graph.types[root]).ok()?, rank: 0 })
}

fn function(
    graph: &Graph,
    target: &Target,
    functions: &HashMap<usize, Function>,
    node: &SourceNode,
) -> Option<Function> {
    use Op::*;
    let is_scalar =
        |value: &&usize| graph.constants[**value].as_ref().is_some_and(|it| it.len() == 1);
    let (scalars, operands): (Vec<&usize>, Vec<_>) =
        node.inputs.iter().flatten().partition(is_scalar);
    let (mut rank, mut start) = (0, None);
    match node.op {
        Dequantize(_) => {
            start = single_scale(graph, node).and_then(|_| identity(graph, node.input(0)?))
        }
        Quantize(_) => _ = single_scale(graph, node)?,
        Activation(_) | Elementary(_) | Cast(_) | Clip | Identity | Abs | Neg | Sign | Ceil
        | Floor | Round => {}
        Reciprocal | Sqrt | Exp | Log | Erf | Sin | Cos => {}
        Add | Sub | Mul | Div | Min | Max | Pow | PRelu | Where | Less | LessOrEqual | Greater
        | GreaterOrEqual => {
            rank = scalars
                .iter()
                .filter_map(|&&it| graph.constants[it].as_ref())
                .map(|it| it.rank())
                .max()
                .unwrap_or(0);
        }
        _ => return None,
    }
    let of = |value: usize| functions.get(&value).or(start.as_ref().filter(|it| it.root == value));
    let root = of(**operands.first()?)?.root;
    for &operand in operands {
        rank = rank.max(of(operand).filter(|function| function.root == root)?.rank);
    }
    let known = |value| {
        of(value)
            .map(|it| it.results.clone())
            .or_else(|| graph.constants[value].as_ref()?.reshape(&[]).ok())
    };
    let results = evaluate(target, node, usize::MAX, known).ok()??.pop()?;
    (results.shape() == [256]).then_some(Function { root, results, rank })
}

fn replace(graph: &mut Graph, node: &mut SourceNode, Function { root, results, rank }: Function) {
    let is_same = |same: Function| {
        same.results.element_type() == results.element_type()
            && same.results.as_bytes() == results.as_bytes()
    };
    let (of, mut source) = (results.element_type(), root);
    if let Ok(ones) = Tensor::from_vec(vec![1i64; rank], &[rank]).map(AnyTensor::from)
        && rank > 0
    {
        let ones = graph.push_value(ones.element_type(), Some(ones));
        source = graph.push_value(graph.types[root], None);
        graph.nodes.push(SourceNode::new(
            node.name.clone(),
            Op::Expand,
            vec![Some(root), Some(ones)],
            vec![source],
        ));
    }
    (node.op, node.inputs) = match identity(graph, root).is_some_and(is_same) {
        true => (Op::Identity, vec![Some(source)]),
        false => (Op::Lookup, vec![Some(source), Some(graph.push_value(of, Some(results)))]),
    };
}
