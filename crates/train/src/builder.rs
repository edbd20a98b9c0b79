//! Short ways to add nodes to a graph whose shapes are known.

use std::ops::{Deref, DerefMut, Range};
use std::sync::Arc;

use bandwise_band::{PadMode, Stage};
use bandwise_graph::op::{Custom, Reduce, Reduction};
use bandwise_graph::raw::ShapedGraph;
use bandwise_graph::{Op, Options, Value};
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::Tensor;

use crate::error::{Error, Result};

pub(crate) struct Builder {
    shaped: ShapedGraph,
    /// What new nodes are called.
    pub(crate) name: String,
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

macro_rules! binary {
    ($($method:ident: $op:ident),*) => {$(
        pub(crate) fn $method(&mut self, left: Value, right: Value) -> Result<Value> {
            self.apply(Op::$op, &[left, right])
        }
    )*};
}

/// A position that may count from the end.
pub(crate) fn axis_of(axis: impl TryInto<i64>, rank: usize) -> usize {
    axis.try_into().unwrap_or(0).rem_euclid(rank.max(1) as i64) as usize
}

impl Builder {
    pub(crate) fn new(options: &Options) -> Result<Self> {
        Ok(Self { shaped: ShapedGraph::new(options)?, name: String::new() })
    }

    pub(crate) fn finish(self) -> bandwise_graph::Graph {
        self.shaped.graph
    }

    pub(crate) fn size(&self, value: Value) -> Vec<usize> {
        self.shape(value).to_vec()
    }

    pub(crate) fn len(&self, value: Value) -> usize {
        self.shape(value).iter().product()
    }

    pub(crate) fn type_of(&self, value: Value) -> ElementType {
        self.graph.element_type(value).unwrap_or(ElementType::F32)
    }

    /// The elements of an input that a node's shape follows from. One that is left out has none.
    pub(crate) fn list<T: Element>(&self, value: Option<Value>) -> Result<Vec<T>> {
        let known = value.and_then(|value| self.known(value));
        Ok(known
            .map_or(Ok(Vec::new()), |it| it.cast(T::TYPE)?.into_typed().map(|it| it.to_vec()))?)
    }

    pub(crate) fn several(&mut self, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        self.shaped.node(&self.name, op, inputs).map_err(Error::from)
    }

    pub(crate) fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        Ok(self.several(op.into(), &Vec::from_iter(inputs.iter().copied().map(Some)))?[0])
    }

    /// A stage of this crate, with `N` outputs of one shape.
    pub(crate) fn stage<const N: usize>(
        &mut self,
        stage: impl Stage + 'static,
        inputs: &[Value],
        shape: &[usize],
    ) -> Result<[Value; N]> {
        let multiply_adds = (stage.load(shape).multiply_adds
            / shape.iter().product::<usize>().max(1) as f64) as f32;
        let op = Op::Custom(Custom {
            stage: Arc::new(stage),
            outputs: N,
            shape: shape.to_vec(),
            multiply_adds,
        });
        let outputs = self.several(op, &Vec::from_iter(inputs.iter().copied().map(Some)))?;
        Ok(std::array::from_fn(|at| outputs[at]))
    }

    pub(crate) fn number(&mut self, number: f32) -> Value {
        self.constant(Tensor::scalar(number).into())
    }

    pub(crate) fn integers(
        &mut self,
        list: impl IntoIterator<Item = impl TryInto<i64>>,
    ) -> Result<Value> {
        let list = Vec::from_iter(list.into_iter().map(|it| it.try_into().unwrap_or(i64::MAX)));
        Ok(self.constant(Tensor::from_slice(&list, &[list.len()])?.into()))
    }

    pub(crate) fn full(&mut self, number: f32, shape: &[usize]) -> Result<Value> {
        let number = self.number(number);
        self.expand(number, shape)
    }

    binary!(add: Add, sub: Sub, mul: Mul, div: Div, matmul: MatMul);

    /// An operation on `x` and a number.
    pub(crate) fn by(&mut self, op: Op, x: Value, number: f32) -> Result<Value> {
        let number = self.number(number);
        self.apply(op, &[x, number])
    }

    /// `x * scale + shift`.
    pub(crate) fn affine(&mut self, x: Value, scale: f32, shift: f32) -> Result<Value> {
        let scaled = self.by(Op::Mul, x, scale)?;
        self.by(Op::Add, scaled, shift)
    }

    /// `x` where a mask holds, and zero elsewhere.
    pub(crate) fn keep(&mut self, mask: Value, x: Value) -> Result<Value> {
        let zero = self.number(0.0);
        self.apply(Op::Where, &[mask, x, zero])
    }

    pub(crate) fn cast(&mut self, x: Value, to: ElementType) -> Result<Value> {
        if self.type_of(x) == to { Ok(x) } else { self.apply(Op::Cast(to), &[x]) }
    }

    fn with_list(&mut self, op: Op, x: Value, list: &[usize]) -> Result<Value> {
        let list = self.integers(list.iter().copied())?;
        self.apply(op, &[x, list])
    }

    pub(crate) fn reshape(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(x) == shape {
            Ok(x)
        } else {
            self.with_list(Op::Reshape { zero_copies: false }, x, shape)
        }
    }

    pub(crate) fn expand(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        if self.shape(x) == shape { Ok(x) } else { self.with_list(Op::Expand, x, shape) }
    }

    pub(crate) fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        self.apply(Op::Transpose(order.to_vec()), &[x])
    }

    pub(crate) fn move_axis(&mut self, x: Value, from: isize, to: isize) -> Result<Value> {
        self.apply(Op::MoveAxis { from, to }, &[x])
    }

    /// The reduced axes stay.
    pub(crate) fn reduce(
        &mut self,
        reduction: Reduction,
        x: Value,
        axes: &[usize],
    ) -> Result<Value> {
        if axes.is_empty() {
            Ok(x)
        } else {
            self.with_list(Op::Reduce(reduction, Reduce::new()), x, axes)
        }
    }

    pub(crate) fn sum(&mut self, x: Value, axes: &[usize]) -> Result<Value> {
        self.reduce(Reduction::Sum, x, axes)
    }

    /// Sums `x` over the axes along which `shape` broadcasts to it.
    pub(crate) fn sum_to(&mut self, x: Value, shape: &[usize]) -> Result<Value> {
        let own = self.shape(x);
        let size =
            |axis: usize| (axis + shape.len()).checked_sub(own.len()).map_or(1, |axis| shape[axis]);
        let axes = Vec::from_iter((0..own.len()).filter(|&axis| own[axis] != size(axis)));
        let sums = self.sum(x, &axes)?;
        self.reshape(sums, shape)
    }

    /// Every `step`th of a range along an axis.
    pub(crate) fn slice(
        &mut self,
        x: Value,
        axis: usize,
        range: Range<usize>,
        step: usize,
    ) -> Result<Value> {
        let [start, end, axis, step] =
            [range.start, range.end, axis, step].map(|it| self.integers([it]));
        self.apply(Op::Slice, &[x, start?, end?, axis?, step?])
    }

    pub(crate) fn flip(&mut self, x: Value, axis: usize) -> Result<Value> {
        let [start, end, axis, step] =
            [-1, i64::MIN, axis as i64, -1].map(|it| self.integers([it]));
        self.apply(Op::Slice, &[x, start?, end?, axis?, step?])
    }

    /// Zeros before and after one axis. A negative amount crops.
    pub(crate) fn pad(&mut self, x: Value, axis: usize, amounts: [i64; 2]) -> Result<Value> {
        let inputs = [Some(x), Some(self.integers(amounts)?), None, Some(self.integers([axis])?)];
        Ok(self.several(Op::Pad(PadMode::Constant), &inputs)?[0])
    }

    /// The inverse of a slice: zeros of `len` along an axis, with `x` at `start`, `start + step`…
    pub(crate) fn spread(
        &mut self,
        mut x: Value,
        axis: usize,
        start: i64,
        step: usize,
        len: usize,
    ) -> Result<Value> {
        let mut shape = self.size(x);
        if step > 1 && shape[axis] > 1 {
            x = self.reshape(x, &[&shape[..=axis], &[1], &shape[axis + 1..]].concat())?;
            x = self.pad(x, axis + 1, [0, step as i64 - 1])?;
            shape[axis] *= step;
            x = self.reshape(x, &shape)?;
        }
        self.pad(x, axis, [start, len as i64 - start - shape[axis] as i64])
    }
}
