//! Any run of elementwise operations, in one pass over memory.
//!
//! The output is taken a block at a time. Each term's kernel runs over the block, and the result of
//! every term but the last lies in a slot of the scratch, which fits the cache. The bits are those
//! of separate steps.

use std::cmp::Reverse;
use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_view::{DynView, DynViewMut, Shape};
use smallvec::SmallVec;

use super::elementwise::Function;

/// The number of elements in a slot, unless one row of a part needs more.
const SLOT_LEN: usize = 1 << 12;
/// The most elements of the output in a block. A block of this size stays in L2, together with the
/// input that it is computed from.
const MAX_BLOCK_LEN: usize = 1 << 16;

/// An operand of a [`Term`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// The stage's input at this position, which broadcasts to the part.
    Input(usize),
    /// The result of the earlier term at this position in the part.
    Term(usize),
}

/// One elementwise operation of a [`Part`].
#[derive(Clone, Debug)]
pub struct Term {
    /// The operation.
    pub function: Function,
    /// The function's operands, in order.
    pub operands: SmallVec<[Value; 3]>,
    /// The type of the term's result.
    pub result: ElementType,
}

/// The operations that give some columns of a [`Fused`] stage's output.
#[derive(Clone, Debug)]
pub struct Part {
    /// The number of columns.
    pub columns: usize,
    /// The operations, in order. The last gives the output.
    pub terms: Vec<Term>,
}

/// Several elementwise operations as one stage, which makes one pass over memory.
///
/// The output consists of [`Part`]s that lie side by side along its last axis. There is usually one
/// part. There are several where a detector decodes its boxes. If those parts were separate steps,
/// each would walk the whole tensor and use only two numbers of every cache line.
#[derive(Clone, Debug)]
pub struct Fused {
    parts: Vec<Part>,
    rank: usize,
    /// For each part, the slot that holds the result of each of its terms but the last.
    slots: Vec<Vec<usize>>,
    slot_bytes: usize,
    /// The most elements of the output in a block.
    block_len: usize,
}

impl Fused {
    /// A stage whose output has `rank` axes.
    ///
    /// # Panics
    /// If a part has no term.
    pub fn new(parts: Vec<Part>, rank: usize) -> Self {
        let parts_with_slots = || parts.iter().filter(|part| part.terms.len() > 1);
        let max_columns = parts_with_slots().map(|part| part.columns).max().unwrap_or(1);
        let terms = parts_with_slots().flat_map(|part| &part.terms);
        let max_element_size = terms.map(|term| term.result.size()).max().unwrap_or(0);

        // The widest part's share of a block must fit a slot, and the block is as large as that
        // allows.
        let block_len = SLOT_LEN.saturating_mul(total_columns(&parts)) / max_columns;
        let block_len = block_len.min(MAX_BLOCK_LEN);

        // With several parts the last axis is never cut, so a slot must hold a whole row of a part.
        let slot_len = if parts.len() > 1 { SLOT_LEN.max(max_columns) } else { SLOT_LEN };
        let slot_bytes = (slot_len * max_element_size).next_multiple_of(ALIGNMENT);

        let slots = parts.iter().map(|part| assign_slots(&part.terms)).collect();
        Self { parts, rank, slots, slot_bytes, block_len }
    }

    /// The parts, from the left.
    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    /// Whether several parts lie side by side along `axis`, which is then never cut.
    fn joins_parts(&self, axis: usize) -> bool {
        self.parts.len() > 1 && axis + 1 == self.rank
    }

    /// The order in which a call walks its axes, from the outermost.
    fn loop_order(&self, inputs: &[DynView<'_>], output: &DynViewMut<'_>) -> Shape {
        // Several parts are read from one source, whose order matters more than the output's.
        let strides = match inputs.first() {
            Some(source) if self.parts.len() > 1 && source.shape().len() == self.rank => {
                source.layout().strides()
            }
            _ => output.layout().strides(),
        };
        let mut order: Shape = (0..self.rank).collect();
        order.sort_by_key(|&axis| (self.joins_parts(axis), Reverse(strides[axis].unsigned_abs())));
        order
    }
}

fn total_columns(parts: &[Part]) -> usize {
    parts.iter().map(|part| part.columns).sum()
}

/// Gives each term but the last a slot for its result.
///
/// A term takes the first free slot. A slot is free if all the results that it has held have the
/// term's type, and none of them is still to be read.
fn assign_slots(terms: &[Term]) -> Vec<usize> {
    let mut slots: Vec<usize> = Vec::new();
    for current in 0..terms.len() - 1 {
        let keeps_its_slot = |earlier: usize| {
            let is_still_read =
                terms[current..].iter().any(|term| term.operands.contains(&Value::Term(earlier)));
            is_still_read || terms[earlier].result != terms[current].result
        };
        let is_taken =
            |slot: usize| (0..current).any(|term| slots[term] == slot && keeps_its_slot(term));
        let free_slot = (0..current).find(|&slot| !is_taken(slot));
        slots.push(free_slot.unwrap_or(current));
    }
    slots
}

fn slot_count(slots: &[usize]) -> usize {
    slots.iter().max().map_or(0, |last| last + 1)
}

impl Stage for Fused {
    fn name(&self) -> &'static str {
        "elementwise"
    }

    fn needs(&self, _input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        if self.joins_parts(axis) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (!self.joins_parts(axis)).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let mut row = Load::new();
        for part in &self.parts {
            for term in &part.terms {
                row = row + term.function.load(&[part.columns]);
            }
        }
        let average_element = row * (1.0 / total_columns(&self.parts) as f64);
        average_element.for_each(size)
    }

    fn scratch_bytes(&self, _size: &[usize], _operands: Operands) -> usize {
        let most_slots = self.slots.iter().map(|slots| slot_count(slots)).max().unwrap_or(0);
        most_slots * self.slot_bytes
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut output = call.any_output()?;
        let scratch = call.scratch();
        let inputs: SmallVec<[_; 4]> =
            (0..).map_while(|input| call.optional_input(input)).collect();
        let order = self.loop_order(&inputs, &output);

        let mut region: SmallVec<[_; 6]> = output.shape().iter().map(|&len| 0..len).collect();
        let blocks = BlockLoop { stage: self, isa: call.isa(), inputs: &inputs, order: &order };
        blocks.compute_region(&mut region, 0, &mut output, scratch)
    }
}

/// The loop over the blocks of one call.
struct BlockLoop<'a> {
    stage: &'a Fused,
    isa: Isa,
    inputs: &'a [DynView<'a>],
    /// The axes, from the outermost in memory.
    order: &'a [usize],
}

impl<'a> BlockLoop<'a> {
    /// Cuts a region of `output` into blocks, and computes each. The region has been cut along the
    /// first `depth` axes of the order, and is whole along the others.
    fn compute_region(
        &self,
        region: &mut [Range<usize>],
        depth: usize,
        output: &mut DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let region_len: usize = region.iter().map(Range::len).product();
        let is_too_large = region_len > self.stage.block_len;
        let axis = match self.order.get(depth) {
            Some(&axis) if is_too_large && !self.stage.joins_parts(axis) => axis,
            _ => return self.compute_block(region, output, scratch),
        };

        let axis_len = region[axis].end;
        let elements_per_index = region_len / axis_len;
        let step = (self.stage.block_len / elements_per_index).max(1);
        for start in (0..axis_len).step_by(step) {
            region[axis] = start..axis_len.min(start + step);
            self.compute_region(region, depth + 1, output, scratch)?;
        }
        region[axis] = 0..axis_len;
        Ok(())
    }

    fn compute_block(
        &self,
        block: &[Range<usize>],
        output: &mut DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        // The parts are computed from right to left. The widest part tends to be on the right, and
        // computing it first brings the input of the other parts into the cache.
        let mut end_column = output.shape().last().copied().unwrap_or(0);
        for (part, slots) in self.stage.parts.iter().zip(&self.stage.slots).rev() {
            let first_column = end_column.saturating_sub(part.columns);
            let target = output.reborrow().crop(|axis, _| {
                if self.stage.joins_parts(axis) {
                    first_column..end_column
                } else {
                    block[axis].clone()
                }
            });
            self.compute_part(part, slots, block, target, scratch)?;
            end_column = first_column;
        }
        Ok(())
    }

    /// Runs a part's terms over one block. The last term writes to `target`, and the other terms
    /// write to their slots.
    fn compute_part(
        &self,
        part: &Part,
        slots: &[usize],
        block: &[Range<usize>],
        target: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        // A slot's bytes become a view when it is first used, and later terms write to that view.
        let mut slot_bytes: SmallVec<[&mut [u8]; 4]> =
            scratch.chunks_mut(self.stage.slot_bytes.max(1)).take(slot_count(slots)).collect();
        let mut slot_views: SmallVec<[Option<DynViewMut<'_>>; 4]> =
            slot_bytes.iter().map(|_| None).collect();

        for (term, &slot) in part.terms.iter().zip(slots) {
            let mut result = match slot_views[slot].take() {
                Some(view) => view,
                None => {
                    let bytes = std::mem::take(&mut slot_bytes[slot]);
                    DynViewMut::dense(term.result, bytes, target.shape(), self.order)?
                }
            };
            self.compute_term(term, block, slots, &slot_views, result.reborrow())?;
            slot_views[slot] = Some(result);
        }
        let last_term = &part.terms[slots.len()];
        self.compute_term(last_term, block, slots, &slot_views, target)
    }

    fn compute_term(
        &self,
        term: &Term,
        block: &[Range<usize>],
        slots: &[usize],
        slot_views: &[Option<DynViewMut<'_>>],
        result: DynViewMut<'_>,
    ) -> Result<(), Error> {
        let mut operands = [None, None, None];
        for (operand, &value) in operands.iter_mut().zip(&term.operands) {
            *operand = match value {
                Value::Input(input) => Some(self.input_block(input, block)),
                Value::Term(earlier) => slot_views[slots[earlier]].as_ref().map(DynViewMut::view),
            };
        }
        term.function.apply(self.isa, operands, result)
    }

    /// The part of an input that broadcasts to a block.
    fn input_block(&self, input: usize, block: &[Range<usize>]) -> DynView<'a> {
        let view = self.inputs[input].clone();
        let missing_axes = self.stage.rank - view.shape().len();
        view.crop(|axis, len| if len == 1 { 0..1 } else { block[missing_axes + axis].clone() })
    }
}
