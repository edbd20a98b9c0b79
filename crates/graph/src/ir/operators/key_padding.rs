//! The forms in which a batch says which of its keys are padding.

use super::generate::sequence;
use super::*;

/// Lowers [`Op::KeyPaddingMask`], to a mask that broadcasts to `[batch, heads, queries, keys]`.
pub(super) fn seen_keys(cx: &mut Lowering) -> Lowered {
    let sizes = sizes_of(&cx.integers(1)?)?;
    let [batch, queries, keys] = sizes[..] else {
        fail!("its sizes {sizes:?} must be those of the batch, the queries and the keys")
    };
    checked_len(&sizes)?;
    let mask = cx.input(0);
    let shape = cx.shape(0);
    match shape[..] {
        [len] if len == batch || len == 3 * batch + 2 => {
            compare_positions(cx, Comparison::Less, 0, batch, keys)
        }
        [len] if len == 2 * batch => {
            let before_end = compare_positions(cx, Comparison::Less, 0, batch, keys)?;
            let from_start = compare_positions(cx, Comparison::GreaterOrEqual, batch, batch, keys)?;
            let both = Function::Logic(elementwise::Logic::And);
            emit(cx, both, &[before_end, from_start], ElementType::Bool)
        }
        [items, columns] if [items, columns] == [batch, keys] => {
            let flags = cx.reshape(mask, &[batch, 1, 1, keys])?;
            is_positive(cx, flags)
        }
        [items, 1] if items == batch || items == 1 => {
            let seen = cx.constant(&[true], &[])?;
            cx.stretch(seen, &[1, 1, 1, keys])
        }
        [items, rows, columns] if [items, rows, columns] == [batch, queries, keys] => {
            let flags = cx.reshape(mask, &[batch, 1, queries, keys])?;
            is_positive(cx, flags)
        }
        [items, 1, rows, columns] if items == batch && rows >= queries && columns >= keys => {
            let flags = cx.slice(mask, 2, (0, 1, queries))?;
            let flags = cx.slice(flags, 3, (0, 1, keys))?;
            is_positive(cx, flags)
        }
        _ => fail!(
            "its mask has shape {shape:?}, but {queries} queries and {keys} keys in a batch of {batch} \
             need one such as [{batch}], [{batch}, {keys}] or [{batch}, {queries}, {keys}]"
        ),
    }
}

/// Compares each key's position with its item's bound. The bounds lie in the mask from `first` on.
fn compare_positions(
    cx: &mut Lowering,
    comparison: Comparison,
    first: usize,
    batch: usize,
    keys: usize,
) -> Lowered {
    let bounds = cx.slice(cx.input(0), 0, (first, 1, batch))?;
    let bounds = cast(cx, bounds, ElementType::I64)?;
    let bounds = cx.reshape(bounds, &[batch, 1, 1, 1])?;
    let positions = sequence(cx, keys, |key| key as i64)?;
    emit(cx, Function::Compare(comparison), &[positions, bounds], ElementType::Bool)
}

fn is_positive(cx: &mut Lowering, flags: Id) -> Lowered {
    let zero = number(cx, 0.0, flags)?;
    emit(cx, Function::Compare(Comparison::Greater), &[flags, zero], ElementType::Bool)
}
