//! Finds the range of keys that each query of a block sees.
//!
//! A range comes from the stage's `key_ranges`, and shrinks past the keys at either end that a mask
//! hides. Masks are judged by their elements, so it does not matter how a graph spells causality, a
//! sliding window or padding.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_ops::Binary;
use bandwise_storage::Element;
use bandwise_view::View;
use smallvec::SmallVec;

use super::AdjustmentOperand::{Other, Scores};
use super::operands::BlockOperands;
use super::{Adjustment, Attention, MAX_BLOCK_ROWS};
use crate::stages::elementwise::Function;
use crate::stages::fused::Value;

/// A finite addend of at most this hides a key. Exporters write the lowest float for that, beside
/// which the weight is exactly zero.
const HIDING_ADDEND: f32 = -1e30;
/// The number of a mask's elements that are tested at once.
const SCAN_LEN: usize = 32;

/// A range of keys for each query of a block, one head after the other.
pub(super) type KeyRanges = SmallVec<[Range<usize>; MAX_BLOCK_ROWS]>;

/// Fills `ranges`, which is empty, with the keys that each query sees, in a block of this many heads
/// and rows.
pub(super) fn find_seen_keys(
    stage: &Attention,
    operands: &BlockOperands<'_>,
    heads: usize,
    rows: usize,
    ranges: &mut KeyRanges,
) -> Result<(), Error> {
    let hiding = hiding_condition(stage, operands);
    let condition = hiding.map(|hiding| hiding.condition);
    let sources = [stage.key_ranges.map(Value::Input), stage.mask, condition];
    let heads_agree = sources.iter().flatten().all(|&value| operands.is_shared_by_heads(value));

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
        if let Some(HidingCondition { condition, hides_if }) = hiding {
            shrink(head_ranges, operands.matrix(condition, head)?, |holds: bool| {
                holds == hides_if
            })?;
        }
        if let Some(mask) = stage.mask {
            let limit = hiding_limit(&stage.adjustments);
            shrink(head_ranges, operands.matrix(mask, head)?, |addend: f32| addend <= limit)?;
        }
    }
    Ok(())
}

/// The condition of a last adjustment that replaces some scores by one that hides their keys.
#[derive(Clone, Copy)]
struct HidingCondition {
    condition: Value,
    /// The value of the condition where a key is hidden.
    hides_if: bool,
}

fn hiding_condition(stage: &Attention, operands: &BlockOperands<'_>) -> Option<HidingCondition> {
    let (last, earlier) = stage.adjustments.split_last()?;
    if last.function != Function::Select || stage.scale <= 0.0 {
        return None;
    }
    let (hiding, replacement) = match last.operands[..] {
        [Other(condition), Scores, Other(replacement)] => {
            (HidingCondition { condition, hides_if: false }, replacement)
        }
        [Other(condition), Other(replacement), Scores] => {
            (HidingCondition { condition, hides_if: true }, replacement)
        }
        _ => return None,
    };
    let replacement = operands.get(replacement).typed::<f32>().ok()?;
    let &[replacement] = replacement.as_slice()? else { return None };

    let limit = if stage.mask.is_none() { hiding_limit(earlier) } else { f32::NEG_INFINITY };
    (replacement * stage.scale <= limit).then_some(hiding)
}

/// The largest score or addend that is sure to hide a key, after these adjustments. Any that does
/// more than scale may put the other scores as low as a finite one.
fn hiding_limit(adjustments: &[Adjustment]) -> f32 {
    let only_scales = |adjustment: &Adjustment| {
        matches!(adjustment.function, Function::Combine(Binary::Mul | Binary::Div))
    };
    if adjustments.iter().all(only_scales) { HIDING_ADDEND } else { f32::NEG_INFINITY }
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
    let seen_part = mask_row.narrow(0, keys.clone())?;
    let shown = match seen_part.as_slice() {
        Some(elements) => shown_range(elements, hides),
        None => {
            let shows = |&element: &T| !hides(element);
            let first = seen_part.iter().position(shows);
            let hidden_after = seen_part.flip(0)?.iter().position(shows);
            first.zip(hidden_after).map(|(first, hidden_after)| first..keys.len() - hidden_after)
        }
    };
    Ok(match shown {
        Some(shown) => keys.start + shown.start..keys.start + shown.end,
        None => keys,
    })
}

/// The range from the first element that does not hide its key to the last, if there is any.
fn shown_range<T: Element>(
    elements: &[T],
    hides: impl Fn(T) -> bool + Copy,
) -> Option<Range<usize>> {
    // A test of many elements without an early exit compiles to vector instructions.
    let hides_all = |run: &&[T]| run.iter().fold(true, |all, &element| all & hides(element));
    let start = SCAN_LEN * elements.chunks_exact(SCAN_LEN).take_while(hides_all).count();
    let hidden_runs_after = elements[start..].rchunks_exact(SCAN_LEN).take_while(hides_all).count();
    let rest = &elements[start..elements.len() - SCAN_LEN * hidden_runs_after];

    let first = rest.iter().position(|&element| !hides(element))?;
    let last = rest.iter().rposition(|&element| !hides(element))?;
    Some(start + first..start + last + 1)
}
