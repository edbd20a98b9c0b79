//! The fusions that ONNX Runtime's optimiser writes, taken apart. Compiling fuses them in its own way.

use super::*;
use crate::proto::{Attribute, AttributeValue, NodeProto};

/// In byte order.
#[rustfmt::skip]
pub(super) static TABLE: &[Row] = &[
    ("Attention", 1, attention),
    ("BiasGelu", 1, |_| with_bias(Activation::Gelu)),
    ("DequantizeLinear", 1, quantize::dequantize_linear),
    ("DynamicQuantizeLSTM", 1, quantize::lstm),
    ("DynamicQuantizeMatMul", 1, quantize::dynamic_matmul),
    ("EmbedLayerNormalization", 1, embed_layer_norm),
    ("FastGelu", 1, |_| with_bias(Activation::GeluTanh)),
    ("FusedConv", 1, fused_conv),
    ("FusedGemm", 1, fused_gemm),
    ("FusedMatMul", 1, fused_matmul),
    ("Gelu", 1, |_| direct(Activation::Gelu)),
    ("GridSample", 1, resize::grid_sample),
    ("Inverse", 1, |_| direct(Op::Inverse)),
    ("MatMulIntegerToFloat", 1, quantize::matmul_to_float),
    ("MatMulNBits", 1, quantize::matmul_of_bits),
    ("MultiHeadAttention", 1, multi_head_attention),
    ("NhwcMaxPool", 1, |node| qlinear::channels_last(true, pool::max(node)?)),
    ("QAttention", 1, quantized_attention),
    ("QEmbedLayerNormalization", 1, quantized_embedding),
    ("QGemm", 1, qlinear::gemm),
    ("QLinearAdd", 1, |_| qlinear::operator(2, direct(Op::Add)?)),
    ("QLinearAveragePool", 1, |node| qlinear::of_images(pool::average(node)?, node)),
    ("QLinearConcat", 1, qlinear::concat),
    ("QLinearConv", 1, qlinear::conv),
    ("QLinearGlobalAveragePool", 1, |node| qlinear::of_images(direct(Op::GlobalAveragePool)?, node)),
    ("QLinearLeakyRelu", 1, |node| qlinear::operator(1, direct(Activation::LeakyRelu(node.float("alpha", 0.01)?))?)),
    ("QLinearMul", 1, |_| qlinear::operator(2, direct(Op::Mul)?)),
    ("QLinearSigmoid", 1, |_| qlinear::operator(1, direct(Activation::Sigmoid)?)),
    ("QLinearSoftmax", 1, qlinear::softmax),
    ("QLinearWhere", 1, qlinear::select),
    ("QuantizeLinear", 1, quantize::quantize_linear),
    ("QuickGelu", 1, |node| activation::swish(node, 1.702)),
    ("SkipLayerNormalization", 1, |node| skip_norm(node, false)),
    ("SkipSimplifiedLayerNormalization", 1, |node| skip_norm(node, true)),
    ("TransposeMatMul", 1, fused_matmul),
];

fn with_bias(activation: Activation) -> Result<Recipe> {
    recipe(move |site| {
        let [x] = site.leading(1)?;
        let sum = site.plus(x, site.input(1))?;
        Ok(vec![site.apply(activation, &[sum])?])
    })
}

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

/// `first`, and then the operator that the attribute `activation` names, with these attributes.
fn activated(node: &mut Node, first: Recipe, attributes: Vec<Attribute>) -> Result<Recipe> {
    let Some(op_type) = node.optional_text("activation")? else { return Ok(first) };
    let row = find("", &op_type).or_else(|| find("com.microsoft", &op_type));
    let Some(&(_, _, translate)) = row.filter(|row| ACTIVATIONS.contains(&row.0)) else {
        node.lack(format_args!("activation = {op_type:?}"));
        return Ok(first);
    };
    let name = node.proto.name.clone();
    let proto = &mut NodeProto { name, op_type, attributes, ..NodeProto::default() };
    // The last opset in which Clip's bounds are attributes.
    let mut inner = Node { opset: 10, proto, translation: node.translation };
    let second = translate(&mut inner)?;
    // ONNX Runtime reads only the parameters that the activation has.
    inner.without_effect(&["alpha", "beta", "gamma"]);
    inner.report_unread_attributes();
    recipe(|site| {
        site.inputs = first(site)?.into_iter().map(Some).collect();
        second(site)
    })
}

fn fused_conv(node: &mut Node) -> Result<Recipe> {
    let (conv, values) =
        (image::conv(node)?, node.floats("activation_params")?.unwrap_or_default());
    let is_clip =
        |it: &Attribute| matches!(&it.value, AttributeValue::Text(name) if name == "Clip");
    let names =
        if node.proto.attributes.iter().any(is_clip) { ["min", "max"] } else { ["alpha", "beta"] };
    let with_residual = recipe(|site| {
        let (residual, [_, _]) = (site.input(3), site.leading(2)?);
        site.inputs.truncate(3);
        let sums = conv(site)?[0];
        Ok(vec![site.plus(sums, residual)?])
    });
    let mut attributes = Vec::new();
    for (name, value) in names.into_iter().zip(values) {
        attributes.push(Attribute { name: name.to_owned(), value: AttributeValue::Float(value) });
    }
    activated(node, with_residual?, attributes)
}

/// It has each attribute of its activation, with a prefix.
fn fused_gemm(node: &mut Node) -> Result<Recipe> {
    let gemm = linear::gemm(node)?;
    let mut of_activation = Vec::new();
    for attribute in std::mem::take(&mut node.proto.attributes) {
        match attribute.name.strip_prefix("activation_") {
            Some(name) => {
                of_activation.push(Attribute { name: name.to_owned(), value: attribute.value });
            }
            None => node.proto.attributes.push(attribute),
        }
    }
    activated(node, gemm, of_activation)
}

fn fused_matmul(node: &mut Node) -> Result<Recipe> {
    let alpha = node.float("alpha", 1.0)?;
    let batches = [node.flag("transBatchA", false)?, node.flag("transBatchB", false)?];
    let matrices = [node.flag("transA", false)?, node.flag("transB", false)?];
    formula(move |site, mut factors: [Value; 2]| {
        for (side, factor) in factors.iter_mut().enumerate() {
            let moves = [
                (batches[side], Op::MoveAxis { from: 0, to: -2 }),
                (matrices[side], Op::MatrixTranspose),
            ];
            for (_, op) in moves.into_iter().filter(|(applies, _)| *applies) {
                *factor = site.apply(op, &[*factor])?;
            }
        }
        let product = site.apply(Op::MatMul, &factors)?;
        linear::scaled(site, product, alpha)
    })
}

/// Its outputs are the result, the mean, the reciprocal of the deviation, and the sum. The
/// simplified norm's mean is zero.
fn skip_norm(node: &mut Node, is_simplified: bool) -> Result<Recipe> {
    let epsilon = node.float("epsilon", 1e-12)?;
    recipe(move |site| {
        let optional = if is_simplified { 1 } else { 2 };
        let [x, skip, scale] = site.leading(optional)?;
        let x = site.plus(x, site.input(2 + optional))?;
        let sum = site.apply(Op::Add, &[x, skip])?;
        let mut results = match is_simplified {
            true => {
                let [result, reciprocal] =
                    norm::root_mean_square(site, [sum, scale], -1, epsilon, ElementType::F32)?;
                let shape = site.shape_of(reciprocal)?;
                vec![result, site.full(shape, 0.0, reciprocal)?, reciprocal]
            }
            false => site.apply_optional(
                Op::LayerNorm(LayerNorm::new().epsilon(epsilon)),
                &[Some(sum), Some(scale), site.input(3)],
            )?,
        };
        results.push(sum);
        Ok(results)
    })
}

/// Its outputs are the result, the number of each text's tokens, and the sum of the embeddings.
fn embed_layer_norm(node: &mut Node) -> Result<Recipe> {
    node.without_effect(&["mask_index_type"]);
    let norm = Op::LayerNorm(LayerNorm::new().epsilon(node.float("epsilon", 1e-12)?));
    recipe(move |site| {
        let [tokens] = site.leading(8)?;
        let [Some(words), Some(places)] = [site.input(2), site.input(3)] else {
            invalid!("an embedding is missing")
        };
        let len = site.size_of(tokens, 1)?;
        let positions = site.input(8).map_or_else(|| site.range(0, len), Ok)?;
        let mut sum = None;
        for (table, indices) in [(words, tokens), (places, positions)]
            .into_iter()
            .chain(site.input(4).zip(site.input(1)))
        {
            let rows = site.apply(Op::Gather { axis: 0 }, &[table, indices])?;
            sum = Some(site.plus(rows, sum)?);
        }
        let result = site.apply_optional(norm, &[sum, site.input(5), site.input(6)])?[0];
        let shape = site.shape_of(tokens)?;
        let mask = site.input(7).map_or_else(|| site.full(shape, 0.0, tokens), Ok)?;
        let is_token = site.by(Op::Equal, mask, 1.0)?;
        let ones = site.cast(is_token, ElementType::I32)?;
        let counts =
            site.along(Op::Reduce(Reduction::Sum, Reduce::new().keep_axes(false)), ones, &[1])?;
        Ok([result, counts].into_iter().chain(sum).collect())
    })
}

/// What both forms of attention share.
struct Heads {
    options: Attention,
    /// What is added to the scores of hidden keys.
    hidden: f32,
}

impl Heads {
    /// From input `first_past` on, only the one at `bias` is supported.
    fn of(node: &mut Node, first_past: usize, bias: usize) -> Result<Self> {
        let mut later = node.proto.inputs.iter().enumerate().skip(first_past);
        if later.any(|(at, name)| at != bias && !name.is_empty()) || node.has_extra_outputs() {
            node.lack("past keys and values");
        }
        let options = Attention::new()
            .heads([node.required("num_heads", Node::size)?; 2])
            .scale(node.optional_float("scale")?.filter(|&scale| scale != 0.0))
            .after(node.flag("unidirectional", false)?.then_some(0))
            .last_sees_all(true);
        Ok(Self { options, hidden: node.float("mask_filter_value", -10000.0)? })
    }

    fn attend(
        self,
        site: &mut Site,
        [queries, keys, values]: [Value; 3],
        mask: Option<Value>,
        mut bias: Option<Value>,
    ) -> Result<Value> {
        if let Some(given) = bias {
            // The standard's Attention would hide the keys past the end of a short bias.
            let len = site.size_of(keys, -2)?;
            bias = Some(site.apply(Op::Expand, &[given, len])?);
        }
        if let Some(mask) = mask {
            let sizes =
                [site.size_of(queries, 0)?, site.size_of(queries, 1)?, site.size_of(keys, -2)?];
            let sizes = site.apply(Op::Concat { axis: 0 }, &sizes)?;
            let seen = site.apply(Op::KeyPaddingMask, &[mask, sizes])?;
            let zero = site.scalar_like(0.0, queries)?;
            let terms = site.keep(seen, zero, self.hidden)?;
            bias = Some(site.plus(terms, bias)?);
        }
        Ok(site.apply_optional(
            Op::Attention(self.options),
            &[Some(queries), Some(keys), Some(values), bias],
        )?[0])
    }
}

fn attention(node: &mut Node) -> Result<Recipe> {
    let heads = Heads::of(node, 4, 5)?;
    self_attention(node, heads, |site| {
        let factors: [Value; 2] = site.leading(5)?;
        Ok((site.apply(Op::MatMul, &factors)?, [site.input(3), site.input(5)]))
    })
}

fn quantized_attention(node: &mut Node) -> Result<Recipe> {
    let heads = Heads::of(node, 8, 0)?;
    self_attention(node, heads, |site| {
        let [x, weights, _, scale, scales] = site.leading(4)?;
        let products = quantize::scaled_product(
            site,
            [x, weights],
            [scale, scales],
            [site.input(6), site.input(7)],
        )?;
        Ok((products, [site.input(5), None]))
    })
}

/// The queries, keys and values side by side, before the bias in input 2, and then the mask and the
/// bias of the scores.
type Projection = (Value, [Option<Value>; 2]);

fn self_attention(
    node: &mut Node,
    heads: Heads,
    project: fn(&mut Site) -> Result<Projection>,
) -> Result<Recipe> {
    node.only("do_rotary", 0)?;
    node.without_effect(&["past_present_share_buffer", "rotary_embedding_dim"]);
    let sizes = node.ints("qkv_hidden_sizes")?;
    recipe(move |site| {
        let (products, [mask, bias]) = project(site)?;
        let inputs = [
            Some(site.plus(products, site.input(2))?),
            sizes.map(|it| site.list(&it)).transpose()?,
        ];
        let parts = site.apply_optional(Op::Split { axis: -1, parts: 3 }, &inputs)?;
        Ok(vec![heads.attend(site, [parts[0], parts[1], parts[2]], mask, bias)?])
    })
}

/// The five tables are followed by the mask, their scales and their zero points.
fn quantized_embedding(node: &mut Node) -> Result<Recipe> {
    let embedding = embed_layer_norm(node)?;
    recipe(|site| {
        for table in 2..7 {
            if let Some(bytes) = site.input(table) {
                site.inputs[table] = Some(qlinear::real(site, bytes, [table + 6, table + 11], 1)?);
            }
        }
        site.inputs.truncate(8);
        embedding(site)
    })
}

fn multi_head_attention(node: &mut Node) -> Result<Recipe> {
    let heads = Heads::of(node, 6, 5)?;
    recipe(move |site| {
        let mut parts: [Value; 3] = site.leading(3)?;
        if let Some(biases) = site.input(3) {
            parts = with_biases(site, parts, biases, heads.options.heads[0])?;
        }
        Ok(vec![heads.attend(site, parts, site.input(4), site.input(5))?])
    })
}

/// The queries, keys and values, each with its part of `biases`. Keys and values that come in heads,
/// as `[batch, heads, length, depth]`, are a cache and have had theirs.
fn with_biases(
    site: &mut Site,
    mut parts: [Value; 3],
    biases: Value,
    heads: usize,
) -> Result<[Value; 3]> {
    let mut widths = Vec::new();
    for part in parts {
        let is_flat = is_flat(site, part)?;
        let one = site.scalar(1i64)?;
        let repeats = site.keep(is_flat, one, heads as f32)?;
        let last = site.size_of(part, -1)?;
        widths.push(site.apply(Op::Mul, &[last, repeats])?);
    }
    let widths = site.apply(Op::Concat { axis: 0 }, &widths)?;
    let biases =
        site.apply_optional(Op::Split { axis: 0, parts: 3 }, &[Some(biases), Some(widths)])?;
    for (part, bias) in parts.iter_mut().zip(biases) {
        *part = add_if_flat(site, *part, bias)?;
    }
    Ok(parts)
}

/// Whether `x` is `[batch, length, width]`, which is known only once shapes are.
fn is_flat(site: &mut Site, x: Value) -> Result<Value> {
    let rank = site.rank_of(x)?;
    site.by(Op::Equal, rank, 3.0)
}

/// `x + bias` if `x` is flat, and else `x`. The bias goes to the whole batch or to none of it, and
/// the part that is empty compiles to nothing.
fn add_if_flat(site: &mut Site, x: Value, bias: Value) -> Result<Value> {
    let is_flat = is_flat(site, x)?;
    let batch = site.size_of(x, 0)?;
    let biased = site.keep(is_flat, batch, 0.0)?;
    let unbiased = site.apply(Op::Sub, &[batch, biased])?;
    let sizes = site.apply(Op::Concat { axis: 0 }, &[biased, unbiased])?;
    let parts = site.apply_optional(Op::Split { axis: 0, parts: 2 }, &[Some(x), Some(sizes)])?;
    // Even an empty part must broadcast with the bias.
    let start = site.list(&[0i64])?;
    let end = site.size_of(x, -1)?;
    let bias = site.apply(Op::Slice, &[bias, start, end])?;
    let sum = site.apply(Op::Add, &[parts[0], bias])?;
    site.apply(Op::Concat { axis: 0 }, &[sum, parts[1]])
}
