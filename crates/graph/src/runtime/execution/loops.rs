//! Runs a loop's body, one iteration at a time.
//!
//! The body takes `iteration, condition, carried.., fixed..`, and a seed after those if it draws
//! random numbers. It gives `condition, carried.., stacked..`. The loop's node takes the same as the
//! body, with the trip count in place of the iteration.

use bandwise_ops::dynamic::cast;
use bandwise_ops::random::mix;
use bandwise_simd::Isa;
use bandwise_storage::Element;
use bandwise_tensor::{AnyTensor, Tensor};
use bandwise_view::DynViewMut;

use super::{Argument, Execution};
use crate::error::{Fault, Result, ensure, fail};
use crate::ir::{Dim, Graph, Port, SourceNode};
use crate::passes::segment::{Known, Request};
use crate::runtime::routine::Routine;

// Positions among the body's inputs.
const ITERATION_INPUT: usize = 0;
const CONDITION_INPUT: usize = 1;
const FIRST_CARRIED_INPUT: usize = 2;

// Positions among the body's outputs.
const CONDITION_OUTPUT: usize = 0;
const FIRST_CARRIED_OUTPUT: usize = 1;

/// The trip count of a loop that only its condition ends. PyTorch writes a `while` loop with it.
const UNBOUNDED: i64 = i64::MAX;

const NEVER_ENDS: &str = "it can never end: it has no trip count, and its condition holds and reads \
                          nothing that changes from one iteration to the next";

/// A loop between two iterations.
struct LoopState {
    /// The body's first inputs in its next iteration: the iteration's number, and the condition.
    controls: [AnyTensor; FIRST_CARRIED_INPUT],
    /// The values that are carried from one iteration to the next. One is `None` only from when an
    /// iteration overwrites it until that iteration ends.
    carried: Vec<Option<AnyTensor>>,
    /// The body's last inputs: the fixed values, and the iteration's seed if it has one.
    fixed: Vec<AnyTensor>,
    /// For each stacked output, its tensor from each iteration so far.
    stacks: Vec<Vec<AnyTensor>>,
    trip_count: i64,
    /// Whether a false condition ends the loop.
    obeys_condition: bool,
    /// The seed that each iteration's own is derived from, if the body draws random numbers.
    seed: Option<u64>,
}

impl LoopState {
    /// The state before the first iteration. Of the node's inputs, only the trip count and the
    /// condition may be left out.
    fn new(
        body: &Graph,
        carried: usize,
        mut node_inputs: Vec<Option<AnyTensor>>,
    ) -> Result<Self, Fault> {
        let trip_count = match &node_inputs[ITERATION_INPUT] {
            Some(count) => scalar("trip count", count)?,
            None => UNBOUNDED,
        };
        // Without a trip count, only the body's condition can end the loop, so it counts even if
        // the node is given no first condition.
        let obeys_condition = node_inputs[CONDITION_INPUT].is_some() || trip_count == UNBOUNDED;

        let condition = node_inputs[CONDITION_INPUT].take();
        let controls =
            [Tensor::scalar(0i64).into(), condition.unwrap_or_else(|| Tensor::scalar(true).into())];
        let fixed = node_inputs.split_off(FIRST_CARRIED_INPUT + carried);
        let fixed: Vec<AnyTensor> = fixed.into_iter().flatten().collect();
        let stacks = vec![Vec::new(); body.outputs.len() - FIRST_CARRIED_OUTPUT - carried];
        let carried = node_inputs.split_off(FIRST_CARRIED_INPUT);

        let seed =
            if body.is_seeded { Some(scalar("seed", &fixed[fixed.len() - 1])?) } else { None };
        Ok(Self { controls, carried, fixed, stacks, trip_count, obeys_condition, seed })
    }

    /// Whether the condition lets the loop go on to this iteration. A loop that can never end is
    /// an error.
    fn continues(&self, body: &Graph, iteration: i64) -> Result<bool, Fault> {
        if self.obeys_condition && !scalar::<bool>("condition", &self.controls[CONDITION_INPUT])? {
            return Ok(false);
        }
        // If the second iteration is reached, the body has once left the condition true. Unless
        // the condition can change, the body will leave it true for ever.
        if iteration == 1 && self.trip_count == UNBOUNDED {
            ensure!(condition_can_change(body, self.carried.len()), "{NEVER_ENDS}");
        }
        Ok(true)
    }

    /// Gives the body's inputs the number and the seed of an iteration.
    fn begin(&mut self, iteration: i64) {
        self.controls[ITERATION_INPUT] = Tensor::scalar(iteration).into();
        if let Some(seed) = self.seed {
            let last = self.fixed.len() - 1;
            self.fixed[last] = Tensor::scalar(mix(seed, iteration as u64)).into();
        }
    }

    /// The body's inputs. Its outputs may take over the memory of the carried ones.
    fn arguments(&mut self) -> Vec<Argument<'_>> {
        let controls = self.controls.iter().map(Argument::Shared);
        let fixed = self.fixed.iter().map(Argument::Shared);
        let carried = self
            .carried
            .iter_mut()
            .map(|tensor| Argument::Carried { tensor, may_outlast_run: false });
        controls.chain(carried).chain(fixed).collect()
    }

    /// Takes an iteration's outputs: the next condition and carried values, and then those to stack.
    fn end(&mut self, outputs: Vec<AnyTensor>) {
        let mut outputs = outputs.into_iter();
        self.controls[CONDITION_INPUT] = outputs.next().expect("a body gives a condition");
        for (carried, output) in self.carried.iter_mut().zip(&mut outputs) {
            *carried = Some(output);
        }
        for (stack, output) in self.stacks.iter_mut().zip(outputs) {
            stack.push(output);
        }
    }
}

impl Execution<'_, '_> {
    /// Runs a loop that carries this many values, and returns the outputs of its node.
    pub(super) fn run_loop(
        &mut self,
        node: &SourceNode,
        node_inputs: Vec<Option<AnyTensor>>,
        body: &Routine,
        carried: usize,
    ) -> Result<Vec<AnyTensor>> {
        let blame = |fault| node.blame(fault);
        let mut state = LoopState::new(&body.graph, carried, node_inputs).map_err(blame)?;

        for iteration in 0..state.trip_count {
            if !state.continues(&body.graph, iteration).map_err(blame)? {
                break;
            }
            state.begin(iteration);
            let outputs = self.of_loop_body(body, state.arguments()).run(None)?;
            state.end(outputs);
        }
        self.loop_outputs(body, state).map_err(blame)
    }

    /// The tensors of a node's inputs, with `None` for each that is left out.
    pub(super) fn input_tensors(&self, node: &SourceNode) -> Result<Vec<Option<AnyTensor>>, Fault> {
        let mut tensors = Vec::with_capacity(node.inputs.len());
        for &input in &node.inputs {
            match input {
                Some(value) => tensors.push(Some(self.tensor(value).ok_or(Fault::NeedsData)?)),
                None => tensors.push(None),
            }
        }
        Ok(tensors)
    }

    /// The outputs of a loop that has ended: the carried values, and then the stacks.
    fn loop_outputs(&self, body: &Routine, state: LoopState) -> Result<Vec<AnyTensor>, Fault> {
        let LoopState { controls, carried, fixed, stacks, .. } = state;
        let mut outputs: Vec<AnyTensor> = carried.into_iter().flatten().collect();
        let inputs = [&controls[..], &outputs, &fixed].concat();
        let first_stacked_output = FIRST_CARRIED_OUTPUT + outputs.len();
        for (index, stack) in stacks.into_iter().enumerate() {
            if stack.is_empty() {
                outputs.push(self.empty_stack(body, &inputs, first_stacked_output + index)?);
            } else {
                outputs.push(stacked(stack)?);
            }
        }
        Ok(outputs)
    }

    /// The stack of one of the body's outputs after no iterations. Its first axis is empty. The other
    /// axes are what a first iteration would give, or if that cannot be told, what the body declares.
    fn empty_stack(
        &self,
        body: &Routine,
        inputs: &[AnyTensor],
        output: usize,
    ) -> Result<AnyTensor, Fault> {
        let (port, _) = &body.graph.outputs[output];
        let mut shape =
            self.compiled_shape(body, inputs, output).unwrap_or_else(|| declared_shape(port));
        let iterations = 0;
        shape.insert(0, iterations);
        Ok(AnyTensor::zeros(port.element_type(), &shape)?)
    }

    /// The shape of one of the body's outputs for these inputs, if compiling the body tells it.
    fn compiled_shape(
        &self,
        body: &Routine,
        inputs: &[AnyTensor],
        output: usize,
    ) -> Option<Vec<usize>> {
        let known =
            |value| body.input_position(value).map(|position| Known::Data(inputs[position].view()));
        let request = Request {
            rest: &body.whole,
            known: &known,
            is_carried: &|_| false,
            output_layouts: None,
            workers: self.context.workers,
            is_first: false,
        };
        let segment = body.segment(self.context.plans, self.context.target, request).ok()?;
        let position = segment.delivered.binary_search(&output).ok()?;
        Some(segment.executable.outputs[position].layout.shape().to_vec())
    }
}

/// A port's declared shape, with 0 for each size that is not fixed. A port that declares no shape
/// is taken to be a scalar.
fn declared_shape(port: &Port) -> Vec<usize> {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => *size,
        Dim::Named(_) | Dim::Any => 0,
    };
    match port.shape() {
        Some(dims) => dims.iter().map(size).collect(),
        None => Vec::new(),
    }
}

/// The one element of a tensor. `role` is what an error calls the tensor.
fn scalar<T: Element>(role: &str, tensor: &AnyTensor) -> Result<T, Fault> {
    match tensor.typed::<T>()?.to_vec()[..] {
        [value] => Ok(value),
        _ => fail!("its {role} has shape {:?}, but must be a scalar", tensor.shape()),
    }
}

/// Whether a body's condition depends on the iteration's number, on random numbers, or on a carried
/// value that the body does not just hand on.
fn condition_can_change(body: &Graph, carried: usize) -> bool {
    let mut can_change = vec![false; body.types.len()];
    let (_, iteration) = body.inputs[ITERATION_INPUT];
    can_change[iteration] = true;
    if body.is_seeded {
        let (_, seed) = body.inputs[body.inputs.len() - 1];
        can_change[seed] = true;
    }
    for index in 0..carried {
        let (_, taken) = body.inputs[FIRST_CARRIED_INPUT + index];
        let (_, given) = body.outputs[FIRST_CARRIED_OUTPUT + index];
        can_change[taken] = taken != given;
    }

    // A node's outputs can change if its inputs can, or the condition of a branch that it lies in.
    for node in &body.nodes {
        let has_changing_input = node.inputs.iter().flatten().any(|&input| can_change[input]);
        let has_changing_guard = body.guards_of(node).any(|guard| can_change[guard.condition]);
        if has_changing_input || has_changing_guard {
            for &output in &node.outputs {
                can_change[output] = true;
            }
        }
    }
    let (_, condition) = body.outputs[CONDITION_OUTPUT];
    can_change[condition]
}

/// Stacks one tensor from each iteration along a new first axis. There must be at least one.
fn stacked(parts: Vec<AnyTensor>) -> Result<AnyTensor, Fault> {
    let part_shape = parts[0].shape().to_vec();
    let mut shape = vec![parts.len()];
    shape.extend(&part_shape);
    let mut whole = AnyTensor::zeros(parts[0].element_type(), &shape)?;

    for (iteration, part) in parts.into_iter().enumerate() {
        ensure!(
            part.shape() == part_shape,
            "iteration {iteration} gives {:?} to stack, but the first gave {part_shape:?}",
            part.shape()
        );
        let slot = DynViewMut::from(whole.view_mut())
            .crop(|axis, len| if axis == 0 { iteration..iteration + 1 } else { 0..len });
        // A cast to the same type is a copy.
        cast(Isa::best(), part.view().into(), slot)?;
    }
    Ok(whole)
}
