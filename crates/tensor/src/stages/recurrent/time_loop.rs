//! The loop over the time steps of one direction of a recurrent layer.
//!
//! A step of a small layer takes less time than it takes to slice a view. So the steps work on plain
//! slices of scratch, and the inputs and outputs are copied for a chunk of steps at a time.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_matmul::{Packed, SliceProduct, SliceRows};
use bandwise_ops::copy;
use bandwise_simd::{Isa, LANES};
use bandwise_view::{View, ViewMut};

use super::equations::{Equations, HIDDEN_GATE, Phase, Step};
use super::{FINAL_ROWS, NAME, Recurrent, RecurrentDirection};

// The positions of the matrices that `Cell::pack` gives. Only `Cell::Gru` has the second.
const STATE_MATRIX: usize = 0;
const RESET_STATE_MATRIX: usize = 1;

/// The most steps in a chunk.
const MAX_CHUNK_STEPS: usize = 32;
/// The most elements of a chunk's inputs and outputs, unless a single step has more.
const MAX_CHUNK_LEN: usize = 1 << 14;

/// One direction of a layer, over some of the sequences in a batch.
pub(super) struct TimeLoop<'a> {
    pub(super) layer: &'a Recurrent,
    pub(super) direction: &'a RecurrentDirection,
    pub(super) isa: Isa,
    /// The state's weights, from [`Cell::pack`](super::Cell::pack).
    pub(super) weights: &'a [Packed<f32>],
    /// The number of steps in each sequence. There is at least one sequence.
    pub(super) lengths: &'a [usize],
    /// The input's products, `[steps, sequences, gates * size]`.
    pub(super) input_products: View<'a, f32>,
    /// The first state and the first cell, `[2, sequences, size]`.
    pub(super) initial: View<'a, f32>,
    /// The state's biases, and then any peepholes.
    pub(super) parameters: View<'a, f32>,
}

/// The scratch that changes from step to step.
struct Workspace<'a> {
    /// The present steps, which are the chunk.
    steps: Range<usize>,
    /// The input's products, `[sequences, steps, gates * size]`, in the order of time.
    inputs: &'a mut [f32],
    /// The state after each step, `[sequences, steps, padded size]`, in the order of time.
    outputs: &'a mut [f32],
    /// The state's products at the present step, `[sequences, gates * size]`.
    sums: &'a mut [f32],
    /// The states, `[sequences, padded size]`.
    states: &'a mut [f32],
    /// An LSTM's cells, or a GRU's states times its reset gates, `[sequences, padded size]`.
    cells: &'a mut [f32],
}

/// What is the same for every step.
struct StepParts<'a> {
    equations: Equations<'a>,
    state_product: SliceProduct<'a, f32>,
    /// The product for the hidden gate of a GRU that resets its state first.
    reset_state_product: Option<SliceProduct<'a, f32>>,
}

/// The elements of scratch for a [`Workspace`] of up to this many sequences and steps.
pub(super) fn workspace_len(layer: &Recurrent, sequences: usize, steps: usize) -> usize {
    let step_len = step_len(layer, sequences);
    let chunk = (steps.clamp(1, MAX_CHUNK_STEPS) * step_len).min(MAX_CHUNK_LEN.max(step_len));
    chunk + sequences * (layer.gates_len() + 2 * padded_size(layer))
}

/// The elements of one step's inputs and outputs.
fn step_len(layer: &Recurrent, sequences: usize) -> usize {
    sequences * (layer.gates_len() + padded_size(layer))
}

/// The size of a state in whole vectors.
fn padded_size(layer: &Recurrent) -> usize {
    layer.size.next_multiple_of(LANES)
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
        let padded_size = padded_size(self.layer);
        let gates_len = self.layer.gates_len();
        let longest = self.lengths.iter().copied().max().unwrap_or(0);
        let fitting_steps = MAX_CHUNK_LEN / step_len(self.layer, sequences);
        let chunk_steps = fitting_steps.min(longest).clamp(1, MAX_CHUNK_STEPS);

        let (states_and_cells, scratch) = scratch.split_at_mut(2 * sequences * padded_size);
        let (outputs, scratch) = scratch.split_at_mut(sequences * chunk_steps * padded_size);
        let (inputs, scratch) = scratch.split_at_mut(sequences * chunk_steps * gates_len);
        let (sums, scratch) = scratch.split_at_mut(sequences * gates_len);
        let (parameters, product_scratch) = scratch.split_at_mut(self.parameters.len());

        // Lanes that mean nothing are cleared, since subnormal numbers in them could be slow.
        sums.fill(0.0);
        states_and_cells.fill(0.0);
        let initial = ViewMut::from_slice(states_and_cells, &[2, sequences, padded_size])?;
        copy(self.isa, self.initial.clone(), initial.narrow(2, 0..size)?)?;
        let (states, cells) = states_and_cells.split_at_mut(sequences * padded_size);
        let mut workspace = Workspace { steps: 0..0, inputs, outputs, sums, states, cells };

        let dense_parameters = ViewMut::from_slice(parameters, self.parameters.shape())?;
        copy(self.isa, self.parameters.clone(), dense_parameters)?;
        let parts = self.step_parts(parameters)?;

        for first_step in (0..longest).step_by(chunk_steps) {
            workspace.steps = first_step..longest.min(first_step + chunk_steps);
            self.read_inputs(&mut workspace)?;
            for step in workspace.steps.clone() {
                self.advance(step, &parts, &mut workspace, product_scratch);
            }
            self.write_outputs(&workspace, &mut output)?;
        }
        self.write_final_rows(&workspace, &mut output)
    }

    /// Sets up the equations and the products, from a dense copy of the parameters.
    fn step_parts<'a>(&'a self, parameters: &'a [f32]) -> Result<StepParts<'a>, Error> {
        let layer = self.layer;
        let (bias, peepholes) = parameters.split_at(layer.gates_len());
        let equations = Equations {
            cell: layer.cell,
            size: layer.size,
            functions: &self.direction.functions,
            clip: layer.clip,
            peepholes: (!peepholes.is_empty()).then_some(peepholes),
        };

        let rows = SliceRows {
            count: self.lengths.len(),
            left_stride: padded_size(layer),
            out_stride: layer.gates_len(),
        };
        let product = |weights: &'a Packed<f32>, bias: &'a [f32]| {
            SliceProduct::new(rows, weights.into(), bias)
                .map_err(|error| Error::invalid(NAME, error))
        };
        let state_weights = &self.weights[STATE_MATRIX];
        let [_, state_columns] = state_weights.shape();
        let (state_bias, hidden_bias) = bias.split_at(state_columns);
        let state_product = product(state_weights, state_bias)?;
        let reset_state_product = match self.weights.get(RESET_STATE_MATRIX) {
            Some(weights) => Some(product(weights, hidden_bias)?),
            None => None,
        };
        Ok(StepParts { equations, state_product, reset_state_product })
    }

    /// Runs one step for each sequence that has not ended.
    fn advance(
        &self,
        step: usize,
        parts: &StepParts<'_>,
        workspace: &mut Workspace<'_>,
        scratch: &mut [f32],
    ) {
        let isa = self.isa;
        parts.state_product.compute(isa, workspace.states, workspace.sums, scratch);
        if let Some(product) = &parts.reset_state_product {
            for sequence in self.unfinished(step) {
                self.run_phase(Phase::Reset, &parts.equations, step, sequence, workspace);
            }
            let hidden_sums = &mut workspace.sums[HIDDEN_GATE * self.layer.size..];
            product.compute(isa, workspace.cells, hidden_sums, scratch);
        }

        let padded_size = padded_size(self.layer);
        for sequence in self.unfinished(step) {
            self.run_phase(Phase::Update, &parts.equations, step, sequence, workspace);
            let chunk_row = self.chunk_row(&workspace.steps, step, sequence);
            let state = &workspace.states[row(sequence, padded_size)];
            workspace.outputs[row(chunk_row, padded_size)].copy_from_slice(state);
        }
    }

    /// Computes one phase of the equations for one sequence.
    #[inline]
    fn run_phase(
        &self,
        phase: Phase,
        equations: &Equations<'_>,
        step: usize,
        sequence: usize,
        workspace: &mut Workspace<'_>,
    ) {
        let gates_len = self.layer.gates_len();
        let padded_size = padded_size(self.layer);
        let chunk_row = self.chunk_row(&workspace.steps, step, sequence);
        self.isa.run(Step {
            equations,
            phase,
            inputs: &workspace.inputs[row(chunk_row, gates_len)],
            sums: &workspace.sums[row(sequence, gates_len)],
            state: &mut workspace.states[row(sequence, padded_size)],
            cell: &mut workspace.cells[row(sequence, padded_size)],
        });
    }

    /// Copies the input's products for the chunk to the workspace.
    fn read_inputs(&self, workspace: &mut Workspace<'_>) -> Result<(), Error> {
        let gates_len = self.layer.gates_len();
        let steps = &workspace.steps;
        for sequence in self.unfinished(steps.start) {
            let times = self.times(steps, sequence);
            let products = self.input_products.clone().select(1, sequence)?.narrow(0, times)?;
            let first = sequence * steps.len() * gates_len;
            let rows = &mut workspace.inputs[first..][..products.len()];
            let rows = ViewMut::from_slice(rows, products.shape())?;
            copy(self.isa, products, rows)?;
        }
        Ok(())
    }

    /// Copies the states that the chunk made to the output.
    fn write_outputs(
        &self,
        workspace: &Workspace<'_>,
        output: &mut ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let padded_size = padded_size(self.layer);
        let steps = &workspace.steps;
        for sequence in self.unfinished(steps.start) {
            let times = self.times(steps, sequence);
            let first = sequence * steps.len() * padded_size;
            let rows = &workspace.outputs[first..][..times.len() * padded_size];
            let rows = View::from_slice(rows, &[times.len(), padded_size])?;
            let target = output.reborrow().select(1, sequence)?.narrow(0, times)?;
            copy(self.isa, rows.narrow(1, 0..self.layer.size)?, target)?;
        }
        Ok(())
    }

    /// Writes the rows past each sequence's end. They are zeros, but for the last state and an LSTM's
    /// last cell, which are zeros only if the sequence is empty.
    fn write_final_rows(
        &self,
        workspace: &Workspace<'_>,
        output: &mut ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let row_count = output.shape()[0];
        let last_state_row = row_count - FINAL_ROWS;
        let last_cell_row = last_state_row + 1;
        for (sequence, &length) in self.lengths.iter().enumerate() {
            let mut rows = output.reborrow().select(1, sequence)?;
            rows.reborrow().narrow(0, length..row_count)?.fill(0.0);
            if length == 0 {
                continue;
            }

            let first = sequence * padded_size(self.layer);
            let state = &workspace.states[first..][..self.layer.size];
            copy(self.isa, state.into(), rows.reborrow().select(0, last_state_row)?)?;
            if self.layer.cell.is_lstm() {
                let cell = &workspace.cells[first..][..self.layer.size];
                copy(self.isa, cell.into(), rows.select(0, last_cell_row)?)?;
            }
        }
        Ok(())
    }

    /// The sequences that are long enough to have this step.
    fn unfinished(&self, step: usize) -> impl Iterator<Item = usize> {
        (0..self.lengths.len()).filter(move |&sequence| step < self.lengths[sequence])
    }

    /// The positions in a sequence that some steps read and write. The sequence has the first step.
    fn times(&self, steps: &Range<usize>, sequence: usize) -> Range<usize> {
        let length = self.lengths[sequence];
        let end = steps.end.min(length);
        if self.direction.is_backward {
            length - end..length - steps.start
        } else {
            steps.start..end
        }
    }

    /// The row of a chunk's inputs and outputs that belongs to one of its `steps` and a sequence.
    fn chunk_row(&self, steps: &Range<usize>, step: usize, sequence: usize) -> usize {
        let time = self.times(&(step..step + 1), sequence).start;
        sequence * steps.len() + time - self.times(steps, sequence).start
    }
}

/// The elements of one row, in a slice of rows that have `len` each.
fn row(index: usize, len: usize) -> Range<usize> {
    index * len..(index + 1) * len
}
