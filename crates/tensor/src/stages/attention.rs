//! Scaled dot-product attention.
//!
//! It takes one head at a time, and a block of that head's queries at a time. The block's scores
//! are computed, adjusted, turned into weights and multiplied by the values, all in scratch, so
//! they never leave the cache.

use std::ops::Range;

use bandwise_band::{Call, Error, Load, Operands, Stage, WHOLE_AXIS};
use bandwise_matmul::{Product, scratch_len};
use bandwise_ops::attention::{ATTENTION_ROWS, AttentionWeights, Undefined};
use bandwise_simd::{Isa, LANES};
use bandwise_storage::Element;
use bandwise_view::{DynView, Layout, Shape, View, ViewMut};
use smallvec::SmallVec;

use super::elementwise::Function;
use super::matmul::broadcast_batch;

const NAME: &str = "attention";

/// The number of scores in a block: a quarter of a megabyte.
const BLOCK_SCORES: usize = 1 << 16;
/// The fewest queries that are worth packing the keys and values for.
const MIN_BLOCK_ROWS: usize = 96;

// The positions of the stage's inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const FIRST_EXTRA_INPUT: usize = 3;

/// A change to the scores of an [`Attention`], which is made a block at a time.
#[derive(Clone, Copy, Debug)]
pub enum Adjustment {
    /// Replaces the scores by an elementwise function of them and of the stage's inputs.
    Apply {
        /// The function.
        function: Function,
        /// For each of the function's operands, the position of an input, or `None` for the scores.
        operands: [Option<usize>; 3],
    },
    /// Hides the keys that lie outside a sliding window around each query.
    Window {
        /// The input that holds each query's position among the keys, as `i64`.
        positions: usize,
        /// How many keys before that position the query sees.
        before: i64,
        /// How many keys after that position the query sees.
        after: i64,
    },
}

/// Attention: `softmax(scale * adjusted(queries × keys) + mask) × values`.
///
/// Its inputs are queries `[.., rows, depth]`, keys `[.., depth, len]` and values
/// `[.., len, width]`, followed by the extra inputs. Those are the mask and the operands of the
/// adjustments, and they broadcast to `[.., rows, len]`. The leading axes broadcast. Heads are read
/// and written through their strides, wherever they lie.
#[derive(Clone, Debug)]
pub struct Attention {
    /// The changes to the scores, in order.
    pub adjustments: Vec<Adjustment>,
    /// The factor of every adjusted score.
    pub scale: f32,
    /// The position of the mask among the inputs.
    pub mask: Option<usize>,
    /// What becomes of a query that has no defined softmax, such as a wholly masked one.
    pub undefined: Undefined,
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
        let is_columns = axis + 1 == self.rank;
        let is_rows = axis + 2 == self.rank;
        let is_keys_or_values = input == KEYS || input == VALUES;
        if is_columns || (is_rows && is_keys_or_values) { WHOLE_AXIS } else { outputs }
    }

    fn granularity(&self, axis: usize) -> Option<usize> {
        (axis + 1 < self.rank).then_some(1)
    }

    fn load(&self, size: &[usize]) -> Load {
        let heads = &size[..self.rank - 2];
        let rows = size[self.rank - 2];
        let key_and_value_elements = self.len as f64 * (self.depth + self.width) as f64;
        let one_query = Load::new()
            .multiply_adds(key_and_value_elements)
            .activations(self.len as f64)
            .operations((self.len * self.adjustments.len()) as f64);

        // The keys and values are packed again for each block.
        let blocks = rows.div_ceil(self.max_block_rows());
        let packed_bytes = key_and_value_elements * (blocks * size_of::<f32>()) as f64;
        (one_query * rows as f64).packed_bytes(packed_bytes).for_each(heads)
    }

    /// The scratch holds a block of scores, a few rows for the softmax, and the products' scratch.
    fn scratch_bytes(&self, size: &[usize], _operands: Operands) -> usize {
        let rows = size[self.rank - 2].min(self.max_block_rows());
        let scores_and_softmax = (rows + ATTENTION_ROWS).saturating_mul(self.padded_len());
        let key_product = scratch_len(rows, self.depth, self.len);
        let value_product = scratch_len(rows, self.len, self.width);
        scores_and_softmax
            .saturating_add(key_product.max(value_product))
            .saturating_mul(size_of::<f32>())
    }

    fn compute(&self, mut call: Call<'_>) -> Result<(), Error> {
        let out = call.output::<f32>()?;
        let scratch = call.scratch();
        let batch_shape = &out.shape()[..self.rank - 2];
        let extra_inputs: SmallVec<[_; 2]> =
            (FIRST_EXTRA_INPUT..).map_while(|input| call.optional_input(input)).collect();
        let heads = Heads {
            stage: self,
            isa: call.isa(),
            queries: broadcast_batch(call.input(QUERIES)?, batch_shape)?,
            keys: broadcast_batch(call.input(KEYS)?, batch_shape)?,
            values: broadcast_batch(call.input(VALUES)?, batch_shape)?,
            extra_inputs: &extra_inputs,
            index: Shape::new(),
        };
        heads.compute(out, scratch)
    }
}

impl Attention {
    /// The distance between two rows of scores, which are padded to whole vectors.
    fn padded_len(&self) -> usize {
        self.len.next_multiple_of(LANES)
    }

    fn max_block_rows(&self) -> usize {
        (BLOCK_SCORES / self.padded_len()).max(MIN_BLOCK_ROWS)
    }
}

/// The inputs for those heads of a call whose leading indices are `index`.
struct Heads<'a> {
    stage: &'a Attention,
    isa: Isa,
    queries: View<'a, f32>,
    keys: View<'a, f32>,
    values: View<'a, f32>,
    /// The inputs that follow the values. They still hold all the call's heads.
    extra_inputs: &'a [DynView<'a>],
    index: Shape,
}

impl<'a> Heads<'a> {
    fn compute(&self, mut out: ViewMut<'_, f32>, scratch: &mut [f32]) -> Result<(), Error> {
        if out.rank() <= 2 {
            return self.compute_one_head(out, scratch);
        }
        for index in 0..out.shape()[0] {
            self.select(index)?.compute(out.reborrow().select(0, index)?, scratch)?;
        }
        Ok(())
    }

    /// The heads at one index of the first leading axis that has not been selected yet.
    fn select(&self, next_index: usize) -> Result<Self, Error> {
        let mut index = self.index.clone();
        index.push(next_index);
        Ok(Self {
            queries: self.queries.clone().select(0, next_index)?,
            keys: self.keys.clone().select(0, next_index)?,
            values: self.values.clone().select(0, next_index)?,
            index,
            ..*self
        })
    }

    /// Cuts the queries of a single head into even blocks, and computes each.
    fn compute_one_head(
        &self,
        mut out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let query_count = out.shape()[0];
        let blocks = query_count.div_ceil(self.stage.max_block_rows());
        let block_rows = query_count.div_ceil(blocks);
        for first_row in (0..query_count).step_by(block_rows) {
            let rows = first_row..query_count.min(first_row + block_rows);
            self.compute_block(&rows, out.reborrow().narrow(0, rows.clone())?, scratch)?;
        }
        Ok(())
    }

    fn compute_block(
        &self,
        rows: &Range<usize>,
        out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Attention { scale, undefined, len, .. } = *self.stage;
        let refused = |error| Error::invalid(NAME, error);

        let stride = self.stage.padded_len();
        let (scores, scratch) = scratch.split_at_mut(rows.len() * stride);
        let (softmax_scratch, product_scratch) = scratch.split_at_mut(ATTENTION_ROWS * stride);
        let layout = Layout::new(&[rows.len(), len], &[stride as isize, 1], 0)?;

        let queries = self.queries.clone().narrow(0, rows.clone())?;
        Product::new(queries, self.keys.clone())
            .compute(self.isa, ViewMut::from_layout(scores, layout.clone())?, product_scratch)
            .map_err(refused)?;

        for &adjustment in &self.stage.adjustments {
            self.adjust(adjustment, rows, ViewMut::from_layout(scores, layout.clone())?)?;
        }

        let mask = self.stage.mask.map(|input| self.extra_matrix(input, rows, len)).transpose()?;
        AttentionWeights { scale, undefined, len, scores, mask, scratch: softmax_scratch }
            .compute(self.isa)?;

        let weights = View::from_layout(scores, layout)?;
        Product::new(weights, self.values.clone())
            .compute(self.isa, out, product_scratch)
            .map_err(refused)
    }

    fn adjust(
        &self,
        adjustment: Adjustment,
        rows: &Range<usize>,
        mut scores: ViewMut<'_, f32>,
    ) -> Result<(), Error> {
        match adjustment {
            Adjustment::Apply { function, operands } => {
                // The operands keep their leading axes, so the scores need as many.
                while scores.rank() < self.stage.rank {
                    scores = scores.insert_axis(0)?;
                }
                let operands =
                    operands.map(|input| input.map(|input| self.extra_block(input, rows)));
                function.apply(self.isa, operands, scores.into())
            }
            Adjustment::Window { positions, before, after } => {
                let positions = self.extra_matrix::<i64>(positions, rows, 1)?;
                for (row, position) in positions.iter().enumerate() {
                    let row_scores = scores.reborrow().select(0, row)?.into_slice();
                    let row_scores = row_scores.expect("a row of scores is contiguous");
                    let first_seen = position.saturating_sub(before);
                    let last_seen = position.saturating_add(after);
                    hide_outside(row_scores, first_seen..last_seen.saturating_add(1));
                }
                Ok(())
            }
        }
    }

    /// Some rows of this head in an extra input. All of the input's axes stay.
    fn extra_block(&self, input: usize, rows: &Range<usize>) -> DynView<'a> {
        let rank = self.stage.rank;
        let view = self.extra_inputs[input - FIRST_EXTRA_INPUT].clone();
        let missing_axes = rank - view.shape().len();
        view.crop(|input_axis, len| {
            let axis = missing_axes + input_axis;
            let is_broadcast = len == 1;
            let is_columns = axis + 1 == rank;
            if is_broadcast || is_columns {
                0..len
            } else if let Some(&index) = self.index.get(axis) {
                index..index + 1
            } else {
                rows.clone()
            }
        })
    }

    /// Some rows of this head in an extra input, broadcast to a matrix that has this many
    /// `columns`.
    fn extra_matrix<T: Element>(
        &self,
        input: usize,
        rows: &Range<usize>,
        columns: usize,
    ) -> Result<View<'a, T>, Error> {
        let mut view = self.extra_block(input, rows).typed()?;
        while view.rank() > 2 {
            view = view.select(0, 0)?;
        }
        Ok(view.stretch(&[rows.len(), columns])?)
    }
}

/// Sets one query's scores to minus infinity, except for the keys in `seen`.
fn hide_outside(scores: &mut [f32], seen: Range<i64>) {
    let key_count = scores.len() as i64;
    let start = seen.start.clamp(0, key_count) as usize;
    let end = seen.end.clamp(0, key_count) as usize;
    scores[..start].fill(f32::NEG_INFINITY);
    scores[end..].fill(f32::NEG_INFINITY);
}
