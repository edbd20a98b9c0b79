//! The elementwise equations of one time step.
//!
//! They take one vector of a state's elements through all the gates, in registers.

use bandwise_simd::{Kernel, LANES, Simd, Vector};

use super::cell::{Cell, Gate};

// The positions of the gates of an LSTM. The first three gates have peepholes, in the same order.
const INPUT_GATE: usize = 0;
const OUTPUT_GATE: usize = 1;
const FORGET_GATE: usize = 2;
const CELL_GATE: usize = 3;

// The positions of the gates of a GRU.
const UPDATE_GATE: usize = 0;
const RESET_GATE: usize = 1;
pub(super) const HIDDEN_GATE: usize = 2;

/// The position of the one gate of a plain RNN.
const ONLY_GATE: usize = 0;

// The positions of a direction's functions, which ONNX calls `f`, `g` and `h`.
const GATE_FUNCTION: usize = 0;
const CANDIDATE_FUNCTION: usize = 1;
const OUTPUT_FUNCTION: usize = 2;

/// The parameters of one direction's equations.
pub(super) struct Equations<'a> {
    pub(super) cell: Cell,
    /// The number of elements in a state.
    pub(super) size: usize,
    pub(super) functions: &'a [Gate],
    pub(super) clip: Option<f32>,
    /// The weights by which an LSTM's gates see its cell.
    pub(super) peepholes: Option<&'a [f32]>,
}

/// The part of a time step that a [`Step`] computes.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// Multiplies the state by the reset gate. Only [`Cell::Gru`] has this phase, which comes before
    /// the product for its hidden gate.
    Reset,
    /// Updates the state, and an LSTM's cell.
    Update,
}

/// One phase of a time step of one sequence.
///
/// The slices that it writes are padded to whole vectors. Their padding means nothing.
pub(super) struct Step<'a> {
    pub(super) equations: &'a Equations<'a>,
    pub(super) phase: Phase,
    /// The input's products with their biases, for one gate after another.
    pub(super) inputs: &'a [f32],
    /// The state's products with their biases, for one gate after another.
    pub(super) sums: &'a [f32],
    pub(super) state: &'a mut [f32],
    /// An LSTM's cell, or the result of a GRU's [`Phase::Reset`].
    pub(super) cell: &'a mut [f32],
}

impl Kernel for Step<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { equations, phase, inputs, sums, state, cell } = self;
        for first in (0..equations.size).step_by(LANES) {
            let gates = Gates { simd, equations, inputs, sums, first };
            let state = &mut state[first..];
            let cell = &mut cell[first..];
            match (phase, equations.cell) {
                (Phase::Reset, _) => {
                    let reset_gate = gates.activate(GATE_FUNCTION, gates.total(RESET_GATE));
                    (reset_gate * simd.load(state)).store(cell);
                }
                (Phase::Update, Cell::Simple) => {
                    gates.activate(GATE_FUNCTION, gates.total(ONLY_GATE)).store(state);
                }
                (Phase::Update, Cell::Gru | Cell::GruResetAfter) => gates.update_gru(state),
                (Phase::Update, Cell::Lstm | Cell::CoupledLstm) => gates.update_cell(cell),
            }
        }

        // An LSTM's state waits for its cell. In a loop of its own, its chain of operations is short
        // enough for neighbouring vectors to overlap.
        if equations.cell.is_lstm() {
            for first in (0..equations.size).step_by(LANES) {
                let gates = Gates { simd, equations, inputs, sums, first };
                gates.lstm_state(simd.load(&cell[first..])).store(&mut state[first..]);
            }
        }
    }
}

/// What the gates are computed from, for one vector of a state's elements.
struct Gates<'a, S> {
    simd: S,
    equations: &'a Equations<'a>,
    inputs: &'a [f32],
    sums: &'a [f32],
    /// The index in the state of the vector's first element.
    first: usize,
}

impl<S: Simd> Gates<'_, S> {
    /// Updates the first vector of `state`.
    #[inline(always)]
    fn update_gru(&self, state: &mut [f32]) {
        let simd = self.simd;
        let kept_share = self.activate(GATE_FUNCTION, self.total(UPDATE_GATE));

        let mut hidden_sum = self.read(self.sums, HIDDEN_GATE);
        if self.equations.cell == Cell::GruResetAfter {
            hidden_sum = hidden_sum * self.activate(GATE_FUNCTION, self.total(RESET_GATE));
        }
        let hidden_total = hidden_sum + self.read(self.inputs, HIDDEN_GATE);
        let candidate = self.activate(CANDIDATE_FUNCTION, hidden_total);

        ((simd.splat(1.0) - kept_share) * candidate + kept_share * simd.load(state)).store(state);
    }

    /// Updates the first vector of an LSTM's `cell`.
    #[inline(always)]
    fn update_cell(&self, cell: &mut [f32]) {
        let simd = self.simd;
        let old_cell = simd.load(cell);
        let input_gate = self.lstm_gate(INPUT_GATE, old_cell);
        let forget_gate = if self.equations.cell == Cell::CoupledLstm {
            simd.splat(1.0) - input_gate
        } else {
            self.lstm_gate(FORGET_GATE, old_cell)
        };
        let candidate = self.activate(CANDIDATE_FUNCTION, self.total(CELL_GATE));
        let new_cell = forget_gate * old_cell + candidate * input_gate;
        new_cell.store(cell);
    }

    /// An LSTM's new state. Unlike the other gates, the output gate sees the new cell.
    #[inline(always)]
    fn lstm_state(&self, new_cell: S::F32) -> S::F32 {
        let output_gate = self.lstm_gate(OUTPUT_GATE, new_cell);
        let output = self.equations.functions[OUTPUT_FUNCTION].apply(self.simd, new_cell);
        output * output_gate
    }

    /// The value of one of an LSTM's first three gates.
    #[inline(always)]
    fn lstm_gate(&self, gate: usize, cell: S::F32) -> S::F32 {
        let mut sum = self.read(self.sums, gate);
        if let Some(peepholes) = self.equations.peepholes {
            sum = sum + self.read(peepholes, gate) * cell;
        }
        self.activate(GATE_FUNCTION, sum + self.read(self.inputs, gate))
    }

    /// The sum of the state's product and the input's, for one gate.
    #[inline(always)]
    fn total(&self, gate: usize) -> S::F32 {
        self.read(self.sums, gate) + self.read(self.inputs, gate)
    }

    /// Clips a gate's total, and applies one of the functions.
    #[inline(always)]
    fn activate(&self, function: usize, mut total: S::F32) -> S::F32 {
        if let Some(clip) = self.equations.clip {
            total = total.at_least(self.simd.splat(-clip)).at_most(self.simd.splat(clip));
        }
        self.equations.functions[function].apply(self.simd, total)
    }

    /// Reads one gate's vector from `values`, which hold one gate after another. Lanes beyond the
    /// state's end get whatever follows the gate.
    #[inline(always)]
    fn read(&self, values: &[f32], gate: usize) -> S::F32 {
        let values = &values[gate * self.equations.size + self.first..];
        if values.len() >= LANES { self.simd.load(values) } else { self.simd.load_partial(values) }
    }
}
