//! How a graph uses each value that does not depend on the data.
//!
//! A use is found where such a value meets the data, and is then handed back through the nodes
//! that computed the value, down to the weights.

use std::collections::{BTreeSet, HashMap, HashSet};

use bandwise_graph::op::Reduction;
use bandwise_graph::{Op, Value};

use super::elements::Elements;
use crate::error::Result;
use crate::node::Node;
use crate::positions::operand::{LEFT, RIGHT};
use crate::positions::{
    DATA, FIRST_RUNNING_AVERAGE, attention_input, conv_input, norm_input, prelu_input,
    recurrent_input,
};
use crate::source::Source;

/// The input whose elements a view shows.
const VIEWED: usize = 0;
/// The input that a lookup reads from.
const TABLE: usize = 0;

/// What a value that does not depend on the data does to the data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Role {
    /// The weights or the bias of a layer.
    Layer,
    /// The gain or the bias of a norm.
    NormParameter,
    /// An addend to the result of a layer that has one output channel and no bias yet.
    SingleBias,
    /// A table that is looked up.
    Embedding,
    /// A value that takes the place of data, as a class token or learned queries do.
    Token,
    /// Any other value that is added to the data.
    Addend,
    /// An addend to the scores of attention.
    ScoreAddend,
    /// A value that the data is multiplied by.
    Factor,
    /// A value that decides the angles whose sines are taken.
    Frequency,
    /// A value that is applied to the input before its first layer.
    InputPreparation,
    /// The running mean or variance of a batch norm.
    RunningAverage,
}

/// One way in which a graph uses a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Use {
    pub(super) role: Role,
    /// Whether arithmetic, rather than just views, lies between the value and its role.
    pub(super) is_indirect: bool,
}

impl Use {
    fn direct(role: Role) -> Self {
        Self { role, is_indirect: false }
    }
}

/// What is known of a value that depends on the data.
#[derive(Clone, Copy, Default)]
struct Flow {
    /// Whether a layer lies between the model's inputs and the value.
    is_behind_layer: bool,
    /// Whether the value comes from a mean. Taking its square root then shows a norm that is
    /// spelled out as arithmetic.
    is_statistic: bool,
    /// Whether the value is a product of data with data, perhaps scaled or shifted.
    is_attention_scores: bool,
    /// Whether the value is the result of a layer that has one output channel and no bias yet.
    awaits_single_bias: bool,
}

impl Flow {
    fn merge(&mut self, other: Self) {
        self.is_behind_layer |= other.is_behind_layer;
        self.is_statistic |= other.is_statistic;
        self.is_attention_scores |= other.is_attention_scores;
        self.awaits_single_bias |= other.awaits_single_bias;
    }
}

/// Finds the uses of each value that `output` depends on, and that does not depend on the data.
pub(super) fn find(source: &Source, output: Value) -> Result<HashMap<Value, BTreeSet<Use>>> {
    let nodes = source.nodes_for(output);
    let mut search = Search::new(source);
    search.trace_data(&nodes);
    search.trace_readers(&nodes);
    for node in &nodes {
        if search.reads_data(node) {
            search.meet_data(node)?;
        }
    }
    // An output that does not depend on the data takes the place of data.
    search.add(output, Use::direct(Role::Token));
    // Uses pass from results to operands, so the last node comes first.
    for node in nodes.iter().rev() {
        if !search.reads_data(node) {
            search.hand_back(node);
        }
    }
    Ok(search.uses)
}

/// Whether the result holds elements of the first input, and the other inputs only say which.
fn is_view(op: &Op) -> bool {
    matches!(
        op,
        Op::Identity
            | Op::Cast(_)
            | Op::Reshape { .. }
            | Op::Flatten { .. }
            | Op::Squeeze
            | Op::Unsqueeze
            | Op::Transpose(_)
            | Op::MatrixTranspose
            | Op::MoveAxis { .. }
            | Op::Expand
            | Op::Tile
            | Op::Slice
            | Op::Split { .. }
            | Op::Dropout { .. }
    )
}

fn is_product(op: &Op) -> bool {
    matches!(
        op,
        Op::MatMul
            | Op::Einsum(_)
            | Op::Conv(_)
            | Op::ConvTranspose(_)
            | Op::DeformConv { .. }
            | Op::MatMulInteger
            | Op::ConvInteger(_)
    )
}

fn is_norm(op: &Op) -> bool {
    matches!(
        op,
        Op::BatchNorm(_)
            | Op::TrainingBatchNorm(_)
            | Op::InstanceNorm(_)
            | Op::GroupNorm(_)
            | Op::LayerNorm(_)
    )
}

fn is_lookup(op: &Op) -> bool {
    matches!(op, Op::Gather { .. } | Op::GatherElements { .. } | Op::GatherNd { .. })
}

/// What is known so far of a graph's values. A value that does not depend on the data is "fixed".
struct Search<'a> {
    source: &'a Source,
    /// The values that depend on the data.
    flows: HashMap<Value, Flow>,
    /// For each view of a constant, that constant.
    viewed: HashMap<Value, Value>,
    /// The shapes of constants and of their transposes.
    shapes: HashMap<Value, Vec<usize>>,
    /// The results of reshapes.
    reshaped: HashSet<Value>,
    /// The values that a later layer depends on.
    ahead_of_layer: HashSet<Value>,
    /// The values whose sines are taken.
    sine_arguments: HashSet<Value>,
    /// The values whose cosines are taken.
    cosine_arguments: HashSet<Value>,
    uses: HashMap<Value, BTreeSet<Use>>,
}

impl<'a> Search<'a> {
    fn new(source: &'a Source) -> Self {
        let constants = source.constants.iter();
        Self {
            source,
            flows: source.inputs.iter().map(|&(_, input)| (input, Flow::default())).collect(),
            viewed: constants.clone().map(|(&value, _)| (value, value)).collect(),
            shapes: constants.map(|(&value, tensor)| (value, tensor.shape().to_vec())).collect(),
            reshaped: HashSet::new(),
            ahead_of_layer: HashSet::new(),
            sine_arguments: HashSet::new(),
            cosine_arguments: HashSet::new(),
            uses: HashMap::new(),
        }
    }

    fn add(&mut self, value: Value, usage: Use) {
        self.uses.entry(value).or_default().insert(usage);
    }

    fn is_data(&self, input: Option<Value>) -> bool {
        input.is_some_and(|value| self.flows.contains_key(&value))
    }

    fn reads_data(&self, node: &Node) -> bool {
        match node.op {
            Op::Shape { .. } | Op::Size => false,
            _ if is_view(&node.op) => self.is_data(node.input(VIEWED)),
            _ => node.inputs.iter().any(|&input| self.is_data(input)),
        }
    }

    /// A node's inputs that do not depend on the data, with their positions.
    fn fixed_inputs(&self, node: &Node) -> Vec<(usize, Value)> {
        node.present_inputs().filter(|(_, input)| !self.flows.contains_key(input)).collect()
    }

    /// The elements of the constant that an input is a view of.
    fn elements(&self, input: Option<Value>) -> Result<Option<Elements>> {
        match input.and_then(|input| self.viewed.get(&input)) {
            Some(constant) => Ok(Some(Elements::of(&self.source.constants[constant])?)),
            None => Ok(None),
        }
    }

    /// Finds the values that depend on the data, and the views of constants.
    fn trace_data(&mut self, nodes: &[&Node]) {
        for node in nodes {
            if self.reads_data(node) {
                self.flows.extend(node.outputs.iter().map(|&output| (output, Flow::default())));
            } else if is_view(&node.op) {
                self.trace_fixed_view(node);
            }
            if matches!(node.op, Op::Reshape { .. }) {
                self.reshaped.insert(node.outputs[0]);
            }
        }
    }

    /// Notes which constant a view shows, and its shape, as far as those are known for its input.
    fn trace_fixed_view(&mut self, view: &Node) {
        let input = view.input(VIEWED).expect("a view has an input");
        if let Some(&constant) = self.viewed.get(&input) {
            self.viewed.insert(view.outputs[0], constant);
        }
        if let Some(input_shape) = self.shapes.get(&input)
            && let Some(shape) = view_shape(&view.op, input_shape)
        {
            self.shapes.insert(view.outputs[0], shape);
        }
    }

    /// Whether a node applies what could be learned weights to the data.
    fn is_layer(&self, node: &Node) -> bool {
        if !self.reads_data(node) {
            false
        } else if is_product(&node.op) {
            // One of the two factors must be fixed.
            self.fixed_inputs(node).iter().any(|&(position, _)| matches!(position, LEFT | RIGHT))
        } else if is_lookup(&node.op) {
            // The table must be fixed, and hold floats.
            !self.is_data(node.input(TABLE)) && self.source.element_type(node.outputs[0]).is_float()
        } else {
            is_norm(&node.op) || matches!(node.op, Op::Recurrent(_))
        }
    }

    /// Finds the values that layers, sines and cosines are applied to.
    fn trace_readers(&mut self, nodes: &[&Node]) {
        for node in nodes.iter().rev() {
            if matches!(node.op, Op::Shape { .. } | Op::Size) {
                continue;
            }
            let inputs = || node.inputs.iter().flatten().copied();
            let has_output_in =
                |values: &HashSet<Value>| node.outputs.iter().any(|output| values.contains(output));

            if self.is_layer(node) || has_output_in(&self.ahead_of_layer) {
                self.ahead_of_layer.extend(inputs());
            }
            let passes_angles = is_view(&node.op) || matches!(node.op, Op::Concat { .. } | Op::Mul);
            if node.op == Op::Sin || (passes_angles && has_output_in(&self.sine_arguments)) {
                self.sine_arguments.extend(inputs());
            }
            if node.op == Op::Cos || (passes_angles && has_output_in(&self.cosine_arguments)) {
                self.cosine_arguments.extend(inputs());
            }
        }
    }

    /// Gives roles to the fixed inputs of a node that reads data, and notes what its results are.
    fn meet_data(&mut self, node: &Node) -> Result<()> {
        let mut incoming = Flow::default();
        for flow in node.inputs.iter().flatten().filter_map(|input| self.flows.get(input)) {
            incoming.merge(*flow);
        }
        let front_end_role =
            if incoming.is_behind_layer { None } else { self.front_end_role(node)? };

        if !self.has_fixed_parameters(node)? {
            for (position, input) in self.fixed_inputs(node) {
                if let Some(role) =
                    front_end_role.or(role_beside_data(&node.op, position, incoming))
                {
                    self.add(input, Use::direct(role));
                }
            }
        }

        let mut outgoing = self.flow_through(node, incoming);
        // A product that only prepares the input, such as a Fourier transform, is no layer.
        outgoing.is_behind_layer |= front_end_role.is_none() && self.is_layer(node);
        for &output in &node.outputs {
            // Both branches of an If write its outputs.
            self.flows.entry(output).or_default().merge(outgoing);
        }
        Ok(())
    }

    /// What is known of a node's results, given what is known of the data that it reads, and
    /// leaving aside whether the node is a layer itself.
    fn flow_through(&self, node: &Node, incoming: Flow) -> Flow {
        // Taking the root of a statistic shows a norm that is spelled out, which counts as a layer.
        let is_deviation = matches!(node.op, Op::Sqrt | Op::Pow) && incoming.is_statistic;
        let is_mean = matches!(node.op, Op::Reduce(Reduction::Mean, _));
        let makes_scores = is_product(&node.op) && self.fixed_inputs(node).is_empty();
        let keeps_scores = is_view(&node.op) || matches!(node.op, Op::Add | Op::Mul | Op::Div);
        Flow {
            is_behind_layer: incoming.is_behind_layer || is_deviation,
            is_statistic: incoming.is_statistic || is_mean,
            is_attention_scores: makes_scores || (keeps_scores && incoming.is_attention_scores),
            awaits_single_bias: self.has_one_channel_and_no_bias(node)
                || (is_view(&node.op) && incoming.awaits_single_bias),
        }
    }

    /// The role of a node's fixed inputs, if the node only prepares the data. It is called only for
    /// nodes that no layer precedes.
    fn front_end_role(&self, node: &Node) -> Result<Option<Role>> {
        let result = &node.outputs[0];
        if self.sine_arguments.contains(result) && self.cosine_arguments.contains(result) {
            return Ok(Some(Role::Frequency));
        }
        if !self.ahead_of_layer.contains(result) {
            // Arithmetic that no layer follows is the model itself.
            return Ok(None);
        }
        let prepares = match node.op {
            Op::Add | Op::Sub | Op::Mul | Op::Div | Op::Concat { .. } => true,
            _ if is_product(&node.op) => {
                let weights = self.fixed_inputs(node).first().map(|&(_, weights)| weights);
                self.elements(weights)?.is_some_and(|weights| weights.is_fixed_transform())
            }
            _ => false,
        };
        Ok(prepares.then_some(Role::InputPreparation))
    }

    /// Whether a layer's weights are constants that only spell out a fixed operation, such as a blur.
    fn has_fixed_parameters(&self, node: &Node) -> Result<bool> {
        Ok(match node.op {
            Op::Conv(_) => {
                let filter = self.elements(node.input(conv_input::WEIGHTS))?;
                filter.is_some_and(|filter| filter.is_fixed_filter())
            }
            // Exporters write a group norm as an instance norm between two reshapes, followed by a
            // product and a sum that hold the real parameters.
            Op::InstanceNorm(_) => {
                let gain = node.input(norm_input::GAIN);
                let bias = node.input(norm_input::BIAS);
                node.input(DATA).is_some_and(|data| self.reshaped.contains(&data))
                    && self.elements(gain)?.is_some_and(|gain| gain.are_all(1.0))
                    && self.elements(bias)?.is_some_and(|bias| bias.are_all(0.0))
            }
            _ => false,
        })
    }

    /// Whether a node is a product or a convolution with one output channel and no bias.
    fn has_one_channel_and_no_bias(&self, node: &Node) -> bool {
        // A product has its weights where a convolution does, and never has a bias.
        let weights = node.input(conv_input::WEIGHTS);
        let Some(weights_shape) = weights.and_then(|weights| self.shapes.get(&weights)) else {
            return false;
        };
        // The output channels are the last axis of a matrix, the first axis of a convolution's
        // filter, and the second axis of a transposed convolution's filter.
        let has_one_channel = match (&node.op, &weights_shape[..]) {
            (Op::MatMul, [_] | [.., 1]) | (Op::Conv(_), [1, ..]) => true,
            (Op::ConvTranspose(options), [_, 1, ..]) => options.groups == 1,
            _ => false,
        };
        let bias = node.input(conv_input::BIAS);
        has_one_channel && bias.is_none()
    }

    /// Hands the uses of the results of a node that reads no data to its inputs.
    fn hand_back(&mut self, node: &Node) {
        let mut uses = BTreeSet::<Use>::new();
        for output in &node.outputs {
            if let Some(output_uses) = self.uses.get(output) {
                uses.extend(output_uses);
            }
        }
        for (position, input) in node.differentiable_inputs() {
            for &usage in &uses {
                if let Some(input_use) = use_of_operand(&node.op, position, usage) {
                    self.add(input, input_use);
                }
            }
        }
    }
}

/// The shape of a view that needs no further inputs.
fn view_shape(op: &Op, shape: &[usize]) -> Option<Vec<usize>> {
    match (op, shape) {
        (Op::Identity | Op::Cast(_), _) => Some(shape.to_vec()),
        (Op::MatrixTranspose, &[rows, columns]) => Some(vec![columns, rows]),
        (Op::Transpose(order), _) if order.is_empty() => {
            Some(shape.iter().rev().copied().collect())
        }
        (Op::Transpose(order), _) => order.iter().map(|&axis| shape.get(axis).copied()).collect(),
        _ => None,
    }
}

/// The role of a fixed input of a node whose other inputs are data. A subtrahend or a divisor has
/// no role, since it is a stored mean or deviation.
fn role_beside_data(op: &Op, position: usize, data: Flow) -> Option<Role> {
    Some(match (op, position) {
        (Op::BatchNorm(_) | Op::TrainingBatchNorm(_), FIRST_RUNNING_AVERAGE..) => {
            Role::RunningAverage
        }
        (
            Op::Recurrent(_),
            recurrent_input::WEIGHTS | recurrent_input::BIAS | recurrent_input::PEEPHOLES,
        ) => Role::Layer,
        (Op::PRelu, prelu_input::SLOPE) => Role::Layer,
        _ if is_product(op) => Role::Layer,
        _ if is_norm(op) => Role::NormParameter,
        (_, TABLE) if is_lookup(op) => Role::Embedding,
        (Op::Add, _) if data.awaits_single_bias => Role::SingleBias,
        (Op::Add, _) if data.is_attention_scores => Role::ScoreAddend,
        (Op::Attention(_), attention_input::MASK) => Role::ScoreAddend,
        (Op::Add, _) | (Op::Sub, LEFT) => Role::Addend,
        (Op::Mul, _) | (Op::Div, LEFT) => Role::Factor,
        (Op::Concat { .. }, _) => Role::Token,
        (
            Op::Attention(_),
            attention_input::QUERIES | attention_input::KEYS | attention_input::VALUES,
        ) => Role::Token,
        (Op::RotaryEmbedding(_), _) if position != DATA => Role::Frequency,
        _ => return None,
    })
}

/// The use of an operand of a node that reads no data, given a use of its result.
fn use_of_operand(op: &Op, position: usize, usage: Use) -> Option<Use> {
    let direct = |role| Some(Use::direct(role));
    match (op, position) {
        (Op::Shape { .. } | Op::Size, _) => None,
        (Op::Concat { .. }, _) => Some(usage),
        (_, VIEWED) if is_view(op) => Some(usage),
        (Op::Sin | Op::Cos, _) => direct(Role::Frequency),
        _ if matches!(usage.role, Role::Frequency | Role::RunningAverage) => Some(usage),
        (_, TABLE) if is_lookup(op) => direct(Role::Embedding),
        (_, DATA) if is_product(op) || is_norm(op) => direct(Role::Token),
        _ if is_product(op) => direct(Role::Layer),
        _ if is_norm(op) => direct(Role::NormParameter),
        // Subtrahends, divisors, bounds and the amounts and value of padding are not learned.
        (Op::Sub | Op::Div | Op::Clip | Op::Pad(_), _) if position != DATA => None,
        (Op::Reciprocal | Op::Pow | Op::Range | Op::Dequantize(_) | Op::Quantize(_), _) => None,
        _ => Some(Use { role: usage.role, is_indirect: true }),
    }
}
