//! What an operator is given to turn one node into steps.

use bandwise_storage::{Element, ElementType};
use bandwise_tensor::{AnyTensor, Tensor};
use smallvec::SmallVec;

use super::fold;
use crate::error::{Fault, ensure};
use crate::ir::operators::{self, checked_len};
use crate::ir::{Alias, Id, Ids, Info, Kind, Net, Node, Shape, SourceNode};
use crate::options::Target;

/// The most axes that a tensor in a graph may have.
const MAX_RANK: usize = 64;
/// The most sizes, axes or bounds in one input.
const MAX_LIST: usize = 1 << 16;

/// The context in which a node is lowered. Whatever is emitted from constants alone is computed on the spot.
pub(crate) struct Lowering<'a> {
    pub(crate) net: &'a mut Net,
    pub(crate) target: &'a Target,
    pub(crate) node: &'a SourceNode,
    inputs: Inputs,
}

type Inputs = SmallVec<[Option<Id>; 4]>;
/// The first index, the step and the length of a slice.
type Stride = (usize, isize, usize);

/// The value that holds the result of the steps that were added.
pub(crate) type Lowered = Result<Id, Fault>;

/// Adds a node to a net, and returns its outputs there.
pub(crate) fn lower(
    net: &mut Net,
    target: &Target,
    node: &SourceNode,
    inputs: Inputs,
) -> Result<Ids, Fault> {
    operators::lookup(&node.op).lower.emit(&mut Lowering { net, target, node, inputs })
}

impl Lowering<'_> {
    #[inline(never)]
    pub(crate) fn all_inputs(&self) -> Ids {
        self.inputs.iter().flatten().copied().collect()
    }

    pub(crate) fn optional(&self, position: usize) -> Option<Id> {
        self.inputs.get(position).copied().flatten()
    }

    /// An input that the operator's signature requires.
    #[inline(never)]
    pub(crate) fn input(&self, position: usize) -> Id {
        self.optional(position).expect("the graph checked that required inputs are present")
    }

    pub(crate) fn shape(&self, position: usize) -> Shape {
        self.shape_of(self.input(position))
    }

    #[inline(never)]
    pub(crate) fn shape_of(&self, value: Id) -> Shape {
        Shape::from_slice(self.net.shape(value))
    }

    pub(crate) fn type_of(&self, value: Id) -> ElementType {
        self.net.values[value].element_type
    }

    /// The elements of a value as `T`. If they are not known yet, the node is computed on its own
    /// once they are.
    #[inline(never)]
    pub(crate) fn data<T: Element>(&self, value: Id) -> Result<Tensor<T>, Fault> {
        let tensor = self.net.values[value].constant.as_ref().ok_or(Fault::NeedsData)?;
        fold::converted(self.target, tensor)
    }

    /// The elements of a short input, such as a shape. If they are not known yet, the node waits
    /// for a later segment.
    #[inline(never)]
    pub(crate) fn list<T: Element>(&self, position: usize) -> Result<Option<Vec<T>>, Fault> {
        let Some(value) = self.optional(position) else { return Ok(None) };
        let len = self.net.values[value].len();
        ensure!(len <= MAX_LIST, "input {position} has {len} elements; the limit is {MAX_LIST}");
        self.values(value).map(Some)
    }

    /// As [`list`](Self::list), of any length.
    #[inline(never)]
    pub(crate) fn values<T: Element>(&self, value: Id) -> Result<Vec<T>, Fault> {
        if self.net.values[value].len() == 0 {
            return Ok(Vec::new());
        }
        let tensor = self.net.values[value].constant.as_ref().ok_or(Fault::NeedsValues(value))?;
        Ok(fold::converted::<T>(self.target, tensor)?.to_vec())
    }

    #[inline(never)]
    pub(crate) fn integers(&self, position: usize) -> Result<Vec<i64>, Fault> {
        Ok(self.list(position)?.unwrap_or_default())
    }

    /// The one element of an input, or `None` if the input is absent or empty.
    #[inline(never)]
    pub(crate) fn scalar<T: Element>(&self, position: usize) -> Result<Option<T>, Fault> {
        let list = self.list(position)?.unwrap_or_default();
        ensure!(
            list.len() < 2,
            "input {position} must be a scalar, not {:?}",
            self.shape(position)
        );
        Ok(list.first().copied())
    }

    #[inline(never)]
    pub(crate) fn constant<T: Element>(&mut self, data: &[T], shape: &[usize]) -> Lowered {
        Ok(self.net.push_value(Info::of(Tensor::from_slice(data, shape)?.into())))
    }

    pub(crate) fn constant_zeros(&mut self, of: ElementType, shape: &[usize]) -> Lowered {
        Ok(self.net.push_value(Info::of(AnyTensor::zeros(of, shape)?)))
    }

    /// Adds a node whose one output has the type of its first input.
    pub(crate) fn emit(&mut self, kind: impl Into<Kind>, from: &[Id], shape: &[usize]) -> Lowered {
        self.emit_kind(kind.into(), from, shape)
    }

    #[inline(never)]
    fn emit_kind(&mut self, kind: Kind, from: &[Id], shape: &[usize]) -> Lowered {
        Ok(self.emit_typed(kind, from, &[self.type_of(from[0])], shape)?[0])
    }

    /// Adds a node with an output of `shape` for each of `types`.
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
        if let Some(result) = self.emit_flat(&kind, inputs, types[0], shape)? {
            return Ok(Ids::from_elem(result, 1));
        }
        let mut outputs = Ids::new();
        for &element_type in types {
            let constant = is_empty.then(|| AnyTensor::zeros(element_type, shape)).transpose()?;
            outputs.push(self.net.push_value(Info { element_type, shape: shape.into(), constant }));
        }
        let name = self.node.name.clone();
        let node = Node { name, kind, inputs: inputs.into(), outputs: outputs.clone() };
        if !is_empty && !fold::try_fold(self.net, self.target, &node)? {
            self.net.nodes.push(node);
        }
        Ok(outputs)
    }

    /// A reshape or a stretch, which does nothing if it keeps the shape.
    #[inline(never)]
    fn alias(&mut self, alias: Alias, value: Id, shape: &[usize]) -> Lowered {
        let is_idle = self.net.shape(value) == shape;
        if is_idle { Ok(value) } else { self.emit(Kind::Alias(alias), &[value], shape) }
    }

    pub(crate) fn reshape(&mut self, value: Id, shape: &[usize]) -> Lowered {
        self.alias(Alias::Reshape, value, shape)
    }

    pub(crate) fn stretch(&mut self, value: Id, shape: &[usize]) -> Lowered {
        self.alias(Alias::Stretch, value, shape)
    }

    pub(crate) fn permute(&mut self, value: Id, order: &[usize]) -> Lowered {
        if order.is_sorted() {
            return Ok(value);
        }
        let shape: Shape = order.iter().map(|&axis| self.net.shape(value)[axis]).collect();
        self.emit(Kind::Alias(Alias::Permute(order.into())), &[value], &shape)
    }

    /// `len` elements along `axis`, all of which are in range.
    pub(crate) fn slice(&mut self, value: Id, axis: usize, (start, step, len): Stride) -> Lowered {
        let mut shape = self.shape_of(value);
        if (step, len) == (1, std::mem::replace(&mut shape[axis], len)) {
            return Ok(value);
        }
        self.emit(Kind::Alias(Alias::Slice { axis, start, step }), &[value], &shape)
    }
}
