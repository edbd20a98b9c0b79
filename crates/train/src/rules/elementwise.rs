//! The gradients of operations on each element. At a kink they are PyTorch's.

use std::f32::consts::FRAC_2_SQRT_PI;

use bandwise_graph::op::Elementary;
use bandwise_simd::Activation;

use super::*;
use crate::stages;

/// Where `x` lies strictly between two numbers.
fn between(b: &mut Builder, x: Value, (min, max): (f32, f32)) -> Result<Value> {
    let sides = [b.by(Op::Greater, x, min)?, b.by(Op::Less, x, max)?];
    if max == f32::INFINITY { Ok(sides[0]) } else { b.apply(Op::And, &sides) }
}

/// `scale * x² + shift`.
fn parabola(b: &mut Builder, x: Value, scale: f32, shift: f32) -> Result<Value> {
    let square = b.mul(x, x)?;
    b.affine(square, scale, shift)
}

pub(super) fn activation(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let Op::Activation(activation) = node.op else { return Ok(()) };
    b.give(node.input(0), |b| {
        if let Some(stage) = stages::activation_gradient(activation) {
            // Images have their channels last in memory.
            let (x, is_image) = (b.operand(node, 0)?, b.shape(g).len() > 3);
            let [g, x] =
                if is_image { [b.move_axis(g, 1, -1)?, b.move_axis(x, 1, -1)?] } else { [g, x] };
            let (shape, columns) = (b.size(g), b.shape(g).last().copied().unwrap_or(1));
            let matrix = [b.len(g) / columns, columns];
            let sides = [b.reshape(g, &matrix)?, b.reshape(x, &matrix)?];
            let result = b.stage(stage, &sides, &matrix).and_then(|[it]| b.reshape(it, &shape))?;
            return if is_image { b.move_axis(result, -1, 1) } else { Ok(result) };
        }
        // The rest need only the result, which the next layer keeps anyway.
        let y = b.saved(node.outputs[0])?;
        let (g, bounds) = match activation {
            Activation::Tanh => return parabola(b, y, -1.0, 1.0).and_then(|slope| b.mul(g, slope)),
            Activation::Sigmoid => {
                return b
                    .affine(y, -1.0, 1.0)
                    .and_then(|it| b.mul(y, it))
                    .and_then(|slope| b.mul(g, slope));
            }
            Activation::HardSigmoid { alpha, .. } => (b.by(Op::Mul, g, alpha)?, Some((0.0, 1.0))),
            other => (g, other.bounds()),
        };
        let inside = between(
            b,
            y,
            bounds.ok_or_else(|| node.refusal(format!("there is no rule for {activation:?}")))?,
        )?;
        b.keep(inside, g)
    })
}

pub(super) fn function(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    b.give(node.input(0), |b| {
        let (x, y) = (b.operand(node, 0)?, node.outputs[0]);
        let (op, by) = match node.op {
            Op::Abs => (Op::Mul, b.apply(Op::Sign, &[x])?),
            Op::Neg => (Op::Mul, b.number(-1.0)),
            Op::Reciprocal => (Op::Mul, parabola(b, y, -1.0, 0.0)?),
            Op::Sqrt => (Op::Div, b.add(y, y)?),
            Op::Exp => (Op::Mul, y),
            Op::Log => (Op::Div, x),
            Op::Erf => (
                Op::Mul,
                parabola(b, x, -1.0, 0.0)
                    .and_then(|it| b.apply(Op::Exp, &[it]))
                    .and_then(|it| b.by(Op::Mul, it, FRAC_2_SQRT_PI))?,
            ),
            Op::Sin => (Op::Mul, b.apply(Op::Cos, &[x])?),
            _ => {
                let sine = b.apply(Op::Sin, &[x])?;
                (Op::Mul, b.apply(Op::Neg, &[sine])?)
            }
        };
        b.apply(op, &[g, by])
    })
}

pub(super) fn elementary(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (&Op::Elementary(function), y) = (&node.op, node.outputs[0]) else { return Ok(()) };
    b.give(node.input(0), |b| {
        let x = b.operand(node, 0)?;
        let mut root =
            |scale, shift| parabola(b, x, scale, shift).and_then(|it| b.apply(Op::Sqrt, &[it]));
        let (op, by) = match function {
            Elementary::Asin => (Op::Div, root(-1.0, 1.0)?),
            Elementary::Acos => (Op::Div, root(-1.0, 1.0).and_then(|it| b.apply(Op::Neg, &[it]))?),
            Elementary::Asinh => (Op::Div, root(1.0, 1.0)?),
            Elementary::Acosh => (Op::Div, root(1.0, -1.0)?),
            Elementary::Tan => (Op::Mul, parabola(b, y, 1.0, 1.0)?),
            Elementary::Atan => (Op::Div, parabola(b, x, 1.0, 1.0)?),
            Elementary::Atanh => (Op::Div, parabola(b, x, -1.0, 1.0)?),
            Elementary::Sinh => (Op::Mul, b.apply(Op::Elementary(Elementary::Cosh), &[x])?),
            Elementary::Cosh => (Op::Mul, b.apply(Op::Elementary(Elementary::Sinh), &[x])?),
            Elementary::Expm1 => (Op::Mul, b.by(Op::Add, y, 1.0)?),
            Elementary::Log1p => (Op::Div, b.by(Op::Add, x, 1.0)?),
            other => return Err(node.refusal(format!("there is no rule for {other:?}"))),
        };
        b.apply(op, &[g, by])
    })
}

pub(super) fn arithmetic(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let with = |b: &mut Backward, op: Op, position| {
        b.operand(node, position).and_then(|it| b.apply(op, &[g, it]))
    };
    b.give(node.input(0), |b| {
        if matches!(node.op, Op::Mul | Op::Div) { with(b, node.op.clone(), 1) } else { Ok(g) }
    })?;
    b.give(node.input(1), |b| {
        let negated = match node.op {
            Op::Add => return Ok(g),
            Op::Mul => return with(b, Op::Mul, 0),
            Op::Sub => g,
            Op::Div => with(b, Op::Div, 1).and_then(|it| b.mul(it, node.outputs[0]))?,
            // A remainder lacks a whole number of divisors.
            _ => {
                let (dividend, share) = (b.operand(node, 0)?, with(b, Op::Div, 1)?);
                b.sub(dividend, node.outputs[0]).and_then(|it| b.mul(it, share))?
            }
        };
        b.apply(Op::Neg, &[negated])
    })
}

pub(super) fn power(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (x, exponent) = (b.operand(node, 0)?, b.operand(node, 1)?);
    // Zero where `of` is, although `slope` may be infinite there.
    let unless_zero = |b: &mut Backward, of: Value, slope: Value| {
        let choices = [b.by(Op::Equal, of, 0.0)?, b.number(0.0), b.mul(g, slope)?];
        b.apply(Op::Where, &choices)
    };
    b.give(node.input(0), |b| {
        let exponent = b.cast(exponent, ElementType::F32)?;
        let lower = b.by(Op::Sub, exponent, 1.0)?;
        let slope = b.apply(Op::Pow, &[x, lower]).and_then(|it| b.mul(it, exponent))?;
        unless_zero(b, exponent, slope)
    })?;
    b.give(node.input(1), |b| {
        let slope = b.apply(Op::Log, &[x]).and_then(|it| b.mul(it, node.outputs[0]))?;
        unless_zero(b, x, slope)
    })
}

/// Equal sides share the gradient.
pub(super) fn extreme(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let sides = [b.operand(node, 0)?, b.operand(node, 1)?];
    (0..2).try_for_each(|side| {
        b.give(node.input(side), |b| {
            let choices = [b.apply(Op::Equal, &sides)?, b.by(Op::Mul, g, 0.5)?, g];
            let (share, wins) = (
                b.apply(Op::Where, &choices)?,
                b.apply(Op::Equal, &[sides[side], node.outputs[0]])?,
            );
            b.keep(wins, share)
        })
    })
}

pub(super) fn prelu(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (x, slope) = (b.operand(node, 0)?, b.operand(node, 1)?);
    b.give(node.input(0), |b| {
        let choices = [b.by(Op::Greater, x, 0.0)?, g, b.mul(g, slope)?];
        b.apply(Op::Where, &choices)
    })?;
    b.give(node.input(1), |b| b.by(Op::Min, x, 0.0).and_then(|below| b.mul(g, below)))
}

pub(super) fn select(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (condition, zero) = (b.operand(node, 0)?, b.number(0.0));
    b.give(node.input(1), |b| b.apply(Op::Where, &[condition, g, zero]))?;
    b.give(node.input(2), |b| b.apply(Op::Where, &[condition, zero, g]))
}

/// The gradient goes to the last of the three inputs that the result equals. So `x` gets none at a
/// bound, as with ReLU and ReLU6.
pub(super) fn clip(b: &mut Backward, node: &Node, mut g: Value) -> Result<()> {
    for position in (0..3).rev().filter(|&position| node.input(position).is_some()) {
        let (operand, zero) = (b.operand(node, position)?, b.number(0.0));
        let is_chosen = b.apply(Op::Equal, &[operand, node.outputs[0]])?;
        b.give(node.input(position), |b| b.keep(is_chosen, g))?;
        g = b.apply(Op::Where, &[is_chosen, zero, g])?;
    }
    Ok(())
}

pub(super) fn dropout(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    b.give(node.input(0), |b| {
        let ratio = b.operand(node, 1).and_then(|it| b.cast(it, ElementType::F32))?;
        let scaled = b.affine(ratio, -1.0, 1.0).and_then(|share| b.div(g, share))?;
        b.keep(node.outputs[1], scaled)
    })
}
