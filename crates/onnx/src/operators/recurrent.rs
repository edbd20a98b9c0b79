//! The recurrent layers: RNN, GRU and LSTM.
//!
//! The product of the input and its weights does not depend on the state. So it is one matrix
//! product for all steps and directions, and only the rest goes into the graph's recurrent
//! operation.

use bandwise_graph::op::{Cell, Direction, Gate, Recurrent};
use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;

use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::Node;
use crate::recipe::{Recipe, recipe};

// The positions of the optional inputs. Only an LSTM has the last two.
const BIAS: usize = 3;
const SEQUENCE_LENGTHS: usize = 4;
const INITIAL_STATE: usize = 5;
const INITIAL_CELL: usize = 6;
const PEEPHOLES: usize = 7;

/// RNN, from opset 7.
pub(super) fn rnn(node: &mut Node) -> Result<Recipe> {
    translate(node, Cell::Simple)
}

/// GRU, from opset 7.
pub(super) fn gru(node: &mut Node) -> Result<Recipe> {
    let resets_after = node.flag_or("linear_before_reset", false)?;
    translate(node, if resets_after { Cell::GruResetAfter } else { Cell::Gru })
}

/// LSTM, from opset 7.
pub(super) fn lstm(node: &mut Node) -> Result<Recipe> {
    let is_coupled = node.flag_or("input_forget", false)?;
    translate(node, if is_coupled { Cell::CoupledLstm } else { Cell::Lstm })
}

fn translate(node: &mut Node, cell: Cell) -> Result<Recipe> {
    let directions = [
        ("forward", Direction::Forward),
        ("reverse", Direction::Backward),
        ("bidirectional", Direction::Both),
    ];
    let direction = node.choice("direction", &directions)?;
    let mut gates = read_gates(node)?;
    // The standard's default for an RNN lists two functions, whatever the direction.
    if cell == Cell::Simple && direction != Direction::Both {
        gates.truncate(1);
    }
    let layer = RecurrentLayer {
        options: Recurrent::new()
            .cell(cell)
            .direction(direction)
            .gates(gates)
            .clip(node.float("clip")?),
        hidden_size: node.size("hidden_size")?,
        is_batch_first: node.flag_or("layout", false)?,
    };
    recipe(move |context| layer.add(context))
}

/// Takes the gates' activation functions. Each takes the parameters that it needs from the front of
/// the lists of alphas and betas, and has defaults for when those run out.
fn read_gates(node: &mut Node) -> Result<Vec<Gate>> {
    let mut alphas = node.floats("activation_alpha")?.unwrap_or_default().into_iter();
    let mut betas = node.floats("activation_beta")?.unwrap_or_default().into_iter();
    let mut alpha_or = |default: f32| alphas.next().unwrap_or(default);
    let mut beta_or = |default: f32| betas.next().unwrap_or(default);

    let mut gates = Vec::new();
    for name in node.texts("activations")?.unwrap_or_default() {
        let gate = match name.to_ascii_lowercase().as_str() {
            "relu" => Gate::Activation(Activation::Relu),
            "tanh" => Gate::Activation(Activation::Tanh),
            "sigmoid" => Gate::Activation(Activation::Sigmoid),
            "softplus" => Gate::Activation(Activation::Softplus),
            "leakyrelu" => Gate::Activation(Activation::LeakyRelu(alpha_or(0.01))),
            "elu" => Gate::Activation(Activation::Elu(alpha_or(1.0))),
            "hardsigmoid" => Gate::Activation(Activation::HardSigmoid {
                alpha: alpha_or(0.2),
                beta: beta_or(0.5),
            }),
            "affine" => Gate::Affine { alpha: alpha_or(1.0), beta: beta_or(0.0) },
            "scaledtanh" => Gate::ScaledTanh { alpha: alpha_or(1.0), beta: beta_or(1.0) },
            "thresholdedrelu" => Gate::ThresholdedRelu(alpha_or(1.0)),
            "softsign" => Gate::Softsign,
            _ => invalid!("there is no activation {name:?}"),
        };
        gates.push(gate);
    }
    Ok(gates)
}

struct RecurrentLayer {
    options: Recurrent,
    hidden_size: Option<usize>,
    /// Whether the batch is the first axis of the input, the states and the outputs. The graph's
    /// operation has the batch second in its inputs, and last but one in its outputs.
    is_batch_first: bool,
}

impl RecurrentLayer {
    /// Adds the layer, and returns the states of all steps, the last state, and an LSTM's last
    /// cell.
    fn add(self, context: &mut ImportContext) -> Result<Vec<Value>> {
        let is_lstm = matches!(self.options.cell, Cell::Lstm | Cell::CoupledLstm);
        let last_input = if is_lstm { PEEPHOLES } else { INITIAL_STATE };
        let optional_inputs = last_input + 1 - BIAS;
        let [x, input_weights, state_weights] = context.leading_inputs(optional_inputs)?;
        self.check_hidden_size(context, state_weights)?;

        let weight_rows = context.apply(Op::Flatten { axis: 2 }, &[input_weights])?;
        let x = self.with_batch_second(context, x)?;
        let weight_columns = context.apply(Op::MatrixTranspose, &[weight_rows])?;
        let mut products = context.apply(Op::MatMul, &[x, weight_columns])?;

        // The first half of the bias goes with the input's weights, and the second with the
        // state's.
        let mut state_bias = None;
        if let Some(bias) = context.input(BIAS) {
            let halves = context.add_node(Op::Split { axis: 1, parts: 2 }, &[Some(bias)])?;
            let input_bias = context.flatten(halves[0])?;
            products = context.apply(Op::Add, &[products, input_bias])?;
            state_bias = Some(halves[1]);
        }

        let inputs = [
            Some(products),
            Some(state_weights),
            state_bias,
            context.input(SEQUENCE_LENGTHS),
            self.initial_value(context, INITIAL_STATE)?,
            self.initial_value(context, INITIAL_CELL)?,
            context.input(PEEPHOLES),
        ];
        let mut outputs = context.add_node(Op::Recurrent(self.options), &inputs)?;
        // Only an LSTM has the third output, which is its last cell.
        let output_count = if is_lstm { 3 } else { 2 };
        outputs.truncate(output_count);
        if self.is_batch_first {
            for output in &mut outputs {
                *output = context.apply(Op::MoveAxis { from: -2, to: 0 }, &[*output])?;
            }
        }
        Ok(outputs)
    }

    fn check_hidden_size(&self, context: &ImportContext, state_weights: Value) -> Result<()> {
        if let Some(size) = self.hidden_size
            && let Some(shape) = context.constant_shape(state_weights)
            && shape.last() != Some(&size)
        {
            invalid!("hidden_size is {size}, but the state's weights have shape {shape:?}");
        }
        Ok(())
    }

    /// The initial state or cell at an input's position, if it is given, with the batch second.
    fn initial_value(&self, context: &mut ImportContext, position: usize) -> Result<Option<Value>> {
        match context.input(position) {
            Some(value) => Ok(Some(self.with_batch_second(context, value)?)),
            None => Ok(None),
        }
    }

    fn with_batch_second(&self, context: &mut ImportContext, input: Value) -> Result<Value> {
        if !self.is_batch_first {
            return Ok(input);
        }
        context.apply(Op::MoveAxis { from: 1, to: 0 }, &[input])
    }
}
