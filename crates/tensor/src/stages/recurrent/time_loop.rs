//! The loop over the time steps of one direction of a recurrent layer.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_matmul::{Packed, Product};
use bandwise_ops::copy;
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use super::cell::Cell;
use super::equations::Equations;
use super::{FINAL_ROWS, NAME, Recurrent, RecurrentDirection};

// The positions of the matrices that `Cell::pack` gives. Only `Cell::Gru` has the second.
const STATE_MATRIX: usize = 0;
const RESET_STATE_MATRIX: usize = 1;

/// One direction of a layer, over some of the sequences in a batch.
pub(super) struct TimeLoop<'a> {
    pub(super) layer: &'a Recurrent,
    pub(super) direction: &'a RecurrentDirection,
    pub(super) isa: Isa,
    /// The state's weights, from [`Cell::pack`].
    pub(super) weights: &'a [Packed<f32>],
    /// The number of steps in each sequence.
    pub(super) lengths: &'a [usize],
    /// The input's products, `[steps, sequences, gates * size]`.
    pub(super) input_products: View<'a, f32>,
    /// The first state and the first cell, `[2, sequences, size]`.
    pub(super) initial: View<'a, f32>,
    /// The state's biases, and then any peepholes.
    pub(super) parameters: View<'a, f32>,
}

/// The scratch that changes from step to step. Each slice but `product_scratch` has a row for each
/// sequence.
struct Workspace<'a> {
    /// The input's products at the present step, for all gates.
    inputs: &'a mut [f32],
    /// The state's products at the present step, for all gates.
    sums: &'a mut [f32],
    states: &'a mut [f32],
    cells: &'a mut [f32],
    /// A GRU's states times its reset gates.
    reset_states: &'a mut [f32],
    product_scratch: &'a mut [f32],
}

impl TimeLoop<'_> {
    /// Runs all steps. `output` is `[steps + 2, sequences, size]`.
    pub(super) fn run(
        &self,
        mut output: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let sequences = self.lengths.len();
        let size = self.layer.size;
        let gates_len = self.layer.gates_len();

        let (inputs, scratch) = scratch.split_at_mut(sequences * gates_len);
        let (sums, scratch) = scratch.split_at_mut(sequences * gates_len);
        let (states_and_cells, scratch) = scratch.split_at_mut(2 * sequences * size);
        let (reset_states, scratch) = scratch.split_at_mut(sequences * size);
        let (parameters, product_scratch) = scratch.split_at_mut(self.parameters.len());

        let initial = ViewMut::from_slice(states_and_cells, &[2, sequences, size])?;
        copy(self.isa, self.initial.clone(), initial)?;
        let (states, cells) = states_and_cells.split_at_mut(sequences * size);
        let mut workspace =
            Workspace { inputs, sums, states, cells, reset_states, product_scratch };

        let dense_parameters = ViewMut::from_slice(parameters, self.parameters.shape())?;
        copy(self.isa, self.parameters.clone(), dense_parameters)?;
        let (bias, peepholes) = parameters.split_at(gates_len);
        let equations = Equations {
            isa: self.isa,
            cell: self.layer.cell,
            functions: &self.direction.functions,
            clip: self.layer.clip,
            peepholes: (!peepholes.is_empty()).then_some(peepholes),
        };

        // The rows past a sequence's end are cleared, since no step writes them. That includes the
        // final rows, which stay zero if the sequence is empty.
        let output_rows = output.shape()[0];
        for (sequence, &length) in self.lengths.iter().enumerate() {
            output.reborrow().select(1, sequence)?.narrow(0, length..output_rows)?.fill(0.0);
        }

        let longest = self.lengths.iter().copied().max().unwrap_or(0);
        for step in 0..longest {
            self.advance(step, &equations, bias, &mut workspace)?;
            self.write_states(step, &workspace, &mut output)?;
        }
        Ok(())
    }

    /// Runs one step for each sequence that has not ended.
    fn advance(
        &self,
        step: usize,
        equations: &Equations<'_>,
        bias: &[f32],
        workspace: &mut Workspace<'_>,
    ) -> Result<(), Error> {
        let Workspace { inputs, sums, states, cells, reset_states, product_scratch } = workspace;
        let cell = self.layer.cell;

        self.multiply(states, &self.weights[STATE_MATRIX], 0, bias, sums, product_scratch)?;
        for sequence in self.unfinished(step) {
            let inputs = &mut inputs[self.gates_of(sequence)];
            let at_this_time = self.input_products.clone().select(0, self.time(step, sequence))?;
            copy(self.isa, at_this_time.select(0, sequence)?, ViewMut::from(&mut *inputs))?;

            let sums = &mut sums[self.gates_of(sequence)];
            let state = &mut states[self.state_of(sequence)];
            match cell {
                Cell::Simple => equations.simple(sums, inputs, state),
                Cell::Gru | Cell::GruResetAfter => {
                    let reset_state = &mut reset_states[self.state_of(sequence)];
                    equations.gru_gates(sums, inputs, state, reset_state);
                }
                Cell::Lstm | Cell::CoupledLstm => {
                    equations.lstm(sums, inputs, state, &mut cells[self.state_of(sequence)]);
                }
            }
        }

        // The hidden gate's product needs the reset gates of all sequences, so a GRU's step ends in
        // a second loop.
        if cell == Cell::Gru {
            // The hidden gate follows the update gate and the reset gate.
            let hidden_gate_column = 2 * self.layer.size;
            self.multiply(
                reset_states,
                &self.weights[RESET_STATE_MATRIX],
                hidden_gate_column,
                bias,
                sums,
                product_scratch,
            )?;
        }
        if matches!(cell, Cell::Gru | Cell::GruResetAfter) {
            for sequence in self.unfinished(step) {
                let gates = self.gates_of(sequence);
                let state = &mut states[self.state_of(sequence)];
                equations.gru_state(&mut sums[gates.clone()], &inputs[gates], state);
            }
        }
        Ok(())
    }

    /// Writes `states × weights + bias` to the columns of `sums` from `first_column` on.
    fn multiply(
        &self,
        states: &[f32],
        weights: &Packed<f32>,
        first_column: usize,
        bias: &[f32],
        sums: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let sequences = self.lengths.len();
        let columns = first_column..first_column + weights.shape()[1];
        let states = View::from_slice(states, &[sequences, self.layer.size])?;
        let sums = ViewMut::from_slice(sums, &[sequences, self.layer.gates_len()])?;
        Product::new(states, weights)
            .bias(&bias[columns.clone()])
            .compute(self.isa, sums.narrow(1, columns)?, scratch)
            .map_err(|error| Error::invalid(NAME, error))
    }

    /// Writes each state that this step made, and the final rows of each sequence that it ended.
    fn write_states(
        &self,
        step: usize,
        workspace: &Workspace<'_>,
        output: &mut ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let last_state_row = output.shape()[0] - FINAL_ROWS;
        let last_cell_row = last_state_row + 1;
        for sequence in self.unfinished(step) {
            let mut write = |row: usize, values: &[f32]| {
                let target = output.reborrow().select(0, row)?.select(0, sequence)?;
                copy(self.isa, values.into(), target)
            };
            let state = &workspace.states[self.state_of(sequence)];
            write(self.time(step, sequence), state)?;
            if step + 1 == self.lengths[sequence] {
                write(last_state_row, state)?;
                write(last_cell_row, &workspace.cells[self.state_of(sequence)])?;
            }
        }
        Ok(())
    }

    /// The sequences that are long enough to have this step.
    fn unfinished(&self, step: usize) -> impl Iterator<Item = usize> {
        (0..self.lengths.len()).filter(move |&sequence| step < self.lengths[sequence])
    }

    /// The position in a sequence that a step reads and writes.
    fn time(&self, step: usize, sequence: usize) -> usize {
        if self.direction.is_backward { self.lengths[sequence] - 1 - step } else { step }
    }

    /// A sequence's row in a slice of states or cells.
    fn state_of(&self, sequence: usize) -> Range<usize> {
        let size = self.layer.size;
        sequence * size..(sequence + 1) * size
    }

    /// A sequence's row in a slice that holds all the gates.
    fn gates_of(&self, sequence: usize) -> Range<usize> {
        let len = self.layer.gates_len();
        sequence * len..(sequence + 1) * len
    }
}
