//! What an operator is given to turn one node into steps.

use bandwise_storage::{Element, ElementType};
use bandwise_tensor::{AnyTensor, Tensor};
use smallvec::SmallVec;

use super::fold;
use crate::error::{Fault, ensure, fail};
use crate::ir::alias::Alias;
use crate::ir::graph::SourceNode;
use crate::ir::net::{Id, Ids, Info, Kind, Net, Node, Shape};
use crate::ir::operators::{self, checked_len};
use crate::options::Target;

/// The most axes that a tensor in a graph may have.
const MAX_RANK: usize = 64;
/// The most sizes, axes or bounds in one input.
const MAX_INTEGERS: usize = 1 << 16;

/// The context in which a node is lowered. Whatever is emitted from constants alone is computed on the spot.
pub(crate) struct Lowering<'a> {
    pub(crate) net: &'a mut Net,
    pub(crate) target: &'a Target,
    pub(crate) node: &'a SourceNode,
    inputs: SmallVec<[Option<Id>; 4]>,
    results: Ids,
}

/// Adds a node to a net, and returns its outputs there.
pub(crate) fn lower(
    net: &mut Net,
    target: &Target,
    node: &SourceNode,
    inputs: SmallVec<[Option<Id>; 4]>,
) -> Result<Ids, Fault> {
    let mut cx = Lowering { net, target, node, inputs, results: Ids::new() };
    operators::lookup(&node.op).lower(&mut cx)?;
    debug_assert_eq!(cx.results.len(), node.outputs.len(), "{:?}", node.op);
    Ok(cx.results)
}

impl Lowering<'_> {
    pub(crate) fn input_count(&self) -> usize {
        self.inputs.len()
    }

    pub(crate) fn optional(&self, position: usize) -> Option<Id> {
        self.inputs.get(position).copied().flatten()
    }

    /// An input that the operator's signature requires.
    pub(crate) fn input(&self, position: usize) -> Id {
        self.optional(position).expect("the graph checked that required inputs are present")
    }

    pub(crate) fn shape(&self, position: usize) -> Shape {
        self.shape_of(self.input(position))
    }

    pub(crate) fn shape_of(&self, value: Id) -> Shape {
        self.net.values[value].shape.clone()
    }

    pub(crate) fn type_of(&self, value: Id) -> ElementType {
        self.net.values[value].element_type
    }

    /// The elements of a value as `T`. If they are not known yet, the node is computed on its own
    /// once they are.
    pub(crate) fn data<T: Element>(&self, value: Id) -> Result<Tensor<T>, Fault> {
        let tensor = self.net.values[value].constant.as_ref().ok_or(Fault::NeedsData)?;
        fold::converted(self.target, tensor)
    }

    /// The elements of a short input, such as a shape. If they are not known yet, the node waits
    /// for a later segment.
    pub(crate) fn list<T: Element>(&self, position: usize) -> Result<Option<Vec<T>>, Fault> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        let len = self.net.values[value].len();
        ensure!(
            len <= MAX_INTEGERS,
            "input {position} has {len} elements; the limit is {MAX_INTEGERS}"
        );
        if len == 0 {
            return Ok(Some(Vec::new()));
        }
        let tensor = self.net.values[value].constant.as_ref().ok_or(Fault::NeedsValues(value))?;
        Ok(Some(fold::converted::<T>(self.target, tensor)?.to_vec()))
    }

    pub(crate) fn optional_integers(&self, position: usize) -> Result<Option<Vec<i64>>, Fault> {
        self.list(position)
    }

    pub(crate) fn integers(&self, position: usize) -> Result<Vec<i64>, Fault> {
        Ok(self.list(position)?.unwrap_or_default())
    }

    /// The one element of an input, or `None` if the input is absent or empty.
    pub(crate) fn scalar<T: Element>(&self, position: usize) -> Result<Option<T>, Fault> {
        match self.list(position)?.unwrap_or_default()[..] {
            [] => Ok(None),
            [value] => Ok(Some(value)),
            _ => {
                fail!("input {position} must be a scalar, but has shape {:?}", self.shape(position))
            }
        }
    }

    /// Makes `value` the node's next output.
    pub(crate) fn finish(&mut self, value: Id) -> Result<(), Fault> {
        self.results.push(value);
        Ok(())
    }

    pub(crate) fn constant<T: Element>(
        &mut self,
        data: &[T],
        shape: &[usize],
    ) -> Result<Id, Fault> {
        Ok(self.net.push_value(Info::of(Tensor::from_slice(data, shape)?.into())))
    }

    pub(crate) fn constant_zeros(&mut self, of: ElementType, shape: &[usize]) -> Result<Id, Fault> {
        Ok(self.net.push_value(Info::of(AnyTensor::zeros(of, shape)?)))
    }

    /// Adds a node whose one output has the type of its first input.
    pub(crate) fn emit(
        &mut self,
        kind: impl Into<Kind>,
        inputs: &[Id],
        shape: &[usize],
    ) -> Result<Id, Fault> {
        Ok(self.emit_typed(kind.into(), inputs, &[self.type_of(inputs[0])], shape)?[0])
    }

    /// Adds a node with an output of `shape` for each of `types`.
    pub(crate) fn emit_typed(
        &mut self,
        kind: Kind,
        inputs: &[Id],
        types: &[ElementType],
        shape: &[usize],
    ) -> Result<Ids, Fault> {
        ensure!(
            shape.len() <= MAX_RANK,
            "its result has {} axes; the limit is {MAX_RANK}",
            shape.len()
        );
        let is_empty = checked_len(shape)? == 0;
        let mut outputs = Ids::new();
        for &element_type in types {
            let constant = is_empty.then(|| AnyTensor::zeros(element_type, shape)).transpose()?;
            let constant = constant.map(Box::new);
            outputs.push(self.net.push_value(Info { element_type, shape: shape.into(), constant }));
        }
        let name = self.node.name.clone();
        let node = Node { name, kind, inputs: inputs.into(), outputs: outputs.clone() };
        if !is_empty && !fold::try_fold(self.net, self.target, &node)? {
            self.net.nodes.push(node);
        }
        Ok(outputs)
    }

    fn alias(&mut self, alias: Alias, value: Id, shape: &[usize]) -> Result<Id, Fault> {
        self.emit(Kind::Alias(alias), &[value], shape)
    }

    pub(crate) fn reshape(&mut self, value: Id, shape: &[usize]) -> Result<Id, Fault> {
        if self.net.shape(value) == shape {
            Ok(value)
        } else {
            self.alias(Alias::Reshape, value, shape)
        }
    }

    pub(crate) fn stretch(&mut self, value: Id, shape: &[usize]) -> Result<Id, Fault> {
        if self.net.shape(value) == shape {
            Ok(value)
        } else {
            self.alias(Alias::Stretch, value, shape)
        }
    }

    pub(crate) fn permute(&mut self, value: Id, order: &[usize]) -> Result<Id, Fault> {
        if order.is_sorted() {
            return Ok(value);
        }
        let shape: Shape = order.iter().map(|&axis| self.net.shape(value)[axis]).collect();
        self.alias(Alias::Permute(order.into()), value, &shape)
    }

    /// `len` elements along `axis`, all of which are in range.
    pub(crate) fn slice(
        &mut self,
        value: Id,
        axis: usize,
        start: usize,
        step: isize,
        len: usize,
    ) -> Result<Id, Fault> {
        let mut shape = self.shape_of(value);
        if step == 1 && len == shape[axis] {
            return Ok(value);
        }
        shape[axis] = len;
        self.alias(Alias::Slice { axis, start, step }, value, &shape)
    }
}
