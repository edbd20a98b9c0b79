//! Recognises activations that exporters spell out as arithmetic.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::*;

const SIXTH: f32 = 1.0 / 6.0;

pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Function::Combine(_) = node.function()? else { return None };
    let Product { coefficient, factors } = editor.product(node.outputs[0]);
    let (activation, x) = match factors[..] {
        [gate] => {
            let x = shifted_relu6(editor, gate).filter(|_| is_near(coefficient, SIXTH))?;
            (Activation::HardSigmoid { alpha: SIXTH, beta: 0.5 }, x)
        }
        [left, right] => both_ways([left, right]).find_map(|(x, gate)| {
            let (activation, expected) = gated(editor, x, gate)?;
            is_near(coefficient, expected).then_some((activation, x))
        })?,
        _ => return None,
    };
    let same_shape = editor.shape(x) == editor.shape(node.outputs[0]);
    same_shape.then(|| node.replaced(Function::Map(activation.into()), &[x]))
}

/// The activation of `x` that is some constant times `x * gate`, and that constant.
fn gated(editor: &Editor, x: Id, gate: Id) -> Option<(Activation, f32)> {
    if shifted_relu6(editor, gate) == Some(x) {
        return Some((Activation::HardSwish, SIXTH));
    }
    if let Some((curve, 1.0)) = editor.offset(gate) {
        return gelu(editor, x, curve).map(|activation| (activation, 0.5));
    }
    let activation = match editor.activation(gate)? {
        (Activation::Sigmoid, of) if of == x => Activation::Silu,
        (Activation::HardSigmoid { alpha, beta: 0.5 }, of) if of == x && is_near(alpha, SIXTH) => {
            Activation::HardSwish
        }
        (Activation::Tanh, of) if editor.activation(of)? == (Activation::Softplus, x) => {
            Activation::Mish
        }
        _ => return None,
    };
    Some((activation, 1.0))
}

/// The `x` of `value = relu6(x + 3)`.
fn shifted_relu6(editor: &Editor, value: Id) -> Option<Id> {
    let (clamp, shifted) = editor.activation(value)?;
    let (x, shift) = editor.offset(shifted)?;
    (clamp.bounds() == Some((0.0, 6.0)) && shift == 3.0).then_some(x)
}

/// The gelu whose curve from -1 to 1 is `curve`.
fn gelu(editor: &Editor, x: Id, curve: Id) -> Option<Activation> {
    if let Some(argument) = editor.argument(curve, Unary::Erf) {
        let (scale, of) = editor.scaled(argument);
        return (of == x && is_near(scale, FRAC_1_SQRT_2)).then_some(Activation::Gelu);
    }
    let (Activation::Tanh, argument) = editor.activation(curve)? else { return None };
    let (scale, cubic) = editor.scaled(argument);
    let (_, cube) =
        both_ways(editor.binary(cubic, Binary::Add)?).find(|&(linear, _)| linear == x)?;
    let cube = editor.product(cube);
    let matches = is_near(scale, FRAC_2_SQRT_PI * FRAC_1_SQRT_2)
        && is_near(cube.coefficient, 0.044715)
        && cube.factors[..] == [x; 3];
    matches.then_some(Activation::GeluTanh)
}
