//! Any run of elementwise operations, in one pass over memory.
//!
//! The output is taken a block at a time. The terms are grouped into [`passes`], each of which runs
//! a kernel over the block. The result of every pass but the last lies in a slot of the scratch,
//! which fits the cache. The bits are those of separate steps.

mod passes;

use std::cmp::Reverse;
use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, ElementType};
use bandwise_view::{DynView, DynViewMut, Shape};
use smallvec::SmallVec;

use self::passes::{BlockPass, assign_slots, group_into_passes};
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
    /// How each part is computed.
    programs: Vec<PartProgram>,
    slot_bytes: usize,
    /// The most elements of the output in a block.
    block_len: usize,
}

/// The passes that compute one part.
#[derive(Clone, Debug)]
struct PartProgram {
    columns: usize,
    passes: Vec<BlockPass>,
    /// The slot that holds the result of each pass but the last.
    slots: Vec<usize>,
}

impl PartProgram {
    fn new(part: &Part) -> Self {
        let passes = group_into_passes(&part.terms);
        Self { columns: part.columns, slots: assign_slots(&passes), passes }
    }

    fn slot_count(&self) -> usize {
        self.slots.iter().max().map_or(0, |last| last + 1)
    }
}

impl Fused {
    /// A stage whose output has `rank` axes.
    ///
    /// # Panics
    /// If a part has no term.
    pub fn new(parts: Vec<Part>, rank: usize) -> Self {
        let programs: Vec<PartProgram> = parts.iter().map(PartProgram::new).collect();
        let parts_with_slots = || programs.iter().filter(|program| !program.slots.is_empty());
        let max_columns = parts_with_slots().map(|program| program.columns).max().unwrap_or(1);
        let passes = parts_with_slots().flat_map(|program| &program.passes);
        let max_element_size = passes.map(|pass| pass.result.size()).max().unwrap_or(0);

        // The widest part's share of a block must fit a slot, and the block is as large as that
        // allows. Without slots, nothing but the cache limits a block.
        let mut block_len = MAX_BLOCK_LEN;
        if parts_with_slots().next().is_some() {
            block_len = block_len.min(SLOT_LEN.saturating_mul(total_columns(&parts)) / max_columns);
        }

        // With several parts the last axis is never cut, so a slot must hold a whole row of a part.
        let slot_len = if parts.len() > 1 { SLOT_LEN.max(max_columns) } else { SLOT_LEN };
        let slot_bytes = (slot_len * max_element_size).next_multiple_of(ALIGNMENT);

        Self { parts, rank, programs, slot_bytes, block_len }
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
        let most_slots = self.programs.iter().map(PartProgram::slot_count).max().unwrap_or(0);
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
        for part in self.stage.programs.iter().rev() {
            let first_column = end_column.saturating_sub(part.columns);
            let target = output.reborrow().crop(|axis, _| {
                if self.stage.joins_parts(axis) {
                    first_column..end_column
                } else {
                    block[axis].clone()
                }
            });
            self.compute_part(part, block, target, scratch)?;
            end_column = first_column;
        }
        Ok(())
    }

    /// Runs a part's passes over one block. The last pass writes to `target`, and the other passes
    /// write to their slots.
    fn compute_part(
        &self,
        part: &PartProgram,
        block: &[Range<usize>],
        target: DynViewMut<'_>,
        scratch: &mut [u8],
    ) -> Result<(), Error> {
        let slots = &part.slots;
        // A slot's bytes become a view when it is first used, and later passes write to that view.
        let mut slot_bytes: SmallVec<[&mut [u8]; 4]> =
            scratch.chunks_mut(self.stage.slot_bytes.max(1)).take(part.slot_count()).collect();
        let mut slot_views: SmallVec<[Option<DynViewMut<'_>>; 4]> =
            slot_bytes.iter().map(|_| None).collect();

        for (pass, &slot) in part.passes.iter().zip(slots) {
            let mut result = match slot_views[slot].take() {
                Some(view) => view,
                None => {
                    let bytes = std::mem::take(&mut slot_bytes[slot]);
                    DynViewMut::dense(pass.result, bytes, target.shape(), self.order)?
                }
            };
            self.compute_pass(pass, block, slots, &slot_views, result.reborrow())?;
            slot_views[slot] = Some(result);
        }
        let last_pass = &part.passes[slots.len()];
        self.compute_pass(last_pass, block, slots, &slot_views, target)
    }

    fn compute_pass(
        &self,
        pass: &BlockPass,
        block: &[Range<usize>],
        slots: &[usize],
        slot_views: &[Option<DynViewMut<'_>>],
        result: DynViewMut<'_>,
    ) -> Result<(), Error> {
        let operands = pass.operands.iter().map(|&value| match value {
            Value::Input(input) => self.input_block(input, block),
            Value::Term(earlier) => {
                let slot = slot_views[slots[earlier]].as_ref();
                slot.expect("a result keeps its slot until its last reader has run").view()
            }
        });
        pass.compute(self.isa, operands, result)
    }

    /// The part of an input that broadcasts to a block.
    fn input_block(&self, input: usize, block: &[Range<usize>]) -> DynView<'a> {
        let view = self.inputs[input].clone();
        let missing_axes = self.stage.rank - view.shape().len();
        view.crop(|axis, len| if len == 1 { 0..1 } else { block[missing_axes + axis].clone() })
    }
}
