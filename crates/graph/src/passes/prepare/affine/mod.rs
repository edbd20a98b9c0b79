//! Finds the nodes after a convolution that can go into its weights and its bias.
//!
//! Those are batch norms, and products and sums with one constant for each channel. Each is an
//! [`Affine`] map, and so are several in a row. A node is absorbed only if the new weights and bias
//! stay within the range of `f32`. [`inputs`] does the same for some nodes before a convolution.

mod inputs;

use std::collections::HashMap;

use bandwise_conv::Geometry;
use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;

use super::liveness::count_uses;
use super::{BIAS, WEIGHTS};
use crate::ir::operators::conv;
use crate::ir::weights::{flushed, survives};
use crate::ir::{Graph, Op, SourceNode};

/// The map `x * scale + shift`, with a scale and a shift for each channel.
#[derive(Clone, Debug)]
pub(super) struct Affine {
    pub(super) scale: Vec<f64>,
    pub(super) shift: Vec<f64>,
}

impl Affine {
    fn identity(channels: usize) -> Self {
        Self { scale: vec![1.0; channels], shift: vec![0.0; channels] }
    }

    /// Whether absorbing the map changes a convolution's weights, and not only its bias.
    pub(super) fn changes_weights(&self) -> bool {
        self.scale.iter().any(|&scale| scale != 1.0)
    }

    /// The map's result for a value of one channel.
    pub(super) fn apply(&self, channel: usize, value: f32) -> f64 {
        f64::from(value) * self.scale[channel] + self.shift[channel]
    }

    /// The map that applies this one and then `next`.
    fn followed_by(&self, next: &Self) -> Self {
        let mut both = self.clone();
        for channel in 0..self.scale.len() {
            both.scale[channel] = self.scale[channel] * next.scale[channel];
            both.shift[channel] = self.shift[channel] * next.scale[channel] + next.shift[channel];
        }
        both
    }

    fn is_finite(&self) -> bool {
        self.scale.iter().chain(&self.shift).all(|value| value.is_finite())
    }

    /// Whether the least and the largest weight of each channel [survive](survives) the scale.
    fn keeps_weights_in_range(&self, magnitudes: &[Magnitudes]) -> bool {
        magnitudes.iter().zip(&self.scale).all(|(range, &scale)| range.survive(scale))
    }

    /// Whether the bias of each channel [survives] the map.
    fn keeps_bias_in_range(&self, bias: &[f32]) -> bool {
        let mut channels = (0..self.scale.len()).zip(bias);
        channels.all(|(channel, &old)| survives(old, self.apply(channel, old)))
    }
}

/// Removes the nodes that convolutions can absorb. Each such convolution then writes the result of
/// the last node that it absorbed.
///
/// Returns the map that each of them has to apply, by the value that it writes.
pub(super) fn absorb(graph: &mut Graph) -> HashMap<usize, Affine> {
    inputs::absorb_scaled_inputs(graph);

    let uses = count_uses(graph);
    // The convolutions so far, by the values that they write.
    let mut convolutions: HashMap<usize, Convolution> = HashMap::new();

    for node in std::mem::take(&mut graph.nodes) {
        let result = node.outputs[0];
        if let Some(convolution) = take_absorber(graph, &uses, &mut convolutions, &node) {
            graph.nodes[convolution.position].outputs[0] = result;
            convolutions.insert(result, convolution);
        } else {
            if let Some(convolution) = Convolution::new(graph, &node, graph.nodes.len()) {
                convolutions.insert(result, convolution);
            }
            graph.nodes.push(node);
        }
    }

    let mut affines = HashMap::new();
    for (result, convolution) in convolutions {
        if let Some(affine) = convolution.absorbed {
            affines.insert(result, affine);
        }
    }
    affines
}

/// Absorbs `node` into a convolution whose result it reads, if that is possible. The convolution is
/// removed from `convolutions` and returned.
fn take_absorber(
    graph: &Graph,
    uses: &[usize],
    convolutions: &mut HashMap<usize, Convolution>,
    node: &SourceNode,
) -> Option<Convolution> {
    for &input in node.inputs.iter().flatten() {
        if uses[input] == 1
            && let Some(convolution) = convolutions.get_mut(&input)
            && let Some(affine) = convolution.map_after_absorbing(graph, node, input)
        {
            convolution.absorbed = Some(affine);
            return convolutions.remove(&input);
        }
    }
    None
}

/// A convolution whose weights and bias are constant, so that it may absorb the nodes after it.
struct Convolution {
    /// The position of its node in the graph.
    position: usize,
    /// The number of channels in its result.
    channels: usize,
    /// The number of axes of its result.
    rank: usize,
    /// What the nodes that it has absorbed do together.
    absorbed: Option<Affine>,
    /// The range of each channel's weights. Finding it takes a pass over the weights, so it is
    /// `None` until it is first needed.
    magnitudes: Option<Vec<Magnitudes>>,
}

impl Convolution {
    /// Returns `None` unless `node` is a convolution with constant weights and a constant bias.
    fn new(graph: &Graph, node: &SourceNode, position: usize) -> Option<Self> {
        let weights = graph.constants[node.input(WEIGHTS)?].as_ref()?;
        let has_variable_bias =
            node.input(BIAS).is_some() && float_input(graph, node, BIAS).is_none();
        // The weights have two axes of channels, and then the axes of the kernel.
        let has_kernel_axis = weights.rank() > 2;
        if weights.is_empty() || !has_kernel_axis || has_variable_bias {
            return None;
        }
        let shape = weights.shape();
        // `ChannelRuns` describes the axes of ordinary and of transposed weights.
        let channels = match &node.op {
            Op::Conv(_) => shape[0],
            Op::ConvTranspose(options) if options.groups <= shape[0] => shape[1] * options.groups,
            _ => return None,
        };
        Some(Self { position, channels, rank: shape.len(), absorbed: None, magnitudes: None })
    }

    /// The map that the convolution would apply if it absorbed `node`, which reads its result
    /// `image`. It is `None` if the node cannot be absorbed.
    fn map_after_absorbing(
        &mut self,
        graph: &Graph,
        node: &SourceNode,
        image: usize,
    ) -> Option<Affine> {
        let next = self.as_affine(graph, node, image).filter(Affine::is_finite)?;
        let affine = match &self.absorbed {
            Some(absorbed) => absorbed.followed_by(&next),
            None => Affine::identity(self.channels).followed_by(&next),
        };

        let conv_node = &graph.nodes[self.position];
        if self.magnitudes.is_none() && affine.changes_weights() {
            self.magnitudes = Some(weight_magnitudes(graph, conv_node, self.channels)?);
        }
        if let Some(magnitudes) = &self.magnitudes
            && !affine.keeps_weights_in_range(magnitudes)
        {
            return None;
        }
        let bias = match float_input(graph, conv_node, BIAS) {
            Some(bias) => bias.to_vec(),
            None => vec![0.0; self.channels],
        };
        affine.keeps_bias_in_range(&bias).then_some(affine)
    }

    /// What `node` does to `image`, the convolution's result, if that is an affine map.
    fn as_affine(&self, graph: &Graph, node: &SourceNode, image: usize) -> Option<Affine> {
        let image_is_first = node.input(0) == Some(image);
        let other_operand = || float_input(graph, node, if image_is_first { 1 } else { 0 });
        match &node.op {
            Op::BatchNorm(options) if image_is_first => {
                batch_norm_as_affine(graph, node, options.epsilon, self.channels)
            }
            Op::Add => {
                let shift = self.per_channel(other_operand()?)?;
                Some(Affine { shift, ..Affine::identity(self.channels) })
            }
            Op::Mul => {
                let scale = self.per_channel(other_operand()?)?;
                Some(Affine { scale, ..Affine::identity(self.channels) })
            }
            _ => None,
        }
    }

    /// An operand's value for each channel, if it varies along no other axis of the result.
    fn per_channel(&self, operand: &Tensor<f32>) -> Option<Vec<f64>> {
        let first_axis = self.rank.checked_sub(operand.rank())?;
        for (axis, &len) in (first_axis..).zip(operand.shape()) {
            let is_channels = axis == 1 && len == self.channels;
            if len != 1 && !is_channels {
                return None;
            }
        }
        Some(to_f64(operand).into_iter().cycle().take(self.channels).collect())
    }
}

/// The map of a batch norm, if its parameters are constant.
fn batch_norm_as_affine(
    graph: &Graph,
    node: &SourceNode,
    epsilon: f32,
    channels: usize,
) -> Option<Affine> {
    const GAIN_INPUT: usize = 1;
    const BIAS_INPUT: usize = 2;
    const MEAN_INPUT: usize = 3;
    const VARIANCE_INPUT: usize = 4;

    let parameter =
        |index| float_input(graph, node, index).filter(|tensor| tensor.shape() == [channels]);
    // All but the variance are flushed, as they would be if the norm stayed a step of its own.
    let flushed_parameter = |index| flushed(parameter(index)?.clone()).ok();
    let gain = to_f64(&flushed_parameter(GAIN_INPUT)?);
    let bias = to_f64(&flushed_parameter(BIAS_INPUT)?);
    let mean = to_f64(&flushed_parameter(MEAN_INPUT)?);
    let variance = to_f64(parameter(VARIANCE_INPUT)?);

    let mut affine = Affine::identity(channels);
    for channel in 0..channels {
        let scale = gain[channel] / (variance[channel] + f64::from(epsilon)).sqrt();
        affine.scale[channel] = scale;
        affine.shift[channel] = bias[channel] - mean[channel] * scale;
    }
    Some(affine)
}

/// One of a node's inputs, if it is an `f32` constant.
fn float_input<'a>(graph: &'a Graph, node: &SourceNode, index: usize) -> Option<&'a Tensor<f32>> {
    graph.constants[node.input(index)?].as_ref()?.typed().ok()
}

fn to_f64(tensor: &Tensor<f32>) -> Vec<f64> {
    tensor.iter().copied().map(f64::from).collect()
}

/// The range of the magnitudes of some weights.
#[derive(Clone, Copy)]
struct Magnitudes {
    /// The least magnitude of a normal weight, or infinity if there is none.
    least: f32,
    /// The largest magnitude of a finite weight, or zero if there is none.
    largest: f32,
}

impl Magnitudes {
    const EMPTY: Self = Self { least: f32::INFINITY, largest: 0.0 };

    /// Whether the least and the largest weight [survive](survives) a multiplication by `scale`.
    fn survive(self, scale: f64) -> bool {
        let Self { least, largest } = self;
        survives(least, f64::from(least) * scale) && survives(largest, f64::from(largest) * scale)
    }

    /// Widens the range to cover `weights` too. It works on the bits, which are ordered as the
    /// magnitudes are, so that the loop vectorises.
    fn include(&mut self, weights: &[f32]) {
        const LEAST_NORMAL: u32 = f32::MIN_POSITIVE.to_bits();
        const INFINITY: u32 = f32::INFINITY.to_bits();
        let mut least = self.least.to_bits();
        let mut largest = self.largest.to_bits();
        for weight in weights {
            let magnitude = weight.abs().to_bits();
            least = least.min(if magnitude >= LEAST_NORMAL { magnitude } else { INFINITY });
            largest = largest.max(if magnitude < INFINITY { magnitude } else { 0 });
        }
        *self = Self { least: f32::from_bits(least), largest: f32::from_bits(largest) };
    }
}

/// The range of a convolution's weights for each of its output channels.
fn weight_magnitudes(graph: &Graph, node: &SourceNode, channels: usize) -> Option<Vec<Magnitudes>> {
    let given = graph.constants[node.input(WEIGHTS)?].as_ref()?;
    let weights: Tensor<f32> = given.cast(ElementType::F32).ok()?.into_typed().ok()?;
    let weights = weights.to_row_major().ok()?;
    let geometry = conv::geometry(&node.op, weights.shape()).ok()?.planar;
    let runs = ChannelRuns::new(weights.shape(), geometry);

    let mut magnitudes = vec![Magnitudes::EMPTY; channels];
    for (index, run) in weights.as_slice()?.chunks_exact(runs.run_len).enumerate() {
        magnitudes[runs.channel_of(index)].include(run);
    }
    Some(magnitudes)
}

/// Divides a convolution's row-major weights into runs that each serve one output channel.
///
/// Ordinary weights are `[outputs, inputs / groups, taps..]`, so each channel has one run.
/// Transposed weights are `[inputs, outputs / groups, taps..]`, so it has a run for each input of
/// its group.
pub(super) struct ChannelRuns {
    /// The number of weights in a run.
    pub(super) run_len: usize,
    /// The size of a group, if the convolution is transposed.
    transposed_group: Option<GroupSize>,
}

#[derive(Clone, Copy)]
struct GroupSize {
    inputs_per_group: usize,
    outputs_per_group: usize,
}

impl ChannelRuns {
    pub(super) fn new(shape: &[usize], geometry: Geometry) -> Self {
        if geometry.transposed {
            let group = GroupSize {
                inputs_per_group: shape[0] / geometry.groups,
                outputs_per_group: shape[1],
            };
            Self { run_len: shape[2..].iter().product(), transposed_group: Some(group) }
        } else {
            Self { run_len: shape[1..].iter().product(), transposed_group: None }
        }
    }

    /// The output channel that the run of this index serves.
    pub(super) fn channel_of(&self, run: usize) -> usize {
        let Some(GroupSize { inputs_per_group, outputs_per_group }) = self.transposed_group else {
            return run;
        };
        let input_channel = run / outputs_per_group;
        let group = input_channel / inputs_per_group;
        let output_in_group = run % outputs_per_group;
        group * outputs_per_group + output_in_group
    }
}
