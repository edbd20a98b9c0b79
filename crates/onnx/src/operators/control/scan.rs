//! Scan, as a loop that takes one slice of each scanned input in each iteration.

use bandwise_graph::{Op, Value};

use super::loops::{LoopInputs, add_loop};
use super::subgraph::{SubgraphOutputs, add_loop_body, translate_body};
use crate::body::Body;
use crate::context::ImportContext;
use crate::error::{Result, invalid};
use crate::node::{Node, to_axis};
use crate::recipe::{Recipe, recipe};

/// Scan, from opset 8.
///
/// In opset 8 itself, the first input is the lengths of the sequences, which is not supported, and
/// every other input and output has a batch axis first. An outer loop then runs over the batch.
pub(in crate::operators) fn scan(node: &mut Node) -> Result<Recipe> {
    let is_batched = node.opset < 9;
    let input_directions = if is_batched { "directions" } else { "scan_input_directions" };
    let scan = Scan {
        body: translate_body(node, "body")?,
        scanned_count: node.required("num_scan_inputs", Node::size)?,
        input_axes: ScanAxes::read(node, "scan_input_axes", input_directions)?,
        output_axes: ScanAxes::read(node, "scan_output_axes", "scan_output_directions")?,
    };
    if !is_batched {
        return recipe(move |context| scan.add(context, context.inputs_from(0)?));
    }

    // The batched form takes the lengths of its sequences before its other inputs.
    const SEQUENCE_LENGTHS: usize = 0;
    if node.has_input(SEQUENCE_LENGTHS) {
        node.report_unsupported("sequence_lens");
    }
    recipe(move |context| {
        let batches = context.inputs_from(SEQUENCE_LENGTHS + 1)?;
        add_scan_loop(context, &[], &batches, |inner, items| {
            Ok(SubgraphOutputs::without_shapes(scan.add(inner, items)?))
        })
    })
}

/// A Scan without a batch axis.
struct Scan {
    body: Body,
    /// The number of scanned inputs. They come last, after the states.
    scanned_count: usize,
    input_axes: ScanAxes,
    output_axes: ScanAxes,
}

impl Scan {
    /// Adds the scan, and returns the last states followed by the stacked outputs.
    fn add(self, context: &mut ImportContext, mut inputs: Vec<Value>) -> Result<Vec<Value>> {
        if self.scanned_count == 0 || self.scanned_count > inputs.len() {
            invalid!("it cannot scan {} of {} inputs", self.scanned_count, inputs.len());
        }
        let state_count = inputs.len() - self.scanned_count;
        let (states, scanned) = inputs.split_at_mut(state_count);

        self.input_axes.move_to_front(context, scanned)?;
        let mut results = add_scan_loop(context, states, scanned, |inner, body_inputs| {
            add_loop_body(inner, self.body, &body_inputs, state_count)
        })?;
        self.output_axes.move_from_front(context, &mut results[state_count..])?;
        Ok(results)
    }
}

/// Adds a loop that carries `states`, and runs forwards along the first axis of each of `scanned`.
///
/// `add_step` gets the states, followed by one slice of each scanned value. It returns the next
/// states, followed by the values that are to be stacked.
fn add_scan_loop(
    context: &mut ImportContext,
    states: &[Value],
    scanned: &[Value],
    add_step: impl FnOnce(&mut ImportContext, Vec<Value>) -> Result<SubgraphOutputs>,
) -> Result<Vec<Value>> {
    let length = common_length(context, scanned)?;
    let inputs = LoopInputs {
        max_iterations: Some(length),
        condition: None,
        carried: states,
        fixed: scanned,
    };
    add_loop(context, inputs, |inner, iteration| {
        let mut step_inputs = iteration.carried.to_vec();
        for &whole in iteration.fixed {
            step_inputs.push(inner.apply(Op::Gather { axis: 0 }, &[whole, iteration.number])?);
        }
        let mut outputs = add_step(inner, step_inputs)?;
        outputs.values.insert(0, iteration.condition);
        Ok(outputs)
    })
}

/// The size of the first axis of these values, with a check that it is the same for all of them.
///
/// The graph has no operation that asserts. So each value gives a matrix with that many rows and no
/// columns, and those can be concatenated only if their numbers of rows agree.
fn common_length(context: &mut ImportContext, values: &[Value]) -> Result<Value> {
    let mut empty_matrices = Vec::new();
    for &value in values {
        let rows = context.axis_size(value, 0)?;
        let columns = context.list(&[0i64])?;
        let shape = context.concat_lists(&[rows, columns])?;
        empty_matrices.push(context.full(shape, 0.0, shape)?);
    }
    let joined = context.apply(Op::Concat { axis: 1 }, &empty_matrices)?;
    context.axis_size(joined, 0)
}

/// How a Scan runs through each of its scanned inputs, or each of its stacked outputs.
struct ScanAxes {
    /// The axis of each value. An empty list means that every value uses its first axis.
    axes: Vec<i64>,
    /// The direction of each value, with 0 for forwards. An empty list means that all run forwards.
    directions: Vec<i64>,
}

impl ScanAxes {
    fn read(node: &mut Node, axes_name: &str, directions_name: &str) -> Result<Self> {
        let axes = node.ints(axes_name)?.unwrap_or_default();
        let directions = node.ints(directions_name)?.unwrap_or_default();
        Ok(Self { axes, directions })
    }

    /// Rearranges scanned inputs, so that each runs forwards along its first axis.
    fn move_to_front(&self, context: &mut ImportContext, values: &mut [Value]) -> Result<()> {
        self.check_count(values.len())?;
        for (position, value) in values.iter_mut().enumerate() {
            *value = context.apply(Op::MoveAxis { from: self.axis(position), to: 0 }, &[*value])?;
            if self.is_backward(position) {
                *value = reverse(context, *value, 0)?;
            }
        }
        Ok(())
    }

    /// Rearranges outputs that were stacked forwards along their first axes.
    fn move_from_front(&self, context: &mut ImportContext, values: &mut [Value]) -> Result<()> {
        self.check_count(values.len())?;
        for (position, value) in values.iter_mut().enumerate() {
            let axis = self.axis(position);
            *value = context.apply(Op::MoveAxis { from: 0, to: axis }, &[*value])?;
            if self.is_backward(position) {
                *value = reverse(context, *value, axis)?;
            }
        }
        Ok(())
    }

    fn check_count(&self, count: usize) -> Result<()> {
        let lists = [&self.axes, &self.directions];
        if lists.iter().any(|list| !list.is_empty() && list.len() != count) {
            invalid!("its axes and directions {lists:?} are not one for each of {count}");
        }
        Ok(())
    }

    fn axis(&self, position: usize) -> isize {
        self.axes.get(position).map_or(0, |&axis| to_axis(axis))
    }

    fn is_backward(&self, position: usize) -> bool {
        self.directions.get(position).is_some_and(|&direction| direction != 0)
    }
}

/// Reverses one axis of `x`, as the slice `[::-1]` does.
fn reverse(context: &mut ImportContext, x: Value, axis: isize) -> Result<Value> {
    let start = context.list(&[-1i64])?;
    let end = context.list(&[i64::MIN])?;
    let axis = context.list(&[axis as i64])?;
    let step = context.list(&[-1i64])?;
    context.apply(Op::Slice, &[x, start, end, axis, step])
}
