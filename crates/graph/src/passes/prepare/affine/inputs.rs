//! Moves a scale and a shift from before a convolution into its weights and its bias.
//!
//! Some networks follow each activation with `x * scale + shift`, for two learnt numbers. A
//! convolution that reads the result can multiply its weights by the scale, and add the shift times
//! the sum of each channel's weights to its bias. That holds only without padding, since the zeros
//! around an image are not shifted.

use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use super::{Magnitudes, float_input};
use crate::ir::op::Padding;
use crate::ir::weights::survives;
use crate::ir::{Graph, Op, SourceNode};
use crate::passes::prepare::liveness::{count_uses, prune};
use crate::passes::prepare::{BIAS, WEIGHTS};

/// The largest shift that is absorbed, as a multiple of the scale. A larger one may be there to
/// cancel most of the source, and the convolution's sums would then lose digits.
const MAX_RELATIVE_SHIFT: f32 = 16.0;

/// Removes each scale and shift that lies between an activation and a convolution without padding.
pub(super) fn absorb_scaled_inputs(graph: &mut Graph) {
    let links = Links::new(graph);
    let mut has_absorbed = false;
    for position in 0..graph.nodes.len() {
        let node = &graph.nodes[position];
        let Some(input) = links.scaled_input(graph, node) else { continue };
        let Some(Parameters { weights, bias }) = absorbing(graph, node, &input) else { continue };

        // Nothing else reads the old weights, so the new ones take their place.
        let weights_value = node.input(WEIGHTS).expect("the weights were just read");
        graph.constants[weights_value] = Some(weights.into());
        let bias_value = graph.push_value(ElementType::F32, Some(bias.into()));
        graph.nodes[position].inputs =
            vec![Some(input.source), Some(weights_value), Some(bias_value)];
        has_absorbed = true;
    }
    if has_absorbed {
        prune(graph);
    }
}

/// A convolution's input that is `source * scale + shift`.
struct ScaledInput {
    source: usize,
    scale: f64,
    shift: f64,
}

/// The operands of a node that combines a value with a constant of one element.
struct WithScalar {
    value: usize,
    scalar: f32,
}

/// How the values of a graph are written and read, before any node is changed.
struct Links {
    /// For each value, the position of the node that writes it.
    producers: Vec<Option<usize>>,
    uses: Vec<usize>,
}

impl Links {
    fn new(graph: &Graph) -> Self {
        let mut producers = vec![None; graph.types.len()];
        for (position, node) in graph.nodes.iter().enumerate() {
            for &output in &node.outputs {
                producers[output] = Some(position);
            }
        }
        Self { producers, uses: count_uses(graph) }
    }

    /// Matches a convolution without padding that is the only reader of its weights, and of a scaled
    /// and shifted activation.
    fn scaled_input(&self, graph: &Graph, node: &SourceNode) -> Option<ScaledInput> {
        let Op::Conv(options) = &node.op else { return None };
        if !is_empty(&options.padding) || self.uses[node.input(WEIGHTS)?] != 1 {
            return None;
        }
        let rank = float_input(graph, node, WEIGHTS)?.rank();
        let sum = self.with_scalar(graph, node.input(0)?, &Op::Add, rank)?;
        let product = self.with_scalar(graph, sum.value, &Op::Mul, rank)?;

        // Only an activation's result is taken. One that is spelled out as arithmetic ends in a
        // product or a quotient.
        let source_op = &graph.nodes[self.producers[product.value]?].op;
        let is_activation =
            matches!(source_op, Op::Activation(_) | Op::Clip | Op::PRelu | Op::Mul | Op::Div);
        let is_small_shift = sum.scalar.abs() <= MAX_RELATIVE_SHIFT * product.scalar.abs();
        (is_activation && is_small_shift).then_some(ScaledInput {
            source: product.value,
            scale: product.scalar.into(),
            shift: sum.scalar.into(),
        })
    }

    /// Matches a `result` that is read once, and is the commutative `op` of a value and a finite
    /// scalar. The scalar has fewer than `rank` axes, so it adds no axis to a result of that rank.
    fn with_scalar(
        &self,
        graph: &Graph,
        result: usize,
        op: &Op,
        rank: usize,
    ) -> Option<WithScalar> {
        let node = &graph.nodes[self.producers[result]?];
        if node.op != *op || self.uses[result] != 1 {
            return None;
        }
        let (value, constant) = match float_input(graph, node, 0) {
            Some(constant) => (node.input(1)?, constant),
            None => (node.input(0)?, float_input(graph, node, 1)?),
        };
        let &[scalar] = constant.as_slice()? else { return None };
        (constant.rank() < rank && scalar.is_finite()).then_some(WithScalar { value, scalar })
    }
}

/// Whether a padding adds nothing, whatever the size of the image.
fn is_empty(padding: &Padding) -> bool {
    match padding {
        Padding::None => true,
        Padding::Uniform(amount) => *amount == 0,
        Padding::Explicit(amounts) => amounts.iter().all(|&sides| sides == (0, 0)),
        Padding::SameUpper | Padding::SameLower => false,
    }
}

/// The weights and the bias of a convolution.
struct Parameters {
    weights: Tensor<f32>,
    bias: Tensor<f32>,
}

/// The parameters with which a convolution can read the source of its input. They are `None` if the
/// old ones are not constant, or the new ones would leave the range of `f32`.
fn absorbing(graph: &Graph, node: &SourceNode, input: &ScaledInput) -> Option<Parameters> {
    let old_weights = float_input(graph, node, WEIGHTS).filter(|weights| !weights.is_empty())?;
    let shape = old_weights.shape();
    let channels = shape[0];
    let mut bias = match node.input(BIAS) {
        Some(_) => {
            float_input(graph, node, BIAS).filter(|bias| bias.shape() == [channels])?.to_vec()
        }
        None => vec![0.0; channels],
    };

    let mut weights = old_weights.to_vec();
    let mut magnitudes = Magnitudes::EMPTY;
    magnitudes.include(&weights);
    if !magnitudes.survive(input.scale) {
        return None;
    }

    let weights_per_channel = weights.len() / channels;
    for (bias, weights) in bias.iter_mut().zip(weights.chunks_exact_mut(weights_per_channel)) {
        let weight_sum: f64 = weights.iter().copied().map(f64::from).sum();
        let new_bias = f64::from(*bias) + input.shift * weight_sum;
        if !survives(*bias, new_bias) {
            return None;
        }
        *bias = new_bias as f32;
        for weight in weights {
            *weight = (f64::from(*weight) * input.scale) as f32;
        }
    }
    Some(Parameters {
        weights: Tensor::from_vec(weights, shape).ok()?,
        bias: Tensor::from_vec(bias, &[channels]).ok()?,
    })
}
