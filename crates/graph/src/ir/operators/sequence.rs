//! Sequences of tensors.
//!
//! A sequence is two tensors: the elements of all its tensors, and a table with a row for each tensor.
//! Where the table and the position are known while compiling, all that remains to run are slices and
//! concats of the elements. Otherwise the node is computed on its own, and reads only the rows it needs.

use std::ops::Range;

use bandwise_storage::ElementType;
use bandwise_tensor::Tensor;
use bandwise_tensor::stages::Function;

use super::axes::{checked_sum, resolve_axis, to_sizes};
use super::elementwise::cast;
use super::operator::NodeOutputs;
use super::shape::concat;
use super::signature::Input::{Data, Integer};
use super::signature::{Domain, Output, Signature, takes};
use crate::error::{Fault, ensure, fail};
use crate::ir::op::Sequence;
use crate::ir::{FoldBudget, Id, Ids, Lowered, Lowering, Shape, checked_len};

/// The most tensors that a split may give.
const MAX_PARTS: usize = 1 << 16;

// The columns of a table.
const START_COLUMN: usize = 0;
const RANK_COLUMN: usize = 1;
const FIRST_SIZE_COLUMN: usize = 2;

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
/// thus appends to the elements and to the table in place.
fn push(cx: &mut Lowering) -> Result<Ids, Fault> {
    let TableSize { rows, columns: old_columns } = TableSize::of_node(cx)?;
    let shape = cx.shape(2);
    let columns = old_columns.max(FIRST_SIZE_COLUMN + shape.len());
    let row = table_row(cx.net.values[cx.input(0)].len(), &shape, columns);
    let mut table = cx.constant(&row, &[1, columns])?;
    if rows > 0 {
        let old_rows = cast(cx, cx.input(1), ElementType::I64)?;
        let filling = cx.constant_zeros(ElementType::I64, &[rows, columns - old_columns])?;
        let old_rows = concat(cx, &[old_rows, filling], 1)?;
        table = concat(cx, &[old_rows, table], 0)?;
    }

    let new_elements = flatten(cx, cx.input(2))?;
    let elements = concat(cx, &[cx.input(0), new_elements], 0)?;
    Ok(Ids::from_slice(&[elements, table]))
}

fn erase(cx: &mut Lowering) -> Result<Ids, Fault> {
    let sequence = InputSequence::of_node(cx)?;
    let position = sequence.position(cx, 2, sequence.len())?;
    if position + 1 < sequence.len() {
        return sequence.splice(cx, position..position + 1, None);
    }

    // Without its last tensor, a sequence is a view.
    let end = sequence.entry(position)?.elements.start;
    let elements = cx.narrow(sequence.elements, 0, 0..end)?;
    let table = cast(cx, cx.input(1), ElementType::I64)?;
    Ok(Ids::from_slice(&[elements, cx.narrow(table, 0, 0..position)?]))
}

fn length(cx: &mut Lowering) -> Lowered {
    let len = TableSize::of_node(cx)?.rows;
    cx.constant(&[len as i64], &[])
}

fn tensor_at(cx: &mut Lowering) -> Lowered {
    let sequence = InputSequence::of_node(cx)?;
    let entry = sequence.entry(sequence.position(cx, 2, sequence.len())?)?;
    let elements = cx.narrow(sequence.elements, 0, entry.elements)?;
    let tensor = cx.reshape(elements, &entry.shape)?;
    if cx.net.fold_budget != FoldBudget::Unlimited {
        return Ok(tensor);
    }

    // The node is computed on its own. A view would share the sequence's storage for as long as it
    // lives, and so keep the sequence from growing in place. A cast to the same type is a copy.
    cx.emit(Function::Cast, &[tensor], &entry.shape)
}

/// Joins the tensors of a sequence along an axis, which may be a new one.
fn join(cx: &mut Lowering, axis: isize, new_axis: bool) -> Lowered {
    let sequence = InputSequence::of_node(cx)?;
    ensure!(sequence.len() > 0, "the sequence is empty");
    let mut tensors = Ids::new();
    for Entry { elements, mut shape } in sequence.entries()? {
        if new_axis {
            shape.insert(resolve_axis(axis, shape.len() + 1)?, 1);
        }
        let elements = cx.narrow(sequence.elements, 0, elements)?;
        tensors.push(cx.reshape(elements, &shape)?);
    }
    concat(cx, &tensors, axis)
}

/// The size of the table in a node's second input.
#[derive(Clone, Copy)]
struct TableSize {
    rows: usize,
    columns: usize,
}

impl TableSize {
    fn of_node(cx: &Lowering) -> Result<Self, Fault> {
        match cx.shape(1)[..] {
            [0, ..] => Ok(Self { rows: 0, columns: FIRST_SIZE_COLUMN }),
            [rows, columns] if columns >= FIRST_SIZE_COLUMN => Ok(Self { rows, columns }),
            ref shape => fail!("its table has shape {shape:?}, but needs a row for each tensor"),
        }
    }
}

/// One tensor of a sequence.
pub(crate) struct Entry {
    /// Where the tensor lies among the sequence's elements.
    pub(crate) elements: Range<usize>,
    pub(crate) shape: Shape,
}

impl Entry {
    /// Reads a row of the table of a sequence that has `count` elements.
    pub(crate) fn read(table: &Tensor<i64>, position: usize, count: usize) -> Result<Self, Fault> {
        let row = to_sizes(&table.select(0, position)?.to_vec())?;
        let sizes = row.get(FIRST_SIZE_COLUMN..);
        let Some(shape) = sizes.and_then(|sizes| sizes.get(..row[RANK_COLUMN])) else {
            fail!("the shape of tensor {position} is cut short");
        };
        let start = row[START_COLUMN];
        let end = start.saturating_add(checked_len(shape)?);
        ensure!(end <= count, "tensor {position} ends at element {end}, but it has only {count}");
        Ok(Self { elements: start..end, shape: shape.into() })
    }
}

/// The sequence in a node's first two inputs.
struct InputSequence {
    elements: Id,
    element_count: usize,
    table: Tensor<i64>,
    size: TableSize,
}

impl InputSequence {
    fn of_node(cx: &Lowering) -> Result<Self, Fault> {
        let elements = cx.input(0);
        let shape = cx.net.shape(elements);
        let &[element_count] = shape else {
            fail!("its elements have shape {shape:?}, but must be a vector");
        };
        let size = TableSize::of_node(cx)?;
        let table = if size.rows > 0 { cx.data(cx.input(1))? } else { Tensor::zeros(&[0])? };
        Ok(Self { elements, element_count, table, size })
    }

    /// The number of tensors.
    fn len(&self) -> usize {
        self.size.rows
    }

    /// The position that the node's `input` names, which must be below `limit`. A negative one
    /// counts from the end of the sequence, and the default is the last that is allowed.
    fn position(&self, cx: &Lowering, input: usize, limit: usize) -> Result<usize, Fault> {
        let len = self.len() as i64;
        let limit = limit as i64;
        let given = match cx.scalar::<i64>(input) {
            // Computing the node on its own is quicker than compiling it for each position.
            Err(Fault::NeedsValues(_)) => return Err(Fault::NeedsData),
            given => given?.unwrap_or(limit - 1),
        };
        let position = if given < 0 { given + len } else { given };
        ensure!((0..limit).contains(&position), "position {given} is outside a sequence of {len}");
        Ok(position as usize)
    }

    /// The tensor at a position inside the sequence.
    fn entry(&self, position: usize) -> Result<Entry, Fault> {
        Entry::read(&self.table, position, self.element_count)
    }

    /// All the tensors, which must lie end to end.
    fn entries(&self) -> Result<Vec<Entry>, Fault> {
        let mut entries = Vec::with_capacity(self.len());
        let mut end = 0;
        for position in 0..self.len() {
            let entry = self.entry(position)?;
            let start = entry.elements.start;
            ensure!(start == end, "tensor {position} starts at element {start}, and not at {end}");
            end = entry.elements.end;
            entries.push(entry);
        }
        let count = self.element_count;
        ensure!(end == count, "its shapes hold {end} elements, but it has {count}");
        Ok(entries)
    }

    /// Emits the sequence without the `removed` tensors, and with any `inserted` one in their
    /// place.
    fn splice(
        self,
        cx: &mut Lowering,
        removed: Range<usize>,
        inserted: Option<Id>,
    ) -> Result<Ids, Fault> {
        let entries = self.entries()?;
        let start_of = |position: usize| match entries.get(position) {
            Some(entry) => entry.elements.start,
            None => self.element_count,
        };
        let before = cx.narrow(self.elements, 0, 0..start_of(removed.start))?;
        let after = cx.narrow(self.elements, 0, start_of(removed.end)..self.element_count)?;

        let mut shapes: Vec<Shape> = entries.into_iter().map(|entry| entry.shape).collect();
        shapes.drain(removed.clone());
        match inserted {
            Some(tensor) => {
                shapes.insert(removed.start, cx.shape_of(tensor));
                emit_sequence(cx, &[before, tensor, after], &shapes)
            }
            None => emit_sequence(cx, &[before, after], &shapes),
        }
    }
}

/// Emits the elements and the table of a sequence whose tensors have these shapes. Its elements
/// are those of all the `parts`, of which there is at least one.
fn emit_sequence(cx: &mut Lowering, parts: &[Id], shapes: &[Shape]) -> Result<Ids, Fault> {
    let mut vectors = Ids::new();
    for &part in parts {
        vectors.push(flatten(cx, part)?);
    }
    let elements = concat(cx, &vectors, 0)?;
    let (table, table_shape) = table_of(shapes);
    let table = cx.constant(&table, &table_shape)?;
    Ok(Ids::from_slice(&[elements, table]))
}

/// The cells and the shape of the table for tensors of these shapes.
pub(crate) fn table_of(shapes: &[Shape]) -> (Vec<i64>, [usize; 2]) {
    let max_rank = shapes.iter().map(|shape| shape.len()).max().unwrap_or(0);
    let columns = FIRST_SIZE_COLUMN + max_rank;
    let mut table = Vec::with_capacity(shapes.len() * columns);
    let mut start = 0;
    for shape in shapes {
        table.extend(table_row(start, shape, columns));
        start += shape.iter().product::<usize>();
    }
    (table, [shapes.len(), columns])
}

/// The row of a table for a tensor whose first element is at `start`.
fn table_row(start: usize, shape: &[usize], columns: usize) -> Vec<i64> {
    let mut row = vec![0; columns];
    row[START_COLUMN] = start as i64;
    row[RANK_COLUMN] = shape.len() as i64;
    for (cell, &size) in row[FIRST_SIZE_COLUMN..].iter_mut().zip(shape) {
        *cell = size as i64;
    }
    row
}

/// The elements of a tensor, as a vector.
fn flatten(cx: &mut Lowering, tensor: Id) -> Lowered {
    cx.reshape(tensor, &[cx.net.values[tensor].len()])
}
