//! The import context, through which one ONNX node adds its operations to the graph.
//!
//! This file has the node's inputs, constants and single operations. `formulas` builds on those.

mod formulas;

use bandwise_graph::{Op, Value};
use bandwise_storage::{Element, ElementType};
use bandwise_tensor::{AnyTensor, Tensor};

use crate::error::{Result, invalid};
use crate::scope::Scope;
use crate::weights::FileTensor;

/// What a recipe needs in order to add one ONNX node to the graph.
pub(crate) struct ImportContext<'a> {
    pub(crate) scope: &'a mut Scope,
    /// The tensors that were read from the file, in the order in which they were requested.
    pub(crate) tensors: &'a [FileTensor],
    /// The ONNX node's name, which every operation that is added for it gets too.
    pub(crate) node_name: &'a str,
    /// The node's inputs, with `None` for each that is left out. A recipe that wraps another
    /// replaces them with the inputs that the inner recipe is to see.
    pub(crate) inputs: Vec<Option<Value>>,
    /// The names of the outer values that the node's subgraphs read.
    pub(crate) captures: &'a [String],
}

/// The node's inputs.
impl ImportContext<'_> {
    /// The input at a position, unless it is left out.
    pub(crate) fn input(&self, position: usize) -> Option<Value> {
        self.inputs.get(position).copied().flatten()
    }

    pub(crate) fn required_input(&self, position: usize) -> Result<Value> {
        match self.input(position) {
            Some(input) => Ok(input),
            None => invalid!("input {position} is missing"),
        }
    }

    /// All the inputs from position `first` on, none of which may be left out.
    pub(crate) fn inputs_from(&self, first: usize) -> Result<Vec<Value>> {
        (first..self.inputs.len()).map(|position| self.required_input(position)).collect()
    }

    /// The first `N` inputs, which are required. At most `optional` further inputs may follow.
    pub(crate) fn leading_inputs<const N: usize>(&self, optional: usize) -> Result<[Value; N]> {
        if self.inputs.len() > N + optional {
            invalid!("it has {} inputs, but takes at most {}", self.inputs.len(), N + optional);
        }
        let mut inputs = Vec::with_capacity(N);
        for position in 0..N {
            inputs.push(self.required_input(position)?);
        }
        Ok(inputs.try_into().expect("there is an input for each of the N positions"))
    }

    /// The inputs of a node that requires the first `N`, and may have `M` more.
    pub(crate) fn required_and_optional_inputs<const N: usize, const M: usize>(
        &self,
    ) -> Result<([Value; N], [Option<Value>; M])> {
        let required = self.leading_inputs(M)?;
        let optional = std::array::from_fn(|index| self.input(N + index));
        Ok((required, optional))
    }

    /// The inputs of a node that must have exactly `N`.
    pub(crate) fn exact_inputs<const N: usize>(&self) -> Result<[Value; N]> {
        self.leading_inputs(0)
    }

    /// Replaces the inputs, for an inner recipe that is to run next.
    pub(crate) fn set_inputs(&mut self, inputs: &[Value]) {
        self.inputs = all_present(inputs);
    }
}

/// What is known about a value at load time.
impl ImportContext<'_> {
    pub(crate) fn element_type(&self, value: Value) -> Result<ElementType> {
        Ok(self.scope.graph.element_type(value)?)
    }

    /// The tensor behind a value, if that is a constant that has been read.
    pub(crate) fn constant_tensor(&self, value: Value) -> Option<&AnyTensor> {
        self.scope.graph.constant_value(value)
    }

    /// The shape of a value, if that is a constant, whether read or deferred.
    pub(crate) fn constant_shape(&self, value: Value) -> Option<&[usize]> {
        match self.scope.deferred(value) {
            Some(deferred) => Some(deferred.shape()),
            None => Some(self.constant_tensor(value)?.shape()),
        }
    }

    /// The elements of a value, if that is a constant of type `T`.
    pub(crate) fn constant_elements<T: Element>(&self, value: Value) -> Option<Vec<T>> {
        let tensor = self.constant_tensor(value)?.typed::<T>().ok()?;
        Some(tensor.to_vec())
    }
}

/// Adding constants.
impl ImportContext<'_> {
    /// Adds a tensor of the file, by the position that `Node::request_tensor` returned.
    pub(crate) fn requested_tensor(&mut self, position: usize) -> Result<Value> {
        match self.tensors[position].clone() {
            FileTensor::Loaded(tensor) => Ok(self.scope.graph.constant(tensor)),
            FileTensor::Deferred(tensor) => self.scope.add_deferred(self.node_name, tensor),
        }
    }

    /// Adds a constant vector.
    pub(crate) fn list<T: Element>(&mut self, values: &[T]) -> Result<Value> {
        let tensor = Tensor::from_slice(values, &[values.len()])?;
        Ok(self.scope.graph.constant(tensor))
    }

    /// Adds a constant vector for a list attribute, if the node had that attribute.
    pub(crate) fn optional_list(&mut self, values: Option<&[i64]>) -> Result<Option<Value>> {
        match values {
            Some(values) => Ok(Some(self.list(values)?)),
            None => Ok(None),
        }
    }

    /// Adds a constant scalar.
    pub(crate) fn scalar<T: Element>(&mut self, value: T) -> Result<Value> {
        let tensor = Tensor::from_slice(&[value], &[])?;
        Ok(self.scope.graph.constant(tensor))
    }

    /// Adds a scalar with the element type of `like`. Only a float type can take a fraction.
    pub(crate) fn scalar_like(&mut self, value: f32, like: Value) -> Result<Value> {
        let scalar = self.scalar(value)?;
        let element_type = self.element_type(like)?;
        if !element_type.is_float() && value.fract() != 0.0 {
            invalid!("the attribute value {value} does not suit {element_type} elements");
        }
        self.cast(scalar, element_type)
    }
}

/// Adding operations.
impl ImportContext<'_> {
    /// Adds an operation, with `None` for each input that is left out, and returns all its outputs.
    pub(crate) fn add_node(&mut self, op: Op, inputs: &[Option<Value>]) -> Result<Vec<Value>> {
        Ok(self.scope.graph.node(self.node_name, op, inputs)?)
    }

    /// Adds an operation on the ONNX node's own inputs, and returns all its outputs.
    pub(crate) fn add_node_on_inputs(&mut self, op: Op) -> Result<Vec<Value>> {
        Ok(self.scope.graph.node(self.node_name, op, &self.inputs)?)
    }

    /// Adds an operation, and returns its first output.
    pub(crate) fn apply(&mut self, op: impl Into<Op>, inputs: &[Value]) -> Result<Value> {
        self.apply_optional(op.into(), &all_present(inputs))
    }

    /// Adds an operation, with `None` for each input that is left out, and returns its first
    /// output.
    pub(crate) fn apply_optional(&mut self, op: Op, inputs: &[Option<Value>]) -> Result<Value> {
        Ok(self.add_node(op, inputs)?[0])
    }

    /// Converts `x` to an element type, unless it has that type already.
    pub(crate) fn cast(&mut self, x: Value, to: ElementType) -> Result<Value> {
        if self.element_type(x)? == to {
            return Ok(x);
        }
        self.apply(Op::Cast(to), &[x])
    }

    /// Converts `x` to the element type of `like`.
    pub(crate) fn cast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        self.cast(x, self.element_type(like)?)
    }

    /// Adds a formula. If all the node's inputs have one half-precision type, the formula sees them
    /// as `f32`, and only its result is rounded. This keeps attributes and counts from being
    /// rounded.
    pub(crate) fn with_halves_widened(
        &mut self,
        formula: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        let Some(half_type) = self.half_type_of_inputs() else { return formula(self) };
        for position in 0..self.inputs.len() {
            if let Some(input) = self.inputs[position] {
                self.inputs[position] = Some(self.cast(input, ElementType::F32)?);
            }
        }
        let result = formula(self)?;
        self.cast(result, half_type)
    }

    fn half_type_of_inputs(&self) -> Option<ElementType> {
        [ElementType::F16, ElementType::BF16].into_iter().find(|&half_type| {
            let mut inputs = self.inputs.iter().flatten();
            inputs.all(|&input| self.element_type(input).ok() == Some(half_type))
        })
    }
}

/// Lists values as the inputs of an operation, none of which is left out.
pub(crate) fn all_present(values: &[Value]) -> Vec<Option<Value>> {
    values.iter().copied().map(Some).collect()
}
