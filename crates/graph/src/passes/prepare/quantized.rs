//! Finds the integer arithmetic that a graph spells with Quantize and Dequantize nodes.
//!
//! What is not found here stays in floats, where it is still right.

use bandwise_matmul::raw::narrow::Panels;
use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

use crate::ir::op::{Interpolation, PadMode};
use crate::ir::operators::{self, Input, conv};
use crate::ir::{Graph, Op, SourceNode};

/// The nodes so far, and for each value the position of the one that writes it.
#[derive(Default)]
struct Written {
    nodes: Vec<SourceNode>,
    positions: Vec<Option<usize>>,
}

impl Written {
    fn push(&mut self, node: SourceNode) {
        for &output in &node.outputs {
            self.positions.resize(self.positions.len().max(output + 1), None);
            self.positions[output] = Some(self.nodes.len());
        }
        self.nodes.push(node);
    }

    fn producer(&self, value: usize) -> Option<&SourceNode> {
        Some(&self.nodes[(*self.positions.get(value)?)?])
    }
}

/// The elements of a constant that has at most one axis.
fn vector<T: Element>(graph: &Graph, value: usize) -> Option<Vec<T>> {
    let tensor = graph.constants[value].as_ref().filter(|it| it.rank() < 2)?;
    Some(tensor.cast(T::TYPE).ok()?.into_typed().ok()?.to_vec())
}

/// The scale of a Quantize or Dequantize node for bytes, if it has one constant scale and zero point.
pub(super) fn single_scale(graph: &Graph, node: &SourceNode) -> Option<f32> {
    let bytes = match node.op {
        Op::Quantize(_) => node.outputs[0],
        Op::Dequantize(_) => node.input(0)?,
        _ => return None,
    };
    let zeros = node.input(2).map_or(Some(vec![0]), |zero| vector::<i32>(graph, zero))?;
    let [scale] = vector::<f32>(graph, node.input(1)?)?[..] else { return None };
    (graph.types[bytes].size() == 1 && zeros.len() == 1).then_some(scale)
}

/// Replaces each convolution and matrix product of dequantised bytes by an [`Op::IntegerLayer`], which
/// reads the bytes themselves.
pub(super) fn recognise_layers(graph: &mut Graph) {
    let mut written = Written::default();
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some(inputs) = integer_inputs(graph, &written, &node) {
            node.op = Op::IntegerLayer(Box::new(node.op));
            node.inputs = inputs;
        }
        written.push(node);
    }
    graph.nodes = written.nodes;
}

fn integer_inputs(
    graph: &mut Graph,
    written: &Written,
    node: &SourceNode,
) -> Option<Vec<Option<usize>>> {
    let is_layer = matches!(node.op, Op::MatMul | Op::Conv(_) | Op::ConvTranspose(_));
    let (left, mut right) =
        (written.producer(node.input(0).filter(|_| is_layer)?)?, written.producer(node.input(1)?)?);
    let is_turned = node.op == Op::MatMul
        && [Op::MatrixTranspose, Op::Transpose(vec![1, 0])].contains(&right.op);
    if is_turned {
        right = written.producer(right.input(0)?)?;
    }
    let (Op::Dequantize(_), Op::Dequantize(options)) = (&left.op, &right.op) else { return None };
    let (left_scale, mut value) = (single_scale(graph, left)?, right.input(0)?);
    let weights = graph.constants[value]
        .as_ref()
        .filter(|it| it.element_type().size() == 1 && !it.is_empty())?;
    let shape = weights.shape();
    // The axis that runs over the output's channels, and how many groups share each of its indices.
    let (axis, groups) = match &node.op {
        Op::MatMul if shape.len() == 2 => (usize::from(!is_turned), 1),
        op => match conv::geometry(op, shape).ok().filter(|_| shape.len() < 5)?.planar {
            geometry if geometry.transposed => (1, geometry.groups),
            _ => (0, 1),
        },
    };
    let scales = vector::<f32>(graph, right.input(1)?)?;
    let zeros = right.input(2).map_or(Some(vec![0]), |zeros| vector::<i32>(graph, zeros))?;
    let is_along = options.block == 0
        && [axis as isize, axis as isize - shape.len() as isize].contains(&options.axis);
    let fits = |len| len == 1 || is_along && len == shape[axis];
    let channels = shape[axis] * groups;
    let scales = Vec::from_iter(
        scales
            .iter()
            .cycle()
            .take(channels)
            .map(|scale| scale * left_scale)
            .filter(|_| fits(scales.len())),
    );
    let is_safe = weights.len() / channels <= Panels::SAFE_DEPTH
        && scales.iter().all(|it| it.is_normal() || *it == 0.0);
    if !is_safe || scales.is_empty() || !fits(zeros.len()) {
        return None;
    }
    let turned = is_turned
        .then(|| weights.with_layout(weights.layout().clone().permute(&[1, 0]).ok()?).ok());
    let zeros =
        Tensor::from_vec(zeros.into_iter().cycle().take(channels).collect(), &[channels]).ok()?;
    let mut constant = |tensor: AnyTensor| graph.push_value(tensor.element_type(), Some(tensor));
    if let Some(turned) = turned {
        value = constant(turned?);
    }
    let (zeros, scales) =
        (constant(zeros.into()), constant(Tensor::from_vec(scales, &[channels]).ok()?.into()));
    Some(vec![left.input(0), Some(value), node.input(2), left.input(2), Some(zeros), Some(scales)])
}

/// Moves each Quantize up past the nodes that only choose or move elements, which then work on bytes.
pub(super) fn quantize_early(graph: &mut Graph) {
    super::prune(graph);
    let (mut written, uses) = (Written::default(), super::uses(graph));
    for node in std::mem::take(&mut graph.nodes) {
        // A negative scale would turn a maximum into a minimum.
        match single_scale(graph, &node)
            .filter(|&scale| matches!(node.op, Op::Quantize(_)) && scale > 0.0)
        {
            Some(_) => quantize(graph, &mut written, &uses, node, 0),
            None => written.push(node),
        }
    }
    graph.nodes = written.nodes;
}

fn quantize(
    graph: &mut Graph,
    written: &mut Written,
    uses: &[usize],
    node: SourceNode,
    depth: usize,
) {
    const MAX_DEPTH: usize = 8;
    let source = node.input(0).filter(|&value| uses.get(value) == Some(&1) && depth < MAX_DEPTH);
    let mover = source.and_then(|value| Some((value, written.producer(value)?)));
    let Some((source, mover)) = mover.filter(|(_, mover)| commutes(written, mover)) else {
        return written.push(node);
    };
    let (mut mover, of) = (mover.clone(), graph.types[node.outputs[0]]);
    let signature = operators::lookup(&mover.op).signature;
    for position in
        (0..mover.inputs.len()).filter(|&position| signature.input(position) == Input::Data)
    {
        let Some(input) = mover.input(position) else { continue };
        let mut early = SourceNode { outputs: vec![graph.push_value(of, None)], ..node.clone() };
        (early.inputs[0], mover.inputs[position]) = (Some(input), Some(early.outputs[0]));
        quantize(graph, written, uses, early, depth + 1);
    }
    if mover.op == Op::Pad(PadMode::Constant) && mover.input(2).is_none() {
        mover.inputs.resize(mover.inputs.len().max(3), None);
        mover.inputs[2] = node.input(2);
    }
    for output in &mut mover.outputs {
        *output = if *output == source { node.outputs[0] } else { graph.push_value(of, None) };
    }
    written.push(mover);
}

/// Whether quantising a node's inputs gives what quantising its output does, for no more work.
fn commutes(written: &Written, node: &SourceNode) -> bool {
    let source = node.input(0).and_then(|input| written.producer(input));
    match &node.op {
        Op::Identity | Op::Reshape { .. } | Op::Flatten { .. } | Op::Squeeze | Op::Unsqueeze => {
            true
        }
        Op::Transpose(_)
        | Op::DepthToSpace(_)
        | Op::SpaceToDepth(_)
        | Op::Concat { .. }
        | Op::Pad(_) => true,
        Op::Resize(options) => {
            matches!(options.interpolation, Interpolation::Nearest(_)) && node.input(3).is_none()
        }
        // These drop elements, so their input must be bytes already.
        Op::MaxPool(_) | Op::GlobalMaxPool | Op::Slice | Op::Split { .. } | Op::Gather { .. } => {
            source.is_some_and(|source| matches!(source.op, Op::Dequantize(_)))
        }
        _ => false,
    }
}
