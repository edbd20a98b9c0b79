//! Finds the batch norms, and the products and sums with one constant for each channel, that
//! follow a convolution and can go into its weights and bias without leaving the range of `f32`.

use std::collections::HashMap;
use std::ops::Range;

use bandwise_conv::Geometry;
use bandwise_tensor::Tensor;

use crate::ir::operators::conv;
use crate::ir::weights::flushed;
use crate::ir::weights::survives;
use crate::ir::{Graph, Op, SourceNode};

/// `x * scale + shift` for each channel.
#[derive(Clone, Debug)]
pub(super) struct Affine {
    pub(super) scale: Vec<f64>,
    pub(super) shift: Vec<f64>,
}

impl Affine {
    fn identity(channels: usize) -> Self {
        Self { scale: vec![1.0; channels], shift: vec![0.0; channels] }
    }

    fn then(&mut self, next: &Self) {
        for (channel, (scale, shift)) in self.scale.iter_mut().zip(&mut self.shift).enumerate() {
            *scale *= next.scale[channel];
            *shift = *shift * next.scale[channel] + next.shift[channel];
        }
    }

    /// Whether each channel's extreme weights and its bias [survive](survives) it.
    fn keeps_in_range(&self, extremes: &[[f32; 2]], bias: &[f32]) -> bool {
        let mut weights = extremes.iter().zip(&self.scale);
        let mut biases = bias.iter().zip(&self.scale).zip(&self.shift);
        weights.all(|(pair, by)| pair.iter().all(|&old| survives(old, f64::from(old) * by)))
            && biases.all(|((&old, by), shift)| survives(old, f64::from(old) * by + shift))
    }
}

/// For each output channel, the least magnitude of a normal weight and the largest of a finite one.
fn weight_extremes(graph: &Graph, node: &SourceNode, channels: usize) -> Option<Vec<[f32; 2]>> {
    const NORMAL: Range<u32> = f32::MIN_POSITIVE.to_bits()..f32::INFINITY.to_bits();
    let weights = floats(graph, node.input(1))?.to_row_major().ok()?;
    let (run, owners) =
        channel_runs(weights.shape(), conv::geometry(&node.op, weights.shape()).ok()?.planar);
    // On the bits, which are ordered as the magnitudes are, so that it vectorises.
    let mut extremes = vec![[NORMAL.end, 0]; channels];
    for (values, channel) in weights.as_slice()?.chunks_exact(run).zip(owners) {
        extremes[channel] = values.iter().fold(extremes[channel], |[least, most], value| {
            let size = value.abs().to_bits();
            [
                least.min(if size >= NORMAL.start { size } else { NORMAL.end }),
                most.max(if size < NORMAL.end { size } else { 0 }),
            ]
        });
    }
    Some(extremes.into_iter().map(|pair| pair.map(f32::from_bits)).collect())
}

/// A convolution that can absorb more.
struct Open {
    position: usize,
    /// From [`weight_extremes`], once they are needed.
    extremes: Option<Vec<[f32; 2]>>,
}

/// Removes such nodes. For each convolution that absorbed some, by the number of its output, it
/// returns what they did together.
pub(super) fn absorb(graph: &mut Graph) -> HashMap<usize, Affine> {
    let uses = super::uses(graph);
    let mut affines: HashMap<usize, Affine> = HashMap::new();
    // By the number of the convolution's output.
    let mut open: HashMap<usize, Open> = HashMap::new();
    for node in std::mem::take(&mut graph.nodes) {
        let absorber = node.inputs.iter().flatten().find_map(|&value| {
            let Open { position, extremes } = open.get_mut(&value).filter(|_| uses[value] == 1)?;
            let conv = &graph.nodes[*position];
            let (channels, rank) = result_channels(graph, conv)?;
            let next = as_affine(graph, &node, value, (channels, rank))?;
            let mut affine = affines.get(&value).cloned().unwrap_or(Affine::identity(channels));
            affine.then(&next);
            if extremes.is_none() && affine.scale.iter().any(|&by| by != 1.0) {
                *extremes = Some(weight_extremes(graph, conv, channels)?);
            }
            let bias = floats(graph, conv.input(2)).map_or(vec![0.0; channels], Tensor::to_vec);
            let extremes = extremes.as_deref().unwrap_or_default();
            affine.keeps_in_range(extremes, &bias).then_some((value, affine))
        });
        let result = node.outputs[0];
        if let Some((value, affine)) = absorber
            && let Some(conv) = open.remove(&value)
        {
            affines.remove(&value);
            affines.insert(result, affine);
            graph.nodes[conv.position].outputs[0] = result;
            open.insert(result, conv);
        } else {
            if result_channels(graph, &node).is_some() {
                open.insert(result, Open { position: graph.nodes.len(), extremes: None });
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
fn as_affine(graph: &Graph, node: &SourceNode, image: usize, of: (usize, usize)) -> Option<Affine> {
    let (channels, rank) = of;
    let wide = |tensor: &Tensor| Vec::from_iter(tensor.iter().copied().map(f64::from));
    let affine = match &node.op {
        Op::BatchNorm(options) if node.input(0) == Some(image) => {
            let parameter = |position: usize| {
                let tensor = floats(graph, node.input(position))?;
                let tensor = (tensor.shape() == [channels]).then(|| tensor.clone())?;
                // Flushed as they would be if the norm stayed a step, which leaves the variance.
                Some(wide(&if position < 4 { flushed(tensor).ok()? } else { tensor }))
            };
            let (gain, bias, mean, variance) =
                (parameter(1)?, parameter(2)?, parameter(3)?, parameter(4)?);
            let deviation = |at: usize| (variance[at] + f64::from(options.epsilon)).sqrt();
            let scale: Vec<_> = (0..channels).map(|at| gain[at] / deviation(at)).collect();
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
                Op::Add => Affine { shift: values, ..Affine::identity(channels) },
                _ => Affine { scale: values, ..Affine::identity(channels) },
            }
        }
        _ => return None,
    };
    affine.scale.iter().chain(&affine.shift).all(|value| value.is_finite()).then_some(affine)
}

/// Cuts row-major weights into runs that serve one output channel: their length, and the channel
/// of each.
pub(super) fn channel_runs(
    shape: &[usize],
    geometry: Geometry,
) -> (usize, impl Iterator<Item = usize> + use<>) {
    let [whole, per_group] = [shape[0], shape[1]];
    let channel = move |at: usize| {
        let group = at / per_group / (whole / geometry.groups);
        if geometry.transposed { group * per_group + at % per_group } else { at }
    };
    (shape[if geometry.transposed { 2 } else { 1 }..].iter().product(), (0..).map(channel))
}
