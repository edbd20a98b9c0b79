//! Finds the batch norms, and the products and sums with one constant for each channel, that
//! follow a convolution and can go into its weights and bias.

use std::collections::HashMap;

use bandwise_tensor::Tensor;

use crate::Op;
use crate::graph::{Graph, SourceNode};

/// `x * scale + shift` for each channel.
#[derive(Debug)]
pub(super) struct Affine {
    pub(super) scale: Vec<f64>,
    pub(super) shift: Vec<f64>,
}

impl Affine {
    fn uniform(channels: usize, scale: f64, shift: f64) -> Self {
        Self { scale: vec![scale; channels], shift: vec![shift; channels] }
    }

    fn then(&mut self, next: &Self) {
        for (channel, (scale, shift)) in self.scale.iter_mut().zip(&mut self.shift).enumerate() {
            *scale *= next.scale[channel];
            *shift = *shift * next.scale[channel] + next.shift[channel];
        }
    }
}

/// Removes such nodes. For each convolution that absorbed some, by the number of its output, it
/// returns what they did together.
pub(super) fn absorb(graph: &mut Graph) -> HashMap<usize, Affine> {
    let uses = super::uses(graph);
    let mut affines: HashMap<usize, Affine> = HashMap::new();
    // The position of each convolution that can absorb more, by the number of its output.
    let mut open: HashMap<usize, usize> = HashMap::new();
    for node in std::mem::take(&mut graph.nodes) {
        let absorber = node.inputs.iter().flatten().find_map(|&value| {
            let position = *open.get(&value).filter(|_| uses[value] == 1)?;
            let (channels, rank) = result_channels(graph, &graph.nodes[position])?;
            Some((value, position, as_affine(graph, &node, value, channels, rank)?))
        });
        let result = node.outputs[0];
        if let Some((value, position, next)) = absorber {
            let unchanged = || Affine::uniform(next.scale.len(), 1.0, 0.0);
            let mut affine = affines.remove(&value).unwrap_or_else(unchanged);
            affine.then(&next);
            affines.insert(result, affine);
            graph.nodes[position].outputs[0] = result;
            open.insert(result, position);
        } else {
            if result_channels(graph, &node).is_some() {
                open.insert(result, graph.nodes.len());
            }
            graph.nodes.push(node);
        }
    }
    affines
}

fn floats(graph: &Graph, value: Option<usize>) -> Option<&Tensor<f32>> {
    graph.constants[value?].as_ref()?.typed().ok()
}

/// The channels and the rank of the result of a convolution whose weights and bias are constant.
fn result_channels(graph: &Graph, node: &SourceNode) -> Option<(usize, usize)> {
    let weights = floats(graph, node.input(1)).filter(|weights| !weights.is_empty())?.shape();
    let channels = match (&node.op, weights) {
        (Op::Conv(_), [outputs, _, _, ..]) => *outputs,
        (Op::ConvTranspose(options), [inputs, outputs, _, ..]) if options.groups <= *inputs => {
            outputs * options.groups
        }
        _ => return None,
    };
    let bias_is_known = node.input(2).is_none() || floats(graph, node.input(2)).is_some();
    bias_is_known.then_some((channels, weights.len()))
}

/// What `node` does to `image`, if that is affine with finite constants.
fn as_affine(
    graph: &Graph,
    node: &SourceNode,
    image: usize,
    channels: usize,
    rank: usize,
) -> Option<Affine> {
    let wide =
        |tensor: &Tensor<f32>| tensor.to_vec().into_iter().map(f64::from).collect::<Vec<_>>();
    let affine = match &node.op {
        Op::BatchNorm(options) if node.input(0) == Some(image) => {
            let parameter = |position: usize| {
                floats(graph, node.input(position))
                    .filter(|tensor| tensor.shape() == [channels])
                    .map(wide)
            };
            let (gain, bias, mean, variance) =
                (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
            let deviation =
                |channel: usize| (variance[channel] + f64::from(options.epsilon)).sqrt();
            let scale: Vec<_> =
                (0..channels).map(|channel| gain[channel] / deviation(channel)).collect();
            let shift = (0..channels).map(|channel| bias[channel] - mean[channel] * scale[channel]);
            Affine { shift: shift.collect(), scale }
        }
        Op::Add | Op::Mul => {
            let operand = floats(graph, node.input(usize::from(node.input(0) == Some(image))))?;
            let first_axis = rank.checked_sub(operand.rank())?;
            let fits = |(axis, &size): (usize, &usize)| size == 1 || axis == 1 && size == channels;
            if !(first_axis..).zip(operand.shape()).all(fits) {
                return None;
            }
            let values = wide(operand).into_iter().cycle().take(channels).collect();
            match node.op {
                Op::Add => Affine { shift: values, ..Affine::uniform(channels, 1.0, 0.0) },
                _ => Affine { scale: values, ..Affine::uniform(channels, 1.0, 0.0) },
            }
        }
        _ => return None,
    };
    affine.scale.iter().chain(&affine.shift).all(|value| value.is_finite()).then_some(affine)
}
