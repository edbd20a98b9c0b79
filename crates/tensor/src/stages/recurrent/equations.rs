//! The elementwise equations of one time step of one sequence.
//!
//! Each function takes the same two slices, which hold all the gates one after another. `sums` has
//! the state's products with their biases, and is overwritten by the gates' values. `inputs` has
//! the input's products with their biases.

use bandwise_simd::{Activation, Isa};

use super::cell::{Cell, Gate};

// The positions of the gates of an LSTM. The first three gates have peepholes, in the same order.
const INPUT_GATE: usize = 0;
const OUTPUT_GATE: usize = 1;
const FORGET_GATE: usize = 2;
const CELL_GATE: usize = 3;

// The positions of a direction's functions, which ONNX calls `f`, `g` and `h`.
const GATE_FUNCTION: usize = 0;
const CANDIDATE_FUNCTION: usize = 1;
const OUTPUT_FUNCTION: usize = 2;

/// The parameters of one direction's equations.
pub(super) struct Equations<'a> {
    pub(super) isa: Isa,
    pub(super) cell: Cell,
    pub(super) functions: &'a [Gate],
    pub(super) clip: Option<f32>,
    /// The weights by which an LSTM's gates see its cell.
    pub(super) peepholes: Option<&'a [f32]>,
}

impl Equations<'_> {
    /// Updates the state of a plain RNN.
    pub(super) fn simple(&self, sums: &mut [f32], inputs: &[f32], state: &mut [f32]) {
        self.activate(GATE_FUNCTION, sums, inputs);
        state.copy_from_slice(sums);
    }

    /// Computes a GRU's update and reset gates, and the state times the reset gate.
    pub(super) fn gru_gates(
        &self,
        sums: &mut [f32],
        inputs: &[f32],
        state: &[f32],
        reset_state: &mut [f32],
    ) {
        let size = state.len();
        self.activate(GATE_FUNCTION, &mut sums[..2 * size], inputs);
        let reset_gate = &sums[size..];
        let factors = reset_gate.iter().zip(state);
        for (result, (reset, state)) in reset_state.iter_mut().zip(factors) {
            *result = reset * state;
        }
    }

    /// Computes a GRU's hidden gate and updates its state, after [`gru_gates`](Self::gru_gates).
    pub(super) fn gru_state(&self, sums: &mut [f32], inputs: &[f32], state: &mut [f32]) {
        let size = state.len();
        let (gates, candidate) = sums.split_at_mut(2 * size);
        let (update_gate, reset_gate) = gates.split_at(size);
        if self.cell == Cell::GruResetAfter {
            multiply_by(candidate, reset_gate);
        }
        self.activate(CANDIDATE_FUNCTION, candidate, &inputs[2 * size..]);

        let updates = update_gate.iter().zip(&*candidate);
        for (state, (kept_share, new)) in state.iter_mut().zip(updates) {
            *state = (1.0 - kept_share) * new + kept_share * *state;
        }
    }

    /// Updates the state and the cell of an LSTM.
    pub(super) fn lstm(
        &self,
        sums: &mut [f32],
        inputs: &[f32],
        state: &mut [f32],
        cell: &mut [f32],
    ) {
        let size = state.len();
        let (input_gate, sums) = sums.split_at_mut(size);
        let (output_gate, sums) = sums.split_at_mut(size);
        let (forget_gate, candidate) = sums.split_at_mut(size);

        self.lstm_gate(INPUT_GATE, input_gate, inputs, cell);
        if self.cell == Cell::CoupledLstm {
            for (forget, input) in forget_gate.iter_mut().zip(&*input_gate) {
                *forget = 1.0 - input;
            }
        } else {
            self.lstm_gate(FORGET_GATE, forget_gate, inputs, cell);
        }

        self.activate(CANDIDATE_FUNCTION, candidate, &inputs[CELL_GATE * size..]);
        multiply_by(candidate, input_gate);
        let updates = forget_gate.iter().zip(&*candidate);
        for (cell, (kept_share, new)) in cell.iter_mut().zip(updates) {
            *cell = kept_share * *cell + new;
        }

        // Unlike the other gates, the output gate sees the new cell.
        self.lstm_gate(OUTPUT_GATE, output_gate, inputs, cell);
        state.copy_from_slice(cell);
        self.functions[OUTPUT_FUNCTION].apply_in_place(self.isa, state);
        multiply_by(state, output_gate);
    }

    /// Turns the sums of one of an LSTM's first three gates into its values.
    fn lstm_gate(&self, gate: usize, gate_sums: &mut [f32], inputs: &[f32], cell: &[f32]) {
        let start = gate * cell.len();
        if let Some(peepholes) = self.peepholes {
            let factors = peepholes[start..].iter().zip(cell);
            for (sum, (weight, cell)) in gate_sums.iter_mut().zip(factors) {
                *sum += weight * cell;
            }
        }
        self.activate(GATE_FUNCTION, gate_sums, &inputs[start..]);
    }

    /// Adds the start of `inputs` to some sums, clips them, and applies one of the functions.
    fn activate(&self, function: usize, sums: &mut [f32], inputs: &[f32]) {
        for (sum, input) in sums.iter_mut().zip(inputs) {
            *sum += input;
        }
        if let Some(clip) = self.clip {
            Activation::Clamp { min: -clip, max: clip }.apply_in_place(self.isa, sums);
        }
        self.functions[function].apply_in_place(self.isa, sums);
    }
}

fn multiply_by(values: &mut [f32], factors: &[f32]) {
    for (value, factor) in values.iter_mut().zip(factors) {
        *value *= factor;
    }
}
