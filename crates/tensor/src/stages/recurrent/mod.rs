//! The part of a recurrent layer that must go step by step.
//!
//! The input's products with its weights do not depend on the state, so the caller computes them
//! beforehand, for all steps at once.

mod cell;
mod equations;
mod time_loop;

use std::ops::Range;
use std::sync::Arc;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_matmul::{Packed, scratch_len};
use bandwise_view::View;

pub use self::cell::{Cell, Gate};
use self::time_loop::{TimeLoop, workspace_len};

const NAME: &str = "recurrent";

// The axes of the output and of every input.
const TIME: usize = 0;
const DIRECTIONS: usize = 1;
const BATCH: usize = 2;

// The positions of the stage's inputs.
const INPUT_PRODUCTS: usize = 0;
const INITIAL_STATE: usize = 1;
const LENGTHS: usize = 2;
const PARAMETERS: usize = 3;
const WEIGHTS: usize = 4;

/// The rows of the output that follow the steps: the last state and the last cell.
const FINAL_ROWS: usize = 2;

/// Each step reads the weights again, so a smaller batch is priced as one of this size.
const MIN_PRICED_BATCH: f64 = 4.0;

/// About how many simple operations one element of a gate takes, besides its activation.
const OPERATIONS_PER_GATE: f64 = 4.0;

/// The time steps of an RNN, a GRU or an LSTM. Workers share the directions and the sequences.
///
/// Its output is `[steps + 2, directions, batch, size]`: each step's state, the last state, and an
/// LSTM's last cell. Its inputs have four axes too:
///
/// | Input | Shape |
/// |---|---|
/// | The input's products, with their biases | `[steps, directions, batch, gates * size]` |
/// | The first state, and the first cell | `[2, directions, batch, size]` |
/// | The sequences' lengths, as `i64` | `[1, 1, batch, 1]` |
/// | The state's biases, and then any peepholes | `[1, directions, 1, ..]` |
/// | The state's weights, unless they are packed | `[1, directions, 1, gates * size * size]` |
#[derive(Debug)]
pub struct Recurrent {
    /// What one step computes.
    pub cell: Cell,
    /// The layer's one or two directions.
    pub directions: Vec<RecurrentDirection>,
    /// The largest magnitude that a gate's function is given.
    pub clip: Option<f32>,
    /// The state's weights for each direction, from [`Cell::pack`], if they are constant.
    pub packed: Option<Arc<[Vec<Packed<f32>>]>>,
    /// The number of elements in a state.
    pub size: usize,
}

/// One direction of a [`Recurrent`] layer.
#[derive(Clone, Debug)]
pub struct RecurrentDirection {
    /// Whether this direction runs from the end of each sequence to its start.
    pub is_backward: bool,
    /// The functions of the gates, as many as [`Cell::function_count`] says.
    pub functions: Vec<Gate>,
}

impl Recurrent {
    /// The number of elements in all the gates of one sequence.
    fn gates_len(&self) -> usize {
        self.cell.gate_count() * self.size
    }

    /// Packs one direction's weights that arrive as an input.
    fn pack_runtime_weights(&self, weights: View<'_, f32>) -> Result<Vec<Packed<f32>>, Error> {
        let elements = weights.to_vec();
        let matrix = View::from_slice(&elements, &[self.gates_len(), self.size])?;
        self.cell.pack_with(matrix, Packed::new)
    }
}

/// Reads the length of each sequence, which must not exceed `steps`.
fn sequence_lengths(lengths: View<'_, i64>, steps: usize) -> Result<Vec<usize>, Error> {
    let check = |&length: &i64| match usize::try_from(length) {
        Ok(length) if length <= steps => Ok(length),
        _ => {
            let reason = format_args!("a sequence of {length} does not fit {steps} steps");
            Err(Error::invalid(NAME, reason))
        }
    };
    lengths.iter().map(check).collect()
}

impl Stage for Recurrent {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if matches!(axis, DIRECTIONS | BATCH) { outputs } else { WHOLE_AXIS }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        matches!(axis, DIRECTIONS | BATCH).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let gates = self.cell.gate_count() as f64;
        // Each gate has an activation, and one more is counted for an LSTM's cell.
        let activations = gates + 1.0;
        let one_element =
            Load::new().activations(activations).operations(OPERATIONS_PER_GATE * gates);

        let weights = self.gates_len() as f64 * self.size as f64;
        let batch = (size[BATCH] as f64).max(MIN_PRICED_BATCH);
        let multiply_adds = weights * size[TIME] as f64 * size[DIRECTIONS] as f64 * batch;
        one_element.for_each(size).multiply_adds(multiply_adds)
    }

    /// The scratch holds the loop's workspace, a dense copy of the parameters, and the products'
    /// own scratch.
    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        let sequences = size[BATCH];
        let workspace = workspace_len(self, sequences, size[TIME]);
        let bias_and_peepholes = self.gates_len() + 3 * self.size;
        let mut product = scratch_len(sequences, self.size, self.gates_len());
        if let Some(directions) = &self.packed {
            for matrix in directions.iter().flatten() {
                product = product.max(matrix.scratch_len(sequences, matrix.shape()[1]));
            }
        }
        (workspace + bias_and_peepholes + product) * size_of::<f32>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut output = call.output::<f32>()?;
        if output.is_empty() {
            return Ok(());
        }
        let scratch = call.scratch();
        let steps = output.shape()[TIME] - FINAL_ROWS;
        let lengths = sequence_lengths(call.input(LENGTHS)?, steps)?;

        for (index_in_region, direction) in call.region()[DIRECTIONS].clone().enumerate() {
            let input_for_direction = |input| -> Result<View<'_, f32>, Error> {
                Ok(call.input(input)?.select(DIRECTIONS, index_in_region)?)
            };
            let weights = match &self.packed {
                Some(packed) => &packed[direction],
                None => &self.pack_runtime_weights(input_for_direction(WEIGHTS)?)?,
            };
            let time_loop = TimeLoop {
                layer: self,
                direction: &self.directions[direction],
                isa: call.isa(),
                weights,
                lengths: &lengths,
                input_products: input_for_direction(INPUT_PRODUCTS)?,
                initial: input_for_direction(INITIAL_STATE)?,
                parameters: input_for_direction(PARAMETERS)?,
            };
            time_loop.run(output.reborrow().select(DIRECTIONS, index_in_region)?, scratch)?;
        }
        Ok(())
    }
}
