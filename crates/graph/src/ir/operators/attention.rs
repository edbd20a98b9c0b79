//! Attention, and the rotation of its queries and keys.

use bandwise_ops::raw::Undefined;
use bandwise_simd::Activation;
use bandwise_tensor::stages::{Adjustment, Attention, Softmax};

use super::generate::sequence;
use super::shape::concat;
use super::*;
use crate::ir::op::Scores;

/// An input as `[batch, heads, length, depth]`.
fn in_heads(cx: &mut Lowering, position: usize, heads: usize) -> Result<(Id, [usize; 4]), Fault> {
    match cx.shape(position)[..] {
        [batch, heads, len, depth] => Ok((cx.input(position), [batch, heads, len, depth])),
        [batch, len, width] if heads > 0 && width % heads == 0 => {
            let split = cx.reshape(cx.input(position), &[batch, len, heads, width / heads])?;
            Ok((cx.permute(split, &[0, 2, 1, 3])?, [batch, heads, len, width / heads]))
        }
        _ => fail!("input {position}, {:?}, cannot be cut into {heads} heads", cx.shape(position)),
    }
}

/// A result in heads, in the form that the first input has.
fn like_input(cx: &mut Lowering, result: Id) -> Lowered {
    let (&[batch, heads, len, depth], 3) = (cx.net.shape(result), cx.shape(0).len()) else {
        return Ok(result);
    };
    let rows = cx.permute(result, &[0, 2, 1, 3])?;
    cx.reshape(rows, &[batch, len, heads * depth])
}

/// The step's inputs and adjustments, as they are gathered.
struct Scoring {
    /// That of the scores: `[batch, key heads, query heads of each, queries, keys]`.
    shape: [usize; 5],
    inputs: Ids,
    adjustments: Vec<Adjustment>,
}

impl Scoring {
    /// Adds an input that broadcasts to `[batch, heads, queries, keys]`.
    fn input(&mut self, cx: &mut Lowering, value: Id) -> Result<Option<usize>, Fault> {
        let ([batch, groups, each, rows, len], own) = (self.shape, cx.shape_of(value));
        let whole = [batch, groups * each, rows, len];
        ensure!(
            broadcast(&own, &whole)?[..] == whole,
            "a mask {own:?} is larger than the scores {whole:?}"
        );
        let size = |from_end: usize| own.iter().nth_back(from_end).copied().unwrap_or(1);
        let [groups, each] = if size(2) == 1 { [1, 1] } else { [groups, each] };
        self.inputs.push(cx.reshape(value, &[size(3), groups, each, size(1), size(0)])?);
        Ok(Some(self.inputs.len() - 1))
    }

    fn combine(&mut self, cx: &mut Lowering, function: Binary, value: Id) -> Result<(), Fault> {
        let operand = self.input(cx, value)?;
        self.adjustments
            .push(Adjustment::Apply(Function::Combine(function), [None, operand, None]));
        Ok(())
    }

    fn keep(&mut self, cx: &mut Lowering, mask: Id) -> Result<(), Fault> {
        let hidden = cx.constant(&[f32::NEG_INFINITY], &[])?;
        let operands = [self.input(cx, mask)?, None, self.input(cx, hidden)?];
        self.adjustments.push(Adjustment::Apply(Function::Select, operands));
        Ok(())
    }

    /// All the scores, after the first `count` adjustments. They are dropped unless they are read.
    fn spelled_out(&self, cx: &mut Lowering, count: usize) -> Lowered {
        let mut scores = matmul::multiply(cx, &self.inputs[..2], None)?;
        for &adjustment in &self.adjustments[..count] {
            let (function, operands) = match adjustment {
                Adjustment::Apply(function, operands) => {
                    let count = if let Function::Map(_) = function {
                        1
                    } else {
                        2 + usize::from(operands[2].is_some())
                    };
                    (
                        function,
                        operands[..count]
                            .iter()
                            .map(|at| at.map_or(scores, |at| self.inputs[at]))
                            .collect(),
                    )
                }
                Adjustment::Window(positions, [before, after]) => {
                    let keys = sequence(cx, self.shape[4], |at| at as i64)?;
                    let ahead = combine(cx, Binary::Sub, keys, self.inputs[positions])?;
                    let bounds =
                        [ahead, cx.constant(&[-before], &[])?, cx.constant(&[after], &[])?];
                    let near = emit(cx, Function::Clamp, &bounds, ElementType::I64)?;
                    let seen = emit(
                        cx,
                        Function::Compare(Comparison::Equal),
                        &[ahead, near],
                        ElementType::Bool,
                    )?;
                    (Function::Select, vec![seen, scores, cx.constant(&[f32::NEG_INFINITY], &[])?])
                }
            };
            scores = emit(cx, function, &operands, ElementType::F32)?;
        }
        Ok(scores)
    }

    /// Adds the node's mask, the window, and the keys' lengths. `past` keys come before the queries.
    fn mask(
        &mut self,
        cx: &mut Lowering,
        options: &op::Attention,
        past: usize,
    ) -> Result<(), Fault> {
        let [batch, _, _, rows, len] = self.shape;
        if let Some(mut mask) = cx.optional(3) {
            let (mut shape, keeps) = (cx.shape_of(mask), cx.type_of(mask) == ElementType::Bool);
            mask = if keeps { mask } else { cast(cx, mask, ElementType::F32)? };
            // Keys past the end of a mask are hidden.
            if let Some(last) = shape.last_mut().filter(|last| **last < len) {
                *last = len - *last;
                let hidden = number(cx, if keeps { 0.0 } else { f64::NEG_INFINITY }, mask)?;
                let parts = [mask, cx.stretch(hidden, &shape)?];
                mask = concat(cx, &parts, -1)?;
            }
            if keeps { self.keep(cx, mask) } else { self.combine(cx, Binary::Add, mask) }?;
        }
        let mut first = cx.constant(&[past as i64], &[])?;
        if let Some(lengths) = cx.optional(6) {
            ensure!(
                cx.shape(6)[..] == [batch],
                "its lengths are {:?}, for a batch of {batch}",
                cx.shape(6)
            );
            let lengths = cast(cx, lengths, ElementType::I64)?;
            let sides =
                [sequence(cx, len, |at| at as i64)?, cx.reshape(lengths, &[batch, 1, 1, 1])?];
            let filled = emit(cx, Function::Compare(Comparison::Less), &sides, ElementType::Bool)?;
            self.keep(cx, filled)?;
            let queries = cx.constant(&[rows as i64], &[])?;
            first = combine(cx, Binary::Sub, sides[1], queries)?;
        }
        if options.before.or(options.after).is_some() {
            let last_sees_all = options.last_sees_all;
            let positions = sequence(cx, rows, move |row| {
                let is_last_key = last_sees_all && row + 1 == rows && len - past > rows;
                if is_last_key { (len - past - 1) as i64 } else { row as i64 }
            })?;
            let positions = cx.reshape(positions, &[rows, 1])?;
            let positions = combine(cx, Binary::Add, positions, first)?;
            let reach = [options.before, options.after]
                .map(|it| it.and_then(|it| it.try_into().ok()).unwrap_or(i64::MAX));
            let window = self.input(cx, positions)?.map(|input| Adjustment::Window(input, reach));
            self.adjustments.extend(window);
        }
        Ok(())
    }
}

pub(super) fn attention(cx: &mut Lowering, options: &op::Attention) -> Result<Ids, Fault> {
    let (queries, [batch, heads, rows, depth]) = in_heads(cx, 0, options.heads[0])?;
    let (mut keys, [_, groups, fresh, _]) = in_heads(cx, 1, options.heads[1])?;
    let (mut values, [.., width]) = in_heads(cx, 2, options.heads[1])?;
    match [cx.optional(4), cx.optional(5)] {
        [None, None] => {}
        [Some(past_keys), Some(past_values)] if cx.optional(6).is_none() => {
            (keys, values) =
                (concat(cx, &[past_keys, keys], 2)?, concat(cx, &[past_values, values], 2)?);
        }
        _ => fail!("past keys and values come together, and without lengths"),
    }
    let (len, shapes) = (cx.net.shape(keys)[2], [queries, keys, values].map(|it| cx.shape_of(it)));
    let fits = shapes[1][..] == [batch, groups, len, depth]
        && shapes[2][..] == [batch, groups, len, width];
    ensure!(
        fits && groups > 0 && heads % groups == 0,
        "queries, keys and values {shapes:?} do not fit together"
    );
    let (each, transposed) = (heads / groups, cx.permute(keys, &[0, 1, 3, 2])?);
    let inputs = Ids::from_slice(&[
        cx.reshape(queries, &[batch, groups, each, rows, depth])?,
        cx.reshape(transposed, &[batch, groups, 1, depth, len])?,
        cx.reshape(values, &[batch, groups, 1, len, width])?,
    ]);
    let mut scoring =
        Scoring { shape: [batch, groups, each, rows, len], inputs, adjustments: Vec::new() };
    let scale = options.scale.unwrap_or(1.0 / (depth as f32).sqrt());
    let [factor, cap] = [scale, options.cap].map(|it| cx.constant(&[it], &[]));
    let (factor, cap) = (factor?, cap?);
    scoring.combine(cx, Binary::Mul, factor)?;
    if options.cap > 0.0 {
        scoring.combine(cx, Binary::Div, cap)?;
        scoring
            .adjustments
            .push(Adjustment::Apply(Function::Map(Activation::Tanh.into()), [None; 3]));
        scoring.combine(cx, Binary::Mul, cap)?;
    }
    let capped = scoring.adjustments.len();
    scoring.mask(cx, options, len - fresh)?;

    let count = match options.scores {
        Scores::Scaled => 1,
        Scores::Capped => capped,
        Scores::Masked | Scores::Weights => scoring.adjustments.len(),
    };
    // An eager call would compute them, although it wants only the first output.
    let wants_scores = cx.node.outputs.len() > 1;
    let mut scores = if wants_scores { scoring.spelled_out(cx, count)? } else { queries };
    if wants_scores && options.scores == Scores::Weights {
        let weights = cx.emit(
            Operation::Softmax(Softmax { axis: 4, log: false }),
            &[scores],
            &scoring.shape,
        )?;
        let sides = [
            reduce::over(cx, Reduction::Max, scores, &[4])?,
            number(cx, f64::NEG_INFINITY, scores)?,
        ];
        let is_void = emit(cx, Function::Compare(Comparison::Equal), &sides, ElementType::Bool)?;
        let choices = [is_void, number(cx, 0.0, scores)?, weights];
        scores = emit(cx, Function::Select, &choices, ElementType::F32)?;
    }

    // The kernel scales and adds one mask on its way, at no cost.
    let Scoring { inputs, mut adjustments, .. } = scoring;
    let mask = match adjustments.last() {
        Some(&Adjustment::Apply(Function::Combine(Binary::Add), [_, mask, _])) => {
            adjustments.pop().and(mask)
        }
        _ => None,
    };
    let scale = if adjustments.len() == 1 { adjustments.pop().map_or(1.0, |_| scale) } else { 1.0 };
    let stage = Attention {
        adjustments,
        scale,
        mask,
        undefined: Undefined::ZeroIfMasked,
        rank: 5,
        depth,
        len,
        width,
    };
    let result = match len {
        0 => cx.constant_zeros(ElementType::F32, &[batch, groups, each, rows, width])?,
        _ => cx.emit(
            Operation::Attention(stage.into()),
            &inputs,
            &[batch, groups, each, rows, width],
        )?,
    };
    let result = cx.reshape(result, &[batch, heads, rows, width])?;
    Ok(Ids::from_slice(&[
        like_input(cx, result)?,
        keys,
        values,
        if wants_scores { cx.reshape(scores, &[batch, heads, rows, len])? } else { scores },
    ]))
}

pub(super) fn rotary(cx: &mut Lowering, options: &op::RotaryEmbedding) -> Lowered {
    let (x, [batch, heads, len, depth]) = in_heads(cx, 0, options.heads)?;
    let features = if options.features == 0 { depth } else { options.features };
    ensure!(
        features <= depth && features % 2 == 0,
        "{features} of {depth} features cannot be paired"
    );
    let (pairs, mut angles) = (features / 2, [0; 2]);
    for (position, angle) in (1..).zip(&mut angles) {
        let given = cx.shape(position);
        let fits = matches!(given[..], [own, rows, count] if (own == 1 || own == batch) && [rows, count] == [len, pairs]);
        ensure!(fits, "input {position} is {given:?}, but must be [{batch}, {len}, {pairs}]");
        *angle = cx.reshape(cx.input(position), &[given[0], 1, len, pairs])?;
    }
    let (second, step) = if options.interleaved { (1, 2) } else { (pairs, 1) };
    let halves = [cx.slice(x, 3, (0, step, pairs))?, cx.slice(x, 3, (second, step, pairs))?];
    let mut rotated = [0; 2];
    for (half, function) in [Binary::Sub, Binary::Add].into_iter().enumerate() {
        let terms = [0, 1].map(|term| combine(cx, Binary::Mul, halves[term], angles[term ^ half]));
        let [first, second] = terms;
        rotated[half] = combine(cx, function, first?, second?)?;
        if options.interleaved {
            rotated[half] = cx.reshape(rotated[half], &[batch, heads, len, pairs, 1])?;
        }
    }
    let rotated = concat(cx, &rotated, -1)?;
    let parts = [
        cx.reshape(rotated, &[batch, heads, len, features])?,
        cx.slice(x, 3, (features, 1, depth - features))?,
    ];
    let result = concat(cx, &parts, -1)?;
    like_input(cx, result)
}
