//! The part of a recurrent layer that must go step by step.

use bandwise_matmul::{Packed, Product, scratch_len};
use bandwise_simd::Isa;
use bandwise_view::{View, ViewMut};

use super::*;

const NAME: &str = "recurrent";

/// The function of a recurrent layer's gate.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Gate {
    /// An activation.
    Activation(Activation),
    /// `alpha * x + beta`, of `[alpha, beta]`.
    Affine([f32; 2]),
    /// `alpha * tanh(beta * x)`, of `[alpha, beta]`.
    ScaledTanh([f32; 2]),
    /// `x` where it is above this threshold, and else zero.
    ThresholdedRelu(f32),
    /// `x / (1 + |x|)`.
    Softsign,
}

impl Gate {
    fn apply(self, isa: Isa, values: &mut [f32]) {
        fn each(values: &mut [f32], function: impl Fn(f32) -> f32) {
            values.iter_mut().for_each(|x| *x = function(*x));
        }
        match self {
            Self::Activation(activation) => activation.apply_in_place(isa, values),
            Self::Affine([alpha, beta]) => each(values, |x| alpha * x + beta),
            Self::ScaledTanh([alpha, beta]) => {
                each(values, |x| beta * x);
                Activation::Tanh.apply_in_place(isa, values);
                each(values, |x| alpha * x);
            }
            Self::ThresholdedRelu(threshold) => {
                each(values, |x| if x > threshold { x } else { 0.0 })
            }
            Self::Softsign => each(values, |x| x / (1.0 + x.abs())),
        }
    }
}

/// What one step of a recurrent layer computes. The equations and the order of the gates are ONNX's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cell {
    /// One gate, with one function.
    Simple,
    /// Update, reset and hidden gates, with two functions. The state is reset before its product.
    Gru,
    /// The same, but the product is reset, as in PyTorch.
    GruResetAfter,
    /// Input, output, forget and cell gates, with three functions.
    Lstm,
    /// The same, but the forget gate is one minus the input gate.
    CoupledLstm,
}

#[doc(hidden)]
impl Cell {
    /// How many gates it has, and how many functions.
    pub fn counts(self) -> [usize; 2] {
        match self {
            Self::Simple => [1, 1],
            Self::Gru | Self::GruResetAfter => [3, 2],
            Self::Lstm | Self::CoupledLstm => [4, 3],
        }
    }

    /// Packs one direction's `[gates * size, size]`: all that multiplies the state as it is, and
    /// then whatever multiplies it after a reset.
    pub fn pack(self, weights: View<'_, f32>) -> Result<Vec<Packed<f32>>, Error> {
        let (rows, size) = (weights.shape()[0], weights.shape()[1]);
        let cut = if self == Self::Gru { rows.saturating_sub(size) } else { rows };
        let pack = |rows| {
            Packed::new(weights.clone().narrow(0, rows)?.transpose(0, 1)?)
                .map_err(|it| Error::invalid(NAME, it))
        };
        [0..cut, cut..rows].into_iter().filter(|rows| !rows.is_empty()).map(pack).collect()
    }
}

/// Its output is `[steps + 2, directions, batch, size]`: each step's state, the last state, and an
/// LSTM's last cell. Workers share directions and sequences. Its inputs have four axes too:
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
    pub cell: Cell,
    /// For each direction, whether it runs backwards, and its functions.
    pub directions: Vec<(bool, Vec<Gate>)>,
    /// The bound on what a gate's function is given.
    pub clip: Option<f32>,
    /// For each direction, from [`Cell::pack`].
    pub packed: Option<Arc<[Vec<Packed<f32>>]>>,
    pub size: usize,
}

impl Recurrent {
    fn width(&self) -> usize {
        self.cell.counts()[0] * self.size
    }
}

impl Stage for Recurrent {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if matches!(axis, 1 | 2) { outputs } else { WHOLE_AXIS }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        matches!(axis, 1 | 2).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let (gates, weights) =
            (self.cell.counts()[0] as f64, self.width() as f64 * self.size as f64);
        let each = Load::new().activations(gates + 1.0).operations(4.0 * gates);
        // Each step reads the weights again, which bounds a small batch.
        let products = weights * size[0] as f64 * size[1] as f64 * (size[2] as f64).max(4.0);
        each.for_each(size).multiply_adds(products)
    }

    fn scratch_bytes(&self, size: &[usize], _: Operands) -> usize {
        let rows = size[2] * (2 * self.width() + 3 * self.size);
        (rows + self.width() + 3 * self.size + scratch_len(size[2], self.size, self.width()))
            * size_of::<f32>()
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (mut output, scratch) = (call.output::<f32>()?, call.scratch());
        let steps = output.shape()[0] - 2;
        let length = |&length: &i64| {
            let outside = || {
                Error::invalid(
                    NAME,
                    format_args!("a sequence of {length} does not fit {steps} steps"),
                )
            };
            usize::try_from(length).ok().filter(|&length| length <= steps).ok_or_else(outside)
        };
        let lengths = call.input::<i64>(2)?.iter().map(length).collect::<Result<Vec<_>, _>>()?;
        for (at, direction) in call.region()[1].clone().enumerate() {
            let own =
                |input| -> Result<View<'_, f32>, Error> { Ok(call.input(input)?.select(1, at)?) };
            let weights = match &self.packed {
                Some(packed) => &packed[direction],
                None => {
                    let weights = own(4)?.to_vec();
                    &self.cell.pack(View::from_slice(&weights, &[self.width(), self.size])?)?
                }
            };
            let (is_backward, functions) = &self.directions[direction];
            let pass = Pass {
                layer: self,
                isa: call.isa(),
                functions,
                weights,
                lengths: &lengths,
                is_backward: *is_backward,
            };
            pass.run([own(0)?, own(1)?, own(3)?], output.reborrow().select(1, at)?, scratch)?;
        }
        Ok(())
    }
}

/// One direction of some sequences.
struct Pass<'a> {
    layer: &'a Recurrent,
    isa: Isa,
    functions: &'a [Gate],
    weights: &'a [Packed<f32>],
    lengths: &'a [usize],
    is_backward: bool,
}

/// Applies a function to each element of `target` and the same element of two others.
#[inline(always)]
fn update(target: &mut [f32], [one, other]: [&[f32]; 2], function: impl Fn(f32, f32, f32) -> f32) {
    target.iter_mut().zip(one.iter().zip(other)).for_each(|(x, (&a, &b))| *x = function(*x, a, b));
}

impl Pass<'_> {
    fn run(
        &self,
        [inputs, first, parameters]: [View<'_, f32>; 3],
        mut output: ViewMut<'_, f32>,
        mut scratch: &mut [f32],
    ) -> Result<(), Error> {
        let (isa, size, width, batch) =
            (self.isa, self.layer.size, self.layer.width(), self.lengths.len());
        let lens = [batch * width, batch * width, 2 * batch * size, batch * size, parameters.len()];
        let [given, sums, both, spare, own] =
            lens.map(|len| scratch.split_off_mut(..len).unwrap_or_default());
        bandwise_ops::copy(isa, first, ViewMut::from_slice(both, &[2, batch, size])?)?;
        bandwise_ops::copy(isa, parameters.clone(), ViewMut::from_slice(own, parameters.shape())?)?;
        let ((states, cells), (bias, peepholes)) =
            (both.split_at_mut(batch * size), own.split_at(width));
        let mut multiply = |part: usize, left: &[f32], sums: &mut [f32], first: usize| {
            let columns = first..first + self.weights[part].shape()[1];
            let product =
                Product::new(View::from_slice(left, &[batch, size])?, &self.weights[part]);
            let target = ViewMut::from_slice(sums, &[batch, width])?.narrow(1, columns.clone())?;
            product
                .bias(&bias[columns])
                .compute(isa, target, scratch)
                .map_err(|it| Error::invalid(NAME, it))
        };
        let steps = output.shape()[0] - 2;
        for (row, &length) in self.lengths.iter().enumerate() {
            output.reborrow().select(1, row)?.narrow(0, length..steps + 2)?.fill(0.0);
        }
        for step in 0..self.lengths.iter().copied().max().unwrap_or(0) {
            let active = || (0..batch).filter(|&row| step < self.lengths[row]);
            let time =
                |row: usize| if self.is_backward { self.lengths[row] - 1 - step } else { step };
            let (narrow, wide) =
                (|row| row * size..(row + 1) * size, |row| row * width..(row + 1) * width);
            multiply(0, states, sums, 0)?;
            for row in active() {
                let input = inputs.clone().select(0, time(row))?.select(0, row)?;
                bandwise_ops::copy(isa, input, ViewMut::from(&mut given[wide(row)]))?;
                let (given, sums) = (&given[wide(row)], &mut sums[wide(row)]);
                match self.layer.cell {
                    Cell::Simple => {
                        self.gate(0, sums, given);
                        states[narrow(row)].copy_from_slice(sums);
                    }
                    Cell::Gru | Cell::GruResetAfter => {
                        self.gate(0, &mut sums[..2 * size], given);
                        update(
                            &mut spare[narrow(row)],
                            [&sums[size..], &states[narrow(row)]],
                            |_, reset, it| reset * it,
                        );
                    }
                    Cell::Lstm | Cell::CoupledLstm => {
                        self.lstm(
                            sums,
                            [given, peepholes],
                            [&mut states[narrow(row)], &mut cells[narrow(row)]],
                        );
                    }
                }
            }
            if self.layer.cell == Cell::Gru {
                multiply(1, spare, sums, 2 * size)?;
            }
            for row in active() {
                if matches!(self.layer.cell, Cell::Gru | Cell::GruResetAfter) {
                    self.gru(&mut sums[wide(row)], &given[wide(row)], &mut states[narrow(row)]);
                }
                let mut write = |time: usize, values: &[f32]| {
                    bandwise_ops::copy(
                        isa,
                        values.into(),
                        output.reborrow().select(0, time)?.select(0, row)?,
                    )
                };
                write(time(row), &states[narrow(row)])?;
                if step + 1 == self.lengths[row] {
                    write(steps, &states[narrow(row)])?;
                    write(steps + 1, &cells[narrow(row)])?;
                }
            }
        }
        Ok(())
    }

    /// Adds the input's part to some sums, and applies one of the functions.
    fn gate(&self, function: usize, sums: &mut [f32], given: &[f32]) {
        sums.iter_mut().zip(given).for_each(|(sum, given)| *sum += given);
        if let Some(clip) = self.layer.clip {
            Activation::Clamp { min: -clip, max: clip }.apply_in_place(self.isa, sums);
        }
        self.functions[function].apply(self.isa, sums);
    }

    /// What follows the update and reset gates.
    fn gru(&self, sums: &mut [f32], given: &[f32], state: &mut [f32]) {
        let size = state.len();
        let (gates, hidden) = sums.split_at_mut(2 * size);
        if self.layer.cell == Cell::GruResetAfter {
            hidden.iter_mut().zip(&gates[size..]).for_each(|(sum, reset)| *sum *= reset);
        }
        self.gate(1, hidden, &given[2 * size..]);
        update(state, [gates, hidden], |old, kept, new| (1.0 - kept) * new + kept * old);
    }

    fn lstm(
        &self,
        mut sums: &mut [f32],
        [given, peepholes]: [&[f32]; 2],
        [state, cell]: [&mut [f32]; 2],
    ) {
        let size = state.len();
        let [input, output, forget, new] =
            [(); 4].map(|()| sums.split_off_mut(..size).unwrap_or_default());
        let open = |gate: usize, sums: &mut [f32], cell: &[f32]| {
            let peephole = peepholes.get(gate * size..).unwrap_or_default();
            update(sums, [peephole, cell], |sum, weight, cell| sum + weight * cell);
            self.gate(0, sums, &given[gate * size..]);
        };
        open(0, input, cell);
        match self.layer.cell {
            Cell::CoupledLstm => update(forget, [input, input], |_, input, _| 1.0 - input),
            _ => open(2, forget, cell),
        }
        self.gate(1, new, &given[3 * size..]);
        new.iter_mut().zip(&*input).for_each(|(new, input)| *new *= input);
        update(cell, [forget, new], |old, kept, new| kept * old + new);
        open(1, output, cell);
        state.copy_from_slice(cell);
        self.functions[2].apply(self.isa, state);
        state.iter_mut().zip(&*output).for_each(|(state, output)| *state *= output);
    }
}
