//! Short ways to add nodes to a graph whose shapes are known.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bandwise_band::{PadMode, Stage};
use bandwise_graph::op::{Custom, Reduce, Reduction};
use bandwise_graph::shaped::ShapedGraph;
use bandwise_graph::{Graph, Op, Options, Value};
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::Tensor;

use crate::error::Result;
use crate::node::Node;
use crate::stages::StageOperator;

/// A [`ShapedGraph`], with a method for each operation that training often adds to it.
pub(crate) struct Builder {
    shaped: ShapedGraph,
    /// The name that new nodes get.
    pub(crate) node_name: String,
}

impl Deref for Builder {
    type Target = ShapedGraph;

    fn deref(&self) -> &ShapedGraph {
        &self.shaped
    }
}

impl DerefMut for Builder {
    fn deref_mut(&mut self) -> &mut ShapedGraph {
        &mut self.shaped
    }
}

/// The index of an axis, which counts from the end if it is negative.
pub(crate) fn resolve_axis(axis: isize, rank: usize) -> usize {
    axis.rem_euclid(rank.max(1) as isize) as usize
}

// Starting and finishing a graph, and what is known of its values.
impl Builder {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(Self { shaped: ShapedGraph::new(options)?, node_name: String::new() })
    }

    pub(crate) fn finish(self) -> Graph {
        self.shaped.into_graph()
    }

    /// A copy of a value's shape, which can be kept while nodes are added.
    pub(crate) fn owned_shape(&self, value: Value) -> Vec<usize> {
        self.shape(value).to_vec()
    }

    pub(crate) fn rank(&self, value: Value) -> usize {
        self.shape(value).len()
    }

    pub(crate) fn element_count(&self, value: Value) -> usize {
        self.shape(value).iter().product()
    }

    pub(crate) fn type_of(&self, value: Value) -> ElementType {
        self.graph().element_type(value).expect("the value must belong to this graph")
    }

    /// The elements of a value, converted to `T`, or `None` if they depend on data rather than on
    /// constants and shapes.
    pub(crate) fn known_elements<T: Element>(&self, value: Value) -> Result<Option<Vec<T>>> {
        match self.known(value) {
            Some(tensor) => Ok(Some(tensor.cast(T::TYPE)?.into_typed::<T>()?.to_vec())),
            None if self.element_count(value) == 0 => Ok(Some(Vec::new())),
            None => Ok(None),
        }
    }

    /// The integers that an input of a node lists, or `None` if the input is left out. A list that
    /// depends on data is refused.
    pub(crate) fn listed_integers(&self, node: &Node, position: usize) -> Result<Option<Vec<i64>>> {
        let Some(input) = node.input(position) else {
            return Ok(None);
        };
        match self.known_elements(input)? {
            Some(integers) => Ok(Some(integers)),
            None => Err(node.refusal(format!("its input {position} depends on data"))),
        }
    }

    /// The axes that an input of a node lists, of a tensor of this rank. Negative ones are resolved.
    /// The result is `None` if the input is left out or lists no axis, which mean the same.
    pub(crate) fn listed_axes(
        &self,
        node: &Node,
        position: usize,
        rank: usize,
    ) -> Result<Option<Vec<usize>>> {
        match self.listed_integers(node, position)? {
            Some(axes) if !axes.is_empty() => {
                Ok(Some(axes.into_iter().map(|axis| resolve_axis(axis as isize, rank)).collect()))
            }
            _ => Ok(None),
        }
    }
}

// Nodes of any operator, and constants.
impl Builder {
    /// Adds a node, some of whose inputs may be left out, and returns all its outputs.
    pub(crate) fn add_node(&mut self, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        Ok(self.shaped.node(&self.node_name, op, inputs)?)
    }

    /// Adds a node, and returns its first output.
    pub(crate) fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.add_node(op.into(), &inputs)?[0])
    }

    /// Adds a node that runs one of this crate's stages, which has one output of `shape`.
    pub(crate) fn apply_stage(
        &mut self,
        stage: Arc<dyn Stage>,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<Value> {
        let [output] = self.add_stage(stage, inputs, shape)?;
        Ok(output)
    }

    /// Adds a node that runs one of this crate's stages, which has `N` outputs of `shape`.
    pub(crate) fn add_stage<const N: usize>(
        &mut self,
        stage: Arc<dyn Stage>,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<[Value; N]> {
        let operator = StageOperator { stage, output_count: N, output_shape: shape.to_vec() };
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        let outputs = self.add_node(Op::Custom(Custom::new(operator)), &inputs)?;
        Ok(std::array::from_fn(|position| outputs[position]))
    }

    pub(crate) fn scalar(&mut self, number: f32) -> Value {
        self.constant(Tensor::scalar(number).into())
    }

    /// A constant vector of `i64`. A number that is too large for that type becomes its maximum.
    pub(crate) fn integers(
        &mut self,
        numbers: impl IntoIterator<Item = impl TryInto<i64>>,
    ) -> Result<Value> {
        let numbers: Vec<i64> =
            numbers.into_iter().map(|number| number.try_into().unwrap_or(i64::MAX)).collect();
        let vector = Tensor::from_slice(&numbers, &[numbers.len()])?;
        Ok(self.constant(vector.into()))
    }

    /// A tensor of `shape` whose every element is `number`.
    pub(crate) fn full(&mut self, number: f32, shape: &[usize]) -> Result<Value> {
        let number = self.scalar(number);
        self.expand(number, shape)
    }

    /// Applies an operator whose second input is a list of sizes or axes.
    fn apply_with_list(&mut self, op: Op, input: Value, list: &[usize]) -> Result<Value> {
        let list = self.integers(list.iter().copied())?;
        self.apply(op, &[input, list])
    }
}

// Arithmetic and reductions.
impl Builder {
    pub(crate) fn add(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::Add, &[left, right])
    }

    pub(crate) fn sub(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::Sub, &[left, right])
    }

    pub(crate) fn mul(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::Mul, &[left, right])
    }

    pub(crate) fn div(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::Div, &[left, right])
    }

    pub(crate) fn matmul(&mut self, left: Value, right: Value) -> Result<Value> {
        self.apply(Op::MatMul, &[left, right])
    }

    /// Computes `leftᵀ right`.
    pub(crate) fn transposed_matmul(&mut self, left: Value, right: Value) -> Result<Value> {
        let left_transposed = self.matrix_transpose(left)?;
        self.matmul(left_transposed, right)
    }

    /// Applies a binary operator whose right operand is a number.
    pub(crate) fn apply_scalar(&mut self, op: Op, left: Value, right: f32) -> Result<Value> {
        let right = self.scalar(right);
        self.apply(op, &[left, right])
    }

    /// Computes `input * scale + shift`.
    pub(crate) fn affine(&mut self, input: Value, scale: f32, shift: f32) -> Result<Value> {
        let scaled = self.apply_scalar(Op::Mul, input, scale)?;
        self.apply_scalar(Op::Add, scaled, shift)
    }

    /// Takes each element from `if_true` where the mask holds, and from `if_false` elsewhere.
    pub(crate) fn select(&mut self, mask: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.apply(Op::Where, &[mask, if_true, if_false])
    }

    /// Keeps the input where the mask holds, and gives zero elsewhere.
    pub(crate) fn keep_where(&mut self, mask: Value, input: Value) -> Result<Value> {
        let zero = self.scalar(0.0);
        self.select(mask, input, zero)
    }

    pub(crate) fn cast(&mut self, input: Value, element_type: ElementType) -> Result<Value> {
        if self.type_of(input) == element_type {
            return Ok(input);
        }
        self.apply(Op::Cast(element_type), &[input])
    }

    /// Reduces along `axes`, which stay in the result with a size of one.
    pub(crate) fn reduce(
        &mut self,
        reduction: Reduction,
        input: Value,
        axes: &[usize],
    ) -> Result<Value> {
        if axes.is_empty() {
            return Ok(input);
        }
        self.apply_with_list(Op::Reduce(reduction, Reduce::new()), input, axes)
    }

    pub(crate) fn sum(&mut self, input: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(Reduction::Sum, input, axes)
    }

    pub(crate) fn mean(&mut self, input: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(Reduction::Mean, input, axes)
    }

    /// Undoes broadcasting: sums the input along the axes on which `shape` broadcasts to it.
    pub(crate) fn sum_to(&mut self, input: Value, shape: &[usize]) -> Result<Value> {
        let input_shape = self.shape(input);
        let mut broadcast_axes = Vec::new();
        for (axis, &size) in input_shape.iter().enumerate() {
            // Shapes are aligned at their last axes, and a missing axis has a size of one.
            let aligned_axis = (axis + shape.len()).checked_sub(input_shape.len());
            let target_size = aligned_axis.map_or(1, |aligned_axis| shape[aligned_axis]);
            if size != target_size {
                broadcast_axes.push(axis);
            }
        }

        let sums = self.sum(input, &broadcast_axes)?;
        self.reshape(sums, shape)
    }
}

// Operations that move elements.
impl Builder {
    pub(crate) fn reshape(&mut self, input: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(input) == shape {
            return Ok(input);
        }
        // With `zero_copies`, a size of 0 would copy the input's size. Here it means an empty axis.
        self.apply_with_list(Op::Reshape { zero_copies: false }, input, shape)
    }

    pub(crate) fn expand(&mut self, input: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(input) == shape {
            return Ok(input);
        }
        self.apply_with_list(Op::Expand, input, shape)
    }

    pub(crate) fn permute(&mut self, input: Value, order: &[usize]) -> Result<Value> {
        self.apply(Op::Transpose(order.to_vec()), &[input])
    }

    /// Swaps the last two axes.
    pub(crate) fn matrix_transpose(&mut self, input: Value) -> Result<Value> {
        self.apply(Op::MatrixTranspose, &[input])
    }

    pub(crate) fn move_axis(&mut self, input: Value, from: isize, to: isize) -> Result<Value> {
        self.apply(Op::MoveAxis { from, to }, &[input])
    }

    /// Turns `[batch, channels, ..]` into `[batch, .., channels]`.
    pub(crate) fn channels_last(&mut self, input: Value) -> Result<Value> {
        self.move_axis(input, 1, -1)
    }

    /// Turns `[batch, .., channels]` into `[batch, channels, ..]`.
    pub(crate) fn channels_first(&mut self, input: Value) -> Result<Value> {
        self.move_axis(input, -1, 1)
    }

    /// Takes a range of positions along an axis.
    pub(crate) fn slice(
        &mut self,
        input: Value,
        axis: usize,
        range: Range<usize>,
    ) -> Result<Value> {
        self.strided_slice(input, axis, range, 1)
    }

    /// Takes every `step`th position of a range along an axis.
    pub(crate) fn strided_slice(
        &mut self,
        input: Value,
        axis: usize,
        range: Range<usize>,
        step: usize,
    ) -> Result<Value> {
        let starts = self.integers([range.start])?;
        let ends = self.integers([range.end])?;
        let axes = self.integers([axis])?;
        let steps = self.integers([step])?;
        self.apply(Op::Slice, &[input, starts, ends, axes, steps])
    }

    /// Reverses an axis, by a slice that runs backwards from its last position.
    pub(crate) fn flip(&mut self, input: Value, axis: usize) -> Result<Value> {
        let starts = self.integers([-1])?;
        let ends = self.integers([i64::MIN])?;
        let axes = self.integers([axis])?;
        let steps = self.integers([-1])?;
        self.apply(Op::Slice, &[input, starts, ends, axes, steps])
    }

    /// Adds zeros before and after one axis. A negative amount crops.
    pub(crate) fn pad(
        &mut self,
        input: Value,
        axis: usize,
        before: i64,
        after: i64,
    ) -> Result<Value> {
        let amounts = self.integers([before, after])?;
        let fill_value = None;
        let axes = self.integers([axis])?;
        let inputs = [Some(input), Some(amounts), fill_value, Some(axes)];
        Ok(self.add_node(Op::Pad(PadMode::Constant), &inputs)?[0])
    }

    /// Undoes a slice. The result is `len` long on `axis`. It has the input's elements at `start`,
    /// `start + step` and so on, and zeros elsewhere.
    pub(crate) fn spread(
        &mut self,
        input: Value,
        axis: usize,
        start: i64,
        step: usize,
        len: usize,
    ) -> Result<Value> {
        let has_gaps = step > 1 && self.shape(input)[axis] > 1;
        let spaced = if has_gaps { self.interleave_zeros(input, axis, step)? } else { input };
        let end = start + self.shape(spaced)[axis] as i64;
        self.pad(spaced, axis, start, len as i64 - end)
    }

    /// Puts `step - 1` zeros after each position of an axis. It pads a new axis behind that one, and
    /// then merges the two.
    fn interleave_zeros(&mut self, input: Value, axis: usize, step: usize) -> Result<Value> {
        let mut split_shape = self.owned_shape(input);
        split_shape.insert(axis + 1, 1);
        let mut merged_shape = self.owned_shape(input);
        merged_shape[axis] *= step;

        let split = self.reshape(input, &split_shape)?;
        let padded = self.pad(split, axis + 1, 0, step as i64 - 1)?;
        self.reshape(padded, &merged_shape)
    }
}
