//! Recognises activations that exporters spell out as arithmetic.
//!
//! | Activation | Spelled as |
//! |---|---|
//! | Hard sigmoid | `relu6(x + 3) / 6` |
//! | Hard swish | `x * relu6(x + 3) / 6`, or `x * hard_sigmoid(x)` |
//! | SiLU | `x * sigmoid(x)` |
//! | Mish | `x * tanh(softplus(x))` |
//! | GELU | `x * (erf(x / √2) + 1) / 2` |
//! | GELU by tanh | `x * (tanh(√(2/π) * (x + 0.044715 * x³)) + 1) / 2` |
//!
//! Each is a constant times a gate, and all but the first have `x` as a further factor. The node is
//! read as such a product, so it does not matter in which order the factors were multiplied.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use bandwise_ops::{Binary, Unary};
use bandwise_simd::Activation;
use bandwise_tensor::stages::Function;

use super::editor::Editor;
use super::terms::{Product, Shifted, both_orders, is_near};
use crate::ir::{Id, Node};

const SIXTH: f32 = 1.0 / 6.0;
/// √(2/π), which scales the argument of tanh in the approximate GELU.
const GELU_TANH_SCALE: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
/// The coefficient of x³ in the approximate GELU.
const GELU_TANH_CUBIC: f32 = 0.044715;

/// The rule that replaces the last node of a spelled-out activation by the activation itself.
pub(super) fn recognise(editor: &mut Editor, node: &Node) -> Option<Node> {
    let Function::Combine(_) = node.function()? else { return None };
    let result = node.outputs[0];
    let Product { coefficient, factors } = editor.as_product(result);

    let (activation, x) = match factors[..] {
        [gate] if is_near(coefficient, SIXTH) => {
            let x = match_shifted_relu6(editor, gate)?;
            (Activation::HardSigmoid { alpha: SIXTH, beta: 0.5 }, x)
        }
        [left, right] => both_orders([left, right])
            .find_map(|(x, gate)| Some((gated_activation(editor, coefficient, x, gate)?, x)))?,
        _ => return None,
    };
    if editor.shape(x) != editor.shape(result) {
        return None;
    }
    Some(node.replaced(Function::Map(activation.into()), &[x]))
}

/// The activation of `x` that equals `coefficient * x * gate`, if there is one.
fn gated_activation(editor: &Editor, coefficient: f32, x: Id, gate: Id) -> Option<Activation> {
    if match_shifted_relu6(editor, gate) == Some(x) {
        return is_near(coefficient, SIXTH).then_some(Activation::HardSwish);
    }
    if let Some(Shifted { value: curve, shift: 1.0 }) = editor.match_shifted(gate) {
        let gelu = gelu_with_curve(editor, x, curve)?;
        return is_near(coefficient, 0.5).then_some(gelu);
    }
    if !is_near(coefficient, 1.0) {
        return None;
    }

    let (gate_activation, argument) = editor.match_activation(gate)?;
    match gate_activation {
        Activation::Sigmoid if argument == x => Some(Activation::Silu),
        Activation::HardSigmoid { alpha, beta: 0.5 } if argument == x && is_near(alpha, SIXTH) => {
            Some(Activation::HardSwish)
        }
        Activation::Tanh
            if editor.match_activation(argument) == Some((Activation::Softplus, x)) =>
        {
            Some(Activation::Mish)
        }
        _ => None,
    }
}

/// Matches `value = relu6(x + 3)`, and returns `x`.
fn match_shifted_relu6(editor: &Editor, value: Id) -> Option<Id> {
    let (clamp, argument) = editor.match_activation(value)?;
    let Shifted { value: x, shift } = editor.match_shifted(argument)?;
    (clamp.bounds() == Some((0.0, 6.0)) && shift == 3.0).then_some(x)
}

/// The form of GELU that equals `x * (curve + 1) / 2`, if there is one.
fn gelu_with_curve(editor: &Editor, x: Id, curve: Id) -> Option<Activation> {
    if let Some(argument) = editor.match_unary(curve, Unary::Erf) {
        let argument = editor.as_scaled(argument);
        let is_gelu = argument.value == x && is_near(argument.scale, FRAC_1_SQRT_2);
        return is_gelu.then_some(Activation::Gelu);
    }

    let (Activation::Tanh, argument) = editor.match_activation(curve)? else { return None };
    let polynomial = editor.as_scaled(argument);
    let terms = editor.match_binary(polynomial.value, Binary::Add)?;
    let (_, cubic_term) = both_orders(terms).find(|&(linear_term, _)| linear_term == x)?;
    let cubic_term = editor.as_product(cubic_term);
    let is_gelu = is_near(polynomial.scale, GELU_TANH_SCALE)
        && is_near(cubic_term.coefficient, GELU_TANH_CUBIC)
        && cubic_term.factors[..] == [x, x, x];
    is_gelu.then_some(Activation::GeluTanh)
}
