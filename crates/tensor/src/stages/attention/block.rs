//! Attention for one block: some rows of queries, in some heads that share their keys and values.

use bandwise_band::Error;
use bandwise_ops::attention::{self as kernel, Adjust, ScoreRegion};
use bandwise_simd::Isa;
use bandwise_view::{DynView, View, ViewMut};

use super::operands::BlockOperands;
use super::seen_keys::{KeyRanges, find_seen_keys};
use super::{AdjustmentOperand, Attention, COLUMN_AXIS, KEYS, QUERIES, ROW_AXIS, VALUES};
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

impl<'a> Block<'a> {
    /// Writes the block's results to `out`, which is `[heads, rows, width]`.
    pub(super) fn compute(&self, out: ViewMut<'_, f32>, scratch: &mut [f32]) -> Result<(), Error> {
        let Self { stage, heads, rows, .. } = *self;
        let mut ranges = KeyRanges::new();
        let mut seen = None;
        if stage.may_hide_keys() {
            find_seen_keys(stage, &self.operands, heads, rows, &mut ranges)?;
            seen = Some(&ranges[..]);
        }

        let mut keys = self.operands.matrix(Value::Input(KEYS), 0)?;
        if !stage.keys_are_rows {
            keys = keys.transpose(0, 1)?;
        }
        let mut mask = None;
        if let Some(value) = stage.mask {
            mask = Some(self.stretched(value, [heads, rows, stage.len])?);
        }
        let mut sinks = None;
        if let Some(position) = stage.sinks {
            let of_heads = self.stretched(Value::Input(position), [heads, 1, 1])?;
            sinks = Some(of_heads.select(COLUMN_AXIS, 0)?.select(ROW_AXIS, 0)?);
        }
        let operands = kernel::Attention {
            queries: self.stretched(Value::Input(QUERIES), [heads, rows, stage.depth])?,
            keys,
            values: self.operands.matrix(Value::Input(VALUES), 0)?,
            scale: stage.scale,
            mask,
            seen,
            sinks,
            undefined: stage.undefined,
        };

        let adjust: Adjust<'_, Error> = &|region, scores| self.adjust(region, scores);
        let adjust = if stage.adjustments.is_empty() { None } else { Some(adjust) };
        operands.compute(self.isa, adjust, out, scratch)
    }

    /// An operand of floats, broadcast to a shape.
    fn stretched(&self, value: Value, shape: [usize; 3]) -> Result<View<'a, f32>, Error> {
        Ok(self.operands.get(value).typed()?.stretch(&shape)?)
    }

    /// Makes the stage's adjustments to a region of the block's scores.
    fn adjust(&self, region: &ScoreRegion, mut scores: ViewMut<'_, f32>) -> Result<(), Error> {
        for adjustment in &self.stage.adjustments {
            // A function reads its output in place of an argument that it is not given.
            let mut arguments = [None, None, None];
            for (argument, &operand) in arguments.iter_mut().zip(&adjustment.operands) {
                if let AdjustmentOperand::Other(value) = operand {
                    *argument = Some(crop_to_region(self.operands.get(value), region));
                }
            }
            adjustment.function.apply(self.isa, arguments, scores.reborrow().into())?;
        }
        Ok(())
    }
}

/// The part of an operand that broadcasts to a region of the scores.
fn crop_to_region<'a>(operand: DynView<'a>, region: &ScoreRegion) -> DynView<'a> {
    let ranges = [&region.heads, &region.rows, &region.keys];
    operand.crop(|axis, len| if len == 1 { 0..1 } else { ranges[axis].clone() })
}
