//! Sequences of tensors. Their shapes are worked out while compiling, and only slices and concats
//! of their elements remain.

use super::shape::concat;
use super::signature::Input::{Data, Integer};
use super::signature::{Signature, takes};
use super::*;
use crate::ir::op::Sequence;

/// The most tensors that a split may give.
const MAX_PARTS: usize = 1 << 16;

pub(super) fn signature(action: Sequence) -> Signature {
    const SHAPES: &[Output] = &[Output::Fixed(ElementType::I64)];
    let of_sequence = takes(Domain::Any, &[Data, Integer]);
    match action {
        Sequence::Of => takes(Domain::Any, &[Data]).variadic(Data).also(SHAPES),
        Sequence::Length => of_sequence.giving(ElementType::I64),
        Sequence::At => takes(Domain::Any, &[Data, Integer, Integer]),
        Sequence::Insert => {
            takes(Domain::Any, &[Data, Integer, Data]).optional(&[Integer]).also(SHAPES)
        }
        Sequence::Erase => of_sequence.optional(&[Integer]).also(SHAPES),
        Sequence::Split { .. } => takes(Domain::Any, &[Data]).optional(&[Integer]).also(SHAPES),
        Sequence::Concat { .. } => of_sequence,
    }
}

/// The sequence in a node's first two inputs.
struct Given {
    elements: Id,
    shapes: Vec<Shape>,
    /// Where each tensor starts among the elements, and where the last ends.
    starts: Vec<usize>,
}

impl Given {
    fn of(cx: &Lowering) -> Result<Self, Fault> {
        let table = sizes_of(&cx.values(cx.input(1))?)?;
        let (mut rest, mut shapes, mut starts, mut end) = (&table[..], Vec::new(), vec![0], 0usize);
        while let Some((&rank, after)) = rest.split_first() {
            let Some((shape, after)) = after.split_at_checked(rank) else {
                fail!("a shape is cut short")
            };
            (rest, end) = (after, end.saturating_add(checked_len(shape)?));
            shapes.push(shape.into());
            starts.push(end);
        }
        ensure!(
            cx.shape(0)[..] == [end],
            "its shapes hold {end} elements, but it has {:?}",
            cx.shape(0)
        );
        Ok(Self { elements: cx.input(0), shapes, starts })
    }

    /// The position that an input names, which is below `end`, or else the last such.
    fn position(&self, cx: &Lowering, input: usize, end: usize) -> Result<usize, Fault> {
        let (count, given) =
            (self.shapes.len() as i64, cx.scalar::<i64>(input)?.unwrap_or(end as i64 - 1));
        let position = if given < 0 { given + count } else { given };
        ensure!(
            (0..end as i64).contains(&position),
            "position {given} is outside a sequence of {count}"
        );
        Ok(position as usize)
    }

    fn run(&self, cx: &mut Lowering, first: usize, end: usize) -> Lowered {
        cx.slice(self.elements, 0, (self.starts[first], 1, self.starts[end] - self.starts[first]))
    }

    fn tensor(&self, cx: &mut Lowering, position: usize) -> Lowered {
        let elements = self.run(cx, position, position + 1)?;
        cx.reshape(elements, &self.shapes[position])
    }

    /// The sequence with `new` in place of the tensors from `first` to `end`.
    fn spliced(
        mut self,
        cx: &mut Lowering,
        first: usize,
        end: usize,
        new: Option<Id>,
    ) -> Result<Ids, Fault> {
        let (before, after) = (self.run(cx, 0, first)?, self.run(cx, end, self.shapes.len())?);
        self.shapes.splice(first..end, new.map(|it| cx.shape_of(it)));
        joined(
            cx,
            &Ids::from_iter([Some(before), new, Some(after)].into_iter().flatten()),
            &self.shapes,
        )
    }
}

/// The sequence whose elements are those of `parts`, which are not none.
fn joined(cx: &mut Lowering, parts: &[Id], shapes: &[Shape]) -> Result<Ids, Fault> {
    let runs = parts.iter().map(|&part| cx.reshape(part, &[cx.net.values[part].len()]));
    let runs = runs.collect::<Result<Ids, _>>()?;
    let table =
        shapes.iter().flat_map(|shape| [shape.len()].into_iter().chain(shape.iter().copied()));
    let table: Vec<_> = table.map(|size| size as i64).collect();
    Ok(Ids::from_slice(&[concat(cx, &runs, 0)?, cx.constant(&table, &[table.len()])?]))
}

pub(super) fn lower(cx: &mut Lowering, action: Sequence) -> Result<Ids, Fault> {
    let given = match action {
        Sequence::Of => {
            let parts = cx.all_inputs();
            return joined(
                cx,
                &parts,
                &Vec::from_iter(parts.iter().map(|&part| cx.shape_of(part))),
            );
        }
        Sequence::Split { axis, keep_axis } => return split(cx, axis, keep_axis),
        _ => Given::of(cx)?,
    };
    let count = given.shapes.len();
    let result = match action {
        Sequence::Insert => {
            let position = given.position(cx, 3, count + 1)?;
            return given.spliced(cx, position, position, Some(cx.input(2)));
        }
        Sequence::Erase => {
            let position = given.position(cx, 2, count)?;
            return given.spliced(cx, position, position + 1, None);
        }
        Sequence::At => given.tensor(cx, given.position(cx, 2, count)?)?,
        Sequence::Concat { axis, new_axis } => {
            ensure!(count > 0, "the sequence is empty");
            let mut parts = Ids::new();
            for (position, mut shape) in given.shapes.iter().cloned().enumerate() {
                if new_axis {
                    shape.insert(axis_of(axis, shape.len() + 1)?, 1);
                }
                let elements = given.run(cx, position, position + 1)?;
                parts.push(cx.reshape(elements, &shape)?);
            }
            concat(cx, &parts, axis)?
        }
        _ => cx.constant(&[count as i64], &[])?,
    };
    Ok(Ids::from_elem(result, 1))
}

fn split(cx: &mut Lowering, axis: isize, keep_axis: bool) -> Result<Ids, Fault> {
    let (x, shape) = (cx.input(0), cx.shape(0));
    let (axis, has_sizes) = (axis_of(axis, shape.len())?, cx.optional(1).is_some());
    let (len, mut sizes) = (shape[axis], sizes_of(&cx.integers(1)?)?);
    if !has_sizes || cx.shape(1).is_empty() {
        let each = sizes.first().copied().unwrap_or(1);
        ensure!(
            each > 0 && len / each <= MAX_PARTS,
            "cannot cut {len} into at most {MAX_PARTS} parts of {each}"
        );
        sizes = (0..len).step_by(each).map(|start| each.min(len - start)).collect();
    }
    let total = sizes.iter().try_fold(0usize, |total, &size| total.checked_add(size));
    ensure!(total == Some(len), "cannot cut axis {axis} of {shape:?} into parts of {sizes:?}");
    let (mut parts, mut shapes, mut start) =
        (vec![cx.constant_zeros(cx.type_of(x), &[0])?], Vec::new(), 0);
    for size in sizes {
        parts.push(cx.slice(x, axis, (start, 1, size))?);
        let mut own = cx.shape_of(parts[parts.len() - 1]);
        if !has_sizes && !keep_axis {
            own.remove(axis);
        }
        shapes.push(own);
        start += size;
    }
    joined(cx, &parts, &shapes)
}
