//! Any run of elementwise operations, in one pass over memory.
//!
//! The output is taken a block at a time. Each term's kernel runs over the block, and what lies
//! between two terms stays in scratch that fits the cache. The bits are those of separate steps.

use std::cmp::Reverse;

use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_view::{DynView, DynViewMut, Shape};
use smallvec::SmallVec;

use super::*;

/// The most elements of an inner result.
const BLOCK: usize = 1 << 12;
/// The most elements of the output that are worked on together, which stay in L2 with their source.
const OUTPUT_BLOCK: usize = 1 << 16;

/// An operand of a [`Term`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// The stage's input at this position, which broadcasts to the part.
    Input(usize),
    /// The result of an earlier term of the part.
    Term(usize),
}

#[derive(Clone, Debug)]
pub struct Term {
    pub function: Function,
    pub operands: SmallVec<[Value; 3]>,
    pub result: ElementType,
}

/// Some columns of the output, which are what the last term gives.
#[derive(Clone, Debug)]
pub struct Part {
    pub columns: usize,
    pub terms: Vec<Term>,
}

/// Parts that lie side by side along the last axis. There are several where a detector decodes its
/// boxes: as steps of their own, each would walk the whole tensor for two numbers of a cache line.
#[derive(Clone, Debug)]
pub struct Fused {
    parts: Vec<Part>,
    rank: usize,
    /// For each term of each part, which room of the scratch holds its result.
    rooms: Vec<Vec<usize>>,
    room_bytes: usize,
    /// The elements of the output in a block.
    block: usize,
}

impl Fused {
    /// For an output of `rank` axes. Each part has a term.
    pub fn new(parts: Vec<Part>, rank: usize) -> Self {
        let inner = || parts.iter().filter(|part| part.terms.len() > 1);
        let widest = inner().map(|part| part.columns).max().unwrap_or(1);
        let all: usize = parts.iter().map(|part| part.columns).sum();
        let block = (BLOCK.saturating_mul(all) / widest).min(OUTPUT_BLOCK);
        let size = inner().flat_map(|part| &part.terms).map(|term| term.result.size()).max();
        // The last axis is cut only if there is one part.
        let len = if parts.len() > 1 { BLOCK.max(widest) } else { BLOCK };
        let room_bytes = (len * size.unwrap_or(0)).next_multiple_of(ALIGNMENT);
        let rooms = parts.iter().map(|part| rooms(&part.terms)).collect();
        Self { parts, rank, rooms, room_bytes, block }
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    fn is_whole(&self, axis: usize) -> bool {
        self.parts.len() > 1 && axis + 1 == self.rank
    }
}

/// Gives each inner result the first room of its type that holds nothing which is still to be read.
fn rooms(terms: &[Term]) -> Vec<usize> {
    let mut rooms: Vec<usize> = Vec::new();
    for at in 0..terms.len() - 1 {
        let is_read = |term| terms[at..].iter().any(|it| it.operands.contains(&Value::Term(term)));
        let bars = |term: usize| is_read(term) || terms[term].result != terms[at].result;
        let is_free = |&room: &usize| !(0..at).any(|term| rooms[term] == room && bars(term));
        rooms.push((0..at).find(is_free).unwrap_or(at));
    }
    rooms
}

impl Stage for Fused {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    fn needs(&self, _: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.is_whole(axis) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (!self.is_whole(axis)).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let all: usize = self.parts.iter().map(|part| part.columns).sum();
        let terms =
            self.parts.iter().flat_map(|part| part.terms.iter().map(|term| (term, part.columns)));
        let loads = terms.map(|(term, columns)| term.function.load(&[columns]));
        (loads.fold(Load::new(), |sum, load| sum + load) * (1.0 / all as f64)).for_each(size)
    }

    fn scratch_bytes(&self, _: &[usize], _: Operands) -> usize {
        self.rooms.iter().flatten().max().map_or(0, |last| (last + 1) * self.room_bytes)
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let (output, scratch) = (call.any_output()?, call.scratch());
        let inputs: SmallVec<[_; 4]> =
            (0..).map_while(|input| call.optional_input(input)).collect();
        // Parts are read from one source, whose order matters more than the output's.
        let model =
            inputs.first().filter(|first| self.parts.len() > 1 && first.shape().len() == self.rank);
        let strides = model.map_or(output.layout(), DynView::layout).strides();
        let mut order: Shape = (0..self.rank).collect();
        bandwise_view::sort_indices(&mut order, |axis| {
            (self.is_whole(axis), Reverse(strides[axis].unsigned_abs()))
        });
        let mut block: SmallVec<[_; 6]> = output.shape().iter().map(|&len| 0..len).collect();
        Pass { fused: self, isa: call.isa(), inputs: &inputs, order: &order, output, scratch }
            .blocks(&mut block, 0)
    }
}

struct Pass<'a> {
    fused: &'a Fused,
    isa: Isa,
    inputs: &'a [DynView<'a>],
    /// The axes, from the outermost in memory.
    order: &'a [usize],
    output: DynViewMut<'a>,
    scratch: &'a mut [u8],
}

impl Pass<'_> {
    /// Goes through a region that is whole on the axes from `depth` of the order on.
    fn blocks(&mut self, region: &mut [Range<usize>], depth: usize) -> Result<(), Error> {
        let len: usize = region.iter().map(Range::len).product();
        let is_cut = |&&axis: &&usize| len > self.fused.block && !self.fused.is_whole(axis);
        let Some(&axis) = self.order.get(depth).filter(is_cut) else { return self.block(region) };
        let end = region[axis].end;
        let step = (self.fused.block / (len / end)).max(1);
        for start in (0..end).step_by(step) {
            region[axis] = start..end.min(start + step);
            self.blocks(region, depth + 1)?;
        }
        region[axis] = 0..end;
        Ok(())
    }

    fn block(&mut self, region: &[Range<usize>]) -> Result<(), Error> {
        let Fused { parts, rank, rooms, room_bytes, .. } = self.fused;
        let input = |at: usize| {
            let missing = rank - self.inputs[at].shape().len();
            let own =
                |axis: usize, len| if len == 1 { 0..1 } else { region[missing + axis].clone() };
            self.inputs[at].clone().crop(own)
        };
        let mut end = self.output.shape().last().copied().unwrap_or(0);
        // From the right: there the widest part tends to be, which streams the rest into cache.
        for (part, rooms) in parts.iter().zip(rooms).rev() {
            let columns = |axis| self.fused.is_whole(axis).then(|| end - part.columns..end);
            let range = |axis, _| columns(axis).unwrap_or(region[axis].clone());
            let target = self.output.reborrow().crop(range);
            let count = rooms.iter().max().map_or(0, |last| last + 1);
            let mut free: SmallVec<[_; 4]> =
                self.scratch.chunks_mut(*room_bytes.max(&1)).take(count).collect();
            // Each room's latest result.
            let mut held: SmallVec<[Option<DynViewMut<'_>>; 4]> =
                free.iter().map(|_| None).collect();
            let apply = |term: &Term, held: &[Option<DynViewMut<'_>>], result: DynViewMut<'_>| {
                let operands = [0, 1, 2].map(|at| match *term.operands.get(at)? {
                    Value::Input(at) => Some(input(at)),
                    Value::Term(at) => held[rooms[at]].as_ref().map(DynViewMut::view),
                });
                term.function.apply(self.isa, operands, result)
            };
            for (term, &room) in part.terms.iter().zip(rooms) {
                let bytes = std::mem::take(&mut free[room]);
                let mut result = match held[room].take() {
                    Some(used) => used,
                    None => DynViewMut::dense(term.result, bytes, target.shape(), self.order)?,
                };
                apply(term, &held, result.reborrow())?;
                held[room] = Some(result);
            }
            apply(&part.terms[rooms.len()], &held, target)?;
            end = end.saturating_sub(part.columns);
        }
        Ok(())
    }
}
