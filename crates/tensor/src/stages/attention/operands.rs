//! What one block of attention reads: its part of each input, and the results of the terms.

use std::ops::Range;

use bandwise_band::Error;
use bandwise_simd::Isa;
use bandwise_storage::{ALIGNMENT, Element};
use bandwise_view::{DynView, DynViewMut, View};
use smallvec::SmallVec;

use super::{COLUMN_AXIS, HEAD_AXIS, ITEM_RANK, ROW_AXIS};
use crate::stages::fused::{Term, Value};

pub(super) type Views<'a> = SmallVec<[DynView<'a>; 6]>;

/// A range of one axis of a view. An axis that is broadcast stays as it is.
pub(super) fn crop(view: DynView<'_>, axis: usize, range: Range<usize>) -> DynView<'_> {
    view.crop(|cropped, len| if cropped == axis && len != 1 { range.clone() } else { 0..len })
}

/// The operands of a block. Each has an axis of heads, one of rows and one of columns, any of which
/// may be broadcast.
pub(super) struct BlockOperands<'a> {
    inputs: Views<'a>,
    terms: Vec<DynView<'a>>,
}

impl<'a> BlockOperands<'a> {
    /// Computes the terms into `scratch`, each in the smallest shape that its operands allow.
    pub(super) fn new(
        isa: Isa,
        inputs: Views<'a>,
        terms: &[Term],
        mut scratch: &'a mut [u8],
    ) -> Result<Self, Error> {
        let mut known = Self { inputs, terms: Vec::with_capacity(terms.len()) };
        for term in terms {
            let mut shape = [1; ITEM_RANK];
            let mut arguments = [None, None, None];
            for (argument, &operand) in arguments.iter_mut().zip(&term.operands) {
                let view = known.get(operand);
                for (len, &operand_len) in shape.iter_mut().zip(view.shape()) {
                    *len = operand_len.max(*len);
                }
                *argument = Some(view);
            }

            let bytes = shape.iter().product::<usize>() * term.result.size();
            let (slot, rest) = scratch.split_at_mut(bytes.next_multiple_of(ALIGNMENT));
            scratch = rest;
            let order = [HEAD_AXIS, ROW_AXIS, COLUMN_AXIS];
            let mut result = DynViewMut::dense(term.result, slot, &shape, &order)?;
            term.function.apply(isa, arguments, result.reborrow())?;
            known.terms.push(result.into_view());
        }
        Ok(known)
    }

    pub(super) fn get(&self, value: Value) -> DynView<'a> {
        match value {
            Value::Input(position) => self.inputs[position].clone(),
            Value::Term(position) => self.terms[position].clone(),
        }
    }

    /// The matrix that an operand has for one of the block's heads.
    pub(super) fn matrix<T: Element>(
        &self,
        value: Value,
        head: usize,
    ) -> Result<View<'a, T>, Error> {
        let view = self.get(value).typed()?;
        let is_broadcast = view.shape()[HEAD_AXIS] == 1;
        Ok(view.select(HEAD_AXIS, if is_broadcast { 0 } else { head })?)
    }

    /// Whether an operand is the same for all the block's heads.
    pub(super) fn is_shared_by_heads(&self, value: Value) -> bool {
        self.get(value).shape()[HEAD_AXIS] == 1
    }
}
