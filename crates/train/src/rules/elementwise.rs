//! The gradients of operations on each element. At a kink they are PyTorch's.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bandwise_graph::op::Elementary;
use bandwise_simd::Activation;

use super::*;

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

/// `factor * exp(-scale * x²)`.
fn bell(b: &mut Builder, x: Value, scale: f32, factor: f32) -> Result<Value> {
    let exponent = parabola(b, x, -scale, 0.0)?;
    let power = b.apply(Op::Exp, &[exponent])?;
    b.by(Op::Mul, power, factor)
}

/// `x * factor + addend`.
fn mul_add(b: &mut Builder, x: Value, factor: Value, addend: Value) -> Result<Value> {
    let product = b.mul(x, factor)?;
    b.add(product, addend)
}

pub(super) fn activation(b: &mut Backward, node: &Node, g: Value) -> Result<()> {
    let (&Op::Activation(activation), y) = (&node.op, node.outputs[0]) else { return Ok(()) };
    b.give(node.input(0), |b| {
        // These need only the result, which the next layer keeps anyway.
        let inside = match activation {
            Activation::HardSigmoid { .. } => Some((0.0, 1.0)),
            other => other.bounds(),
        };
        if let Some(bounds) = inside {
            let slope = if let Activation::HardSigmoid { alpha, .. } = activation {
                b.by(Op::Mul, g, alpha)?
            } else {
                g
            };
            let inside = between(b, y, bounds)?;
            return b.keep(inside, slope);
        }
        let slope = match activation {
            Activation::Tanh => parabola(b, y, -1.0, 1.0)?,
            Activation::Sigmoid => {
                let rest = b.affine(y, -1.0, 1.0)?;
                b.mul(y, rest)?
            }
            _ => {
                let x = b.operand(node, 0)?;
                slope_at(b, activation, x)?
                    .ok_or_else(|| node.refusal(format!("there is no rule for {activation:?}")))?
            }
        };
        b.mul(g, slope)
    })
}

fn slope_at(b: &mut Builder, activation: Activation, x: Value) -> Result<Option<Value>> {
    let above_zero = |b: &mut Builder, below: Value| {
        let choices = [b.by(Op::Greater, x, 0.0)?, b.number(1.0), below];
        b.apply(Op::Where, &choices)
    };
    Ok(Some(match activation {
        Activation::LeakyRelu(slope) => {
            let slope = b.number(slope);
            above_zero(b, slope)?
        }
        Activation::Elu(alpha) => {
            let power = b.apply(Op::Exp, &[x])?;
            let below = b.by(Op::Mul, power, alpha)?;
            above_zero(b, below)?
        }
        Activation::Softplus => b.apply(Activation::Sigmoid, &[x])?,
        Activation::Silu => {
            let (gate, one) = (b.apply(Activation::Sigmoid, &[x])?, b.number(1.0));
            let rest = b.sub(one, gate)?;
            let factor = mul_add(b, x, rest, one)?;
            b.mul(gate, factor)?
        }
        Activation::HardSwish => {
            let (ramp, is_on) = (b.affine(x, 1.0 / 3.0, 0.5)?, b.by(Op::Greater, x, -3.0)?);
            let choices = [b.by(Op::Less, x, 3.0)?, b.keep(is_on, ramp)?, b.number(1.0)];
            b.apply(Op::Where, &choices)?
        }
        Activation::Gelu => {
            let scaled = b.by(Op::Mul, x, FRAC_1_SQRT_2)?;
            let erf = b.apply(Op::Erf, &[scaled])?;
            let (share, density) =
                (b.affine(erf, 0.5, 0.5)?, bell(b, x, 0.5, 0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2)?);
            mul_add(b, x, density, share)?
        }
        // Both are `x * (scale * tanh(inner) + shift)`.
        Activation::GeluTanh | Activation::Mish => {
            const ROOT: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
            let (inner, inner_slope, scale) = if activation == Activation::Mish {
                (b.apply(Activation::Softplus, &[x])?, b.apply(Activation::Sigmoid, &[x])?, 1.0)
            } else {
                let factor = parabola(b, x, 0.044715 * ROOT, ROOT)?;
                (b.mul(x, factor)?, parabola(b, x, 3.0 * 0.044715 * ROOT, ROOT)?, 0.5)
            };
            let tanh = b.apply(Activation::Tanh, &[inner])?;
            let (gate, outer_slope) =
                (b.affine(tanh, scale, 1.0 - scale)?, parabola(b, tanh, -scale, scale)?);
            let gate_slope = b.mul(outer_slope, inner_slope)?;
            mul_add(b, x, gate_slope, gate)?
        }
        _ => return Ok(None),
    }))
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
            Op::Erf => (Op::Mul, bell(b, x, 1.0, FRAC_2_SQRT_PI)?),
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

/// The gradient goes to the first of the three inputs that the result equals.
pub(super) fn clip(b: &mut Backward, node: &Node, mut g: Value) -> Result<()> {
    for position in (0..3).filter(|&position| node.input(position).is_some()) {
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
