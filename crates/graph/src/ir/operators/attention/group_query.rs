//! One step of a decoder's attention, over a KV cache whose sequences each have their own length.
//!
//! The lengths are read as the model runs, by a small step that gives each query its position and
//! its range of keys. Only the cache's total length is needed to plan.

use bandwise_band::Error;
use bandwise_ops::Binary;
use bandwise_storage::ElementType;

use super::masks::{KEY_RANGES, Window, tabulate_queries};
use super::scoring::Scoring;
use super::{KEY_AXIS, append_to_past};
use crate::error::{Fault, ensure, fail};
use crate::ir::operators::elementwise::cast;
use crate::ir::operators::heads::{Heads, SEQUENCE_AXIS, merge_heads_like_input, split_heads};
use crate::ir::operators::kv_cache::{CacheWrite, RowsAfter};
use crate::ir::operators::rotary::{Rotation, consecutive_positions};
use crate::ir::{Id, Ids, Lowered, Lowering, op};

// The positions of the node's inputs.
const QUERIES: usize = 0;
const KEYS: usize = 1;
const VALUES: usize = 2;
const PAST_KEYS: usize = 3;
const PAST_VALUES: usize = 4;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITION_IDS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;

/// The axis of `[batch, len, width]` that holds the features of all heads.
const WIDTH_AXIS: usize = 2;

/// Lowers `Op::GroupQueryAttention`. Its outputs are the result, all keys and all values.
pub(in crate::ir::operators) fn group_query_attention(
    cx: &mut Lowering,
    options: &op::GroupQueryAttention,
) -> Result<Ids, Fault> {
    let [mut queries, mut keys, values] = new_tokens(cx, options)?;
    let lengths = Lengths::of_node(cx, queries)?;
    let places = QueryPlaces::emit(cx, options, lengths)?;

    if let Some(rotation) = rotation(cx, options, lengths, places.positions)? {
        queries = rotation.apply(cx, queries)?;
        keys = rotation.apply(cx, keys)?;
    }
    let keys = round_to(cx, keys, options.cache_type)?;
    let values = round_to(cx, values, options.cache_type)?;
    let keys = update_cache(cx, PAST_KEYS, keys, lengths, places.positions)?;
    let values = update_cache(cx, PAST_VALUES, values, lengths, places.positions)?;

    let used_keys = without_spare_rows(cx, keys, lengths.total)?;
    let used_values = without_spare_rows(cx, values, lengths.total)?;
    let mut scoring = Scoring::new(cx, queries, used_keys, used_values, options.scale)?;
    scoring.cap(cx, options.cap)?;
    scoring.keep_ranges(places.key_ranges);
    if let Some(bias) = cx.optional(BIAS) {
        scoring.combine(cx, Binary::Add, bias)?;
    }
    if let Some(sinks) = sinks(cx, queries.heads)? {
        scoring.add_sinks(sinks);
    }

    let result = scoring.emit_attention(cx)?;
    let result = merge_heads_like_input(cx, result)?;
    Ok(Ids::from_slice(&[result, keys.value, values.value]))
}

/// The queries, the keys and the values of the new tokens, in heads.
fn new_tokens(cx: &mut Lowering, options: &op::GroupQueryAttention) -> Result<[Heads; 3], Fault> {
    let op::GroupQueryAttention { query_heads, key_heads, .. } = *options;
    let first = cx.input(QUERIES);
    let shape = cx.shape(QUERIES);
    let [_, _, width] = shape[..] else {
        fail!("its queries are {shape:?}, but must be [batch, length, width]");
    };

    let [queries, keys, values] = match (cx.optional(KEYS), cx.optional(VALUES)) {
        (Some(keys), Some(values)) => [first, keys, values],
        (None, None) => {
            let heads = query_heads.saturating_add(key_heads.saturating_mul(2));
            ensure!(
                heads > 0 && width % heads == 0,
                "{shape:?} does not pack {query_heads} heads of queries with {key_heads} of keys \
                 and of values"
            );
            let keys_start = width / heads * query_heads;
            let values_start = keys_start + width / heads * key_heads;
            [
                cx.narrow(first, WIDTH_AXIS, 0..keys_start)?,
                cx.narrow(first, WIDTH_AXIS, keys_start..values_start)?,
                cx.narrow(first, WIDTH_AXIS, values_start..width)?,
            ]
        }
        _ => fail!("keys and values come together, or are both packed with the queries"),
    };

    let queries = split_heads(cx, queries, query_heads)?;
    let keys = split_heads(cx, keys, key_heads)?;
    let values = split_heads(cx, values, key_heads)?;
    ensure!(
        keys.len == queries.len && values.len == queries.len,
        "it has {} queries, but {} new keys and {} new values",
        queries.len,
        keys.len,
        values.len
    );
    Ok([queries, keys, values])
}

/// The lengths that all sequences of the batch have in common.
#[derive(Clone, Copy)]
struct Lengths {
    batch: usize,
    /// The number of new tokens.
    new: usize,
    /// The number of rows of the cache that is given.
    past: usize,
    /// The length of the longest sequence, with its new tokens.
    total: usize,
}

impl Lengths {
    fn of_node(cx: &Lowering, queries: Heads) -> Result<Self, Fault> {
        let past = match (cx.optional(PAST_KEYS), cx.optional(PAST_VALUES)) {
            (None, None) => 0,
            (Some(keys), Some(values)) => match (cx.net.shape(keys), cx.net.shape(values)) {
                (&[_, _, len, _], &[_, _, value_len, _]) if len == value_len => len,
                (keys, values) => fail!(
                    "its past keys {keys:?} and values {values:?} must be [batch, heads, length, \
                     depth], of one length"
                ),
            },
            _ => fail!("past keys and values come together"),
        };
        let Some(total) = cx.scalar::<i64>(TOTAL_LENGTH)? else {
            fail!("its total length is missing");
        };

        let new = queries.len;
        let fits = |total: &usize| *total == past + new || (new..=past).contains(total);
        let Some(total) = usize::try_from(total).ok().filter(fits) else {
            fail!(
                "its total length is {total}, but must be that of {past} past and {new} new \
                 tokens, or leave space for the new ones within the past"
            );
        };
        Ok(Self { batch: queries.batch, new, past, total })
    }

    /// Whether the new tokens start their sequences, which are then padded at their ends.
    fn is_first_prompt(self) -> bool {
        self.new == self.total
    }

    /// The position of the first new token, in a sequence whose last token is at `last`.
    fn first_position(self, last: i64) -> Result<i64, Error> {
        let Self { new, total, .. } = self;
        let lowest = if self.is_first_prompt() { 0 } else { new - 1 };
        if !(lowest as i64..total as i64).contains(&last) {
            let message = format!(
                "a sequence's last position (seqlens_k) is {last}, but must be from {lowest} to {}, \
                 with {new} new of {total} tokens in a batch of {}",
                total - 1,
                self.batch
            );
            return Err(Error::invalid(KEY_RANGES, message));
        }
        Ok(if self.is_first_prompt() { 0 } else { last + 1 - new as i64 })
    }
}

/// Where the queries lie among the keys.
struct QueryPlaces {
    /// The start and the end of the keys that each query sees, as `[batch, 1, queries, 2]`.
    key_ranges: Id,
    /// The position of each query, as `[batch, 1, queries, 1]`.
    positions: Id,
}

impl QueryPlaces {
    fn emit(
        cx: &mut Lowering,
        options: &op::GroupQueryAttention,
        lengths: Lengths,
    ) -> Result<Self, Fault> {
        let Some(last_positions) = cx.optional(LAST_POSITIONS) else {
            fail!("the last positions of its sequences are missing");
        };
        ensure!(
            cx.net.values[last_positions].len() == lengths.batch,
            "its last positions are {:?}, for a batch of {}",
            cx.net.shape(last_positions),
            lengths.batch
        );

        let window = Window { before: options.before, after: options.after };
        let table = tabulate_queries(cx, last_positions, lengths.new, move |last, query| {
            let position = lengths.first_position(last)? + query as i64;
            let [start, end] = window.bounds(position, last + 1);
            Ok([start, end, position])
        })?;
        let key_ranges = cx.narrow(table, KEY_AXIS, 0..2)?;
        Ok(Self { key_ranges, positions: cx.narrow(table, KEY_AXIS, 2..3)? })
    }
}

/// The rotary embedding of the new tokens, if the node has one. It turns them by their `positions`
/// in the cache, unless the node is given others.
fn rotation(
    cx: &mut Lowering,
    options: &op::GroupQueryAttention,
    lengths: Lengths,
    positions: Id,
) -> Result<Option<Rotation>, Fault> {
    let (cosines, sines) = match (cx.optional(COSINES), cx.optional(SINES)) {
        (Some(cosines), Some(sines)) => (cosines, sines),
        (None, None) => return Ok(None),
        _ => fail!("cosines and sines come together"),
    };
    let positions = match cx.optional(POSITION_IDS) {
        Some(ids) => given_positions(cx, ids, lengths)?,
        None => positions,
    };
    Ok(Some(Rotation::new(cx, cosines, sines, positions, options.interleaved)?))
}

/// The positions that the node's position ids mean. A first prompt counts on from the first id.
fn given_positions(cx: &mut Lowering, ids: Id, lengths: Lengths) -> Lowered {
    let Lengths { batch, new, .. } = lengths;
    let shape = cx.net.shape(ids);
    ensure!(shape == [batch, new], "its position ids are {shape:?}, but must be [{batch}, {new}]");

    let ids = cast(cx, ids, ElementType::I64)?;
    if lengths.is_first_prompt() && batch > 0 && new > 0 {
        let first_sequence = cx.narrow(ids, 0, 0..1)?;
        let first_id = cx.narrow(first_sequence, 1, 0..1)?;
        return consecutive_positions(cx, first_id, new);
    }
    cx.reshape(ids, &[batch, 1, new, 1])
}

/// New keys or values in `f32`, as a cache of another type would hold them.
fn round_to(cx: &mut Lowering, new: Heads, cache_type: ElementType) -> Result<Heads, Fault> {
    let rounded = cast(cx, new.value, cache_type)?;
    Ok(Heads { value: cast(cx, rounded, ElementType::F32)?, ..new })
}

/// The cache in the node's input at `past_input`, with the `new` rows at their `positions`.
fn update_cache(
    cx: &mut Lowering,
    past_input: usize,
    new: Heads,
    lengths: Lengths,
    positions: Id,
) -> Result<Heads, Fault> {
    let Some(past) = cx.optional(past_input) else { return Ok(new) };
    if lengths.past == 0 {
        return append_to_past(cx, past, new);
    }

    // A padded sequence ends before the past does, so even a cache that grows is no plain concat.
    let starts = cx.narrow(positions, SEQUENCE_AXIS, 0..lengths.new.min(1))?;
    let write = CacheWrite {
        axis: SEQUENCE_AXIS,
        is_circular: false,
        added_rows: lengths.total.saturating_sub(lengths.past),
        rows_after: RowsAfter::Cleared,
    };
    let value = write.emit(cx, past, new.value, starts)?;
    Ok(Heads { value, len: lengths.total.max(lengths.past), ..new })
}

/// The first `total` rows of a cache, which may have space for more.
fn without_spare_rows(cx: &mut Lowering, cache: Heads, total: usize) -> Result<Heads, Fault> {
    Ok(Heads { value: cx.narrow(cache.value, SEQUENCE_AXIS, 0..total)?, len: total, ..cache })
}

/// The node's sinks, in a shape that broadcasts to the scores. One sink may serve all heads.
fn sinks(cx: &mut Lowering, heads: usize) -> Result<Option<Id>, Fault> {
    let Some(sinks) = cx.optional(SINKS) else { return Ok(None) };
    match *cx.net.shape(sinks) {
        [] => Ok(Some(sinks)),
        [len] if len == heads => Ok(Some(cx.reshape(sinks, &[heads, 1, 1])?)),
        ref shape => fail!("its sinks are {shape:?}, for {heads} heads"),
    }
}
