//! Columns of one tensor, each range through its own arithmetic, joined again in one pass.
//!
//! This is how a detector decodes its boxes. As separate steps, each would walk the whole tensor
//! for the sake of two numbers in every cache line.

use std::ops::Range;

use bandwise_ops::{self as ops, Binary, Operand, Unary};
use bandwise_plan::{Load, Stream};
use bandwise_simd::Isa;
use bandwise_view::{Shape, View, ViewMut};

use crate::error::Fault;
use crate::step::{Call, Order, Step};

/// The elements of the result that are worked on together, which stay in L2 beside their source.
const BLOCK: usize = 1 << 16;
/// Intermediate results of up to this many elements are kept side by side, on the stack.
const DENSE: usize = 1 << 11;

/// An operand of a [`Term`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Side {
    /// The result so far, which starts as the part's columns of the source.
    Current,
    /// The step's input at this position, which broadcasts to the part.
    Input(usize),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Term {
    Map(Unary),
    Combine(Binary, [Side; 2]),
}

/// A range of the source's last axis, and what is done to it.
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) columns: Range<usize>,
    pub(crate) terms: Vec<Term>,
}

/// The first input is the source. All are `f32`.
#[derive(Debug)]
pub(crate) struct Splice(pub(crate) Vec<Part>);

impl Step for Splice {
    fn kind(&self) -> &'static str {
        "Splice"
    }

    fn order(&self, _: usize) -> Order {
        Order::Like(0)
    }

    fn run(&self, mut call: Call) -> Result<(), Fault> {
        let inputs = (0..call.inputs.len()).map(|at| call.input::<f32>(at));
        let (inputs, executor) = (inputs.collect::<Result<Vec<_>, _>>()?, call.executor);
        let (out, source) = (call.output::<f32>()?, &inputs[0]);
        let shape = Shape::from_slice(out.shape());
        let load = Load::new().bytes(2.0 * size_of::<f32>() as f64).operations(1.0);
        let work = Stream::new("splice", &shape, source.strides(), load);
        let plan = executor.plan(&work.whole_axis(shape.len() - 1));
        let pass = Pass { splice: self, isa: executor.isa(), inputs: &inputs };
        plan.grid().walk(out, |origin, tile| pass.blocks(origin.into(), tile))
    }
}

struct Pass<'a> {
    splice: &'a Splice,
    isa: Isa,
    inputs: &'a [View<'a, f32>],
}

impl Pass<'_> {
    /// Goes through a tile in the source's order.
    fn blocks(&self, mut origin: Shape, mut tile: ViewMut<f32>) -> Result<(), Fault> {
        let leading = (0..tile.rank() - 1).filter(|&axis| tile.shape()[axis] > 1);
        let outermost = leading.max_by_key(|&axis| self.inputs[0].strides()[axis].unsigned_abs());
        let Some(axis) = outermost.filter(|_| tile.len() > BLOCK) else {
            return self.block(&origin, tile);
        };
        let (first, len) = (origin[axis], tile.shape()[axis]);
        let step = (BLOCK / (tile.len() / len)).max(1);
        (0..len).step_by(step).try_for_each(|start| {
            origin[axis] = first + start;
            let block = tile.reborrow().narrow(axis, start..len.min(start + step))?;
            self.blocks(origin.clone(), block)
        })
    }

    fn block(&self, origin: &[usize], mut block: ViewMut<f32>) -> Result<(), Fault> {
        let (last, mut end) = (block.rank() - 1, block.shape()[block.rank() - 1]);
        let source = self.input(0, origin, block.shape())?;
        // From the right: there the widest part tends to be, which streams the rest into cache.
        for part in self.splice.0.iter().rev() {
            let to = block.reborrow().narrow(last, end - part.columns.len()..end)?;
            self.part(&part.terms, origin, source.clone().narrow(last, part.columns.clone())?, to)?;
            end -= part.columns.len();
        }
        Ok(())
    }

    fn part(
        &self,
        terms: &[Term],
        origin: &[usize],
        from: View<f32>,
        mut to: ViewMut<f32>,
    ) -> Result<(), Fault> {
        match terms {
            [] => Ok(ops::copy(self.isa, from, to)?),
            [before @ .., last] if !before.is_empty() && to.len() <= DENSE => {
                let mut room = [0.0; DENSE];
                let mut dense = ViewMut::from_slice(&mut room[..to.len()], to.shape())?;
                self.apply(before, origin, from, dense.reborrow())?;
                self.apply(&[*last], origin, dense.view(), to)
            }
            _ => self.apply(terms, origin, from, to.reborrow()),
        }
    }

    /// The first term reads `from`, and the rest work in place.
    fn apply(
        &self,
        terms: &[Term],
        origin: &[usize],
        from: View<f32>,
        mut to: ViewMut<f32>,
    ) -> Result<(), Fault> {
        let mut current = Operand::View(from);
        for term in terms {
            match *term {
                Term::Map(function) => ops::map(self.isa, function, current, to.reborrow())?,
                Term::Combine(function, sides) => {
                    let [left, right] = sides.map(|side| match side {
                        Side::Current => Ok(current.clone()),
                        Side::Input(at) => self.input(at, origin, to.shape()).map(Operand::View),
                    });
                    ops::combine(self.isa, function, left?, right?, to.reborrow())?;
                }
            }
            current = Operand::Output;
        }
        Ok(())
    }

    /// What an input has for the block at `origin`, with all its columns.
    fn input(&self, at: usize, origin: &[usize], shape: &[usize]) -> Result<View<'_, f32>, Fault> {
        let mut view = self.inputs[at].clone();
        let missing = shape.len() - view.rank();
        for axis in missing..shape.len() - 1 {
            if view.shape()[axis - missing] > shape[axis] {
                view = view.narrow(axis - missing, origin[axis]..origin[axis] + shape[axis])?;
            }
        }
        Ok(view)
    }
}
