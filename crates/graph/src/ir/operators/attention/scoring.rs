//! Collects what attention does to its scores, and emits the attention stage.
//!
//! The stage adjusts the scores a block at a time, and never holds them all. Where a node gives its
//! scores as an output, the same adjustments are emitted again as steps of their own.

use bandwise_ops::attention::Undefined;
use bandwise_ops::{Binary, Comparison, Logic};
use bandwise_simd::Activation;
use bandwise_storage::ElementType;
use bandwise_tensor::stages::AdjustmentOperand::{Other, Scores};
use bandwise_tensor::stages::{Adjustment, Attention, Function, Value};
use smallvec::smallvec;

use super::KEY_AXIS;
use crate::error::{Fault, ensure};
use crate::ir::operators::axes::broadcast;
use crate::ir::operators::elementwise::{apply, combine, compare, logic, select};
use crate::ir::operators::generate::arange;
use crate::ir::operators::heads::Heads;
use crate::ir::operators::matmul::multiply;
use crate::ir::{Id, Ids, Lowered, Lowering, Operation};

/// The inputs and the adjustments of an attention stage, while they are being collected.
pub(super) struct Scoring {
    pub(super) queries: Heads,
    pub(super) keys: Heads,
    values: Heads,
    /// The factor of the products, which comes before every adjustment.
    scale: f32,
    adjustments: Vec<Adjustment>,
    /// The queries, the keys and the values, and then all else that the stage reads.
    inputs: Ids,
    /// The position among the inputs of the keys that each query sees.
    key_ranges: Option<usize>,
    /// The position among the inputs of each head's sink.
    sinks: Option<usize>,
}

// Collecting.
impl Scoring {
    /// Checks that the operands fit together. The scale defaults to one over the root of the depth.
    pub(super) fn new(
        cx: &Lowering,
        queries: Heads,
        keys: Heads,
        values: Heads,
        scale: Option<f32>,
    ) -> Result<Self, Fault> {
        let inputs = [queries.value, keys.value, values.value];
        let keys_fit = keys.batch == queries.batch && keys.depth == queries.depth;
        let values_fit =
            values.batch == keys.batch && values.heads == keys.heads && values.len == keys.len;
        ensure!(
            keys_fit && values_fit && keys.heads > 0 && queries.heads.is_multiple_of(keys.heads),
            "queries, keys and values {:?} do not fit together",
            inputs.map(|value| cx.net.shape(value))
        );
        Ok(Self {
            queries,
            keys,
            values,
            scale: scale.unwrap_or(1.0 / (queries.depth as f32).sqrt()),
            adjustments: Vec::new(),
            inputs: Ids::from_slice(&inputs),
            key_ranges: None,
            sinks: None,
        })
    }

    /// The shape of the scores: `[batch, heads, queries, keys]`.
    pub(super) fn shape(&self) -> [usize; 4] {
        [self.queries.batch, self.queries.heads, self.queries.len, self.keys.len]
    }

    pub(super) fn adjustment_count(&self) -> usize {
        self.adjustments.len()
    }

    /// Replaces each score by `cap * tanh(score / cap)`, if the cap is positive.
    pub(super) fn cap(&mut self, cx: &mut Lowering, cap: f32) -> Result<(), Fault> {
        if cap > 0.0 {
            let cap = cx.constant(&[cap], &[])?;
            let function = Function::Map(Activation::Tanh.into());
            self.combine(cx, Binary::Div, cap)?;
            self.adjustments.push(Adjustment { function, operands: smallvec![Scores] });
            self.combine(cx, Binary::Mul, cap)?;
        }
        Ok(())
    }

    /// Adds an adjustment that combines the scores, on the left, with `right`.
    pub(super) fn combine(
        &mut self,
        cx: &Lowering,
        function: Binary,
        right: Id,
    ) -> Result<(), Fault> {
        let operands = smallvec![Scores, Other(self.add_operand(cx, right)?)];
        self.adjustments.push(Adjustment { function: Function::Combine(function), operands });
        Ok(())
    }

    /// Adds an adjustment that keeps the scores where `mask` holds, and hides the others.
    pub(super) fn keep_where(&mut self, cx: &mut Lowering, mask: Id) -> Result<(), Fault> {
        let hidden = hidden_score(cx)?;
        let condition = self.add_operand(cx, mask)?;
        let operands = smallvec![Other(condition), Scores, Other(self.add_operand(cx, hidden)?)];
        self.adjustments.push(Adjustment { function: Function::Select, operands });
        Ok(())
    }

    /// Lets each query see only the keys between a start and an end, which are the two columns of
    /// `ranges`.
    pub(super) fn keep_ranges(&mut self, ranges: Id) {
        self.key_ranges = Some(self.add_input(ranges));
    }

    /// Gives each head a further score that has no value. `sinks` is `[heads, 1, 1]` or a scalar.
    pub(super) fn add_sinks(&mut self, sinks: Id) {
        self.sinks = Some(self.add_input(sinks));
    }

    /// Adds an input that must broadcast to the scores.
    fn add_operand(&mut self, cx: &Lowering, value: Id) -> Result<Value, Fault> {
        let shape = cx.net.shape(value);
        let scores_shape = self.shape();
        ensure!(
            broadcast(shape, &scores_shape)?[..] == scores_shape,
            "a mask {shape:?} is larger than the scores {scores_shape:?}"
        );
        Ok(Value::Input(self.add_input(value)))
    }

    fn add_input(&mut self, value: Id) -> usize {
        self.inputs.push(value);
        self.inputs.len() - 1
    }
}

// Emitting.
impl Scoring {
    /// Emits the attention stage, and returns its result in heads.
    pub(super) fn emit_attention(mut self, cx: &mut Lowering) -> Lowered {
        let Heads { batch, heads, len: query_count, depth, .. } = self.queries;
        let output_shape = [batch, heads, query_count, self.values.depth];
        if self.keys.len == 0 {
            return cx.constant_zeros(ElementType::F32, &output_shape);
        }

        // After the adjustments, the kernel scales the scores and adds one mask at no further cost.
        // So it takes over a last addition, and then the scaling if no adjustment is left.
        let mut mask = None;
        if let Some(last) = self.adjustments.last()
            && last.function == Function::Combine(Binary::Add)
            && let [Scores, Other(addend)] = last.operands[..]
        {
            mask = Some(addend);
            self.adjustments.pop();
        }
        let mut scale = self.scale;
        if !self.adjustments.is_empty() {
            let factor = cx.constant(&[scale], &[])?;
            self.combine(cx, Binary::Mul, factor)?;
            self.adjustments.rotate_right(1);
            scale = 1.0;
        }

        let stage = Attention {
            terms: Vec::new(),
            adjustments: self.adjustments,
            scale,
            mask,
            key_ranges: self.key_ranges,
            sinks: self.sinks,
            undefined: Undefined::ZeroIfMasked,
            heads_per_group: heads / self.keys.heads,
            keys_are_rows: true,
            rank: output_shape.len(),
            depth,
            len: self.keys.len,
            width: self.values.depth,
        };
        cx.emit(Operation::Attention(stage.into()), &self.inputs, &output_shape)
    }

    /// Emits steps that compute all the scaled scores, with the first `adjustment_count`
    /// adjustments.
    pub(super) fn emit_scores(&self, cx: &mut Lowering, adjustment_count: usize) -> Lowered {
        let products = self.emit_products(cx)?;
        let factor = cx.constant(&[self.scale], &[])?;
        let mut scores = combine(cx, Binary::Mul, products, factor)?;
        for Adjustment { function, operands } in &self.adjustments[..adjustment_count] {
            let mut arguments = Ids::new();
            for &operand in operands {
                arguments.push(match operand {
                    Scores => scores,
                    Other(Value::Input(position)) => self.inputs[position],
                    Other(Value::Term(_)) => unreachable!("only a rewrite gives attention terms"),
                });
            }
            scores = apply(cx, *function, &arguments, ElementType::F32)?;
        }
        Ok(scores)
    }

    /// Emits steps that compute all the scores, with minus infinity for each hidden key.
    pub(super) fn emit_masked_scores(&self, cx: &mut Lowering) -> Lowered {
        let scores = self.emit_scores(cx, self.adjustments.len())?;
        let Some(position) = self.key_ranges else { return Ok(scores) };

        let starts = cx.narrow(self.inputs[position], KEY_AXIS, 0..1)?;
        let ends = cx.narrow(self.inputs[position], KEY_AXIS, 1..2)?;
        let keys = arange(cx, self.keys.len)?;
        let from_start = compare(cx, Comparison::GreaterOrEqual, keys, starts)?;
        let before_end = compare(cx, Comparison::Less, keys, ends)?;
        let is_seen = logic(cx, Logic::And, from_start, before_end)?;
        let hidden = hidden_score(cx)?;
        select(cx, is_seen, scores, hidden)
    }

    /// Emits the product of every query and every key. The queries get an axis over the heads of a
    /// group, along which the keys broadcast.
    fn emit_products(&self, cx: &mut Lowering) -> Lowered {
        let Heads { batch, heads, len: query_count, depth, .. } = self.queries;
        let Heads { heads: groups, len: key_count, .. } = self.keys;

        let grouped_shape = [batch, groups, heads / groups, query_count, depth];
        let queries = cx.reshape(self.queries.value, &grouped_shape)?;
        let keys = cx.permute(self.keys.value, &[0, 1, 3, 2])?;
        let keys = cx.reshape(keys, &[batch, groups, 1, depth, key_count])?;
        let products = multiply(cx, queries, keys)?;
        cx.reshape(products, &self.shape())
    }
}

/// The score of a key that a query does not see.
fn hidden_score(cx: &mut Lowering) -> Lowered {
    cx.constant(&[f32::NEG_INFINITY], &[])
}
