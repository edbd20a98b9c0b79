//! The gradients of attention, and of the rotation of its queries and keys.

use bandwise_graph::op::Scores;

use super::norm::through_softmax;
use super::*;

/// The weights are computed again, so that no layer keeps its square of scores.
pub(super) fn attention(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let Op::Attention(options) = &node.op else { return Ok(()) };
    if node.input(4).is_some() {
        return Err(node.refusal("there is no rule for Attention with past keys"));
    }
    let is_flat = b.shape(g).len() == 3;
    let groups = if is_flat { options.heads[1] } else { b.input_shape(node, 1)[1] };
    // As `[batch, key heads, heads of each, length, depth]`.
    let in_heads = |b: &mut Backward, x: Value, heads: usize| match b.size(x)[..] {
        [batch, len, width] => b
            .reshape(x, &[batch, len, groups, heads / groups, width / heads])
            .and_then(|it| b.move_axis(it, 1, 3)),
        ref shape => b.reshape(x, &[shape[0], groups, shape[1] / groups, shape[2], shape[3]]),
    };
    let mut sides = Vec::new();
    for position in 0..3 {
        sides.push(
            b.operand(node, position)
                .and_then(|it| in_heads(b, it, options.heads[position.min(1)]))?,
        );
    }
    let scores = |b: &mut Backward, scores| {
        let all = b.several(Op::Attention(options.clone().scores(scores)), &node.inputs)?[3];
        in_heads(b, all, 0)
    };
    let (g, weights) = (in_heads(b, g, options.heads[0])?, scores(b, Scores::Weights)?);
    let transposed = |b: &mut Backward, x| b.apply(Op::MatrixTranspose, &[x]);
    let of_weights = transposed(b, sides[2]).and_then(|it| b.matmul(g, it))?;
    let mut of_scores = through_softmax(b, weights, of_weights, 4)?;
    b.give(node.input(3), |b| {
        let (shape, mask) = (b.size(of_scores), b.input_shape(node, 3));
        let all = b.reshape(of_scores, &[shape[0], shape[1] * shape[2], shape[3], shape[4]])?;
        b.slice(all, 3, 0..mask.last().copied().unwrap_or(shape[4]), 1)
    })?;
    if options.cap > 0.0 {
        let capped = scores(b, Scores::Capped)?;
        let slope = b
            .mul(capped, capped)
            .and_then(|it| b.affine(it, -1.0 / (options.cap * options.cap), 1.0))?;
        of_scores = b.mul(of_scores, slope)?;
    }
    let scale = options.scale.unwrap_or(1.0 / (b.shape(sides[0])[4] as f32).sqrt());
    let of_products = b.by(Op::Mul, of_scores, scale)?;
    for (position, [left, right]) in
        [[of_products, sides[1]], [of_products, sides[0]], [weights, g]].into_iter().enumerate()
    {
        let (in_heads, own) = (b.size(sides[position]), b.input_shape(node, position));
        b.give(node.input(position), |b| {
            let left = if position == 0 { left } else { transposed(b, left)? };
            let sums = b.matmul(left, right).and_then(|it| b.sum_to(it, &in_heads))?;
            let sums = if own.len() == 3 { b.move_axis(sums, 3, 1)? } else { sums };
            b.reshape(sums, &own)
        })?;
    }
    Ok(())
}

pub(super) fn rotary(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    if node.inputs[1..].iter().flatten().any(|&angles| b.wants(angles)) {
        return Err(node.refusal("there is no rule for the angles of RotaryEmbedding"));
    }
    b.give(node.input(0), |b| {
        let (cosines, sines) = (b.operand(node, 1)?, b.operand(node, 2)?);
        b.apply(Op::Neg, &[sines]).and_then(|sines| b.apply(node.op.clone(), &[g, cosines, sines]))
    })
}
