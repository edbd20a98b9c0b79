//! Finds the range of keys that each query of a block sees.
//!
//! A range comes from the stage's `key_ranges`, and shrinks past the keys at either end that a mask
//! hides. Masks are judged by their elements, so it does not matter how a graph spells causality, a
//! sliding window or padding.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_storage::Element;
use bandwise_view::View;
use smallvec::SmallVec;

use super::operands::BlockOperands;
use super::{Adjustment, Attention, MAX_MASKED_BLOCK_ROWS};
use crate::stages::elementwise::Function;
use crate::stages::fused::Value;

/// A finite addend of at most this hides a key. Exporters write the lowest float for that, beside
/// which the weight is exactly zero.
const HIDING_ADDEND: f32 = -1e30;
/// The number of a mask's elements that are tested at once.
const SCAN_LEN: usize = 32;

/// A range of keys for each query of a block, one head after the other.
pub(super) type KeyRanges = SmallVec<[Range<usize>; MAX_MASKED_BLOCK_ROWS]>;

/// The keys that each query sees, in a block of this many heads and rows.
pub(super) fn seen_keys(
    stage: &Attention,
    operands: &BlockOperands<'_>,
    heads: usize,
    rows: usize,
) -> Result<KeyRanges, Error> {
    let condition = hiding_condition(stage, operands);
    let sources = [stage.key_ranges.map(Value::Input), stage.mask, condition];
    let heads_agree = sources.iter().flatten().all(|&value| operands.is_shared_by_heads(value));

    let mut ranges = KeyRanges::new();
    for head in 0..heads {
        if head > 0 && heads_agree {
            for row in 0..rows {
                ranges.push(ranges[row].clone());
            }
            continue;
        }

        ranges.resize((head + 1) * rows, 0..stage.len);
        let head_ranges = &mut ranges[head * rows..];
        if let Some(position) = stage.key_ranges {
            read_ranges(operands.matrix(Value::Input(position), head)?, head_ranges)?;
        }
        if let Some(condition) = condition {
            shrink(head_ranges, operands.matrix(condition, head)?, |keeps: bool| !keeps)?;
        }
        if let Some(mask) = stage.mask {
            // An adjustment may put the other scores as low, and then only infinity is sure to hide.
            let limit =
                if stage.adjustments.is_empty() { HIDING_ADDEND } else { f32::NEG_INFINITY };
            shrink(head_ranges, operands.matrix(mask, head)?, |addend: f32| addend <= limit)?;
        }
    }
    Ok(ranges)
}

/// The smallest range that holds all the others, or `None` if they are all empty.
pub(super) fn span(ranges: &[Range<usize>]) -> Option<Range<usize>> {
    let filled = ranges.iter().filter(|range| !range.is_empty());
    let start = filled.clone().map(|range| range.start).min()?;
    let end = filled.map(|range| range.end).max()?;
    Some(start..end)
}

/// The condition of a last adjustment that puts minus infinity wherever that does not hold.
fn hiding_condition(stage: &Attention, operands: &BlockOperands<'_>) -> Option<Value> {
    let &Adjustment { function: Function::Select, operands: [condition, None, Some(other)] } =
        stage.adjustments.last()?
    else {
        return None;
    };
    let other = operands.get(other).typed::<f32>().ok()?;
    let hides = stage.scale > 0.0 && other.as_slice()? == [f32::NEG_INFINITY];
    if hides { condition } else { None }
}

/// Limits each of `ranges` to the start and the end in its row of `bounds`.
fn read_ranges(bounds: View<'_, i64>, ranges: &mut [Range<usize>]) -> Result<(), Error> {
    let bounds = bounds.stretch(&[ranges.len(), 2])?;
    for (row, range) in ranges.iter_mut().enumerate() {
        let bound = |column: usize| *bounds.get(&[row, column]).expect("there are two columns");
        let end = bound(1).clamp(0, range.end as i64);
        *range = bound(0).clamp(0, end) as usize..end as usize;
    }
    Ok(())
}

/// Moves both ends of each range past the keys that its row of `mask` hides.
///
/// A range in which every key is hidden stays whole, and the softmax decides what that means.
fn shrink<T: Element>(
    ranges: &mut [Range<usize>],
    mask: View<'_, T>,
    hides: impl Fn(T) -> bool + Copy,
) -> Result<(), Error> {
    let &[mask_rows, columns] = mask.shape() else { unreachable!("a head's mask is a matrix") };
    if columns == 1 {
        return Ok(());
    }
    let is_one_row = mask_rows == 1 || mask.strides()[0] == 0;
    if is_one_row && ranges.iter().all(|range| *range == ranges[0]) {
        let shrunk = without_hidden_ends(ranges[0].clone(), mask.select(0, 0)?, hides)?;
        ranges.fill(shrunk);
        return Ok(());
    }
    for (row, range) in ranges.iter_mut().enumerate() {
        let mask_row = mask.clone().select(0, if is_one_row { 0 } else { row })?;
        *range = without_hidden_ends(range.clone(), mask_row, hides)?;
    }
    Ok(())
}

/// The part of `keys` from the first that `mask_row` shows to the last, or all if it shows none.
fn without_hidden_ends<T: Element>(
    keys: Range<usize>,
    mask_row: View<'_, T>,
    hides: impl Fn(T) -> bool + Copy,
) -> Result<Range<usize>, Error> {
    let mut start = keys.start;
    let mut end = keys.end;

    // A test of many elements without an early exit compiles to vector instructions.
    if let Some(elements) = mask_row.as_slice() {
        let hides_all = |run: &[T]| run.iter().fold(true, |all, &element| all & hides(element));
        while end - start >= SCAN_LEN && hides_all(&elements[start..start + SCAN_LEN]) {
            start += SCAN_LEN;
        }
        while end - start >= SCAN_LEN && hides_all(&elements[end - SCAN_LEN..end]) {
            end -= SCAN_LEN;
        }
    }

    let rest = mask_row.narrow(0, start..end)?;
    let Some(hidden_before) = rest.iter().position(|&element| !hides(element)) else {
        return Ok(keys);
    };
    let hidden_after = rest.flip(0)?.iter().take_while(|&&element| hides(element)).count();
    Ok(start + hidden_before..end - hidden_after)
}
