//! The place in the graph where one ONNX node becomes one or more operations.

use bandwise_graph::{Graph, Op, Value};
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::Tensor;

use crate::error::{Result, invalid};

/// How to add a node, worked out from its attributes before any weight is read.
pub(crate) type Recipe = Box<dyn FnOnce(&mut Site) -> Outputs>;
type Outputs = Result<Vec<Value>>;

pub(crate) struct Site<'a> {
    pub(crate) graph: &'a mut Graph,
    pub(crate) name: &'a str,
    pub(crate) inputs: Vec<Option<Value>>,
    /// The tensors that were read, by the positions that `Node::store` gave.
    pub(crate) stored: &'a [Value],
}

pub(crate) fn recipe(steps: impl FnOnce(&mut Site) -> Outputs + 'static) -> Result<Recipe> {
    Ok(Box::new(steps))
}

/// The recipe of a node with exactly `N` inputs and one output.
pub(crate) fn with_inputs<const N: usize>(
    steps: impl FnOnce(&mut Site, [Value; N]) -> Result<Value> + 'static,
) -> Result<Recipe> {
    recipe(|site| site.exactly().and_then(|inputs| Ok(vec![steps(site, inputs)?])))
}

/// One operation on the node's own inputs.
pub(crate) fn direct(op: impl Into<Op>) -> Result<Recipe> {
    let op = op.into();
    recipe(|site| site.apply_to_inputs(op))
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
    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    /// The first `N` inputs, after which at most `optional` more may follow.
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

    pub(crate) fn apply_to_inputs(&mut self, op: Op) -> Outputs {
        Ok(self.graph.node(self.name, op, &self.inputs)?)
    }

    pub(crate) fn apply_optional(&mut self, op: Op, inputs: &[Option<Value>]) -> Outputs {
        Ok(self.graph.node(self.name, op, inputs)?)
    }

    pub(crate) fn apply(&mut self, op: Op, inputs: &[Value]) -> Result<Value> {
        let inputs: Vec<_> = inputs.iter().copied().map(Some).collect();
        Ok(self.apply_optional(op, &inputs)?[0])
    }

    pub(crate) fn shape_of(&mut self, x: Value) -> Result<Value> {
        self.apply(Op::Shape { start: 0, end: isize::MAX }, &[x])
    }

    pub(crate) fn list<T: Element>(&mut self, values: &[T]) -> Result<Value> {
        Ok(self.graph.constant(Tensor::from_slice(values, &[values.len()])?))
    }

    pub(crate) fn scalar<T: Element>(&mut self, value: T) -> Result<Value> {
        Ok(self.graph.constant(Tensor::from_slice(&[value], &[])?))
    }

    /// A float attribute as a scalar of the same type as `like`.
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
        let all_are = |of: &ElementType| {
            self.inputs.iter().flatten().all(|&x| self.graph.element_type(x).ok() == Some(*of))
        };
        let Some(half) = [ElementType::F16, ElementType::BF16].into_iter().find(all_are) else {
            return steps(self);
        };
        for position in 0..self.inputs.len() {
            let wide = self.input(position).map(|x| self.cast(x, ElementType::F32));
            self.inputs[position] = wide.transpose()?;
        }
        let result = steps(self)?;
        self.cast(result, half)
    }

    pub(crate) fn cast(&mut self, x: Value, to: ElementType) -> Result<Value> {
        if self.graph.element_type(x)? == to { Ok(x) } else { self.apply(Op::Cast(to), &[x]) }
    }

    /// The elements of a constant of type `T`.
    pub(crate) fn constant<T: Element>(&self, value: Value) -> Option<Vec<T>> {
        Some(self.graph.constant_value(value)?.typed::<T>().ok()?.to_vec())
    }
}
