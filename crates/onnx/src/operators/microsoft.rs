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

/// `first`, and then the standard operator that the attribute `activation` names, with these attributes.
fn activated(node: &mut Node, first: Recipe, attributes: Vec<(&str, f32)>) -> Result<Recipe> {
    let Some(op_type) = node.optional_text("activation")? else { return Ok(first) };
    let is_activation = [
        "Clip",
        "Elu",
        "HardSigmoid",
        "HardSwish",
        "LeakyRelu",
        "ParametricSoftplus",
        "Relu",
        "ScaledTanh",
        "Selu",
        "Sigmoid",
        "Softplus",
        "Softsign",
        "Tanh",
        "ThresholdedRelu",
    ];
    let Some(&(_, _, translate)) = find("", &op_type).filter(|row| is_activation.contains(&row.0))
    else {
        node.lack(format_args!("activation = {op_type:?}"));
        return Ok(first);
    };
    let attribute = |(name, value): (&str, f32)| Attribute {
        name: name.into(),
        value: AttributeValue::Float(value),
    };
    let (name, attributes) =
        (node.proto.name.clone(), attributes.into_iter().map(attribute).collect());
    let proto = &mut NodeProto { name, op_type, attributes, ..NodeProto::default() };
    // The last opset in which Clip's bounds are attributes.
    let mut inner = Node { opset: 10, proto, translation: node.translation };
    let second = translate(&mut inner)?;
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
    activated(node, with_residual?, names.into_iter().zip(values).collect())
}

fn fused_gemm(node: &mut Node) -> Result<Recipe> {
    let (gemm, mut attributes) = (linear::gemm(node)?, Vec::new());
    for name in ["alpha", "beta", "gamma"] {
        attributes
            .extend(node.optional_float(&format!("activation_{name}"))?.map(|value| (name, value)));
    }
    activated(node, gemm, attributes)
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

/// Its outputs are the result, the mean, the reciprocal of the deviation, and the sum.
fn skip_norm(node: &mut Node, is_simplified: bool) -> Result<Recipe> {
    let epsilon = node.float("epsilon", 1e-12)?;
    if is_simplified && node.proto.outputs.iter().skip(1).take(2).any(|name| !name.is_empty()) {
        node.lack("the outputs of statistics");
    }
    recipe(move |site| {
        let optional = if is_simplified { 1 } else { 2 };
        let [x, skip, scale] = site.leading(optional)?;
        let x = site.plus(x, site.input(2 + optional))?;
        let sum = site.apply(Op::Add, &[x, skip])?;
        let mut results = match is_simplified {
            true => vec![norm::root_mean_square(site, [sum, scale], -1, epsilon)?; 3],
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
        let counts =
            site.along(Op::Reduce(Reduction::Sum, Reduce::new().keep_axes(false)), mask, &[1])?;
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
            .after(node.flag("unidirectional", false)?.then_some(0));
        Ok(Self { options, hidden: node.float("mask_filter_value", -10000.0)? })
    }

    fn attend(
        self,
        site: &mut Site,
        [queries, keys, values]: [Value; 3],
        mask: Option<Value>,
        mut bias: Option<Value>,
    ) -> Result<Value> {
        if let Some(mask) = mask {
            let (kept, zero) =
                (kept_keys(site, mask, queries, keys)?, site.scalar_like(0.0, queries)?);
            let terms = site.keep(kept, zero, self.hidden)?;
            bias = Some(site.plus(terms, bias)?);
        }
        Ok(site.apply_optional(
            Op::Attention(self.options),
            &[Some(queries), Some(keys), Some(values), bias],
        )?[0])
    }
}

/// A mask of one axis counts keys, and one of two or three has ones for them. Both are a comparison:
/// with each key's position, or with zero.
fn kept_keys(site: &mut Site, mask: Value, queries: Value, keys: Value) -> Result<Value> {
    let (rank, len) = (site.rank_of(mask)?, site.size_of(keys, -2)?);
    let (counts, has_rows) = (site.by(Op::Equal, rank, 1.0)?, site.by(Op::Equal, rank, 3.0)?);
    let (has_columns, rows) = (site.apply(Op::Not, &[counts])?, site.size_of(queries, 1)?);
    let shape = [
        site.size_of(queries, 0)?,
        site.list(&[1i64])?,
        site.keep(has_rows, rows, 1.0)?,
        site.keep(has_columns, len, 1.0)?,
    ];
    let (shape, mask) =
        (site.apply(Op::Concat { axis: 0 }, &shape)?, site.cast(mask, ElementType::I64)?);
    let positions = site.range(0, len)?;
    let sides = [site.keep(counts, positions, 0.0)?, site.reshape(mask, shape)?];
    site.apply(Op::Less, &sides)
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
            let [queries, keys, values] = parts.map(|part| site.size_of(part, 2));
            let sizes = site.apply(Op::Concat { axis: 0 }, &[queries?, keys?, values?])?;
            let biases =
                site.apply_optional(Op::Split { axis: 0, parts: 3 }, &[Some(biases), Some(sizes)])?;
            for (part, bias) in parts.iter_mut().zip(biases) {
                *part = site.apply(Op::Add, &[*part, bias])?;
            }
        }
        Ok(vec![heads.attend(site, parts, site.input(4), site.input(5))?])
    })
}
