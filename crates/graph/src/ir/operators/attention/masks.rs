//! Hides keys from queries: by a mask, by the lengths of a batch's sequences, and by a window.

use bandwise_band::Error;
use bandwise_ops::{Binary, dynamic};
use bandwise_storage::ElementType;
use bandwise_tensor::stages::Simple;
use bandwise_view::ViewMut;

use super::LENGTHS;
use super::scoring::Scoring;
use crate::error::{Fault, ensure};
use crate::ir::operators::elementwise::{cast, scalar_like};
use crate::ir::operators::shape::concat;
use crate::ir::operators::steps::{emit_as, output_rows};
use crate::ir::{Id, Lowered, Lowering, Order, Traits, op};

/// What profiles and errors call the step that finds the keys which each query sees.
pub(super) const KEY_RANGES: &str = "KeyRanges";
/// The cost of one bound of a range, in simple operations.
const BOUND_OPERATIONS: f64 = 4.0;

/// Applies a mask: one of `bool` says which keys to keep, and any other is added.
pub(super) fn apply_mask(cx: &mut Lowering, scoring: &mut Scoring, mask: Id) -> Result<(), Fault> {
    let key_count = scoring.keys.len;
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

/// How many keys a query sees on each side of its own position. `None` stands for all.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) before: Option<usize>,
    pub(super) after: Option<usize>,
}

impl Window {
    /// The start and the end of the keys that a query sees, in a sequence of `length` keys.
    pub(super) fn bounds(self, position: i64, length: i64) -> [i64; 2] {
        let reach = |keys: usize| i64::try_from(keys).unwrap_or(i64::MAX);
        let start = match self.before {
            Some(keys) => position.saturating_sub(reach(keys)),
            None => 0,
        };
        let end = match self.after {
            Some(keys) => position.saturating_add(reach(keys)).saturating_add(1).min(length),
            None => length,
        };
        [start, end]
    }
}

/// Hides the keys that lie outside the node's window, or past its lengths. The first `past_len`
/// keys come from the KV cache, and lie before the first query.
pub(super) fn limit_keys(
    cx: &mut Lowering,
    scoring: &mut Scoring,
    options: &op::Attention,
    past_len: usize,
) -> Result<(), Fault> {
    let window = Window { before: options.before, after: options.after };
    let [batch, _, query_count, key_count] = scoring.shape();
    let given_lengths = cx.optional(LENGTHS);
    let lengths = match given_lengths {
        Some(lengths) => {
            let shape = cx.net.shape(lengths);
            ensure!(shape == [batch], "its lengths are {shape:?}, for a batch of {batch}");
            lengths
        }
        None if window.before.is_none() && window.after.is_none() => return Ok(()),
        None => cx.constant(&[key_count as i64], &[1])?,
    };

    let new_key_count = key_count - past_len;
    let last_query_is_last_key = options.last_sees_all && new_key_count > query_count;
    let ranges = tabulate_queries(cx, lengths, query_count, move |length, query| {
        let position = if given_lengths.is_some() {
            // The queries are the last of each sequence's keys.
            length.saturating_sub((query_count - query) as i64)
        } else if last_query_is_last_key && query + 1 == query_count {
            length - 1
        } else {
            (past_len + query) as i64
        };
        Ok(window.bounds(position, length))
    })?;
    scoring.keep_ranges(ranges);
    Ok(())
}

/// Emits a step that makes `N` integers for each query, in the shape `[batch, 1, queries, N]`.
///
/// `integers` holds one integer for each sequence of the batch. `row_of` is given that, and the
/// index of the query.
pub(super) fn tabulate_queries<const N: usize>(
    cx: &mut Lowering,
    integers: Id,
    query_count: usize,
    row_of: impl Fn(i64, usize) -> Result<[i64; N], Error> + Send + Sync + 'static,
) -> Lowered {
    let stage = Simple::new(KEY_RANGES, BOUND_OPERATIONS, move |mut call| {
        let integers = call.any_input(0)?;
        let sequences = output_rows(&mut call)?.chunks_exact_mut(query_count * N);
        for (sequence, rows) in sequences.enumerate() {
            let mut integer = [0i64];
            let widened = ViewMut::from_slice(&mut integer, &[1, 1, 1])?;
            dynamic::cast(call.isa(), integers.clone().select(0, sequence)?, widened.into())?;
            for (query, row) in rows.chunks_exact_mut(N).enumerate() {
                row.copy_from_slice(&row_of(integer[0], query)?);
            }
        }
        Ok(())
    });

    let batch = cx.net.values[integers].len();
    let integers = cx.reshape(integers, &[batch, 1, 1, 1])?;
    let step = Traits::whole(KEY_RANGES, Order::OnlyRowMajor).of(stage.uncut(1..));
    emit_as(cx, step, &[integers], ElementType::I64, &[batch, 1, query_count, N])
}
