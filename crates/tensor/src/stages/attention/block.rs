//! Attention for one block: some rows of queries, in some heads that share their keys and values.
//!
//! The queries of all those heads are stacked into one matrix, so the keys and the values are read
//! once. Only the span of keys that some query of the block sees is read at all.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_matmul::Product;
use bandwise_ops::attention::{ATTENTION_ROWS, AttentionWeights, row_stride};
use bandwise_ops::{copy, fill};
use bandwise_simd::Isa;
use bandwise_view::{Layout, View, ViewMut};

use super::operands::{BlockOperands, crop};
use super::seen_keys::{KeyRanges, seen_keys, span};
use super::{Attention, COLUMN_AXIS, HEAD_AXIS, KEYS, NAME, QUERIES, VALUES};
use crate::stages::fused::Value;

/// A block of queries, with all that it reads.
pub(super) struct Block<'a> {
    pub(super) stage: &'a Attention,
    pub(super) isa: Isa,
    pub(super) operands: BlockOperands<'a>,
    pub(super) heads: usize,
    /// The number of queries in each head.
    pub(super) rows: usize,
}

/// The keys that a block reads.
struct BlockKeys {
    span: Range<usize>,
    /// The keys that each query sees, counted from the span's start. It is `None` if every query
    /// sees the whole span.
    seen: Option<KeyRanges>,
}

impl Block<'_> {
    /// Writes the block's results to `out`, which is `[heads, rows, width]`.
    pub(super) fn compute(&self, out: ViewMut<'_, f32>, scratch: &mut [f32]) -> Result<(), Error> {
        let Attention { depth, width, .. } = *self.stage;
        let Some(keys) = self.keys_to_read()? else {
            fill(self.isa, 0.0, out);
            return Ok(());
        };

        let query_count = self.heads * self.rows;
        let (scores, scratch) = scratch.split_at_mut(query_count * row_stride(keys.span.len()));
        let queries = self.operands.get(Value::Input(QUERIES)).typed::<f32>()?;
        if self.heads == 1 {
            let queries = queries.select(HEAD_AXIS, 0)?;
            return self.attend(queries, &keys, out.select(HEAD_AXIS, 0)?, scores, scratch);
        }

        let (stacked_queries, scratch) = scratch.split_at_mut(query_count * depth);
        let (results, scratch) = scratch.split_at_mut(query_count * width);
        let by_head = ViewMut::from_slice(stacked_queries, &[self.heads, self.rows, depth])?;
        copy(self.isa, queries.stretch(by_head.shape())?, by_head)?;

        let queries = View::from_slice(stacked_queries, &[query_count, depth])?;
        let stacked_out = ViewMut::from_slice(results, &[query_count, width])?;
        self.attend(queries, &keys, stacked_out, scores, scratch)?;
        Ok(copy(self.isa, View::from_slice(results, &[self.heads, self.rows, width])?, out)?)
    }

    /// The keys that the block has to read, or `None` if no query sees any.
    fn keys_to_read(&self) -> Result<Option<BlockKeys>, Error> {
        if !self.stage.may_hide_keys() {
            return Ok(Some(BlockKeys { span: 0..self.stage.len, seen: None }));
        }
        let mut seen = seen_keys(self.stage, &self.operands, self.heads, self.rows)?;
        let Some(span) = span(&seen) else { return Ok(None) };
        if seen.iter().all(|keys| *keys == span) {
            return Ok(Some(BlockKeys { span, seen: None }));
        }

        let within_span = |key: usize| key.clamp(span.start, span.end) - span.start;
        for keys in &mut seen {
            *keys = within_span(keys.start)..within_span(keys.end);
        }
        Ok(Some(BlockKeys { span, seen: Some(seen) }))
    }

    /// Computes the results of a matrix of queries, by way of padded rows of `scores`.
    fn attend(
        &self,
        queries: View<'_, f32>,
        keys: &BlockKeys,
        mut out: ViewMut<'_, f32>,
        scores: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let len = keys.span.len();
        let stride = row_stride(len);
        let (softmax_scratch, scratch) = scratch.split_at_mut(ATTENTION_ROWS * stride);
        let layout = Layout::new(&[self.heads * self.rows, len], &[stride as isize, 1], 0)?;

        let mut key_columns = self.operands.matrix(Value::Input(KEYS), 0)?;
        if self.stage.keys_are_rows {
            key_columns = key_columns.transpose(0, 1)?;
        }
        let key_columns = key_columns.narrow(1, keys.span.clone())?;
        let products = ViewMut::from_layout(scores, layout.clone())?;
        self.multiply(queries, key_columns, products, scratch)?;

        self.adjust(&keys.span, scores)?;
        self.weigh(keys, scores, softmax_scratch)?;

        let weights = View::from_layout(scores, layout)?;
        let values = self.operands.matrix(Value::Input(VALUES), 0)?.narrow(0, keys.span.clone())?;
        self.multiply(weights.clone(), values.clone(), out.reborrow(), scratch)?;
        if let Some(seen) = &keys.seen {
            self.remove_hidden_values(seen, &weights, &values, out, scratch)?;
        }
        Ok(())
    }

    fn multiply(
        &self,
        left: View<'_, f32>,
        right: View<'_, f32>,
        out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let result = Product::new(left, right).compute(self.isa, out, scratch);
        result.map_err(|error| Error::invalid(NAME, error))
    }

    /// Makes the stage's adjustments to the scores of a span of keys.
    fn adjust(&self, span: &Range<usize>, scores: &mut [f32]) -> Result<(), Error> {
        let stride = row_stride(span.len()) as isize;
        let shape = [self.heads, self.rows, span.len()];
        let strides = [self.rows as isize * stride, stride, 1];
        let over_span = |value| crop(self.operands.get(value), COLUMN_AXIS, span.clone());
        for adjustment in &self.stage.adjustments {
            let scores = ViewMut::from_layout(scores, Layout::new(&shape, &strides, 0)?)?;
            let operands = adjustment.operands.map(|operand| operand.map(over_span));
            adjustment.function.apply(self.isa, operands, scores.into())?;
        }
        Ok(())
    }

    /// Turns the adjusted scores into weights, one head at a time.
    fn weigh(
        &self,
        keys: &BlockKeys,
        scores: &mut [f32],
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        let Attention { scale, undefined, .. } = *self.stage;
        let len = keys.span.len();
        for (head, scores) in scores.chunks_exact_mut(self.rows * row_stride(len)).enumerate() {
            let mut mask = None;
            if let Some(value) = self.stage.mask {
                let whole_rows = self.operands.matrix(value, head)?;
                let whole_rows = whole_rows.stretch(&[self.rows, self.stage.len])?;
                mask = Some(whole_rows.narrow(1, keys.span.clone())?);
            }
            let mut sink = None;
            if let Some(position) = self.stage.sinks {
                sink = self.operands.matrix(Value::Input(position), head)?.get(&[0, 0]).copied();
            }
            let seen = keys.seen.as_ref().map(|seen| &seen[head * self.rows..][..self.rows]);

            AttentionWeights { scale, undefined, len, scores, mask, seen, sink, scratch }
                .compute(self.isa)?;
        }
        Ok(())
    }

    /// Computes a result again from the keys that its query sees, if the others may have changed it.
    ///
    /// A hidden key has a weight of zero, which leaves a sum as it is, with two exceptions: a value
    /// that is not finite makes it NaN, and a sum of zero may change its sign. Which hidden keys a
    /// block holds depends on how the work is cut, and no bit of a result may.
    fn remove_hidden_values(
        &self,
        seen: &[Range<usize>],
        weights: &View<'_, f32>,
        values: &View<'_, f32>,
        mut out: ViewMut<'_, f32>,
        scratch: &mut [f32],
    ) -> Result<(), Error> {
        for (query, keys) in seen.iter().enumerate() {
            let result = out.reborrow().narrow(0, query..query + 1)?;
            if !has_zero_or_nan(&result.view()) {
                continue;
            }
            let weights = weights.clone().narrow(0, query..query + 1)?.narrow(1, keys.clone())?;
            self.multiply(weights, values.clone().narrow(0, keys.clone())?, result, scratch)?;
        }
        Ok(())
    }
}

fn has_zero_or_nan(result: &View<'_, f32>) -> bool {
    let is_zero_or_nan = |element: &f32| (*element == 0.0) | element.is_nan();
    match result.as_slice() {
        // A test without an early exit compiles to vector instructions.
        Some(elements) => elements.iter().fold(false, |any, element| any | is_zero_or_nan(element)),
        None => result.iter().any(is_zero_or_nan),
    }
}
