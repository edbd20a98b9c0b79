//! The forms in which a batch says which of its keys are padding.

use std::ops::Range;

use bandwise_ops::{Comparison, Logic};
use bandwise_storage::ElementType;

use super::axes::to_sizes;
use super::elementwise::{cast, compare, logic, scalar_like};
use super::generate::arange;
use crate::error::fail;
use crate::ir::{Id, Lowered, Lowering, checked_len};

/// Lowers `Op::KeyPaddingMask`, to a mask that broadcasts to `[batch, heads, queries, keys]`.
pub(super) fn key_padding_mask(cx: &mut Lowering) -> Lowered {
    let sizes = to_sizes(&cx.integers(1)?)?;
    let [batch, queries, keys] = sizes[..] else {
        fail!("its sizes {sizes:?} must be those of the batch, the queries and the keys");
    };
    // Sizes within the limit cannot overflow in the arithmetic below.
    checked_len(&sizes)?;

    let mask = cx.input(0);
    let shape = cx.shape(0);
    match shape[..] {
        // The position at which each item's keys end. The longer form appends two lists of
        // `batch + 1` offsets, which are ignored.
        [len] if len == batch || len == 3 * batch + 2 => {
            compare_with_bounds(cx, keys, Comparison::Less, 0..batch)
        }
        // The position at which each item's keys end, and then the position at which they start.
        [len] if len == 2 * batch => {
            let before_end = compare_with_bounds(cx, keys, Comparison::Less, 0..batch)?;
            let from_start = compare_with_bounds(cx, keys, Comparison::GreaterOrEqual, batch..len)?;
            logic(cx, Logic::And, before_end, from_start)
        }
        // A flag for each key.
        [items, columns] if [items, columns] == [batch, keys] => {
            let flags = cx.reshape(mask, &[batch, 1, 1, keys])?;
            is_positive(cx, flags)
        }
        // A placeholder, which hides nothing.
        [items, 1] if items == batch || items == 1 => {
            let seen = cx.constant(&[true], &[])?;
            cx.stretch(seen, &[1, 1, 1, keys])
        }
        // A flag for each pair of a query and a key.
        [items, rows, columns] if [items, rows, columns] == [batch, queries, keys] => {
            let flags = cx.reshape(mask, &[batch, 1, queries, keys])?;
            is_positive(cx, flags)
        }
        // Flags for the longest sequence that the model allows.
        [items, 1, rows, columns] if items == batch && rows >= queries && columns >= keys => {
            let flags = cx.narrow(mask, 2, 0..queries)?;
            let flags = cx.narrow(flags, 3, 0..keys)?;
            is_positive(cx, flags)
        }
        _ => fail!(
            "its mask has shape {shape:?}, but {queries} queries and {keys} keys in a batch of \
             {batch} need one such as [{batch}], [{batch}, {keys}] or [{batch}, {queries}, {keys}]"
        ),
    }
}

/// Compares the position of each of the keys with a bound for each item of the batch. The bounds
/// are the elements of the mask in `bounds_range`.
fn compare_with_bounds(
    cx: &mut Lowering,
    keys: usize,
    comparison: Comparison,
    bounds_range: Range<usize>,
) -> Lowered {
    let batch = bounds_range.len();
    let bounds = cx.narrow(cx.input(0), 0, bounds_range)?;
    let bounds = cast(cx, bounds, ElementType::I64)?;
    let bounds = cx.reshape(bounds, &[batch, 1, 1, 1])?;
    let positions = arange(cx, keys)?;
    compare(cx, comparison, positions, bounds)
}

fn is_positive(cx: &mut Lowering, flags: Id) -> Lowered {
    let zero = scalar_like(cx, 0.0, flags)?;
    compare(cx, Comparison::Greater, flags, zero)
}
