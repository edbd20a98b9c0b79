//! Recurrent layers: RNN, GRU and LSTM.

use std::sync::Arc;

use bandwise_simd::Activation;
use bandwise_tensor::stages::{Recurrent, RecurrentDirection};
use bandwise_view::View;

use super::elementwise::cast;
use super::shape::concat;
use crate::error::{Fault, ensure, fail};
use crate::ir::op::{self, Cell, Direction, Gate};
use crate::ir::weights::Weights;
use crate::ir::{Id, Ids, Lowered, Lowering, Order, Traits};

// The positions of the node's inputs.
const PRODUCTS: usize = 0;
const WEIGHTS: usize = 1;
const BIAS: usize = 2;
const LENGTHS: usize = 3;
const INITIAL_STATE: usize = 4;
const INITIAL_CELL: usize = 5;
const PEEPHOLES: usize = 6;

/// The number of an LSTM's gates that have peepholes.
const PEEPHOLE_GATES: usize = 3;

/// Packs the weights of the state, which are `[directions, gates * size, size]`.
pub(crate) fn pack(weights: View<f32>, cell: Cell) -> Result<Weights, Fault> {
    let mut directions = Vec::new();
    for direction in 0..weights.shape()[0] {
        directions.push(cell.pack(weights.clone().select(0, direction)?)?);
    }
    Ok(Weights::Recurrent { directions: directions.into(), shape: weights.shape().into() })
}

/// Lowers `Op::Recurrent`. Its outputs are the state after every step, the last state, and the last
/// cell.
pub(super) fn recurrent(cx: &mut Lowering, options: &op::Recurrent) -> Result<Ids, Fault> {
    let directions = directions(options)?;
    let sizes = Sizes::of_node(cx, directions.len(), options.cell)?;
    let Sizes { steps, batch, directions: direction_count, state_len, gates_len } = sizes;

    let mut inputs = stage_inputs(cx, sizes)?;
    let packed = match &cx.node.weights {
        Some(Weights::Recurrent { directions, .. }) => Some(Arc::clone(directions)),
        _ => None,
    };
    if packed.is_none() {
        let flat_shape = [1, direction_count, 1, gates_len * state_len];
        inputs.push(cx.reshape(cx.input(WEIGHTS), &flat_shape)?);
    }
    let stage =
        Recurrent { cell: options.cell, directions, clip: options.clip, packed, size: state_len };
    let multiply_adds = gates_len as f32;
    let traits = Traits { multiply_adds, ..Traits::whole("Recurrent", Order::RowMajor) };

    // The stage's one output holds all three outputs of the node along its first axis: the state
    // after each step, then the last state, and then the last cell.
    let output_shape = [steps + 2, direction_count, batch, state_len];
    let output = cx.emit(traits.of(stage), &inputs, &output_shape)?;
    let all_states = cx.narrow(output, 0, 0..steps)?;
    let last_state = cx.narrow(output, 0, steps..steps + 1)?;
    let last_state = cx.reshape(last_state, &output_shape[1..])?;
    let last_cell = cx.narrow(output, 0, steps + 1..steps + 2)?;
    let last_cell = cx.reshape(last_cell, &output_shape[1..])?;
    Ok(Ids::from_slice(&[all_states, last_state, last_cell]))
}

/// The layer's one or two directions, each with the functions of its gates.
fn directions(options: &op::Recurrent) -> Result<Vec<RecurrentDirection>, Fault> {
    let are_backward: &[bool] = match options.direction {
        Direction::Forward => &[false],
        Direction::Backward => &[true],
        Direction::Both => &[false, true],
    };
    let per_direction = options.cell.function_count();
    let needed = per_direction * are_backward.len();
    let given = options.gates.len();
    ensure!(given == 0 || given == needed, "it has {given} functions, but needs {needed}");

    let mut directions = Vec::new();
    for (direction, &is_backward) in are_backward.iter().enumerate() {
        let functions = if options.gates.is_empty() {
            default_functions(per_direction)
        } else {
            options.gates[direction * per_direction..][..per_direction].to_vec()
        };
        directions.push(RecurrentDirection { is_backward, functions });
    }
    Ok(directions)
}

/// A plain RNN has one function, `tanh`. A gated cell has a sigmoid first, and `tanh` for the rest.
fn default_functions(count: usize) -> Vec<Gate> {
    let mut functions = vec![Gate::Activation(Activation::Tanh); count];
    if count > 1 {
        functions[0] = Gate::Activation(Activation::Sigmoid);
    }
    functions
}

/// The sizes of a recurrent layer.
#[derive(Clone, Copy)]
struct Sizes {
    steps: usize,
    batch: usize,
    directions: usize,
    /// The number of elements in the state of one sequence.
    state_len: usize,
    /// The number of elements in all the gates of one sequence.
    gates_len: usize,
}

impl Sizes {
    /// Reads the sizes from the shapes of the node's weights and products.
    fn of_node(cx: &Lowering, directions: usize, cell: Cell) -> Result<Self, Fault> {
        let weights_shape = match &cx.node.weights {
            Some(packed) => packed.shape(),
            None => cx.shape(WEIGHTS),
        };
        let gates = cell.gate_count();
        let state_len = weights_shape.last().copied().unwrap_or(0);
        let gates_len = gates * state_len;
        ensure!(
            state_len > 0 && weights_shape[..] == [directions, gates_len, state_len],
            "its state's weights {weights_shape:?} must be [{directions}, {gates} * size, size]"
        );

        let products_shape = cx.shape(PRODUCTS);
        let width = directions * gates_len;
        match products_shape[..] {
            [steps, batch, len] if len == width => {
                Ok(Self { steps, batch, directions, state_len, gates_len })
            }
            _ => fail!("its input's products {products_shape:?} must be [steps, batch, {width}]"),
        }
    }
}

/// The inputs of the [`Recurrent`] stage other than the weights, in the shapes that it documents.
fn stage_inputs(cx: &mut Lowering, sizes: Sizes) -> Result<Ids, Fault> {
    let Sizes { steps, batch, directions, state_len, gates_len } = sizes;
    let zero = cx.constant(&[0.0f32], &[])?;
    let full_length = cx.constant(&[steps as i64], &[])?;
    let products = cx.reshape(cx.input(PRODUCTS), &[steps, batch, directions, gates_len])?;

    let state_shape = [1, directions, batch, state_len];
    let state = input_or(cx, INITIAL_STATE, zero, &state_shape[1..], &state_shape)?;
    let cell = input_or(cx, INITIAL_CELL, zero, &state_shape[1..], &state_shape)?;

    let parameter = |cx: &mut Lowering, position: usize, len: usize| {
        input_or(cx, position, zero, &[directions, len], &[1, directions, 1, len])
    };
    let mut parameters = Ids::from_elem(parameter(cx, BIAS, gates_len)?, 1);
    if cx.optional(PEEPHOLES).is_some() {
        parameters.push(parameter(cx, PEEPHOLES, PEEPHOLE_GATES * state_len)?);
    }

    let products = cx.permute(products, &[0, 2, 1, 3])?;
    let state_and_cell = concat(cx, &[state, cell], 0)?;
    let lengths = input_or(cx, LENGTHS, full_length, &[batch], &[1, 1, batch, 1])?;
    let parameters = concat(cx, &parameters, 3)?;
    Ok(Ids::from_slice(&[products, state_and_cell, lengths, parameters]))
}

/// The node's input at `position`, which must have `given_shape`, or else the scalar `default`.
/// In both cases the result has `stage_shape` and the element type of `default`.
fn input_or(
    cx: &mut Lowering,
    position: usize,
    default: Id,
    given_shape: &[usize],
    stage_shape: &[usize],
) -> Lowered {
    let Some(input) = cx.optional(position) else { return cx.stretch(default, stage_shape) };
    let shape = cx.net.shape(input);
    ensure!(shape == given_shape, "input {position} is {shape:?}, but must be {given_shape:?}");
    let input = cast(cx, input, cx.type_of(default))?;
    cx.reshape(input, stage_shape)
}
