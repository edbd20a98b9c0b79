//! Hides keys from queries: by the node's mask, by the lengths of its batch, and by its window.

use bandwise_ops::{Binary, Comparison};
use bandwise_storage::ElementType;

use super::scoring::{ScoresShape, Scoring};
use super::{LENGTHS, MASK};
use crate::error::{Fault, ensure};
use crate::ir::operators::elementwise::{cast, combine, compare, scalar_like};
use crate::ir::operators::generate::{arange, tabulate};
use crate::ir::operators::shape::concat;
use crate::ir::{Id, Lowered, Lowering, op};

/// Adds an adjustment for each way in which the node hides keys. The first `past_len` keys come
/// from the KV cache, and lie before the first query.
pub(super) fn hide_keys(
    cx: &mut Lowering,
    scoring: &mut Scoring,
    options: &op::Attention,
    past_len: usize,
) -> Result<(), Fault> {
    if let Some(mask) = cx.optional(MASK) {
        apply_mask(cx, scoring, mask)?;
    }

    let mut first_query_position = cx.constant(&[past_len as i64], &[])?;
    if let Some(lengths) = cx.optional(LENGTHS) {
        let lengths = hide_padding(cx, scoring, lengths)?;
        // The queries are the last of each item's keys.
        let query_count = cx.constant(&[scoring.shape.queries as i64], &[])?;
        first_query_position = combine(cx, Binary::Sub, lengths, query_count)?;
    }

    if options.before.is_some() || options.after.is_some() {
        let offsets = query_offsets(cx, scoring.shape, options, past_len)?;
        let positions = combine(cx, Binary::Add, offsets, first_query_position)?;
        scoring.keep_window(cx, positions, reach(options.before), reach(options.after))?;
    }
    Ok(())
}

/// Applies the node's mask: one of `bool` says which keys to keep, and any other is added.
fn apply_mask(cx: &mut Lowering, scoring: &mut Scoring, mask: Id) -> Result<(), Fault> {
    let key_count = scoring.shape.keys;
    if cx.type_of(mask) == ElementType::Bool {
        let mask = extend_mask(cx, mask, key_count, 0.0)?;
        scoring.keep_where(cx, mask)
    } else {
        let mask = cast(cx, mask, ElementType::F32)?;
        let mask = extend_mask(cx, mask, key_count, f64::NEG_INFINITY)?;
        scoring.combine(cx, Binary::Add, mask)
    }
}

/// Extends a mask that ends before the last key with `hiding_value`.
fn extend_mask(cx: &mut Lowering, mask: Id, key_count: usize, hiding_value: f64) -> Lowered {
    let mut extension_shape = cx.shape_of(mask);
    match extension_shape.last_mut() {
        Some(len) if *len < key_count => *len = key_count - *len,
        _ => return Ok(mask),
    }
    let hiding_value = scalar_like(cx, hiding_value, mask)?;
    let extension = cx.stretch(hiding_value, &extension_shape)?;
    concat(cx, &[mask, extension], -1)
}

/// Hides the keys past the length of each item. Returns the lengths, as `i64` in a shape that
/// broadcasts to the scores.
fn hide_padding(cx: &mut Lowering, scoring: &mut Scoring, lengths: Id) -> Lowered {
    let batch = scoring.shape.batch;
    let shape = cx.net.shape(lengths);
    ensure!(shape == [batch], "its lengths are {shape:?}, for a batch of {batch}");

    let lengths = cast(cx, lengths, ElementType::I64)?;
    let key_positions = arange(cx, scoring.shape.keys)?;
    let lengths = cx.reshape(lengths, &[batch, 1, 1, 1])?;
    let is_filled = compare(cx, Comparison::Less, key_positions, lengths)?;
    scoring.keep_where(cx, is_filled)?;
    Ok(lengths)
}

/// A column that says how many keys after the first query each query lies.
fn query_offsets(
    cx: &mut Lowering,
    shape: ScoresShape,
    options: &op::Attention,
    past_len: usize,
) -> Lowered {
    let query_count = shape.queries;
    let new_key_count = shape.keys - past_len;
    let last_query_is_last_key = options.last_sees_all && new_key_count > query_count;
    let offsets = tabulate(cx, query_count, move |query| {
        let is_last = query + 1 == query_count;
        let offset = if is_last && last_query_is_last_key { new_key_count - 1 } else { query };
        offset as i64
    })?;
    cx.reshape(offsets, &[query_count, 1])
}

/// How many keys a window reaches to one side. With no limit, it reaches any that there can be.
fn reach(limit: Option<usize>) -> i64 {
    limit.and_then(|limit| i64::try_from(limit).ok()).unwrap_or(i64::MAX)
}
