//! ONNX Runtime's fusions of a layer with its bias, its activation or its transposes.

use bandwise_graph::{Op, Value};
use bandwise_simd::Activation;

use crate::context::ImportContext;
use crate::error::Result;
use crate::node::Node;
use crate::operators::{MICROSOFT_DOMAIN, Operator, STANDARD_DOMAIN, conv, find_operator, linear};
use crate::proto::{Attribute, AttributeValue, NodeProto};
use crate::recipe::{Recipe, recipe, single_output, with_widened_inputs};

/// The operators that the attribute `activation` may name.
const ACTIVATIONS: &[&str] = &[
    "Celu",
    "Clip",
    "Elu",
    "FastGelu",
    "Gelu",
    "HardSigmoid",
    "HardSwish",
    "LeakyRelu",
    "Mish",
    "ParametricSoftplus",
    "QuickGelu",
    "Relu",
    "ScaledTanh",
    "Selu",
    "Shrink",
    "Sigmoid",
    "Softplus",
    "Softsign",
    "Swish",
    "Tanh",
    "ThresholdedRelu",
];

/// The opset in which a fused activation is translated: the last in which Clip's bounds are
/// attributes.
const ACTIVATION_OPSET: i64 = 10;

/// BiasGelu and FastGelu: `activation(x + bias)`, where the bias is optional.
pub(super) fn bias_and_activation(activation: Activation) -> Result<Recipe> {
    single_output(move |context| {
        let ([x], [bias]) = context.required_and_optional_inputs()?;
        let sum = context.add_optional(x, bias)?;
        context.apply(activation, &[sum])
    })
}

/// FusedConv: `activation(conv(x, weights, bias) + residual)`. The activation's parameters are in a
/// list.
pub(super) fn conv(node: &mut Node) -> Result<Recipe> {
    const RESIDUAL: usize = 3;

    let conv = conv::conv(node)?;
    let conv_with_residual = single_output(|context| {
        let ([_x, _weights], [_bias, residual]) = context.required_and_optional_inputs()?;
        context.inputs.truncate(RESIDUAL);
        let convolved = conv(context)?[0];
        context.add_optional(convolved, residual)
    })?;

    let parameters = node.floats("activation_params")?.unwrap_or_default();
    let Some(activation) = node.text("activation")? else { return Ok(conv_with_residual) };
    let names = if activation == "Clip" { ["min", "max"] } else { ["alpha", "beta"] };
    let mut attributes = Vec::new();
    for (name, value) in names.into_iter().zip(parameters) {
        attributes.push(Attribute { name: name.to_owned(), value: AttributeValue::Float(value) });
    }
    followed_by_activation(node, conv_with_residual, activation, attributes)
}

/// FusedGemm: `activation(gemm(a, b, c))`. The activation's attributes are among the node's, with
/// the prefix `activation_`.
pub(super) fn gemm(node: &mut Node) -> Result<Recipe> {
    let gemm = linear::gemm(node)?;
    let mut activation_attributes = Vec::new();
    for attribute in std::mem::take(&mut node.proto.attributes) {
        if let Some(name) = attribute.name.strip_prefix("activation_") {
            activation_attributes.push(Attribute { name: name.to_owned(), value: attribute.value });
        } else {
            node.proto.attributes.push(attribute);
        }
    }
    let Some(activation) = node.text("activation")? else { return Ok(gemm) };
    followed_by_activation(node, gemm, activation, activation_attributes)
}

/// The recipe of `layer`, followed by the operator named `activation`. The activation is translated
/// as if it were a node of its own, with these attributes.
fn followed_by_activation(
    node: &mut Node,
    layer: Recipe,
    activation: String,
    attributes: Vec<Attribute>,
) -> Result<Recipe> {
    let Some(operator) = find_activation(&activation) else {
        node.report_unsupported(format_args!("activation = {activation:?}"));
        return Ok(layer);
    };

    let name = node.proto.name.clone();
    let mut proto = NodeProto { name, op_type: activation, attributes, ..NodeProto::default() };
    let mut activation_node =
        Node { opset: ACTIVATION_OPSET, proto: &mut proto, translation: node.translation };
    let activation = (operator.translate)(&mut activation_node)?;
    // ONNX Runtime reads only the parameters that the activation has.
    activation_node.ignore(&["alpha", "beta", "gamma"]);
    activation_node.report_unread_attributes();

    recipe(|context| {
        let layer_outputs = layer(context)?;
        context.set_inputs(&layer_outputs);
        activation(context)
    })
}

fn find_activation(name: &str) -> Option<&'static Operator> {
    if !ACTIVATIONS.contains(&name) {
        return None;
    }
    find_operator(STANDARD_DOMAIN, name).or_else(|| find_operator(MICROSOFT_DOMAIN, name))
}

/// FusedMatMul, and its older name TransposeMatMul: `alpha * a * b`, with either factor transposed.
pub(super) fn matmul(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float_or("alpha", 1.0)?;
    let a_transposes = Transposes {
        batch: node.flag_or("transBatchA", false)?,
        matrix: node.flag_or("transA", false)?,
    };
    let b_transposes = Transposes {
        batch: node.flag_or("transBatchB", false)?,
        matrix: node.flag_or("transB", false)?,
    };
    with_widened_inputs(move |context, [a, b]| {
        let a = a_transposes.apply(context, a)?;
        let b = b_transposes.apply(context, b)?;
        let product = context.apply(Op::MatMul, &[a, b])?;
        context.scale(product, alpha)
    })
}

/// How a factor of a FusedMatMul is rearranged.
struct Transposes {
    /// Whether the first axis is the matrices' rows, and moves behind the batch axes.
    batch: bool,
    /// Whether the last two axes are then swapped.
    matrix: bool,
}

impl Transposes {
    fn apply(&self, context: &mut ImportContext, mut factor: Value) -> Result<Value> {
        if self.batch {
            factor = context.apply(Op::MoveAxis { from: 0, to: -2 }, &[factor])?;
        }
        if self.matrix {
            factor = context.apply(Op::MatrixTranspose, &[factor])?;
        }
        Ok(factor)
    }
}
