//! Finds the integer arithmetic that a graph spells with Quantize and Dequantize nodes.
//!
//! Exporters write a quantised model as a model of floats, with a Dequantize before each operand of
//! a layer and a Quantize after its result. The passes here have the layers, and the nodes that
//! move elements between them, work on the int8 values themselves. What they do not find stays in
//! floats, where it is still right.

use bandwise_matmul::low_precision::Panels;
use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};

use super::liveness::{count_uses, prune};
use super::{BIAS, WEIGHTS};
use crate::ir::op::{Interpolation, PadMode};
use crate::ir::operators::{self, Input, conv};
use crate::ir::{Graph, Op, SourceNode};

/// The input of a Quantize or a Dequantize that holds the scale.
const SCALE: usize = 1;
/// The input of a Quantize or a Dequantize that holds the zero point. It is optional.
const ZERO_POINT: usize = 2;
/// The input of a Pad that holds the value to pad with. It is optional.
const PAD_VALUE: usize = 2;
/// The input of a Resize that holds the region to crop to. It is optional.
const RESIZE_REGION: usize = 3;
/// The most nodes that a Quantize is moved past.
const MAX_HOIST_DEPTH: usize = 8;

/// The scale of a node that quantises to int8 or dequantises from it, if the node has one constant
/// scale and one constant zero point for the whole tensor.
pub(super) fn per_tensor_scale(graph: &Graph, node: &SourceNode) -> Option<f32> {
    let quantized = match node.op {
        Op::Quantize(_) => node.outputs[0],
        Op::Dequantize(_) => node.input(0)?,
        _ => return None,
    };
    let is_int8 = graph.types[quantized].size() == 1;
    let zero_points = constant_zero_points(graph, node)?;
    let [scale] = constant_scales(graph, node)?[..] else { return None };
    (is_int8 && zero_points.len() == 1).then_some(scale)
}

fn constant_scales(graph: &Graph, node: &SourceNode) -> Option<Vec<f32>> {
    constant_vector(graph, node.input(SCALE)?)
}

fn constant_zero_points(graph: &Graph, node: &SourceNode) -> Option<Vec<i32>> {
    match node.input(ZERO_POINT) {
        Some(value) => constant_vector(graph, value),
        None => Some(vec![0]),
    }
}

/// The elements of a constant that has at most one axis, cast to `T`.
fn constant_vector<T: Element>(graph: &Graph, value: usize) -> Option<Vec<T>> {
    let tensor = graph.constants[value].as_ref().filter(|tensor| tensor.rank() <= 1)?;
    Some(tensor.cast(T::TYPE).ok()?.into_typed().ok()?.to_vec())
}

/// The nodes that a pass has gone through, indexed by the values that they write.
#[derive(Default)]
struct NodeList {
    nodes: Vec<SourceNode>,
    /// For each value, the position of the last node that writes it.
    producers: Vec<Option<usize>>,
}

impl NodeList {
    fn push(&mut self, node: SourceNode) {
        for &output in &node.outputs {
            if output >= self.producers.len() {
                self.producers.resize(output + 1, None);
            }
            self.producers[output] = Some(self.nodes.len());
        }
        self.nodes.push(node);
    }

    /// The node in the list that writes one of `node`'s inputs.
    fn input_producer(&self, node: &SourceNode, index: usize) -> Option<&SourceNode> {
        let position = self.producers.get(node.input(index)?).copied().flatten()?;
        Some(&self.nodes[position])
    }
}

/// Replaces each convolution and matrix product of dequantised int8 values by an
/// [`Op::IntegerLayer`], which reads the int8 values themselves.
pub(super) fn recognise_layers(graph: &mut Graph) {
    let mut done = NodeList::default();
    for mut node in std::mem::take(&mut graph.nodes) {
        if let Some(inputs) = integer_layer_inputs(graph, &done, &node) {
            node.op = Op::IntegerLayer(Box::new(node.op));
            node.inputs = inputs;
        }
        done.push(node);
    }
    graph.nodes = done.nodes;
}

/// The inputs of the integer layer that can replace `layer`, if one can. The constants that it
/// needs are added to the graph.
fn integer_layer_inputs(
    graph: &mut Graph,
    done: &NodeList,
    layer: &SourceNode,
) -> Option<Vec<Option<usize>>> {
    let operands = DequantizedOperands::of(done, layer)?;
    let input_scale = per_tensor_scale(graph, operands.input)?;
    let mut weights_value = operands.weights.input(0)?;
    let weights = graph.constants[weights_value].as_ref()?;
    if weights.element_type().size() != 1 || weights.is_empty() {
        return None;
    }
    let ChannelParameters { scales, zero_points } =
        channel_parameters(graph, &layer.op, &operands, weights.shape(), input_scale)?;

    // The sums must fit an `i32`, and no scale may have overflowed or become subnormal.
    let channels = scales.len();
    let depth = weights.len() / channels;
    if depth > Panels::SAFE_DEPTH || !scales.iter().all(|&scale| scale.is_normal() || scale == 0.0)
    {
        return None;
    }

    let zero_points = Tensor::from_vec(zero_points, &[channels]).ok()?;
    let scales = Tensor::from_vec(scales, &[channels]).ok()?;
    if operands.weights_are_transposed {
        let layout = weights.layout().clone().permute(&[1, 0]).ok()?;
        let transposed = weights.with_layout(layout).ok()?;
        weights_value = add_constant(graph, transposed);
    }
    let zero_points = add_constant(graph, zero_points.into());
    let scales = add_constant(graph, scales.into());

    let input = operands.input.input(0);
    let bias = layer.input(BIAS);
    let input_zero_point = operands.input.input(ZERO_POINT);
    // The inputs are in the order of the signature of `Op::IntegerLayer`.
    Some(vec![input, Some(weights_value), bias, input_zero_point, Some(zero_points), Some(scales)])
}

fn add_constant(graph: &mut Graph, tensor: AnyTensor) -> usize {
    graph.push_value(tensor.element_type(), Some(tensor))
}

/// The Dequantize nodes that give a layer its two operands.
struct DequantizedOperands<'a> {
    input: &'a SourceNode,
    weights: &'a SourceNode,
    /// Whether the weights are transposed between their Dequantize and the layer.
    weights_are_transposed: bool,
}

impl<'a> DequantizedOperands<'a> {
    /// Returns `None` unless `layer` is a convolution or a matrix product of dequantised operands.
    fn of(done: &'a NodeList, layer: &SourceNode) -> Option<Self> {
        if !matches!(layer.op, Op::MatMul | Op::Conv(_) | Op::ConvTranspose(_)) {
            return None;
        }
        let input = done.input_producer(layer, 0)?;
        let mut weights = done.input_producer(layer, WEIGHTS)?;
        let weights_are_transposed = layer.op == Op::MatMul && transposes_matrix(&weights.op);
        if weights_are_transposed {
            weights = done.input_producer(weights, 0)?;
        }
        let (Op::Dequantize(_), Op::Dequantize(_)) = (&input.op, &weights.op) else { return None };
        Some(Self { input, weights, weights_are_transposed })
    }
}

fn transposes_matrix(op: &Op) -> bool {
    match op {
        Op::MatrixTranspose => true,
        Op::Transpose(order) => order[..] == [1, 0],
        _ => false,
    }
}

/// The parameters of an integer layer, with an entry for each of its output channels.
struct ChannelParameters {
    /// What turns a sum into a float: the scale of the weights times the scale of the input.
    scales: Vec<f32>,
    /// The zero points of the weights.
    zero_points: Vec<i32>,
}

/// The parameters of a layer whose weights have this shape before any transpose. It is `None`
/// unless the weights are quantised as a whole or by output channel, with constant parameters.
fn channel_parameters(
    graph: &Graph,
    layer: &Op,
    operands: &DequantizedOperands<'_>,
    shape: &[usize],
    input_scale: f32,
) -> Option<ChannelParameters> {
    let Op::Dequantize(options) = &operands.weights.op else { return None };
    let scales = constant_scales(graph, operands.weights)?;
    let zero_points = constant_zero_points(graph, operands.weights)?;

    let OutputAxis { axis, channels } = OutputAxis::of(layer, operands, shape)?;
    let axis_from_end = axis as isize - shape.len() as isize;
    let is_by_channel =
        options.block == 0 && (options.axis == axis as isize || options.axis == axis_from_end);
    let fits = |len: usize| len == 1 || (is_by_channel && len == shape[axis]);
    if !fits(scales.len()) || !fits(zero_points.len()) {
        return None;
    }
    Some(ChannelParameters {
        scales: scales.iter().cycle().take(channels).map(|scale| scale * input_scale).collect(),
        zero_points: zero_points.into_iter().cycle().take(channels).collect(),
    })
}

/// The axis of a layer's weights that runs over its output channels.
struct OutputAxis {
    axis: usize,
    /// The number of output channels. In a transposed convolution the axis holds only one group's.
    channels: usize,
}

impl OutputAxis {
    /// Returns `None` if the layer has no int8 kernel for weights of this shape.
    fn of(layer: &Op, operands: &DequantizedOperands<'_>, shape: &[usize]) -> Option<Self> {
        if *layer == Op::MatMul {
            let axis = if operands.weights_are_transposed { 0 } else { 1 };
            return (shape.len() == 2).then(|| Self { axis, channels: shape[axis] });
        }
        let is_volume = shape.len() > 4;
        if is_volume {
            return None;
        }
        let geometry = conv::geometry(layer, shape).ok()?.planar;
        if geometry.transposed {
            Some(Self { axis: 1, channels: shape[1] * geometry.groups })
        } else {
            Some(Self { axis: 0, channels: shape[0] })
        }
    }
}

/// Moves each Quantize upstream past the nodes that only choose or move elements, which then work
/// on int8.
///
/// `quantize(concat(a, b))` becomes `concat(quantize(a), quantize(b))`, and so on further up. A
/// Quantize thus comes to follow a layer, which absorbs it, or a Dequantize, with which it makes a
/// table.
pub(super) fn quantize_early(graph: &mut Graph) {
    prune(graph);
    let uses = count_uses(graph);
    let nodes = std::mem::take(&mut graph.nodes);
    let mut hoister = Hoister { graph, uses, done: NodeList::default() };
    for node in nodes {
        // A negative scale would turn a maximum into a minimum.
        let may_move = matches!(node.op, Op::Quantize(_))
            && per_tensor_scale(hoister.graph, &node).is_some_and(|scale| scale > 0.0);
        if may_move {
            hoister.hoist(node, 0);
        } else {
            hoister.done.push(node);
        }
    }
    hoister.graph.nodes = hoister.done.nodes;
}

/// The state of [`quantize_early`].
struct Hoister<'a> {
    graph: &'a mut Graph,
    /// How many times each value was read when the pass began.
    uses: Vec<usize>,
    done: NodeList,
}

impl Hoister<'_> {
    /// Adds a Quantize that has been moved past `depth` nodes, and moves it further if it can.
    ///
    /// To move it past a node, it adds a Quantize for each of that node's data inputs, and then a
    /// copy of the node that reads the quantised values. The original is left for pruning.
    fn hoist(&mut self, quantize: SourceNode, depth: usize) {
        let mut passed_node = match self.node_to_pass(&quantize) {
            Some(passed_node) if depth < MAX_HOIST_DEPTH => passed_node.clone(),
            _ => {
                self.done.push(quantize);
                return;
            }
        };
        let int8_type = self.graph.types[quantize.outputs[0]];

        let signature = operators::lookup(&passed_node.op).signature;
        for (index, input) in passed_node.inputs.iter_mut().enumerate() {
            if input.is_none() || signature.input(index) != Input::Data {
                continue;
            }
            let quantized_input = self.graph.push_value(int8_type, None);
            let mut earlier = SourceNode { outputs: vec![quantized_input], ..quantize.clone() };
            earlier.inputs[0] = *input;
            *input = Some(quantized_input);
            self.hoist(earlier, depth + 1);
        }

        // By default a Pad pads with 0, which in int8 is the zero point.
        if passed_node.op == Op::Pad(PadMode::Constant) && passed_node.input(PAD_VALUE).is_none() {
            if passed_node.inputs.len() <= PAD_VALUE {
                passed_node.inputs.resize(PAD_VALUE + 1, None);
            }
            passed_node.inputs[PAD_VALUE] = quantize.input(ZERO_POINT);
        }

        // The copy writes the Quantize's result. Any further outputs, such as a Split's, go unread.
        for output in &mut passed_node.outputs {
            if quantize.input(0) == Some(*output) {
                *output = quantize.outputs[0];
            } else {
                *output = self.graph.push_value(int8_type, None);
            }
        }
        self.done.push(passed_node);
    }

    /// The node before a Quantize, if the Quantize is its result's only reader and may move past
    /// it.
    fn node_to_pass(&self, quantize: &SourceNode) -> Option<&SourceNode> {
        let is_only_reader = self.uses.get(quantize.input(0)?) == Some(&1);
        let producer = self.done.input_producer(quantize, 0)?;
        (is_only_reader && self.commutes_with_quantize(producer)).then_some(producer)
    }

    /// Whether quantising a node's inputs gives what quantising its output does, for no more work.
    fn commutes_with_quantize(&self, node: &SourceNode) -> bool {
        match &node.op {
            Op::Identity
            | Op::Reshape { .. }
            | Op::Flatten { .. }
            | Op::Squeeze
            | Op::Unsqueeze
            | Op::Transpose(_)
            | Op::DepthToSpace(_)
            | Op::SpaceToDepth(_)
            | Op::Concat { .. }
            | Op::Pad(_) => true,
            Op::Resize(options) => {
                let has_region = node.input(RESIZE_REGION).is_some();
                matches!(options.interpolation, Interpolation::Nearest(_)) && !has_region
            }
            // These operators drop elements, so moving a Quantize above them saves work only if
            // their input is int8 already.
            Op::MaxPool(_)
            | Op::GlobalMaxPool
            | Op::Slice
            | Op::Split { .. }
            | Op::Gather { .. } => {
                let source = self.done.input_producer(node, 0);
                source.is_some_and(|source| matches!(source.op, Op::Dequantize(_)))
            }
            _ => false,
        }
    }
}
