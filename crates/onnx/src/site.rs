//! The place in the graph where one ONNX node becomes one or more operations.

use std::collections::HashMap;

use bandwise_graph::op::{Reduce, Reduction};
use bandwise_graph::{Graph, Op, Value};
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::{Result, invalid};

/// How to add a node, worked out from its attributes before any weight is read.
pub(crate) type Recipe = Box<dyn FnOnce(&mut Site) -> Outputs>;
pub(crate) type Outputs = Result<Vec<Value>>;

/// A graph or a subgraph in the making.
#[derive(Default)]
pub(crate) struct Scope {
    pub(crate) graph: Graph,
    names: HashMap<String, Value>,
    sequences: HashMap<Value, Value>,
    weight_names: HashMap<Value, String>,
}

impl Scope {
    pub(crate) fn site<'a>(
        &'a mut self,
        name: &'a str,
        stored: &'a [AnyTensor],
        captures: &'a [String],
    ) -> Site<'a> {
        let Self { graph, names, sequences, weight_names } = self;
        Site { graph, names, sequences, weight_names, stored, name, inputs: Vec::new(), captures }
    }
}

pub(crate) struct Site<'a> {
    pub(crate) graph: &'a mut Graph,
    pub(crate) names: &'a mut HashMap<String, Value>,
    /// A sequence goes by the value of its elements. This gives that of its shapes.
    pub(crate) sequences: &'a mut HashMap<Value, Value>,
    /// The name of each weight, which nodes that pass their input on give further names.
    pub(crate) weight_names: &'a mut HashMap<Value, String>,
    /// The tensors that were read, by the positions that `Node::store` gave.
    pub(crate) stored: &'a [AnyTensor],
    pub(crate) name: &'a str,
    pub(crate) inputs: Vec<Option<Value>>,
    /// The outer values that the node's subgraphs read.
    pub(crate) captures: &'a [String],
}

pub(crate) fn recipe(steps: impl FnOnce(&mut Site) -> Outputs + 'static) -> Result<Recipe> {
    Ok(Box::new(steps))
}

/// The recipe of a node with exactly `N` inputs and one output.
pub(crate) fn with_inputs<const N: usize>(
    steps: impl FnOnce(&mut Site, [Value; N]) -> Result<Value> + 'static,
) -> Result<Recipe> {
    with_boxed(Box::new(steps), false)
}

/// As [`with_inputs`], for arithmetic with constants, which halves must not round.
pub(crate) fn formula<const N: usize>(
    steps: impl FnOnce(&mut Site, [Value; N]) -> Result<Value> + 'static,
) -> Result<Recipe> {
    with_boxed(Box::new(steps), true)
}

type Steps<const N: usize> = Box<dyn FnOnce(&mut Site, [Value; N]) -> Result<Value>>;

#[inline(never)]
fn with_boxed<const N: usize>(steps: Steps<N>, widens: bool) -> Result<Recipe> {
    recipe(move |site| {
        let steps = |site: &mut Site| steps(site, site.exactly()?);
        Ok(vec![if widens { site.widened(steps) } else { steps(site) }?])
    })
}

/// One operation on the node's own inputs.
pub(crate) fn direct(op: impl Into<Op>) -> Result<Recipe> {
    #[inline(never)]
    fn of(op: Op) -> Result<Recipe> {
        recipe(|site| site.apply_to_inputs(op))
    }
    of(op.into())
}

/// One operation on the node's only input, followed by lists that older opsets had as attributes.
pub(crate) fn with_lists<const N: usize>(op: Op, lists: [Option<Vec<i64>>; N]) -> Result<Recipe> {
    recipe(move |site| {
        let [x] = site.exactly()?;
        let mut inputs = vec![Some(x)];
        for list in lists {
            inputs.push(list.map(|list| site.list(&list)).transpose()?);
        }
        site.apply_optional(op, &inputs)
    })
}

impl Site<'_> {
    /// The empty name stands for what is left out, so it never has a value.
    pub(crate) fn named(&self, name: &str) -> Option<Value> {
        self.names.get(name).copied().filter(|_| !name.is_empty())
    }

    /// Adds a weight. If a subgraph uses the name of an outer weight again, against the format's
    /// rules, its own tensor becomes a constant without a name.
    pub(crate) fn weight(&mut self, name: &str, tensor: AnyTensor) -> Value {
        let Ok(weight) = self.graph.weight(name, tensor.clone()) else {
            return self.graph.constant(tensor);
        };
        self.weight_names.insert(weight, name.to_owned());
        weight
    }

    pub(crate) fn stored(&mut self, position: usize) -> Value {
        self.graph.constant(self.stored[position].clone())
    }

    /// All the inputs from `first` on, none of which may be left out.
    pub(crate) fn inputs_from(&self, first: usize) -> Outputs {
        let input = |at| self.input(at).map_or_else(|| invalid!("input {at} is missing"), Ok);
        (first..self.inputs.len()).map(input).collect()
    }

    #[inline(never)]
    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    /// The first `N` inputs, after which at most `optional` more may follow.
    #[inline(never)]
    pub(crate) fn leading<const N: usize>(&self, optional: usize) -> Result<[Value; N]> {
        if self.inputs.len() > N + optional {
            invalid!("it has {} inputs, but takes at most {}", self.inputs.len(), N + optional);
        }
        let given: Vec<_> = (0..N).map_while(|position| self.input(position)).collect();
        given.try_into().or_else(|given: Vec<_>| invalid!("input {} is missing", given.len()))
    }

    pub(crate) fn exactly<const N: usize>(&self) -> Result<[Value; N]> {
        self.leading(0)
    }

    #[inline(never)]
    pub(crate) fn apply_to_inputs(&mut self, op: Op) -> Outputs {
        Ok(self.graph.node(self.name, op, &self.inputs)?)
    }

    #[inline(never)]
    pub(crate) fn apply_optional(&mut self, op: Op, inputs: &[Option<Value>]) -> Outputs {
        Ok(self.graph.node(self.name, op, inputs)?)
    }

    pub(crate) fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        self.apply_op(op.into(), inputs)
    }

    #[inline(never)]
    fn apply_op(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.apply_optional(op, &inputs)?[0])
    }

    #[inline(never)]
    pub(crate) fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.apply(Op::Shape { start: 0, end: isize::MAX }, &[x])
    }

    /// An operation on `x` and a number of its type.
    #[inline(never)]
    pub(crate) fn by(&mut self, op: Op, x: Value, number: f32) -> Result<Value> {
        let number = self.scalar_like(number, x)?;
        self.apply(op, &[x, number])
    }

    /// An operation on `x` and a list of integers.
    #[inline(never)]
    pub(crate) fn along(&mut self, op: Op, x: Value, list: &[i64]) -> Result<Value> {
        let list = self.list(list)?;
        self.apply(op, &[x, list])
    }

    /// `x + addend`, if there is one.
    pub(crate) fn plus(&mut self, x: Value, addend: Option<Value>) -> Result<Value> {
        addend.map_or(Ok(x), |addend| self.apply(Op::Add, &[x, addend]))
    }

    /// `x` where a mask holds, and a number elsewhere.
    pub(crate) fn keep(&mut self, mask: Value, x: Value, otherwise: f32) -> Result<Value> {
        let otherwise = self.scalar_like(otherwise, x)?;
        self.apply(Op::Where, &[mask, x, otherwise])
    }

    #[inline(never)]
    pub(crate) fn reshape(&mut self, x: Value, shape: Value) -> Result<Value> {
        self.apply(Op::Reshape { zero_copies: false }, &[x, shape])
    }

    pub(crate) fn vector(&mut self, x: Value) -> Result<Value> {
        self.along(Op::Reshape { zero_copies: false }, x, &[-1])
    }

    /// A tensor of some shape, all of which is a number of the type of `like`.
    pub(crate) fn full(&mut self, shape: Value, number: f32, like: Value) -> Result<Value> {
        let number = self.scalar_like(number, like)?;
        self.apply(Op::Expand, &[number, shape])
    }

    /// The size of one axis, as a vector.
    pub(crate) fn size_of(&mut self, x: Value, axis: i64) -> Result<Value> {
        let shape = self.shape_of(x)?;
        self.along(Op::Gather { axis: 0 }, shape, &[axis])
    }

    pub(crate) fn rank_of(&mut self, x: Value) -> Result<Value> {
        let shape = self.shape_of(x)?;
        self.apply(Op::Size, &[shape])
    }

    /// The integers from `start` up to `end`.
    pub(crate) fn range(&mut self, start: i64, end: Value) -> Result<Value> {
        let bounds = [self.scalar(start)?, self.cast(end, ElementType::I64)?, self.scalar(1i64)?];
        self.apply(Op::Range, &bounds)
    }

    /// The axes of `x` from `first` on.
    pub(crate) fn axes_from(&mut self, x: Value, first: i64) -> Result<Value> {
        let end = if first < 0 { self.scalar(0i64)? } else { self.rank_of(x)? };
        self.range(first.max(-65), end)
    }

    /// Reduces over some axes, which stay.
    pub(crate) fn reduce(&mut self, reduction: Reduction, x: Value, axes: Value) -> Result<Value> {
        self.apply(Op::Reduce(reduction, Reduce::new().empty_means_none(true)), &[x, axes])
    }

    /// `x` with axes of size 1 at its end, until it has `rank` axes.
    pub(crate) fn with_rank(&mut self, x: Value, own: i64, rank: Value) -> Result<Value> {
        let axes = self.range(own, rank)?;
        self.apply(Op::Unsqueeze, &[x, axes])
    }

    #[inline(never)]
    pub(crate) fn list<T: Element>(&mut self, values: &[T]) -> Result<Value> {
        Ok(self.graph.constant(Tensor::from_slice(values, &[values.len()])?))
    }

    #[inline(never)]
    pub(crate) fn scalar<T: Element>(&mut self, value: T) -> Result<Value> {
        Ok(self.graph.constant(Tensor::from_slice(&[value], &[])?))
    }

    /// A float attribute as a scalar of the same type as `like`.
    #[inline(never)]
    pub(crate) fn scalar_like(&mut self, value: f32, like: Value) -> Result<Value> {
        let (scalar, to) = (self.scalar(value)?, self.graph.element_type(like)?);
        if !to.is_float() && value.fract() != 0.0 {
            invalid!("the attribute value {value} does not suit {to} elements");
        }
        self.cast(scalar, to)
    }

    /// Takes `steps` in `f32` if the inputs are halves, so that no attribute or count is rounded.
    pub(crate) fn widened(
        &mut self,
        steps: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        let half = self.widen_inputs()?;
        let result = steps(self)?;
        half.map_or(Ok(result), |half| self.cast(result, half))
    }

    /// Gives the type of halves that they had, if any.
    #[inline(never)]
    fn widen_inputs(&mut self) -> Result<Option<ElementType>> {
        let all_are = |of: &ElementType| {
            self.inputs.iter().flatten().all(|&x| self.graph.element_type(x).ok() == Some(*of))
        };
        let Some(half) = [ElementType::F16, ElementType::BF16].into_iter().find(all_are) else {
            return Ok(None);
        };
        for position in 0..self.inputs.len() {
            let wide = self.input(position).map(|x| self.cast(x, ElementType::F32));
            self.inputs[position] = wide.transpose()?;
        }
        Ok(Some(half))
    }

    #[inline(never)]
    pub(crate) fn cast(&mut self, x: Value, to: ElementType) -> Result<Value> {
        if self.graph.element_type(x)? == to { Ok(x) } else { self.apply(Op::Cast(to), &[x]) }
    }

    /// The elements of a constant of type `T`.
    pub(crate) fn constant<T: Element>(&self, value: Value) -> Option<Vec<T>> {
        Some(self.graph.constant_value(value)?.typed::<T>().ok()?.to_vec())
    }
}
