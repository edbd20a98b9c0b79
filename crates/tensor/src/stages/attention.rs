//! Scaled dot-product attention.
//!
//! It takes one head of keys and values at a time, and a [block] of the queries that read that head
//! at a time. It finds which keys those queries see, and leaves the rest to the kernel in
//! [`bandwise_ops::attention`].

mod block;
mod operands;
mod seen_keys;

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_ops::attention::{AttentionSize, PANEL_QUERIES, Undefined};
use bandwise_simd::{Isa, LANES};
use bandwise_storage::ALIGNMENT;
use bandwise_view::{DynView, ViewMut, elements_in};
use smallvec::SmallVec;

use self::block::Block;
use self::operands::{BlockOperands, Views, crop};
use super::elementwise::Function;
use super::fused::{Term, Value};

const NAME: &str = "attention";

/// The most queries in a block. The keys that each of them sees are listed on the stack.
const MAX_BLOCK_ROWS: usize = 3 * PANEL_QUERIES;
/// The most scores in a block of a stage that has terms, each of which takes scratch of that shape.
const MAX_SCORES_WITH_TERMS: usize = 1 << 19;

// The positions of the inputs that every attention stage has.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;

// The axes of an input, once it is cut down to one item of the batch.
const HEAD_AXIS: usize = 0;
const ROW_AXIS: usize = 1;
const COLUMN_AXIS: usize = 2;
const ITEM_RANK: usize = 3;

/// An elementwise change to the scores of an [`Attention`], which is made a block at a time.
#[derive(Clone, Debug)]
pub struct Adjustment {
    /// The function whose result replaces the scores.
    pub function: Function,
    /// The function's operands, in order.
    pub operands: SmallVec<[AdjustmentOperand; 3]>,
}

/// An operand of an [`Adjustment`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdjustmentOperand {
    /// The scores, as the earlier adjustments have left them.
    Scores,
    /// An input or a term of the stage.
    Other(Value),
}

/// Attention: `softmax(scale * adjusted(queries × keys) + mask) × values`.
///
/// Its inputs are queries `[.., heads, rows, depth]`, keys `[.., key heads, depth, len]` and values
/// `[.., key heads, len, width]`, and then those that the fields name. The mask and the operands of
/// the adjustments broadcast to `[.., heads, rows, len]`, and the leading axes broadcast. Heads are
/// read and written through their strides, wherever they lie.
///
/// The keys before the first that a query sees, and after the last, play no part in its result,
/// even if they or their values are NaN. Most of them are never read.
#[derive(Clone, Debug)]
pub struct Attention {
    /// Elementwise operations that compute the mask or an adjustment's operand from smaller inputs.
    /// They run a block at a time, so their results never exist whole.
    pub terms: Vec<Term>,
    /// The changes to the scores, in order.
    pub adjustments: Vec<Adjustment>,
    /// The factor of every adjusted score.
    pub scale: f32,
    /// The addend of the scaled scores.
    pub mask: Option<Value>,
    /// The position of an `i64` input that broadcasts to `[.., heads, rows, 2]`. It holds the start
    /// and the end of the keys that each query sees. A query that sees none gives zeros.
    pub key_ranges: Option<usize>,
    /// The position of an input that broadcasts to `[.., heads, 1, 1]`. It holds a further score
    /// for each head, which takes its share of the softmax but has no value.
    pub sinks: Option<usize>,
    /// What becomes of a query that has no defined softmax, such as a wholly masked one.
    pub undefined: Undefined,
    /// The number of neighbouring heads of queries that share one head of keys and values.
    pub heads_per_group: usize,
    /// Whether the keys come as `[.., key heads, len, depth]`, with a row for each.
    pub keys_are_rows: bool,
    /// The number of axes of the output.
    pub rank: usize,
    /// The number of elements in a query or a key.
    pub depth: usize,
    /// The number of keys, and of values.
    pub len: usize,
    /// The number of elements in a value.
    pub width: usize,
}

impl Stage for Attention {
    fn name(&self) -> &'static str {
        NAME
    }

    fn needs(&self, input: usize, axis: usize, outputs: Range<usize>) -> Range<usize> {
        let is_keys_or_values = input == KEYS || input == VALUES;
        match (axis + ITEM_RANK).checked_sub(self.rank) {
            Some(COLUMN_AXIS) => WHOLE_AXIS,
            Some(ROW_AXIS) if is_keys_or_values => WHOLE_AXIS,
            Some(HEAD_AXIS) if is_keys_or_values => self.groups_of(&outputs),
            _ => outputs,
        }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis + 1 < self.rank).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let ItemSize { heads, rows } = ItemSize::of(size);
        let key_and_value_elements = self.len as f64 * (self.depth + self.width) as f64;
        let one_query = Load::new()
            .multiply_adds(key_and_value_elements)
            .activations(self.len as f64)
            .operations(self.len as f64 * (self.adjustments.len() + self.terms.len()) as f64);

        // Like weights, a KV cache lies wherever the rest of the model has left it.
        let groups = heads.div_ceil(self.heads_per_group);
        let cache_bytes = key_and_value_elements * (groups * size_of::<f32>()) as f64;
        let one_item = (one_query * (heads * rows) as f64).weight_bytes(cache_bytes);
        one_item.for_each(&size[..self.rank.saturating_sub(ITEM_RANK)])
    }

    /// The scratch holds the terms' results, and then the kernel's scratch.
    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        let Self { depth, len, width, .. } = *self;
        let rows = self.group_rows(size).min(self.max_block_rows());
        let is_adjusted = !self.adjustments.is_empty();
        let floats = AttentionSize { queries: rows, depth, len, width, is_adjusted }.scratch_len();
        floats.saturating_mul(size_of::<f32>()).saturating_add(self.term_bytes(rows))
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let mut out = call.output::<f32>()?;
        if out.rank() < ITEM_RANK {
            out = out.insert_axis(HEAD_AXIS)?;
        }
        let mut inputs = Views::new();
        while let Some(mut input) = call.optional_input(inputs.len()) {
            while input.shape().len() < out.rank() {
                input = input.insert_axis(0)?;
            }
            inputs.push(input);
        }

        let first_head = match self.rank.checked_sub(ITEM_RANK) {
            Some(axis) => call.region()[axis].start,
            None => 0,
        };
        let mut task = Task { stage: self, isa: call.isa(), first_head, scratch: call.scratch() };
        task.compute_items(&inputs, out)
    }
}

/// The size of a region within one item of the batch.
struct ItemSize {
    heads: usize,
    rows: usize,
}

impl ItemSize {
    fn of(size: &[usize]) -> Self {
        match *size {
            [.., heads, rows, _] => Self { heads, rows },
            _ => Self { heads: 1, rows: size[0] },
        }
    }
}

impl Attention {
    /// The heads of the keys and values that some heads of the queries read.
    fn groups_of(&self, heads: &Range<usize>) -> Range<usize> {
        heads.start / self.heads_per_group..heads.end.div_ceil(self.heads_per_group)
    }

    /// The most queries that read one head of keys, in a region of this size.
    fn group_rows(&self, size: &[usize]) -> usize {
        let ItemSize { heads, rows } = ItemSize::of(size);
        heads.min(self.heads_per_group) * rows
    }

    fn may_hide_keys(&self) -> bool {
        let selects = self.adjustments.last().is_some_and(|last| last.function == Function::Select);
        self.key_ranges.is_some() || self.mask.is_some() || selects
    }

    /// The most queries in a block, over all its heads.
    fn max_block_rows(&self) -> usize {
        if self.terms.is_empty() {
            return MAX_BLOCK_ROWS;
        }
        let vectors = MAX_SCORES_WITH_TERMS / LANES / self.len.max(1);
        (vectors * LANES).clamp(LANES, MAX_BLOCK_ROWS)
    }

    /// The scratch for the results of all terms, in a block of this many queries.
    fn term_bytes(&self, rows: usize) -> usize {
        let scores = rows.saturating_mul(self.len);
        let mut bytes = 0usize;
        for term in &self.terms {
            let aligned = scores.saturating_mul(term.result.size()).saturating_add(ALIGNMENT - 1);
            bytes = bytes.saturating_add(aligned / ALIGNMENT * ALIGNMENT);
        }
        bytes
    }
}

/// One call of the stage.
struct Task<'a> {
    stage: &'a Attention,
    isa: Isa,
    /// The index of the region's first head among all heads.
    first_head: usize,
    scratch: &'a mut [u8],
}

impl Task<'_> {
    /// Computes each item of the batch. The inputs have the rank of `out`.
    fn compute_items(
        &mut self,
        inputs: &[DynView<'_>],
        mut out: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        if out.rank() == ITEM_RANK {
            return self.compute_groups(inputs, out);
        }
        for index in 0..out.shape()[0] {
            let mut items = Views::new();
            for input in inputs {
                let is_broadcast = input.shape()[0] == 1;
                items.push(input.clone().select(0, if is_broadcast { 0 } else { index })?);
            }
            self.compute_items(&items, out.reborrow().select(0, index)?)?;
        }
        Ok(())
    }

    /// Computes one item, by cutting each group of its heads into blocks.
    fn compute_groups(
        &mut self,
        inputs: &[DynView<'_>],
        mut out: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let stage = self.stage;
        let ItemSize { heads: head_count, rows: row_count } = ItemSize::of(out.shape());
        let max_rows = stage.max_block_rows();
        let first_group = self.first_head / stage.heads_per_group;

        let mut heads = 0..0;
        while heads.end < head_count {
            let group = (self.first_head + heads.end) / stage.heads_per_group;
            let group_end = (group + 1) * stage.heads_per_group - self.first_head;
            heads = heads.end..head_count.min(group_end).min(heads.end + max_rows);

            let block_rows = whole_panels(max_rows / heads.len(), heads.len());
            for first_row in (0..row_count).step_by(block_rows) {
                let rows = first_row..row_count.min(first_row + block_rows);
                let block_out = out.reborrow().narrow(HEAD_AXIS, heads.clone())?;
                let block_out = block_out.narrow(ROW_AXIS, rows.clone())?;
                let block_inputs = block_inputs(inputs, group - first_group, &heads, &rows);
                self.compute_block(block_inputs, block_out)?;
            }
        }
        Ok(())
    }

    fn compute_block<'a>(
        &'a mut self,
        inputs: Views<'a>,
        out: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        let Self { stage, isa, .. } = *self;
        let ItemSize { heads, rows } = ItemSize::of(out.shape());
        let (term_scratch, scratch) = self.scratch.split_at_mut(stage.term_bytes(heads * rows));
        let operands = BlockOperands::new(isa, inputs, &stage.terms, term_scratch)?;
        Block { stage, isa, operands, heads, rows }.compute(out, elements_in(scratch))
    }
}

/// Rounds a number of rows down to fill whole panels of the kernel, if it fills at least one.
fn whole_panels(rows: usize, heads: usize) -> usize {
    let panel_rows = (PANEL_QUERIES / heads).max(1);
    if rows > panel_rows { rows - rows % panel_rows } else { rows }
}

/// The part of each of an item's inputs that a block reads.
fn block_inputs<'a>(
    inputs: &[DynView<'a>],
    group: usize,
    heads: &Range<usize>,
    rows: &Range<usize>,
) -> Views<'a> {
    let mut parts = Views::new();
    for (position, input) in inputs.iter().cloned().enumerate() {
        parts.push(if position == KEYS || position == VALUES {
            crop(input, HEAD_AXIS, group..group + 1)
        } else {
            crop(crop(input, HEAD_AXIS, heads.clone()), ROW_AXIS, rows.clone())
        });
    }
    parts
}
