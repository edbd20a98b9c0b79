//! Recurrent layers over many steps, against a plain loop.

use bandwise_graph::Op;
use bandwise_graph::op::{Cell, Direction, Recurrent};
use bandwise_tensor::Tensor;

use crate::support::{Sketch, assert_close, list, noise};

/// More steps than the layer copies at once.
const STEPS: usize = 70;
/// The length of each sequence.
const LENGTHS: [usize; 4] = [STEPS, 33, 0, 5];
const DIRECTIONS: usize = 2;

fn sigmoid(x: f32) -> f32 {
    1.0 / (1.0 + (-x).exp())
}

/// One direction of a layer without biases, on one sequence.
struct PlainLayer<'a> {
    kind: Cell,
    /// The state's weights, `[gates * size, size]`.
    weights: &'a [f32],
    state: Vec<f32>,
    cell: Vec<f32>,
}

impl PlainLayer<'_> {
    /// Takes one step by ONNX's equations. `inputs` has the input's products for all gates.
    fn advance(&mut self, inputs: &[f32]) {
        let size = self.state.len();
        let weights = self.weights;
        let old = self.state.clone();
        let gate = |gate: usize, unit: usize, state: &[f32]| {
            let row = &weights[(gate * size + unit) * size..][..size];
            let product: f32 = row.iter().zip(state).map(|(weight, value)| weight * value).sum();
            product + inputs[gate * size + unit]
        };

        if self.kind == Cell::Gru {
            let reset =
                Vec::from_iter((0..size).map(|unit| sigmoid(gate(1, unit, &old)) * old[unit]));
            for (unit, state) in self.state.iter_mut().enumerate() {
                let update = sigmoid(gate(0, unit, &old));
                *state = (1.0 - update) * gate(2, unit, &reset).tanh() + update * *state;
            }
            return;
        }
        for (unit, (state, cell)) in self.state.iter_mut().zip(&mut self.cell).enumerate() {
            let [input, output, forget, candidate] =
                [0, 1, 2, 3].map(|index| gate(index, unit, &old));
            *cell = sigmoid(forget) * *cell + sigmoid(input) * candidate.tanh();
            *state = sigmoid(output) * cell.tanh();
        }
    }
}

/// The state after each step, `[steps, directions, batch, size]`, which is zero past a sequence's end.
fn plain_states(kind: Cell, size: usize, products: &[f32], weights: &[f32]) -> Tensor {
    let batch = LENGTHS.len();
    let gates_len = kind.gate_count() * size;
    let mut states = vec![0.0; STEPS * DIRECTIONS * batch * size];
    for (direction, weights) in weights.chunks(gates_len * size).enumerate() {
        for (sequence, length) in LENGTHS.into_iter().enumerate() {
            let mut layer =
                PlainLayer { kind, weights, state: vec![0.0; size], cell: vec![0.0; size] };
            for step in 0..length {
                let time = if direction == 0 { step } else { length - 1 - step };
                let input_row = (time * batch + sequence) * DIRECTIONS + direction;
                layer.advance(&products[input_row * gates_len..][..gates_len]);
                let output_row = (time * DIRECTIONS + direction) * batch + sequence;
                states[output_row * size..][..size].copy_from_slice(&layer.state);
            }
        }
    }
    Tensor::from_vec(states, &[STEPS, DIRECTIONS, batch, size]).unwrap()
}

#[test]
fn long_sequences_of_unequal_lengths_equal_the_plain_loop() {
    // The sizes are under a vector, just over one, and large enough for the blocked product.
    for size in [3, 17, 140] {
        for kind in [Cell::Lstm, Cell::Gru] {
            let gates_len = kind.gate_count() * size;
            let products = noise(1, &[STEPS, LENGTHS.len(), DIRECTIONS * gates_len]);
            let weights = noise(2, &[DIRECTIONS, gates_len, size]) * (1.0 / size as f32);
            let want = plain_states(kind, size, &products.to_vec(), &weights.to_vec());

            let mut sketch = Sketch::default();
            let products = sketch.input(products);
            let weights = sketch.graph.constant(weights);
            let bias = sketch.input(Tensor::<f32>::zeros(&[DIRECTIONS, gates_len]).unwrap());
            let lengths = sketch.input(list(&LENGTHS.map(|length| length as i64)));
            let layer = Op::Recurrent(Recurrent::new().cell(kind).direction(Direction::Both));
            let states = sketch.op(layer, &[products, weights, bias, lengths]);
            assert_close(&sketch.run(states), &want);
        }
    }
}
