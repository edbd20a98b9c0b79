//! The context through which an operator turns one node of a graph into steps of a net.

mod custom;
mod fold;
mod image_forms;

use std::ops::Range;

use bandwise_storage::{Element, ElementType};
use bandwise_tensor::{AnyTensor, Tensor};
use smallvec::{SmallVec, smallvec};

pub(crate) use self::custom::lower_custom;
pub(crate) use self::fold::stored_len;
use super::graph::SourceNode;
use super::net::{Alias, Id, Ids, Info, Kind, Net, Node, Shape, checked_len};
use crate::error::{Fault, ensure};
use crate::options::Target;

/// The most axes that a tensor in a graph may have.
const MAX_RANK: usize = 64;
/// The most sizes, axes or bounds in one input.
const MAX_LIST_LEN: usize = 1 << 16;

/// The values in a net that are a node's inputs, with `None` for each input that is left out.
pub(crate) type NodeInputs = SmallVec<[Option<Id>; 4]>;

/// The value that holds the result of the steps that were added.
pub(crate) type Lowered = Result<Id, Fault>;

/// The indices `start`, `start + step` and so on along an axis, `len` of them in all.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AxisSlice {
    pub(crate) start: usize,
    pub(crate) step: isize,
    pub(crate) len: usize,
}

/// The context in which a node is lowered.
///
/// Methods that take a `position` refer to one of the node's inputs, and those that take a `value`
/// to any value in the net. A step whose inputs are all constants is computed as it is emitted.
pub(crate) struct Lowering<'a> {
    pub(crate) net: &'a mut Net,
    pub(crate) target: &'a Target,
    pub(crate) node: &'a SourceNode,
    /// The name of the node's operator.
    pub(crate) operator_name: &'static str,
    inputs: NodeInputs,
}

// Reading the node's inputs.
impl<'a> Lowering<'a> {
    pub(super) fn new(
        net: &'a mut Net,
        target: &'a Target,
        node: &'a SourceNode,
        operator_name: &'static str,
        inputs: NodeInputs,
    ) -> Self {
        Self { net, target, node, operator_name, inputs }
    }

    /// The inputs that are present, in order.
    pub(crate) fn all_inputs(&self) -> Ids {
        self.inputs.iter().flatten().copied().collect()
    }

    /// An input that may be left out.
    pub(crate) fn optional(&self, position: usize) -> Option<Id> {
        self.inputs.get(position).copied().flatten()
    }

    /// An input that the operator's signature requires.
    pub(crate) fn input(&self, position: usize) -> Id {
        self.optional(position).expect("the graph checked that required inputs are present")
    }

    /// The shape of an input that the operator's signature requires.
    pub(crate) fn shape(&self, position: usize) -> Shape {
        self.shape_of(self.input(position))
    }

    pub(crate) fn shape_of(&self, value: Id) -> Shape {
        Shape::from_slice(self.net.shape(value))
    }

    pub(crate) fn type_of(&self, value: Id) -> ElementType {
        self.net.values[value].element_type
    }

    /// The elements of a value, as a row-major tensor of `T`. If they are not known yet, the fault
    /// has the node computed on its own once they are.
    pub(crate) fn data<T: Element>(&self, value: Id) -> Result<Tensor<T>, Fault> {
        let tensor = self.net.values[value].constant.as_ref().ok_or(Fault::NeedsData)?;
        self.converted(tensor)
    }

    /// The elements of a value, on which a shape depends. If they are not known yet, the fault makes
    /// the node wait for a later segment.
    pub(crate) fn values<T: Element>(&self, value: Id) -> Result<Vec<T>, Fault> {
        let info = &self.net.values[value];
        if info.len() == 0 {
            return Ok(Vec::new());
        }
        let tensor = info.constant.as_ref().ok_or(Fault::NeedsValues(value))?;
        if tensor.element_type() == T::TYPE
            && let Some(elements) = tensor.typed::<T>()?.as_slice()
        {
            return Ok(elements.to_vec());
        }
        Ok(self.converted::<T>(tensor)?.to_vec())
    }

    /// The [values](Self::values) of a short input, such as a shape, or `None` if it is left out.
    pub(crate) fn list<T: Element>(&self, position: usize) -> Result<Option<Vec<T>>, Fault> {
        let Some(value) = self.optional(position) else {
            return Ok(None);
        };
        let len = self.net.values[value].len();
        ensure!(
            len <= MAX_LIST_LEN,
            "input {position} has {len} elements; the limit is {MAX_LIST_LEN}"
        );
        Ok(Some(self.values(value)?))
    }

    /// The integers in a short input. An input that is left out counts as an empty list.
    pub(crate) fn integers(&self, position: usize) -> Result<Vec<i64>, Fault> {
        Ok(self.list(position)?.unwrap_or_default())
    }

    /// The one element of an input, or `None` if the input is left out or empty.
    pub(crate) fn scalar<T: Element>(&self, position: usize) -> Result<Option<T>, Fault> {
        let Some(list) = self.list(position)? else {
            return Ok(None);
        };
        ensure!(
            list.len() <= 1,
            "input {position} must be a scalar, not {:?}",
            self.shape(position)
        );
        Ok(list.first().copied())
    }

    /// A tensor as a row-major one of `T`.
    fn converted<T: Element>(&self, tensor: &AnyTensor) -> Result<Tensor<T>, Fault> {
        if tensor.element_type() == T::TYPE {
            return Ok(tensor.typed::<T>()?.to_row_major()?);
        }
        let mut converted = Tensor::zeros(tensor.shape())?;
        self.target.executor.cast(tensor, converted.view_mut())?;
        Ok(converted)
    }
}

// Adding values and steps to the net.
impl Lowering<'_> {
    /// Adds a constant with these elements, in row-major order.
    pub(crate) fn constant<T: Element>(&mut self, data: &[T], shape: &[usize]) -> Lowered {
        let tensor = Tensor::from_slice(data, shape)?;
        Ok(self.net.push_value(Info::of(tensor.into())))
    }

    /// Adds a constant that is all zeros.
    pub(crate) fn constant_zeros(&mut self, element_type: ElementType, shape: &[usize]) -> Lowered {
        let zeros = AnyTensor::zeros(element_type, shape)?;
        Ok(self.net.push_value(Info::of(zeros)))
    }

    /// Adds a node whose one output has `shape`, and the type of its first input.
    pub(crate) fn emit(
        &mut self,
        kind: impl Into<Kind>,
        inputs: &[Id],
        shape: &[usize],
    ) -> Lowered {
        let element_type = self.type_of(inputs[0]);
        let outputs = self.emit_typed(kind.into(), inputs, &[element_type], shape)?;
        Ok(outputs[0])
    }

    /// Adds a node with an output of `shape` for each of `types`. If the outputs are empty, or can be
    /// computed now, they become constants and no node is added.
    pub(crate) fn emit_typed(
        &mut self,
        kind: Kind,
        inputs: &[Id],
        types: &[ElementType],
        shape: &[usize],
    ) -> Result<Ids, Fault> {
        let rank = shape.len();
        ensure!(rank <= MAX_RANK, "its result has {rank} axes; the limit is {MAX_RANK}");
        let is_empty = checked_len(shape)? == 0;
        if let Some(output) = self.emit_as_image(&kind, inputs, types[0], shape)? {
            return Ok(smallvec![output]);
        }
        if is_empty {
            return types
                .iter()
                .map(|&element_type| self.constant_zeros(element_type, shape))
                .collect();
        }

        let mut outputs = Ids::new();
        for &element_type in types {
            let info = Info { element_type, shape: Shape::from_slice(shape), constant: None };
            outputs.push(self.net.push_value(info));
        }
        let name = self.node.name.clone();
        let node = Node {
            name,
            kind,
            inputs: Ids::from_slice(inputs),
            outputs: Ids::from_slice(&outputs),
        };
        let is_folded = fold::try_fold(self.net, self.target, &node)?;
        if !is_folded {
            self.net.nodes.push(node);
        }
        Ok(outputs)
    }

    /// The elements of a value in another shape, in row-major order.
    pub(crate) fn reshape(&mut self, value: Id, shape: &[usize]) -> Lowered {
        if self.net.shape(value) == shape {
            return Ok(value);
        }
        self.emit(Kind::Alias(Alias::Reshape), &[value], shape)
    }

    /// A value broadcast to `shape`.
    pub(crate) fn stretch(&mut self, value: Id, shape: &[usize]) -> Lowered {
        if self.net.shape(value) == shape {
            return Ok(value);
        }
        self.emit(Kind::Alias(Alias::Stretch), &[value], shape)
    }

    /// A value with its axes in this order.
    pub(crate) fn permute(&mut self, value: Id, order: &[usize]) -> Lowered {
        if order.is_sorted() {
            return Ok(value);
        }
        let source_shape = self.net.shape(value);
        let shape: Shape = order.iter().map(|&axis| source_shape[axis]).collect();
        self.emit(Kind::Alias(Alias::Permute(Shape::from_slice(order))), &[value], &shape)
    }

    /// The part of a value at some indices along `axis`, all of which must be in range.
    pub(crate) fn slice(&mut self, value: Id, axis: usize, indices: AxisSlice) -> Lowered {
        let AxisSlice { start, step, len } = indices;
        let mut shape = self.shape_of(value);
        let is_whole_axis = step == 1 && len == shape[axis];
        if is_whole_axis {
            return Ok(value);
        }
        shape[axis] = len;
        self.emit(Kind::Alias(Alias::Slice { axis, start, step }), &[value], &shape)
    }

    /// The part of a value in a range along `axis`, which must lie within the axis.
    pub(crate) fn narrow(&mut self, value: Id, axis: usize, range: Range<usize>) -> Lowered {
        self.slice(value, axis, AxisSlice { start: range.start, step: 1, len: range.len() })
    }
}
