//! Sequences of tensors.
//!
//! A sequence is two vectors: the elements of all its tensors, and a table that lists each tensor's
//! rank and sizes. The table is worked out while compiling, so all that remains to run are slices
//! and concats of the elements.

use std::ops::Range;

use bandwise_storage::ElementType;

use super::axes::{checked_sum, resolve_axis, to_sizes};
use super::elementwise::cast;
use super::operator::NodeOutputs;
use super::shape::concat;
use super::signature::Input::{Data, Integer};
use super::signature::{Domain, Output, Signature, takes};
use crate::error::{Fault, ensure, fail};
use crate::ir::op::Sequence;
use crate::ir::{Id, Ids, Lowered, Lowering, Shape, checked_len};

/// The most tensors that a split may give.
const MAX_PARTS: usize = 1 << 16;

/// The signature of an operation on sequences.
pub(super) fn signature(action: Sequence) -> Signature {
    /// The second output of an operation that gives a sequence.
    const TABLE: &[Output] = &[Output::Fixed(ElementType::I64)];
    let takes_tensor = takes(Domain::Any, &[Data]);
    let takes_sequence = takes(Domain::Any, &[Data, Integer]);
    match action {
        Sequence::Of => takes_tensor.variadic(Data).extra_outputs(TABLE),
        Sequence::Split { .. } => takes_tensor.optional(&[Integer]).extra_outputs(TABLE),
        Sequence::Length => takes_sequence.giving(ElementType::I64),
        Sequence::At => takes(Domain::Any, &[Data, Integer, Integer]),
        Sequence::Insert => {
            takes(Domain::Any, &[Data, Integer, Data]).optional(&[Integer]).extra_outputs(TABLE)
        }
        Sequence::Erase => takes_sequence.optional(&[Integer]).extra_outputs(TABLE),
        Sequence::Concat { .. } => takes_sequence,
    }
}

/// Lowers `Op::Sequence`.
pub(super) fn sequence(cx: &mut Lowering, action: Sequence) -> Result<Ids, Fault> {
    match action {
        Sequence::Of => construct(cx),
        Sequence::Split { axis, keep_axis } => split(cx, axis, keep_axis),
        Sequence::Insert => insert(cx),
        Sequence::Erase => erase(cx),
        Sequence::Length => Ok(length(cx)?.into_ids()),
        Sequence::At => Ok(tensor_at(cx)?.into_ids()),
        Sequence::Concat { axis, new_axis } => Ok(join(cx, axis, new_axis)?.into_ids()),
    }
}

fn construct(cx: &mut Lowering) -> Result<Ids, Fault> {
    let tensors = cx.all_inputs();
    let shapes: Vec<Shape> = tensors.iter().map(|&tensor| cx.shape_of(tensor)).collect();
    emit_sequence(cx, &tensors, &shapes)
}

fn split(cx: &mut Lowering, axis: isize, keep_axis: bool) -> Result<Ids, Fault> {
    let input = cx.input(0);
    let shape = cx.shape(0);
    let axis = resolve_axis(axis, shape.len())?;
    let sizes = part_sizes(cx, shape[axis])?;
    ensure!(
        checked_sum(&sizes) == Some(shape[axis]),
        "cannot cut axis {axis} of {shape:?} into parts of {sizes:?}"
    );
    let drops_axis = !keep_axis && cx.optional(1).is_none();

    // An empty vector comes first, so that there is something to join even with no parts.
    let mut parts = vec![cx.constant_zeros(cx.type_of(input), &[0])?];
    let mut part_shapes = Vec::new();
    let mut start = 0;
    for size in sizes {
        let part = cx.narrow(input, axis, start..start + size)?;
        let mut part_shape = cx.shape_of(part);
        if drops_axis {
            part_shape.remove(axis);
        }
        parts.push(part);
        part_shapes.push(part_shape);
        start += size;
    }
    emit_sequence(cx, &parts, &part_shapes)
}

/// The sizes into which a split cuts an axis of `len`. Its second input lists them, or is one size
/// for all but a shorter last part. With no such input, the size is 1.
fn part_sizes(cx: &Lowering, len: usize) -> Result<Shape, Fault> {
    let given = to_sizes(&cx.integers(1)?)?;
    let size = match cx.optional(1) {
        Some(sizes) if !cx.net.shape(sizes).is_empty() => return Ok(given),
        Some(_) => given[0],
        None => 1,
    };
    ensure!(
        size > 0 && len / size <= MAX_PARTS,
        "cannot cut {len} into at most {MAX_PARTS} parts of {size}"
    );
    Ok((0..len).step_by(size).map(|start| size.min(len - start)).collect())
}

fn insert(cx: &mut Lowering) -> Result<Ids, Fault> {
    let is_table_known = cx.net.values[cx.input(1)].constant.is_some();
    if cx.optional(3).is_none() && !is_table_known {
        return push(cx);
    }
    let sequence = InputSequence::of_node(cx)?;
    let position = sequence.position(cx, 3, sequence.len() + 1)?;
    sequence.splice(cx, position..position, Some(cx.input(2)))
}

/// Adds a tensor to the end of a sequence without reading its table. A loop that fills a sequence
/// thus appends to both vectors in place.
fn push(cx: &mut Lowering) -> Result<Ids, Fault> {
    let addition = emit_sequence(cx, &[cx.input(2)], &[cx.shape(2)])?;
    let old_table = cast(cx, cx.input(1), ElementType::I64)?;
    let elements = concat(cx, &[cx.input(0), addition[0]], 0)?;
    let table = concat(cx, &[old_table, addition[1]], 0)?;
    Ok(Ids::from_slice(&[elements, table]))
}

fn erase(cx: &mut Lowering) -> Result<Ids, Fault> {
    let sequence = InputSequence::of_node(cx)?;
    let position = sequence.position(cx, 2, sequence.len())?;
    sequence.splice(cx, position..position + 1, None)
}

fn length(cx: &mut Lowering) -> Lowered {
    let sequence = InputSequence::of_node(cx)?;
    cx.constant(&[sequence.len() as i64], &[])
}

fn tensor_at(cx: &mut Lowering) -> Lowered {
    let sequence = InputSequence::of_node(cx)?;
    let position = sequence.position(cx, 2, sequence.len())?;
    let elements = sequence.elements_of(cx, position..position + 1)?;
    cx.reshape(elements, &sequence.shapes[position])
}

/// Joins the tensors of a sequence along an axis, which may be a new one.
fn join(cx: &mut Lowering, axis: isize, new_axis: bool) -> Lowered {
    let sequence = InputSequence::of_node(cx)?;
    ensure!(!sequence.shapes.is_empty(), "the sequence is empty");
    let mut tensors = Ids::new();
    for (position, mut shape) in sequence.shapes.iter().cloned().enumerate() {
        if new_axis {
            shape.insert(resolve_axis(axis, shape.len() + 1)?, 1);
        }
        let elements = sequence.elements_of(cx, position..position + 1)?;
        tensors.push(cx.reshape(elements, &shape)?);
    }
    concat(cx, &tensors, axis)
}

/// The sequence in a node's first two inputs.
struct InputSequence {
    elements: Id,
    shapes: Vec<Shape>,
    /// Where each tensor starts among the elements, and then where the last one ends.
    offsets: Vec<usize>,
}

impl InputSequence {
    fn of_node(cx: &Lowering) -> Result<Self, Fault> {
        let table = to_sizes(&cx.values(cx.input(1))?)?;
        let mut shapes = Vec::new();
        let mut offsets = vec![0];
        let mut total = 0usize;
        let mut unread = &table[..];
        while let Some((&rank, rest)) = unread.split_first() {
            let Some((shape, rest)) = rest.split_at_checked(rank) else {
                fail!("a shape is cut short");
            };
            total = total.saturating_add(checked_len(shape)?);
            shapes.push(shape.into());
            offsets.push(total);
            unread = rest;
        }

        let elements = cx.input(0);
        let shape = cx.net.shape(elements);
        ensure!(shape == [total], "its shapes hold {total} elements, but it has {shape:?}");
        Ok(Self { elements, shapes, offsets })
    }

    /// The number of tensors.
    fn len(&self) -> usize {
        self.shapes.len()
    }

    /// The position that the node's `input` names, which must be below `limit`. A negative one
    /// counts from the end of the sequence, and the default is the last that is allowed.
    fn position(&self, cx: &Lowering, input: usize, limit: usize) -> Result<usize, Fault> {
        let len = self.len() as i64;
        let limit = limit as i64;
        let given = cx.scalar::<i64>(input)?.unwrap_or(limit - 1);
        let position = if given < 0 { given + len } else { given };
        ensure!((0..limit).contains(&position), "position {given} is outside a sequence of {len}");
        Ok(position as usize)
    }

    /// The elements of some neighbouring tensors, as one vector.
    fn elements_of(&self, cx: &mut Lowering, tensors: Range<usize>) -> Lowered {
        cx.narrow(self.elements, 0, self.offsets[tensors.start]..self.offsets[tensors.end])
    }

    /// Emits the sequence without the `removed` tensors, and with any `inserted` one in their
    /// place.
    fn splice(
        mut self,
        cx: &mut Lowering,
        removed: Range<usize>,
        inserted: Option<Id>,
    ) -> Result<Ids, Fault> {
        let before = self.elements_of(cx, 0..removed.start)?;
        let after = self.elements_of(cx, removed.end..self.len())?;
        self.shapes.drain(removed.clone());
        match inserted {
            Some(tensor) => {
                self.shapes.insert(removed.start, cx.shape_of(tensor));
                emit_sequence(cx, &[before, tensor, after], &self.shapes)
            }
            None => emit_sequence(cx, &[before, after], &self.shapes),
        }
    }
}

/// Emits the elements and the table of a sequence whose tensors have these shapes. Its elements
/// are those of all the `parts`, of which there is at least one.
fn emit_sequence(cx: &mut Lowering, parts: &[Id], shapes: &[Shape]) -> Result<Ids, Fault> {
    let mut vectors = Ids::new();
    for &part in parts {
        vectors.push(cx.reshape(part, &[cx.net.values[part].len()])?);
    }
    let elements = concat(cx, &vectors, 0)?;

    let mut table = Vec::new();
    for shape in shapes {
        table.push(shape.len() as i64);
        table.extend(shape.iter().map(|&size| size as i64));
    }
    let table = cx.constant(&table, &[table.len()])?;
    Ok(Ids::from_slice(&[elements, table]))
}
